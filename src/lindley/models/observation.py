"""The distribution of all the data of a unit: the thing that is independent of the others.

A unit is a lone run, whose responses are independent given the parameters. Everything that needs
that fact asks an `Observation`.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, Self

import jax
import numpy as np

from lindley.models.families import Family
from lindley.numerics.arrays import Array, library


@jax.tree_util.register_pytree_node_class
class Observation(tuple[Family, ...]):
    """A family for each response. Their fields are arrays (..., units), in NumPy or JAX."""

    def tree_flatten(self) -> tuple[tuple[Family, ...], None]:
        return tuple(self), None

    @classmethod
    def tree_unflatten(cls, _: None, families: tuple[Family, ...]) -> Self:
        return cls(families)

    def at(self, index: Any) -> Self:
        """Some of the draws or units."""
        return type(self)(family[index] for family in self)

    @property
    def valid(self) -> np.ndarray:
        """(..., units): where it is a distribution."""
        return reduce(np.logical_and, (family.valid for family in self))

    def log_prob(self, ys: Sequence[Array]) -> Array:
        """Of each unit, given an array of values for each response."""
        return reduce(add, (family.log_prob(y) for family, y in zip(self, ys, strict=True)))

    def information_root(self, slopes: Self, varies: Self | None = None) -> list[Array]:
        """Rows r with a unit's Fisher information sum(r r'), given the derivatives of the fields.

        `varies` says which fields the parameters enter. Rows that draw on none are left out.
        """
        flags = varies or jax.tree.map(lambda _: True, self)
        return [
            row
            for family, slope, flag in zip(self, slopes, flags, strict=True)
            for names, row in family.whiten(slope).items()
            if any(getattr(flag, name) for name in names.split())
        ]

    def distance(self, change: Self) -> Array:
        """The size of a small change in the fields, in standard deviations of the noise."""
        return sum(row**2 for row in self.information_root(change)) ** 0.5

    def as_normal(self) -> tuple[Array, Array]:
        """Means and sds (draws, responses * units) of normal data that are as informative."""
        means, sds = zip(*(family.stabilised() for family in self), strict=True)
        return library(*means).hstack(means), library(*means).hstack(sds)
