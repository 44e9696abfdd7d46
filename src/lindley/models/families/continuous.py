"""Responses on a continuous scale."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy.special import digamma, gammaincinv, ndtri, stdtrit

from lindley.errors import InputError
from lindley.models.families.base import (
    Family,
    Rows,
    Rule,
    finite,
    positive,
    run_means,
    scipy_stats,
)
from lindley.numerics.arrays import Array, library


def _two_points(means: Rows, low: np.ndarray, high: np.ndarray) -> Rows:
    """Two values that share each run's replicates between them. A lone value stays as it is."""
    kept = np.column_stack([means.counts > 0, means.counts > 1])
    run = np.nonzero(kept)[0]
    values = np.stack([low, high], axis=2)[:, kept]
    return Rows(means.index[run], values, (means.counts / kept.sum(axis=1))[run])


class Normal(Family):
    fields = ("mean", "sd")

    def __init__(self, mean: Array, sd: Array) -> None:
        self.mean, self.sd = mean, sd

    def rules(self) -> Iterator[Rule]:
        yield finite("the mean", self.mean)
        yield positive("the standard deviation", self.sd)

    def frozen(self) -> Any:
        return scipy_stats().norm(self.mean, self.sd)

    def quantile(self, uniforms: np.ndarray) -> np.ndarray:
        return self.mean + self.sd * ndtri(uniforms)

    def log_prob(self, y: Array) -> Array:
        log_sd = library(self.sd).log(self.sd)
        return -0.5 * ((y - self.mean) / self.sd) ** 2 - log_sd - 0.5 * np.log(2 * np.pi)

    def score(self, y: np.ndarray) -> Self:
        scaled = (y - self.mean) / self.sd
        return self.of(scaled / self.sd, (scaled**2 - 1) / self.sd)

    def whiten(self, slope: Self) -> dict[str, Array]:
        return {"mean": slope.mean / self.sd, "sd": np.sqrt(2) * slope.sd / self.sd}

    def stabilised(self) -> tuple[Array, Array]:
        return self.mean, self.sd

    def pooled(self, replicates: Array) -> Self | None:
        known = (self.sd == self.sd[0]).all()  # otherwise their scatter is informative too
        return self.of(self.mean, self.sd / np.sqrt(replicates)) if known else None

    @classmethod
    def condensed(cls, index: np.ndarray, y: np.ndarray) -> Rows:
        """Values one sd to each side of the mean have the replicates' sufficient statistics."""
        means = run_means(index, y)
        sd = run_means(index, (y - means.values.repeat(means.counts, axis=1)) ** 2).values ** 0.5
        return _two_points(means, means.values - sd, means.values + sd)

    def statistics(self, y: Array, centre: Self) -> list[Array]:
        scaled = (y - centre.mean) / centre.sd
        return [scaled, scaled**2]

    def naturals(self, centre: Self) -> tuple[list[Array], Array]:
        mean, precision = (self.mean - centre.mean) / centre.sd, (centre.sd / self.sd) ** 2
        offset = 0.5 * (library(precision).log(precision) - mean**2 * precision)
        return [mean * precision, 0.5 * (1 - precision)], offset


class LogNormal(Normal):
    """The logarithm is normal, with mean `mu` and standard deviation `sigma`."""

    def __init__(self, mu: Array, sigma: Array) -> None:
        super().__init__(mu, sigma)

    def rules(self) -> Iterator[Rule]:
        yield finite("mu", self.mean)
        yield positive("sigma", self.sd)

    def frozen(self) -> Any:
        return scipy_stats().lognorm(self.sd, scale=np.exp(self.mean))

    def quantile(self, uniforms: np.ndarray) -> np.ndarray:
        return np.exp(super().quantile(uniforms))

    def log_prob(self, y: Array) -> Array:
        log_y = library(y).log(y)
        return super().log_prob(log_y) - log_y

    def score(self, y: np.ndarray) -> Self:
        return super().score(library(y).log(y))

    @classmethod
    def condensed(cls, index: np.ndarray, y: np.ndarray) -> Rows:
        logs = super().condensed(index, np.log(y))
        return logs._replace(values=np.exp(logs.values))

    def statistics(self, y: Array, centre: Self) -> list[Array]:
        return super().statistics(library(y).log(y), centre)


class StudentT(Family):
    """Heavy tails. With `df` of 2 or less there is no standard deviation: give `scale` instead."""

    fields = ("df", "mean", "scale")

    def __init__(self, df: Array, mean: Array, sd: Array = None, *, scale: Array = None) -> None:
        if (sd is None) == (scale is None):
            raise InputError("Write student_t(df, mean, sd), or student_t(df, mean, scale=...).")
        self.df, self.mean = df, mean
        self.scale = scale if sd is None else sd * library(df).sqrt(1 - 2 / df)

    def rules(self) -> Iterator[Rule]:
        yield positive("df", self.df)
        yield finite("the mean", self.mean)
        yield positive("the spread (write scale=... if df is 2 or less)", self.scale)

    def frozen(self) -> Any:
        return scipy_stats().t(self.df, self.mean, self.scale)

    def quantile(self, uniforms: np.ndarray) -> np.ndarray:
        return self.mean + self.scale * stdtrit(self.df, uniforms)

    def log_prob(self, y: Array) -> Array:
        xp, df = library(y, *self.arrays), self.df
        constant = xp.gammaln((df + 1) / 2) - xp.gammaln(df / 2) - 0.5 * xp.log(np.pi * df)
        tail = xp.log1p(((y - self.mean) / self.scale) ** 2 / df)
        return constant - xp.log(self.scale) - (df + 1) / 2 * tail

    def score(self, y: np.ndarray) -> Self:
        df, scaled = self.df, (y - self.mean) / self.scale
        by_mean = (df + 1) * scaled / (df + scaled**2)
        spread = by_mean * scaled - 1
        of_df = digamma((df + 1) / 2) - digamma(df / 2) - np.log1p(scaled**2 / df) + spread / df
        return self.of(of_df / 2, by_mean / self.scale, spread / self.scale)

    def outlier_weight(self, y: np.ndarray) -> Array:
        return np.minimum(1, (self.df + 3) / (self.df + ((y - self.mean) / self.scale) ** 2))

    def whiten(self, slope: Self) -> dict[str, Array]:
        """From the information matrix of Lange, Little and Taylor (1989)."""
        xp, df = library(*self.arrays), self.df
        of_scale, shared = 2 * df / (df + 3), -2 / ((df + 1) * (df + 3))
        of_df = (xp.polygamma(1, df / 2) - xp.polygamma(1, (df + 1) / 2)) / 4
        of_df -= (df + 5) / (2 * df * (df + 1) * (df + 3))
        return {
            "mean": slope.mean / self.stabilised()[1],
            "scale df": xp.sqrt(of_scale)
            * (slope.scale / self.scale + shared / of_scale * slope.df),
            "df": xp.sqrt(xp.maximum(of_df - shared**2 / of_scale, 1e-300)) * slope.df,
        }

    def stabilised(self) -> tuple[Array, Array]:
        return self.mean, self.scale * ((self.df + 3) / (self.df + 1)) ** 0.5


class Gamma(Family):
    """Positive values with mean shape / rate."""

    fields = ("shape", "rate")

    def __init__(self, shape: Array, rate: Array) -> None:
        self.shape, self.rate = shape, rate

    def rules(self) -> Iterator[Rule]:
        yield positive("the shape", self.shape)
        yield positive("the rate", self.rate)

    def frozen(self) -> Any:
        return scipy_stats().gamma(self.shape, scale=1 / self.rate)

    def quantile(self, uniforms: np.ndarray) -> np.ndarray:
        return np.maximum(gammaincinv(self.shape, uniforms) / self.rate, 1e-300)

    def log_prob(self, y: Array) -> Array:
        xp, scaled = library(y, *self.arrays), y * self.rate
        return self.shape * xp.log(scaled) - scaled - xp.log(y) - xp.gammaln(self.shape)

    def score(self, y: np.ndarray) -> Self:
        return self.of(np.log(y * self.rate) - digamma(self.shape), self.shape / self.rate - y)

    def whiten(self, slope: Self) -> dict[str, Array]:
        xp, shape = library(*self.arrays), self.shape
        return {
            "shape rate": xp.sqrt(shape) * (slope.shape / shape - slope.rate / self.rate),
            "shape": xp.sqrt(xp.polygamma(1, shape) - 1 / shape) * slope.shape,
        }

    def prediction(self) -> Array:
        return self.shape / self.rate

    def stabilised(self) -> tuple[Array, Array]:
        return library(*self.arrays).log(self.shape / self.rate), self.shape**-0.5

    @classmethod
    def condensed(cls, index: np.ndarray, y: np.ndarray) -> Rows:
        """Two values with the replicates' arithmetic mean m and geometric mean g."""
        means, log_g = run_means(index, y), run_means(index, np.log(y)).values
        shortfall = -np.expm1(2 * (log_g - np.log(means.values))) * (means.counts > 1)
        high = means.values * (1 + np.sqrt(shortfall.clip(min=0)))  # m + sqrt(m^2 - g^2)
        return _two_points(means, np.exp(2 * log_g - np.log(high)).clip(min=1e-300), high)

    def statistics(self, y: Array, centre: Self) -> list[Array]:
        scaled = y * centre.rate / centre.shape
        return [library(y).log(scaled), scaled - 1]

    def naturals(self, centre: Self) -> tuple[list[Array], Array]:
        xp, rate = library(*self.arrays), self.rate * centre.shape / centre.rate
        offset = self.shape * xp.log(rate) - rate - xp.gammaln(self.shape)
        return [self.shape - centre.shape, centre.shape - rate], offset
