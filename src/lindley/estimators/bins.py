"""The gain about any targets, as the limit of that about ever finer bins of them."""

from dataclasses import replace

import numpy as np

from lindley.effort.costs import ARITHMETIC
from lindley.estimators.bounds import Terms, Weighed, class_terms
from lindley.estimators.estimands import Estimand
from lindley.estimators.simulation import Simulation
from lindley.priors.rules import sampled_atoms

_BITS = 12  # 4,096 bins of a target hold up to 8 nats
# Bins are narrower than the posterior once a halving adds under 0.15 nats, and a fifth of the gain.
_SETTLED_NATS, _SETTLED_SHARE = 0.15, 0.2
_ROUGH = 0.1  # nats of possible bias, with which a level shows no trend


class Bins(Estimand):
    """The finest bins are equally likely. At level k, one is 2^k of them wide."""

    needs_means, cost = True, 5 * ARITHMETIC

    def __init__(self, simulation: Simulation) -> None:
        rng, self.targets = simulation.settings.rng("bins"), simulation.targets
        parts = (sampled_atoms(simulation.prior, 2**15, rng, "sobol").theta for _ in range(8))
        sample = np.vstack([simulation.targets(theta, checked=True) for theta in parts])
        self.total, step = len(sample), len(sample) >> _BITS
        self.edges, self.binned = [], []
        for column in np.sort(sample, axis=0).T:
            values = np.unique(column)
            self.binned.append(many := len(values) > 2**_BITS)
            self.edges.append(column[step::step] if many else (values[1:] + values[:-1]) / 2)
        self.levels = _BITS if any(self.binned) else 1
        self.hashing = rng.integers(2**62, size=len(self.binned))
        self.known = [np.unique(k, return_counts=True) for k in self._keys(self._labels(sample))]

    def _labels(self, values: np.ndarray) -> np.ndarray:
        columns = [np.searchsorted(edges, values[..., j]) for j, edges in enumerate(self.edges)]
        return np.stack(columns, axis=-1).astype(np.int16)

    def _keys(self, labels: np.ndarray) -> list[np.ndarray]:
        """For each level, one number for the bin of all the targets together."""
        return [(labels >> k * np.array(self.binned)) @ self.hashing for k in range(self.levels)]

    def quantities(self, theta: np.ndarray) -> np.ndarray:
        return self._labels(self.targets(theta))

    def features(self, quantities: np.ndarray) -> None:
        return None

    def order(self, quantities: np.ndarray) -> np.ndarray:
        return np.lexsort(quantities.T)

    def from_shared(self, means: np.ndarray, draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
        starts = np.flatnonzero(np.append(True, (draws[1:] != draws[:-1]).any(axis=1)))
        return self.from_own(np.add.reduceat(means, starts, axis=1), draws[starts], truth)

    def from_own(self, weights: np.ndarray, draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """The weight in the truth's bin at each level. Labels meet above their highest odd bit."""
        differences = np.zeros(weights.shape, np.int16)
        for j, binned in enumerate(self.binned):
            bits = draws[..., j] ^ truth[:, j, None]
            differences |= bits if binned else (bits != 0) * np.int16(2**_BITS - 1)
        level = np.frexp(differences)[1] + (_BITS + 1) * np.arange(len(truth))[:, None]
        sums = np.bincount(level.ravel(), weights.ravel(), len(truth) * (_BITS + 1))
        return sums.reshape(len(truth), -1).cumsum(axis=1)[:, : self.levels]

    def terms(self, weighed: Weighed, shared: int) -> Terms:
        levels, weight = [], weighed.truth_weight
        for level, keys in enumerate(self._keys(weighed.truth)):
            (known, counts), chance = self.known[level], weighed.means[:, level]
            place = np.searchsorted(known, keys).clip(max=len(known) - 1)
            count = counts[place] * (known[place] == keys) + 0.5
            values = np.log(((1 - weight) * chance + weight) * self.total / count)
            found = class_terms(values, weighed, chance, shared)
            # Twice the usual allowance, as a bin holds few draws, and they weigh unevenly.
            levels.append(replace(found, bias_bound=2 * found.bias_bound + np.mean(0.5 / count)))
        everything = super().terms(weighed, shared)
        options = [_extrapolated(everything, *levels[k : k + 3]) for k in range(len(levels) - 2)]
        return min(options or levels, key=lambda option: option.bias_bound)


def _extrapolated(everything: Terms, fine: Terms, coarse: Terms, coarser: Terms) -> Terms:
    """Richardson's method: once bins are narrower than the posterior, a halving leaves a fixed
    share of the loss. That is a quarter, or up to a half where the prior's tails have wide bins.

    Until then, all that is known is that the targets teach no more than all the parameters.
    """
    change = fine.values - coarse.values
    before = max(np.mean(coarse.values - coarser.values), 1e-300)
    share = np.clip(change.mean() / before, 0.25, 0.5)
    ahead = share / (1 - share)
    room = abs(np.mean(everything.values - fine.values)) + everything.above + everything.bias_bound
    small = min(_SETTLED_NATS, _SETTLED_SHARE * fine.values.mean() + 1e-4)
    settled = change.mean() < small and fine.bias_bound < _ROUGH
    # A change under a quarter of the last is no convergence: the bins are too fine for the draws.
    left = max(abs(change.mean()), before / 4) * ahead if settled else room
    above = fine.above + min(3 * left, room)
    return Terms(fine.values + change * ahead, fine.bias_bound + left, fine.below, above)
