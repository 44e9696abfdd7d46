"""The prior mean of a measure of the Fisher information."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.emulation import sharpening
from lindley.criteria.fisher import measures
from lindley.criteria.fisher.kernel import Information
from lindley.criteria.fisher.rows import (
    NEAR_ZERO,
    Directions,
    is_constant,
    joined,
    jumps,
    needs_limit,
    root,
)
from lindley.criteria.objective import Objective
from lindley.errors import InputError, NoAnswer, OutOfTime
from lindley.estimators.estimate import Estimate, standard_error
from lindley.priors.marginals import Guess
from lindley.priors.rules import Atoms, gauss_atoms, gauss_size, is_finite
from lindley.settings import Settings
from lindley.space.allowed import pool_of_runs
from lindley.study.study import Study

REPLICATES = 8
RARE = 0.005  # information that is singular on less of the prior is taken to be so by rounding
_RIDGE = 1e-10  # of a typical run's information: lets a search rank singular designs


class FisherCriterion(Criterion):
    measure: measures.Measure
    uses_prior, takes_weights = False, True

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
        return 1e-5 + 4e-9 * self.size**3 + runs * self.size * (self.model.cost + 1e-9 * self.size)

    def values(self, atoms: Atoms, upper: np.ndarray, stream: int) -> np.ndarray:
        """The measure at each draw, for information R'R."""
        focus = self.focus(atoms.theta, stream)
        if not self.measure.whitened:
            return self.measure(upper.mT @ upper, focus, np.inf)[0]
        split = Directions.of(upper, self.model.precision)
        if atoms.weights @ split.hides(focus).any(axis=1) > RARE * (not is_finite(self.prior)):
            return np.full(len(atoms), self.singular_value)
        if isinstance(self.measure, measures.Determinant) and not self.study.goal:
            return split.log_det
        return self.measure(np.eye(self.size) + 0 * upper, focus @ split.basis, 1e300)[0]

    @sharpening
    def assess(self, design: np.ndarray, weights: np.ndarray | None = None) -> Estimate:
        runs, settings = self.whole(design), self.settings
        shares = np.ones(len(runs))
        shares[len(self.study.done) :] = 1 if weights is None else weights * self.mass

        def mean(atoms: Atoms, stream: int = 0) -> float:
            self.model(atoms.theta[:64], runs)
            upper = root(self.model, atoms.theta, runs, shares)
            return float(atoms.weights @ self.values(atoms, upper, stream))

        def accurate(value: float, error: float, fraction: float) -> bool:
            return error <= (settings.accuracy or fraction / self.measure.level(value)[1])

        most = self.affordable(3 / REPLICATES, self.draw_seconds(len(runs)), 16, 2**14)
        exact = self.point or (is_finite(self.prior) and gauss_size(self.prior, 2) <= 2**16)
        if exact:
            atoms = self.point or gauss_atoms(self.prior, 2)
            method = "local" if self.study.local else "exact"
            each = np.array([mean(atoms, r) for r in range(REPLICATES if self.over_region else 1)])
            return Estimate(each.mean(), method, each[: len(each) * np.isfinite(each).all()])

        def by_gauss() -> tuple[float, float]:
            check_gauss(self, 2**18)
            counts = settings.nodes, settings.nodes * 3 // 2
            rough, fine = (mean(gauss_atoms(self.prior, k), k) for k in counts)
            return rough if settings.rule == "gauss" else fine, abs(rough - fine)

        if settings.rule == "gauss":
            value, bias = by_gauss()
            if np.isfinite(bias):
                return Estimate(value, "Gauss quadrature", bias=bias)
        # A rule's outer nodes are far less likely than any draw. The model may fail there alone.
        with suppress(InputError):
            if settings.rule == "auto" and self._few_nodes(most):
                value, bias = by_gauss()
                if accurate(value, bias, 1e-5) and self._agrees_with_draws(mean, value):
                    return Estimate(value, "Gauss quadrature", bias=bias)
        count = min(16 if settings.control.expired else 256, most)
        rule, found = "sobol" if settings.rule in ("auto", "gauss") else settings.rule, None
        while True:
            try:
                each = np.array([mean(self.atoms(count, "score", r), r) for r in range(REPLICATES)])
            except OutOfTime:
                if found:
                    return found
                raise
            if not np.isfinite(each).all():
                return Estimate(-np.inf, "singular information")
            found = Estimate(each.mean(), f"mean over {rule} draws", each)
            done = count >= most or settings.control.expired
            if done or accurate(each.mean(), standard_error(each), 5e-4):
                return found
            count = min(4 * count, most)

    def check_model(self, runs: np.ndarray) -> None:
        if self.point:
            self.model(self.point.theta, runs)
        else:
            super().check_model(runs)

    def _agrees_with_draws(self, mean: Callable[[Atoms], float], value: float) -> bool:
        """Gauss rules of every size can step over one narrow feature, and so agree."""
        each = np.array([mean(self.atoms(64, "check", r)) for r in range(REPLICATES)])
        slack = 1e-3 / self.measure.level(value)[1]
        return bool(abs(each.mean() - value) <= 5 * standard_error(each) + slack)

    def _few_nodes(self, most: int) -> bool:
        few = gauss_size(self.prior, self.settings.nodes) <= min(most, 1000)
        return few and not self.settings.control.expired

    @cached_property
    def _gauss_serves(self) -> bool:
        """Where the measure is rough in the parameters, a search would put runs at the nodes."""
        if self.settings.rule != "auto":
            return False
        runs = pool_of_runs(self.study.space, self.settings.rng("probe"), 64)[: 8 * self.size]
        rules = [gauss_atoms(self.prior, self.settings.nodes + more) for more in (0, 3)]

        def mean(atoms: Atoms) -> float:
            return atoms.weights @ self.values(atoms, root(self.model, atoms.theta, runs), 0)

        try:
            values = np.array([mean(atoms) for atoms in rules])
        except InputError:
            return False
        close = not np.ptp(self.measure.level(values)[0]) > 1e-3
        return close and (not np.isfinite(values[0]) or self._agrees_with_draws(mean, values[0]))

    def information(self, atoms: Atoms, pool: np.ndarray) -> Information:
        """The criterion on these atoms, as a function of the new runs."""
        theta, focus = atoms.theta, self.focus(atoms.theta, REPLICATES)
        done = root(self.model, theta, self.study.done)
        basis, offset, ridge = np.eye(self.size) + 0 * done, np.zeros(len(theta)), 0.0
        whole = False  # the determinant of all the information needs no focus
        if self.measure.whitened:
            split = self._typical(atoms, pool, done, focus)
            basis, ridge = split.basis, _RIDGE
            if isinstance(self.measure, measures.Determinant) and not self.study.goal:
                offset, whole = split.log_det, True
        return Information(
            model=self.model,
            measure=self.measure,
            theta=theta,
            weights=atoms.weights,
            basis=basis,
            base=(done @ basis).mT @ (done @ basis) + ridge * np.eye(self.size),
            focus=None if whole else focus @ basis,
            offset=offset,
            zero=np.float64(NEAR_ZERO * needs_limit(self.model, theta, pool)),
        )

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

    def search_atoms(self, runs: int, purpose: str = "search") -> tuple[Atoms, Atoms | None, int]:
        """The atoms to search on, any others for sketches, and the size of a sketch."""
        block = self.affordable(0.01, self.draw_seconds(runs), 16, 256)
        count = block * (16 if block >= 64 else 4)
        if self.point:
            return self.point, None, 1
        sample = self.atoms(count, purpose)
        if self.settings.rule == "gauss":
            check_gauss(self, 2**18)
        elif is_finite(self.prior) or not (self._few_nodes(count) and self._gauss_serves):
            return sample, None, 4 * block if is_finite(self.prior) else block
        nodes = (
            self.settings.nodes if gauss_size(self.prior, 2) > 2 else max(self.settings.nodes, 64)
        )
        atoms = gauss_atoms(
            self.prior, self.settings.nodes if self.settings.rule == "gauss" else nodes
        )
        block = min(block, 64)
        return atoms, self.atoms(4 * block, "search"), block

    def objective(self, pool: np.ndarray, runs: int) -> Objective:
        atoms, rough, block = self.search_atoms(runs)
        kernel = self.information(atoms, pool)
        if runs < self.size and self.measure.whitened and not (self.study.goal or self.uses_prior):
            self._require_runs(kernel.blocks(16)[0], pool, runs)
        return kernel.objective(block, self.information(rough, pool) if rough else None)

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
    def mass(self) -> float:
        """What weights add up to: one, unless the number of runs matters to their best split."""
        if not (self.uses_prior or len(self.study.done)):
            return 1.0
        if not self.study.runs:
            raise InputError("Here the best weights depend on the number of runs. Give `runs`.")
        return self.study.runs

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
