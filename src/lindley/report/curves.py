"""The numbers behind a design's pictures, and the rules for which pictures exist."""

from functools import cached_property, lru_cache

import numpy as np

from lindley.api.scoring import allowed_runs
from lindley.criteria.catalogue import criterion_for
from lindley.criteria.fisher.base import FisherCriterion
from lindley.criteria.objective import Objective
from lindley.estimators.estimate import Estimate
from lindley.numerics.arrays import precise
from lindley.report.lines import along
from lindley.results.design import Design
from lindley.search.approximate import apportion, weigher_for
from lindley.search.exact import objective_near
from lindley.settings import Settings
from lindley.study.study import MAX_RUNS
from lindley.study.survey import surveyed

_OPTIONS = 48  # with the run itself, the number that a search has compiled its moves for
_PROFILE_SECONDS = 1.5
_SLOW = 5e-6  # seconds for one draw at one run


class Curves:
    """Use `curves_of`, so that the pictures of one result share the work."""

    def __init__(self, result: Design) -> None:
        self.result = result
        # Pictures need fewer digits than the answer does.
        accuracy = max(3 * result.error, 0.01 * abs(result.value)) if result.kind.in_nats else 0
        with precise():
            self.study = surveyed(result.study)
            self.space = self.study.space
            settings = Settings(result.seed, accuracy or None)
            self.criterion = criterion_for(self.study, settings)
            self.pool = allowed_runs(self.criterion)

    @property
    def slow(self) -> bool:
        """Whether scoring other designs would take much longer than a report should."""
        return self.study.likelihood.cost > _SLOW

    @property
    def singular(self) -> bool:
        return self.result.singular or np.isnan(self.result.value)

    @cached_property
    @precise()
    def defined(self) -> bool:
        """Whether the model holds at other runs too, which scoring a given design never checks."""
        theta = self.criterion.atoms(256, "search").theta[:256]
        if isinstance(self.criterion, FisherCriterion) and self.criterion.point:
            theta = self.criterion.point.theta
        model, runs = self.study.likelihood, self.pool[:1024]
        data = model.compute(
            theta[: self.criterion.affordable(0.1, len(runs) * model.cost, 1, 256)], runs
        )
        return all(family.valid.all() for family in data)

    @cached_property
    def movable(self) -> list[int]:
        """The factors along which some run of an exact design can move by itself."""
        if self.result.weights is not None or self.singular or not self.defined:
            return []
        some = self.result.runs[:: 1 + len(self.result.runs) // 8]
        return [
            j
            for j in range(len(self.study.factors))
            if any(along(self.space, run, j, _OPTIONS)[1].sum() > 1 for run in some)
        ]

    @cached_property
    @precise()
    def objective(self) -> Objective:
        return objective_near(self.criterion, self.result.runs, self.pool)

    @precise()
    def profiles(self, j: int) -> list[tuple[float, np.ndarray, np.ndarray]]:
        """For some runs: its setting of factor j, other settings, and the change in value there."""
        runs, objective = self.result.runs, self.objective
        each = objective.seconds(len(runs))[1] * _OPTIONS * len(self.movable)
        if 3 * each > _PROFILE_SECONDS:
            objective, each = objective.sketch(0), each / len(objective.kernels)
        distinct = np.unique(runs, axis=0, return_index=True)[1]
        distinct = distinct[np.argsort(runs[distinct, j], kind="stable")]
        count = min(len(distinct), int(np.clip(_PROFILE_SECONDS / each, 3, 6)))
        found = []
        for i in distinct[np.linspace(0, len(distinct) - 1, count).round().astype(int)]:
            options, allowed = along(self.space, runs[i], j, _OPTIONS)
            padded = np.tile(runs[i], (_OPTIONS + 1, 1))
            padded[: len(options)][allowed] = options[allowed]
            scores = objective.scores(runs, i, padded)
            change = np.where(allowed, scores[: len(options)] - scores[-1], np.nan)
            found.append((runs[i, j], options[:, j], change))
        return found

    @cached_property
    @precise()
    def relaxed(self) -> FisherCriterion | None:
        """The criterion as the equivalence theorem sees it. E has a crease, and no one slope."""
        if not self.result.kind.has_slope or self.result.efficiency_bound is None or self.singular:
            return None
        relaxed = self.criterion.relaxed(self.pool[:256])
        return relaxed if relaxed and (relaxed.uses_prior or not self.result.unidentified) else None

    @precise()
    def worth(self, runs: np.ndarray) -> np.ndarray:
        """The equivalence theorem's function at these runs, scaled so that its limit is 1."""
        assert self.relaxed
        result, relaxed = self.result, self.relaxed
        count = len(result.runs)
        mass, weights = float(count), np.full(count, 1 / count)
        if result.weights is not None:
            mass, weights = relaxed.mass, result.weights
        some = np.vstack([result.runs, self.pool[:128]])
        return weigher_for(relaxed, some, mass, 4).worth(result.runs, weights, runs)

    @cached_property
    @precise()
    def growth(self) -> dict[int, Estimate]:
        """The value of the design thinned and repeated, by its number of runs."""
        result = self.result.rounded or self.result
        if result.weights is not None or self.singular:
            return {}
        count, found = len(result.runs), {len(result.runs): result.estimate}
        sizes = (1, 2, 4, 8) if count < 4 else (count // 4, count // 2, 3 * count // 2, 2 * count)
        for size in {size for size in sizes if size != count and size <= MAX_RUNS}:
            estimate = self.criterion.assess(_resized(result.runs, size))
            found |= {size: estimate} if np.isfinite(estimate.value) else {}
        return dict(sorted(found.items()))


def _resized(runs: np.ndarray, size: int) -> np.ndarray:
    """Replicates keep their proportions; otherwise runs are taken at even steps, in order."""
    distinct, counts = np.unique(runs, axis=0, return_counts=True)
    if counts.max() > 1 and size >= len(distinct):
        return distinct.repeat(apportion(counts / len(runs), size), axis=0)
    return distinct.repeat(counts, axis=0)[(2 * np.arange(size) + 1) * len(runs) // (2 * size)]


curves_of = lru_cache(maxsize=1)(Curves)
