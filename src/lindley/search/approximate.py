"""The best approximate design of a criterion, and what it proves of other designs."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from lindley.criteria.concave import ConcaveCriterion
from lindley.criteria.objective import Objective
from lindley.effort.search import bound_rounds, weights_pay
from lindley.errors import OutOfTime
from lindley.search.polish import polish
from lindley.search.tidy import shortened
from lindley.search.weights import ColumnGeneration, Weighted
from lindley.settings import Settings
from lindley.space.allowed import place, project
from lindley.space.rounding import merged
from lindley.space.space import Space, row_keys

# Gaps, as fractions of efficiency.
_ROUGH = 2e-3  # near enough for gradients to take over from column generation
_TIGHT, _LOOSE = 1e-6, 8e-4  # by default; the second where draws or a crease make more futile
_BLOCKS = 4  # of draws, for a prior that must be sampled


def solver_for(
    criterion: ConcaveCriterion,
    pool: np.ndarray,
    mass: float,
    blocks: float,
    purpose: str = "bound",
) -> ColumnGeneration:
    function, space = criterion.of_weights(pool, blocks, purpose), criterion.study.space
    if len(function.theta) > 1 and space.slides:  # a mean is smooth, and its peaks are climbed
        pool = pool[:1024]
    return ColumnGeneration(function, space, pool, mass, criterion.settings)


def best_weights(
    criterion: ConcaveCriterion, pool: np.ndarray, efficiency: float | None
) -> tuple[Weighted, float]:
    """The design, and a lower bound on its efficiency."""
    solver = solver_for(criterion, pool, criterion.mass, _BLOCKS, "search")
    start, hard = pool[: 32 + 2 * solver.size], solver.draws >= 512 or not criterion.has_slope
    tolerance = (1 - efficiency) / 2 if efficiency else _LOOSE if hard else _TIGHT
    if not solver.space.slides:
        found = solver.solve(start, tolerance)
    else:
        found, ceiling = solver.solve(start, max(_ROUGH, tolerance), 15), np.inf
        with suppress(OutOfTime):
            for turn, target in enumerate((_ROUGH, _ROUGH / 10, tolerance)):
                found = solver.solve(found.points, max(target, tolerance), 15) if turn else found
                found = _on_least_support(solver, found, tolerance)
                found = replace(found, ceiling=(ceiling := min(ceiling, found.ceiling)))
                if solver.gap(found.value, ceiling) <= tolerance or solver.control.expired:
                    break
    order = np.lexsort(found.points.T[::-1])
    found = replace(found, points=found.points[order], weights=found.weights[order])
    return found, min(criterion.efficiency(found.value, found.ceiling) or 0, 1)


def _on_least_support(solver: ColumnGeneration, found: Weighted, tolerance: float) -> Weighted:
    """Column generation leaves a cluster for each support point. Merge as widely as is harmless."""
    # Runs that give the same information, as those on a flat baseline do, are one point.
    rows = solver.function.rows(found.points).swapaxes(0, 1).reshape(len(found.points), -1)
    _, first, same = np.unique(row_keys(rows.round(7)), return_index=True, return_inverse=True)
    support, shares = found.points[first], np.bincount(same, found.weights)
    solver.sharpen()
    floor, heaviest = solver.level(support, shares) - tolerance / 2, np.argsort(-shares)
    for radius in (0.06, 0.01, 1e-3, 0):
        kept = heaviest[shares[heaviest] > 1e-5 * bool(radius)]
        points, weights = _merged(solver.space, support[kept], shares[kept], radius)
        if solver.space.allows(points).all():
            points, weights = _polished(solver, points, weights, tolerance)
            if solver.level(points, weights) >= floor:
                break
    value, ceiling, _ = solver.inspect(points, weights)
    return Weighted(points, weights, value, min(ceiling, found.ceiling))


def _merged(
    space: Space, points: np.ndarray, weights: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    centres, cluster = merged(space, points, weights + 1e-300, radius)
    return project(space, centres), np.bincount(cluster, weights) / weights.sum()


def _polished(
    solver: ColumnGeneration, points: np.ndarray, weights: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights in turn. The bound is first order in their error, and the value second."""
    level, count, space = -np.inf, len(points), solver.space
    # The support changes its size often, so it is padded further than a design is.
    padded = points[np.arange(-(-count // 16) * 16) % count]
    for _ in range(20):
        counts = np.pad(solver.mass * weights, (0, len(padded) - count))
        objective, before = solver.function.weighted(counts), level
        padded, level, _ = polish(objective, space, padded, solver.control, 30, tolerance**2)
        if not level > before + 10 * tolerance**2:
            break
        weights = solver.fit(padded[:count], weights, tolerance / 10)
    points = shortened(objective, space, padded, level - max(tolerance**2, 1e-10))[:count]
    fewer, joined = _merged(space, points, weights, 1e-3)  # polishing can bring two together
    allowed = len(fewer) < count and space.allows(fewer).all()
    if allowed and solver.level(fewer, joined) > level - tolerance / 100:
        return _polished(solver, fewer, joined, tolerance)
    weights = solver.fit(points, weights, tolerance / 100)
    return points[weights > 0], weights[weights > 0]


def _ceiling(
    criterion: ConcaveCriterion, solver: ColumnGeneration, start: np.ndarray, gap: float
) -> float:
    """Each round tightens it, for as many as can be afforded."""
    points, ranges = len(np.unique(start, axis=0)) + 6 * solver.size, solver.space.continuous.sum()
    rounds = bound_rounds(criterion.model.cost, solver.size, solver.draws, points, ranges)
    return solver.solve(start, gap, rounds).ceiling


def ceiling(criterion: ConcaveCriterion, pool: np.ndarray, start: np.ndarray, runs: int) -> float:
    """No design of so many runs has a higher value. Infinite if the prior had to be sampled."""
    if criterion.is_sampled:
        return np.inf
    solver = solver_for(criterion, np.vstack([start, pool]), runs, 1)
    return _ceiling(criterion, solver, start, 1e-4)


def efficiency_bound(
    criterion: ConcaveCriterion, pool: np.ndarray, runs: np.ndarray, weights: np.ndarray | None
) -> float:
    """Of a given design, against all others of its size. Any draws are not those of its search."""
    pool = np.vstack([np.unique(runs, axis=0)[:64], pool])
    if weights is None:  # whole runs lose a few percent anyway, so a rough ceiling will do
        solver = solver_for(criterion, pool, len(runs), _BLOCKS / 8)
        weights = np.full(len(runs), 1 / len(runs))
        gap = 0.02 if solver.draws > 1 and runs.shape[1] > 1 else 1e-3
    else:
        solver, gap = solver_for(criterion, pool, criterion.mass, _BLOCKS), 3e-4
    top = _ceiling(criterion, solver, runs, gap)
    solver.sharpen()
    value, own, _ = solver.inspect(runs, weights)
    return min(criterion.efficiency(value, min(own, top)) or 0, 1)


def fresh_bound(
    criterion: ConcaveCriterion, pool: np.ndarray, found: Weighted, bound: float
) -> float | None:
    """A bound from the draws on which the weights were fitted flatters them."""
    if not criterion.is_sampled:
        return bound
    with suppress(OutOfTime):
        if not criterion.settings.control.expired:  # the score has first call on the time left
            return efficiency_bound(criterion, pool, found.points, found.weights)
    return None


def rounded_starts(
    objective: Objective, space: Space, pool: np.ndarray, runs: int, settings: Settings
) -> list[np.ndarray]:
    """With many runs for each parameter, the rounded approximate design is the best start."""
    if space.coupled or not (function := objective.concave()):
        return []
    draws, size = function.theta.shape
    if not weights_pay(objective.model.cost, size, draws, runs):
        return []
    solver = ColumnGeneration(function, space, pool[:4096], runs, settings)
    found = solver.solve(pool[: 32 + 2 * size], _ROUGH, 12)
    return [place(space, found.points.repeat(apportion(found.weights, runs), axis=0), pool)]


def apportion(weights: np.ndarray, runs: int) -> np.ndarray:
    """Efficient rounding (Pukelsheim and Rieder 1992): how many of the runs each point gets."""
    used = (np.argsort(np.argsort(-weights)) < runs) & (weights > 0)
    shares = weights[used] / weights[used].sum()
    counts = np.ceil((runs - used.sum() / 2) * shares).astype(int)
    while counts.sum() < runs:
        counts[np.argmin(counts / shares)] += 1
    while counts.sum() > runs:
        counts[np.argmax((counts - 1) / shares)] -= 1
    result = np.zeros(len(weights), int)
    result[used] = counts
    return result
