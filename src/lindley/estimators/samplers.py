"""One mean over simulated data sets, and the samplers that may be tried for it in turn."""

import copy
import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from lindley.effort import inference as effort
from lindley.estimators.bounds import Terms, Weighed
from lindley.estimators.estimands import Estimand
from lindley.estimators.estimate import standard_error
from lindley.estimators.importance import Importance
from lindley.estimators.pool import TYPICAL_SETS, Pool
from lindley.estimators.simulation import REPLICATES, Batch, Problem

Span = tuple[int, int]  # of data sets

_BATCH_NUMBERS, _POOL_NUMBERS = 2**19, 2**23  # in the largest array of each
# Draws for each data set, and starts of the search for modes. The two grow by turns, since a wide
# gap does not say whether tails or modes were missed.
_STRAIGHT = ((32, 1), (64, 4), (256, 1), (128, 16), (1024, 4), (256, 64), (4096, 16))
_CURVED = ((32, 2), (64, 8), (256, 16))
_DRAWS_PER_CELL = 4.5  # a gain of g nats cuts the prior into exp(g) cells, and a pool must fill all
_FEWEST_TASKS, _MOST_TASKS = 4, 64  # for workers


class Sampler(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def sources(self) -> tuple[str, ...]: ...

    @property
    def count(self) -> int:
        """Draws for each data set."""

    @property
    def cost(self) -> float:
        """Seconds for each data set."""

    @property
    def setup(self) -> float:
        """Seconds spent once."""

    @property
    def memory(self) -> int:
        """Numbers held at once for each data set."""

    def weigh(self, batch: Batch) -> Weighed: ...


def _samplers(problem: Problem, estimand: Estimand) -> list[Sampler]:
    simulation, coordinates = problem.simulation, problem.chart.coordinates
    most = _POOL_NUMBERS / (2 * simulation.width + simulation.size)
    values = math.prod(len(nodes) for nodes, _ in coordinates.cells.values())
    shared = simulation.shares_draws and problem.chart.whole  # with targets, each has its own prior
    if simulation.shares_draws and coordinates.discrete.all() and values <= most:
        return [Pool(simulation, 0, estimand)]
    found: list[Sampler] = [Importance(problem, *sizes, False, estimand) for sizes in _STRAIGHT]
    if simulation.shares_draws and problem.size:
        found += [Importance(problem, *sizes, True, estimand) for sizes in _CURVED]
    if not simulation.shares_draws and problem.size and problem.informed:
        return found
    if not shared:
        return found + [Importance(problem, count, 0, False, estimand) for count in (32, 256, 4096)]
    counts = (4**k for k in range(4 if effort.is_dear(5 * simulation.predictor.cost) else 5, 11))
    return found + [Pool(simulation, count, estimand) for count in counts if count <= most]


class Mean:
    """A term of a sum, with its `sign`. Samplers are tried cheapest first, unless one is given."""

    def __init__(
        self, problem: Problem, estimand: Estimand, sign: int = 1, sampler: Sampler | None = None
    ) -> None:
        self.problem, self.estimand, self.sign = problem, estimand, sign
        self.simulation = problem.simulation
        self.controlled = problem.size > 0 and not (estimand.needs_means or self.simulation.dear)
        samplers = [sampler] if sampler else _samplers(problem, estimand)
        self.untried = sorted(samplers, key=lambda option: self.seconds(option, TYPICAL_SETS))
        self.bias_bounds: dict[Sampler, float] = {}  # of those that were tried
        self.least_gain, self.settled = 0.0, False
        self.done, self.abandoned = 0, 0.0  # data sets; and seconds spent on earlier samplers
        self.use(self.untried[0])

    def seconds(self, sampler: Sampler, sets: float) -> float:
        problem = self.problem
        each = self.simulation.cost + sampler.cost + sampler.count * self.estimand.cost
        return sampler.setup + sets * (each + self.controlled * (problem.size + 1) * problem.cost)

    def use(self, sampler: Sampler) -> None:
        self.untried = [option for option in self.untried if option is not sampler]
        self.abandoned += self.seconds(self.sampler, self.done) if self.done else 0
        self.sampler: Sampler = sampler
        self.done, self.shared = 0, sampler.count if isinstance(sampler, Pool) else 0
        self._parts: list[tuple[np.ndarray, ...]] = []

    def extend(self, sets: int) -> None:
        """Stops early, at a whole number of rounds of the replicates, if time runs out."""
        control, size = self.simulation.settings.control, self._batch_size()
        parts = self._in_order([(i, min(i + size, sets)) for i in range(self.done, sets, size)])
        while self.done < sets and (not control.expired or not self.done or self.done % REPLICATES):
            self._parts.append(next(parts))
            self.done += len(self._parts[-1][0])
            control.report("Scoring", self.done / sets)

    def _batch_size(self) -> int:
        simulation, sampler = self.simulation, self.sampler
        jacobian = (self.problem.size + 1) * (simulation.observations + simulation.size)
        brief = effort.BATCH / (self.seconds(sampler, 1) - sampler.setup)
        most = min(_BATCH_NUMBERS / max(sampler.memory, jacobian), max(brief, REPLICATES))
        least = REPLICATES * simulation.repeats if self.shared and simulation.dear else 1
        return max(least, 2 ** int(math.log2(max(most, 1))))

    def weigh(self, spans: list[Span]) -> list[tuple[np.ndarray, ...]]:
        """The weights and control variates of each span, which depend on its own numbers alone."""
        found: list[tuple[np.ndarray, ...]] = []
        for span in spans:
            batch = self.simulation.batch(*span)
            controls = self.problem.control_variates(batch) if self.controlled else batch.z[:, :0]
            found.append((*self.sampler.weigh(batch), controls))
        return found

    def _in_order(self, spans: list[Span]) -> Iterator[tuple[np.ndarray, ...]]:
        """Here, or by workers."""
        settings, middle = self.simulation.settings, spans[1:-1]
        seconds = self.seconds(self.sampler, spans[-1][1] - spans[0][0]) - self.sampler.setup
        tasks = min(int(seconds / effort.TASK), len(middle), _MOST_TASKS)
        # Dear calls are shared instead. A lattice's points depend on how many there are.
        alone = settings.control.mapper is map or self.simulation.dear or settings.rule == "lattice"
        if alone or tasks < _FEWEST_TASKS:
            yield from (self.weigh([span])[0] for span in spans)
            return
        # The first batch makes the draws that all share, and the last leaves every point made here.
        yield from self.weigh(spans[:1])
        (sent := copy.copy(self)).use(self.sampler)  # without the results so far
        for parts in settings.control.map(
            sent.weigh, [g.tolist() for g in np.array_split(middle, tasks)]
        ):
            yield from parts
        yield from self.weigh(spans[-1:])

    def gathered(self, sets: int) -> tuple[Weighed, np.ndarray]:
        """The first data sets' weights and control variates."""
        self._parts = [tuple(np.concatenate(column) for column in zip(*self._parts, strict=True))]
        *weighed, controls = (column[:sets] for column in self._parts[0])
        return Weighed(*weighed), controls

    def terms(self, sets: int) -> Terms:
        weighed = self.gathered(sets)[0]
        terms = self.estimand.terms(weighed, self.shared)
        self.bias_bounds[self.sampler] = terms.bias_bound
        self.latest = weighed, self.shared  # kept, since a change of sampler may be cut short
        self.least_gain = max(self.least_gain, weighed.lower.mean() - standard_error(weighed.lower))
        return terms

    def improve(self, sets: int, seconds: float) -> bool:
        """Move to the next sampler that could do `sets` in `seconds`, if there is one."""
        for sampler in self.untried:
            most_gain = math.log(sampler.count / _DRAWS_PER_CELL)
            hopeless = isinstance(sampler, Pool) and most_gain < self.least_gain
            if not hopeless and self.seconds(sampler, sets) <= seconds:
                self.use(sampler)
                return True
        return False

    def settle(self, scatter: float, seconds: float) -> None:
        """Keep the sampler that should end with the least error, given the data sets' scatter."""

        def error(sampler: Sampler) -> float:
            each = self.seconds(sampler, 1) - sampler.setup
            return math.hypot(self.bias_bounds[sampler], scatter * math.sqrt(each / seconds))

        if (best := min(self.bias_bounds, key=error)) is not self.sampler:
            self.use(best)
        self.untried, self.settled = [], True
