"""The best runs to make."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from lindley.api.evaluate import (
    allowed_runs,
    check_windows,
    contrast,
    scored,
    with_bound,
    with_windows,
)
from lindley.api.session import Options, posed, working
from lindley.criteria.catalogue import criterion_for
from lindley.criteria.criterion import Criterion
from lindley.criteria.fisher.base import FisherCriterion
from lindley.criteria.fisher.criteria import FisherGain
from lindley.errors import InputError, NoAnswer
from lindley.results.design import Design, Ties
from lindley.search.approximate import apportion, best_weights
from lindley.search.exact import Optima, optimise, spend
from lindley.search.tidy import shortened
from lindley.search.ties import tied_space
from lindley.search.zoom import zoomed_weights
from lindley.study.marginals import Guess
from lindley.study.sampling import even_design, in_order, place
from lindley.study.study import Study

_ALTERNATIVES = 5


def design(
    study: Study | str | Path,
    runs: int | None = None,
    *,
    criterion: Any = None,
    targets: Any = None,
    local: bool | None = None,
    approximate: bool | float = False,
    tiebreak: Any = None,
    windows: float | None = None,
    **options: Unpack[Options],
) -> Design:
    """Find the best design, and score it on fresh draws. Arguments override the study's own.

    `approximate` gives weights instead of runs; as a number, it is the efficiency to prove.
    `tiebreak` is the criterion that ranks designs tied under `fisher`.
    `windows` is the efficiency to keep when runs slip.
    """
    with working(**options) as settings:
        study = posed(study, runs=runs, criterion=criterion, targets=targets, local=local)
        scorer = criterion_for(study, settings)
        check_windows(scorer, windows, bool(approximate))
        if tiebreak and not isinstance(scorer, FisherGain):
            raise InputError("A tiebreak goes with the criterion fisher. Remove it.")
        pool = allowed_runs(scorer)
        scorer.check_model(pool[:1024])
        if approximate:
            return _weighted(scorer, pool, None if approximate is True else approximate)
        return with_windows(_exact(scorer, pool, tiebreak), scorer, windows)


def _exact(criterion: Criterion, pool: np.ndarray, tiebreak: Any) -> Design:
    study, control = criterion.study, criterion.settings.control
    if not (study.runs or study.budget):
        raise InputError("How many runs? Give --runs, or `runs` in the study's [design] section.")
    if study.runs:
        even = even_design(study.space, study.runs, pool)
        optima = optimise(criterion, study.space, pool, study.runs, [even])
    else:
        optima = spend(criterion, study.space, pool)
        even = even_design(study.space, len(optima.best), pool)
    if isinstance(criterion, FisherGain):
        result = _untied(criterion, pool, optima, tiebreak)
    else:
        result = identified(criterion, scored(criterion, optima.best))
    result = replace(with_bound(result, criterion, pool), stopped_early=control.expired)
    if control.expired:
        return result
    return replace(result, even=contrast(criterion, criterion.assess(even), result))


def identified(criterion: Criterion, result: Design) -> Design:
    needs_rank = isinstance(criterion, FisherCriterion) and criterion.name in ("D", "A", "E", "I")
    if needs_rank and (result.value == -np.inf or (criterion.name == "E" and result.value == 0)):
        lost = ", ".join(result.unidentified) or "the parameters over all of their prior"
        if criterion.settings.control.expired:
            raise NoAnswer(
                f"The search stopped before a design could estimate {lost}. Allow more time."
            )
        raise NoAnswer(
            f"No design of {len(result.runs)} runs was found that can estimate {lost}. Ask for "
            "more runs, or use the criterion shannon, which lets the prior fill the gap."
        )
    return result


def _untied(criterion: FisherGain, pool: np.ndarray, optima: Optima, tiebreak: Any) -> Design:
    """The best of the tied optima by a second criterion; and if it is singular, a way out."""
    study, runs = criterion.study, len(optima.best)
    guessed = study.prior.are(Guess).any()
    name = tiebreak or ("D" if guessed else "shannon")
    asked = study.asking(criterion=name, local=study.local and name != "shannon")
    second = criterion_for(asked, criterion.settings)
    designs = optima.designs
    try:
        if tied := tied_space(criterion, study.space, pool, optima):
            space, ties = tied
            single = len(ties) == 1
            designs = (
                [ties.repeat(runs, 0)] if single else optimise(second, space, ties, runs).designs
            )
        else:
            top = optima.objective.value(optima.best) - 1e-6
            designs = [one for one in designs if optima.objective.value(one) >= top]
    except NoAnswer:  # every tied design is singular, and the second criterion cannot rank those
        designs = designs[:1]
    fisher = optima.objective
    neat = (
        in_order(shortened(fisher, study.space, one, fisher.value(one) - fisher.noise))
        for one in designs[:_ALTERNATIVES]
    )
    ranked = list({one.tobytes(): one for one in neat}.values())
    if len(ranked) > 1:
        judge = criterion_for(asked, criterion.settings.apart())
        ranked.sort(key=lambda one: -round(judge.assess(one).value, 9))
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


def _weighted(criterion: Criterion, pool: np.ndarray, efficiency: float | None) -> Design:
    study = criterion.study
    if efficiency is not None and not 0 < efficiency < 1:
        raise InputError(f"The efficiency to prove must be between 0 and 1, not {efficiency}.")
    if not (relaxed := criterion.relaxed(pool[:256])):
        raise InputError(
            f"There is no approximate design under '{criterion.name}' for this study. "
            "Use the criterion D, A, E, I or laplace, or ask for an exact design."
        )
    smooth = criterion.model.smooth
    found, bound = (best_weights if smooth else zoomed_weights)(relaxed, pool, efficiency)
    result = identified(relaxed, scored(relaxed, found.points, found.weights))
    if not smooth:
        result.notes.append("For a simulator, the bound holds among the runs that were tried.")
    result = replace(
        result, criterion=criterion.name, label=criterion.label, efficiency_bound=bound
    )
    if study.runs:
        wanted = found.points.repeat(apportion(found.weights, study.runs), axis=0)
        runs = in_order(place(study.space, wanted, pool))
        rounded = scored(criterion, runs)
        ideal = relaxed.assess(found.points, found.weights * study.runs / relaxed.mass).value
        share = criterion.efficiency(rounded.value, ideal)
        result = replace(
            result, rounded=replace(rounded, efficiency_bound=min(bound * (share or 0), 1))
        )
    return replace(result, stopped_early=criterion.settings.control.expired)
