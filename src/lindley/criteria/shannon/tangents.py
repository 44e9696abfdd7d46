"""What a search climbs to tell explanations apart, when the data are too precise for atoms.

The explanations of a simulated experiment are rival models, or the modes of one. Each is fitted
once and replaced by its tangent there, whose evidence has a closed form at any design.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.objective import Kernel, static
from lindley.criteria.shannon.surrogates import as_normal, signed_level
from lindley.estimators.chart import Chart
from lindley.estimators.modes import climb, distinct_modes
from lindley.estimators.posteriors import Local, Problem, inner, times
from lindley.estimators.proposals import Importance
from lindley.estimators.simulation import Batch, Simulation
from lindley.models.model import Model
from lindley.numerics.arrays import Array
from lindley.numerics.linalg import whitening

_STEP = 0.01  # for slopes, in prior standard deviations
_NOISES = 8  # data sets from each truth
_STARTS, _MODES = 16, 6  # of the search for modes, and the most that are kept


class Tangents(Kernel):
    """The gain about which class of explanation is true. It is exact for linear models."""

    model: Model
    jointly: bool = static()  # add the gain about the other parameters, once the class is known
    theta: Array  # the truths; then each class's fit to each, and a step from it along d axes
    fits: Array  # (truths, classes, d), where the prior is standard normal
    own: Array  # (truths, classes) indicators
    log_chances: Array  # (truths, classes)
    noise: Array  # (truths, responses * runs, data sets)
    done: Array

    def score(self, design: Array, counts: Array) -> Array:
        truths, classes, size = self.fits.shape
        mean, sd = as_normal(self.model.predict(self.theta, jnp.concatenate([self.done, design])))
        y = mean[:truths, :, None] + sd[:truths, :, None] * self.noise
        mean, sd = (a[truths:].reshape(truths, classes, size + 1, -1) for a in (mean, sd))
        centre, sd = mean[:, :, 0], sd[:, :, 0]
        slopes = (mean[:, :, 1:] - centre[:, :, None]) / (_STEP * sd[:, :, None])
        misses = (y[:, None] - centre[..., None]) / sd[..., None]
        white, log_det = whitening(slopes @ slopes.mT * (1 + 1e-13 * np.eye(size)) + np.eye(size))
        mended, within = white @ (slopes @ misses - self.fits[..., None]), log_det / 2
        before = self.log_chances - within - jnp.log(sd).sum(2) - 0.5 * (self.fits**2).sum(2)
        logs = before[..., None] - 0.5 * ((misses**2).sum(axis=2) - (mended**2).sum(axis=2))
        told = (self.own[..., None] * jax.nn.log_softmax(logs, axis=1)).sum(axis=1)
        # One poor fit must not outweigh all the others.
        rest = (self.own * (self.jointly * within - self.log_chances)).sum(axis=1)
        return jnp.logaddexp(told, -8.0).mean() + rest.mean()

    def level(self, score: Array) -> tuple[Array, Array]:
        return signed_level(score)

    def seconds(self, runs: int) -> tuple[float, float]:
        width, (truths, classes, size) = self.noise.shape[1], self.fits.shape
        once = len(self.theta) * width * (self.model.cost + 1e-9 * (size + _NOISES))
        once += 1e-6 * truths * classes
        return 3 * once, once


class Fits:
    """Explanations of experiments that are simulated at some runs."""

    def __init__(self, criterion: Criterion, runs: np.ndarray, truths: int) -> None:
        settings = criterion.settings
        self.settings = replace(settings, seed=int(settings.rng("fits").integers(2**62)))
        self.simulation = Simulation(criterion.study, runs, self.settings)
        self.problem, self.truths = Problem(Chart(self.simulation)), truths
        self.size = 0  # the most parameters that the data of one explanation depend on

    def explanations(self, batch: Batch) -> tuple[Local, np.ndarray, np.ndarray]:
        """Fits (truths, count), which are real rather than padding, and each truth's own."""
        raise NotImplementedError

    def kernel(self, index: int, runs: int) -> Tangents:
        simulation, study, truths = self.simulation, self.simulation.study, self.truths
        batch = simulation.batch(index * truths, (index + 1) * truths)
        local, real, own = self.explanations(batch)
        told = local.curvature.diagonal(axis1=2, axis2=3)
        self.size = self.size or max((told > 1 + 1e-9).sum(axis=2).max(), 1)
        axes = self.problem.chart.moving[np.argsort(-told)[..., : self.size]]
        steps = np.pad(_STEP * np.eye(simulation.size)[axes], ((0, 0), (0, 0), (1, 0), (0, 0)))
        around = study.prior.values(local.z[:, :, None] + steps).reshape(-1, simulation.size)
        width = (len(study.done) + runs) * len(study.likelihood.responses)
        noise = self.settings.rng("search", index).standard_normal((truths, width, _NOISES // 2))
        return Tangents(
            model=study.likelihood,
            jointly=study.goal is None,
            theta=np.vstack([batch.theta, around]),
            fits=np.take_along_axis(local.z, axes, axis=2),
            own=np.eye(real.shape[1])[own],
            log_chances=np.where(real, simulation.log_mass(local.z, simulation.discrete), -1e100),
            noise=np.concatenate([noise, -noise], axis=2),
            done=study.done,
        )


class ClassFits(Fits):
    """One for each value of a discrete parameter, such as which rival is true."""

    def __init__(self, criterion: Criterion, runs: np.ndarray, truths: int, column: int) -> None:
        super().__init__(criterion, runs, truths)
        self.column, self.values = column, self.simulation.cells[column][0]

    def explanations(self, batch: Batch) -> tuple[Local, np.ndarray, np.ndarray]:
        index = np.arange(len(batch) * len(self.values)).reshape(len(batch), -1)
        rows, classes = np.divmod(index.ravel(), len(self.values))
        starts = batch.z[rows]
        starts[:, self.column] = self.values[classes]
        own = np.searchsorted(self.values, batch.z[:, self.column])
        return climb(self.problem.of(batch), starts, rows)[index], index >= 0, own


class ModeFits(Fits):
    """One for each mode of the posterior: the aliases that these runs cannot tell apart."""

    def __init__(self, criterion: Criterion, runs: np.ndarray, truths: int) -> None:
        super().__init__(criterion, runs, truths)
        self.search, self.count = Importance(self.problem, 0, _STARTS), 0

    def explanations(self, batch: Batch) -> tuple[Local, np.ndarray, np.ndarray]:
        starts = np.hstack([batch.z[:, None], self.search.pool.best(batch, _STARTS)])
        modes, masses, _ = distinct_modes(self.problem.of(batch), starts)
        apart = modes.z - batch.z[:, None]
        moved = apart[..., self.problem.chart.moving]
        alike = ~apart[..., self.simulation.discrete].any(axis=2) & (masses > 0)
        own = np.where(alike, inner(times(modes.curvature, moved), moved), np.inf).argmin(axis=1)
        rows = np.arange(len(batch))
        masses[rows, own] = 2  # so that it comes first
        self.count = self.count or min(int(np.quantile((masses > 0.01).sum(axis=1), 0.95)), _MODES)
        order = np.argsort(-masses)[:, np.arange(self.count).clip(max=masses.shape[1] - 1)]
        real = (masses[rows[:, None], order] > 0) & (np.arange(self.count) < masses.shape[1])
        return modes[rows[:, None], np.where(real, order, own[:, None])], real, 0 * own
