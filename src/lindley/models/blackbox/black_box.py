"""A model known only by its values. Traced code reads them, and their differences, from a table."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lindley.effort.models import PREDICTION
from lindley.factors import Factor
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array
from lindley.space.space import row_keys

_KEPT_NUMBERS = 2**25  # 270 MB
SHORTEST_STEP = 1e-6  # for forward differences of values that are good to about 12 digits


def recall(
    memory: dict[bytes, Any], rows: np.ndarray, compute: Callable[[list[int]], Iterable[Any]]
) -> list[Any]:
    """The value for each row. Those not in memory are computed together, from their indices."""
    keys = row_keys(rows).tolist()
    if new := {key: i for i, key in enumerate(keys) if key not in memory}:
        memory.update(zip(new, compute(list(new.values())), strict=True))
    return [memory[key] for key in keys]


@dataclass(frozen=True)
class Differences:
    """Forward differences: p + 1 calls, each a step towards the middle of the prior."""

    middle: np.ndarray
    spread: np.ndarray  # half of the central 68% of the prior; infinite for a guess
    signed: np.ndarray  # the parameter can take either sign
    fraction: float = SHORTEST_STEP  # of each parameter's scale

    @classmethod
    def of(cls, theta: np.ndarray) -> "Differences":
        low, middle, high = np.quantile(theta, [0.16, 0.5, 0.84], axis=0)
        spread = np.where(high > low, (high - low) / 2, np.inf)
        # A whole number may be used as an index, so a step from one goes up.
        middle = np.where((theta % 1 == 0).all(axis=0), np.inf, middle)
        return cls(middle, spread, theta.min(axis=0) * theta.max(axis=0) < 0)

    def scales(self, theta: np.ndarray) -> np.ndarray:
        """The prior's spread, or less for a parameter of one sign that is close to zero."""
        own = np.where(theta == 0, 1, abs(theta))
        bounded = np.where(self.signed, self.spread, np.clip(own, self.spread / 100, self.spread))
        return np.where(np.isfinite(self.spread), bounded, own)

    def steps(self, theta: np.ndarray) -> np.ndarray:
        """Exactly as floating point will take them."""
        size = np.maximum(self.fraction * self.scales(theta), 4 * np.spacing(abs(theta)))
        return (theta + np.where(theta > self.middle, -size, size)) - theta


class ValueTable(NamedTuple):
    runs: Array
    values: Array  # (runs, draws, rows, fields): the fields, then any slopes


class BlackBox(Model):
    """Subclasses give `values`."""

    dynamic = ("table",)
    differentiable = traceable = False
    table: ValueTable | None = None
    differences: Differences
    tree: Any  # the structure of the data
    varying: tuple[bool, ...]  # `varies`, field by field

    def __init__(
        self, factors: Mapping[str, Factor], unknown: Iterable[str], known: Mapping[str, float]
    ) -> None:
        super().__init__(factors, unknown, known)
        self._columns: dict[tuple[bytes, bool], dict[bytes, np.ndarray]] = {}
        self._kept = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_columns": {}, "_kept": 0}

    @property
    def form(self) -> Hashable:
        return self.tree, self.varying

    @property
    def varies(self) -> Observation:
        return self.tree.unflatten(self.varying)

    def values(self, theta: np.ndarray, runs: np.ndarray, excused: bool = False) -> np.ndarray:
        """(draws, runs, fields). If `excused`, a failure gives NaN and no error."""
        raise NotImplementedError

    def data(self, values: Array) -> Observation:
        return self.tree.unflatten([values[..., f] for f in range(values.shape[-1])])

    def compute(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        return self.data(self.values(np.asarray(theta), np.asarray(runs)))

    def attempt(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        return self.data(self.values(theta, runs, excused=True))

    def _rows(self, theta: np.ndarray, runs: np.ndarray, slopes: bool) -> np.ndarray:
        rows, steps = [self.values(theta, runs)], self.differences.steps(theta)
        for j, unit in enumerate(np.eye(theta.shape[1]) if slopes else ()):
            moved = self.values(theta + steps * unit, runs, excused=True)
            rows.append((moved - rows[0]) / steps[:, j, None, None])
        self._kept += len(rows) * rows[0].size
        return np.ascontiguousarray(np.stack(rows, axis=2).swapaxes(0, 1))

    def tabulate(self, theta: np.ndarray, runs: np.ndarray, slopes: bool) -> ValueTable:
        """A search asks for the same runs again and again, so their columns are kept."""
        if self._kept > _KEPT_NUMBERS:
            self._columns, self._kept = {}, 0
        runs, kept = np.asarray(runs), self._columns.setdefault((theta.tobytes(), slopes), {})
        columns = recall(kept, runs, lambda new: self._rows(theta, runs[new], slopes))
        return ValueTable(runs, np.array(columns))

    def reading(self, table: ValueTable) -> Model:
        return self.replace(table=table, cost=PREDICTION)

    def _read(self, runs: Array) -> Array:
        """(rows, draws, runs, fields)"""
        assert self.table is not None, "traced code must read a table"
        index = (runs[:, None] == self.table.runs).all(axis=2).argmax(axis=1)
        return self.table.values[index].transpose(2, 1, 0, 3)

    def predict(self, theta: Array, runs: Array) -> Observation:
        return self.data(self._read(runs)[0])

    def slopes(self, theta: Array, runs: Array) -> tuple[Observation, Observation]:
        rows = self._read(runs)
        return self.data(rows[0]), self.data(rows[1:])
