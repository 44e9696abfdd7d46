"""Tabu search for an objective whose exchanges are in closed form, so that all are scored at once.

It walks by Fedorov's exchange of whole runs, where a small pool covers the space, and otherwise by
coordinate exchange (Meyer and Nachtsheim 1995).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lindley.control import Control
from lindley.criteria.objective import ClosedForm
from lindley.effort.search import coordinate_exchange_seconds, point_exchange_seconds
from lindley.search.tabu import tabu_exchange
from lindley.space.moves import coordinate_levels, one_factor_changed, uses_left
from lindley.space.space import Space, row_keys

_MOST_CANDIDATES, _MOST_SWAPS = 8192, 1e6  # beyond these, a table of swaps outgrows the cache


class _Runs:
    """Each run holds one of the candidates. Candidate j may be chosen `uses[j]` times."""

    def __init__(
        self, form: ClosedForm, vectors: np.ndarray, chosen: np.ndarray, uses: np.ndarray
    ) -> None:
        self.form, self.vectors, self.chosen, self.uses = form, vectors, chosen.copy(), uses
        self.offered = np.ascontiguousarray(vectors.T, np.float32)
        self.swap(0, chosen[0])

    def gains(self) -> np.ndarray:
        gains = self.exchanges.gains(self.offered)
        if np.isfinite(self.uses[0]):
            gains[:, np.bincount(self.chosen, minlength=len(self.uses)) >= self.uses] = -np.inf
        return gains

    def swap(self, i: int, j: int) -> None:
        self.chosen[i] = j
        self.exchanges = self.form.exchanges(self.vectors[self.chosen])
        self.value = self.exchanges.value


class _Coordinates:
    """Each factor of each run holds one of its `levels`."""

    def __init__(
        self, form: ClosedForm, space: Space, levels: np.ndarray, design: np.ndarray
    ) -> None:
        self.form, self.space, self.levels = form, space, levels
        self.chosen = np.nanargmin(abs(design[..., None] - levels), axis=2).ravel()
        self.used = form.vectors(self.runs(self.chosen))
        self.offered = np.zeros((self.used.shape[1], len(design), levels.size), np.float32)
        self.barred = np.zeros((len(design), levels.size), bool)
        for i in range(len(design)):
            self._offer(i)
        self.swap(0, self.chosen[0])

    def runs(self, chosen: np.ndarray) -> np.ndarray:
        count = len(self.levels)
        return self.levels[np.arange(count), chosen.reshape(-1, count)]

    def _offer(self, i: int) -> None:
        run = self.runs(self.chosen)[i]
        moved = one_factor_changed(run, self.levels.T).swapaxes(0, 1).reshape(-1, len(run))
        self.barred[i] = ~self.space.allows(moved)
        vectors = self.form.vectors(np.vstack([run, np.where(self.barred[i, :, None], run, moved)]))
        self.used[i], self.offered[:, i] = vectors[0], vectors[1:].T

    def gains(self) -> np.ndarray:
        gains = np.where(self.barred, -np.inf, self.exchanges.gains(self.offered))
        return gains.reshape(len(self.chosen), -1)

    def swap(self, i: int, j: int) -> None:
        self.chosen[i] = j
        self._offer(i // len(self.levels))
        self.exchanges = self.form.exchanges(self.used)
        self.value = self.exchanges.value


@dataclass(frozen=True)
class Tabu:
    """A walk takes about twice its patience, which is set so that `effort` buys several walks."""

    form: ClosedForm
    space: Space
    pool: np.ndarray
    effort: float

    def improve(
        self, design: np.ndarray, rng: np.random.Generator, control: Control
    ) -> tuple[np.ndarray, float]:
        """A better design than this one from the pool, and the seconds that it took."""
        runs, size = self.form.vectors(design).shape
        small = len(self.pool) <= _MOST_CANDIDATES and runs * len(self.pool) < _MOST_SWAPS
        if (levels := coordinate_levels(self.space)) is not None:
            covered = small and np.isfinite(levels).sum(axis=1).prod(dtype=float) <= len(self.pool)
            step = coordinate_exchange_seconds(size, runs * levels.size)
            if not covered and step * design.size < 3 * self.effort:
                state = _Coordinates(self.form, self.space, levels, design)
                patience = min(2 * design.size, int(self.effort / step / 6))
                chosen, _ = tabu_exchange(state, rng, control, patience, shared=False)
                return state.runs(chosen), (2 * patience + design.size / 2) * step
        if not small or (uses := uses_left(self.space, self.pool)) is None:
            return design, 0.0
        order = np.argsort(keys := row_keys(self.pool))
        chosen = order[np.searchsorted(keys[order], row_keys(design))]
        step = point_exchange_seconds(size, runs, len(self.pool))
        patience = min(5 * runs, int(self.effort / step / 12))
        chosen, _ = tabu_exchange(
            _Runs(self.form, self._vectors, chosen, uses), rng, control, patience
        )
        return self.pool[chosen], 2 * patience * step

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self.form.vectors(self.pool)
