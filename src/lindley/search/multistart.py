"""The search for an exact design: many rough starts, and then the best of them with care."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lindley.control import Control
from lindley.criteria.objective import Objective
from lindley.errors import OutOfTime
from lindley.numerics.arrays import precise
from lindley.search.exchange import afford, options_for, scored_options, sweep
from lindley.search.polish import polish
from lindley.search.swaps import Tabu
from lindley.settings import Settings
from lindley.space.allowed import in_order, place
from lindley.space.space import Space

_BATCH = 4  # starts between looks at the results, however many workers there are
_SAME = 1e-4  # values this close are one optimum, found again


@dataclass(frozen=True)
class Found:
    design: np.ndarray
    value: float
    seconds: float = 0.0  # as the objective reckons them


@dataclass(frozen=True)
class Search:
    objective: Objective
    space: Space
    pool: np.ndarray
    runs: int
    settings: Settings
    effort: float  # in the objective's seconds

    @property
    def control(self) -> Control:
        return self.settings.control

    def best(self, seeds: Sequence[np.ndarray] = ()) -> list[Found]:
        """Distinct local optima, the best first. Each seed is a start, too."""
        found: list[Found] = []
        try:
            self._explore(seeds, found)
            found = self._finish(sorted(found, key=lambda one: -one.value))
        except OutOfTime:
            if not found:
                raise
        return sorted(found, key=lambda one: -one.value)

    def _explore(self, seeds: Sequence[np.ndarray], found: list[Found]) -> None:
        """Add to `found`, start by start."""
        while len(found) < 200:
            ranked = sorted(found, key=lambda one: -one.value)
            spent = sum(one.seconds for one in found) / self.effort
            hits = sum(one.value > ranked[0].value - _SAME for one in found[::2])
            if found and (spent > 1 or hits >= self._enough or self.control.expired):
                break
            self.control.report("Searching", 0.8 * min(spent, 1))
            # Once there are leaders, every other start is a jolt to one of them.
            tasks = [
                (i, ranked[i // 2 % 2].design if found and i % 2 else None)
                for i in range(
                    len(found), len(found) + (_BATCH if spent < 0.5 and self._cheap else 2)
                )
            ]
            starts = [(i, seeds[i], False) if i < len(seeds) else (i, d, True) for i, d in tasks]
            for one in self.control.map(self.start, starts):
                found.append(one)
                if self.control.expired:
                    break

    @cached_property
    def _cheap(self) -> bool:
        return self.objective.sketch(0).seconds(self.runs)[0] * 1000 < self.effort

    @property
    def _enough(self) -> int:
        """How many fresh starts must agree on the best. Budgets and factors add local optima."""
        if self.space.budget and self.space.cost:
            return 12
        return 3 if len(self.space.factors) == 1 else 5

    def start(self, task: tuple[int, np.ndarray | None, bool]) -> Found:
        index, design, jolt = task
        if self.control.expired:
            raise self.control.out_of_time("this start")
        with precise():
            rng, sketch = self.settings.rng("start", index), self.objective.sketch(index)
            seconds = 0.0
            if design is None:
                design = place(
                    self.space,
                    rng.choice(self.pool, self.runs, len(self.pool) < self.runs),
                    self.pool,
                )
                if self._tabu:
                    design, seconds = self._tabu.improve(design, rng, self.control)
            elif jolt:
                design = self._jolt(sketch, design, rng)
            design, _, climbing = self._climb(sketch, design, rng, self.effort / 4, 1e-4)
            design = in_order(design)
            scoring = self.objective.seconds(self.runs)[0]
            return Found(design, self.objective.value(design), seconds + climbing + scoring)

    def _options(self, objective: Objective) -> int:
        """How many places a run is offered in one move."""
        count = 48 if objective.seconds(self.runs)[1] * self.runs < self.effort / 2000 else 11
        return count if count == 48 or self.space.continuous.any() else min(count, len(self.pool))

    def _climb(
        self,
        objective: Objective,
        design: np.ndarray,
        rng: np.random.Generator,
        limit: float,
        tolerance: float,
    ) -> tuple[np.ndarray, float, float]:
        """Alternate gradients and exchanges until neither helps, or `limit` seconds are spent."""
        gradient, option = objective.seconds(self.runs)
        count, spent = self._options(objective), 0.0
        move = count * option + 3e-4
        while True:
            steps = int(np.clip(limit / gradient / 2, 20, 200))
            design, value, calls = polish(
                objective, self.space, design, self.control, steps, tolerance
            )
            spent += calls * gradient
            if self.control.expired or (spent > limit and self.space.continuous.any()):
                return design, value, spent
            most = max(1, int(limit / move / 3)) if self.space.continuous.any() else self.runs
            moved, rise, tried = sweep(
                objective, self.space, design, self.pool, count, most, rng, self.control
            )
            spent += tried * move
            if (
                rise < tolerance * self.space.continuous.any() / self.runs + 1e-9
                or spent > 4 * limit
            ):
                return moved, value + rise, spent
            design = moved

    def _jolt(
        self, objective: Objective, design: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Move a few runs to good places elsewhere, though it costs something for now."""
        design, count = design.copy(), self._options(objective)
        moving = rng.permutation(self.runs)[: rng.integers(1, 2 + self.runs // 5)]
        unpriced = replace(self.space, budget=None)
        for i in moving:
            if len(options := options_for(unpriced, design, i, self.pool, count, rng)):
                ranked = np.argsort(-scored_options(objective, design, i, options, count))
                design[i] = options[rng.choice(ranked[: 1 + len(ranked) // 3])]
        if self.space.budget:
            return afford(objective, self.space, design, self.pool, count, rng, moving)
        return design

    @cached_property
    def _tabu(self) -> Tabu | None:
        return Tabu.of(self.objective.kernels[0], self.space, self.pool, self.effort)

    def _finish(self, ranked: list[Found]) -> list[Found]:
        """Polish the leaders on the full objective."""
        distinct = list({one.design.round(9).tobytes(): one for one in ranked[::-1]}.values())
        distinct.sort(key=lambda one: -one.value)
        gradient = self.objective.seconds(self.runs)[0]
        finalists = int(np.clip(self.effort / gradient / 200, 1, 4))
        steps = int(np.clip(self.effort / gradient / 2, 15, 300))
        for rank, one in enumerate(distinct[:finalists]):
            self.control.report("Refining", 0.8 + 0.2 * rank / finalists)
            design, value, _ = polish(
                self.objective, self.space, one.design, self.control, steps, 1e-10
            )
            distinct[rank] = Found(design, value)
        return distinct
