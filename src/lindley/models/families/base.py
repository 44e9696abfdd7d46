"""What the rest of the package needs to know of a response's distribution.

A new family gives `fields`, `log_prob` and `quantile`, written with `library` so that they serve
NumPy and JAX. All else follows from those, and is overridden only where a closed form is quicker.
"""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from scipy.special import ndtr

from lindley.numerics.arrays import Array, in_chunks, library

Rule = tuple[str, Array, Array]  # what is wrong, the values that show it, and where they are valid

TAIL = 1e-9  # the probability that a sum over outcomes may leave out at either end
_NORMAL_SCORES = np.linspace(-6, 6, 48)  # the trapezoid rule on these converges geometrically
_COUNT_NODES = 256  # counts with a wider range are summed in equal strides


class Rows(NamedTuple):
    """The data of one response. A value stands for `counts` observations at the run `index`."""

    index: Array  # (rows,), ascending
    values: Array  # (data sets, rows)
    counts: Array  # (rows,)


class Family:
    """A pytree whose fields are arrays that broadcast together, usually to (draws, runs).

    With plain numbers for fields, a continuous family also serves as a prior.
    """

    fields: ClassVar[tuple[str, ...]]
    discrete: ClassVar[bool] = False  # its values are 0, 1, 2, ...
    greatest: Array = np.inf  # of those values

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(
            cls, lambda family: (family.arrays, None), lambda _, arrays: cls.of(*arrays)
        )

    def __init__(self, *arrays: Array) -> None:
        vars(self).update(zip(self.fields, arrays, strict=True))

    @classmethod
    def of(cls, *arrays: Array) -> Self:
        """From the fields as they are stored, whatever arguments users give."""
        Family.__init__(family := object.__new__(cls), *arrays)
        return family

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(getattr(self, name) for name in self.fields)

    def __getitem__(self, index: Any) -> Self:
        return self.of(*(array[index] for array in self.arrays))

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={getattr(self, name)}" for name in self.fields)
        return f"{type(self).__name__}({shown})"

    def log_prob(self, y: Array) -> Array:
        raise NotImplementedError

    def quantile(self, uniforms: Array) -> Array:
        raise NotImplementedError

    # What follows from the density and the quantiles.

    def rules(self) -> Iterator[Rule]:
        """The conditions on the fields, in NumPy."""
        yield "the arguments must be possible", None, np.isfinite(self.log_prob(self.quantile(0.5)))

    @property
    def valid(self) -> np.ndarray:
        """Where all the rules hold."""
        return reduce(np.logical_and, (holds for *_, holds in self.rules()))

    def quadrature(self) -> tuple[Self, Array, Array]:
        """The family, outcomes and their probabilities, each with a new last axis to sum over."""
        xp = library(*self.arrays)
        family = self.of(*(xp.asarray(array)[..., None] for array in self.arrays))
        if self.discrete:
            low, high = family.quantile(TAIL), family.quantile(1 - TAIL)
            stride = xp.ceil((high - low + 1) / _COUNT_NODES)
            middles = low - 0.5 + stride * (np.arange(_COUNT_NODES) + 0.5)
            y = xp.minimum(middles, high)
            weights = xp.exp(family.log_prob(y)) * (middles <= high)
        else:
            y, weights = family.quantile(ndtr(_NORMAL_SCORES)), np.exp(-(_NORMAL_SCORES**2) / 2)
        return family, y, weights / weights.sum(axis=-1, keepdims=True)

    def score(self, y: Array) -> Self:
        """The derivative of `log_prob` by each field."""
        xp, gradient = library(y, *self.arrays), partial(_gradient, type(self))
        table = xp.stack(xp.broadcast_arrays(y, *self.arrays), axis=-1)
        if isinstance(table, jax.Array):
            slopes = gradient(table)
        else:
            rows = table.reshape(-1, table.shape[-1])
            slopes = in_chunks(lambda some: np.asarray(gradient(some)), rows, 4096, pad=True)
        return self.of(*xp.moveaxis(slopes.reshape(table.shape), -1, 0)[1:])

    def whiten(self, slope: Self) -> dict[str, Array]:
        """Rows r with Fisher information sum(r r'), given the fields' derivatives.

        The information about the fields is E[s s'] for the score s, and Gram-Schmidt gives its
        triangular root. A row is keyed by the fields that it draws on, so that zeros are skipped.
        """
        family, y, weights = self.quadrature()
        scores, rows = [score * (weights + 1e-300) ** 0.5 for score in family.score(y).arrays], {}
        for i in range(len(scores)):
            unit = scores[i] / ((scores[i] ** 2).sum(axis=-1, keepdims=True) + 1e-100) ** 0.5
            root = [(unit * score).sum(axis=-1) for score in scores]
            scores = [score - unit * r[..., None] for score, r in zip(scores, root, strict=True)]
            pairs = zip(root[i:], slope.arrays[i:], strict=True)
            rows[" ".join(self.fields[i:])] = sum(r * change for r, change in pairs)
        return rows

    def stabilised(self) -> tuple[Array, Array]:
        """The mean and sd of a normal response that is about as informative, for searching.

        These are the moments of y, or better, of its variance-stabilising transformation.
        """
        _, y, weights = self.quadrature()
        mean = (weights * y).sum(axis=-1)
        return mean, (weights * (y - mean[..., None]) ** 2).sum(axis=-1) ** 0.5

    def prediction(self) -> Array:
        """What a fitted model is used to predict."""
        return vars(self)["mean"] if "mean" in self.fields else Family.stabilised(self)[0]

    def frozen(self) -> Any:
        """The same distribution in SciPy, or with as much of that interface as is used."""
        return _FromQuantiles(self)

    # Optional short cuts.

    def outlier_weight(self, y: np.ndarray) -> Array:
        """The weight of an observation in iteratively reweighted least squares."""
        return 1.0

    def pooled(self, replicates: Array) -> Self | None:
        """The distribution of one statistic that is sufficient for replicates, if there is one.

        The first axis of the fields runs over the draws.
        """
        return None

    @classmethod
    def condensed(cls, index: np.ndarray, y: np.ndarray) -> Rows:
        """As few rows as have the likelihood of the data sets y (sets, rows)."""
        if len(y) > 1:
            return Rows(index, y, np.ones(len(index)))
        _, first, counts = np.unique(index + 1j * y[0], return_index=True, return_counts=True)
        return Rows(index[first], y[:, first], 1.0 * counts)

    def statistics(self, y: Array, centre: Self) -> list[Array]:
        """T(y) of an exponential family: log p(y) = T(y) . eta - A + a function of y alone."""
        raise NotImplementedError

    def naturals(self, centre: Self) -> tuple[list[Array], Array] | None:
        """eta and -A, or None outside the exponential family.

        `centre` is the family at a typical draw. Measured from it, large terms do not cancel.
        """
        return None


@partial(jax.jit, static_argnums=0)
def _gradient(kind: type[Family], table: Array) -> Array:
    """The last axis of `table` holds y, and then the fields."""
    columns = partial(jax.numpy.unstack, axis=-1)
    return jax.grad(lambda at: kind.of(*columns(at)[1:]).log_prob(columns(table)[0]).sum())(table)


class _FromQuantiles:
    def __init__(self, family: Family) -> None:
        self.family, self.mean = family, family.prediction

    def support(self) -> tuple[Array, Array]:
        return 0.0 if self.family.discrete else self.family.quantile(0.0), self.family.quantile(1.0)

    def pmf(self, y: np.ndarray) -> np.ndarray:
        return np.exp(self.family.log_prob(y))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """By bisection on the normal score, out to where 1 - u is lost to rounding."""
        score = np.zeros(np.broadcast(y, *self.family.arrays).shape)
        for step in 4 * 0.5 ** np.arange(30):
            score += np.where(self.family.quantile(ndtr(score)) <= y, step, -step)
        return ndtr(score)

    def sf(self, y: np.ndarray) -> np.ndarray:
        return 1 - self.cdf(y)

    def entropy(self) -> np.ndarray:
        family, y, weights = self.family.quadrature()
        return -(weights * family.log_prob(y)).sum(axis=-1)


def run_means(index: np.ndarray, y: np.ndarray) -> Rows:
    """The mean of the replicates at each run."""
    runs, starts, counts = np.unique(index, return_index=True, return_counts=True)
    return Rows(runs, np.add.reduceat(y, starts, axis=1) / counts, counts)


def finite(what: str, values: Array) -> Rule:
    return f"{what} must be a finite number", values, np.isfinite(values)


def positive(what: str, values: Array) -> Rule:
    return f"{what} must be positive and finite", values, np.isfinite(values) & (values > 0)


def scipy_stats() -> Any:
    from scipy import stats

    return stats
