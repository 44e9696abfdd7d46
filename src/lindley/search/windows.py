"""How far the runs may slip, all at once, while the design keeps most of its efficiency.

Each window is sized so that its run alone loses the same at either end. That loss is then the
greatest for which a search of all the windows together finds no slip that loses too much.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from scipy.optimize import minimize

from lindley.criteria.criterion import Criterion
from lindley.criteria.objective import Objective
from lindley.space.allowed import local_scale
from lindley.space.constraints import TOLERANCE
from lindley.space.space import Space

_STEPS = 24  # along each side of each window
_STARTS = 12  # of each search for the worst slip
_SECONDS = 1.0  # as planned, for one such search
_CHECKED = 5  # slips, of those that a stand-in finds worst
_MARGIN = 0.98  # of the loss allowed, since a search may fall just short of the worst slip


def windows(
    criterion: Criterion, objective: Objective, space: Space, design: np.ndarray, efficiency: float
) -> np.ndarray:
    """(2, runs, factors): the ends of each window. Replicates share one."""
    exact = objective.trusted and objective.noise <= 1e-6
    if not exact:  # its blocks are samples, and two will do
        objective = replace(objective, kernels=objective.kernels[:2])
    sizer, allowed = _Sizer(criterion, objective, space, design), _MARGIN * (1 - efficiency)
    for _ in range(6):
        ends, slips = sizer.widest(1 - allowed)
        if exact:
            break
        # The objective only stands in for the criterion, which has the last word.
        planned = criterion.judge(design)
        kept = min(
            criterion.efficiency(one.value - one.minus(planned)[1], planned.value) or 0
            for one in map(criterion.judge, slips[:_CHECKED])
        )
        if kept >= efficiency:
            break
        allowed *= 0.9 * (1 - efficiency) / (1 - kept)
    else:
        ends = np.stack([design, design])
    return _rounded_inwards(ends, design)


class _Sizer:
    """A slip is a place in each window, from 0 at its low end to 1 at its high end."""

    def __init__(
        self, criterion: Criterion, objective: Objective, space: Space, design: np.ndarray
    ) -> None:
        self.criterion, self.objective, self.space, self.design = (
            criterion,
            objective,
            space,
            design,
        )
        self.rng, self.best = criterion.settings.rng("windows"), objective.score(design)[0]
        self.distinct, first, group = np.unique(design, True, True, axis=0)
        self.group = group.ravel()
        self.room = _room(space, self.distinct)  # (2, distinct runs, factors), signed
        least = np.minimum(1e-4 * local_scale(space, self.distinct) / abs(self.room), 1e-2)
        self.steps = least ** np.linspace(1, 0, _STEPS)[:, None, None, None]
        self.losses = np.zeros(self.steps.shape)
        for (k, i), j in product(
            enumerate(first.tolist()), np.flatnonzero(space.continuous).tolist()
        ):
            self.losses[:, :, k, j] = self._lost_alone(i, k, j)
        self.losses = np.maximum.accumulate(self.losses.clip(1e-12, 1e9), axis=0)
        self.slips = [np.zeros(design.shape), np.ones(design.shape)]  # the worst ones so far
        self.corners = self.rng.random((256, design.shape[1])) < 0.5
        option = objective.seconds(len(design))[1]
        self.thorough = 2 * _STARTS * min(len(design), 64) * 2 * _STEPS * option < _SECONDS

    def _lost_alone(self, i: int, k: int, j: int) -> np.ndarray:
        self.criterion.settings.control.check()
        options = np.tile(self.design[i], (2 * _STEPS + 1, 1))
        options[1:, j] += (self.steps[:, :, k, j] * self.room[:, k, j]).ravel()
        levels = self.objective.replaced(self.design, i, options)
        return (levels[0] - levels[1:]).reshape(-1, 2)

    def _ends(self, loss: float) -> np.ndarray:
        reach = np.zeros(self.room.shape)
        for at in np.ndindex(reach.shape):
            losses, steps = np.log(self.losses[:, *at]), np.log(self.steps[:, *at])
            reach[at] = np.exp(np.interp(np.log(loss), losses, steps, left=-np.inf))
        sides = self._within_constraints(reach * self.room)
        return self._within_budget(self.design, sides[:, self.group])

    def _within_constraints(self, sides: np.ndarray) -> np.ndarray:
        """Factors that may each slip alone can break a constraint together."""

        def allowed(run: np.ndarray, offsets: np.ndarray, share: float) -> bool:
            return bool(
                self.space.allows(
                    (run + share * offsets).clip(self.space.low, self.space.high)
                ).all()
            )

        for k, run in enumerate(self.distinct if self.space.constraints else ()):
            offsets = np.where(self.corners, sides[1, k], sides[0, k])
            sides[:, k] *= _most(partial(allowed, run, offsets))
        return sides

    def _within_budget(self, design: np.ndarray, sides: np.ndarray) -> np.ndarray:
        space = self.space
        if not (space.budget and space.cost):
            return design + sides
        costs, dearer = space.costs(design), np.zeros(sides.shape, bool)
        for side, j in np.ndindex(2, design.shape[1]):
            moved = design + sides[side] * (np.arange(design.shape[1]) == j)
            dearer[side, :, j] = space.costs(moved) > costs

        def ends(share: float) -> np.ndarray:
            return design + sides * np.where(dearer, share, 1)

        def affordable(share: float) -> bool:
            corners = np.where(self.corners[:32, None], *ends(share)).reshape(-1, design.shape[1])
            dearest = space.costs(corners).reshape(-1, len(design)).max(axis=0)
            return dearest.sum() <= max(space.budget or 0, costs.sum()) * (1 + TOLERANCE)

        return ends(_most(affordable))

    def _kept(self, ends: np.ndarray, slip: np.ndarray) -> float:
        score = self.objective.score(ends[0] + slip * (ends[1] - ends[0]))[0]
        return np.nan_to_num(self.criterion.efficiency(score, self.best) or 0)

    def widest(self, efficiency: float) -> tuple[np.ndarray, list[np.ndarray]]:
        """The windows, and bad designs in them, the worst first. Each guards all later trials."""
        while True:
            safe, unsafe = 1e-12, 10.0
            for _ in range(14):
                ends = self._ends(middle := np.sqrt(safe * unsafe))
                kept = all(self._kept(ends, slip) >= efficiency for slip in self.slips[::-1])
                safe, unsafe = (middle, unsafe) if kept else (safe, middle)
            ends = self._ends(safe)
            starts = [*self.slips[-2:], *(self.rng.random((_STARTS, *self.design.shape)) < 0.5)]
            # Replicates that slip together often lose most.
            starts[2::2] = [start[self.group] for start in starts[2::2]]
            found = (self._descend(ends, 1.0 * start) for start in starts)
            distinct = {slip.round(1).tobytes(): slip for slip in (*self.slips, *found)}
            worst, *others = sorted(distinct.values(), key=partial(self._kept, ends))
            if safe == 1e-12 or self._kept(ends, worst) >= 1 - (1 - efficiency) / _MARGIN**0.25:
                return ends, [ends[0] + slip * (ends[1] - ends[0]) for slip in (worst, *others)]
            self.slips.append(worst)

    def _descend(self, ends: np.ndarray, slip: np.ndarray) -> np.ndarray:
        """To a slip that no gradient step makes worse, nor moving one run to another corner."""
        low, width = ends[0], ends[1] - ends[0]

        def level(flat: np.ndarray) -> tuple[float, np.ndarray]:
            self.criterion.settings.control.check()
            value, gradient = self.objective.value_and_gradient(
                low + flat.reshape(low.shape) * width
            )
            return 100 * max(value, -1e6), 100 * (gradient * width).ravel()

        bounds = [(0, 1)] * slip.size
        runs = self.rng.permutation(len(slip))[: 64 * self.thorough]
        for _ in range(4 if self.thorough else 1):
            before = slip.copy()
            for i in runs:
                self.criterion.settings.control.check()
                places = np.vstack([slip[i], self.corners[: 2 * _STEPS]])
                levels = self.objective.replaced(low + slip * width, i, low[i] + places * width[i])
                slip[i] = places[levels.argmin()]
            found = minimize(level, slip.ravel(), jac=True, bounds=bounds, options={"maxiter": 10})
            slip = found.x.reshape(slip.shape)
            if np.allclose(slip, before, atol=0.01):
                break
        return slip


def _most(holds: Callable[[float], bool]) -> float:
    """The greatest share, up to one, at which a condition holds."""
    low, high = (1.0, 1.0) if holds(1.0) else (0.0, 1.0)
    while high - low > 1e-3:
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def _room(space: Space, runs: np.ndarray) -> np.ndarray:
    """How far each run may go along each factor alone. Neighbours share what a gap leaves them."""
    room = (np.stack([space.low, space.high])[:, None] - runs) * space.continuous
    for j in np.flatnonzero(space.gaps):
        for others, share in ((runs[:, j], 0.5), (space.taken[:, j], 1)):
            apart = others - runs[:, j, None]
            spare = share * np.maximum(abs(apart) - space.gaps[j], 0)
            for side, sign in enumerate((-1, 1)):
                nearest = np.where(sign * apart > 0, spare, np.inf).min(axis=1, initial=np.inf)
                room[side, :, j] = sign * np.minimum(abs(room[side, :, j]), nearest)
    shares = np.union1d(np.geomspace(1e-6, 1, 256), np.linspace(0, 1, 1024))
    for side, k, j in np.argwhere(room) if space.constraints or space.holes else ():
        path = np.tile(runs[k], (len(shares), 1))
        path[:, j] += shares * room[side, k, j]
        allowed = np.append(space.allows(path.clip(space.low, space.high)), False)
        room[side, k, j] *= shares[max(int(allowed.argmin()) - 1, 0)]
    return room


def _rounded_inwards(ends: np.ndarray, design: np.ndarray) -> np.ndarray:
    """To three digits of each window's width, so that the promise holds as printed."""
    rounded = ends.copy()
    for side, i, j in np.argwhere(ends != design):
        places = 2 - int(np.floor(np.log10(ends[1, i, j] - ends[0, i, j])))
        whole = (np.ceil, np.floor)[side](round(ends[side, i, j] * 10.0**places, 7))
        rounded[side, i, j] = round(float(whole) / 10.0**places, places)
    return np.stack([np.minimum(rounded[0], design), np.maximum(rounded[1], design)]) + 0.0
