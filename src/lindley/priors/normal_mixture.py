"""A mixture of normal distributions, and its fit to weighted points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from lindley.numerics.arrays import Array, library

_LEAST_GAIN = 3e-4  # nats: a component that improves the fit by less is not worth its cost
_UNDERFLOW = -700  # the exponential of anything lower is subnormal, and so slow
_MEMBER = 1e-3  # the responsibility from which a point counts in a component's split


@dataclass(frozen=True, eq=False)
class NormalMixture:
    shares: np.ndarray  # (k,)
    means: np.ndarray  # (k, p)
    roots: np.ndarray  # (k, p, p): lower Cholesky factors of the covariances

    def __len__(self) -> int:
        return len(self.shares)

    @classmethod
    def standard(cls, size: int) -> "NormalMixture":
        return cls(np.ones(1), np.zeros((1, size)), np.eye(size)[None])

    @classmethod
    def blend(cls, *parts: tuple[float, "NormalMixture"]) -> "NormalMixture":
        shares = np.concatenate([weight * part.shares for weight, part in parts])
        means = np.concatenate([part.means for _, part in parts])
        return cls(shares / shares.sum(), means, np.concatenate([part.roots for _, part in parts]))

    def __getitem__(self, index: slice | np.ndarray) -> "NormalMixture":
        return NormalMixture(self.shares[index], self.means[index], self.roots[index])

    @cached_property
    def _whitening(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        inverse, size = np.linalg.inv(self.roots), self.means.shape[1]
        volume = np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        height = np.log(self.shares) - volume - size / 2 * np.log(2 * np.pi)
        return inverse.reshape(-1, size), inverse @ self.means[..., None], height[:, None]

    def distances(self, points: Array) -> Array:
        """(k, n): the squared Mahalanobis distances of points (n, p) from each component."""
        inverse, centres, _ = self._whitening
        white = (inverse @ points.T).reshape(*self.means.shape, -1) - centres
        return (white * white).sum(axis=1)

    def terms(self, points: Array) -> Array:
        """(k, n): the log of each component's share of the density at points (n, p)."""
        return self._whitening[2] - 0.5 * self.distances(points)

    def log_density(self, points: Array) -> Array:
        terms = self.terms(points.reshape(-1, points.shape[-1]))
        return responsibilities(terms)[0].reshape(points.shape[:-1])

    def draw(self, uniforms: np.ndarray) -> np.ndarray:
        """The first uniform picks a component, and what is left of it is uniform again."""
        starts = np.cumsum(self.shares) - self.shares
        which = np.searchsorted(starts[1:], uniforms[..., 0])
        left = np.clip((uniforms[..., 0] - starts[which]) / self.shares[which], 1e-12, 1 - 1e-12)
        noise = ndtri(np.concatenate([left[..., None], uniforms[..., 1:]], axis=-1))
        return self.means[which] + self.scaled(which, noise)

    def scaled(self, which: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Standard normal noise (..., p), given the covariance of each point's component."""
        scaled = np.empty_like(noise)
        for k in np.unique(which):
            scaled[which == k] = noise[which == k] @ self.roots[k].T
        return scaled


def responsibilities(terms: Array) -> tuple[Array, Array]:
    """The log-sum-exp over the first axis, and the softmax: in EM, the responsibilities."""
    xp, top = library(terms), terms.max(axis=0)
    parts = xp.exp(xp.maximum(terms - top, _UNDERFLOW))
    total = parts.sum(axis=0)
    return top + xp.log(total), parts / total


def effective_count(weights: np.ndarray) -> np.ndarray:
    """Kish's effective sample size, (sum w)^2 / sum w^2."""
    weights = weights / weights.max(axis=-1, keepdims=True)
    return weights.sum(axis=-1) ** 2 / (weights * weights).sum(axis=-1)


def from_moments(
    points: np.ndarray, weights: np.ndarray, like: np.ndarray | None = None
) -> NormalMixture:
    """A component for each row of weights (k, n).

    A covariance from few points is shrunk towards the largest one's, or that with root `like`.
    """
    shares, size = weights.sum(axis=1), points.shape[1]
    weights = weights / shares[:, None]
    means, columns = weights @ points, np.ascontiguousarray(points.T)
    covariances = np.empty((len(means), size, size))
    for k, mean in enumerate(means):
        apart = columns - mean[:, None]
        covariances[k] = (apart * weights[k]) @ apart.T
    target = covariances[shares.argmax()] if like is None else like @ like.T
    shrinkage = np.exp(-(effective_count(weights) - 1) / (size + 1))[:, None, None]
    covariances += shrinkage * (target - covariances)
    # Just above rounding, so that a flat or a single point still has a factor.
    floor = 1e-13 * np.diagonal(covariances, axis1=1, axis2=2) + 1e-28 * (1 + means**2)
    roots = np.linalg.cholesky(covariances + floor[..., None] * np.eye(size))
    return NormalMixture(shares / shares.sum(), means, roots)


def fit_gaussians(points: np.ndarray, weights: np.ndarray, most: int, sample: int) -> NormalMixture:
    """Split components for as long as the points support it, by the Bayesian information criterion.

    Splitting, unlike k-means, finds modes of any width. Each trial sees `sample` points at most.
    """
    # Repeated points must count as one, or a component would shrink onto them.
    _, first, group = np.unique(points.sum(axis=1), return_index=True, return_inverse=True)
    points, weights = points[first], np.bincount(group, weights) / weights.sum()
    mixture, rng = from_moments(points, weights[None]), np.random.default_rng(0)
    # Light points are thinned, and the survivors carry their weight.
    least = 1 / (4 * sample)
    order = rng.permutation(np.flatnonzero(weights > least * rng.random(len(weights))))
    points, weights = points[order], np.maximum(weights[order], least)
    settled = [False]
    while len(mixture) < most and not all(settled):
        members = responsibilities(mixture.terms(points))[1]
        splits = {}
        for k in np.flatnonzero(~np.array(settled)).tolist():
            own = np.flatnonzero(members[k] > _MEMBER)[:sample]
            gain, halves = _split(points[own], weights[own] * members[k, own])
            if gain * mixture.shares[k] > _LEAST_GAIN:
                splits[k] = gain * mixture.shares[k], halves
        if not splits:
            break
        chosen = sorted(splits, key=lambda k: -splits[k][0])[: most - len(mixture)]
        kept = np.setdiff1d(np.arange(len(mixture)), chosen)
        pieces = [(mixture.shares[k], splits[k][1]) for k in chosen]
        settled = [True] * len(kept) + [False] * 2 * len(chosen)
        mixture = _em(NormalMixture.blend((1, mixture[kept]), *pieces), points, weights, 3)
    return _em(mixture, points, weights, sample // 256) if len(mixture) > 1 else mixture


def _em(
    mixture: NormalMixture, points: np.ndarray, weights: np.ndarray, steps: int
) -> NormalMixture:
    """Expectation-maximisation."""
    for _ in range(steps):
        mixture = from_moments(points, weights * responsibilities(mixture.terms(points))[1])
    return mixture


def _split(points: np.ndarray, weights: np.ndarray) -> tuple[float, NormalMixture]:
    """What two components gain in mean log density, or zero if BIC prefers one; and the two."""
    size = points.shape[1]
    free = (size + 1) * (size + 2) / 2  # a weight, a mean and a covariance
    if len(points) < 4 * free:
        return 0.0, NormalMixture.standard(size)
    weights, count = weights / weights.sum(), effective_count(weights)
    whole = from_moments(points, weights[None])
    white = (points - whole.means) @ np.linalg.inv(whole.roots[0]).T
    squares = (white * white).sum(axis=1)
    # Cut across the direction of least kurtosis, across a bend or skew, or between core and tails.
    flat = np.linalg.eigh((white.T * weights * squares) @ white)[1][:, 0]
    bends, turns = np.linalg.eigh(
        (white.T * weights * (white @ (weights * squares @ white))) @ white
    )
    trials = []
    for side in (white @ flat > 0, white @ turns[:, abs(bends).argmax()] > 0, squares > size):
        halves = from_moments(points, weights * (np.array([side, ~side]) + 1e-30))
        halves = _em(halves, points, weights, 2)
        trials.append((weights @ halves.log_density(points), halves))
    halves = _em(max(trials, key=lambda trial: trial[0])[1], points, weights, 8)
    gain = weights @ (halves.log_density(points) - whole.log_density(points))
    return gain * (gain * count > free / 2 * np.log(count + 1)), halves
