"""A model known only by its values. Traced code reads them, and their differences, from a table."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array
from lindley.space.space import row_keys

_KEPT_NUMBERS = 2**25


@dataclass(frozen=True)
class Nudges:
    """Forward differences: p + 1 calls, each a step towards the middle of the prior."""

    middle: np.ndarray
    spread: np.ndarray  # infinite for a guess
    signed: np.ndarray  # the parameter can take either sign
    fraction: float = 1e-6

    @classmethod
    def of(cls, theta: np.ndarray) -> "Nudges":
        low, middle, high = np.quantile(theta, [0.16, 0.5, 0.84], axis=0)
        spread = np.where(high > low, (high - low) / 2, np.inf)
        # A whole number may be used as an index, so a step from one goes up.
        middle = np.where((theta % 1 == 0).all(axis=0), np.inf, middle)
        return cls(middle, spread, theta.min(axis=0) * theta.max(axis=0) < 0)

    def scales(self, theta: np.ndarray) -> np.ndarray:
        own = np.where(theta == 0, 1, abs(theta))
        bounded = np.where(self.signed, self.spread, np.clip(own, self.spread / 100, self.spread))
        return np.where(np.isfinite(self.spread), bounded, own)

    def steps(self, theta: np.ndarray) -> np.ndarray:
        size = np.maximum(self.fraction * self.scales(theta), 4 * np.spacing(abs(theta)))
        return (theta + np.where(theta > self.middle, -size, size)) - theta


class Table(NamedTuple):
    runs: Array
    values: Array  # (runs, draws, rows, fields): the fields, then any slopes


class BlackBox(Model):
    """Subclasses give `values`."""

    differentiable = traceable = False
    table: Table | None = None
    nudges: Nudges
    tree: Any  # the structure of the data

    def __init__(self, *names: Any) -> None:
        super().__init__(*names)
        self._columns: dict[tuple[bytes, bool], dict[bytes, np.ndarray]] = {}
        self._kept = 0

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_columns": {}, "_kept": 0}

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
        rows, steps = [self.values(theta, runs)], self.nudges.steps(theta)
        for j, unit in enumerate(np.eye(theta.shape[1]) if slopes else ()):
            moved = self.values(theta + steps * unit, runs, excused=True)
            rows.append((moved - rows[0]) / steps[:, j, None, None])
        return np.stack(rows, axis=2).swapaxes(0, 1)

    def tabulate(self, theta: np.ndarray, runs: np.ndarray, slopes: bool) -> Table:
        """A search asks for the same runs again and again, so their columns are kept."""
        if self._kept > _KEPT_NUMBERS:
            self._columns, self._kept = {}, 0
        runs = np.asarray(runs)
        columns = self._columns.setdefault((theta.tobytes(), slopes), {})
        keys = row_keys(runs).tolist()
        if wanted := {key: i for i, key in enumerate(keys) if key not in columns}:
            found = self._rows(theta, runs[list(wanted.values())], slopes)
            columns.update(zip(wanted, np.ascontiguousarray(found), strict=True))
            self._kept += found.size
        return Table(runs, np.array([columns[key] for key in keys]))

    def reading(self, table: Table) -> Model:
        model = copy.copy(self)
        model.table, model.cost = table, Model.cost
        return model

    def predict(self, theta: Array, runs: Array) -> Observation:
        assert self.table is not None, "traced code must read a table"
        index = (runs[:, None] == self.table.runs).all(axis=2).argmax(axis=1)
        rows = self.table.values[index].swapaxes(0, 1)
        values = rows[:, :, 0]
        if rows.shape[2] > 1:
            values = _sloping(values, rows[:, :, 1:], theta)
        return self.data(values)

    def slopes(self, theta: Array, runs: Array) -> tuple[Observation, Observation]:
        return self.forward_slopes(theta, runs)


@jax.custom_jvp
def _sloping(values: Array, slopes: Array, theta: Array) -> Array:
    """The values, with these derivatives by theta."""
    return values


@_sloping.defjvp
def _(at: tuple[Array, ...], by: tuple[Array, ...]) -> tuple[Array, Array]:
    return at[0], jnp.einsum("dnpf,dp->dnf", at[1], by[2])


def distances(data: Observation, change: Observation) -> np.ndarray:
    """The size of a small change in the fields, in standard deviations of the noise."""
    rows = [r for own, d in zip(data, change, strict=True) for r in own.whiten(d).values()]
    return np.sqrt(sum(row**2 for row in rows))
