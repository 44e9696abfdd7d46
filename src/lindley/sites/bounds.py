"""Upper bounds on the best subset: solving the relaxations."""

from typing import NamedTuple

import numpy as np

from lindley.control import Control
from lindley.sites.covariance import Covariance
from lindley.sites.relaxations import (
    RELAXATIONS,
    Plane,
    Relaxation,
    extended,
    factorisation,
    hadamard,
)

TOLERANCE = 1e-6  # a gap this small counts as a proof
MAX_WHOLE = 1000  # sites; beyond this, the relaxations see only a pool of them
_EFFORT = 1e10  # iterations times the cube of the number of sites, for one relaxation
_MAX_LOGIT = 12.0  # a membership nearer to 0 or 1 would take too long to come back
_POOLS = 3


class Start(NamedTuple):
    """Where a solver takes up its work."""

    logits: np.ndarray  # of the memberships
    scales: np.ndarray | None = None

    def on(self, sites: np.ndarray) -> "Start":
        return Start(self.logits[sites], None if self.scales is None else self.scales[:, sites])


class Solved(NamedTuple):
    bound: float
    plane: Plane
    end: Start


def memberships(logits: np.ndarray, size: int) -> np.ndarray:
    """The logistic function of the logits, which are shifted in place until it sums to the size."""
    for _ in range(100):
        x = 1 / (1 + np.exp(-logits.clip(-30, 30)))
        excess = x.sum() - size
        if abs(excess) < 1e-4:
            break
        logits -= min(2.0, max(-2.0, excess / (x @ (1 - x))))
    return x


def tighten(
    relaxation: Relaxation,
    size: int,
    start: Start,
    iterations: int,
    target: float,
    control: Control,
) -> Solved | None:
    """The lowest plane met in a mirror ascent, which stops early on reaching the target."""
    least, best, step, before = np.inf, None, 4.0, None
    logits, scales = start.logits.copy(), start.scales
    for _ in range(iterations):
        x = memberships(logits, size)
        plane = relaxation(x, scales)
        if not plane or not np.isfinite(bound := plane.bound(size)):
            break
        if bound < least:
            least, best = bound, plane
        scales = plane.scales
        if bound <= target or control.expired:
            break
        slope = plane.scores - np.partition(plane.scores, -size)[-size]
        move = slope
        if before:
            # The step follows the curvature seen; leaning into the change of slope damps swings.
            moved, turned = x - before[0], slope - before[2]
            curvature = -(moved @ turned) / max(moved @ (logits - before[1]), 1e-300)
            step = min(step * 1.3, 12.0, max(step / 4, 0.7 / max(curvature, 1e-3)))
            move = slope + 0.4 * turned
        before = x, logits, slope
        logits = (logits + (step * move).clip(-4, 4)).clip(-_MAX_LOGIT, _MAX_LOGIT)
    return best and Solved(least, best, Start(logits, scales))


def upper_bound(
    covariance: Covariance,
    chosen: np.ndarray,
    rng: np.random.Generator,
    control: Control,
) -> tuple[float, str]:
    """The lowest bound found, and the name of its source. `chosen` is a good subset."""
    n, size = len(covariance), len(chosen)
    target = covariance.value(chosen) + TOLERANCE
    bounds = {"Hadamard": hadamard(covariance.variances).bound(size)}
    if n <= max(MAX_WHOLE, 2 * size):
        matrix, start = covariance.matrix(), Start(np.zeros(n))
        for k, (name, relax) in enumerate(RELAXATIONS.items()):
            if min(bounds.values()) <= target or (k and control.expired):
                break
            control.report("Bounding the optimum", k / len(RELAXATIONS))
            if (relaxation := relax(matrix, size)) and (
                solved := tighten(relaxation, size, start, _iterations(n), target, control)
            ):
                bounds[name] = solved.bound
    elif bounds["Hadamard"] > target:
        bounds["factorisation"] = _pooled(covariance, chosen, rng, control)
    name = min(bounds, key=bounds.__getitem__)
    return bounds[name], name


def _iterations(n: int) -> int:
    return int(np.clip(_EFFORT / n**3, 5, 200))


def _pooled(
    covariance: Covariance, chosen: np.ndarray, rng: np.random.Generator, control: Control
) -> float:
    """Solve on a pool, score all sites, and trade the pool's idle sites for high scorers."""
    n, size = len(covariance), len(chosen)
    capacity = max(min(MAX_WHOLE, 200 + 4 * size), 2 * size)
    best, pool, promising = hadamard(covariance.variances), chosen, np.arange(n)
    for k in range(_POOLS):
        if control.expired:
            break
        control.report("Bounding the optimum", k / _POOLS)
        newcomers = rng.permutation(np.setdiff1d(promising, pool))[: 4 * capacity]
        pool = _spread(covariance, np.concatenate([pool, newcomers]), len(pool), capacity)
        relaxation = factorisation(covariance.block(pool, pool), size, covariance.floor)
        start = Start(np.zeros(len(pool)))
        solved = tighten(relaxation, size, start, _iterations(len(pool)), -np.inf, control)
        if not solved or control.expired:
            break
        x = memberships(solved.end.logits, size)
        plane = extended(covariance, size, pool, x)
        # A blend of planes is a plane, and two pools seldom leave the same holes.
        blends = (
            Plane(
                t * plane.offset + (1 - t) * best.offset, t * plane.scores + (1 - t) * best.scores
            )
            for t in np.linspace(0, 1, 11)
        )
        best = min(blends, key=lambda blend: blend.bound(size))
        promising = np.argsort(-best.scores)[: max(n // 20, 2 * capacity)]
        pool = pool[np.argsort(-x)[: max(size, capacity * 6 // 10)]]
    return best.bound(size)


def _spread(covariance: Covariance, sites: np.ndarray, kept: int, count: int) -> np.ndarray:
    """The first sites, and then others that are far apart: high scorers crowd into a few holes."""
    spreads = np.sqrt(covariance.variances[sites])
    likeness = np.abs(covariance.block(sites[:kept], sites) / spreads[:kept, None]).max(0) / spreads
    likeness[:kept] = np.inf
    picks = list(range(kept))
    for _ in range(min(count, len(sites)) - kept):
        picks.append(j := int(likeness.argmin()))
        row = covariance.block(sites[j : j + 1], sites)[0]
        likeness = np.maximum(likeness, np.abs(row) / spreads / spreads[j])
        likeness[j] = np.inf
    return sites[picks]
