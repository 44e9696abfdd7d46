"""What models cost, in rough seconds for one draw at one run, and what is spent on emulators."""

import math
from typing import NamedTuple

from lindley.effort.costs import ARITHMETIC, SMALL_MULTIPLY_ADD, SPECIAL_FUNCTION

PREDICTION = 2 * SPECIAL_FUNCTION  # a typical formula has an exponential or two
CACHED_PAIRS = 2**15  # of a draw and a run, whose arrays stay in the processor's cache
WORTH_EMULATING = 30 * PREDICTION  # a polynomial of some hundred terms is clearly quicker
_RUNS_PER_SOLVE = 8  # about how many share one, when they differ only in time


def formula_cost(quantities: int) -> float:
    return max(PREDICTION, 2 * ARITHMETIC * quantities)


def polynomial_cost(terms: int) -> float:
    return PREDICTION + SPECIAL_FUNCTION + ARITHMETIC / 2 * terms


def table_cost(entries: int) -> float:
    """Interpolating one draw's states is a product with its entries."""
    return PREDICTION + SMALL_MULTIPLY_ADD / 2 * entries


def step_cost(states: int, operations: int, stiff: bool) -> float:
    """One step of one solve. A stiff step also differentiates the rates, and inverts a matrix."""
    explicit = SPECIAL_FUNCTION * (2 + states) + 2 * ARITHMETIC * operations
    implicit = 8 * explicit + 2 * SPECIAL_FUNCTION * states**2 + SMALL_MULTIPLY_ADD * states**3
    return implicit if stiff else explicit


def ode_cost(solve: float, shared: bool) -> float:
    """Sorting the runs and reading off the states take as long as a few predictions."""
    return 6 * PREDICTION + solve / (_RUNS_PER_SOLVE if shared else 1)


# The cost that is planned for, if a call takes under so many seconds. The rungs are far apart, so
# that a busy machine seldom changes the plan, and with it the answer for a seed. The first allows
# for the checking and remembering of each call. The last is low, because whoever has a slow
# simulator would rather wait for some minutes than have a poor answer.
_SIMULATOR_RUNGS = {1e-4: 2e-4, 0.1: 1e-3, math.inf: 2e-2}
_DEAR = 1e-2  # from here, a fit's calls take most of the time


def simulator_cost(measured: float, stated: float | None) -> float:
    if stated:
        return max(stated, min(_SIMULATOR_RUNGS.values()))
    return next(cost for limit, cost in _SIMULATOR_RUNGS.items() if measured < limit)


class FitEffort(NamedTuple):
    """Numbers of draws for an emulator, each of which costs one value of the model at each run."""

    fewest: int  # for the first fit; they are doubled until it is close enough
    most: int
    checks: int = 0  # in all, on which it must hold, lest a feature fall between the fit's draws


CONTROL_FIT = FitEffort(32, 128)  # a poor control variate adds noise, but no bias
POSTERIOR_FIT = FitEffort(128, 1024)  # checked afterwards, at draws from the posterior


def search_fit(cost: float) -> FitEffort:
    return FitEffort(16 if cost >= _DEAR else 32, 256)


def score_fit(cost: float, thorough: bool) -> FitEffort:
    """n checks miss a feature on 3 / n of the prior one time in twenty."""
    if thorough:
        return FitEffort(128, 1024, checks=1024)
    return FitEffort(32, 1024, checks=256) if cost >= _DEAR else FitEffort(128, 1024, checks=512)
