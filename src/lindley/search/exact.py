"""From a criterion to its best exact design."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.emulation import for_search
from lindley.criteria.objective import Objective
from lindley.errors import InputError, NoAnswer, OutOfTime
from lindley.search.method import method_for
from lindley.search.multistart import Multistart
from lindley.space.allowed import even_design
from lindley.space.space import Space
from lindley.study.study import MAX_RUNS

_FOLLOWING = 0.4  # of its effort, for a later stand-in: the search starts from a good design
_GOLDEN = 0.4  # about the golden section, 0.38, of the logarithm of the size
_JAGGED = 25  # sizes within one part in this are alike; below it, every run counts


@dataclass(frozen=True)
class Optima:
    designs: list[np.ndarray]  # the best, tidied, and then the other local optima
    objective: Objective | None  # what found them; None if time ran out before any search

    @property
    def best(self) -> np.ndarray:
        return self.designs[0]


def optimise(
    criterion: Criterion,
    space: Space,
    pool: np.ndarray,
    runs: int,
    seeds: Sequence[np.ndarray] = (),
    rough: bool = False,
) -> Optima:
    """A `rough` search stops at the criterion's first stand-in."""
    latest = Optima(list(seeds) or [even_design(space, runs, pool)], None)
    if not criterion.settings.control.expired:
        with suppress(OutOfTime):
            for latest in _stages(for_search(criterion, pool, runs), space, pool, runs, seeds):  # noqa: B007
                if rough or criterion.settings.control.expired:
                    break
    return latest


def _stages(
    criterion: Criterion, space: Space, pool: np.ndarray, runs: int, seeds: Sequence[np.ndarray]
) -> Iterator[Optima]:
    """The best so far, after a search on each of the criterion's stand-ins."""
    settings, method = criterion.settings, method_for(criterion)
    objective = criterion.objective(pool, runs)
    search = Multistart(objective, space, pool, runs, settings, objective.effort * settings.effort)
    best = last = Optima(method.designs(search, [*method.starts(search), *seeds]), objective)
    yield best
    while following := criterion.next_objective(objective, last.best, pool):
        objective, effort = following, following.effort * settings.effort * _FOLLOWING
        search = replace(search, objective=objective, effort=effort)
        last = Optima(method.designs(search, [best.best, *seeds]), objective)
        if following.trusted and following.value(last.best) > following.value(best.best):
            yield last
            return
        best = max(best, last, key=lambda optima: criterion.judge(optima.best).value)
        yield best


def spend(criterion: Criterion, space: Space, pool: np.ndarray) -> Optima:
    """The best design within the budget, of whatever size: a golden-section search on that."""
    assert space.budget
    costs = space.costs(pool)
    low, high = (
        max(1, int(space.budget * (1 + 1e-10) / cost)) for cost in (costs.max(), costs.min())
    )
    if low > MAX_RUNS:
        raise InputError(f"The budget buys over {MAX_RUNS:,} runs. Lower it, or give `runs`.")
    high = min(high, MAX_RUNS)
    hasty = type(criterion)(
        criterion.study, replace(criterion.settings, effort=criterion.settings.effort / 4)
    )
    tried: dict[int, tuple[float, list[np.ndarray]]] = {}

    def value(runs: int) -> float:
        if runs not in tried:
            try:
                best = optimise(hasty, space, pool, runs, rough=True).best
                tried[runs] = criterion.judge(best).value, [best]
            except (InputError, NoAnswer):  # too many for the other limits, or too few to estimate
                tried[runs] = -np.inf, []
        return tried[runs][0]

    def fits(runs: int) -> bool:
        with suppress(InputError):
            return bool(len(even_design(space, runs, pool)))
        return False

    # The value rises with the size, until only poor, cheap runs can be afforded.
    best, fewest, most = low, low, high
    while high - low > max(1, low // _JAGGED) and not criterion.settings.control.expired:
        upward = high / best > best / low
        probe = round(best * ((high if upward else low) / best) ** _GOLDEN)
        probe = max(probe, best + 1) if upward else min(probe, best - 1)
        if probe in tried:
            break
        singular = value(best) == value(probe) == -np.inf and upward and fits(probe)
        if value(probe) > value(best) or singular:
            low, high, best = (best, high, probe) if upward else (low, best, probe)
        else:
            low, high = (low, probe) if upward else (probe, high)
    while high > low and not criterion.settings.control.expired:  # whole runs make it jagged
        near = [n for n in (best, best - 1, best + 1, low, high) if fewest <= n <= most]
        before, best = best, max(near, key=value)
        if best == before or best > _JAGGED:
            break
    return optimise(criterion, space, pool, best, tried.get(best, (0, []))[1])


def objective_near(criterion: Criterion, design: np.ndarray, pool: np.ndarray) -> Objective:
    """The best stand-in for the criterion around a design. Its scores are in the same units."""
    first = criterion.objective(pool, len(design))
    following = criterion.next_objective(first, design, pool)
    if not following or following.trusted:
        return following or first
    true = criterion.judge(design).value
    return min(first, following, key=lambda objective: abs(objective.score(design)[0] - true))
