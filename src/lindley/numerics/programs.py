"""What can be proved of a function by reading the program that JAX traces from it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import jax
from jax.extend import core


class Form(IntEnum):
    """How a value depends on an argument u. ANY is always a true, if cautious, answer."""

    CONSTANT = 0
    AFFINE = 1  # a + b'u
    EXPONENTIAL = 2  # exp(a + b'u), as a lognormal parameter is of its normal coordinate
    ANY = 3


class Step(NamedTuple):
    """One primitive operation. Values are named by numbers."""

    primitive: Any
    params: dict[str, Any]
    inputs: list[int]
    outputs: list[int]

    @property
    def name(self) -> str:
        return self.primitive.name


_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}  # and where each keeps its program
# These only move or copy the elements of their inputs.
_MOVES = {
    "broadcast_in_dim", "concatenate", "copy", "copy_p", "reshape", "slice", "split", "squeeze",
    "stack", "transpose", "unstack",
}  # fmt: skip
_SUMS = {"add", "add_any", "sub", "neg", "reduce_sum"}
_POWERS = {"integer_pow", "sqrt", "rsqrt", "square"}
_JUMPS = {"lt", "le", "gt", "ge", "floor", "ceil", "round", "sign", "rem"}
_LAPACK = {
    "cholesky", "eig", "eigh", "geqrf", "hessenberg", "lu", "qr", "schur", "svd",
    "triangular_solve", "tridiagonal",
}  # fmt: skip


class Program:
    """A function of arrays as a flat list of steps, with the calls of compiled helpers opened."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        self.structure: Any = jax.tree.structure(shapes)
        self.steps: list[Step] = []
        self.constants: dict[int, Any] = {}
        self._count = len(arguments)
        self.outputs = self._open(self.traced, list(range(len(arguments))))

    def _new(self) -> int:
        self._count += 1
        return self._count - 1

    def _constant(self, value: Any) -> int:
        self.constants[name := self._new()] = value
        return name

    def _open(self, closed: Any, inputs: list[int]) -> list[int]:
        program = closed.jaxpr
        names = dict(zip(program.invars, inputs, strict=True))
        names.update(zip(program.constvars, map(self._constant, closed.consts), strict=True))

        def name_of(atom: Any) -> int:
            return self._constant(atom.val) if isinstance(atom, core.Literal) else names[atom]

        for equation in program.eqns:
            given = list(map(name_of, equation.invars))
            if inner := _CALLS.get(equation.primitive.name):
                made = self._open(equation.params[inner], given)
            else:
                made = [self._new() for _ in equation.outvars]
                self.steps.append(Step(equation.primitive, equation.params, given, made))
            names.update(zip(equation.outvars, made, strict=True))
        return list(map(name_of, program.outvars))

    def forms(self, position: int) -> list[Form]:
        """For every value, how it depends on one argument."""
        forms = [Form.CONSTANT] * self._count
        forms[position] = Form.AFFINE
        for step in self.steps:
            form = _form(step, [forms[name] for name in step.inputs])
            for name in step.outputs:
                forms[name] = form
        return forms

    def needed_for(self, values: Sequence[int]) -> list[Step]:
        """The steps that lead to these values, in order."""
        wanted, steps = set(values), []
        for step in reversed(self.steps):
            if wanted.intersection(step.outputs):
                wanted.update(step.inputs)
                steps.append(step)
        return steps[::-1]

    def evaluate(self, values: Sequence[int], *arguments: Any) -> list[Any]:
        """Values from inside the program. Traceable."""
        known = self.constants | dict(enumerate(arguments))
        for step in self.needed_for(values):
            made = step.primitive.bind(*(known[name] for name in step.inputs), **step.params)
            made = made if step.primitive.multiple_results else [made]
            known.update(zip(step.outputs, made, strict=True))
        return [known[name] for name in values]

    @property
    def is_polynomial(self) -> bool:
        """In its arguments, and in tests of whether one equals something."""
        allowed = _MOVES | _SUMS | {"mul", "eq", "ne", "convert_element_type"}
        return all(
            step.name in allowed
            or (step.name == "integer_pow" and step.params["y"] >= 0)
            or (step.name == "div" and step.inputs[1] in self.constants)
            for step in self.steps
        )

    def reached_from(self, positions: Iterable[int]) -> set[int]:
        """The values that any of these arguments may enter."""
        reached = set(positions)
        for step in self.steps:
            if reached.intersection(step.inputs):
                reached.update(step.outputs)
        return reached

    def depends_on(self, positions: Iterable[int]) -> Any:
        """A bool for each output, in their structure. False is certain; True is cautious."""
        reached = self.reached_from(positions)
        return self.structure.unflatten([name in reached for name in self.outputs])

    def has_steps(self, positions: Iterable[int]) -> bool:
        """Whether any of these arguments is rounded, or tested for being the greater."""
        reached = self.reached_from(positions)
        return any(step.name in _JUMPS and step.outputs[0] in reached for step in self.steps)

    @cached_property
    def calls_lapack(self) -> bool:
        return not _LAPACK.isdisjoint(_primitives(self.traced.jaxpr))

    @cached_property
    def discards_branches(self) -> bool:
        """Whether it chooses between values of which one may be undefined, such as a logarithm."""
        partial = {"div", "exp", "log", "log1p", "pow", "sqrt", "rsqrt", "asin", "acos"}
        doubtful: set[int] = set()
        for step in self.steps:
            if step.name == "select_n" and doubtful.intersection(step.inputs[1:]):
                return True
            inverse = step.name == "integer_pow" and step.params["y"] < 0
            if step.name in partial or inverse or doubtful.intersection(step.inputs):
                doubtful.update(step.outputs)
        return False


def _primitives(program: Any) -> Iterator[str]:
    for equation in program.eqns:
        yield equation.primitive.name
        for given in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner := getattr(given, "jaxpr", given), "eqns"):
                yield from _primitives(inner)


def _form(step: Step, inputs: list[Form]) -> Form:
    varying = [form for form in inputs if form != Form.CONSTANT]
    if not varying:
        return Form.CONSTANT
    form, name = varying[0] if len(set(varying)) == 1 else Form.ANY, step.name
    only_first = not any(inputs[1:])
    to_float = name == "convert_element_type" and step.params["new_dtype"].kind == "f"
    if name in _MOVES or to_float or (name == "select_n" and not inputs[0]):
        return form
    if form == Form.AFFINE:
        product = name in ("mul", "dot_general") and len(varying) == 1
        if name in _SUMS or product or (name == "div" and only_first):
            return Form.AFFINE
        if name == "exp" or (name == "pow" and not inputs[0]):
            return Form.EXPONENTIAL
    if form == Form.EXPONENTIAL:
        if name in ("mul", "div") or name in _POWERS or (name == "pow" and only_first):
            return Form.EXPONENTIAL
        if name == "log":
            return Form.AFFINE
    return Form.ANY


def output_forms(function: Callable[..., Any], arguments: Sequence[Any], position: int) -> Any:
    """A `Form` for each output, in the outputs' structure."""
    program = Program(function, *arguments)
    forms = program.forms(position)
    return program.structure.unflatten([forms[name] for name in program.outputs])


def dependence(function: Callable[..., Any], arguments: Sequence[Any], position: int) -> Any:
    """Whether each output may depend on one argument."""
    return Program(function, *arguments).depends_on([position])
