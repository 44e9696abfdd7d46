"""Sites from past readings: one row for each time, one column for each site, with gaps."""

import re

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from lindley.control import Control
from lindley.errors import InputError
from lindley.files.arrays import (
    counts_rows,
    has_words_above_numbers,
    holds_labels,
    is_whole,
    load_block,
)
from lindley.files.cells import is_missing, is_summary
from lindley.files.sheets import Sheet, Source
from lindley.sites.covariance import RESOLUTION, Covariance, first_duplicates
from lindley.sites.network import Name, Network, listed

MAX_SITES = 5000
MIN_READINGS = 3
_CALENDAR_STEPS = 9  # from row to row, on which a column is judged
_TIME = re.compile(
    r"(?i)(date|time|date.?time|time.?stamp|day|week|month|year|hour|minute|doy|t|index|id|row|obs"
    r"|yr|yy|yyyy|mon|mth|dy|hr|hh|sec|second|quarter|weekday|epoch|julian"
    r"|sample|run|datum|fecha|unnamed: 0)([\s_]*(\(.*\)|\[.*\]|utc|gmt|local))?"
)
_SITE = re.compile(r"(?i)(site|station|sensor)[\s_]*(id|name|code|no|number)?")
_GAP_CODES = [-99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -99999, -32768, 999, 9999, 99999]
_MIN_SHRINKAGE = 1e-6  # keeps the estimate invertible
_CONVERGED = 1e-4  # the change in any correlation: far below its sampling error
_EFFORT = 3e11  # multiplications spent on filling gaps
_REFERENCES = (
    "Ledoit and Wolf (2004). A well-conditioned estimator for large-dimensional covariance "
    "matrices. Journal of Multivariate Analysis 88.",
    "Schneider (2001). Analysis of incomplete climate data. Journal of Climate 14.",
)


def read_readings(source: Source, control: Control) -> Network:
    sheet = load_block(source, _has_header)
    headed = any(sheet.header)
    for heading in filter(_SITE.fullmatch, map(str.strip, sheet.header)):
        raise InputError(
            f"{sheet.label} has a column '{heading}', as if each row were one site's. Pivot it to "
            "one row for each time and one column for each site."
        )
    times = [j for j in range(len(sheet.header)) if _holds_times(sheet, j, headed)]
    times = sorted({*times, *_calendar(sheet)})
    columns = sorted(set(range(len(sheet.header))) - set(times))
    if not 2 <= len(columns) <= MAX_SITES:
        raise InputError(
            f"{sheet.label} has readings in {len(columns):,} of its columns. It needs one row for "
            f"each time and one column for each site, with 2 to {MAX_SITES:,} sites."
        )
    names: list[Name] = [sheet.header[j].strip() if headed else k for k, j in enumerate(columns)]
    if "" in names:
        raise InputError(f"{sheet.label}: column {columns[names.index('')] + 1} needs a name.")
    data = np.column_stack([sheet.numbers(j, missing_ok=True) for j in columns])
    _refuse_summaries(sheet, times, data)
    _refuse_gap_codes(sheet, columns, data)
    usable = (~np.isnan(data)).sum(0) >= MIN_READINGS
    usable[usable] = np.nanmax(data[:, usable], 0) - np.nanmin(data[:, usable], 0) > 1e-45
    if not usable.any():
        raise InputError(
            f"{sheet.label}: no site has {MIN_READINGS} readings that vary. Give more rows."
        )
    # Shrinkage would make a repeated column look like a new site.
    duplicate_of = np.where(usable, first_duplicates(data.T), np.arange(len(names)))
    (distinct,) = np.nonzero(usable & (duplicate_of == np.arange(len(names))))
    matrix = np.zeros((len(names), len(names)))
    matrix[np.ix_(distinct, distinct)], shrinkage = estimate(data[:, distinct], control)
    matrix = matrix[np.ix_(duplicate_of, duplicate_of)]

    notes = [
        f"The covariance is estimated from {len(data):,} rows of readings, "
        f"{np.isnan(data).mean():.1%} of them missing, with correlations shrunk by {shrinkage:.1%}."
    ]
    if times:
        left = [sheet.header[j].strip() or f"column {j + 1}" for j in times]
        notes.append(f"Not taken for a site: {listed(left)}.")
    if idle := [name for name, ok in zip(names, usable, strict=True) if not ok]:
        notes.append(f"Left out, for want of {MIN_READINGS} readings that vary: {listed(idle)}.")
    floor = shrinkage * matrix.diagonal()[distinct].min()
    covariance = Covariance.of(matrix, RESOLUTION * matrix.diagonal(), floor)
    return Network(covariance, names, duplicate_of, notes=tuple(notes), references=_REFERENCES)


def _has_header(sheet: Sheet) -> bool:
    """Stations are often numbered, so a first row of numbers may be a header too."""
    top = sheet.header
    if has_words_above_numbers(sheet) or _TIME.fullmatch(top[0].strip()):
        return True
    if not is_whole(top[1:]) or len(top) < 2:
        return False
    below = [str(cell).strip().removesuffix(".0") for c in sheet.columns[1:] for cell in c[1:20]]
    if not top[0].strip() or counts_rows(top) or any(c.strip("-0123456789NAan") for c in below):
        return True
    raise InputError(
        f"{sheet.label}: the first row may be the sites' numbers or their first readings. Put a "
        "column headed 'time' before the others, and a name above each site."
    )


def _holds_times(sheet: Sheet, j: int, headed: bool) -> bool:
    heading, cells = sheet.header[j].strip(), sheet.columns[j]
    if (_TIME.fullmatch(heading) and heading != "T") or holds_labels(cells):
        return True
    if j or len(cells) < 10 or not is_whole(cells):
        return not j and headed and not heading
    # Ten whole numbers that only ever rise are dates or a count, not readings.
    return (headed and not heading) or bool((np.diff(sheet.numbers(j)) > 0).all())


def _calendar(sheet: Sheet) -> list[int]:
    """Columns that together count the time, such as year, month and day, under any headings.

    Each holds whole numbers that keep to one direction while the coarser ones stay the same.
    Readings do not do that for long.
    """
    steps = {}
    for j, cells in enumerate(sheet.columns):
        if all(str(c).strip().removesuffix(".0").isdecimal() or is_missing(c) for c in cells):
            steps[j] = np.nan_to_num(np.sign(np.diff(sheet.numbers(j, missing_ok=True))))
    found, within = list[int](), np.ones(max(len(sheet.rows) - 1, 0), bool)
    while within.sum() >= _CALENDAR_STEPS:
        steady = [
            j
            for j, s in steps.items()
            if j not in found and abs(s[within].sum()) == abs(s[within]).sum() > 0
        ]
        if not steady:
            break
        found.append(min(steady, key=lambda j: abs(steps[j][within]).sum()))
        within &= steps[found[-1]] == 0
    # A gauge that stays at zero but for one rise is steady too, but does not tell the rows apart.
    return found if len(found) and within.mean() < 0.5 else []


def _refuse_summaries(sheet: Sheet, times: list[int], data: np.ndarray) -> None:
    """A row of totals would outweigh all the readings."""
    labels = sheet.columns[times[0]] if times else []
    rows = [i for i, cell in enumerate(labels) if is_summary(cell)]
    sums = np.nansum(data[:-1], 0)
    if len(data) > 3 and np.count_nonzero(sums) > 1 and np.allclose(data[-1], sums, 1e-4, 0):
        rows.append(len(data) - 1)
    if rows:
        raise sheet.summary_error(rows[0])


def _refuse_gap_codes(sheet: Sheet, columns: list[int], data: np.ndarray) -> None:
    """Loggers write -999 for a gap. Taken for a reading, it would get its site chosen."""
    coded = np.isin(data, _GAP_CODES) | (np.abs(data) > 1e50)
    real = data[~coded & ~np.isnan(data)]
    low, high = (real.min(), real.max()) if len(real) else (0, 0)
    # A code that lies among the readings, or just beyond them, may be one.
    margin = (high - low) / 4
    for i, k in np.argwhere(coded & ((data < low - margin) | (data > high + margin)))[:1]:
        raise sheet.error(
            i, columns[k], f"{data[i, k]:g} looks like a code for a gap. Write NA for every gap."
        )


def _ledoit_wolf(centred: np.ndarray) -> float:
    """The weight b^2 / d^2 of the identity in a shrunk covariance (Ledoit and Wolf 2004).

    d^2 is the squared distance of the sample covariance S from its target, and b^2 the sampling
    variance of S.
    """
    count, size = centred.shape
    sample = centred.T @ centred / count
    squares = (sample**2).sum()
    distance = squares - sample.trace() ** 2 / size
    variance = (((centred**2).sum(axis=1) ** 2).mean() - squares) / count
    return float(min(variance / distance, 1)) if distance > 0 else 0.0


def estimate(data: np.ndarray, control: Control) -> tuple[np.ndarray, float]:
    """A positive definite covariance of the columns, and the Ledoit-Wolf shrinkage in it.

    A gap filled with the site's mean would make the site look unlike the rest, and so worth
    choosing. Regularised EM (Schneider 2001) fills the missing part m of a row from the observed
    part o instead: with precision P, x_m has mean -inv(P_mm) P_mo x_o and covariance inv(P_mm).
    """
    data = data[~np.isnan(data).all(1)]
    gaps, n = np.isnan(data), data.shape[1]
    patterns, pattern_of = np.unique(gaps, axis=0, return_inverse=True)
    rows_of = np.split(np.argsort(pattern_of), np.bincount(pattern_of).cumsum()[:-1])
    cost = 2 * n**3 + 4 * len(data) * n**2 + (2.0 * patterns.sum(1) ** 3 + 1e6).sum()
    filled = np.where(gaps, np.nanmean(data, 0), data)
    gap_scatter, previous = np.diag(gaps.sum(0) * np.nanvar(data, 0)), 0.0
    rounds = int(np.clip(_EFFORT / cost, 4, 100)) if gaps.any() else 1
    for k in range(rounds):
        control.report("Estimating the covariance", k / rounds)
        mean = filled.mean(0)
        centred = filled - mean
        scatter = (centred.T @ centred + gap_scatter) / len(data)
        sds = np.sqrt(scatter.diagonal())
        shrinkage = max(_ledoit_wolf(centred / sds), _MIN_SHRINKAGE)
        correlation = (1 - shrinkage) * scatter / np.outer(sds, sds) + shrinkage * np.eye(n)
        if k == rounds - 1 or np.abs(correlation - previous).max() < _CONVERGED or control.expired:
            break
        previous, precision, gap_scatter = correlation, np.linalg.inv(correlation), np.zeros((n, n))
        scores = np.where(gaps, 0, centred / sds) @ precision
        for pattern, rows in zip(patterns, rows_of, strict=True):
            if len(missing := np.flatnonzero(pattern)):
                block = np.ix_(missing, missing)
                covariance = cho_solve(cho_factor(precision[block]), np.eye(len(missing)))
                expected = -scores[np.ix_(rows, missing)] @ covariance
                filled[np.ix_(rows, missing)] = mean[missing] + sds[missing] * expected
                gap_scatter[block] += len(rows) * covariance
        gap_scatter *= np.outer(sds, sds)
    return correlation * np.outer(sds, sds), float(shrinkage)
