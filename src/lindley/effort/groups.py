"""The work that a study with groups may take. All is in seconds."""

from typing import Any

from lindley.effort.costs import ARITHMETIC, DISPATCH, SMALL_MATRIX, SPECIAL_FUNCTION, affordable

SEARCH = 1.0  # for the plans
MOVE = 3e-3  # for the options of one move, on all the draws of the search
REFINEMENT = 8  # times as many draws, for the last climb
INFORMATION = 3.0  # for simulated units' scores
FINER = 20  # times that, when an accuracy is asked for
DATA_SET = 3e-4  # to simulate one experiment, beyond which its quadrature is refined sparingly
MOVE_OVERHEAD = 12 * DISPATCH  # the array operations that any batch of plans takes

_NUMBERS = 2**20  # in the largest array of a batch
_CLIMB = 4  # gradients, on the way to the mode of a unit's effects


def linearised(model: Any, runs: int) -> float:
    """The information of one plan of so many runs, at one draw."""
    size, effects = len(model.unknown), len(getattr(model, "group_of", ()))
    values = runs * len(model.responses)
    predictions = (2 * size + 1) * (2 * effects + 1) * runs * model.cost
    return predictions + 4 * SMALL_MATRIX + ARITHMETIC * values**2 * (size + values / 4)


def draws_at_once(model: Any, plans: int, runs: int) -> int:
    values = runs * len(model.responses)
    each = plans * (2 * len(model.unknown) + 1) * values * (values + 2 * len(model.group_of))
    return max(_NUMBERS // each, 1)


def marginal(unit: Any, nodes: int) -> float:
    """One unit's likelihood at a new value of the parameters."""
    return nodes * (SPECIAL_FUNCTION * (1 + unit.size / 2) + unit.direct.any() * unit.cost)


def nodes_and_scores(unit: Any, nodes: int) -> float:
    """Simulating one unit, placing its nodes, and differentiating its likelihood."""
    predictions = _CLIMB * (unit.size + 3) + nodes * (1 + unit.direct.sum())
    densities = nodes * (2 + unit.parameters) * SPECIAL_FUNCTION * (1 + unit.size / 2)
    return 2 * (predictions * unit.cost + densities) + 10 * SMALL_MATRIX  # and as much to move them


def units_at_once(unit: Any, nodes: int) -> int:
    return affordable(
        _NUMBERS, nodes * (len(unit.runs) + len(unit.cells) * unit.parameters), 1, 4096
    )
