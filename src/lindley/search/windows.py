"""How far the runs may slip, all at once, while the design keeps most of its efficiency."""

from dataclasses import replace

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.objective import Objective
from lindley.study.space import Space

_STEPS = np.geomspace(1e-4, 1, 24)  # of the way to a bound
_CORNERS = 24


def windows(
    criterion: Criterion, objective: Objective, space: Space, design: np.ndarray, efficiency: float
) -> np.ndarray:
    """(2, runs, factors): the ends of each window. At any end, one run alone loses the same."""
    if objective.noise > 1e-6:  # its blocks are samples, and two will do
        objective = replace(objective, kernels=objective.kernels[:2])
    best, rng = objective.score(design)[0], criterion.settings.rng("windows")
    distinct, first, group = np.unique(design, axis=0, return_index=True, return_inverse=True)
    bounds = np.stack([space.low, space.high])[:, None]
    places = distinct + _STEPS[:, None, None, None] * (bounds - distinct) * space.continuous
    losses = np.zeros(places.shape)  # (steps, 2, distinct runs, factors)
    for k, j in ((k, j) for k in range(len(distinct)) for j in np.flatnonzero(space.continuous)):
        options = np.tile(distinct[k], (2 * len(_STEPS) + 1, 1))
        options[1:, j] = places[:, :, k, j].ravel()
        levels = objective.replaced(design, first[k], options)
        lost = np.where(space.allows(options), levels[0] - levels, np.inf)
        losses[:, :, k, j] = lost[1:].reshape(-1, 2)
    losses = np.maximum.accumulate(np.maximum(losses, 1e-12), axis=0)

    def ends(allowed: float) -> np.ndarray:
        reach = np.apply_along_axis(
            lambda loss: np.interp(np.log(allowed), np.log(np.minimum(loss, 1e9)), _STEPS, left=0),
            0,
            losses,
        )
        return (distinct + reach * (bounds - distinct) * space.continuous)[:, group.ravel()]

    # The loss is convex near an optimum, so the worst slips are to the windows' ends.
    # Replicates that slip together lose most, so they share a side.
    shape = (_CORNERS, *distinct.shape)
    sides = np.concatenate(
        [rng.random(shape) < 0.5, np.zeros((1, *shape[1:])), np.ones((1, *shape[1:]))]
    )

    def keeps(allowed: float) -> bool:
        low, high = ends(allowed)
        slipped = (low + side[group.ravel()] * (high - low) for side in sides)
        scores = (objective.score(corner)[0] for corner in slipped)
        return all((criterion.efficiency(score, best) or 0) >= efficiency for score in scores)

    safe, unsafe = 1e-9, 10.0
    for _ in range(12):
        middle = np.sqrt(safe * unsafe)
        safe, unsafe = (middle, unsafe) if keeps(middle) else (safe, middle)
    return ends(safe)
