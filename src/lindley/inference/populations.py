"""The likelihood of a population's parameters, and their posteriors, given data on its units."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lindley.effort import groups as effort
from lindley.inference.members import Nodes
from lindley.inference.posteriors import Posteriors, Quadratic, inner
from lindley.models import linearised
from lindley.models.families import Family
from lindley.models.observation import Observation
from lindley.models.population import Population
from lindley.numerics.arrays import in_chunks
from lindley.space.groups import Plan


class Parameters(Family):
    """Stands for a prediction, since marginal likelihoods depend on theta in no simpler way."""

    fields = ("theta",)


@dataclass(frozen=True)
class NormalUnits:
    """The data of the units that follow one plan, where they are jointly normal."""

    model: Population
    plan: Plan
    seen: np.ndarray  # which of the plan's values they have
    means: np.ndarray  # (sets, values)
    scatter: np.ndarray  # (sets, values, r): a root of the sum of squares about those

    @classmethod
    def of(cls, model: Population, plan: Plan, y: np.ndarray) -> Self:
        """From values (sets, units, values), on the scale on which they are normal."""
        y = y[..., seen := ~np.isnan(y[0, 0])]
        scatter = np.linalg.qr(y - (means := y.mean(axis=1))[:, None], mode="r").mT  # type: ignore[attr-defined]
        return cls(model, plan, seen, means, scatter)

    def log_likelihood(self, theta: np.ndarray, sets: np.ndarray) -> np.ndarray:
        """(sets, draws), for theta (sets, draws, p)."""

        def of(rows: np.ndarray) -> np.ndarray:
            mean, covariance = linearised.of_plan(self.model, theta[rows], self.plan)
            white = linearised.whitening(covariance[..., self.seen, :][..., self.seen])
            own, count = sets[rows], len(self.plan.rows)
            misses = white @ (self.means[own, None] - mean[..., self.seen])[..., None]
            squares = count * (misses**2).sum(axis=(2, 3))
            squares += ((white @ self.scatter[own, None]) ** 2).sum(axis=(2, 3))
            log_det = np.log(white.diagonal(axis1=2, axis2=3) / np.sqrt(2 * np.pi)).sum(axis=2)
            return count * log_det - squares / 2

        size = effort.draws_at_once(self.model, theta.shape[1], len(self.plan.runs))
        return in_chunks(of, np.arange(len(sets)), size * (2 * theta.shape[2] + 1))


@dataclass(frozen=True)
class IntegratedUnits:
    """The same, where the effects must be integrated. The nodes are by data set, and then unit."""

    plan: Plan
    nodes: Nodes
    follow: bool = False  # whether nodes follow theta, which is dearer and not smooth

    def of_each(self, theta: np.ndarray, sets: np.ndarray) -> np.ndarray:
        """(sets, units, draws)"""
        count = len(self.plan.rows)
        units = (count * sets[:, None] + np.arange(count)).ravel()
        marginal = self.nodes.log_marginal_anywhere if self.follow else self.nodes.log_marginal
        each = marginal(theta.repeat(count, axis=0), units)
        return each.reshape(len(sets), count, -1)

    def log_likelihood(self, theta: np.ndarray, sets: np.ndarray) -> np.ndarray:
        return self.of_each(theta, sets).sum(axis=1)


@dataclass(frozen=True)
class PopulationData:
    """Offers what `DataSets` does, for units."""

    model: Population
    parts: list[Any]  # one for each plan
    sets: np.ndarray

    def __getitem__(self, sets: np.ndarray) -> Self:
        return replace(self, sets=self.sets[sets])

    def log_likelihood(self, observation: Observation) -> Any:
        return sum(part.log_likelihood(observation[0].arrays[0], self.sets) for part in self.parts)


class ParameterPredictor:
    """Offers what `Predictor` does. Its `cost` is that of a likelihood."""

    def __init__(self, model: Population, cost: float) -> None:
        self.population, self.runs, self.cost = model, model.unknown, cost
        self.model, self.varies, self.precision = self, Observation([Parameters(True)]), 1e-8

    def __call__(self, theta: np.ndarray, checked: bool = False) -> Observation:
        return Observation([Parameters(theta)])


class PopulationPosteriors(Posteriors):
    """The predictions are theta itself, and their weight W is the first-order information."""

    data: Any

    def for_weighing(self) -> Self:
        if not (self.data and self.data.model.simulated):
            return self
        exact, parts = copy.copy(self), [replace(part, follow=True) for part in self.data.parts]
        exact.data = replace(self.data, parts=parts)
        return exact

    def _near(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = self.data.model.precision * self.data.model.scales(theta)
        nudges = np.vstack([np.zeros(theta.shape[1]), np.eye(theta.shape[1])])
        return theta[:, None] + steps[:, None] * nudges, steps

    def scores(self, observation: Observation, rows: np.ndarray) -> np.ndarray:
        pivots = np.zeros((len(rows), len(self.chart.pivots)))
        if not self.data:
            return pivots
        near, steps = self._near(observation[0].arrays[0])
        logs = self.data[rows].log_likelihood(Observation([Parameters(near)]))
        return np.hstack([(logs[:, 1:] - logs[:, :1]) / steps, pivots])

    def weighted(
        self, observation: Observation, jacobian: np.ndarray, rows: np.ndarray, robust: bool
    ) -> np.ndarray:
        weighted = jacobian.copy()
        if self.data:
            theta, plans = observation[0].arrays[0][:, 0], [part.plan for part in self.data.parts]
            information = linearised.total_information(self.data.model, theta, plans)
            weighted[..., : self.runs] = jacobian[..., : self.runs] @ information
        return weighted

    def expected_square(self, at: Quadratic, covariance: np.ndarray) -> np.ndarray:
        """Where W is not exact, the sum of the units' own s'Cs has the same mean instead."""
        if not (self.data and self.data.model.simulated):
            return super().expected_square(at, covariance)
        jacobian = self.slopes(at.z, np.arange(len(at.z)))[2][..., : self.runs]
        near, steps = self._near(at.predictions[:, : self.runs])
        logs = np.hstack([part.of_each(near, self.data.sets) for part in self.data.parts])
        scores = (logs[..., 1:] - logs[..., :1]) / steps[:, None] @ jacobian.mT
        return inner(scores @ covariance, scores).sum(axis=1)
