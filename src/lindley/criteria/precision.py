"""The standard deviation of each parameter and target, before an experiment and after it."""

import warnings
from dataclasses import replace

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.emulation import for_scoring
from lindley.criteria.fisher.laplace import is_linear
from lindley.criteria.fisher.rows import is_constant, joined, root
from lindley.estimators.expectations import estimate_posterior_sds
from lindley.numerics.programs import Form, output_forms
from lindley.priors.marginals import Guess
from lindley.study.summaries import Summarised

_PATIENCE = 0.25  # of the work that a gain may take, for twice the error
_MOST_SIMULATED = 1500  # runs of members whose effects are integrated. Standard errors serve beyond
_ROUGHEST = 0.15  # a figure with a larger relative error is left out


def posterior_sds(
    criterion: Criterion, shown: Summarised, runs: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean over experiments of each posterior standard deviation, and its error.

    NaN where it is not established. Only a criterion that uses the prior pays for simulation.
    """
    study, prior = criterion.study, criterion.prior
    unknown = np.full(len(shown.names), np.nan)
    if prior.are(Guess).any() or study.local or not shown.names:
        return unknown, unknown
    if study.population and study.first_order:
        return unknown, unknown
    if (
        (study.population or is_constant(criterion.model))
        and is_linear(study)
        and _is_normal(criterion)
    ):
        return _of_normal_posterior(criterion, shown, runs, shares), np.zeros(len(shown.names))
    if not criterion.uses_prior or (shares != 1).any():
        return unknown, unknown
    if study.population and study.population.simulated and len(runs) > _MOST_SIMULATED:
        return unknown, unknown
    settings = replace(criterion.settings, accuracy=None, rule="auto", patience=_PATIENCE)
    before = shown.prior_moments[1]
    # A target without a variance, as one with a pole is, has none after the data either.
    hopeless = np.isinf(before) & (np.arange(len(before)) >= len(shown.columns))
    sds, errors = estimate_posterior_sds(
        for_scoring(criterion, runs).study,
        runs,
        lambda theta: np.where(hopeless, np.nan, shown(theta)),
        settings,
    )
    # Unless the data clearly tame a prior without a variance, some posteriors may have none.
    some = shown(criterion.atoms(256, "probe").theta)
    with warnings.catch_warnings(action="ignore"):  # of a rival too unlikely to be drawn
        quartiles = np.nanquantile(some, [0.25, 0.75], axis=0)
    tamed = np.isfinite(before) | (sds < np.ptp(quartiles, axis=0) / 2)
    sds = np.where(tamed & (errors <= _ROUGHEST * sds), sds, np.nan)
    return np.minimum(sds, before), errors + 0 * sds  # on average, data never widen a prior


def _is_normal(criterion: Criterion) -> bool:
    return output_forms(criterion.prior.values, criterion.model.example[:1], 0) <= Form.AFFINE


def _of_normal_posterior(
    criterion: Criterion, shown: Summarised, runs: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """With theta = m + S z and information M, z has the posterior precision I + S'MS."""
    size = len(criterion.prior.names)
    theta = criterion.prior.values(np.vstack([np.zeros(size), np.eye(size)]))
    information = root(criterion.model, theta[:1], runs, shares) @ (theta[1:] - theta[0]).T
    precision, values = joined(information, np.eye(size)[None])[0], shown(theta)
    return np.linalg.norm(np.linalg.solve(precision.T, values[1:] - values[0]), axis=0)
