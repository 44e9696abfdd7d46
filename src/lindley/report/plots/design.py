"""Pictures of a design among its factors."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lindley.errors import InputError
from lindley.factors import names_of
from lindley.models.families import Bernoulli
from lindley.report.plots import style
from lindley.report.plots.style import BLUE, COLOURS, GREY, INK, ORANGE
from lindley.results.curves import curves_of
from lindley.results.design import Design
from lindley.results.plans import outermost, plans_in
from lindley.results.slices import along, bands, settings_of
from lindley.study.study import Study

_DOTS: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.6, "zorder": 3}
_RUG, _MOST_RUGS = 0.06, 6  # the height of a plan's row, as a share of the axes; and how many fit
_MOST_LABELS = 14  # of plans, along one axis


def predictive(
    result: Design, ax: Axes | None = None, factor: str | None = None, response: str | None = None
) -> Axes:
    """The runs over the 90% predictive band along one factor, with any data already seen."""
    style.require(result, Design)
    study = result.study
    j = style.position(factor, study.factors, "factor")
    k = style.position(response, study.likelihood.responses, "response")
    ax, found = style.axes(ax), bands(study, result.settings, j, k, result.seed)
    categorical = bool(names_of(list(study.factors.values())[j]))
    binary = isinstance(study.likelihood.varies[k], Bernoulli)
    entries: dict[str, Any] = {}
    areas: list[Any]
    line: Any
    for i, (band, colour) in enumerate(zip(found, COLOURS, strict=False)):
        x, (at, middles) = band.settings, band.runs
        spans = [(band.data, 0.13)] * (not binary) + [(band.centre, 0.3)]
        if categorical:
            width = 0.7 / len(found)
            x, at = (values + width * (i - (len(found) - 1) / 2) for values in (x, at))
            areas = [ax.bar(x, s[2] - s[0], width, s[0], color=colour, alpha=a) for s, a in spans]
            line = ax.hlines(band.centre[1], x - width / 2, x + width / 2, colour)
            ax.use_sticky_edges = False
        else:
            areas = [ax.fill_between(x, *s[::2], color=colour, alpha=a, lw=0) for s, a in spans]
            (line,) = ax.plot(x, band.centre[1], color=colour, lw=1.3)
        dots = ax.scatter(at, middles, 26, colour if band.label else ORANGE, **_DOTS)
        if band.label:
            entries[band.label] = line
        else:
            entries = {"runs": dots, "curve": areas[-1]} | ({} if binary else {"data": areas[0]})
    if not categorical and 1 < len(plans := named_plans(result)) <= _MOST_RUGS:
        _rugs(ax, plans, j)
    elif not categorical:  # dots that overlap can be counted here
        at = np.unique(result.runs[:, j])
        ax.vlines(at, 0, 0.04, ORANGE, lw=0.8, transform=ax.get_xaxis_transform())
    if seen := study.history:
        many = len(seen.runs) > 500
        look: dict[str, Any] = {"s": 3 if many else 16, "c": INK, "lw": 1, "rasterized": many}
        entries["observed"] = ax.scatter(seen.runs[:, j], seen.values[:, k], marker="x", **look)
    style.factor_axis(ax, study, j)
    name = style.text(study.likelihood.responses[k])
    ax.set_ylabel(f"chance of {name}" if binary else name)
    style.legend(ax, entries)
    return ax


def named_plans(result: Design) -> dict[str, np.ndarray]:
    """The runs of each plan, under the label that the design's table gives it."""
    if not (outer := outermost(result.study)):
        return {}
    plans = plans_in(result.study, result.runs)
    if result.weights is not None:
        shares = [f"{result.weights[plan.rows[:, 0]].sum():.0%}" for plan in plans]
    elif len(plans) < result.members[outer]:
        shares = [f"n = {len(plan.rows)}" for plan in plans]
    else:
        numbers = result.runs[[plan.rows[0, 0] for plan in plans], len(result.study.factors)]
        return {f"{outer} {k:.0f}": plan.runs for k, plan in zip(numbers, plans, strict=True)}
    return {f"arm {k + 1} ({shares[k]})": plan.runs for k, plan in enumerate(plans)}


def _rugs(ax: Axes, plans: dict[str, np.ndarray], j: int) -> None:
    """A row of marks for each plan, in room that is made under the band."""
    (low, high), room = ax.get_ylim(), _RUG * (len(plans) + 0.5)
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    ax.set_ylim(low - (high - low) * room / (1 - room), high)
    for k, (label, own) in enumerate(plans.items()):
        height, across = _RUG * (len(plans) - k), ax.get_xaxis_transform()
        ax.plot([0, 1], [height, height], color=GREY, lw=0.5, transform=ax.transAxes)
        ax.plot(own[:, j], np.full(len(own), height), "|", color=INK, ms=6, transform=across)
        name = style.text(label, 22)
        ax.text(1.01, height, name, size="x-small", va="center", transform=ax.transAxes)


def profile(result: Design, ax: Axes | None = None, factor: str | None = None) -> Axes:
    """How the criterion changes as one run moves along a factor and the other runs stay."""
    style.require(result, Design)
    curves, j = curves_of(result), style.position(factor, result.study.factors, "factor")
    if j not in curves.movable:
        raise InputError(
            "This picture needs an exact design that is not singular, with runs that can move "
            "along the factor, and a model that holds wherever they go."
        )
    ax, found = style.axes(ax), curves.profiles(j)
    marker = "" if result.study.space.continuous[j] else "."
    for (own, settings, change), colour in zip(found, cycle(COLOURS)):
        ax.plot(settings, change, color=colour, lw=1.2, marker=marker)
        ax.scatter(own, 0, 26, colour, **_DOTS)
    # Where a design turns singular the criterion plunges, which would flatten all the rest.
    changes = np.concatenate([change[np.isfinite(change)] for _, _, change in found])
    plunges = result.kind.needs_rank and result.kind.singular_value == -np.inf
    losses = changes[changes < 0] if plunges else changes[:0]
    if len(losses) and losses.min() < (floor := 6 * np.median(losses)):
        ax.set_ylim(floor, max(changes.max(), 0) * 1.05 - floor / 20)
    ax.axhline(0, color=GREY, lw=0.8, zorder=0)
    style.factor_axis(ax, result.study, j)
    ax.set_ylabel(f"change in value{f' ({result.unit})' * bool(result.unit)}")
    return ax


def equivalence(result: Design, ax: Axes | None = None) -> Axes:
    """The equivalence theorem's function over the allowed runs. At an optimum, none is over 1."""
    style.require(result, Design)
    curves = curves_of(result)
    space = curves.space
    if not curves.relaxed:
        raise InputError(
            "This picture needs a design that is not singular, under D, A, I, fisher or laplace, "
            "or under shannon in a linear study."
        )
    ax, points = style.axes(ax), np.unique(result.runs, axis=0)
    if len(space.factors) == 1:
        x = settings_of(space, 0, 320, points[:, 0])
        x = np.union1d(x, along(space, points[0], 0, 48)[0][:, 0])
        allowed = space.allows(x[:, None])
        derivative = curves.directional_derivative(np.vstack([points, x[allowed, None]]))
        at, own, others = points[:, 0], derivative[: len(points)], np.full(len(x), np.nan)
        others[allowed] = derivative[len(points) :]
        style.factor_axis(ax, result.study, 0)
    else:
        derivative = curves.directional_derivative(np.vstack([points, curves.pool[:1024]]))
        own, others = derivative[: len(points)], np.sort(derivative)
        x = np.linspace(0, 100, len(others))
        at = x[np.searchsorted(others, own)]
        ax.set_xlabel("allowed runs, ranked by worth (%)")
    ax.plot(x, others, color=BLUE, lw=1.3, marker="." * (len(x) < 40))
    dots = ax.scatter(at, own, 26, ORANGE, **_DOTS)
    style.legend(ax, {"runs": dots, "limit": ax.axhline(1, color=INK, lw=0.8, ls="--")})
    ax.set(ylabel="relative worth of a run", ylim=(0, None))
    return ax


def runs(result: Design, ax: Axes | None = None) -> Axes:
    """The runs as points, sized by their share; or with over two factors, as a table of colours.

    With groups, each plan is drawn once.
    """
    style.require(result, Design)
    ax, study = style.axes(ax), result.study
    if study.groups:
        return _plans(ax, result)
    points, group = np.unique(result.runs, axis=0, return_inverse=True)
    shares = np.bincount(group.ravel(), result.weights)
    if len(study.factors) > 2:
        _colours(ax, study, result.runs)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xlabel("run" if result.weights is None else "support point")
        return ax
    if len(study.factors) == 1:
        ax.stem(points[:, 0], shares, basefmt=" ")
        ax.set(ylabel="replicates" if result.weights is None else "weight", ylim=(0, None))
    else:
        ax.scatter(points[:, 0], points[:, 1], 20 + 70 * shares / shares.max(), ORANGE, **_DOTS)
        style.factor_axis(ax, study, 1, "y")
    style.factor_axis(ax, study, 0)
    return ax


def _colours(ax: Axes, study: Study, runs: np.ndarray) -> None:
    scaled = (runs - study.space.low) / study.space.width
    edges = np.arange(len(scaled) + 1) + 0.5, np.arange(len(study.factors) + 1) - 0.5
    cells = ax.pcolormesh(
        *edges, scaled.T, cmap="cividis", vmin=0, vmax=1, rasterized=scaled.size > 400
    )
    ax.figure.colorbar(cells, ax=ax).set_ticks([0, 1], labels=["low", "high"])
    style.row_labels(ax, list(study.factors))


def _plans(ax: Axes, result: Design) -> Axes:
    """Crossed groups have no plans to repeat, so the runs go by their member of the first."""
    study, first = result.study, result.runs[:, len(result.study.factors)]
    plans = named_plans(result) or {
        f"{next(iter(study.groups))} {k:.0f}": result.settings[first == k] for k in np.unique(first)
    }
    labels, sizes = [style.text(name, 22) for name in plans], [len(p) for p in plans.values()]
    step, every = 1 + (len(plans) - 1) // _MOST_LABELS, np.vstack(list(plans.values()))
    if len(study.factors) == 1 and outermost(study):
        row = np.repeat(np.arange(len(plans)), sizes)
        points, counts = np.unique(np.column_stack([every, row]), return_counts=True, axis=0)
        ax.scatter(points[:, 0], points[:, 1], 20 + 40 * counts / counts.max(), ORANGE, **_DOTS)
        ax.set_yticks(range(0, len(plans), step), labels[::step])
        ax.set_ylim(len(plans) - 0.5, -0.5)
        ax.grid(axis="y", color=GREY, lw=0.5)
        style.factor_axis(ax, study, 0)
        return ax
    _colours(ax, study, every)
    ends = np.cumsum(sizes) + 0.5
    ax.vlines(ends[:-1], -0.5, len(study.factors) - 0.5, "white", lw=3 / step)
    turn: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks((ends - np.divide(sizes, 2))[::step], labels[::step], **turn)
    return ax
