"""One average over data sets, and the samplers that may yet be tried for it."""

import math

import numpy as np

from lindley.estimators.estimate import standard_error
from lindley.estimators.ladder import Sampler, ladder
from lindley.estimators.pool import Pool
from lindley.estimators.posteriors import Problem
from lindley.estimators.questions import Answer, Question, Weighed
from lindley.estimators.sharing import weighed_in_order
from lindley.estimators.simulation import REPLICATES

_NUMBERS = 2**19  # in the largest array of a batch
_TYPICAL = 2048  # data sets, by which samplers are ranked


class Term:
    """Samplers are tried from the cheapest up, unless one is given."""

    def __init__(
        self, problem: Problem, question: Question, sign: int = 1, sampler: Sampler | None = None
    ) -> None:
        self.problem, self.question, self.sign = problem, question, sign
        self.simulation = problem.simulation
        self.controlled = not question.width and not self.simulation.slow and problem.size > 0
        samplers = [sampler] if sampler else ladder(problem, question.even)
        self.untried = sorted(samplers, key=lambda option: self.seconds(option, _TYPICAL))
        self.slacks: dict[Sampler, float] = {}  # of those that were tried
        self.least_gain, self.settled = 0.0, False
        self.done, self.abandoned = 0, 0.0  # data sets; and seconds spent on earlier samplers
        self.use(self.untried[0])

    def seconds(self, sampler: Sampler, sets: float) -> float:
        """A rough plan."""
        simulation, problem = self.simulation, self.problem
        each = 2e-6 + simulation.cost / simulation.repeats + 5e-8 * simulation.observations
        each += sampler.cost + sampler.count * self.question.cost
        return sampler.setup + sets * (each + self.controlled * (problem.size + 1) * problem.cost)

    def use(self, sampler: Sampler) -> None:
        self.untried = [option for option in self.untried if option is not sampler]
        self.abandoned += self.seconds(self.sampler, self.done) if self.done else 0
        self.sampler: Sampler = sampler
        self.done = 0
        self.pool = sampler.count if isinstance(sampler, Pool) else 0
        self._parts: list[tuple[np.ndarray, ...]] = []

    def extend(self, sets: int) -> None:
        """Stops early, at a whole number of rounds of the replicates, if time runs out."""
        simulation, control = self.simulation, self.simulation.settings.control
        slopes = (self.problem.size + 1) * (simulation.observations + simulation.size)
        brief = 0.2 / (self.seconds(self.sampler, 1) - self.sampler.setup)
        most = min(_NUMBERS / max(self.sampler.memory, slopes), max(brief, REPLICATES))
        size = REPLICATES * simulation.repeats if self.pool and simulation.slow else 1
        size = max(size, 2 ** int(math.log2(max(most, 1))))
        spans = [(start, min(start + size, sets)) for start in range(self.done, sets, size)]
        parts = weighed_in_order(self, spans)
        while self.done < sets and (not control.expired or not self.done or self.done % REPLICATES):
            self._parts.append(next(parts))
            self.done += len(self._parts[-1][0])
            control.report("Scoring", self.done / sets)

    def gathered(self, sets: int) -> tuple[Weighed, np.ndarray]:
        """The first data sets' weights and control variates."""
        self._parts = [tuple(np.concatenate(column) for column in zip(*self._parts, strict=True))]
        *weighed, controls = (column[:sets] for column in self._parts[0])
        return Weighed(*weighed), controls

    def answer(self, sets: int) -> Answer:
        weighed = self.gathered(sets)[0]
        answer = self.question.answer(weighed, self.pool)
        self.slacks[self.sampler] = answer.slack
        self.answered = weighed, self.pool  # kept, since a change of sampler may be cut short
        self.least_gain = max(self.least_gain, weighed.low.mean() - standard_error(weighed.low))
        return answer

    def improve(self, sets: int, seconds: float) -> bool:
        """Move to the next sampler that could do `sets` in `seconds`, if there is one."""
        for sampler in self.untried:
            # A gain of g nats cuts the prior into exp(g) cells, and a pool needs draws in each.
            hopeless = isinstance(sampler, Pool) and math.log(sampler.count) < self.least_gain + 1.5
            if not hopeless and self.seconds(sampler, sets) <= seconds:
                self.use(sampler)
                return True
        return False

    def settle(self, scatter: float, seconds: float) -> None:
        """Keep the sampler that should end with the least error, given the data sets' scatter."""

        def error(sampler: Sampler) -> float:
            each = self.seconds(sampler, 1) - sampler.setup
            return math.hypot(self.slacks[sampler], scatter * math.sqrt(each / seconds))

        if (best := min(self.slacks, key=error)) is not self.sampler:
            self.use(best)
        self.untried, self.settled = [], True
