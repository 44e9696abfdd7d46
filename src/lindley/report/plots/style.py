"""What the pictures share: colours, axes, and the care that users' text needs."""

from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lindley.errors import InputError, suggest
from lindley.factors import Levels, names_of
from lindley.results.format import headings
from lindley.study.study import Study

# These stay apart under the common kinds of colour blindness.
COLOURS = BLUE, ORANGE, *_ = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
INK, GREY = "#1c2430", "#b8c0cc"


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def text(given: object, most: int = 32) -> str:
    """Short enough to fit, and never read as mathematics."""
    plain = "".join(c if c.isprintable() else " " for c in str(given))
    half = (most - 1) // 2
    plain = plain if len(plain) <= most else f"{plain[:half]}…{plain[-half:]}"
    return plain.replace("$", r"\$")


def require(result: object, *kinds: type) -> None:
    if not isinstance(result, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise InputError(f"This picture is of a {names} result, not a {type(result).__name__}.")


def position(name: str | None, names: Iterable[str], what: str) -> int:
    """The first, if none is named."""
    names = list(names)
    if name is not None and name not in names:
        raise InputError(f"'{name}' is not a {what}. {suggest(str(name), names)}")
    return 0 if name is None else names.index(name)


def factor_axis(ax: Axes, study: Study, j: int, which: str = "x") -> None:
    factor, axis = list(study.factors.values())[j], getattr(ax, f"{which}axis")
    axis.set_label_text(text(headings(study.factors)[j]))
    if levels := names_of(factor):
        shown = range(0, len(levels), 1 + len(levels) // 16)
        crowded = which == "x" and len(shown) * max(len(levels[i]) for i in shown) > 36
        turn = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        axis.set_ticks(shown, [text(levels[i], 16) for i in shown], **turn)
    elif isinstance(factor, Levels) and len(factor.levels) <= 4:
        axis.set_ticks(factor.codes)
    else:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    margin = 0.5 if levels else 0.04 * (factor.high - factor.low) or 0.5
    getattr(ax, f"set_{which}lim")(factor.low - margin, factor.high + margin)


def row_labels(ax: Axes, names: Sequence[str]) -> None:
    """From the top down."""
    ax.set_yticks(range(len(names)), [text(name, 22) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)


def legend(ax: Axes, entries: dict[str, Any]) -> None:
    """Above the axes, where it hides nothing."""
    # Matplotlib drops a label that starts with an underscore.
    labels = [" " * name.startswith("_") + text(name, 26) for name in entries]
    columns = max(1, 56 // (5 + max(map(len, labels))))
    ax.legend(
        entries.values(), labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns,
        frameon=False, fontsize="small", borderaxespad=0, handlelength=1.2, columnspacing=1,
        handletextpad=0.5,
    )  # fmt: skip
