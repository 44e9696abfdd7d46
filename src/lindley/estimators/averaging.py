"""A sum of means over simulated data sets, refined until its error is small enough.

Each round estimates the sum and the two parts of its error. If the bias bound is too large, a
stronger sampler takes over. If the sampling error is, the number of data sets grows.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from lindley.effort import inference as effort
from lindley.errors import OutOfTime
from lindley.estimators.bounds import Terms
from lindley.estimators.estimate import Estimate, standard_error
from lindley.estimators.samplers import Mean
from lindley.estimators.simulation import REPLICATES

# Numbers of data sets. Few could miss rare ones, and are taken only if they are costly.
_LEAST, _FEW, _ENOUGH, _AMPLE = 128, 256, 1024, 2048
_BIAS_SHARE = 0.6  # of the error aimed for; the rest, 0.8 in quadrature, is left to the noise
_FINER = 0.3  # of the error that is needed: what is aimed for where it is cheap
_STOPPING = 0.5  # of the standard error, since work stops when that happens to look small
_SCATTER = 30  # of one data set, in needed errors, as is typical of a gain
_FOLDS, _SETS_PER_CONTROL = 4, 8
_USEFUL = 0.8  # control variates are kept if they shrink the error to this share


@dataclass(frozen=True)
class Tolerance:
    needed: Callable[[float], float]  # the error, given the value
    floor: float  # of the value
    ceiling: float
    in_nats: bool = False


def average(means: list[Mean], tolerance: Tolerance) -> Estimate:
    """The sum of the means, all on the same data sets."""
    latest = _Round(means, tolerance, REPLICATES)
    with suppress(OutOfTime):
        while not latest.settings.control.expired:
            if not (sets := REPLICATES if latest.change_sampler() else latest.more_sets()):
                break
            latest = _Round(means, tolerance, sets)
    return latest.estimate()


class _Round:
    def __init__(self, means: list[Mean], tolerance: Tolerance, sets: int) -> None:
        for mean in means:
            mean.extend(sets)
        self.means, self.tolerance, simulation = means, tolerance, means[0].simulation
        self.sampler, self.settings = means[0].sampler, simulation.settings
        self.sets = min(sets, *(mean.done for mean in means))
        self.terms = [mean.terms(self.sets) for mean in means]
        self.replicates = _replicates(means, self.terms)
        self.value, self.noise = float(self.replicates.mean()), standard_error(self.replicates)

        self.bias_bound = math.hypot(*(terms.bias_bound for terms in self.terms))
        # No scatter can show data sets that are too rare to have come up.
        self.unseen = min(terms.values.std() for terms in self.terms) / self.sets
        if simulation.dear and tolerance.in_nats:
            # No polynomial fits it, so it may jump. An event of chance 1 / n gains log(n) / n.
            truths = self.sets / simulation.repeats
            self.unseen += math.log(truths) / truths
        # That of weights in single precision, and of the likelihood itself.
        rounding = 1e-6 * abs(self.value) + simulation.bias * (tolerance.in_nats or abs(self.value))
        self.bias = math.hypot(self.bias_bound, _STOPPING * self.noise, self.unseen, rounding)
        self.error = math.hypot(self.noise, self.bias)

        patience, accuracy = self.settings.patience, self.settings.accuracy
        self.usual = tolerance.needed(self.value) / math.sqrt(patience)
        self.needed, self.wanted = accuracy or self.usual, accuracy or _FINER * self.usual
        self.budget = (
            patience
            * simulation.budget
            * np.clip((self.usual / self.needed) ** 2, 1, effort.FINEST)
        )
        self.spare = patience * effort.SPARE

    def change_sampler(self) -> bool:
        """That of the most biased mean, if need be. It then starts again."""
        worst = self.means[int(np.argmax([terms.bias_bound for terms in self.terms]))]
        # A few data sets can make a sampler look worse than it is.
        bias = self.bias_bound / (1 + 2 * REPLICATES / self.sets)
        if bias > _BIAS_SHARE * self.needed and not worst.settled:
            spent = sum(mean.abandoned for mean in self.means)
            if spent > self.budget or not worst.improve(_FEW, self.budget):
                worst.settle(_SCATTER * self.usual, self.budget)
        elif bias > _BIAS_SHARE * self.wanted:
            worst.improve(_AMPLE, self.spare)
        return not worst.done

    def more_sets(self) -> int:
        """How many to go on to, or zero to stop."""
        sets, more = self.sets, self.sets * (4 if self.sets <= _FEW else 2)
        seconds = sum(mean.seconds(mean.sampler, more) for mean in self.means)
        helps = max(self.noise, self.unseen) > self.bias_bound / 2
        reasons = (  # each with the seconds that it justifies
            (sets < _LEAST or (helps and self.error > self.needed), self.budget),
            (sets < _ENOUGH, self.budget / 5),
            (sets < _AMPLE or (helps and self.error > self.wanted), self.spare),
        )
        justified = any(holds and seconds < allowed for holds, allowed in reasons)
        return more if justified and more <= self.means[0].simulation.most_sets else 0

    def estimate(self) -> Estimate:
        """With the interval that the bounds establish, if the value itself is not."""
        limits, interval = (self.tolerance.floor, self.tolerance.ceiling), None
        cut_short = self.settings.control.expired and (self.error > self.needed or self.sets < _FEW)
        if self.bias_bound > self.needed or cut_short:
            pairs = zip(self.terms, self.means, strict=True)
            reach = sum(np.array([own.below, own.above])[:: mean.sign] for own, mean in pairs)
            reach = np.maximum(reach, min(self.bias_bound, 1)) + 3 * self.noise
            low, high = np.clip(self.value + reach * np.array([-1, 1]), *limits).tolist()
            interval = low, high
        value = float(np.clip(self.value, *limits))
        method, sources = self.sampler.name, self.sampler.sources
        return Estimate(value, method, self.replicates, self.bias, interval, sources)


def _replicates(means: list[Mean], terms: list[Terms]) -> np.ndarray:
    """Of the sum, with the control variates that help."""
    values = np.sum([m.sign * own.values for m, own in zip(means, terms, strict=True)], axis=0)
    scores = np.hstack([mean.gathered(len(values))[1] for mean in means])
    normals = means[0].simulation.normals(len(values))
    best = values.reshape(-1, REPLICATES).mean(axis=0)
    for controls in (scores, np.hstack([scores, normals, normals**2 - 1])):
        if 0 < _SETS_PER_CONTROL * controls.shape[1] <= len(values):
            replicates = _controlled(values, controls).reshape(-1, REPLICATES).mean(axis=0)
            best = replicates if replicates.std() < _USEFUL * best.std() else best
    return best


def _controlled(values: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Cross-fitting: coefficients come from other replicates than they adjust, to avoid bias."""
    table = np.column_stack([np.ones(len(values)), np.nan_to_num(controls), values])
    folds = [table[k::_FOLDS] for k in range(_FOLDS)]
    moments, result = [fold.T @ fold for fold in folds], np.empty(len(values))
    for k, fold in enumerate(folds):
        others = np.sum(moments[:k] + moments[k + 1 :], axis=0)
        weights = np.linalg.lstsq(others[:-1, :-1], others[:-1, -1], rcond=1e-12)[0]
        result[k::_FOLDS] = fold[:, -1] - fold[:, 1:-1] @ weights[1:]
    return result
