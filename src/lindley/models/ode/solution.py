"""The states as a function of draws and runs, at a tolerance that a pilot solve has chosen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from lindley.control import Control
from lindley.models.ode.solver import LANES, MAX_STEPS, Solver, Tolerance
from lindley.numerics.arrays import Array, padded

Columns = tuple[int, ...]  # places in u: the parameters, then the factors
# Relative tolerances and floors. A response on a log scale needs a low floor.
_LADDER = ((1e-6, 1e-9), (1e-7, 1e-14), (1e-8, 1e-24), (1e-10, 1e-50), (1e-12, 1e-60))
_MANY_STEPS = 2000  # between two breaks, beyond which the implicit solver is tried


@dataclass(frozen=True, eq=False)
class Solution:
    solver: Solver
    tolerance: Tolerance
    sizes: np.ndarray  # of the entries of u
    parameters: Columns  # those that enter the equations
    factors: Columns  # likewise, of the continuous ones other than time

    def _directions(self, orders: tuple[Columns, ...]) -> tuple[np.ndarray, ...]:
        return tuple(np.diag(self.sizes)[list(columns)] for columns in orders)

    def _tiles(self, theta: np.ndarray, runs: np.ndarray, orders: tuple[Columns, ...]) -> Iterator:
        """Pieces of one shape, short of very long data: compiling takes longer than solving."""
        order = np.lexsort(runs.T[[self.solver.time, *self.solver.drivers]])
        solves = len(np.unique(runs[:, list(self.solver.drivers)], axis=0))
        width, control = 1024 if len(runs) > 1024 * solves else 32, Control.current()
        for j in range(0, len(runs), width):
            some = order[j : j + width]
            tile = padded(runs[some], width)
            for i in range(0, len(theta), LANES):
                count = len(own := theta[i : i + LANES])
                control.check()
                directions = self._directions(orders)
                ys, steps = self.solver.solve(self.tolerance, directions, padded(own, LANES), tile)
                rows = slice(i, i + count)
                yield rows, some, np.asarray(ys)[:count, : len(some)], np.asarray(steps)[:count]

    def compute(
        self, theta: np.ndarray, runs: np.ndarray, states: list[int], slopes: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Some states (draws, runs, rows, states) in NumPy, and the steps for each draw.

        With `slopes`, further rows hold the derivatives by the parameters, times their sizes.
        """
        orders = (self.parameters,) if slopes and self.parameters else ()
        found = np.empty((len(theta), len(runs), 1 + sum(map(len, orders)), len(states)))
        most = np.zeros(len(theta), int)
        for rows, some, ys, steps in self._tiles(theta, runs, orders):
            found[rows, some] = (ys if orders else ys[:, :, None])[..., states]
            most[rows] = np.maximum(most[rows], steps)
        return found, most

    def trace(self, theta: Array, runs: Array, orders: tuple[Columns, ...] = ()) -> Array:
        """The states (draws, runs, ..., states), with derivatives of any order in either mode."""

        @jax.custom_jvp
        def states(theta: Array, runs: Array) -> Array:
            directions = self._directions(orders)
            return self.solver.solve(self.tolerance, directions, theta, runs)[0]

        states.defjvp(partial(self._derivative, orders), symbolic_zeros=True)
        return states(jnp.asarray(theta, float), jnp.asarray(runs, float))

    def _derivative(self, orders: tuple[Columns, ...], at: tuple, by: tuple) -> tuple[Array, Array]:
        """A state depends on one draw and one run, so one larger solve gives every derivative."""
        theta, runs = at
        by_theta, by_runs = (None if isinstance(one, SymbolicZero) else one for one in by)
        columns = self.parameters * (by_theta is not None) + self.factors * (by_runs is not None)
        larger = self.trace(theta, runs, (*orders, columns) if columns else orders)
        ys = larger[:, :, 0] if columns else larger
        change, size, trailing = jnp.zeros_like(ys), theta.shape[1], [1] * (ys.ndim - 2)
        for i, j in enumerate(columns):
            step = by_theta[:, j, None] if j < size else by_runs[None, :, j - size]  # type: ignore[index]
            change += larger[:, :, 1 + i] * (step / self.sizes[j]).reshape(*step.shape, *trailing)
        if by_runs is not None:
            system, time = (
                self.solver.system(self.tolerance, self._directions(orders)),
                self.solver.time,
            )

            # Each pair of a draw and a run is one solve, on the last axis.
            x = jnp.tile(runs, (len(theta), 1)).T
            u = jnp.concatenate([theta.repeat(len(runs), axis=0).T, x])
            rates = system.rate(x[time], jnp.moveaxis(ys.reshape(-1, *ys.shape[2:]), 0, -1), u)
            rates = jnp.moveaxis(rates, -1, 0).reshape(ys.shape)
            change += rates * by_runs[:, time].reshape(-1, *trailing)
        return ys, change

    def step_seconds(self, size: int) -> float:
        """The rough cost of one step of one solve, for equations of `size` operations."""
        states = len(self.tolerance.scale)
        explicit = 2e-8 + 1e-8 * states + 2e-9 * size
        return (
            8 * explicit + 2e-8 * states**2 + 2e-10 * states**3 if self.solver.stiff else explicit
        )

    def tuned(
        self,
        theta: np.ndarray,
        runs: np.ndarray,
        size: int,
        apart: Callable[[np.ndarray, np.ndarray], float],
    ) -> tuple["Solution", float, float]:
        """With the quicker solver, and the loosest tolerance that the responses cannot detect.

        `apart` gives the distance between two sets of states, in units of the responses' noise.
        Returns the solution, the seconds for one solve, and the distance left.
        """
        every = list(range(len(self.tolerance.scale)))

        def tried(solution: Solution) -> tuple[int, float, np.ndarray]:
            """The draws that failed, the seconds for one solve, and the states."""
            ys, steps = solution.compute(theta, runs, every)
            failed = ~np.isfinite(ys).all(axis=(1, 2, 3))
            most = float(steps[~failed].max(initial=1))
            return failed.sum(), most * solution.step_seconds(size), ys[:, :, 0]

        def scaled(solution: Solution) -> tuple[Solution, tuple[int, float, np.ndarray]]:
            """With the size of each state, which sets its absolute tolerance, found by solving."""
            for _ in range(4):
                found, old = tried(solution), solution.tolerance.scale
                scale = np.median(np.nan_to_num(abs(found[2]), posinf=0).max(axis=1), axis=0)
                scale = np.where(scale > 1e-80, scale, old)
                if (abs(np.log10(scale / old)) < 1).all():
                    break
                solution = replace(solution, tolerance=solution.tolerance._replace(scale=scale))
            return solution, found

        def first_try(stiff: bool, steps: int) -> tuple[Solution, tuple[int, float, np.ndarray]]:
            tolerance = Tolerance(*_LADDER[0], self.tolerance.scale, steps)
            return scaled(
                replace(self, solver=replace(self.solver, stiff=stiff), tolerance=tolerance)
            )

        options = [first_try(False, _MANY_STEPS)]
        for stiff in (True, False):
            if min(found[0] for _, found in options):
                options.append(first_try(stiff, MAX_STEPS))
        best, (failed, seconds, ys) = min(options, key=lambda option: option[1][:2])
        best = replace(best, tolerance=best.tolerance._replace(steps=MAX_STEPS))

        distance = 0.0
        for relative, floor in _LADDER[1:]:
            tighter = replace(best, tolerance=Tolerance(relative, floor, best.tolerance.scale))
            lost, slower, truer = tried(tighter)
            if (distance := apart(ys, truer)) < 2e-3 or lost > failed:
                break
            best, seconds, ys = tighter, slower, truer
        return best, seconds, distance
