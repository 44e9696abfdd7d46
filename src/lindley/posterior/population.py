"""The posterior of a population's parameters, from data on its members."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from lindley.effort import observed as effort
from lindley.inference.grouped import PopulationLikelihood
from lindley.inference.likelihood import Likelihood
from lindley.inference.members import LEVELS
from lindley.inference.smc import resample
from lindley.posterior.importance import TRUSTED, first_proposal, importance_sampled
from lindley.posterior.modes import find_modes
from lindley.posterior.sampling import SCREENED, Sample, Sampler, particle_count, repeated
from lindley.posterior.strata import COMPONENTS, Stratum, first_strata, pooled
from lindley.priors.normal_mixture import effective_count
from lindley.settings import Settings
from lindley.study.history import History

_CHECKED = 16  # draws at which two quadrature rules are compared
# The sd over the posterior of the error in the log-likelihood. It bounds the error of any mean, in
# standard deviations. Under the first a rule is kept, and over the second the result is rough.
_FINE, _ROUGH = 0.05, 0.15


def population_posterior(history: History, settings: Settings) -> Sample:
    sampler = _PopulationSampler(history, settings)
    whole = sampler.whole
    if not whole.size or (whole.model.gaussian and whole.seconds < effort.TEMPERING):
        return replace(repeated(sampler), likelihood=whole)
    return sampler.from_modes()


class _PopulationSampler(Sampler):
    whole: PopulationLikelihood

    def _parts(self, history: History, order: np.ndarray) -> Callable[[int, int], Likelihood]:
        """Only whole units are independent, so each part ends where a unit does."""
        model, runs, values = self.study.population, history.table[order], history.values[order]
        units = runs[:, len(model.factors)] if model.nested else np.zeros(len(runs))
        first, index = np.unique(units, return_index=True, return_inverse=True)[1:]
        runs, values = (a[np.argsort(first[index], kind="stable")] for a in (runs, values))
        edges = np.append(0, np.bincount(index)[np.argsort(first)].cumsum())
        part = cache(lambda i, j: PopulationLikelihood(model, runs[i:j], values[i:j]))
        return lambda i, j: part(*edges[np.searchsorted(edges, [i, j])])

    def from_modes(self) -> Sample:
        """Find the modes, choose a quadrature rule there, sample, and check that rule again."""
        rng, prior, data = self.settings.rng("posterior"), self.study.prior, self.whole
        strata = first_strata(prior, particle_count(len(prior.names), 0), rng)
        starts, confirmed = {}, True
        for i, stratum in enumerate(strata):
            self.study.likelihood(stratum.theta(stratum.particles.points[:64]), data.runs)
            if stratum.is_sampled:
                modes = self.modes(stratum, SCREENED, rng)
                confirmed &= modes.hits > 1
                if not np.isfinite(modes.log_masses).any():  # they are those of the first rows
                    modes = find_modes(stratum, data, modes.normals.means)
                starts[i] = first_proposal(modes), stratum.log_share + modes.log_masses.max()
        best = max(starts, key=lambda i: starts[i][1], default=0)
        points = strata[0].particles.points[:_CHECKED]
        if starts:
            points = starts[best][0].draw(rng.random((_CHECKED, points.shape[1])))
        data = _with_rule(data, strata[best].theta(points))

        def sampled(i: int, stratum: Stratum) -> Stratum:
            if i in starts:
                return importance_sampled(stratum, starts[i][0], data, rng)
            return stratum.absorb(lambda: self.part(0, 0), data, COMPONENTS, rng)

        strata = [sampled(i, stratum) for i, stratum in enumerate(strata)]
        z, weights = pooled(strata)
        offset, error = _rule_error(data, prior.values(z[resample(weights, _CHECKED, rng)]))
        enough = not starts or effective_count(weights) > TRUSTED
        return Sample(
            [_shifted(stratum, offset) for stratum in strata],
            disagreement=0.0 if confirmed and enough else np.inf,
            likelihood=data.shifted(offset),
            method="adaptive importance sampling",
            quadrature_error=error * (not error < _ROUGH),
        )


def _with_rule(data: PopulationLikelihood, theta: np.ndarray) -> PopulationLikelihood:
    """With the coarsest rule that the next confirms at these draws, or the finest affordable."""
    while data.level < LEVELS - 1 and (error := _rule_error(data, theta)[1]) > _FINE:
        finer = data.at_level(data.level + 1)
        if finer.seconds > effort.RULE and error < _ROUGH:
            break
        data = finer
    return data


def _rule_error(data: PopulationLikelihood, theta: np.ndarray) -> tuple[float, float]:
    """The mean and sd of what a finer rule adds to the log-likelihood.

    The finest is compared with the one before, which overstates its error.
    """
    if data.model.gaussian:
        return 0.0, 0.0
    finest = data.level == LEVELS - 1
    change = data.at_level(data.level + (-1 if finest else 1))(theta) - data(theta)
    if not len(change := change[np.isfinite(change)]):
        return 0.0, 0.0
    return float(change.mean()) * (not finest), float(change.std())


def _shifted(stratum: Stratum, offset: float) -> Stratum:
    now = stratum.particles
    return replace(stratum, particles=replace(now, log_evidence=now.log_evidence + offset))
