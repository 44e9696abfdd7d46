"""Solves, and their derivatives, which are solves of larger systems."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from lindley.study.arrays import Array
from lindley.study.ode.rosenbrock import Rodas4

LANES = 64  # solves that advance together
MAX_STEPS = 50_000  # between two breaks
_TINY = 1e-200


class System(Protocol):
    """Equations that are smooth between some breaks. u holds the parameters and the factors."""

    def initial(self, u: Array) -> Array: ...
    def rate(self, t: Array, y: Array, u: Array) -> Array: ...
    def breaks(self, u: Array) -> Array: ...
    def jump(self, at: Array, t: Array, y: Array, u: Array) -> Array:
        """The state after the time t. `at` says which of the breaks fall there."""


def _beside(t: Array, side: int) -> Array:
    return t + side * (4e-16 * abs(t) + _TINY)


@dataclass(frozen=True)
class Sensitive:
    """A system's state, followed by its derivatives along some directions of u.

    They are states too, so the solver controls their error even where the system is at rest.
    """

    base: System
    directions: Array

    def _along(self, function: Any, u: Array, y: Array = None) -> Array:
        def push(slope: Array, direction: Array) -> tuple[Array, Array]:
            state = None if y is None else y[0]
            return jax.jvp(function, (state, u), (slope, direction))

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
        # A break that comes later lets the old rate act for longer, and the new one for less.
        last = len(at) - 1 - at[::-1].argmax()
        delays = self._along(lambda _, u: self.base.breaks(u)[last], u)[1:]

        def drift(side: int, y: Array) -> Array:
            rate = self.base.rate(_beside(t, side), y[0], u)
            return y.at[1:].add(-side * jnp.tensordot(delays, jnp.nan_to_num(rate), 0))

        return drift(1, self._along(partial(self.base.jump, at, t), u, drift(-1, y)))


@dataclass(frozen=True)
class Lifted:
    """A state that has decayed may come out just below zero, where a power of it would fail."""

    base: System
    noise: Array

    def __getattr__(self, name: str) -> Any:
        return getattr(self.base, name)

    def rate(self, t: Array, y: Array, u: Array) -> Array:
        lift = jnp.where((y <= 0) & (y > -self.noise), 1e-100 - y, 0)
        exact = jax.lax.stop_gradient(jnp.where(lift > 0, 1e-100, y))
        return self.base.rate(t, exact + (y - jax.lax.stop_gradient(y)), u)


class Tolerance(NamedTuple):
    relative: Array
    floor: Array  # the absolute tolerance, as a fraction of `scale`
    scale: Array  # the typical size of each state

    @property
    def noise(self) -> Array:
        return 100 * self.floor * self.scale


@dataclass(frozen=True)
class Solver:
    equations: System
    time: int  # the column of the runs
    drivers: tuple[int, ...]  # the other columns that enter the equations
    stiff: bool

    def system(self, tolerance: Tolerance, directions: tuple[Array, ...]) -> Any:
        system: Any = Lifted(self.equations, tolerance.noise)
        for some in directions:
            system = Sensitive(system, some)
        return system

    def _leg(self, system: System, tolerance: Tolerance, u: Array, y: Array, ts: Array) -> Any:
        """From ts[0] to ts[-1], with no break between them."""
        plain = (0,) * (y.ndim - 1)
        # A derivative may be nothing but rounding, so it is not followed down to the floor.
        floors = jnp.full(y.shape, tolerance.relative / 100).at[plain].set(tolerance.floor)
        control: Any = diffrax.PIDController(
            tolerance.relative,
            floors * tolerance.scale,
            dtmin=_TINY,
            force_dtmin=False,
            norm=lambda error: abs(error).max(),
        )
        if self.stiff:
            control = diffrax.ClipStepSizeController(control, step_ts=ts)
        first, last = _beside(ts[0], 1), _beside(ts[-1], -1)

        def rate(own: System, t: Array, y: Array, u: Array) -> Array:
            """On this side of the breaks, and with its derivative by time even at the ends."""
            still = jax.lax.stop_gradient(t)
            return own.rate(jnp.clip(still, first, last) + (t - still), y, u)

        implicit = Rodas4(partial(rate, self.system(tolerance, ())))
        return diffrax.diffeqsolve(
            diffrax.ODETerm(partial(rate, system)),
            implicit if self.stiff else diffrax.Tsit5(),
            ts[0],
            ts[-1],
            None,
            y,
            u,
            saveat=diffrax.SaveAt(ts=ts[1:]),
            stepsize_controller=control,
            adjoint=diffrax.ForwardMode(),
            max_steps=MAX_STEPS,
            throw=False,
        )

    def _path(self, system: System, tolerance: Tolerance, u: Array, times: Array) -> Any:
        """The states at sorted times, NaN once the solver has failed; and the steps taken."""
        breaks, end = system.breaks(u), times[-1]

        def leg(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            t, y, seen, steps = carry
            following = jnp.where(breaks > t, breaks, jnp.inf).min()
            start, y = jnp.minimum(t, end), system.jump(breaks == t, t, y, u)
            stop = jnp.where(jnp.isfinite(y).all(), jnp.minimum(following, end), start)
            ts = jnp.append(start, jnp.clip(times, start, stop))
            solution = self._leg(system, tolerance, u, y, ts)
            ys = jnp.where(solution.result == diffrax.RESULTS.successful, solution.ys, jnp.nan)
            due = times.reshape(-1, *[1] * y.ndim)
            seen = jnp.where(due < t, seen, jnp.where(due == t, y, ys))
            return following, ys[-1], seen, steps + solution.stats["num_steps"]

        y = system.initial(u)
        begin = (0.0, y, jnp.zeros((len(times), *y.shape)), 0)
        return jax.lax.while_loop(lambda carry: carry[0] <= end, leg, begin)[2:]

    @partial(jax.jit, static_argnums=0)
    def solve(
        self,
        tolerance: Tolerance,
        directions: tuple[Array, ...],
        theta: Array,
        runs: Array,
        count: Array,
    ) -> tuple[Array, Array]:
        """The states (draws, runs, ..., states) of the first `count` draws, and each one's steps.

        Runs that differ only in time share a solve.
        """
        system, order = self.system(tolerance, directions), jnp.argsort(runs[:, self.time])
        runs, index = runs[order], np.arange(len(runs))
        times, settings = runs[:, self.time], runs[:, np.array(self.drivers, int)]
        leader = leaders = jnp.zeros(len(runs), int)
        if self.drivers:
            leader = (settings[:, None] == settings).all(axis=2).argmax(axis=1)
            leaders = jnp.flatnonzero(leader == index, size=len(runs))
        jobs = count * (leader == index).sum()
        lanes = min(LANES, len(theta) * (len(runs) if self.drivers else 1))

        def one(job: Array) -> tuple[Array, Array]:
            first, draw = leaders[job // count], job % count
            own, u = leader == first, jnp.append(theta[draw], runs[first])
            ys, steps = self._path(system, tolerance, u, jnp.minimum(times, (own * times).max()))
            return jnp.where(own.reshape(-1, *[1] * (ys.ndim - 1)), ys, 0), steps

        def batch(i: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            job = i * lanes + np.arange(lanes)
            ys, steps = jax.vmap(one)(jnp.minimum(job, jobs - 1))
            draw = jnp.where(job < jobs, job % count, len(theta))
            return totals[0].at[draw].add(ys, mode="drop"), totals[1].at[draw].max(
                steps, mode="drop"
            )

        shape = [len(theta), len(runs), *(1 + len(some) for some in directions[::-1])]
        empty = jnp.zeros((*shape, len(tolerance.scale))), jnp.zeros(len(theta), int)
        ys, steps = jax.lax.fori_loop(0, -(-jobs // lanes), batch, empty)
        return ys[:, jnp.argsort(order)], steps
