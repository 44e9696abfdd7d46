"""From runs to a result: its value, diagnostics, bound and windows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from lindley.criteria.catalogue import criterion_for
from lindley.criteria.criterion import Criterion
from lindley.criteria.diagnostics import Diagnosis
from lindley.criteria.fisher.base import FisherCriterion
from lindley.errors import InputError, NoAnswer, OutOfTime
from lindley.estimators.estimate import Estimate
from lindley.factors import is_number
from lindley.results.design import Contrast, Design
from lindley.search.approximate import efficiency_bound
from lindley.search.exact import objective_near
from lindley.search.windows import windows as find_windows
from lindley.search.zoom import thinned
from lindley.space.allowed import pool_of_runs
from lindley.study.survey import surveyed


def scored(criterion: Criterion, runs: np.ndarray, weights: np.ndarray | None = None) -> Design:
    criterion.settings.control.report("Scoring", 0)
    unseen = np.vstack([criterion.study.planned, runs])
    shares = np.ones(len(unseen))
    if weights is None:
        estimate = criterion.assess(runs)
    else:
        assert isinstance(criterion, FisherCriterion)
        estimate = criterion.assess(runs, weights)
        shares[-len(runs) :] = weights * (criterion.study.runs or 1)
    diagnosis, control = Diagnosis(criterion, unseen, shares), criterion.settings.control
    if (
        criterion.model.slow
    ):  # its calls need the workers and the time limit, which end with the verb
        _ = diagnosis.found
    result = unscored(criterion, runs, weights)
    return replace(result, estimate=estimate, diagnosis=diagnosis, stopped_early=control.expired)


def scored_if_time(criterion: Criterion, runs: np.ndarray, weights: Any = None) -> Design:
    """A design that was searched for is worth having even without its score."""
    with suppress(OutOfTime):
        return identified(criterion, scored(criterion, runs, weights))
    return unscored(criterion, runs, weights)


def unscored(criterion: Criterion, runs: np.ndarray, weights: np.ndarray | None) -> Design:
    return Design(
        study=criterion.study,
        criterion=criterion.name,
        label=criterion.label,
        seed=criterion.settings.seed,
        runs=runs,
        weights=weights,
        kind=type(criterion),
        estimate=Estimate(np.nan, "not scored", bias=np.nan),
    )


def contrast(criterion: Criterion, result: Any, reference: Any) -> Contrast:
    """`result` against `reference`; each is a design or an estimate."""
    mine, theirs = (getattr(one, "estimate", one) for one in (result, reference))
    finite = np.isfinite([mine.value, theirs.value]).all()
    difference, error = mine.minus(theirs) if finite else (-np.inf, 0.0)
    if mine is theirs:
        error = 0.0
    return Contrast(
        mine.value, mine.error, difference, error, criterion.efficiency(mine.value, theirs.value)
    )


def beside_even(criterion: Criterion, result: Design, evens: Mapping[str, np.ndarray]) -> Design:
    """Set against the better of the even designs, by their scale."""
    scores = {scale: criterion.assess(design) for scale, design in evens.items()}
    scale = max(scores, key=lambda name: scores[name].value)
    return replace(result, even=contrast(criterion, scores[scale], result), even_scale=scale)


def allowed_runs(criterion: Criterion) -> np.ndarray:
    study, settings = criterion.study, criterion.settings
    pool = pool_of_runs(study.space, settings.rng("pool"))
    return pool if criterion.model.smooth else thinned(study, pool, settings.effort)


def with_bound(result: Design, criterion: Criterion, pool: np.ndarray | None = None) -> Design:
    if not criterion.model.smooth:  # a bound would call the simulator at every run allowed
        return result
    if criterion.settings.control.expired or not (
        criterion.takes_weights or result.estimate.closed_form
    ):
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
    if not criterion.model.smooth:
        raise InputError("Windows take too many calls for a simulator. Use compare on a few slips.")
    if (
        weighted
        or not criterion.study.space.continuous.any()
        or callable(criterion.study.criterion)
    ):
        raise InputError(
            "Windows need an exact design, a factor with a range, and a built-in criterion."
        )


def with_windows(result: Design, criterion: Criterion, efficiency: float | None) -> Design:
    check_windows(criterion, efficiency, result.weights is not None)
    if efficiency is None:
        return result
    if not (criterion.settings.control.expired or np.isfinite(result.value)):
        raise NoAnswer(
            "A singular design has no efficiency to keep. Add runs, or drop the windows."
        )
    with suppress(OutOfTime):
        if not criterion.settings.control.expired:
            objective = objective_near(criterion, result.runs, allowed_runs(criterion))
            ends = find_windows(
                criterion, objective, criterion.study.space, result.runs, efficiency
            )
            return replace(result, windows=ends, window_efficiency=efficiency)
    return replace(
        result, stopped_early=True, notes=[*result.notes, "No time was left for windows."]
    )


def identified(criterion: Criterion, result: Design) -> Design:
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
