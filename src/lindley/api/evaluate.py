"""Scores for designs that the user brings."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from lindley.api.reporting import write_report
from lindley.api.scoring import scored, with_bound, with_windows
from lindley.api.session import StudyOptions, working_on
from lindley.criteria.catalogue import criterion_for
from lindley.criteria.criterion import Criterion
from lindley.errors import InputError
from lindley.files.reading import Columns
from lindley.results.comparison import Comparison
from lindley.results.design import Contrast, Design
from lindley.results.plans import outermost
from lindley.search.approximate import apportion
from lindley.space.groups import MAX_ROWS
from lindley.space.space import read_runs
from lindley.study.study import MAX_RUNS, Study
from lindley.study.survey import surveyed


def evaluate(
    study: Study | str | Path,
    design: Any,
    *,
    windows: float | None = None,
    **options: Unpack[StudyOptions],
) -> Design:
    """Score a design: a file, a data frame, an array with a row for each run, or a result."""
    with working_on(study, **options) as (study, settings):
        scorer = criterion_for(surveyed(study) if windows else study, settings)
        return with_windows(with_bound(_given(scorer, design), scorer), scorer, windows)


def compare(
    study: Study | str | Path, *designs: Any, **options: Unpack[StudyOptions]
) -> Comparison:
    """Score designs on the same random numbers. A dict of designs gives them names."""
    with working_on(study, **options) as (study, settings):
        if len(designs) == 1 and isinstance(designs[0], Mapping):
            names, designs = [str(name) for name in designs[0]], tuple(designs[0].values())
        else:
            names = [
                str(d) if isinstance(d, str | Path) else f"design {i + 1}"
                for i, d in enumerate(designs)
            ]
        if len(designs) < 2:
            raise InputError(
                "Give two or more designs, each as an argument. For one, use evaluate."
            )
        scorer = criterion_for(study, settings)
        results = [_given(scorer, design) for design in designs]
        if len({result.weights is None for result in results}) > 1:
            raise InputError(
                "Some of these designs have weights and some do not, so their values are on "
                "different scales. Give them all a `weight` column, or none."
            )
        best = max(results, key=lambda result: result.value).estimate
        contrasts = [Contrast.of(scorer, result.estimate, best) for result in results]
        return Comparison(names, results, contrasts, reporter=write_report)


def _given(criterion: Criterion, design: Any) -> Design:
    """A user's table, with any `weight` or `replicates` column, checked and scored."""
    study = criterion.study
    source = design.table if isinstance(design, Design) else design
    optional = ("weight", "replicates")
    runs, columns = read_runs(study.factors, source, optional=optional, groups=study.groups)
    for name in study.groups:  # whose column is not one of weights, whatever it is called
        del columns.values[name]
    if layout := study.layout:
        layout.check_settings(runs, columns.where)
    weights, notes = columns.values.get("weight"), []
    if weights is None and (counts := columns.values.get("replicates")) is not None:
        for i in np.flatnonzero((counts < 0) | (counts % 1 != 0))[:1]:
            raise InputError(f"{columns.where(i)}: replicates must be a whole number.")
    else:
        counts = np.ones(len(runs))
    most = MAX_ROWS if study.groups else MAX_RUNS
    if not 1 <= counts.sum() <= most:
        raise InputError(f"A design can have from 1 to {most:,} runs, not {counts.sum():,.0f}.")
    if weights is not None:
        if weights.min() < 0 or not weights.sum() > 0:
            raise InputError(f"{columns.where(int(weights.argmin()))}: a weight must be positive.")
        total = _total_over_members(criterion, runs, columns) if layout else weights.sum()
        if abs(total - 1) > 0.01:
            notes.append(f"The weights add up to {total:g}, and were scaled to add up to 1.")
        weights = weights / total
        if not criterion.takes_weights:
            if not study.runs:
                raise InputError(
                    f"'{criterion.name}' scores whole runs, not weights. Give `runs` in the study."
                )
            notes.append(f"The weights were rounded to {study.runs} runs.")
            counts, weights = apportion(weights, study.runs), None
    rows = np.repeat(np.arange(len(runs)), counts.astype(int))
    if layout and weights is not None:  # weights have no counts over the whole design
        layout = replace(layout, tallies=tuple(one for one in layout.tallies if one[1]))
    limits = layout or (study.space if weights is None else study.space.uncoupled)
    notes += limits.breaches(runs[rows], lambda i: columns.where(rows[i]))
    return replace(scored(criterion, runs[rows], weights), notes=notes)


def _total_over_members(criterion: Criterion, runs: np.ndarray, columns: Columns) -> float:
    """With groups, a weight belongs to a member, and stands on each of its rows."""
    study, weights = criterion.study, columns.values["weight"]
    if not ((outer := outermost(study)) and criterion.takes_weights):
        raise InputError(
            "With groups, correlation, `per` or counts, weights go on the members of one outermost "
            "group, under the criterion D, A, E, I or laplace. Remove the column `weight`."
        )
    _, first, member = np.unique(runs[:, len(study.factors)], True, True)
    for i in np.flatnonzero(weights != weights[first[member]])[:1]:
        raise InputError(
            f"{columns.where(i)}: the weight differs from {columns.where(first[member[i]])}. "
            f"Give all the runs of one {outer} the same weight."
        )
    return float(weights[first].sum())
