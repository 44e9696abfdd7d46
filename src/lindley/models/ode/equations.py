"""The user's equations, checked, as functions of one vector u: the parameters, then the factors."""

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import MISSING, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lindley.errors import InputError, suggest
from lindley.factors import is_number, names_of
from lindley.formulas.formula import Formula, Scope
from lindley.formulas.functions import asked_for, by_name
from lindley.formulas.quantities import Needed
from lindley.models.explicit import ExplicitModel
from lindley.models.model import Model
from lindley.models.ode.events import Events
from lindley.models.ode.statement import Dose, Ode, State
from lindley.numerics.arrays import Array
from lindley.numerics.tracing import Pytree, Traced

MAX_STATES, MAX_DOSES = 200, 1000


def as_part(kind: type, given: Any, label: str) -> Any:
    """One of the statement's classes, or a dict with the same keys."""
    keys = [field.name for field in fields(kind)]
    if isinstance(given, kind):
        return given
    if not isinstance(given, Mapping):
        raise InputError(f"{label} must be ly.{kind.__name__}(...), with {', '.join(keys)}.")
    for key in sorted(set(given) - set(keys)):
        raise InputError(f"{label} has the unknown key '{key}'. {suggest(str(key), keys)}")
    for field in fields(kind):
        if field.default is MISSING and field.name not in given:
            raise InputError(f"{label} has no '{field.name}'. Add it.")
    return kind(**given)


def checked(given: Any, factors: Mapping[str, Any], taken: set[str]) -> Ode:
    ode = as_part(Ode, given, "The ode")
    if ode.time not in factors:
        raise InputError(f"The time '{ode.time}' is not a factor. {suggest(ode.time, factors)}")
    if names_of(factors[ode.time]) or factors[ode.time].low < 0:
        raise InputError(f"Solves start at 0, so the time {ode.time} must be a number, 0 or more.")
    if not isinstance(ode.states, Mapping) or not 0 < len(ode.states) <= MAX_STATES:
        raise InputError(f"An ode needs from 1 to {MAX_STATES} states, by name.")
    for name in ode.states:
        if name in taken or not str(name).isidentifier():
            raise InputError(f"A state cannot be called '{name}': choose a name of its own.")
    states = {name: as_part(State, one, f"State {name}") for name, one in ode.states.items()}
    listed = ode.doses if isinstance(ode.doses, list | tuple) else [ode.doses]
    doses = [as_part(Dose, dose, "A dose") for dose in listed]
    for dose in doses:
        if dose.state not in states:
            raise InputError(f"A dose goes to '{dose.state}'. {suggest(dose.state, states)}")
        if isinstance(dose.times, str) or not np.iterable(dose.times) or not list(dose.times):
            raise InputError("The times of a dose are a list, as in times = [0, 12, 24].")
    if sum(len(dose.times) for dose in doses) > MAX_DOSES:
        raise InputError(f"An ode can have {MAX_DOSES:,} doses at most. Use a steady rate instead.")
    return Ode(ode.time, states, doses)


class Expression:
    """A number, formula or function. `names` are all that it uses, through quantities too."""

    def __init__(self, given: Any, label: str, model: Model, states: Iterable[str]) -> None:
        defined = {*model.factors, *model.unknown, *model.known, *model.quantities, *states}
        self.label = label
        self.formulas: list[Formula] = []
        self.function: Callable[[Scope], Any]
        if callable(given):
            self.function = by_name(given, defined, label)
            self.names = set(asked_for(given, defined, label))
        else:
            formula = given if isinstance(given, Formula) else Formula(str(given), label)
            formula.require(defined)
            self.function, self.names = formula.evaluate, set(formula.names)
            self.formulas.append(formula)
        self.direct, needed = self.names, Needed(model.quantities, self.names)
        self.names = needed.names
        self.formulas += [formula for _, formula, _ in needed.steps]

    def __call__(self, scope: Scope) -> Array:
        try:
            value = self.function(scope)
        except jax.errors.JAXTypeError:
            raise InputError(
                f"{self.label} must use jax.numpy, and jnp.where in place of `if`. Or solve the "
                "equations yourself, inside a model function."
            ) from None
        if not hasattr(value, "__float__") or np.ndim(value):
            raise InputError(f"{self.label} must be one number.")
        return value


class _Dosing(NamedTuple):
    into: Array  # 1 for the state that receives the dose, and 0 for the others
    sizes: Traced  # the amount, and any duration
    fixed_times: Array
    other_times: Traced


class Equations(Pytree):
    """A `System`. The observer, which is the model of the responses, holds the named quantities."""

    dynamic = ("rates", "initials", "doses", "events")

    def __init__(self, ode: Ode, observer: ExplicitModel) -> None:
        self.observer, self.time, self.states = observer, ode.time, tuple(ode.states)
        self.moving = {ode.time, *ode.states}
        self.names: set[str] = set()  # all that the equations use
        states = ode.states.items()
        rates = [self._expression(one.rate, f"Rate of {name}") for name, one in states]
        initials = [self._fixed(one.initial, f"Initial {name}") for name, one in states]
        self.doses = [self._dose(dose) for dose in ode.doses]
        self._refuse_unknown_jumps(rates)
        self.initials, self.rates = self._traced(initials), self._traced(rates, moving=True)

    @cached_property
    def events(self) -> Events:
        return Events(self.rates, len(self.states))

    def __getstate__(self) -> dict[str, Any]:
        """A traced program cannot be pickled, and is soon traced again."""
        return {name: value for name, value in vars(self).items() if name != "events"}

    def _expression(self, given: Any, label: str) -> Expression:
        return Expression(given, label, self.observer, self.states)

    def _traced(self, terms: list[Expression], moving: bool = False) -> Traced:
        """The terms in one solve: functions of u or, if `moving`, of the time, the states and u."""
        self.names.update(*(term.names for term in terms))
        observer, first = self.observer, (self.time, *self.states) if moving else ()
        needed = Needed(observer.quantities, (name for term in terms for name in term.direct))
        split = len(first) + len(observer.unknown)

        def evaluate(*values: Array) -> list[Array]:
            names = observer.names([*values[split:], *values[len(first) : split]])
            scope = needed.scope(names | dict(zip(first, values, strict=False)))
            return [term(scope) for term in terms]

        return Traced(evaluate, split + len(observer.factors))

    def _fixed(self, given: Any, label: str) -> Expression:
        term = self._expression(given, label)
        for name in sorted(term.names & self.moving):
            raise InputError(f"{label} cannot depend on {name}. Use parameters and other factors.")
        return term

    def _dose(self, dose: Dose) -> _Dosing:
        label = f"dose to {dose.state}"
        sizes = [self._fixed(dose.amount, f"The amount of the {label}")]
        if is_number(dose.duration) and dose.duration <= 0:
            raise InputError(f"The duration of the {label} must be positive. Or leave it out.")
        if dose.duration is not None:
            sizes.append(self._fixed(dose.duration, f"The duration of the {label}"))
        numbers = [float(time) for time in dose.times if is_number(time)]
        if min(numbers, default=0) < 0:
            raise InputError(f"Solves start at 0, so no {label} can come before. Shift the times.")
        others = [self._fixed(t, f"A time of the {label}") for t in dose.times if not is_number(t)]
        into = np.eye(len(self.states))[self.states.index(dose.state)]
        return _Dosing(into, self._traced(sizes), np.array(numbers), self._traced(others))

    def _refuse_unknown_jumps(self, rates: list[Expression]) -> None:
        """The derivatives of the states need those of the time of each jump."""
        for formula in {f for rate in rates for f in rate.formulas}:
            for node in ast.walk(formula.tree):
                if isinstance(node, ast.Compare):
                    tested = list(pairwise([node.left, *node.comparators]))
                elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("floor", "ceil"):
                    tested = [(node, node)]
                else:
                    continue
                for pair in tested:
                    parts = [Formula(ast.unparse(side), formula.label) for side in pair]
                    sides = [self._expression(part, formula.label) for part in parts]
                    still = [side for side in sides if not side.names & self.moving]
                    if len(still) + (self.time in [part.text for part in parts]) < 2:
                        raise formula.error(
                            "jumps at a time that cannot be known before solving. Compare the time "
                            f"itself, as in {self.time} > lag; or use min, max, logistic or doses."
                        )

    def _schedule(self, u: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each dose: what it adds to the states, its times, and any duration."""
        for into, sizes, fixed, others in self.doses:
            amount, *duration = _each(sizes, *u)
            fixed = jnp.broadcast_to(fixed[:, None], (len(fixed), u.shape[1]))
            times = jnp.concatenate([fixed, _each(others, *u)])
            yield into[:, None] * amount, times, next(iter(duration), None)

    def initial(self, u: Array) -> Array:
        start = _each(self.initials, *u)
        for _, times, duration in self._schedule(u):
            valid = (times >= 0).all(axis=0) & (duration is None or duration > 0)
            start = jnp.where(valid, start, jnp.nan)
        return start

    def rate(self, t: Array, y: Array, u: Array) -> Array:
        rate = _each(self.rates, t, *y, *u)
        for added, times, duration in self._schedule(u):
            if duration is not None:
                rate += added / duration * ((times <= t) & (t < times + duration)).sum(axis=0)
        return rate

    def breaks(self, u: Array) -> Array:
        """Time 0, the rates' own switches, and last the doses."""
        found = [0 * u[:1], self.events.known_times(jnp.ones((len(self.states), u.shape[1])), u)]
        for _, times, duration in self._schedule(u):
            found += [times] if duration is None else [times + duration, times]
        return jnp.concatenate(found)

    def jump(self, at: Array, t: Array, y: Array, u: Array) -> Array:
        end = len(at)
        for added, times, duration in reversed(list(self._schedule(u))):
            if duration is None:
                y += added * at[end - len(times) : end].sum(axis=0)
            end -= len(times) * (1 if duration is None else 2)
        return y


def _each(terms: Traced, *values: Array) -> Array:
    """(terms, draws)"""
    found = jax.vmap(terms)(*values)
    return jnp.stack(found) if found else jnp.zeros((0, len(values[0])))
