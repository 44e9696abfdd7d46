"""The Fisher information of a design with groups: a sum over its units.

Where there is no closed form, a unit's information is the mean outer product of the scores of
simulated units.
"""

import numpy as np

from lindley.effort import groups as effort
from lindley.effort.inference import is_dear
from lindley.errors import InputError
from lindley.inference.members import Nodes, Unit
from lindley.models import linearised
from lindley.models.population import Population
from lindley.numerics.arrays import in_chunks, power_of_two
from lindley.priors.rules import uniforms
from lindley.space.groups import Plan


def simulated_nodes(unit: Unit, theta: np.ndarray, level: int, cube: np.ndarray) -> Nodes:
    """One unit at each row of theta."""
    if unit.model.correlations:
        raise InputError(
            "Correlated noise needs normal responses, and effects that are normal and add to their "
            "means. For this study, use --first-order."
        )
    if is_dear(unit.model.cost):
        raise InputError(
            "Integrating effects takes too many calls of a simulator. Use --first-order."
        )
    return unit.nodes(*unit.simulate(theta, cube), level)


def simulated_information(
    model: Population,
    theta: np.ndarray,
    plans: list[Plan],
    units: int,
    level: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """(2, draws, p, p): from each half of about so many `units` for each draw.

    They are shared among the plans as the design's own are.
    """
    total = np.zeros((2, *theta.shape, theta.shape[1]))
    counts = np.array([plan.weight for plan in plans])
    for plan, count, stream in zip(plans, counts, rng.spawn(len(plans)), strict=True):
        half = max(power_of_two(units * count / counts.sum() / 2), 1)
        unit = Unit(model, plan)
        cube = uniforms(2 * half * len(theta), unit.dimension, stream)
        table = np.hstack([theta.repeat(2 * half, axis=0), cube])

        def scores(rows: np.ndarray) -> np.ndarray:
            at, own = np.split(rows, [theta.shape[1]], axis=1)
            return simulated_nodes(unit, at, level, own).scores()  # noqa: B023

        found = in_chunks(scores, table, effort.units_at_once(unit, unit.node_count(level)))
        found = found.reshape(len(theta), 2, half, -1).swapaxes(0, 1)
        total += count * found.mT @ found / half
    return total


def prediction_slopes(model: Population, theta: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """(draws, responses * runs, p), for a member whose effects are at their medians."""
    steps, slopes = model.precision * model.scales(theta), []
    for j, unit in enumerate(np.eye(theta.shape[1])):
        ahead, behind = (
            np.hstack([family.prediction() for family in model.compute(theta + step, runs)])
            for step in (steps * unit, -steps * unit)
        )
        slopes.append((ahead - behind) / (2 * steps[:, j, None]))
    return np.stack(slopes, axis=-1)


def root_of(matrix: np.ndarray) -> np.ndarray:
    """R with R'R the matrix. Each parameter is scaled first, so that units cannot matter."""
    scale = np.sqrt(matrix.diagonal(axis1=-2, axis2=-1))[..., None, :]
    values, vectors = np.linalg.eigh(matrix / (scale.mT * scale + 1e-300))
    return np.sqrt(values.clip(min=0))[..., None] * vectors.mT * scale


def shrinkage(
    model: Population, theta: np.ndarray, plans: list[Plan], units: int, rng: np.random.Generator
) -> dict[str, float]:
    """For each effect, 1 - sd(posterior mean) / sd(effect), on its normal scale.

    It is 0 where the data fix a member's own value, and 1 where they say nothing of it.
    """
    explained, counts = np.zeros(len(model.group_of)), [plan.weight for plan in plans]
    for plan, share in zip(plans, np.divide(counts, sum(counts)), strict=True):
        unit = Unit(model, plan)
        if model.simulated:
            count = max(power_of_two(units * share), 4)
            cube = uniforms(count, unit.dimension, rng)
            nodes = simulated_nodes(unit, np.resize(theta, (count, theta.shape[1])), 1, cube)
            each = 1 - nodes.effect_variances().mean(axis=0)
        else:  # the variance of E[z | y] is Z' V^-1 Z
            at = linearised.moments(model, theta, plan.runs)
            covariance = linearised.of_plan(model, theta, plan)[1]
            effect = np.repeat(np.arange(len(explained)), np.ptp(unit.places, axis=0) + 1)
            member = np.arange(unit.size) - unit.places.min(axis=0)[effect]
            own = member[:, None] == plan.members[:, model.group_of[effect]].T
            slopes = (at.slopes[:, effect] * own[:, None]).reshape(len(theta), unit.size, -1)
            each = (slopes * np.linalg.solve(covariance, slopes.mT).mT).sum(axis=2).mean(axis=0)
        explained += share * each[unit.places].mean(axis=0)
    names = model.conditional.unknown[len(model.unknown) :]
    return dict(zip(names, (1 - np.sqrt(explained.clip(0, 1))).tolist(), strict=True))
