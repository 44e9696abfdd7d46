"""Responses that are counts."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from scipy.special import betainc, expit, ndtri, pdtr

from lindley.errors import InputError
from lindley.models.families.base import Family, Rule, positive, scipy_stats
from lindley.numerics.arrays import Array, library

_TINY = 1e-100  # stands for a probability or a rate of zero, whose logarithm has no gradient
_LARGEST_LOGIT = 600.0  # its exponential, and the root of its information, stay in range
_STEPPED_VARIANCE = 1e5  # beyond this, a Cornish-Fisher quantile is right to within one count
_HUGE_COUNT = 1e9  # beyond this, y log(rate) and log(y!) cancel too many digits


def _floored(values: Array) -> Array:
    """Negative values stay, to be refused."""
    return values + _TINY


def _count(
    uniforms: np.ndarray, cumulants: tuple[Array, ...], cdf: Callable[..., Array], *fields: Array
) -> np.ndarray:
    """The least count at which `cdf(count, *fields)` reaches each uniform.

    It steps from a Cornish-Fisher guess, which for large counts is the answer. SciPy's quantiles
    take ten to a thousand times as long.
    """
    shape = np.broadcast(uniforms, *fields).shape
    u, mean, variance, third, *fields = (  # type: ignore[assignment]
        np.broadcast_to(array, shape).ravel() for array in (uniforms, *cumulants, *fields)
    )
    z = ndtri(u)
    skew = third / np.maximum(variance, 1) * (z * z - 1) / 6
    counts = np.maximum(np.round(mean + np.sqrt(variance) * z + skew), 0)
    for step in (-1, 1):
        rows = np.flatnonzero(variance < _STEPPED_VARIANCE)
        while len(rows):
            probe = counts[rows] + min(step, 0)
            mass = cdf(probe, *(field[rows] for field in fields))
            rows = rows[mass < u[rows] if step > 0 else (probe >= 0) & (mass >= u[rows])]
            counts[rows] += step
    return counts.reshape(shape)


def _binomial_cdf(count: np.ndarray, trials: np.ndarray, failure: np.ndarray) -> np.ndarray:
    return np.where(count < trials, betainc(np.maximum(trials - count, 1), count + 1, failure), 1)


class Binomial(Family):
    """Successes in `trials`. Give the probability `p`, or its `logit`."""

    fields = ("trials", "logit")
    discrete = True

    def __init__(self, trials: Array, p: Array = None, *, logit: Array = None) -> None:
        if (p is None) == (logit is None):
            raise InputError(
                "Give either a probability or logit=..., as in bernoulli(logit=a + b*x)."
            )
        xp = library(p, logit)
        if logit is None:
            logit = xp.log(_floored(p)) - xp.log(_floored(1 - p))
        self.trials, self.logit = trials, xp.clip(logit, -_LARGEST_LOGIT, _LARGEST_LOGIT)

    @property
    def greatest(self) -> Array:  # type: ignore[override]
        return self.trials

    def rules(self) -> Iterator[Rule]:
        whole = np.isfinite(self.trials) & (self.trials >= 0) & (self.trials % 1 == 0)
        yield "the number of trials must be a whole number", self.trials, whole
        yield "the probability must be from 0 to 1", None, np.isfinite(self.logit)

    def frozen(self) -> Any:
        return scipy_stats().binom(self.trials, library().expit(self.logit))

    def quantile(self, uniforms: np.ndarray) -> np.ndarray:
        p, q = expit(self.logit), expit(-self.logit)
        if np.all(self.trials == 1):
            return 1.0 * (uniforms > q)
        mean = self.trials * p
        return _count(uniforms, (mean, mean * q, mean * q * (q - p)), _binomial_cdf, self.trials, q)

    def log_prob(self, y: Array) -> Array:
        xp, failures = library(y, *self.arrays), self.trials - y
        ways = xp.gammaln(self.trials + 1) - xp.gammaln(y + 1) - xp.gammaln(failures + 1)
        return ways + y * self.logit - self.trials * xp.logaddexp(0.0, self.logit)

    def score(self, y: np.ndarray) -> Self:
        return self.of(0.0, y - self.trials * self.prediction())

    def whiten(self, slope: Self) -> dict[str, Array]:
        xp = library(*self.arrays)
        root_odds = xp.exp(self.logit / 2)
        return {"logit": xp.sqrt(self.trials) / (root_odds + 1 / root_odds) * slope.logit}

    def prediction(self) -> Array:
        return library(self.logit).expit(self.logit)

    def stabilised(self) -> tuple[Array, Array]:
        """The arcsine transformation: arcsin(sqrt(p)) = arctan(exp(logit / 2))."""
        xp = library(*self.arrays)
        angle = xp.arctan(xp.exp(xp.clip(self.logit, -60, 60) / 2))
        return 2 * xp.sqrt(self.trials) * angle, xp.ones_like(angle)

    def pooled(self, replicates: Array) -> Any:
        known = (self.trials == self.trials[0]).all()
        return Binomial.of(self.trials * replicates, self.logit) if known else None

    def statistics(self, y: Array, centre: Self) -> list[Array]:
        return [y - centre.trials * library(centre.logit).expit(centre.logit)]

    def naturals(self, centre: Self) -> tuple[list[Array], Array] | None:
        if np.any(self.trials != centre.trials):  # the support then depends on the parameters
            return None
        xp, eta = library(*self.arrays), self.logit - centre.logit
        growth = xp.logaddexp(0.0, self.logit) - xp.logaddexp(0.0, centre.logit)
        return [eta], self.trials * (xp.expit(centre.logit) * eta - growth)


class Bernoulli(Binomial):
    """One success or failure. Give the probability `p`, or its `logit`."""

    def __init__(self, p: Array = None, *, logit: Array = None) -> None:
        super().__init__(1.0, p, logit=logit)

    def log_prob(self, y: Array) -> Array:
        return y * self.logit - library(self.logit).logaddexp(0.0, self.logit)


class Poisson(Family):
    fields = ("rate",)
    discrete = True

    def __init__(self, rate: Array) -> None:
        self.rate = _floored(rate)

    def rules(self) -> Iterator[Rule]:
        yield positive("the rate", self.rate)

    def frozen(self) -> Any:
        return scipy_stats().poisson(self.rate)

    def quantile(self, uniforms: np.ndarray) -> np.ndarray:
        return _count(uniforms, (self.rate,) * 3, pdtr, self.rate)

    def log_prob(self, y: Array) -> Array:
        xp = library(y, self.rate)
        plain = y * xp.log(self.rate) - self.rate - xp.gammaln(y + 1)
        if isinstance(plain, np.ndarray) and np.any(huge := y > _HUGE_COUNT):
            eta = np.log(self.rate / y)  # the saddle-point form (Loader 2000)
            return np.where(huge, y * (eta - np.expm1(eta)) - np.log(2 * np.pi * y) / 2, plain)
        return plain

    def score(self, y: np.ndarray) -> Self:
        return self.of(y / self.rate - 1)

    def whiten(self, slope: Self) -> dict[str, Array]:
        return {"rate": slope.rate / self.rate**0.5}

    def prediction(self) -> Array:
        return self.rate

    def stabilised(self) -> tuple[Array, Array]:
        return 2 * self.rate**0.5, library(self.rate).ones_like(self.rate)

    def pooled(self, replicates: Array) -> Self:
        return self.of(self.rate * replicates)

    def statistics(self, y: Array, centre: Self) -> list[Array]:
        return [y - centre.rate]

    def naturals(self, centre: Self) -> tuple[list[Array], Array]:
        eta = library(self.rate).log(self.rate / centre.rate)
        return [eta], centre.rate * (eta - library(eta).expm1(eta))


class NegativeBinomial(Family):
    """Counts with variance mean + mean^2 / size."""

    fields = ("mean", "size")
    discrete = True

    def __init__(self, mean: Array, size: Array) -> None:
        self.mean, self.size = _floored(mean), size

    def rules(self) -> Iterator[Rule]:
        yield positive("the mean", self.mean)
        yield positive("the size", self.size)

    def frozen(self) -> Any:
        return scipy_stats().nbinom(self.size, self.size / (self.size + self.mean))

    def quantile(self, uniforms: np.ndarray) -> np.ndarray:
        return self.frozen().ppf(uniforms)

    def log_prob(self, y: Array) -> Array:
        xp, size = library(y, *self.arrays), self.size
        ways = xp.gammaln(y + size) - xp.gammaln(size) - xp.gammaln(y + 1)
        return ways - y * xp.log1p(size / self.mean) - size * xp.log1p(self.mean / size)

    def score(self, y: np.ndarray) -> Self:
        xp, mean, size = library(*self.arrays), self.mean, self.size
        excess = (y - mean) / (size + mean)
        of_size = xp.digamma(y + size) - xp.digamma(size) - xp.log1p(mean / size) - excess
        return self.of(excess * size / mean, of_size)

    def whiten(self, slope: Self) -> dict[str, Array]:
        xp, mean, size = library(*self.arrays), self.mean, self.size
        rows = {"mean": slope.mean / xp.sqrt(mean + mean**2 / size)}
        if np.isscalar(slope.size) and not slope.size:
            return rows
        # E[trigamma(size) - trigamma(size + y)] is an integral over the generating function of y.
        step = 0.3
        t = np.exp(np.arange(-30, 4, step)) / size[..., None]
        rest = -xp.expm1(-t)
        reached = -xp.expm1(-size[..., None] * xp.log1p((mean / size)[..., None] * rest))
        expected = step * (t**2 * xp.exp(-size[..., None] * t) / rest * reached).sum(-1)
        of_size = xp.maximum(expected - mean / (size * (size + mean)), 1e-300)
        return rows | {"size": xp.sqrt(of_size) * slope.size}

    def stabilised(self) -> tuple[Array, Array]:
        xp = library(*self.arrays)
        return 2 * xp.arcsinh(xp.sqrt(self.mean / self.size)), self.size**-0.5
