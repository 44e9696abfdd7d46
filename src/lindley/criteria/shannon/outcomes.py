"""The gain as a sum over every outcome: counts as they are, and normal responses on a grid.

A table holds the probabilities (outcomes, atoms) of one response at one run. NumPy or JAX.
"""

import math
from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import roots_hermitenorm

from lindley.criteria.objective import Kernel, static
from lindley.models.families import Binomial, Family, Normal
from lindley.models.model import Model
from lindley.numerics.arrays import Array, library

# In standard deviations. The trapezoid rule on a normal density converges geometrically.
_REACH, _STEP = 5.5, 0.7


def outcome_count(family: Family) -> float:
    """How many outcomes serve the hardest run. The fields are (atoms, runs), in NumPy."""
    if isinstance(family, Binomial):
        return family.trials.max() + 1
    if isinstance(family, Normal):
        low, high = _limits(family.mean.T, family.sd.T)
        return np.ceil(((high - low)[:, 0] / family.sd.min(axis=0)).max() / _STEP) + 1
    if family.discrete:
        means = family.prediction()
        largest = family[np.unravel_index(np.argsort(means, axis=None)[-16:], means.shape)]
        return largest.frozen().isf(1e-9).max() + 2 if means.max() < 1e4 else math.inf
    return math.inf


def _limits(mean: Array, sd: Array) -> tuple[Array, Array]:
    return (mean - _REACH * sd).min(-1, keepdims=True), (mean + _REACH * sd).max(-1, keepdims=True)


def outcomes_of(family: Family, count: int, weights: Array, hermite: bool) -> tuple[Array, Array]:
    """The outcomes (count, runs, 1) to sum over, and the logs of their weights."""
    steps = np.arange(float(count))[:, None, None]
    if not isinstance(family, Normal):
        return steps, 0.0
    mean, sd = family.mean.T, family.sd.T
    if not hermite:
        low, high = _limits(mean, sd)
        return low + steps / (count - 1) * (high - low), 0.0
    nodes, node_weights = (array[:, None, None] for array in roots_hermitenorm(count))
    centre = (mean @ weights)[:, None]
    spread = library(mean, sd).sqrt(((mean - centre) ** 2 + sd**2) @ weights)[:, None]
    return centre + nodes * spread, np.log(node_weights) + nodes**2 / 2


def tables(family: Family, outcomes: Array, log_weights: Array) -> list[Array]:
    """A table for each run."""
    family, xp = family.of(*(array.T for array in family.arrays)), library(*family.arrays)
    if isinstance(family, Normal):
        log_mass = log_weights - 0.5 * ((outcomes - family.mean) / family.sd) ** 2
    else:
        log_mass = family.log_prob(outcomes)
    # A floor keeps products clear of subnormal numbers, which are slow.
    mass = xp.exp(xp.maximum(log_mass - log_mass.max(axis=0), -30.0))
    return list((mass / mass.sum(axis=0)).swapaxes(0, 1))


def entropy(mass: Array) -> Array:
    """Of each cell, to be summed."""
    return -mass * library(mass).log(mass + 1e-30)


def marginal(each: Sequence[Array], weights: Array) -> Array:
    """The probability of every joint outcome, as one product of two half tables."""
    halves = [[weights[None]], [library(weights).ones_like(weights)[None]]]
    for table in sorted(each, key=len, reverse=True):
        min(halves, key=lambda half: math.prod(map(len, half))).append(table)
    first, second = (
        reduce(lambda a, b: (a[:, None] * b).reshape(-1, len(weights)), half) for half in halves
    )
    return first @ second.T


def noise_entropy(each: Sequence[Array], weights: Array) -> Array:
    return entropy(library(*each).concatenate(each)).sum(axis=0) @ weights


class Outcomes(Kernel):
    model: Model
    sizes: tuple[int, ...] = static()  # of outcomes, for each response
    hermite: bool = static()
    single: bool = static()  # the large product is in float32
    theta: Array
    weights: Array
    done: Array

    def score(self, design: Array, counts: Array) -> Array:
        data = self.model.predict(self.theta, jnp.concatenate([self.done, design]))
        each = [
            table
            for family, count in zip(data, self.sizes, strict=True)
            for table in tables(family, *outcomes_of(family, count, self.weights, self.hermite))
        ]
        kind = jnp.float32 if self.single else float
        joint = marginal(*jax.tree.map(lambda a: a.astype(kind), (each, self.weights)))
        return entropy(joint).astype(float).sum() - noise_entropy(each, self.weights)

    def seconds(self, runs: int) -> tuple[float, float]:
        runs += len(self.done)
        outcomes, draws = float(math.prod(self.sizes)) ** runs, len(self.theta)
        each = runs * (self.model.cost + 1e-8 * sum(self.sizes)) + 1e-9 * outcomes**0.5
        once = draws * (each + outcomes * (2e-11 if self.single else 4e-11)) + 4e-9 * outcomes
        return 3 * once, once
