"""Pilot solves choose the method, and the loosest tolerance that the responses cannot detect."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lindley.effort.models import step_cost
from lindley.errors import InputError
from lindley.factors import Factor
from lindley.models.observation import Observation
from lindley.models.ode.solution import Solution
from lindley.models.ode.solver import LANES, MAX_STEPS
from lindley.priors.prior import Prior

# Relative tolerances and floors. A response on a log scale needs a low floor.
_LADDER = ((1e-6, 1e-9), (1e-7, 1e-14), (1e-8, 1e-24), (1e-10, 1e-50), (1e-12, 1e-60))
_MANY_STEPS = 2000  # between two breaks, beyond which the implicit solver is tried
# Errors in the responses, in standard deviations of their noise: one that is aimed for, and one
# that would begin to bias the results.
_NEGLIGIBLE, _INTOLERABLE = 2e-3, 0.1


class Pilot(NamedTuple):
    theta: np.ndarray
    runs: np.ndarray

    @classmethod
    def of(cls, prior: Prior, factors: Mapping[str, Factor], time: int) -> "Pilot":
        """Draws, some of them far out; and four settings, at times on an even and a log scale."""
        rng, size = np.random.default_rng(0), len(factors)
        uniforms = rng.random((LANES, len(prior.names)))
        uniforms[::4] = np.clip(3 * uniforms[::4] - 1, 0.002, 0.998)
        steps = np.vstack([np.zeros(size), np.ones(size), rng.random((2, size))]).repeat(32, axis=0)
        early = np.geomspace(1e-4, 0.05, 32).reshape(8, 4).T
        steps[:, time] = np.hstack([early, np.linspace(0.05, 1, 96).reshape(24, 4).T]).ravel()
        columns = [factor.spread(u) for factor, u in zip(factors.values(), steps.T, strict=True)]
        return cls(prior.values(prior.latent(uniforms)), np.column_stack(columns))

    @property
    def sizes(self) -> np.ndarray:
        """Of the parameters, then the factors."""
        sizes = np.append(np.median(abs(self.theta), axis=0), abs(self.runs).max(axis=0))
        return np.where(sizes > 0, sizes, 1)


class Trial(NamedTuple):
    solution: Solution
    failures: int  # draws
    seconds: float  # for one solve
    states: np.ndarray  # (draws, runs, states)


def _trial(solution: Solution, pilot: Pilot, stiff: bool, **tolerance: Any) -> Trial:
    solver, equations = solution.solver, solution.solver.equations
    solver = solver.replace(stiff=stiff, tolerance=solver.tolerance._replace(**tolerance))
    solution, size = solution.replace(solver=solver), len(equations.states)
    ys, steps = solution.compute(*pilot, np.arange(size))
    failed = ~np.isfinite(ys).all(axis=(1, 2, 3))
    operations = 2 * equations.rates.count + len(equations.rates.program.steps)  # with the loads
    each = step_cost(size, operations, stiff)
    return Trial(solution, failed.sum(), float(steps[~failed].max(initial=1)) * each, ys[:, :, 0])


def _first_trial(solution: Solution, pilot: Pilot, stiff: bool, steps: int) -> Trial:
    """The size of each state sets its absolute tolerance, and is itself found by solving."""
    (relative, floor), scale = _LADDER[0], solution.solver.tolerance.scale
    for _ in range(4):
        trial = _trial(
            solution, pilot, stiff, relative=relative, floor=floor, scale=scale, steps=steps
        )
        peaks = np.median(np.nan_to_num(abs(trial.states), posinf=0).max(axis=1), axis=0)
        scale, before = np.where(peaks > 1e-80, peaks, scale), scale
        if (abs(np.log10(scale / before)) < 1).all():
            break
    return trial


def _distance(rough: Trial, fine: Trial, respond: Callable[[np.ndarray], Observation]) -> float:
    """The largest difference in a response, in standard deviations of its noise."""
    solved, largest = np.isfinite([rough.states, fine.states]).all(axis=(0, 3)), 0.0
    for first, second in zip(respond(rough.states), respond(fine.states), strict=True):
        (mean, _), (truth, sd) = first.stabilised(), second.stabilised()
        gaps = np.nan_to_num(abs(mean - truth) / sd, nan=np.inf)
        largest = gaps[solved & np.isfinite(truth) & (sd > 0)].max(initial=largest)
    return largest


def tuned(
    solution: Solution, pilot: Pilot, respond: Callable[[np.ndarray], Observation]
) -> tuple[Solution, float]:
    """And the seconds for one solve. `respond` gives the responses at the pilot's states."""
    trials = [_first_trial(solution, pilot, False, _MANY_STEPS)]
    for stiff in (True, False):
        if all(trial.failures for trial in trials):
            trials.append(_first_trial(solution, pilot, stiff, MAX_STEPS))
    best = min(trials, key=lambda trial: (trial.failures, trial.seconds))
    failures, stiff = best.failures, best.solution.solver.stiff
    for relative, floor in _LADDER[1:]:
        tighter = _trial(
            best.solution, pilot, stiff, relative=relative, floor=floor, steps=MAX_STEPS
        )
        if (
            distance := _distance(best, tighter, respond)
        ) < _NEGLIGIBLE or tighter.failures > failures:
            break
        best = tighter
    if distance > _INTOLERABLE:
        raise InputError(
            "The ode cannot be solved to well within the noise of the responses: it may be "
            "chaotic, or a state too near zero for its logarithm. Shorten the range of "
            f"{solution.solver.equations.time}, narrow the priors, or allow more noise."
        )
    solver = best.solution.solver
    solver = solver.replace(tolerance=solver.tolerance._replace(steps=MAX_STEPS))
    return solution.replace(solver=solver), best.seconds
