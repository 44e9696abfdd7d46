"""From runs to a result: its value, diagnostics, bound and windows."""

from dataclasses import replace
from typing import Any

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.diagnostics import diagnose
from lindley.criteria.fisher.base import FisherCriterion
from lindley.errors import InputError, NoAnswer
from lindley.results.design import Contrast, Design
from lindley.search.approximate import efficiency_bound
from lindley.search.exact import objective_near
from lindley.search.windows import windows as find_windows
from lindley.search.zoom import thinned
from lindley.study.factors import is_number
from lindley.study.sampling import pool_of_runs


def scored(criterion: Criterion, runs: np.ndarray, weights: np.ndarray | None = None) -> Design:
    criterion.settings.control.report("Scoring", 0)
    unseen = np.vstack([criterion.study.planned, runs])
    shares = np.ones(len(unseen))
    if weights is None:
        estimate = criterion.assess(runs)
    else:
        assert isinstance(criterion, FisherCriterion)
        estimate = criterion.assess(runs, weights)
        shares[-len(runs) :] = weights * criterion.mass
    return Design(
        study=criterion.study,
        criterion=criterion.name,
        label=criterion.label,
        unit=criterion.unit,
        seed=criterion.settings.seed,
        runs=runs,
        weights=weights,
        estimate=estimate,
        diagnostics=diagnose(criterion, unseen, shares),
    )


def contrast(criterion: Criterion, result: Any, reference: Any) -> Contrast:
    """`result` against `reference`; each is a design or an estimate."""
    mine, theirs = (getattr(one, "estimate", one) for one in (result, reference))
    finite = np.isfinite([mine.value, theirs.value]).all()
    difference, error = mine.minus(theirs) if finite else (-np.inf, 0.0)
    if mine is theirs:
        error = 0.0
    return Contrast(
        mine.value, mine.error, difference, error, criterion.efficiency(mine.value, theirs.value)
    )


def allowed_runs(criterion: Criterion) -> np.ndarray:
    study, settings = criterion.study, criterion.settings
    pool = pool_of_runs(study.space, settings.rng("pool"))
    return pool if criterion.model.smooth else thinned(study, pool, settings.effort)


def with_bound(result: Design, criterion: Criterion, pool: np.ndarray | None = None) -> Design:
    fisher = isinstance(criterion, FisherCriterion)
    if not criterion.model.smooth:  # a bound would call the simulator at every run allowed
        return result
    if criterion.settings.control.expired or not (fisher or result.method == "closed form"):
        return result
    if not np.isfinite(result.value) or (result.value == 0 and result.unidentified):
        return replace(result, efficiency_bound=0.0)
    pool = allowed_runs(criterion) if pool is None else pool
    relaxed = criterion.relaxed(pool[:256])
    bound = relaxed and efficiency_bound(relaxed, pool, result.runs, result.weights)
    return replace(result, efficiency_bound=bound)


def check_windows(criterion: Criterion, efficiency: float | None, weighted: bool) -> None:
    if efficiency is None:
        return
    if not (is_number(efficiency) and 0 < efficiency < 1):
        raise InputError(f"Give windows the efficiency to keep, such as 0.95, not {efficiency}.")
    if not criterion.model.smooth:
        raise InputError("Windows take too many calls for a simulator. Use compare on a few slips.")
    if (
        weighted
        or not criterion.study.space.continuous.any()
        or callable(criterion.study.criterion)
    ):
        raise InputError(
            "Windows need an exact design, a factor with a range, and a built-in criterion."
        )


def with_windows(result: Design, criterion: Criterion, efficiency: float | None) -> Design:
    check_windows(criterion, efficiency, result.weights is not None)
    if efficiency is None or criterion.settings.control.interrupted:
        return result
    objective = objective_near(criterion, result.runs, allowed_runs(criterion))
    ends = find_windows(criterion, objective, criterion.study.space, result.runs, efficiency)
    return replace(result, windows=ends, window_efficiency=efficiency)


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
