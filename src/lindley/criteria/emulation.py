"""Scores on a polynomial that stands in for a costly model."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.fisher.rows import Directions, NoDerivative, root
from lindley.effort.models import CONTROL_FIT, SCORE_FIT, SEARCH_FIT
from lindley.estimators.estimate import Estimate
from lindley.models.blackbox.emulator import Demand
from lindley.priors.marginals import Guess

Kind = TypeVar("Kind", bound=Criterion)
_MISFIT = 0.03
_SEARCH_MISFIT = 0.1
_EFFECT = 0.1  # of a misfit on a value: twice the most seen in trials against exact gains


def on_fit(criterion: Kind, demand: Demand, purpose: str) -> Kind:
    own = copy.copy(criterion)
    own.study = criterion.study.emulated(demand, criterion.settings.rng(purpose))
    own.model = own.study.likelihood
    return own


def for_scoring(criterion: Kind, whole: np.ndarray) -> Kind:
    """On a fit that is good at all the runs of a design, if the model is costly and one is."""
    if not criterion.model.costly:
        return criterion
    runs, counts = np.unique(whole, axis=0, return_counts=True)
    allowed = min(_MISFIT, (criterion.settings.accuracy or 1) / _EFFECT / 3)
    # A simulator's calls are dear, and a score that only ranks designs needs no check.
    checks = 1024 if criterion.model.differentiable or criterion.settings.accuracy else 512
    demand = Demand(
        runs,
        counts,
        allowed,
        SCORE_FIT._replace(checks=checks * (criterion.settings.patience == 1)),
    )
    return on_fit(criterion, demand, "score emulator")


def emulating(assess: Callable[..., Estimate]) -> Callable[..., Estimate]:
    """Has `assess` work on a fit of its own, and allows for the misfit in the error."""

    @wraps(assess)
    def assessed(criterion: Criterion, design: np.ndarray, *rest: Any) -> Estimate:
        own = for_scoring(criterion, criterion.whole(design))
        found = assess(own, design, *rest)
        if (left := own.model.misfit) is None:
            return found
        size = min(abs(found.value), 1) if criterion.in_nats else abs(found.value)
        return replace(
            found,
            method=f"{found.method}, on a polynomial fit to the model",
            bias=math.hypot(found.bias, _EFFECT * left * size),
        )

    return assessed


def sharpening(assess: Callable[..., Estimate]) -> Callable[..., Estimate]:
    """For a mean over the few draws that a simulator can afford. A fit measures their luck.

    The fit is only a control variate, so a poor one adds noise but no bias.
    """

    @wraps(assess)
    def assessed(criterion: Criterion, design: np.ndarray, *rest: Any) -> Estimate:
        direct = assess(criterion, design, *rest)
        sampled = len(direct.replicates) > 1 and not criterion.settings.control.expired
        # Under I, a fit would be needed at every run of the region.
        if not (criterion.model.slow and sampled) or criterion.over_region:
            return direct
        runs, counts = np.unique(criterion.whole(design), axis=0, return_counts=True)
        fitted = on_fit(criterion, Demand(runs, counts, _MISFIT, CONTROL_FIT), "score emulator")
        if fitted.model.slow:
            return direct
        many = assess(fitted, design, *rest)
        fitted.model.cost = criterion.model.cost  # so that it takes the same few draws
        few = assess(fitted, design, *rest)
        if len(few.replicates) != len(direct.replicates) or not np.isfinite(many.value):
            return direct
        each = (many.replicates if len(many.replicates) else many.value) - few.replicates
        each = each + direct.replicates
        sharp = replace(direct, value=float(each.mean()), replicates=each, bias=many.bias)
        return min(direct, sharp, key=lambda estimate: estimate.error)

    return assessed


def for_search(criterion: Kind, pool: np.ndarray, runs: int) -> Kind:
    """Checked on a few runs of the pool only, since the design is scored on another fit."""
    fisher = criterion.takes_weights  # as only functions of the information do
    # A fit says nothing of slopes at a guess, and under I would be needed all over the region.
    guessed = criterion.study.local or criterion.prior.are(Guess).any()
    if not criterion.model.slow or guessed or criterion.over_region:
        return criterion
    some = np.vstack([criterion.study.done[:4], pool[:8]])
    counts = np.full(len(some), (runs + len(criterion.study.done)) / len(some))
    for allowed in (_SEARCH_MISFIT, _SEARCH_MISFIT / 30):
        own = on_fit(criterion, Demand(some, counts, allowed, SEARCH_FIT), "search emulator")
        if not fisher or own.model.misfit is None or _as_informative(own, criterion, pool):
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
