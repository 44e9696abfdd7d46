"""Models that are plain arithmetic: formulas, and functions that JAX can trace."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lindley.control import Control
from lindley.effort.models import formula_cost
from lindley.errors import InputError
from lindley.factors import Category, Factor, Range, settings
from lindley.formulas.formula import FUNCTIONS, Formula
from lindley.formulas.functions import asked_for, by_name
from lindley.formulas.quantities import MAX_QUANTITIES, Needed
from lindley.models.families import FAMILIES, Family, Normal
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array, in_tiles, library, to_numpy
from lindley.numerics.derivatives import safeguarded
from lindley.numerics.tracing import Traced

# The only shapes (draws, runs) for which predictions are compiled.
_TALL, _USUAL, _WIDE = (4096, 1), (512, 16), (8, 1024)
_MANY_TERMS = 16  # from which compiled code beats NumPy's one pass over memory for each term


class ExplicitModel(Model):
    """Subclasses give `run`.

    Beside an ODE, it also reads some `states`. Its methods then take their values, each (draws, n),
    and `slopes` appends the derivatives by them to those by theta.
    """

    dynamic = ("traced",)
    states: tuple[str, ...] = ()

    def run(self, names: dict[str, Any]) -> Observation:
        """The responses of one run, given the parameters and factors by name."""
        raise NotImplementedError

    def names(self, values: Sequence[Array]) -> dict[str, Any]:
        """From the factors, then the parameters, then any states."""
        x, rest = values[: len(self.factors)], values[len(self.factors) :]
        named = dict(zip((*self.unknown, *self.states), rest, strict=False))
        return self.known | named | settings(self.factors, x)

    @cached_property
    def traced(self) -> Traced:
        return Traced(self._one, len(self.factors) + len(self.unknown) + len(self.states))

    def _one(self, *values: Array) -> Observation:
        return self.run(self.names(values))

    @property
    def form(self) -> Hashable:
        return len(self.factors), len(self.unknown)

    @cached_property
    def varies(self) -> Observation:
        return self.traced.program.depends_on(range(len(self.factors), self.traced.count))

    @cached_property
    def has_steps(self) -> bool:
        continuous = [isinstance(factor, Range) for factor in self.factors.values()]
        return self.traced.program.has_steps(np.flatnonzero(continuous).tolist())

    def predict(self, theta: Array, runs: Array, *states: Array) -> Observation:
        one = safeguarded(self.traced)
        return _at_all_pairs(lambda x, inputs: one(*x, *inputs), theta, runs, states, axis=0)

    def slopes(self, theta: Array, runs: Array, *states: Array) -> tuple[Observation, Observation]:
        """In reverse mode: one pass for each field that varies, however many the parameters."""
        one = safeguarded(self.traced)
        varying, tree = jax.tree.flatten(self.varies)

        def with_slopes(x: tuple[Array, ...], inputs: tuple[Array, ...]) -> Any:
            data, pull_back = jax.vjp(partial(one, *x), *inputs)
            rows = [
                pull_back(jax.tree.unflatten(tree, unit)) if varies else [0.0] * len(inputs)
                for unit, varies in zip(np.eye(len(varying)), varying, strict=True)
            ]
            return data, jax.tree.unflatten(tree, map(jnp.array, rows))

        return _at_all_pairs(with_slopes, theta, runs, states, axis=(0, 1))

    def compute(self, theta: np.ndarray, runs: np.ndarray, *states: np.ndarray) -> Observation:
        if states:
            return to_numpy(_predict(self, theta, runs, *states))
        wide = len(theta) <= 2 * _WIDE[0] and len(runs) > _WIDE[1] // 8
        shape = _WIDE if wide else _TALL if len(runs) == 1 else _USUAL
        return in_tiles(partial(_predict, self), theta, runs, shape)

    def prepare(self, theta: np.ndarray, run: np.ndarray) -> None:
        for draws, runs in (_TALL, _USUAL, _WIDE):
            self.compute(np.tile(theta, (min(draws, 32), 1)), np.tile(run, (runs, 1)))


_predict = jax.jit(ExplicitModel.predict)


def _at_all_pairs(
    function: Callable[..., Any], theta: Array, runs: Array, states: Sequence[Array], axis: Any
) -> Any:
    """function(factors, parameters and states) of scalars, with axes (draws, runs) at `axis`."""
    inner_axes = (0, (None,) * theta.shape[1] + (0,) * len(states))
    over_runs = jax.vmap(function, inner_axes, axis)
    over_draws = jax.vmap(over_runs, (None, 0), axis, axis_size=len(theta))
    return over_draws(tuple(runs.T), (*theta.T, *states))


class FormulaModel(ExplicitModel):
    def __init__(
        self,
        factors: Mapping[str, Factor],
        unknown: Iterable[str],
        known: Mapping[str, float],
        quantities: Mapping[str, Any],
        responses: Mapping[str, str],
        states: Iterable[str] = (),
    ) -> None:
        super().__init__(factors, unknown, known)
        if len(quantities) > MAX_QUANTITIES:
            raise InputError(
                f"[model] can have {MAX_QUANTITIES:,} quantities at most, not {len(quantities):,}. "
                "Write a recursion in Python, as a function."
            )
        defined = {*self.factors, *self.unknown, *self.known, *states}
        for name, text in quantities.items():
            if name in defined:
                raise InputError(f"'{name}' is defined twice. Rename the one in [model].")
            self.quantities[name] = Formula(str(text), f"Quantity {name}")
            self.quantities[name].require(defined)
            defined.add(name)
        self.responses = tuple(responses)
        self.formulas = [
            Formula(str(text), f"Response {name}", {**FUNCTIONS, **FAMILIES})
            for name, text in responses.items()
        ]
        for formula in self.formulas:
            formula.require(defined)
        self.needed = Needed(self.quantities, (name for f in self.formulas for name in f.names))
        self.reads, self.cost = self.needed.names, formula_cost(len(self.needed.steps))
        self.states = tuple(name for name in states if name in self.reads)
        self.key = repr((self.factors, self.unknown, self.known, quantities, responses))

    @property
    def polynomial(self) -> bool:
        normal = all(type(family) is Normal for family in self.varies)
        return normal and self.traced.program.is_polynomial

    def run(self, names: dict[str, Any]) -> Observation:
        scope = self.needed.scope(names)
        data = Observation(formula.evaluate(scope) for formula in self.formulas)
        for formula, family in zip(self.formulas, data, strict=True):
            if not isinstance(family, Family):
                raise formula.error('is not a distribution. Write, say, "normal(mean, 0.1)".')
            if any(isinstance(a, str | tuple | Category | Family) for a in family.arrays):
                raise formula.error(
                    'needs numbers for arguments. Use a categorical factor as (site == "arm").'
                )
        return data

    def compute(self, theta: np.ndarray, runs: np.ndarray, *states: np.ndarray) -> Observation:
        """Formulas are interpreted in NumPy where that is quick, which saves compiling."""
        if len(self.unknown) >= _MANY_TERMS and len(theta) > _USUAL[0] / 2 and not states:
            return super().compute(theta, runs)
        Control.current().check()
        data = self._one(*runs.T, *theta.T[..., None], *states)
        return jax.tree.map(partial(np.broadcast_to, shape=(len(theta), len(runs))), data)


def as_responses(returned: Any) -> dict[str, Family]:
    """A function may return one distribution, several, or a dict of them by name."""
    if isinstance(returned, tuple | list):
        returned = {f"y{i + 1}": family for i, family in enumerate(returned)}
    named = dict(returned) if isinstance(returned, Mapping) else {"y": returned}
    if not named or not all(isinstance(family, Family) for family in named.values()):
        raise InputError(
            "The model must return a distribution, such as ly.Normal(mean, 0.1), or a dict of them."
        )
    if any(library(a).size(a) != 1 for family in named.values() for a in family.arrays):
        raise InputError(
            "The model is called for one run, and each distribution takes single numbers. "
            "For several responses, return a dict of distributions."
        )
    return named


class FunctionModel(ExplicitModel):
    def __init__(
        self,
        factors: Mapping[str, Factor],
        unknown: Iterable[str],
        known: Mapping[str, float],
        function: Callable[..., Any],
        states: Iterable[str] = (),
    ) -> None:
        """Raises whatever the function raises when JAX traces and differentiates it."""
        super().__init__(factors, unknown, known)
        self.reads = set(asked_for(function, [*factors, *unknown, *known, *states], "The model"))
        self.states = tuple(name for name in states if name in self.reads)
        self.function = by_name(function, self.reads, "The model")
        one = safeguarded(self.traced)
        # A callback or an open-ended loop can be traced, but has no gradient.
        gradient = jax.grad(lambda values: sum(jax.tree.leaves(one(*values))))
        jax.eval_shape(gradient, list(np.ones(self.traced.count)))

    def run(self, names: dict[str, Any]) -> Observation:
        named = as_responses(self.function(names))
        self.responses = tuple(named)  # only a call shows what they are
        return Observation(named.values())
