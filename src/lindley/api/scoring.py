"""From runs to a result: its value, diagnostics, bound and windows."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from lindley.api.checks import write_checked_report
from lindley.criteria.catalogue import criterion_for
from lindley.criteria.criterion import Criterion
from lindley.criteria.diagnostics import Diagnosis
from lindley.effort.reports import MAX_COST_OF_LAZY_DIAGNOSTICS
from lindley.errors import InputError, NoAnswer, OutOfTime
from lindley.estimators.estimate import Estimate
from lindley.factors import is_number
from lindley.results.design import Design
from lindley.search.approximate import efficiency_bound
from lindley.search.arm_windows import arm_windows
from lindley.search.exact import objective_near
from lindley.search.method import Gradients, method_for
from lindley.search.windows import windows as find_windows
from lindley.study.survey import surveyed


def scored(criterion: Criterion, runs: np.ndarray, weights: np.ndarray | None = None) -> Design:
    study, control = criterion.study, criterion.settings.control
    control.report("Scoring", 0)
    unseen = np.vstack([study.planned, runs[:, : study.planned.shape[1]]])
    replicates = np.ones(len(unseen))
    if weights is None:
        estimate = criterion.assess(runs)
    else:
        estimate = criterion.assess(runs, weights)  # type: ignore[call-arg]
        replicates[-len(runs) :] = weights * (study.units or 1)
    diagnosis = Diagnosis(criterion, unseen, replicates)
    if criterion.model.cost > MAX_COST_OF_LAZY_DIAGNOSTICS:
        _ = diagnosis.found
    result = _unscored(criterion, runs, weights)
    return replace(result, estimate=estimate, diagnosis=diagnosis, stopped_early=control.expired)


def scored_if_time(criterion: Criterion, runs: np.ndarray, weights: Any = None) -> Design:
    """A design that was searched for is worth having even without its score."""
    with suppress(OutOfTime):
        return identified(criterion, scored(criterion, runs, weights))
    return _unscored(criterion, runs, weights)


def _unscored(criterion: Criterion, runs: np.ndarray, weights: np.ndarray | None) -> Design:
    return Design(
        reporter=write_checked_report,
        study=criterion.study,
        criterion=criterion.name,
        label=criterion.label,
        seed=criterion.settings.seed,
        runs=runs,
        weights=weights,
        kind=type(criterion),
        estimate=Estimate(np.nan, "not scored", bias=np.nan),
    )


def allowed_runs(criterion: Criterion) -> np.ndarray:
    method = Gradients() if criterion.study.layout else method_for(criterion)
    return method.pool(criterion)


def with_bound(result: Design, criterion: Criterion, pool: np.ndarray | None = None) -> Design:
    """The equivalence theorem's bound, if the criterion is a concave function of weights."""
    concave = (
        criterion.takes_weights or result.estimate.closed_form
    ) and not criterion.study.layout
    if not (concave and method_for(criterion).covers_space) or criterion.settings.control.expired:
        return result
    if result.singular:
        return replace(result, efficiency_bound=0.0)
    with suppress(OutOfTime):
        if pool is None:
            criterion = criterion_for(surveyed(criterion.study), criterion.settings)
            pool = allowed_runs(criterion)
        relaxed = criterion.relaxed(pool[:256])
        bound = relaxed and efficiency_bound(relaxed, pool, result.runs, result.weights)
        return replace(result, efficiency_bound=bound)
    return replace(result, stopped_early=True)


def check_windows(criterion: Criterion, efficiency: float | None, weighted: bool) -> None:
    if efficiency is None:
        return
    if not (is_number(efficiency) and 0 < efficiency < 1):
        raise InputError(f"Give windows the efficiency to keep, such as 0.95, not {efficiency}.")
    if not (method_for(criterion).covers_space or criterion.study.population):
        raise InputError("Windows take too many calls for a simulator. Use compare on a few slips.")
    study = criterion.study
    if weighted or not study.space.continuous.any() or not criterion.has_efficiency:
        raise InputError(
            "Windows need an exact design, a factor with a range, and a built-in criterion."
        )


def with_windows(result: Design, criterion: Criterion, efficiency: float | None) -> Design:
    check_windows(criterion, efficiency, result.weights is not None)
    if efficiency is None:
        return result
    if not criterion.settings.control.expired:
        if not np.isfinite(result.value):
            raise NoAnswer(
                "A singular design has no efficiency to keep. Add runs, or drop the windows."
            )
        with suppress(OutOfTime):
            space, runs = criterion.study.space, result.runs
            if criterion.study.layout:
                ends = arm_windows(criterion, allowed_runs(criterion), runs, efficiency)
            else:
                objective = objective_near(criterion, runs, allowed_runs(criterion))
                ends = find_windows(criterion, objective, space, runs, efficiency)
            return replace(result, windows=ends, window_efficiency=efficiency)
    notes = [*result.notes, "No time was left for windows."]
    return replace(result, stopped_early=True, notes=notes)


def identified(criterion: Criterion, result: Design) -> Design:
    """The result of a search, unless it is singular under a criterion that needs full rank."""
    if criterion.needs_rank and result.singular:
        lost = ", ".join(result.unidentified) or "the parameters over all of their prior"
        if criterion.settings.control.expired:
            raise NoAnswer(
                f"The search stopped before a design could estimate {lost}. Allow more time."
            )
        raise NoAnswer(
            f"No design of {len(result.runs)} runs was found that can estimate {lost}. Ask for "
            "more runs, or use the criterion shannon, which lets the prior fill the gap."
        )
    return result
