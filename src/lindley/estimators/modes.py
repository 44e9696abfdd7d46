"""The modes of many posteriors at once."""

import numpy as np

from lindley.estimators.posteriors import Local, Posteriors, inner, solve, times

_LONGEST = 2.0  # step, in prior standard deviations
_SAME_MODE = 1.5  # a squared distance, in posterior standard deviations


def climb(
    posteriors: Posteriors, z: np.ndarray, rows: np.ndarray, steps: int = 25, near: float = 0.2
) -> Local:
    """Levenberg-Marquardt steps, until the mode is within a squared distance `near`."""
    local = posteriors.local(z, rows)
    damping, active = np.zeros(len(z)), np.flatnonzero(np.isfinite(local.value))
    for _ in range(steps):
        gradient = local.gradient[active]
        active = active[inner(gradient, solve(local.curvature[active], gradient)) > near]
        waiting, moved = active, local.z.copy()
        for _ in range(6):
            if not len(waiting):
                break
            trial, better, stiffness = _try(
                posteriors, local[waiting], rows[waiting], damping[waiting]
            )
            moved[waiting[better]] = trial[better]
            damping[waiting] = np.where(better, damping[waiting] / 10, 3 * stiffness)
            waiting = waiting[~better]
        if not len(active := np.setdiff1d(active, waiting)):
            break
        local[active] = posteriors.local(moved[active], rows[active])
    return local


def _try(
    posteriors: Posteriors, here: Local, rows: np.ndarray, damping: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A step, whether it gains, and the damping that would halve it."""
    matrix = here.curvature + damping[:, None, None] * np.eye(here.gradient.shape[1])
    step = solve(matrix, here.gradient)
    length = np.sqrt(inner(step, step))
    stiffness = inner(step, here.gradient) / length**2 * np.maximum(length / _LONGEST, 1)
    step *= np.minimum(_LONGEST / length, 1)[:, None]
    first = posteriors.at(posteriors.shifted(here.z, step)[:, None], rows)
    z, value = first.z[:, 0], posteriors.value(first, rows)[:, 0]
    # A straight step leaves a curved ridge, and a second one returns to it.
    promised = inner(step, here.gradient - times(here.curvature, step) / 2)
    if len(poor := np.flatnonzero(value < here.value + promised / 2)):
        bend = times(here.pull, first.features[:, 0] - here.features)
        back = solve(matrix[poor], (times(here.curvature, step) - step - bend)[poor])
        back = np.where((inner(back, back) < _LONGEST**2)[:, None], back, 0)
        second = posteriors.at(posteriors.shifted(z[poor], back)[:, None], rows[poor], False)
        other = posteriors.value(second, rows[poor])[:, 0]
        z[poor] = np.where((other > value[poor])[:, None], second.z[:, 0], z[poor])
        value[poor] = np.maximum(other, value[poor])
    return z, value > here.value, stiffness


def distinct_modes(
    posteriors: Posteriors, starts: np.ndarray, least: float = 1e-4, steps: int = 25
) -> tuple[Local, np.ndarray, np.ndarray]:
    """From starts (sets, count, p): modes (sets, fewer), their masses, and the starts at each.

    Masses are by Laplace's method and relative to the greatest. Those under `least` are dropped.
    """
    sets, count, size = starts.shape
    local = climb(posteriors, starts.reshape(-1, size), np.repeat(np.arange(sets), count), steps)
    masses = local.value - np.linalg.slogdet(local.curvature)[1] / 2
    masses = np.maximum(masses, -1e300).reshape(sets, count)
    masses = np.exp(masses - masses.max(axis=1, keepdims=True))
    z, everyone = local.z.reshape(starts.shape), np.arange(sets)
    discrete, found = posteriors.simulation.discrete, []
    while (masses > least).any():
        best = masses.argmax(axis=1)
        apart, mass = z - z[everyone, best, None], masses[everyone, best]
        moved = apart[..., posteriors.moving]
        far = inner(moved @ local.curvature[everyone * count + best], moved) > _SAME_MODE
        far |= apart[..., discrete].any(axis=-1)
        found.append((everyone * count + best, mass * (mass > least), (~far).sum(axis=1)))
        masses = masses * far
    chosen, kept, hits = map(np.column_stack, zip(*found, strict=True))
    return local[chosen], kept, hits
