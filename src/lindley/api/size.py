"""How many runs are enough."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from lindley.api.scoring import allowed_runs, identified, scored
from lindley.api.session import Options, posed, working
from lindley.criteria.catalogue import criterion_for
from lindley.criteria.criterion import Criterion
from lindley.errors import InputError, NoAnswer, suggest
from lindley.results.design import Design
from lindley.results.size import Sizes, precisions
from lindley.search.exact import optimise
from lindley.study.factors import is_number
from lindley.study.sampling import even_design, place
from lindley.study.study import Study


def size(
    study: Study | str | Path,
    *,
    gain: float | None = None,
    precision: Mapping[str, float] | None = None,
    max_runs: int | None = None,
    criterion: Any = None,
    targets: Any = None,
    local: bool | None = None,
    **options: Unpack[Options],
) -> Sizes:
    """The best designs of growing size, and the smallest that reaches a goal.

    The goal is a value of the criterion (`gain`), or standard deviations by name, or both.
    """
    with working(**options) as settings:
        study = posed(study, criterion=criterion, targets=targets, local=local)
        precision = dict(precision or {})
        goal = _goal(study, gain, precision)
        most = (
            study.asking(runs=max_runs).runs
            if max_runs is not None
            else 1000
            if goal
            else max(2 * (study.runs or 0), 16)
        )
        assert most
        ladder = _Ladder(criterion_for(study, replace(settings, effort=settings.effort / 4)))

        def reaches(runs: int) -> bool:
            result = ladder.design(runs)
            if not (goal and result) or (gain is not None and result.value < gain):
                return False
            return all(precisions(result).get(name, np.inf) <= sd for name, sd in precision.items())

        most, short, enough = ladder.capacity(most), 0, None
        steps = {most, *(2**k for k in range(most.bit_length()))}
        for runs in sorted(
            steps | ({study.runs} if study.runs and study.runs < most and not goal else set())
        ):
            if settings.control.expired and ladder.designs:
                break
            if reaches(runs):
                enough = runs
                break
            short = runs
        while enough and enough - short > 1 and not settings.control.expired:
            middle = (short + enough) // 2
            short, enough = (short, middle) if reaches(middle) else (middle, enough)
        if not ladder.designs:
            raise NoAnswer(str(ladder.refusal))
        designs = [ladder.designs[runs] for runs in sorted(ladder.designs)]
        result = Sizes(designs, goal, enough, settings.control.expired)
        if goal and not enough and not result.stopped_early:
            reached = ", ".join(
                f"{name} to {precisions(designs[-1]).get(name, np.inf):.3g}" for name in precision
            )
            raise NoAnswer(
                f"{most} runs, the most allowed, do not reach {goal}: they give "
                f"{reached or format(designs[-1].value, '.4g')}. Lower the goal, or allow more."
            )
        return result


def _goal(study: Study, gain: float | None, precision: Mapping[str, float]) -> str:
    known = [*study.prior.names, *(study.goal.names if study.goal else ())]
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


class _Ladder:
    """Designs by size. Each search starts from the nearest size found."""

    def __init__(self, criterion: Criterion) -> None:
        self.criterion, self.space, self.pool = (
            criterion,
            criterion.study.space,
            allowed_runs(criterion),
        )
        criterion.check_model(self.pool[:1024])
        self.designs: dict[int, Design] = {}
        self.refusal: NoAnswer | None = None

    def capacity(self, most: int) -> int:
        """How many runs, up to `most`, the gaps, replicates and budget leave room for."""
        even_design(self.space, 1, self.pool)
        fits, fails, runs = 1, most + 1, most
        while self.space.coupled and fails - fits > 1:
            try:
                even_design(self.space, runs, self.pool)
                fits = runs
            except InputError:
                fails = runs
            runs = (fits + fails) // 2
        return fits if self.space.coupled else most

    def design(self, runs: int) -> Design | None:
        seeds = [even_design(self.space, runs, self.pool)]
        if self.designs:
            near = self.designs[min(self.designs, key=lambda n: abs(n - runs))].runs
            seeds.insert(0, place(self.space, near[np.arange(runs) * len(near) // runs], self.pool))
        try:
            best = optimise(self.criterion, self.space, self.pool, runs, seeds).best
            self.designs[runs] = identified(self.criterion, scored(self.criterion, best))
        except NoAnswer as refusal:  # too few runs for this criterion
            self.refusal = refusal
        return self.designs.get(runs)
