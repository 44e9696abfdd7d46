"""What is asked of each posterior, and how far the answer can be trusted.

Every answer is found twice: without the true parameters among the weighted draws, and with them.
On average the two lie on either side of the exact answer, by nearly equal amounts when close.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import exprel, xlogy

from lindley.estimators.estimate import standard_error
from lindley.estimators.simulation import REPLICATES, Simulation
from lindley.numerics.arrays import Array

_CLOSE = 4.0  # nats: a wider gap between the bounds is no guide to where the answer lies


class Weighed(NamedTuple):
    """One row for each data set."""

    low: np.ndarray  # log p(y | truth) / p(y), with the truth among the draws
    gap: np.ndarray  # how much more it is without
    share: np.ndarray  # the truth's part of the weight
    tallies: np.ndarray  # posterior means, without the truth
    own: np.ndarray  # the truth's marks

    @classmethod
    def of(cls, evidence: Array, truth: Array, extra: Array, tallies: Array, own: Array) -> Self:
        """From logs of the draws' weight and of the truth's, which adds `extra` prior mass."""
        both = np.logaddexp(evidence, truth)
        low = np.log1p(extra) - both
        return cls(low, np.minimum(-evidence - low, 1e100), np.exp(truth - both), tallies, own)


@dataclass(frozen=True)
class Answer:
    values: np.ndarray  # for each data set
    slack: float  # an allowance for their bias
    below: float  # how far the bounds on their mean lie from it
    above: float


def correction(gap: np.ndarray) -> np.ndarray:
    """From the lower bound to the answer: g - 1 + g / (e^g - 1), for a gap g between the bounds.

    That is g / 2 + g^2 / 12 for a small gap. The manual's page on the estimator derives it.
    """
    gap = np.minimum(gap, _CLOSE)
    return gap - 1 + 1 / exprel(gap)


def bias_bound(gap: np.ndarray, pool: int) -> float:
    """What that correction may leave, and the sampling error of a shared `pool`."""
    close = np.minimum(gap, _CLOSE)
    left = np.mean(close**2 / 8 + np.minimum(gap - close, 50) / 2)
    return math.hypot(left, math.sqrt(abs(close.mean()) / pool) if pool else 0)


class Question:
    """The gain about all the free parameters. Subclasses ask about marks of the draws.

    Averages over a posterior scatter less than values at the truth. But with a shared pool they
    all inherit its sampling error, which values at the truth do only to second order.
    """

    even = False  # a pool may be of Sobol points
    width = 0  # of a tally
    cost = 0.0  # rough seconds to tally one weight

    def marks(self, theta: np.ndarray) -> np.ndarray:
        return theta[..., :0]

    def order(self, marks: np.ndarray) -> np.ndarray | slice:
        """That in which a pool's draws are quickest to tally."""
        return slice(None)

    def tally(self, weights: np.ndarray, marks: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Sums over weights (sets, draws), with marks (draws, ...) or (sets, draws, ...)."""
        return weights @ marks if marks.ndim == 2 else (weights[:, None] @ marks)[:, 0]

    def answer(self, weighed: Weighed, pool: int) -> Answer:
        """`pool` is the number of random draws that the data sets shared, if any."""
        gap, shift = weighed.gap, correction(weighed.gap)
        return Answer(
            weighed.low + shift, bias_bound(gap, pool), shift.mean(), (gap - shift).mean()
        )


class SquaredError(Question):
    cost = 1e-9

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        z = simulation.draws(4096, simulation.settings.rng("probe"))
        values = simulation.targets(simulation.prior.values(z))
        self.centre, self.before = np.median(values, axis=0), values.var(axis=0).sum()
        self.width = values.shape[1] + 1

    def marks(self, theta: np.ndarray) -> np.ndarray:
        values = self.simulation.targets(theta, checked=False) - self.centre
        return np.where(np.isfinite(values), values, 0)

    def tally(self, weights: np.ndarray, marks: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The first two moments about the truth, which no sharp posterior cancels."""
        if marks.ndim == 3:
            marks, own = marks - own[:, None], 0 * own
        squares = (marks**2).sum(axis=-1, keepdims=True)
        sums = super().tally(weights, np.concatenate([marks, squares, squares**0], axis=-1), own)
        first, second, total = sums[:, :-2], sums[:, -2], sums[:, -1]
        second = second - 2 * (first * own).sum(axis=1) + total * (own**2).sum(axis=1)
        return np.column_stack([first - total[:, None] * own, second])

    def answer(self, weighed: Weighed, pool: int) -> Answer:
        rest, second = 1 - weighed.share, weighed.tallies[:, -1]
        weightless = (rest == 0) & (second == 0)
        miss = np.where(weightless, self.before, (weighed.tallies[:, :-1] ** 2).sum(axis=1))
        gap = miss * (1 - rest**2)
        loss = (0 if pool else rest * second - 2 * rest**2 * miss) + rest**2 * miss + gap / 2
        slack = np.mean(gap * np.minimum(weighed.share, 0.5))
        slack += loss.mean() * min(bias_bound(weighed.gap, pool), 1)
        return Answer(-loss, slack, gap.mean() / 2, gap.mean() / 2)


class StandardDeviations(Question):
    """The posterior standard deviation of each of some quantities, where it exists."""

    even = True

    def __init__(self, simulation: Simulation, quantities: Callable[..., np.ndarray]) -> None:
        self.quantities = quantities
        z = simulation.draws(256, simulation.settings.rng("probe"))
        values = np.ma.masked_invalid(quantities(simulation.prior.values(z)))
        self.centre = np.ma.filled(np.ma.median(values, axis=0), 0)
        self.width, self.cost = 3 * len(self.centre), 5e-10 + 1e-10 * len(self.centre)

    def marks(self, theta: np.ndarray) -> np.ndarray:
        return self.quantities(theta) - self.centre

    def tally(self, weights: np.ndarray, marks: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The moments of order 0, 1 and 2 about the truth, which no sharp posterior cancels."""
        if marks.ndim == 3:
            marks, own = marks - own[:, None], 0 * own
        there = abs(marks) < 1e150
        marks = np.where(there, marks, 0)
        sums = super().tally(weights, np.concatenate([there, marks, marks**2], axis=-1), own)
        mass, first, second = np.split(sums, 3, axis=1)
        return np.hstack([mass, first - mass * own, second - 2 * first * own + mass * own**2])

    def each(self, weighed: Weighed, pool: int) -> tuple[np.ndarray, float]:
        """(sets, quantities), with the truth among the draws; and the relative bias left."""
        share = weighed.share[:, None]
        mass, first, second = np.split((1 - share) * weighed.tallies, 3, axis=1)
        variances = second / (mass + share) - (first / (mass + share)) ** 2
        # The truth's mean share is 1 / n for n effective draws, whose sd is low by about 3 / (4 n).
        fewness = float(share.mean())
        slack = math.hypot(
            bias_bound(weighed.gap, 0), fewness / 2, 0.25 / math.sqrt(pool or math.inf)
        )
        return np.sqrt(np.maximum(variances, 0)) * (1 + 0.75 * fewness), slack

    def answer(self, weighed: Weighed, pool: int) -> Answer:
        """The quantity that scatters most sets the effort. Its values are given a mean of one."""
        sds, slack = self.each(weighed, pool)
        relative = relative_values(sds)[1]
        return Answer(relative[:, relative.var(axis=0).argmax()], slack, slack, slack)


def relative_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means of columns with gaps, and terms of mean one that have their relative scatter."""
    there = np.isfinite(values)
    means = np.where(there, values, 0).sum(axis=0) / there.sum(axis=0)
    return means, 1 + np.nan_to_num((values / means - 1) / there.mean(axis=0), posinf=0)


def about_class(values: np.ndarray, weighed: Weighed, share: np.ndarray, pool: int) -> Answer:
    """From log ratios with the truth counted, and the share of the truth's class without it."""
    gap = weighed.gap
    own_gap = gap + np.log(1 - weighed.share + weighed.share / np.maximum(share, 1e-300))
    shift = correction(gap) - correction(own_gap)
    slack = max(bias_bound(gap, 0), bias_bound(own_gap, 0), bias_bound(own_gap - gap, pool))
    return Answer(values + shift, slack, (own_gap + shift).mean(), (gap - shift).mean())


class Classes(Question):
    """The gain about targets that take a few values, with these prior `chances`."""

    cost = 3e-10

    def __init__(self, simulation: Simulation, kinds: np.ndarray, chances: np.ndarray) -> None:
        self.simulation, self.kinds, self.chances = simulation, kinds, chances
        self.width = len(kinds)

    def marks(self, theta: np.ndarray) -> np.ndarray:
        values = self.simulation.targets(theta, checked=False)
        return (values[..., None, :] == self.kinds).all(axis=-1).astype(np.float32)

    def _posterior(self, weighed: Weighed) -> np.ndarray:
        share = weighed.share[:, None]
        return (1 - share) * weighed.tallies + share * weighed.own

    def answer(self, weighed: Weighed, pool: int) -> Answer:
        posterior = self._posterior(weighed)
        values = xlogy(weighed.own if pool else posterior, posterior / self.chances).sum(axis=1)
        share = np.where(weighed.own.any(axis=1), (weighed.tallies * weighed.own).sum(axis=1), 1)
        if not pool:  # a mean over the posterior hardly needs the draws of an unlikely class
            share = np.maximum(share, weighed.share * math.exp(-_CLOSE))
        return about_class(values, weighed, share, pool)

    def chance_correct(self, weighed: Weighed, pool: int) -> tuple[float, float]:
        """That the likeliest class is the true one, and its error.

        Picking without the truth among the draws is too seldom right, and with it too often.
        """
        posterior = self._posterior(weighed)
        low, high = (
            posterior[np.arange(len(posterior)), weighed.tallies.argmax(1)],
            posterior.max(1),
        )
        noise = standard_error(((low + high) / 2).reshape(-1, REPLICATES).mean(axis=0))
        doubts = max(1 - high.mean(), 0)
        error = math.hypot(
            noise, np.mean(high - low) / 2, 0.3 * math.sqrt(doubts / pool) if pool else 0
        )
        return min(float(np.mean(low + high)) / 2, 1.0), error
