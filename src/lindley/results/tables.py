"""A design's runs and its diagnostics, as they are shown."""

from collections.abc import Iterator

import numpy as np

from lindley.criteria.diagnostics import Diagnostics, Precision
from lindley.factors import decode
from lindley.numerics.arrays import precise
from lindley.priors.rules import sampled_atoms
from lindley.results.blocks import Block, Table
from lindley.results.format import counted, figure, headings, plural, setting
from lindley.results.plans import extent, members_in, outermost, plans_in
from lindley.study.study import Study
from lindley.study.summaries import Summarised

_ERROR_OF_MEAN = 0.02  # relative: about that of a standard error's mean over a few hundred draws
_SIGN_DRAWS, _SIGN_LEVELS = 512, (0.025, 0.975)  # a quantity has a sign if these quantiles share it

Column = list[str]  # its heading, and then its cells


def runs_table(
    title: str,
    study: Study,
    runs: np.ndarray,
    weights: np.ndarray | None,
    windows: np.ndarray | None,
) -> Table:
    """Sorted, with replicates grouped. With groups, each plan is shown once."""
    if study.groups:
        return _plans_table(title, study, runs, weights, windows)
    _, first, group, replicates = np.unique(runs, True, True, True, axis=0)
    columns = _settings(study, runs[first])
    if weights is not None:
        columns.append(["weight", *map(_weight, np.bincount(group.ravel(), weights))])
    elif replicates.max() > 1:
        columns.append(["replicates", *map(str, replicates)])
    count = counted(len(runs), "run" if weights is None else "support point")
    return _table(title, count, columns + _windows(study, windows, first))


def _plans_table(
    title: str,
    study: Study,
    runs: np.ndarray,
    weights: np.ndarray | None,
    windows: np.ndarray | None,
) -> Table:
    plans, outer = plans_in(study, runs), outermost(study)
    rows = np.concatenate([plan.rows[0] for plan in plans])
    arm = np.repeat(np.arange(len(plans)), [len(plan.runs) for plan in plans])
    kept = np.sort(np.unique(runs[rows], return_index=True, axis=0)[1])
    replicates, shown = np.diff([*kept, len(rows)]), rows[kept]  # equal runs are adjacent
    members, count = runs[shown, len(study.factors) :].astype(int), extent(study, runs)
    labels = list(zip(study.groups, members.T.astype(str), strict=True))
    if outer and (weights is not None or len(plans) < members_in(study, runs)[outer]):
        inner = np.vstack([plan.members for plan in plans])[kept, 1:] + 1
        labels = [("arm", (arm[kept] + 1).astype(str))]
        if weights is None:
            heading, shares = plural(outer), [str(len(plan.rows)) for plan in plans]
            count += f", in {counted(len(plans), 'arm')}"
        else:
            heading, shares = "weight", [_weight(weights[p.rows[:, 0]].sum()) for p in plans]
            count = f"{counted(len(plans), 'plan')} for {plural(outer)}"
        labels += [(heading, np.array(shares)[arm[kept]])]
        labels += zip(list(study.groups)[1:], inner.T.astype(str), strict=True)
    # A label is given only where it, or one to its left, changes.
    columns, changed = [], np.arange(len(kept)) == 0
    for name, cells in labels:
        changed = changed | (cells != np.roll(cells, 1))
        columns.append([name, *np.where(changed, cells, "").tolist()])
    columns += _settings(study, runs[shown])
    if replicates.max() > 1:
        columns.append(["replicates", *map(str, replicates)])
    return _table(title, count, columns + _windows(study, windows, shown))


def _settings(study: Study, runs: np.ndarray) -> list[Column]:
    cells = (
        map(setting, decode(study.factors, run[: len(study.factors)]).values()) for run in runs
    )
    return list(map(list, zip(headings(study.factors), *cells, strict=True)))


def _windows(study: Study, windows: np.ndarray | None, rows: np.ndarray) -> list[Column]:
    if windows is None:
        return []
    return [
        [f"{name} window", *(" to ".join(map(setting, ends)) for ends in windows[:, rows, j].T)]
        for j, name in enumerate(study.factors)
        if study.space.continuous[j]
    ]


def _weight(weight: float) -> str:
    return f"{weight:.4f}" if weight > 5e-4 else f"{weight:.1e}"


def _table(title: str, count: str, columns: list[Column]) -> Table:
    header, *rows = map(list, zip(*columns, strict=True))
    return Table(f"{title}: {count}" if title else count, header, rows)


def diagnostic_blocks(found: Diagnostics, study: Study, weighted: bool) -> Iterator[Block]:
    if not found.precisions:
        return
    yield _precision_table(found.precisions, study, weighted)
    if found.shrinkage:
        each = ", ".join(f"{name} {share:.0%}" for name, share in found.shrinkage.items())
        yield f"Shrinkage of the effects: {each}. At 0%, the data fix each member's own value."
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


def _varies(each: list[Precision]) -> bool:
    """Whether the standard errors depend on the unknown parameters."""
    return any(abs(one.standard_error / one.median_standard_error - 1) > 1e-9 for one in each)


def _standard_errors(each: list[Precision]) -> tuple[str, list[float]]:
    """Beside a posterior sd, which is a mean over experiments, the standard error is a mean too."""
    if _varies(each) and not any(np.isfinite(one.posterior_sd) for one in each):
        return "median standard error", [one.median_standard_error for one in each]
    return "standard error", [one.standard_error for one in each]


@precise()
def relative_errors(each: list[Precision], study: Study) -> dict[str, float]:
    """Standard errors in percent of the guess or prior mean; NaN for what may be zero."""
    shown = Summarised(study)
    draws = shown(sampled_atoms(study.prior, _SIGN_DRAWS, np.random.default_rng(0)).theta)
    signed = np.sign(np.quantile(draws, _SIGN_LEVELS, axis=0)).prod(axis=0) > 0
    sizes = np.where(signed, abs(shown.prior_moments[0]), np.nan)
    ratios = np.divide(_standard_errors(each)[1], np.where(np.isinf(sizes), np.nan, sizes))
    return dict(zip(shown.names, (100 * ratios).tolist(), strict=True))


def _precision_table(each: list[Precision], study: Study, weighted: bool) -> Table:
    before = "sd now" if study.history else "prior sd"
    after = "sd after these runs" if study.history else "posterior sd"
    columns = {
        before: [figure(one.prior_sd) for one in each],
        after: [figure(one.posterior_sd, one.posterior_sd_error) for one in each],
    }
    columns = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    heading, errors = _standard_errors(each)
    simulated = bool(study.population and study.population.simulated)
    rough = simulated or (_varies(each) and heading == "standard error")
    columns[heading] = [figure(error, rough * error * _ERROR_OF_MEAN) for error in errors]
    relative = list(relative_errors(each, study).values()) if study.population else []
    if np.isfinite(relative).any():
        columns["relative (%)"] = [
            figure(r, r * _ERROR_OF_MEAN)
            if simulated or _varies(each) or not r < 1e4
            else f"{r:.2f}"
            for r in relative
        ]
    rows = [[one.name, *cells] for one, *cells in zip(each, *columns.values(), strict=True)]
    basis = f" from {counted(study.units or 1, outermost(study) or 'run')}" if weighted else ""
    title = f"Expected precision{basis} (the standard error is from the data alone)"
    return Table(title, ["", *columns], rows)
