"""From a criterion to its best exact design."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.objective import Objective
from lindley.errors import InputError
from lindley.search.approximate import rounded_starts
from lindley.search.fitted import for_search
from lindley.search.starts import Search
from lindley.search.tidy import tidy
from lindley.search.zoom import Zoom
from lindley.study.space import Space
from lindley.study.study import MAX_RUNS


@dataclass(frozen=True)
class Optima:
    designs: list[np.ndarray]  # the best, tidied, and then the other local optima
    objective: Objective  # what found them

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
    settings, criterion = criterion.settings, for_search(criterion, pool, runs)
    kind = Search if criterion.model.smooth else Zoom

    def search(objective: Objective, starts: Sequence[np.ndarray], share: float = 1) -> Optima:
        effort = objective.effort * settings.effort * share
        found = kind(objective, space, pool, runs, settings, effort).best(starts)
        best, *others = (one.design for one in found)
        return Optima([best if kind is Zoom else tidy(objective, space, best), *others], objective)

    first = criterion.objective(pool, runs)
    best = last = search(first, [*rounded_starts(first, space, pool, runs, settings), *seeds])
    while not (rough or settings.control.expired) and (
        sequel := criterion.sequel(last.objective, last.best, pool)
    ):
        last = search(sequel, [best.best, *seeds], 0.4)
        if sequel.trusted and sequel.value(last.best) > sequel.value(best.best):
            return last
        best = max(best, last, key=lambda optima: criterion.judge(optima.best).value)
    return best


def spend(criterion: Criterion, space: Space, pool: np.ndarray) -> Optima:
    """The best design within the budget, of whatever size."""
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

    def worth(runs: int) -> float:
        if runs not in tried:
            try:
                best = optimise(hasty, space, pool, runs, rough=True).best
                tried[runs] = criterion.judge(best).value, [best]
            except InputError:  # so many runs do not fit the other limits
                tried[runs] = -np.inf, []
        return tried[runs][0]

    # The value rises with the number of runs until only poor, cheap ones can be afforded.
    best, fewest, most = low, low, high
    while high - low > max(1, low // 25) and not criterion.settings.control.expired:
        upward = high / best > best / low
        probe = round(best * ((high if upward else low) / best) ** 0.4)
        probe = max(probe, best + 1) if upward else min(probe, best - 1)
        if probe in tried:
            break
        singular = worth(best) == worth(probe) == -np.inf and upward and tried[probe][1]
        if worth(probe) > worth(best) or singular:
            low, high, best = (best, high, probe) if upward else (low, best, probe)
        else:
            low, high = (low, probe) if upward else (probe, high)
    while high > low and not criterion.settings.control.expired:  # whole runs make it jagged
        near = [n for n in (best, best - 1, best + 1, low, high) if fewest <= n <= most]
        before, best = best, max(near, key=worth)
        if best == before or best > 25:
            break
    return optimise(criterion, space, pool, best, tried.get(best, (0, []))[1])


def objective_near(criterion: Criterion, design: np.ndarray, pool: np.ndarray) -> Objective:
    """The best stand-in for the criterion around a design. Its scores are in the same units."""
    first = criterion.objective(pool, len(design))
    sequel = criterion.sequel(first, design, pool)
    return sequel if sequel and sequel.trusted else first
