"""What a search climbs to tell explanations apart, when the data are too precise for atoms.

The explanations of a simulated experiment are rival models, or the modes of one. Each is fitted
once and linearised there. With its standardised Jacobian J and residuals r at the fit m,

    -2 log evidence = r'r + m'm - (J'r - m)' (I + J'J)^-1 (J'r - m) + log det(I + J'J) + 2 log sd

at any design. The gain is that about which explanation is true, plus log det(I + J'J) / 2.
"""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.objective import Objective, padded_size, static
from lindley.criteria.shannon.blocks import in_blocks
from lindley.criteria.shannon.objectives import NOISE
from lindley.criteria.shannon.simulated import OnNormalData
from lindley.effort import inference as effort
from lindley.effort.costs import ARITHMETIC, SMALL_MATRIX, affordable
from lindley.estimators.expectations import FEW_CLASSES
from lindley.estimators.importance import Importance
from lindley.estimators.simulation import Batch, Problem, Simulation
from lindley.inference.modes import climb, distinct_modes
from lindley.inference.posteriors import Quadratic, inner, times
from lindley.numerics.arrays import Array
from lindley.numerics.linalg import whitening
from lindley.priors.marginals import Discrete

_STEP = 0.01  # for slopes, in prior standard deviations
_SETS = 8  # from each truth
_STARTS, _MODES = 16, 6  # of the search for modes, and the most that are kept
_SLIGHT = 0.01  # of the greatest mode's mass
_FLOOR = -8.0  # on a log probability: one poor fit must not outweigh all the others


class Tangents(OnNormalData):
    """`theta` holds the truths; then each fit to each, and a step from it along d axes."""

    jointly: bool = static()  # count the gain about the parameters too
    fits: Array  # (truths, explanations, d), where the prior is standard normal
    true: Array  # (truths, explanations) indicators
    log_chances: Array  # (truths, explanations)
    noise: Array  # (truths, values, data sets)

    def score(self, design: Array, counts: Array) -> Array:
        truths, explanations, size = self.fits.shape
        mean, sd = self.normal_data(design, counts)
        y = mean[:truths, :, None] + sd[:truths, :, None] * self.noise
        mean, sd = (a[truths:].reshape(truths, explanations, size + 1, -1) for a in (mean, sd))
        centre, sd = mean[:, :, 0], sd[:, :, 0]
        slopes = (mean[:, :, 1:] - centre[:, :, None]) / (_STEP * sd[:, :, None])
        residuals = (y[:, None] - centre[..., None]) / sd[..., None]
        white, log_det = whitening(slopes @ slopes.mT * (1 + 1e-13 * np.eye(size)) + np.eye(size))
        explained = white @ (slopes @ residuals - self.fits[..., None])
        constant = log_det + 2 * jnp.log(sd).sum(axis=2) + (self.fits**2).sum(axis=2)
        deviance = constant[..., None] + (residuals**2).sum(axis=2) - (explained**2).sum(axis=2)
        posterior = jax.nn.log_softmax(self.log_chances[..., None] - deviance / 2, axis=1)
        of_truth = jnp.logaddexp((self.true[..., None] * posterior).sum(axis=1), _FLOOR)
        rest = (self.true * (self.jointly * log_det / 2 - self.log_chances)).sum(axis=1)
        return of_truth.mean() + rest.mean()

    def seconds(self, runs: int) -> tuple[float, float]:
        width, (truths, explanations, size) = self.noise.shape[1], self.fits.shape
        once = len(self.theta) * width * (self.model.cost + ARITHMETIC * (size + _SETS))
        once += SMALL_MATRIX * truths * explanations
        return effort.VALUES_PER_GRADIENT * once, once


class _Fits:
    """Explanations of experiments that are simulated at some runs."""

    def __init__(self, criterion: Criterion, runs: np.ndarray, truths: int) -> None:
        settings = criterion.settings
        self.settings = replace(settings, seed=int(settings.rng("fits").integers(2**62)))
        self.simulation = Simulation(criterion.study, runs, self.settings)
        self.problem, self.truths = Problem(self.simulation), truths
        self.coordinates = self.simulation.coordinates
        self.size = 0  # the most parameters that the data of one explanation depend on

    def explanations(self, batch: Batch) -> tuple[Quadratic, np.ndarray, np.ndarray]:
        """Fits (truths, count), which are real rather than padding, and each truth's own."""
        raise NotImplementedError

    def kernel(self, index: int, runs: int) -> Tangents:
        study, truths, size = self.simulation.study, self.truths, self.coordinates.size
        batch = self.simulation.batch(index * truths, (index + 1) * truths)
        fits, real, own = self.explanations(batch)
        precisions = fits.curvature.diagonal(axis1=2, axis2=3)
        self.size = self.size or max((precisions > 1 + 1e-9).sum(axis=2).max(), 1)
        axes = self.problem.chart.moving[np.argsort(-precisions)[..., : self.size]]
        steps = np.pad(_STEP * np.eye(size)[axes], ((0, 0), (0, 0), (1, 0), (0, 0)))
        around = study.prior.values(fits.z[:, :, None] + steps).reshape(-1, size)
        width = (len(study.done) + padded_size(runs)) * len(study.likelihood.responses)
        noise = self.settings.rng("search", index).standard_normal((truths, width, _SETS // 2))
        log_chances = self.coordinates.log_mass(fits.z, self.coordinates.discrete)
        return Tangents(
            model=study.likelihood,
            jointly=study.goal is None,
            theta=np.vstack([batch.theta, around]),
            fits=np.take_along_axis(fits.z, axes, axis=2),
            true=np.eye(real.shape[1])[own],
            log_chances=np.where(real, log_chances, -1e100),
            noise=np.concatenate([noise, -noise], axis=2),
            done=study.done,
        )


class _ClassFits(_Fits):
    """One for each value of a discrete parameter, such as which rival is true."""

    def __init__(self, criterion: Criterion, runs: np.ndarray, truths: int, column: int) -> None:
        super().__init__(criterion, runs, truths)
        self.column, self.values = column, self.coordinates.cells[column][0]

    def explanations(self, batch: Batch) -> tuple[Quadratic, np.ndarray, np.ndarray]:
        index = np.arange(len(batch) * len(self.values)).reshape(len(batch), -1)
        rows, classes = np.divmod(index.ravel(), len(self.values))
        starts = batch.z[rows]
        starts[:, self.column] = self.values[classes]
        own = np.searchsorted(self.values, batch.z[:, self.column])
        return climb(self.problem.of(batch), starts, rows)[index], index >= 0, own


class _ModeFits(_Fits):
    """One for each mode of the posterior: the aliases that these runs cannot tell apart."""

    def __init__(self, criterion: Criterion, runs: np.ndarray, truths: int) -> None:
        super().__init__(criterion, runs, truths)
        self.search, self.count = Importance(self.problem, 0, _STARTS), 0

    def explanations(self, batch: Batch) -> tuple[Quadratic, np.ndarray, np.ndarray]:
        starts = np.hstack([batch.z[:, None], self.search.pool.likeliest(batch, _STARTS)])
        modes, masses, _ = distinct_modes(self.problem.of(batch), starts)
        apart, rows = modes.z - batch.z[:, None], np.arange(len(batch))[:, None]
        moved = apart[..., self.problem.chart.moving]
        alike = ~apart[..., self.coordinates.discrete].any(axis=2) & (masses > 0)
        own = np.where(alike, inner(times(modes.curvature, moved), moved), np.inf).argmin(axis=1)
        masses[rows[:, 0], own] = np.inf  # so that it comes first
        usual = int(np.quantile((masses > _SLIGHT).sum(axis=1), 0.95))
        self.count = self.count or min(usual, _MODES)
        order = np.argsort(-masses)[:, np.arange(self.count).clip(max=masses.shape[1] - 1)]
        real = (masses[rows, order] > 0) & (np.arange(self.count) < masses.shape[1])
        return modes[rows, np.where(real, order, own[:, None])], real, 0 * own


def tangents_objective(
    criterion: Criterion, design: np.ndarray, pool: np.ndarray
) -> Objective | None:
    """If what is to be learned has several explanations: values of one parameter, or modes."""
    goal, discrete = criterion.study.goal, criterion.prior.are(Discrete)
    if discrete.all() or effort.is_dear(criterion.model.cost):
        return None
    runs, columns = criterion.whole(design), goal.columns if goal else np.flatnonzero(discrete)
    truths = affordable(
        effort.GRADIENT, 2 * len(discrete) * len(runs) * criterion.model.cost, 32, 128
    )
    fits: _Fits
    if columns is not None and len(columns) == 1 and discrete[columns[0]]:
        # A few other runs make the fits good for designs unlike this one.
        fits = _ClassFits(criterion, np.vstack([runs, pool[:4]]), truths, int(columns[0]))
        if len(fits.values) > FEW_CLASSES:
            return None
    elif (
        goal or (fits := _ModeFits(criterion, runs, truths)).search.cost * truths > effort.MODE_FITS
    ):
        return None
    block = cache(lambda index: fits.kernel(index, len(design)))
    several = block(0).true.shape[1] > 1
    return in_blocks(block, len(design), NOISE, trusted=False) if several else None
