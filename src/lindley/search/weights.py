"""The best weights on runs, and the bound of the equivalence theorem (Kiefer and Wolfowitz 1960).

The sensitivity function d(x) is the derivative of the value by the weight on the run x. Since the
value is concave in the weights w, no design has more than

    value + max d(x) - sum of w_i d(x_i).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from lindley.criteria.objective import Concave
from lindley.errors import OutOfTime
from lindley.settings import Settings
from lindley.space.allowed import local_scale
from lindley.space.moves import stepped
from lindley.space.rounding import clusters
from lindley.space.space import Space, first_of_each, row_keys

_KEPT = 2e7  # rows of the pool are kept between rounds if they have no more numbers than this
_NEW_POINTS = 16  # the fewest that are added in a round


@dataclass(frozen=True)
class Weighted:
    points: np.ndarray
    weights: np.ndarray
    value: float
    ceiling: float  # no design has a higher value


class ColumnGeneration:
    """Fit weights on a few support points, add the peaks of the sensitivity function, and repeat.

    Gaps and tolerances are fractions of efficiency.
    """

    def __init__(
        self, function: Concave, space: Space, pool: np.ndarray, mass: float, settings: Settings
    ) -> None:
        self.function, self.least_gap = function.smoothed(1.0), 1.0
        self.draws, self.size = function.theta.shape
        self.space, self.pool, self.mass = space.uncoupled, pool, mass
        self.control, self.rng = settings.control, settings.rng("weights")
        small = function.rows(pool[:1]).size * len(pool) <= _KEPT
        self.pool_rows = [function.rows(pool)] if small else None

    def solve(self, start: np.ndarray, tolerance: float, rounds: int = 60) -> Weighted:
        points = np.unique(start, axis=0)
        weights, ceiling = np.full(len(points), 1 / len(points)), np.inf
        gaps, found = [1.0], None
        for k in range(rounds):
            self.sharpen(gaps[-1])
            try:  # weights need not be much better than their support is
                weights = self.fit(points, weights, max(tolerance, min(gaps[-1], 1) / 30))
                points, weights = points[weights > 0], weights[weights > 0]
                value, top, peaks = self.inspect(points, weights, max(_NEW_POINTS, 6 * self.size))
            except OutOfTime:
                if found:
                    break
                raise
            found = Weighted(points, weights, value, ceiling := min(ceiling, top))
            gaps.append(self.gap(value, ceiling))
            self.control.report("Weighing", max(np.log(gaps[-1]) / np.log(tolerance), 0))
            stalled = k > 12 and gaps[-1] > 0.9 * gaps[-8]
            if gaps[-1] <= tolerance or stalled or self.control.expired:
                break
            peaks = peaks[~np.isin(row_keys(peaks), row_keys(points))]
            points, weights = np.vstack([points, peaks]), np.pad(weights, (0, len(peaks)))
        assert found
        return found

    def gap(self, value: float, ceiling: float) -> float:
        return max((ceiling - value) * self.function.level(value)[1], 1e-12)

    def sharpen(self, gap: float = 1e-12) -> None:
        """Smooth any crease ever less, as the gap closes."""
        self.least_gap = min(self.least_gap, gap)
        self.function = self.function.smoothed(self.least_gap)

    def _evaluate(self, rows: np.ndarray, weights: np.ndarray) -> tuple[float, Any]:
        return self.function.of_counts(rows, self.mass * weights)

    def level(self, points: np.ndarray, weights: np.ndarray) -> float:
        return self.function.level(self._evaluate(self.function.rows(points), weights)[0])[0]

    def _sensitivities(self, runs: np.ndarray, slope: Any) -> np.ndarray:
        chunks = (runs is self.pool and self.pool_rows) or self.function.chunks(runs)
        return self.mass * np.concatenate([self.function.sensitivities(c, slope) for c in chunks])

    def relative_sensitivity(
        self, points: np.ndarray, weights: np.ndarray, runs: np.ndarray
    ) -> np.ndarray:
        """The sensitivity at `runs` over the design's mean. Only at an optimum is none over 1."""
        slope = self._evaluate(self.function.rows(points), weights)[1]
        return self._sensitivities(runs, slope) / (self._sensitivities(points, slope) @ weights)

    def fit(self, points: np.ndarray, weights: np.ndarray, tolerance: float) -> np.ndarray:
        """By L-BFGS-B on shares that need not sum to one, scaled so that each is about 1."""
        function, count = self.function, np.count_nonzero(weights)
        rows = function.rows(points)
        reference = function.level(self._evaluate(rows, weights)[0])[0]

        def loss(shares: np.ndarray) -> tuple[float, np.ndarray]:
            self.control.check()
            total = max(shares.sum(), 1e-300)
            value, slope = self._evaluate(rows, shares / total)
            level, rate = function.level(value)
            derivative = rate * (self.mass * function.sensitivities(rows, slope))
            gradient = (derivative - derivative @ shares / total) / total
            return -count * (level - reference), -count * gradient

        options = {"maxiter": 300, "ftol": 0, "gtol": tolerance / 10, "maxcor": 20}
        bounds = [(0, None)] * len(points)
        shares = minimize(
            loss, count * weights, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
        return shares / shares.sum()

    def inspect(
        self, points: np.ndarray, weights: np.ndarray, count: int = _NEW_POINTS
    ) -> tuple[float, float, np.ndarray]:
        """The value, the theorem's ceiling, and about `count` runs whose weight should rise."""
        rows = self.function.rows(points)
        value, slope = self._evaluate(rows, weights)
        own = self.mass * self.function.sensitivities(rows, slope)
        heights = self._sensitivities(self.pool, slope)
        best = np.argpartition(-heights, min(count, len(heights) - 1))[:count]
        runs, heights = self.pool[best], heights[best]
        if self.space.slides:
            runs, heights = self._peaks(np.vstack([points, runs]), np.concatenate([own, heights]))
            runs, heights = self._peaks(*self._ascend(runs, heights, slope))
        ceiling = value + max(heights.max(), own.max()) - own @ weights
        wanted = np.unique(runs[heights > own @ weights], axis=0)
        return value, self.function.before_smoothing(ceiling), wanted

    def _peaks(self, runs: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The highest of each cluster."""
        order = np.argsort(-heights)
        kept = order[first_of_each(clusters(self.space, runs[order], 0.02))]
        return runs[kept], heights[kept]

    def _ascend(
        self, runs: np.ndarray, heights: np.ndarray, slope: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rosenbrock's pattern search: a step grows if it pays, and else shrinks and turns back."""
        steps = 0.03 * self.rng.choice([-1, 1], runs.shape) * local_scale(self.space, runs)
        for j in np.tile(np.flatnonzero(self.space.continuous), 12):
            moved = stepped(self.space, runs, j, steps[:, j])
            better = (new := self._sensitivities(moved, slope)) > heights
            runs, heights = np.where(better[:, None], moved, runs), np.maximum(new, heights)
            steps[:, j] *= np.where(better, 1.2, -0.45)
        return runs, heights
