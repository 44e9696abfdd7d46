"""Adapt the samplers and the number of data sets until the error is small enough.

Effort is planned from rough costs, never from a clock, so that one seed gives one answer.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lindley.criteria.base import Estimate, standard_error
from lindley.criteria.shannon.estimation.questions import Answer
from lindley.criteria.shannon.estimation.simulation import REPLICATES
from lindley.criteria.shannon.estimation.terms import Term

_CHEAP, _BUDGET = 0.3, 10.0  # rough seconds: for more accuracy than is needed, and for what is
_FEW, _ENOUGH = 256, 1024  # data sets: few could miss rare ones, and are taken only if costly


@dataclass(frozen=True)
class Aim:
    needed: Callable[[float], float]  # the error, given the value
    floor: float
    ceiling: float


def average(terms: list[Term], aim: Aim) -> Estimate:
    """The sum of the terms, all on the same data sets."""
    simulation = terms[0].simulation
    settings, sets = simulation.settings, REPLICATES
    budget = settings.patience * min(max(_BUDGET, 2e4 * simulation.cost), 12 * _BUDGET)
    while True:
        for term in terms:
            term.extend(sets)
        sets = min(sets, *(term.done for term in terms))
        answers = [term.answer(sets) for term in terms]
        replicates = _replicates(terms, answers)
        value, noise = float(replicates.mean()), standard_error(replicates)
        slack = math.hypot(*(answer.slack for answer in answers))
        # The error is itself estimated, and work stops when it looks small. Nor can it show data
        # sets that are too rare to have come up.
        unseen = min(answer.values.std() for answer in answers) / sets
        bias = math.hypot(slack, 0.5 * noise, unseen, 1e-6 * value)
        error, usual = math.hypot(noise, bias), aim.needed(value)
        needed, welcome = settings.accuracy or usual, settings.accuracy or 0.3 * usual
        allowed = budget * min(max(usual / needed, 1) ** 2, 60)
        if settings.control.expired:
            break
        worst = terms[int(np.argmax([answer.slack for answer in answers]))]
        doubt = slack / (1 + 64 / sets)  # a few data sets can make a sampler look worse
        if doubt > 0.6 * needed and not worst.settled:
            if not worst.improve(_FEW, allowed):
                worst.settle(30 * usual, allowed)
        elif doubt > 0.6 * welcome:
            worst.improve(2 * _ENOUGH, _CHEAP)
        if not worst.done:
            sets = REPLICATES
            continue
        more = sets * (4 if sets < 512 else 2)
        seconds = sum(term.seconds(term.sampler, more) for term in terms)
        helps = max(noise, unseen) > slack / 2
        if more > simulation.most_sets or not (
            (seconds < allowed and (sets < 128 or (helps and error > needed)))
            or (seconds < allowed / 5 and sets < _ENOUGH)
            or (seconds < _CHEAP and ((helps and error > welcome) or sets < 2 * _ENOUGH))
        ):
            break
        sets = more
    interval = None
    if slack > needed or (settings.control.expired and (error > needed or sets < _FEW)):
        reach = sum(
            np.array([a.below, a.above])[:: t.sign] for a, t in zip(answers, terms, strict=True)
        )
        ends = value + np.array([-1, 1]) * (np.maximum(reach, min(slack, 1)) + 3 * noise)
        low, high = np.clip(ends, aim.floor, aim.ceiling).tolist()
        interval = low, high
    value = min(max(value, aim.floor), aim.ceiling)
    return Estimate(value, terms[0].sampler.name, replicates, bias, interval)


def _replicates(terms: list[Term], answers: list[Answer]) -> np.ndarray:
    """Of the sum of the terms, with the control variates that help."""
    values = np.sum([t.sign * a.values for t, a in zip(terms, answers, strict=True)], axis=0)
    scores = np.hstack([term.gathered(len(values))[1] for term in terms])
    normals = terms[0].simulation.normals(len(values))
    best = values.reshape(-1, REPLICATES).mean(axis=0)
    for controls in (scores, np.hstack([scores, normals, normals**2 - 1])):
        if 0 < 8 * controls.shape[1] <= len(values):
            replicates = _controlled(values, controls).reshape(-1, REPLICATES).mean(axis=0)
            best = replicates if replicates.std() < 0.8 * best.std() else best
    return best


def _controlled(values: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Coefficients come from other replicates than those they are used on, which avoids bias."""
    table = np.column_stack([np.ones(len(values)), np.nan_to_num(controls), values])
    folds = [table[fold::4] for fold in range(4)]
    moments, result = [fold.T @ fold for fold in folds], np.empty(len(values))
    for k, fold in enumerate(folds):
        others = np.sum(moments[:k] + moments[k + 1 :], axis=0)
        weights = np.linalg.lstsq(others[:-1, :-1], others[:-1, -1], rcond=1e-12)[0]
        result[k::4] = fold[:, -1] - fold[:, 1:-1] @ weights[1:]
    return result
