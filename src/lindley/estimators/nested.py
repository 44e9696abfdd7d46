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
    """From log(weight * likelihood), (..., atoms). Masses may be held in a cheaper `dtype`."""

    def __init__(self, log_joint: Array, dtype: type | None = None) -> None:
        self.xp, top = library(log_joint), log_joint.max(axis=-1, keepdims=True)
        top = jax.lax.stop_gradient(top) if isinstance(top, jax.Array) else top
        self.logs = (log_joint - top).astype(dtype or log_joint.dtype)
        self.masses = self.xp.exp(self.logs)
        self.total = self.masses @ self.xp.ones(self.logs.shape[-1], self.logs.dtype)
        self.log_evidence = top[..., 0] + self.xp.log(self.total.astype(float))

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
