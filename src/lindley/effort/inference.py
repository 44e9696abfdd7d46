"""The work that posteriors, and averages over simulated posteriors, may take. All is in seconds."""

import math

from lindley.effort.costs import ARITHMETIC, MULTIPLY_ADD, SMALL_MATRIX, SPECIAL_FUNCTION

# Budgets for one estimate.
SPARE = 0.3  # for more accuracy than is needed
NEEDED = 10.0  # for the accuracy that is needed; a costly model gets up to LONGEST
LONGEST = 120.0
LEAST_DRAWS = 20_000  # that a costly model's budget should cover
FINEST = 60  # times the budget, at most, when a finer accuracy is asked for
ENUMERATION = 1.0  # for a sum over outcomes, beyond which sampling is better
BATCH = 0.2  # between looks at the time limit
TASK = 0.5  # long enough to repay sending it to a worker

# Budgets for the objectives of a search.
PROBE = 0.1  # for a look at the model
GRADIENT = 0.01  # for the model's values in one block of draws
MODE_FITS = 0.3  # for the modes of one block's experiments
QUICK_GRADIENT = 2e-3  # of one block: a slower objective has half as many blocks
SEARCH_GRADIENTS, SHORTEST_SEARCH, LONGEST_SEARCH = 2000, 2.0, 8.0
FIRST_SEARCH = 1.5  # on the normal approximation, which only leads to a better objective
VALUES_PER_GRADIENT = 3  # the cost of reverse-mode differentiation

# Budgets for the posterior of observed data.
SWEEP = 0.05  # for one Metropolis move of all the particles
REFINEMENT = 3.0  # for the last importance sample
SCREENING = 3.0  # for the draws from which modes are sought
SCREENING_BY_CLOCK = 100.0  # the same, when each call of the model is dear
COMPILED_ROWS = 500  # of data, from which compiled code repays its compilation

# Budgets for each row of the ask-and-tell loop.
LOOP_PARTICLES = 4e-5
LOOP_SCREENING = 1.5e-3

_DEAR = 5e-4  # a call that takes this long outweighs all the arithmetic on its result
_LOG_DENSITY = 1.5 * SPECIAL_FUNCTION  # of one observation
_POINT = 100 * ARITHMETIC  # the bookkeeping for one draw of one posterior
_CLIMB = 7  # gradients, on average, on the way to a mode
_CARRY = 8  # gradients to carry one draw along a ridge, and to find its density


def is_dear(call: float) -> bool:
    """Whether calls to the model, at this cost each, should be spared before all else."""
    return call > _DEAR


def pair(statistics: int, direct: int = 0) -> float:
    """One data set under one shared draw. `direct` observations have no sufficient statistic."""
    return ARITHMETIC + MULTIPLY_ADD * statistics + _LOG_DENSITY * direct


def density(model: float, direct: int, size: int, newton_steps: float = 0) -> float:
    """One posterior at one point, with the Newton steps that place it on a chart."""
    return model + _LOG_DENSITY * direct + 2 * SPECIAL_FUNCTION * size + 2 * _POINT * newton_steps


def importance(density: float, size: int, starts: int, draws: int, curved: bool) -> float:
    """Climbing from some starts to the modes of one posterior, and then weighing draws."""
    gradient = (size + 3) * (density + _POINT) + SMALL_MATRIX + SPECIAL_FUNCTION * size**2
    draw = _CARRY * gradient if curved else density + _POINT + 2 * SPECIAL_FUNCTION * starts
    return _CLIMB * starts * gradient + draws * draw


def hessian(density: float, size: int) -> float:
    """Climbing to one mode, and second differences there."""
    return (size + 1) * (size + 10) * (density + _POINT)


def data_set(model: float, observations: int) -> float:
    """Simulating one."""
    return 2 * SMALL_MATRIX + model + 5 * SPECIAL_FUNCTION * observations


def enumeration(joint: float, separate: float, model: float) -> float:
    """For one atom: a table of the `separate` outcomes of each run, and of their `joint` ones."""
    return MULTIPLY_ADD * joint + 2 * SPECIAL_FUNCTION * separate + model


def enumerated_objective(atoms: int, sizes: tuple[int, ...], runs: int, model: float) -> float:
    """One value, with `sizes` outcomes of each response at each run. It is mostly one product."""
    joint = float(math.prod(sizes)) ** runs
    each = runs * (model + SPECIAL_FUNCTION * sum(sizes)) + ARITHMETIC * joint**0.5
    return atoms * (each + joint * MULTIPLY_ADD / 2) + 4 * ARITHMETIC * joint


def nested_objective(sets: int, atoms: int, width: int, model: float, single: bool) -> float:
    """One value, in single or double precision."""
    pairs = sets * pair(width) * (1 if single else 2)
    return atoms * (pairs + width * model) + SPECIAL_FUNCTION * sets * width


def normal_fits(points: int, width: int, model: float, fits: int, size: int) -> float:
    """The model at some points, and normal densities of this `size` for a few fits to each."""
    return points * width * (model + fits * (3 * ARITHMETIC + 2.5 * MULTIPLY_ADD * size))
