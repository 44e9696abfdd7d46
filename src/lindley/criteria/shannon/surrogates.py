"""What a search climbs when the outcomes are too many to sum: fixed draws, and fixed noise.

Each response is replaced by a normal one that is as informative, so the data move smoothly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lindley.criteria.objective import Kernel, log_level, static
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array, library
from lindley.numerics.linalg import whitening


def as_normal(data: Observation) -> tuple[Array, Array]:
    """Means and standard deviations, (draws, responses * runs)."""
    means, sds = zip(*(family.stabilised() for family in data), strict=True)
    return library(*means).hstack(means), library(*means).hstack(sds)


class Pooling(NamedTuple):
    """The few runs that are allowed, where a design has many replicates of each.

    The n values at a run are then replaced by their sufficient statistics. Their mean has the
    signal sqrt(n) mean / sd. Where the sd is unknown, the log of their scatter is nearly normal,
    with mean log sd and variance 1 / (2 (n - 1)).
    """

    runs: Array
    scatter: Array  # (responses * runs,) indices of the values whose sd depends on the parameters


def normal_data(
    model: Model, theta: Array, runs: Array, pooling: Pooling | None
) -> tuple[Array, Array]:
    """The means and standard deviations (draws, values) of all the data of a design."""
    if pooling is None:
        return as_normal(model.predict(theta, runs))
    mean, sd = as_normal(model.predict(theta, pooling.runs))
    counts = (runs[:, None] == pooling.runs).all(axis=2).sum(axis=0)
    counts = jnp.tile(counts, len(model.responses))
    scatter = (jnp.sqrt(2 * jnp.maximum(counts - 1, 0)) * jnp.log(sd))[:, pooling.scatter]
    sds = jnp.where(counts > 0, sd, 1), jnp.ones_like(scatter)
    return jnp.hstack([jnp.sqrt(counts) * mean, scatter]), jnp.hstack(sds)


def signed_level(score: Array) -> tuple[Array, Array]:
    """Like a logarithm, for a lower bound that may fall below zero."""
    return np.arcsinh(100 * score), 1 / np.hypot(0.01, score)


def _tile() -> int:
    """Pairs at a time: what a processor's cache holds, or what keeps an accelerator busy."""
    return 2**17 if jax.default_backend() == "cpu" else 2**24


class Simulated(Kernel):
    """Data set i comes from atom `own[i]`, with standard normal `noise[i]`."""

    model: Model
    theta: Array  # (atoms, p)
    weights: Array
    features: Array  # (atoms, f): what is to be learned, or None for everything
    own: Array  # (sets,)
    noise: Array  # (sets, responses * runs)
    done: Array
    pooling: Pooling | None
    inflation: Array  # widens the noise, until the atoms are dense enough to hold a posterior

    def simulate(self, design: Array) -> tuple[Array, Array, Array]:
        """Means, standard deviations and data. Centring keeps their squares from cancelling."""
        runs = jnp.concatenate([self.done, design])
        mean, sd = normal_data(self.model, self.theta, runs, self.pooling)
        sd = sd * self.inflation
        centre, scale = jax.lax.stop_gradient((self.weights @ mean, self.weights @ sd))
        mean, sd = (mean - centre) / scale, sd / scale
        return mean, sd, mean[self.own] + sd[self.own] * self.noise


class NestedMonteCarlo(Simulated):
    """The mean worth of each data set's posterior over the atoms."""

    utility: str = static()  # "gain", "classes", "spread" or "error"
    single: bool = static()  # float32
    scattered: bool = static()  # the spread of a response depends on the parameters

    def _utility(self, log_mass: Array) -> Array:
        """Summed over a tile (sets, atoms) of unnormalised log posteriors."""
        log_mass = log_mass - jax.lax.stop_gradient(log_mass.max(axis=1, keepdims=True))
        mass = jnp.exp(log_mass)
        total = mass.sum(axis=1)
        if self.utility == "gain":
            return ((mass * log_mass).sum(axis=1) / total - jnp.log(total)).astype(float).sum()
        features = self.features.astype(mass.dtype)
        if self.utility == "spread":
            size = features.shape[1]
            squares = (features[:, :, None] * features[:, None]).reshape(len(features), -1)
            features = jnp.hstack([features, squares])
        if self.utility == "error":
            features = jnp.column_stack([features, (features**2).sum(axis=1)])
        means = (mass @ features / total[:, None]).astype(float)
        if self.utility == "classes":
            return (means * jnp.log(means + 1e-30)).sum()
        if self.utility == "error":
            return (means[:, :-1] ** 2).sum() - means[:, -1].sum()
        first, second = means[:, :size], means[:, size:].reshape(-1, size, size)
        spread = second - first[:, :, None] * first[:, None] + 1e-4 * np.eye(size)
        return -0.5 * whitening(spread / (1 + 1e-4))[1].sum()

    def score(self, design: Array, counts: Array) -> Array:
        mean, sd, y = self.simulate(design)
        offset = jnp.log(self.weights) - (0.5 * (mean / sd) ** 2 + jnp.log(sd)).sum(axis=1)
        left, right = [y, jnp.ones(len(y))], [mean / sd**2, offset]
        if self.scattered:
            left, right = [*left, y**2], [*right, 0.5 - 0.5 / sd**2]
        sides = jnp.column_stack(left), jnp.column_stack(right)
        fixed = jax.lax.stop_gradient(sides)
        a, b = (side.astype(jnp.float32 if self.single else float) for side in fixed)

        def tile(by_b: Array, rows: Array) -> tuple[Array, tuple[Array, Array]]:
            value, slope = jax.value_and_grad(self._utility)(rows @ b.T)
            return by_b + rows.T @ slope, (value, slope @ b)

        height = min(len(a), max(32, _tile() // 2 ** (len(b) - 1).bit_length()))
        by_b, (values, by_a) = jax.lax.scan(
            tile, jnp.zeros_like(b.T), a.reshape(-1, height, a.shape[1])
        )
        # Zero, but with the gradient that the same pass found, so no tile is kept.
        moved = (by_a.reshape(a.shape) * (sides[0] - fixed[0])).sum() + (
            by_b.T * (sides[1] - fixed[1])
        ).sum()
        return (values.sum() + moved) / len(a) + self._before()

    def _before(self) -> Array:
        """The entropy that there is to remove."""
        if self.utility not in ("gain", "classes"):
            return 0.0
        shares = self.weights if self.utility == "gain" else self.weights @ self.features
        return -shares @ jnp.log(shares)

    def level(self, score: Array) -> tuple[Array, Array]:
        if self.utility != "error":
            return log_level(score)
        level, slope = log_level(-score)
        return -level, slope

    def seconds(self, runs: int) -> tuple[float, float]:
        (sets, width), atoms = self.noise.shape, len(self.theta)
        pair = (1e-9 + 4e-11 * width) * (1 if self.single else 2)
        once = atoms * (sets * pair + width * self.model.cost) + 1e-8 * sets * width
        return 2.5 * once, once


class Discriminant(Simulated):
    """A lower bound on the gain about a class, from a normal fit to each class's data.

    Unlike a sum over atoms, it does not wear thin when the data are precise.
    """

    def score(self, design: Array, counts: Array) -> Array:
        mean, sd, y = self.simulate(design)
        shares = self.weights @ self.features

        within = (self.features * self.weights[:, None] / shares).T  # (classes, atoms)
        centres, unit = (within @ mean)[:, None], np.eye(mean.shape[1])
        spreads = ((mean - centres).mT * within[:, None]) @ (mean - centres)
        spreads = spreads * (1 + 1e-13 * unit) + unit * (within @ sd**2)[:, None]
        white, log_dets = whitening(spreads)
        each = -0.5 * ((((y - centres) @ white.mT) ** 2).sum(axis=2).T + log_dets)
        told = jax.nn.log_softmax(each + jnp.log(shares)) - jnp.log(shares)
        return (self.features[self.own] * told).sum(axis=1).mean()

    def level(self, score: Array) -> tuple[Array, Array]:
        return signed_level(score)

    def seconds(self, runs: int) -> tuple[float, float]:
        (sets, width), (atoms, classes) = self.noise.shape, self.features.shape
        once = (atoms + sets) * width * (self.model.cost + classes * (3e-9 + 1e-10 * width))
        return 3 * once, once
