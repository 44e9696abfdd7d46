"""Criteria that need posteriors, on a polynomial that stands in for a costly model."""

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
from lindley.criteria.fisher.rows import Directions, NoDerivative, root
from lindley.study.marginals import Guess
from lindley.study.simulator.emulator import Demand, emulated, misfit

Kind = TypeVar("Kind", bound=Criterion)
_TO_SCORE, _TO_SEARCH = 0.03, 0.1  # misfits
_EFFECT = 0.1  # of a misfit on a value: above all that trials against explicit models showed


def _emulating(criterion: Kind, demand: Demand, purpose: str) -> Kind:
    own = copy.copy(criterion)
    own.study = emulated(criterion.study, demand, criterion.settings.rng(purpose))
    own.model = own.study.likelihood
    return own


def for_search(criterion: Kind, pool: np.ndarray, runs: int) -> Kind:
    """Checked on a few runs of the pool only, since the design is scored on another fit."""
    fisher = isinstance(criterion, FisherCriterion)
    if not criterion.model.slow or criterion.study.local or criterion.prior.are(Guess).any():
        return criterion
    some = np.vstack([criterion.study.done[:4], pool[:8]])
    counts = np.full(len(some), (runs + len(criterion.study.done)) / len(some))
    for allowed in (_TO_SEARCH, _TO_SEARCH / 30):
        own = _emulating(criterion, Demand(some, counts, allowed, 32, 256), "search emulator")
        if not fisher or misfit(own.model) is None or _as_informative(own, criterion, pool):
            return own
    return criterion


def _as_informative(fitted: Criterion, criterion: Criterion, pool: np.ndarray) -> bool:
    """Fisher information counts a parameter however little it moves the responses."""
    theta, some = criterion.atoms(8, "probe").theta[:8], pool[: 8 + 2 * len(criterion.prior.names)]
    try:
        true, rough = (root(one.model, theta, some) for one in (criterion, fitted))
    except NoDerivative:
        return False
    split = Directions.of(true, criterion.model.precision)
    ratios = np.linalg.svd(rough @ split.basis, compute_uv=False)
    return bool(abs(ratios - 1).max(axis=1).mean() < 0.02)


def emulating(assess: Callable[..., Estimate]) -> Callable[..., Estimate]:
    """Has `assess` work on a fit of its own, and allows for the misfit in the error."""

    @wraps(assess)
    def assessed(criterion: Criterion, design: np.ndarray, *rest: Any) -> Estimate:
        if not criterion.model.costly:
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
            method=f"{found.method}, on a polynomial fit to the model",
            bias=math.hypot(found.bias, _EFFECT * left * size),
        )

    return assessed
