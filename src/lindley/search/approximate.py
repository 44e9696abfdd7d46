"""The best approximate design of a criterion, and what it proves of other designs."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from lindley.criteria.fisher.base import FisherCriterion
from lindley.criteria.fisher.kernel import Information
from lindley.criteria.fisher.measures import LeastEigenvalue
from lindley.criteria.objective import Objective
from lindley.errors import OutOfTime
from lindley.priors.rules import is_finite
from lindley.search.polish import polish
from lindley.search.tidy import centres, clusters, shortened
from lindley.search.weights import Weigher, Weighted
from lindley.settings import Settings
from lindley.space.allowed import place, project
from lindley.space.space import Space, row_keys

_ROUGH = 2e-3  # near enough for gradients to take over from column generation


def _is_sampled(criterion: FisherCriterion) -> bool:
    """Whether draws stand in for the prior, rather than a rule that has been checked."""
    if criterion.point or is_finite(criterion.prior) or criterion.settings.rule == "gauss":
        return False
    return criterion.search_atoms(8 * criterion.size)[1] is None


def weigher_for(
    criterion: FisherCriterion, pool: np.ndarray, mass: float, blocks: float, purpose: str = "bound"
) -> Weigher:
    """On a Gauss rule if the prior has a small one, and otherwise on so many blocks of draws."""
    atoms, _, block = criterion.search_atoms(8 * criterion.size, purpose)
    if _is_sampled(criterion):
        atoms = atoms.first(int(blocks * block))
    space = criterion.study.space
    pool = pool[:1024] if len(atoms) > 1 and space.continuous.any() else pool
    return Weigher(criterion.information(atoms, pool), space, pool, mass, criterion.settings)


def best_weights(
    criterion: FisherCriterion, pool: np.ndarray, efficiency: float | None
) -> tuple[Weighted, float]:
    """The design, and a lower bound on its efficiency."""
    weigher, start = (
        weigher_for(criterion, pool, criterion.mass, 4, "search"),
        pool[: 32 + 2 * criterion.size],
    )
    hard = len(weigher.kernel.theta) >= 512 or isinstance(criterion.measure, LeastEigenvalue)
    tolerance = (1 - efficiency) / 2 if efficiency else 8e-4 if hard else 1e-6
    if not weigher.space.continuous.any():
        found = weigher.solve(start, tolerance)
    else:
        found, ceiling = weigher.solve(start, max(_ROUGH, tolerance), 15), np.inf
        with suppress(OutOfTime):
            for turn, target in enumerate((_ROUGH, _ROUGH / 10, tolerance)):
                found = weigher.solve(found.points, max(target, tolerance), 15) if turn else found
                found = _neatest(weigher, found, tolerance)
                found = replace(found, ceiling=(ceiling := min(ceiling, found.ceiling)))
                if weigher.shortfall(found.value, ceiling) <= tolerance or weigher.control.expired:
                    break
    order = np.lexsort(found.points.T[::-1])
    found = replace(found, points=found.points[order], weights=found.weights[order])
    return found, min(criterion.efficiency(found.value, found.ceiling) or 0, 1)


def _neatest(weigher: Weigher, found: Weighted, tolerance: float) -> Weighted:
    """With near-duplicates merged, the points polished and rounded, and the ceiling renewed."""
    # Runs that give the same information, as those on a flat baseline do, are one point.
    rows = weigher.kernel.rows(found.points).swapaxes(0, 1).reshape(len(found.points), -1)
    _, first, same = np.unique(row_keys(rows.round(7)), return_index=True, return_inverse=True)
    found = replace(found, points=found.points[first], weights=np.bincount(same, found.weights))
    space, heavy = weigher.space, np.argsort(-found.weights)
    weigher.sharpen()
    floor = weigher.level(found.points, found.weights) - tolerance / 2
    for radius in (0.06, 0.01, 1e-3, 0):
        kept = heavy[found.weights[heavy] > 1e-5 * bool(radius)]
        group = clusters(space, found.points[kept], radius)
        points = project(space, centres(space, found.points[kept], group, found.weights[kept]))
        weights = np.bincount(group, found.weights[kept]) / found.weights[kept].sum()
        if space.allows(points).all():
            points, weights = _polished(weigher, points, weights, tolerance)
            if weigher.level(points, weights) >= floor:
                break
    value, ceiling, _ = weigher.inspect(points, weights, 16)
    return Weighted(points, weights, value, min(ceiling, found.ceiling))


def _polished(
    weigher: Weigher, points: np.ndarray, weights: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    level, count, space = -np.inf, len(points), weigher.space
    # Padding keeps one shape, and so one compilation, for most sizes of support.
    padded = points[np.arange(-(-count // 16) * 16) % count]
    for _ in range(20):
        shares = np.pad(weigher.mass * weights, (0, len(padded) - count))
        objective, before = Objective([weigher.kernel], counts=shares), level
        padded, level, _ = polish(objective, space, padded, weigher.control, 30, tolerance**2)
        if not level > before + 10 * tolerance**2:
            break
        weights = weigher.fit(padded[:count], weights, tolerance / 10)
    points = shortened(objective, space, padded, level - max(tolerance**2, 1e-10))[:count]
    group = clusters(space, points, 1e-3)  # polishing may have brought two together
    merged = project(space, centres(space, points, group, weights + 1e-300))
    if space.allows(merged).all() and group.max() + 1 < count:
        joined = np.bincount(group, weights)
        if weigher.level(merged, joined) > level - tolerance / 100:
            return _polished(weigher, merged, joined, tolerance)
    weights = weigher.fit(points, weights, tolerance / 100)
    return points[weights > 0], weights[weights > 0]


def _solved(weigher: Weigher, start: np.ndarray, tolerance: float) -> float:
    """A ceiling. Each round tightens it, but a large study's must not cost more than its search."""
    draws, size = weigher.kernel.theta.shape
    points = len(np.unique(start, axis=0)) + 6 * size
    each = 1e-10 * size**2 + size * weigher.kernel.model.cost / 8
    seconds = draws * points * each * (100 + 12 * weigher.space.continuous.sum())
    return weigher.solve(start, tolerance, int(np.clip(1.5 / seconds, 1, 12))).ceiling


def ceiling(criterion: FisherCriterion, pool: np.ndarray, start: np.ndarray, runs: int) -> float:
    """No design of so many runs has a higher value. Infinite if the prior had to be sampled."""
    if _is_sampled(criterion):
        return np.inf
    return _solved(weigher_for(criterion, np.vstack([start, pool]), runs, 1), start, 1e-4)


def efficiency_bound(
    criterion: FisherCriterion, pool: np.ndarray, runs: np.ndarray, weights: np.ndarray | None
) -> float:
    """Of a given design, against all others of its size. Any draws are not those of its search."""
    exact, pool = weights is None, np.vstack([np.unique(runs, axis=0)[:64], pool])
    weigher = weigher_for(
        criterion, pool, len(runs) if exact else criterion.mass, 0.5 if exact else 4
    )
    shares = np.full(len(runs), 1 / len(runs)) if weights is None else weights
    loose = exact and len(weigher.kernel.theta) > 1 and runs.shape[1] > 1
    top = _solved(weigher, runs, 0.02 if loose else 1e-3 if exact else 3e-4)
    weigher.sharpen()
    value, own, _ = weigher.inspect(runs, shares, 16)
    return min(criterion.efficiency(value, min(own, top)) or 0, 1)


def fresh_bound(
    criterion: FisherCriterion, pool: np.ndarray, found: Weighted, bound: float
) -> float | None:
    """A bound from the draws on which the weights were fitted flatters them."""
    if not _is_sampled(criterion):
        return bound
    with suppress(OutOfTime):
        if not criterion.settings.control.expired:  # the score has first call on the time left
            return efficiency_bound(criterion, pool, found.points, found.weights)
    return None


def rounded_starts(
    objective: Objective, space: Space, pool: np.ndarray, runs: int, settings: Settings
) -> list[np.ndarray]:
    """With many runs for each parameter, weights find the split sooner than exchanges do."""
    kernel = objective.sketcher and objective.sketcher(0)
    if not isinstance(kernel, Information) or not kernel.measure.concave or space.coupled:
        return []
    draws, size = kernel.theta.shape
    costly = draws * size**2 * kernel.model.cost > 1e-3 or not kernel.model.smooth
    if runs < max(60, 10 * size) or costly:
        return []
    weigher = Weigher(kernel, space, pool[:4096], runs, settings)
    found = weigher.solve(pool[: 32 + 2 * size], _ROUGH, 12)
    return [place(space, found.points.repeat(apportion(found.weights, runs), axis=0), pool)]


def apportion(weights: np.ndarray, runs: int) -> np.ndarray:
    """Efficient rounding (Pukelsheim and Rieder): how many of the runs each point gets."""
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
