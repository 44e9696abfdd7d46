"""Observations, read and checked."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lindley.errors import InputError
from lindley.files.sheets import Source
from lindley.space.layout import EXPERIMENT
from lindley.space.space import read_runs
from lindley.study.history import History
from lindley.study.study import Study

MAX_ROWS = 1_000_000


class _Table(NamedTuple):
    runs: np.ndarray
    values: np.ndarray
    labels: np.ndarray  # (rows, groups)
    where: Callable[[int], str]


def read_data(study: Study, source: Source) -> tuple[np.ndarray, np.ndarray]:
    """The runs, which may lie outside the study's ranges, and their responses, NaN if missing."""
    return _read(study, source)[:2]


def with_data(study: Study, source: Source) -> History:
    """All that the study has now seen. A name is one member, in whichever table it comes."""
    history, new = History.of(study), _read(study, source)
    if not (study.groups and (layout := study.layout)):
        return history + new[:2]
    old = _Table(history.runs, history.values, history.labels, lambda i: f"earlier row {i + 1}")
    *columns, where = _joined([old, new])
    history = History(history.origin, *columns)  # type: ignore[arg-type]
    # Data may come from several experiments, each with a setting of its own.
    factors = {n: f for n, f in study.factors.items() if f.per != EXPERIMENT}
    kept = [name in factors for name in study.factors] + [True] * len(study.groups)
    layout = replace(layout, space=replace(layout.space, factors=factors))
    layout.check_settings(history.table[:, kept], where)
    return history


def member_name(text: str) -> str:
    """A data frame may hold the member 7 as 7.0."""
    return re.sub(r"^(\d+)\.0$", r"\1", text.strip())


def _read(study: Study, source: Source) -> _Table:
    if isinstance(source, list | tuple) and source and all(map(_is_path, source)):
        return _read_files(study, source)
    responses = study.likelihood.responses
    for name in set(responses) & set(study.factors):
        raise InputError(f"'{name}' is both a factor and a response. Rename one.")
    if isinstance(source, np.ndarray):
        raise InputError(
            "Give the data as a path, a data frame or a dict, with the columns "
            f"{', '.join([*study.factors, *study.groups, *responses])}."
        )
    runs, columns = read_runs(study.factors, source, False, (), responses, study.groups)
    runs, labels = runs[:, : len(study.factors)], np.zeros((len(runs), len(study.groups)), object)
    for j, name in enumerate(study.groups):
        names = np.array([member_name(text) for text in columns.labels[name]], object)
        labels[:, j] = names[columns.values[name].astype(int)]
    if len(runs) > MAX_ROWS:
        raise InputError(f"The data can have {MAX_ROWS:,} rows at most. Average the replicates.")
    values = np.column_stack([columns.values[name] for name in responses])
    check_values(study, runs, values, columns.where)
    return _Table(runs, values, labels.astype(str), columns.where)


def _is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def _read_files(study: Study, paths: Sequence[str | Path]) -> _Table:
    """Such as the run sheets of several rounds."""
    for path, count in Counter(Path(path).resolve() for path in paths).items():
        if count > 1:
            raise InputError(f"{path} is given twice, and would count twice. Give it once.")
    return _joined([_read(study, path) for path in paths])


def _joined(tables: Sequence[_Table]) -> _Table:
    starts = np.cumsum([0, *(len(table.runs) for table in tables)])

    def where(row: int) -> str:
        k = int(np.searchsorted(starts, row, side="right")) - 1
        return tables[k].where(row - starts[k])

    runs, values, labels = (np.vstack([table[j] for table in tables]) for j in range(3))  # type: ignore[misc]
    return _Table(runs, values, labels, where)


def check_values(
    study: Study, runs: np.ndarray, values: np.ndarray, where: Callable[[int], str]
) -> None:
    """Refuse a run at which the model fails, or a response that it could never give."""
    model, prior, rng = study.likelihood, study.prior, np.random.default_rng(0)
    if not len(rows := np.flatnonzero(~np.isnan(values).all(axis=1))):
        return
    # Only a number of trials that is itself unknown makes the possible values depend on the draw.
    count = 4096 if any(getattr(family, "trials", False) for family in model.varies) else 1
    theta = prior.values(prior.latent(rng.random((count, len(prior.names)))))
    distinct, index = np.unique(runs[rows], axis=0, return_inverse=True)
    for name, family, y in zip(
        model.responses, model(theta, distinct), values[rows].T, strict=True
    ):
        ends = np.broadcast_arrays(*family.frozen().support(), family.arrays[0])
        low, high = ends[0].min(axis=0)[index.ravel()], ends[1].max(axis=0)[index.ravel()]
        wrong = (y < low) | (y > high) | (y % 1 > 0) if family.discrete else y <= low
        for i in np.flatnonzero(wrong)[:1]:
            limit = f" from 0 to {high[i]:g}" if np.isfinite(high[i]) else ", zero or more"
            raise InputError(
                f"{where(rows[i])}: {name} = {y[i]:g} is impossible under the model, which gives "
                f"{f'a whole number{limit}' if family.discrete else 'a positive number'}. "
                "Correct it, leave it empty, or change the response's distribution."
            )
