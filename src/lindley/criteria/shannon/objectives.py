"""Builds the kernels for a search, each sized to the study."""

import math
from collections.abc import Callable
from functools import cache, partial

import jax
import numpy as np
from scipy.special import ndtri

from lindley.criteria.criterion import Criterion
from lindley.criteria.objective import Kernel, Objective
from lindley.criteria.shannon.outcomes import Outcomes, outcome_count
from lindley.criteria.shannon.surrogates import Discriminant, NestedMonteCarlo, Pooling, as_normal
from lindley.criteria.shannon.tangents import ClassFits, Fits, ModeFits
from lindley.errors import InputError
from lindley.estimators.enumeration import Grid, agrees_with_draws
from lindley.models.families import Normal
from lindley.priors.marginals import Discrete
from lindley.priors.rules import (
    Atoms,
    gauss_atoms,
    gauss_size,
    is_finite,
    sampled_atoms,
    uniforms,
)

MAX_ATOMS = 2**14
_GAUSS_ERROR = 3e-4  # of a gain: about the error of the draws that would take a rule's place
_MAX_OUTCOMES, _MAX_CLASSES, _BLOCKS = 2**17, 32, 16


def _sampled(kernel: Callable[[int], Kernel], runs: int, noise: float, trusted: bool) -> Objective:
    """Blocks of one shape, so one compilation serves both the sketches and the whole."""
    seconds = (first := kernel(0)).seconds(runs)[0]
    count = _BLOCKS if seconds < 2e-3 else _BLOCKS // 2
    kernels = jax.device_put([first, *map(kernel, range(1, count))])
    effort = float(np.clip(2000 * seconds, 2, 8))
    return Objective(kernels, lambda index: kernels[index % count], effort, noise, trusted)


def outcomes_objective(criterion: Criterion, pool: np.ndarray, runs: int) -> Objective | None:
    """The exact gain, if there are few enough outcomes at any design."""
    study, settings, model = criterion.study, criterion.settings, criterion.model
    total, hermite = runs + len(study.done), settings.rule == "gauss"
    discrete = all(family.discrete for family in model.varies)
    if total > math.log2(_MAX_OUTCOMES) or not (discrete or settings.rule in ("auto", "gauss")):
        return None
    some = np.vstack([study.done, pool[:256]])
    probe = criterion.atoms(criterion.affordable(0.1, len(some) * model.cost, 16, 256), "search", 0)
    counts = [
        settings.nodes if hermite and isinstance(family, Normal) else outcome_count(family)
        for family in model(probe.theta, some)
    ]
    if total * math.log(math.prod(counts)) > math.log(_MAX_OUTCOMES * (32 if hermite else 1)):
        return None
    outcomes = math.prod(counts) ** total
    kernel = partial(
        Outcomes, model=model, sizes=tuple(map(int, counts)), hermite=hermite, done=study.done
    )
    # A step in the data takes a step in the parameters, so the grid says how many nodes will do.
    nodes = settings.nodes if hermite else int(max(32, 2 * max(counts), 4 * total))
    few = settings.rule == "auto" and gauss_size(criterion.prior, nodes) <= 1200
    few = few and _gauss_serves(criterion, nodes, pool, runs)
    if hermite or few or (is_finite(criterion.prior) and gauss_size(criterion.prior, 2) <= 4096):
        atoms = gauss_atoms(criterion.prior, nodes)
        return Objective(
            [kernel(theta=atoms.theta, weights=atoms.weights, single=False)], noise=1e-11
        )
    if max(counts) > 64:
        return None
    count = criterion.affordable(0.01, total * model.cost, 64, 1024)

    # Blocks of one sequence have errors that cancel.
    sequence = sampled_atoms(
        criterion.prior, _BLOCKS * count, settings.rng("search"), settings.rule
    )

    def block(index: int) -> Kernel:
        theta, weights = sequence.theta[index * count :][:count], np.full(count, 1 / count)
        return kernel(theta=theta, weights=weights, single=outcomes > 4096 and discrete)

    return _sampled(block, runs, 2e-5, True)


def _gauss_serves(criterion: Criterion, nodes: int, pool: np.ndarray, runs: int) -> bool:
    """Whether a finer rule and draws agree, at some designs. A search would exploit its errors."""
    rules = [gauss_atoms(criterion.prior, count) for count in (nodes, nodes + nodes // 3)]
    study, settings = criterion.study, criterion.settings.apart()
    try:
        for design in map(criterion.whole, settings.rng("probe").choice(pool, (3, runs))):
            rough, fine = (Grid(study, design, atoms).gain() for atoms in rules)
            if abs(rough - fine) > _GAUSS_ERROR * fine + 1e-12:
                return False
    except InputError:  # the model may fail at the outer nodes alone
        return False
    return agrees_with_draws(study, design, settings, rough)


def classes(criterion: Criterion, atoms: Atoms) -> np.ndarray | None:
    """(atoms, classes) indicators, if the targets take only a few values."""
    if not criterion.study.goal:
        return None
    kinds, index = np.unique(criterion.study.goal(atoms.theta), axis=0, return_inverse=True)
    few = len(kinds) <= min(_MAX_CLASSES, len(atoms) // 4) or is_finite(criterion.prior)
    return np.eye(len(kinds))[index.ravel()] if few and len(kinds) <= 1024 else None


def _pooling(criterion: Criterion, pool: np.ndarray, runs: int) -> Pooling | None:
    """If that at least halves the data."""
    study, model = criterion.study, criterion.model
    listed = np.unique(np.vstack([study.done, pool[: runs + 1]]), axis=0)
    if study.space.continuous.any() or model.slow or len(pool) > runs:
        return None
    sd = as_normal(model(criterion.atoms(16, "probe").theta, listed))[1]
    pooling = Pooling(listed, np.flatnonzero(np.ptp(sd, axis=0)))
    return (
        pooling if 2 * _width(criterion, runs, pooling) <= _width(criterion, runs, None) else None
    )


def _width(criterion: Criterion, runs: int, pooling: Pooling | None) -> int:
    """How many values a simulated data set has."""
    count = len(pooling.runs) if pooling else runs + len(criterion.study.done)
    return count * len(criterion.model.responses) + (len(pooling.scatter) if pooling else 0)


def _simulation(
    criterion: Criterion, runs: int, pooling: Pooling | None, count: int, sets: int, index: int
) -> tuple[Atoms, dict]:
    study, prior = criterion.study, criterion.prior
    width, size = _width(criterion, runs, pooling), len(prior.names)
    rng = criterion.settings.rng("search", 0 if criterion.model.slow else index)
    points = uniforms(max(count, sets // 2), size + width, rng, criterion.settings.rule)
    if is_finite(prior) and gauss_size(prior, 2) <= 4 * count:
        atoms = gauss_atoms(prior, 2)
        own = np.searchsorted(np.cumsum(atoms.weights)[:-1], points[: sets // 2, 0])
    else:
        z = prior.latent(points[:count, :size])
        atoms, own = (
            Atoms(z, prior.values(z), np.full(count, 1 / count)),
            np.arange(sets // 2) % count,
        )
    # Noise in opposite pairs, with exact second moments, leaves a search little to exploit.
    noise = ndtri(points[: sets // 2, size:])
    if len(noise) >= 2 * width:
        noise = np.linalg.solve(np.linalg.cholesky(noise.T @ noise / len(noise)), noise.T).T
    fields = {
        "theta": atoms.theta,
        "weights": atoms.weights,
        "done": study.done,
        "pooling": pooling,
    }
    return atoms, fields | {"own": np.tile(own, 2), "noise": np.vstack([noise, -noise])}


def pairs_objective(
    criterion: Criterion, pool: np.ndarray, runs: int, count: int, inflation: float, squared: bool
) -> Objective:
    """On `count` atoms: the gain or, if `squared`, minus the squared error."""
    study, model = criterion.study, criterion.model
    probe = criterion.atoms(min(count, 256), "search", 0)
    data = model(probe.theta, np.vstack([study.done, pool[:64]]))
    mean, sd = as_normal(data)
    # The size of the terms that cancel in a log likelihood decides what float32 can bear.
    terms = ((mean.var(axis=0) + (sd**2).mean(axis=0)) / (inflation * sd).min(axis=0) ** 2).mean()
    by_class = not squared and classes(criterion, probe) is not None
    utility = "error" if squared else "classes" if by_class else "spread" if study.goal else "gain"
    atoms = min(count, gauss_size(criterion.prior, 2)) if is_finite(criterion.prior) else count
    sets = int(np.clip(2 ** np.floor(np.log2(2**20 / atoms)), 128, 1024))

    pooling = _pooling(criterion, pool, runs)

    def block(index: int) -> Kernel:
        atoms, fields = _simulation(criterion, runs, pooling, count, sets, index)
        features = None
        if by_class:
            features = classes(criterion, atoms)
        elif utility != "gain":
            features = study.goal(atoms.theta) if study.goal else atoms.theta
            features = features - atoms.weights @ features if squared else _normal_scores(features)
        return NestedMonteCarlo(
            model=model,
            utility=utility,
            single=bool(terms * (runs + len(study.done)) < 5e3),
            scattered=bool((sd != sd[0]).any()),
            features=features,
            inflation=np.float64(inflation),
            **fields,
        )

    exact_noise = all(isinstance(family, Normal) for family in data)
    exact_noise &= not (pooling and len(pooling.scatter))
    whole = utility == "gain" or is_finite(criterion.prior)
    return _sampled(block, runs, 1e-4, exact_noise and whole and inflation == 1)


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """The gain is the same on any scale, and on this one a normal fit is best."""
    from scipy.stats import rankdata

    scores = ndtri((rankdata(values, axis=0) - 0.5) / len(values))
    axes, sizes, _ = np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False)
    return axes[:, sizes > 1e-6 * sizes[0]] * math.sqrt(len(values))


def tangents_objective(
    criterion: Criterion, design: np.ndarray, pool: np.ndarray
) -> Objective | None:
    """If what is to be learned has several explanations: values of one parameter, or modes."""
    goal, discrete = criterion.study.goal, criterion.prior.are(Discrete)
    if discrete.all() or criterion.model.slow:
        return None
    runs, columns = criterion.whole(design), goal.columns if goal else np.flatnonzero(discrete)
    truths = criterion.affordable(0.005, len(discrete) * len(runs) * criterion.model.cost, 32, 128)
    fits: Fits
    if columns is not None and len(columns) == 1 and discrete[columns[0]]:
        # A few other runs make the fits good for designs unlike this one.
        fits = ClassFits(criterion, np.vstack([runs, pool[:4]]), truths, int(columns[0]))
        if len(fits.values) > _MAX_CLASSES:
            return None
    elif goal or (fits := ModeFits(criterion, runs, truths)).search.cost * truths > 0.3:
        return None
    kernel = cache(partial(fits.kernel, runs=len(design)))
    return _sampled(kernel, len(design), 1e-4, False) if kernel(0).own.shape[1] > 1 else None


def discriminant_objective(criterion: Criterion, pool: np.ndarray, runs: int) -> Objective:
    pooling = _pooling(criterion, pool, runs)
    each = _width(criterion, runs, pooling) * criterion.model.cost
    count = criterion.affordable(0.01, each, 128, 1024)

    def block(index: int) -> Kernel:
        atoms, fields = _simulation(criterion, runs, pooling, count, 2 * count, index)
        features = classes(criterion, atoms)
        return Discriminant(
            model=criterion.model, features=features, inflation=np.float64(1), **fields
        )

    return _sampled(block, runs, 1e-4, False)
