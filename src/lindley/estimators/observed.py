"""The normal approximation to the gain, from the observed information at each posterior's mode."""

from dataclasses import dataclass

import numpy as np

from lindley.effort import inference as effort
from lindley.estimators.bounds import Weighed
from lindley.estimators.simulation import Batch, Problem
from lindley.inference.modes import climb
from lindley.inference.posteriors import Posteriors, Quadratic, inner

_NUDGE = 0.01  # of a posterior standard deviation


@dataclass(frozen=True)
class Observed:
    """A sampler that draws nothing."""

    problem: Problem
    name = "observed information at the mode"
    count, setup, sources = 0, 0.0, ()

    @property
    def cost(self) -> float:
        return effort.hessian(self.problem.cost, self.problem.size)

    @property
    def memory(self) -> int:
        simulation = self.problem.simulation
        return (self.problem.size + 1) ** 2 * (simulation.observations + simulation.size)

    def weigh(self, batch: Batch) -> Weighed:
        posteriors, zeros = self.problem.of(batch), np.zeros(len(batch))
        mode = climb(posteriors, batch.z, np.arange(len(batch)), steps=60, near=1e-7)
        # The best step for a second difference is the fourth root of the rounding error.
        step = np.clip(self.problem.pilot[1].max(initial=0) ** 0.25, 1e-4, 0.3)
        signs, logs = np.linalg.slogdet(np.nan_to_num(_minus_hessian(posteriors, mode, step)))
        # Short of a mode, as at a kink, the curvature need not be positive. The expected one is.
        logs = np.where(signs > 0, logs, np.linalg.slogdet(mode.curvature)[1])
        return Weighed(logs / 2, zeros, zeros, batch.z[:, :0], batch.z[:, :0])


def _minus_hessian(posteriors: Posteriors, mode: Quadratic, step: float) -> np.ndarray:
    """By the chain rule, since second differences of a sharp likelihood itself would cancel.

    For the log-likelihood l(f(z)), the Hessian is J' l'' J + l' . f'', and then the prior's.
    """
    rows, size = np.arange(len(mode.z)), mode.gradient.shape[1]
    point, here, jacobian, _ = posteriors.slopes(mode.z, rows)

    def scores(predictions: np.ndarray) -> np.ndarray:
        observation = posteriors.with_predictions(point.observation.at(np.s_[:, 0]), predictions)
        return posteriors.scores(observation, rows)

    first, lengths = np.zeros_like(jacobian), _NUDGE / np.sqrt(mode.curvature.diagonal(0, 1, 2))
    for k in range(size):
        nudge = lengths[:, k, None] * jacobian[:, k]
        first[:, k] = (scores(here + nudge) - scores(here - nudge)) / (2 * lengths[:, k, None])

    # Second differences along each axis, and along the sum of each pair of axes.
    (i, j), units = np.triu_indices(size), step * np.eye(size)
    nudges = np.where((i == j)[:, None], units[i], units[i] + units[j])
    near = posteriors.at(posteriors.shifted(mode.z[:, None], np.vstack([nudges, -nudges])), rows)
    rises = inner(posteriors.predictions(near) - here[:, None], scores(here)[:, None])
    rises += near.log_prior - point.log_prior
    along = np.zeros((len(rows), size, size))
    along[:, i, j] = along[:, j, i] = rises.reshape(len(rows), 2, -1).sum(axis=1) / step**2
    own = along.diagonal(0, 1, 2)
    second = np.where(np.eye(size), along, (along - own[:, None] - own[..., None]) / 2)
    return -first @ jacobian.mT - second
