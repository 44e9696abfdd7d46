"""Covariance as a function of distance."""

import math
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real

import numpy as np

from lindley.errors import InputError, suggest
from lindley.files.names import fold
from lindley.sites.covariance import RESOLUTION, Covariance

# Each name's smoothness: they are all members, or the limit, of the Matern family.
_SMOOTHNESS = {
    "matern": 1.5,
    "exponential": 0.5,
    "squared-exponential": math.inf,
    "gaussian": math.inf,
    "rbf": math.inf,
}
_MAX_SMOOTHNESS = 20  # beyond this the Bessel function overflows, and the limit serves as well
_NEAR = 1e-12  # the least distance that the spline covers
_FAR = 200  # the cap keeps products of correlations clear of subnormal numbers, which are very slow
_STEP = 5e-4  # in the logarithm of distance: a spline this fine is as exact as the Bessel function


@dataclass(frozen=True)
class Kernel:
    """Sites a distance d apart have the covariance `variance * correlation(d / length_scale)`.

    `name` is "matern" (of `smoothness` 1.5 unless given), "exponential" or "squared-exponential".
    The `nugget` is further variance that each site has to itself. The length scale is in the
    coordinates' units, or in kilometres for longitude and latitude.
    """

    name: str = "matern"
    length_scale: float | None = None
    smoothness: float | None = None
    variance: float = 1.0
    nugget: float = 0.0

    def __post_init__(self) -> None:
        spelt = fold(str(self.name)).replace("-", "").replace("\u00e9", "e")
        name = next((known for known in _SMOOTHNESS if known.replace("-", "") == spelt), None)
        if name is None:
            raise InputError(
                f"Unknown kernel '{self.name}'. {suggest(str(self.name), _SMOOTHNESS)}"
            )
        object.__setattr__(self, "name", name)
        if self.length_scale is None:
            raise InputError(
                "The kernel needs a length scale: the distance over which sites are alike, in the "
                "coordinates' units, or in km for longitude and latitude."
            )
        if name != "matern" and self.smoothness is not None:
            raise InputError(f"The {name} kernel has no smoothness. Leave it out, or use matern.")
        smoothness = 1 if self.smoothness is None else self.smoothness
        for what, value, low, high in [
            ("length scale", self.length_scale, 1e-100, 1e100),
            ("variance", self.variance, 1e-100, 1e100),
            ("nugget", self.nugget, 0, 1e100),
            ("smoothness", smoothness, 0.05, _MAX_SMOOTHNESS),
        ]:
            if not (isinstance(value, Real) and low <= float(value) <= high):
                raise InputError(f"The {what} must be from {low:g} to {high:g}, not {value!r}.")

    @property
    def _nu(self) -> float:
        return self.smoothness or _SMOOTHNESS[self.name]

    def __str__(self) -> str:
        name = f"Matern {self._nu:g}" if self.name == "matern" else self.name
        return (
            f"{name} kernel with length scale {self.length_scale:g}, "
            f"variance {self.variance:g} and nugget {self.nugget:g}"
        )

    def correlation(self, distance: np.ndarray) -> np.ndarray:
        """At distances in length scales."""
        nu = self._nu
        if nu == math.inf:
            return np.exp(np.square(distance.clip(max=20)) / -2)
        r = (distance * math.sqrt(2 * nu)).clip(max=_FAR)
        if nu in (0.5, 1.5, 2.5):
            return np.exp(-r) * (1 if nu == 0.5 else 1 + r if nu == 1.5 else 1 + r * (1 + r / 3))
        return _interpolated_matern(nu, r)

    def on(self, points: np.ndarray) -> Covariance:
        """The covariance of the rows of `points`. Equal rows are one site, nugget and all."""
        from scipy.spatial.distance import cdist

        def block(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            distance = cdist(points[rows], points.take(columns, 0))
            distance /= self.length_scale
            entries = self.correlation(distance)
            entries *= self.variance
            if self.nugget:
                entries[distance == 0] += self.nugget
            return entries

        variances = np.full(len(points), float(self.variance + self.nugget))
        return Covariance(block, variances, RESOLUTION * variances, self.nugget)


def _matern(nu: float, r: np.ndarray) -> np.ndarray:
    """2^(1 - nu) / Gamma(nu) * r^nu * K_nu(r), where r = sqrt(2 nu) * distance."""
    from scipy.special import kv

    with np.errstate(all="ignore"):
        values = 2 ** (1 - nu) / math.gamma(nu) * r**nu * kv(nu, r)
    return np.fmin(values, 1)  # at no distance the product is 0 times infinity


@lru_cache(4)
def _cubics(nu: float) -> np.ndarray:
    """(4, pieces) coefficients of a spline in steps of log distance, highest power first."""
    from scipy.interpolate import CubicSpline

    steps = np.arange(math.log(_FAR / _NEAR) / _STEP + 2)
    return CubicSpline(steps, _matern(nu, _NEAR * np.exp(steps * _STEP))).c


def _interpolated_matern(nu: float, r: np.ndarray) -> np.ndarray:
    """Many times quicker than the Bessel function. Even steps spare the search for the piece."""
    position = np.log(r.clip(_NEAR) / _NEAR) / _STEP
    piece = position.astype(np.intp)
    position -= piece
    values = np.zeros_like(r)
    for coefficients in _cubics(nu):
        values *= position
        values += coefficients.take(piece)
    near = r < _NEAR
    values[near] = _matern(nu, r[near])
    return values
