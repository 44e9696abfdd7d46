"""Which outputs of a function an argument can reach, read from its traced program."""

from collections.abc import Callable, Sequence
from typing import Any

import jax


def dependence(function: Callable[..., Any], arguments: Sequence[Any], position: int) -> Any:
    """A bool for each output, in the outputs' structure. False is certain; True is cautious."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    reached = _reach(program.jaxpr, [i == position for i in range(len(arguments))])
    return jax.tree.unflatten(jax.tree.structure(shapes), reached)


def _reach(program: Any, sources: list[bool]) -> list[bool]:
    reached = {id(name) for name, source in zip(program.invars, sources, strict=True) if source}
    for step in program.eqns:
        inputs = [id(name) in reached for name in step.invars]
        if step.primitive.name == "jit":
            outputs = _reach(step.params["jaxpr"].jaxpr, inputs)
        else:
            outputs = [any(inputs)] * len(step.outvars)
        reached |= {id(name) for name, hit in zip(step.outvars, outputs, strict=True) if hit}
    return [id(name) in reached for name in program.outvars]
