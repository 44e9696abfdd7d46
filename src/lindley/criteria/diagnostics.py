"""What a design can and cannot estimate, whatever criterion chose it."""

from dataclasses import dataclass

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.fisher.rows import Directions, NoDerivative, is_constant, joined, root
from lindley.numerics.rules import Atoms, sampled_atoms
from lindley.study.marginals import Guess
from lindley.study.study import Study

_NEGLIGIBLE = 0.03  # of the prior: far in its tails, information can vanish by rounding


@dataclass(frozen=True)
class Precision:
    """Of one parameter or target. A figure that does not exist is infinite."""

    name: str
    prior_sd: float
    posterior_sd: float  # expected, by the normal approximation
    standard_error: float  # from the data alone; the median over the prior


@dataclass(frozen=True)
class Diagnostics:
    rank: int  # of the information at a draw: the least that is not rare
    size: int  # the rank of a design that can estimate everything
    eigenvalues: np.ndarray  # of the information, largest first; medians over the prior
    condition_number: float  # of the posterior precision; likewise
    precisions: list[Precision]
    unidentified: list[str]

    @property
    def vague(self) -> list[str]:
        """Those too of which the data say next to nothing, as in a nearly singular design."""
        return [
            one.name
            for one in self.precisions
            if one.name in self.unidentified or one.standard_error > 30 * one.prior_sd
        ]


def diagnose(criterion: Criterion, runs: np.ndarray, shares: np.ndarray) -> Diagnostics | None:
    """None for a model without derivatives."""
    study, model, prior = criterion.study, criterion.model, criterion.prior
    count = criterion.affordable(
        0.5, len(runs) * len(prior.names) * (model.cost + 2e-9 * len(prior.names)), 8, 64
    )
    atoms = criterion.atoms(count, "diagnostics")
    if study.local:
        atoms = Atoms(atoms.z[:1], prior.mean[None], np.ones(1))
    steady = not study.rivals and model.smooth and is_constant(model)
    try:
        upper = root(model, atoms.theta[: 1 if steady else None], runs, shares)
        # Runs already learned from are part of the data, but the prior holds their precision.
        seen = study.history.complete if study.history else runs[:0]
        earlier = root(model, atoms.theta[: len(upper)], seen)
    except NoDerivative:
        return None
    goal = study.goal if study.goal and study.goal.columns is None else None
    if steady and not goal:
        atoms = Atoms(atoms.z[:1], atoms.theta[:1], np.ones(1))
    active, size = _active(study, atoms.theta), len(prior.names)
    upper = upper * active[:, None]
    slopes = np.tile(np.eye(size), (len(atoms), 1, 1))
    names, shown = list(prior.names), active
    if goal:
        extra = [i for i, name in enumerate(goal.names) if name not in names]
        slopes = np.concatenate([slopes, goal.slopes(atoms.theta)[:, extra]], axis=1)
        names += [goal.names[i] for i in extra]
        shown = np.pad(active, ((0, 0), (0, len(extra))), constant_values=True)

    def variances(split: Directions) -> np.ndarray:
        return np.where(split.hides(slopes), np.inf, ((slopes @ split.basis) ** 2).sum(axis=2))

    curvature, prior_sds = _prior_root(criterion)
    posterior = joined(upper, curvature + 0 * upper)
    upper = joined(upper, earlier * active[:, None])
    data = Directions.of(upper, model.precision)
    alone, together = variances(data), variances(Directions.of(posterior, 1e-15))
    before = np.sqrt(variances(Directions.of(curvature + 0 * upper, 1e-15)))
    precisions, unidentified = [], []
    for j in np.flatnonzero(shown.any(axis=0)):
        on = shown[:, j] & (atoms.weights > 0)
        weights = atoms.weights[on] / atoms.weights[on].sum()
        error = _quantile(np.sqrt(alone[on, j]), weights, 0.5)
        prior_sd = prior_sds[j] if j < size else weights @ before[on, j]
        precisions.append(Precision(names[j], prior_sd, weights @ np.sqrt(together[on, j]), error))
        unidentified += [names[j]] * bool(weights @ np.isinf(alone[on, j]) > _NEGLIGIBLE)
    full = int(active.sum(axis=1).max())
    lost = _quantile(active.sum(axis=1) - data.rank, atoms.weights, 1 - _NEGLIGIBLE)
    eigenvalues = np.linalg.svd(upper, compute_uv=False) ** 2 * (
        np.arange(size) < data.rank[:, None]
    )
    conditions = [
        np.linalg.cond(one[:, on]) ** 2
        for one, on in zip(posterior, active, strict=True)
        if on.any()
    ]
    return Diagnostics(
        rank=full - int(lost),
        size=full,
        eigenvalues=np.array([_quantile(e, atoms.weights, 0.5) for e in eigenvalues.T[:full]]),
        condition_number=float(np.median(conditions)) if conditions else 1.0,
        precisions=precisions,
        unidentified=unidentified,
    )


def _quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))


def _active(study: Study, theta: np.ndarray) -> np.ndarray:
    """(draws, p): whether a parameter belongs to the model that is true at that draw."""
    active = np.ones(theta.shape, bool)
    if study.rivals:
        active[:, 0] = False
        for index, rival in enumerate(study.rivals):
            own = np.array([name.startswith(f"{rival}.") for name in study.prior.names])
            active &= ~own | (theta[:, :1] == index)
    return active


def _prior_root(criterion: Criterion) -> tuple[np.ndarray, np.ndarray]:
    """R with the prior's precision R'R, and its standard deviations. A guess has no precision."""
    prior = criterion.prior
    z = sampled_atoms(prior, 4096, criterion.settings.rng("moments")).z
    if prior.standard:  # exact moments of z make those of a normal prior exact too
        z = z - z.mean(axis=0)
        z = np.linalg.solve(np.linalg.cholesky(z.T @ z / len(z)), z.T).T
    theta, known = prior.values(z), ~prior.are(Guess)
    sds = np.where(known, np.maximum(theta.std(axis=0), 1e-100), np.inf)
    scaled = (theta - theta.mean(axis=0)) / sds
    correlation = scaled.T @ scaled / len(z)
    np.fill_diagonal(correlation, 1 + 1e-14)
    return np.linalg.inv(np.linalg.cholesky(correlation)) / sds, sds
