"""A design with groups as its arms: each distinct plan, and the units that follow it."""

import numpy as np

from lindley.results.format import counted
from lindley.search.approximate import apportion
from lindley.space.groups import Plan, is_nested, plans_of
from lindley.study.study import Study


def outermost(study: Study) -> str | None:
    """The group whose members are independent, if there is one."""
    return next(iter(study.groups)) if is_nested(study.groups) else None


def members_in(study: Study, runs: np.ndarray) -> dict[str, int]:
    columns = runs.T[len(study.factors) :]
    return {name: len(np.unique(own)) for name, own in zip(study.groups, columns, strict=True)}


def extent(study: Study, runs: np.ndarray) -> str:
    """Such as "24 subjects, 72 runs"."""
    counts = [*members_in(study, runs).items(), ("run", len(runs))]
    return ", ".join(counted(count, name) for name, count in counts)


def plans_in(study: Study, runs: np.ndarray) -> list[Plan]:
    """In the order of their first members. Crossed groups make one unit, and so one plan."""
    return plans_of(runs, len(study.factors), is_nested(study.groups))


def shared_among(plans: list[Plan], count: int) -> np.ndarray:
    """The design in which so many units follow these plans, in their proportions."""
    sizes = np.array([len(plan.rows) for plan in plans])
    parts, used = [], np.ones(plans[0].members.shape[1], int)
    for plan, units in zip(plans, apportion(sizes / sizes.sum(), count), strict=True):
        for _ in range(units):
            parts.append(np.hstack([plan.runs, used + plan.members]))
            used = used + plan.members.max(axis=0) + 1
    return np.vstack(parts)
