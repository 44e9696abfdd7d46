"""One step of many solves at once, each with a time and a step size of its own.

States are (..., states, draws). Any leading axes hold derivatives, and y[0, ...] the states
themselves. A step gives the new states and an estimate of their error.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from lindley.numerics.arrays import Array
from lindley.numerics.linalg import invert_across

Rate = Callable[[Array, Array], Array]  # of the time and the states


def _lower(*rows: list[float]) -> np.ndarray:
    return np.array([np.pad(np.array(r, float), (0, len(rows) + 1 - len(r))) for r in ([], *rows)])


def _combined(weights: Array, stages: Array) -> Array:
    return sum(weights[i] * stages[i] for i in range(len(stages)))


# The Runge-Kutta pair of orders 5 and 4 of Dormand and Prince (1980). Its last row is the solution.
_DOPRI_A = _lower(
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
)
_DOPRI_ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])


def explicit_step(rate: Rate, t: Array, y: Array, h: Array) -> tuple[Array, Array]:
    stages: list[Array] = []
    for row in _DOPRI_A:
        stages.append(h * rate(t + row.sum() * h, y + _combined(row, stages)))
    return y + _combined(_DOPRI_A[-1], stages[:-1]), _combined(_DOPRI_ERROR, stages)


# Rodas4, a Rosenbrock method (Hairer and Wanner, Solving Ordinary Differential Equations II).
_GAMMA = 0.25
_RODAS_TIMES = np.array([0, 0.386, 0.21, 0.63, 1, 1])
_RODAS_DRIFTS = np.array([0.25, -0.1043, 0.1035, -0.0362, 0, 0])
_LAST = [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895]
_RODAS_A = _lower(
    [1.544],
    [0.9466785280815826, 0.2557011698983284],
    [3.314825187068521, 2.896124015972201, 0.9986419139977817],
    _LAST,
    [*_LAST, 1],
)
_RODAS_C = _lower(
    [-5.6688],
    [-2.430093356833875, -0.2063599157091915],
    [-0.1073529058151375, -9.594562251023355, -20.47028614809616],
    [7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616],
    [8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136,
     -6.058818238834054],
)  # fmt: skip


def stiff_step(rate: Rate, plain: Rate, t: Array, y: Array, h: Array) -> tuple[Array, Array]:
    """`plain` is the rate of the states without their derivatives, whose Jacobian is J.

    Each stage solves a linear system in I - gamma h J.
    """
    depth, unit = y.ndim - 2, np.eye(y.shape[-2])[..., None]
    states = y[(0,) * depth]
    by_time = jax.jvp(lambda t: rate(t, y), (t,), (jnp.ones_like(t),))[1]
    by_time = jnp.nan_to_num(by_time, posinf=0, neginf=0)
    column = jax.linearize(lambda y: plain(t, y), states)[1]
    jacobian = jax.vmap(column, out_axes=1)(unit + jnp.zeros_like(states))
    inverse = invert_across(unit - _GAMMA * h * jacobian)
    whole_jacobian = jax.linearize(lambda y: rate(t, y), y)[1]

    def solved(right: Array) -> Array:
        """The whole Jacobian is block triangular, with J all down its diagonal."""
        k = (inverse * right[..., None, :, :]).sum(axis=-2)
        for _ in range(depth):
            residual = right - k + _GAMMA * h * whole_jacobian(k)
            k += (inverse * residual[..., None, :, :]).sum(axis=-2)
        return k

    def stage(stages: Array, own: tuple[Array, ...]) -> tuple[Array, None]:
        i, fraction, drift, a, c = own
        slope = rate(t + fraction * h, y + _combined(a, stages[:-1])) + drift * h * by_time
        return stages.at[i].set(solved(_GAMMA * (h * slope + _combined(c, stages[:-1])))), None

    rows = np.arange(6), _RODAS_TIMES, _RODAS_DRIFTS, _RODAS_A, _RODAS_C
    stages = jax.lax.scan(stage, jnp.zeros((6, *y.shape)), rows)[0]
    return y + _combined(_RODAS_A[-1], stages[:-1]) + stages[-1], stages[-1]
