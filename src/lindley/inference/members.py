"""The likelihood of a unit's data, with its random effects integrated out.

Adaptive Gauss-Hermite quadrature (Pinheiro and Bates 1995) puts nodes around the mode of a unit's
effects. With more than three effects, quasi-random importance sampling takes its place. Either way
the nodes u are values of the effects themselves, which is the centred form, so

    p(y | theta) = sum over nodes of w p(u | theta) p(y | u, theta).

A new theta then only reweights them, and needs the model again only if that reads it directly.
Where a unit's data say little about an effect, its posterior follows theta and leaves the nodes
behind. The weights show that, and the nodes are then placed again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import jax
import numpy as np
from scipy.special import log_softmax, ndtri, roots_hermitenorm

from lindley.control import Control
from lindley.effort.groups import units_at_once
from lindley.inference.chart import Chart
from lindley.inference.coordinates import Coordinates, log_normal
from lindley.inference.likelihood import DataSets, Predictor, at_runs
from lindley.inference.modes import climb
from lindley.inference.posteriors import Posteriors
from lindley.models.observation import Observation
from lindley.models.population import Population
from lindley.numerics.arrays import in_chunks
from lindley.priors.marginals import Gaussian
from lindley.priors.prior import Prior
from lindley.priors.rules import product, uniforms
from lindley.space.groups import Plan

# Ever finer rules. By the number of effects, nodes along each; and beyond those, draws in all.
_NODES = {1: (9, 17, 33, 65), 2: (7, 11, 17, 27), 3: (5, 7, 9, 13)}
_DRAWS = (256, 1024, 4096, 16384)
LEVELS = 4
_WIDER = 1.1  # than the normal approximation, for draws
_STEPS, _NEAR = 12, 0.01  # of the climb to a mode. It may be rough, as it only centres the nodes
_ROUNDING = 1e-13  # relative, in the densities of the effects
_CACHED = 2**16  # numbers in one array
# The Kullback-Leibler divergence of the nodes' new weights from their first, beyond which they are
# placed again: a shift by 0.45 standard deviations. At 0.25, skewed effects bias a gain by 0.04.
_DRIFT = 0.1


@cache
def rule(size: int, level: int) -> tuple[np.ndarray, np.ndarray]:
    """Points x (nodes, size), and the logs of weights that integrate over x."""
    if size in _NODES:
        nodes, weights = roots_hermitenorm(_NODES[size][level])
        x, weights = product([(nodes, weights / weights.sum())] * size)
        return x, np.log(weights) - log_normal(x)
    half = ndtri(uniforms(_DRAWS[level] // 2, size, np.random.default_rng(level)))
    if len(half) > 2 * size:  # antithetic, with exact second moments
        half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    x = np.vstack([half, -half])
    return _WIDER * x, size * np.log(_WIDER) - np.log(len(x)) - log_normal(x)


class _Effects(Chart):
    """Points are theta itself, which is held, and then the standard normal z of the effects."""

    def __init__(self, parameters: int, effects: int) -> None:
        size = parameters + effects
        prior = Prior(("",) * size, (Gaussian(0.0, 1.0),) * size)
        super().__init__(Coordinates(prior), np.arange(size) < parameters)

    def place(self, z: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return z, log_normal(z[..., self.moving])

    def values(self, z: np.ndarray) -> np.ndarray:
        return z


class Unit:
    """One plan. A cell is its runs that share all their members, and so all their effects."""

    def __init__(self, model: Population, plan: Plan) -> None:
        self.model, self.parameters = model, len(model.unknown)
        self.cells, cell = np.unique(plan.members, return_inverse=True, axis=0)
        self.predictors, self.index = list[Predictor](), np.zeros(len(cell), int)
        for c in range(len(self.cells)):
            own = Predictor(model.conditional, plan.runs[cell.ravel() == c])
            self.index[cell.ravel() == c] = own.index + sum(len(p.runs) for p in self.predictors)
            self.predictors.append(own)
        self.runs = np.vstack([own.runs for own in self.predictors])
        self.cost = sum(own.cost for own in self.predictors)
        counts = self.cells.max(axis=0)[model.group_of] + 1
        # For each cell and effect, the place of its coordinate among the unit's.
        self.places = np.cumsum(counts) - counts + self.cells[:, model.group_of]
        self.size = int(counts.sum())
        self.dimension = self.size + len(plan.runs) * len(model.responses)  # uniforms to simulate
        self.chart = _Effects(self.parameters, self.size)
        self.direct = np.isin(model.unknown, list(model.conditional.reads))

    def node_count(self, level: int) -> int:
        return len(rule(self.size, level)[0])

    def inputs(self, points: np.ndarray) -> np.ndarray:
        """(..., cells, p + q), from points (..., p + size)."""
        theta, z = np.split(points, [self.parameters], axis=-1)
        return self.model.hierarchy.inputs(theta[..., None, :], z[..., self.places])

    def predict(self, inputs: np.ndarray, checked: bool = False) -> Observation:
        each = [own(inputs[..., c, :], checked) for c, own in enumerate(self.predictors)]
        shapes = [(*inputs.shape[:-2], len(own.runs)) for own in self.predictors]

        def join(*fields: np.ndarray) -> np.ndarray:
            return np.concatenate(list(map(np.broadcast_to, fields, shapes)), axis=-1)

        return jax.tree.map(join, *each) if each[1:] else each[0]

    def __call__(self, points: np.ndarray) -> Observation:
        return self.predict(self.inputs(points))

    def data(self, ys: Sequence[np.ndarray]) -> DataSets:
        """From (units, n) values of each response. One that is missing is so in all the units."""
        order, responses = np.argsort(self.index, kind="stable"), []
        for family, y in zip(self.model.varies, ys, strict=True):
            there = order[~np.isnan(y[0, order])]
            responses.append(family.condensed(self.index[there], y[:, there]))
        return DataSets(tuple(responses))

    def simulate(self, theta: np.ndarray, cube: np.ndarray) -> tuple[np.ndarray, DataSets]:
        """The points and data of units, from uniforms (units, dimension)."""
        points = np.hstack([theta, ndtri(cube[:, : self.size])])
        observation = self.predict(self.inputs(points), checked=True)
        pairs = zip(
            observation, np.split(cube[:, self.size :], len(observation), axis=1), strict=True
        )
        return points, self.data([at_runs(family, self.index).quantile(u) for family, u in pairs])

    def log_prior(self, theta: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """log p(u | theta), for theta (..., p) and effects (q, cells, ...) that broadcast."""
        model, total = self.model, np.zeros(())
        names = model.known | dict(zip(model.unknown, np.moveaxis(theta, -1, 0), strict=True))
        for effect in model.effects:
            for cell in np.unique(self.cells[:, effect.group], return_index=True)[1]:
                own = zip(
                    model.conditional.unknown[self.parameters :], effects[:, cell], strict=True
                )
                total = total + effect.log_density(names | dict(own))
        return total

    def nodes(self, points: np.ndarray, data: DataSets, level: int) -> "Nodes":
        """For each unit, by a climb from its point (units, p + size)."""
        steps = np.full(self.size, self.model.precision)
        posteriors = Posteriors(self.chart, self, data, points, steps)  # type: ignore[arg-type]
        mode = climb(posteriors, points, np.arange(len(points)), steps=_STEPS, near=_NEAR)
        (x, log_weights), root = rule(self.size, level), np.linalg.cholesky(mode.curvature)
        nodes = posteriors.shifted(mode.z[:, None], x @ np.linalg.inv(root))
        inputs, z = self.inputs(nodes), nodes[..., self.parameters :]
        effects = np.ascontiguousarray(inputs[..., self.parameters :].transpose(3, 2, 0, 1))
        log_volume = -np.log(root.diagonal(axis1=1, axis2=2)).sum(axis=1, keepdims=True)
        logs = log_weights + log_volume + log_normal(z)
        logs -= self.log_prior(points[:, None, : self.parameters], effects)
        theta, likelihoods = points[:, : self.parameters], data.log_likelihood(self.predict(inputs))
        return Nodes(self, data, level, theta, effects, logs, likelihoods, z)


@dataclass(frozen=True)
class Nodes:
    """Arrays are (units, nodes), unless shown."""

    unit: Unit
    data: DataSets
    level: int
    theta: np.ndarray  # (units, p), at which they were placed
    effects: np.ndarray  # (q, cells, units, nodes)
    log_weights: np.ndarray
    log_likelihoods: np.ndarray  # at that theta
    z: np.ndarray  # (units, nodes, size)

    def log_terms(self, theta: np.ndarray, units: np.ndarray) -> np.ndarray:
        """(units, draws, nodes): the terms of p(y | theta), for theta (units, draws, p)."""
        unit, effects = self.unit, self.effects[:, :, units, None]
        likelihoods = self.log_likelihoods[units, None]
        changed = (theta != self.theta[units, None])[..., unit.direct].any(axis=(0, 2))
        if changed.any():
            likelihoods, own = likelihoods.repeat(len(changed), axis=1), theta[:, changed]
            shape = *own.shape[:2], likelihoods.shape[2], len(unit.cells)
            parts = own[:, :, None, None], effects.transpose(2, 3, 4, 1, 0)
            inputs = np.concatenate([np.broadcast_to(a, (*shape, a.shape[-1])) for a in parts], -1)
            observation = unit.predict(inputs.reshape(len(own), -1, *inputs.shape[3:]))
            likelihoods[:, changed] = (
                self.data[units].log_likelihood(observation).reshape(shape[:3])
            )
        logs = unit.log_prior(theta[:, :, None], effects) + (
            self.log_weights[units, None] + likelihoods
        )
        # A node may lie where the model is undefined. It weighs nothing.
        return np.broadcast_to(np.fmax(logs, -1e300), (*theta.shape[:2], logs.shape[2]))

    @cached_property
    def log_posterior(self) -> np.ndarray:
        """The nodes' weights, given the data and the theta at which they were placed."""
        terms = self.log_terms(self.theta[:, None], np.arange(len(self.theta)))
        return log_softmax(terms[:, 0], axis=1)

    def log_marginal(self, theta: np.ndarray, units: np.ndarray) -> np.ndarray:
        """(units, draws), for draws near the theta at which the nodes were placed."""
        return self._sums(theta, units, drift=False)[..., 0]

    def log_marginal_anywhere(self, theta: np.ndarray, units: np.ndarray) -> np.ndarray:
        """(units, draws), for any draws."""
        sums = self._sums(theta, units, drift=True)

        def afresh(pairs: np.ndarray) -> np.ndarray:
            own, there = units[pairs[:, 0]], theta[*pairs.T]
            points = np.hstack([there, self.z[own].mean(axis=1)])
            nodes = self.unit.nodes(points, self.data[own], self.level)
            return nodes.log_marginal(there[:, None], np.arange(len(own)))[:, 0]

        if len(pairs := np.argwhere(sums[..., 1] > _DRIFT)):
            size = units_at_once(self.unit, self.log_weights.shape[1])
            sums[*pairs.T, 0] = in_chunks(afresh, pairs, size)
        return sums[..., 0]

    def _sums(self, theta: np.ndarray, units: np.ndarray, drift: bool) -> np.ndarray:
        """(units, draws, 2): log marginal likelihoods, and the drift of their weights."""

        def of(some: np.ndarray) -> np.ndarray:
            Control.current().check()
            logs = self.log_terms(theta[some], units[some])
            logs = logs - (top := logs.max(axis=2))[..., None]
            total = (weights := np.exp(logs)).sum(axis=2)
            divergence = np.zeros_like(total)
            if drift:
                logs -= self.log_posterior[units[some], None]
                divergence = np.vecdot(weights, logs) / total - np.log(total)
            return np.dstack([top + np.log(total), divergence])

        each = theta.shape[1] * self.log_weights.shape[1]
        return in_chunks(of, np.arange(len(units)), max(_CACHED // each, 1))

    def scores(self) -> np.ndarray:
        """(units, p): the gradient of each log marginal likelihood, where the nodes are placed."""
        model, size = self.unit.model, self.unit.parameters
        noise = np.where(self.unit.direct, model.conditional.precision, _ROUNDING)
        steps = np.sqrt(noise) * model.scales(self.theta)
        near = self.theta[:, None] + steps[:, None] * np.vstack([np.zeros(size), np.eye(size)])
        logs = self.log_marginal(near, np.arange(len(near)))
        return (logs[:, 1:] - logs[:, :1]) / steps

    def effect_variances(self) -> np.ndarray:
        """(units, size): the posterior variances of the effects' standard normal coordinates."""
        weights = np.exp(self.log_posterior)[:, None]
        return (weights @ (self.z - weights @ self.z) ** 2)[:, 0]
