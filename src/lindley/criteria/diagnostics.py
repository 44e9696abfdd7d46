"""What a design can and cannot estimate, whatever criterion chose it."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lindley.control import Control
from lindley.criteria.criterion import Criterion
from lindley.criteria.fisher.rows import Directions, NoDerivative, is_constant, joined, jumps, root
from lindley.criteria.precision import posterior_sds
from lindley.effort.costs import affordable
from lindley.effort.search import DIAGNOSTICS, draw_seconds
from lindley.errors import OutOfTime
from lindley.estimators.units import root_of, shrinkage, simulated_information
from lindley.numerics.arrays import precise
from lindley.numerics.threads import single_threaded
from lindley.priors.marginals import Guess
from lindley.priors.rules import Atoms, is_finite, sampled_atoms
from lindley.study.summaries import Summarised

_NEGLIGIBLE = 0.03  # of the prior: far in its tails, information can vanish by rounding
_DOMINANT = 0.1  # a mean that owes more than this to one draw is not established
_UNITS = 4096  # that are simulated: a standard error is then good to about 1.5%
_VAGUE = 30  # data say next to nothing of a parameter if their error is so many prior sds


@dataclass(frozen=True)
class Precision:
    """Of one parameter or target. A figure that is not established is NaN or infinite."""

    name: str
    prior_sd: float
    posterior_sd: float  # the mean over experiments
    posterior_sd_error: float
    standard_error: float  # from the data alone, by the Fisher information: the mean over the prior
    median_standard_error: float


@dataclass(frozen=True)
class Diagnostics:
    rank: int  # of the information at a draw: the least that is not rare
    size: int  # the rank of a design that can estimate everything, in the largest of any rivals
    eigenvalues: np.ndarray  # of the information, largest first; medians over the prior
    condition_number: float  # of the information plus the prior's precision; likewise
    precisions: list[Precision]
    unidentified: list[str]
    shrinkage: dict[str, float]  # of each random effect

    @property
    def vague(self) -> list[str]:
        """Those too of which the data say next to nothing, as in a nearly singular design."""
        return [
            one.name
            for one in self.precisions
            if one.name in self.unidentified or one.median_standard_error > _VAGUE * one.prior_sd
        ]


@dataclass(eq=False)
class Diagnosis:
    """Diagnostics that are found when first read, as they can cost far more than a score."""

    criterion: Criterion
    runs: np.ndarray
    counts: np.ndarray

    @cached_property
    def found(self) -> Diagnostics | None:
        """None if time runs out."""
        criterion = copy.copy(self.criterion)
        criterion.settings = replace(criterion.settings, control=Control.current())
        with precise(), single_threaded(), suppress(OutOfTime):
            return diagnose(criterion, self.runs, self.counts)
        return None


def diagnose(criterion: Criterion, runs: np.ndarray, counts: np.ndarray) -> Diagnostics:
    """Of runs with no data yet, each made `counts` times."""
    shown = Summarised(criterion.study)
    sds = zip(shown.prior_moments[1], *posterior_sds(criterion, shown, runs, counts), strict=True)
    try:
        fisher = _Information(criterion, shown, runs, counts)
        errors, spectrum = list(map(fisher.errors, range(len(shown.names)))), fisher.spectrum()
    except NoDerivative:
        errors, spectrum = [(np.nan, np.nan, False)] * len(shown.names), (0, 0, np.zeros(0), np.nan)
    rows = list(zip(shown.names, sds, errors, strict=True))
    return Diagnostics(
        *spectrum,
        precisions=[Precision(name, *map(float, (*sd, *error[:2]))) for name, sd, error in rows],
        unidentified=[name for name, _, (_, _, hidden) in rows if hidden],
        shrinkage=_shrinkage(criterion, runs, counts),
    )


def _shrinkage(criterion: Criterion, runs: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    if not ((model := criterion.study.population) and model.effects):
        return {}
    local, rng = criterion.study.local, criterion.settings.rng("shrinkage")
    theta = criterion.prior.mean[None] if local else criterion.atoms(64, "diagnostics").theta
    return shrinkage(model, theta, model.plans(runs, counts), _UNITS // 8, rng)


class _Information:
    """The Fisher information of a design and of any earlier data, at draws from the prior."""

    def __init__(
        self, criterion: Criterion, shown: Summarised, runs: np.ndarray, counts: np.ndarray
    ) -> None:
        study, model, prior = criterion.study, criterion.model, criterion.prior
        self.criterion, size = criterion, len(prior.names)
        population, each = study.population, draw_seconds(model.cost, size, len(runs))
        if population:
            each = DIAGNOSTICS / (16 if population.simulated else 256)
        atoms = criterion.atoms(affordable(DIAGNOSTICS, each, 8, 256), "diagnostics")
        constant = not study.rivals and is_constant(model)
        if study.local or prior.are(Guess).all() or (constant and not shown.targets):
            theta = prior.mean[None] if study.local else atoms.theta[:1]
            atoms = Atoms(atoms.z[:1], theta, np.ones(1))
        self.exact = len(atoms) == 1 or is_finite(prior)
        theta, self.weights = atoms.theta[: 1 if constant else None], atoms.weights
        # Runs already learned from are part of the data, but the prior holds their precision.
        seen = study.history.complete if study.history else runs[:0]
        new, earlier = root(model, theta, runs, counts), root(model, theta, seen)
        if population and population.simulated:
            units, rng = (
                max(_UNITS // len(theta), 4 * size**2),
                criterion.settings.rng("diagnostics"),
            )
            halves = simulated_information(
                population, theta, population.plans(runs, counts), units, 1, rng
            )
            new = root_of(halves.mean(axis=0))
        # The information says nothing, good or bad, of a parameter with which the responses jump.
        jumping = jumps(model, prior, np.vstack([runs, seen]), joined(new, earlier))
        self.active = shown.active(atoms.theta) & ~jumping
        self.new = new * self.active[:, None]
        self.upper = joined(self.new, earlier * self.active[:, None])
        self.split = Directions.of(self.upper, model.precision)

        slopes = np.tile(np.eye(size)[shown.columns], (len(atoms), 1, 1))
        self.applies = self.active[:, shown.columns]
        if study.goal and shown.targets:
            own = study.goal.slopes(atoms.theta)[:, shown.targets]
            # Nor has a target such as `a > 0` a standard error.
            smooth = own.any(axis=(0, 2)) & ~own[..., jumping].any(axis=(0, 2))
            slopes = np.concatenate([slopes, own], axis=1)
            self.applies = np.hstack([self.applies, np.tile(smooth, (len(atoms), 1))])
        lengths = np.linalg.norm(slopes @ self.split.basis, axis=2)
        self.standard_errors = np.where(self.split.hides(slopes), np.inf, lengths)

    def errors(self, j: int) -> tuple[float, float, bool]:
        """The mean and the median standard error, and whether the data cannot estimate it."""
        if not (on := self.applies[:, j] & (self.weights > 0)).any():
            return np.nan, np.nan, False
        errors, weights = self.standard_errors[on, j], self.weights[on] / self.weights[on].sum()
        mean, largest_share = weights @ errors, max(_DOMINANT, 3 * weights.max())
        established = self.exact or (weights * errors).max() <= largest_share * mean
        hidden = bool(weights @ np.isinf(errors) > _NEGLIGIBLE)
        return mean if established else np.inf, _quantile(errors, weights, 0.5), hidden

    def spectrum(self) -> tuple[int, int, np.ndarray, float]:
        sizes = self.active.sum(axis=1)
        if not (size := int(sizes.max())):
            return 0, 0, np.zeros(0), np.nan
        lost = _quantile(sizes - self.split.rank, self.weights, 1 - _NEGLIGIBLE)
        largest = np.flatnonzero(sizes == size)
        eigenvalues = np.linalg.svd(self.upper[largest], compute_uv=False)[:, :size] ** 2
        eigenvalues *= np.arange(size) < self.split.rank[largest, None]
        medians = [_quantile(column, self.weights[largest], 0.5) for column in eigenvalues.T]
        some = largest[:64]
        both = joined(self.new[some], _prior_root(self.criterion) + 0 * self.new[some])
        pairs = zip(both, self.active[some], strict=True)
        condition = np.median([np.linalg.cond(one[:, on]) ** 2 for one, on in pairs])
        return size - int(lost), size, np.array(medians), float(condition)


def _quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))


def _prior_root(criterion: Criterion) -> np.ndarray:
    """R with the prior's precision R'R. A guess has no precision."""
    prior = criterion.prior
    z = sampled_atoms(prior, 4096, criterion.settings.rng("moments")).z
    if prior.standard:  # exact moments of z make those of a normal prior exact too
        z = z - z.mean(axis=0)
        z = np.linalg.solve(np.linalg.cholesky(z.T @ z / len(z)), z.T).T
    theta, known = prior.values(z), ~prior.are(Guess)
    sds = np.where(known, np.maximum(theta.std(axis=0), 1e-100), np.inf)
    scaled = (theta - theta.mean(axis=0)) / sds
    correlation = scaled.T @ scaled / len(z)
    np.fill_diagonal(correlation, 1 + 1e-10)
    return np.linalg.inv(np.linalg.cholesky(correlation)) / sds
