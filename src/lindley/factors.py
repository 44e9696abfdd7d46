"""What the experimenter sets in each run. A design is an array (runs, factors) of floats."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from lindley.errors import InputError, suggest
from lindley.numerics.arrays import Array


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


@dataclass(frozen=True)
class Range:
    """Any value from `low` to `high`. Any two runs differ in it by at least `min_gap`."""

    low: float
    high: float
    min_gap: float = 0.0
    unit: str = ""
    per: str | None = None  # a group, or "experiment": all its runs then share one value

    def __post_init__(self) -> None:
        if not (is_number(self.low) and is_number(self.high) and self.low < self.high):
            raise InputError(
                f"A range needs two finite numbers, the lower first, not [{self.low}, {self.high}]."
            )
        if not (is_number(self.min_gap) and self.min_gap >= 0):
            raise InputError(f"min_gap must be zero or more, not {self.min_gap}.")

    def spread(self, uniforms: np.ndarray) -> np.ndarray:
        return np.clip(self.low + uniforms * (self.high - self.low), self.low, self.high)


@dataclass(frozen=True, init=False)
class Levels:
    """One of a list of numbers, or of names. A design holds a name as its position in the list."""

    levels: tuple[Any, ...]
    unit: str
    per: str | None

    def __init__(
        self, levels: Iterable[float] | Iterable[str], unit: str = "", per: str | None = None
    ) -> None:
        values = () if isinstance(levels, str) or not np.iterable(levels) else tuple(levels)
        if not values or not (
            all(map(is_number, values)) or all(isinstance(value, str) for value in values)
        ):
            raise InputError(f"Levels must be a list of numbers or a list of names, not {levels}.")
        if len(set(values)) < len(values):
            raise InputError(f"The levels {list(values)} have a repeat. List each once.")
        vars(self).update(levels=values, unit=unit, per=per)

    @property
    def codes(self) -> np.ndarray:
        return (
            np.arange(len(self.levels), dtype=float)
            if names_of(self)
            else np.sort(np.array(self.levels, float))
        )

    @property
    def low(self) -> float:
        return self.codes[0]

    @property
    def high(self) -> float:
        return self.codes[-1]

    def spread(self, uniforms: np.ndarray) -> np.ndarray:
        count = len(self.levels)
        return self.codes[np.clip((uniforms * count).astype(int), 0, count - 1)]


Factor = Range | Levels


def names_of(factor: Factor) -> tuple[str, ...] | None:
    """The levels of a categorical factor; None for a numeric one."""
    categorical = isinstance(factor, Levels) and isinstance(factor.levels[0], str)
    return factor.levels if isinstance(factor, Levels) and categorical else None


class Category:
    """A categorical factor as a model sees it: it can only be compared with one of its levels."""

    __array_ufunc__ = None

    def __init__(self, name: str, levels: tuple[str, ...], index: Array) -> None:
        self.name, self.levels, self.index = name, levels, index

    def __eq__(self, level: object) -> Array:
        if not isinstance(level, str) or level not in self.levels:
            raise InputError(
                f"'{level}' is not a level of {self.name}. {suggest(str(level), self.levels)}"
            )
        return self.index == self.levels.index(level)

    def __ne__(self, level: object) -> Array:
        return ~(self == level)


def settings(factors: Mapping[str, Factor], columns: Iterable[Array]) -> dict[str, Any]:
    """The factors by name, as models and constraints see them."""
    return {
        name: Category(name, levels, column) if (levels := names_of(factor)) else column
        for (name, factor), column in zip(factors.items(), columns, strict=True)
    }


def decode(factors: Mapping[str, Factor], run: Iterable[float]) -> dict[str, float | str]:
    """One run as the user writes it."""
    return {
        name: levels[int(value)] if (levels := names_of(factor)) else float(value) + 0.0
        for (name, factor), value in zip(factors.items(), run, strict=True)
    }


def describe(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} = {value if isinstance(value, str) else format(value, '.6g')}"
        for name, value in values.items()
    )
