"""Approximate designs: weights on support points, and the equivalence theorem's ceiling."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from lindley.criteria.base import Settings
from lindley.criteria.fisher.base import FisherCriterion
from lindley.criteria.fisher.kernel import Information
from lindley.criteria.fisher.measures import LeastEigenvalue
from lindley.criteria.objective import Objective
from lindley.numerics.rules import Atoms
from lindley.search.polish import polish
from lindley.search.tidy import centres, clusters, shortened
from lindley.study.sampling import project
from lindley.study.space import Space, row_keys

_KEPT = 2e7  # rows of the pool are kept between rounds if they have no more numbers than this
_SHARPEST = 2.0**14


@dataclass(frozen=True)
class Weighted:
    points: np.ndarray
    weights: np.ndarray
    value: float
    ceiling: float  # no design has a higher value


class Weigher:
    """Column generation: fit weights on a few points, then add those that the design most lacks."""

    def __init__(
        self, kernel: Information, space: Space, pool: np.ndarray, mass: float, settings: Settings
    ) -> None:
        self.kernel, self.mass, self.control = kernel, mass, settings.control
        self.space = space.uncoupled
        self.pool, self.rng = pool, settings.rng("weights")
        small = kernel.rows(pool[:1]).size * len(pool) <= _KEPT
        self.pool_rows = kernel.rows(pool) if small else None

    def solve(self, start: np.ndarray, tolerance: float, rounds: int = 60) -> Weighted:
        """To within `tolerance` of the best, as a fraction."""
        points = np.unique(start, axis=0)
        weights, ceiling = np.full(len(points), 1 / len(points)), np.inf
        batch = max(16, 6 * self.kernel.theta.shape[1])
        for k in range(rounds):
            self.kernel = replace(self.kernel, power=np.float64(min(4.0 ** (k + 1), _SHARPEST)))
            weights = self.fit(points, weights, tolerance)
            points, weights = points[weights > 0], weights[weights > 0]
            value, top, lacking = self.inspect(points, weights, batch)
            ceiling = min(ceiling, top)
            shortfall = (ceiling - value) * self.kernel.level(value)[1]
            self.control.report(
                "Weighing", float(np.log(np.clip(shortfall, tolerance, 1)) / np.log(tolerance))
            )
            if shortfall <= tolerance or self.control.expired or k == rounds - 1:
                break
            lacking = lacking[~np.isin(row_keys(lacking), row_keys(points))]
            points, weights = np.vstack([points, lacking]), np.pad(weights, (0, len(lacking)))
        return Weighted(points, weights, value, ceiling)

    def _score(self, rows: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        return self.kernel.of_matrix(self.kernel.matrix(rows, self.mass * weights))

    def _pull(self, rows: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The derivative of the value by each run's weight."""
        flat = rows.reshape(len(rows), -1, rows.shape[-1])
        each = np.einsum("dnp,dnp->n", flat @ slope, flat)
        return self.mass * each.reshape(rows.shape[1], -1).sum(axis=1)

    def fit(self, points: np.ndarray, weights: np.ndarray, tolerance: float) -> np.ndarray:
        rows, count = self.kernel.rows(points), np.count_nonzero(weights)

        def loss(shares: np.ndarray) -> tuple[float, np.ndarray]:
            total = max(shares.sum(), 1e-300)
            value, slope = self._score(rows, shares / total)
            level, rate = self.kernel.level(value)
            pull = rate * self._pull(rows, slope)
            gradient = (pull - pull @ shares / total) / total
            return -count * (level - reference), -count * gradient

        reference = self.kernel.level(self._score(rows, weights)[0])[0]
        options = {"maxiter": 300, "ftol": 0, "gtol": tolerance / 10, "maxcor": 20}
        bounds = [(0, None)] * len(points)
        shares = minimize(
            loss, count * weights, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
        return shares / shares.sum()

    def inspect(
        self, points: np.ndarray, weights: np.ndarray, count: int
    ) -> tuple[float, float, np.ndarray]:
        """The value, a ceiling on all values by concavity, and the runs that would raise it most."""
        rows = self.kernel.rows(points)
        value, slope = self._score(rows, weights)
        own = self._pull(rows, slope)
        chunks = self.kernel.chunks(self.pool) if self.pool_rows is None else [self.pool_rows]
        pulls = np.concatenate([self._pull(chunk, slope) for chunk in chunks])
        best = np.argpartition(-pulls, min(count, len(pulls) - 1))[:count]
        runs, pulls = self.pool[best], pulls[best]
        if self.space.continuous.any():
            runs, pulls = self._ascend(
                np.vstack([points, runs]), np.concatenate([own, pulls]), slope
            )
        ceiling = value + max(pulls.max(), own.max()) - own @ weights
        if isinstance(self.kernel.measure, LeastEigenvalue):  # the rounded crease lies this low
            ceiling *= self.kernel.focus.shape[1] ** (1 / self.kernel.power)
        return value, ceiling, np.unique(runs[pulls > own @ weights], axis=0)

    def _ascend(
        self, runs: np.ndarray, pulls: np.ndarray, slope: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each run climbs to its nearest peak by a pattern search."""
        space, free = self.space, np.flatnonzero(self.space.continuous)
        width = space.high - space.low
        scale = np.where((space.low >= 0) & (runs > 0), np.minimum(4 * runs, width), width)
        steps = np.full(runs.shape, 0.03) * self.rng.choice([-1, 1], runs.shape)
        for turn in range(12 * len(free)):
            j = free[turn % len(free)]
            moved = runs.copy()
            moved[:, j] += steps[:, j] * scale[:, j]
            moved = project(space, np.clip(moved, space.low, space.high))
            moved = np.where(space.allows(moved)[:, None], moved, runs)
            new = self._pull(self.kernel.rows(moved), slope)
            better = new > pulls
            runs, pulls = np.where(better[:, None], moved, runs), np.maximum(new, pulls)
            steps[:, j] *= np.where(better, 1.2, -0.45)
        return runs, pulls

    def neatest(self, found: Weighted, tolerance: float) -> Weighted:
        """With near-duplicates merged, the points polished and rounded, and the ceiling renewed."""
        points, weights, space = found.points, found.weights, self.space
        floor = self.kernel.level(found.value)[0] - tolerance
        for radius in (0.05, 0.01, 1e-3, 0) if space.continuous.any() else (0,):
            heavy = np.argsort(-found.weights)[
                : np.count_nonzero(found.weights > 1e-5 * bool(radius))
            ]
            group = clusters(space, found.points[heavy], radius)
            points = centres(space, found.points[heavy], group, found.weights[heavy])
            weights = np.bincount(group, found.weights[heavy]) / found.weights[heavy].sum()
            if space.allows(points := project(space, points)).all():
                points, weights, level = self._polished(points, weights, tolerance)
                if level >= floor:
                    break
        value, ceiling, _ = self.inspect(points, weights, 16)
        order = np.lexsort(points.T[::-1])
        return Weighted(points[order], weights[order], value, min(ceiling, found.ceiling))

    def _polished(
        self, points: np.ndarray, weights: np.ndarray, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        level, count = -np.inf, len(points)
        # Padding keeps one shape, and so one compilation, for most sizes of support.
        padded = points[np.arange(-(-count // 16) * 16) % count]
        for _ in range(20 if self.space.continuous.any() else 0):
            shares = np.pad(self.mass * weights, (0, len(padded) - count))
            objective = Objective([replace(self.kernel, shares=shares)])
            before = level
            padded, level, _ = polish(objective, self.space, padded, self.control, 50, 1e-12)
            if not level > before + 1e-4 * tolerance:
                break
            weights = self.fit(padded[:count], weights, tolerance / 100)
        if self.space.continuous.any():
            points = shortened(objective, self.space, padded, level - 1e-10)[:count]
        weights = self.fit(points, weights, tolerance / 100)
        level = self.kernel.level(self._score(self.kernel.rows(points), weights)[0])[0]
        return points[weights > 0], weights[weights > 0], level


def apportion(weights: np.ndarray, runs: int) -> np.ndarray:
    """Efficient rounding (Pukelsheim and Rieder): how many of the runs each point gets."""
    weights = np.where(np.argsort(np.argsort(-weights)) < runs, weights, 0)
    used = weights > 0
    shares = weights[used] / weights.sum()
    counts = np.ceil((runs - used.sum() / 2) * shares).astype(int)
    while counts.sum() < runs:
        counts[np.argmin(counts / shares)] += 1
    while counts.sum() > runs:
        counts[np.argmax((counts - 1) / shares)] -= 1
    result = np.zeros(len(weights), int)
    result[used] = counts
    return result


def approximate(
    criterion: FisherCriterion, pool: np.ndarray, tolerance: float
) -> tuple[Weighted, float]:
    """The best weighted design, and a lower bound on its efficiency."""
    atoms, _, block = criterion.search_atoms(8 * criterion.size)
    stages = [atoms] if len(atoms) <= 1024 else [atoms.first(block // 2), atoms.first(4 * block)]
    start = pool[: 32 + 2 * criterion.size]
    for stage in stages:
        weigher = _weigher(criterion, stage, pool, criterion.mass)
        found = weigher.solve(start, tolerance if stage is stages[-1] else 0.003)
        start = found.points
    found = weigher.neatest(found, tolerance)
    return found, min(criterion.efficiency(found.value, found.ceiling) or 0, 1)


def efficiency_bound(
    criterion: FisherCriterion, pool: np.ndarray, runs: np.ndarray, weights: np.ndarray | None
) -> float:
    """Of a given design, against all others of its size."""
    atoms, _, block = criterion.search_atoms(8 * criterion.size)
    sampled = len(atoms) > 1024
    mass = len(runs) if weights is None else criterion.mass
    weigher = _weigher(criterion, atoms.first(block // 2) if sampled else atoms, pool, mass)
    shares = np.full(len(runs), 1 / len(runs)) if weights is None else weights
    value, ceiling, _ = weigher.inspect(runs, shares, 16)
    tolerance = 0.02 if sampled else 3e-4
    if (ceiling - value) * weigher.kernel.level(value)[1] > tolerance:
        ceiling = min(ceiling, weigher.solve(runs, tolerance, 12).ceiling)
    return min(criterion.efficiency(value, ceiling) or 0, 1)


def _weigher(criterion: FisherCriterion, atoms: Atoms, pool: np.ndarray, mass: float) -> Weigher:
    space = criterion.study.space
    pool = pool[:1024] if len(atoms) > 1 and space.continuous.any() else pool
    return Weigher(criterion.information(atoms, pool), space, pool, mass, criterion.settings)
