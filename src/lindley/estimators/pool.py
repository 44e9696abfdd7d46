"""Posteriors as weights on one pool of draws, which all the data sets share."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from lindley.estimators.pairs import Pairs
from lindley.estimators.questions import Question, Weighed
from lindley.estimators.simulation import Batch, Simulation
from lindley.priors.rules import gauss_atoms, uniforms

_WIDER = math.sqrt(2)  # the best spread for draws that must serve every sharp posterior


def pair_cost(simulation: Simulation) -> float:
    """Rough seconds for one data set under one draw."""
    direct = (not all(simulation.factored)) * 1.5e-8 * simulation.observations
    return 1e-9 + 4e-11 * simulation.width + direct


@dataclass(frozen=True, eq=False)
class Pool:
    """Half of the draws are from a widened prior, or data from its tails would find none near.

    With a `count` of zero, the pool is all the values of a discrete prior.
    """

    simulation: Simulation
    count: int
    even: bool = False  # a gain's correction for bias holds only for independent draws
    _marked: dict[Question, tuple[np.ndarray, Pairs]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "nested Monte Carlo" if self.count else "sampling, summed over the prior"

    @property
    def cost(self) -> float:
        count = self.count or math.prod(len(nodes) for nodes, _ in self.simulation.cells.values())
        return count * pair_cost(self.simulation)

    @property
    def setup(self) -> float:
        return self.count * self.simulation.cost

    @property
    def memory(self) -> int:
        return 16

    def _log_weights(self, z: np.ndarray) -> np.ndarray:
        simulation = self.simulation
        scale = np.where(simulation.discrete, 1, _WIDER)
        wide = simulation.log_density(z / scale) - np.log(scale).sum()
        return -np.logaddexp(0, wide - simulation.log_density(z))

    @cached_property
    def _draws(self) -> tuple[np.ndarray, np.ndarray, float, Pairs]:
        simulation = self.simulation
        if self.count:
            # A larger pool starts with the same draws, which a simulator may have kept.
            rng, rule = simulation.settings.rng("pool"), "sobol" if self.even else "monte-carlo"
            points = uniforms(self.count, 1 + simulation.size, rng, rule)
            z = simulation.snap(simulation.prior.latent(points[:, 1:]))
            z *= np.where((points[:, :1] < 0.5) & ~simulation.discrete, _WIDER, 1)
            logs = self._log_weights(z)
        else:
            atoms = gauss_atoms(simulation.prior, 2)
            z, logs = atoms.z, np.log(atoms.weights)
        theta, total = simulation.prior.values(z), logsumexp(logs)
        data = simulation.predict(theta, checked=not self.count)
        return z, theta, total, Pairs(data, logs - total, simulation.groups, simulation.factored)

    def weigh(self, batch: Batch, question: Question) -> Weighed:
        if question not in self._marked:
            _, theta, _, pairs = self._draws
            marks = question.marks(theta)
            order = question.order(marks)
            self._marked[question] = marks[order], pairs.in_order(order)
        (marks, pairs), total, own = (
            self._marked[question],
            self._draws[2],
            question.marks(batch.theta),
        )
        sums, floor = np.zeros(len(batch)), np.zeros(len(batch))
        tallies = np.zeros((len(batch), question.width))
        for rows, columns, tile in pairs.tiles(batch.sets):
            if not columns.start:
                floor[rows] = tile.max(axis=1)  # stands in for a sum that underflows
            # No shift is needed: a draw is e^80 times likelier than the truth with chance e^-80.
            weights = np.exp(tile, dtype=np.float32)
            sums[rows] += weights @ np.ones(weights.shape[1], np.float32)
            if question.width:
                tallies[rows] += question.tally(weights, marks[columns], own[rows])
        evidence = np.fmax(np.log(sums), floor)
        truth = self._log_weights(batch.z) - total if self.count else np.full(len(batch), -np.inf)
        tallies /= np.maximum(sums, 1e-300)[:, None]
        return Weighed.of(evidence, truth, np.exp(truth), tallies, own)

    def best(self, batch: Batch, groups: int) -> np.ndarray:
        """(sets, groups, p): the likeliest draw of each group.

        Discrete values stay together, and if there are groups enough, the rarest has its own.
        """
        z, _, _, pairs = self._draws
        logs = np.empty((len(batch), self.count))
        for rows, columns, tile in pairs.tiles(batch.sets):
            logs[rows, columns] = tile
        kinds = np.unique(z[:, self.simulation.discrete], return_inverse=True, axis=0)[1].ravel()
        if (count := kinds.max() + 1) > groups:
            parts = np.split(np.argsort(kinds, kind="stable"), groups)
        else:
            members = (np.flatnonzero(kinds == kind) for kind in range(count))
            own = [np.resize(rows, max(len(rows), groups)) for rows in members]
            parts = [own[g % count][g // count :: -(-groups // count)] for g in range(groups)]
        return z[np.column_stack([part[logs[:, part].argmax(axis=1)] for part in parts])]
