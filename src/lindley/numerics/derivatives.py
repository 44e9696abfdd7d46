"""A user's function of numbers, made safe to differentiate and to vectorise."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import SymbolicZero

from lindley.numerics.arrays import Array
from lindley.numerics.tracing import Traced


@jax.custom_jvp
def power(base: Array, exponent: Array) -> Array:
    """Flat where the base is zero. One held there, as dose / ed50 is on placebo, would otherwise
    give 0 * inf for a slope.
    """
    return base**exponent


@partial(power.defjvp, symbolic_zeros=True)
def _(at: tuple[Array, Array], by: tuple[Array, Array]) -> tuple[Array, Array]:
    value, base = power(*at), at[0] + (at[0] == 0)
    change = 0 if isinstance(by[0], SymbolicZero) else value / base * at[1] * by[0]
    return value, change + (0 if isinstance(by[1], SymbolicZero) else value * jnp.log(base) * by[1])


@jax.custom_jvp
def square_root(x: Array) -> Array:
    """Likewise."""
    return jnp.sqrt(x)


square_root.defjvps(lambda by, _, x: by * (0.5 * (x != 0) * jax.lax.rsqrt(x + (x == 0))))


def safeguarded(traced: Traced) -> Callable[..., Any]:
    """The same function. For most, nothing changes.

    In reverse mode, the NaN in an unused branch of `where` spreads to the derivatives; forward mode
    discards it. A function that calls LAPACK must take its draws one by one: see `linalg`.
    """
    if traced.program.calls_lapack or traced.program.discards_branches:
        wrapped = _forward_only(traced.with_numbers, one_by_one=traced.program.calls_lapack)
        return partial(wrapped, traced.numbers)
    return traced


def _forward_only(function: Callable[..., Any], one_by_one: bool) -> Callable[..., Any]:
    """With derivatives of every order taken in forward mode, whichever mode asks for them."""

    @jax.custom_jvp
    def wrapped(*at: Array) -> Any:
        return (sequential_vmap(function) if one_by_one else function)(*at)

    def derivative(at: tuple[Array, ...], by: tuple[Array, ...]) -> tuple[Any, Any]:
        moving = tuple(i for i, step in enumerate(by) if not isinstance(step, SymbolicZero | None))
        value, jacobian = wrapped(*at), _forward_only(jax.jacfwd(function, moving), one_by_one)(*at)

        def change(_: Array, slopes: tuple[Array, ...]) -> Array:
            return sum(slope * by[i] for i, slope in zip(moving, slopes, strict=True))

        return value, jax.tree.map(change, value, jacobian)

    wrapped.defjvp(derivative, symbolic_zeros=True)
    return wrapped
