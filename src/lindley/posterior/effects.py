"""Draws of the members' own effects, given their data and the population's parameters."""

import numpy as np
from scipy.special import softmax

from lindley.control import Control
from lindley.effort import groups as effort
from lindley.inference.coordinates import log_normal
from lindley.inference.grouped import NormalPart, likeliest_points, observed_plans
from lindley.inference.likelihood import at_runs
from lindley.inference.members import Unit
from lindley.inference.modes import climb
from lindley.inference.posteriors import Posteriors
from lindley.inference.proposals import PRIOR_SHARE, Proposal
from lindley.models.population import Population
from lindley.numerics.arrays import in_chunks
from lindley.posterior.residuals import quantile_residuals

CANDIDATES = 128  # for each draw, whose bias falls as one over their number


def draw_effects(
    unit: Unit, y: np.ndarray, theta: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(draws, units, cells, p + q): theta and the effects, for values y (units, responses, n).

    By sampling and importance resampling (Rubin 1987), from a Student t at each unit's mode.
    """
    every, steps = unit.data(list(y.swapaxes(0, 1))), np.full(unit.size, unit.model.precision)

    def of(pairs: np.ndarray) -> np.ndarray:
        Control.current().check()
        data, rows = every[pairs % len(y)], np.arange(len(pairs))
        starts = likeliest_points(unit, theta[pairs // len(y)], data)
        posteriors = Posteriors(unit.chart, unit, data, starts, steps)  # type: ignore[arg-type]
        modes = climb(posteriors, starts, rows)[rows[:, None]]
        z = starts[:, None].repeat(CANDIDATES, axis=1)
        effects = z[..., unit.parameters :]  # a view, which follows the sampling
        effects[:] = rng.standard_normal(effects.shape)
        z, log_t = Proposal(posteriors, modes, np.ones((len(rows), 1)), False).sample(z, rng)
        log_proposal = np.logaddexp(log_t, np.log(PRIOR_SHARE) + log_normal(effects))
        logs = posteriors.value(posteriors.at(z, rows), rows) - log_proposal
        totals = softmax(logs, axis=1).cumsum(axis=1)
        return unit.inputs(z[rows, (totals[:, :-1] < rng.random((len(rows), 1))).sum(axis=1)])

    found = in_chunks(of, np.arange(len(theta) * len(y)), effort.units_at_once(unit, CANDIDATES))
    return found.reshape(len(theta), len(y), *found.shape[1:])


def population_residuals(
    model: Population,
    runs: np.ndarray,
    values: np.ndarray,
    theta: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(draws, rows, responses): independent standard normals, if the model is right.

    Jointly normal data are whitened. Others are held to the model at a draw of their effects.
    """
    found = np.full((len(theta), *values.shape), np.nan)
    for plan, y in observed_plans(model, runs, values):
        if model.gaussian:
            own = NormalPart(model, plan, y).residuals(theta).reshape(len(theta), *y.shape)
        else:
            unit = Unit(model, plan)
            pairs = zip(
                unit.predict(draw_effects(unit, y, theta, rng)), y.swapaxes(0, 1), strict=True
            )
            each = [quantile_residuals(at_runs(f, unit.index), one, rng) for f, one in pairs]
            own = np.stack([np.broadcast_to(a, (len(theta), *plan.rows.shape)) for a in each], 2)
        found[:, plan.rows] = own.mT
    return found
