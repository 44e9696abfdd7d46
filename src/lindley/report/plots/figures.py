"""Pictures of what a design is worth, and of what data have taught."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from lindley.errors import InputError
from lindley.priors.rules import sampled_atoms
from lindley.report.plots import style
from lindley.report.plots.style import BLUE, COLOURS, GREY, INK, ORANGE
from lindley.results.comparison import Comparison
from lindley.results.curves import curves_of
from lindley.results.design import Design
from lindley.results.format import plural
from lindley.results.posterior import Next, Posterior
from lindley.results.selection import Selection
from lindley.results.sensitivity import Sensitivity
from lindley.results.size import Sizes, size_of, unit_of
from lindley.study.summaries import Summarised

MOST_BARS = 30
_MOST_LEVELS = 40  # a prior with no more values than this is drawn as discrete


def shares_left(result: Design) -> tuple[str, dict[str, float]]:
    """What the bars show, and each one's share of the prior's standard deviation."""
    found = result.diagnostics.precisions if result.diagnostics else []
    found = [one for one in found if 1e-99 < one.prior_sd < np.inf]
    if any(np.isfinite(one.posterior_sd) for one in found):
        label, shares = "posterior", {one.name: one.posterior_sd / one.prior_sd for one in found}
    else:
        label = "standard error"
        shares = {one.name: one.median_standard_error / one.prior_sd for one in found}
    return label, {name: share for name, share in shares.items() if np.isfinite(share)}


def precision(result: Design | Sizes | Selection, ax: Axes | None = None) -> Axes:
    """Each parameter's posterior width beside its prior width; or what is left, against size."""
    style.require(result, Design, Sizes, Selection)
    if isinstance(result, Selection):
        ax = _against_sites(ax, np.append(1, result.unexplained), 0, "variance left")
        ax.set_ylim(0, None)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        return ax
    if isinstance(result, Sizes):
        return _precision_by_size(result, style.axes(ax))
    label, found = shares_left(result)
    if not found:
        raise InputError("This picture needs parameters with priors, that the design can estimate.")
    if len(found) > MOST_BARS:
        found = dict(sorted(found.items(), key=lambda item: -item[1])[:MOST_BARS])
    ax, rows, shares = style.axes(ax), range(len(found)), list(found.values())
    entries = {
        "prior": ax.barh(rows, 1, 0.6, color=GREY, alpha=0.5),
        label: ax.barh(rows, np.minimum(shares, 1), 0.6, color=BLUE),
    }
    ax.bar_label(entries[label], [f"{100 * s:.3g}%" for s in shares], padding=3, size="small")
    style.row_labels(ax, list(found))
    style.legend(ax, entries)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="standard deviation, as a share of the prior's", xlim=(0, 1.15))
    return ax


def _precision_by_size(result: Sizes, ax: Axes) -> Axes:
    sizes = [size_of(one) for one in result.designs]
    each = [one.standard_deviations() for one in result.designs]
    if not each[-1]:
        raise InputError("This picture needs parameters whose precision is known.")
    entries = {}
    for name, colour in zip(each[-1], COLOURS, strict=False):
        sds = [own.get(name, np.nan) for own in each]
        (entries[name],) = ax.plot(sizes, sds, ".-", color=colour)
    ax.set(xlabel=_size_label(result.design), ylabel="expected standard deviation", yscale="log")
    low, high = ax.get_ylim()
    steps = (1,) if high > 300 * low else (1, 2, 5)
    ax.yaxis.set_major_locator(LogLocator(subs=steps) if high > 10 * low else MaxNLocator(5))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(NullFormatter())
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.legend(ax, entries)
    return ax


def gain(result: Design | Sizes | Selection, ax: Axes | None = None) -> Axes:
    """The value against the number of runs or sites. A single design is thinned and repeated."""
    style.require(result, Design, Sizes, Selection)
    if isinstance(result, Selection):
        return _against_sites(ax, result.gain_curve, 1, "log determinant")
    if isinstance(result, Sizes):
        chosen, label, marked = result.design, "best design found", result.members or result.runs
        found = {size_of(one): one.estimate for one in result.designs}
    else:
        chosen, label = result.rounded or result, "thinned or repeated"
        found, marked = curves_of(result).growth, len(chosen.runs)
    if not found:
        raise InputError("This picture needs a design of whole runs that is not singular.")
    ax = style.axes(ax)
    values, errors = np.array([(one.value, one.error) for one in found.values()]).T
    entries = {label: ax.errorbar(list(found), values, 2 * errors, fmt=".-", color=BLUE)[0]}
    if marked:
        (entries["this design"],) = ax.plot(marked, chosen.value, "o", color=ORANGE, zorder=3)
    ax.set(xlabel=_size_label(chosen), ylabel=_value_label(chosen))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.legend(ax, entries)
    return ax


def _against_sites(ax: Axes | None, values: np.ndarray, first: int, label: str) -> Axes:
    ax, sizes = style.axes(ax), first + np.arange(len(values))
    ax.plot(sizes, values, color=BLUE, marker="." * (int(sizes[-1]) < 60))
    ax.set(xlabel="sites", ylabel=label)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def _size_label(result: Design) -> str:
    return style.text(plural(unit_of(result.study)))


def _value_label(result: Design) -> str:
    name = result.kind.brief or f"{result.criterion} value"
    return style.text(name) + f" ({result.unit})" * bool(result.unit)


def comparison(result: Comparison, ax: Axes | None = None) -> Axes:
    """Each design's value, with two errors either side."""
    style.require(result, Comparison)
    ax = style.axes(ax)
    for row, one in enumerate(result.designs):
        if np.isfinite(one.value):
            colour = ORANGE if one is result.best else BLUE
            ax.errorbar(one.value, row, xerr=2 * one.error, fmt="o", color=colour, capsize=3)
        else:
            ax.text(0.02, row, "singular", va="center", transform=ax.get_yaxis_transform())
    style.row_labels(ax, result.names)
    ax.grid(axis="y", color=GREY, lw=0.5)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.set_xlabel(_value_label(result.best))
    return ax


def sensitivity(result: Sensitivity, ax: Axes | None = None) -> Axes:
    """The efficiency that a design keeps under each change."""
    style.require(result, Sensitivity)
    ax, kept = style.axes(ax), result.efficiencies
    bars = ax.barh(range(len(kept)), list(kept.values()), 0.35, color=BLUE)
    ax.bar_label(bars, [f"{share:.1%}" for share in kept.values()], padding=3, size="small")
    for row, change in enumerate(kept):
        ax.text(0.01, row - 0.22, change, color=INK)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="efficiency", xlim=(0, 1.15), yticks=[], ylim=(len(kept) - 0.5, -0.7))
    return ax


def posterior(
    result: Posterior | Next, ax: Axes | None = None, parameter: str | None = None
) -> Axes:
    """One parameter's distribution before and after the data."""
    style.require(result, Posterior, Next)
    found = result.posterior if isinstance(result, Next) else result
    prior, names = found.before.prior, drawn_parameters(found)
    if not names:
        raise InputError("This picture needs a parameter that has a prior.")
    name = names[style.position(parameter, names, "parameter")]
    j = prior.names.index(name)
    before = sampled_atoms(prior, 2**14, np.random.default_rng(found.seed))
    ax, entries, levels = style.axes(ax), dict[str, object](), np.unique(before.theta[:, j])
    discrete = len(levels) <= _MOST_LEVELS
    for label, colour, theta, weights in (
        ("prior", GREY, before.theta, before.weights),
        ("posterior", BLUE, found.history.origin.prior.values(found.z), found.weights),
    ):
        # A rival's parameter is drawn as if that rival were true.
        values, weights = theta[:, j], weights * Summarised(found.before).active(theta)[:, j]
        if not weights.sum():
            continue
        if discrete:
            mass = [weights[values == level].sum() / weights.sum() for level in levels]
            entries[label] = ax.vlines(levels, 0, mass, colour, lw=9 if colour == GREY else 4)
        else:
            ends = np.quantile(values, [0.001, 0.998], weights=weights, method="inverted_cdf")
            heights, edges = np.histogram(values, 30, tuple(ends), True, weights)
            entries[label] = ax.stairs(heights, edges, fill=True, color=colour, alpha=0.75)
    ax.set(xlabel=style.text(name), ylabel="probability" if discrete else "density")
    ax.xaxis.set_major_locator(MaxNLocator(5))
    style.legend(ax, entries)
    return ax


def drawn_parameters(found: Posterior) -> list[str]:
    return [name for name in found.posteriors if name in found.before.prior.names]
