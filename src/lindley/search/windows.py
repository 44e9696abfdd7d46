"""How far the runs may slip, all at once, while the design keeps most of its efficiency.

Each window is sized so that its run alone loses the same at either end. That loss is then the
greatest for which a search of all the windows together finds no slip that loses too much.
"""

from functools import partial
from itertools import product

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.objective import Objective
from lindley.effort.search import WORST_SLIP
from lindley.space.allowed import local_scale
from lindley.space.slack import slack, within_budget, within_constraints
from lindley.space.space import Space

_STEPS = 24  # along each side of each window
_STARTS = 12  # of each search for the worst slip
_EXCHANGED = 64  # the most runs that such a search moves between corners
_CHECKED = 5  # slips, of those that a stand-in finds worst
MARGIN = 0.98  # of the loss allowed, since a search may fall just short of the worst slip


def windows(
    criterion: Criterion, objective: Objective, space: Space, design: np.ndarray, efficiency: float
) -> np.ndarray:
    """(2, runs, factors): the ends of each window. Replicates share one."""
    exact = objective.trusted and objective.noise <= 1e-6
    sizer = _Sizer(criterion, objective if exact else objective.coarse(), space, design)
    allowed = MARGIN * (1 - efficiency)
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
    return rounded_inwards(ends, design)


class _Sizer:
    """A slip is a place in each window, from 0 at its low end to 1 at its high end."""

    def __init__(
        self, criterion: Criterion, objective: Objective, space: Space, design: np.ndarray
    ) -> None:
        self.criterion, self.control = criterion, criterion.settings.control
        self.objective, self.space, self.design = objective, space, design
        self.rng, self.best = criterion.settings.rng("windows"), objective.score(design)[0]
        self.distinct, first, group = np.unique(design, True, True, axis=0)
        self.group, self.room = group.ravel(), slack(space, self.distinct)
        # What each run loses alone, at geometric steps towards the end of its room.
        least = np.minimum(1e-4 * local_scale(space, self.distinct) / abs(self.room), 1e-2)
        self.steps = least ** np.linspace(1, 0, _STEPS)[:, None, None, None]
        self.losses = np.zeros(self.steps.shape)
        for k, j in product(range(len(first)), np.flatnonzero(space.continuous).tolist()):
            self.losses[:, :, k, j] = self._lost_alone(int(first[k]), k, j)
        self.losses = np.maximum.accumulate(self.losses.clip(1e-12, 1e9), axis=0)
        self.slips = [np.zeros(design.shape), np.ones(design.shape)]  # the worst ones so far
        self.corners = self.rng.random((256, design.shape[1])) < 0.5
        option = objective.seconds(len(design))[1]
        self.thorough = (
            2 * _STARTS * min(len(design), _EXCHANGED) * 2 * _STEPS * option < WORST_SLIP
        )

    def _lost_alone(self, i: int, k: int, j: int) -> np.ndarray:
        self.control.check()
        options = np.tile(self.design[i], (2 * _STEPS + 1, 1))
        options[1:, j] += (self.steps[:, :, k, j] * self.room[:, k, j]).ravel()
        levels = self.objective.replaced(self.design, i, options)
        return (levels[0] - levels[1:]).reshape(-1, 2)

    def _ends(self, loss: float) -> np.ndarray:
        """Of the windows in which each run alone loses this much, within the limits."""
        reach = np.zeros(self.room.shape)
        for at in np.ndindex(reach.shape):
            losses, steps = np.log(self.losses[:, *at]), np.log(self.steps[:, *at])
            reach[at] = np.exp(np.interp(np.log(loss), losses, steps, left=-np.inf))
        offsets = within_constraints(self.space, self.distinct, reach * self.room, self.corners)
        offsets = within_budget(self.space, self.design, offsets[:, self.group], self.corners[:32])
        return self.design + offsets

    def _kept(self, ends: np.ndarray, slip: np.ndarray) -> float:
        score = self.objective.score(ends[0] + slip * (ends[1] - ends[0]))[0]
        return np.nan_to_num(self.criterion.efficiency(score, self.best) or 0)

    def widest(self, efficiency: float) -> tuple[np.ndarray, list[np.ndarray]]:
        """The windows, and bad designs in them, the worst first.

        By cutting planes: bisect on the loss against the slips so far, then look for a worse one.
        """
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
            if safe == 1e-12 or self._kept(ends, worst) >= 1 - (1 - efficiency) / MARGIN**0.25:
                return ends, [ends[0] + slip * (ends[1] - ends[0]) for slip in (worst, *others)]
            self.slips.append(worst)

    def _descend(self, ends: np.ndarray, slip: np.ndarray) -> np.ndarray:
        """To a worse corner, by exchanges if they can be afforded, and by Frank-Wolfe steps."""
        low, width = ends[0], ends[1] - ends[0]
        runs = self.rng.permutation(len(slip))[: _EXCHANGED * self.thorough]
        for _ in range(4 if self.thorough else 10):
            before = slip.copy()
            for i in runs:
                self.control.check()
                places = np.vstack([slip[i], self.corners[: 2 * _STEPS]])
                levels = self.objective.replaced(low + slip * width, i, low[i] + places * width[i])
                slip[i] = places[levels.argmin()]
            self.control.check()
            level, gradient = self.objective.value_and_gradient(low + slip * width)
            downhill = np.where(gradient == 0, slip, gradient < 0)
            if (downhill != slip).any() and self.objective.value(low + downhill * width) < level:
                slip = downhill
            if (slip == before).all():
                break
        return slip


def rounded_inwards(ends: np.ndarray, design: np.ndarray) -> np.ndarray:
    """To three digits of each window's width, so that the promise holds as printed."""
    rounded = ends.copy()
    for side, i, j in np.argwhere(ends != design):
        places = 2 - int(np.floor(np.log10(ends[1, i, j] - ends[0, i, j])))
        whole = (np.ceil, np.floor)[side](round(ends[side, i, j] * 10.0**places, 7))
        rounded[side, i, j] = round(float(whole) / 10.0**places, places)
    return np.stack([np.minimum(rounded[0], design), np.maximum(rounded[1], design)]) + 0.0
