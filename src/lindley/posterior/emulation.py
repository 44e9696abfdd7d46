"""The posterior of a costly model: sampled on a polynomial fit, then held to the model itself."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from lindley.effort.models import POSTERIOR_FIT, WORTH_EMULATING
from lindley.errors import NoAnswer
from lindley.inference.likelihood import Likelihood
from lindley.inference.smc import Particles, resample
from lindley.models.blackbox.emulator import MISFIT, Demand
from lindley.posterior.population import population_posterior
from lindley.posterior.sampling import Sample, sample_posterior
from lindley.posterior.strata import Stratum
from lindley.priors.normal_mixture import effective_count
from lindley.settings import Settings
from lindley.study.history import History

_MISFITS = (MISFIT, 2.0)  # the second needs every draw to be weighed afresh
_CHECKED, _WEIGHED = 32, 2048  # draws
_CLOSE = 0.03  # in log likelihood: the weights would change by a few percent
_LEAST_EFFECTIVE = 0.4  # share of the draws, below which importance weights are not trusted


def posterior_of(history: History, settings: Settings) -> Sample:
    study = history.origin
    if study.population:
        return population_posterior(history, settings)
    if study.likelihood.cost <= WORTH_EMULATING or not len(history.made):
        return sample_posterior(history, settings)
    for misfit in _MISFITS:
        demand = Demand.at(history.made, misfit, POSTERIOR_FIT)
        fitted = study.emulated(demand, settings.rng("emulator"))
        if fitted.likelihood.misfit is None:
            continue
        true, rough = (
            Likelihood(s.likelihood, history.runs, history.values) for s in (study, fitted)
        )
        try:
            sample = sample_posterior(replace(history, origin=fitted), settings)
        except NoAnswer:  # only the model itself can say so
            break
        corrected = [_corrected(own, true, rough, settings.rng("check")) for own in sample.strata]
        if None not in corrected:
            return replace(sample, strata=[own for own in corrected if own])
        break
    return sample_posterior(history, settings)


def _corrected(
    stratum: Stratum, true: Likelihood, rough: Likelihood, rng: np.random.Generator
) -> Stratum | None:
    """With importance weights L(model) / L(fit), if they matter. None if they are too uneven."""
    now = stratum.particles
    for count in (_CHECKED, _WEIGHED):
        chosen = resample(now.weights, count, rng)
        theta = stratum.theta(now.points[chosen])
        logs = np.nan_to_num(true(theta) - rough(theta), nan=-np.inf, neginf=-np.inf)
        if np.sqrt(np.mean(logs**2)) < _CLOSE:
            return stratum
        if not effective_count(softmax(logs)) > _LEAST_EFFECTIVE * count:
            return None
    densities = now.densities[chosen] + logs[:, None] * [1, 0]
    evidence = now.log_evidence + logsumexp(logs) - np.log(count)
    return replace(
        stratum, particles=Particles(now.points[chosen], densities, softmax(logs), evidence)
    )
