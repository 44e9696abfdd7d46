"""The criteria that need the posterior: each chooses its method from the study and the design."""

import math
from dataclasses import replace

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.emulation import emulating
from lindley.criteria.fisher.base import check_gauss
from lindley.criteria.fisher.laplace import Laplace, LaplaceVariance, is_linear, is_nearly_linear
from lindley.criteria.fisher.rows import NoDerivative, root
from lindley.criteria.objective import Objective
from lindley.criteria.shannon import objectives
from lindley.criteria.shannon.tangents import Tangents
from lindley.errors import InputError, NoAnswer
from lindley.estimators import simulated
from lindley.estimators.enumeration import Grid, summed_gain
from lindley.estimators.estimate import Estimate
from lindley.priors.rules import gauss_atoms, is_finite
from lindley.settings import Settings
from lindley.study.study import Study

_SHARP = 5.0  # nats, beyond which atoms are costly
_UNRESOLVED = 0.002  # of the prior: at a few nats each, less is within a gain's error


class PosteriorCriterion(Criterion):
    """A search starts on the normal approximation, and goes on with simulated posteriors."""

    approximation: type[Laplace]

    def __init__(self, study: Study, settings: Settings) -> None:
        super().__init__(study, settings)
        self.require_priors()

    def estimate(self, runs: np.ndarray) -> Estimate:
        """Where there is no closed form."""
        raise NotImplementedError

    def relaxed(self, pool: np.ndarray) -> Laplace | None:
        probe = np.vstack([self.study.done, pool])
        # The probes are quicker than the proof, and refuse most studies.
        plausible = self.settings.rule == "auto" and is_nearly_linear(self.study, probe)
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
        return self.first_objective(pool, runs) or self._pairs(pool, runs, 5.0, 1.0)

    def first_objective(self, pool: np.ndarray, runs: int) -> Objective | None:
        if is_finite(self.prior):
            return None
        # Where the model bends far less than its noise, one draw stands for all.
        nearly = is_nearly_linear(self.study, np.vstack([self.study.done, pool[:256]]))
        try:
            rough = self.approximation(self.study, replace(self.settings, rule="sobol"), nearly)
            return replace(rough.objective(pool, runs), effort=1.5, trusted=False)
        except NoDerivative:
            return None

    def next_objective(
        self, first: Objective, design: np.ndarray, pool: np.ndarray
    ) -> Objective | None:
        if first.trusted or isinstance(first.kernels[0], objectives.NestedMonteCarlo):
            return None
        atoms = self.atoms(self.affordable(0.1, 32 * self.model.cost, 8, 64), "probe")
        try:
            upper = root(self.model, atoms.theta, self.whole(design)) @ self.prior.stretch(atoms.z)
        except NoDerivative:
            return self._pairs(pool, len(design), 5.0, 1.0)
        signals = np.linalg.svd(upper, compute_uv=False)
        inflations = 1.25 ** np.arange(200)
        gains = np.log1p((signals / inflations[:, None, None]) ** 2).sum(axis=2) @ atoms.weights / 2
        least = int(np.argmax(gains <= math.log(self._most_atoms(len(design)) / 8)))
        repeated = isinstance(first.kernels[0], Tangents)
        if (
            (least or gains[0] > _SHARP)
            and not repeated
            and (sharp := self.objective_if_sharp(design, pool))
        ):
            return sharp
        promised = first.score(design)[0]
        # Posteriors this sharp are normal, unless there are several modes or edges.
        if least and self.faithful(promised, self.judge(design)):
            return None
        pairs = self._pairs(pool, len(design), gains[least], inflations[least])
        if least:
            return pairs
        # Search briefly if the first search was nearly right, and long if it was misled.
        value = pairs.score(design)[0]
        if pairs.trusted and self.faithful(promised, Estimate(value, "atoms")):
            return replace(pairs, effort=pairs.effort / 3)
        return replace(pairs, effort=pairs.effort * (1 + (promised - value > abs(promised) / 4)))

    def objective_if_sharp(self, design: np.ndarray, pool: np.ndarray) -> Objective | None:
        """A stand-in that needs no atoms, for sharp posteriors."""
        return None

    def faithful(self, promised: float, true: Estimate) -> bool:
        raise NotImplementedError

    def _most_atoms(self, runs: int) -> int:
        return self.affordable(
            0.01, (runs + len(self.study.done)) * self.model.cost, 256, objectives.MAX_ATOMS
        )

    def _pairs(self, pool: np.ndarray, runs: int, gain: float, inflation: float) -> Objective:
        # A gain of g nats cuts the prior into about exp(g) cells. Few dimensions fill more evenly.
        each = 4 * 2 ** min(len(self.prior.names), 3) * (4 if self.study.goal else 1)
        count = 2 ** math.ceil(math.log2(each) + gain / math.log(2))
        count = min(max(count, 512), self._most_atoms(runs))
        squared = self.approximation is LaplaceVariance
        return objectives.pairs_objective(self, pool, runs, count, inflation, squared)


class Shannon(PosteriorCriterion):
    name, label = "shannon", "Expected information gain"
    in_nats = in_loop = True
    approximation = Laplace

    def estimate(self, runs: np.ndarray) -> Estimate:
        study, settings = self.study, self.settings
        if settings.rule == "gauss":
            return self._by_gauss(runs)
        summed = None if study.goal else summed_gain(study, runs, settings)
        found = summed or simulated.estimate_gain(study, runs, settings)
        # Values that floating point cannot tell apart have more to teach than was counted.
        if sum(part.unresolved for part in self.prior.parts) > _UNRESOLVED:
            return replace(found, interval=(max(found.value - 3 * found.error, 0), math.inf))
        return found

    def _by_gauss(self, runs: np.ndarray) -> Estimate:
        """The product rule as asked for. Its error is its distance from the automatic choice."""
        check_gauss(self, 2**16)
        nodes = self.settings.nodes
        grid = Grid(self.study, runs, gauss_atoms(self.prior, nodes), nodes)
        if self.study.goal or grid.seconds > 30:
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
        if not self.study.goal and (exact := objectives.outcomes_objective(self, pool, runs)):
            return exact
        if is_finite(self.prior) or objectives.classes(self, self.atoms(256, "probe")) is None:
            return super().first_objective(pool, runs)
        return objectives.discriminant_objective(self, pool, runs)

    def objective_if_sharp(self, design: np.ndarray, pool: np.ndarray) -> Objective | None:
        return objectives.tangents_objective(self, design, pool)

    def faithful(self, promised: float, true: Estimate) -> bool:
        return abs(promised - true.value) < 0.015 * true.value + 0.02 + 2 * true.error

    def efficiency(self, value: float, best: float) -> float | None:
        """For each continuous unknown, a nat is a factor of e in its standard deviation."""
        study, size = self.study, len(self.prior.names)
        if study.goal:
            if objectives.classes(self, self.atoms(256, "probe")) is not None:
                return value / best if best > 0 else None
            size = len(study.goal.names)
        elif study.rivals:  # only the true model's parameters can be learned
            size = max(len(own.unknown) for own in study.likelihood.models.values())  # type: ignore[attr-defined]
        return math.exp(min((value - best) / max(size, 1), 50))


class SquaredError(PosteriorCriterion):
    name, label = "squared-error", "Minus the expected squared error"
    in_loop = True
    approximation = LaplaceVariance

    def __init__(self, study: Study, settings: Settings) -> None:
        super().__init__(study, settings)
        if study.rivals and (not study.goal or "model" in study.goal.names):
            raise InputError(
                "Rival models have no squared error. Name shared parameters as targets, or use "
                "the criterion shannon."
            )

    def estimate(self, runs: np.ndarray) -> Estimate:
        return simulated.estimate_squared_error(self.study, runs, self.settings)

    def faithful(self, promised: float, true: Estimate) -> bool:
        return abs(promised - true.value) < 0.1 * abs(true.value) + 2 * true.error

    def efficiency(self, value: float, best: float) -> float | None:
        return best / value if value < 0 else None


class LaplaceObserved(Laplace):
    """Observed information scatters about the expected, which therefore guides the search."""

    name, takes_weights = "laplace-observed", False

    def __init__(self, study: Study, settings: Settings) -> None:
        super().__init__(study, settings)
        if study.goal:
            raise InputError("'laplace-observed' takes no targets. Remove them, or use laplace.")

    @emulating
    def assess(self, design: np.ndarray, weights: np.ndarray | None = None) -> Estimate:
        return simulated.estimate_observed(self.study, self.whole(design), self.settings)

    def relaxed(self, pool: np.ndarray) -> None:
        return None
