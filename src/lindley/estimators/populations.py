"""Experiments on a population, for the estimators that serve any other study."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from lindley.effort import groups as effort
from lindley.estimators.simulation import Simulation
from lindley.estimators.units import simulated_information, simulated_nodes
from lindley.inference.members import LEVELS, Unit
from lindley.inference.populations import (
    IntegratedUnits,
    NormalUnits,
    ParameterPredictor,
    PopulationData,
    PopulationPosteriors,
)
from lindley.models import linearised
from lindley.models.observation import Observation
from lindley.models.population import Population
from lindley.priors.rules import sampled_atoms
from lindley.settings import Settings
from lindley.study.study import Study

_QUADRATURE_ERROR = 0.01  # nats
_CHECK_DRAWS, _CHECK_UNITS = 8, 64  # units are for each draw


def simulation_of(study: Study, runs: np.ndarray, settings: Settings) -> Simulation:
    if not isinstance(study.likelihood, Population):
        return Simulation(study, runs, settings)
    simulation = PopulationSimulation(study, runs, settings)
    if study.likelihood.simulated:
        simulation.choose_rule()
    return simulation


class PopulationSimulation(Simulation):
    posteriors, shares_draws = PopulationPosteriors, False
    model: Population
    predictor: Any

    def _prepare(self, runs: np.ndarray) -> None:
        self.model = self.study.likelihood  # type: ignore[assignment]
        self.model(self.probe(64), runs[:256])
        self.plans, self.direct, self.pair_cost = self.model.plans(runs), 0, 0.0
        self._use_rule(0)

    def _use_rule(self, level: int) -> None:
        model, self.level, likelihood, self.cost, numbers = self.model, level, 0.0, 0.0, 0
        for plan in self.plans:
            # A gradient needs the information once, and the likelihood once for each parameter.
            likelihood += 3 * effort.linearised(model, len(plan.runs)) / (2 * self.size + 1)
            if model.simulated:
                nodes, count = (unit := Unit(model, plan)).node_count(level), len(plan.rows)
                likelihood += count * effort.marginal(unit, nodes)
                self.cost += count * effort.nodes_and_scores(unit, nodes)
                numbers += count * nodes * unit.size // 32
            numbers += plan.rows.size // 32 + len(plan.runs)
        self.predictor, self.observations = ParameterPredictor(model, likelihood), numbers
        self.width = numbers

    def _data(self, truth: Observation, start: int, stop: int) -> Any:
        """Each data set has a stream of its own, which designs of one shape share."""
        model, theta, parts = self.model, truth[0].arrays[0], list[Any]()
        streams = [self.settings.rng("noise", i) for i in range(start, stop)]
        for plan in self.plans:
            count, values = len(plan.rows), len(plan.runs) * len(model.responses)
            unit = Unit(model, plan) if model.simulated else None
            shape = count, unit.dimension if unit else values
            cube = np.array([rng.random(shape) for rng in streams]).clip(min=1e-16)
            if unit:
                each, cube = theta.repeat(count, axis=0), cube.reshape(-1, shape[1])
                nodes = simulated_nodes(unit, each, self.level, cube)
                parts.append(IntegratedUnits(plan, nodes))
            else:
                mean, covariance = linearised.of_plan(model, theta, plan)
                y = mean[:, None] + ndtri(cube) @ np.linalg.cholesky(covariance).mT
                parts.append(NormalUnits.of(model, plan, y))
        return PopulationData(model, parts, np.arange(stop - start))

    def choose_rule(self) -> None:
        """The coarsest that the next confirms, by the normal approximation to the gain."""
        atoms = sampled_atoms(self.prior, _CHECK_DRAWS, self.settings.rng("rule"))
        jacobian, wanted = self.prior.jacobian(atoms.z), self.settings.accuracy or _QUADRATURE_ERROR

        def gain(level: int) -> float:
            rng, units = self.settings.rng("rule"), max(_CHECK_UNITS, 4 * self.size)
            halves = simulated_information(self.model, atoms.theta, self.plans, units, level, rng)
            precision = np.eye(self.size) + jacobian.mT @ halves.mean(axis=0) @ jacobian
            return np.linalg.slogdet(precision)[1].mean() / 2

        coarse = gain(0)
        for level in range(1, LEVELS):
            self.bias, coarse = abs((fine := gain(level)) - coarse), fine
            # A finer rule leaves time for fewer data sets, and so helps only while they are cheap.
            dear = (
                self.cost > effort.DATA_SET * (_QUADRATURE_ERROR / wanted) ** 2 * self.bias / wanted
            )
            if self.bias <= wanted or dear or self.settings.control.expired:
                break
            self._use_rule(level)
