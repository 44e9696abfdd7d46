"""How many runs are enough.

Double the size until the goal is met, interpolate back to the least size that meets it, and try to
prove by the equivalence theorem that one run fewer cannot.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Unpack

import numpy as np

from lindley.api.reporting import write_report
from lindley.api.scoring import allowed_runs, identified, scored
from lindley.api.session import StudyOptions, working_on
from lindley.criteria.catalogue import criterion_for
from lindley.criteria.criterion import Criterion
from lindley.effort.reports import SIZE_EFFORT
from lindley.errors import InputError, NoAnswer, OutOfTime, suggest
from lindley.factors import is_number
from lindley.results.design import Design
from lindley.results.size import Sizes
from lindley.search.approximate import ceiling
from lindley.search.exact import optimise
from lindley.search.method import method_for
from lindley.space.allowed import even_design, place
from lindley.study.study import Study
from lindley.study.summaries import Summarised
from lindley.study.survey import surveyed
from lindley.study.targets import Targets

_MOST_WITH_GOAL, _LEAST_WITHOUT = 1000, 16  # runs tried by default
_REWEIGHTINGS = 5  # of several precisions, at one size


def size(
    study: Study | str | Path,
    *,
    gain: float | None = None,
    precision: Mapping[str, float] | None = None,
    max_runs: int | None = None,
    **options: Unpack[StudyOptions],
) -> Sizes:
    """The best designs of growing size, and the smallest that reaches a goal.

    The goal is a value of the criterion (`gain`), or standard deviations by name, or both.
    """
    with working_on(study, **options) as (study, settings):
        study = surveyed(study)
        precision = dict(precision or {})
        goal = _in_words(study, gain, precision)
        usual = _MOST_WITH_GOAL if goal else max(2 * (study.runs or 0), _LEAST_WITHOUT)
        scorer = criterion_for(study, replace(settings, effort=settings.effort * SIZE_EFFORT))
        search = _SizeSearch(scorer, gain, precision)
        most = search.capacity(study.asking(runs=usual if max_runs is None else max_runs).runs or 1)

        steps = {most, *(2**k for k in range(most.bit_length()))}
        steps |= {study.runs} if study.runs and study.runs < most and not goal else set()
        proved = False
        with suppress(OutOfTime):
            for runs in sorted(steps):
                if search.shortfall(runs) <= 0:
                    proved = search.is_too_few(search.least_enough() - 1)
                    break
        expired = settings.control.expired
        if not search.designs:
            raise settings.control.out_of_time("any size was scored") if expired else search.refusal
        designs = [search.designs[runs] for runs in sorted(search.designs)]
        if goal and not (search.enough or expired):
            raise NoAnswer(_out_of_reach(most, goal, designs[-1], precision))
        return Sizes(designs, goal, search.enough, proved, expired, reporter=write_report)


def _in_words(study: Study, gain: float | None, precision: Mapping[str, float]) -> str:
    known = Summarised(study).names
    for name, sd in precision.items():
        if name not in known:
            raise InputError(
                f"'{name}' is neither a parameter nor a target. {suggest(name, known)}"
            )
        if not (is_number(sd) and sd > 0):
            raise InputError(f"The precision of {name} must be a positive number, not {sd}.")
    if gain is not None and not is_number(gain):
        raise InputError(f"The gain to reach must be a number, not {gain}.")
    parts = [f"a standard deviation of {sd:g} in {name}" for name, sd in precision.items()]
    return " and ".join(parts if gain is None else [f"a value of {gain:g}", *parts])


def _out_of_reach(most: int, goal: str, last: Design, precision: Mapping[str, float]) -> str:
    sds = {name: last.standard_deviations().get(name, np.nan) for name in precision}
    reached = ", ".join(
        f"{name} to {sd:.3g}" if np.isfinite(sd) else f"no finite figure for {name}"
        for name, sd in sds.items()
    )
    return (
        f"{most} runs, the most allowed, do not reach {goal}: the best found give "
        f"{reached or format(last.value, '.4g')}. Lower the goal, or allow more."
    )


class _SizeSearch:
    """Designs by size, each made for the goal. A search starts from the nearest size found."""

    def __init__(
        self, criterion: Criterion, gain: float | None, precision: Mapping[str, float]
    ) -> None:
        self.criterion, self.gain, self.precision = criterion, gain, precision
        self.space, self.pool = criterion.study.space, allowed_runs(criterion)
        criterion.check_model(self.pool[:1024])
        self.goals = np.array(list(precision.values()))
        self.weights = np.ones(len(precision)) / max(len(precision), 1)
        self.designs: dict[int, Design] = {}
        self.shortfalls: dict[int, float] = {}
        self.refusal = NoAnswer("No design was found.")

    @property
    def enough(self) -> int | None:
        return min((runs for runs, short in self.shortfalls.items() if short <= 0), default=None)

    def capacity(self, most: int) -> int:
        """How many runs, up to `most`, the gaps, replicates and budget leave room for."""
        even_design(self.space, 1, self.pool)

        def overflows(runs: int) -> bool:
            with suppress(InputError):
                return not len(even_design(self.space, runs, self.pool))
            return True

        if not (self.space.coupled and overflows(most)):
            return most
        return bisect_left(range(1, most), True, key=overflows)

    def least_enough(self) -> int:
        """Regula falsi in log(runs), where shortfalls are nearly linear. A third step bisects."""
        for turn in count():
            high = self.enough or 1
            if high - (low := max((n for n in self.shortfalls if n < high), default=0)) < 2:
                break
            above, below = self.shortfalls[low], self.shortfalls[high]
            share = above / (above - below) if above < math.inf and turn % 3 < 2 else 0.5
            self.shortfall(int(np.clip(math.ceil(low * (high / low) ** share), low + 1, high - 1)))
        return high

    def _precision_criterion(self) -> Criterion:
        """The least weighted sum of variances, each relative to its goal."""
        study = self.criterion.study
        given = {n: study.goal.given.get(n, n) if study.goal else n for n in self.precision}
        name = "squared-error" if self.criterion.uses_prior else "A"
        aimed = study.asking(criterion=name, targets=given)
        if len(given) > 1:
            aimed.goal = Targets(given, aimed.likelihood, (self.weights**0.5 / self.goals).tolist())
        return criterion_for(aimed, self.criterion.settings)

    def _ratios(self, design: Design) -> np.ndarray:
        """Of each standard deviation to its goal. One within its error has not met it."""
        reached = design.standard_deviations(errors=1)
        sds = np.array([reached.get(name, np.inf) for name in self.precision])
        return np.where(np.isnan(sds), np.inf, sds) / self.goals

    def shortfall(self, runs: int) -> float:
        """How far the best design found of this size is from the goal: at most 0 if it meets it."""
        self.shortfalls.setdefault(runs, math.inf)
        if self.gain is not None or not self.precision:
            self._try(self.criterion, runs)
        for _ in range(_REWEIGHTINGS if self.precision else 0):
            if self.shortfalls[runs] <= 0 or not (
                found := self._try(self._precision_criterion(), runs)
            ):
                break
            # Lawson's iteration for a minimax: weight moves to the ratios that are worst. If the
            # least weighted mean is over one, so is the worst ratio of every design.
            squares = self._ratios(found) ** 2
            if not self.weights @ squares <= 1 or squares.max() <= 1:
                break
            self.weights = self.weights * squares**2 / (self.weights @ squares**2)
        return self.shortfalls[runs]

    def _try(self, aim: Criterion, runs: int) -> Design | None:
        control = self.criterion.settings.control
        if control.expired and self.designs:
            raise control.out_of_time("every size was tried")
        seeds = [even_design(self.space, runs, self.pool)]
        if self.designs:
            near = self.designs[min(self.designs, key=lambda n: abs(n - runs))].runs
            seeds.insert(0, place(self.space, near[np.arange(runs) * len(near) // runs], self.pool))
        try:
            found = scored(self.criterion, optimise(aim, self.space, self.pool, runs, seeds).best)
            found = identified(aim, found) if aim is self.criterion else found
        except OutOfTime:
            raise
        except NoAnswer as refusal:  # too few runs for this criterion
            self.refusal = refusal
            return None
        if not found.diagnostics:
            raise control.out_of_time("this size was scored")
        gaps = [] if self.gain is None else [self.gain - found.value]
        short = max([*gaps, *np.log(self._ratios(found) / (1 + 1e-9))], default=math.inf)
        if short <= self.shortfalls[runs]:
            self.designs[runs], self.shortfalls[runs] = found, short
        return found

    def is_too_few(self, runs: int) -> bool:
        """Whether the equivalence theorem proves that no design of this size reaches the goal."""
        if not runs:
            return True
        if not method_for(self.criterion).covers_space:
            return False
        aims = [] if self.gain is None else [(self.criterion, self.gain)]
        if self.precision:
            aims.append(
                (self._precision_criterion(), -(self.goals[0] ** 2) if len(self.goals) == 1 else -1)
            )
        for aim, goal in aims:
            relaxed = aim.relaxed(self.pool[:256])
            # Over a prior, the goal is not a mean of variances, which is all that can be bounded.
            if not (relaxed and (relaxed.point or aim is self.criterion)):
                continue
            some = self.designs[min(self.designs, key=lambda n: (n < runs, abs(n - runs)))].runs
            if ceiling(relaxed, self.pool, some, runs) < goal:
                return True
        return False
