"""Tempered sequential Monte Carlo, from BlackJAX's parts.

BlackJAX resamples, reweights and chooses the temperatures. The moves are ours, because its kernels
trace one particle at a time, and a model may be a black box that must be called in batches.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.smc import base, ess, resampling, solver

from lindley.study.gaussians import Gaussians, fit_gaussians, memberships

# Maps points (n, d) to two log densities (n, 2). The target at heat b is the first plus b times
# the second.
Bridge = Callable[[np.ndarray], np.ndarray]

_KEPT = 0.5  # of the effective sample, at each rise in heat
_MEMORY = 0.2  # moves go on until particles are no more correlated than this with their start
_MOST_SWEEPS = 40

_resample = jax.jit(resampling.systematic, static_argnums=2)


@jax.jit
def _rise(news: jax.Array, most: float) -> jax.Array:
    def surplus(rise: jax.Array) -> jax.Array:
        return ess.log_ess(jnp.nan_to_num(rise * news)) - np.log(_KEPT * len(news))

    return solver.dichotomy(surplus, 0.0, most, eps=0.01)


@dataclass(frozen=True)
class Particles:
    points: np.ndarray  # (n, d)
    densities: np.ndarray  # (n, 2), as a bridge gives them
    weights: np.ndarray  # (n,), summing to one
    log_evidence: float = 0.0
    heat: float = 0.0


def temper(
    start: Particles, bridge: Bridge, components: int, rng: np.random.Generator
) -> Iterator[Particles]:
    """The particles at each heat, up to 1."""
    now, mover = start, _Mover(bridge, components, rng)
    while now.heat < 1:
        now = _stage(now, mover)
        yield now


def _stage(now: Particles, mover: "_Mover") -> Particles:
    heat = now.heat

    def move(_keys: object, particles: tuple[np.ndarray, np.ndarray], _parameters: object) -> tuple:
        return mover(*particles, now.heat), None

    def weigh(particles: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        nonlocal heat
        news = particles[1][:, 1]
        # With most particles impossible, no rise is small enough; the least one just removes them.
        rise = max(float(_rise(news - news.max(), 1 - heat)), 1e-30)
        heat = 1.0 if rise >= 1 - heat else heat + rise
        return rise * news

    state = base.SMCState((now.points, now.densities), now.weights, None)
    key = jax.random.key(int(mover.rng.integers(2**31)))
    state, info = base.step(key, state, move, weigh, _resample)
    weights, gain = np.asarray(state.weights), float(info.log_likelihood_increment)
    points, densities = state.particles
    return Particles(points, densities, weights / weights.sum(), now.log_evidence + gain, heat)


def warm_up(count: int) -> None:
    """Compile now what `temper` will need for this many particles."""
    rng = np.random.default_rng(0)
    points = rng.standard_normal((count, 1))

    def bridge(at: np.ndarray) -> np.ndarray:
        return at**2 * [-0.5, 0]

    next(temper(Particles(points, bridge(points), np.full(count, 1 / count)), bridge, 1, rng))


def defended(fit: Gaussians) -> Gaussians:
    """With a little of its mass further out, and a little everywhere, so that nothing is missed."""
    size = fit.means.shape[1]
    wider = Gaussians(fit.shares, fit.means, fit.roots * (1 + 2 / np.sqrt(size)))
    return Gaussians.blend((0.9, fit), (0.08, wider), (0.02, Gaussians.standard(size)))


class _Mover:
    """Metropolis moves that need no gradient, guided by a mixture fitted to the particles.

    A move is a fresh draw from the mixture, which can change modes, or an autoregressive step
    within one component. Both leave the mixture invariant, so they share one acceptance rule.
    """

    def __init__(self, bridge: Bridge, components: int, rng: np.random.Generator) -> None:
        self.bridge, self.components, self.rng = bridge, components, rng
        self.step = 1.0

    def __call__(
        self, points: np.ndarray, densities: np.ndarray, heat: float
    ) -> tuple[np.ndarray, np.ndarray]:
        rng, count = self.rng, len(points)
        guide = defended(fit_gaussians(points, np.ones(count), self.components, 768))

        def excess(at: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            fitted, members = memberships(guide.terms(at))
            return own[:, 0] + (heat * own[:, 1] if heat else 0) - fitted, members.cumsum(axis=0)

        def pick(cumulative: np.ndarray) -> np.ndarray:
            return (cumulative[:-1] < rng.random(count)).sum(axis=0)

        (level, members), memory = excess(points, densities), np.ones(count)
        for _ in range(_MOST_SWEEPS):
            fresh = rng.random(count) < max(self.step**2, 0.3)
            which = np.where(fresh, pick(guide.shares.cumsum()[:, None]), pick(members))
            kept = np.sqrt(1 - np.where(fresh, 1, self.step * rng.uniform(0.3, 1, count)) ** 2)
            noise = np.sqrt(1 - kept**2)[:, None] * rng.standard_normal(points.shape)
            centres = guide.means[which]
            tried = centres + kept[:, None] * (points - centres) + guide.scaled(which, noise)
            own = self.bridge(tried)
            new_level, new_members = excess(tried, own)
            moved = np.log(rng.random(count)) < new_level - level
            points = np.where(moved[:, None], tried, points)
            densities = np.where(moved[:, None], own, densities)
            level, members = (
                np.where(moved, new_level, level),
                np.where(moved, new_members, members),
            )
            memory *= np.where(moved, kept, 1)
            rate = moved[~fresh].mean() if self.step < 0.95 else moved.mean() * 1.5
            self.step = min(self.step * np.exp(rate - 0.3), 1.0)
            if memory.mean() < _MEMORY:
                break
        return points, densities
