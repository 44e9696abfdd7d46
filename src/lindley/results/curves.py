"""The numbers behind a design's pictures, and the rules for which pictures exist."""

from functools import cached_property, lru_cache

import numpy as np

from lindley.criteria.catalogue import criterion_for
from lindley.criteria.concave import ConcaveCriterion
from lindley.criteria.objective import Objective
from lindley.effort.reports import MAX_COST_OF_CHECKS, PROFILE_SECONDS
from lindley.errors import InputError
from lindley.estimators.estimate import Estimate
from lindley.numerics.arrays import precise
from lindley.results.design import Design
from lindley.results.slices import along, thinned
from lindley.search.approximate import apportion, solver_for
from lindley.search.exact import objective_near
from lindley.search.method import method_for
from lindley.settings import Settings
from lindley.study.study import MAX_RUNS
from lindley.study.survey import surveyed

_OPTIONS = 48  # with the run itself, the number that a search has compiled its moves for
_FEWEST_PROFILES, _MOST_PROFILES = 3, 6  # runs moved in one picture; there are six colours


class Curves:
    """Use `curves_of`, so that the pictures of one result share the work."""

    def __init__(self, result: Design) -> None:
        if result.study.layout:
            raise InputError(
                "This picture moves or repeats single runs, which groups, correlation, `per` and "
                "counts rule out. Use predictive, runs or precision; or gain, on a result of size."
            )
        self.result = result
        # Pictures need fewer digits than the answer does.
        accuracy = max(3 * result.error, 0.01 * abs(result.value)) if result.kind.in_nats else 0
        with precise():
            self.study = surveyed(result.study)
            self.space = self.study.space
            settings = Settings(result.seed, accuracy or None)
            self.criterion = criterion_for(self.study, settings)
            self.pool = method_for(self.criterion).pool(self.criterion)

    @property
    def affordable(self) -> bool:
        """Whether a report has the time to score other designs."""
        return self.study.likelihood.cost <= MAX_COST_OF_CHECKS

    @property
    def singular(self) -> bool:
        return self.result.singular or np.isnan(self.result.value)

    @cached_property
    @precise()
    def defined(self) -> bool:
        """Whether the model holds at other runs too, which scoring a given design never checks."""
        try:
            self.criterion.check_model(self.pool[:1024])
        except InputError:
            return False
        return True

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
        if _FEWEST_PROFILES * each > PROFILE_SECONDS:
            objective, each = objective.sketch(0), each / len(objective.kernels)
        distinct = np.unique(runs, axis=0, return_index=True)[1]
        distinct = distinct[np.argsort(runs[distinct, j], kind="stable")]
        count = int(np.clip(PROFILE_SECONDS / each, _FEWEST_PROFILES, _MOST_PROFILES))
        found = []
        for i in thinned(distinct, count):
            options, allowed = along(self.space, runs[i], j, _OPTIONS)
            padded = np.tile(runs[i], (_OPTIONS + 1, 1))
            padded[: len(options)][allowed] = options[allowed]
            scores = objective.scores(runs, i, padded)
            change = np.where(allowed, scores[: len(options)] - scores[-1], np.nan)
            found.append((runs[i, j], options[:, j], change))
        return found

    @cached_property
    @precise()
    def relaxed(self) -> ConcaveCriterion | None:
        """The criterion as the equivalence theorem sees it. E has a crease, and no one slope."""
        if not self.result.kind.has_slope or self.result.efficiency_bound is None or self.singular:
            return None
        relaxed = self.criterion.relaxed(self.pool[:256])
        return relaxed if relaxed and (relaxed.uses_prior or not self.result.unidentified) else None

    @precise()
    def directional_derivative(self, runs: np.ndarray) -> np.ndarray:
        """The equivalence theorem's d(x, design), scaled so that at an optimum none is over 1."""
        result, relaxed = self.result, self.relaxed
        assert relaxed
        count = len(result.runs)
        mass, weights = float(count), np.full(count, 1 / count)
        if result.weights is not None:
            mass, weights = relaxed.mass, result.weights
        some = np.vstack([result.runs, self.pool[:128]])
        return solver_for(relaxed, some, mass, 4).relative_sensitivity(result.runs, weights, runs)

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
