"""Searches and scores on an emulator: a polynomial that stands in for a costly model."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.fisher.rows import Directions, NoDerivative, root
from lindley.effort import models as effort
from lindley.estimators.estimate import Estimate
from lindley.models.blackbox.emulator import MISFIT, Demand, calls_simulator
from lindley.priors.marginals import Guess

Kind = TypeVar("Kind", bound=Criterion)
_EFFECT = 0.1  # of a misfit on a value: twice the most seen in trials against exact gains
# A search only ranks designs. The second is for slopes that the first fit does not follow.
_SEARCH_MISFITS = (0.1, 0.1 / 30)
_SLOPE_ERROR = 0.02  # relative, in the root of the information along any direction
_PROBES = 8  # draws, and runs, at which a search's fit is tried


def _emulated(criterion: Kind, demand: Demand, purpose: str) -> Kind:
    fitted = copy.copy(criterion)
    fitted.study = criterion.study.emulated(demand, criterion.settings.rng(purpose))
    fitted.model = fitted.study.likelihood
    return fitted


def for_search(criterion: Kind, pool: np.ndarray, runs: int) -> Kind:
    """Checked on a few runs of the pool only, since the design is scored on another fit."""
    # A fit says nothing of slopes at a guess, and under I would be needed all over the region.
    guessed = criterion.study.local or criterion.prior.are(Guess).any()
    if not calls_simulator(criterion.model) or guessed or criterion.over_region:
        return criterion
    some = np.vstack([criterion.study.done[: _PROBES // 2], pool[:_PROBES]])
    counts = np.full(len(some), (runs + len(criterion.study.done)) / len(some))
    draws = effort.search_fit(criterion.model.cost)
    for misfit in _SEARCH_MISFITS:
        fitted = _emulated(criterion, Demand(some, counts, misfit, draws), "search emulator")
        uses_slopes = criterion.takes_weights  # as only functions of the information do
        if (
            not uses_slopes
            or fitted.model.misfit is None
            or _as_informative(fitted, criterion, pool)
        ):
            return fitted
    return criterion


def _as_informative(fitted: Criterion, criterion: Criterion, pool: np.ndarray) -> bool:
    """Fisher information counts a parameter however little it moves the responses."""
    theta = criterion.atoms(_PROBES, "probe").theta[:_PROBES]
    runs = pool[: _PROBES + 2 * theta.shape[1]]
    try:
        true, rough = (root(one.model, theta, runs) for one in (criterion, fitted))
    except NoDerivative:
        return False
    whitening = Directions.of(true, criterion.model.precision).basis
    ratios = np.linalg.svd(rough @ whitening, compute_uv=False)
    return bool(abs(ratios - 1).max(axis=1).mean() < _SLOPE_ERROR)


def for_scoring(criterion: Kind, whole: np.ndarray) -> Kind:
    """On a fit that is good at all the runs of a design, if the model is costly and one is."""
    model, settings = criterion.model, criterion.settings
    if model.cost <= effort.WORTH_EMULATING:
        return criterion
    misfit = min(MISFIT, (settings.accuracy or 1) / 3 / _EFFECT)  # a third of the error asked for
    draws = effort.score_fit(model.cost, thorough=model.differentiable or bool(settings.accuracy))
    if settings.patience < 1:  # a score that only ranks designs needs no check
        draws = draws._replace(checks=0)
    return _emulated(criterion, Demand.at(whole, misfit, draws), "score emulator")


def emulating(assess: Callable[..., Estimate]) -> Callable[..., Estimate]:
    """Has `assess` work on a fit of its own, and allows for the misfit in the error."""

    @wraps(assess)
    def assessed(criterion: Criterion, design: np.ndarray, *rest: Any) -> Estimate:
        fitted = for_scoring(criterion, criterion.whole(design))
        found = assess(fitted, design, *rest)
        if (misfit := fitted.model.misfit) is None:
            return found
        size = min(abs(found.value), 1) if criterion.in_nats else abs(found.value)
        return replace(
            found,
            method=f"{found.method}, on a polynomial fit to the model",
            bias=math.hypot(found.bias, _EFFECT * misfit * size),
        )

    return assessed


def with_control_variate(assess: Callable[..., Estimate]) -> Callable[..., Estimate]:
    """Gives a Fisher-based `assess` of a simulator its emulator as a control variate.

        mean_few(simulator) - mean_few(emulator) + mean_many(emulator)

    is unbiased however poor the fit. With a good one, its error is 4 to 12 times smaller than the
    first term's, for a tenth more calls.
    """

    @wraps(assess)
    def assessed(criterion: Any, design: np.ndarray, *rest: Any) -> Estimate:
        direct = assess(criterion, design, *rest)
        sampled = len(direct.replicates) > 1 and not criterion.settings.control.expired
        # Under I, a fit would be needed at every run of the region.
        if not (calls_simulator(criterion.model) and sampled) or criterion.over_region:
            return direct
        demand = Demand.at(criterion.whole(design), MISFIT, effort.CONTROL_FIT)
        fitted = _emulated(criterion, demand, "score emulator")
        if calls_simulator(fitted.model):
            return direct
        many = assess(fitted, design, *rest)
        fitted.draw_seconds = criterion.draw_seconds  # the simulator's plan gives its few draws
        few = assess(fitted, design, *rest)
        if len(few.replicates) != len(direct.replicates) or not np.isfinite(many.value):
            return direct
        each = direct.replicates - few.replicates
        each += many.replicates if len(many.replicates) else many.value
        controlled = replace(direct, value=float(each.mean()), replicates=each, bias=many.bias)
        return min(direct, controlled, key=lambda estimate: estimate.error)

    return assessed
