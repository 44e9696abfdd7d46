"""Simpler designs near a given one: neighbours merged into replicates, and fewer digits."""

from collections.abc import Iterator
from itertools import combinations, product

import numpy as np

from lindley.space.allowed import distances, local_scale
from lindley.space.space import Space, first_of_each


def clusters(space: Space, runs: np.ndarray, radius: float) -> np.ndarray:
    """A cluster number for each run. `radius` is a fraction of the local scale."""
    cluster, scale = np.full(len(runs), -1), local_scale(space, runs)
    for i, run in enumerate(runs):
        if cluster[i] < 0:
            reach = radius * np.minimum(scale, scale[i]) * space.continuous
            cluster[(abs(runs - run) <= reach).all(axis=1) & (cluster < 0)] = cluster.max() + 1
    return cluster


def merged(
    space: Space, runs: np.ndarray, weights: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted centre of each cluster, and each run's cluster."""
    cluster = clusters(space, runs, radius)
    first = runs[first_of_each(cluster)]  # offsets from it keep levels and bounds exact
    shift = np.zeros_like(first)
    np.add.at(shift, cluster, (runs - first[cluster]) * weights[:, None])
    centres = first + shift / np.bincount(cluster, weights)[:, None]
    return centres.clip(space.low, space.high), cluster


def onto_bounds(space: Space, design: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """An optimiser may stop just short of a bound."""
    return np.where(space.continuous & (abs(design - bound) < 1e-7 * space.width), bound, design)


def roundings(space: Space, design: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """With ever more digits: their number, and the rounded design if it meets every limit."""
    # A time or a dose near zero may need significant digits of its own.
    scales = local_scale(space, space.high + 0 * design), local_scale(space, design)
    for digits, scale in product(range(2, 14), scales):
        decimals = digits - np.floor(np.log10(scale)).astype(int)
        if (rounded := _rounded(space, design, decimals)) is not None:
            yield digits, rounded + 0.0


def _rounded(space: Space, design: np.ndarray, decimals: np.ndarray) -> np.ndarray | None:
    """Run by run. One that would break a limit takes a step of its last digit."""
    free = np.flatnonzero(space.continuous)

    def snapped(i: int, steps: np.ndarray) -> np.ndarray:
        options = np.tile(design[i], (len(steps), 1))
        for j, places, step in zip(free, decimals[i, free], steps.T, strict=True):
            at_bound = (step == 0) & (design[i, j] in (space.low[j], space.high[j]))
            moved = [round(design[i, j].item() + k * 10.0**-places, places) for k in step.tolist()]
            options[:, j] = np.where(at_bound, design[i, j], moved)
        return np.clip(options, space.low, space.high)

    steps, result = _last_digit_steps(len(free)), design.copy()
    order = np.argsort(design[:, space.gaps.argmax()], kind="stable")
    for k, i in enumerate(order):
        reserve = space.costs(design[order[k + 1 :]]).sum() if space.budget else 0
        for tried in (steps[:1], steps):
            options = snapped(i, tried)
            if len(options := options[space.accepts(result[order[:k]], options, reserve)]):
                result[i] = options[distances(space, options, design[i]).argmin()]
                break
        else:
            return None
    return result


def _last_digit_steps(size: int) -> np.ndarray:
    """None, one in one factor, or one in each of two, as a mixture needs."""
    units, signs = np.eye(size), list(product((1, -1), repeat=2))
    pairs = [a * u + b * v for u, v in combinations(units[:12], 2) for a, b in signs]
    return np.vstack([np.zeros(size), units, -units, *pairs])
