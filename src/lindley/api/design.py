"""The best runs to make."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from lindley.api.scoring import (
    allowed_runs,
    check_windows,
    contrast,
    identified,
    scored,
    with_bound,
    with_windows,
)
from lindley.api.session import Options, posed, working
from lindley.api.ties import untied, untied_weights
from lindley.criteria.catalogue import criterion_for
from lindley.criteria.criterion import Criterion
from lindley.criteria.fisher.criteria import FisherGain
from lindley.errors import InputError
from lindley.results.design import Design
from lindley.search.approximate import apportion, best_weights
from lindley.search.exact import optimise, spend
from lindley.search.zoom import zoomed_weights
from lindley.study.sampling import even_design, in_order, place
from lindley.study.study import Study


def design(
    study: Study | str | Path,
    runs: int | None = None,
    *,
    criterion: Any = None,
    targets: Any = None,
    local: bool | None = None,
    approximate: bool | float = False,
    tiebreak: Any = None,
    windows: float | None = None,
    **options: Unpack[Options],
) -> Design:
    """Find the best design, and score it on fresh draws. Arguments override the study's own.

    `approximate` gives weights instead of runs; as a number, it is the efficiency to prove.
    `tiebreak` is the criterion that ranks designs tied under `fisher`.
    `windows` is the efficiency to keep when runs slip.
    """
    with working(**options) as settings:
        study = posed(study, runs=runs, criterion=criterion, targets=targets, local=local)
        scorer = criterion_for(study, settings)
        check_windows(scorer, windows, bool(approximate))
        if tiebreak and not isinstance(scorer, FisherGain):
            raise InputError("A tiebreak goes with the criterion fisher. Remove it.")
        pool = allowed_runs(scorer)
        scorer.check_model(pool[:1024])
        if approximate:
            return _weighted(scorer, pool, None if approximate is True else approximate, tiebreak)
        return with_windows(_exact(scorer, pool, tiebreak), scorer, windows)


def _exact(criterion: Criterion, pool: np.ndarray, tiebreak: Any) -> Design:
    study, control = criterion.study, criterion.settings.control
    if not (study.runs or study.budget):
        raise InputError("How many runs? Give --runs, or `runs` in the study's [design] section.")
    if study.runs:
        even = even_design(study.space, study.runs, pool)
        optima = optimise(criterion, study.space, pool, study.runs, [even])
    else:
        optima = spend(criterion, study.space, pool)
        even = even_design(study.space, len(optima.best), pool)
    if isinstance(criterion, FisherGain):
        result = untied(criterion, pool, optima, tiebreak)
    else:
        result = identified(criterion, scored(criterion, optima.best))
    result = replace(with_bound(result, criterion, pool), stopped_early=control.expired)
    if control.expired:
        return result
    return replace(result, even=contrast(criterion, criterion.assess(even), result))


def _weighted(
    criterion: Criterion, pool: np.ndarray, efficiency: float | None, tiebreak: Any
) -> Design:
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
    smooth = criterion.model.smooth
    found, bound = (best_weights if smooth else zoomed_weights)(relaxed, pool, efficiency)
    if isinstance(criterion, FisherGain) and smooth:
        found, first = untied_weights(criterion, pool, found, tiebreak), found
        values = (criterion.assess(one.points, one.weights).value for one in (found, first))
        bound *= min(criterion.efficiency(*values) or 0, 1)
    result = identified(relaxed, scored(relaxed, found.points, found.weights))
    if not smooth:
        result.notes.append("For a simulator, the bound holds among the runs that were tried.")
    result = replace(
        result, criterion=criterion.name, label=criterion.label, efficiency_bound=bound
    )
    if study.runs:
        wanted = found.points.repeat(apportion(found.weights, study.runs), axis=0)
        runs = in_order(place(study.space, wanted, pool))
        rounded = scored(criterion, runs)
        ideal = relaxed.assess(found.points, found.weights * study.runs / relaxed.mass).value
        share = criterion.efficiency(rounded.value, ideal)
        result = replace(
            result, rounded=replace(rounded, efficiency_bound=min(bound * (share or 0), 1))
        )
    return replace(result, stopped_early=criterion.settings.control.expired)
