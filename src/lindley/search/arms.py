"""The search for plans, and for how many units follow each.

Iterated local search. Each climb is coordinate exchange (Meyer and Nachtsheim 1995), with transfers
of units between arms, and then a slide along the continuous factors. A design that comes nearer to
meeting the limits beats any that does not.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from scipy.optimize import minimize

from lindley.criteria.concave import ConcaveCriterion
from lindley.criteria.criterion import Criterion
from lindley.effort import groups as effort
from lindley.errors import InputError, OutOfTime
from lindley.settings import Settings
from lindley.space.allowed import local_scale, project
from lindley.space.layout import Arms, Layout

_SAME = 1e-5  # levels this close are one optimum, found again
_AGREEING = 4  # fresh starts that must reach the best, for the search to end early
_LEAST_STARTS, _MOST_STARTS, _TRIES = 4, 400, 12  # the last, to meet the limits at all
_USUAL_ARMS = 12  # or two for each parameter: an optimum seldom needs more different plans
_WEIGHT_PARTS = 2000  # into which the weights of an approximate design are cut
_SWEEPS = 8
_STEP = 1e-6  # of finite differences, as a fraction of a factor's scale
_MOST_CONSTRAINED = 200  # variables: SLSQP is cubic in them
_CLEARANCE = 1e-9  # SLSQP ends within this of its constraints, on either side


class PlanObjective(Protocol):
    """It knows a design by the sum of its units' information."""

    @property
    def noise(self) -> float:
        """Changes of level below this mean nothing."""

    def information(self, plans: np.ndarray, members: np.ndarray) -> np.ndarray: ...

    def levels(self, totals: np.ndarray) -> np.ndarray: ...

    def seconds(self, runs: int) -> float: ...


@dataclass(frozen=True)
class State:
    runs: np.ndarray  # (rows, factors)
    counts: np.ndarray  # (arms,)
    information: np.ndarray  # (arms, ...): of one unit of each
    level: float
    shortfall: float

    @property
    def rank(self) -> tuple[float, float]:
        return -self.shortfall, self.level


def best_plans(criterion: Criterion, pool: np.ndarray) -> np.ndarray:
    """The table of the best design found, for a study that has a layout."""
    assert criterion.study.layout
    arms, best = _best(criterion, criterion.study.layout, pool, 1.0)
    return arms.table(best.runs, best.counts)


def best_weighted_plans(
    criterion: ConcaveCriterion, pool: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A table with one member on each plan, and for each row the weight of its member."""
    layout = criterion.study.layout
    assert layout
    if not layout.groups or any(group is None for _, group in layout.tallies):
        raise InputError(
            "Weights go on the plans of a group's members, with no counts over the whole design. "
            "Ask for an exact design."
        )
    many = layout.with_members(_WEIGHT_PARTS)
    arms, best = _best(criterion, many, pool, criterion.mass / _WEIGHT_PARTS)
    arms, runs, counts, _ = many.arms_of(arms.table(best.runs, best.counts))
    return arms.table(runs, None), counts[arms.arm_of] / _WEIGHT_PARTS


def _best(
    criterion: Criterion, layout: Layout, pool: np.ndarray, scale: float
) -> tuple[Arms, State]:
    """Each unit counts as `scale` of one."""
    settings, usual = criterion.settings, max(_USUAL_ARMS, 2 * len(criterion.prior.names))
    arms = layout.arms(criterion.study.runs if scale == 1 else None, usual)
    objective_on = partial(criterion.of_plans, pool, arms.largest_unit)
    search = ArmSearch(objective_on(1), arms, pool, settings, scale)
    best = search.explore()
    if best.shortfall:
        if settings.control.expired:
            raise settings.control.out_of_time("a design met the limits")
        unmet = [text for text, short in arms.shortfalls(best.runs, best.counts).items() if short]
        raise InputError(
            f"No design was found that meets {' and '.join(unmet)}. Relax that, or change the "
            "numbers of runs, members or arms."
        )
    with suppress(OutOfTime):
        search.objective = objective_on(effort.REFINEMENT)
        best = search.state(best.runs, best.counts)
        best = search.rounded(search.slide(search.transfer(best), 1e-8, 60))
    return arms, best


class ArmSearch:
    def __init__(
        self,
        objective: PlanObjective,
        arms: Arms,
        pool: np.ndarray,
        settings: Settings,
        scale: float = 1.0,
    ) -> None:
        self.scale = scale
        self.objective, self.arms, self.pool, self.settings = objective, arms, pool, settings
        self.space, self.control, self.spent = arms.layout.space, settings.control, 0.0

    def explore(self) -> State:
        """Even starts are fresh. Odd ones draw a part of the best design afresh."""
        arms, found, budget = self.arms, list[State](), effort.SEARCH * self.settings.effort
        best = None
        for index in range(_MOST_STARTS):
            rng = self.settings.rng("start", index)
            runs, counts = arms.random(self.pool, rng), arms.even_counts()
            if best and index % 2:
                runs, counts = arms.mixed(best.runs, runs, rng), best.counts
            try:
                found.append(self.climb(self.state(runs, counts), rng))
            except OutOfTime:
                if not best:
                    raise
            best = max(found, key=lambda state: state.rank)
            agreeing = sum(state.level > best.level - _SAME for state in found[::2])
            needed = _TRIES if best.shortfall else _LEAST_STARTS * (self.spent < 4 * budget)
            done = self.spent > budget or agreeing >= _AGREEING * max(self.settings.effort, 1)
            if self.control.expired or (done and len(found) >= needed):
                break
            self.control.report("Searching", min(self.spent / budget, 1))
        assert best
        return best

    def _information(self, options: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Of the pairs of an option and an arm that are `wanted`, in order."""
        self.control.check()
        option, arm = np.nonzero(wanted)
        order, parts = np.argsort(self.arms.shape_of[arm], kind="stable"), []
        for k in np.unique(self.arms.shape_of[arm]):
            own, members = self.arms.shape_of[arm] == k, self.arms.shapes[k].members
            rows = np.searchsorted(self.arms.arm_of, arm[own])[:, None] + np.arange(len(members))
            parts.append(self.objective.information(options[option[own, None], rows], members))
            self.spent += effort.MOVE_OVERHEAD + own.sum() * self.objective.seconds(len(members))
        return self.scale * np.concatenate(parts)[np.argsort(order)]

    def state(self, runs: np.ndarray, counts: np.ndarray) -> State:
        information = self._information(runs[None], np.ones((1, len(counts)), bool))
        level = self.objective.levels(np.tensordot(counts, information, 1)[None])[0]
        return State(runs, counts, information, level, float(self.arms.shortfall(runs, counts)))

    def levels(self, now: State, options: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of other runs (options, rows, factors); the arms that each changes; their information."""
        starts = np.searchsorted(self.arms.arm_of, np.arange(len(now.counts)))
        changed = np.logical_or.reduceat((options != now.runs).any(axis=2), starts, axis=1)
        changed[0, 0] |= not changed.any()
        new, (option, arm) = self._information(options, changed), np.nonzero(changed)
        old = np.nan_to_num(now.information)
        totals = np.tensordot(now.counts, old, 1) + np.zeros((len(options), 1, 1, 1))
        np.add.at(totals, option, now.counts[arm, None, None, None] * (new - old[arm]))
        return self.objective.levels(totals), changed, new

    def _best_of(self, now: State, options: np.ndarray) -> State:
        shortfalls = self.arms.shortfall(options, now.counts)
        if not len(options := options[shortfalls <= min(shortfalls.min(), now.shortfall)]):
            return now
        levels, changed, new = self.levels(now, options)
        best, information = levels.argmax(), now.information.copy()
        information[changed[best]] = new[np.nonzero(changed)[0] == best]
        other = State(options[best], now.counts, information, levels[best], shortfalls.min())
        return other if other.rank > (-now.shortfall, now.level + 1e-9) else now

    def transfer(self, now: State) -> State:
        """Move units between arms for as long as that helps."""
        while len(options := self.arms.transfers(now.counts)) > 1 and not self.control.expired:
            shortfalls = self.arms.shortfall(now.runs, options)
            options = options[shortfalls <= shortfalls.min()]
            levels = self.objective.levels(np.tensordot(options, now.information, 1))
            self.spent += effort.MOVE_OVERHEAD + len(options) * self.objective.seconds(0)
            other = replace(
                now, counts=options[levels.argmax()], level=levels.max(), shortfall=shortfalls.min()
            )
            if not other.rank > (-now.shortfall, now.level + 1e-9):
                break
            now = other
        return now

    def climb(self, now: State, rng: np.random.Generator) -> State:
        for _ in range(_SWEEPS):
            before = now
            for move in self.arms.moves(now.runs, self.pool, rng):
                if self.control.expired:
                    return now
                now = self._best_of(now, move(now.runs))
            # With a slide to come, exchanges need only find the right neighbourhood.
            enough = (300 * _SAME if self.space.slides else 0) + 1e-9
            if self.arms.sizes_vary and (now.shortfall or now.level < before.level + 30 * enough):
                now = self.transfer(now)
                order, counts = self.arms.without_empty(now.counts)
                now = self.state(now.runs[order], counts) if (counts != now.counts).any() else now
            if now.shortfall >= before.shortfall and now.level < before.level + enough:
                break
        return self.slide(now)

    def slide(self, now: State, tolerance: float = _SAME, steps: int = 12) -> State:
        """By SLSQP within any limits, and otherwise by L-BFGS-B."""
        space, margins = self.space, self.arms.margins(now.runs)
        free = [(j, rows) for j, rows in self.arms.tied_settings(now.runs) if space.continuous[j]]
        limited = [len(part) > 0 for part in margins(now.runs)]
        if not free or now.shortfall or (any(limited) and len(free) > _MOST_CONSTRAINED):
            return now
        columns, first = np.array([(j, rows.argmax()) for j, rows in free]).T
        start, scale = now.runs[first, columns], local_scale(space, now.runs)[first, columns] / 4
        low, high = ((bound[columns] - start) / scale for bound in (space.low, space.high))
        directions, count = self.arms.cells(free) * scale[:, None, None], len(now.runs)

        highest = [now]  # a line search that fails at a step in the model may end lower

        def runs_at(u: np.ndarray) -> np.ndarray:
            return (now.runs + np.tensordot(u, directions, 1)).clip(space.low, space.high)

        def loss(u: np.ndarray) -> tuple[float, np.ndarray]:
            if self.control.expired:
                raise self.control.out_of_time("the climb ended")
            here = self.state(runs_at(u), now.counts)
            nudges = np.where(u + _STEP < high, _STEP, -_STEP)
            near = self.levels(here, here.runs + nudges[:, None, None] * directions)[0]
            if here.level > highest[-1].level and not here.shortfall:
                highest.append(here)
            return count * (now.level - here.level), count * (here.level - near) / nudges

        limits = [
            {"type": "ineq", "fun": lambda u: margins(runs_at(u))[0] - _CLEARANCE},
            {"type": "eq", "fun": lambda u: margins(runs_at(u))[1]},
        ]
        with suppress(OutOfTime):
            u = minimize(
                loss,
                np.zeros(len(free)),
                jac=True,
                bounds=np.column_stack([low, high]),
                method="SLSQP" if any(limited) else "L-BFGS-B",
                constraints=[limit for limit, used in zip(limits, limited, strict=True) if used],
                options={"maxiter": steps, "ftol": tolerance},
            ).x
            path = (runs_at(share * np.nan_to_num(u)) for share in (1, 1 - 1e-6, 0.99, 0.5))
            return self._best_of(highest[-1], np.array([project(space, runs) for runs in path]))
        return highest[-1]

    def rounded(self, now: State) -> State:
        """With the fewest digits that lose next to nothing."""
        for options in self.arms.roundings(now.runs):
            other = self.state(options, now.counts)
            if not other.shortfall and other.level > now.level - self.objective.noise:
                return other
        return now
