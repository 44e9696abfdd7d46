"""Tabu search where the information is one matrix: every move is scored at once, in closed form."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lindley.control import Control
from lindley.criteria.fisher.kernel import Information
from lindley.criteria.fisher.measures import Determinant, Variance
from lindley.criteria.objective import Kernel
from lindley.factors import Levels
from lindley.search.tabu import tabu_exchange
from lindley.space.space import Space, row_keys


class _Design:
    """The information of the rows `used`, and what a change of one row would do to it."""

    def __init__(self, kernel: Information, used: np.ndarray) -> None:
        # A firmer ridge than the kernel's lets single precision climb out of a singular start.
        self.base = np.asarray(kernel.base)[0] + 1e-4 * np.eye(used.shape[1])
        self.focus = None if kernel.focus is None else np.asarray(kernel.focus)[0]
        self.used = used
        self._update()

    def _update(self) -> None:
        lower = np.linalg.cholesky(self.base + self.used.T @ self.used)
        self.whiten = np.linalg.inv(lower)
        if self.focus is None:
            self.value = 2 * np.log(lower.diagonal()).sum()
        else:
            self.reach = self.focus @ self.whiten.T
            self.value = -np.log((self.reach**2).sum())

    def _products(self, used: np.ndarray, offered: np.ndarray) -> tuple[np.ndarray, ...]:
        """Of columns: the used with themselves, the offered with themselves, and across."""
        raise NotImplementedError

    def _gains(self, columns: np.ndarray) -> np.ndarray:
        whiten = self.whiten.astype(np.float32)
        used, offered = whiten @ self.used.T.astype(np.float32), whiten @ columns
        out, into, across = self._products(used, offered)
        ratio = across**2 + (1 - out) * (1 + into)  # of the determinants
        if self.focus is not None:
            reach = (self.reach / np.linalg.norm(self.reach)).astype(np.float32)
            a, b, ab = self._products(reach @ used, reach @ offered)
            saved = ((1 - out) * b + 2 * across * ab - (1 + into) * a) / ratio
            ratio = np.where((ratio > 1e-4) & (saved < 1), 1 / (1 - saved), 0)
        return np.log(np.maximum(ratio, 0, out=ratio), out=ratio)


def _squares(columns: np.ndarray) -> np.ndarray:
    return np.einsum("pj,pj->j", columns, columns)


class _Swaps(_Design):
    """Each run holds one of the candidates. Candidate j may be chosen `room[j]` times."""

    def __init__(
        self, kernel: Information, rows: np.ndarray, chosen: np.ndarray, room: np.ndarray
    ) -> None:
        super().__init__(kernel, rows[chosen])
        self.rows, self.chosen, self.room = rows, chosen.copy(), room
        self.columns = np.ascontiguousarray(rows.T, np.float32)

    def _products(self, used: np.ndarray, offered: np.ndarray) -> tuple[np.ndarray, ...]:
        return _squares(used)[:, None], _squares(offered), used.T @ offered

    def gains(self) -> np.ndarray:
        gains = self._gains(self.columns)
        if np.isfinite(self.room[0]):
            gains[:, np.bincount(self.chosen, minlength=len(self.room)) >= self.room] = -np.inf
        return gains

    def swap(self, i: int, j: int) -> None:
        self.chosen[i], self.used[i] = j, self.rows[j]
        self._update()


class _Steps(_Design):
    """Each factor of each run holds one of its `levels` (factors, most), which NaNs pad."""

    def __init__(
        self, kernel: Information, space: Space, levels: np.ndarray, design: np.ndarray
    ) -> None:
        self.kernel, self.space, self.levels = kernel, space, levels
        self.chosen = np.nanargmin(abs(design[..., None] - levels), axis=2).ravel()
        super().__init__(kernel, kernel.rows(self.runs(self.chosen))[0, :, 0])
        self.columns = np.zeros((self.used.shape[1], len(design), levels.size), np.float32)
        self.barred = np.zeros((len(design), levels.size), bool)
        for i in range(len(design)):
            self._offer(i)

    def runs(self, chosen: np.ndarray) -> np.ndarray:
        count = len(self.levels)
        return self.levels[np.arange(count), chosen.reshape(-1, count)]

    def _offer(self, i: int) -> None:
        run = self.runs(self.chosen)[i]
        moved = np.where(np.eye(len(run), dtype=bool)[:, None], self.levels[..., None], run)
        moved = moved.reshape(-1, len(run))
        self.barred[i] = ~self.space.allows(moved)
        rows = self.kernel.rows(np.vstack([run, np.where(self.barred[i, :, None], run, moved)]))
        self.used[i], self.columns[:, i] = rows[0, 0, 0], rows[0, 1:, 0].T

    def _products(self, used: np.ndarray, offered: np.ndarray) -> tuple[np.ndarray, ...]:
        across = np.einsum("pi,pij->ij", used, offered.reshape(len(used), *self.barred.shape))
        return _squares(used)[:, None], _squares(offered).reshape(across.shape), across

    def gains(self) -> np.ndarray:
        gains = self._gains(self.columns.reshape(len(self.columns), -1))
        return np.where(self.barred, -np.inf, gains).reshape(len(self.chosen), -1)

    def swap(self, i: int, j: int) -> None:
        self.chosen[i] = j
        self._offer(i // len(self.levels))
        self._update()


@dataclass(frozen=True)
class Tabu:
    """Swaps whole runs with a pool that covers the space, and otherwise moves single factors."""

    kernel: Information
    space: Space
    pool: np.ndarray
    effort: float

    @classmethod
    def of(cls, kernel: Kernel, space: Space, pool: np.ndarray, effort: float) -> "Tabu | None":
        """The closed forms need one draw, one row of information for a run, and D or a variance."""
        if not isinstance(kernel, Information) or len(kernel.theta) > 1:
            return None
        whole = isinstance(kernel.measure, Determinant) and kernel.focus is None
        if space.gaps.any() or space.budget or not (whole or isinstance(kernel.measure, Variance)):
            return None
        kernel = replace(kernel, theta=np.asarray(kernel.theta), basis=np.asarray(kernel.basis))
        return cls(kernel, space, pool, effort) if kernel.rows(pool[:1]).shape[2] == 1 else None

    def improve(
        self, design: np.ndarray, rng: np.random.Generator, control: Control
    ) -> tuple[np.ndarray, float]:
        """A better design than this one from the pool, and the seconds that it took."""
        space, size = self.space, self.kernel.theta.shape[1]
        few = len(self.pool) <= 8192 and len(design) * len(self.pool) < 1e6
        free = not (space.constraints or space.coupled) and space.candidates is None
        grid = np.isfinite(self._levels).sum(axis=1).prod(dtype=float)
        step = 4e-4 + len(design) * self._levels.size * size * (size + 30) * 3e-11
        affordable = step * design.size < 3 * self.effort
        if free and affordable and (not few or grid > len(self.pool)):
            steps = _Steps(self.kernel, space, self._levels, design)
            patience = min(2 * design.size, int(self.effort / step / 6))
            most = 4 * patience + design.size
            chosen, _ = tabu_exchange(steps, rng, control, patience, most, shared=False)
            return steps.runs(chosen), (2 * patience + design.size / 2) * step
        if not few:
            return design, 0.0
        keys = row_keys(self.pool)
        order = np.argsort(keys)
        chosen = order[np.searchsorted(keys[order], row_keys(design))]
        made = (keys[:, None] == row_keys(space.taken)).sum(axis=1)
        swaps = _Swaps(self.kernel, self._rows, chosen, (space.max_replicates or np.inf) - made)
        step = 6e-5 + len(self.pool) * (len(design) + size) * 1.3e-9
        patience = min(5 * len(design), int(self.effort / step / 12))
        chosen, _ = tabu_exchange(swaps, rng, control, patience, 4 * patience + len(design))
        return self.pool[chosen], 2 * patience * step

    @cached_property
    def _rows(self) -> np.ndarray:
        return self.kernel.rows(self.pool)[0, :, 0]

    @cached_property
    def _levels(self) -> np.ndarray:
        """A range offers its ends and its middle; gradient steps do the rest."""
        each = [
            factor.codes if isinstance(factor, Levels) else np.linspace(factor.low, factor.high, 3)
            for factor in self.space.factors.values()
        ]
        most = max(map(len, each))
        return np.array([np.pad(own, (0, most - len(own)), constant_values=np.nan) for own in each])
