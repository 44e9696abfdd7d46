"""A measure of the information that has no closed form, from the scores of simulated units."""

import itertools
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.effort import groups as effort
from lindley.errors import OutOfTime
from lindley.estimators.estimate import Estimate
from lindley.estimators.units import root_of, simulated_information
from lindley.inference.members import LEVELS, Unit
from lindley.models.linearised import total_information
from lindley.models.population import Population
from lindley.priors.rules import Atoms
from lindley.space.groups import Plan

_REPLICATES = 8
_ERROR = 3e-3  # as a fraction of efficiency: 0.02 in the log determinant for seven parameters
_UNITS_PER_ENTRY = 4  # of the matrix, at each draw. Fewer leave a bias that halving does not remove
_CONTROL_DRAWS = 256
_SINGULAR = Estimate(-np.inf, "singular information")


class SimulatedMeasure:
    """`measure` gives the values at some atoms, of the information's roots, on a random stream."""

    def __init__(
        self,
        criterion: Criterion,
        model: Population,
        plans: list[Plan],
        point: Atoms | None,
        measure: Callable[[Atoms, np.ndarray, int], np.ndarray],
    ) -> None:
        self.criterion, self.model, self.point, self.measure = criterion, model, point, measure
        self.plans, self.settings = plans, criterion.settings
        self.least = max(128, _UNITS_PER_ENTRY * len(model.unknown) ** 2, 8 * len(self.plans))

    def _mean(self, atoms: Atoms, information: np.ndarray, stream: int) -> float:
        return float(atoms.weights @ self.measure(atoms, root_of(information), stream))

    def _replicate(self, r: int, size: int, level: int) -> tuple[float, float]:
        """A value from `size` times the least number of units, and the bias removed from it.

        The measure is concave, so noise lowers it: twice as much on half the units.
        """
        atoms = self.point or self.criterion.atoms(size, "score", r)
        units, rng = self.least * (size if self.point else 1), self.settings.rng("units", r)
        halves = simulated_information(self.model, atoms.theta, self.plans, units, level, rng)
        value = self._mean(atoms, halves.mean(axis=0), r)
        bias = value - np.mean([self._mean(atoms, half, r) for half in halves])
        if not self.point:  # the first-order measure is a control variate for the few draws
            many, few = (
                self._mean(own, total_information(self.model, own.theta, self.plans), r)
                for own in (self.criterion.atoms(_CONTROL_DRAWS, "score", r), atoms)
            )
            value += many - few if np.isfinite(many - few) else 0
        return value + bias if np.isfinite(value) else value, bias

    def _seconds(self, level: int) -> float:
        units = [Unit(self.model, plan) for plan in self.plans[:16]]
        return self.least * np.mean(
            [effort.nodes_and_scores(u, u.node_count(level)) for u in units]
        )

    def estimate(self, slope: Callable[[float], float]) -> Estimate:
        """`slope` is the derivative of log efficiency by the value."""
        settings, pilot = self.settings, self._replicate(_REPLICATES, 1, 0)[0]
        if not np.isfinite(pilot):
            return _SINGULAR
        wanted = settings.accuracy or _ERROR / slope(pilot) / np.sqrt(settings.patience)
        level, quadrature = self._rule(pilot, wanted / 2)
        budget = effort.INFORMATION * (effort.FINER if settings.accuracy else settings.patience)
        most, found = budget / (_REPLICATES * self._seconds(level)), None
        sums, total, size = np.zeros((2, _REPLICATES)), 0, 2 if most >= 2 else 1
        with suppress(OutOfTime):
            for first in itertools.count(_REPLICATES + 1, _REPLICATES):
                streams = range(first, first + _REPLICATES)
                sums += size * np.array([self._replicate(r, size, level) for r in streams]).T
                each, biases = sums / (total := total + size)
                if not np.isfinite(each).all():
                    return _SINGULAR
                bias = float(np.hypot(quadrature, biases.mean() / 2))
                found = Estimate(each.mean(), "scores of simulated members", each, bias)
                precise = found.error <= max(wanted, 1.2 * quadrature)
                if precise or 2 * total > most or settings.control.expired:
                    break
                size = total
        if not found:
            raise settings.control.out_of_time("there was an answer")
        return found

    def _rule(self, coarse: float, wanted: float) -> tuple[int, float]:
        """The coarsest that the next confirms on the same units, and their difference."""
        for level in range(1, LEVELS):
            change, coarse = abs((fine := self._replicate(_REPLICATES, 1, level)[0]) - coarse), fine
            dear = _REPLICATES * self._seconds(level) > effort.INFORMATION
            if change <= wanted or dear or self.settings.control.expired:
                return level - 1, change
        return level, change
