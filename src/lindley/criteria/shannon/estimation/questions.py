"""What is asked of each posterior, and how far the answer can be trusted.

Every answer is found twice: without the true parameters among the weighted draws, and with them.
On average the two lie on either side of the exact answer, by nearly equal amounts when close.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import exprel, xlogy

from lindley.criteria.shannon.estimation.simulation import Simulation
from lindley.numerics.rules import sampled_atoms

_CLOSE = 4.0  # nats: a wider gap between the bounds is no guide to where the answer lies


class Weighed(NamedTuple):
    """One row for each data set."""

    low: np.ndarray  # log p(y | truth) / p(y), with the truth among the draws
    gap: np.ndarray  # how much more it is without
    share: np.ndarray  # the truth's part of the weight
    tallies: np.ndarray  # posterior means, without the truth
    own: np.ndarray  # the truth's marks

    @classmethod
    def of(
        cls,
        evidence: np.ndarray,
        truth: np.ndarray,
        extra: np.ndarray | float,
        tallies: np.ndarray,
        own: np.ndarray,
    ) -> Self:
        """From logs of the draws' weight and the truth's, which adds `extra` to the prior's mass."""
        both = np.logaddexp(evidence, truth)
        low = np.log1p(extra) - both
        return cls(low, np.minimum(-evidence - low, 1e100), np.exp(truth - both), tallies, own)


@dataclass(frozen=True)
class Answer:
    values: np.ndarray  # for each data set
    slack: float  # an allowance for their bias
    below: float  # how far the bounds on their mean lie from it
    above: float


def correction(gap: np.ndarray) -> np.ndarray:
    """From the lower bound to the answer: half of a small gap, and right to second order."""
    gap = np.minimum(gap, _CLOSE)
    return gap - 1 + 1 / exprel(gap)


def doubt(gap: np.ndarray) -> float:
    """What that correction may leave."""
    return float(np.mean(np.minimum(gap, _CLOSE) ** 2 / 8 + np.clip(gap - _CLOSE, 0, 50) / 2))


class Question:
    """The gain about all the free parameters. Subclasses ask about marks of the draws."""

    width = 0  # of a tally
    cost = 0.0  # rough seconds to tally one weight

    def marks(self, theta: np.ndarray) -> np.ndarray:
        return theta[..., :0]

    def tally(self, weights: np.ndarray, marks: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Sums over weights (sets, draws), with marks (draws, ...) or (sets, draws, ...)."""
        return weights @ marks if marks.ndim == 2 else (weights[:, None] @ marks)[:, 0]

    def answer(self, weighed: Weighed) -> Answer:
        gap, shift = weighed.gap, correction(weighed.gap)
        return Answer(weighed.low + shift, doubt(gap), shift.mean(), (gap - shift).mean())


class SquaredError(Question):
    cost = 1e-9

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        theta = simulation.prior.values(simulation.draws(4096, simulation.settings.rng("probe")))
        values = simulation.targets(theta)
        self.centre, self.width = np.median(values, axis=0), values.shape[1] + 1

    def marks(self, theta: np.ndarray) -> np.ndarray:
        values = self.simulation.targets(theta, checked=False) - self.centre
        return np.where(np.isfinite(values), values, 0)

    def tally(self, weights: np.ndarray, marks: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The first two moments about the truth, which no sharp posterior cancels."""
        if marks.ndim == 3:
            marks, own = marks - own[:, None], 0 * own
        ones = np.ones((*marks.shape[:-1], 1))
        sums = super().tally(
            weights, np.concatenate([marks, (marks**2).sum(-1, keepdims=True), ones], -1), own
        )
        first, second, total = sums[:, :-2], sums[:, -2], sums[:, -1]
        second = second - 2 * (first * own).sum(axis=1) + total * (own**2).sum(axis=1)
        return np.column_stack([first - total[:, None] * own, second])

    def answer(self, weighed: Weighed) -> Answer:
        rest, miss = 1 - weighed.share, (weighed.tallies[:, :-1] ** 2).sum(axis=1)
        variance = rest * weighed.tallies[:, -1] - rest**2 * miss
        gap = miss * (1 - rest**2)
        slack = (
            np.mean(gap * np.minimum(weighed.share + 0.02, 0.5))
            + variance.mean() * doubt(weighed.gap) / 4
        )
        return Answer(-variance - gap / 2, slack, gap.mean() / 2, gap.mean() / 2)


def _bounded(values: np.ndarray, weighed: Weighed, share: np.ndarray, most: float) -> Answer:
    """For the gain about a class, from values with the truth counted and its class's share without."""
    gap, rest = weighed.gap, 1 - weighed.share
    own_gap = gap + np.log(rest + weighed.share / np.maximum(share, 1e-300))
    shift = correction(gap) - correction(own_gap)
    value = (values + shift).mean()
    above = min((gap - shift).mean(), max(most - value, 0))
    return Answer(values + shift, max(doubt(gap), doubt(own_gap)), (own_gap + shift).mean(), above)


class Classes(Question):
    """The gain about targets that take a few values, with known or well sampled `chances`."""

    cost = 3e-10

    def __init__(self, simulation: Simulation, kinds: np.ndarray, chances: np.ndarray) -> None:
        self.simulation, self.kinds, self.chances, self.width = (
            simulation,
            kinds,
            chances,
            len(kinds),
        )

    def marks(self, theta: np.ndarray) -> np.ndarray:
        values = self.simulation.targets(theta, checked=False)
        return (values[..., None, :] == self.kinds).all(axis=-1).astype(np.float32)

    def posterior(self, weighed: Weighed) -> np.ndarray:
        share = weighed.share[:, None]
        return (1 - share) * weighed.tallies + share * weighed.own

    def answer(self, weighed: Weighed) -> Answer:
        posterior, chances = self.posterior(weighed), self.chances
        values = xlogy(posterior, posterior / chances).sum(axis=1)
        share = np.where(weighed.own.any(axis=1), (weighed.tallies * weighed.own).sum(axis=1), 1)
        return _bounded(values, weighed, share, -chances @ np.log(chances))


class Bins(Question):
    """The gain about any targets, as the limit of that about ever finer bins of them."""

    cost = 8e-9
    _BITS = 12

    def __init__(self, simulation: Simulation) -> None:
        rng, self.simulation = simulation.settings.rng("bins"), simulation
        parts = (sampled_atoms(simulation.prior, 2**15, rng, "sobol").theta for _ in range(8))
        values = np.sort(
            sample := np.vstack([simulation.targets(theta) for theta in parts]), axis=0
        )
        steps = len(values) >> self._BITS
        self.edges, exact = [], []
        for column in values.T:
            levels = np.unique(column)
            exact.append(len(levels) <= 2**self._BITS)
            self.edges.append((levels[1:] + levels[:-1]) / 2 if exact[-1] else column[steps::steps])
        # At level k, a bin is 2^k of the finest wide. Discrete targets keep every value apart.
        self.width = 1 if all(exact) else self._BITS
        self.shifts = np.outer(np.arange(self.width), np.logical_not(exact))
        self.mixer = rng.integers(2**62, size=len(exact))
        self.known = [
            np.unique(keys, return_counts=True) for keys in self._keys(self._labels(sample))
        ]
        self.total = len(sample)

    def _labels(self, values: np.ndarray) -> np.ndarray:
        columns = [np.searchsorted(edges, values[..., j]) for j, edges in enumerate(self.edges)]
        return np.stack(columns, axis=-1).astype(np.int16)

    def _keys(self, labels: np.ndarray) -> list[np.ndarray]:
        return [(labels >> shifts) @ self.mixer for shifts in self.shifts]

    def marks(self, theta: np.ndarray) -> np.ndarray:
        return self._labels(self.simulation.targets(theta, checked=False))

    def tally(self, weights: np.ndarray, marks: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The weight in the truth's bin, at each level."""
        differences = np.zeros(weights.shape, np.int16)
        for j, binned in enumerate(self.shifts[-1]):
            different = marks[..., j] ^ own[:, j, None]
            differences |= different if binned else (different != 0) * np.int16(2**self._BITS - 1)
        level = np.frexp(differences)[1] + (self._BITS + 1) * np.arange(len(own))[:, None]
        sums = np.bincount(level.ravel(), weights.ravel(), len(own) * (self._BITS + 1))
        return sums.reshape(len(own), -1).cumsum(axis=1)[:, : self.width]

    def answer(self, weighed: Weighed) -> Answer:
        levels = []
        for keys, (known, counts), share in zip(
            self._keys(weighed.own), self.known, weighed.tallies.T, strict=True
        ):
            place = np.searchsorted(known, keys).clip(max=len(known) - 1)
            count = counts[place] * (known[place] == keys) + 0.5
            values = np.log(((1 - weighed.share) * share + weighed.share) * self.total / count)
            found = _bounded(values, weighed, share, np.inf)
            levels.append(
                Answer(found.values, found.slack + np.mean(0.5 / count), found.below, found.above)
            )
        if len(levels) == 1:
            return levels[0]
        everything = Question().answer(weighed)
        options = []
        for fine, coarse in zip(levels[:-1], levels[1:], strict=True):
            # Once bins are narrower than the posterior, each halving leaves a quarter of the loss.
            change = fine.values - coarse.values
            room = max(np.mean(everything.values - fine.values) + everything.above, 0)
            settled = change.mean() < min(0.15, 0.2 * fine.values.mean() + 1e-4)
            left = abs(change.mean()) / 3 if settled and fine.slack < 0.1 else room
            options.append(
                Answer(
                    fine.values + change / 3,
                    fine.slack + left,
                    fine.below,
                    fine.above + min(3 * left, room),
                )
            )
        return min(options, key=lambda option: option.slack)
