"""From a study and its data to weighted draws from the posterior, checked by independent runs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy.special import logsumexp

from lindley.effort import inference as effort
from lindley.errors import OutOfTime
from lindley.inference.likelihood import Likelihood
from lindley.numerics.arrays import power_of_two
from lindley.posterior.modes import (
    RESTART_SHARE,
    Modes,
    find_modes,
    likeliest,
    screening_draws,
    trimmed,
    with_missed_modes,
)
from lindley.posterior.strata import COMPONENTS, Stratum, first_strata, log_masses, pooled
from lindley.priors.normal_mixture import effective_count
from lindley.settings import Settings
from lindley.study.history import History

_FIRST_BATCH, _GROWTH = 256, 6  # rows
_SCREENING_ROWS, _SEARCH_ROWS = 64, 2048  # the most on which draws are ranked, and climb
SCREENED, _MOST_SCREENED = 2**16, 2**21
_STARTS = 24
_MOST_RUNS = 5
# Two runs agree if their log evidences are this close, and their means within so many sds.
_AGREEMENT = 0.15


@dataclass(frozen=True)
class Sample:
    strata: list[Stratum]
    plain: bool = True  # it has one mode, and is near to a mixture of normals
    confirmed: bool = True  # more than one climb reached the highest peak
    disagreement: float = 0.0  # with the last independent run, if it was never resolved
    quadrature_error: float = 0.0  # in a population's log-likelihood, if it is enough to matter
    likelihood: Likelihood | None = None  # a population's, with the rule that was chosen for it
    method: str = "tempered sequential Monte Carlo"

    @property
    def log_evidence(self) -> float:
        return float(logsumexp(log_masses(self.strata)))

    def distance(self, other: "Sample") -> float:
        (first, weights), (second, others) = pooled(self.strata), pooled(other.strata)
        sd = np.sqrt(weights @ (first - weights @ first) ** 2) + 1e-12
        apart = abs(weights @ first - others @ second) / sd
        return max(abs(self.log_evidence - other.log_evidence), apart.max())


def particle_count(size: int, affordable: float) -> int:
    """Enough for a covariance of this size, and more to find small modes if that is cheap."""
    return power_of_two(min(max(min(affordable, 4096), 512, 128 * size, 2 * size**2), 2**14))


def sample_posterior(history: History, settings: Settings) -> Sample:
    return repeated(Sampler(history, settings))


def repeated(sampler: "Sampler") -> Sample:
    """Unless the first run is plain, others follow until one agrees with the best before it."""
    best, settings = sampler.run(0), sampler.settings
    if effort.is_dear(
        sampler.study.likelihood.cost
    ):  # its one run has only the search for modes to vouch for it
        return replace(best, disagreement=0.0 if best.confirmed else np.inf)
    disagreement = 0.0 if best.plain else np.inf
    with suppress(OutOfTime):
        for index in range(1, _MOST_RUNS):
            if disagreement < _AGREEMENT or settings.control.expired:
                break
            # A run that lost mass has the lower evidence. Later ones build on the best.
            other = sampler.run(index, best if index > 1 else None)
            disagreement = best.distance(other)
            best = max(best, other, key=lambda sample: sample.log_evidence)
    return replace(best, disagreement=disagreement * (disagreement >= _AGREEMENT))


class Sampler:
    def __init__(self, history: History, settings: Settings) -> None:
        self.study, self.settings = history.origin, settings
        # In a fixed order first, so that the order of the rows cannot change the answer.
        order = np.lexsort(np.column_stack([history.values, history.table]).T)
        order = settings.rng("rows").permutation(
            order[~np.isnan(history.values[order]).all(axis=1)]
        )
        self.rows, self.part = len(order), self._parts(history, order)
        self.whole = self.part(0, self.rows)

    def _parts(self, history: History, order: np.ndarray) -> Callable[[int, int], Likelihood]:
        """Gives the likelihood of the rows from i to j, in this order."""
        model, runs, values = self.study.likelihood, history.runs[order], history.values[order]
        return cache(lambda i, j: Likelihood(model, runs[i:j], values[i:j], growing=False))

    def first(self, rows: int) -> Likelihood:
        return self.whole if self.whole.size <= rows else self.part(0, rows)

    def run(self, index: int, earlier: Sample | None = None) -> Sample:
        rng, whole, prior = self.settings.rng("posterior", index), self.whole, self.study.prior
        count = particle_count(len(prior.names), effort.SWEEP / whole.seconds) * 2 ** max(
            index - 1, 0
        )
        strata, plain, confirmed = first_strata(prior, count, rng), True, True
        for i, stratum in enumerate(strata):
            self.settings.control.report("Updating", i / len(strata))
            if whole.size:  # says where the model fails, if it does
                self.study.likelihood(stratum.theta(stratum.particles.points[:64]), whole.runs)
            stratum = self._tempered(stratum, rng)
            if stratum.is_sampled and whole.size:
                known = [earlier.strata[i]] if earlier and earlier.strata[i].is_sampled else []
                stratum = stratum.restarted(whole, known, rng) if known else stratum
                modes = self.modes(stratum, SCREENED * 2**index, rng)
                stratum = completed(stratum, modes, whole, rng)
                weights, confirmed = stratum.particles.weights, confirmed and modes.hits > 1
                plain &= len(modes.normals) == 1 and bool(
                    effective_count(weights) > len(weights) / 2
                )
            strata[i] = stratum if whole.size else stratum.refined(whole, rng)
        return Sample(strata, plain, confirmed)

    def _tempered(self, stratum: Stratum, rng: np.random.Generator) -> Stratum:
        # Most stages go to the first few rows, so long data come in batches that grow.
        ends = [self.rows]
        while self.whole.size > 4 * _FIRST_BATCH and ends[0] > 2 * _FIRST_BATCH:
            ends.insert(0, ends[0] // _GROWTH)
        for start, stop in zip([0, *ends], ends, strict=False):
            stratum = stratum.absorb(
                partial(self.part, 0, start), self.part(start, stop), COMPONENTS, rng
            )
        return stratum

    def modes(self, stratum: Stratum, count: int, rng: np.random.Generator) -> Modes:
        """With ever more screening draws, until several starts reach the highest peak."""
        screen, data = self.first(_SCREENING_ROWS), self.first(_SEARCH_ROWS)
        model, known = self.study.likelihood, stratum.particles.points[:0]
        most = min(power_of_two(effort.SCREENING / screen.seconds), _MOST_SCREENED)
        count, rng = min(count, max(most // 16, 256)), rng.spawn(1)[0]
        if effort.is_dear(
            model.cost
        ):  # few at first, but as many as a rough posterior needs if they prove quick
            most = min(effort.SCREENING_BY_CLOCK / model.seconds / len(screen.runs), 2 * SCREENED)
        while True:
            starts = [known]
            for _ in range(batches := max(count // SCREENED, 1)):
                points = screening_draws(stratum, min(count, SCREENED), rng)
                points = likeliest(points, screen(stratum.theta(points)), min(count // 32, 256))
                starts.append(
                    likeliest(points, data(stratum.theta(points)), max(_STARTS // batches, 4))
                )
            found = find_modes(stratum, data, np.vstack(starts))
            if found.hits > 2 or 4 * count > most or self.settings.control.expired:
                break
            count, known = 4 * count, found.normals.means
        if data is self.whole or len(found.normals) == 1:
            return found if data is self.whole else replace(found, log_masses=np.array([-np.inf]))
        # Peaks that the first rows cannot tell apart are climbed on all of them.
        return find_modes(stratum, self.whole, found.normals.means[:8])


def completed(
    stratum: Stratum, modes: Modes, whole: Likelihood, rng: np.random.Generator
) -> Stratum:
    """With any great mode that was missed, then refined, and last with the slight modes."""
    other, share = with_missed_modes(stratum, modes, whole, rng)
    for _ in range(_MOST_RUNS if share > RESTART_SHARE else 0):
        stratum, before = stratum.restarted(whole, [other], rng), other.particles.log_evidence
        if (other := stratum).particles.log_evidence < before + 1:  # it was not still climbing
            break
    stratum = stratum.refined(whole, rng)
    return trimmed(with_missed_modes(stratum, modes, whole, rng)[0])


def checked(strata: list[Stratum], history: History, settings: Settings) -> Sample:
    """Particles that have followed the data row by row, held to a full search for modes."""
    sampler, rng = Sampler(history, settings), settings.rng("refine")
    whole = sampler.whole
    return Sample(
        [
            completed(own, sampler.modes(own, SCREENED, rng), whole, rng)
            if own.is_sampled and whole.size
            else own.refined(whole, rng)
            for own in strata
        ]
    )
