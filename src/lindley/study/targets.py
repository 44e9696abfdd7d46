"""What is to be learned: parameters, or functions of them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lindley.errors import InputError
from lindley.factors import describe
from lindley.formulas.formula import CONSTANTS, Formula
from lindley.formulas.functions import by_name
from lindley.formulas.quantities import Needed
from lindley.models.model import Model
from lindley.numerics.arrays import Array, in_chunks
from lindley.numerics.tracing import Pytree, Traced

_CHUNK = 4096  # draws: the one shape for which the values of functions are compiled


class Targets(Pytree):
    """Maps theta (draws, p) to the targets (draws, r)."""

    dynamic = ("traced",)

    def __init__(self, given: Any, model: Model, scales: Sequence[float] = ()) -> None:
        """Any `scales` multiply the targets, to weigh them against each other."""
        if not isinstance(given, Mapping):
            items = [given] if isinstance(given, str) or callable(given) else given
            given = {
                item if isinstance(item, str) else f"target {i + 1}": item
                for i, item in enumerate(items)
            }
        self.model, self.given, self.names = model, given, tuple(given)
        self.scales = tuple(scales) or (1.0,) * len(given)
        self.functions = [self._function(name, item) for name, item in given.items()]
        plain = all(isinstance(item, str) for item in given.values())
        stated = tuple(given.values()) if plain else np.random.default_rng().bytes(16)
        self.key = (model, stated, self.scales)
        # Their places in theta, if the targets are all parameters themselves.
        direct = plain and not scales and all(item in model.unknown for item in given.values())
        self.columns = [model.unknown.index(item) for item in given.values()] if direct else None
        self.plain = plain

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Targets) and self.key == other.key

    def _function(self, name: str, item: Any) -> Callable[[dict[str, Any]], Array]:
        model, parameters = self.model, {*self.model.unknown, *self.model.known}
        if callable(item):
            return by_name(item, sorted(parameters), f"The function for {name}")
        if item in model.unknown:
            return lambda names: names[item]
        formula = Formula(str(item), "Target")
        formula.require({*parameters, *model.factors, *model.quantities})
        needed = Needed(model.quantities, formula.names)
        for other in sorted(needed.names - parameters - {*model.quantities, *CONSTANTS}):
            raise formula.error(
                f"depends on {other}, which changes from run to run. Write the target with a "
                "number in its place."
            )
        if not needed.names & set(model.unknown):
            raise formula.error("is already known. Name something that has a prior.")

        return lambda names: formula.evaluate(needed.scope(names))

    def _each(self, *theta: Array) -> list[Array]:
        names = self.model.known | dict(zip(self.model.unknown, theta, strict=True))
        pairs = zip(self.scales, self.functions, strict=True)
        return [scale * function(names) for scale, function in pairs]

    @cached_property
    def traced(self) -> Traced:
        return Traced(self._each, len(self.model.unknown))

    def _one(self, theta: Array) -> Array:
        return jnp.stack(self.traced(*theta))

    def trace(self, theta: Array) -> Array:
        """Traceable, and unchecked."""
        return jax.vmap(self._one)(theta)

    def compute(self, theta: np.ndarray) -> np.ndarray:
        """In NumPy, unchecked."""
        if self.plain:
            return np.stack(self._each(*theta.T), axis=-1)
        return in_chunks(partial(_values, self), theta, _CHUNK, pad=True)

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        return self._checked(self.compute(theta), theta)

    def slopes(self, theta: np.ndarray) -> np.ndarray:
        """(draws, r, p)"""
        if self.columns is not None:
            return np.tile(np.eye(theta.shape[1])[self.columns], (len(theta), 1, 1))
        return self._checked(_slopes(self, theta), theta)

    def _checked(self, values: Array, theta: np.ndarray) -> np.ndarray:
        for i, j, *_ in np.argwhere(~np.isfinite(values))[:1]:
            at = describe(dict(zip(self.model.unknown, theta[i], strict=True)))
            raise InputError(
                f"The target {self.names[j]} is not a finite number with {at}. "
                "Change it, or narrow the prior."
            )
        return np.asarray(values)


_values = jax.jit(Targets.trace)
_slopes = jax.jit(lambda targets, theta: jax.vmap(jax.jacfwd(targets._one))(theta))
