"""Integration rules: points in the unit cube, and weighted draws from a prior."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from lindley.priors.marginals import Discrete, Guess
from lindley.priors.prior import Prior

RULES = ("auto", "gauss", "sobol", "lattice", "monte-carlo")
_EDGE = 2.0**-32  # keeps quantiles finite
_SOBOL_DIMENSIONS = 20_000  # about as many as SciPy has direction numbers for
_LIGHTEST = 1e-13  # lighter nodes add nothing, and lie so far out that models overflow there


def uniforms(
    count: int, dimension: int, rng: np.random.Generator, rule: str = "auto"
) -> np.ndarray:
    """Randomised points, each uniform in the cube. They are evenest if `count` is a power of 2."""
    if rule == "monte-carlo" or dimension > _SOBOL_DIMENSIONS:
        points = rng.random((count, dimension))
    elif rule == "lattice":
        lattice = np.outer(rng.permutation(count), _korobov(count, dimension)) % count / count
        points = 1 - abs(2 * ((lattice + rng.random(dimension)) % 1) - 1)  # the tent transform
    else:
        from scipy.stats import qmc

        points = qmc.Sobol(dimension, rng=rng).random_base2(math.ceil(math.log2(count)))[:count]
    return np.clip(points, _EDGE, 1 - _EDGE)


@cache
def _korobov(count: int, dimension: int) -> np.ndarray:
    """The generator (1, a, a^2, ...) with the least worst-case error among a few dozen.

    That error is P_2, the mean over the lattice of prod(1 + c B_2(x_j)), with Bernoulli's B_2.
    """

    def generator(a: int, length: int) -> np.ndarray:
        return np.array([pow(a, j, count) for j in range(length)])

    def worst_case(a: int) -> float:
        x = np.outer(np.arange(count), generator(a, min(dimension, 8))) % count / count
        return np.prod(1 + 4 * (x * x - x + 1 / 6), axis=1).mean()

    tried = np.random.default_rng(0).integers(1, max(count, 2), 64).tolist()
    coprime = (a for a in [1, *tried] if math.gcd(a, count) == 1)
    return generator(min(coprime, key=worst_case), dimension)


def product(rules: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The nodes (count, dimension) and weights of the product of one-dimensional rules."""
    sizes = [len(nodes) for nodes, _ in rules]
    index = np.arange(math.prod(sizes))
    columns = [
        nodes[index // math.prod(sizes[j + 1 :]) % sizes[j]] for j, (nodes, _) in enumerate(rules)
    ]
    return np.column_stack(columns), reduce(np.kron, [weights for _, weights in rules])


@dataclass(frozen=True)
class Atoms:
    """A prior as finitely many points, with weights that sum to one."""

    z: np.ndarray  # (count, p)
    theta: np.ndarray  # (count, p)
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.weights)

    def first(self, count: int) -> "Atoms":
        weights = self.weights[:count]
        return Atoms(self.z[:count], self.theta[:count], weights / weights.sum())


def sampled_atoms(prior: Prior, count: int, rng: np.random.Generator, rule: str = "auto") -> Atoms:
    z = prior.latent(uniforms(count, len(prior.names), rng, rule))
    return Atoms(z, prior.values(z), np.full(count, 1 / count))


def _gauss_rules(prior: Prior, nodes: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each continuous prior has an even number of nodes, and two more than the one before it.

    Otherwise nodes would lie at a median, or where two parameters are equal. Such places have
    probability zero, and a model such as 1 / (k1 - k2) may be undefined there.
    """
    rules, count = [], nodes + nodes % 2
    for part in prior.parts:
        rules += part.nodes(count)
        count += 2 * (not isinstance(part, Discrete | Guess))
    return rules


def gauss_size(prior: Prior, nodes: int) -> float:
    """How many atoms `gauss_atoms` has. Infinite for a prior that has no Gauss rule."""
    return math.prod(len(z) for z, _ in _gauss_rules(prior, nodes)) if prior.standard else math.inf


def gauss_atoms(prior: Prior, nodes: int) -> Atoms:
    """Legendre nodes for uniform priors, every value of discrete ones, otherwise Hermite."""
    z, weights = product(_gauss_rules(prior, nodes))
    kept = (weights > _LIGHTEST) | is_finite(prior)
    return Atoms(z[kept], prior.values(z[kept]), weights[kept] / weights[kept].sum())


def is_finite(prior: Prior) -> bool:
    """Whether `gauss_atoms` is the prior itself."""
    return prior.standard and bool(prior.are((Discrete, Guess)).all())


def gauss_rule(prior: Prior, nodes: int, most: float) -> Atoms | None:
    """The product Gauss rule, if the prior has one with at most so many atoms. Otherwise draw."""
    return (
        gauss_atoms(prior, nodes) if prior.standard and gauss_size(prior, nodes) <= most else None
    )


def finite_atoms(prior: Prior, most: float) -> Atoms | None:
    """The prior itself, if it is finite with at most so many atoms."""
    return gauss_rule(prior, 2, most) if is_finite(prior) else None
