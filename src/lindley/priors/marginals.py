"""The prior of one parameter, or of a few together, as a map from standard normal coordinates."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import special

from lindley.errors import InputError
from lindley.factors import is_number
from lindley.numerics.arrays import Array, library

GUESS_STEP = 1.25  # a guess has no spread, so this ratio stands for one standard deviation
_SMALLEST = 1e-300  # a vague positive prior underflows, and its quantiles stop here
_MOMENT_NODES = 100  # enough for the variance of a lognormal that spans several decades
_hermite, _legendre = cache(special.roots_hermitenorm), cache(special.roots_sh_legendre)


class Marginal:
    """Equal ones hash alike, so that proofs are reused. Arrays end in an axis of `size`."""

    size = 1
    standard = True  # the coordinates are standard normal
    unresolved = 0.0  # the probability of values beyond floating point, which are taken as one

    def values(self, z: Array) -> Array:
        """The parameters at coordinates z, in NumPy or JAX."""
        raise NotImplementedError

    def latent(self, uniforms: np.ndarray) -> np.ndarray:
        return special.ndtri(uniforms)

    def log_density(self, z: Array) -> Array:
        return -0.5 * (z**2 + np.log(2 * np.pi)).sum(-1)

    def nodes(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """A Gauss rule for each coordinate: its nodes, and weights that sum to one."""
        z, weights = _hermite(count)
        return [(z, weights / weights.sum())] * self.size

    def are(self, kind: type | tuple[type, ...]) -> list[bool]:
        return [isinstance(self, kind)] * self.size

    def _expectation(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        z, weights = self.nodes(_MOMENT_NODES)[0]
        return weights @ function(self.values(np.repeat(z[:, None], self.size, axis=1)))

    @property
    def mean(self) -> np.ndarray:
        return self._expectation(lambda theta: theta)

    @property
    def sds(self) -> np.ndarray:
        return np.sqrt(self._expectation(lambda theta: (theta - self.mean) ** 2))

    @property
    def mixing(self) -> np.ndarray:
        """The matrix A for which each parameter is an increasing function of its own row of A z."""
        return np.eye(self.size)

    def moved(self, scales: np.ndarray, shifts: np.ndarray) -> "Marginal":
        """Each parameter widened, and shifted by so many standard deviations, on its own scale."""
        return Moved(self, tuple(scales), tuple(shifts))


def _require(condition: Any, usage: str) -> None:
    if not condition:
        raise InputError(f"This prior is impossible: {usage}.")


def _numbers(values: Any, usage: str) -> np.ndarray:
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    _require(array.size and np.isfinite(array).all(), usage)
    return array


@dataclass(frozen=True)
class Gaussian(Marginal):
    """What `Normal` and `LogNormal` become as priors."""

    centre: float
    sd: float
    log: bool = False

    def values(self, z: Array) -> Array:
        return library(z).exp(self.centre + self.sd * z) if self.log else self.centre + self.sd * z


@dataclass(frozen=True)
class Moved(Marginal):
    """Another prior, stretched and shifted in its normal coordinates, so that its limits hold."""

    part: Marginal
    scales: tuple[float, ...]
    shifts: tuple[float, ...]

    def __post_init__(self) -> None:
        vars(self).update(size=self.part.size)

    def values(self, z: Array) -> Array:
        return self.part.values(z * np.array(self.scales) + np.array(self.shifts))

    def nodes(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.part.nodes(count)


@dataclass(frozen=True)
class Uniform(Marginal):
    low: float
    high: float

    def __post_init__(self) -> None:
        ordered = is_number(self.low) and is_number(self.high) and self.low < self.high
        _require(ordered, "it needs two finite limits, the lower first")

    def values(self, z: Array) -> Array:
        return self.low + (self.high - self.low) * library(z).ndtr(z)

    def nodes(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        nodes, weights = _legendre(count)
        return [(special.ndtri(nodes), weights)]


@dataclass(frozen=True)
class LogUniform(Uniform):
    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self.low > 0, "loguniform needs positive limits")

    def values(self, z: Array) -> Array:
        return self.low * (self.high / self.low) ** library(z).ndtr(z)


@dataclass(frozen=True)
class Guess(Marginal):
    """Unknown, with a best guess only. It serves the Fisher-based criteria."""

    value: float

    def __post_init__(self) -> None:
        _require(is_number(self.value), "a guess is one finite number")

    def values(self, z: Array) -> Array:
        return self.value + 0 * z

    @property
    def sds(self) -> np.ndarray:
        return np.array([np.inf])

    def moved(self, scales: np.ndarray, shifts: np.ndarray) -> "Guess":
        return Guess(float(self.value * GUESS_STEP ** (shifts[0] * np.sign(self.value))))

    def nodes(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(np.zeros(1), np.ones(1))]


@dataclass(frozen=True, init=False)
class Discrete(Marginal):
    """Values, or rows of values, with relative weights. The first coordinate picks one."""

    atoms: tuple[tuple[float, ...], ...]
    weights: tuple[float, ...]

    def __init__(self, values: Sequence[Any], weights: Sequence[float] | None = None) -> None:
        usage = "discrete needs a list of values, and as many weights, none negative"
        atoms = _numbers(values, usage)
        _require(atoms.ndim in (1, 2), usage)
        mass = np.ones(len(atoms)) if weights is None else _numbers(weights, usage)
        _require(mass.shape == (len(atoms),) and mass.min() >= 0 and mass.sum() > 0, usage)
        rows = atoms.reshape(len(atoms), -1)[mass > 0]
        rows, group = np.unique(rows, axis=0, return_inverse=True)
        merged = np.bincount(group.ravel(), mass[mass > 0]) / mass.sum()
        vars(self).update(atoms=tuple(map(tuple, rows)), weights=tuple(merged), size=rows.shape[1])

    def values(self, z: Array) -> Array:
        xp, edges = library(z), special.ndtri(np.cumsum(self.weights)[:-1])
        return xp.asarray(np.array(self.atoms))[xp.searchsorted(edges, z[..., 0])]

    def nodes(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        weights = np.array(self.weights)
        first = special.ndtri(np.cumsum(weights) - weights / 2), weights
        return [first, *[(np.zeros(1), np.ones(1))] * (self.size - 1)]

    def moved(self, scales: np.ndarray, shifts: np.ndarray) -> "Discrete":
        return self


@dataclass(frozen=True, init=False)
class MultiNormal(Marginal):
    """Correlated normals. `correlation` is a matrix, or one number for every pair."""

    means: tuple[float, ...]
    root: tuple[tuple[float, ...], ...]

    def __init__(self, means: Sequence[float], sds: Sequence[float], correlation: Any) -> None:
        usage = (
            "multinormal needs a list of means, a list of positive standard deviations, and a "
            "symmetric, positive definite matrix of correlations"
        )
        centre, sd, matrix = (_numbers(array, usage) for array in (means, sds, correlation))
        size = centre.size
        if not matrix.ndim:
            matrix = matrix + (1 - matrix) * np.eye(size)
        _require(centre.shape == sd.shape == (size,) and matrix.shape == (size, size), usage)
        _require(np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1), usage)
        _require(sd.min() > 0 and np.linalg.eigvalsh(matrix)[0] > 1e-14, usage)
        root = sd[:, None] * np.linalg.cholesky(matrix)
        vars(self).update(means=tuple(centre), root=tuple(map(tuple, root)), size=size)

    def values(self, z: Array) -> Array:
        return np.array(self.means) + z @ self.mixing.T

    @property
    def mixing(self) -> np.ndarray:
        return np.array(self.root)

    @property
    def sds(self) -> np.ndarray:
        return np.linalg.norm(self.mixing, axis=1)

    def moved(self, scales: np.ndarray, shifts: np.ndarray) -> "MultiNormal":
        unit = self.mixing / self.sds[:, None]
        return MultiNormal(self.means + shifts * self.sds, scales * self.sds, unit @ unit.T)


class Quantiles(Marginal):
    """Any continuous SciPy distribution, as a monotone spline in z: quick, and traceable."""

    # Data can pull a posterior far into a tail, so the knots go as far as floating point does:
    # to z = 37. They are closest in the middle, and the piece for any z is found without a search.
    _MIDDLE, _DENSITY = 800, 250
    _KNOTS = 3 * np.sinh(np.arange(-_MIDDLE, _MIDDLE + 1) / _DENSITY)

    def __init__(self, distribution: Any, from_above: Any = None) -> None:
        self.distribution = distribution
        quantile = getattr(distribution, "ppf", None) or distribution.icdf
        from_above = from_above or getattr(distribution, "isf", None) or distribution.iccdf
        usage = "check the distribution's arguments"
        tails = special.ndtr(self._KNOTS[self._MIDDLE :: -1])
        with warnings.catch_warnings(action="ignore"):
            lower, upper = quantile(tails), from_above(tails)
        self.unbounded = np.isinf(distribution.support())
        # A positive prior can span hundreds of decades, so its spline is of the logarithm.
        self.logged = bool(distribution.support()[0] == 0 and self.unbounded[1])
        if self.logged:
            lower, upper = (np.log(side.clip(_SMALLEST, 1 / _SMALLEST)) for side in (lower, upper))
            beyond = abs(np.array([lower, upper])) > -np.log(2 * _SMALLEST)
            self.unresolved = float((tails * beyond).max(axis=1).sum())
        _require(np.isfinite([lower, upper])[:, tails > 1e-12].all(), usage)
        # Where SciPy gives up, far out in a tail, the last quantile stands.
        lower, upper = (np.where(abs(side) < 1e100, side, np.nan) for side in (lower, upper))
        self.table = np.append(np.fmin.accumulate(lower)[:0:-1], np.fmax.accumulate(upper))
        _require(np.ptp(self.table) > 0, usage)

    def __eq__(self, other: object) -> bool:
        alike = isinstance(other, Quantiles) and self.logged == other.logged
        return alike and np.array_equal(self.table, other.table)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self.table.tobytes())

    @cached_property
    def _cubics(self) -> np.ndarray:
        from scipy.interpolate import PchipInterpolator

        return PchipInterpolator(self._KNOTS, self.table).c

    def values(self, z: Array) -> Array:
        xp, knots = library(z), self._KNOTS
        beyond = z - (z := xp.clip(z, knots[0], knots[-1]))
        slopes = (np.diff(self.table) / np.diff(knots))[[0, -1]] * self.unbounded
        piece = (self._MIDDLE + self._DENSITY * xp.arcsinh(z / 3)).astype(int)
        piece = xp.clip(piece, 0, len(knots) - 2)
        a, b, c, d = (xp.asarray(row)[piece] for row in self._cubics)
        step = z - xp.asarray(knots)[piece]
        value = ((a * step + b) * step + c) * step + d + beyond * xp.where(z < 0, *slopes)
        return xp.exp(value) if self.logged else value

    @property
    def mean(self) -> np.ndarray:
        return np.array([self.distribution.mean()], float)

    @property
    def sds(self) -> np.ndarray:
        given = self.distribution
        sd = float(given.std() if hasattr(given, "std") else given.standard_deviation())
        return np.array([sd if sd >= 0 else np.inf])


@dataclass(frozen=True, init=False)
class Dirichlet(Marginal):
    """Fractions that sum to one: independent gammas, divided by their total."""

    concentrations: tuple[float, ...]

    def __init__(self, concentrations: Sequence[float]) -> None:
        usage = "dirichlet needs a list of two or more positive numbers"
        given = _numbers(concentrations, usage)
        _require(given.ndim == 1 and len(given) > 1 and given.min() > 0, usage)
        vars(self).update(concentrations=tuple(given), size=len(given))

    @cached_property
    def _gammas(self) -> list[Quantiles]:
        from scipy import stats

        return [Quantiles(stats.gamma(shape)) for shape in self.concentrations]

    def values(self, z: Array) -> Array:
        each = library(z).stack([part.values(z[..., j]) for j, part in enumerate(self._gammas)], -1)
        return each / each.sum(axis=-1, keepdims=True)

    @property
    def mean(self) -> np.ndarray:
        return np.array(self.concentrations) / sum(self.concentrations)

    @property
    def sds(self) -> np.ndarray:
        return np.sqrt(self.mean * (1 - self.mean) / (sum(self.concentrations) + 1))


def Beta(a: float, b: float) -> Quantiles:
    from scipy import stats

    _require(is_number(a) and is_number(b) and min(a, b) > 0, "beta needs positive a and b")
    return Quantiles(stats.beta(a, b))


def TruncatedNormal(
    mean: float, sd: float, low: float = -np.inf, high: float = np.inf
) -> Quantiles:
    from scipy import stats

    usage = "truncated_normal needs a positive standard deviation, and low below high"
    _require(is_number(mean) and is_number(sd) and sd > 0 and low < high, usage)
    a, b = (low - mean) / sd, (high - mean) / sd
    mirror = stats.truncnorm(-b, -a, -mean, sd)  # SciPy's own upper tail stops at 8 sd
    return Quantiles(stats.truncnorm(a, b, mean, sd), lambda tail: -mirror.ppf(tail))


def Between(low: float, high: float, probability: float = 0.9) -> Gaussian:
    """A plausible range: lognormal if both limits are positive, and otherwise normal."""
    _require(is_number(low) and is_number(high) and low < high, "put the lower limit first")
    _require(0 < probability < 1, "the probability must be above 0% and below 100%")
    ends = np.log([low, high]) if low > 0 else np.array([low, high])
    return Gaussian(ends.mean(), np.ptp(ends) / 2 / special.ndtri(0.5 + probability / 2), low > 0)
