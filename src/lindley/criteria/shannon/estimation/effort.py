"""Adapt the sampler and the number of data sets until the error is small enough.

Effort is planned from rough costs, never from a clock, so that one seed gives one answer.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lindley.criteria.base import Estimate, standard_error
from lindley.criteria.shannon.estimation.ladder import Sampler, ladder
from lindley.criteria.shannon.estimation.pool import Pool
from lindley.criteria.shannon.estimation.posteriors import Problem
from lindley.criteria.shannon.estimation.questions import Answer, Question, Weighed
from lindley.criteria.shannon.estimation.simulation import REPLICATES

_CHEAP, _BUDGET = 0.4, 10.0  # rough seconds: for more accuracy than is needed, and for what is
_ENOUGH = 1024  # data sets: fewer could miss rare ones, and are taken only if they cost much
_NUMBERS = 2**19  # in the largest array of a batch


class Term:
    """One average over data sets, and the samplers that may yet be tried for it."""

    def __init__(
        self,
        problem: Problem,
        question: Question,
        sign: int = 1,
        samplers: list[Sampler] | None = None,
    ) -> None:
        self.problem, self.question, self.sign = problem, question, sign
        self.simulation = problem.simulation
        self.controlled = not question.width and not self.simulation.slow and problem.size > 0
        self.untried = sorted(samplers or ladder(problem), key=lambda s: self.seconds(s, _ENOUGH))
        self.tried: list[tuple[float, Sampler]] = []  # the best so far, with its likely error
        self.least_gain = 0.0
        self.use(self.untried.pop(0))

    def seconds(self, sampler: Sampler, sets: float) -> float:
        simulation = self.simulation
        each = sampler.cost + simulation.cost / simulation.repeats + 5e-8 * simulation.observations
        each += 2e-6 + sampler.count * self.question.cost
        return sampler.setup + sets * (
            each + self.controlled * (self.problem.size + 1) * self.problem.cost
        )

    def use(self, sampler: Sampler) -> None:
        self.sampler, self.done = sampler, 0
        self.parts: list[tuple[np.ndarray, ...]] = []

    def extend(self, sets: int) -> None:
        """Stops early, at a whole number of rounds of the replicates, if time runs out."""
        simulation, control = self.simulation, self.simulation.settings.control
        memory = max(
            self.sampler.memory,
            (self.problem.size + 1) * (simulation.observations + simulation.size),
        )
        most = min(
            _NUMBERS / memory,
            max(0.2 / self.seconds(self.sampler, 1), REPLICATES * simulation.repeats),
        )
        size = 2 ** int(math.log2(max(most, 1)))
        while self.done < sets and not (
            control.expired and self.done and not self.done % REPLICATES
        ):
            batch = simulation.batch(self.done, min(self.done + size, sets))
            controls = self.problem.controls(batch) if self.controlled else batch.z[:, :0]
            self.parts.append((*self.sampler.weigh(batch, self.question), controls))
            self.done += len(batch)
            control.report("Scoring", self.done / sets)

    def gathered(self, sets: int) -> tuple[Weighed, np.ndarray]:
        self.parts = [tuple(np.concatenate(column) for column in zip(*self.parts, strict=True))]
        *weighed, controls = (column[:sets] for column in self.parts[0])
        return Weighed(*weighed), controls

    def improve(self, slack: float, seconds: float, sets: int, budget: float) -> bool:
        """Move to the next sampler that could do `sets` in `seconds`, if there is one."""
        low = self.gathered(self.done)[0].low
        if self.problem.chart.whole:
            self.least_gain = max(self.least_gain, low.mean() - 2 * standard_error(low))
        # A gain of g nats cuts the prior into exp(g) cells, and a pool needs several draws in each.
        self.untried = [
            s
            for s in self.untried
            if not isinstance(s, Pool) or math.log(s.count) > self.least_gain + 1
        ]
        options = [s for s in self.untried if self.seconds(s, sets) <= seconds]
        likely = math.hypot(
            slack,
            0.3
            * math.sqrt(self.seconds(self.sampler, 1) - self.sampler.setup)
            / math.sqrt(budget)
            * self.unit,
        )
        self.tried = [min([*self.tried, (likely, self.sampler)], key=lambda pair: pair[0])]
        if options:
            self.untried.remove(options[0])
            self.use(options[0])
        return bool(options)

    unit = 1.0

    def retreat(self) -> bool:
        """Settle on the best sampler tried. Says whether that is another one."""
        self.untried, best = [], self.tried.pop()[1] if self.tried else self.sampler
        if changed := best is not self.sampler:
            self.use(best)
        return changed


@dataclass(frozen=True)
class Aim:
    """The error needed for a value, and a smaller one that is welcome if it comes cheaply."""

    needed: Callable[[float], float]
    floor: float  # the least that the value can be
    ceiling: float


def average(terms: list[Term], aim: Aim) -> Estimate:
    simulation = terms[0].simulation
    settings, sets, settled = simulation.settings, REPLICATES, set[Term]()
    budget = min(max(_BUDGET, 2e4 * simulation.cost), 12 * _BUDGET)
    while True:
        for term in terms:
            term.extend(sets)
        sets = min(sets, *(term.done for term in terms))
        answers, replicates = _combined(terms, sets)
        value, noise = float(replicates.mean()), 1.05 * standard_error(replicates)
        slack = math.hypot(*(answer.slack for answer in answers))
        needed = settings.accuracy or aim.needed(value)
        welcome = settings.accuracy or needed / 4
        allowed = budget * min(max(aim.needed(value) / needed, 1) ** 2, 60)
        if settings.control.expired:
            break
        worst_slack, worst = max(
            ((a.slack, t) for a, t in zip(answers, terms, strict=True)), key=lambda pair: pair[0]
        )
        doubtful = slack / (1 + 64 / sets)  # a few data sets can make a sampler look worse
        if worst not in settled and doubtful > needed / 2:
            if not worst.improve(worst_slack / needed * 0.01, allowed, 256, allowed):
                settled.add(worst)
                worst.retreat()
            sets = min(sets, max(worst.done, REPLICATES))
            continue
        if (
            worst not in settled
            and doubtful > welcome / 2
            and worst.improve(worst_slack / needed * 0.01, _CHEAP, 4096, allowed)
        ):
            sets = REPLICATES
            continue
        more = sets * (4 if sets < 512 else 2)
        seconds = sum(term.seconds(term.sampler, more) for term in terms)
        error = math.hypot(noise, slack)
        wanted = sets < _ENOUGH and seconds < allowed / 5
        wanted |= noise > slack / 2 and (error > needed or sets < 128) and seconds < allowed
        wanted |= noise > slack / 2 and error > welcome and seconds < _CHEAP
        wanted |= sets < 4 * _ENOUGH and seconds < _CHEAP / 4
        if not wanted or more > simulation.most_sets:
            break
        sets = more
    # The error is itself estimated, from few replicates, and the smallest of several is kept.
    bias = math.hypot(slack, 0.45 * noise, 1e-6 * abs(value))
    interval = None
    if slack > needed or (
        settings.control.expired and (math.hypot(noise, bias) > needed or sets < 256)
    ):
        below = sum(a.below if t.sign > 0 else a.above for a, t in zip(answers, terms, strict=True))
        above = sum(a.above if t.sign > 0 else a.below for a, t in zip(answers, terms, strict=True))
        ends = np.clip(
            [value - max(below, slack) - 3 * noise, value + max(above, slack) + 3 * noise],
            aim.floor,
            aim.ceiling,
        )
        interval = float(ends[0]), float(ends[1])
    value = min(max(value, aim.floor), aim.ceiling)
    return Estimate(value, terms[0].sampler.name, replicates, bias, interval)


def _combined(terms: list[Term], sets: int) -> tuple[list[Answer], np.ndarray]:
    """Each term's answer, and the replicates of their sum with the control variates that help."""
    gathered = [term.gathered(sets) for term in terms]
    answers = [
        term.question.answer(weighed) for term, (weighed, _) in zip(terms, gathered, strict=True)
    ]
    values = sum(term.sign * answer.values for term, answer in zip(terms, answers, strict=True))
    scores = np.hstack([controls for _, controls in gathered])
    normals = terms[0].simulation.normals(sets)
    best = np.reshape(values, (-1, REPLICATES)).mean(axis=0)
    for controls in (scores, np.hstack([scores, normals, normals**2 - 1])):
        if 0 < 8 * controls.shape[1] <= sets:
            replicates = _controlled(values, controls).reshape(-1, REPLICATES).mean(axis=0)
            best = replicates if replicates.std() < 0.85 * best.std() else best
    return answers, best


def _controlled(values: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Coefficients come from other replicates than those they are used on, which avoids bias."""
    table = np.column_stack([np.ones(len(values)), controls, values])
    folds = [table[fold::4] for fold in range(4)]
    moments, result = [fold.T @ fold for fold in folds], np.empty(len(values))
    for k, fold in enumerate(folds):
        others = sum(moments[:k] + moments[k + 1 :])
        weights = np.linalg.lstsq(others[:-1, :-1], others[:-1, -1], rcond=1e-12)[0]
        result[k::4] = fold[:, -1] - fold[:, 1:-1] @ weights[1:]
    return result
