"""Mesh refinement, for a simulator: exchanges among a few runs, first far apart and then nearer."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lindley.criteria.concave import ConcaveCriterion
from lindley.criteria.emulation import for_search
from lindley.errors import OutOfTime
from lindley.search.approximate import best_weights
from lindley.search.multistart import Found, Multistart
from lindley.search.weights import Weighted
from lindley.space.allowed import even_design
from lindley.space.mesh import neighbours, on_mesh
from lindley.space.space import row_keys

_SEARCHES, _ROUNDS = 3, 16  # the most multistarts after the first, and rounds between them
_HALVINGS = 3  # of the step, which ends at about 0.2% of a single range
_WORTHWHILE = 2e-4  # a round that adds less to the level takes shorter steps


def zoomed_weights(
    criterion: ConcaveCriterion, pool: np.ndarray, efficiency: float | None
) -> tuple[Weighted, float]:
    """The best approximate design, and a bound on its efficiency among the runs that were tried."""
    space = criterion.study.space
    own = copy.copy(for_search(criterion, pool, len(criterion.prior.names)))
    own.study = copy.copy(own.study)
    for halvings in range(_HALVINGS + 2):
        own.study.space = replace(space, candidates=pool)
        try:
            found, bound = best_weights(own, pool, efficiency)
        except OutOfTime:
            if halvings:
                break
            raise
        if criterion.settings.control.expired:
            break
        near = neighbours(space.uncoupled, found.points, halvings)
        pool = np.vstack([pool, near[~np.isin(row_keys(near), row_keys(pool))]])
    return found, bound


def zoom(search: Multistart, seeds: Sequence[np.ndarray]) -> list[Found]:
    """Exchanges among the pool, and then among the neighbours of the best design's runs."""
    space = search.space

    def meshed(design: np.ndarray) -> np.ndarray:
        rounded = np.vstack([on_mesh(space, run[None]) for run in design])
        return rounded if len(rounded) == len(design) and space.admits(rounded) else design

    # One design that meets every limit makes sure that the runs tried hold one.
    seeds = [meshed(one) for one in seeds or [even_design(space, search.runs, search.pool)]]
    tried = np.vstack([search.pool, *seeds])
    found = _among(search, tried, 0.5).best(seeds)
    with suppress(OutOfTime):
        for _ in range(_SEARCHES):
            for found[0], tried in _refinements(search, found[0], tried):  # noqa: B007, B020
                if search.control.expired:
                    return found
            # Runs already tried cost no more calls, and may now hold a better arrangement.
            again = _among(search, tried, 0.5).best([found[0].design])
            if not again[0].value > found[0].value + _WORTHWHILE:
                break
            found = again
    return found


def _among(search: Multistart, runs: np.ndarray, share: float) -> Multistart:
    """Its starts stay in this process, which remembers the simulator's calls."""
    pool = search.settings.rng("zoom").permutation(np.unique(runs, axis=0))
    space = replace(search.space, candidates=pool)
    return replace(search, space=space, pool=pool, effort=share * search.effort, shared=False)


def _refinements(
    search: Multistart, best: Found, tried: np.ndarray
) -> Iterator[tuple[Found, np.ndarray]]:
    """After each round, the best design and all the runs tried."""
    # Steps this short are judged on the whole objective: a sketch would drown them.
    search, halvings = replace(search, objective=replace(search.objective, sketcher=None)), 0
    for _ in range(_ROUNDS):
        if halvings > _HALVINGS:
            break
        before, near = best.value, neighbours(search.space, best.design, halvings)
        if not np.isin(row_keys(near), row_keys(tried)).all():
            tried = np.vstack([tried, near])
            local = _among(search, np.vstack([best.design, near]), 0.25)
            best = max(best, local.start((0, best.design, False)), key=lambda one: one.value)
        halvings += not best.value > before + _WORTHWHILE
        yield best, tried
