"""A look along each range before a search, for narrow features and for undefined points.

A few thousand runs spread over a range miss a spectral line, and steps sized by the range jump over
it. So the response f, in units of its noise, is traced along each range on a fine grid. Points are
then placed with density proportional to sqrt|f''|, the spacing that is best for interpolating f
by straight lines. It gives a peak the same share however narrow it is, and a straight trend none.
"""

import copy
from dataclasses import replace

import numpy as np

from lindley.effort import search as effort
from lindley.factors import Range
from lindley.models.families import Family
from lindley.priors.marginals import Guess
from lindley.space.allowed import pool_of_runs
from lindley.space.space import Marks, Space
from lindley.study.study import Study

_NARROW = 1 / 16  # of the range: the usual runs and steps serve any wider feature
_MARKS = 128  # along each range
_INSET = 1e-6  # of the range: how far an undefined end is moved in
_UNSEEN = 1e-3  # in standard deviations of the noise: a parameter with less effect is hidden


def surveyed(study: Study) -> Study:
    """A copy whose space has the narrow features marked, and the undefined points left out."""
    if not study.space.slides:
        return study
    survey, study = _Survey(study), copy.copy(study)
    study.space = survey.space
    model = study.likelihood
    if not model.polynomial and (effort.can_probe(model.cost) or survey.hides_a_parameter()):
        free = np.flatnonzero(study.space.continuous).tolist()
        marks = {j: found for j in free if (found := survey.marks(j)) is not None}
        study.space = replace(study.space, marks=marks)
    return study


class _Survey:
    def __init__(self, study: Study) -> None:
        self.model, prior, self.rng = study.likelihood, study.prior, np.random.default_rng(0)
        self.sizes = effort.survey_sizes(self.model.cost)
        self.theta = prior.values(prior.latent(self.rng.random((32, len(prior.names)))))
        if study.local:
            self.theta[:] = np.where(np.isfinite(prior.mean), prior.mean, self.theta)
        self.guessed = prior.are(Guess) | study.local
        self.runs = pool_of_runs(study.space, self.rng, 64)[:32]
        self.space = self._without_undefined(study.space)
        self.runs = self.runs.clip(self.space.low, self.space.high)
        # A coefficient that is guessed to be zero would hide its term.
        self.theta[1::2] += (self.theta[1::2] == 0) & self.guessed

    def _signals(self, theta: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and noise (lines, runs), a line for each draw and response. NaN if undefined."""

        def as_normal(family: Family) -> np.ndarray:
            return np.where(family.valid, np.broadcast_arrays(*family.stabilised()), np.nan)

        mean, sd = np.hstack([as_normal(family) for family in self.model.attempt(theta, runs)])
        return mean, sd

    def _without_undefined(self, space: Space) -> Space:
        """Noise in proportion to a mean that starts at zero is undefined there, and only there."""
        factors, holes, few = dict(space.factors), [], self.sizes.probes
        for j, (name, factor) in enumerate(space.factors.items()):
            if not isinstance(factor, Range):
                continue
            inset = 10 ** np.floor(np.log10(_INSET * (factor.high - factor.low)))
            inner = np.clip([0, (factor.low + factor.high) / 2], factor.low, factor.high)
            points = np.array([factor.low, factor.high, *inner])
            beside = points + inset * np.where(points < factor.high, 1, -1)
            runs = np.tile(self.runs[:few], (8, 1))
            runs[:, j] = np.append(points, beside).repeat(len(runs) // 8)
            mean, _ = self._signals(self.theta[:few], runs)
            defined = ~np.isnan(mean).reshape(-1, 8, len(runs) // 8)
            undefined = (~defined[:, :4] & defined[:, 4:]).any(axis=(0, 2))
            low, high = np.where(undefined, beside, points)[:2].tolist()
            factors[name] = replace(factor, low=low, high=high)
            holes += [(j, point) for point in inner[undefined[2:]] if low < point < high]
        return replace(space, factors=factors, holes=tuple(holes))

    def hides_a_parameter(self) -> bool:
        """Whether one has no effect on a few runs. Only then is a simulator worth many calls."""
        first, size = self.theta[0], self.theta.shape[1]
        other = np.where(self.guessed, 1.01 * first + 0.01 * (first == 0), self.theta[2])
        theta = np.vstack([first, np.where(np.eye(size), other, first)])
        mean, sd = (
            a.reshape(-1, size + 1, len(self.runs)) for a in self._signals(theta, self.runs)
        )
        effects = abs(mean - mean[:, :1]) / sd + abs(np.log(sd / sd[:, :1]))
        return bool((np.nan_to_num(effects).max(axis=(0, 2))[1:] < _UNSEEN).any())

    def _landmarks(self, j: int) -> np.ndarray:
        """Where features often are: at the start, at zero, or where a parameter says."""
        low, high = self.space.low[j], self.space.high[j]
        values = np.unique(np.append([low, 0], self.model.landmarks(self.theta[:1], self.runs[0])))
        return self.rng.permutation(values[(values >= low) & (values <= high)])[:16]

    def _anchors(self) -> np.ndarray:
        """Runs for lines to pass through. The first may lie on a peak in several factors."""
        free = np.flatnonzero(self.space.continuous).tolist()
        if len(self.space.factors) == 1:
            return self.runs[:1]
        runs = self.rng.choice(self.runs, self.sizes.anchors)
        for j in free:
            runs[:, j] = self.rng.choice(self._landmarks(j), len(runs))
        mean, sd = self._signals(self.theta[:1], runs)
        outlying = np.nan_to_num(abs(mean - np.median(np.nan_to_num(mean), axis=1)[:, None]) / sd)
        return np.vstack([runs[outlying.max(axis=0).argmax()], self.runs[:3]])

    def marks(self, j: int) -> Marks | None:
        """Found on a fine grid, and then resolved by a finer one around them."""
        sizes, each = self.sizes, effort.slopes_seconds(self.model.cost, self.theta.shape[1])
        lines = effort.SURVEY / self.space.continuous.sum() / (each * sizes.grids[-1])
        anchors = self._anchors()[: effort.clipped(lines / 2, 1, 4)]
        draws = effort.clipped(lines / len(anchors), 2, 4)
        for count in sizes.grids:
            grid = self._grid(j, count, self._landmarks(j), sizes.steps)
            if (rough := self._narrow(j, grid, self.theta[:draws], anchors)) is not None:
                centres = rough.at[:: _MARKS // sizes.centres]
                grid = self._grid(j, min(count, 256), centres, 2 * sizes.steps)
                fine = self._narrow(j, grid, self.theta[: sizes.draws], anchors)
                return rough if fine is None else fine
        return None

    def _grid(self, j: int, count: int, centres: np.ndarray, steps: int) -> np.ndarray:
        """Even points, and others that close in on each centre from both sides."""
        low, high = self.space.low[j], self.space.high[j]
        offsets = np.geomspace(1e-8, 0.05, steps) * (high - low)
        near = centres[:, None] + np.concatenate([-offsets, [0], offsets])
        grid = np.unique(np.append(np.linspace(low, high, count), near).clip(low, high))
        return grid[np.append(True, np.diff(grid) > 1e-9 * (high - low))]

    def _narrow(
        self, j: int, grid: np.ndarray, theta: np.ndarray, anchors: np.ndarray
    ) -> Marks | None:
        """Quantiles of the density sqrt|f''|, over the cells where that makes a narrow feature."""
        gaps = np.diff(grid)
        cells, masses = (gaps[1:] + gaps[:-1]) / 2, np.zeros(len(grid) - 2)
        rounding = 10 * self.model.precision * cells**2 / gaps[1:] / gaps[:-1]
        for anchor in anchors:
            runs = np.tile(anchor, (len(grid), 1))
            runs[:, j] = grid
            mean, sd = self._signals(np.unique(theta, axis=0), runs)
            for values, unit in ((mean, sd[:, 1:-1]), (np.log(sd), 1)):
                # f'' dx^2, less what rounding alone could give.
                bend = abs(np.diff(np.diff(values) / gaps)) * cells
                bend -= rounding * abs(values[:, 1:-1])
                masses += np.sqrt(np.nan_to_num(bend / unit, posinf=0).clip(min=0)).sum(axis=0)
        scales = cells * masses.sum() / masses
        narrow = np.where(scales < _NARROW * (grid[-1] - grid[0]), masses, 0)
        if not narrow.sum() > masses.sum() / _MARKS:
            return None
        edges, shares = (grid[1:] + grid[:-1]) / 2, np.append(0, narrow.cumsum()) / narrow.sum()
        levels = (np.arange(_MARKS) + 0.5) / _MARKS
        return Marks(np.interp(levels, shares, edges), scales[np.searchsorted(shares, levels) - 1])
