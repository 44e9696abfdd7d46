"""Criteria that need posteriors, on a polynomial that stands in for a simulator."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from lindley.criteria.base import Estimate
from lindley.criteria.criterion import Criterion
from lindley.criteria.fisher.base import FisherCriterion
from lindley.study.simulator.emulator import Demand, emulated, misfit

Kind = TypeVar("Kind", bound=Criterion)
_TO_SCORE, _TO_SEARCH = 0.03, 0.1  # misfits
_EFFECT = 0.1  # of a misfit on a value: above all that trials against explicit models showed


def _emulating(criterion: Kind, demand: Demand, purpose: str) -> Kind:
    own = copy.copy(criterion)
    own.study = emulated(criterion.study, demand, criterion.settings.rng(purpose))
    own.model = own.study.likelihood
    return own


def for_search(criterion: Criterion, pool: np.ndarray, runs: int) -> Criterion:
    """Checked on a few runs of the pool. The Fisher-based criteria need no more draws than it."""
    if criterion.model.smooth or isinstance(criterion, FisherCriterion):
        return criterion
    some = np.vstack([criterion.study.done[:4], pool[:8]])
    counts = np.full(len(some), (runs + len(criterion.study.done)) / len(some))
    return _emulating(criterion, Demand(some, counts, _TO_SEARCH, 32, 256), "search emulator")


def emulating(assess: Callable[..., Estimate]) -> Callable[..., Estimate]:
    """Has `assess` work on a fit of its own, and allows for the misfit in the error."""

    @wraps(assess)
    def assessed(criterion: Criterion, design: np.ndarray, *rest: Any) -> Estimate:
        if not criterion.model.slow:
            return assess(criterion, design, *rest)
        runs, counts = np.unique(criterion.whole(design), axis=0, return_counts=True)
        allowed = min(_TO_SCORE, (criterion.settings.accuracy or 1) / _EFFECT / 3)
        own = _emulating(criterion, Demand(runs, counts, allowed), "score emulator")
        found = assess(own, design, *rest)
        if (left := misfit(own.model)) is None:
            return found
        size = min(abs(found.value), 1) if criterion.unit else abs(found.value)
        return replace(
            found,
            method=f"{found.method}, on a polynomial fit to the simulator",
            bias=math.hypot(found.bias, _EFFECT * left * size),
        )

    return assessed
