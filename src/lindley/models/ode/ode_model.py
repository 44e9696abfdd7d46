"""A model whose responses depend on the states of differential equations."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import numpy as np

from lindley.effort.models import ode_cost, table_cost
from lindley.errors import InputError
from lindley.factors import Factor, Range
from lindley.models.explicit import ExplicitModel
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.models.ode.equations import Equations, checked
from lindley.models.ode.solution import Solution
from lindley.models.ode.solver import Solver
from lindley.models.ode.state_table import StateTable, Tabulator
from lindley.models.ode.tuning import Pilot, tuned
from lindley.numerics.arrays import Array
from lindley.priors.prior import Prior


class OdeModel(Model):
    """A `solution` gives the states, and an explicit `observer` the responses from those."""

    dynamic = ("observer", "solution", "table")
    traceable = False
    table: StateTable | None = None

    def __init__(
        self,
        factors: Mapping[str, Factor],
        prior: Prior,
        known: Mapping[str, float],
        given: Any,
        observer: Callable[[tuple[str, ...]], ExplicitModel],
    ) -> None:
        """`observer` makes the model of the responses from the names of the states."""
        super().__init__(factors, prior.names, known)
        ode = checked(given, factors, {*factors, *self.unknown, *known})
        try:
            self.observer = observer(tuple(ode.states))
        except jax.errors.JAXTypeError:
            raise InputError(
                "Beside an ode, the model must use jax.numpy, and jnp.where in place of `if`. Or "
                "solve the equations yourself, inside the model function."
            ) from None
        equations = Equations(ode, self.observer)
        if not self.observer.states:
            raise InputError("No response uses a state of the ode. Use one, or remove the ode.")
        self.responses, self.quantities = self.observer.responses, self.observer.quantities
        self.observed = np.array([equations.states.index(name) for name in self.observer.states])
        self.reads = self.observer.reads | equations.names

        names, time = list(factors), list(factors).index(ode.time)
        drivers = tuple(j for j, name in enumerate(names) if name in equations.names and j != time)
        pilot = Pilot.of(prior, factors, time)
        self.solution = Solution(
            Solver(equations, time, drivers),
            pilot.sizes,
            tuple(i for i, name in enumerate(self.unknown) if name in equations.names),
            tuple(len(self.unknown) + j for j in drivers if isinstance(factors[names[j]], Range)),
        )
        self.solution, seconds = tuned(
            self.solution, pilot, lambda states: self._respond(*pilot, states[..., self.observed])
        )
        self.cost = ode_cost(seconds, shared=not self.solution.factors)
        self.precision = self.solution.solver.tolerance.relative
        self.tabulator = Tabulator(
            self.key, self.solution, [*factors.values()], self.observed, pilot.theta
        )

    @property
    def form(self) -> Hashable:
        return self.observed.tobytes()

    @property
    def varies(self) -> Observation:
        return self.observer.varies

    def landmarks(self, theta: np.ndarray, run: np.ndarray) -> np.ndarray:
        return np.append(theta, self.solution.solver.breaks(theta[0], run))

    def _reflected(self, rows: Array) -> Array:
        """(rows, states, draws, runs). A state that has decayed may come out just below zero."""
        noise = self.solution.solver.tolerance.noise[self.observed]
        below = (rows[:, :, :1] < 0) & (rows[:, :, :1] > -noise)
        return (rows * (1 - 2.0 * below)).transpose(2, 3, 0, 1)

    def _rows(self, theta: Array, runs: Array, slopes: bool) -> Array:
        """The observed states, and then any derivatives of them. Traceable."""
        if self.table is None:
            return self._reflected(self.solution.trace(theta, runs, slopes)[..., self.observed])
        return self._reflected(self.table.at(runs[:, self.tabulator.columns]))

    def predict(self, theta: Array, runs: Array) -> Observation:
        return self.observer.predict(theta, runs, *self._rows(theta, runs, False)[0])

    def slopes(self, theta: Array, runs: Array) -> tuple[Observation, Observation]:
        """By the chain rule: the parameters enter a response directly, and through the states."""
        rows, size = self._rows(theta, runs, True), theta.shape[1]
        data, partials = self.observer.slopes(theta, runs, *rows[0])
        columns = np.array(self.solution.parameters, int)
        sensitivities = rows[1:] / self.solution.sizes[columns, None, None, None]

        def total(partial: Array) -> Array:
            return partial[:size].at[columns].add((sensitivities * partial[size:]).sum(axis=1))

        return data, jax.tree.map(total, partials)

    def tabulate(self, theta: np.ndarray, runs: np.ndarray, slopes: bool) -> StateTable | None:
        return self.tabulator(theta, runs, slopes)

    def reading(self, table: StateTable | None) -> Model:
        if table is None:
            return self
        return self.replace(table=table, cost=table_cost(np.prod(table.values.shape[2:])))

    def _respond(self, theta: np.ndarray, runs: np.ndarray, states: np.ndarray) -> Observation:
        data = self.observer.compute(theta, runs, *self._reflected(states[:, :, None])[0])
        solved = np.isfinite(states).all(axis=2)
        return jax.tree.map(lambda field: np.where(solved, field, np.nan), data)

    def compute(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        states, _ = self.solution.compute(theta, runs, self.observed)
        return self._respond(theta, runs, states[:, :, 0])

    def batch_size(self, runs: int) -> int:
        """Solving takes far longer than a pass over memory, so the cache does not matter."""
        return 64 * super().batch_size(runs)

    def explain(self, theta: np.ndarray, run: np.ndarray) -> None:
        states, _ = self.solution.compute(theta[None], run[None], self.observed)
        if not np.isfinite(states).all():
            time = self.solution.solver.equations.time
            raise InputError(
                f"The ode could not be solved {self.place(theta, run)}. A state may grow without "
                "limit, a rate may be undefined, or a dose may come before time 0. Check the "
                f"equations, or narrow the prior or the range of {time}."
            )
