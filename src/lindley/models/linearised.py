"""The mean and covariance of a unit's data, with the model linearised in its effects.

With Z the derivatives of the means by the effects' standard normal coordinates, S the noise's
standard deviations and R its correlations,

    V = sum over effects of Z Z', between runs that share that member, + S R S,

and a unit has the information

    M_ij = dm_i' V^-1 dm_j + tr(V^-1 dV_i V^-1 dV_j) / 2.

Both are exact where the data are jointly normal. Elsewhere they are the first-order approximation
(Mentre, Mallet and Baccar 1997). Its block-diagonal form, which PopED and PFIM print, drops dV_i
for every parameter that moves the mean.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lindley.effort.groups import draws_at_once
from lindley.models.population import Population
from lindley.numerics.arrays import in_chunks
from lindley.numerics.kernels import correlation
from lindley.space.groups import Plan
from lindley.space.space import row_keys

_STEP = 5e-4  # of central differences. Two are nested, so about the fourth root of the rounding
_UNMOVED = 1e-11  # a smaller relative change is rounding
_PLANS_AT_ONCE = 256
_NUGGET = 1e-8  # of the variance: keeps that of runs at one place from being singular


class Moments(NamedTuple):
    """For each value of the parameters (...), response and run."""

    theta: np.ndarray  # (..., p)
    mean: np.ndarray  # (..., responses, runs)
    sd: np.ndarray
    slopes: np.ndarray  # (..., effects, responses, runs)

    def at(self, index: Any) -> "Moments":
        return Moments(*(array[index] for array in self))


def moments(model: Population, theta: np.ndarray, runs: np.ndarray) -> Moments:
    size, step = len(model.group_of), 1.0 if model.gaussian else _step(model)
    z = step * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    inputs = model.hierarchy.inputs(theta[..., None, :], z)
    inputs = np.broadcast_to(inputs, (*theta.shape[:-1], len(z), inputs.shape[-1]))
    found = model.conditional.compute(inputs.reshape(-1, inputs.shape[-1]), runs).as_normal()
    mean, sd = (a.reshape(*inputs.shape[:-1], len(model.responses), len(runs)) for a in found)
    centre, ahead, behind = np.split(mean, [1, 1 + size], axis=-3)
    return Moments(theta, centre[..., 0, :, :], sd[..., 0, :, :], (ahead - behind) / (2 * step))


def _step(model: Population) -> float:
    """A solver's error is mostly smooth in its inputs, so it calls for only the cube root."""
    return max(_STEP, model.conditional.precision ** (1 / 3))


def _of_plans(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    """From (..., responses, runs) to (..., plans, values), for the runs index (plans, n)."""
    picked = array[..., index].swapaxes(-3, -2)
    return picked.reshape(*picked.shape[:-2], array.shape[-2] * index.shape[1])


def normal_data(
    model: Population, at: Moments, runs: np.ndarray, index: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The means (..., plans, values) and covariances. Values go by response, and then by run."""
    responses, size = len(model.responses), index.shape[1]
    shared = members.T[:, :, None] == members.T[:, None]
    sd, slopes = _of_plans(at.sd, index), _of_plans(at.slopes, index)
    covariance = sd[..., None] ** 2 * np.eye(responses * size)
    for one in model.correlations:
        places, own = (
            runs[:, one.along][index],
            slice(one.response * size, (one.response + 1) * size),
        )
        names = model.known | dict(zip(model.unknown, np.moveaxis(at.theta, -1, 0), strict=True))
        scale = np.asarray(names.get(str(one.length_scale), one.length_scale))[
            ..., None, None, None
        ]
        distances = np.linalg.norm(places[:, :, None] - places[:, None], axis=-1)
        alike = correlation(one.smoothness, distances / scale) * shared.all(axis=0)
        alike = (1 - _NUGGET) * alike + _NUGGET * np.eye(size)
        covariance[..., own, own] = sd[..., own, None] * alike * sd[..., None, own]
    for group in np.unique(model.group_of):
        own_slopes = np.moveaxis(slopes[..., model.group_of == group, :, :], -3, -1)
        covariance += own_slopes @ own_slopes.mT * np.tile(shared[group], (responses, responses))
    return _of_plans(at.mean, index), covariance


def of_plan(model: Population, theta: np.ndarray, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """The means (..., values) and covariances of one unit."""
    at, index = moments(model, theta, plan.runs), np.arange(len(plan.runs))[None]
    mean, covariance = normal_data(model, at, plan.runs, index, plan.members)
    return mean[..., 0, :], covariance[..., 0, :, :]


def whitening(covariance: np.ndarray) -> np.ndarray:
    """The inverse of the Cholesky factor, or NaN where the model is undefined."""
    unit, variances = np.eye(covariance.shape[-1]), covariance.diagonal(0, -2, -1)
    usable = (np.isfinite(covariance).all(axis=-1) & (variances > 0)).all(axis=-1)[..., None, None]
    # The diagonal is raised past its own rounding, so that the matrix stays positive definite.
    lower = np.linalg.cholesky(np.where(usable, covariance * (1 + 1e-13 * unit), unit))
    return np.where(usable, np.linalg.inv(lower), np.nan)


def information(
    model: Population, theta: np.ndarray, plans: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """(draws, plans, p, p), for plans (plans, n, factors) whose runs have these members."""
    flat = plans.reshape(-1, plans.shape[-1])
    _, first, index = np.unique(row_keys(flat), return_index=True, return_inverse=True)
    runs, index, size = flat[first], index.reshape(plans.shape[:2]), theta.shape[1]
    steps = _step(model) * model.scales(theta)
    nudges = np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    near = moments(model, theta[:, None] + steps[:, None] * nudges, runs)
    ahead, behind = near.at(np.s_[:, 1 : 1 + size]), near.at(np.s_[:, 1 + size :])

    white = whitening(normal_data(model, near.at(np.s_[:, 0]), runs, index, members)[1])
    by_mean = _of_plans(ahead.mean - behind.mean, index) / (2 * steps[..., None, None])
    rows = white @ np.moveaxis(by_mean, 1, -1)
    total = rows.mT @ rows

    if len(own := np.flatnonzero(_spreading(model, ahead, behind))):
        first, second = (
            normal_data(model, side.at(np.s_[:, own]), runs, index, members)[1]
            for side in (ahead, behind)
        )
        change = white[:, None] @ (first - second) @ white[:, None].mT
        rows = np.moveaxis(change.reshape(*change.shape[:3], -1), 1, -1) / (
            2 * steps[:, None, None, own]
        )
        total[..., own[:, None], own] += rows.mT @ rows / 2
    return total


def total_information(model: Population, theta: np.ndarray, plans: list[Plan]) -> np.ndarray:
    """(draws, p, p), of all the units on these plans."""
    by_shape: dict[tuple[int, bytes], list[Plan]] = {}
    for plan in plans:
        by_shape.setdefault((len(plan.runs), plan.members.tobytes()), []).append(plan)

    def of(alike: list[Plan], some: np.ndarray) -> np.ndarray:
        each = information(model, some, np.array([plan.runs for plan in alike]), alike[0].members)
        return np.einsum("dapq,a->dpq", each, [plan.weight for plan in alike])

    total = np.zeros((*theta.shape, theta.shape[1]))
    for (runs, _), alike in by_shape.items():
        for some in (alike[i : i + _PLANS_AT_ONCE] for i in range(0, len(alike), _PLANS_AT_ONCE)):
            total += in_chunks(partial(of, some), theta, draws_at_once(model, len(some), runs))
    return total


def _spreading(model: Population, ahead: Moments, behind: Moments) -> np.ndarray:
    """Which parameters count for their effect on the covariance."""

    def moves(a: np.ndarray, b: np.ndarray, rounding: np.ndarray) -> np.ndarray:
        moved = abs(a - b) > _UNMOVED * rounding
        return moved.swapaxes(0, 1).reshape(moved.shape[1], -1).any(axis=1)

    size = abs(ahead.mean) + ahead.sd
    found = moves(ahead.sd, behind.sd, ahead.sd)
    found |= moves(ahead.slopes, behind.slopes, size[:, :, None] + abs(ahead.slopes))
    found |= np.isin(model.unknown, [str(one.length_scale) for one in model.correlations])
    exact = model.gaussian and not model.first_order
    return found if exact else found & ~moves(ahead.mean, behind.mean, size)
