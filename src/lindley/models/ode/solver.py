"""Adaptive solves of many draws at once, with the draws on the last axis so that they vectorise."""

from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lindley.models.ode.equations import Equations
from lindley.models.ode.steppers import explicit_step, stiff_step
from lindley.models.ode.systems import NonNegative, Sensitivities, beside
from lindley.numerics.arrays import Array
from lindley.numerics.tracing import Pytree

LANES = 128  # solves that advance together
MAX_STEPS = 50_000  # between two breaks
# The usual control of step size (Hairer, Norsett and Wanner, section II.4).
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.1, 10.0
# First steps, as fractions of the last time. A rate that reads the time may hold a brief input.
_FIRST_STEP, _FIRST_TIMED_STEP = 1e-3, 1e-9
_FINEST = 1e-14  # step, as a fraction of the time


class Tolerance(NamedTuple):
    relative: Array
    floor: Array  # the absolute tolerance, as a fraction of `scale`
    scale: Array  # the typical size of each state
    steps: Array = MAX_STEPS

    @property
    def noise(self) -> Array:
        """How far from zero a state that has decayed may come out, as errors add up."""
        return 100 * self.floor * self.scale


class _Progress(NamedTuple):
    """Of each draw's solve. One that has failed has NaN for states and an infinite time."""

    t: Array
    y: Array
    h: Array
    previous: Array  # the breaks on either side
    following: Array
    steps: Array  # since the previous break
    total: Array


_breaks = jax.jit(Equations.breaks)


class Solver(Pytree):
    dynamic = ("equations", "tolerance")

    def __init__(self, equations: Equations, time: int, drivers: tuple[int, ...]) -> None:
        """`time` is a column of the runs, and `drivers` are the others that enter the equations."""
        self.equations, self.time, self.drivers, self.stiff = equations, time, drivers, False
        self.tolerance = Tolerance(0.0, 0.0, np.ones(len(equations.states)))

    @property
    def form(self) -> Hashable:
        return self.time, self.drivers, self.stiff

    def system(self, directions: tuple[Array, ...] = ()) -> Any:
        system: Any = NonNegative(self.equations, self.tolerance.noise)
        for some in directions:
            system = Sensitivities(system, some)
        return system

    def breaks(self, theta: np.ndarray, run: np.ndarray) -> np.ndarray:
        """The times at which one solve stops and starts again."""
        return np.asarray(_breaks(self.equations, np.append(theta, run)[:, None]))[:, 0].clip(min=0)

    def _step(self, system: Any, u: Array, stop: Array, now: _Progress) -> _Progress:
        """One try at a step towards `stop`, by each draw that is not there yet."""
        tolerance, plain, states = self.tolerance, self.system(), (0,) * (now.y.ndim - 2)
        first, last = beside(now.previous, 1), beside(jnp.minimum(now.following, 1e300), -1)

        def rate(own: Any, t: Array, y: Array) -> Array:
            """On this side of the breaks, and with its derivative by time even at the ends."""
            still = jax.lax.stop_gradient(t)
            return own.rate(jnp.clip(still, first, last) + (t - still), y, u)

        h = jnp.clip(stop - now.t, 0, now.h)
        if self.stiff:
            y, error = stiff_step(partial(rate, system), partial(rate, plain), now.t, now.y, h)
        else:
            y, error = explicit_step(partial(rate, system), now.t, now.y, h)
        t = jnp.where(h < stop - now.t, now.t + h, stop)

        # A derivative may be nothing but rounding, so it is not followed down to the floor.
        floors = jnp.full(y.shape[:-1], tolerance.relative / 100).at[states].set(tolerance.floor)
        allowed = (floors * tolerance.scale)[..., None]
        allowed += tolerance.relative * jnp.maximum(abs(y), abs(now.y))
        excess = abs(error) / allowed
        excess = jnp.where(excess < jnp.inf, excess, jnp.inf).reshape(-1, len(t)).max(axis=0)
        # h_new = h * safety * excess^(-1 / (q + 1)), where q is the order of the error estimate.
        factor = _SAFETY * jnp.exp(-jnp.log(excess) / (4 if self.stiff else 5))
        factor = jnp.clip(factor, _LEAST_FACTOR, _MOST_FACTOR)
        ends = [(at, plain.clamped(own[states]), u) for at, own in ((now.t, now.y), (t, y))]
        passed = self.equations.events.first_passed(*ends)

        moving = now.t < stop
        # Floating point can place a kink no more finely than this, whatever the tolerance.
        finest = _FINEST * now.t
        accepted = moving & (((excess <= 1) & (passed == 1)) | ((h <= finest) & (excess < jnp.inf)))
        proposed = h * jnp.where(passed < 1, jnp.minimum(factor, passed), factor)
        # A step that was cut short to land on `stop` says nothing against the longer one.
        proposed = jnp.where(accepted & (h < now.h), jnp.maximum(proposed, now.h), proposed)
        failed = (moving & ~accepted & (h <= finest)) | (now.steps > tolerance.steps)
        return now._replace(
            t=jnp.where(failed, jnp.inf, jnp.where(accepted, t, now.t)),
            y=jnp.where(failed, jnp.nan, jnp.where(accepted, y, now.y)),
            h=jnp.where(moving, jnp.maximum(proposed, finest), now.h),
            steps=now.steps + moving,
            total=now.total + moving,
        )

    def _cross(self, system: Any, u: Array, first_step: Array, now: _Progress) -> _Progress:
        """Take the draws that have reached a break across it."""
        breaks, due = system.breaks(u), now.t == now.following
        following = jnp.where(breaks > now.t, breaks, jnp.inf).min(axis=0)
        return now._replace(
            y=jnp.where(due, system.jump(breaks == now.t, now.t, now.y, u), now.y),
            h=jnp.where(due & self.equations.events.timed, first_step, now.h),
            previous=jnp.where(due, now.t, now.previous),
            following=jnp.where(due, following, now.following),
            steps=jnp.where(due, 0, now.steps),
        )

    @jax.jit
    def solve(
        self, directions: tuple[Array, ...], theta: Array, runs: Array
    ) -> tuple[Array, Array]:
        """The states (draws, runs, ..., states), and the steps (draws, runs) taken in some order.

        Runs are taken in order of their settings and then of time, so that those which differ
        only in time share a solve.
        """
        system, draws = self.system(directions), len(theta)
        order = jnp.lexsort(runs.T[np.array([self.time, *self.drivers])])
        settings = runs[order][:, np.array(self.drivers, int)]
        fresh = (settings != jnp.roll(settings, 1, axis=0)).any(axis=1).at[0].set(True)
        share = _FIRST_TIMED_STEP if self.equations.events.timed else _FIRST_STEP
        first_step = jnp.full(draws, share * runs[:, self.time].max() + 1e-300)

        def inputs(run: Array) -> Array:
            return jnp.concatenate([theta.T, jnp.broadcast_to(run[:, None], (len(run), draws))])

        def start(run: Array) -> _Progress:
            zero, count = jnp.zeros(draws), jnp.zeros(draws, int)
            return _Progress(
                zero, system.initial(inputs(run)), first_step, zero, zero, count, count
            )

        def reach(now: _Progress, given: tuple[Array, Array]) -> tuple[_Progress, Any]:
            run, fresh = given
            u, time = inputs(run), run[self.time]
            if self.drivers:
                now = jax.tree.map(partial(jnp.where, fresh), start(run), now)

            def due(now: _Progress) -> Array:
                return (now.t == now.following) & (now.t <= time)

            def leg(now: _Progress) -> _Progress:
                cross = partial(self._cross, system, u, first_step)
                now = jax.lax.cond(due(now).any(), cross, lambda same: same, now)
                stop = jnp.minimum(now.following, time)
                step = partial(self._step, system, u, stop)
                return jax.lax.while_loop(lambda now: (now.t < stop).any(), step, now)

            now = jax.lax.while_loop(lambda now: (due(now) | (now.t < time)).any(), leg, now)
            return now, (now.y, now.total)

        ys, steps = jax.lax.scan(reach, start(runs[0]), (runs[order], fresh))[1]
        return jnp.moveaxis(jnp.zeros_like(ys).at[order].set(ys), -1, 0), steps.T
