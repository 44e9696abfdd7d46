"""Models that are plain arithmetic: formulas, and functions that JAX can trace."""

import ast
import copy
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, partial
from typing import Any, Self

import jax
import numpy as np

from lindley.control import Control
from lindley.errors import InputError
from lindley.factors import Category, names_of
from lindley.formulas.formula import FUNCTIONS, Formula
from lindley.formulas.functions import asked_for, by_name
from lindley.formulas.quantities import MAX_QUANTITIES, Needed
from lindley.models.families import FAMILIES, Family, Normal
from lindley.models.model import USUAL_TILE, Model
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array, library

_QUANTITY_SECONDS = 2e-9  # for one draw at one run
_MANY_TERMS = 16


class FormulaModel(Model):
    _original: "FormulaModel"  # of a copy with other numbers

    def define(self, quantities: Mapping[str, Any], responses: Mapping[str, str]) -> "FormulaModel":
        if len(quantities) > MAX_QUANTITIES:
            raise InputError(
                f"[model] can have {MAX_QUANTITIES:,} quantities at most, not {len(quantities):,}. "
                "Write a recursion in Python, as a function."
            )
        defined = {*self.factors, *self.unknown, *self.known}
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
        self.reads = self.needed.names
        self.cost = max(self.cost, _QUANTITY_SECONDS * len(self.needed.steps))
        self.key = repr((self.factors, self.unknown, self.known, quantities, responses))
        self._gather_numbers([*(formula for _, formula, _ in self.needed.steps), *self.formulas])
        return self

    def _gather_numbers(self, formulas: list[Formula]) -> None:
        """Known values and the numbers in formulas. Exponents stay in the code: see `_power`."""
        powers = [node for formula in formulas for node in formula.in_exponents()]
        fixed = Needed(self.quantities, (n.id for n in powers if isinstance(n, ast.Name))).names
        self._variable = [name for name in self.known if name in self.reads and name not in fixed]
        values, texts = [self.known[name] for name in self._variable], []
        for formula in formulas:
            texts.append(formula.with_slots(values))
        self._numbers, self._traced = np.array(values, float), False
        form = (
            tuple((name, names_of(factor)) for name, factor in self.factors.items()),
            tuple((name, value) for name, value in self.known.items() if name in fixed),
            (self.unknown, tuple(self._variable), tuple(texts)),
            (tuple(name for name, *_ in self.needed.steps), self.responses),
        )
        self._form = repr(form)  # text is quick to hash and to compare, as each call must

    @property
    def numbers(self) -> Array:
        return self._numbers

    @property
    def form(self) -> Hashable:
        return self._form

    def with_numbers(self, numbers: Array) -> Self:
        model = copy.copy(self)
        model._numbers, model._traced = numbers, isinstance(numbers, jax.core.Tracer)
        model._original = getattr(self, "_original", self)
        return model

    # What is read from the program does not depend on the numbers, and is found once.

    @cached_property
    def varies(self) -> Observation:
        return self._original.varies if hasattr(self, "_original") else super().varies

    @cached_property
    def _safeguard(self) -> Callable[..., Any]:
        return self._original._safeguard if hasattr(self, "_original") else super()._safeguard

    @property
    def polynomial(self) -> bool:
        return all(type(family) is Normal for family in self.varies) and self._program.is_polynomial

    def run(self, names: dict[str, Any]) -> Observation:
        numbers = list(self._numbers) if self._traced else []
        scope = self.needed.scope(names | dict(zip(self._variable, numbers, strict=False)), numbers)
        data = Observation(formula.evaluate(scope) for formula in self.formulas)
        for formula, family in zip(self.formulas, data, strict=True):
            if not isinstance(family, Family):
                raise formula.error('is not a distribution. Write, say, "normal(mean, 0.1)".')
            if any(isinstance(a, str | tuple | Category | Family) for a in family.arrays):
                raise formula.error(
                    'needs numbers for arguments. Use a categorical factor as (site == "arm").'
                )
        return data

    def compute(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        # NumPy saves compiling, but makes a pass over memory for each term of a long formula.
        if len(self.unknown) >= _MANY_TERMS and len(theta) > USUAL_TILE[0] / 2:
            return super().compute(theta, runs)
        Control.current().check()
        data = self.run(self.names(theta.T[..., None], runs.T))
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


class FunctionModel(Model):
    def define(self, function: Callable[..., Any]) -> "FunctionModel":
        """Raises whatever the function raises when JAX traces and differentiates it."""
        self.reads = set(
            asked_for(function, [*self.factors, *self.unknown, *self.known], "The model")
        )
        self.function = by_name(function, self.reads, "The model")

        def total(theta: Array, runs: Array) -> Array:
            return sum(field.sum() for field in jax.tree.leaves(self.predict(theta, runs)))

        # A callback or an open-ended loop can be traced, but has no gradient.
        jax.eval_shape(jax.grad(total, (0, 1)), *self.example)
        return self

    def run(self, names: dict[str, Any]) -> Observation:
        named = as_responses(self.function(names))
        self.responses = tuple(named)
        return Observation(named.values())
