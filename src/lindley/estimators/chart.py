"""Coordinates for the parameters, with the targets held at their true values if need be."""

import math

import numpy as np
from scipy.linalg import qr

from lindley.estimators.simulation import Simulation, log_normal

_STEP, _TRIALS = 1e-6, 512
_FLAT = 0.1  # the cosine between the pivots and the targets' gradients, below which a chart is poor


class Chart:
    """Some coordinates are `held`, some `pivots` follow from the targets, and the rest are free."""

    def __init__(
        self,
        simulation: Simulation,
        held: np.ndarray | None = None,
        pivots: tuple[int, ...] = (),
        solved: tuple[int, ...] = (),  # the targets that fix the pivots
    ) -> None:
        self.simulation, self.pivots, self.solved = simulation, list(pivots), list(solved)
        self.held = np.zeros(simulation.size, bool) if held is None else held
        self.free = ~self.held & ~np.isin(np.arange(simulation.size), pivots)
        self.moving = np.flatnonzero(self.free & ~simulation.discrete)
        self.whole = bool(self.free.all())
        self.newton_steps = 0.0  # for each point, in the last solve
        self.steep = False  # at some draws the targets hardly depend on the pivots, as near a pole
        # Whether `place` gives a density that integrates to one.
        self.normalised = self.whole or (simulation.prior.standard and not pivots)

    def targets(self, z: np.ndarray) -> np.ndarray:
        simulation = self.simulation
        return simulation.targets(simulation.prior.values(z), checked=False)[..., self.solved]

    def place(self, z: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move z (sets, draws, p) to where the targets are as at the truth (sets, p).

        Also gives the log of the prior's density there, over the free coordinates.
        """
        simulation, volume = self.simulation, np.zeros(())
        if not self.whole:
            z = np.where(self.free, z, truth[:, None])
        if self.pivots:
            wanted = np.repeat(self.targets(truth), z.shape[1], axis=0)
            flat, volume = self.solve(z.reshape(-1, simulation.size), wanted)
            z, volume = flat.reshape(z.shape), volume.reshape(z.shape[:2])
        density = simulation.log_density(z) + simulation.log_mass(z, self.free) - volume
        return z, density - log_normal(truth[:, None, self.held & ~simulation.discrete])

    def solve(self, z: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Newton's method on the pivots, and its log Jacobian: infinite where there is no root."""
        z, count = z.copy(), len(self.pivots)
        nudges = np.vstack([np.zeros(z.shape[1]), _STEP * np.eye(z.shape[1])[self.pivots]])
        volume, rows = np.full(len(z), np.inf), np.arange(len(z))
        self.newton_steps = 0.0
        for _ in range(30):
            self.newton_steps += len(rows) / len(z)
            values = self.targets(z[rows, None] + nudges)
            slopes = (values[:, 1:] - values[:, :1]).mT / _STEP
            logs = np.linalg.slogdet(slopes)[1]
            slopes[~np.isfinite(logs)] = np.eye(count)
            step = np.linalg.solve(slopes, (wanted[rows] - values[:, 0])[..., None])[..., 0]
            length = np.where(np.isfinite(logs), abs(step).max(axis=1), np.nan)
            z[rows[:, None], self.pivots] += np.nan_to_num(step / np.maximum(length, 1)[:, None])
            volume[rows[length < 1e-7]] = logs[length < 1e-7]
            rows = rows[(length >= 1e-7) & (abs(z[rows][:, self.pivots]).max(axis=1) < 8)]
            if not len(rows):
                break
        return z, volume


def chart_of_targets(simulation: Simulation) -> Chart | None:
    """None if no choice of pivots has a single root, as for a square or a maximum."""
    rng, prior = simulation.settings.rng("chart"), simulation.prior
    z, other = simulation.draws(_TRIALS, rng), simulation.draws(_TRIALS, rng)
    values = simulation.targets(prior.values(z))
    spread = np.subtract(*np.percentile(values, [95, 5], axis=0))

    def changes(moved: np.ndarray) -> np.ndarray:
        return simulation.targets(prior.values(moved), checked=False) - values

    units = np.eye(simulation.size, dtype=bool)
    reaches = np.array([changes(np.where(unit, other, z)).any(axis=0) for unit in units])
    smooth = reaches[~simulation.discrete].any(axis=0)
    held = simulation.discrete & reaches[:, ~smooth].any(axis=1)
    if len(np.unique(z[:, held], axis=0)) > len(np.unique(values[:, ~smooth], axis=0)):
        return None  # these targets say less than the discrete parameters behind them
    involved = reaches[:, smooth].any(axis=1) & ~held
    columns = np.flatnonzero(involved & ~simulation.discrete)
    if not len(columns):
        return None
    every = np.stack([changes(z + _STEP * units[j]) / _STEP for j in columns], axis=-1)
    every = np.nan_to_num(every / spread[:, None], posinf=0, neginf=0)
    slopes = every[:32]
    ranks = [np.linalg.matrix_rank(slope, rtol=1e-4) for slope in slopes]
    if not (rank := max(ranks)):
        return None
    solved = _leading(slopes[np.argmax(ranks)].T, rank)
    scales = np.exp(np.linspace(0, 3, 32)[:, None, None] * rng.normal(size=(32, 1, len(columns))))
    choices = [np.median(abs(slopes), axis=0) if rank == 1 else slopes[0], *(slopes * scales)]
    for choice in list(dict.fromkeys(_leading(s[list(solved)], rank) for s in choices))[:8]:
        chart = Chart(simulation, held, tuple(columns[list(choice)]), solved)
        found, volume = chart.solve(np.where(chart.free | held, z, other), values[:, solved])
        same = (abs(found - z).max(axis=1) < 1e-4) & (volume < math.inf)
        others = np.abs(changes(found)) <= 1e-4 * spread
        if (same & others.all(axis=1)).mean() > 0.998:
            sizes = np.linalg.svd(every[:, list(solved)], compute_uv=False).prod(axis=1)
            chart.steep = bool(
                (np.exp(volume) / spread[list(solved)].prod() < _FLAT * sizes).mean() > 0.002
            )
            return Chart(simulation, held | involved) if involved.sum() == rank else chart
    return None


def _leading(matrix: np.ndarray, count: int) -> tuple[int, ...]:
    """The most independent columns."""
    return tuple(sorted(qr(matrix, mode="r", pivoting=True)[1][:count].tolist()))
