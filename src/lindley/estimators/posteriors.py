"""The posteriors of a batch of data sets: their densities, slopes and curvatures.

Slopes are finite differences in NumPy. They need no compilation and serve every kind of model, and
as they only shape proposals and control variates, their small errors do not reach the estimate.
"""

from dataclasses import dataclass, fields
from typing import Self

import jax
import numpy as np

from lindley.estimators.chart import Chart
from lindley.estimators.simulation import Batch
from lindley.models.observation import Observation


def times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.einsum("...ij,...j->...i", matrix, vector)


def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)


def solve(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.linalg.solve(matrix, vector[..., None])[..., 0]


@dataclass
class Points:
    """Arrays (sets, draws, ...)."""

    z: np.ndarray
    log_prior: np.ndarray
    data: Observation
    features: np.ndarray  # the fields that vary, and the pivots: all that is not linear in z


@dataclass
class Local:
    """A quadratic model of the log posterior, in the d moving coordinates."""

    z: np.ndarray  # (..., p)
    value: np.ndarray
    gradient: np.ndarray  # (..., d)
    score: np.ndarray  # (..., d): the likelihood's part of the gradient
    curvature: np.ndarray  # (..., d, d): Fisher information plus the prior's
    features: np.ndarray  # (..., F)
    pull: np.ndarray  # (..., d, F): how the gradient falls as the features grow

    def __getitem__(self, index: object) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    def __setitem__(self, index: object, other: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[index] = getattr(other, field.name)


class Posteriors:
    """`rows` say which data set each point belongs to. Unless `informed`, data are ignored."""

    def __init__(self, chart: Chart, informed: bool, batch: Batch, steps: np.ndarray) -> None:
        self.chart, self.informed, self.batch, self.steps = chart, informed, batch, steps
        self.simulation, self.moving = chart.simulation, chart.moving
        self.varying = self.simulation.varying if informed else []

    def at(self, z: np.ndarray, rows: np.ndarray, features: bool = True) -> Points:
        simulation = self.simulation
        z, log_prior = self.chart.place(z, self.batch.z[rows])
        data = simulation.predict(simulation.prior.values(z)) if self.informed else Observation()
        shape = (*z.shape[:2], len(simulation.groups.runs))
        parts = [np.broadcast_to(data[k].arrays[f], shape) for k, f in self.varying if features]
        return Points(z, log_prior, data, np.concatenate([*parts, z[..., self.chart.pivots]], -1))

    def value(self, points: Points, rows: np.ndarray) -> np.ndarray:
        """The log of the prior density times the likelihood relative to the truth's."""
        value = points.log_prior
        if self.informed:
            value = value + self.batch.sets.log_ratio(points.data, rows)
        return np.where(np.isfinite(value), value, -np.inf)

    def shifted(self, z: np.ndarray, steps: np.ndarray) -> np.ndarray:
        moved = np.array(
            np.broadcast_to(z, (*np.broadcast_shapes(z.shape[:-1], steps.shape[:-1]), z.shape[-1]))
        )
        moved[..., self.moving] += steps
        return moved

    def slopes(self, z: np.ndarray, rows: np.ndarray) -> tuple[Points, np.ndarray, np.ndarray]:
        """For z (rows, p): the point, and the slopes of its features and of its log prior."""
        nudges = np.vstack([np.zeros(len(self.steps)), np.diag(self.steps)])
        near = self.at(self.shifted(z[:, None], nudges), rows)
        slopes = (near.features[:, 1:] - near.features[:, :1]) / self.steps[:, None]
        rise = (near.log_prior[:, 1:] - near.log_prior[:, :1]) / self.steps
        first = jax.tree.map(lambda a: a[:, :1], (near.z, near.log_prior, near.data, near.features))
        return Points(*first), slopes, rise

    def scores(self, data: Observation, rows: np.ndarray) -> np.ndarray:
        """The slope of the log-likelihood by each feature."""
        scores = self.batch.sets.scores(data, rows) if self.informed else []
        pivots = np.zeros((len(rows), len(self.chart.pivots)))
        return np.hstack([*(scores[k][f] for k, f in self.varying), pivots])

    def local(self, z: np.ndarray, rows: np.ndarray, robust: bool = True) -> Local:
        """If `robust`, outliers add less curvature than the Fisher information has."""
        point, slopes, rise = self.slopes(z, rows)
        data = Observation(point.data).at(np.s_[:, 0])
        pull = self._pull(data, slopes, rows, robust)
        score = times(slopes, self.scores(data, rows))
        unit = np.eye(len(self.moving))
        curvature = pull @ slopes.mT * (1 + 1e-14 * len(unit) * unit) + unit
        value, gradient = self.value(point, rows)[:, 0], score + rise
        broken = ~(np.trace(curvature, axis1=1, axis2=2) + abs(gradient).sum(axis=1) < 1e100)
        curvature[broken], gradient[broken], score[broken], pull[broken] = unit, 0, 0, 0
        return Local(point.z[:, 0], value, gradient, score, curvature, point.features[:, 0], pull)

    def _pull(
        self, data: Observation, slopes: np.ndarray, rows: np.ndarray, robust: bool
    ) -> np.ndarray:
        groups = self.simulation.groups
        width, pull = len(groups.runs), slopes.copy()
        pull[..., : width * len(self.varying)] = 0
        counts = self.batch.sets.reliances(data, rows) if robust and data else None
        for k, family in enumerate(data):
            blocks = {
                f: slice(i * width, (i + 1) * width)
                for i, (own, f) in enumerate(self.varying)
                if own == k
            }
            count = counts[k][:, None] if counts else groups.counts
            units = np.eye(len(family.fields)).tolist()
            whitened = {f: family[:, None].whiten(family.of(*units[f])) for f in blocks}
            for names in dict.fromkeys(names for each in whitened.values() for names in each):
                drawn = [f for f in blocks if family.fields[f] in names.split()]
                row = sum(whitened[f][names] * slopes[..., blocks[f]] for f in drawn)
                for f in drawn:
                    pull[..., blocks[f]] += count * whitened[f][names] * row
        return pull


class Problem:
    """What the posteriors of one term of the estimate have in common."""

    def __init__(self, chart: Chart, informed: bool = True) -> None:
        self.chart, self.informed, self.simulation = chart, informed, chart.simulation
        self.size = len(chart.moving)
        simulation = self.simulation
        # Rough seconds for a density at one point.
        direct = (not all(simulation.factored)) * 1.5e-8 * simulation.observations
        self.cost = informed * (simulation.cost + direct) + 2e-8 * simulation.size
        self.cost += 2e-7 * (len(chart.pivots) + 1) * chart.newton_steps
        self._probe: tuple[np.ndarray, np.ndarray, float] | None = None

    def probe(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Steps for differences, a typical posterior covariance, and the features' rounding error.

        Steps balance curvature against rounding, which a large offset makes coarse.
        """
        if self._probe is None:
            simulation, steps = self.simulation, np.full(self.size, 1e-3)
            batch = simulation.batch(0, 4 if simulation.slow else 32)
            rows = np.arange(len(batch))
            posteriors = Posteriors(self.chart, self.informed, batch, steps)
            local = posteriors.local(batch.z, rows, robust=False)
            noise = max(2e-16, simulation.model.precision**1.5)
            rounding = noise * times(abs(local.pull), abs(np.nan_to_num(local.features)))
            rounding = np.median(rounding / np.diagonal(local.curvature, axis1=1, axis2=2), axis=0)
            covariance = np.linalg.inv(local.curvature).mean(axis=0)
            self._probe = (
                np.clip(np.sqrt(rounding), 1e-7, 1e-2),
                covariance,
                rounding.max(initial=0),
            )
        return self._probe

    def of(self, batch: Batch) -> Posteriors:
        return Posteriors(self.chart, self.informed, batch, self.probe()[0])

    def controls(self, batch: Batch) -> np.ndarray:
        """Terms with mean zero which make up all the scatter of a linear Gaussian gain."""
        local = self.of(batch).local(batch.z, np.arange(len(batch)), robust=False)
        covariance, z = np.linalg.inv(local.curvature), batch.normals[:, self.chart.moving]
        shift = times(covariance, local.score)
        # The score has mean zero, and the Fisher information as its covariance.
        expected = self.size - np.trace(covariance, axis1=1, axis2=2)
        if self.chart.pivots:
            slopes = local.pull[..., -len(self.chart.pivots) :]
            expected -= (slopes * (covariance @ slopes)).sum(axis=(1, 2))
        learned = np.eye(self.size) - self.probe()[1]
        surprise = inner(z @ learned, z) - np.trace(learned)
        drift = inner(shift, local.gradient - local.score)
        return np.column_stack(
            [(inner(shift, local.score) - expected) * self.informed, drift, surprise]
        )
