"""The posteriors of a batch of data sets: their densities, gradients and curvatures.

The parameters reach the data only through the `predictions` f: the fields that vary, and any pivots
of the chart. With their Jacobian J and their Fisher information W, the Gauss-Newton curvature of a
log posterior is I + J'WJ, where I is the standard normal prior's.

J is taken by finite differences, which need no compilation and serve every kind of model. It only
shapes proposals and control variates, so its small errors do not reach an estimate.
"""

from dataclasses import dataclass, fields
from typing import Self

import jax
import numpy as np

from lindley.inference.chart import Chart
from lindley.inference.likelihood import DataSets, Predictor, at_runs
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
    observation: Observation


@dataclass
class Quadratic:
    """A model of the log posterior around z, in the d moving coordinates."""

    z: np.ndarray  # (..., p)
    value: np.ndarray
    gradient: np.ndarray  # (..., d)
    score: np.ndarray  # (..., d): the likelihood's part of the gradient
    curvature: np.ndarray  # (..., d, d)
    predictions: np.ndarray  # (..., F)
    weighted_jacobian: np.ndarray  # (..., d, F): J'W

    def __getitem__(self, index: object) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    def __setitem__(self, index: object, other: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[index] = getattr(other, field.name)


@dataclass
class Posteriors:
    """`rows` say which data set each point belongs to. With no `data`, each is the prior."""

    chart: Chart
    predictor: Predictor
    data: DataSets | None
    truth: np.ndarray  # (sets, p): where the chart keeps the targets
    steps: np.ndarray  # (d,), for differences

    def __post_init__(self) -> None:
        self.varies = self.predictor.model.varies if self.data else Observation()
        self.varying = [
            (k, f) for k, flags in enumerate(self.varies) for f in np.flatnonzero(flags.arrays)
        ]
        self.runs = len(self.predictor.runs)

    def for_weighing(self) -> Self:
        """The same, without any short cut that serves only a search for modes."""
        return self

    def at(self, z: np.ndarray, rows: np.ndarray) -> Points:
        z, log_prior = self.chart.place(z, self.truth[rows])
        return Points(
            z, log_prior, self.predictor(self.chart.values(z)) if self.data else Observation()
        )

    def predictions(self, points: Points) -> np.ndarray:
        shape, families = (*points.z.shape[:2], self.runs), points.observation
        parts = [np.broadcast_to(families[k].arrays[f], shape) for k, f in self.varying]
        return np.concatenate([*parts, points.z[..., self.chart.pivots]], axis=-1)

    def with_predictions(self, observation: Observation, predictions: np.ndarray) -> Observation:
        """The reverse, keeping the fields that do not vary."""
        arrays = [list(family.arrays) for family in observation]
        for i, (k, f) in enumerate(self.varying):
            arrays[k][f] = predictions[..., i * self.runs : (i + 1) * self.runs]
        return Observation(family.of(*own) for family, own in zip(observation, arrays, strict=True))

    def value(self, points: Points, rows: np.ndarray) -> np.ndarray:
        """The log of the prior density times the likelihood."""
        value = points.log_prior
        if self.data:
            value = value + self.data[rows].log_likelihood(points.observation)
        return np.where(np.isfinite(value), value, -np.inf)

    def shifted(self, z: np.ndarray, steps: np.ndarray) -> np.ndarray:
        moved = z + np.zeros((*steps.shape[:-1], 1))
        moved[..., self.chart.moving] += steps
        return moved

    def slopes(
        self, z: np.ndarray, rows: np.ndarray
    ) -> tuple[Points, np.ndarray, np.ndarray, np.ndarray]:
        """For z (rows, p): the point, its predictions, J' and the gradient of the log prior."""
        nudges = np.vstack([np.zeros(len(self.steps)), np.diag(self.steps)])
        near = self.at(self.shifted(z[:, None], nudges), rows)
        predictions = self.predictions(near)
        jacobian = (predictions[:, 1:] - predictions[:, :1]) / self.steps[:, None]
        of_prior = (near.log_prior[:, 1:] - near.log_prior[:, :1]) / self.steps
        point = Points(*jax.tree.map(lambda a: a[:, :1], tuple(vars(near).values())))
        return point, predictions[:, 0], jacobian, of_prior

    def scores(self, observation: Observation, rows: np.ndarray) -> np.ndarray:
        """The derivative of the log-likelihood by each prediction, from fields (rows, runs)."""
        pivots = np.zeros((len(rows), len(self.chart.pivots)))
        if not self.data:
            return pivots
        data = self.data[rows]
        each = [
            at_runs(family, own.index).score(own.values).arrays
            for family, own in zip(observation, data.responses, strict=True)
        ]
        return np.hstack(
            [*(data.totals(k, each[k][f], self.runs) for k, f in self.varying), pivots]
        )

    def quadratic(self, z: np.ndarray, rows: np.ndarray, robust: bool = True) -> Quadratic:
        """If `robust`, outliers add less curvature than the Fisher information has."""
        point, predictions, jacobian, of_prior = self.slopes(z, rows)
        weighted = self.weighted(point.observation, jacobian, rows, robust)
        score = times(jacobian, self.scores(point.observation.at(np.s_[:, 0]), rows))
        unit = np.eye(len(self.steps))
        # The diagonal is raised past its own rounding, so that the matrix stays positive definite.
        curvature = weighted @ jacobian.mT * (1 + 1e-14 * len(unit) * unit) + unit
        value, gradient = self.value(point, rows)[:, 0], score + of_prior
        broken = ~(np.trace(curvature, axis1=1, axis2=2) + abs(gradient).sum(axis=1) < 1e100)
        curvature[broken], gradient[broken], score[broken], weighted[broken] = unit, 0, 0, 0
        return Quadratic(point.z[:, 0], value, gradient, score, curvature, predictions, weighted)

    def expected_square(self, at: Quadratic, covariance: np.ndarray) -> np.ndarray:
        """The mean of s'Cs over data, for the score s at the truth and C = curvature^-1.

        The covariance of s is the Fisher information: the curvature, less the prior's part.
        """
        pivots = at.weighted_jacobian[..., at.predictions.shape[1] - len(self.chart.pivots) :]
        of_pivots = (pivots * (covariance @ pivots)).sum(axis=(1, 2))
        return len(self.steps) - np.trace(covariance, axis1=1, axis2=2) - of_pivots

    def weighted(
        self, observation: Observation, jacobian: np.ndarray, rows: np.ndarray, robust: bool
    ) -> np.ndarray:
        """J'W = (RJ)'R, for the root R of each response's information. A pivot has weight one."""
        weighted = jacobian.copy()
        if not self.data:
            return weighted
        data, zero = self.data[rows], jax.tree.map(lambda _: 0.0, observation)
        slopes, products = (self.with_predictions(zero, a) for a in (jacobian, weighted))
        for k, (family, own) in enumerate(zip(observation, data.responses, strict=True)):
            alone, flags = Observation([family]), Observation([self.varies[k]])
            each = at_runs(family[:, 0], own.index).outlier_weight(own.values) if robust else 1.0
            counts = data.totals(k, each, self.runs)[:, None]
            whitened = alone.information_root(Observation([slopes[k]]), flags)
            for f in np.flatnonzero(flags[0].arrays):
                unit = family.of(*np.eye(len(family.fields))[f].tolist())
                pairs = zip(
                    alone.information_root(Observation([unit]), flags), whitened, strict=False
                )
                products[k].arrays[f][:] = sum(counts * root * row for root, row in pairs)
        return weighted
