"""The samplers on offer for a problem, from the cheapest to the most thorough."""

import math
from typing import Protocol

from lindley.estimators.pool import Pool
from lindley.estimators.posteriors import Problem
from lindley.estimators.proposals import Importance
from lindley.estimators.questions import Question, Weighed
from lindley.estimators.simulation import Batch

_POOL_NUMBERS = 2**23
# Draws for each data set, and starts of the search for modes.
_STRAIGHT = ((32, 1), (64, 4), (256, 1), (128, 16), (1024, 4), (256, 64), (4096, 16))
_BENT = ((32, 2), (64, 8), (256, 16))


class Sampler(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def count(self) -> int:
        """Draws for each data set."""

    @property
    def cost(self) -> float:
        """Rough seconds for each data set."""

    @property
    def setup(self) -> float:
        """Rough seconds spent once."""

    @property
    def memory(self) -> int:
        """Numbers held at once for each data set."""

    def weigh(self, batch: Batch, question: Question) -> Weighed: ...


def ladder(problem: Problem, even: bool) -> list[Sampler]:
    simulation = problem.simulation
    most = _POOL_NUMBERS / (2 * simulation.width + simulation.size)
    if (
        simulation.discrete.all()
        and math.prod(len(z) for z, _ in simulation.cells.values()) <= most
    ):
        return [Pool(simulation, 0)]
    samplers: list[Sampler] = [Importance(problem, *sizes) for sizes in _STRAIGHT]
    if problem.size > 0:
        samplers += [Importance(problem, *sizes, bent=True) for sizes in _BENT]
    if not problem.chart.whole:
        return samplers + [Importance(problem, count, 0) for count in (32, 256, 4096)]
    counts = [256] * (simulation.cost > 1e-4) + [4**k for k in range(5, 11)]
    return samplers + [Pool(simulation, count, even) for count in counts if count <= most]
