"""Particles that follow a growing history. They depend on its rows and the seed alone."""

from functools import cache

import numpy as np

from lindley.effort import inference as effort
from lindley.inference.likelihood import Likelihood
from lindley.numerics.arrays import power_of_two
from lindley.posterior.modes import (
    RESTART_SHARE,
    find_modes,
    likeliest,
    screening_draws,
    with_missed_modes,
)
from lindley.posterior.sampling import particle_count
from lindley.posterior.strata import Stratum, first_strata, log_masses
from lindley.settings import Settings
from lindley.study.history import History

_STARTS = 12
_GROWTH = 1.25  # of the data, between searches for modes


class Tracker:
    """A row only reweights the particles, until they need renewal.

    Screening draws keep a running likelihood, so a search for missed modes needs only its climb.
    Both renewals and searches visit all the data, but are ever rarer.
    """

    def __init__(self, history: History, settings: Settings) -> None:
        self.study, self.settings = history.origin, settings
        self.model, self.rows, self.searched = self.study.likelihood, 0, 0
        count = particle_count(len(self.study.prior.names), effort.LOOP_PARTICLES / self.model.cost)
        self.strata = first_strata(self.study.prior, count, rng := settings.rng("particles"))
        count = power_of_two(effort.LOOP_SCREENING / self.model.cost / len(self.strata) + 1)
        self.screening = self.strata[0].is_sampled and not effort.is_dear(self.model.cost)
        self.screened = [
            screening_draws(own, max(count, 256) if self.screening else 1, rng)
            for own in self.strata
        ]
        self.theta = [
            own.theta(points) for own, points in zip(self.strata, self.screened, strict=True)
        ]
        self.scores = [np.zeros(len(points)) for points in self.screened]
        self.model.prepare(self.theta[0][0], self.study.space.high)
        if len(history.runs):
            self._absorb(history, len(history.runs))

    def follow(self, history: History) -> list[Stratum]:
        while self.rows < len(history.runs):
            self._absorb(history, self.rows + 1)
        return self.strata

    def with_all_modes(self, history: History) -> list[Stratum]:
        """For summaries. Reading them must not change what the loop does next."""
        strata = self.follow(history)
        return strata if self.searched == self.rows else self._searched(strata, history, self.rows)

    def _absorb(self, history: History, stop: int) -> None:
        start, runs, values = self.rows, history.runs, history.values
        old = cache(lambda: Likelihood(self.model, runs[:start], values[:start]))
        new = Likelihood(self.model, runs[start:stop], values[start:stop])
        rng = self.settings.rng("tell", start)
        strata = [stratum.absorb(old, new, 8, rng) for stratum in self.strata]
        log_masses(strata)  # refuses data that nothing explains
        if self.screening:
            self.scores = [
                score + new(at) for score, at in zip(self.scores, self.theta, strict=True)
            ]
        if stop >= _GROWTH * self.searched + 2:
            strata, self.searched = self._searched(strata, history, stop), stop
        self.strata, self.rows = strata, stop

    def _searched(self, strata: list[Stratum], history: History, stop: int) -> list[Stratum]:
        data = Likelihood(self.model, history.runs[:stop], history.values[:stop])
        rng, found = self.settings.rng("modes", stop), []
        for stratum, points, scores in zip(strata, self.screened, self.scores, strict=True):
            if self.screening and stratum.is_sampled and data.size:
                modes = find_modes(stratum, data, likeliest(points, scores, _STARTS))
                other, share = with_missed_modes(stratum, modes, data, rng)
                if share > RESTART_SHARE:
                    other = with_missed_modes(
                        stratum.restarted(data, [other], rng), modes, data, rng
                    )[0]
                stratum = other
            found.append(stratum)
        return found
