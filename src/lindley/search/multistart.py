"""Multistart with iterated local search: many rough climbs, and then the best of them with care."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lindley.control import Control
from lindley.criteria.objective import Objective
from lindley.effort.search import MOVE_OVERHEAD, clipped
from lindley.errors import OutOfTime
from lindley.numerics.arrays import precise
from lindley.search.exchange import PointExchange
from lindley.search.polish import polish
from lindley.search.swaps import Tabu
from lindley.settings import Settings
from lindley.space.allowed import in_order, random_design
from lindley.space.space import Space

_MOST_STARTS = 200
_BATCH = 4  # starts between looks at the results. Workers do not change it, nor so the answer
_SAME = 1e-4  # values this close are one optimum, found again
_MANY_OPTIONS, _FEW_OPTIONS = 48, 11  # for one exchange. Each number costs a compilation


@dataclass(frozen=True)
class Found:
    design: np.ndarray
    value: float
    seconds: float = 0.0  # as planned, not by the clock


def _best_first(found: Iterable[Found]) -> list[Found]:
    return sorted(found, key=lambda one: -one.value)


@dataclass(frozen=True)
class Multistart:
    objective: Objective
    space: Space
    pool: np.ndarray
    runs: int
    settings: Settings
    effort: float  # in the objective's seconds
    shared: bool = True  # whether starts may go to workers

    @property
    def control(self) -> Control:
        return self.settings.control

    def best(self, seeds: Sequence[np.ndarray] = ()) -> list[Found]:
        """Distinct local optima, the best first. Each seed is a start, too."""
        found: list[Found] = []
        try:
            self._explore(seeds, found)
            found = self._refine(_best_first(found))
        except OutOfTime:
            if not found:
                raise
        return _best_first(found)

    def _explore(self, seeds: Sequence[np.ndarray], found: list[Found]) -> None:
        """Add to `found`, until the effort is spent or enough fresh starts agree on the best."""
        cheap = self.objective.sketch(0).seconds(self.runs)[0] * 1000 < self.effort
        # A budget, or a second factor, brings more local optima.
        enough = 12 if self.space.priced else 3 if len(self.space.factors) == 1 else 5
        while len(found) < _MOST_STARTS:
            leaders, spent = _best_first(found), sum(one.seconds for one in found) / self.effort
            agreeing = sum(one.value > leaders[0].value - _SAME for one in found[::2])
            if found and (spent > 1 or agreeing >= enough or self.control.expired):
                break
            self.control.report("Searching", 0.8 * min(spent, 1))
            # After the seeds, odd starts perturb the two leaders in turn. Even ones are fresh.
            starts = [
                (i, seeds[i], False)
                if i < len(seeds)
                else (i, leaders[i // 2 % 2].design if found and i % 2 else None, True)
                for i in range(len(found), len(found) + (_BATCH if spent < 0.5 and cheap else 2))
            ]
            for one in (self.control.map if self.shared else map)(self.start, starts):
                found.append(one)
                if self.control.expired:
                    break

    def start(self, task: tuple[int, np.ndarray | None, bool]) -> Found:
        """One climb on a sketch, given its index, any design, and whether to perturb that."""
        index, design, perturb = task
        if self.control.expired:
            raise self.control.out_of_time("this start")
        with precise():
            rng, sketch = self.settings.rng("start", index), self.objective.sketch(index)
            exchange = PointExchange(sketch, self.space, self.pool, self._option_count(sketch), rng)
            walking = 0.0
            if design is None:
                design = random_design(self.space, self.runs, self.pool, rng)
                if self._tabu:
                    design, walking = self._tabu.improve(design, rng, self.control)
            elif perturb:
                design = exchange.perturbed(design)
            design, climbing = self._climb(exchange, design)
            design, scoring = in_order(design), self.objective.seconds(self.runs)[0]
            return Found(design, self.objective.value(design), walking + climbing + scoring)

    @cached_property
    def _tabu(self) -> Tabu | None:
        form = self.objective.closed_form(self.pool[0])
        return Tabu(form, self.space, self.pool, self.effort) if form else None

    def _option_count(self, objective: Objective) -> int:
        """Many, if the effort then pays for some 40 sweeps."""
        if objective.seconds(self.runs)[1] * self.runs < self.effort / 2000:
            return _MANY_OPTIONS
        return _FEW_OPTIONS if self.space.slides else min(_FEW_OPTIONS, len(self.pool))

    def _climb(self, exchange: PointExchange, design: np.ndarray) -> tuple[np.ndarray, float]:
        """Alternate gradients and exchanges until neither helps. Returns the seconds, too.

        Gradients may take half of its share of the effort at a turn, and exchanges a third. Where
        there are no gradients, sweeps are whole and may take all the effort.
        """
        objective, slides, share = exchange.objective, self.space.slides, self.effort / 4
        gradient, option = objective.seconds(self.runs)
        move, spent = exchange.count * option + MOVE_OVERHEAD, 0.0
        steps = clipped(share / gradient / 2, 20, 200)
        moves = clipped(share / move / 3, 1, self.runs) if slides else self.runs
        while True:
            design, _, calls = polish(objective, self.space, design, self.control, steps, _SAME)
            spent += calls * gradient
            if self.control.expired or (slides and spent > share):
                return design, spent
            design, rise, tried = exchange.sweep(design, moves, self.control)
            spent += tried * move
            if rise < _SAME * slides / self.runs + 1e-9 or spent > self.effort:
                return design, spent

    def _refine(self, ranked: list[Found]) -> list[Found]:
        """Polish as many leaders on the whole objective as can have 200 gradients each."""
        distinct = _best_first(
            {one.design.round(9).tobytes(): one for one in ranked[::-1]}.values()
        )
        gradients = self.effort / self.objective.seconds(self.runs)[0]
        finalists, steps = clipped(gradients / 200, 1, 4), clipped(gradients / 2, 15, 300)
        for rank, one in enumerate(distinct[:finalists]):
            self.control.report("Refining", 0.8 + 0.2 * rank / finalists)
            design, value, _ = polish(
                self.objective, self.space, one.design, self.control, steps, 1e-10
            )
            distinct[rank] = Found(design, value)
        return distinct
