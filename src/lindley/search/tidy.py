"""Turn an optimiser's numbers into ones to work from, at no cost that matters."""

from itertools import combinations, product

import numpy as np

from lindley.criteria.objective import Objective
from lindley.space.allowed import distances, in_order, local_scale
from lindley.space.space import Space


def tidy(objective: Objective, space: Space, design: np.ndarray) -> np.ndarray:
    """Make near neighbours replicates, and round. Every limit still holds."""
    if not space.continuous.any():
        return in_order(design)
    floor = objective.value(design) - objective.noise
    for radius in (0.05, 0.01, 1e-3, 1e-4) if not space.gaps.any() else ():
        group = clusters(space, design, radius)
        merged = centres(space, design, group, np.ones(len(design)))[group]
        if (merged == design).all():
            break
        if space.admits(merged) and objective.value(merged) >= floor - objective.noise:
            design, floor = merged, objective.value(merged) - objective.noise
            break
    return in_order(shortened(objective, space, design, floor))


def clusters(space: Space, runs: np.ndarray, radius: float) -> np.ndarray:
    """A group number for each run. `radius` is a fraction of the ranges."""
    group, scale = np.full(len(runs), -1), local_scale(space, runs)
    for i, run in enumerate(runs):
        if group[i] < 0:
            reach = radius * np.minimum(scale, scale[i]) * space.continuous
            group[(abs(runs - run) <= reach).all(axis=1) & (group < 0)] = group.max() + 1
    return group


def centres(space: Space, runs: np.ndarray, group: np.ndarray, weights: np.ndarray) -> np.ndarray:
    first = runs[np.unique(group, return_index=True)[1]]
    shift = np.zeros_like(first)
    np.add.at(shift, group, (runs - first[group]) * weights[:, None])
    return np.clip(first + shift / np.bincount(group, weights)[:, None], space.low, space.high)


def shortened(objective: Objective, space: Space, design: np.ndarray, floor: float) -> np.ndarray:
    """With the fewest digits that keep the objective at `floor`."""
    for bound in (space.low, space.high):  # an optimiser may stop just short of one
        near = space.continuous & (abs(design - bound) < 1e-7 * (space.high - space.low))
        moved = np.where(near, bound, design)
        if (moved != design).any() and space.admits(moved) and objective.value(moved) >= floor:
            design = moved
    # A time or a dose near zero may need significant digits of its own.
    scales = local_scale(space, space.high + 0 * design), local_scale(space, design)
    for digits, scale in product(range(2, 14), scales):
        rounded = _rounded(space, design, digits - np.floor(np.log10(scale)).astype(int))
        allowed = floor - 1e-5 * (digits > 4)  # nobody can set a factor more finely than this
        if rounded is not None and objective.value(rounded) >= allowed:
            return rounded + 0.0
    return design


def _rounded(space: Space, design: np.ndarray, decimals: np.ndarray) -> np.ndarray | None:
    free = np.flatnonzero(space.continuous)

    def snapped(i: int, nudges: np.ndarray) -> np.ndarray:
        options = np.tile(design[i], (len(nudges), 1))
        for j, places, nudge in zip(free, decimals[i, free], nudges.T, strict=True):
            at_bound = (nudge == 0) & (design[i, j] in (space.low[j], space.high[j]))
            moved = [round(design[i, j].item() + k * 10.0**-places, places) for k in nudge.tolist()]
            options[:, j] = np.where(at_bound, design[i, j], moved)
        return np.clip(options, space.low, space.high)

    nudges = _nudges(len(free))
    result = design.copy()
    order = np.argsort(design[:, space.gaps.argmax()], kind="stable")
    for k, i in enumerate(order):
        reserve = space.costs(design[order[k + 1 :]]).sum() if space.budget else 0
        for tried in (nudges[:1], nudges):
            options = snapped(i, tried)
            usable = space.allows(options)
            if space.coupled:
                usable &= space.fits(result[order[:k]], options, reserve)
            if usable.any():
                result[i] = options[usable][distances(space, options[usable], design[i]).argmin()]
                break
        else:
            return None
    return result


def _nudges(size: int) -> np.ndarray:
    """No step, and one step of the last digit in one or two factors."""
    units = np.eye(size)
    pairs = [
        a * u + b * v for u, v in combinations(units[:12], 2) for a, b in product((1, -1), repeat=2)
    ]
    return np.vstack([np.zeros(size), units, -units, *pairs])
