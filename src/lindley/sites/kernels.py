"""Covariance as a function of distance."""

import math
from dataclasses import dataclass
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
_MAX_SMOOTHNESS = 20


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
        for what, value, low, high in [
            ("length scale", self.length_scale, 1e-100, 1e100),
            ("variance", self.variance, 1e-100, 1e100),
            ("nugget", self.nugget, 0, 1e100),
            (
                "smoothness",
                1 if self.smoothness is None else self.smoothness,
                0.05,
                _MAX_SMOOTHNESS,
            ),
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
        # The cap keeps products of correlations clear of subnormal numbers, which are very slow.
        r = (distance * math.sqrt(2 * nu)).clip(max=200)
        if nu in (0.5, 1.5, 2.5):
            return np.exp(-r) * (1 if nu == 0.5 else 1 + r if nu == 1.5 else 1 + r * (1 + r / 3))
        from scipy.special import k1, kv

        with np.errstate(all="ignore"):
            values = 2 ** (1 - nu) / math.gamma(nu) * r**nu * (k1(r) if nu == 1 else kv(nu, r))
        return np.fmin(values, 1)  # at no distance the product is 0 times infinity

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
