"""Approximate designs: weights on support points, and the equivalence theorem's ceiling."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from lindley.criteria.fisher.kernel import Information
from lindley.criteria.fisher.measures import LeastEigenvalue
from lindley.errors import OutOfTime
from lindley.search.tidy import clusters
from lindley.settings import Settings
from lindley.space.allowed import local_scale, project
from lindley.space.space import Space, row_keys

_KEPT = 2e7  # rows of the pool are kept between rounds if they have no more numbers than this
_SHARPEST = 2.0**15  # the power that rounds a least eigenvalue
_SINGULAR = 1e-8  # of an average run's information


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
        self.kernel = replace(kernel, power=np.float64(8))
        self.mass, self.control = mass, settings.control
        self.space = space.uncoupled
        self.pool, self.rng = pool, settings.rng("weights")
        small = kernel.rows(pool[:1]).size * len(pool) <= _KEPT
        self.pool_rows = kernel.rows(pool) if small else None

    def solve(self, start: np.ndarray, tolerance: float, rounds: int = 60) -> Weighted:
        """To within `tolerance` of the best, as a fraction."""
        points = np.unique(np.vstack([start, self._spanning(start)]), axis=0)
        weights, ceiling = np.full(len(points), 1 / len(points)), np.inf
        batch, shortfalls = max(16, 6 * self.kernel.theta.shape[1]), [1.0]
        found = None
        for k in range(rounds):
            power = np.clip(8 / shortfalls[-1], self.kernel.power, _SHARPEST)
            self.kernel = replace(self.kernel, power=power)
            try:
                weights = self.fit(points, weights, max(tolerance, min(shortfalls[-1], 1) / 30))
                points, weights = points[weights > 0], weights[weights > 0]
                value, top, lacking = self.inspect(points, weights, batch)
            except OutOfTime:
                if found:
                    break
                raise
            found = Weighted(points, weights, value, ceiling := min(ceiling, top))
            shortfalls.append(self.shortfall(value, ceiling))
            self.control.report("Weighing", max(np.log(shortfalls[-1]) / np.log(tolerance), 0))
            stalled = k > 12 and shortfalls[-1] > 0.9 * shortfalls[-8]
            if shortfalls[-1] <= tolerance or stalled or self.control.expired:
                break
            lacking = lacking[~np.isin(row_keys(lacking), row_keys(points))]
            points, weights = np.vstack([points, lacking]), np.pad(weights, (0, len(lacking)))
        assert found
        return found

    def _spanning(self, start: np.ndarray) -> np.ndarray:
        """Runs from the pool that make up for a start with singular information."""
        matrix = self.kernel.matrix(self.kernel.rows(start), np.full(len(start), 1 / len(start)))
        weak = np.linalg.eigvalsh(matrix)[:, 0].min() < _SINGULAR and self.kernel.measure.whitened
        return self.pool[: 256 + 4 * matrix.shape[-1] if weak else 0]

    def _score(self, rows: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        return self.kernel.of_matrix(self.kernel.matrix(rows, self.mass * weights))

    def level(self, points: np.ndarray, weights: np.ndarray) -> float:
        return self.kernel.level(self._score(self.kernel.rows(points), weights)[0])[0]

    def _derivatives(self, rows: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The derivative of the value by each run's weight."""
        flat = rows.reshape(len(rows), -1, rows.shape[-1])
        each = np.einsum("dnp,dnp->n", flat @ slope, flat)
        return self.mass * each.reshape(rows.shape[1], -1).sum(axis=1)

    def shortfall(self, value: float, ceiling: float) -> float:
        return max((ceiling - value) * self.kernel.level(value)[1], 1e-12)

    def sharpen(self) -> None:
        self.kernel = replace(self.kernel, power=np.float64(_SHARPEST))

    def worth(self, points: np.ndarray, weights: np.ndarray, runs: np.ndarray) -> np.ndarray:
        """Each run's derivative over the design's mean. Only at an optimum is none over 1."""
        rows = self.kernel.rows(points)
        slope = self._score(rows, weights)[1]
        derivatives = np.concatenate(
            [self._derivatives(chunk, slope) for chunk in self.kernel.chunks(runs)]
        )
        return derivatives / (self._derivatives(rows, slope) @ weights)

    def fit(self, points: np.ndarray, weights: np.ndarray, tolerance: float) -> np.ndarray:
        rows, count = self.kernel.rows(points), np.count_nonzero(weights)

        def loss(shares: np.ndarray) -> tuple[float, np.ndarray]:
            self.control.check()
            total = max(shares.sum(), 1e-300)
            value, slope = self._score(rows, shares / total)
            level, rate = self.kernel.level(value)
            derivative = rate * self._derivatives(rows, slope)
            gradient = (derivative - derivative @ shares / total) / total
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
        """The value, a ceiling on all values by concavity, and the runs that most raise it."""
        rows = self.kernel.rows(points)
        value, slope = self._score(rows, weights)
        own = self._derivatives(rows, slope)
        chunks = self.kernel.chunks(self.pool) if self.pool_rows is None else [self.pool_rows]
        derivatives = np.concatenate([self._derivatives(chunk, slope) for chunk in chunks])
        best = np.argpartition(-derivatives, min(count, len(derivatives) - 1))[:count]
        runs, derivatives = self.pool[best], derivatives[best]
        if self.space.continuous.any():
            runs, derivatives = self._peaks(
                np.vstack([points, runs]), np.concatenate([own, derivatives])
            )
            runs, derivatives = self._peaks(*self._ascend(runs, derivatives, slope))
        ceiling = value + max(derivatives.max(), own.max()) - own @ weights
        if isinstance(self.kernel.measure, LeastEigenvalue):  # the rounded crease lies this low
            ceiling *= self.kernel.focus.shape[1] ** (1 / self.kernel.power)
        return value, ceiling, np.unique(runs[derivatives > own @ weights], axis=0)

    def _peaks(self, runs: np.ndarray, derivatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The highest of each group of neighbours."""
        order = np.argsort(-derivatives)
        kept = order[np.unique(clusters(self.space, runs[order], 0.02), return_index=True)[1]]
        return runs[kept], derivatives[kept]

    def _ascend(
        self, runs: np.ndarray, derivatives: np.ndarray, slope: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each run climbs to its nearest peak by a pattern search."""
        space, free = self.space, np.flatnonzero(self.space.continuous)
        scale = local_scale(space, runs)
        steps = np.full(runs.shape, 0.03) * self.rng.choice([-1, 1], runs.shape)
        for turn in range(12 * len(free)):
            j = free[turn % len(free)]
            moved = runs.copy()
            moved[:, j] += steps[:, j] * scale[:, j]
            moved = project(space, np.clip(moved, space.low, space.high))
            moved = np.where(space.allows(moved)[:, None], moved, runs)
            new = self._derivatives(self.kernel.rows(moved), slope)
            better = new > derivatives
            runs, derivatives = np.where(better[:, None], moved, runs), np.maximum(new, derivatives)
            steps[:, j] *= np.where(better, 1.2, -0.45)
        return runs, derivatives
