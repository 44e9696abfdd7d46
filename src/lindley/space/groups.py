"""Subjects, blocks and plots: groups of runs, and the members that a design has of each."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from lindley.errors import InputError, suggest

MAX_MEMBERS, MAX_UNIT_RUNS, MAX_ROWS = 100_000, 500, 1_000_000


@dataclass(frozen=True)
class Group:
    """`count` members, with `runs` each, that follow at most `arms` different plans.

    `effects` are drawn afresh for each member. Inside another group, `count` is for each of its
    members, and only the innermost group has `runs`.
    """

    count: int | None = None
    runs: int | Sequence[int] | None = None
    arms: int | None = None
    effects: Mapping[Any, Any] = field(default_factory=dict)
    constraints: Sequence[str] | str = ()
    within: str | None = None


class Shape(NamedTuple):
    """The units of a design that have the same members and the same number of runs."""

    members: np.ndarray  # (runs, groups): of one unit, numbered from 0
    units: int


class Plan(NamedTuple):
    """What some units have in common."""

    runs: np.ndarray  # (n, factors)
    members: np.ndarray  # (n, groups), numbered from 0 within the unit
    rows: np.ndarray  # (units, n): where each unit's runs are in the design
    share: float = 1.0  # how much each of them counts, in an approximate design

    @property
    def weight(self) -> float:
        return self.share * len(self.rows)


def plans_of(
    table: np.ndarray, factors: int, nested: bool, weights: np.ndarray | float = 1.0
) -> list[Plan]:
    """The units of a design, gathered by plan. Unless groups are `nested`, all of it is one."""
    found: dict[bytes, tuple[np.ndarray, list[np.ndarray]]] = {}
    unit, weights = table[:, factors] if nested else np.zeros(len(table)), weights + 0 * table[:, 0]
    order = np.lexsort([*table[:, :factors].T[::-1], *table[:, factors:].T[::-1]])
    for rows in np.split(order, np.flatnonzero(np.diff(unit[order])) + 1) if len(table) else ():
        check_unit(len(rows))
        own = table[rows]
        for column in own.T[factors:]:
            column[:] = np.unique(column, return_inverse=True)[1]
        found.setdefault(own.tobytes(), (own, []))[1].append(rows)
    return [
        Plan(
            own[:, :factors],
            own[:, factors:].astype(int),
            np.array(rows),
            weights[np.array(rows)].mean(),
        )
        for own, rows in found.values()
    ]


def is_nested(groups: Mapping[str, Group]) -> bool:
    """Whether one group holds all the others. Its members are then independent units."""
    return sum(group.within is None for group in groups.values()) == 1


def in_order(groups: Mapping[str, Group]) -> dict[str, Group]:
    """Checked, and each after the one that holds it."""
    for name, group in groups.items():
        if not isinstance(group, Group):
            raise InputError(f"Group {name} must be ly.Group(count, runs, ...).")
        if group.within is not None and group.within not in groups:
            raise InputError(
                f"Group {name} is within no known group. {suggest(group.within, groups)}"
            )
        if group.arms is not None and (group.within or not is_nested(groups)):
            raise InputError(
                f"Group {name}: only a group that holds all others has arms. Remove it."
            )
        sizes: Any = group.runs if isinstance(group.runs, list | tuple) else [group.runs]
        given: list[tuple[str, Any]] = [("count", group.count), ("arms", group.arms)]
        for key, value in [*given, *(("runs", size) for size in sizes)]:
            whole = isinstance(value, Integral) and not isinstance(value, bool)
            if value is not None and not (whole and 1 <= value <= MAX_MEMBERS):
                raise InputError(
                    f"Group {name}: {key} must be a whole number from 1 to {MAX_MEMBERS:,}, "
                    f"not {value}."
                )
    for outer, count in Counter(group.within for group in groups.values()).items():
        if outer and count > 1:
            raise InputError(f"Several groups are within {outer}. Put each within the last.")
    ordered = {name: group for name, group in groups.items() if group.within is None}
    for _ in groups:
        ordered |= {name: group for name, group in groups.items() if group.within in ordered}
    if len(ordered) < len(groups) or (
        groups and not is_nested(groups) and any(g.within for g in groups.values())
    ):
        raise InputError("Groups are either all nested, one within the last, or all crossed.")
    return ordered


def shapes(groups: Mapping[str, Group], runs: int | None) -> list[Shape]:
    """Those of a new design. `runs` is its total, if that was given."""
    found = list(_nested(groups) if is_nested(groups) else _crossed(groups, runs))
    total = sum(len(shape.members) * shape.units for shape in found)
    if runs and runs != total:
        raise InputError(
            f"The groups hold {total:,} runs, not {runs:,}. Change their sizes instead."
        )
    if total > MAX_ROWS:
        raise InputError(f"A design can have {MAX_ROWS:,} runs at most, not {total:,}.")
    return found


def _sizes(name: str, group: Group) -> list[int]:
    """The runs of each member."""
    if isinstance(group.runs, list | tuple):
        if not group.runs or group.count not in (None, len(group.runs)):
            raise InputError(
                f"Group {name} has {group.count} members but lists {len(group.runs)} sizes. "
                "Give one size for each, or one number for all."
            )
        return list(group.runs)
    if group.count is None or group.runs is None:
        raise InputError(f"Group {name} needs a `count` of members, and the `runs` of each.")
    return [group.runs] * group.count  # type: ignore[list-item]


def _nested(groups: Mapping[str, Group]) -> Iterator[Shape]:
    *outer, (name, innermost) = groups.items()
    if not outer:
        for size, count in Counter(_sizes(name, innermost)).items():
            yield Shape(np.zeros((check_unit(size), 1), int), count)
        return
    counts, sizes = [group.count or 0 for _, group in outer], _sizes(name, innermost)
    check_unit(math.prod(counts[1:]) * sum(sizes))
    members = np.repeat(np.arange(len(sizes)), sizes)[:, None]
    for (name, group), count in zip(outer[::-1], [*counts[:0:-1], 1], strict=True):
        if not group.count or group.runs not in (None, len(members)):
            raise InputError(
                f"Group {name} needs a `count`. Each member holds {len(members)} runs, so give "
                "that as its `runs`, or leave them out."
            )
        step, members = members.max(axis=0) + 1, np.pad(members, ((0, 0), (1, 0)))
        members = np.vstack([members + i * np.append(1, step) for i in range(count)])
    yield Shape(members, counts[0])


def _crossed(groups: Mapping[str, Group], runs: int | None) -> Iterator[Shape]:
    """Every combination of members has equally many runs, and the whole design is one unit."""
    counts = [group.count or 0 for group in groups.values()]
    totals = {sum(_sizes(name, group)) for name, group in groups.items() if group.runs}
    total = max(totals, default=runs or math.prod(counts))
    unequal = any(isinstance(group.runs, list | tuple) for group in groups.values())
    if not all(counts) or unequal or len(totals) > 1 or total % math.prod(counts):
        raise InputError(
            f"The groups {', '.join(groups)} are crossed, so each needs a `count`, and every "
            "combination of members needs equally many runs. To nest one, give it `within`."
        )
    cells = np.indices(counts).reshape(len(counts), math.prod(counts)).T
    yield Shape(cells.repeat(check_unit(total) // len(cells), axis=0), 1)


def check_unit(runs: int) -> int:
    if runs > MAX_UNIT_RUNS:
        raise InputError(
            f"At most {MAX_UNIT_RUNS} runs can depend on each other, not {runs:,}. Split them "
            "among more members."
        )
    return runs
