"""Objectives on simulated data, each sized to the study."""

import math
from typing import Any

import numpy as np
from scipy.special import ndtri

from lindley.criteria.criterion import Criterion
from lindley.criteria.objective import Kernel, Objective, padded_size
from lindley.criteria.shannon.blocks import in_blocks
from lindley.criteria.shannon.simulated import Discriminant, NestedMonteCarlo, Pooling
from lindley.effort import inference as effort
from lindley.effort.costs import affordable
from lindley.estimators import nested
from lindley.estimators.expectations import FEW_CLASSES
from lindley.models.families import Normal
from lindley.priors.rules import Atoms, finite_atoms, is_finite, uniforms

NOISE = 1e-4  # in the level of an objective on simulated data
_PAIRS = 2**20  # of a data set and an atom, in one block
_MOST_FINITE_CLASSES = 1024
_LARGEST_IN_SINGLE = 5e3  # terms that cancel in a log-likelihood, to leave it good to 0.001


def classes(criterion: Criterion, atoms: Atoms) -> np.ndarray | None:
    """(atoms, classes) indicators, if the targets take only a few values."""
    if not criterion.study.goal:
        return None
    values, index = np.unique(criterion.study.goal(atoms.theta), axis=0, return_inverse=True)
    most = _MOST_FINITE_CLASSES if is_finite(criterion.prior) else min(FEW_CLASSES, len(atoms) // 4)
    return np.eye(len(values))[index.ravel()] if len(values) <= most else None


class _Experiments:
    """The fixed draws and noise of each block."""

    def __init__(self, criterion: Criterion, pool: np.ndarray, runs: int) -> None:
        self.criterion, study, model = criterion, criterion.study, criterion.model
        self.dear, self.pooling = effort.is_dear(model.cost), None
        self.width = (padded_size(runs) + len(study.done)) * len(model.responses)
        if study.space.continuous.any() or self.dear or len(pool) > runs:
            return
        listed = np.unique(np.vstack([study.done, pool]), axis=0)
        sd = model(criterion.atoms(16, "probe").theta, listed).as_normal()[1]
        scatter = np.flatnonzero(np.ptp(sd, axis=0))
        if 2 * (width := sd.shape[1] + len(scatter)) <= self.width:
            self.pooling, self.width = Pooling(listed, scatter), width

    def block(self, index: int, count: int, sets: int) -> tuple[Atoms, dict[str, Any]]:
        """The atoms, and the fields of a kernel. For a dear model, all blocks share their atoms."""
        criterion, prior, half = self.criterion, self.criterion.prior, sets // 2
        rng, size = criterion.settings.rng("search", 0 if self.dear else index), len(prior.names)
        points = uniforms(max(count, half), size + self.width, rng, criterion.settings.rule)
        if atoms := finite_atoms(prior, 4 * count):
            truth = np.searchsorted(np.cumsum(atoms.weights)[:-1], points[:half, 0])
        else:
            z, truth = prior.latent(points[:count, :size]), np.arange(half) % count
            atoms = Atoms(z, prior.values(z), np.full(count, 1 / count))
        # Antithetic noise, with exact second moments, leaves a search little to exploit.
        noise = ndtri(points[:half, size:])
        if half >= 2 * self.width:
            noise = np.linalg.solve(np.linalg.cholesky(noise.T @ noise / half), noise.T).T
        return atoms, {
            "model": criterion.model,
            "done": criterion.study.done,
            "pooling": self.pooling,
            "theta": atoms.theta,
            "weights": atoms.weights,
            "truth": np.tile(truth, 2),
            "noise": np.vstack([noise, -noise]),
        }


def _utility(criterion: Criterion, atoms: Atoms, by_class: bool) -> tuple[nested.Utility, Any]:
    """That of a posterior over these atoms, and the features that it needs."""
    goal = criterion.study.goal
    if not criterion.in_nats:
        targets = goal(atoms.theta) if goal else atoms.theta
        return nested.variance_left, targets - atoms.weights @ targets
    if not goal:
        return nested.gain, None
    if by_class:
        return nested.class_gain, classes(criterion, atoms)
    return nested.normal_gain, _normal_scores(goal(atoms.theta))


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """Uncorrelated ones. The gain is the same on any scale, and here a normal fit is best."""
    from scipy.stats import rankdata

    scores = ndtri((rankdata(values, axis=0) - 0.5) / len(values))
    axes, sizes, _ = np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False)
    return axes[:, sizes > 1e-6 * sizes[0]] * math.sqrt(len(values))


def nested_objective(
    criterion: Criterion, pool: np.ndarray, runs: int, count: int, inflation: float
) -> Objective:
    """On `count` atoms, with the noise widened by `inflation`."""
    study, experiments = criterion.study, _Experiments(criterion, pool, runs)
    probe = criterion.atoms(min(count, 256), "search", 0)
    observation = criterion.model(probe.theta, np.vstack([study.done, pool[:64]]))
    mean, sd = observation.as_normal()
    terms = (mean.var(axis=0) + (sd**2).mean(axis=0)) / (inflation * sd).min(axis=0) ** 2
    by_class = classes(criterion, probe) is not None
    sets = affordable(_PAIRS, len(finite_atoms(criterion.prior, count) or range(count)), 128, 1024)

    def block(index: int) -> Kernel:
        atoms, fields = experiments.block(index, count, sets)
        utility, features = _utility(criterion, atoms, by_class)
        return NestedMonteCarlo(
            utility=utility,
            features=features,
            single=bool(terms.mean() * (runs + len(study.done)) < _LARGEST_IN_SINGLE),
            known_noise=bool((sd == sd[0]).all()),
            inflation=np.float64(inflation),
            **fields,
        )

    normal = all(isinstance(family, Normal) for family in observation)
    normal &= not (experiments.pooling and len(experiments.pooling.scatter))
    # Targets are averages over the other parameters, for which atoms are often too sparse.
    whole = (criterion.in_nats and not study.goal) or is_finite(criterion.prior)
    return in_blocks(block, runs, NOISE, trusted=normal and whole and inflation == 1)


def discriminant_objective(criterion: Criterion, pool: np.ndarray, runs: int) -> Objective:
    experiments = _Experiments(criterion, pool, runs)
    count = affordable(effort.GRADIENT, experiments.width * criterion.model.cost, 128, 1024)

    def block(index: int) -> Kernel:
        atoms, fields = experiments.block(index, count, 2 * count)
        return Discriminant(features=classes(criterion, atoms), **fields)

    return in_blocks(block, runs, NOISE, trusted=False)
