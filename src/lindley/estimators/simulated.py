"""The worth of a given design, by simulating experiments and weighing draws from each posterior."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from lindley.errors import OutOfTime
from lindley.estimators.bins import Bins
from lindley.estimators.chart import Chart, chart_of_targets
from lindley.estimators.effort import Aim, average
from lindley.estimators.estimate import Estimate
from lindley.estimators.observed import Observed
from lindley.estimators.posteriors import Problem
from lindley.estimators.questions import (
    Classes,
    Question,
    SquaredError,
    StandardDeviations,
    relative_values,
)
from lindley.estimators.simulation import REPLICATES, Simulation
from lindley.estimators.terms import Term
from lindley.priors.rules import sampled_atoms
from lindley.settings import Settings
from lindley.study.study import Study

_FEW_CLASSES = 32
_GAIN = Aim(
    lambda gain: min(0.01, max(0.02 * gain, 0.005 * math.sqrt(abs(gain)), 2e-5)),
    0.0,
    math.inf,
    True,
)
_LOSS = Aim(lambda value: -0.01 * value + 1e-300, -math.inf, 0.0)
_SD = Aim(lambda _: 0.01, 0.0, math.inf)  # a relative error


def estimate_gain(study: Study, runs: np.ndarray, settings: Settings) -> Estimate:
    """The expected Shannon gain about the targets, or about all the parameters."""
    simulation = Simulation(study, runs, settings)
    whole = Problem(Chart(simulation))
    if study.goal is None:
        estimate = average([Term(whole, Question())], _GAIN)
    elif classes := _classes(simulation):
        term, entropy = Term(whole, classes), -classes.chances @ np.log(classes.chances)
        estimate = average([term], replace(_GAIN, ceiling=float(entropy)))
        if study.rivals and study.goal.columns == [0]:
            chance, error = classes.chance_correct(*term.answered)
            return replace(estimate, details={"chance_correct": chance, "chance_error": error})
    else:
        estimate = _about_targets(whole)
    if study.rivals and not settings.control.expired:
        about_model = estimate_gain(
            study.asking(targets=["model"]), runs, replace(settings, accuracy=0.01)
        )
        return replace(estimate, details=about_model.details)
    return estimate


def _classes(simulation: Simulation) -> Classes | None:
    """If the targets take only a few values."""
    for count in (256, 2**16):
        atoms = sampled_atoms(simulation.prior, count, simulation.settings.rng("classes"), "sobol")
        kinds, counts = np.unique(simulation.targets(atoms.theta), return_counts=True, axis=0)
        if len(kinds) > _FEW_CLASSES:
            return None
    return Classes(simulation, kinds, counts / count)


def _about_targets(whole: Problem) -> Estimate:
    """The gain about everything, less what remains to be gained once the targets are known."""
    simulation = whole.simulation

    def by_difference(chart: Chart) -> Estimate:
        terms = [Term(whole, Question())]
        if chart.free.any():
            terms.append(Term(Problem(chart), Question(), -1))
            terms += [] if chart.normalised else [Term(Problem(chart, informed=False), Question())]
        return average(terms, _GAIN)

    def in_bins() -> Estimate:
        binned = average([Term(whole, Bins(simulation))], _GAIN)
        return replace(binned, method=f"{binned.method}, with the targets in bins")

    chart = chart_of_targets(simulation)
    if not chart or (simulation.slow and chart.free.any() and (~chart.free).sum() <= 2):
        return in_bins()
    methods: list[Callable[[], Estimate]] = [partial(by_difference, chart), in_bins]
    first, second = methods[::-1] if chart.steep else methods
    found = first()
    with suppress(OutOfTime):
        if found.interval and not simulation.settings.control.expired:
            return min(found, second(), key=lambda estimate: estimate.error)
    return found


def estimate_squared_error(study: Study, runs: np.ndarray, settings: Settings) -> Estimate:
    """Minus the expected posterior variance, summed over the targets or all the parameters."""
    simulation = Simulation(study, runs, settings)
    return average([Term(Problem(Chart(simulation)), SquaredError(simulation))], _LOSS)


def estimate_posterior_sds(
    study: Study, runs: np.ndarray, quantities: Callable[..., np.ndarray], settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """The mean over experiments of each quantity's posterior standard deviation, and its error."""
    simulation = Simulation(study, runs, settings)
    question = StandardDeviations(simulation, quantities)
    average([term := Term(Problem(Chart(simulation)), question)], _SD)
    sds, slack = question.each(*term.answered)
    means, relative = relative_values(sds)
    replicates = relative.reshape(-1, REPLICATES, len(means)).mean(axis=0)
    return means, means * np.hypot(replicates.std(axis=0, ddof=1) / math.sqrt(REPLICATES), slack)


def estimate_observed(study: Study, runs: np.ndarray, settings: Settings) -> Estimate:
    """The mean of half the log determinant of the posterior's curvature at its mode."""
    problem = Problem(Chart(Simulation(study, runs, settings)))
    return average(
        [Term(problem, Question(), sampler=Observed(problem))], replace(_GAIN, floor=-math.inf)
    )
