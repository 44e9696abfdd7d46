"""What is known of all the unknown parameters together."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lindley.numerics.arrays import Array, library
from lindley.priors import marginals as m

_STEP = 1e-5  # of a central difference: about the cube root of the rounding error


@dataclass(frozen=True)
class Prior:
    """Parameters theta (..., p) are a function of coordinates z (..., p).

    The coordinates are standard normal where `standard`, and otherwise on about that scale.
    """

    names: tuple[str, ...]
    parts: tuple[m.Marginal, ...]

    def _split(self, array: Array) -> Iterator[tuple[m.Marginal, Array]]:
        start = 0
        for part in self.parts:
            yield part, array[..., start : start + part.size]
            start += part.size

    def values(self, z: Array) -> Array:
        each = [part.values(own) for part, own in self._split(z)]
        return library(z).concatenate(each or [z], axis=-1)  # a rival may have no parameters

    def latent(self, uniforms: np.ndarray) -> np.ndarray:
        """Draws of z, one for each row of uniforms."""
        each = [part.latent(own) for part, own in self._split(uniforms)]
        return np.concatenate(each or [uniforms], axis=-1)

    def log_density(self, z: Array) -> Array:
        return sum(part.log_density(own) for part, own in self._split(z))

    def nodes(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        return [rule for part in self.parts for rule in part.nodes(count)]

    def jacobian(self, z: np.ndarray) -> np.ndarray:
        """The Jacobian d theta / d z, (draws, p, p). A discrete parameter has a zero column."""
        steps = _STEP * np.diag(~self.are(m.Discrete))
        change = self.values(z[:, None] + steps) - self.values(z[:, None] - steps)
        return change.transpose(0, 2, 1) / (2 * _STEP)

    def are(self, kind: type | tuple[type, ...]) -> np.ndarray:
        """For each parameter, whether its prior is of this kind."""
        return np.array([own for part in self.parts for own in part.are(kind)])

    @property
    def standard(self) -> bool:
        return all(part.standard for part in self.parts)

    @property
    def mean(self) -> np.ndarray:
        return np.concatenate([part.mean for part in self.parts])

    @property
    def sds(self) -> np.ndarray:
        """Infinite for a guess, and for a prior that has no variance."""
        return np.concatenate([part.sds for part in self.parts])
