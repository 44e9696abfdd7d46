"""The distribution of all the data of a design, given the parameters."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from lindley.errors import InputError
from lindley.factors import Factor, Range, decode, describe, settings
from lindley.formulas.formula import Formula
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array, in_tiles, power_of_two
from lindley.numerics.derivatives import safeguard
from lindley.numerics.programs import Program, dependence

# The only shapes (draws, runs) for which predictions are compiled.
_TALL, USUAL_TILE, _WIDE = (4096, 1), (512, 16), (8, 1024)
CACHED_PAIRS = 2**15  # of a draw and a run, whose arrays stay in the processor's cache


class _Form:
    """A model without its `numbers`. Equal forms share compiled code."""

    def __init__(self, model: "Model") -> None:
        self.model, self.key = model, model.form

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Form) and self.key == other.key


class Model:
    """Subclasses give `run`, or `predict` and `slopes`. Models with one `key` are the same.

    theta is (draws, p), runs are (n, factors), and the fields of a prediction are (draws, n).
    """

    responses: tuple[str, ...]
    reads: set[str]  # the names on which the responses may depend
    cost = 2e-8  # rough seconds for one draw at one run; searches plan their effort by it
    precision = 1e-13  # the relative size of noise in `slopes`
    differentiable = True  # it has derivatives with respect to the factors
    traceable = True  # `predict` is plain arithmetic, which compiles quickly and needs no table

    def __init__(
        self, factors: Mapping[str, Factor], unknown: Iterable[str], known: Mapping[str, float]
    ) -> None:
        self.factors, self.unknown, self.known = dict(factors), tuple(unknown), dict(known)
        self.quantities: dict[str, Formula] = {}
        self.key: Hashable = np.random.default_rng().bytes(16)

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(
            cls,
            lambda model: ((model.numbers,), _Form(model)),
            lambda form, numbers: form.model.with_numbers(*numbers),
        )

    @property
    def numbers(self) -> Any:
        """Those that compiled code takes as arguments, so that an edit to them compiles nothing."""
        return None

    def with_numbers(self, numbers: Any) -> Self:
        return self

    @property
    def form(self) -> Hashable:
        return self.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.key == other.key

    def batch_size(self, runs: int) -> int:
        """How many draws are best computed at once, at so many runs."""
        return max(power_of_two(CACHED_PAIRS / max(runs, 1)), 512)

    @property
    def smooth(self) -> bool:
        return self.differentiable

    @property
    def slow(self) -> bool:
        """Whether each value takes a call to a simulator."""
        return not self.differentiable and self.cost > 1e-4

    @property
    def seconds(self) -> float:
        """For one draw at one run: by the clock, if that is known. It may only cap work."""
        return self.cost

    @property
    def costly(self) -> bool:
        """Whether a polynomial fitted to it would be much quicker."""
        return self.cost > 6e-7

    def run(self, names: dict[str, Any]) -> Observation:
        """The responses of one run, given the parameters and factors by name."""
        raise NotImplementedError

    def names(self, theta: Iterable[Array], x: Iterable[Array]) -> dict[str, Any]:
        return self.known | dict(zip(self.unknown, theta, strict=True)) | settings(self.factors, x)

    def _of_numbers(self, *numbers: Array) -> Observation:
        """One run, from the parameters and then the factors."""
        size = len(self.unknown)
        data = self.run(self.names(numbers[:size], numbers[size:]))
        return jax.tree.map(lambda field: jnp.asarray(field, float).reshape(()), data)

    @cached_property
    def _program(self) -> Program:
        return Program(self._of_numbers, *[1.0] * (len(self.unknown) + len(self.factors)))

    @cached_property
    def _safeguard(self) -> Callable[..., Any]:
        return safeguard(self._program)

    def __getstate__(self) -> dict[str, Any]:
        """A traced program cannot be pickled, and is soon traced again."""
        return {name: value for name, value in vars(self).items() if name != "_program"}

    @property
    def polynomial(self) -> bool:
        """Whether it is surely a polynomial with normal noise, and so has no narrow feature."""
        return False

    @cached_property
    def has_steps(self) -> bool:
        """Whether the responses may jump or bend sharply as a factor moves."""
        return self.differentiable and self._program.has_steps(
            len(self.unknown)
            + np.flatnonzero([isinstance(factor, Range) for factor in self.factors.values()])
        )

    def _one(self, theta: Iterable[Array], x: Iterable[Array]) -> Observation:
        def one(numbers: Any, *at: Array) -> Observation:
            return self.with_numbers(numbers)._of_numbers(*at)

        return self._safeguard(one)(self.numbers, *theta, *x)

    def predict(self, theta: Array, runs: Array) -> Observation:
        """Traceable, and unchecked."""
        across_draws = jax.vmap(jax.vmap(self._one, (None, 0)), (0, None), axis_size=len(theta))
        return across_draws(tuple(theta.T), tuple(runs.T))

    def slopes(self, theta: Array, runs: Array) -> tuple[Observation, Observation]:
        """The prediction, and its derivatives by theta with fields (p, draws, n). Traceable."""

        def one(parameters: tuple[Array, ...], x: Array) -> tuple[Observation, Observation]:
            data, pull = jax.vjp(lambda *values: self._one(values, x), *parameters)
            tree: Any = jax.tree.structure(data)
            units = np.eye(tree.num_leaves)
            rows = [
                jnp.stack(pull(tree.unflatten(unit)) if varies else [0.0] * len(parameters))
                for unit, varies in zip(units, jax.tree.leaves(self.varies), strict=True)
            ]
            return data, tree.unflatten(rows)

        across_runs = jax.vmap(one, (None, 0), (0, 1))
        return jax.vmap(across_runs, (0, None), (0, 1))(tuple(theta.T), tuple(runs.T))

    def forward_slopes(self, theta: Array, runs: Array) -> tuple[Observation, Observation]:
        """`slopes` from `predict` alone, in forward mode."""

        def along(direction: Array) -> tuple[Observation, Observation]:
            step = jnp.broadcast_to(direction, theta.shape)
            return jax.jvp(lambda moved: self.predict(moved, runs), (theta,), (step,))

        return jax.vmap(along, out_axes=(None, 0))(jnp.eye(theta.shape[1]))

    def compute(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        """The prediction in NumPy, unchecked."""
        if len(theta) <= 2 * _WIDE[0] and len(runs) > _WIDE[1] // 8:
            return in_tiles(partial(_predict, self), theta, runs, _WIDE)
        return in_tiles(
            partial(_predict, self), theta, runs, _TALL if len(runs) == 1 else USUAL_TILE
        )

    def prepare(self, theta: np.ndarray, run: np.ndarray) -> None:
        """Compile now all that `compute` could need, and not in the middle of a measurement."""
        for draws, runs in (_TALL, USUAL_TILE, _WIDE) if self.differentiable else ():
            self.compute(np.tile(theta, (min(draws, 32), 1)), np.tile(run, (runs, 1)))

    def attempt(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        """Likewise, but with NaN wherever the model would raise an error."""
        return self.compute(theta, runs)

    def landmarks(self, theta: np.ndarray, run: np.ndarray) -> np.ndarray:
        """Numbers that may be the position of a feature along a factor."""
        return np.append(theta, list(self.known.values()))

    def tabulate(self, theta: np.ndarray, runs: np.ndarray, slopes: bool) -> Any:
        """A costly model's work on these draws and runs, as a pytree for `reading`. Or None."""
        return None

    def reading(self, table: Any) -> "Model":
        """The model as traced code sees it: good for the table's draws alone, and cheap."""
        return self

    def explain(self, theta: np.ndarray, run: np.ndarray) -> None:
        """Raises an error, if the model itself knows why it gave no distribution here."""

    def __call__(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        """The prediction in NumPy. One that is not a distribution is an error that says where."""
        return self.check(self.compute(theta, runs), theta, runs)

    def check(self, data: Observation, theta: np.ndarray, runs: np.ndarray) -> Observation:
        for name, family in zip(self.responses, data, strict=True):
            for rule, values, valid in family.rules():
                if not valid.all():
                    i, j = np.argwhere(~valid)[0]
                    self.explain(theta[i], runs[j])
                    found = "" if values is None else f", but is {values[i, j]:.6g}"
                    raise InputError(
                        f"Response {name}: {rule}{found.replace('nan', 'NaN')} "
                        f"{self.place(theta[i], runs[j])}. Change the model, or narrow the "
                        "factor's range or the prior."
                    )
        return data

    def place(self, theta: np.ndarray, run: np.ndarray) -> str:
        parameters = describe(dict(zip(self.unknown, theta, strict=True)))
        return f"at the run {describe(decode(self.factors, run))} with {parameters}"

    @property
    def example(self) -> tuple[np.ndarray, np.ndarray]:
        return np.ones((1, len(self.unknown))), np.zeros((1, len(self.factors)))

    @cached_property
    def varies(self) -> Observation:
        """For each field of each response, whether the parameters enter it."""
        return dependence(self.predict, self.example, 0)


_predict = jax.jit(lambda model, theta, runs: model.predict(theta, runs))
