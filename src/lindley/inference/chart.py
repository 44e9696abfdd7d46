"""Coordinates on the set of parameters at which some targets keep their true values.

With targets phi, some pivots z_P are solved from phi(z) = phi(truth), and the rest are free. By the
co-area formula, the prior's density over the free ones is p(z) / |det d phi / d z_P|.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr

from lindley.inference.coordinates import Coordinates, log_normal

Targets = Callable[[np.ndarray], np.ndarray]  # from z (..., p) to the targets (..., r)

_STEP = 1e-6  # of finite differences
_NEWTON_STEPS, _CONVERGED = 30, 1e-7
_OUTSIDE = 8.0  # prior standard deviations, beyond which a root has no weight
_TRIALS = 512  # draws on which a chart is tested
_MAY_FAIL = 0.002  # of the trials: at a few nats each, less is within a gain's error
_SAME = 1e-4  # relative: two roots, or two values of a target, this close are one
_CHOICES = 8  # of pivots that are tried
_GLANCING = 0.1  # the cosine between the pivots and the targets' gradients, in a poor chart


class Chart:
    """Some coordinates are `held`, `pivots` follow from the `targets`, and the rest are free."""

    def __init__(
        self,
        coordinates: Coordinates,
        held: np.ndarray | None = None,
        pivots: tuple[int, ...] = (),
        targets: Targets = np.asarray,
    ) -> None:
        self.coordinates, self.pivots, self.targets = coordinates, list(pivots), targets
        self.held = np.zeros(coordinates.size, bool) if held is None else held
        self.free = ~self.held & ~np.isin(np.arange(coordinates.size), pivots)
        self.moving = np.flatnonzero(self.free & ~coordinates.discrete)
        self.whole = bool(self.free.all())
        self.newton_steps = 0.0  # for each point, in the last solve
        self.steep = False  # at some draws the targets hardly depend on the pivots, as near a pole
        # Whether `place` gives a density that integrates to one.
        self.normalised = self.whole or (coordinates.prior.standard and not pivots)

    def place(self, z: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move z (sets, draws, p) to where the targets are as at the truth (sets, p).

        Also gives the log of the prior's density there, over the free coordinates.
        """
        coordinates, log_jacobian = self.coordinates, np.zeros(())
        if not self.whole:
            z = np.where(self.free, z, truth[:, None])
        if self.pivots:
            wanted = np.repeat(self.targets(truth), z.shape[1], axis=0)
            flat, log_jacobian = self.solve(z.reshape(-1, coordinates.size), wanted)
            z, log_jacobian = flat.reshape(z.shape), log_jacobian.reshape(z.shape[:2])
        density = coordinates.log_density(z) + coordinates.log_mass(z, self.free) - log_jacobian
        return z, density - log_normal(truth[:, None, self.held & ~coordinates.discrete])

    def values(self, z: np.ndarray) -> np.ndarray:
        """What the model is given."""
        return self.coordinates.prior.values(z)

    def solve(self, z: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Newton's method on the pivots, and its log Jacobian: infinite where there is no root."""
        z, count = z.copy(), len(self.pivots)
        nudges = np.vstack([np.zeros(z.shape[1]), _STEP * np.eye(z.shape[1])[self.pivots]])
        log_jacobian, rows = np.full(len(z), np.inf), np.arange(len(z))
        self.newton_steps = 0.0
        for _ in range(_NEWTON_STEPS):
            self.newton_steps += len(rows) / len(z)
            values = self.targets(z[rows, None] + nudges)
            slopes = (values[:, 1:] - values[:, :1]).mT / _STEP
            logs = np.linalg.slogdet(slopes)[1]
            slopes[~np.isfinite(logs)] = np.eye(count)
            step = np.linalg.solve(slopes, (wanted[rows] - values[:, 0])[..., None])[..., 0]
            length = np.where(np.isfinite(logs), abs(step).max(axis=1), np.nan)
            z[rows[:, None], self.pivots] += np.nan_to_num(step / np.maximum(length, 1)[:, None])
            log_jacobian[rows[length < _CONVERGED]] = logs[length < _CONVERGED]
            inside = abs(z[rows][:, self.pivots]).max(axis=1) < _OUTSIDE
            if not len(rows := rows[(length >= _CONVERGED) & inside]):
                break
        return z, log_jacobian


def chart_of(targets: Targets, coordinates: Coordinates, rng: np.random.Generator) -> Chart | None:
    """None if no choice of pivots has a single root, as for a square or a maximum."""
    z, other = coordinates.draws(_TRIALS, rng), coordinates.draws(_TRIALS, rng)
    values, units, discrete = targets(z), np.eye(coordinates.size, dtype=bool), coordinates.discrete
    spread = np.subtract(*np.percentile(values, [95, 5], axis=0))

    # A target of discrete parameters alone is kept by holding those.
    moves = np.array([(targets(np.where(unit, other, z)) != values).any(axis=0) for unit in units])
    continuous = moves[~discrete].any(axis=0)
    held = discrete & moves[:, ~continuous].any(axis=1)
    if len(np.unique(z[:, held], axis=0)) > len(np.unique(values[:, ~continuous], axis=0)):
        return None  # these targets say less than the discrete parameters behind them
    involved = moves[:, continuous].any(axis=1) & ~held
    if not len(columns := np.flatnonzero(involved & ~discrete)):
        return None

    # The others need as many pivots as their Jacobian has rank.
    jacobians = np.stack([targets(z + _STEP * units[j]) - values for j in columns], axis=-1)
    jacobians = np.nan_to_num(jacobians / _STEP / spread[:, None], posinf=0, neginf=0)
    ranks = np.linalg.matrix_rank(jacobians[:32], rtol=_SAME)
    if not (rank := ranks.max()):
        return None
    solved = list(_most_independent(jacobians[ranks.argmax()].T, rank))
    jacobians = jacobians[:, solved]
    for pivots in _pivot_choices(jacobians[:32], rng):
        chart = Chart(coordinates, held, tuple(columns[pivots]), lambda z: targets(z)[..., solved])
        found, log_jacobian = chart.solve(np.where(chart.free | held, z, other), values[:, solved])
        same = (abs(found - z).max(axis=1) < _SAME) & (log_jacobian < np.inf)
        if (same & (abs(targets(found) - values) <= _SAME * spread).all(1)).mean() > 1 - _MAY_FAIL:
            volumes = np.linalg.svd(jacobians, compute_uv=False).prod(axis=1)
            cosines = np.exp(log_jacobian) / spread[solved].prod() / volumes
            chart.steep = bool((cosines < _GLANCING).mean() > _MAY_FAIL)
            return Chart(coordinates, held | involved) if involved.sum() == rank else chart
    return None


def _pivot_choices(jacobians: np.ndarray, rng: np.random.Generator) -> list[list[int]]:
    """The natural choice first, and then those of ever more wildly rescaled parameters."""
    count, rank, size = jacobians.shape
    scales = np.exp(np.linspace(0, 3, count)[:, None, None] * rng.normal(size=(count, 1, size)))
    natural = np.median(abs(jacobians), axis=0) if rank == 1 else jacobians[0]
    choices = (_most_independent(matrix, rank) for matrix in [natural, *(jacobians * scales)])
    return list(map(list, dict.fromkeys(choices)))[:_CHOICES]


def _most_independent(matrix: np.ndarray, count: int) -> tuple[int, ...]:
    """Of the columns, by pivoted QR."""
    return tuple(sorted(qr(matrix, mode="r", pivoting=True)[1][:count].tolist()))
