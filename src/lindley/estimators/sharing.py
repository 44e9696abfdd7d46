"""Batches of data sets, weighed here or by workers. Each depends on its own numbers alone."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

Span = tuple[int, int]
_TASK_SECONDS, _MOST_TASKS = 0.5, 64  # as planned


def _weighed(term: Any, spans: list[Span]) -> list[tuple[np.ndarray, ...]]:
    found = []
    for span in spans:
        batch = term.simulation.batch(*span)
        controls = term.problem.controls(batch) if term.controlled else batch.z[:, :0]
        found.append((*term.sampler.weigh(batch, term.question), controls))
    return found


def weighed_in_order(term: Any, spans: list[Span]) -> Iterator[tuple[np.ndarray, ...]]:
    """A term's weights and control variates for each span."""
    simulation, settings, middle = term.simulation, term.simulation.settings, spans[1:-1]
    seconds = term.seconds(term.sampler, spans[-1][1] - spans[0][0]) - term.sampler.setup
    tasks = min(int(seconds / _TASK_SECONDS), len(middle), _MOST_TASKS)
    # A simulator's calls are shared instead. A lattice's points depend on how many there are.
    if settings.control.mapper is map or tasks < 4 or simulation.slow or settings.rule == "lattice":
        for span in spans:
            yield from _weighed(term, [span])
        return
    # The first batch makes the draws that all share, and the last leaves every point made here.
    yield from _weighed(term, spans[:1])
    sent = copy.copy(term)
    sent.use(term.sampler)  # without the results so far
    groups = [
        middle[len(middle) * i // tasks : len(middle) * (i + 1) // tasks] for i in range(tasks)
    ]
    for parts in settings.control.map(partial(_weighed, sent), groups):
        yield from parts
    yield from _weighed(term, spans[-1:])
