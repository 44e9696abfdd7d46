"""How a design with groups, or with limits on many runs together, is laid out and may move.

Its table has a row for each run: the factors, and then its member of each group. A search holds
something smaller: a few arms, each one plan for a unit, and the number of units that follow it.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, Self

import numpy as np

from lindley.errors import InputError, suggest
from lindley.factors import Levels, Range
from lindley.space.allowed import local_scale
from lindley.space.constraints import TOLERANCE
from lindley.space.groups import Group, Shape, check_unit, is_nested, plans_of, shapes
from lindley.space.rounding import clusters
from lindley.space.space import Space
from lindley.space.tallies import Tally

EXPERIMENT = "experiment"  # what a factor is set per, if it has one value for the whole design
_NEAR = (0.03, 0.003, 0)  # of a factor's scale: values that may be made one
_SPREAD, _COPIED = 10, 6  # options for a range: spread over it, and taken from other runs


@dataclass(frozen=True, eq=False)
class Layout:
    space: Space  # of each run
    groups: Mapping[str, Group]
    tallies: tuple[tuple[Tally, str | None], ...] = ()  # each for a group's members, or the design
    correlated: bool = False

    def __post_init__(self) -> None:
        for name, factor in self.space.factors.items():
            if factor.per not in (None, EXPERIMENT, *self.groups):
                hint = suggest(str(factor.per), [*self.groups, EXPERIMENT])
                raise InputError(
                    f"Factor {name} is set per '{factor.per}', which is no group. {hint}"
                )
            if factor.per and isinstance(factor, Range) and factor.min_gap:
                raise InputError(
                    f"Factor {name} is set per {factor.per}, so has no min_gap. Remove it."
                )

    def shapes(self, runs: int | None) -> list[Shape]:
        if self.groups:
            return shapes(self.groups, runs)
        if not runs:
            raise InputError(
                "How many runs? Give --runs, or `runs` in the study's [design] section."
            )
        together = self.correlated or self.space.gaps.any()
        size = check_unit(runs) if together else 1
        return [Shape(np.zeros((size, 0), int), runs // size)]

    def with_members(self, count: int) -> Self:
        """With so many members of the outermost group."""
        name, group = next(iter(self.groups.items()))
        if not is_nested(self.groups) or isinstance(group.runs, list | tuple):
            raise InputError(
                "Only members that are independent and of one size can vary in number."
            )
        return replace(self, groups={**self.groups, name: replace(group, count=count)})

    def arms(self, runs: int | None, usual: int) -> "Arms":
        """With the `usual` number of each shape, unless the group says how many."""
        found = self.shapes(runs)
        most = next((group.arms for group in self.groups.values()), None) or usual * len(found)
        if most < len(found):
            raise InputError(f"Members of {len(found)} sizes need as many arms. Allow more.")
        each = np.diff(np.linspace(0, most, len(found) + 1).round()).astype(int)
        own = [k for k, shape in enumerate(found) for _ in range(min(each[k], shape.units))]
        return Arms(self, found, np.array(own))

    def arms_of(self, table: np.ndarray) -> tuple["Arms", np.ndarray, np.ndarray, np.ndarray]:
        """A design's own arms, their runs and counts, and the row of those for each of its runs."""
        size, nested = len(self.space.factors), is_nested(self.groups)
        if not (self.groups or self.correlated or self.space.gaps.any()):
            table, nested = np.column_stack([table, np.arange(len(table))]), True
        plans, row_of = plans_of(table, size, nested), np.zeros(len(table), int)
        for plan, end in zip(plans, np.cumsum([len(plan.runs) for plan in plans]), strict=True):
            row_of[plan.rows] = np.arange(end - len(plan.runs), end)
        found = [Shape(plan.members[:, : len(self.groups)], len(plan.rows)) for plan in plans]
        runs, counts = np.vstack([plan.runs for plan in plans]), [shape.units for shape in found]
        return Arms(self, found, np.arange(len(found))), runs, np.array(counts), row_of

    def check_settings(self, table: np.ndarray, where: Callable[[int], str]) -> None:
        """Refuse a table in which a factor varies among runs that must share it."""
        for j, (name, factor) in enumerate(self.space.factors.items()):
            if factor.per:
                first, block = np.unique(self.blocks(factor.per, table), True, True)[1:]
                for i in np.flatnonzero(table[:, j] != table[first[block], j])[:1]:
                    raise InputError(
                        f"{where(i)}: {name} is set once for each {factor.per}, but differs from "
                        f"{where(first[block[i]])}. Correct it, or remove `per` from the factor."
                    )

    def blocks(self, per: str | None, table: np.ndarray) -> np.ndarray:
        """A number for each run, shared by those of one member, or of the whole experiment."""
        if per is None or per == EXPERIMENT:
            return np.arange(len(table)) * (per is None)
        return table[:, len(self.space.factors) + list(self.groups).index(per)].astype(int)

    def neighbours(self, table: np.ndarray) -> np.ndarray:
        """A number for each run, shared by those that must keep a gap from each other."""
        return np.unique(table[:, len(self.space.factors) :], return_inverse=True, axis=0)[
            1
        ].ravel()

    def breaches(self, table: np.ndarray, where: Callable[[int], str]) -> list[str]:
        """The limits that a user's design breaks, in words."""
        runs, together = table[:, : len(self.space.factors)], self.neighbours(table)
        found = self.space.uncoupled.breaches(runs, where)
        if crowding(self.space, runs, together):
            found.append(f"Some runs break {self.space.joint_limits}.")
        for tally, group in self.tallies:
            block = self.blocks(group or EXPERIMENT, table)
            members = np.split(np.argsort(block), np.flatnonzero(np.diff(np.sort(block))) + 1)
            broken = (i[0] for i in members if tally.shortfall(runs[i], np.ones((1, len(i)))))
            if (i := next(broken, None)) is not None:
                subject = f"The {group} at {where(i)}" if group else "The design"
                found.append(f"{subject} breaks the constraint {tally.text}.")
        return found


def crowding(space: Space, designs: np.ndarray, together: np.ndarray) -> np.ndarray:
    """For designs (..., runs, factors), the number of gaps that are too short."""
    total, same = np.zeros(designs.shape[:-2]), np.diff(np.sort(together)) == 0
    for j in np.flatnonzero(space.gaps):
        values = designs[..., j]
        order = np.lexsort([values, np.broadcast_to(together, values.shape)])
        steps = np.diff(np.take_along_axis(values, order, axis=-1))
        total += (same & (steps < space.gaps[j] * (1 - 10 * TOLERANCE))).sum(axis=-1)
    return total


@dataclass(frozen=True, eq=False)
class Arms:
    """The runs of all the arms are one array (rows, factors), and `counts` (arms,) their sizes."""

    layout: Layout
    shapes: list[Shape]
    shape_of: np.ndarray  # (arms,)

    @cached_property
    def arm_of(self) -> np.ndarray:
        sizes = [len(self.shapes[k].members) for k in self.shape_of]
        return np.repeat(np.arange(len(sizes)), sizes)

    @property
    def largest_unit(self) -> np.ndarray:
        return max((shape.members for shape in self.shapes), key=len)

    @cached_property
    def _members(self) -> np.ndarray:
        """A table of one unit in each arm, with zeros for its factors."""
        return self.table(np.zeros((len(self.arm_of), len(self.layout.space.factors))), None)

    def table(self, runs: np.ndarray, counts: np.ndarray | None) -> np.ndarray:
        """Members are numbered from 1. With `counts`, each one's runs are put in order."""
        parts, used = [], np.ones(len(self.layout.groups), int)
        for arm, k in enumerate(self.shape_of):
            members, own = self.shapes[k].members, runs[self.arm_of == arm]
            count, step = 1 if counts is None else counts[arm], members.max(axis=0) + 1
            if counts is not None:
                own = own[np.lexsort(np.hstack([members, own]).T[::-1])]
            numbers = used + members + step * np.arange(count)[:, None, None]
            parts.append(
                np.hstack([np.tile(own, (count, 1)), numbers.reshape(count * len(own), len(used))])
            )
            used = used + step * count
        return np.vstack(parts) if counts is None else self._as_listed(np.vstack(parts))

    def _as_listed(self, table: np.ndarray) -> np.ndarray:
        """Where a lone group lists unequal sizes, member k has the k-th of them."""
        sizes: Any = [group.runs for group in self.layout.groups.values()]
        if len(sizes) > 1 or len(self.shapes) == 1:
            return table
        member, numbers = table[:, -1].astype(int) - 1, np.zeros(len(sizes[0]))
        numbers[np.argsort(np.bincount(member), kind="stable")] = np.argsort(
            sizes[0], kind="stable"
        )
        table[:, -1] = 1 + numbers[member]
        return table[np.argsort(table[:, -1], kind="stable")]

    def even_counts(self) -> np.ndarray:
        counts = np.zeros(len(self.shape_of), int)
        for k, shape in enumerate(self.shapes):
            own = self.shape_of == k
            counts[own] = np.diff(np.linspace(0, shape.units, own.sum() + 1).round())
        return counts

    @cached_property
    def settings(self) -> list[tuple[int, np.ndarray]]:
        """Each value that can be chosen: its factor, and the rows that share it."""
        found = []
        for j, factor in enumerate(self.layout.space.factors.values()):
            block = self.layout.blocks(factor.per, self._members)
            found += [(j, block == number) for number in np.unique(block)]
        return found

    def tied_settings(self, runs: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """The same, but where distinct values are limited, equal ones move together."""
        tied = np.any([tally.tied for tally, _ in self.layout.tallies], axis=0) + 0 * runs[0]
        found = [(j, rows) for j, rows in self.settings if not tied[j]]
        return found + [
            (j, runs[:, j] == v)
            for j in np.flatnonzero(tied).tolist()
            for v in np.unique(runs[:, j])
        ]

    def cells(self, settings: list[tuple[int, np.ndarray]]) -> np.ndarray:
        """Indicators (settings, rows, factors) of those that can slide."""
        continuous = self.layout.space.continuous
        columns = np.eye(len(continuous), dtype=bool)
        return np.array([rows[:, None] & columns[j] for j, rows in settings if continuous[j]])

    def room(self, runs: np.ndarray, counts: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """(2, settings): how far each may slide down and up. Neighbours share what a gap leaves."""
        space, shares = self.layout.space, np.geomspace(1e-5, 1, 256)
        before, room = self.shortfall(runs, counts), np.zeros((2, len(cells)))
        for side, k in np.ndindex(room.shape):
            path = shares * ((space.low, space.high)[side] - runs)[cells[k]][0]
            options, twice = (runs + n * path[:, None, None] * cells[k] for n in (1, 2))
            free = self.shortfall(options.clip(space.low, space.high), counts) <= before
            free &= crowding(space, twice, self._neighbours) <= before
            for j in np.flatnonzero(space.gaps):  # nor may one run pass another
                order = np.lexsort([runs[:, j], self._neighbours])
                steps = np.diff(twice[:, order, j])[:, np.diff(self._neighbours[order]) == 0]
                free &= (steps >= 0).all(axis=1)
            room[side, k] = np.append(0, path)[np.append(free, False).argmin()]
        return room

    def random(self, pool: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        runs = rng.choice(pool, len(self.arm_of))
        for j, rows in self.settings:
            runs[rows, j] = runs[rows, j][0]
        return runs

    def mixed(self, runs: np.ndarray, others: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """With the settings of a few runs, or of one arm, taken from the others."""
        chosen = self.arm_of == rng.integers(len(self.shape_of))
        if len(self.shape_of) == 1 or rng.random() < 0.5:
            chosen = rng.permutation(len(runs)) <= rng.integers(1 + len(runs) // 4)
        runs = runs.copy()
        for j, rows in self.settings:
            runs[rows, j] = others[rows, j] if (rows & chosen).any() else runs[rows, j]
        return runs

    def roundings(self, runs: np.ndarray) -> Iterator[np.ndarray]:
        """With ever more digits. A time near zero may need significant ones of its own."""
        space = self.layout.space
        for digits, radius in product(range(2, 10), _NEAR):
            near = runs.copy()
            for j in np.flatnonzero(space.continuous):  # close values become one
                group = clusters(
                    space, np.where(np.arange(runs.shape[1]) == j, runs, runs[0]), radius
                )
                near[:, j] = (np.bincount(group, runs[:, j]) / np.bincount(group))[group]
            for at in (space.high + 0 * runs, near):
                places = digits - np.floor(np.log10(local_scale(space, at) + ~space.continuous))
                rounded = np.vectorize(round)(
                    near.astype(object), places.astype(int).astype(object)
                )
                yield np.where(space.continuous, rounded, runs).clip(space.low, space.high) + 0.0

    def moves(
        self, runs: np.ndarray, pool: np.ndarray, rng: np.random.Generator
    ) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
        """In random order, functions from the runs to others (options, rows, factors) near them."""
        space, limited = (
            self.layout.space,
            any(tally.tied.any() for tally, _ in self.layout.tallies),
        )
        settings = self.settings + (self.tied_settings(runs) if limited else [])
        of_run = np.array([factor.per is None for factor in space.factors.values()])
        whole = np.eye(len(runs) * bool(space.constraints and of_run.sum() > 1), dtype=bool)

        def one_value(j: int, rows: np.ndarray, runs: np.ndarray) -> np.ndarray:
            cells = rows[:, None] & (np.arange(runs.shape[1]) == j)
            return np.where(cells, self._values(j, runs, pool, rng)[:, None, None], runs)

        def one_run(row: np.ndarray, runs: np.ndarray) -> np.ndarray:
            """Under a constraint, no factor may be free to move alone."""
            options = np.vstack([rng.choice(pool, _SPREAD), rng.choice(runs, _COPIED)])
            return np.where(row[:, None] & of_run, options[:, None], runs)

        found = [partial(one_value, *own) for own in settings] + [
            partial(one_run, r) for r in whole
        ]
        return (found[i] for i in rng.permutation(len(found)))

    def _values(
        self, j: int, runs: np.ndarray, pool: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        space, factor = self.layout.space, list(self.layout.space.factors.values())[j]
        others = rng.permutation(np.unique(runs[:, j]))[:_COPIED]
        if isinstance(factor, Levels):
            return np.union1d(rng.permutation(factor.codes)[: 2 * _SPREAD], others)
        steps = (np.arange(_SPREAD // 2) + rng.random()) / (_SPREAD // 2)
        steps = 1e-3**steps if space.starts_near_zero[j] else steps
        beside = others + space.gaps[j] * rng.choice([-1, 1], len(others))
        spread = [
            *factor.spread(np.append(steps, [0, 0.5, 1])),
            *rng.choice(pool[:, j], _SPREAD // 2),
        ]
        return np.union1d(spread, beside.clip(factor.low, factor.high))

    @property
    def sizes_vary(self) -> bool:
        """Whether some units must share a plan, so that there is a choice of how many."""
        return sum(shape.units for shape in self.shapes) > len(self.shape_of) > 1

    def without_empty(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same design, with each empty arm given half of the largest: its rows, and counts."""
        counts, rows = counts.copy(), np.arange(len(self.arm_of))
        for arm in np.flatnonzero(counts == 0):
            largest = (counts * (self.shape_of == self.shape_of[arm])).argmax()
            rows[self.arm_of == arm], counts[arm] = (
                rows[self.arm_of == largest],
                counts[largest] // 2,
            )
            counts[largest] -= counts[arm]
        return rows, counts

    def transfers(self, counts: np.ndarray) -> np.ndarray:
        """(options, arms): with 1, 2, 4, ... or all of an arm's units given to another."""
        unit, found = np.eye(len(counts), dtype=int), [counts]
        for a, b in np.argwhere(self.shape_of[:, None] == self.shape_of):
            sizes = {counts[a], *(2**k for k in range(int(counts[a]).bit_length()))}
            found += [counts + size * (unit[b] - unit[a]) for size in sizes if a != b and size]
        return np.array(found)

    def shortfall(self, runs: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Zero where every limit is met. Either argument may have a first axis of options."""
        return sum(self.shortfalls(runs, counts).values(), np.zeros(()))

    def shortfalls(self, runs: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
        layout, space = self.layout, self.layout.space
        outside = ~space.allows(runs.reshape(-1, runs.shape[-1])).reshape(runs.shape[:-1])
        found = {"the constraints on each run": outside.sum(axis=-1) + 0.0 * counts[..., 0]}
        found[space.joint_limits] = crowding(space, runs, self._neighbours)
        for tally, group in layout.tallies:
            weights = self._sets[group] if group else counts[..., None, self.arm_of]
            found[tally.text] = found.get(tally.text, 0) + tally.shortfall(runs, weights)
        return found

    @cached_property
    def _neighbours(self) -> np.ndarray:
        return self.layout.neighbours(self._members) if self.layout.groups else self.arm_of

    @cached_property
    def _sets(self) -> dict[str, np.ndarray]:
        """For each group, indicators (members, rows)."""
        blocks = {name: self.layout.blocks(name, self._members) for name in self.layout.groups}
        return {name: np.unique(block)[:, None] == block for name, block in blocks.items()}

    def margins(self, start: np.ndarray) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """For runs that slide from `start`: what must stay at least zero, and what exactly zero."""
        space = self.layout.space
        counted = [one for tally, _ in self.layout.tallies for one in tally.conditions]
        signs = [np.where(one.holds(start), 1, -1) for one in counted]

        def of(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            above, equal = [np.zeros(0)], [np.zeros(0)]
            for j in np.flatnonzero(space.gaps):
                order = np.lexsort([start[:, j], self._neighbours])
                same = np.diff(self._neighbours[order]) == 0
                above.append(np.diff(runs[order, j])[same] / space.gaps[j] - 1)
            for constraint in space.constraints:
                margins = constraint.margins(runs)
                above.append(margins[:, ~constraint.equalities].ravel())
                equal.append(margins[:, constraint.equalities].ravel())
            for one, sign in zip(counted, signs, strict=True):
                margins = one.margins(runs)
                above.append(sign * np.where(one.equalities, -abs(margins), margins).min(axis=1))
            return np.concatenate(above), np.concatenate(equal)

        return of
