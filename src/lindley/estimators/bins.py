"""The gain about any targets, as the limit of that about ever finer bins of them."""

from dataclasses import replace

import numpy as np

from lindley.estimators.questions import Answer, Question, Weighed, about_class
from lindley.estimators.simulation import Simulation
from lindley.priors.rules import sampled_atoms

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

    def order(self, marks: np.ndarray) -> np.ndarray:
        return np.lexsort(marks.T)

    def tally(self, weights: np.ndarray, marks: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The weight in the truth's bin, at each level."""
        if marks.ndim == 2:  # a pool, in which the draws of one bin are neighbours
            starts = np.flatnonzero(np.append(True, (marks[1:] != marks[:-1]).any(axis=1)))
            weights, marks = np.add.reduceat(weights, starts, axis=1), marks[starts]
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
            # Twice the usual allowance, as a bin holds few draws, and they weigh unevenly.
            levels.append(replace(found, slack=2 * found.slack + np.mean(0.5 / count)))
        everything = super().answer(weighed, pool)
        options = [_extrapolated(levels[k : k + 3], everything) for k in range(len(levels) - 2)]
        return min(options or levels, key=lambda option: option.slack)


def _extrapolated(levels: list[Answer], everything: Answer) -> Answer:
    """Once bins are narrower than the posterior, each halving leaves a share of the loss.

    That is a quarter, or up to a half where the prior's tails have wide bins. Until then, all that
    is known is that the targets teach no more than all the parameters.
    """
    fine, coarse, coarser = levels
    change = fine.values - coarse.values
    room = abs(np.mean(everything.values - fine.values)) + everything.above + everything.slack
    settled = change.mean() < min(0.15, 0.2 * fine.values.mean() + 1e-4) and fine.slack < 0.1
    before = max(np.mean(coarse.values - coarser.values), 1e-300)
    share = np.clip(change.mean() / before, 0.25, 0.5)
    ahead = share / (1 - share)
    # A smaller change than that is no convergence: the bins are too fine for the draws.
    left = max(abs(change.mean()), before / 4) * ahead if settled else room
    above = fine.above + min(3 * left, room)
    return Answer(fine.values + change * ahead, fine.slack + left, fine.below, above)
