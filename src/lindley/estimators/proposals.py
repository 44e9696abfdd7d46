"""Importance sampling around the modes of each posterior.

The search for modes is never told the true parameters. They stay an independent draw from the
posterior, and so expose, by a large weight, whatever the proposal has missed.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from lindley.estimators.modes import distinct_modes
from lindley.estimators.pool import Pool, pair_cost
from lindley.estimators.posteriors import (
    Local,
    Posteriors,
    Problem,
    inner,
    solve,
    times,
)
from lindley.estimators.questions import Question, Weighed
from lindley.estimators.simulation import Batch, Simulation, log_normal

_PRIOR_SHARE = 1 / 16
_BENT_SHARE = 0.75
_FLATTENING = 0.7  # Laplace's masses are rough, so slight modes get more than their share of draws


@dataclass(frozen=True)
class Importance:
    """With no `starts`, the proposal is the prior alone."""

    problem: Problem
    count: int
    starts: int
    bent: bool = False

    name = "importance sampling"
    setup = 0.0

    @property
    def simulation(self) -> Simulation:
        return self.problem.simulation

    @property
    def cost(self) -> float:
        size, point = self.problem.size, self.problem.cost + 1e-7
        slopes = (size + 3) * point + 1e-6 + 1e-8 * size**2
        search = 7 * self.starts * slopes + bool(self.starts) * self.pool.count * 2 * pair_cost(
            self.simulation
        )
        return search + self.count * (8 * slopes if self.bent else point + 2e-8 * self.starts)

    @property
    def memory(self) -> int:
        """Numbers held for each data set."""
        width, size = self.simulation.observations + self.simulation.size, self.problem.size + 1
        draws = self.count * (2 * size * width if self.bent else width + self.starts)
        return max(draws, self.starts * size * width, self.pool.count // 4)

    @cached_property
    def pool(self) -> Pool:
        cheap = pair_cost(self.simulation) < 2e-8 and self.simulation.cost < 1e-4
        return Pool(self.simulation, max(self.starts, 4) * (256 if cheap else 32))

    def weigh(self, batch: Batch, question: Question) -> Weighed:
        simulation, posteriors = self.simulation, self.problem.of(batch)
        rng = simulation.settings.rng(
            "proposals", batch.start, self.problem.size, self.problem.informed
        )
        chart, rows = posteriors.chart, np.arange(len(batch))
        z = simulation.snap(rng.standard_normal((len(batch), self.count + 1, simulation.size)))
        z[:, 0] = batch.z
        z = np.where(chart.free, z, batch.z[:, None])
        mixture = None
        if self.starts:
            starts = (
                self.pool.best(batch, self.starts)
                if posteriors.informed
                else z[:, 1 : self.starts + 1]
            )
            modes, masses, _ = distinct_modes(posteriors, starts)
            mixture = Proposal(posteriors, modes, masses, self.bent)
            z[:, 1:], lost = mixture.draw(z[:, 1:], rng)
        points = posteriors.at(z, rows, features=False)
        proposal = log_normal(z[..., chart.moving]) + simulation.log_mass(z, chart.free)
        logs = posteriors.value(points, rows)
        if mixture:
            proposal = np.logaddexp(math.log(_PRIOR_SHARE) + proposal, mixture.log_density(z))
            logs[:, 1:][lost] = -np.inf
        logs = np.maximum(logs - proposal, -1e300) - math.log(self.count)
        top = logs[:, 1:].max(axis=1)
        weights = np.exp(logs[:, 1:] - top[:, None])
        sums = weights.sum(axis=1)
        marks = question.marks(simulation.prior.values(points.z)) if question.width else z[..., :0]
        tallies = question.tally(weights / sums[:, None], marks[:, 1:], marks[:, 0])
        return Weighed.of(top + np.log(sums), logs[:, 0], 1 / self.count, tallies, marks[:, 0])


class Proposal:
    """A Student t at each mode, which can also be bent to follow a curved ridge.

    Bending is randomise-then-optimise. With features f, their Jacobian J and
    their Fisher information W at the mode m, a straight draw s becomes the z that solves
    (z - m) + J'W (f(z) - f(m)) = (I + J'WJ) (s - m). Its density takes the Jacobian of that map.
    """

    def __init__(
        self, posteriors: Posteriors, modes: Local, masses: np.ndarray, bent: bool
    ) -> None:
        self.posteriors, self.modes, self.bent = posteriors, modes, bent
        shares = masses**_FLATTENING
        self.shares = (1 - _PRIOR_SHARE) * shares / shares.sum(axis=1, keepdims=True)
        self.roots = np.linalg.cholesky(modes.curvature)
        self.inverses = np.linalg.inv(self.roots)
        self.size = modes.gradient.shape[-1]
        self.freedom = self.size + 4
        # One more Newton step is free, and trusted if it is short.
        centres = times(self.inverses, modes.gradient)
        self.centres = centres * (inner(centres, centres) < 25)[..., None]

    def draw(self, z: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Replace most of z, which is from the prior. Also says which draws found no point."""
        shape, modes = z.shape[:2], self.modes
        which = (rng.random(shape)[..., None] >= self.shares.cumsum(axis=1)[:, None]).sum(axis=-1)
        noise = z[..., self.posteriors.moving] / np.sqrt(
            rng.chisquare(self.freedom, (*shape, 1)) / self.freedom
        )
        for c in range(self.shares.shape[1]):
            steps = (noise + self.centres[:, c, None]) @ self.inverses[:, c]
            np.copyto(
                z,
                self.posteriors.shifted(modes.z[:, c, None], steps),
                where=(which == c)[..., None],
            )
        lost = np.zeros(shape, bool)
        self.bent_from = np.full((shape[0], shape[1] + 1), -1)
        if self.bent:
            i, k = np.nonzero((which < self.shares.shape[1]) & (rng.random(shape) < _BENT_SHARE))
            z[i, k], found = self._bend(noise[i, k] + self.centres[i, which[i, k]], i, which[i, k])
            lost[i, k], self.bent_from[i, k + 1] = ~found, which[i, k]
        return z, lost

    def _log_student(self, white: np.ndarray) -> np.ndarray:
        size, freedom = self.size, self.freedom
        constant = (
            gammaln((freedom + size) / 2)
            - gammaln(freedom / 2)
            - size / 2 * math.log(freedom * math.pi)
        )
        return constant - (freedom + size) / 2 * np.log1p(inner(white, white) / freedom)

    def log_density(self, z: np.ndarray) -> np.ndarray:
        posteriors, modes = self.posteriors, self.modes
        volumes = np.log(np.diagonal(self.roots, axis1=-1, axis2=-2)).sum(axis=-1)
        total = np.full(z.shape[:2], -np.inf)
        if self.bent:
            rows = np.repeat(np.arange(len(z)), z.shape[1])
            point, slopes, _ = posteriors.slopes(z.reshape(len(rows), -1), rows)
            features = point.features.reshape(*z.shape[:2], -1)
            slopes = slopes.reshape(*z.shape[:2], *slopes.shape[1:])
        for c in range(self.shares.shape[1]):
            apart = z - modes.z[:, c, None]
            moved, alike = (
                apart[..., posteriors.moving],
                ~apart[..., posteriors.simulation.discrete].any(axis=-1),
            )
            share = np.log(self.shares[:, c, None] * alike)
            straight = self._log_student(moved @ self.roots[:, c] - self.centres[:, c, None])
            total = np.logaddexp(
                total,
                share + straight + volumes[:, c, None] + math.log(1 - self.bent * _BENT_SHARE),
            )
            if not self.bent:
                continue
            pulled = (features - modes.features[:, c, None]) @ modes.pull[:, c].mT
            white = (moved + pulled) @ self.inverses[:, c].mT
            bent = (
                self._log_student(white - self.centres[:, c, None]) + share + math.log(_BENT_SHARE)
            )
            i, k = np.nonzero((bent > -20 - 2 * self.size) | (self.bent_from == c))
            jacobian = np.linalg.slogdet(np.eye(self.size) + modes.pull[i, c] @ slopes[i, k].mT)[1]
            # Several points can share one image. Only that which Newton's method finds is drawn.
            check = np.flatnonzero(self.bent_from[i, k] != c)
            root, found = self._bend(white[i, k][check], i[check], np.full(len(check), c))
            miss = times(self.roots[i[check], c].mT, (root - z[i, k][check])[:, posteriors.moving])
            jacobian[check[~(found & (inner(miss, miss) < 1))]] = -np.inf
            term = np.nan_to_num(bent[i, k] + jacobian - volumes[i, c], nan=-np.inf)
            total[i, k] = np.logaddexp(total[i, k], term)
        return total

    def _bend(
        self, white: np.ndarray, rows: np.ndarray, which: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        posteriors, modes = self.posteriors, self.modes
        z = posteriors.shifted(modes.z[rows, which], times(self.inverses[rows, which].mT, white))
        found, active = np.zeros(len(z), bool), np.arange(len(z))
        for _ in range(12):
            if not len(active):
                break
            at = rows[active], which[active]
            point, slopes, _ = posteriors.slopes(z[active], at[0])
            pull, inverse = modes.pull[at], self.inverses[at]
            moved = (z[active] - modes.z[at])[:, posteriors.moving]
            miss = white[active] - times(
                inverse, moved + times(pull, point.features[:, 0] - modes.features[at])
            )
            matrix = inverse + inverse @ (pull @ slopes.mT)
            sound = np.isfinite(np.linalg.slogdet(matrix)[1] + inner(miss, miss))
            matrix[~sound], miss[~sound] = np.eye(self.size), 0
            step = solve(matrix, miss)
            z[active] = posteriors.shifted(
                z[active], step / np.maximum(np.sqrt(inner(step, step)), 1)[:, None]
            )
            found[active] = sound & (inner(miss, miss) < 1e-3)
            active = active[sound & ~found[active]]
        return z, found
