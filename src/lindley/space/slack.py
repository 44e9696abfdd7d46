"""How far the runs of a design may stray, all at once, within the limits.

Offsets are (2, runs, factors): how far down, as negative numbers, and how far up.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from lindley.space.allowed import last_in_a_row
from lindley.space.constraints import TOLERANCE
from lindley.space.moves import room
from lindley.space.space import Space


def slack(space: Space, runs: np.ndarray) -> np.ndarray:
    """Offsets along each factor alone. Neighbours share what a gap leaves them."""
    shared, own = np.array(room(space, runs, runs, 0.5)), np.array(room(space, runs, space.taken))
    offsets = np.where(abs(shared - runs) < abs(own - runs), shared, own) - runs
    offsets *= space.continuous
    shares = np.union1d(np.geomspace(1e-6, 1, 256), np.linspace(0, 1, 1024))
    for side, k, j in np.argwhere(offsets) if space.constraints or space.holes else ():
        path = np.tile(runs[k], (len(shares), 1))
        path[:, j] += shares * offsets[side, k, j]
        offsets[side, k, j] *= shares[last_in_a_row(space.allows(path.clip(space.low, space.high)))]
    return offsets


def within_constraints(
    space: Space, runs: np.ndarray, offsets: np.ndarray, corners: np.ndarray
) -> np.ndarray:
    """Shrunk until these corners of each box are allowed: factors can break a limit together."""

    def allowed(k: int, share: float) -> bool:
        moved = runs[k] + share * np.where(corners, offsets[1, k], offsets[0, k])
        return bool(space.allows(moved.clip(space.low, space.high)).all())

    if not space.constraints:
        return offsets
    return offsets * [[_greatest_share(partial(allowed, k))] for k in range(len(runs))]


def within_budget(
    space: Space, design: np.ndarray, offsets: np.ndarray, corners: np.ndarray
) -> np.ndarray:
    """Those that raise the cost are shrunk, until the dearest corners can all be afforded."""
    if not space.priced:
        return offsets
    costs, dearer = space.costs(design), np.zeros(offsets.shape, bool)
    for side, j in np.ndindex(2, design.shape[1]):
        moved = design + offsets[side] * (np.arange(design.shape[1]) == j)
        dearer[side, :, j] = space.costs(moved) > costs

    def shrunk(share: float) -> np.ndarray:
        return offsets * np.where(dearer, share, 1)

    def affordable(share: float) -> bool:
        runs = np.where(corners[:, None], *(design + shrunk(share))).reshape(-1, design.shape[1])
        dearest = space.costs(runs).reshape(-1, len(design)).max(axis=0)
        return dearest.sum() <= max(space.budget or 0, costs.sum()) * (1 + TOLERANCE)

    return shrunk(_greatest_share(affordable))


def _greatest_share(holds: Callable[[float], bool]) -> float:
    """Up to one, by bisection."""
    low, high = (1.0, 1.0) if holds(1.0) else (0.0, 1.0)
    while high - low > 1e-3:
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
