"""What a search climbs to tell rival models apart, when the data are too precise for atoms.

Each rival is fitted once to each simulated experiment, and replaced by its tangent there, whose
evidence has a closed form at any design. This is exact for linear models.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.objective import Kernel, static
from lindley.criteria.shannon.estimation.chart import Chart
from lindley.criteria.shannon.estimation.modes import climb
from lindley.criteria.shannon.estimation.posteriors import Problem
from lindley.criteria.shannon.estimation.simulation import Simulation
from lindley.criteria.shannon.surrogates import as_normal, signed_level
from lindley.study.arrays import Array
from lindley.study.model import Model

_STEP = 0.01  # for slopes, in prior standard deviations
_NOISES = 8  # data sets from each truth


class Tangents(Kernel):
    """The gain about a discrete parameter, whose values are the classes."""

    model: Model = static()
    jointly: bool = static()  # add the gain about the other parameters, once the class is known
    theta: Array  # the truths; then each class's fit to each, and a step from it along d axes
    fits: Array  # (truths, classes, d), where the prior is standard normal
    own: Array  # (truths, classes) indicators
    chances: Array
    noise: Array  # (truths, responses * runs, data sets)
    done: Array

    def score(self, design: Array) -> Array:
        truths, classes, size = self.fits.shape
        mean, sd = as_normal(self.model.predict(self.theta, jnp.concatenate([self.done, design])))
        y = mean[:truths, :, None] + sd[:truths, :, None] * self.noise
        mean, sd = (a[truths:].reshape(truths, classes, size + 1, -1) for a in (mean, sd))
        centre, sd = mean[:, :, 0], sd[:, :, 0]
        slopes = (mean[:, :, 1:] - centre[:, :, None]) / (_STEP * sd[:, :, None])
        misses = (y[:, None] - centre[..., None]) / sd[..., None]
        lower = jnp.linalg.cholesky(slopes @ slopes.mT * (1 + 1e-13 * np.eye(size)) + np.eye(size))
        mended = jax.scipy.linalg.solve_triangular(
            lower, slopes @ misses - self.fits[..., None], lower=True
        )
        within = jnp.log(lower.diagonal(axis1=2, axis2=3)).sum(axis=2)
        before = jnp.log(self.chances) - within - jnp.log(sd).sum(2) - 0.5 * (self.fits**2).sum(2)
        logs = before[..., None] - 0.5 * ((misses**2).sum(axis=2) - (mended**2).sum(axis=2))
        told = (self.own[..., None] * jax.nn.log_softmax(logs, axis=1)).sum(axis=1)
        # One poor fit must not outweigh all the others.
        gain = jnp.logaddexp(told, -8.0).mean() - self.chances @ jnp.log(self.chances)
        return gain + self.jointly * (self.own * within).sum() / truths

    def level(self, score: Array) -> tuple[Array, Array]:
        return signed_level(score)

    def seconds(self, runs: int) -> tuple[float, float]:
        width, (truths, classes, size) = self.noise.shape[1], self.fits.shape
        once = len(self.theta) * width * (self.model.cost + 1e-9 * (size + _NOISES))
        once += 1e-6 * truths * classes
        return 3 * once, once


class Fits:
    """Every class fitted to experiments simulated at some runs."""

    def __init__(self, criterion: Criterion, column: int, runs: np.ndarray) -> None:
        settings = criterion.settings
        self.settings = replace(settings, seed=int(settings.rng("fits").integers(2**62)))
        self.simulation = Simulation(criterion.study, runs, self.settings)
        self.problem, self.column = Problem(Chart(self.simulation)), column
        self.values, self.chances = self.simulation.cells[column]
        self.axes: np.ndarray | None = None

    def kernel(self, index: int, truths: int, runs: int) -> Tangents:
        study, classes = self.simulation.study, len(self.values)
        batch = self.simulation.batch(index * truths, (index + 1) * truths)
        starts = batch.z.repeat(classes, axis=0)
        starts[:, self.column] = np.tile(self.values, truths)
        local = climb(self.problem.of(batch), starts, np.arange(truths).repeat(classes))
        if self.axes is None:  # each class needs only the parameters that its data depend on
            told = local.curvature.diagonal(axis1=1, axis2=2).reshape(truths, classes, -1).max(0)
            size = max((told > 1 + 1e-9).sum(axis=1).max(), 1)
            self.axes = self.problem.chart.moving[np.argsort(-told)[:, :size]]
        fits = local.z.reshape(truths, classes, -1)
        steps = np.pad(_STEP * np.eye(fits.shape[2])[self.axes], ((0, 0), (1, 0), (0, 0)))
        around = study.prior.values(fits[:, :, None] + steps).reshape(-1, fits.shape[2])
        width = (len(study.done) + runs) * len(study.likelihood.responses)
        noise = self.settings.rng("search", index).standard_normal((truths, width, _NOISES // 2))
        return Tangents(
            model=study.likelihood,
            jointly=study.goal is None,
            theta=np.vstack([batch.theta, around]),
            fits=np.take_along_axis(fits, self.axes[None], axis=2),
            own=1.0 * (batch.z[:, [self.column]] == self.values),
            chances=self.chances,
            noise=np.concatenate([noise, -noise], axis=2),
            done=study.done,
        )
