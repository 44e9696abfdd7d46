"""The runs that tie under a criterion that is a sum over runs, as a space to search in.

The Fisher information gain is one (Overstall 2022). A design is optimal when each of its runs is.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lindley.criteria.concave import ConcaveCriterion
from lindley.criteria.objective import Concave
from lindley.errors import InputError
from lindley.factors import Levels
from lindley.search.exact import Optima
from lindley.search.polish import polish
from lindley.search.tidy import shortened
from lindley.space.allowed import place
from lindley.space.rounding import clusters
from lindley.space.space import Space, first_of_each

_EXACT_TIE, _SAMPLED_TIE = 1e-7, 2e-4  # rounding, and sampling, break a tie by about this share


@dataclass
class _Tied:
    """The constraint that a run adds at least `least`."""

    function: Concave
    least: float = -np.inf
    text = "the greatest Fisher information gain"

    def gains(self, runs: np.ndarray) -> np.ndarray:
        """The function is linear, so its sensitivity at any design is what a run adds."""
        own = self.function
        slope = own.of_counts(own.rows(runs[:1]), np.zeros(1))[1]
        return np.concatenate([own.sensitivities(rows, slope) for rows in own.chunks(runs)])

    def holds(self, runs: np.ndarray) -> np.ndarray:
        return self.gains(runs) >= self.least


def tied_space(
    criterion: ConcaveCriterion, space: Space, pool: np.ndarray, optima: Optima
) -> tuple[Space, np.ndarray] | None:
    """The space of optimal runs and a pool of them. None if the limits allow no design of those."""
    tied, runs = _Tied(criterion.of_weights(pool, 16, "search")), len(optima.best)
    if len(tied.function.theta) > 1 and space.slides:
        pool = pool[:1024]
    peaks = np.vstack([*optima.designs[:16], pool[np.argsort(-tied.gains(pool))[: 4 * runs]]])
    if space.slides and not space.coupled and optima.objective:
        # Runs climb independently, so one polish takes a whole design of them to their peaks.
        control, objective = criterion.settings.control, optima.objective
        groups = np.split(peaks[: len(peaks) // runs * runs], len(peaks) // runs)
        tops = [polish(objective, space, some, control, 50, 1e-12) for some in groups[-6:]]
        rounded = (shortened(objective, space, top, value - 1e-10) for top, value, _ in tops)
        peaks = np.vstack([optima.best, *rounded])
    peaks = np.vstack([peaks, pool])
    gains = tied.gains(peaks)
    tied.least = gains.max() * (1 - (_SAMPLED_TIE if criterion.is_sampled else _EXACT_TIE))
    ties = peaks[np.argsort(-gains, kind="stable")[: np.count_nonzero(gains >= tied.least)]]
    if space.slides:
        ties = ties[first_of_each(clusters(space, ties[:4096], 0.01))]
    inner, ties = _space_of(space, ties, tied), criterion.settings.rng("ties").permutation(ties)
    try:
        place(inner, ties[np.arange(runs) % len(ties)], ties)
    except InputError:
        return None
    return inner, ties


def _space_of(space: Space, ties: np.ndarray, condition: Any) -> Space:
    """As a grid and a condition where it can be, since a pool may hold few of very many ties."""
    if space.gaps.any() or space.candidates is not None:
        return replace(space, candidates=ties)
    factors = {
        name: Levels(np.unique(ties[:, j]).tolist()) if space.continuous[j] else factor
        for j, (name, factor) in enumerate(space.factors.items())
    }
    return replace(space, factors=factors, constraints=(*space.constraints, condition))
