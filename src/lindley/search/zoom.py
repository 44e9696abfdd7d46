"""The search for a simulator: no gradients, and few runs tried, first far apart and then nearer."""

import builtins
import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from lindley.control import Control
from lindley.criteria.fisher.base import FisherCriterion
from lindley.errors import OutOfTime
from lindley.factors import Levels
from lindley.search.approximate import best_weights
from lindley.search.fitted import for_search
from lindley.search.multistart import Found, Search
from lindley.search.weights import Weighted
from lindley.space.allowed import distances, even_design, listed_runs, local_scale, project
from lindley.space.space import Space, row_keys
from lindley.study.study import Study

_LISTED = 256  # so many listed runs are all tried
_SEARCHES, _ROUNDS, _HALVINGS = 3, 16, 3
_WORTHWHILE = 2e-4  # a round that adds less to the level takes shorter steps


def _warped(space: Space, runs: np.ndarray) -> np.ndarray:
    """From 0 to 1, with more room near zero, where times and doses matter on a log scale."""
    even = (runs - space.low) / np.where(space.high > space.low, space.high - space.low, 1)
    logged = (space.low >= 0) & (space.low < 0.1 * space.high)
    warped = np.where(logged, 0.6 * even + 0.4 * np.log1p(1e3 * even) / np.log1p(1e3), even)
    for j, (at, _) in space.marks.items():  # narrow features get half of the room
        warped[:, j] = (warped[:, j] + np.interp(runs[:, j], at, np.linspace(0, 1, len(at)))) / 2
    return warped


def _neat(space: Space, runs: np.ndarray) -> np.ndarray:
    """The allowed ones, rounded where they can be. Runs on a lattice can close up to their gap."""
    width = np.where(space.continuous, space.high - space.low, 1)
    sizes = np.where(space.continuous, local_scale(space, runs), 1)
    units = 10 ** (np.floor(np.log10(sizes)) - 2)
    parts = np.maximum(np.round(space.gaps / width * 100), 1)
    lattice = space.gaps > width / 1000
    units, origin = np.where(lattice, space.gaps / parts, units), np.where(lattice, space.low, 0)
    snapped = origin + np.round((runs - origin) / units) * units
    snapped = np.vectorize(lambda x: float(f"{x:.14g}"), otypes=[float])(snapped)
    free = space.continuous & (runs > space.low) & (runs < space.high)
    snapped = np.where(free, snapped.clip(space.low, space.high), runs)
    runs = np.where(space.allows(snapped)[:, None], snapped, runs)
    return np.unique(runs[space.allows(runs)] + 0.0, axis=0)


def _first_count(space: Space) -> int:
    return min(round(33 * 1.6 ** (len(space.factors) - 1)), 136)


def thinned(study: Study, pool: np.ndarray, effort: float) -> np.ndarray:
    """A few runs of the pool, each as far as can be from those before it."""
    space, runs = study.space, study.runs
    if not space.continuous.any() and len(pool) <= _LISTED * effort:
        return pool
    pool = _neat(space, pool[:8192])
    places = space.low + _warped(space, pool) * (space.high - space.low)
    chosen, apart = [0], np.full(len(pool), np.inf)
    count = max(_first_count(space) * effort, 2 * (runs or 0) * bool(space.max_replicates), 4)
    while len(chosen) < min(count, len(pool)):
        apart = np.minimum(apart, distances(space, places, places[chosen[-1]]))
        chosen.append(int(apart.argmax()))
    if space.budget:  # whatever else is left out, the cheapest run must stay
        chosen.append(int(space.costs(pool).argmin()))
    return pool[list(dict.fromkeys(chosen))]


def neighbours(space: Space, runs: np.ndarray, halvings: int) -> np.ndarray:
    """Allowed runs a step from these, along each factor."""
    runs, size = np.unique(runs, axis=0), len(space.factors)
    if not space.continuous.any():
        listed = listed_runs(space)
        listed = runs if listed is None else listed
        nearest = [np.argsort(distances(space, listed, run))[: 2 * size + 1] for run in runs]
        found = [listed[np.concatenate(nearest)]]
    else:
        found = []
    step = min(0.5 / (_first_count(space) ** (1 / size) - 1), 0.25) / 2**halvings
    ruler = space.low + np.append(0, np.geomspace(1e-6, 1, 999))[:, None] * (space.high - space.low)
    for j, (at, _) in space.marks.items():
        ruler[:, j] = np.sort(np.append(np.delete(ruler[:, j], np.s_[1 : 2 * len(at) : 2]), at))
    marks, here = _warped(space, ruler), _warped(space, runs)
    for j, factor in enumerate(space.factors.values() if space.candidates is None else ()):
        if isinstance(factor, Levels):
            at = np.searchsorted(factor.codes, runs[:, j])
            values = [factor.codes[(at + k) % len(factor.codes)] for k in (-1, 1)]
        else:
            values = [np.interp(here[:, j] + k * step, marks[:, j], ruler[:, j]) for k in (-1, 1)]
            values += [runs[:, j] + k * factor.min_gap for k in (-1, 1)]
        found += [np.where(np.arange(size) == j, value[:, None], runs) for value in values]
    return _neat(space, project(space, np.vstack(found).clip(space.low, space.high)))


def zoomed_weights(
    criterion: FisherCriterion, pool: np.ndarray, efficiency: float | None
) -> tuple[Weighted, float]:
    """The best approximate design, and a bound on its efficiency among the runs that were tried."""
    space, own = criterion.study.space, copy.copy(for_search(criterion, pool, criterion.size))
    own.study = copy.copy(own.study)
    for halvings in range(_HALVINGS + 2):
        own.study.space = replace(space, candidates=pool)
        try:
            found, bound = best_weights(own, pool, efficiency)
        except OutOfTime:
            if halvings:
                break
            raise
        if criterion.settings.control.expired:
            break
        near = neighbours(space.uncoupled, found.points, halvings)
        pool = np.vstack([pool, near[~np.isin(row_keys(near), row_keys(pool))]])
    return found, bound


class _Local:
    """The control, but starts stay in this process, which remembers the simulator's calls."""

    map = builtins.map

    def __init__(self, control: Control) -> None:
        self.control = control

    def __getattr__(self, name: str) -> Any:
        return getattr(self.control, name)


class _Among(Search):
    @property
    def control(self) -> Any:
        return _Local(self.settings.control)


class Zoom(Search):
    """Exchanges among the pool, and then among the neighbours of the best design's runs."""

    def _among(self, points: np.ndarray, share: float) -> Search:
        points = self.settings.rng("zoom").permutation(np.unique(points, axis=0))
        space = replace(self.space, candidates=points)
        return _Among(self.objective, space, points, self.runs, self.settings, share * self.effort)

    def best(self, seeds: Sequence[np.ndarray] = ()) -> list[Found]:
        space = self.space
        # One design that meets every limit makes sure that the points hold one.
        seeds = [self._rounded(one) for one in seeds or [even_design(space, self.runs, self.pool)]]
        points = np.vstack([self.pool, *seeds])
        found = self._among(points, 0.5).best(seeds)
        with suppress(OutOfTime):
            for _ in range(_SEARCHES):
                for found[0], points in self._zoomed(found[0], points):  # noqa: B007, B020
                    if self.control.expired:
                        return found
                # Runs already tried cost no more calls, and may now hold a better arrangement.
                again = self._among(points, 0.5).best([found[0].design])
                if not again[0].value > found[0].value + _WORTHWHILE:
                    break
                found = again
        return found

    def _zoomed(self, best: Found, points: np.ndarray) -> Iterator[tuple[Found, np.ndarray]]:
        """After each round, the best design and all the runs tried."""
        halvings = 0
        for _ in range(_ROUNDS):
            if halvings > _HALVINGS:
                break
            before, near = best.value, neighbours(self.space, best.design, halvings)
            if not np.isin(row_keys(near), row_keys(points)).all():
                points = np.vstack([points, near])
                best = self._closer(best, np.vstack([best.design, near]))
            halvings += not best.value > before + _WORTHWHILE
            yield best, points

    def _rounded(self, design: np.ndarray) -> np.ndarray:
        rounded = np.vstack([_neat(self.space, run[None]) for run in design])
        return rounded if len(rounded) == len(design) and self.space.admits(rounded) else design

    def _closer(self, start: Found, points: np.ndarray) -> Found:
        """Steps this short are judged on the whole objective: a sketch would drown them."""
        search = self._among(points, 0.25)
        search = replace(search, objective=replace(self.objective, sketcher=None))
        return max(start, search.start((0, start.design, False)), key=lambda one: one.value)
