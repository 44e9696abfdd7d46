"""A design in words and tables."""

from collections.abc import Iterator

import numpy as np

from lindley.criteria.diagnostics import Precision
from lindley.factors import decode
from lindley.results.base import Block, Table
from lindley.results.design import Design
from lindley.results.format import figure, headings, percent, setting, with_error


def valued(result: Design) -> str:
    """Such as "4.512 ± 0.003 nats"."""
    if not np.isfinite(result.value):
        return with_error(result.value, 0)
    if (interval := result.estimate.interval) and interval[1] == np.inf:
        return f"at least {interval[0]:.4g} {result.unit}".strip()
    if interval:
        return f"between {interval[0]:.4g} and {interval[1]:.4g} {result.unit}".strip()
    return f"{with_error(result.value, result.error)} {result.unit}".strip()


def answer(result: Design) -> Iterator[Block]:
    study, details, ties = result.study, result.estimate.details, result.ties
    if result.kind.often_singular and result.unidentified:
        subject = "Every design found with the greatest Fisher gain" if ties else "This design"
        yield f"{subject} is singular: it cannot estimate {', '.join(result.unidentified)}."
    elif ties and ties.remedy and result.diagnostics:
        yield (
            "The design with the greatest Fisher gain is nearly singular: by itself it says next "
            f"to nothing of {', '.join(result.diagnostics.vague)}."
        )
    if result.stopped_early:
        yield "Stopped early. This is the best so far."
    yield from result.notes
    yield runs_table(result, study.title)
    about = f" for {', '.join(study.goal.names)}" if study.goal else ""
    counted = f", with the {len(study.done)} existing runs" if len(study.done) else ""
    if np.isnan(result.value):
        yield "No time was left to score it. Save it with --out, and give that to lindley evaluate."
    else:
        per_run = ", for one run" * (
            result.weights is not None and not result.kind.uses_prior and not counted
        )
        yield f"{result.label}{about}{counted}{per_run}: {valued(result)} ({result.method})."
    if "chance_correct" in details:
        chance, error = details["chance_correct"], max(details["chance_error"], 1e-3)
        yield f"The chance of picking the true model is {chance:.1%} ± {error:.1%}."
    if "approximation_error" in details:
        exact = with_error(details["shannon_gain"], details["shannon_error"])
        excess = details["approximation_error"] / max(details["shannon_gain"], 1e-300)
        yield f"The exact gain is {exact} nats, so the approximation is off by {excess:+.1%}."
    elif "shannon_gain" in details:
        yield f"Of this, {details['shannon_gain']:.4g} nats is information gain; the rest is noise."
    scale = " on a log scale" * (result.even_scale == "log")
    if (even := result.even) and not np.isfinite(even.value):
        yield "An evenly spread design would be singular."
    elif even:
        lead = f"{with_error(-even.difference, even.difference_error, '+')} {result.unit}".strip()
        share = (
            f", which is {percent(even.efficiency)} as efficient"
            if even.efficiency is not None
            else ""
        )
        yield f"That is {lead} against an evenly spread design{scale}{share}."
    if result.efficiency_bound is not None:
        bound = percent(result.efficiency_bound, floor=True)
        yield f"Its efficiency is at least {bound}, by the equivalence theorem."
    if study.space.cost and result.weights is None:
        limit = f" of the budget of {study.budget:g}" if study.budget else ""
        yield f"It costs {study.space.costs(result.runs).sum():.6g}{limit}."
    if result.window_efficiency:
        kept = percent(result.window_efficiency)
        yield f"With all runs anywhere in their windows, it keeps {kept} of its efficiency."
    if rounded := result.rounded:
        yield runs_table(rounded, "Rounded")
        bound = f"; efficiency at least {percent(rounded.efficiency_bound, floor=True)}"
        yield f"Their value is {valued(rounded)}{bound * (rounded.efficiency_bound is not None)}."
    if ties:
        yield from _ties(result)


def _ties(result: Design) -> Iterator[Block]:
    assert result.ties
    ranked, remedy, loss = result.ties.alternatives, result.ties.remedy, result.ties.loss
    if len(ranked) > 1:
        rows = [
            [str(i + 1), valued(one), ", ".join(one.unidentified) or "-"]
            for i, one in enumerate(ranked)
        ]
        title = "Tied designs, ranked; the first is the one above"
        yield Table(title, ["rank", ranked[0].criterion, "cannot estimate"], rows)
    else:
        yield f"{ranked[0].label}: {valued(ranked[0])}."
    if remedy and loss:
        yield runs_table(remedy, f"Instead, the best design under {remedy.criterion}")
        lost = f"{with_error(-loss.difference, loss.difference_error)} {remedy.unit}".strip()
        verdict = f"loses {lost}, and is {percent(loss.efficiency)} as efficient"
        yield (
            f"{remedy.label}: {valued(remedy)}. "
            f"The Fisher design {verdict if np.isfinite(loss.value) else 'has no value at all'}."
        )


def runs_table(result: Design, title: str) -> Table:
    """Sorted, with replicates grouped."""
    factors = result.study.factors
    runs, first, group, counts = np.unique(result.runs, True, True, True, axis=0)
    header = headings(factors)
    rows = [list(map(setting, decode(factors, run).values())) for run in runs]

    def add(name: str, cells: list[str]) -> None:
        header.append(name)
        for row, cell in zip(rows, cells, strict=True):
            row.append(cell)

    if result.weights is not None:
        add(
            "weight",
            [
                f"{w:.4f}" if w > 5e-4 else f"{w:.1e}"
                for w in np.bincount(group.ravel(), result.weights)
            ],
        )
    elif counts.max() > 1:
        add("replicates", list(map(str, counts)))
    if result.windows is not None:
        for j in np.flatnonzero(result.study.space.continuous):
            ends = result.windows[:, first, j].T
            add(f"{list(factors)[j]} window", [" to ".join(map(setting, both)) for both in ends])
    count = f"{len(result.runs)} {'run' if result.weights is None else 'support point'}"
    count += "s" * (len(result.runs) != 1)
    return Table(f"{title}: {count}" if title else count, header, rows)


def diagnosis(result: Design) -> Iterator[Block]:
    if not ((found := result.diagnostics) and found.precisions):
        return
    yield _precision_table(result, found.precisions)
    # Rivals differ in size, so no one rank or spectrum is that of the parameters listed.
    if found.size and not result.study.rivals:
        yield (
            f"The information has rank {found.rank} of {found.size}, with eigenvalues from "
            f"{figure(found.eigenvalues[-1])} to {figure(found.eigenvalues[0])}. The posterior "
            f"precision has condition number {found.condition_number:.3g}."
        )
    if lost := [one for one in found.precisions if one.name in found.unidentified]:
        partly = all(np.isfinite(one.median_standard_error) for one in lost)
        part = "For part of the prior, the" if partly else "The"
        yield f"{part} data alone cannot estimate: {', '.join(found.unidentified)}."


def _precision_table(result: Design, each: list[Precision]) -> Table:
    """Beside a posterior sd, which is a mean over experiments, the standard error is a mean too."""
    before, after = (
        ("sd now", "sd after these runs") if result.study.history else ("prior sd", "posterior sd")
    )
    columns = {
        before: [figure(one.prior_sd) for one in each],
        after: [figure(one.posterior_sd, one.posterior_sd_error) for one in each],
    }
    columns = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    steady = all(not abs(one.standard_error / one.median_standard_error - 1) > 1e-9 for one in each)
    if after in columns or steady:
        rough = 0 if steady else 0.02  # about the error of a mean over a few hundred draws
        cells = [figure(one.standard_error, rough * one.standard_error) for one in each]
        columns["standard error"] = cells
    else:
        columns["median standard error"] = [figure(one.median_standard_error) for one in each]
    rows = [[one.name, *cells] for one, *cells in zip(each, *columns.values(), strict=True)]
    runs = result.study.runs or 1
    counted = "" if result.weights is None else f" from {runs} run{'s' * (runs > 1)}"
    title = f"Expected precision{counted} (the standard error is from the data alone)"
    return Table(title, ["", *columns], rows)
