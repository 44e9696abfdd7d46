"""Scores for designs that the user brings."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from lindley.api.session import Options, posed, working
from lindley.criteria.catalogue import criterion_for
from lindley.criteria.criterion import Criterion
from lindley.criteria.diagnostics import diagnose
from lindley.criteria.fisher.base import FisherCriterion
from lindley.errors import InputError
from lindley.results.comparison import Comparison
from lindley.results.design import Contrast, Design
from lindley.search.approximate import apportion, efficiency_bound
from lindley.search.exact import objective_near
from lindley.search.windows import windows as find_windows
from lindley.search.zoom import thinned
from lindley.study.factors import is_number
from lindley.study.sampling import pool_of_runs
from lindley.study.space import read_runs
from lindley.study.study import MAX_RUNS, Study


def evaluate(
    study: Study | str | Path,
    design: Any,
    *,
    criterion: Any = None,
    targets: Any = None,
    local: bool | None = None,
    windows: float | None = None,
    **options: Unpack[Options],
) -> Design:
    """Score a design: a file, a data frame, an array with a row for each run, or a result."""
    with working(**options) as settings:
        study = posed(study, criterion=criterion, targets=targets, local=local)
        scorer = criterion_for(study, settings)
        return with_windows(with_bound(_given(scorer, design), scorer), scorer, windows)


def compare(
    study: Study | str | Path,
    *designs: Any,
    criterion: Any = None,
    targets: Any = None,
    local: bool | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Score designs on the same random numbers. A dict of designs gives them names."""
    with working(**options) as settings:
        study = posed(study, criterion=criterion, targets=targets, local=local)
        if len(designs) == 1 and isinstance(designs[0], Mapping):
            names, designs = [str(name) for name in designs[0]], tuple(designs[0].values())
        else:
            names = [
                str(d) if isinstance(d, str | Path) else f"design {i + 1}"
                for i, d in enumerate(designs)
            ]
        if len(designs) < 2:
            raise InputError("Give two or more designs to compare. For one, use evaluate.")
        scorer = criterion_for(study, settings)
        results = [_given(scorer, design) for design in designs]
        if len({result.weights is None for result in results}) > 1:
            raise InputError(
                "Some of these designs have weights and some do not, so their values are on "
                "different scales. Give them all a `weight` column, or none."
            )
        best = max(results, key=lambda result: result.value)
        return Comparison(names, results, [contrast(scorer, result, best) for result in results])


def _given(criterion: Criterion, design: Any) -> Design:
    study = criterion.study
    source = design.table if isinstance(design, Design) else design
    runs, columns = read_runs(study.factors, source, optional=("weight", "replicates"))
    weights, notes = columns.values.get("weight"), []
    if weights is None and (counts := columns.values.get("replicates")) is not None:
        for i in np.flatnonzero((counts < 0) | (counts % 1 != 0))[:1]:
            raise InputError(f"{columns.where(i)}: replicates must be a whole number.")
    else:
        counts = np.ones(len(runs))
    if not 1 <= counts.sum() <= MAX_RUNS:
        raise InputError(f"A design can have from 1 to {MAX_RUNS:,} runs, not {counts.sum():,.0f}.")
    if weights is not None:
        if weights.min() < 0 or not weights.sum() > 0:
            raise InputError(f"{columns.where(int(weights.argmin()))}: a weight must be positive.")
        if abs(weights.sum() - 1) > 0.01:
            notes.append(
                f"The weights add up to {weights.sum():g}, and were scaled to add up to 1."
            )
        weights = weights / weights.sum()
        if not isinstance(criterion, FisherCriterion) or criterion.name == "laplace-observed":
            if not study.runs:
                raise InputError(
                    f"'{criterion.name}' scores whole runs, not weights. Give `runs` in the study."
                )
            notes.append(f"The weights were rounded to {study.runs} runs.")
            counts, weights = apportion(weights, study.runs), None
    rows = np.repeat(np.arange(len(runs)), counts.astype(int))
    space = study.space if weights is None else study.space.uncoupled
    notes += space.breaches(runs[rows], lambda i: columns.where(rows[i]))
    return replace(scored(criterion, runs[rows], weights), notes=notes)


def scored(criterion: Criterion, runs: np.ndarray, weights: np.ndarray | None = None) -> Design:
    criterion.settings.control.report("Scoring", 0)
    unseen = np.vstack([criterion.study.planned, runs])
    shares = np.ones(len(unseen))
    if weights is None:
        estimate = criterion.assess(runs)
    else:
        assert isinstance(criterion, FisherCriterion)
        estimate = criterion.assess(runs, weights)
        shares[-len(runs) :] = weights * criterion.mass
    return Design(
        study=criterion.study,
        criterion=criterion.name,
        label=criterion.label,
        unit=criterion.unit,
        seed=criterion.settings.seed,
        runs=runs,
        weights=weights,
        estimate=estimate,
        diagnostics=diagnose(criterion, unseen, shares),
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


def allowed_runs(criterion: Criterion) -> np.ndarray:
    study, settings = criterion.study, criterion.settings
    pool = pool_of_runs(study.space, settings.rng("pool"))
    return pool if criterion.model.smooth else thinned(study, pool, settings.effort)


def with_bound(result: Design, criterion: Criterion, pool: np.ndarray | None = None) -> Design:
    fisher = isinstance(criterion, FisherCriterion)
    if not criterion.model.smooth:  # a bound would call the simulator at every run allowed
        return result
    if criterion.settings.control.expired or not (fisher or result.method == "closed form"):
        return result
    if not np.isfinite(result.value) or (result.value == 0 and result.unidentified):
        return replace(result, efficiency_bound=0.0)
    pool = allowed_runs(criterion) if pool is None else pool
    relaxed = criterion.relaxed(pool[:256])
    bound = relaxed and efficiency_bound(relaxed, pool, result.runs, result.weights)
    return replace(result, efficiency_bound=bound)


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
    if efficiency is None or criterion.settings.control.interrupted:
        return result
    objective = objective_near(criterion, result.runs, allowed_runs(criterion))
    ends = find_windows(criterion, objective, criterion.study.space, result.runs, efficiency)
    return replace(result, windows=ends, window_efficiency=efficiency)
