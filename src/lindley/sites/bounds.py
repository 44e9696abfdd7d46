"""Upper bounds on the best subset: solving the relaxations."""

from typing import NamedTuple

import numpy as np

from lindley.control import Control
from lindley.sites import relaxations
from lindley.sites.covariance import Covariance
from lindley.sites.relaxations import FACTORISATION, RELAXATIONS, Oracle, Plane, hadamard

TOLERANCE = 1e-6  # a gap this small counts as a proof
MAX_RELAXED = 1000  # sites; beyond this, the relaxations see only a pool of them
_EFFORT = 1e10  # iterations times the cube of the number of sites, for one relaxation
_POOLS = 3  # each costs a pass over all the sites
_KEPT_SHARE = 0.6  # of a pool, for the next: the sites with the highest responsibilities

# The ascent's steps, in logits. They affect only its speed, never the validity of a bound.
_FIRST_STEP, _MAX_STEP = 4.0, 12.0
_MAX_GROWTH, _MAX_SHRINKAGE = 1.3, 4  # of the step, in one iteration
_DAMPING = 0.7  # the share of the secant step that is taken
_OPTIMISM = 0.4  # the weight of the gradient's last change
_MAX_MOVE = 4.0
_MAX_LOGIT = 12.0  # a membership nearer to 0 or 1 would take too long to come back


class Bound(NamedTuple):
    value: float
    method: str
    references: tuple[str, ...] = ()


class Iterate(NamedTuple):
    """Where a solver takes up its work."""

    logits: np.ndarray  # of the responsibilities
    scales: np.ndarray | None = None

    def on(self, sites: np.ndarray) -> "Iterate":
        return Iterate(self.logits[sites], None if self.scales is None else self.scales[:, sites])


class Ascent(NamedTuple):
    bound: float
    plane: Plane
    end: Iterate


def responsibilities(logits: np.ndarray, size: int) -> np.ndarray:
    """x = expit(logits - c), where Newton's method finds c so that x sums to the size.

    This is the projection under the binary entropy. The logits are shifted in place.
    """
    for _ in range(100):
        x = 1 / (1 + np.exp(-logits.clip(-30, 30)))
        excess = x.sum() - size
        if abs(excess) < 1e-4:
            break
        logits -= min(2.0, max(-2.0, excess / (x @ (1 - x))))
    return x


def mirror_ascent(
    oracle: Oracle,
    size: int,
    start: Iterate,
    iterations: int,
    target: float,
    control: Control,
) -> Ascent | None:
    """The lowest plane met while solving a relaxation. It stops early on reaching the target.

    logits += step * (g + optimism * (g - previous g)), where the gradient g is the plane's scores.
    The step is the inverse of the curvature between the last two iterates, as in a secant method.
    """
    least, best, step, previous = np.inf, None, _FIRST_STEP, None
    logits, scales = start.logits.copy(), start.scales
    for _ in range(iterations):
        x = responsibilities(logits, size)
        plane = oracle(x, scales)
        if not plane or not np.isfinite(bound := plane.bound(size)):
            break
        if bound < least:
            least, best = bound, plane
        scales = plane.scales
        if bound <= target or control.expired:
            break
        move = gradient = plane.scores - np.partition(plane.scores, -size)[-size]
        if previous:
            last_x, last_logits, last_gradient = previous
            moved, turned = x - last_x, gradient - last_gradient
            curvature = -(moved @ turned) / max(moved @ (logits - last_logits), 1e-300)
            secant = max(step / _MAX_SHRINKAGE, _DAMPING / max(curvature, 1e-3))
            step = min(secant, step * _MAX_GROWTH, _MAX_STEP)
            move = gradient + _OPTIMISM * turned
        previous = x, logits, gradient
        logits = (logits + (step * move).clip(-_MAX_MOVE, _MAX_MOVE)).clip(-_MAX_LOGIT, _MAX_LOGIT)
    return best and Ascent(least, best, Iterate(logits, scales))


def upper_bound(
    covariance: Covariance, chosen: np.ndarray, rng: np.random.Generator, control: Control
) -> Bound:
    """The lowest bound found. `chosen` is a good subset."""
    n, size = len(covariance), len(chosen)
    target = covariance.log_det(chosen) + TOLERANCE
    best = Bound(hadamard(covariance.variances).bound(size), "Hadamard")
    if n > max(MAX_RELAXED, 2 * size):
        if (
            best.value > target
            and (value := _pooled(covariance, chosen, rng, control)) < best.value
        ):
            return Bound(value, FACTORISATION.name, FACTORISATION.references)
        return best
    matrix, start = covariance.matrix(), Iterate(np.zeros(n))
    for k, relaxation in enumerate(RELAXATIONS):
        if best.value <= target or (k and control.expired):
            break
        control.report("Bounding the optimum", k / len(RELAXATIONS))
        if oracle := relaxation.oracle(matrix, size):
            found = mirror_ascent(oracle, size, start, _iterations(n), target, control)
            if found and found.bound < best.value:
                best = Bound(found.bound, relaxation.name, relaxation.references)
    return best


def _iterations(n: int) -> int:
    return int(np.clip(_EFFORT / n**3, 5, 200))


def _pooled(
    covariance: Covariance, chosen: np.ndarray, rng: np.random.Generator, control: Control
) -> float:
    """Column generation: solve on a pool, score all sites, and trade idle ones for high scorers."""
    n, size = len(covariance), len(chosen)
    capacity = max(min(MAX_RELAXED, 200 + 4 * size), 2 * size)
    best, pool, promising = hadamard(covariance.variances), chosen, np.arange(n)
    for k in range(_POOLS):
        if control.expired:
            break
        control.report("Bounding the optimum", k / _POOLS)
        newcomers = rng.permutation(np.setdiff1d(promising, pool))[: 4 * capacity]
        pool = _farthest_first(covariance, np.concatenate([pool, newcomers]), len(pool), capacity)
        oracle = relaxations.factorisation(covariance.block(pool, pool), size, covariance.floor)
        start = Iterate(np.zeros(len(pool)))
        solved = mirror_ascent(oracle, size, start, _iterations(len(pool)), -np.inf, control)
        if not solved or control.expired:
            break
        x = responsibilities(solved.end.logits, size)
        plane = relaxations.extended_factorisation(covariance, size, pool, x)
        # A convex combination of planes is one too, and two pools seldom leave the same holes.
        blends = (plane.blended(best, share) for share in np.linspace(0, 1, 11))
        best = min(blends, key=lambda blend: blend.bound(size))
        promising = np.argsort(-best.scores)[: max(n // 20, 2 * capacity)]
        pool = pool[np.argsort(-x)[: max(size, int(_KEPT_SHARE * capacity))]]
    return best.bound(size)


def _farthest_first(covariance: Covariance, sites: np.ndarray, kept: int, count: int) -> np.ndarray:
    """The first sites, and then others that are far apart: high scorers crowd into a few holes."""
    sds = np.sqrt(covariance.variances[sites])
    correlation = np.abs(covariance.block(sites[:kept], sites) / sds[:kept, None]).max(0) / sds
    correlation[:kept] = np.inf
    picks = list(range(kept))
    for _ in range(min(count, len(sites)) - kept):
        picks.append(j := int(correlation.argmin()))
        row = covariance.block(sites[j : j + 1], sites)[0]
        correlation = np.maximum(correlation, np.abs(row) / sds / sds[j])
        correlation[j] = np.inf
    return sites[picks]
