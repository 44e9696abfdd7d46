"""The states, and their derivatives of any order, as a function of draws and runs."""

from collections.abc import Hashable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from lindley.models.ode.solver import LANES, Solver
from lindley.numerics.arrays import Array, in_tiles
from lindley.numerics.tracing import Pytree

Columns = tuple[int, ...]  # places in u: the parameters, then the factors
Orders = tuple[Columns, ...]  # for each order of derivative, what it is taken by
# Runs in a tile. Compiling takes longer than solving, so only very long data have a second shape.
_NARROW, _WIDE = 32, 1024


class Solution(Pytree):
    """Each order of derivative adds an axis to the states: the values, then the derivatives.

    Derivatives are multiplied by the `sizes` of the entries of u, so that one tolerance suits all.
    """

    dynamic = ("solver", "sizes")

    def __init__(
        self, solver: Solver, sizes: np.ndarray, parameters: Columns, factors: Columns
    ) -> None:
        """The columns are those that enter the equations, but for time and factors with levels."""
        self.solver, self.sizes, self.parameters, self.factors = solver, sizes, parameters, factors

    @property
    def form(self) -> Hashable:
        return self.parameters, self.factors

    def directions(self, orders: Orders) -> tuple[Array, ...]:
        return tuple(np.eye(len(self.sizes))[list(columns)] * self.sizes for columns in orders)

    def compute(
        self, theta: np.ndarray, runs: np.ndarray, states: np.ndarray, slopes: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Some states (draws, runs, rows, states) in NumPy, and the most steps for each draw.

        With `slopes`, rows after the first hold the derivatives by the parameters.
        """
        solver, directions = self.solver, self.directions(self._orders(slopes))

        def tile(draws: np.ndarray, some: np.ndarray) -> tuple[np.ndarray, Array]:
            ys, steps = solver.solve(directions, draws, some)
            ys = np.asarray(ys)[..., states]
            return ys if directions else ys[:, :, None], steps

        order = np.lexsort(runs.T[[solver.time, *solver.drivers]])
        solves = len(np.unique(runs[:, list(solver.drivers)], axis=0))
        width = _WIDE if len(runs) > _WIDE * solves else _NARROW
        if not (len(theta) and len(runs)):
            rows = 1 + sum(map(len, directions))
            return np.empty((len(theta), len(runs), rows, len(states))), np.zeros(len(theta))
        ys, steps = in_tiles(tile, theta, runs[order], (LANES, width))
        return ys.take(np.argsort(order), axis=1), steps.max(axis=1)

    def trace(self, theta: Array, runs: Array, slopes: bool = False) -> Array:
        """Likewise all the states, but traceable, and differentiable in either mode."""
        orders = self._orders(slopes)
        ys = _states(orders, self, jnp.asarray(theta, float), jnp.asarray(runs, float))
        return ys if orders else ys[:, :, None]

    def _orders(self, slopes: bool) -> Orders:
        return (self.parameters,) if slopes and self.parameters else ()


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _states(orders: Orders, solution: Solution, theta: Array, runs: Array) -> Array:
    return solution.solver.solve(solution.directions(orders), theta, runs)[0]


@partial(_states.defjvp, symbolic_zeros=True)
def _(orders: Orders, at: tuple, by: tuple) -> tuple[Array, Array]:
    """A state depends on one draw and one run, so one larger solve gives every derivative."""
    (solution, theta, runs), (_, by_theta, by_runs) = at, by
    theta_moves, runs_move = (not isinstance(step, SymbolicZero) for step in (by_theta, by_runs))
    columns = solution.parameters * theta_moves + solution.factors * runs_move
    larger = _states((*orders, columns) if columns else orders, solution, theta, runs)
    ys = larger[:, :, 0] if columns else larger
    change, size, trailing = jnp.zeros_like(ys), theta.shape[1], [1] * (ys.ndim - 2)
    for i, j in enumerate(columns):
        step = by_theta[:, j, None] if j < size else by_runs[None, :, j - size]
        change += larger[:, :, 1 + i] * (step / solution.sizes[j]).reshape(*step.shape, *trailing)
    if runs_move:  # the derivative by time is the rate
        system, time = solution.solver.system(solution.directions(orders)), solution.solver.time
        # Each pair of a draw and a run is one solve, on the last axis.
        x = jnp.tile(runs, (len(theta), 1)).T
        u = jnp.concatenate([theta.repeat(len(runs), axis=0).T, x])
        rates = system.rate(x[time], jnp.moveaxis(ys.reshape(-1, *ys.shape[2:]), 0, -1), u)
        change += jnp.moveaxis(rates, -1, 0).reshape(ys.shape) * by_runs[:, time].reshape(
            -1, *trailing
        )
    return ys, change
