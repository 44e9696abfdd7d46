"""What the rest of the package needs to know of a response's distribution."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, ClassVar, Self

import jax
import numpy as np

from lindley.numerics.arrays import Array

Rule = tuple[str, Array, Array]  # what is wrong, the values that show it, and where they are valid


class Family:
    """A pytree whose fields are arrays of one shape, usually (draws, runs).

    With plain numbers for fields, a continuous family also serves as a prior.
    """

    fields: ClassVar[tuple[str, ...]]
    discrete: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(
            cls, lambda family: (family.arrays, None), lambda _, arrays: cls.of(*arrays)
        )

    @classmethod
    def of(cls, *arrays: Array) -> Self:
        family = object.__new__(cls)
        vars(family).update(zip(cls.fields, arrays, strict=True))
        return family

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(getattr(self, name) for name in self.fields)

    def __getitem__(self, index: Any) -> Self:
        return self.of(*(array[index] for array in self.arrays))

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={getattr(self, name)}" for name in self.fields)
        return f"{type(self).__name__}({shown})"

    def rules(self) -> Iterator[Rule]:
        """The conditions on the fields, in NumPy."""
        raise NotImplementedError

    @property
    def valid(self) -> np.ndarray:
        """Where all the rules hold."""
        return reduce(np.logical_and, (holds for *_, holds in self.rules()))

    def frozen(self) -> Any:
        """The same distribution in SciPy."""
        raise NotImplementedError

    def quantile(self, uniforms: np.ndarray) -> np.ndarray:
        """Simulated data, in NumPy."""
        return self.frozen().ppf(uniforms)

    def log_prob(self, y: Array) -> Array:
        raise NotImplementedError

    def score(self, y: np.ndarray) -> Self:
        """The derivative of `log_prob` by each field, in NumPy."""
        raise NotImplementedError

    def reliance(self, y: np.ndarray) -> Array:
        """The share of its Fisher information that an observation keeps: little, for an outlier."""
        return 1.0

    def whiten(self, slope: Self) -> dict[str, Array]:
        """Rows r with Fisher information sum(r r'), given the fields' derivatives.

        Each is keyed by the fields that it draws on, so that rows of zeros are never computed.
        """
        raise NotImplementedError

    def prediction(self) -> Array:
        """What a fitted model is used to predict."""
        return vars(self)["mean"]

    def stabilised(self) -> tuple[Array, Array]:
        """The mean and sd of a normal response that is as informative: smooth, for searching."""
        raise NotImplementedError

    def statistics(self, y: Array, centre: Self) -> list[Array]:
        """T(y), where log p(y) = T(y) . eta + offset + a function of y alone."""
        raise NotImplementedError

    def naturals(self, centre: Self) -> tuple[list[Array], Array] | None:
        """eta and the offset, or None outside the exponential family.

        `centre` is the family at a typical draw. Measured from it, large terms do not cancel.
        """
        return None


def finite(what: str, values: Array) -> Rule:
    return f"{what} must be a finite number", values, np.isfinite(values)


def positive(what: str, values: Array) -> Rule:
    return f"{what} must be positive and finite", values, np.isfinite(values) & (values > 0)


def scipy_stats() -> Any:
    from scipy import stats

    return stats
