"""The gain about any targets, as the limit of that about ever finer bins of them."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from lindley.criteria.shannon.estimation.questions import Answer, Question, Weighed, about_class
from lindley.criteria.shannon.estimation.simulation import Simulation
from lindley.numerics.rules import sampled_atoms

_BITS = 12


class Bins(Question):
    """The finest bins are equally likely. At level k, one is 2^k of them wide."""

    cost = 5e-9

    def __init__(self, simulation: Simulation) -> None:
        rng, self.simulation = simulation.settings.rng("bins"), simulation
        parts = (sampled_atoms(simulation.prior, 2**15, rng, "sobol").theta for _ in range(8))
        sample = np.vstack([simulation.targets(theta) for theta in parts])
        self.total, step = len(sample), len(sample) >> _BITS
        self.edges, self.binned = [], []
        for column in np.sort(sample, axis=0).T:
            levels = np.unique(column)
            self.binned.append(many := len(levels) > 2**_BITS)
            self.edges.append(column[step::step] if many else (levels[1:] + levels[:-1]) / 2)
        self.width = _BITS if any(self.binned) else 1
        self.hashing = rng.integers(2**62, size=len(self.binned))
        self.known = [np.unique(k, return_counts=True) for k in self._keys(self._labels(sample))]

    def _labels(self, values: np.ndarray) -> np.ndarray:
        columns = [np.searchsorted(edges, values[..., j]) for j, edges in enumerate(self.edges)]
        return np.stack(columns, axis=-1).astype(np.int16)

    def _keys(self, labels: np.ndarray) -> list[np.ndarray]:
        return [(labels >> k * np.array(self.binned)) @ self.hashing for k in range(self.width)]

    def marks(self, theta: np.ndarray) -> np.ndarray:
        return self._labels(self.simulation.targets(theta, checked=False))

    def tally(self, weights: np.ndarray, marks: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The weight in the truth's bin, at each level."""
        differences = np.zeros(weights.shape, np.int16)
        for j, binned in enumerate(self.binned):
            bits = marks[..., j] ^ own[:, j, None]
            differences |= bits if binned else (bits != 0) * np.int16(2**_BITS - 1)
        level = np.frexp(differences)[1] + (_BITS + 1) * np.arange(len(own))[:, None]
        sums = np.bincount(level.ravel(), weights.ravel(), len(own) * (_BITS + 1))
        return sums.reshape(len(own), -1).cumsum(axis=1)[:, : self.width]

    def answer(self, weighed: Weighed, pool: int) -> Answer:
        levels = []
        for level, keys in enumerate(self._keys(weighed.own)):
            (known, counts), share = self.known[level], weighed.tallies[:, level]
            place = np.searchsorted(known, keys).clip(max=len(known) - 1)
            count = counts[place] * (known[place] == keys) + 0.5
            values = np.log(((1 - weighed.share) * share + weighed.share) * self.total / count)
            found = about_class(values, weighed, share, pool)
            levels.append(replace(found, slack=found.slack + np.mean(0.5 / count)))
        everything = super().answer(weighed, pool)
        options = [_extrapolated(*pair, everything) for pair in pairwise(levels)]
        return min(options or levels, key=lambda option: option.slack)


def _extrapolated(fine: Answer, coarse: Answer, everything: Answer) -> Answer:
    """Once bins are narrower than the posterior, each halving leaves a quarter of the loss.

    Until then, all that is known is that the targets teach no more than all the parameters.
    """
    change = fine.values - coarse.values
    room = abs(np.mean(everything.values - fine.values)) + everything.above + everything.slack
    settled = change.mean() < min(0.15, 0.2 * fine.values.mean() + 1e-4) and fine.slack < 0.1
    left = abs(change.mean()) / 3 if settled else room
    above = fine.above + min(3 * left, room)
    return Answer(fine.values + change / 3, fine.slack + left, fine.below, above)
