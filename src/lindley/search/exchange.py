"""Point exchange: the moves that a gradient cannot make, which put one run somewhere else."""

from dataclasses import dataclass, replace

import numpy as np

from lindley.control import Control
from lindley.criteria.objective import Objective
from lindley.space.allowed import place
from lindley.space.moves import exchange_options
from lindley.space.space import Space

_RISE = 1e-7  # a smaller one may be rounding, and exchanges would cycle
_PAYERS = 8  # the runs that are asked, at each step, what they could save
_MANY_REPLICATES = 8  # from which they are worth moving together


@dataclass(frozen=True)
class PointExchange:
    """Each run is offered a sample of `count` options, as any objective can score them."""

    objective: Objective
    space: Space
    pool: np.ndarray
    count: int
    rng: np.random.Generator

    def _options(self, design: np.ndarray, i: int, nudging: bool = False) -> np.ndarray:
        return exchange_options(self.space, design, i, self.pool, self.count, self.rng, nudging)

    def _gains(self, design: np.ndarray, i: int, options: np.ndarray) -> np.ndarray:
        """The run itself pads the options to one shape, and gives the value to beat."""
        padded = np.vstack([options, np.tile(design[i], (self.count + 1 - len(options), 1))])
        values = self.objective.replaced(design, i, padded)
        return np.nan_to_num(values[: len(options)] - values[-1], nan=-np.inf)

    def sweep(
        self, design: np.ndarray, most: int, control: Control
    ) -> tuple[np.ndarray, float, int]:
        """Give up to `most` runs their best option. Returns the design, its rise and the tries."""
        design, rise, tried, settled = design.copy(), 0.0, 0, set()
        nudging = self.space.slides and self.objective.model.has_steps
        for i in self.rng.permutation(len(design)):
            if control.expired or tried >= most:
                break
            if design[i].tobytes() in settled or not len(
                options := self._options(design, i, nudging)
            ):
                continue
            gains, tried = self._gains(design, i, options), tried + 1
            if not gains.max() > _RISE:
                settled.add(design[i].tobytes())  # its replicates would fare no better
                continue
            replicates = np.flatnonzero((design == design[i]).all(axis=1))
            design[i], rise = options[gains.argmax()], rise + gains.max()
            if len(replicates) >= _MANY_REPLICATES and not self.space.coupled:
                design, more = self._followed(design, design[i], replicates[replicates != i])
                rise += more
        return design, rise, tried

    def _followed(
        self, design: np.ndarray, run: np.ndarray, replicates: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Ever more replicates follow one that has moved to `run`, for as long as that pays."""
        first = value = self.objective.value(design)
        for k in range(1, len(replicates).bit_length()):
            trial = design.copy()
            trial[replicates[: 2**k]] = run
            if not (new := self.objective.value(trial)) > value:
                break
            design, value = trial, new
        return design, (value - first if value > first else 0.0)

    def perturbed(self, design: np.ndarray) -> np.ndarray:
        """Up to a fifth of the runs take one of their best third of options, even at a loss.

        They ignore the budget, since one exchange can never make a run dearer once it is spent.
        """
        design, rng = design.copy(), self.rng
        unpriced = replace(self, space=replace(self.space, budget=None))
        moving = rng.permutation(len(design))[: rng.integers(1, 2 + len(design) // 5)]
        for i in moving:
            if len(options := unpriced._options(design, i)):
                ranked = np.argsort(-self._gains(design, i, options))
                design[i] = options[rng.choice(ranked[: 1 + len(ranked) // 3])]
        if not self.space.budget:
            return design
        return place(self.space, unpriced._repaired(design, self.space.budget, moving), self.pool)

    def _repaired(self, design: np.ndarray, budget: float, kept: np.ndarray) -> np.ndarray:
        """Towards the budget, by those moves of other runs that lose least for what they save."""
        others = np.setdiff1d(np.arange(len(design)), kept)
        for _ in range(4 * len(kept) + 2):
            costs, moves = self.space.costs(design), []
            if (excess := costs.sum() - budget) <= 0:
                break
            for i in self.rng.permutation(others)[:_PAYERS]:
                options = self._options(design, i)
                savings = costs[i] - self.space.costs(options)
                if len(options := options[savings > 0]):
                    rates = self._gains(design, i, options) / savings[savings > 0].clip(max=excess)
                    moves.append((rates.max(), i, options[rates.argmax()]))
            if not moves:
                break
            _, i, cheaper = max(moves, key=lambda move: move[0])
            design[i] = cheaper
        return design
