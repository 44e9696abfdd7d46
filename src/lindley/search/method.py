"""The one choice of how to search: by gradients if the model has them, and otherwise on a mesh."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from lindley.criteria.concave import ConcaveCriterion
from lindley.criteria.criterion import Criterion
from lindley.errors import OutOfTime
from lindley.search.approximate import best_weights, fresh_bound, rounded_starts
from lindley.search.multistart import Multistart
from lindley.search.tidy import tidy
from lindley.search.weights import Weighted
from lindley.search.zoom import zoom, zoomed_weights
from lindley.space.allowed import pool_of_runs
from lindley.space.mesh import coarse_mesh


class Gradients:
    covers_space = True  # it tries enough runs for its bounds to hold among all that are allowed

    def pool(self, criterion: Criterion) -> np.ndarray:
        return pool_of_runs(criterion.study.space, criterion.settings.rng("pool"))

    def starts(self, search: Multistart) -> list[np.ndarray]:
        """Any that are worth working out."""
        space, pool, runs = search.space, search.pool, search.runs
        return rounded_starts(search.objective, space, pool, runs, search.settings)

    def designs(self, search: Multistart, seeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The best exact design, ready to print, and then the other local optima."""
        best, *others = (one.design for one in search.best(seeds))
        with suppress(OutOfTime):
            best = tidy(search.objective, search.space, best)
        return [best, *others]

    def weights(
        self, criterion: ConcaveCriterion, pool: np.ndarray, efficiency: float | None
    ) -> tuple[Weighted, float | None]:
        """The best approximate design, and a lower bound on its efficiency if there was time."""
        found, bound = best_weights(criterion, pool, efficiency)
        return found, fresh_bound(criterion, pool, found, bound)


class Mesh(Gradients):
    covers_space = False

    def pool(self, criterion: Criterion) -> np.ndarray:
        study, effort = criterion.study, criterion.settings.effort
        return coarse_mesh(study.space, super().pool(criterion), study.runs or 0, effort)

    def starts(self, search: Multistart) -> list[np.ndarray]:
        return []

    def designs(self, search: Multistart, seeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [one.design for one in zoom(search, seeds)]

    def weights(
        self, criterion: ConcaveCriterion, pool: np.ndarray, efficiency: float | None
    ) -> tuple[Weighted, float | None]:
        return zoomed_weights(criterion, pool, efficiency)


def method_for(criterion: Criterion) -> Gradients:
    return Gradients() if criterion.model.differentiable else Mesh()
