"""Covariance as a function of distance."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from lindley.errors import InputError
from lindley.numerics.kernels import correlation, kernel_name, smoothness_of
from lindley.sites.covariance import RESOLUTION, Covariance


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
        object.__setattr__(self, "name", kernel_name(self.name))
        smoothness_of(self.name, self.smoothness)
        if self.length_scale is None:
            raise InputError(
                "The kernel needs a length scale: the distance over which sites are alike, in the "
                "coordinates' units, or in km for longitude and latitude."
            )
        for what, value, low, high in [
            ("length scale", self.length_scale, 1e-100, 1e100),
            ("variance", self.variance, 1e-100, 1e100),
            ("nugget", self.nugget, 0, 1e100),
        ]:
            if not (isinstance(value, Real) and low <= float(value) <= high):
                raise InputError(f"The {what} must be from {low:g} to {high:g}, not {value!r}.")

    @property
    def _nu(self) -> float:
        return smoothness_of(self.name, self.smoothness)

    def __str__(self) -> str:
        name = f"Matern {self._nu:g}" if self.name == "matern" else self.name
        return (
            f"{name} kernel with length scale {self.length_scale:g}, "
            f"variance {self.variance:g} and nugget {self.nugget:g}"
        )

    def correlation(self, distance: np.ndarray) -> np.ndarray:
        """At distances in length scales."""
        return correlation(self._nu, distance)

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
