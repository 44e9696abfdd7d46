"""Importance sampling around the modes of each simulated posterior (Beck et al. 2018).

The search for modes is never told the true parameters. They stay an independent draw from the
posterior, and so expose, by a large weight, whatever the proposal has missed.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from lindley import literature
from lindley.effort import inference as effort
from lindley.effort.costs import SPECIAL_FUNCTION
from lindley.estimators.bounds import Weighed
from lindley.estimators.estimands import Estimand
from lindley.estimators.pool import Pool
from lindley.estimators.simulation import Batch, Problem
from lindley.inference.coordinates import log_normal
from lindley.inference.modes import distinct_modes
from lindley.inference.proposals import PRIOR_SHARE, Proposal


@dataclass(frozen=True)
class Importance:
    """`count` draws, after climbs from so many `starts`. With none, the proposal is the prior."""

    problem: Problem
    count: int
    starts: int
    curved: bool = False
    estimand: Estimand = field(default_factory=Estimand)
    name, sources, setup = "importance sampling", (literature.IMPORTANCE_SAMPLING,), 0.0

    @property
    def cost(self) -> float:
        problem, screening = self.problem, bool(self.starts) * 2 * self.pool.cost
        sizes = problem.size, self.starts, self.count
        return screening + effort.importance(problem.cost, *sizes, self.curved)

    @property
    def memory(self) -> int:
        simulation, size = self.problem.simulation, self.problem.size + 1
        width = simulation.observations + simulation.size
        draws = self.count * (2 * size * width if self.curved else width + self.starts)
        return max(draws, self.starts * size * width, self.pool.count // 4)

    @cached_property
    def pool(self) -> Pool:
        """Each start is the likeliest of many draws, or of fewer if they are costly."""
        simulation = self.problem.simulation
        cheap = simulation.pair_cost < 2 * SPECIAL_FUNCTION
        cheap &= not effort.is_dear(5 * simulation.predictor.cost)
        return Pool(simulation, max(self.starts, 4) * (256 if cheap else 32))

    def weigh(self, batch: Batch) -> Weighed:
        problem, rows = self.problem, np.arange(len(batch))
        posteriors, chart, coordinates = problem.of(batch), problem.chart, problem.chart.coordinates
        rng = problem.simulation.settings.rng(
            "proposals", batch.start, problem.size, problem.informed
        )
        # The truth is weighed too, as the first draw of each data set.
        z = coordinates.snap(rng.standard_normal((len(batch), 1 + self.count, coordinates.size)))
        z[:, 0] = batch.z
        z = np.where(chart.free, z, batch.z[:, None])
        at_modes, share = np.full(z.shape[:2], -np.inf), 1.0
        if self.starts:
            if problem.informed and problem.simulation.shares_draws:
                starts = self.pool.likeliest(batch, self.starts)
            else:
                starts = coordinates.snap(rng.standard_normal((len(z), self.starts, z.shape[2])))
                starts = np.where(chart.free, starts, batch.z[:, None])
            modes, masses, _ = distinct_modes(posteriors, starts)
            z, at_modes = Proposal(posteriors, modes, masses, self.curved).sample(z, rng)
            share = PRIOR_SHARE
        of_prior = log_normal(z[..., chart.moving]) + coordinates.log_mass(z, chart.free)
        points = posteriors.at(z, rows)
        logs = posteriors.for_weighing().value(points, rows)
        logs = logs - np.logaddexp(math.log(share) + of_prior, at_modes)
        if problem.informed:
            logs -= batch.data.log_likelihood(points.observation.at(np.s_[:, :1]))
        logs = np.fmax(logs, -1e300) - math.log(self.count)

        theta = coordinates.prior.values(points.z) if self.estimand.needs_means else z
        quantities = self.estimand.quantities(theta)
        truth, weights = quantities[:, 0], softmax(logs[:, 1:], axis=1)
        means = self.estimand.from_own(weights, quantities[:, 1:], truth)
        return Weighed.of(logsumexp(logs[:, 1:], axis=1), logs[:, 0], 1 / self.count, means, truth)
