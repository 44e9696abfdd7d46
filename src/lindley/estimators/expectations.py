"""The worth of a given design, by simulating experiments and weighing draws from each posterior."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from lindley.errors import OutOfTime
from lindley.estimators.averaging import Tolerance, average
from lindley.estimators.bins import Bins
from lindley.estimators.estimands import (
    Classes,
    Estimand,
    Quantities,
    SquaredError,
    StandardDeviations,
    relative_values,
)
from lindley.estimators.estimate import Estimate
from lindley.estimators.observed import Observed
from lindley.estimators.populations import simulation_of
from lindley.estimators.samplers import Mean
from lindley.estimators.simulation import REPLICATES, Problem, Simulation
from lindley.inference.chart import Chart, chart_of
from lindley.priors.rules import sampled_atoms
from lindley.settings import Settings
from lindley.study.study import Study

FEW_CLASSES = 32  # values of the targets, beyond which they are taken as continuous


def _gain_error(gain: float) -> float:
    """0.01 nats, or 2% of a small gain. That of a tiny one follows its scatter, sqrt(2 gain)."""
    return min(0.01, max(0.02 * gain, 0.005 * math.sqrt(abs(gain)), 2e-5))


_GAIN = Tolerance(_gain_error, 0.0, math.inf, in_nats=True)
_LOSS = Tolerance(lambda value: -0.01 * value + 1e-300, -math.inf, 0.0)
_RELATIVE = Tolerance(lambda _: 0.01, 0.0, math.inf)


def estimate_gain(study: Study, runs: np.ndarray, settings: Settings) -> Estimate:
    """The expected Shannon gain about the targets, or about all the parameters."""
    simulation = simulation_of(study, runs, settings)
    if study.goal is None:
        estimate = average([Mean(Problem(simulation), Estimand())], _GAIN)
    elif classes := _classes(simulation):
        entropy = float(-classes.chances @ np.log(classes.chances))
        mean = Mean(Problem(simulation), classes)
        estimate = average([mean], replace(_GAIN, ceiling=entropy))
        if study.rivals and study.goal.columns == [0]:
            chance, error = classes.chance_correct(*mean.latest)
            return replace(estimate, details={"chance_correct": chance, "chance_error": error})
    else:
        estimate = _about_targets(simulation)
    if study.rivals and not settings.control.expired:
        which, rough = study.asking(targets=["model"]), replace(settings, accuracy=0.01)
        return replace(estimate, details=estimate_gain(which, runs, rough).details)
    return estimate


def _classes(simulation: Simulation) -> Classes | None:
    """If the targets take only a few values."""
    for count in (256, 2**16):
        atoms = sampled_atoms(simulation.prior, count, simulation.settings.rng("classes"), "sobol")
        targets = simulation.targets(atoms.theta, checked=True)
        values, counts = np.unique(targets, return_counts=True, axis=0)
        if len(values) > FEW_CLASSES:
            return None
    return Classes(simulation.targets, values, counts / count)


def _about_targets(simulation: Simulation) -> Estimate:
    """By difference or in bins, whichever suits; and by the other too, if the first falls short."""
    settings, prior = simulation.settings, simulation.prior
    simulation.targets(simulation.probe(512), checked=True)
    chart = chart_of(
        lambda z: simulation.targets(prior.values(z)), simulation.coordinates, settings.rng("chart")
    )
    # Bins can share their draws among the data sets, and so spare a dear model.
    if not chart or (simulation.dear and chart.free.any() and (~chart.free).sum() <= 2):
        return _in_bins(simulation)
    methods: list[Callable[[Simulation], Estimate]] = [partial(_by_difference, chart), _in_bins]
    first, second = methods[::-1] if chart.steep else methods
    found = first(simulation)
    with suppress(OutOfTime):
        if found.interval and not settings.control.expired:
            return min(found, second(simulation), key=lambda estimate: estimate.error)
    return found


def _by_difference(chart: Chart, simulation: Simulation) -> Estimate:
    """I(targets; y) = I(theta; y) - I(theta; y | targets)."""
    means = [Mean(Problem(simulation), Estimand())]
    if chart.free.any():
        means.append(Mean(Problem(simulation, chart), Estimand(), sign=-1))
        if not chart.normalised:  # the evidence of no data is the missing constant
            means.append(Mean(Problem(simulation, chart, informed=False), Estimand()))
    return average(means, _GAIN)


def _in_bins(simulation: Simulation) -> Estimate:
    binned = average([Mean(Problem(simulation), Bins(simulation))], _GAIN)
    return replace(binned, method=f"{binned.method}, with the targets in bins")


def estimate_squared_error(study: Study, runs: np.ndarray, settings: Settings) -> Estimate:
    """Minus the expected posterior variance, summed over the targets or all the parameters."""
    simulation = simulation_of(study, runs, settings)
    simulation.targets(simulation.probe(4096), checked=True)
    return average([Mean(Problem(simulation), SquaredError(simulation, simulation.targets))], _LOSS)


def estimate_posterior_sds(
    study: Study, runs: np.ndarray, quantities: Quantities, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """The mean over experiments of each quantity's posterior standard deviation, and its error."""
    simulation = simulation_of(study, runs, settings)
    estimand = StandardDeviations(simulation, quantities)
    average([mean := Mean(Problem(simulation), estimand)], _RELATIVE)
    each, bias_bound = estimand.each(*mean.latest)
    sds, relative = relative_values(each)
    replicates = relative.reshape(-1, REPLICATES, len(sds)).mean(axis=0)
    return sds, sds * np.hypot(replicates.std(axis=0, ddof=1) / math.sqrt(REPLICATES), bias_bound)


def estimate_observed(study: Study, runs: np.ndarray, settings: Settings) -> Estimate:
    """The mean of half the log determinant of the posterior's curvature at its mode."""
    problem = Problem(simulation_of(study, runs, settings))
    mean = Mean(problem, Estimand(), sampler=Observed(problem))
    return average([mean], replace(_GAIN, floor=-math.inf))
