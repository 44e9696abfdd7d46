"""The runs that tie for the most Fisher information gain, as a space to search in (Overstall)."""

from dataclasses import replace
from typing import Any

import numpy as np

from lindley.criteria.fisher.base import FisherCriterion
from lindley.errors import InputError
from lindley.factors import Levels
from lindley.search.exact import Optima
from lindley.search.polish import polish
from lindley.search.tidy import clusters, shortened
from lindley.space.allowed import place
from lindley.space.space import Space


class _Tied:
    """The gain is a sum over runs, so a design is optimal when each of its runs is."""

    text = "the greatest Fisher information gain"

    def __init__(self, criterion: FisherCriterion, pool: np.ndarray) -> None:
        atoms, rough, _ = criterion.search_atoms(1)
        self.kernel = criterion.information(atoms, pool)
        self.slope = self.kernel.of_matrix(self.kernel.base)[1]
        # Sampling breaks exact ties by about this much.
        self.tolerance = 1e-7 if criterion.point or rough else 2e-4
        self.least = -np.inf

    def gains(self, runs: np.ndarray) -> np.ndarray:
        chunks = self.kernel.chunks(runs)
        return np.concatenate(
            [np.einsum("dnrp,dnrp->n", c @ self.slope[:, None], c) for c in chunks]
        )

    def holds(self, runs: np.ndarray) -> np.ndarray:
        return self.gains(runs) >= self.least


def tied_space(
    criterion: FisherCriterion, space: Space, pool: np.ndarray, optima: Optima
) -> tuple[Space, np.ndarray] | None:
    """The space of optimal runs and a pool of them. None if the limits allow no design of those."""
    tied, runs = _Tied(criterion, pool), len(optima.best)
    if len(tied.kernel.theta) > 1:
        pool = pool[: 1024 if space.continuous.any() else None]
    peaks = np.vstack([*optima.designs[:16], pool[np.argsort(-tied.gains(pool))[: 4 * runs]]])
    if space.continuous.any() and not space.coupled and optima.objective:
        control, objective = criterion.settings.control, optima.objective
        groups = np.split(peaks[: len(peaks) // runs * runs], len(peaks) // runs)
        tops = [polish(objective, space, some, control, 50, 1e-12) for some in groups[-6:]]
        peaks = np.vstack(
            [optima.best, *(shortened(objective, space, d, v - 1e-10) for d, v, _ in tops)]
        )
    peaks = np.vstack([peaks, pool])
    gains = tied.gains(peaks)
    tied.least = gains.max() * (1 - tied.tolerance)
    ties = peaks[np.argsort(-gains, kind="stable")[: np.count_nonzero(gains >= tied.least)]]
    if space.continuous.any():
        ties = ties[:4096]
        group = clusters(space, ties, 0.01)
        ties = ties[np.unique(group, return_index=True)[1]]
    condition: Any = tied
    factors = {
        name: Levels(np.unique(column).tolist()) if free else factor
        for (name, factor), column, free in zip(
            space.factors.items(), ties.T, space.continuous, strict=True
        )
    }
    inner = replace(space, factors=factors, constraints=(*space.constraints, condition))
    if space.gaps.any() or space.candidates is not None:
        inner = replace(space, candidates=ties)
    ties = criterion.settings.rng("ties").permutation(ties)
    try:
        place(inner, ties[np.arange(runs) % len(ties)], ties)
    except InputError:
        return None
    return inner, ties
