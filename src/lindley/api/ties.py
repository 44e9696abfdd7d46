"""Choosing among the designs that tie for the greatest Fisher information gain.

That gain is a sum over runs, so any design made of the best runs is optimal, and many such are
singular (Overstall). A second criterion ranks them.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from lindley.api.scoring import identified, scored
from lindley.criteria.catalogue import criterion_for, kind_of
from lindley.criteria.concave import ConcaveCriterion
from lindley.criteria.criterion import Criterion
from lindley.errors import InputError, NoAnswer
from lindley.priors.marginals import Guess
from lindley.results.design import Contrast, Design, Ties
from lindley.search.approximate import best_weights
from lindley.search.exact import Optima, optimise
from lindley.search.tidy import shortened
from lindley.search.ties import tied_space
from lindley.search.weights import Weighted
from lindley.space.allowed import in_order

_MOST_SHOWN = 5
_TIED = 1e-6  # in the log of the gain: as near as two searches come to one optimum


def untied(fisher: ConcaveCriterion, pool: np.ndarray, optima: Optima, tiebreak: Any) -> Design:
    """The best of the tied optima by a second criterion; and if it is singular, a way out."""
    second = _second_criterion(fisher, tiebreak)
    ranked = _ranked(second, optima, _tied_designs(fisher, second, pool, optima))
    alternatives = [scored(second, one) for one in ranked]
    result = replace(scored(fisher, ranked[0]), ties=Ties(alternatives, None, None))
    if not (result.diagnostics and result.diagnostics.vague) or fisher.settings.control.expired:
        return result
    try:
        best = optimise(second, fisher.study.space, pool, len(optima.best)).best
        remedy = identified(second, scored(second, best))
    except NoAnswer as error:
        return replace(result, notes=[str(error)])
    loss = Contrast.of(second, alternatives[0].estimate, remedy.estimate)
    return replace(result, ties=Ties(alternatives, remedy, loss))


def _second_criterion(fisher: Criterion, tiebreak: Any) -> Criterion:
    study = fisher.study
    asked = study.asking(criterion=tiebreak or ("D" if study.prior.are(Guess).any() else "shannon"))
    # Only the functions of the Fisher information, which take weights, have a local form.
    local = study.local and kind_of(asked).can_be_local
    return criterion_for(asked.asking(local=local), fisher.settings)


def _tied_designs(
    fisher: ConcaveCriterion, second: Criterion, pool: np.ndarray, optima: Optima
) -> list[np.ndarray]:
    """The second criterion's optima among the tied runs; or else the Fisher optima that tie."""
    assert optima.objective
    runs, gain = len(optima.best), optima.objective.value
    try:
        if not (tied := tied_space(fisher, fisher.study.space, pool, optima)):
            least = gain(optima.best) - _TIED
            return [one for one in optima.designs if gain(one) >= least]
        space, ties = tied
        if len(ties) == 1:
            return [ties.repeat(runs, 0)]
        return optimise(second, space, ties, runs).designs
    except NoAnswer:  # every tied design is singular, and the second criterion cannot rank those
        return [optima.best]


def _ranked(second: Criterion, optima: Optima, designs: list[np.ndarray]) -> list[np.ndarray]:
    """Rounded for print, without repeats, and best first."""
    gain = optima.objective
    assert gain
    rounded = (
        in_order(shortened(gain, second.study.space, one, gain.value(one) - gain.noise))
        for one in designs[:_MOST_SHOWN]
    )
    distinct = list({one.tobytes(): one for one in rounded}.values())
    if len(distinct) > 1:
        distinct.sort(key=lambda one: -round(second.judge(one).value, 9))
    return distinct


def untied_weights(
    fisher: ConcaveCriterion, pool: np.ndarray, found: Weighted, tiebreak: Any
) -> Weighted:
    """The weights on the tied runs that are best by a second criterion, if any can rank them."""
    study = fisher.study.asking(criterion=tiebreak or "D")
    optima = Optima([found.points], fisher.objective(pool, len(found.points)))
    if not (tied := tied_space(fisher, study.space.uncoupled, pool, optima)):
        return found
    study.space, ties = tied
    try:
        second = criterion_for(study, fisher.settings).relaxed(ties[:256])
        if not second:
            raise InputError(f"'{tiebreak}' cannot rank weights. Use the tiebreak D or laplace.")
        return best_weights(second, ties, None)[0]
    except NoAnswer:
        return found
