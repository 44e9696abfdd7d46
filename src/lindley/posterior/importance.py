"""Adaptive multiple importance sampling (Cornuet, Marin, Mira and Robert 2012).

For a likelihood too costly to temper. The first proposal is normal at each mode, and each later one
is fitted to all the draws so far. With equal rounds, a draw has the weight

    prior * likelihood / (the mean of all the proposals),

so none is wasted, and the mean weight is the evidence.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from lindley.control import Control
from lindley.effort import observed as effort
from lindley.inference.likelihood import Likelihood
from lindley.inference.smc import Particles, defensive
from lindley.posterior.modes import Modes, trimmed
from lindley.posterior.strata import COMPONENTS, Stratum
from lindley.priors.normal_mixture import NormalMixture, effective_count, fit_gaussians
from lindley.priors.rules import uniforms

TRUSTED = 200  # effective draws: means are then good to 7% of a standard deviation
_WANTED = 1000  # and to 3%
_ROUNDS, _MOST_ROUNDS = 4, 12
_WIDER = 1.15  # than the normal approximation or the fit, since too narrow is worse than too wide
_LEAST_SHARE = 0.02  # of the first round, for each mode: Laplace's masses are rough
_DRAWS_A_DIMENSION = 5  # effective ones, that a fit needs


def first_proposal(modes: Modes) -> NormalMixture:
    shares = softmax(np.maximum(modes.log_masses, -1e300)) + _LEAST_SHARE
    return replace(modes.normals, shares=shares / shares.sum())


def importance_sampled(
    stratum: Stratum, start: NormalMixture, data: Likelihood, rng: np.random.Generator
) -> Stratum:
    size, control = int(stratum.free.sum()), Control.current()
    count, proposals = effort.round_size(data.seconds, size), list[NormalMixture]()
    points, densities, fit = np.zeros((0, size)), np.zeros(0), start
    for done in range(1, _MOST_ROUNDS + 1):
        control.report("Updating", done / max(_ROUNDS, done + 1))
        proposals.append(defensive(replace(fit, roots=_WIDER * fit.roots)))
        # In their own order, Sobol points would fall in step with systematic resampling.
        new = proposals[-1].draw(rng.permutation(uniforms(count, size, rng)))
        points = np.vstack([points, new])
        densities = np.append(densities, stratum.log_posterior(data, new))
        logs = densities - logsumexp([own.log_density(points) for own in proposals], axis=0)
        if not np.isfinite(logs).any():
            return replace(stratum, log_share=-np.inf)
        enough = done >= _ROUNDS and effective_count(softmax(logs)) > _WANTED
        if enough or control.expired:
            break
        fit = fit_gaussians(points, _flattened(logs, _DRAWS_A_DIMENSION * size), COMPONENTS, 2048)
    both = np.column_stack([densities, np.zeros(len(points))])
    particles = Particles(points, both, softmax(logs), logsumexp(logs) - np.log(count))
    return trimmed(replace(stratum, particles=particles))


def _flattened(logs: np.ndarray, count: int) -> np.ndarray:
    """Weights, with the greatest clipped if fewer than `count` are effective."""
    if effective_count(weights := softmax(logs)) > count:
        return weights
    return softmax(np.minimum(logs, np.sort(logs[np.isfinite(logs)])[-count:][0]))
