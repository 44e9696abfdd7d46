"""An ask-and-tell loop, for an instrument that can choose each run after the last."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from lindley.api.session import posed
from lindley.api.update import summaries, summarise
from lindley.criteria.catalogue import kind_of
from lindley.errors import InputError, NoAnswer
from lindley.factors import decode
from lindley.files.writing import write_bytes
from lindley.inference.likelihood import Likelihood
from lindley.inference.smc import resample
from lindley.numerics.arrays import precise
from lindley.posterior.choice import OPTIONS, best_run
from lindley.posterior.data import read_data
from lindley.posterior.journal import Journal
from lindley.posterior.sampling import checked
from lindley.posterior.strata import Stratum, pooled
from lindley.posterior.tracker import Tracker
from lindley.results.posterior import Posterior, Summary
from lindley.settings import Settings
from lindley.space.allowed import pool_of_runs
from lindley.space.space import row_keys
from lindley.study.history import History, without
from lindley.study.study import Study
from lindley.study.survey import surveyed

_RECENT = 24  # the latest runs are always among the options, being the best found so far
_SIMULATED = 8  # sets of results for the existing runs, over which a run's gain is averaged


class Adaptive:
    """`ask` for the most informative run, make it, and `tell` the result.

    Each result goes to the file `data` at once. A new loop on the same study, file and seed goes on
    exactly where the last one stopped.
    """

    def __init__(
        self, study: Study | str | Path, data: str | Path | None = None, *, seed: int = 0
    ) -> None:
        study = posed(study)
        if study.layout:
            raise InputError(
                "The loop chooses each run by itself, so cannot keep to groups, correlation, "
                "`per`, count or distinct. Use ly.next, or `lindley next`, for each batch."
            )
        if not kind_of(study).in_loop:
            raise InputError(
                f"The loop chooses runs by shannon or squared-error, not '{study.criterion}'. "
                "Pass study.asking(criterion='shannon'), or call ly.next for each batch."
            )
        if not isinstance(data, str | Path | None):
            raise InputError(
                "The loop's data are a path to a .csv file. To start from a table in memory, "
                "pass ly.update(study, table).study as the study."
            )
        self.study, self._settings = study, Settings(seed)
        self.gain: float | None = None  # roughly, that expected of the run last asked for
        self._journal = data and Journal(data, [*study.factors, *study.likelihood.responses])
        self._history = History.of(study)
        self._inherited = len(self._history.made)
        self._summarised: tuple[History | None, dict[str, Summary]] = None, {}
        with precise():
            if self._journal and self._journal.rows:
                self._history += read_data(study, data)
            pool = pool_of_runs(surveyed(study).space, self._settings.rng("pool"))
            self._pool = pool[np.argsort(row_keys(pool))]
            self._tracker = Tracker(History.of(study), self._settings)
            self._tracker.follow(self._history)

    @property
    def count(self) -> int:
        """The runs told with a result, those in the file included."""
        return len(self._history.made) - self._inherited

    def ask(self) -> dict[str, Any]:
        """The next run, by factor. It is the same until something is told."""
        rng = self._settings.rng("ask", len(self._history.runs))
        with precise():
            beliefs = [self._particles(strata) for strata in self._after_existing(rng)]
            run, self.gain = best_run(self.study, beliefs, self._options(rng), rng)
        return decode(self.study.factors, run)

    def _after_existing(self, rng: np.random.Generator) -> Iterator[list[Stratum]]:
        """What may be believed once the existing runs, which are still to come, have results."""
        history, model = self._history, self.study.likelihood
        strata = self._tracker.follow(history)
        if not len(runs := without(self.study.planned, history.made[self._inherited :])):
            yield strata
            return
        theta, weights = self._particles(strata)
        old = cache(lambda: Likelihood(model, history.runs, history.values))
        for truth in theta[resample(weights, _SIMULATED, rng)]:
            values = [f.quantile(rng.random(len(runs)))[0] for f in model(truth[None], runs)]
            new = Likelihood(model, runs, np.column_stack(values))
            yield [stratum.absorb(old, new, 8, rng) for stratum in strata]

    def _options(self, rng: np.random.Generator) -> np.ndarray:
        history, pool = self._history, self._pool
        made, space = history.made[self._inherited :], self.study.space
        if len(planned := self.study.planned):  # one that has since been made counts once
            taken = np.vstack([without(space.taken, planned), without(planned, made)])
            space = replace(space, taken=taken)
        if len(pool) > OPTIONS:
            places = np.searchsorted(row_keys(pool)[:-1], np.unique(row_keys(made[-_RECENT:])))
            places = np.append(places, rng.choice(len(pool), OPTIONS, replace=False))
            if (fit := space.fits(made, pool[places])).mean() > 0.5:
                return pool[places[fit]]
        if not (fit := space.fits(made, pool)).any():
            raise NoAnswer(f"No further run can meet {space.joint_limits}. Stop, or relax that.")
        return pool[rng.permutation(np.flatnonzero(fit))[:OPTIONS]]

    def tell(self, run: Mapping[str, Any], result: Any) -> None:
        """Record the run as it was made, and its result: a number, or a dict by response.

        None or NaN stands for a measurement that failed. A result that is refused changes nothing.
        """
        factors, responses = self.study.factors, self.study.likelihood.responses
        if not isinstance(result, Mapping) and len(responses) == 1:
            result = {responses[0]: result}
        if not isinstance(result, Mapping) or not result.keys() <= set(responses):
            raise InputError(f"Give the result as a dict with the keys: {', '.join(responses)}.")
        if not isinstance(run, Mapping) or not run.keys() >= factors.keys():
            raise InputError(f"Give the run as a dict with the keys: {', '.join(factors)}.")
        row = {name: run[name] for name in factors} | {name: result.get(name) for name in responses}
        with precise():
            runs, values = read_data(self.study, [row])
            told = [None if np.isnan(value) else value for value in values[0].tolist()]
            row = decode(factors, runs[0]) | dict(zip(responses, told, strict=True))
            # Saved before the slow part, which a crash or Ctrl-C may interrupt.
            content = self._journal.add(row) if self._journal else b""
            before = self._history
            self._history += (runs, values)
            try:
                self._tracker.follow(self._history)
            except NoAnswer as error:
                self._history = before
                if self._journal:
                    write_bytes(self._journal.path, content)
                raise NoAnswer(f"The result {dict(result)} was not recorded. {error}") from None

    def _particles(self, strata: list[Stratum]) -> tuple[np.ndarray, np.ndarray]:
        z, weights = pooled(strata)
        return self._history.origin.prior.values(z), weights

    @property
    def mean(self) -> dict[str, float]:
        """Of each parameter and target. Quick enough to read at every step."""
        return {name: summary.mean for name, summary in self._summaries().items()}

    @property
    def sd(self) -> dict[str, float]:
        return {name: summary.sd for name, summary in self._summaries().items()}

    def _summaries(self) -> dict[str, Summary]:
        if self._summarised[0] is not self._history:
            with precise():
                theta, weights = self._particles(self._tracker.with_all_modes(self._history))
                self._summarised = self._history, summaries(self.study, theta, np.log(weights))
        return self._summarised[1]

    @property
    def posterior(self) -> Posterior:
        """What is known so far, in full, with the check of the model."""
        with precise():
            sample = checked(self._tracker.follow(self._history), self._history, self._settings)
            return summarise(self.study, self._history, sample, self._settings)
