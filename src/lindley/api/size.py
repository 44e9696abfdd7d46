"""How many runs, or members of a group, are enough.

Double the size until the goal is met, interpolate back to the least size that meets it, and try to
prove by the equivalence theorem that one run fewer cannot.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from numbers import Integral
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
from lindley.results.format import counted
from lindley.results.plans import outermost, plans_in, shared_among
from lindley.results.size import Sizes, unit_of
from lindley.search.approximate import ceiling
from lindley.search.arms import best_plans
from lindley.search.exact import optimise
from lindley.search.method import method_for
from lindley.space.allowed import even_design, place
from lindley.space.groups import MAX_MEMBERS, MAX_ROWS, Plan, shapes
from lindley.study.changes import with_size
from lindley.study.study import Study
from lindley.study.summaries import Summarised
from lindley.study.survey import surveyed
from lindley.study.targets import Targets

_MOST_WITH_GOAL, _LEAST_WITHOUT = 1000, 16  # runs tried by default
_MOST_IN_ONE_PLAN = 100  # likewise, for a layout without groups, whose search is much slower
_REWEIGHTINGS = 5  # of several precisions, at one size
_GROWTH = 3  # the ratio of one size of a layout to the next, where none can be foreseen
_LEAST_IN_ARM = 3  # members on average, for plans to serve another size without a search


def size(
    study: Study | str | Path,
    *,
    gain: float | None = None,
    precision: Mapping[str, float] | None = None,
    max_runs: int | None = None,
    **options: Unpack[StudyOptions],
) -> Sizes:
    """The best designs of growing size, and the smallest that reaches a goal.

    The goal is a value of the criterion (`gain`), or standard deviations by name, or both. With
    groups, the size is the `count` of the outermost.
    """
    with working_on(study, **options) as (study, settings):
        study = surveyed(study)
        precision = dict(precision or {})
        goal = _in_words(study, gain, precision)
        scorer = criterion_for(study, replace(settings, effort=settings.effort * SIZE_EFFORT))
        search = (_PlanSearch if study.layout else _SizeSearch)(scorer, gain, precision)
        most, proved = search.largest(max_runs), False
        with suppress(OutOfTime):
            for step in search.steps(most):
                if search.shortfall(step) <= 0:
                    proved = search.is_too_few(search.least_enough() - 1)
                    break
        expired = settings.control.expired
        if not search.designs:
            raise settings.control.out_of_time("any size was scored") if expired else search.refusal
        designs = [search.designs[step] for step in sorted(search.designs)]
        if goal and not (search.enough or expired):
            raise NoAnswer(_out_of_reach(most, goal, designs[-1], precision))
        runs = search.enough and len(search.designs[search.enough].runs)
        return Sizes(designs, goal, runs, proved, expired, reporter=write_report)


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
    largest = counted(most, unit_of(last.study))
    return (
        f"{largest}, the most allowed, do not reach {goal}: the best found give "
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

    @property
    def has_goal(self) -> bool:
        return self.gain is not None or bool(self.precision)

    def largest(self, max_runs: int | None) -> int:
        study = self.criterion.study
        usual = _MOST_WITH_GOAL if self.has_goal else max(2 * (study.runs or 0), _LEAST_WITHOUT)
        return self.capacity(study.asking(runs=usual if max_runs is None else max_runs).runs or 1)

    def steps(self, most: int) -> Iterator[int]:
        """The sizes to try, until one is enough."""
        stated = self.criterion.study.runs
        steps = {most, *(2**k for k in range(most.bit_length()))}
        steps |= {stated} if stated and stated < most and not self.has_goal else set()
        yield from sorted(steps)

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
        try:
            found = self._best(aim, runs)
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

    def _best(self, aim: Criterion, runs: int) -> Design:
        seeds = [even_design(self.space, runs, self.pool)]
        if self.designs:
            near = self.designs[min(self.designs, key=lambda n: abs(n - runs))].runs
            seeds.insert(0, place(self.space, near[np.arange(runs) * len(near) // runs], self.pool))
        return scored(self.criterion, optimise(aim, self.space, self.pool, runs, seeds).best)

    def is_too_few(self, runs: int) -> bool:
        """Whether the equivalence theorem proves that no design of this size reaches the goal."""
        if not runs:
            return True
        if self.criterion.study.layout or not method_for(self.criterion).covers_space:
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


class _PlanSearch(_SizeSearch):
    """For a study with a layout, whose scores are slow. It starts from the stated size."""

    def __init__(
        self, criterion: Criterion, gain: float | None, precision: Mapping[str, float]
    ) -> None:
        study, outer = criterion.study, outermost(criterion.study)
        if study.groups and (not outer or isinstance(study.groups[outer].runs, list | tuple)):
            raise InputError(
                "size varies the count of one outermost group, whose members have equally many "
                "runs. For crossed groups or unequal sizes, edit the counts and run design."
            )
        if precision and criterion.uses_prior and study.population and study.first_order:
            raise InputError(
                "To first order there is no posterior standard deviation. Use the criterion D, "
                "for standard errors, or remove --first-order."
            )
        super().__init__(criterion, gain, precision)
        self.stated = study.units or _LEAST_WITHOUT
        self.each = len(shapes(study.groups, None)[0].members) if outer else 1  # runs in a member
        self.plans: dict[bytes, list[Plan]] = {}  # by aim: those that other sizes can share

    def largest(self, max_runs: int | None) -> int:
        if max_runs is None:
            most = _MOST_WITH_GOAL if self.criterion.study.groups else _MOST_IN_ONE_PLAN
            usual = max(most * self.has_goal, 2 * self.stated)
            return min(usual, MAX_MEMBERS, MAX_ROWS // self.each)
        if not (isinstance(max_runs, Integral) and self.each <= max_runs <= MAX_ROWS):
            raise InputError(
                f"The most runs must be a whole number from {self.each} to {MAX_ROWS:,}, not "
                f"{max_runs}. It counts the runs of all members together."
            )
        return min(max_runs // self.each, MAX_MEMBERS)

    def steps(self, most: int) -> Iterator[int]:
        yield (step := min(self.stated, most))
        if not self.has_goal:
            others = {step // 4, step // 2, most, *(step * 2**k for k in range(most.bit_length()))}
            yield from sorted(other for other in others - {0, step} if other <= most)
        while self.has_goal and step < most:
            # A standard error falls as one over the root of the size.
            short = self.shortfalls[step] if self.gain is None else math.inf
            ratio = math.exp(2 * short) if short < math.log(most) else _GROWTH
            yield (step := min(math.ceil(step * ratio), most))

    def least_enough(self) -> int:
        while (high := self.enough or 1) > 1 and high == min(self.shortfalls):
            ratio = math.exp(2 * self.shortfalls[high]) if self.gain is None else 1 / _GROWTH
            self.shortfall(int(np.clip(high * ratio, 1, high - 1)))
        return super().least_enough()

    def _best(self, aim: Criterion, runs: int) -> Design:
        """`runs` is the size, in members if there are groups."""
        study, settings = with_size(self.criterion.study, runs), self.criterion.settings
        key = b"" if aim is self.criterion else self.weights.tobytes()
        plans = self.plans.get(key, [])
        if len(plans) == 1 or (plans and runs >= _LEAST_IN_ARM * len(plans)):
            return scored(criterion_for(study, settings), shared_among(plans, runs))
        try:
            table = best_plans(criterion_for(with_size(aim.study, runs), settings), self.pool)
        except InputError as error:
            if runs == self.stated:
                raise
            raise NoAnswer(str(error)) from None  # a limit that only other sizes can meet
        self.plans[key] = _lasting_plans(study, table) or plans
        return scored(criterion_for(study, settings), table)


def _lasting_plans(study: Study, table: np.ndarray) -> list[Plan]:
    """Its plans, if their sizes act as proportions: the arms are large, and no count binds them."""
    assert study.layout
    if not study.groups or any(group is None for _, group in study.layout.tallies):
        return []
    plans, group = plans_in(study, table), next(iter(study.groups.values()))
    return plans if group.arms == 1 or (group.count or 0) >= _LEAST_IN_ARM * len(plans) else []
