"""Choosing among the designs that tie for the greatest Fisher gain."""

from dataclasses import replace
from typing import Any

import numpy as np

from lindley.api.scoring import contrast, identified, scored
from lindley.criteria.catalogue import criterion_for
from lindley.criteria.fisher.criteria import FisherGain
from lindley.errors import InputError, NoAnswer
from lindley.priors.marginals import Guess
from lindley.results.design import Design, Ties
from lindley.search.approximate import best_weights
from lindley.search.exact import Optima, optimise
from lindley.search.tidy import shortened
from lindley.search.ties import tied_space
from lindley.search.weights import Weighted
from lindley.space.allowed import in_order

_ALTERNATIVES = 5


def untied(criterion: FisherGain, pool: np.ndarray, optima: Optima, tiebreak: Any) -> Design:
    """The best of the tied optima by a second criterion; and if it is singular, a way out."""
    study, runs = criterion.study, len(optima.best)
    guessed = study.prior.are(Guess).any()
    name = tiebreak or ("D" if guessed else "shannon")
    asked = study.asking(criterion=name, local=study.local and name != "shannon")
    second = criterion_for(asked, criterion.settings)
    designs, fisher = optima.designs, optima.objective
    assert fisher
    try:
        if tied := tied_space(criterion, study.space, pool, optima):
            space, ties = tied
            single = len(ties) == 1
            designs = (
                [ties.repeat(runs, 0)] if single else optimise(second, space, ties, runs).designs
            )
        else:
            top = fisher.value(optima.best) - 1e-6
            designs = [one for one in designs if fisher.value(one) >= top]
    except NoAnswer:  # every tied design is singular, and the second criterion cannot rank those
        designs = designs[:1]
    neat = (
        in_order(shortened(fisher, study.space, one, fisher.value(one) - fisher.noise))
        for one in designs[:_ALTERNATIVES]
    )
    ranked = list({one.tobytes(): one for one in neat}.values())
    if len(ranked) > 1:
        ranked.sort(key=lambda one: -round(second.judge(one).value, 9))
    alternatives = [scored(second, one) for one in ranked]
    result, remedy, loss = scored(criterion, ranked[0]), None, None
    if result.diagnostics and result.diagnostics.vague and not criterion.settings.control.expired:
        try:
            remedy = identified(
                second, scored(second, optimise(second, study.space, pool, runs).best)
            )
            loss = contrast(second, alternatives[0], remedy)
        except NoAnswer as error:
            result = replace(result, notes=[str(error)])
    return replace(result, ties=Ties(alternatives, remedy, loss))


def untied_weights(
    criterion: FisherGain, pool: np.ndarray, found: Weighted, tiebreak: Any
) -> Weighted:
    """The weights on the tied runs that are best by a second criterion, if any can rank them."""
    study = criterion.study.asking(criterion=tiebreak or "D")
    optima = Optima([found.points], criterion.objective(pool, len(found.points)))
    if not (tied := tied_space(criterion, study.space.uncoupled, pool, optima)):
        return found
    study.space, ties = tied
    try:
        second = criterion_for(study, criterion.settings).relaxed(ties[:256])
        if not second:
            raise InputError(f"'{tiebreak}' cannot rank weights. Use the tiebreak D or laplace.")
        return best_weights(second, ties, None)[0]
    except NoAnswer:
        return found
