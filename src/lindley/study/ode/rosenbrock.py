"""Rodas4 (Hairer and Wanner, Solving Ordinary Differential Equations II) as a Diffrax solver.

Diffrax's own implicit solvers take twenty times the steps on Robertson's problem, and factorise
the states together with all their derivatives.
"""

from typing import Any, ClassVar

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from lindley.study.arrays import Array


def _lower(*rows: list[float]) -> np.ndarray:
    return np.array([np.pad(np.array(row, float), (0, 6 - len(row))) for row in ([], *rows)])


_GAMMA = 0.25
_TIMES = np.array([0, 0.386, 0.21, 0.63, 1, 1])
_DRIFTS = np.array([0.25, -0.1043, 0.1035, -0.0362, 0, 0])
_LAST = [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895]
_A = _lower(
    [1.544],
    [0.9466785280815826, 0.2557011698983284],
    [3.314825187068521, 2.896124015972201, 0.9986419139977817],
    _LAST,
    [*_LAST, 1],
)
_C = _lower(
    [-5.6688],
    [-2.430093356833875, -0.2063599157091915],
    [-0.1073529058151375, -9.594562251023355, -20.47028614809616],
    [7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616],
    [8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136,
     -6.058818238834054],
)  # fmt: skip


class Rodas4(diffrax.AbstractAdaptiveSolver):
    """For y (..., states), whose leading axes hold derivatives. `plain` is the rate of y[0, ...].

    It has no interpolation of its own: make it step to each time that is wanted.
    """

    plain: Any
    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    def order(self, terms: Any) -> int:
        return 4

    def init(self, terms: Any, t0: Array, t1: Array, y0: Array, args: Any) -> None:
        return None

    def func(self, terms: Any, t0: Array, y0: Array, args: Any) -> Array:
        return terms.vf(t0, y0, args)

    def step(
        self, terms: Any, t0: Array, t1: Array, y0: Array, args: Any, *_: Any, **__: Any
    ) -> tuple[Any, ...]:
        h, depth = t1 - t0, y0.ndim - 1
        drift = jax.jvp(lambda t: terms.vf(t, y0, args), (t0,), (jnp.ones_like(t0),))[1]
        drift = jnp.nan_to_num(drift, posinf=0, neginf=0)
        jacobian = jax.jacfwd(lambda y: self.plain(t0, y, args))(y0[(0,) * depth])
        inverse = jnp.linalg.inv(np.eye(y0.shape[-1]) - _GAMMA * h * jacobian)
        push = jax.linearize(lambda y: terms.vf(t0, y, args), y0)[1]

        def solved(right: Array) -> Array:
            """The whole Jacobian is block triangular, with the plain one all down its diagonal."""
            k = (inverse * right[..., None, :]).sum(axis=-1)
            for _ in range(depth):
                k += (inverse * (right - k + _GAMMA * h * push(k))[..., None, :]).sum(axis=-1)
            return k

        def stage(ks: Array, own: tuple[Array, ...]) -> tuple[Array, None]:
            i, time, pull, a, c = own
            rate = terms.vf(t0 + time * h, y0 + _mix(a, ks), args)
            return ks.at[i].set(
                solved(_GAMMA * (h * (rate + pull * h * drift) + _mix(c, ks)))
            ), None

        stages = np.arange(6), _TIMES, _DRIFTS, _A, _C
        ks = jax.lax.scan(stage, jnp.zeros((6, *y0.shape)), stages)[0]
        y1 = y0 + _mix(_A[5], ks) + ks[5]
        return y1, ks[5], {"y0": y0, "y1": y1}, None, diffrax.RESULTS.successful


def _mix(weights: Array, ks: Array) -> Array:
    return sum(weights[i] * ks[i] for i in range(5))
