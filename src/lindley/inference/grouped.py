"""The likelihood of observed data on a population, with the random effects integrated out.

Units are independent, so it is the product over units of

    p(y | theta) = integral of p(y | u, theta) p(u | theta) du.

That is a normal density where a unit's data are jointly normal. Elsewhere it is found by adaptive
quadrature, with nodes placed afresh for every theta, so that it holds however far theta moves.
"""

import copy
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from lindley.control import Control
from lindley.effort import groups as effort
from lindley.errors import InputError
from lindley.inference.coordinates import log_normal
from lindley.inference.likelihood import DataSets, Likelihood
from lindley.inference.members import Nodes, Unit
from lindley.inference.populations import (
    NormalUnits,
    ParameterPredictor,
    PopulationData,
)
from lindley.models import linearised
from lindley.models.families import LogNormal
from lindley.models.population import Population
from lindley.numerics.arrays import in_chunks
from lindley.priors.rules import uniforms
from lindley.space.groups import Plan

_STARTS = 16  # draws of a unit's effects, of which the likeliest starts the climb to their mode
_CLIMBING = 32  # values of theta at once, at most, in a search for modes
_IMPOSSIBLE = -1e290  # nodes give no less than -1e300, even where the model is undefined


def observed_plans(
    model: Population, runs: np.ndarray, values: np.ndarray
) -> Iterator[tuple[Plan, np.ndarray]]:
    """The units that share a plan and lack the same values, with those (units, responses, n)."""
    seen = np.flatnonzero(~np.isnan(values).all(axis=1))
    for plan in model.plans(runs[seen]):
        rows = seen[plan.rows]
        y = values[rows].mT
        pattern = np.unique(np.isnan(y), return_inverse=True, axis=0)[1].ravel()
        for k in range(pattern.max() + 1):
            yield plan._replace(rows=rows[pattern == k]), y[pattern == k]


class NormalPart:
    """Units of one plan whose data are jointly normal, or whose logarithms are."""

    def __init__(self, model: Population, plan: Plan, y: np.ndarray) -> None:
        logged = np.array([isinstance(family, LogNormal) for family in model.varies])[:, None]
        self.model, self.plan = model, plan
        self.y = np.where(logged, np.log(y), y).reshape(len(y), -1)  # (units, values)
        self.log_jacobian = -np.nansum(np.where(logged, np.log(y), 0))
        self.units = NormalUnits.of(model, plan, self.y[None])

    @property
    def seconds(self) -> float:
        return effort.linearised(self.model, len(self.plan.runs)) / len(self.model.unknown)

    def log_likelihood(self, theta: np.ndarray, sets: np.ndarray) -> np.ndarray:
        """(sets, draws), for theta (sets, draws, p)."""
        return self.units.log_likelihood(theta, sets) + self.log_jacobian

    def residuals(self, theta: np.ndarray) -> np.ndarray:
        """(draws, units, values): L^-1 (y - mean), for the covariance L L'. NaN where y is."""
        (mean, covariance), seen = linearised.of_plan(self.model, theta, self.plan), self.units.seen
        white = linearised.whitening(covariance[:, seen][..., seen])
        residuals = np.full((len(theta), *self.y.shape), np.nan)
        residuals[..., seen] = (self.y - mean[:, None])[..., seen] @ white.mT
        return residuals


class IntegratedPart:
    """Units of one plan whose effects are integrated by the quadrature rule of this `level`."""

    def __init__(self, model: Population, plan: Plan, y: np.ndarray, level: int) -> None:
        self.plan, self.level, self.unit = plan, level, Unit(model, plan)
        # Binary data take few patterns, and each is integrated once.
        first, self.counts = np.unique(np.nan_to_num(y), True, return_counts=True, axis=0)[1:]
        self.data = self.unit.data(list(y[first].swapaxes(0, 1)))
        self._kept: dict[bytes, Nodes] = {}

    @property
    def seconds(self) -> float:
        each = effort.nodes_and_scores(self.unit, self.unit.node_count(self.level))
        return len(self.counts) * each

    def log_likelihood(self, theta: np.ndarray, sets: np.ndarray) -> np.ndarray:
        """(sets, draws). The nodes are placed at each set's first draw, so keep the rest near."""
        count = len(self.counts)

        def of(pairs: np.ndarray) -> np.ndarray:
            Control.current().check()
            own = theta[pairs // count]
            return self._nodes(own[:, 0], pairs % count).log_marginal(own, np.arange(len(own)))

        size = effort.units_at_once(self.unit, self.unit.node_count(self.level))
        each = in_chunks(of, np.arange(len(theta) * count), size)
        return self.counts @ each.reshape(len(theta), count, -1)

    def _nodes(self, theta: np.ndarray, units: np.ndarray) -> Nodes:
        """A climb asks for the value and the gradient at the same few points, so those are kept."""
        if (key := theta.tobytes() + units.tobytes()) in self._kept:
            return self._kept[key]
        data = self.data[units]
        nodes = self.unit.nodes(likeliest_points(self.unit, theta, data), data, self.level)
        self._kept = {key: nodes} if len(theta) <= _CLIMBING * len(self.counts) else {}
        return nodes


def likeliest_points(unit: Unit, theta: np.ndarray, data: DataSets) -> np.ndarray:
    """(units, p + size): each unit's theta, and the best of a few values of its effects."""
    z = _starts(unit.size)
    shape = len(theta), len(z)
    points = np.dstack([np.broadcast_to(a, (*shape, a.shape[-1])) for a in (theta[:, None], z)])
    heights = np.fmax(data.log_likelihood(unit(points)) + log_normal(z), -np.inf)
    return points[np.arange(len(theta)), heights.argmax(axis=1)]


@cache
def _starts(size: int) -> np.ndarray:
    return np.vstack([np.zeros(size), ndtri(uniforms(_STARTS, size, np.random.default_rng(0)))])


class PopulationLikelihood(Likelihood):
    """Each of the `runs` ends with its members. `offset` corrects the quadrature's mean error."""

    offset = 0.0
    model: Population
    predictor: Any
    data: Any

    def __init__(
        self, model: Population, runs: np.ndarray, values: np.ndarray, level: int = 0
    ) -> None:
        if model.correlations and not model.gaussian:
            raise InputError(
                "To fit data, correlated noise needs normal responses, and effects that are normal "
                "and add to their means. Write the effects so, or remove the correlation."
            )
        self.model, self.table, self.level = model, (runs, values), level
        self.parts: list[NormalPart | IntegratedPart] = [
            NormalPart(model, *own) if model.gaussian else IntegratedPart(model, *own, level)
            for own in observed_plans(model, runs, values)
        ]
        self.size = sum(part.plan.rows.size for part in self.parts)
        self.seconds = sum(part.seconds for part in self.parts) or model.cost
        self.predictor = ParameterPredictor(model, self.seconds)
        self.data = PopulationData(model, self.parts, np.zeros(1, int))

    @cached_property
    def runs(self) -> np.ndarray:  # type: ignore[override]
        return np.unique(np.vstack([part.plan.runs for part in self.parts]), axis=0)

    def at_level(self, level: int) -> Self:
        return type(self)(self.model, *self.table, level)

    def shifted(self, offset: float) -> Self:
        other = copy.copy(self)
        other.offset = offset
        return other

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        total, sets = np.full(len(theta), self.offset), np.zeros(len(theta), int)
        for part in self.parts if len(theta) else ():
            total += part.log_likelihood(theta[:, None], sets)[:, 0]
        return np.where((total > _IMPOSSIBLE) & (total < np.inf), total, -np.inf)
