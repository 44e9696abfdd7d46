"""The user's equations, checked, as functions of one vector u: the parameters, then the factors."""

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, fields
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lindley.errors import InputError, suggest
from lindley.factors import is_number, names_of
from lindley.formulas.formula import Formula, Scope
from lindley.formulas.functions import asked_for, by_name
from lindley.formulas.quantities import Needed
from lindley.models.model import Model
from lindley.models.ode.events import Events
from lindley.models.ode.statement import Dose, Ode, State
from lindley.numerics.arrays import Array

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

    def __init__(self, given: Any, label: str, model: Model) -> None:
        defined = {*model.factors, *model.unknown, *model.known, *model.quantities}
        self.label, self.plain = label, not callable(given)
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


class Equations:
    """A `System`. The observer holds the named quantities, and has the states among its knowns."""

    def __init__(self, ode: Ode, observer: Model) -> None:
        self.observer, self.time, self.states = observer, ode.time, tuple(ode.states)
        self.moving = {ode.time, *ode.states}
        states = ode.states.items()
        self.rates = [Expression(one.rate, f"Rate of {name}", observer) for name, one in states]
        self.initials = [self._fixed(one.initial, f"Initial {name}") for name, one in states]
        self.doses = [self._dose(dose) for dose in ode.doses]
        self._refuse_unknown_jumps()
        terms = [*self.rates, *self.initials]
        terms += [t for _, sizes, _, times in self.doses for t in (*sizes, *times)]
        self.names = set().union(*(term.names for term in terms))
        plain = all(term.plain for term in terms)
        self.key = (observer.key, repr(ode) if plain else np.random.default_rng().bytes(16))
        self.size = len(self.events.program.steps)

    @cached_property
    def events(self) -> Events:
        u = np.ones(len(self.observer.unknown) + len(self.observer.factors))
        return Events(partial(self._one, self.rates), 0.0, np.ones(len(self.states)), u)

    def __getstate__(self) -> dict[str, Any]:
        """A traced program cannot be pickled, and is soon traced again."""
        return {name: value for name, value in vars(self).items() if name != "events"}

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Equations) and self.key == other.key

    def _fixed(self, given: Any, label: str) -> Expression:
        term = Expression(given, label, self.observer)
        for name in sorted(term.names & self.moving):
            raise InputError(f"{label} cannot depend on {name}. Use parameters and other factors.")
        return term

    def _dose(self, dose: Dose) -> tuple[int, list[Expression], list[float], list[Expression]]:
        """The state; the amount and any duration; times that are numbers; and the other times."""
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
        return self.states.index(dose.state), sizes, numbers, others

    def _refuse_unknown_jumps(self) -> None:
        """The derivatives of the states need those of the time of each jump."""
        for formula in {f for rate in self.rates for f in rate.formulas}:
            for node in ast.walk(formula.tree):
                if isinstance(node, ast.Compare):
                    tested = list(pairwise([node.left, *node.comparators]))
                elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("floor", "ceil"):
                    tested = [(node, node)]
                else:
                    continue
                for pair in tested:
                    parts = [Formula(ast.unparse(side), formula.label) for side in pair]
                    sides = [Expression(part, formula.label, self.observer) for part in parts]
                    still = [side for side in sides if not side.names & self.moving]
                    if len(still) + (self.time in [part.text for part in parts]) < 2:
                        raise formula.error(
                            "jumps at a time that cannot be known before solving. Compare the time "
                            f"itself, as in {self.time} > lag; or use min, max, logistic or doses."
                        )

    def _one(self, terms: list[Expression], t: Array, y: Array, u: Array) -> list[Array]:
        """The terms in one solve."""
        size = len(self.observer.unknown)
        moving = {self.time: t, **dict(zip(self.states, y, strict=True))}
        needed = Needed(self.observer.quantities, (name for term in terms for name in term.direct))
        scope = needed.scope(self.observer.names(u[:size], u[size:]) | moving)
        return [jnp.asarray(term(scope), float) for term in terms]

    def _each(self, terms: list[Expression], u: Array, t: Array = None, y: Array = None) -> Array:
        """(terms, draws). Those that cannot depend on the time or the states need neither."""
        if not terms:
            return u[:0]
        t, y = (u[0], [u[0]] * len(self.states)) if t is None else (t, y)
        return jnp.stack(jax.vmap(partial(self._one, terms))(t, tuple(y), tuple(u)))

    def _schedule(self, u: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each dose: what it adds to the states, its times, and any duration."""
        for state, sizes, numbers, others in self.doses:
            amount, *duration = self._each(sizes, u)
            fixed = jnp.broadcast_to(np.array(numbers)[:, None], (len(numbers), u.shape[1]))
            added = np.eye(len(self.states))[:, state, None] * amount
            yield added, jnp.concatenate([fixed, self._each(others, u)]), next(iter(duration), None)

    def initial(self, u: Array) -> Array:
        start = self._each(self.initials, u)
        for _, times, duration in self._schedule(u):
            valid = (times >= 0).all(axis=0) & (duration is None or duration > 0)
            start = jnp.where(valid, start, jnp.nan)
        return start

    def rate(self, t: Array, y: Array, u: Array) -> Array:
        rate = self._each(self.rates, u, t, y)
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
