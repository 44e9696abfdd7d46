"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra 2006).

Each stage resamples the particles, moves them, and raises the temperature as far as leaves half of
them effective. The moves need no gradients and take all the particles at once, so that a model may
be a black box.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from lindley.control import Control
from lindley.priors.normal_mixture import (
    NormalMixture,
    effective_count,
    fit_gaussians,
    responsibilities,
)

# Maps points (n, d) to two log densities (n, 2). The target at temperature b is the first plus b
# times the second.
Bridge = Callable[[np.ndarray], np.ndarray]

_KEPT = 0.5  # of the effective sample, at each rise in temperature
_LEAST_RISE = 1e-30
_CORRELATION = 0.2  # moves go on until particles are no more correlated than this with their start
_MOST_SWEEPS = 40
_ACCEPTANCE = 0.3  # aimed for, near the best for a random walk
_LEAST_FRESH = 0.3  # of the moves, so that modes keep exchanging particles


@dataclass(frozen=True)
class Particles:
    points: np.ndarray  # (n, d)
    densities: np.ndarray  # (n, 2), as a bridge gives them
    weights: np.ndarray  # (n,), summing to one
    log_evidence: float = 0.0
    temperature: float = 0.0


def resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling."""
    totals = np.cumsum(weights)
    steps = (np.arange(count) + rng.random()) / count * totals[-1]
    return np.searchsorted(totals[:-1], steps, side="right")


def temper(
    start: Particles, bridge: Bridge, count: int, components: int, rng: np.random.Generator
) -> Iterator[Particles]:
    """`count` particles at each temperature, up to 1."""
    now, move = start, _Metropolis(bridge, components, rng)
    while now.temperature < 1:
        chosen, left = resample(now.weights, count, rng), 1 - now.temperature
        points, densities = move(now.points[chosen], now.densities[chosen], now.temperature)
        rise = _rise(densities[:, 1], left)
        logs = rise * densities[:, 1]
        evidence = now.log_evidence + logsumexp(logs) - np.log(count)
        temperature = 1.0 if rise == left else now.temperature + rise
        now = Particles(points, densities, softmax(logs), evidence, temperature)
        yield now


def _rise(log_likelihoods: np.ndarray, most: float) -> float:
    relative = log_likelihoods - log_likelihoods.max()

    def surplus(log_rise: float) -> float:
        return effective_count(np.exp(np.exp(log_rise) * relative)) - _KEPT * len(relative)

    if surplus(np.log(most)) >= 0:
        return most
    # With most particles impossible, no rise is small enough; the least one just removes them.
    if not surplus(np.log(_LEAST_RISE)) > 0:
        return _LEAST_RISE
    return float(np.exp(brentq(surplus, np.log(_LEAST_RISE), np.log(most), xtol=0.01)))


def defensive(fit: NormalMixture) -> NormalMixture:
    """With a little of its mass further out, and a little everywhere, so that nothing is missed."""
    size = fit.means.shape[1]
    wider = NormalMixture(fit.shares, fit.means, fit.roots * (1 + 2 / np.sqrt(size)))
    return NormalMixture.blend((0.9, fit), (0.08, wider), (0.02, NormalMixture.standard(size)))


class _Metropolis:
    """Metropolis moves that need no gradient, guided by a mixture fitted to the particles.

    A move is a fresh draw from the mixture, which can change modes, or a preconditioned
    Crank-Nicolson step within one component (Cotter, Roberts, Stuart and White 2013):
    x' = m + rho (x - m) + sqrt(1 - rho^2) noise. Both leave the mixture invariant, so each is
    accepted by the ratio of target to mixture.
    """

    def __init__(self, bridge: Bridge, components: int, rng: np.random.Generator) -> None:
        self.bridge, self.components, self.rng = bridge, components, rng
        self.step = 1.0

    def __call__(
        self, points: np.ndarray, densities: np.ndarray, temperature: float
    ) -> tuple[np.ndarray, np.ndarray]:
        rng, count = self.rng, len(points)
        mixture = defensive(fit_gaussians(points, np.ones(count), self.components, 768))

        def log_ratio(at: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Of the target to the mixture; and the cumulative chances of its components."""
            fitted, members = responsibilities(mixture.terms(at))
            tempered = temperature * own[:, 1] if temperature else 0
            return own[:, 0] + tempered - fitted, members.cumsum(axis=0)

        def pick(cumulative: np.ndarray) -> np.ndarray:
            return (cumulative[:-1] < rng.random(count)).sum(axis=0)

        (ratio, members), correlation = log_ratio(points, densities), np.ones(count)
        for _ in range(_MOST_SWEEPS):
            Control.current().check()
            fresh = rng.random(count) < max(self.step**2, _LEAST_FRESH)
            which = np.where(fresh, pick(mixture.shares.cumsum()[:, None]), pick(members))
            rho = np.sqrt(1 - np.where(fresh, 1, self.step * rng.uniform(0.3, 1, count)) ** 2)
            noise = np.sqrt(1 - rho**2)[:, None] * rng.standard_normal(points.shape)
            centres = mixture.means[which]
            tried = centres + rho[:, None] * (points - centres) + mixture.scaled(which, noise)
            own = self.bridge(tried)
            new_ratio, new_members = log_ratio(tried, own)
            moved = np.log(rng.random(count)) < new_ratio - ratio
            points = np.where(moved[:, None], tried, points)
            densities = np.where(moved[:, None], own, densities)
            ratio = np.where(moved, new_ratio, ratio)
            members = np.where(moved, new_members, members)
            correlation *= np.where(moved, rho, 1)
            rate = moved[~fresh].mean() if self.step < 0.95 else moved.mean() * 1.5
            self.step = min(self.step * np.exp(rate - _ACCEPTANCE), 1.0)
            if correlation.mean() < _CORRELATION:
                break
        return points, densities
