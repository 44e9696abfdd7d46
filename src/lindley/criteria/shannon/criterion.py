"""The criteria that need the posterior: each chooses its method from the study and the design."""

import math
from dataclasses import replace

import numpy as np

from lindley import literature
from lindley.criteria.criterion import Criterion
from lindley.criteria.emulation import emulating
from lindley.criteria.fisher.base import check_gauss
from lindley.criteria.fisher.laplace import Laplace, LaplaceVariance, is_linear, is_nearly_linear
from lindley.criteria.fisher.plans import PlanMeasure
from lindley.criteria.fisher.rows import NoDerivative, root
from lindley.criteria.objective import Objective
from lindley.criteria.shannon.enumerated import enumerated_objective
from lindley.criteria.shannon.many_members import gain_of_many
from lindley.criteria.shannon.objectives import classes, discriminant_objective, nested_objective
from lindley.criteria.shannon.simulated import NestedMonteCarlo
from lindley.criteria.shannon.tangents import Tangents, tangents_objective
from lindley.effort import inference as effort
from lindley.effort.costs import affordable
from lindley.errors import InputError, NoAnswer
from lindley.estimators import expectations
from lindley.estimators.enumeration import Enumeration, enumerated_gain
from lindley.estimators.estimate import Estimate
from lindley.priors.rules import gauss_atoms, is_finite
from lindley.settings import Settings
from lindley.study.study import Study

_SHARP = 5.0  # nats, beyond which atoms are costly
_FEWEST_ATOMS, _MOST_ATOMS = 512, 2**14
_ATOMS_PER_CELL = 8  # a gain of g nats cuts the prior into about exp(g) cells
_INFLATIONS = 1.25 ** np.arange(200)  # of the noise, that are tried
_UNRESOLVED = 0.002  # of the prior: at a few nats each, less is within a gain's error
_LONGEST_RULE = 30.0  # seconds


class PosteriorCriterion(Criterion):
    """A search starts on the normal approximation, and goes on with simulated posteriors."""

    approximation: type[Laplace]

    def __init__(self, study: Study, settings: Settings) -> None:
        super().__init__(study, settings)
        self.require_priors()
        if study.population and study.first_order:
            raise InputError(
                f"'{self.name}' uses the true likelihood, so has no first-order form. "
                "Remove that, or use the criterion laplace or D."
            )

    def estimate(self, runs: np.ndarray) -> Estimate:
        """Where there is no closed form."""
        raise NotImplementedError

    def relaxed(self, pool: np.ndarray) -> Laplace | None:
        # The probes are quicker than the proof, and refuse most studies.
        plausible = self.settings.rule == "auto" and is_nearly_linear(self.study, self.whole(pool))
        if plausible and is_linear(self.study):
            return self.approximation(self.study, self.settings, linear=True)
        return None

    @emulating
    def assess(self, design: np.ndarray) -> Estimate:
        if exact := self.relaxed(design):
            return replace(exact.assess(design), method="closed form", closed_form=True)
        return self.estimate(self.whole(design))

    def objective(self, pool: np.ndarray, runs: int) -> Objective:
        if exact := self.relaxed(pool[:256]):
            return exact.objective(pool, runs)
        return self.first_objective(pool, runs) or self._nested(pool, runs)

    def of_plans(self, pool: np.ndarray, members: np.ndarray, multiple: int) -> PlanMeasure:
        normal = self.approximation(self.study, self.settings, is_linear(self.study))
        return normal.of_plans(pool, members, multiple)

    def first_objective(self, pool: np.ndarray, runs: int) -> Objective | None:
        if is_finite(self.prior):
            return None
        # Where the model bends far less than its noise, one draw stands for all.
        nearly = is_nearly_linear(self.study, np.vstack([self.study.done, pool[:256]]))
        try:
            rough = self.approximation(self.study, replace(self.settings, rule="sobol"), nearly)
            return replace(rough.objective(pool, runs), effort=effort.FIRST_SEARCH, trusted=False)
        except NoDerivative:
            return None

    def next_objective(
        self, first: Objective, design: np.ndarray, pool: np.ndarray
    ) -> Objective | None:
        """Tangents if the posteriors are sharp, and then atoms, for as long as either may help."""
        if first.trusted or isinstance(first.kernels[0], NestedMonteCarlo):
            return None
        try:
            gains = self._normal_gains(design)
        except NoDerivative:
            return self._nested(pool, len(design))
        # The least inflation of the noise with which the atoms could hold a posterior.
        level = int(np.argmax(gains <= math.log(self._most_atoms(len(design)) / _ATOMS_PER_CELL)))
        sharp = (level or gains[0] > _SHARP) and not isinstance(first.kernels[0], Tangents)
        if sharp and (tangents := self.objective_if_sharp(design, pool)):
            return tangents
        promised = first.score(design)[0]
        if level:  # posteriors this sharp are normal, unless there are several modes or edges
            misled = not self.faithful(promised, self.judge(design))
            return self._nested(pool, len(design), gains[level], level) if misled else None
        # Search briefly if the first search was nearly right, and long if it was far out.
        nested = self._nested(pool, len(design), gains[0])
        value = nested.score(design)[0]
        if nested.trusted and self.faithful(promised, Estimate(value, "atoms")):
            return replace(nested, effort=nested.effort / 3)
        return replace(nested, effort=nested.effort * (1 + (promised - value > abs(promised) / 4)))

    def objective_if_sharp(self, design: np.ndarray, pool: np.ndarray) -> Objective | None:
        """A stand-in that needs no atoms, for sharp posteriors."""
        return None

    def faithful(self, promised: float, true: Estimate) -> bool:
        """Whether a stand-in's value is near enough to the truth for its design to be trusted."""
        raise NotImplementedError

    def _normal_gains(self, design: np.ndarray) -> np.ndarray:
        """E log det(I + information / inflation^2) / 2, at each inflation of the noise."""
        atoms = self.atoms(affordable(effort.PROBE, 32 * self.model.cost, 8, 64), "probe")
        upper = root(self.model, atoms.theta, self.whole(design)) @ self.prior.jacobian(atoms.z)
        ratios = np.linalg.svd(upper, compute_uv=False) / _INFLATIONS[:, None, None]
        return np.log1p(ratios**2).sum(axis=2) @ atoms.weights / 2

    def _most_atoms(self, runs: int) -> int:
        each = (runs + len(self.study.done)) * self.model.cost
        return affordable(effort.GRADIENT, each, _FEWEST_ATOMS // 2, _MOST_ATOMS)

    def _nested(
        self, pool: np.ndarray, runs: int, gain: float = _SHARP, level: int = 0
    ) -> Objective:
        # Few dimensions fill more evenly. Targets need atoms over the other parameters too.
        each = (
            _ATOMS_PER_CELL * 2 ** min(len(self.prior.names) - 1, 2) * (4 if self.study.goal else 1)
        )
        count = 2 ** math.ceil(math.log2(each) + gain / math.log(2))
        count = min(max(count, _FEWEST_ATOMS), self._most_atoms(runs))
        return nested_objective(self, pool, runs, count, _INFLATIONS[level])


class Shannon(PosteriorCriterion):
    name, label = "shannon", "Expected information gain"
    brief, sources = "information gain", (literature.LINDLEY, literature.REVIEW)
    in_nats = in_loop = True
    approximation = Laplace

    def estimate(self, runs: np.ndarray) -> Estimate:
        study, settings = self.study, self.settings
        if settings.rule == "gauss" and not study.population:
            return self._by_gauss(runs)
        summed = None if study.goal or study.population else enumerated_gain(study, runs, settings)
        found = (
            summed
            or gain_of_many(study, runs, settings)
            or expectations.estimate_gain(study, runs, settings)
        )
        # Values that floating point cannot tell apart have more to teach than was counted.
        if sum(part.unresolved for part in self.prior.parts) > _UNRESOLVED:
            return replace(found, interval=(max(found.value - 3 * found.error, 0), math.inf))
        return found

    def _by_gauss(self, runs: np.ndarray) -> Estimate:
        """The product rule as asked for. Its error is its distance from the automatic choice."""
        check_gauss(self, 2**16)
        nodes = self.settings.nodes
        grid = Enumeration(self.study, runs, gauss_atoms(self.prior, nodes), nodes)
        if self.study.goal or grid.seconds > _LONGEST_RULE:
            raise InputError(
                "The rule gauss is for a few distinct runs with normal or count responses, and no "
                "targets. Leave the rule to be chosen automatically."
            )
        value = grid.gain()
        check = Shannon(self.study, replace(self.settings, rule="auto")).estimate(runs)
        if abs(value - check.value) > 0.01 + 3 * check.error:
            raise NoAnswer(
                f"A Gauss rule with {nodes} nodes is too coarse for this study. "
                "Use more nodes, or leave the rule to be chosen automatically."
            )
        method = f"Gauss product rule, {nodes} nodes a dimension"
        return Estimate(value, method, bias=abs(value - check.value) + check.error)

    def first_objective(self, pool: np.ndarray, runs: int) -> Objective | None:
        if self.settings.rule == "gauss":
            check_gauss(self, 2**16)
        if not self.study.goal and (exact := enumerated_objective(self, pool, runs)):
            return exact
        if is_finite(self.prior) or classes(self, self.atoms(256, "probe")) is None:
            return super().first_objective(pool, runs)
        return discriminant_objective(self, pool, runs)

    def objective_if_sharp(self, design: np.ndarray, pool: np.ndarray) -> Objective | None:
        return tangents_objective(self, design, pool)

    def faithful(self, promised: float, true: Estimate) -> bool:
        return abs(promised - true.value) < 0.015 * true.value + 0.02 + 2 * true.error

    def efficiency(self, value: float, best: float) -> float | None:
        """For each continuous unknown, a nat is a factor of e in its standard deviation."""
        study, size = self.study, len(self.prior.names)
        if study.goal:
            if classes(self, self.atoms(256, "probe")) is not None:
                return value / best if best > 0 else None
            size = len(study.goal.names)
        elif study.rivals:  # only the true model's parameters can be learned
            size = max(len(own.unknown) for own in study.likelihood.models.values())  # type: ignore[attr-defined]
        return math.exp(min((value - best) / max(size, 1), 50))


class SquaredError(PosteriorCriterion):
    name, label = "squared-error", "Minus the expected squared error"
    sources, in_loop = (literature.REVIEW,), True
    approximation = LaplaceVariance

    def __init__(self, study: Study, settings: Settings) -> None:
        super().__init__(study, settings)
        if study.rivals and (not study.goal or "model" in study.goal.names):
            raise InputError(
                "Rival models have no squared error. Name shared parameters as targets, or use "
                "the criterion shannon."
            )

    def estimate(self, runs: np.ndarray) -> Estimate:
        return expectations.estimate_squared_error(self.study, runs, self.settings)

    def faithful(self, promised: float, true: Estimate) -> bool:
        return abs(promised - true.value) < 0.1 * abs(true.value) + 2 * true.error

    def efficiency(self, value: float, best: float) -> float | None:
        return best / value if value < 0 else None


class LaplaceObserved(Laplace):
    """Observed information scatters about the expected, which therefore guides the search."""

    name, takes_weights, takes_groups = "laplace-observed", False, False

    def __init__(self, study: Study, settings: Settings) -> None:
        super().__init__(study, settings)
        if study.goal:
            raise InputError("'laplace-observed' takes no targets. Remove them, or use laplace.")

    @emulating
    def assess(self, design: np.ndarray, weights: np.ndarray | None = None) -> Estimate:
        return expectations.estimate_observed(self.study, self.whole(design), self.settings)

    def relaxed(self, pool: np.ndarray) -> None:
        return None
