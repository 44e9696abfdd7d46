"""Turn an optimiser's numbers into ones to work from, at no cost that matters."""

import numpy as np

from lindley.criteria.objective import Objective
from lindley.space.allowed import in_order
from lindley.space.rounding import merged, onto_bounds, roundings
from lindley.space.space import Space


def tidy(objective: Objective, space: Space, design: np.ndarray) -> np.ndarray:
    """Make near neighbours replicates, as widely as costs nothing, and round. Limits still hold."""
    if not space.slides:
        return in_order(design)
    floor = objective.value(design) - objective.noise
    for radius in (0.05, 0.01, 1e-3, 1e-4):
        centres, cluster = merged(space, design, np.ones(len(design)), radius)
        if ((trial := centres[cluster]) == design).all():
            break
        if space.admits(trial) and (value := objective.value(trial)) >= floor - objective.noise:
            design, floor = trial, value - objective.noise
            break
    return in_order(shortened(objective, space, design, floor))


def shortened(objective: Objective, space: Space, design: np.ndarray, floor: float) -> np.ndarray:
    """With the fewest digits that keep the objective at `floor`."""
    for bound in (space.low, space.high):
        moved = onto_bounds(space, design, bound)
        if (moved != design).any() and space.admits(moved) and objective.value(moved) >= floor:
            design = moved
    for digits, rounded in roundings(space, design):
        # Few can set a factor to over four digits, so more must earn their place.
        if objective.value(rounded) >= floor - 1e-5 * (digits > 4):
            return rounded
    return design
