"""How far the settings of each plan may slip, all at once, while the design keeps its efficiency.

As for lone runs, each window is sized so that its setting alone loses the same at either end, and
that loss is the greatest at which no slip is found to lose too much. A criterion is concave in the
information, so the worst slips are those that all the members of an arm make alike.
"""

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.search.arms import ArmSearch, State
from lindley.search.windows import MARGIN, rounded_inwards
from lindley.space.layout import Arms

_STEPS = np.geomspace(1e-4, 1, 24)  # along each side of each window
_STARTS, _CORNERS = 4, 128  # of the search for the worst slip, and of the check on the limits
_BISECTIONS, _RETRIES = 9, 4


def arm_windows(
    criterion: Criterion, pool: np.ndarray, table: np.ndarray, efficiency: float
) -> np.ndarray:
    """(2, runs, factors): the ends of each window."""
    assert criterion.study.layout
    arms, runs, counts, row_of = criterion.study.layout.arms_of(table)
    objective = criterion.of_plans(pool, arms.largest_unit, 2)
    search = ArmSearch(objective, arms, pool, criterion.settings)
    sizer, allowed = _Sizer(search, arms, search.state(runs, counts)), -MARGIN * np.log(efficiency)
    for _ in range(_RETRIES):
        ends, worst = sizer.widest(allowed)
        # The objective only stands in for the criterion, which has the last word.
        planned, slipped = (
            criterion.judge(np.hstack([own[row_of], table[:, runs.shape[1] :]]))
            for own in (runs, worst)
        )
        kept = criterion.efficiency(slipped.value - slipped.minus(planned)[1], planned.value) or 0
        if kept >= efficiency:
            return rounded_inwards(ends, runs)[:, row_of]
        allowed *= 0.9 * (1 - efficiency) / (1 - kept)
    return np.stack([runs, runs])[:, row_of]


class _Sizer:
    def __init__(self, search: ArmSearch, arms: Arms, start: State) -> None:
        self.search, self.arms, self.start = search, arms, start
        self.cells = arms.cells(arms.settings)
        self.room = arms.room(start.runs, start.counts, self.cells)  # (2, settings), signed
        self.losses = np.zeros((2, len(self.cells), len(_STEPS)))
        for side, k in np.argwhere(self.room):
            options = start.runs + (_STEPS * self.room[side, k])[:, None, None] * self.cells[k]
            self.losses[side, k] = start.level - search.levels(start, options)[0]
        self.losses = np.log(np.maximum.accumulate(self.losses.clip(1e-12), axis=2))
        rng = search.settings.rng("windows")
        self.corners = rng.random((_CORNERS, len(self.cells))) < 0.5
        self.corners[:2] = [[False], [True]]

    def _runs(self, offsets: np.ndarray) -> np.ndarray:
        return self.start.runs + np.tensordot(offsets, self.cells, 1)

    def _worst(self, sides: np.ndarray) -> State:
        """From a few corners, move one setting at a time to whichever of its places loses most."""
        found, count = [], len(self.cells)
        for corner in self.corners[:_STARTS]:
            offsets = np.where(corner, *sides)
            for _ in range(2 * count):
                now = self.search.state(self._runs(offsets), self.start.counts)
                options = np.where(np.eye(count, dtype=bool), sides[:, None], offsets).reshape(
                    -1, count
                )
                levels = self.search.levels(now, self._runs(options))[0]
                if not levels.min() < now.level - 1e-9:
                    break
                offsets = options[levels.argmin()]
            found.append(now)
        return min(found, key=lambda state: state.level)

    def widest(self, allowed: float) -> tuple[np.ndarray, np.ndarray]:
        """The ends (2, rows, factors) that lose at most so much level, and their worst slip."""
        safe, unsafe = np.log(allowed / len(self.cells) ** 2 / 100), np.log(allowed)
        best = np.stack([self.start.runs] * 2), self.start.runs
        for _ in range(_BISECTIONS):
            loss = (safe + unsafe) / 2
            shares = [
                np.interp(loss, own, np.log(_STEPS), -np.inf)
                for own in self.losses.reshape(-1, len(_STEPS))
            ]
            sides = self.room * np.exp(shares).reshape(2, -1)
            corners = self._runs(np.where(self.corners, *sides))
            broken = self.arms.shortfall(corners, self.start.counts).max() > self.start.shortfall
            if broken or (worst := self._worst(sides)).level < self.start.level - allowed:
                unsafe = loss
            else:
                safe, best = loss, (self._runs(sides), worst.runs)
        return best
