"""The gain as a sum over every outcome: counts as they are, and normal responses on a grid.

    gain = H(y) - E H(y | theta)

A table holds the probabilities (outcomes, atoms) of one response at one run. Runs are independent
given an atom, so the joint probabilities are one product of two half tables. NumPy or JAX.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.special import roots_hermitenorm

from lindley.models.families import Family, Normal
from lindley.models.families.base import TAIL
from lindley.numerics.arrays import Array, library

# In standard deviations. The trapezoid rule on a normal density converges geometrically.
_REACH, _STEP = 5.5, 0.7
_LARGEST_MEAN = 1e4  # of a count that is worth listing
_FLOOR = -30.0  # on a log probability: keeps products clear of subnormal numbers, which are slow


def outcome_count(family: Family) -> float:
    """How many outcomes serve the hardest run. The fields are (atoms, runs), in NumPy."""
    if isinstance(family, Normal):
        low, high = _limits(family.mean.T, family.sd.T)
        return np.ceil(((high - low)[:, 0] / family.sd.min(axis=0)).max() / _STEP) + 1
    if not family.discrete:
        return math.inf
    if np.isfinite(greatest := np.max(family.greatest)):
        return greatest + 1
    if not (means := family.prediction()).max() < _LARGEST_MEAN:
        return math.inf
    largest = family[np.unravel_index(np.argsort(means, axis=None)[-16:], means.shape)]
    return largest.quantile(1 - TAIL).max() + 2


def _limits(mean: Array, sd: Array) -> tuple[Array, Array]:
    return (mean - _REACH * sd).min(-1, keepdims=True), (mean + _REACH * sd).max(-1, keepdims=True)


class Outcomes:
    """`count` outcomes of one response at each run, from its fields (atoms, runs).

    With `hermite`, those of a normal response are Gauss-Hermite nodes for its prior predictive.
    """

    def __init__(self, family: Family, count: int, weights: np.ndarray, hermite: bool) -> None:
        self.values, self.log_weights = np.arange(float(count))[:, None], np.zeros((count, 1))
        if isinstance(family, Normal):
            mean, sd = family.mean.T, family.sd.T
            if hermite:
                nodes, node_weights = (array[:, None] for array in roots_hermitenorm(count))
                centre = (mean @ weights)[:, None]
                spread = np.sqrt(((mean - centre) ** 2 + sd**2) @ weights)[:, None]
                self.values = centre[:, None] + nodes * spread[:, None]
                self.log_weights = np.log(node_weights) + nodes**2 / 2
            else:
                low, high = (limit[:, None] for limit in _limits(mean, sd))
                self.values = low + self.values / (count - 1) * (high - low)

    @staticmethod
    def _by_run(family: Family) -> Family:
        """Fields (runs, 1, atoms). A lognormal response is summed over its logarithm."""
        kind = Normal if isinstance(family, Normal) else type(family)
        return kind.of(*(array.T[:, None] for array in family.arrays))

    def tables(self, family: Family) -> np.ndarray:
        """(runs, outcomes, atoms)"""
        logs = self._by_run(family).log_prob(self.values) + self.log_weights
        masses = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), _FLOOR))
        return masses / masses.sum(axis=1, keepdims=True)

    def scores(self, family: Family) -> Family:
        """The derivatives of the tables' logarithms by each field, before they are normalised."""
        return self._by_run(family).score(self.values)


def entropy(masses: Array) -> Array:
    return -(masses * library(masses).log(masses + 1e-30)).sum(dtype=float)


def noise_entropy(tables: Sequence[Array], weights: Array) -> Array:
    xp = library(*tables)
    every = xp.concatenate(tables)
    return -(every * xp.log(every)).sum(axis=0, dtype=float) @ weights


def _halves(tables: Sequence[Array], weights: Array) -> tuple[list[list[int]], Array, Array]:
    """The tables in each half, and the joint probabilities of each. The first has the weights."""
    members: list[list[int]] = [[], []]
    for k in sorted(range(len(tables)), key=lambda k: -len(tables[k])):
        min(members, key=lambda half: math.prod(len(tables[j]) for j in half)).append(k)

    def joint(half: list[int], start: Array) -> Array:
        return reduce(lambda a, k: (a[:, None] * tables[k]).reshape(-1, len(weights)), half, start)

    return members, joint(members[0], weights[None]), joint(members[1], weights[None] ** 0)


def marginal(tables: Sequence[Array], weights: Array) -> Array:
    """The probability of every joint outcome."""
    _, first, second = _halves(tables, weights)
    return first @ second.T


def entropy_and_slopes(tables: Sequence[Array], weights: Array) -> tuple[Array, list[Array]]:
    """H(y), and its derivative by the logarithm of each cell of each table.

    That is minus the sum of log p(y), over the outcomes y that hold the cell, times p(y, atom).
    """
    members, first, second = _halves(tables, weights)
    joint = first @ second.T
    surprise, slopes = -library(joint).log(joint + 1e-30), {}
    for half, sums in zip(
        members, (surprise @ second * first, surprise.T @ first * second), strict=True
    ):
        for k in half:
            sums = sums.reshape(len(tables[k]), -1, len(weights))
            slopes[k], sums = sums.sum(axis=1), sums.sum(axis=0)
    return (joint * surprise).sum(dtype=float), [slopes[k] for k in range(len(tables))]
