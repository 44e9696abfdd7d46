"""A design's runs and its diagnostics, as they are shown."""

from collections.abc import Iterator

import numpy as np

from lindley.criteria.diagnostics import Diagnostics, Precision
from lindley.factors import decode
from lindley.results.blocks import Block, Table
from lindley.results.format import counted, figure, headings, setting
from lindley.study.study import Study

_ERROR_OF_MEAN = 0.02  # relative: about that of a standard error's mean over a few hundred draws


def runs_table(
    title: str,
    study: Study,
    runs: np.ndarray,
    weights: np.ndarray | None,
    windows: np.ndarray | None,
) -> Table:
    """Sorted, with replicates grouped."""
    points, first, group, replicates = np.unique(runs, True, True, True, axis=0)
    header = headings(study.factors)
    settings = (map(setting, decode(study.factors, point).values()) for point in points)
    columns = list(map(list, zip(*settings, strict=True)))
    if weights is not None:
        header.append("weight")
        totals = np.bincount(group.ravel(), weights)
        columns.append([f"{w:.4f}" if w > 5e-4 else f"{w:.1e}" for w in totals])
    elif replicates.max() > 1:
        header.append("replicates")
        columns.append(list(map(str, replicates)))
    if windows is not None:
        for j in np.flatnonzero(study.space.continuous):
            header.append(f"{list(study.factors)[j]} window")
            columns.append([" to ".join(map(setting, ends)) for ends in windows[:, first, j].T])
    count = counted(len(runs), "run" if weights is None else "support point")
    rows = list(map(list, zip(*columns, strict=True)))
    return Table(f"{title}: {count}" if title else count, header, rows)


def diagnostic_blocks(found: Diagnostics, study: Study, weighted: bool) -> Iterator[Block]:
    if not found.precisions:
        return
    yield _precision_table(found.precisions, study, weighted)
    # Rivals differ in size, so no one rank or spectrum is that of the parameters listed.
    if found.size and not study.rivals:
        yield (
            f"The information has rank {found.rank} of {found.size}, with eigenvalues from "
            f"{figure(found.eigenvalues[-1])} to {figure(found.eigenvalues[0])}. The posterior "
            f"precision has condition number {found.condition_number:.3g}."
        )
    if lost := [one for one in found.precisions if one.name in found.unidentified]:
        partly = all(np.isfinite(one.median_standard_error) for one in lost)
        part = "For part of the prior, the" if partly else "The"
        yield f"{part} data alone cannot estimate: {', '.join(found.unidentified)}."


def _precision_table(each: list[Precision], study: Study, weighted: bool) -> Table:
    """Beside a posterior sd, which is a mean over experiments, the standard error is a mean too."""
    before = "sd now" if study.history else "prior sd"
    after = "sd after these runs" if study.history else "posterior sd"
    columns = {
        before: [figure(one.prior_sd) for one in each],
        after: [figure(one.posterior_sd, one.posterior_sd_error) for one in each],
    }
    columns = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    varies = any(abs(one.standard_error / one.median_standard_error - 1) > 1e-9 for one in each)
    if varies and after not in columns:
        columns["median standard error"] = [figure(one.median_standard_error) for one in each]
    else:
        means = [one.standard_error for one in each]
        columns["standard error"] = [figure(m, m * _ERROR_OF_MEAN if varies else 0) for m in means]
    rows = [[one.name, *cells] for one, *cells in zip(each, *columns.values(), strict=True)]
    basis = f" from {counted(study.runs or 1, 'run')}" if weighted else ""
    title = f"Expected precision{basis} (the standard error is from the data alone)"
    return Table(title, ["", *columns], rows)
