"""A proposal for each posterior of a batch: the prior, mixed with a Student t at each mode.

On a curved ridge, most draws are carried along it by randomise-then-optimise (Bardsley, Solonen,
Haario and Laine 2014). In the notation of `posteriors`, with J and W at the mode m, a draw s from
the t becomes the z that solves

    (z - m) + J'W (f(z) - f(m)) = (I + J'WJ) (s - m),

and its density takes the Jacobian of that map.
"""

import math

import numpy as np
from scipy.special import gammaln

from lindley.inference.posteriors import Posteriors, Quadratic, inner, solve, times

PRIOR_SHARE = 1 / 16  # a defensive mixture bounds the weights (Hesterberg 1995)
_CURVED_SHARE = 0.75  # of the other draws. The rest cover what the map cannot reach
_FLATTENING = 0.7  # Laplace's masses are rough, so slight modes get more than their share of draws
_EXTRA_FREEDOM = 4  # beyond the dimension: tails stay heavy, and few draws are wasted in them
_TRUSTED_STEP = 5.0  # posterior sds: a last Newton step is free, and taken if it is this short
_NEWTON_STEPS, _SOLVED = 12, 1e-3  # a squared distance, in posterior sds
_NEGLIGIBLE = -20.0  # a log density, less two for each dimension


class Proposal:
    """`modes` and `masses` are (sets, components). Standardised draws have the t's unit scale."""

    def __init__(
        self, posteriors: Posteriors, modes: Quadratic, masses: np.ndarray, curved: bool
    ) -> None:
        self.posteriors, self.modes, self.moving = posteriors, modes, posteriors.chart.moving
        self.curved_share = curved * _CURVED_SHARE
        shares = masses**_FLATTENING
        self.shares = (1 - PRIOR_SHARE) * shares / shares.sum(axis=1, keepdims=True)
        self.roots = np.linalg.cholesky(modes.curvature)
        self.inverses = np.linalg.inv(self.roots)
        self.log_roots = np.log(np.diagonal(self.roots, axis1=-1, axis2=-2)).sum(axis=-1)
        self.size = len(self.moving)
        self.freedom = self.size + _EXTRA_FREEDOM
        centres = times(self.inverses, modes.gradient)
        self.centres = centres * (inner(centres, centres) < _TRUSTED_STEP**2)[..., None]

    def sample(self, z: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Replace most of z (sets, 1 + draws, p), which is from the prior, but never the first.

        Also gives the log density of the modes' part of the mixture, infinite for a failed draw.
        """
        shape, components = z.shape[:2], self.shares.shape[1]
        which = (rng.random(shape)[..., None] >= self.shares.cumsum(axis=1)[:, None]).sum(axis=-1)
        which[:, 0] = components
        spread = np.sqrt(rng.chisquare(self.freedom, (*shape, 1)) / self.freedom)
        noise = z[..., self.moving] / spread
        for c in range(components):
            steps = (noise + self.centres[:, c, None]) @ self.inverses[:, c]
            moved = self.posteriors.shifted(self.modes.z[:, c, None], steps)
            np.copyto(z, moved, where=(which == c)[..., None])
        if not self.curved_share:
            return z, self._log_straight(z)
        carried = (which < components) & (rng.random(shape) < self.curved_share)
        sets, source = np.nonzero(carried)[0], which[carried]
        z[carried], found = self._carry(noise[carried] + self.centres[sets, source], sets, source)
        curved = self._log_curved(z, np.where(carried, which, -1))
        curved[carried] = np.where(found, curved[carried], np.inf)
        return z, np.logaddexp(self._log_straight(z), curved)

    def _log_student(self, standardised: np.ndarray, c: int, z: np.ndarray) -> np.ndarray:
        """Component c's share of the density. It has none where discrete values differ from its."""
        size, freedom = self.size, self.freedom
        constant = gammaln((freedom + size) / 2) - gammaln(freedom / 2)
        constant -= size / 2 * math.log(freedom * math.pi)
        apart = standardised - self.centres[:, c, None]
        density = constant - (freedom + size) / 2 * np.log1p(inner(apart, apart) / freedom)
        discrete = self.posteriors.chart.coordinates.discrete
        alike = (z[..., discrete] == self.modes.z[:, c, None][..., discrete]).all(axis=-1)
        return density + np.log(self.shares[:, c, None] * alike)

    def _log_straight(self, z: np.ndarray) -> np.ndarray:
        total = np.full(z.shape[:2], -np.inf)
        for c in range(self.shares.shape[1]):
            standardised = (z - self.modes.z[:, c, None])[..., self.moving] @ self.roots[:, c]
            density = self._log_student(standardised, c, z) + self.log_roots[:, c, None]
            total = np.logaddexp(total, density)
        return total + math.log(1 - self.curved_share)

    def _log_curved(self, z: np.ndarray, source: np.ndarray) -> np.ndarray:
        """`source` is the component whose map made each point, or -1."""
        modes, total = self.modes, np.full(z.shape[:2], -np.inf)
        rows = np.repeat(np.arange(len(z)), z.shape[1])
        _, predictions, jacobians, _ = self.posteriors.slopes(z.reshape(len(rows), -1), rows)
        predictions = predictions.reshape(*z.shape[:2], -1)
        jacobians = jacobians.reshape(*z.shape[:2], *jacobians.shape[1:])
        for c in range(self.shares.shape[1]):
            weighted = modes.weighted_jacobian[:, c]
            image = (predictions - modes.predictions[:, c, None]) @ weighted.mT
            image += (z - modes.z[:, c, None])[..., self.moving]
            standardised = image @ self.inverses[:, c].mT
            density = self._log_student(standardised, c, z) - self.log_roots[:, c, None]
            floor = _NEGLIGIBLE - 2 * self.size - self.log_roots[:, c, None]
            i, k = np.nonzero((density > floor) | (source == c))
            log_det = np.linalg.slogdet(np.eye(self.size) + weighted[i] @ jacobians[i, k].mT)[1]
            # Several points can share one image. Only that which Newton's method finds is drawn.
            check = np.flatnonzero(source[i, k] != c)
            root, found = self._carry(standardised[i, k][check], i[check], np.full(len(check), c))
            miss = times(self.roots[i[check], c].mT, (root - z[i, k][check])[:, self.moving])
            log_det[check[~(found & (inner(miss, miss) < 1))]] = -np.inf
            term = np.nan_to_num(density[i, k] + log_det, nan=-np.inf)
            total[i, k] = np.logaddexp(total[i, k], term)
        return total + math.log(self.curved_share)

    def _carry(
        self, standardised: np.ndarray, rows: np.ndarray, which: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Solve the map by Newton's method, from the straight draw. Also says where it could."""
        posteriors, modes = self.posteriors, self.modes
        straight = times(self.inverses[rows, which].mT, standardised)
        z = posteriors.shifted(modes.z[rows, which], straight)
        found, active = np.zeros(len(z), bool), np.arange(len(z))
        for _ in range(_NEWTON_STEPS):
            if not len(active):
                break
            at = rows[active], which[active]
            _, predictions, jacobian, _ = posteriors.slopes(z[active], at[0])
            weighted, inverse = modes.weighted_jacobian[at], self.inverses[at]
            image = times(weighted, predictions - modes.predictions[at])
            image += (z[active] - modes.z[at])[:, self.moving]
            miss = standardised[active] - times(inverse, image)
            matrix = inverse + inverse @ (weighted @ jacobian.mT)
            sound = np.isfinite(np.linalg.slogdet(matrix)[1] + inner(miss, miss))
            matrix[~sound], miss[~sound] = np.eye(self.size), 0
            step = solve(matrix, miss)
            step /= np.maximum(np.sqrt(inner(step, step)), 1)[:, None]
            z[active] = posteriors.shifted(z[active], step)
            found[active] = sound & (inner(miss, miss) < _SOLVED)
            active = active[sound & ~found[active]]
        return z, found
