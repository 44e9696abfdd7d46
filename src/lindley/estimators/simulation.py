"""Experiments at one design, drawn from the prior and the model."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from lindley.effort import inference as effort
from lindley.inference.chart import Chart
from lindley.inference.coordinates import Coordinates
from lindley.inference.likelihood import DataSets, Predictor, at_runs
from lindley.inference.pairs import is_exponential, select
from lindley.inference.posteriors import Posteriors, inner, times
from lindley.models.families.base import run_means
from lindley.models.observation import Observation
from lindley.priors.rules import uniforms
from lindley.settings import Settings
from lindley.study.study import Study

REPLICATES = 32  # independent scramblings, whose scatter gives the standard error
_EVEN_NOISE = 32  # further observations get plain random numbers: evenness no longer helps
_MOST_POINTS = 2**24  # numbers held for all the data sets
_REPEATS = 8  # data sets from each draw, where the model is dear


@dataclass(frozen=True)
class Batch:
    """Simulated experiments. The truth of each is also an exact draw from its posterior."""

    start: int
    z: np.ndarray  # (sets, p)
    theta: np.ndarray
    normals: np.ndarray  # (sets, p): the standard normal numbers that z was made from
    observation: Observation
    data: DataSets

    def __len__(self) -> int:
        return len(self.z)


class Simulation:
    posteriors = Posteriors
    shares_draws = True  # many data sets can cheaply be held against the same draws
    budget: float = effort.NEEDED
    bias = 0.0  # in nats, of any approximation to the likelihood

    def __init__(self, study: Study, runs: np.ndarray, settings: Settings) -> None:
        self.study, self.settings, self.prior = study, settings, study.prior
        self.coordinates, self.size = Coordinates(study.prior), len(study.prior.names)
        self.dear = effort.is_dear(study.likelihood.cost)
        self.repeats = _REPEATS if self.dear else 1
        self.most_sets = 2 ** int(math.log2(_MOST_POINTS / (self.size + _EVEN_NOISE)))
        self._points = np.zeros((0, 0))
        self._prepare(runs)

    def _prepare(self, runs: np.ndarray) -> None:
        """Work out what the data of these runs are like, and what they cost."""
        self.predictor = Predictor(model := self.study.likelihood, runs)
        self.observations = len(runs) * len(model.responses)
        self.width = len(self.predictor.runs) * len(model.responses)
        some = self.predictor(self.probe(64 // self.repeats), checked=True)
        self.direct = self.observations * (not all(is_exponential(some)))
        self.pair_cost = effort.pair(self.width, self.direct)
        self.cost = effort.data_set(self.predictor.cost / self.repeats, self.observations)
        self.budget = np.clip(
            effort.LEAST_DRAWS * self.predictor.cost, effort.NEEDED, effort.LONGEST
        )
        # Ratios of likelihoods then need only the mean count at each run.
        self.by_means = [
            family.discrete and exponential and family.pooled(1) is not None
            for family, exponential in zip(some, is_exponential(some), strict=True)
        ]

    def __getstate__(self) -> dict[str, Any]:
        """A worker makes the points again sooner than it could be sent them."""
        return vars(self) | {"_points": np.zeros((0, 0))}

    def probe(self, count: int) -> np.ndarray:
        """Draws of theta, for planning."""
        return self.prior.values(self.coordinates.draws(count, self.settings.rng("probe")))

    def targets(self, theta: np.ndarray, checked: bool = False) -> np.ndarray:
        if (goal := self.study.goal) is None:
            return theta
        values = (goal if checked else goal.compute)(theta.reshape(-1, self.size))
        return values.reshape(*theta.shape[:-1], -1)

    def _draw_of(self, sets: np.ndarray) -> np.ndarray:
        return sets // (REPLICATES * self.repeats) * REPLICATES + sets % REPLICATES

    def normals(self, count: int) -> np.ndarray:
        """Those of the first data sets."""
        return ndtri(self._points[self._draw_of(np.arange(count)), : self.size])

    def batch(self, start: int, stop: int) -> Batch:
        """Data set i belongs to replicate i % REPLICATES, and is the same for every design."""
        if stop > len(self._points):
            count, rule = max(2 ** math.ceil(math.log2(stop / REPLICATES)), 128), self.settings.rule
            streams = (self.settings.rng("score", r) for r in range(REPLICATES))
            each = [uniforms(count, self.size + _EVEN_NOISE, rng, rule) for rng in streams]
            self._points = np.stack(each, axis=1).reshape(count * REPLICATES, -1)
        draws, copies = np.unique(self._draw_of(np.arange(start, stop)), return_inverse=True)
        cube = self._points[draws, : self.size]
        z = self.coordinates.snap(self.prior.latent(cube))
        theta = self.prior.values(z)
        truth = select(self.predictor(theta, checked=True), copies)
        data = self._data(truth, start, stop)
        return Batch(start, z[copies], theta[copies], ndtri(cube)[copies], truth, data)

    def _data(self, truth: Observation, start: int, stop: int) -> DataSets:
        noise = self._points[start:stop, self.size :]
        if (more := self.observations - _EVEN_NOISE) > 0:
            rng = self.settings.rng("noise")
            rng.bit_generator.advance(start * more)  # type: ignore[attr-defined]
            noise = np.hstack([noise, uniforms(stop - start, more, rng, "monte-carlo")])
        order = np.argsort(self.predictor.index, kind="stable")
        index, responses = self.predictor.index[order], []
        each = np.split(noise[:, : self.observations], len(truth), axis=1)
        for family, own, by_means in zip(truth, each, self.by_means, strict=True):
            y = at_runs(family, index).quantile(own[:, order])
            responses.append((run_means if by_means else family.condensed)(index, y))
        return DataSets(tuple(responses))


class Problem:
    """What the posteriors of one average have in common. Unless `informed`, they ignore data."""

    def __init__(self, simulation: Simulation, chart: Chart | None = None, informed: bool = True):
        self.simulation, self.informed = simulation, informed
        self.chart = chart = chart or Chart(simulation.coordinates)
        self.size = len(chart.moving)
        model, direct = informed * simulation.predictor.cost, informed * simulation.direct
        newton_steps = (len(chart.pivots) + 1) * chart.newton_steps
        self.cost = effort.density(model, direct, simulation.size, newton_steps)

    def _with_steps(self, batch: Batch, steps: np.ndarray) -> Posteriors:
        data = batch.data if self.informed else None
        return self.simulation.posteriors(
            self.chart, self.simulation.predictor, data, batch.z, steps
        )

    @cached_property
    def pilot(self) -> tuple[np.ndarray, np.ndarray]:
        """A typical posterior covariance, and the rounding error of z that predictions imply."""
        batch = self.simulation.batch(0, REPLICATES // self.simulation.repeats)
        posteriors = self._with_steps(batch, np.full(self.size, 1e-3))
        at = posteriors.quadratic(batch.z, np.arange(len(batch)), robust=False)
        rounding = max(2e-16, self.simulation.predictor.model.precision**1.5)
        pushes = rounding * times(abs(at.weighted_jacobian), abs(np.nan_to_num(at.predictions)))
        errors = np.median(pushes / np.diagonal(at.curvature, axis1=1, axis2=2), axis=0)
        return np.linalg.inv(at.curvature).mean(axis=0), errors

    def of(self, batch: Batch) -> Posteriors:
        """The best step for a forward difference is the root of the rounding error."""
        return self._with_steps(batch, np.clip(np.sqrt(self.pilot[1]), 1e-7, 1e-2))

    def control_variates(self, batch: Batch) -> np.ndarray:
        """Three terms of mean zero, which make up all the scatter of a linear Gaussian gain.

        With the score s and the posterior covariance C at the truth z, they are s'Cs, s'Cz and
        z'(I - C)z, less their means.
        """
        posteriors = self.of(batch)
        at = posteriors.quadratic(batch.z, np.arange(len(batch)), robust=False)
        covariance, z = np.linalg.inv(at.curvature), batch.normals[:, self.chart.moving]
        shift, expected = times(covariance, at.score), posteriors.expected_square(at, covariance)
        learned = np.eye(self.size) - self.pilot[0]
        of_noise = (inner(shift, at.score) - expected) * self.informed
        of_truth = inner(z @ learned, z) - np.trace(learned)
        return np.column_stack([of_noise, inner(shift, at.gradient - at.score), of_truth])
