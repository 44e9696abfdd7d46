"""A map of chosen sites."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lindley.report.plots import style
from lindley.report.plots.style import BLUE, ORANGE
from lindley.results.selection import Selection

_MOST_NUMBERED = 30


def sites(result: Selection, ax: Axes | None = None) -> Axes:
    """The chosen sites, and the variance left at the others: on a map, if there are coordinates."""
    style.require(result, Selection)
    ax, count, chosen = style.axes(ax), len(result.names), result.order
    left = result.remaining_variances / np.maximum(result.variances, 1e-300)
    others = np.setdiff1d(np.arange(count), chosen)
    look = {"s": np.clip(4000 / count, 1, 24), "linewidths": 0, "rasterized": count > 1000}
    places = list((result.coordinates or {"site, in the order given": np.arange(count)}).items())
    x = places[0][1]
    if len(places) > 1:
        y = places[1][1]
        if [name for name, _ in places] == ["lon", "lat"]:
            x = x % 360 if np.ptp(x % 360) < np.ptp(x) - 1 else x  # across the date line
            ax.set_aspect(1 / max(np.cos(np.radians(y.mean())), 0.1), "datalim")
        elif 0.1 * np.ptp(x) < np.ptp(y) < 10 * np.ptp(x):
            ax.set_aspect(1, "datalim")
        dots = ax.scatter(x[others], y[others], c=left[others], cmap="viridis_r", vmin=0, **look)
        ax.figure.colorbar(dots, ax=ax, label="variance left", format=PercentFormatter(1))
        ax.set_ylabel(style.text(places[1][0]))
    else:
        y = left
        ax.scatter(x[others], y[others], color=BLUE, **look)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.set_ylabel("variance left")
    numbered = len(chosen) <= _MOST_NUMBERED and len(places) > 1
    size = 110 if numbered else np.clip(3000 / len(chosen), 6, 30)
    marks = ax.scatter(x[chosen], y[chosen], size, ORANGE, edgecolors="white", lw=0.5, zorder=3)
    for rank, i in enumerate(chosen if numbered else (), 1):
        ax.text(x[i], y[i], str(rank), color="white", size=6.5, ha="center", va="center_baseline")
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    ax.set_xlabel(style.text(places[0][0]))
    style.legend(ax, {"chosen": marks})
    return ax
