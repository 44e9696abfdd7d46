"""Two bounds on each experiment's log ratio, and the estimate between them.

The evidence p(y) is estimated from weighted draws twice: without the true parameters among them,
and with them. On average, log p(y | truth) / p(y) is then too high and too low, by nearly equal
amounts when the two are close. The manual's page on the estimator derives what follows.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import exprel

from lindley.numerics.arrays import Array

CLOSE = 4.0  # nats: a wider gap between the bounds is no guide to where the answer lies
_WIDEST = 50.0  # nats: a gap counts for no more, so that one experiment cannot hide the rest


class Weighed(NamedTuple):
    """One row for each data set."""

    lower: np.ndarray  # log p(y | truth) / p(y), with the truth among the draws
    gap: np.ndarray  # how much more it is without
    truth_weight: np.ndarray  # its part of the total
    means: np.ndarray  # posterior means of an estimand's features, without the truth
    truth: np.ndarray  # the estimand's quantities there

    @classmethod
    def of(cls, evidence: Array, own: Array, extra: Array, means: Array, truth: Array) -> Self:
        """From the logs of the draws' weight and the truth's `own`, which adds `extra` mass."""
        both = np.logaddexp(evidence, own)
        lower = np.log1p(extra) - both
        return cls(lower, np.minimum(-evidence - lower, 1e100), np.exp(own - both), means, truth)


@dataclass(frozen=True)
class Terms:
    """What is averaged over the data sets."""

    values: np.ndarray
    bias_bound: float
    below: float  # how far the bounds on their mean lie from it
    above: float


def correction(gap: np.ndarray) -> np.ndarray:
    """From the lower bound to the estimate: g - 1 + g / (e^g - 1) = g / 2 + g^2 / 12 + ..."""
    gap = np.minimum(gap, CLOSE)
    return gap - 1 + 1 / exprel(gap)


def bias_bound(gap: np.ndarray, shared: int) -> float:
    """What the correction may leave, g^2 / 8, and the sampling error of so many `shared` draws."""
    close = np.minimum(gap, CLOSE)
    left = np.mean(close**2 / 8 + np.minimum(gap - close, _WIDEST) / 2)
    return math.hypot(left, math.sqrt(abs(close.mean()) / shared) if shared else 0)


def class_terms(values: np.ndarray, weighed: Weighed, chance: np.ndarray, shared: int) -> Terms:
    """log p(class | y) / p(class) is a difference of two log evidences, each with its own gap.

    `values` count the truth among the draws. `chance` is that of its class, without it.
    """
    gap, weight = weighed.gap, weighed.truth_weight
    class_gap = gap + np.log(1 - weight + weight / np.maximum(chance, 1e-300))
    shift = correction(gap) - correction(class_gap)
    bound = max(bias_bound(gap, 0), bias_bound(class_gap, 0), bias_bound(class_gap - gap, shared))
    return Terms(values + shift, bound, (class_gap + shift).mean(), (gap - shift).mean())
