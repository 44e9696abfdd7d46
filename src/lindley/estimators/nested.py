"""Posteriors as weights on shared atoms, and what each is worth. NumPy or JAX.

This is the inner loop of nested Monte Carlo. Scoring, the search and the ask-and-tell loop all use
it, each on draws of its own.
"""

from collections.abc import Callable

import jax
import numpy as np

from lindley.numerics.arrays import Array, library
from lindley.numerics.linalg import whitening

_RIDGE = 1e-4  # of the prior's variance: a few atoms cannot show a narrower posterior


class AtomPosteriors:
    """From log(weight * likelihood), (..., atoms).

    Logs that are `relative` to the truth's need neither a shift nor double precision: an atom is
    e^80 times likelier than the truth with a chance of e^-80.
    """

    def __init__(self, log_joint: Array, relative: bool = False) -> None:
        self.xp = xp = library(log_joint)
        top = (log_joint[..., :32] if relative else log_joint).max(axis=-1)
        top = jax.lax.stop_gradient(top) if isinstance(top, jax.Array) else top
        self.logs = log_joint.astype(np.float32) if relative else log_joint - top[..., None]
        self.masses = xp.exp(self.logs)
        total = self.masses @ xp.ones(log_joint.shape[-1], self.logs.dtype)
        log_total, self.total = xp.log(total.astype(float)), xp.where(total > 0, total, 1)
        # Any one term stands in for a sum that underflows.
        self.log_evidence = xp.maximum(log_total, top) if relative else top + log_total

    def mean(self, features: Array) -> Array:
        """(..., r), of features (atoms, r)."""
        return (self.masses @ features / self.total[..., None]).astype(float)


# The utility of each posterior, given the atoms' prior weights and features.
Utility = Callable[[AtomPosteriors, Array, Array], Array]


def gain(posteriors: AtomPosteriors, weights: Array, _: Array) -> Array:
    """The Kullback-Leibler divergence from the prior, sum p log(p / w)."""
    xp, logs, total = posteriors.xp, posteriors.logs, posteriors.total
    ratios = logs - xp.log(weights + 1e-300).astype(logs.dtype)
    return ((posteriors.masses * ratios).sum(axis=-1) / total - xp.log(total)).astype(float)


def class_gain(posteriors: AtomPosteriors, weights: Array, indicators: Array) -> Array:
    """The same, about which class an atom is in."""
    tiny = np.finfo(indicators.dtype).tiny * 1e8
    after, before = posteriors.mean(indicators) + tiny, weights @ indicators + tiny
    return (after * posteriors.xp.log(after / before)).sum(axis=-1)


def normal_gain(posteriors: AtomPosteriors, _: Array, scores: Array) -> Array:
    """A lower bound on the gain about standard normal scores: -log det(covariance) / 2."""
    size = scores.shape[1]
    products = (scores[:, :, None] * scores[:, None]).reshape(len(scores), -1)
    moments = posteriors.mean(posteriors.xp.hstack([scores, products]))
    first, second = moments[:, :size], moments[:, size:].reshape(-1, size, size)
    covariance = second - first[:, :, None] * first[:, None] + _RIDGE * np.eye(size)
    return -0.5 * whitening(covariance / (1 + _RIDGE))[1]


def variance_left(posteriors: AtomPosteriors, _: Array, targets: Array) -> Array:
    """Minus the posterior variance of centred targets."""
    moments = posteriors.mean(posteriors.xp.column_stack([targets, (targets**2).sum(axis=1)]))
    return (moments[..., :-1] ** 2).sum(axis=-1) - moments[..., -1]


def variance_removed(posteriors: AtomPosteriors, weights: Array, targets: Array) -> Array:
    """On average the same, plus the prior's variance. It scatters less when data are weak."""
    return ((posteriors.mean(targets) - weights @ targets) ** 2).sum(axis=-1)
