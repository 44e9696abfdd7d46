"""The posterior as a prior for what comes next."""

import zlib

import numpy as np
from scipy.special import ndtri

from lindley.effort.costs import affordable
from lindley.effort.observed import MISFIT
from lindley.inference.likelihood import Likelihood
from lindley.inference.smc import resample
from lindley.numerics.arrays import Array, library
from lindley.priors.marginals import Marginal
from lindley.priors.mixture import MixturePrior, smoothed
from lindley.priors.rules import uniforms as spread_uniforms
from lindley.study.history import History

_CLOSE = 0.02  # a misfit that moves a gain by a few thousandths of a nat
_DRAWS = 1024  # from which the misfit is found
_FEW_ROWS = 256  # whose likelihood is cheap enough to be part of a prior


def as_prior(
    history: History,
    z: np.ndarray,
    weights: np.ndarray,
    log_evidence: float,
    likelihood: Likelihood | None = None,
) -> tuple[Marginal, float]:
    """The posterior with these draws, and the share of its mass that smoothing has misplaced.

    A population's `likelihood` is given, since its quadrature rule has been chosen.
    """
    study = history.origin
    fit = smoothed(study.prior, z, weights)
    if not isinstance(fit, MixturePrior):
        return fit, 0.0
    draws = affordable(MISFIT, likelihood.seconds, 128, _DRAWS) if likelihood else _DRAWS
    likelihood = likelihood or Likelihood(study.likelihood, history.runs, history.values)
    exact = Corrected(fit, likelihood, log_evidence, z, weights, draws)
    if fit.standard and not fit.discrete.any() and (normal := _exactly_normal(exact)):
        return normal, 0.0
    if exact.misfit > _CLOSE and likelihood.model.traceable and likelihood.size <= _FEW_ROWS:
        return exact, 0.0
    return fit, exact.misfit


def _exactly_normal(exact: "Corrected") -> MixturePrior | None:
    """If the log density is quadratic, a few of its values give it without sampling error."""
    size = exact.size
    line = np.outer([-3, -1, 1, 3], np.random.default_rng(0).standard_normal(size) / np.sqrt(size))
    if exact.misfit > 0.5 or not abs(np.diff(exact.log_density(line), 3)[0]) < 1e-6:
        return None
    units, (i, j) = np.eye(size), np.triu_indices(size)
    centre, ahead = exact.log_density(0 * units[0]), exact.log_density(units)
    precision = np.zeros((size, size))
    precision[i, j] = ahead[i] + ahead[j] - centre - exact.log_density(units[i] + units[j])
    precision[j, i] = precision[i, j]
    mean = np.linalg.solve(precision, ahead - centre + precision.diagonal() / 2)
    spokes = np.sqrt(size) * np.linalg.inv(np.linalg.cholesky(precision))
    points = exact.fit.inner(mean + np.vstack([spokes, -spokes]))  # with exactly these moments
    return MixturePrior(exact.fit.base, points, np.full(2 * size, 0.5 / size))


class Corrected(Marginal):
    """For a posterior that no mixture fits, such as a thin curved sheet or a comb of many modes.

    Its density is the exact one. Each draw starts as one of the sampler's, and takes Metropolis
    steps to fresh draws from the mixture, so it follows the posterior and is seldom a repeat.
    """

    standard = False

    def __init__(
        self,
        fit: MixturePrior,
        likelihood: Likelihood,
        log_evidence: float,
        points: np.ndarray,
        weights: np.ndarray,
        draws: int = _DRAWS,
    ) -> None:
        self.fit, self.likelihood, self.size = fit, likelihood, fit.size
        self.offsets = np.log(self._prior_shares() / fit.shares) + fit.log_volumes - log_evidence
        rng = np.random.default_rng(0)
        self.pool, held = fit.coordinates(points, rng)
        self.weights = weights[held]
        ratios = np.exp(self._excess(fit.latent(spread_uniforms(draws, self.size, rng))))
        self.misfit = float(np.maximum(1 - ratios, 0).mean())  # the total variation distance
        self.rounds = int(np.clip(np.log(0.05) / np.log(np.clip(self.misfit, 0.01, 0.9)), 1, 8))

    def _prior_shares(self) -> np.ndarray:
        """The probability of each of the mixture's cells before the data."""
        shares, rules = np.ones(len(self.fit.shares)), self.fit.base.nodes(1)
        for j in np.flatnonzero(self.fit.discrete):
            masses = rules[j][1]
            edges = ndtri(np.cumsum(masses)[:-1])
            shares *= masses[np.searchsorted(edges, self.fit.centres[:, j])]
        return shares

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Corrected) and self.fit == other.fit

    def __hash__(self) -> int:
        return hash(self.fit)

    def values(self, z: Array) -> Array:
        return self.fit.values(z)

    def log_density(self, z: Array) -> Array:
        fit, flat, normal = self.fit, z.reshape(-1, self.size), super().log_density
        inner = fit.inner(flat)
        density = fit.base.log_density(inner) + self.likelihood(fit.base.values(inner))
        density += normal(flat[:, fit.discrete]) - normal(inner[:, fit.discrete])
        return (density + library(z).asarray(self.offsets)[fit.cell(flat)]).reshape(z.shape[:-1])

    def _excess(self, z: np.ndarray) -> np.ndarray:
        return self.log_density(z) - self.fit.log_density(z)

    def latent(self, uniforms: np.ndarray) -> np.ndarray:
        flat = uniforms.reshape(-1, self.size)
        rng = np.random.default_rng(zlib.crc32(flat.tobytes()))
        z = self.pool[rng.permutation(resample(self.weights, len(flat), rng))]
        level = self._excess(z)
        # The caller's evenly spread points come last, so that most of them survive.
        for left in reversed(range(self.rounds)):
            tried = self.fit.latent(rng.uniform(1e-12, 1, flat.shape) if left else flat)
            new_level = self._excess(tried)
            moved = -rng.exponential(size=len(z)) < new_level - level
            z, level = np.where(moved[:, None], tried, z), np.where(moved, new_level, level)
        return z.reshape(uniforms.shape)

    def nodes(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.fit.nodes(count)

    def are(self, kind: type | tuple[type, ...]) -> list[bool]:
        return self.fit.are(kind)

    @property
    def mean(self) -> np.ndarray:
        return self.fit.mean

    @property
    def sds(self) -> np.ndarray:
        return self.fit.sds

    def moved(self, scales: np.ndarray, shifts: np.ndarray) -> Marginal:
        return self.fit.moved(scales, shifts)
