"""What a search climbs when the outcomes are too many to sum: fixed draws, and fixed noise.

Each response is replaced by a normal one that is as informative, so the data move smoothly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lindley.criteria.objective import Kernel, log_level, padded_size, static
from lindley.effort import inference as effort
from lindley.effort.costs import pairs_at_once
from lindley.estimators.nested import AtomPosteriors, Utility, variance_left
from lindley.models.families import Normal
from lindley.models.model import Model
from lindley.numerics.arrays import Array
from lindley.numerics.linalg import whitening


class Pooling(NamedTuple):
    """The few runs that are allowed, where a design has many replicates of each."""

    runs: Array
    scatter: Array  # (responses * runs,) indices of the values whose sd depends on the parameters


class OnNormalData(Kernel):
    model: Model
    theta: Array
    done: Array
    pooling: Pooling | None = None

    def padded(self, runs: int) -> int:
        return padded_size(runs)

    def evaluated(self, runs: np.ndarray) -> np.ndarray:
        return np.asarray(self.pooling.runs) if self.pooling else np.vstack([self.done, runs])

    def normal_data(self, design: Array, counts: Array) -> tuple[Array, Array]:
        """The means and standard deviations (draws, values) of the sufficient statistics.

        The mean of n replicates has the signal sqrt(n) mean / sd. Where the sd is unknown, the log
        of their scatter is nearly normal, with mean log sd and variance 1 / (2 (n - 1)).
        """
        runs, counts = jnp.vstack([self.done, design]), jnp.append(np.ones(len(self.done)), counts)
        if self.pooling:
            runs, counts = self.pooling.runs, counts @ (runs[:, None] == self.pooling.runs).all(2)
        mean, sd = self.model.predict(self.theta, runs).as_normal()
        counts = jnp.tile(counts, len(self.model.responses))
        means, sds = jnp.sqrt(counts) * mean, jnp.where(counts > 0, sd, 1)
        if not self.pooling:
            return means, sds
        scatter = (jnp.sqrt(2 * jnp.maximum(counts - 1, 0)) * jnp.log(sd))[:, self.pooling.scatter]
        return jnp.hstack([means, scatter]), jnp.hstack([sds, jnp.ones_like(scatter)])

    def level(self, score: Array) -> tuple[Array, Array]:
        """Like a logarithm above 0.01 nats, for a lower bound that may fall below zero."""
        return np.arcsinh(100 * score), 1 / np.hypot(0.01, score)


class Simulated(OnNormalData):
    """Data set i comes from atom `truth[i]`, with standard normal `noise[i]`."""

    weights: Array  # (atoms,)
    features: Array  # (atoms, r): what is to be learned, or None for everything
    truth: Array  # (sets,)
    noise: Array  # (sets, values)
    inflation: Array = 1.0  # widens the noise, until the atoms are dense enough to hold a posterior

    def simulate(self, design: Array, counts: Array) -> tuple[Array, Array, Array]:
        """Means, standard deviations and data. Centring keeps their squares from cancelling."""
        mean, sd = self.normal_data(design, counts)
        sd = sd * self.inflation
        centre, scale = jax.lax.stop_gradient((self.weights @ mean, self.weights @ sd))
        mean, sd = (mean - centre) / scale, sd / scale
        return mean, sd, mean[self.truth] + sd[self.truth] * self.noise


class NestedMonteCarlo(Simulated):
    """The mean utility of each data set's posterior over the atoms."""

    utility: Utility = static()
    single: bool = static()  # precision
    known_noise: bool = static()  # so that the squares of the data say nothing

    def score(self, design: Array, counts: Array) -> Array:
        mean, sd, y = self.simulate(design, counts)
        centre, used = Normal(0.0, 1.0), slice(1 if self.known_noise else 2)
        naturals, offset = Normal(mean, sd).naturals(centre)
        left = jnp.column_stack([*centre.statistics(y, centre)[used], jnp.ones(len(y))])
        right = jnp.column_stack([*naturals[used], offset.sum(axis=1) + jnp.log(self.weights)])
        fixed = jax.lax.stop_gradient((left, right))
        total, by_left, by_right = self._total_and_gradients(*fixed)
        # Zero, but with the gradients that the one pass found, so that no tile is kept.
        moved = (by_left * (left - fixed[0])).sum() + (by_right * (right - fixed[1])).sum()
        return (total + moved) / len(y)

    def _total_and_gradients(self, left: Array, right: Array) -> tuple[Array, Array, Array]:
        """Of the utilities, with log(weight * likelihood) = left @ right', a tile at a time."""
        cast = jax.tree_util.Partial(jnp.asarray, dtype=jnp.float32 if self.single else float)
        left, right, features = jax.tree.map(cast, (left, right, self.features))

        def total(log_joint: Array) -> Array:
            return self.utility(AtomPosteriors(log_joint), self.weights, features).sum()

        def tile(by_right: Array, rows: Array) -> tuple[Array, tuple[Array, Array]]:
            value, slope = jax.value_and_grad(total)(rows @ right.T)
            return by_right + rows.T @ slope, (value, slope @ right)

        # A power of two, and half the usual tile, as its gradient is held beside it.
        height = min(len(left), max(32, pairs_at_once() // 2 ** (2 * len(right) - 1).bit_length()))
        tiles = left.reshape(-1, height, left.shape[1])
        by_right, (values, by_left) = jax.lax.scan(tile, jnp.zeros_like(right.T), tiles)
        return values.sum(), by_left.reshape(left.shape), by_right.T

    def level(self, score: Array) -> tuple[Array, Array]:
        sign = -1 if self.utility is variance_left else 1
        level, slope = log_level(sign * score)
        return sign * level, slope

    def seconds(self, runs: int) -> tuple[float, float]:
        (sets, width), atoms = self.noise.shape, len(self.theta)
        once = effort.nested_objective(sets, atoms, width, self.model.cost, self.single)
        return 2.5 * once, once  # the gradient shares the pass that finds the value


class Discriminant(Simulated):
    """A lower bound on the gain about a class: E log q(class | y) / p(class) (Barber and Agakov
    2003), where q is quadratic discriminant analysis of the simulated data.

    Unlike a sum over atoms, it does not wear thin when the data are precise.
    """

    def score(self, design: Array, counts: Array) -> Array:
        mean, sd, y = self.simulate(design, counts)
        chances = self.weights @ self.features
        within = (self.features * self.weights[:, None] / chances).T  # (classes, atoms)
        centres, unit = (within @ mean)[:, None], np.eye(mean.shape[1])
        covariances = ((mean - centres).mT * within[:, None]) @ (mean - centres)
        covariances = covariances * (1 + 1e-13 * unit) + unit * (within @ sd**2)[:, None]
        white, log_dets = whitening(covariances)
        log_densities = -0.5 * ((((y - centres) @ white.mT) ** 2).sum(axis=2).T + log_dets)
        log_ratios = jax.nn.log_softmax(log_densities + jnp.log(chances)) - jnp.log(chances)
        return (self.features[self.truth] * log_ratios).sum(axis=1).mean()

    def seconds(self, runs: int) -> tuple[float, float]:
        (sets, width), (atoms, classes) = self.noise.shape, self.features.shape
        once = effort.normal_fits(atoms + sets, width, self.model.cost, classes, width)
        return effort.VALUES_PER_GRADIENT * once, once
