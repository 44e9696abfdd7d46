"""A model whose responses depend on the states of differential equations."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lindley.errors import InputError
from lindley.factors import Factor, Levels, Range
from lindley.models.explicit import FormulaModel
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.models.ode.equations import Equations, checked
from lindley.models.ode.solution import Solution
from lindley.models.ode.solver import LANES, Solver, Tolerance
from lindley.models.ode.table import Axis, Pieces, Points, Table, grid, refined
from lindley.numerics.arrays import Array, to_numpy
from lindley.numerics.derivatives import safeguard
from lindley.numerics.programs import Program, dependence
from lindley.priors.prior import Prior

_SHARING = 8  # about how many runs of a design share a solve, when they can
_TABLE_FLOATS, _TABLE_SOLVES = 2**14, 256  # the most for each draw


class OdeModel(Model):
    table: Table | None = None
    traceable = False
    has_steps = False  # between doses

    def define(self, given: Any, prior: Prior, kind: Any, *definition: Any) -> "OdeModel":
        """`kind` and `definition` make the model of the responses, to which states are knowns."""
        ode = checked(given, self.factors, {*self.factors, *self.unknown, *self.known})
        known = {**self.known, **dict.fromkeys(ode.states, np.float64(1))}
        try:
            self.observer: Model = kind(self.factors, self.unknown, known).define(*definition)
            fixed = self.observer.names(*(row[0] for row in self.example))
            jax.eval_shape(lambda y: self.observer.run(fixed | dict.fromkeys(ode.states, y)), 1.0)
        except jax.errors.JAXTypeError:
            raise InputError(
                "Beside an ode, the model must use jax.numpy, and jnp.where in place of `if`. Or "
                "solve the equations yourself, inside the model function."
            ) from None
        self.responses, self.quantities = self.observer.responses, self.observer.quantities
        self.equations = equations = Equations(ode, self.observer)
        self.observed = [i for i, name in enumerate(ode.states) if name in self.observer.reads]
        self.reads = self.observer.reads | equations.names
        if not self.observed:
            raise InputError("No response uses a state of the ode. Use one, or remove the ode.")
        names, size = list(self.factors), len(self.unknown)
        drivers = [j for j, name in enumerate(names) if name in equations.names - {ode.time}]
        solver = Solver(equations, names.index(ode.time), tuple(drivers), stiff=False)
        self.columns = [*drivers, solver.time]
        self.pilot, runs = _pilot(prior, self.factors, solver.time)
        sizes = np.append(np.median(abs(self.pilot), axis=0), abs(runs).max(axis=0))
        untuned = Solution(
            solver,
            Tolerance(0, 0, np.ones(len(ode.states))),
            np.where(sizes > 0, sizes, 1),
            tuple(i for i, name in enumerate(self.unknown) if name in equations.names),
            tuple(size + j for j in drivers if isinstance(self.factors[names[j]], Range)),
        )
        self._tune(untuned, runs)
        return self

    def _tune(self, untuned: Solution, runs: np.ndarray) -> None:
        def apart(*both: np.ndarray) -> float:
            data = [self._respond(self.pilot, runs, ys[..., self.observed]) for ys in both]
            solved = np.isfinite(both).all(axis=(0, 3))
            distances = []
            for rough, fine in zip(*data, strict=True):
                (mean, _), (truth, sd) = rough.stabilised(), fine.stabilised()
                gaps = np.nan_to_num(abs(mean - truth) / sd, nan=np.inf)
                distances.append(gaps[solved & np.isfinite(truth) & (sd > 0)].max(initial=0))
            return max(distances)

        self.solution, self.key = untuned, self.equations.key
        self.solution, seconds, distance = untuned.tuned(
            self.pilot, runs, self.equations.size, apart
        )
        if distance > 0.1:
            raise InputError(
                "The ode cannot be solved to well within the noise of the responses: it may be "
                "chaotic, or a state too near zero for its logarithm. Shorten the range of "
                f"{self.equations.time}, narrow the priors, or allow more noise."
            )
        tolerance = self.solution.tolerance
        self.cost += 1e-7 + seconds / (1 if self.solution.factors else _SHARING)
        self.precision = tolerance.relative
        self.key = (self.key, self.solution.solver.stiff, repr(tolerance), repr(untuned.sizes))

    def _respond_once(self, theta: Any, x: Any, states: Any) -> Observation:
        noise = self.solution.tolerance.noise[self.observed]
        names = self.observer.names(theta, x)
        for i, y, limit in zip(self.observed, states, noise, strict=True):
            # A state that has decayed may come out just below zero.
            names[self.equations.states[i]] = y * (1 - 2.0 * ((y < 0) & (y > -limit)))
        return self.observer.run(names)

    def _of_numbers(self, *numbers: Array) -> Observation:
        """One run, from the parameters, the factors and then the observed states."""
        first, second = len(self.unknown), len(self.unknown) + len(self.factors)
        data = self._respond_once(numbers[:first], numbers[first:second], numbers[second:])
        return jax.tree.map(lambda field: jnp.asarray(field, float).reshape(()), data)

    @cached_property
    def _safeguard(self) -> Callable[..., Any]:
        count = len(self.unknown) + len(self.factors) + len(self.observed)
        return safeguard(Program(self._of_numbers, *[1.0] * count))

    def _respond_traced(self, theta: Array, runs: Array, states: Array) -> Observation:
        def one(theta: Array, x: Array, y: Array) -> Observation:
            return self._safeguard(self._of_numbers)(*theta, *x, *y)

        across = jax.vmap(jax.vmap(one, (None, 0, 0)), (0, None, 0))
        return across(tuple(theta.T), tuple(runs.T), tuple(jnp.moveaxis(states, 2, 0)))

    def _respond(self, theta: np.ndarray, runs: np.ndarray, states: np.ndarray) -> Observation:
        if isinstance(self.observer, FormulaModel):
            data = self._respond_once(theta.T[..., None], runs.T, np.moveaxis(states, 2, 0))
        else:
            data = to_numpy(_respond(self, theta, runs, states))
        solved = np.isfinite(states).all(axis=2)
        return jax.tree.map(lambda field: np.where(solved, field, np.nan), data)

    def predict(self, theta: Array, runs: Array) -> Observation:
        if self.table is None:
            states = self.solution.trace(theta, runs)[..., np.array(self.observed)]
            return self._respond_traced(theta, runs, states)
        rows = self.table.at(runs[:, np.array(self.columns)])
        states, moved = rows[:, :, 0], (theta - jax.lax.stop_gradient(theta))
        for i, j in enumerate(self.solution.parameters[: rows.shape[2] - 1]):
            states += rows[:, :, 1 + i] * (moved[:, j, None, None] / self.solution.sizes[j])
        return self._respond_traced(theta, runs, states)

    def slopes(self, theta: Array, runs: Array) -> tuple[Observation, Observation]:
        return self.forward_slopes(theta, runs)

    def compute(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        states, _ = self.solution.compute(theta, runs, self.observed)
        return self._respond(theta, runs, states[:, :, 0])

    def batch_size(self, runs: int) -> int:
        """Solving takes far longer than a pass over memory, so the cache does not matter."""
        return 64 * super().batch_size(runs)

    def breaks(self, theta: np.ndarray, run: np.ndarray) -> np.ndarray:
        """The times at which one solve stops and starts again."""
        return np.asarray(_breaks(self.equations, np.append(theta, run)[:, None]))[:, 0].clip(min=0)

    def landmarks(self, theta: np.ndarray, run: np.ndarray) -> np.ndarray:
        return np.append(theta, self.breaks(theta[0], run))

    def explain(self, theta: np.ndarray, run: np.ndarray) -> None:
        states, _ = self.solution.compute(theta[None], run[None], self.observed)
        if not np.isfinite(states).all():
            raise InputError(
                f"The ode could not be solved {self.place(theta, run)}. A state may grow without "
                "limit, a rate may be undefined, or a dose may come before time 0. Check the "
                f"equations, or narrow the prior or the range of {self.equations.time}."
            )

    @cached_property
    def varies(self) -> Observation:
        def unsolved(theta: Array, runs: Array) -> Observation:
            states = jnp.full((1, 1, len(self.observed)), theta.sum())
            return self._respond_traced(theta, runs, states)

        return dependence(unsolved, self.example, 0)

    def tabulate(self, theta: np.ndarray, runs: np.ndarray, slopes: bool) -> Table | None:
        """One table for these draws, whatever the runs: but those made already may lie outside."""
        factors = list(self.factors.values())
        beyond = tuple(_outside(factors[j], runs[:, j]) for j in self.columns)
        return _table(self, theta.tobytes(), beyond, slopes)

    def _on(self, theta: np.ndarray, points: np.ndarray, slopes: bool) -> np.ndarray:
        runs = np.zeros((len(points), len(self.factors)))
        runs[:, self.columns] = points
        return self.solution.compute(theta, runs, self.observed, slopes)[0]

    def reading(self, table: Table | None) -> Model:
        if table is None:
            return self
        model = copy.copy(self)
        model.table, model.cost = table, Model.cost + 1e-10 * np.prod(table.values.shape[2:])
        return model


_respond = jax.jit(OdeModel._respond_traced, static_argnums=0)
_breaks = jax.jit(Equations.breaks, static_argnums=0)


def _pilot(prior: Prior, factors: Mapping[str, Any], time: int) -> tuple[np.ndarray, np.ndarray]:
    """Draws, some of them far out; and runs, at times on both an even and a log scale."""
    rng = np.random.default_rng(0)
    uniforms = rng.random((LANES, len(prior.names)))
    uniforms[::4] = np.clip(3 * uniforms[::4] - 1, 0.002, 0.998)
    steps = np.vstack(
        [np.zeros(len(factors)), np.ones(len(factors)), rng.random((2, len(factors)))]
    )
    steps = steps.repeat(32, axis=0)
    early = np.geomspace(1e-4, 0.05, 32).reshape(8, 4).T
    steps[:, time] = np.hstack([early, np.linspace(0.05, 1, 96).reshape(24, 4).T]).ravel()
    runs = np.column_stack([f.spread(u) for f, u in zip(factors.values(), steps.T, strict=True)])
    return prior.values(prior.latent(uniforms)), runs


def _outside(factor: Factor, values: np.ndarray) -> frozenset[float]:
    if isinstance(factor, Levels):
        return frozenset(values.tolist()).difference(factor.codes)
    return frozenset(values[(values < factor.low) | (values > factor.high)])


@lru_cache(maxsize=24)  # the kernels of one search
def _table(model: OdeModel, draws: bytes, beyond: tuple, slopes: bool) -> Table | None:
    if (axes := _axes(model, beyond, slopes)) is None:
        return None
    values = model._on(np.frombuffer(draws).reshape(-1, len(model.unknown)), grid(axes), slopes)
    usable = np.isfinite(values).all()
    return jax.device_put(Table(axes, np.moveaxis(values, 1, 3))) if usable else None


@lru_cache(maxsize=8)
def _axes(model: OdeModel, beyond: tuple, slopes: bool) -> tuple[Axis, ...] | None:
    """A grid that serves the pilot's draws."""
    factors = [list(model.factors.values())[j] for j in model.columns]
    axes: list[Axis] = []
    for factor, made in zip(factors, beyond, strict=True):
        if isinstance(factor, Levels):
            axes.append(Points(np.union1d(factor.codes, list(made))))
        else:
            low, high = min([factor.low, *made]), max([factor.high, *made])
            axes.append(Pieces(np.array([low, high + 1e-9 * (high - low)])))
    if isinstance(axes[-1], Pieces):
        first, second = (
            model.breaks(model.pilot[i], np.full(len(model.factors), i)) for i in (0, 1)
        )
        if (first != second).any():
            return None  # no grid suits a break that moves
        axes[-1] = Pieces(np.union1d(axes[-1].edges, np.clip(first, *axes[-1].edges)))
    rows = len(model.observed) * (1 + slopes * len(model.solution.parameters))
    tolerance = model.solution.tolerance
    return refined(
        axes,
        lambda points: model._on(model.pilot[:16], points, slopes),
        100 * tolerance.relative,
        tolerance.noise[model.observed],
        lambda shape: (
            np.prod(shape[:-1], dtype=float) <= _TABLE_SOLVES
            and rows * np.prod(shape, dtype=float) <= _TABLE_FLOATS
        ),
    )
