"""The prior mean of a measure of the Fisher information."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from lindley import literature
from lindley.criteria.concave import ConcaveCriterion
from lindley.criteria.criterion import Criterion
from lindley.criteria.emulation import with_control_variate
from lindley.criteria.fisher import measures
from lindley.criteria.fisher.kernel import Information
from lindley.criteria.fisher.plans import PlanMeasure
from lindley.criteria.fisher.rows import (
    NEAR_ZERO,
    Directions,
    is_constant,
    joined,
    jumps,
    needs_limit,
    root,
)
from lindley.criteria.fisher.simulated import SimulatedMeasure
from lindley.criteria.objective import Objective
from lindley.effort import groups as groups_effort
from lindley.effort import search as effort
from lindley.effort.costs import affordable
from lindley.errors import InputError, NoAnswer, OutOfTime
from lindley.estimators.estimate import Estimate, standard_error
from lindley.priors.marginals import Guess
from lindley.priors.rules import Atoms, finite_atoms, gauss_atoms, gauss_rule, gauss_size, is_finite
from lindley.settings import Settings
from lindley.space.allowed import pool_of_runs
from lindley.study.study import Study

REPLICATES = 8  # independent sets of draws, whose spread gives the error
RARE = 0.005  # information that is singular on less of the prior is taken to be so by rounding
_RIDGE = 1e-10  # of a typical run's information: lets a search rank singular designs
# The most atoms in a finite prior that is summed, a Gauss rule that is asked for, and one that is
# tried unasked. A larger one is slower than draws of the same accuracy.
_MOST_SUMMED, _MOST_ASKED, _MOST_TRIED = 2**16, 2**18, 1000
# Errors, as fractions of efficiency. A rule's is only judged from another rule, so is held tighter.
_SAMPLING_ERROR, _GAUSS_ERROR, _SEARCH_ERROR = 5e-4, 1e-5, 1e-3
_OPTIONS, _TYPICAL_RUNS = 16, 480  # plans in one move, and runs that show what can be estimated
_SUPPORT = 8  # points for each parameter, while weights are being fitted

Mean = Callable[[Atoms, int], float]  # of one design's measure, given atoms and a random stream


class SearchAtoms(NamedTuple):
    atoms: Atoms
    block: int  # how many are evaluated at once
    sampled: bool = False
    sketches: Atoms | None = None  # a part of a Gauss rule is no sketch of it, so it needs these


class FisherCriterion(ConcaveCriterion):
    measure: measures.Measure
    uses_prior, takes_weights, can_be_local = False, True, True

    def __init__(self, study: Study, settings: Settings) -> None:
        super().__init__(study, settings)
        if study.rivals and not self.uses_prior:
            raise InputError(
                f"The criterion '{self.name}' is for one model. For rival models, use shannon."
            )
        self.wanted = study.goal.names if study.goal else self.prior.names
        self.size = len(self.prior.names)

    def focus(self, theta: np.ndarray, stream: int) -> np.ndarray:
        """The derivatives (draws, r, p) of what is to be estimated."""
        if self.study.goal:
            return self.study.goal.slopes(theta)
        return np.tile(np.eye(self.size), (len(theta), 1, 1))

    @cached_property
    def point(self) -> Atoms | None:
        """The one value of the parameters that matters, if there is one."""
        goal = self.study.goal
        if self.study.local or self.prior.are(Guess).all():
            theta = self.prior.mean[None]
            if not np.isfinite(theta).all():
                raise InputError("A prior has no mean, so 'local' has no meaning. Use guess(...).")
            return Atoms(0 * theta, theta, np.ones(1))
        if is_constant(self.model) and (not goal or goal.columns is not None):
            z = np.zeros((1, self.size))
            return Atoms(z, self.prior.values(z), np.ones(1))
        return None

    def draw_seconds(self, runs: int) -> float:
        if model := self.study.population:
            return groups_effort.linearised(model, min(runs, 32))
        return effort.draw_seconds(self.model.cost, self.size, runs)

    @property
    def _is_log_det(self) -> bool:
        """The determinant of all the information needs no focus."""
        return isinstance(self.measure, measures.Determinant) and not self.study.goal

    def values(self, atoms: Atoms, upper: np.ndarray, stream: int) -> np.ndarray:
        """The measure at each draw, for information R'R."""
        focus = self.focus(atoms.theta, stream)
        if not self.measure.whitened:
            return self.measure(upper.mT @ upper, focus, np.inf)[0]
        split = Directions.of(upper, self.model.precision)
        if atoms.weights @ split.hides(focus).any(axis=1) > RARE * (not is_finite(self.prior)):
            return np.full(len(atoms), self.singular_value)
        if self._is_log_det:
            return split.log_det
        return self.measure(np.eye(self.size) + 0 * upper, focus @ split.basis, 1e300)[0]

    def _mean(self, runs: np.ndarray, counts: np.ndarray, atoms: Atoms, stream: int) -> float:
        self.model(atoms.theta[:64], runs)  # names the place, if the model fails
        upper = root(self.model, atoms.theta, runs, counts)
        return float(atoms.weights @ self.values(atoms, upper, stream))

    @with_control_variate
    def assess(self, design: np.ndarray, weights: np.ndarray | None = None) -> Estimate:
        """By the first of three ways that serves."""
        runs = self.whole(design)
        counts = np.ones(len(runs))
        counts[len(self.study.done) :] = 1 if weights is None else weights * self.mass
        if (model := self.study.population) and model.simulated:
            self.check_model(runs[:1024])
            simulated = SimulatedMeasure(
                self, model, model.plans(runs, counts), self.point, self.values
            )
            return simulated.estimate(lambda value: self.measure.level(value)[1])
        mean = partial(self._mean, runs, counts)
        most = affordable(effort.SCORE / REPLICATES, self.draw_seconds(len(runs)), 16, 2**14)
        found = self._exactly(mean) or self._by_gauss(mean, most) or self._by_sampling(mean, most)
        if model and model.first_order:
            return replace(found, method=f"first order, {found.method}".removesuffix(", exact"))
        return found

    def _exactly(self, mean: Mean) -> Estimate | None:
        if not (atoms := self.point or finite_atoms(self.prior, _MOST_SUMMED)):
            return None
        each = np.array([mean(atoms, r) for r in range(REPLICATES if self.over_region else 1)])
        method = "local" if self.study.local else "exact"
        return Estimate(each.mean(), method, each if np.isfinite(each).all() else each[:0])

    def _by_gauss(self, mean: Mean, most: int) -> Estimate | None:
        """The error is the difference from a rule with half as many nodes again."""
        sizes = self.settings.nodes, self.settings.nodes * 3 // 2
        values = (mean(gauss_atoms(self.prior, nodes), nodes) for nodes in sizes)
        if self.settings.rule == "gauss":
            check_gauss(self, _MOST_ASKED)
            asked, fine = values
            if np.isfinite(bias := abs(asked - fine)):
                return Estimate(asked, "Gauss quadrature", bias=bias)
        elif self._may_try_gauss(most):
            # A rule's outer nodes are far less likely than any draw. The model may fail there.
            with suppress(InputError):
                coarse, fine = values
                close = (bias := abs(coarse - fine)) <= self._tolerance(fine, _GAUSS_ERROR)
                if close and self._agrees_with_draws(mean, fine):
                    return Estimate(fine, "Gauss quadrature", bias=bias)
        return None

    def _by_sampling(self, mean: Mean, most: int) -> Estimate:
        """On four times as many draws each time, until the error is small."""
        control, rule = self.settings.control, self.settings.rule
        method = f"mean over {'sobol' if rule in ('auto', 'gauss') else rule} draws"
        sources = (literature.SOBOL,) * (rule not in ("lattice", "monte-carlo"))
        count, found = min(16 if control.expired else 256, most), None
        while True:
            try:
                each = np.array([mean(self.atoms(count, "score", r), r) for r in range(REPLICATES)])
            except OutOfTime:
                if found:
                    return found
                raise
            if not np.isfinite(each).all():
                return Estimate(-np.inf, "singular information")
            found = Estimate(each.mean(), method, each, sources=sources)
            accurate = standard_error(each) <= self._tolerance(found.value, _SAMPLING_ERROR)
            if accurate or count >= most or control.expired:
                return found
            count = min(4 * count, most)

    def _tolerance(self, value: float, fraction: float) -> float:
        return self.settings.accuracy or fraction / self.measure.level(value)[1]

    def _may_try_gauss(self, most: int) -> bool:
        """Not where the region is sampled, since the error then needs replicates."""
        settings = self.settings
        if settings.rule != "auto" or self.over_region or settings.control.expired:
            return False
        return gauss_rule(self.prior, settings.nodes, min(most, _MOST_TRIED)) is not None

    def _agrees_with_draws(self, mean: Mean, value: float) -> bool:
        """Gauss rules of every size can step over one narrow feature, and so agree."""
        each = np.array([mean(self.atoms(64, "check", r), 0) for r in range(REPLICATES)])
        slack = _SEARCH_ERROR / self.measure.level(value)[1]
        return bool(abs(each.mean() - value) <= 5 * standard_error(each) + slack)

    @cached_property
    def _gauss_serves(self) -> bool:
        """Where the measure is rough in the parameters, a search would put runs at the nodes."""
        runs = pool_of_runs(self.study.space, self.settings.rng("probe"), 64)[: 8 * self.size]
        rules = [gauss_atoms(self.prior, self.settings.nodes + more) for more in (0, 3)]

        def mean(atoms: Atoms, stream: int) -> float:
            return atoms.weights @ self.values(atoms, root(self.model, atoms.theta, runs), stream)

        try:
            values = np.array([mean(atoms, 0) for atoms in rules])
        except InputError:
            return False
        close = not np.ptp(self.measure.level(values)[0]) > _SEARCH_ERROR
        return close and (not np.isfinite(values[0]) or self._agrees_with_draws(mean, values[0]))

    def check_model(self, runs: np.ndarray) -> None:
        if self.point:
            self.model(self.point.theta, runs)
        else:
            super().check_model(runs)

    def information(self, atoms: Atoms, pool: np.ndarray) -> Information:
        """The criterion on these atoms, as a function of the new runs."""
        done = root(self.model, atoms.theta, self.study.done)
        return Information(
            model=self.model,
            measure=self.measure,
            theta=atoms.theta,
            weights=atoms.weights,
            zero=np.float64(NEAR_ZERO * needs_limit(self.model, atoms.theta, pool)),
            **self.coordinates(atoms, pool, done),
        )

    def coordinates(self, atoms: Atoms, pool: np.ndarray, done: np.ndarray) -> dict[str, Any]:
        """Those in which a typical run, with the runs `done`, has unit information."""
        focus = self.focus(atoms.theta, REPLICATES)
        basis, offset, ridge = np.eye(self.size) + 0 * done, np.zeros(len(atoms)), 0.0
        if self.measure.whitened:
            split = self._typical(atoms, pool, done, focus)
            basis, ridge = split.basis, _RIDGE
            offset = split.log_det if self._is_log_det else offset
        return {
            "basis": basis,
            "base": (done @ basis).mT @ (done @ basis) + ridge * np.eye(self.size),
            "focus": None if self._is_log_det else focus @ basis,
            "offset": offset,
        }

    def _typical(
        self, atoms: Atoms, pool: np.ndarray, done: np.ndarray, focus: np.ndarray
    ) -> Directions:
        """The information of an average run. If that is singular, so is every design's."""
        for some in (pool[: max(64, 4 * self.size)], pool):
            upper = root(self.model, atoms.theta, some, 1 / len(some))
            both = joined(upper, done)
            split = Directions.of(both, self.model.precision)
            hidden = split.hides(focus)
            if atoms.weights @ hidden.any(axis=1) <= RARE:
                return split
        for name in np.array(self.prior.names)[jumps(self.model, self.prior, pool[:256], both)][:1]:
            raise NoAnswer(
                f"The responses change with {name} only by jumps, so it has no Fisher information. "
                "Give it a prior and use the criterion shannon, or smooth the jump with logistic."
            )
        lost = atoms.weights @ split.hides(np.eye(self.size) + 0 * both) > RARE / self.size
        raise NoAnswer(
            f"No design can estimate {', '.join(np.array(self.prior.names)[lost])}: the responses "
            "confound them, or do not depend on them. Fix one at a known value, widen the factors, "
            "or use the criterion shannon, which lets the prior fill the gap."
        )

    def _search_atoms(self, runs: int, purpose: str = "search") -> SearchAtoms:
        block, count = effort.search_draws(self.draw_seconds(runs))
        nodes = self.settings.nodes
        if self.point:
            return SearchAtoms(self.point, 1)
        if self.settings.rule == "gauss":
            check_gauss(self, _MOST_ASKED)
        elif atoms := finite_atoms(self.prior, 4 * count):
            return SearchAtoms(atoms, 4 * block)
        elif not (self._may_try_gauss(count) and self._gauss_serves):
            return SearchAtoms(self.atoms(count, purpose), block, sampled=True)
        elif gauss_size(self.prior, 2) <= 2:  # in one dimension, more nodes cost next to nothing
            nodes = max(nodes, 64)
        block = min(block, 64)
        sketches = self.atoms(4 * block, "search")
        return SearchAtoms(gauss_atoms(self.prior, nodes), block, sketches=sketches)

    def objective(self, pool: np.ndarray, runs: int) -> Objective:
        atoms, block, _, sketches = self._search_atoms(runs)
        kernel = self.information(atoms, pool)
        if runs < self.size and self.measure.whitened and not (self.study.goal or self.uses_prior):
            self._require_runs(kernel.blocks(16)[0], pool, runs)
        return kernel.objective(block, self.information(sketches, pool) if sketches else None)

    def of_plans(self, pool: np.ndarray, members: np.ndarray, multiple: int) -> PlanMeasure:
        each = _OPTIONS * groups_effort.linearised(self.model, len(members))
        draws = multiple * affordable(groups_effort.MOVE, each, 16, 64)
        atoms, typical = self.point or self.atoms(draws, "search"), pool[:_TYPICAL_RUNS]
        if self.study.population:
            unit, place = np.divmod(np.arange(len(typical)), len(members))
            numbers = members[place] + unit[:, None] * (members.max(axis=0) + 1)
            typical = np.hstack([typical, numbers])
        coordinates = self.coordinates(
            atoms, typical, root(self.model, atoms.theta, self.study.done)
        )
        return PlanMeasure(self.model, self.measure, atoms, coordinates)

    def _require_runs(self, kernel: Information, pool: np.ndarray, runs: int) -> None:
        each = np.linalg.matrix_rank(kernel.rows(pool[:64]), rtol=1e-9).max()
        known = np.linalg.matrix_rank(kernel.base, tol=100 * _RIDGE).max()
        if runs < (needed := -((known - self.size) // max(each, 1))):
            raise NoAnswer(
                f"{self.size} parameters need at least {needed} runs, not {runs}. "
                "Ask for more, or use the criterion shannon, which lets the prior fill the gap."
            )

    def relaxed(self, pool: np.ndarray) -> "FisherCriterion | None":
        return self if self.measure.concave else None

    @property
    def is_sampled(self) -> bool:
        return self._search_atoms(_SUPPORT * self.size).sampled

    def of_weights(self, pool: np.ndarray, blocks: float, purpose: str) -> Information:
        atoms, block, sampled, _ = self._search_atoms(_SUPPORT * self.size, purpose)
        return self.information(atoms.first(int(blocks * block)) if sampled else atoms, pool)

    @property
    def mass(self) -> float:
        """One, unless the number of runs matters to their best split."""
        if not (self.uses_prior or len(self.study.done)):
            return 1.0
        if not self.study.units:
            raise InputError("Here the best weights depend on the number of runs. Give `runs`.")
        return self.study.units

    def efficiency(self, value: float, best: float) -> float | None:
        if not self.measure.concave or not np.isfinite(best):
            return None
        return float(np.exp(self.measure.level(value)[0] - self.measure.level(best)[0]))


def check_gauss(criterion: Criterion, most: float) -> None:
    if gauss_size(criterion.prior, criterion.settings.nodes) > most:
        raise InputError(
            "A Gauss rule for this prior has too many nodes, or does not exist. "
            "Use fewer nodes, or the rule sobol."
        )
