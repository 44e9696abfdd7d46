"""The order of a run sheet: random, as far as the groups and the passing of time allow."""

import numpy as np

from lindley.space.groups import is_nested
from lindley.study.study import Study

_TIME_UNITS = {
    "ms", "s", "sec", "second", "min", "minute", "h", "hr", "hour", "d", "day", "wk", "week", "mo",
    "month", "y", "yr", "year",
}  # fmt: skip


def times_of(study: Study) -> np.ndarray:
    """For each factor, whether runs that depend on each other must be made in its order."""
    found = np.zeros(len(study.factors), bool)
    if not (study.groups or study.correlation):
        return found
    clock = study.ode["time"] if isinstance(study.ode, dict) else getattr(study.ode, "time", None)
    for j, (name, factor) in enumerate(study.factors.items()):
        timed = {factor.unit, factor.unit.lower().removesuffix("s")} & _TIME_UNITS
        found[j] = name == clock or bool(timed) or study.space.gaps[j] > 0
    for noise in study.population.correlations if study.population else ():
        found[noise.along] = True
    return found


def randomised(study: Study, runs: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The order of the runs; and for each run and group, a run whose member takes it over."""
    rng, size, timed = np.random.default_rng(seed), len(study.factors), times_of(study)
    shuffled, nested = np.argsort(rng.permutation(len(runs))), is_nested(study.groups)
    per = np.array([factor.per for factor in study.factors.values()])

    def times(group: str | None) -> np.ndarray:
        return runs[:, :size][:, timed & (per == group)].T

    members: list[np.ndarray] = []
    takers = np.zeros((len(runs), len(study.groups)), int)
    for k, name in enumerate(study.groups):
        holder = members[-1] if nested and k else np.zeros(len(runs))
        # Independent members have no order, even if each is given a time of its own.
        own = times(name) if k or not nested else times(name)[:0]
        takers[:, k] = _takers(runs[:, size + k], holder, own, rng)
        members.append(runs[takers[:, k], size + k])
    # Crossed members share runs, so only one order of all the times keeps each member's own.
    keys = [*members, *times(None)] if nested else [*times(None), *members]
    return np.lexsort([shuffled, *keys[::-1]]), takers


def _takers(
    member: np.ndarray, holder: np.ndarray, times: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Plans are dealt at random among the members that have one size and one holder."""
    _, first, index, sizes = np.unique(member, True, True, True)
    alike, place = [sizes, holder[first]], np.empty(len(first), int)
    place[np.lexsort([rng.random(len(first)), *alike])] = np.lexsort(alike)
    order = np.lexsort([place, *times[::-1, first], holder[first]])
    return first[np.argsort(order)][index]
