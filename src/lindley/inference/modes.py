"""The modes of many posteriors at once.

Levenberg-Marquardt steps on the Fisher scoring curvature, with geodesic acceleration (Transtrum and
Sethna 2012). A library's solver would need a traceable model, and a compilation for each batch.
"""

import numpy as np

from lindley.inference.chart import Chart
from lindley.inference.coordinates import Coordinates
from lindley.inference.likelihood import Likelihood
from lindley.inference.posteriors import Posteriors, Quadratic, inner, solve, times
from lindley.priors.prior import Prior

_LONGEST = 2.0  # step, in prior standard deviations
_BULK = 4.0  # of the prior, likewise. Beyond it steps may double, to reach data that are far out
_RETRIES = 6  # of one step, each about a third as long as the last
_SAME_MODE = 1.5  # a squared distance, in posterior standard deviations


def climb(
    posteriors: Posteriors, z: np.ndarray, rows: np.ndarray, steps: int = 25, near: float = 0.2
) -> Quadratic:
    """Until the squared distance to the mode, in posterior standard deviations, is under `near`."""
    here = posteriors.quadratic(z, rows)
    damping, active = np.zeros(len(z)), np.flatnonzero(np.isfinite(here.value))
    for _ in range(steps):
        gradient = here.gradient[active]
        active = active[inner(gradient, solve(here.curvature[active], gradient)) > near]
        waiting, moved = active, here.z.copy()
        for _ in range(_RETRIES):
            if not len(waiting):
                break
            trial, better, halving = _step(
                posteriors, here[waiting], rows[waiting], damping[waiting]
            )
            moved[waiting[better]] = trial[better]
            damping[waiting] = np.where(better, damping[waiting] / 10, 3 * halving)
            waiting = waiting[~better]
        if not len(active := np.setdiff1d(active, waiting)):
            break
        here[active] = posteriors.quadratic(moved[active], rows[active])
    return here


def _step(
    posteriors: Posteriors, here: Quadratic, rows: np.ndarray, damping: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The new point, whether it is higher, and the damping that would halve the step."""
    matrix = here.curvature + damping[:, None, None] * np.eye(here.gradient.shape[1])
    step = solve(matrix, here.gradient)
    length = np.sqrt(inner(step, step))
    longest = np.maximum(
        _LONGEST, abs(here.z[:, posteriors.chart.moving]).max(axis=1, initial=0) - _BULK
    )
    halving = inner(step, here.gradient) / length**2 * np.maximum(length / longest, 1)
    step *= np.minimum(longest / length, 1)[:, None]
    first = posteriors.at(posteriors.shifted(here.z, step)[:, None], rows)
    z, value = first.z[:, 0], posteriors.value(first, rows)[:, 0]

    # A straight step s leaves a curved ridge. A second, from J'W (Js - (f(z + s) - f(z))), returns.
    promised = inner(step, here.gradient - times(here.curvature, step) / 2)
    if len(poor := np.flatnonzero(value < here.value + promised / 2)):
        actual = times(
            here.weighted_jacobian, posteriors.predictions(first)[:, 0] - here.predictions
        )
        back = solve(matrix[poor], (times(here.curvature, step) - step - actual)[poor])
        back = np.where((inner(back, back) < _LONGEST**2)[:, None], back, 0)
        second = posteriors.at(posteriors.shifted(z[poor], back)[:, None], rows[poor])
        other = posteriors.value(second, rows[poor])[:, 0]
        z[poor] = np.where((other > value[poor])[:, None], second.z[:, 0], z[poor])
        value[poor] = np.maximum(other, value[poor])
    return z, value > here.value, halving


def distinct_modes(
    posteriors: Posteriors, starts: np.ndarray, least: float = 1e-4, steps: int = 25
) -> tuple[Quadratic, np.ndarray, np.ndarray]:
    """From starts (sets, count, p): modes (sets, fewer), their masses, and the starts at each.

    Masses are by Laplace's method and relative to the greatest. Those under `least` are dropped.
    """
    (sets, count, size), chart = starts.shape, posteriors.chart
    peaks = climb(posteriors, starts.reshape(-1, size), np.repeat(np.arange(sets), count), steps)
    masses = peaks.value - np.linalg.slogdet(peaks.curvature)[1] / 2
    masses = np.maximum(masses, -1e300).reshape(sets, count)
    masses = np.exp(masses - masses.max(axis=1, keepdims=True))
    z, every, found = peaks.z.reshape(starts.shape), np.arange(sets), []
    while (masses > least).any():
        best = masses.argmax(axis=1)
        apart, mass = z - z[every, best, None], masses[every, best]
        moved = apart[..., chart.moving]
        far = inner(moved @ peaks.curvature[every * count + best], moved) > _SAME_MODE
        far |= apart[..., chart.coordinates.discrete].any(axis=-1)
        found.append((every * count + best, mass * (mass > least), (~far).sum(axis=1)))
        masses = masses * far
    chosen, kept, hits = map(np.column_stack, zip(*found, strict=True))
    return peaks[chosen], kept, hits


def laplace_approximations(
    prior: Prior,
    likelihood: Likelihood,
    starts: np.ndarray,
    least: float,
    kind: type[Posteriors] = Posteriors,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For observed data: the distinct modes, their covariances, and the starts that reach each."""
    chart = Chart(coordinates := Coordinates(prior))
    steps = np.full(len(chart.moving), max(likelihood.model.precision, 1e-6))
    starts = coordinates.snap(starts)
    posteriors = kind(chart, likelihood.predictor, likelihood.data, starts[:1], steps)
    modes, _, hits = distinct_modes(posteriors, starts[None], least, steps=40)
    z, covariances = modes.z[0], np.zeros((hits.size, coordinates.size, coordinates.size))
    covariances[:, chart.moving[:, None], chart.moving] = np.linalg.inv(modes.curvature[0])
    for j, (nodes, masses) in coordinates.cells.items():  # each stays within about its own cell
        covariances[:, j, j] = masses[np.searchsorted(nodes, z[:, j])] ** 2
    return z, covariances, hits[0]
