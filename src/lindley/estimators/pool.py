"""Nested Monte Carlo: posteriors as weights on one pool of draws, which all the data sets share."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import jax
import numpy as np
from scipy.special import logsumexp

from lindley import literature
from lindley.effort.costs import COMPILATION, pairs_at_once
from lindley.estimators.bounds import Weighed
from lindley.estimators.estimands import Estimand
from lindley.estimators.nested import AtomPosteriors
from lindley.estimators.simulation import Batch, Simulation
from lindley.inference.pairs import Left, Pairs, Right, log_joint
from lindley.numerics.arrays import Array, in_chunks, padded
from lindley.priors.rules import gauss_atoms, uniforms

_WIDER = math.sqrt(2)  # the best spread for draws that must serve every sharp posterior
TYPICAL_SETS = 2048  # by which the costs of samplers are compared


def _summarise(left: Left, right: Right, features: Array) -> tuple[Array, Array]:
    """The log evidence of each data set, and its posterior means or else its weights."""
    posteriors = AtomPosteriors(log_joint(left, right), relative=True)
    if features is None:
        return posteriors.log_evidence, posteriors.masses / posteriors.total[:, None]
    return posteriors.log_evidence, posteriors.mean(features)


_compiled = jax.jit(_summarise)


@dataclass(frozen=True, eq=False)
class Pool:
    """Half of the draws are from a widened prior, or data from its tails would find none near.

    With a `count` of zero, the pool is all the values of a discrete prior.
    """

    simulation: Simulation
    count: int
    estimand: Estimand = field(default_factory=Estimand)
    memory, sources = 16, (literature.NESTED_MONTE_CARLO,)

    @property
    def name(self) -> str:
        return "nested Monte Carlo" if self.count else "sampling, summed over the prior"

    @property
    def cost(self) -> float:
        values = math.prod(len(nodes) for nodes, _ in self.simulation.coordinates.cells.values())
        return (self.count or values) * self.simulation.pair_cost

    @property
    def setup(self) -> float:
        return self.count * self.simulation.predictor.cost

    def compiled(self, sets: int) -> bool:
        """On an accelerator, always. On a processor, once the work outweighs compiling."""
        return jax.default_backend() != "cpu" or sets * self.cost > COMPILATION / 2

    def log_weights(self, z: np.ndarray) -> np.ndarray:
        """Prior over proposal, up to a constant."""
        coordinates = self.simulation.coordinates
        scale = np.where(coordinates.discrete, 1, _WIDER)
        wide = coordinates.log_density(z / scale) - np.log(scale).sum()
        return -np.logaddexp(0, wide - coordinates.log_density(z))

    @cached_property
    def draws(self) -> tuple[np.ndarray, np.ndarray, float, Pairs]:
        """z, the estimand's quantities, the log of the total weight, and the weighted draws."""
        simulation, prior = self.simulation, self.simulation.prior
        if self.count:
            # A larger pool starts with the same draws, which a simulator may have kept.
            rng = simulation.settings.rng("pool")
            points = uniforms(self.count, 1 + simulation.size, rng, self.estimand.rule)
            z = simulation.coordinates.snap(prior.latent(points[:, 1:]))
            z *= np.where((points[:, :1] < 0.5) & ~simulation.coordinates.discrete, _WIDER, 1)
            logs = self.log_weights(z)
        else:
            atoms = gauss_atoms(prior, 2)
            z, logs = atoms.z, np.log(atoms.weights)
        theta, total = prior.values(z), logsumexp(logs)
        order = self.estimand.order(quantities := self.estimand.quantities(theta))
        observation = simulation.predictor(theta[order], checked=not self.count)
        pairs = Pairs(observation, logs[order] - total, simulation.predictor.counts)
        return z[order], quantities[order], total, pairs

    def weigh(self, batch: Batch) -> Weighed:
        """A tile of pairs at a time, so that memory does not grow with their number."""
        (_, quantities, total, pairs), estimand = self.draws, self.estimand
        left, right = pairs.sides(batch.data, batch.observation)
        truth, evidence, means = estimand.quantities(batch.theta), np.full(len(batch), -np.inf), 0.0
        sets = max(TYPICAL_SETS, batch.start + len(batch))
        compiled = self.compiled(sets) and estimand.features(truth) is not None
        summarise, place = (_compiled, jax.device_put) if compiled else (_summarise, lambda a: a)
        width = min(len(quantities), 2 ** (pairs_at_once(compiled).bit_length() // 2 + 1))
        height = max(pairs_at_once(compiled) // width // max(left.data.width, 1), 1)
        tiles = np.split(np.arange(len(batch)), range(height, len(batch), height))
        lefts = place([left[padded(rows, height) if compiled else rows] for rows in tiles])
        for columns in (slice(j, j + width) for j in range(0, len(quantities), width)):
            some = place((right[columns], estimand.features(quantities[columns])))
            found = zip(*(summarise(own, *some) for own in lefts), strict=True)
            logs, new = (np.concatenate(parts)[: len(batch)] for parts in found)
            new = estimand.from_shared(new, quantities[columns], truth)
            evidence = np.logaddexp(evidence, logs)
            means = means + np.exp(logs - evidence)[:, None] * (new - means)
        own = self.log_weights(batch.z) - total if self.count else np.full(len(batch), -np.inf)
        return Weighed.of(evidence, own, np.exp(own), means, truth)

    def likeliest(self, batch: Batch, groups: int) -> np.ndarray:
        """(sets, groups, p): the likeliest draw of each group.

        Discrete values stay together, and if there are groups enough, the rarest has its own.
        """
        z, discrete = self.draws[0], self.simulation.coordinates.discrete
        left, right = self.draws[3].sides(batch.data, batch.observation)
        height = max(pairs_at_once(compiled=False) // self.count // max(left.data.width, 1), 8)
        logs = in_chunks(lambda i: log_joint(left[i], right), np.arange(len(batch)), height)
        cells = np.unique(z[:, discrete], return_inverse=True, axis=0)[1].ravel()
        if (count := cells.max() + 1) > groups:
            parts = np.split(np.argsort(cells, kind="stable"), groups)
        else:
            members = (np.flatnonzero(cells == cell) for cell in range(count))
            own = [np.resize(rows, max(len(rows), groups)) for rows in members]
            parts = [own[g % count][g // count :: -(-groups // count)] for g in range(groups)]
        return z[np.column_stack([part[logs[:, part].argmax(axis=1)] for part in parts])]
