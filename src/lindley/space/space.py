"""The designs that are allowed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lindley.errors import InputError
from lindley.factors import Factor, Levels, decode, describe, names_of
from lindley.files.reading import Columns, read_columns
from lindley.files.sheets import Source, unmasked
from lindley.space.constraints import TOLERANCE, Constraint, RunFunction
from lindley.space.groups import Group


class Marks(NamedTuple):
    """Points across the narrow features of the model along one factor, in order."""

    at: np.ndarray
    scales: np.ndarray  # about the width of the feature at each


@dataclass(frozen=True, eq=False)
class Space:
    """Bounds, levels, constraints and candidates limit each run; the rest limit them together."""

    factors: Mapping[str, Factor]
    taken: np.ndarray  # runs already made, which count towards gaps and replicates
    constraints: tuple[Constraint, ...] = ()
    candidates: np.ndarray | None = None
    max_replicates: int | None = None
    cost: RunFunction | None = None
    budget: float | None = None
    # What a survey of the model has found, by the factor's position.
    marks: Mapping[int, Marks] = field(default_factory=dict)
    holes: tuple[tuple[int, float], ...] = ()  # lone values at which the model is undefined

    @cached_property
    def low(self) -> np.ndarray:
        return np.array([factor.low for factor in self.factors.values()], float)

    @cached_property
    def high(self) -> np.ndarray:
        return np.array([factor.high for factor in self.factors.values()], float)

    @cached_property
    def width(self) -> np.ndarray:
        """Of each range; one for a factor with a single level, so that it can divide."""
        return np.where(self.high > self.low, self.high - self.low, 1)

    @cached_property
    def starts_near_zero(self) -> np.ndarray:
        """The factors that look like times or doses, which often matter on a log scale."""
        return (self.low >= 0) & (self.low < 0.1 * self.high)

    @cached_property
    def gaps(self) -> np.ndarray:
        return np.array([getattr(factor, "min_gap", 0) for factor in self.factors.values()], float)

    @cached_property
    def continuous(self) -> np.ndarray:
        """The factors along which a run can slide."""
        free = self.candidates is None
        return np.array([free and not isinstance(f, Levels) for f in self.factors.values()])

    @property
    def slides(self) -> bool:
        return bool(self.continuous.any())

    @property
    def priced(self) -> bool:
        """Whether moving a run can break the budget."""
        return bool(self.cost and self.budget)

    @property
    def coupled(self) -> bool:
        """Whether one run can rule out another."""
        return bool(self.gaps.any() or self.max_replicates or self.budget is not None)

    @property
    def uncoupled(self) -> "Space":
        """With only the limits on each run by itself."""
        factors = {
            name: f if isinstance(f, Levels) else replace(f, min_gap=0)
            for name, f in self.factors.items()
        }
        return replace(self, factors=factors, max_replicates=None, budget=None)

    def allows(self, runs: np.ndarray) -> np.ndarray:
        """For each run, whether it is within the bounds and meets the constraints."""
        inside = ((runs >= self.low) & (runs <= self.high)).all(axis=1)
        for j, value in self.holes:
            inside &= runs[:, j] != value
        return np.all(
            [inside, *(constraint.holds(runs) for constraint in self.constraints)], axis=0
        )

    def costs(self, runs: np.ndarray) -> np.ndarray:
        costs = self.cost(runs) if self.cost else np.ones(len(runs))
        for i in np.flatnonzero(~(costs > 0))[:1]:
            raise InputError(
                f"The cost of a run must be positive, but is {costs[i]:g} at "
                f"{describe(decode(self.factors, runs[i]))}. Add a fixed part to it."
            )
        return costs

    def fits(self, others: np.ndarray, options: np.ndarray, reserve: float = 0) -> np.ndarray:
        """For each option, whether it can join `others` and leave `reserve` of the budget."""
        fit = np.ones(len(options), bool)
        if self.budget is not None:
            left = self.budget * (1 + TOLERANCE) - self.costs(others).sum() - reserve
            fit &= self.costs(options) <= left
        others = np.concatenate([self.taken, others])
        for j in np.flatnonzero(self.gaps):
            near = np.concatenate([[-np.inf], np.sort(others[:, j]), [np.inf]])
            after = np.searchsorted(near, options[:, j])
            room = np.minimum(near[after] - options[:, j], options[:, j] - near[after - 1])
            rounding = 4 * np.spacing(max(abs(self.low[j]), abs(self.high[j])))
            fit &= room >= self.gaps[j] * (1 - TOLERANCE) - rounding
        if self.max_replicates:
            rows, counts = np.unique(row_keys(others), return_counts=True)
            fit &= ~np.isin(row_keys(options), rows[counts >= self.max_replicates])
        return fit

    def accepts(self, others: np.ndarray, options: np.ndarray, reserve: float = 0) -> np.ndarray:
        """For each option, whether it is allowed and also fits."""
        allowed = self.allows(options)
        return allowed & self.fits(others, options, reserve) if self.coupled else allowed

    def admits(self, design: np.ndarray) -> bool:
        """Whether the design as a whole meets every limit."""
        return bool(self.allows(design).all()) and self.clash(design) is None

    def clash(self, design: np.ndarray) -> int | None:
        """The first run that the runs before it rule out."""
        runs = range(len(design) if self.coupled else 0)
        return next((i for i in runs if not self.fits(design[:i], design[i : i + 1])[0]), None)

    def breaches(self, design: np.ndarray, where: Callable[[int], str]) -> list[str]:
        """The limits that a user's design breaks, in words."""
        found = [
            f"{where(i)} breaks the constraint {constraint.text}."
            for constraint in self.constraints
            for i in np.flatnonzero(~constraint.holds(design, 1e-6))[:1]
        ]
        if self.candidates is not None:
            strangers = np.flatnonzero(~np.isin(row_keys(design), row_keys(self.candidates)))
            found += [f"{where(i)} is not among the candidates." for i in strangers[:1]]
        if (i := self.clash(design)) is not None:
            found.append(f"{where(i)} breaks {self.joint_limits}.")
        return found

    @property
    def joint_limits(self) -> str:
        limits = [
            f"min_gap = {gap:g} in {n}"
            for n, gap in zip(self.factors, self.gaps, strict=True)
            if gap
        ]
        limits += [f"max_replicates = {self.max_replicates}"] if self.max_replicates else []
        if limits and len(self.taken):
            limits[-1] += " (earlier runs count)"
        limits += [f"budget = {self.budget:g}"] if self.budget is not None else []
        return " or ".join(limits)


def row_keys(runs: np.ndarray) -> np.ndarray:
    """One comparable item for each row."""
    rows = np.ascontiguousarray(runs + 0.0)
    return rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()


def first_of_each(keys: np.ndarray) -> np.ndarray:
    """The index at which each distinct key first occurs, in the keys' sorted order."""
    return np.unique(keys, return_index=True)[1]


def read_runs(
    factors: Mapping[str, Factor],
    source: Source,
    inside: bool = True,
    optional: tuple[str, ...] = (),
    responses: tuple[str, ...] = (),
    groups: Mapping[str, Group] | None = None,
) -> tuple[np.ndarray, Columns]:
    """A user's table of runs, with any further columns. Responses may have gaps.

    With `inside`, the runs must be within the ranges and on the levels. Each run ends with its
    member of each of the `groups`, numbered from 1 throughout the table.
    """
    names = [*factors, *(groups := groups or {})]
    listed = isinstance(source, list | tuple) and not any(isinstance(r, Mapping) for r in source)
    if listed or (hasattr(source, "__array__") and not hasattr(source, "columns")):
        cells = np.array(source if listed else np.asarray(unmasked(source)), object)
        cells = cells[:, None] if cells.ndim == 1 and len(names) == 1 else cells
        if cells.ndim != 2 or cells.shape[1] != len(names):
            raise InputError(f"Give a row for each run, with a value for: {', '.join(names)}.")
        source = dict(zip(names, cells.T.tolist(), strict=True))
    wanted = {name: names_of(factor) for name, factor in factors.items()}
    wanted |= dict.fromkeys([*groups, *responses])
    extra = dict.fromkeys(name for name in optional if name not in wanted)
    columns = read_columns(source, wanted, extra, missing_ok=responses, labelled=groups)
    runs = np.column_stack([columns.values.pop(name) for name in factors])
    for (name, factor), column in zip(factors.items(), runs.T, strict=True):
        if isinstance(factor, Levels):
            codes = factor.codes
            nearest = codes[np.searchsorted((codes[1:] + codes[:-1]) / 2, column)]
            allowed = f"one of its levels ({', '.join(f'{code:g}' for code in codes[:12])})"
        else:
            nearest = np.clip(column, factor.low, factor.high)
            allowed = f"within its range, {factor.low:g} to {factor.high:g}"
        close = abs(column - nearest) <= 1e-9 * (factor.high - factor.low)
        for i in np.flatnonzero(inside & ~close)[:1]:
            raise InputError(
                f"{columns.where(i)}: {name} = {column[i]:g} is not {allowed}. "
                "Correct the run, or widen the factor in the study."
            )
        column[close] = nearest[close]
    members: dict[str, np.ndarray] = {}
    for name, group in groups.items():  # each subject may have an occasion 1 of its own
        pairs = np.column_stack(
            [members.get(str(group.within), 0 * runs[:, 0]), columns.values[name]]
        )
        members[name] = 1 + np.unique(pairs, return_inverse=True, axis=0)[1].ravel()
    return np.column_stack([runs, *members.values()]), columns
