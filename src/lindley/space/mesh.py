"""Few runs, for a model that is dear to call: a coarse mesh, and finer steps around given runs."""

import numpy as np

from lindley.factors import Levels
from lindley.space.allowed import NEARBY, distances, listed_runs, local_scale, project
from lindley.space.space import Space

_LISTED = 256  # so many listed runs are all tried
_LOG_SHARE = 0.4  # of a time or a dose, the part that is spaced in three decades of its logarithm


def _mesh_size(space: Space) -> int:
    """33 runs along one factor, and 1.6 times as many for each further one, up to four."""
    return min(round(33 * 1.6 ** (len(space.factors) - 1)), 136)


def _warped(space: Space, runs: np.ndarray) -> np.ndarray:
    """From 0 to 1, on the scale on which the mesh is even."""
    even = (runs - space.low) / space.width
    logged = (1 - _LOG_SHARE) * even + _LOG_SHARE * np.log1p(1e3 * even) / np.log1p(1e3)
    warped = np.where(space.starts_near_zero, logged, even)
    for j, (at, _) in space.marks.items():  # narrow features get half of the room
        warped[:, j] = (warped[:, j] + np.interp(runs[:, j], at, np.linspace(0, 1, len(at)))) / 2
    return warped


def on_mesh(space: Space, runs: np.ndarray) -> np.ndarray:
    """The distinct allowed ones, to three digits, so that a run that was tried is met again.

    Across a gap they lie on a lattice that divides it, so that runs can close up.
    """
    sizes = np.where(space.continuous, local_scale(space, runs), 1)
    units = 10 ** (np.floor(np.log10(sizes)) - 2)
    parts = np.maximum(np.round(space.gaps / space.width * 100), 1)
    lattice = space.gaps > space.width / 1000
    units, origin = np.where(lattice, space.gaps / parts, units), np.where(lattice, space.low, 0)
    snapped = origin + np.round((runs - origin) / units) * units
    snapped = np.vectorize(lambda x: float(f"{x:.14g}"), otypes=[float])(snapped)
    free = space.continuous & (runs > space.low) & (runs < space.high)
    snapped = np.where(free, snapped.clip(space.low, space.high), runs)
    runs = np.where(space.allows(snapped)[:, None], snapped, runs)
    return np.unique(runs[space.allows(runs)] + 0.0, axis=0)


def coarse_mesh(space: Space, pool: np.ndarray, runs: int, effort: float) -> np.ndarray:
    """A few runs of the pool, by farthest-point sampling."""
    if not space.slides and len(pool) <= _LISTED * effort:
        return pool
    pool = on_mesh(space, pool[:NEARBY])
    places = space.low + _warped(space, pool) * space.width
    chosen, apart = [0], np.full(len(pool), np.inf)
    count = max(_mesh_size(space) * effort, 2 * runs * bool(space.max_replicates), 4)
    while len(chosen) < min(count, len(pool)):
        apart = np.minimum(apart, distances(space, places, places[chosen[-1]]))
        chosen.append(int(apart.argmax()))
    if space.budget:  # whatever else is left out, the cheapest run must stay
        chosen.append(int(space.costs(pool).argmin()))
    return pool[list(dict.fromkeys(chosen))]


def neighbours(space: Space, runs: np.ndarray, halvings: int) -> np.ndarray:
    """Allowed runs a step from these along each factor: half the mesh's step, then halved again."""
    runs, size, found = np.unique(runs, axis=0), len(space.factors), []
    if not space.slides:
        listed = listed_runs(space)
        listed = runs if listed is None else listed
        found += [listed[np.argsort(distances(space, listed, run))[: 2 * size + 1]] for run in runs]
    step = min(0.5 / (_mesh_size(space) ** (1 / size) - 1), 0.25) / 2**halvings
    # A table by which to invert the warping.
    ruler = space.low + np.append(0, np.geomspace(1e-6, 1, 999))[:, None] * space.width
    for j, (at, _) in space.marks.items():
        ruler[:, j] = np.sort(np.append(np.delete(ruler[:, j], np.s_[1 : 2 * len(at) : 2]), at))
    ticks, here = _warped(space, ruler), _warped(space, runs)
    for j, factor in enumerate(space.factors.values() if space.candidates is None else ()):
        if isinstance(factor, Levels):
            at = np.searchsorted(factor.codes, runs[:, j])
            values = [factor.codes[(at + k) % len(factor.codes)] for k in (-1, 1)]
        else:
            values = [np.interp(here[:, j] + k * step, ticks[:, j], ruler[:, j]) for k in (-1, 1)]
            values += [runs[:, j] + k * factor.min_gap for k in (-1, 1)]
        found += [np.where(np.arange(size) == j, value[:, None], runs) for value in values]
    return on_mesh(space, project(space, np.vstack(found).clip(space.low, space.high)))
