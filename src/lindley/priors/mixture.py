"""A smooth prior from weighted draws: what a posterior, or a table of draws, becomes."""

import copy
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr, ndtri

from lindley.numerics.arrays import Array, library
from lindley.priors.marginals import Discrete, Marginal
from lindley.priors.normal_mixture import NormalMixture, fit_gaussians, from_moments
from lindley.priors.prior import Prior

MAX_COMPONENTS = 48  # in all cells together: each adds to the cost of every density
_EM_POINTS = 8192  # the most that a trial split sees
_LEAST_SHARE = 1e-12  # of a cell that is kept


def smoothed(base: Prior, points: np.ndarray, weights: np.ndarray) -> Marginal:
    """The distribution of which these are draws. They are in the coordinates of `base`."""
    if base.are(Discrete).all():
        return Discrete(base.values(points).tolist(), weights.tolist())
    return MixturePrior(base, points, weights / weights.sum())


class MixturePrior(Marginal):
    """Normal components in the coordinates of another prior, so that its limits still hold.

    Discrete parameters stay discrete: the first of their coordinates picks a cell, which is one
    combination of their values. The other coordinates are whitened within that cell.
    """

    def __init__(self, base: Prior, points: np.ndarray, weights: np.ndarray) -> None:
        self.base, self.size, self.discrete = base, points.shape[1], base.are(Discrete)
        self.free, self.selector = np.flatnonzero(~self.discrete), self.discrete.argmax()
        values = base.values(points)
        self._mean = weights @ values
        self._sd = np.sqrt(weights @ (values - self._mean) ** 2)
        cell = np.unique(values[:, self.discrete], axis=0, return_inverse=True)[1].ravel()
        shares = np.bincount(cell, weights)
        members = np.split(np.argsort(cell), np.cumsum(np.bincount(cell))[:-1])
        # The likeliest cell comes first, and lends its covariance to those with few points.
        like, centres, roots, kept = None, [], [], list[float]()
        self.shapes: dict[int, NormalMixture] = {}  # for the cells that one normal does not fit
        for c in np.argsort(-shares)[: np.sum(shares > _LEAST_SHARE)]:
            own, mass = points[members[c]], weights[members[c]]
            whole = from_moments(own[:, self.free], mass[None], like)
            like = whole.roots[0] if like is None else like
            white = (own[:, self.free] - whole.means) @ np.linalg.inv(whole.roots[0]).T
            if (most := round(MAX_COMPONENTS * shares[c])) > 1 and len(own) > 1:
                shape = fit_gaussians(white, mass, most, _EM_POINTS)
                self.shapes |= {len(kept): shape} if len(shape) > 1 else {}
            centres.append(own[0].copy())
            centres[-1][self.free] = whole.means[0]
            roots.append(np.zeros((self.size, self.size)))
            roots[-1][np.ix_(self.free, self.free)] = whole.roots[0]
            kept.append(shares[c])
        self.centres, self.roots = np.array(centres), np.array(roots)
        self.shares = np.array(kept) / sum(kept)
        self.edges = ndtri(np.cumsum(self.shares)[:-1])
        self.log_volumes = np.log(self.roots[:, self.free, self.free]).sum(axis=1)
        self.standard = not self.shapes

    @cached_property
    def _key(self) -> tuple[object, ...]:
        shapes = [array for s in self.shapes.values() for array in (s.shares, s.means, s.roots)]
        return self.base, *(a.tobytes() for a in (self.centres, self.roots, self.edges, *shapes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MixturePrior) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def cell(self, z: Array) -> Array:
        return library(z).searchsorted(self.edges, z[..., self.selector]) if self.edges.size else 0

    def inner(self, z: Array) -> Array:
        """The coordinates of the base."""
        if not self.edges.size:
            return self.centres[0] + z @ self.roots[0].T
        xp, cell = library(z), self.cell(z)
        moved = xp.einsum("...ij,...j->...i", xp.asarray(self.roots)[cell], z)
        return xp.asarray(self.centres)[cell] + moved

    def coordinates(
        self, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The reverse of `inner`, for the points that lie in a cell; and which points those are."""
        values, anchors = (self.base.values(at)[:, self.discrete] for at in (points, self.centres))
        z, held = rng.standard_normal(points.shape), np.zeros(len(points), bool)
        for c, start in enumerate(np.cumsum(self.shares) - self.shares):
            held |= (own := (values == anchors[c]).all(axis=1))
            within = rng.uniform(1e-3, 0.999, own.sum())  # clear of the cell's edges
            z[own, self.selector] = ndtri(start + self.shares[c] * within)
            root = self.roots[c][np.ix_(self.free, self.free)]
            apart = (points[own] - self.centres[c])[:, self.free]
            z[np.ix_(own, self.free)] = apart @ np.linalg.inv(root).T
        return z[held], held

    def values(self, z: Array) -> Array:
        return self.base.values(self.inner(z))

    def latent(self, uniforms: np.ndarray) -> np.ndarray:
        flat = uniforms.reshape(-1, self.size)
        z = ndtri(flat)
        cell = np.broadcast_to(self.cell(z), len(z))
        for c, shape in self.shapes.items():
            own = np.ix_(cell == c, self.free)
            z[own] = shape.draw(flat[own])
        return z.reshape(uniforms.shape)

    def log_density(self, z: Array) -> Array:
        cell, density = self.cell(z), super().log_density(z)
        for c, shape in self.shapes.items():
            own = shape.log_density(z[..., self.free]) + super().log_density(z[..., self.discrete])
            density = library(z).where(cell == c, own, density)
        return density

    def nodes(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        rules = super().nodes(count)
        for j in np.flatnonzero(self.discrete):
            ends = np.concatenate([[0], ndtr(self.edges) if j == self.selector else [], [1]])
            rules[j] = ndtri((ends[1:] + ends[:-1]) / 2), np.diff(ends)
        return rules

    def are(self, kind: type | tuple[type, ...]) -> list[bool]:
        return [
            isinstance(self, kind) or (own and issubclass(Discrete, kind)) for own in self.discrete
        ]

    @property
    def mean(self) -> np.ndarray:
        return self._mean

    @property
    def sds(self) -> np.ndarray:
        return self._sd

    def moved(self, scales: np.ndarray, shifts: np.ndarray) -> "MixturePrior":
        """In the coordinates where each parameter has one of its own, and within each cell."""
        mixing = block_diag(*(part.mixing for part in self.base.parts))
        unmixing, roots, moved = np.linalg.inv(mixing), mixing @ self.roots, copy.copy(self)
        moved.centres = self.centres + (shifts * np.linalg.norm(roots, axis=2)) @ unmixing.T
        moved.roots = unmixing @ (scales[:, None] * roots)
        vars(moved).pop("_key", None)
        values = moved.values(moved.latent(np.random.default_rng(0).random((2**14, self.size))))
        moved._mean, moved._sd = values.mean(axis=0), values.std(axis=0)
        return moved
