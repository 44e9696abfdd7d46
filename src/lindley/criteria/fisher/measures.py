"""Ways to turn an information matrix into a number, in NumPy or JAX.

The `matrix` M is (draws, p, p). The `focus` K is (draws, r, p): the derivatives of what is to be
estimated, whose covariance is then C = K M^-1 K'.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

from lindley.criteria.objective import log_level
from lindley.numerics.arrays import Array, library
from lindley.numerics.linalg import eigh, invert, one_by_one
from lindley.numerics.programs import Program


def times(rows: Array, matrix: Array) -> Array:
    """rows (draws, options, r, p) @ matrix (draws, p, q), as one product for each draw."""
    return (rows.reshape(len(rows), -1, rows.shape[-1]) @ matrix).reshape(*rows.shape[:-1], -1)


def _inner(a: Array, b: Array) -> Array:
    return (a[..., :, None, :] * b[..., None, :, :]).sum(-1)


def _update(rows: Array, covariance: Array) -> tuple[Array, Array]:
    """The inverse and log determinant of I + R V R'.

    They give the effect of adding R'R to V^-1, by the Woodbury identity and the determinant lemma.
    """
    return invert(np.eye(rows.shape[-2]) + _inner(times(rows, covariance), rows))


@dataclass(frozen=True)
class Measure:
    whitened = True  # it can work in coordinates where the information is well conditioned
    concave = True  # and homogeneous, so that efficiency and the equivalence theorem apply

    def __call__(self, matrix: Array, focus: Array, power: Array) -> tuple[Array, Array]:
        """The values, and their derivatives by the matrix. `power` sharpens a smoothed minimum."""
        raise NotImplementedError

    def added(self, matrix: Array, focus: Array, power: Array, rows: Array) -> Array:
        """(draws, options): the value after adding each option's rows (draws, options, r, p)."""
        focus = None if focus is None else focus[:, None]
        return self(matrix[:, None] + rows.mT @ rows, focus, power)[0]

    def level(self, value: Array) -> tuple[Array, Array]:
        """The logarithm of efficiency, up to a constant, and its derivative."""
        return log_level(value)

    def smoothing_ratio(self, focus: Array, power: Array) -> float:
        """The most by which the true measure exceeds the smoothed one."""
        return 1.0


@dataclass(frozen=True)
class Determinant(Measure):
    """-log det C, as in D- and Ds-optimality."""

    size: int  # of what is estimated

    def __call__(self, matrix: Array, focus: Array, power: Array) -> tuple[Array, Array]:
        inverse, log_det = invert(matrix)
        if focus is None:
            return log_det, inverse
        solved = focus @ inverse
        precision, log_spread = invert(solved @ focus.mT)
        return -log_spread, solved.mT @ precision @ solved

    def added(self, matrix: Array, focus: Array, power: Array, rows: Array) -> Array:
        value, slope = self(matrix, focus, power)
        if focus is None:
            return value[:, None] + _update(rows, slope)[1]
        inverse = invert(matrix)[0]
        return value[:, None] + _update(rows, inverse)[1] - _update(rows, inverse - slope)[1]

    def level(self, value: Array) -> tuple[Array, Array]:
        return value / self.size, 1 / self.size


@dataclass(frozen=True)
class Gain(Determinant):
    """The Shannon gain of a normal posterior with this precision, from a standard normal prior."""

    def __call__(self, matrix: Array, focus: Array, power: Array) -> tuple[Array, Array]:
        value, slope = Determinant(self.size)(matrix, focus, power)
        return value / 2, slope / 2

    def added(self, matrix: Array, focus: Array, power: Array, rows: Array) -> Array:
        return Determinant(self.size).added(matrix, focus, power, rows) / 2

    def level(self, value: Array) -> tuple[Array, Array]:
        # log(exp(2 gain / size) - 1), the log signal-to-noise ratio, keeps small gains apart.
        each = np.maximum(2 * value / self.size, 1e-100)
        learned = -np.expm1(-each)
        return each + np.log(learned), 2 / self.size / learned


@dataclass(frozen=True)
class Variance(Measure):
    """-tr C, as in A-, c- and I-optimality."""

    def __call__(self, matrix: Array, focus: Array, power: Array) -> tuple[Array, Array]:
        solved = focus @ invert(matrix)[0]
        return -(solved * focus).sum((-2, -1)), solved.mT @ solved

    def added(self, matrix: Array, focus: Array, power: Array, rows: Array) -> Array:
        inverse = invert(matrix)[0]
        moved = times(rows, inverse @ focus.mT)
        saved = (_update(rows, inverse)[0] * _inner(moved, moved)).sum((-2, -1))
        return -abs(saved - ((focus @ inverse) * focus).sum((-2, -1))[:, None])

    def level(self, value: Array) -> tuple[Array, Array]:
        level, slope = log_level(-value)
        return -level, slope


@dataclass(frozen=True)
class LeastEigenvalue(Measure):
    """The least eigenvalue of C^-1, as the limit of tr(C^power)^(-1 / power) (Kiefer 1974).

    The optimum usually lies on a crease, where eigenvalues tie. A finite power rounds it off.
    """

    def __call__(self, matrix: Array, focus: Array, power: Array) -> tuple[Array, Array]:
        xp = library(matrix)
        solved = focus @ invert(matrix)[0]
        variances, axes = eigh(solved @ focus.mT)
        ratios = xp.clip(variances / variances[..., -1:], 1e-300, 1)
        total = (ratios**power).sum(-1)
        value = total ** (-1 / power) / variances[..., -1]
        shares = ratios ** (power - 1) * (value / total / variances[..., -1])[..., None]
        turned = axes.mT @ solved
        return value, turned.mT @ (shares[..., None] * turned)

    def smoothing_ratio(self, focus: Array, power: Array) -> float:
        return focus.shape[1] ** (1 / power)


@dataclass(frozen=True)
class Trace(Measure):
    whitened = False

    def __call__(self, matrix: Array, focus: Array, power: Array) -> tuple[Array, Array]:
        slope = np.eye(matrix.shape[-1]) if focus is None else focus.mT @ focus
        return (matrix * slope).sum((-2, -1)), slope + 0 * matrix


@dataclass(frozen=True)
class Custom(Measure):
    """A user's JAX function of one information matrix."""

    function: Callable[[Array], Array]
    whitened = False
    concave = False

    def __call__(self, matrix: Array, focus: Array, power: Array) -> tuple[Array, Array]:
        value, slope = _each(self.function, matrix.reshape(-1, *matrix.shape[-2:]))
        xp, slope = library(matrix), slope.reshape(matrix.shape)
        return xp.asarray(value).reshape(matrix.shape[:-2]), xp.asarray(slope + slope.mT) / 2

    def level(self, value: Array) -> tuple[Array, Array]:
        # Nothing is known of its scale or sign.
        return np.arcsinh(1e9 * value), 1 / np.hypot(1e-9, value)


@partial(jax.jit, static_argnums=0)
def _each(function: Callable[[Array], Array], matrices: Array) -> tuple[Array, Array]:
    both = jax.value_and_grad(function)
    if Program(both, matrices[0]).calls_lapack:
        return one_by_one(both, matrices)
    return jax.vmap(both)(matrices)
