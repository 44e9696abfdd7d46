"""Systems of equations as the solver sees them. Every array ends in an axis of draws."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from lindley.numerics.arrays import Array


class System(Protocol):
    """Equations that are smooth between some breaks. u holds the parameters and the factors."""

    def initial(self, u: Array) -> Array: ...

    def rate(self, t: Array, y: Array, u: Array) -> Array: ...

    def breaks(self, u: Array) -> Array: ...

    def jump(self, at: Array, t: Array, y: Array, u: Array) -> Array:
        """The state after the time t. `at` says which of the breaks fall there."""


def beside(t: Array, side: int) -> Array:
    """Just before or after a break, by more than the rounding of its time."""
    return t + side * (1e-14 * abs(t) + 1e-200)


@dataclass(frozen=True)
class Sensitivities:
    """A system's state y, followed by its derivatives s along some directions d of u.

    They obey the forward sensitivity equations s' = f_y s + f_u d. They are states too, so the
    solver controls their error even where the system is at rest.
    """

    base: System
    directions: Array

    def _along(self, function: Any, u: Array, y: Array = None) -> Array:
        def push(slope: Array, direction: Array) -> tuple[Array, Array]:
            state = None if y is None else y[0]
            return jax.jvp(function, (state, u), (slope, direction[:, None] + 0 * u))

        slopes = None if y is None else y[1:]
        value, slopes = jax.vmap(push, out_axes=(None, 0))(slopes, self.directions)
        return jnp.concatenate([value[None], slopes])

    def initial(self, u: Array) -> Array:
        return self._along(lambda _, u: self.base.initial(u), u)

    def rate(self, t: Array, y: Array, u: Array) -> Array:
        return self._along(partial(self.base.rate, t), u, y)

    def breaks(self, u: Array) -> Array:
        return self.base.breaks(u)

    def jump(self, at: Array, t: Array, y: Array, u: Array) -> Array:
        # A break at tau(u) adds (rate before - rate after) d tau to the sensitivities.
        index = jnp.arange(len(at))[:, None]
        last = index == jnp.where(at, index, -1).max(axis=0)
        delays = self._along(lambda _, u: jnp.where(last, self.base.breaks(u), 0).sum(0), u)[1:]

        def drift(side: int, y: Array) -> Array:
            rate = jnp.nan_to_num(self.base.rate(beside(t, side), y[0], u))
            return y.at[1:].add(-side * delays.reshape(-1, *[1] * (y.ndim - 2), len(t)) * rate)

        return drift(1, self._along(partial(self.base.jump, at, t), u, drift(-1, y)))


@dataclass(frozen=True)
class NonNegative:
    """A state that has decayed may come out just below zero, where a power of it would fail."""

    base: System
    noise: Array

    def __getattr__(self, name: str) -> Any:
        return getattr(self.base, name)

    def clamped(self, y: Array) -> Array:
        return jnp.where((y <= 0) & (y > -self.noise[:, None]), 1e-100, y)

    def rate(self, t: Array, y: Array, u: Array) -> Array:
        # Its derivatives rest with it, or they alone would keep an explicit solver's steps short.
        still = jax.lax.stop_gradient(y)
        clamped = self.clamped(still)
        return self.base.rate(t, clamped + (y - still) * ((still == 0) | (still == clamped)), u)
