"""The best runs to make."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from lindley.api.checks import beside_even
from lindley.api.scoring import (
    allowed_runs,
    check_windows,
    scored,
    scored_if_time,
    with_bound,
    with_windows,
)
from lindley.api.session import StudyOptions, working_on
from lindley.api.ties import untied, untied_weights
from lindley.criteria.catalogue import criterion_for
from lindley.criteria.criterion import Criterion
from lindley.errors import InputError, NoAnswer, OutOfTime
from lindley.results.design import Contrast, Design
from lindley.search.approximate import apportion
from lindley.search.arms import best_plans, best_weighted_plans
from lindley.search.exact import optimise, spend
from lindley.search.method import method_for
from lindley.search.weights import Weighted
from lindley.space.allowed import even_designs, in_order, place
from lindley.study.study import Study
from lindley.study.survey import surveyed


def design(
    study: Study | str | Path,
    runs: int | None = None,
    *,
    approximate: bool | float = False,
    tiebreak: Any = None,
    windows: float | None = None,
    **options: Unpack[StudyOptions],
) -> Design:
    """Find the best design, and score it on fresh draws. Arguments override the study's own.

    `approximate` gives weights instead of runs; as a number, it is the efficiency to prove.
    `tiebreak` is the criterion that ranks designs tied under `fisher`.
    `windows` is the efficiency to keep when runs slip.
    """
    with working_on(study, runs, **options) as (study, settings):
        scorer = criterion_for(surveyed(study), settings)
        check_windows(scorer, windows, bool(approximate))
        if tiebreak and not scorer.has_ties:
            raise InputError("A tiebreak goes with the criterion fisher. Remove it.")
        pool = allowed_runs(scorer)
        with suppress(OutOfTime):
            scorer.check_model(pool[:1024])
        if study.layout:
            found = with_windows(_planned(scorer, pool, approximate, tiebreak), scorer, windows)
        elif approximate:
            found = _weighted(scorer, pool, None if approximate is True else approximate, tiebreak)
        else:
            found = with_windows(_exact(scorer, pool, tiebreak), scorer, windows)
        notes = [*filter(None, [settings.control.stop.mishap]), *found.notes]
        return replace(found, stopped_early=settings.control.expired, notes=notes)


def _planned(criterion: Criterion, pool: np.ndarray, approximate: Any, tiebreak: Any) -> Design:
    """For a study with a layout. No bound is known on the plans that a search has not tried."""
    if tiebreak or not isinstance(approximate, bool):
        raise InputError(
            "With groups, `per` or counts, there is no tiebreak or efficiency to prove."
        )
    if not approximate:
        return scored_if_time(criterion, best_plans(criterion, pool))
    if not criterion.takes_weights:
        raise InputError(
            f"There is no approximate design under '{criterion.name}' for this study. "
            "Use the criterion D, A, E, I or laplace, or ask for an exact design."
        )
    result = scored_if_time(criterion, *best_weighted_plans(criterion, pool))  # type: ignore[arg-type]
    with suppress(OutOfTime):
        return replace(result, rounded=scored(criterion, best_plans(criterion, pool)))
    return result


def _exact(criterion: Criterion, pool: np.ndarray, tiebreak: Any) -> Design:
    """Multistart, rank any ties, score, set against an even design, and bound."""
    study, control = criterion.study, criterion.settings.control
    if not (study.runs or study.budget):
        raise InputError("How many runs? Give --runs, or `runs` in the study's [design] section.")
    if study.runs:
        evens = even_designs(study.space, study.runs, pool)
        optima = optimise(criterion, study.space, pool, study.runs, list(evens.values()))
    else:
        optima = spend(criterion, study.space, pool)
        evens = even_designs(study.space, len(optima.best), pool)
    result = None
    with suppress(OutOfTime):
        if criterion.has_ties and not control.expired:
            result = untied(criterion.relaxed(pool), pool, optima, tiebreak)
    result = result or scored_if_time(criterion, optima.best)
    with suppress(OutOfTime):
        if not control.expired:
            result = _no_worse_than_even(criterion, result, evens)
    return with_bound(result, criterion, pool)


def _no_worse_than_even(
    criterion: Criterion, result: Design, evens: Mapping[str, np.ndarray]
) -> Design:
    """A search climbs a stand-in for the criterion, and so can end below where it began."""
    result = beside_even(criterion, result, evens)
    if not result.even or result.ties or result.even.difference <= 1e-12 * abs(result.value):
        return result
    # The score that chose this design would flatter it.
    fresh = type(criterion)(criterion.study, replace(criterion.settings.apart(), patience=1))
    even = replace(scored(fresh, evens[result.even_scale]), seed=result.seed)
    level = Contrast.of(criterion, even.estimate, even.estimate)
    return replace(even, even=level, even_scale=result.even_scale)


def _weighted(
    criterion: Criterion, pool: np.ndarray, efficiency: float | None, tiebreak: Any
) -> Design:
    """Find and bound the weights, rank any ties, score, and round to the study's runs."""
    study = criterion.study
    if "weight" in map(str.lower, study.factors):
        raise InputError("An approximate design has a column `weight`. Rename that factor.")
    if efficiency is not None and not 0 < efficiency < 1:
        raise InputError(f"The efficiency to prove must be between 0 and 1, not {efficiency}.")
    if not (relaxed := criterion.relaxed(pool[:256])):
        raise InputError(
            f"There is no approximate design under '{criterion.name}' for this study. "
            "Use the criterion D, A, E, I or laplace, or ask for an exact design."
        )
    method = method_for(criterion)
    found, bound = method.weights(relaxed, pool, efficiency)
    with suppress(OutOfTime):
        if criterion.has_ties and method.covers_space:
            tied, found = found, untied_weights(relaxed, pool, found, tiebreak)
            values = (relaxed.assess(one.points, one.weights).value for one in (found, tied))
            bound = bound and bound * min(criterion.efficiency(*values) or 0, 1)
    notes = []
    if not method.covers_space:
        notes.append("For a simulator, the bound holds among the runs that were tried.")
    if study.space.coupled:
        notes.append(f"Only whole runs can keep to {study.space.joint_limits}; weights do not.")
    result = scored_if_time(relaxed, found.points, found.weights)
    named = replace(result, criterion=criterion.name, label=criterion.label)
    result = replace(named, efficiency_bound=bound, notes=notes)
    with suppress(OutOfTime):
        if study.runs:
            rounded = scored(criterion, _whole_runs(criterion, found, study.runs, pool))
            ideal = relaxed.assess(found.points, found.weights * study.runs / relaxed.mass).value
            share = criterion.efficiency(rounded.value, ideal) or 0
            rounded = replace(rounded, efficiency_bound=bound and min(bound * share, 1))
            result = replace(result, rounded=rounded)
    return result


def _whole_runs(criterion: Criterion, found: Weighted, runs: int, pool: np.ndarray) -> np.ndarray:
    """Efficient rounding. Where that breaks a limit or drops a point, a search goes on from it."""
    space, counts = criterion.study.space, apportion(found.weights, runs)
    wanted = found.points.repeat(counts, axis=0)
    if space.admits(wanted) and counts.all():
        return in_order(wanted)
    start = in_order(place(space, wanted, pool))
    try:
        return optimise(criterion, space, pool, runs, [start]).best
    except NoAnswer:  # too few to estimate the model, as their score will say
        return start
