"""Numbers as arguments of compiled code, so that a study with other numbers compiles nothing."""

from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from lindley.numerics.arrays import Array, precise
from lindley.numerics.programs import Program

# Their constants stay in the code: the levels of factors, and exponents, which XLA simplifies.
_KEEP_CONSTANTS = {"eq", "ne", "pow"}
# Rules for derivatives from these folders never change. A user may have edited one of their own.
_LIBRARIES = (str(Path(jax.__file__).parent), str(Path(__file__).parent))


class Pytree:
    """An object that compiled code takes as an argument.

    The attributes named in `dynamic` are traced. Objects of equal `form` share compiled code, so
    traced code may read no other attribute that the form does not fix.
    """

    dynamic: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(
            cls,
            lambda node: ([getattr(node, name) for name in cls.dynamic], _Static(node)),
            lambda static, new: static.node.replace(**dict(zip(cls.dynamic, new, strict=True))),
        )

    @property
    def form(self) -> Hashable:
        return None

    def replace(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **changes)
        return changed


class _Static:
    def __init__(self, node: Pytree) -> None:
        self.node, self.form = node, node.form

    def __hash__(self) -> int:
        return hash(self.form)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self.form == other.form


class _Code(NamedTuple):
    program: Program
    jaxpr: core.Jaxpr  # the same, with variables for its numbers
    numbers: np.ndarray
    token: object  # shared by all programs that differ only in their numbers


class Traced(Pytree):
    """A function of `count` scalars, traced once, with the constants in it lifted out as `numbers`.

    The form is read from the program itself. So formulas and Python functions are treated alike,
    and a function that reads a global variable is never mistaken for its earlier self.
    """

    dynamic = ("numbers",)

    def __init__(self, function: Callable[..., Any], count: int) -> None:
        self.function, self.count = function, count
        self.numbers = self._code.numbers

    def __getstate__(self) -> dict[str, Any]:
        """A program cannot be pickled, and is soon traced again."""
        return {name: value for name, value in vars(self).items() if name != "_code"}

    @cached_property
    def _code(self) -> _Code:
        def scalars(*arguments: Array) -> Any:
            return jax.tree.map(_scalar, self.function(*arguments))

        with precise():
            program = Program(scalars, *[np.float64(1)] * self.count)
        jaxpr, numbers = _lift_numbers(program.traced.jaxpr)
        outline = _outline(jaxpr), _outline(program.traced.consts), program.structure
        return _Code(program, jaxpr, numbers, _token(outline))

    @property
    def form(self) -> Hashable:
        return self._code.token

    @property
    def program(self) -> Program:
        return self._code.program

    def __call__(self, *arguments: Array) -> Any:
        return self.with_numbers(self.numbers, *arguments)

    def with_numbers(self, numbers: Array, *arguments: Array) -> Any:
        closed = core.ClosedJaxpr(self._code.jaxpr, [*numbers, *self.program.traced.consts])
        outputs = core.jaxpr_as_fun(closed)(*(jnp.asarray(one, float) for one in arguments))
        return self.program.structure.unflatten(map(jnp.asarray, outputs))


def _scalar(value: Any) -> Array:
    """So that 1, 1.0 and [1.0] give the same program."""
    xp = jnp if isinstance(value, jax.core.Tracer) else np
    return xp.asarray(value, float).reshape(())


def _lift_numbers(jaxpr: core.Jaxpr) -> tuple[core.Jaxpr, np.ndarray]:
    """The program with a new variable in place of each scalar constant; and their values."""
    lifted: dict[core.Var, float] = {}

    def lift(atom: Any) -> Any:
        if atom.aval.shape or atom.aval.dtype != float or not isinstance(atom, core.Literal):
            return atom
        lifted[variable := core.Var(atom.aval)] = float(atom.val)
        return variable

    equations = [
        one
        if one.primitive.name in _KEEP_CONSTANTS
        else one.replace(invars=[*map(lift, one.invars)])
        for one in jaxpr.eqns
    ]
    outputs = [*map(lift, jaxpr.outvars)]
    jaxpr = jaxpr.replace(constvars=[*lifted, *jaxpr.constvars], eqns=equations, outvars=outputs)
    return jaxpr, np.array([*lifted.values()], float)


def _outline(part: Any) -> Hashable:
    """A program, or a part of one, as a value that is equal only for equal programs."""
    if isinstance(part, tuple | list):
        return tuple(map(_outline, part))
    if hasattr(part, "__array__") and not isinstance(part, type):
        return np.shape(part), np.asarray(part).dtype, np.asarray(part).tobytes()
    if not hasattr(part, "eqns"):
        return part if isinstance(part, Hashable) else object()
    jaxpr = getattr(part, "jaxpr", part)
    made = [variable for equation in jaxpr.eqns for variable in equation.outvars]
    index = {one: i for i, one in enumerate([*jaxpr.constvars, *jaxpr.invars, *made])}

    def atoms(some: list[Any]) -> Hashable:
        return tuple(
            _outline(np.asarray(one.val)) if isinstance(one, core.Literal) else index[one]
            for one in some
        )

    steps = ((one.primitive, atoms(one.invars), _outline(_settings(one))) for one in jaxpr.eqns)
    shapes = tuple((one.aval.shape, one.aval.dtype) for one in jaxpr.invars)
    return shapes, *steps, atoms(jaxpr.outvars), _outline(getattr(part, "consts", ()))


def _settings(equation: core.JaxprEqn) -> Any:
    """JAX wraps a rule for derivatives afresh in each trace, so a library's goes by its name."""
    if equation.primitive.name == "custom_jvp_call":
        source = (inner := equation.params["call_jaxpr"]).jaxpr.debug_info.func_src_info
        if any(f" at {folder}" in source for folder in _LIBRARIES):
            return source, inner
    return list(equation.params.items())


@lru_cache(maxsize=256)
def _token(outline: Hashable) -> object:
    """Quick to hash and to compare, as each call of compiled code must."""
    return object()
