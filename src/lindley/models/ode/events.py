"""The moments that a solver must not step over, read from the program of the rates.

An adaptive solver sees a rate only at a few times in each step, and from a state at rest its steps
grow without limit. But a brief input is built from slow parts: exp(-((t - 12) / w)^2) is narrow
only where t - 12 changes sign. So each difference that enters a non-linear function is a switching
function, and steps end at its zeros. They also end at each quarter turn of a sine of the time.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lindley.numerics.arrays import Array
from lindley.numerics.programs import Form, Program, Step
from lindley.numerics.tracing import Pytree, Traced

_DIFFERENCES = {"sub", "lt", "le", "gt", "ge", "max", "min"}
_PERIODS = {"sin": math.pi / 2, "cos": math.pi / 2, "tan": math.pi / 2, "floor": 1, "ceil": 1}
# A value that only passes through these makes no narrow feature.
_GENTLE = {
    "add", "sub", "neg", "mul", "div", "convert_element_type", "broadcast_in_dim", "concatenate",
    "reshape", "squeeze", "stack", "copy", "select_n",
}  # fmt: skip
_NEAR = 1e-6  # of the size of its terms: a switching function this small is at its zero


class _Switch(NamedTuple):
    step: Step
    period: float = 0.0  # it switches at each multiple of this, rather than at zero


class Events(Pytree):
    """Of the rates of one solve. Methods take t, y and u of many solves, on the last axis."""

    dynamic = ("numbers",)

    def __init__(self, rates: Traced, size: int) -> None:
        """`size` is the number of states."""
        self.numbers = rates.numbers
        example = np.float64(0), np.ones(size), np.ones(rates.count - size - 1), rates.numbers
        self.program = program = Program(
            lambda t, y, u, numbers: rates.with_numbers(numbers, t, *y, *u), *example
        )
        in_time, in_states = program.forms(0), program.forms(1)
        steps = program.needed_for(program.outputs)
        nonlinear = [name for step in steps if step.name not in _GENTLE for name in step.outputs]
        self.timed = any(in_time[name] for name in program.outputs)
        self.affine: list[_Switch] = []  # in the time alone, so that their zeros are known
        self.others: list[_Switch] = []
        for step in program.needed_for(nonlinear):
            time = max((in_time[name] for name in step.inputs), default=Form.CONSTANT)
            states = any(in_states[name] for name in step.inputs)
            if step.name in _DIFFERENCES | {"add"} and (time or states):
                known = time == Form.AFFINE and not states
                (self.affine if known else self.others).append(_Switch(step))
            elif step.name in (*_PERIODS, "rem") and time and not states:
                self.others.append(_Switch(step, _PERIODS.get(step.name, 1)))

    def _values(self, switches: list[_Switch], *at: Array) -> tuple[Array, Array, Array]:
        """Each function, the size of its terms, and 1 if it is counted in periods."""

        def one(*at: Array) -> tuple[Array, ...]:
            ends = [name for switch in switches for name in switch.step.inputs]
            terms, rows = iter(self.program.evaluate(ends, *at, self.numbers)), []
            for step, period in switches:
                a, b = next(terms), next(terms) if len(step.inputs) > 1 else 1.0
                value = a / b / period if period else a + b if step.name == "add" else a - b
                row = value, 1.0 if period else abs(a) + abs(b), float(period > 0)
                rows.append(jnp.stack([jnp.ravel(x) for x in jnp.broadcast_arrays(*row)]))
            return tuple(jnp.concatenate(rows, axis=1))

        return jax.vmap(one, -1, -1)(*at)  # type: ignore[return-value]

    def known_times(self, y: Array, u: Array) -> Array:
        """The zeros of the affine functions, and -1 for one that is flat."""
        if not self.affine:
            return jnp.zeros((0, u.shape[-1]))
        start, slope = jax.jvp(
            lambda t: self._values(self.affine, t, y, u)[0],
            (np.zeros(u.shape[-1]),),
            (np.ones(u.shape[-1]),),
        )
        return jnp.where(slope == 0, -1, -start / jnp.where(slope == 0, 1, slope))

    def first_passed(self, before: tuple[Array, ...], after: tuple[Array, ...]) -> Array:
        """The fraction of a step at which it passed a switch, by the secant; or else 1."""
        if not self.others:
            return jnp.ones(before[0].shape)
        start, size, periodic = self._values(self.others, *before)
        end, near = self._values(self.others, *after)[0], _NEAR * size
        following = jnp.where(end > start, jnp.floor(start + near) + 1, jnp.ceil(start - near) - 1)
        start, end = start - periodic * following, end - periodic * following
        passed = (start * end < 0) & (jnp.minimum(abs(start), abs(end)) > near)
        return jnp.where(passed, start / (start - end), 1).min(axis=0)
