"""How much work a search, and a mean of the Fisher information, may do.

All times are planned seconds at an effort of 1. No clock is read, so one seed gives one answer.
"""

from typing import NamedTuple

from lindley.effort.costs import (
    ARITHMETIC,
    DISPATCH,
    MULTIPLY_ADD,
    SMALL_MATRIX,
    SMALL_MULTIPLY_ADD,
    affordable,
)

# Budgets. Each is a share of the few seconds in which a small study should be answered.
SEARCH = 2.0  # a multistart
BAYESIAN_SEARCH = 1.2  # the same on a mean over draws, which has fewer local optima
SCORE = 3.0  # a reported mean, with all its replicates
BOUND = 1.5  # an efficiency bound, which must not cost more than the search
WORST_SLIP = 1.0  # one search of the sampling windows
DIAGNOSTICS = 0.25  # standard errors need only two or three digits
SURVEY = 0.1  # spent on every study, though few have a narrow feature
REGION = 0.1  # the moments of the region under I, for each set of draws
BLOCK = 0.01  # one block of draws, so that a start can take some hundred gradients

MOVE_OVERHEAD = 3 * DISPATCH  # drawing and checking the options for one exchange
OPTION_OVERHEAD = DISPATCH / 20  # one turn of a compiled loop over them
_SINGLE_MULTIPLY_ADD = 0.75 * MULTIPLY_ADD  # in single precision


def clipped(count: float, least: int, most: int) -> int:
    return int(min(max(count, least), most))


def can_probe(model_cost: float) -> bool:
    """Whether a look at some ten thousand predictions fits within a search."""
    return 1e4 * model_cost <= SEARCH / 2


class SurveySizes(NamedTuple):
    probes: int  # draws, and runs, at which the ends of a range are tried
    anchors: int  # runs, among which one may lie on a peak in several factors
    grids: tuple[int, ...]  # the points along a range, tried in turn
    centres: int  # features that a finer grid resolves
    steps: int  # points on each side of each centre
    draws: int  # for that finer grid


def survey_sizes(model_cost: float) -> SurveySizes:
    if 2**14 * model_cost <= BLOCK:  # every feature over 1e-4 of the range holds a point
        return SurveySizes(8, 1024, (2**14,), 16, 24, 32)
    if can_probe(model_cost):
        return SurveySizes(8, 32, (512,), 4, 24, 32)
    # Only a parameter that seems to have no effect earns these calls, so they must find it.
    return SurveySizes(1, 32, (33, 2**12), 4, 12, 4)


def slopes_seconds(model_cost: float, size: int) -> float:
    """A prediction and its derivatives by `size` parameters, which share most of their work."""
    return model_cost * (1 + size / 8)


def draw_seconds(model_cost: float, size: int, runs: int) -> float:
    """A design's information at one draw, in NumPy: its rows, their QR and an SVD."""
    factorising = 10 * SMALL_MATRIX + 4 * ARITHMETIC * size**3
    return factorising + runs * size * (model_cost + ARITHMETIC * size)


def information_seconds(
    model_cost: float, size: int, runs: int, low_rank: bool
) -> tuple[float, float]:
    """For one draw in compiled code: a gradient, and one option of an exchange.

    An option takes a `low_rank` update of one factorisation, or else an eigendecomposition.
    """
    row = slopes_seconds(model_cost, size) + SMALL_MULTIPLY_ADD * size**2
    factorising = SMALL_MATRIX / 2 + SMALL_MULTIPLY_ADD * size**3
    shared = runs / 40  # the design's own rows serve about 40 options
    option = row * (1 + shared) + factorising * (0.03 if low_rank else 5)
    return 2 * runs * row + factorising, option


def search_draws(each: float) -> tuple[int, int]:
    """The draws in a block, and in all, if one takes `each`. A dear model gets fewer blocks."""
    block = affordable(BLOCK, each, 16, 256)
    return block, block * (16 if block >= 64 else 4)


def weights_pay(model_cost: float, size: int, draws: int, runs: int) -> bool:
    """Whether rounded weights find how to split the runs sooner than exchanges do."""
    return runs >= max(60, 10 * size) and draws * size**2 * model_cost <= BLOCK / 10


def bound_rounds(model_cost: float, size: int, draws: int, points: int, ranges: int) -> int:
    """Rounds of column generation. Each takes about 100 fits, and 12 steps along each range."""
    each = SMALL_MULTIPLY_ADD / 2 * size**2 + size * model_cost / 8
    return clipped(BOUND / (draws * points * each * (100 + 12 * ranges)), 1, 12)


def point_exchange_seconds(size: int, runs: int, candidates: int) -> float:
    """Scoring every swap of a run with a candidate, which is bound by memory."""
    return 0.6 * DISPATCH + candidates * (runs + size) * 1.3 * ARITHMETIC


def coordinate_exchange_seconds(size: int, moves: int) -> float:
    """Scoring every change of one factor in one run: a product, and some 30 passes over it."""
    return 4 * DISPATCH + moves * size * (size + 30) * _SINGLE_MULTIPLY_ADD
