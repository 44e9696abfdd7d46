"""The normal approximation to the gain, from the observed curvature at each posterior's mode."""

from dataclasses import dataclass

import numpy as np

from lindley.estimators.modes import climb
from lindley.estimators.posteriors import Posteriors, Problem, inner
from lindley.estimators.questions import Question, Weighed
from lindley.estimators.simulation import Batch
from lindley.models.observation import Observation


@dataclass(frozen=True)
class Observed:
    """A sampler that draws nothing."""

    problem: Problem

    name = "observed information at the mode"
    count, setup = 0, 0.0

    @property
    def cost(self) -> float:
        return (self.problem.size + 1) * (self.problem.size + 10) * (self.problem.cost + 1e-7)

    @property
    def memory(self) -> int:
        simulation = self.problem.simulation
        return (self.problem.size + 1) ** 2 * (simulation.observations + simulation.size)

    def weigh(self, batch: Batch, question: Question) -> Weighed:
        posteriors, rows = self.problem.of(batch), np.arange(len(batch))
        local = climb(posteriors, batch.z, rows, steps=60, near=1e-7)
        step = np.clip(self.problem.probe()[2] ** 0.25, 1e-4, 0.3)
        signs, logs = np.linalg.slogdet(np.nan_to_num(_curvature(posteriors, local.z, step)))
        # Short of a mode, as at a kink, the curvature need not be positive. The expected one is.
        logs = np.where(signs > 0, logs, np.linalg.slogdet(local.curvature)[1])
        nothing = np.zeros((len(batch), 0))
        return Weighed(logs / 2, np.zeros(len(batch)), np.zeros(len(batch)), nothing, nothing)


def _curvature(posteriors: Posteriors, z: np.ndarray, step: float) -> np.ndarray:
    """By the chain rule, since second differences of a sharp likelihood itself would cancel."""
    rows, size = np.arange(len(z)), len(posteriors.moving)
    point, slopes, _ = posteriors.slopes(z, rows)
    data, width = [family[:, 0] for family in point.data], len(posteriors.simulation.groups.runs)

    def scores(features: np.ndarray) -> np.ndarray:
        fields = [list(family.arrays) for family in data]
        for i, (k, f) in enumerate(posteriors.varying):
            fields[k][f] = features[:, i * width : (i + 1) * width]
        return posteriors.scores(
            Observation(f.of(*a) for f, a in zip(data, fields, strict=True)), rows
        )

    here, falls = point.features[:, 0], np.zeros_like(slopes)
    lengths = 0.01 / np.sqrt(np.diagonal(posteriors.local(z, rows).curvature, axis1=1, axis2=2))
    for k in range(size):
        nudge = lengths[:, k, None] * slopes[:, k]
        falls[:, k] = (scores(here - nudge) - scores(here + nudge)) / (2 * lengths[:, k, None])
    i, j = np.triu_indices(size)
    units = step * np.eye(size)
    nudges = np.where((i == j)[:, None], units[i], units[i] + units[j])
    near = posteriors.at(posteriors.shifted(z[:, None], np.vstack([nudges, -nudges])), rows)
    rises = (
        inner(near.features - point.features, scores(here)[:, None])
        + near.log_prior
        - point.log_prior
    )
    along = np.zeros((len(z), size, size))
    along[:, i, j] = along[:, j, i] = rises.reshape(len(z), 2, -1).sum(axis=1) / step**2
    own = np.diagonal(along, axis1=1, axis2=2)
    bends = np.where(np.eye(size), along, (along - own[:, None] - own[..., None]) / 2)
    return falls @ slopes.mT - bends
