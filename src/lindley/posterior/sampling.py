"""From a study and its data to weighted draws from the posterior: all at once, or row by row."""

from functools import cache, partial

import numpy as np

from lindley.criteria.base import Settings
from lindley.posterior.belief import Stratum, first_strata, log_masses, power_of_two
from lindley.posterior.data import Likelihood
from lindley.posterior.smc import warm_up
from lindley.study.history import History

_FIRST_BATCH, _GROWTH = 256, 6
_WIDTH = 16  # runs in a tile, where the data keep growing


def _particle_count(size: int, affordable: float) -> int:
    """Enough for a covariance of this size, and more to find small modes if that is cheap."""
    return power_of_two(min(max(min(affordable, 4096), 512, 128 * size, 2 * size**2), 2**14))


def sample_posterior(history: History, settings: Settings) -> list[Stratum]:
    study, rng = history.origin, settings.rng("posterior")
    model, size = study.likelihood, len(study.prior.names)
    # In a fixed order first, so that the order of the rows cannot change the answer.
    order = np.lexsort(np.column_stack([history.values, history.runs]).T)
    order = settings.rng("rows").permutation(order[~np.isnan(history.values[order]).all(axis=1)])

    @cache
    def likelihood(start: int, stop: int) -> Likelihood:
        return Likelihood(model, history.runs[order[start:stop]], history.values[order[start:stop]])

    whole = likelihood(0, len(order))
    # Most stages go to the first few rows, so long data come in batches that grow.
    ends = [len(order)]
    while whole.size > 4 * _FIRST_BATCH and ends[0] > 2 * _FIRST_BATCH:
        ends.insert(0, ends[0] // _GROWTH)
    strata = first_strata(study.prior, _particle_count(size, 0.05 / whole.seconds), rng)
    for i, stratum in enumerate(strata):
        settings.control.report("Updating", i / len(strata))
        if whole.size:
            model(stratum.theta(stratum.particles.points[:64]), whole.runs)  # says where it fails
        for start, stop in zip([0, *ends], ends, strict=False):
            stratum = stratum.absorb(
                partial(likelihood, 0, start), likelihood(start, stop), 16, rng
            )
        strata[i] = stratum
    return sharpened(strata, history, rng)


def sharpened(strata: list[Stratum], history: History, rng: np.random.Generator) -> list[Stratum]:
    whole = Likelihood(history.origin.likelihood, history.runs, history.values)
    return [stratum.sharpened(whole, 3 / whole.seconds, rng) for stratum in strata]


class Tracker:
    """Particles that follow a growing history. They depend on its rows and the seed alone.

    A row only reweights them, until they need renewal. That visits all the data, but is ever rarer.
    """

    def __init__(self, history: History, settings: Settings) -> None:
        study = history.origin
        self.model, self.settings, self.rows = study.likelihood, settings, 0
        count = _particle_count(len(study.prior.names), 4e-5 / self.model.cost)
        self.strata = first_strata(study.prior, count, settings.rng("particles"))
        # Compile now, and not in the middle of a measurement.
        warm_up(count)
        theta = self.strata[0].theta(self.strata[0].particles.points)
        for width in (1, _WIDTH):
            ones = np.ones((1, len(self.model.responses)))
            Likelihood(self.model, study.space.high[None], ones, width)(theta)
        if len(history.runs):
            self._absorb(history, len(history.runs))

    def follow(self, history: History) -> list[Stratum]:
        while self.rows < len(history.runs):
            self._absorb(history, self.rows + 1)
        return self.strata

    def _absorb(self, history: History, stop: int) -> None:
        start, runs, values = self.rows, history.runs, history.values
        old = cache(lambda: Likelihood(self.model, runs[:start], values[:start], _WIDTH))
        width = 1 if stop == start + 1 else _WIDTH
        new = Likelihood(self.model, runs[start:stop], values[start:stop], width)
        rng = self.settings.rng("tell", start)
        strata = [stratum.absorb(old, new, 8, rng) for stratum in self.strata]
        log_masses(strata)  # refuses data that nothing explains
        self.strata, self.rows = strata, stop
