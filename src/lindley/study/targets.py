"""What is to be learned: parameters, or functions of them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lindley.errors import InputError
from lindley.study.arrays import Array, library
from lindley.study.factors import describe
from lindley.study.formula import Formula, Scope
from lindley.study.model import Model, by_name


class Targets:
    """Maps theta (draws, p) to the targets (draws, r). Equal ones share compiled code."""

    def __init__(self, given: Any, model: Model) -> None:
        if not isinstance(given, Mapping):
            items = [given] if isinstance(given, str) or callable(given) else given
            given = {
                item if isinstance(item, str) else f"target {i + 1}": item
                for i, item in enumerate(items)
            }
        self.model, self.names = model, tuple(given)
        self.functions = [self._function(name, item) for name, item in given.items()]
        plain = all(isinstance(item, str) for item in given.values())
        self.key = (model, tuple(given.values()) if plain else np.random.default_rng().bytes(16))
        # Their places in theta, if the targets are all parameters themselves.
        direct = plain and all(item in model.unknown for item in given.values())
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
        needed = set(formula.names)
        for quantity in reversed(model.quantities):
            if quantity in needed:
                needed |= model.quantities[quantity].names
        for other in sorted(needed - parameters - {*model.quantities, *Scope({})}):
            raise formula.error(
                f"depends on {other}, which changes from run to run. Write the target with a "
                "number in its place."
            )
        if not needed & set(model.unknown):
            raise formula.error("is already known. Name something that has a prior.")

        def evaluate(names: dict[str, Any]) -> Array:
            scope = Scope(names)
            for quantity, definition in model.quantities.items():
                if quantity in needed:
                    scope[quantity] = definition.evaluate(scope)
            return formula.evaluate(scope)

        return evaluate

    def _one(self, theta: Iterable[Array]) -> Array:
        names = self.model.known | dict(zip(self.model.unknown, theta, strict=True))
        values = [1.0 * function(names) for function in self.functions]
        return library(*values).stack(values, axis=-1)

    def trace(self, theta: Array) -> Array:
        """Traceable, and unchecked."""
        return jax.vmap(self._one)(theta)

    def compute(self, theta: np.ndarray) -> np.ndarray:
        """In NumPy, unchecked."""
        return np.asarray(self._one(theta.T) if self.plain else _values(self, theta))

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


_values = jax.jit(Targets.trace, static_argnums=0)
_slopes = jax.jit(
    lambda targets, theta: jax.vmap(jax.jacfwd(targets._one))(jnp.asarray(theta)), static_argnums=0
)
