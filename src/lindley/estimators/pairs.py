"""The likelihood of simulated data sets under other draws, relative to the draw that made them."""

import copy
from collections.abc import Iterator

import jax
import numpy as np

from lindley.models.families import Binomial, Family
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array

_ROWS, _COLUMNS = 128, 512  # a tile stays in the cache


class Replicates:
    """Equal runs, gathered so that each is predicted once."""

    def __init__(self, runs: np.ndarray) -> None:
        self.runs, index, self.counts = np.unique(
            runs, return_inverse=True, return_counts=True, axis=0
        )
        self.order = np.argsort(index.ravel(), kind="stable")
        self.index = index.ravel()[self.order]
        self.none = len(self.runs) == len(runs)

    def spread(self, family: Family) -> Family:
        """From distinct runs to all runs, with equal ones side by side."""
        if self.none:
            return family
        return family.of(*(a[..., self.index] if a.shape[-1] > 1 else a for a in family.arrays))

    def total(self, values: np.ndarray) -> np.ndarray:
        """From all runs to sums over each distinct one."""
        if self.none:
            return values
        return np.add.reduceat(values, np.cumsum(self.counts) - self.counts, axis=-1)


def compact(array: np.ndarray) -> np.ndarray:
    """Shrink to length one each axis along which nothing changes. It spares most arithmetic."""
    for axis in range(array.ndim):
        before = (slice(None),) * axis
        first, last = array[*before, :1], array[*before, -1:]
        if not array.strides[axis] or ((first == last).all() and (array == first).all()):
            array = first
    return array


def factorises(family: Family) -> bool:
    """Whether the log-likelihood is an inner product, for all the draws (first axis) alike."""
    if isinstance(family, Binomial) and np.ptp(family.trials, axis=0).any():
        return False
    return family[:1].naturals(family[:1]) is not None


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...u,...u->...", a, b)


class DataSets:
    """Data (sets, runs) for each response, and predictions (sets, distinct runs) near to them.

    Equal runs are side by side. Any `weights` (runs,) say how often each value was observed.
    """

    def __init__(
        self,
        own: Observation,
        ys: list[np.ndarray],
        groups: Replicates,
        factored: list[bool],
        weights: list[np.ndarray] | None = None,
    ) -> None:
        self.own, self.ys, self.groups, self.factored = own, ys, groups, factored
        self.weights = weights
        self.counts = [self._total(k, np.ones(len(groups.index))) for k in range(len(own))]
        self.statistics = [self._statistics(k, f) if factored[k] else [] for k, f in enumerate(own)]
        everything = np.arange(len(self))
        self.levels = [self._level(k, f[:, None], everything) for k, f in enumerate(own)]

    def __len__(self) -> int:
        return len(self.ys[0])

    def _total(self, k: int, values: np.ndarray) -> np.ndarray:
        """Sums over the observations at each distinct run."""
        return self.groups.total(values if self.weights is None else values * self.weights[k])

    def _statistics(self, k: int, centre: Family) -> list[np.ndarray]:
        each = centre.statistics(self.ys[k], self.groups.spread(centre))
        return [self._total(k, statistic) for statistic in each]

    def _level(self, k: int, family: Family, rows: np.ndarray) -> np.ndarray:
        """The log-likelihood of response k, up to a constant for each data set."""
        if not self.factored[k]:
            each = self.groups.spread(family).log_prob(self.ys[k][rows, None])
            return each.sum(axis=-1) if self.weights is None else each @ self.weights[k]
        # Measured from each data set's own draw, nothing large cancels, whatever the signal.
        centre = family.of(*(a[rows, None] if len(a) > 1 else a[None] for a in self.own[k].arrays))
        naturals, offset = family.naturals(centre)  # type: ignore[misc]
        pairs = zip(naturals, self.statistics[k], strict=True)
        return _dot(offset, self.counts[k]) + sum(_dot(e, t[rows, None]) for e, t in pairs)

    def log_ratio(self, data: Observation, rows: np.ndarray) -> Array:
        """(rows, draws), from fields (rows, draws, distinct runs)."""
        return sum(self._ratio(k, family, rows) for k, family in enumerate(data))

    def _ratio(self, k: int, family: Family, rows: np.ndarray) -> np.ndarray:
        levels = self.levels[k]
        return self._level(k, family, rows) - (levels[rows] if len(levels) > 1 else levels)

    def scores(self, data: Observation, rows: np.ndarray) -> list[list[np.ndarray]]:
        """For each response and field, the slope of the log-likelihood (rows, distinct runs)."""
        return [
            [self._gathered(k, a, rows) for a in self.groups.spread(family).score(y[rows]).arrays]
            for k, (family, y) in enumerate(zip(data, self.ys, strict=True))
        ]

    def reliances(self, data: Observation, rows: np.ndarray) -> list[np.ndarray]:
        """For each response, how many observations each distinct run is worth."""
        each = (self.groups.spread(f).reliance(y[rows]) for f, y in zip(data, self.ys, strict=True))
        return [self._gathered(k, values, rows) for k, values in enumerate(each)]

    def _gathered(self, k: int, values: Array, rows: np.ndarray) -> np.ndarray:
        return self._total(k, np.broadcast_to(values, (len(rows), len(self.groups.index))))


class Pairs:
    """Weighted draws that every data set is held against: a matrix product, tile by tile."""

    def __init__(
        self, data: Observation, log_weights: np.ndarray, groups: Replicates, factored: list[bool]
    ) -> None:
        valid = np.isfinite(log_weights)
        for family in data:
            valid = valid & family.valid.all(axis=1)
        # Draws from beyond the prior may break the model. They weigh nothing.
        rows = np.where(valid, np.arange(len(valid)), valid.argmax())
        self.data = Observation(
            f.of(*(a[rows] if len(a) > 1 else a for a in f.arrays)) for f in data
        )
        self.log_weights, self.groups = np.where(valid, log_weights, -1e300), groups
        self.centres = {
            k: family.of(*(np.median(a[:255], axis=0, keepdims=True) for a in family.arrays))
            for k, family in enumerate(self.data)
            if factored[k]
        }
        naturals, offset = self._naturals(self.data, len(rows))
        self.used = naturals.any(axis=0)
        self.right = np.column_stack(
            [naturals[:, self.used], offset + self.log_weights, np.ones(len(rows))]
        )
        self.reach = np.median(abs(self.right[:255]), axis=0)

    def __len__(self) -> int:
        return len(self.right)

    def in_order(self, order: np.ndarray | slice) -> "Pairs":
        pairs = copy.copy(self)
        pairs.data = jax.tree.map(lambda a: a[order] if len(a) > 1 else a, self.data)
        pairs.log_weights, pairs.right = self.log_weights[order], self.right[order]
        return pairs

    def _naturals(self, data: Observation, count: int) -> tuple[np.ndarray, np.ndarray]:
        shape = (count, len(self.groups.counts))
        blocks, total = [np.zeros((count, 0))], np.zeros(count)
        for k, centre in self.centres.items():
            naturals, offset = data[k].naturals(centre)  # type: ignore[misc]
            blocks += [np.broadcast_to(natural, shape) for natural in naturals]
            total += np.broadcast_to(offset, shape) @ self.groups.counts
        return np.hstack(blocks), total

    def tiles(self, sets: DataSets) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """The log of each draw's weight times its likelihood ratio, for some rows and columns."""
        count = len(sets)
        each = [t for k, centre in self.centres.items() for t in sets._statistics(k, centre)]
        statistics = np.hstack([np.zeros((count, 0)), *each])
        naturals, offset = self._naturals(sets.own, count)
        own = _dot(statistics, naturals) + offset
        left = np.column_stack([statistics[:, self.used], np.ones(count), -own])
        # Where the product would cancel too many digits, each pair is taken alone.
        exact = (abs(left) @ self.reach).max() < 1e10
        alone = [k for k in range(len(self.data)) if k not in self.centres or not exact]
        height = max(2**16 // (_COLUMNS * len(self.groups.index)), 1) if alone else _ROWS
        for j in range(0, len(self), _COLUMNS):
            columns = slice(j, j + _COLUMNS)
            for i in range(0, count, height):
                rows = slice(i, i + height)
                tile = left[rows] @ self.right[columns].T if exact else self.log_weights[columns]
                for k in alone:
                    family = self.data[k]
                    part = family.of(
                        *(a[None, columns] if len(a) > 1 else a[None] for a in family.arrays)
                    )
                    tile = tile + sets._ratio(k, part, np.arange(count)[rows])
                yield rows, columns, np.broadcast_to(tile, (len(left[rows]), tile.shape[-1]))
