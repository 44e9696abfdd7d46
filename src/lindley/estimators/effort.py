"""Adapt the samplers and the number of data sets until the error is small enough.

Effort is planned from rough costs, never from a clock, so that one seed gives one answer.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lindley.errors import OutOfTime
from lindley.estimators.estimate import Estimate, standard_error
from lindley.estimators.questions import Answer
from lindley.estimators.simulation import REPLICATES
from lindley.estimators.terms import Term

_CHEAP, _BUDGET = 0.3, 10.0  # rough seconds: for more accuracy than is needed, and for what is
_FEW, _ENOUGH = 256, 1024  # data sets: few could miss rare ones, and are taken only if costly
_BIAS_SHARE = 0.6  # of the error aimed for; the rest, 0.8 in quadrature, is left to the noise
_WELCOME = 0.3  # of the error that is needed: what is aimed for where it is cheap


@dataclass(frozen=True)
class Aim:
    needed: Callable[[float], float]  # the error, given the value
    floor: float
    ceiling: float
    in_nats: bool = False


class _Round:
    """The sum of the terms on the data sets so far, and the parts of its error."""

    def __init__(self, terms: list[Term], aim: Aim, sets: int) -> None:
        for term in terms:
            term.extend(sets)
        self.terms, self.aim, self.method = terms, aim, terms[0].sampler.name
        self.sets = min(sets, *(term.done for term in terms))
        self.answers = [term.answer(self.sets) for term in terms]
        self.replicates = _replicates(terms, self.answers)
        self.value, self.noise = float(self.replicates.mean()), standard_error(self.replicates)
        self.slack = math.hypot(*(answer.slack for answer in self.answers))
        # The error is itself estimated, and work stops when it looks small. Nor can it show data
        # sets that are too rare to have come up.
        self.unseen = min(answer.values.std() for answer in self.answers) / self.sets
        if (simulation := terms[0].simulation).slow and aim.in_nats:
            # No polynomial fits it, so it may jump. An event of chance 1 / n gains log(n) / n.
            truths = self.sets / simulation.repeats
            self.unseen += math.log(truths) / truths
        self.bias = math.hypot(self.slack, 0.5 * self.noise, self.unseen, 1e-6 * self.value)
        self.error = math.hypot(self.noise, self.bias)

        self.settings = simulation.settings
        self.usual = aim.needed(self.value) / math.sqrt(self.settings.patience)
        self.needed = self.settings.accuracy or self.usual
        self.welcome = self.settings.accuracy or _WELCOME * self.usual
        # A costly model, or a finer accuracy, gets more time: but not without limit.
        budget = self.settings.patience * min(max(_BUDGET, 2e4 * simulation.cost), 12 * _BUDGET)
        self.allowed = budget * min(max(self.usual / self.needed, 1) ** 2, 60)
        self.cheap = self.settings.patience * _CHEAP

    def strengthen(self) -> bool:
        """Move the most biased term to another sampler, if need be. It then starts again."""
        worst = self.terms[int(np.argmax([answer.slack for answer in self.answers]))]
        bias = self.slack / (1 + 64 / self.sets)  # a few data sets can make a sampler look worse
        if bias > _BIAS_SHARE * self.needed and not worst.settled:
            spent = sum(term.abandoned for term in self.terms)
            if spent > self.allowed or not worst.improve(_FEW, self.allowed):
                worst.settle(30 * self.usual, self.allowed)
        elif bias > _BIAS_SHARE * self.welcome:
            worst.improve(2 * _ENOUGH, self.cheap)
        return not worst.done

    def more_sets(self) -> int:
        """How many to go on to, or zero to stop."""
        sets, more = self.sets, self.sets * (4 if self.sets < 512 else 2)
        seconds = sum(term.seconds(term.sampler, more) for term in self.terms)
        helps = max(self.noise, self.unseen) > self.slack / 2
        needed = sets < 128 or (helps and self.error > self.needed)
        welcome = sets < 2 * _ENOUGH or (helps and self.error > self.welcome)
        worthwhile = (
            (needed and seconds < self.allowed)
            or (sets < _ENOUGH and seconds < self.allowed / 5)
            or (welcome and seconds < self.cheap)
        )
        return more if worthwhile and more <= self.terms[0].simulation.most_sets else 0

    def estimate(self) -> Estimate:
        aim, interval = self.aim, None
        cut_short = self.settings.control.expired and (self.error > self.needed or self.sets < _FEW)
        if self.slack > self.needed or cut_short:
            pairs = zip(self.answers, self.terms, strict=True)
            reach = sum(np.array([a.below, a.above])[:: term.sign] for a, term in pairs)
            reach = np.maximum(reach, min(self.slack, 1)) + 3 * self.noise
            low, high = np.clip(
                self.value + reach * np.array([-1, 1]), aim.floor, aim.ceiling
            ).tolist()
            interval = low, high
        value = min(max(self.value, aim.floor), aim.ceiling)
        return Estimate(value, self.method, self.replicates, self.bias, interval)


def average(terms: list[Term], aim: Aim) -> Estimate:
    """The sum of the terms, all on the same data sets."""
    latest = _Round(terms, aim, REPLICATES)
    while not latest.settings.control.expired:
        if not (sets := REPLICATES if latest.strengthen() else latest.more_sets()):
            break
        try:
            latest = _Round(terms, aim, sets)
        except OutOfTime:
            break
    return latest.estimate()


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
