"""The quantities that results summarise: the parameters, and then any other targets."""

from functools import cached_property

import numpy as np
from scipy.special import ndtri, softmax

from lindley.priors.marginals import Discrete, Guess
from lindley.priors.prior import Prior
from lindley.priors.rules import finite_atoms, uniforms
from lindley.study.study import Study

_DRAWS = 2**14
_WIDER = 2.0  # half of the draws are this much wider, since a variance can lie far out in a tail
_DOMINANT = 0.03  # a variance that owes more than this to one draw is not established


class Summarised:
    def __init__(self, study: Study, prior: Prior | None = None) -> None:
        self.study, self.prior, goal = study, prior or study.prior, study.goal
        names = self.prior.names
        self.columns = list(range(bool(study.rivals), len(names)))  # `model` is no quantity
        self.targets = [i for i, name in enumerate(goal.names) if name not in names] if goal else []
        self.names = [names[j] for j in self.columns]
        self.names += [goal.names[i] for i in self.targets] if goal else []

    def active(self, theta: np.ndarray) -> np.ndarray:
        """(..., p): whether a parameter belongs to the model that is true at that draw."""
        active = np.ones(theta.shape, bool)
        for index, rival in enumerate(self.study.rivals or ()):
            own = np.array([name.startswith(f"{rival}.") for name in self.prior.names])
            active &= ~own | (theta[..., :1] == index)
        active[..., 0] &= not self.study.rivals
        return active

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        """(..., names). A rival's own parameter is NaN where that rival is not the true one."""
        values = np.where(self.active(theta), theta, np.nan)[..., self.columns]
        if not (self.study.goal and self.targets):
            return values
        targets = self.study.goal.compute(theta.reshape(-1, theta.shape[-1]))[:, self.targets]
        return np.concatenate([values, targets.reshape(*theta.shape[:-1], -1)], axis=-1)

    @cached_property
    def prior_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Means and standard deviations. One that does not exist is NaN, or infinite."""
        means, sds = self.prior.mean[self.columns], self.prior.sds[self.columns]
        if not self.targets and (self.prior.standard or not self.study.rivals):
            return means, sds
        theta, weights = self._draws()
        values = self(theta)
        sampled = np.array([moments(column, weights, len(theta) < _DRAWS) for column in values.T])
        # A target that moves with a guess has no prior.
        guessed = self(theta[:8] + 0.01 * self.prior.are(Guess) * (1 + abs(theta[:8])))
        sampled[(abs(guessed - values[:8]) > 0).any(axis=0), 1] = np.inf
        exact = len(self.columns) * (not self.study.rivals or len(self.prior.parts) > 1)
        sampled[:exact] = np.column_stack([means, sds])[:exact]
        return sampled[:, 0], sampled[:, 1]

    def _draws(self) -> tuple[np.ndarray, np.ndarray]:
        """Importance sampling from an equal mixture of the prior and a wider one."""
        prior = self.prior
        if atoms := finite_atoms(prior, _DRAWS - 1):
            return atoms.theta, atoms.weights
        points = uniforms(_DRAWS, len(prior.names), np.random.default_rng(0))
        if not prior.standard:
            return prior.values(prior.latent(points)), np.full(_DRAWS, 1 / _DRAWS)
        scale = np.where(prior.are(Discrete), 1, _WIDER)
        z = ndtri(points) * np.where(np.arange(_DRAWS)[:, None] < _DRAWS // 2, 1, scale)
        log_ratio = ((z**2 - (z / scale) ** 2) / 2 - np.log(scale)).sum(axis=1)
        return prior.values(z), softmax(-np.logaddexp(0, log_ratio))


def moments(values: np.ndarray, weights: np.ndarray, exact: bool = False) -> tuple[float, float]:
    """The mean and standard deviation of weighted draws, of those at which the value exists."""
    there = np.isfinite(values)
    values, weights = values[there], weights[there] / weights[there].sum()
    terms = weights * (values - (mean := weights @ values)) ** 2
    # Equal draws, as of an indicator, are not one outlier.
    if not exact and terms.max(initial=0) > _DOMINANT * terms.sum() and len(np.unique(values)) > 32:
        return np.nan, np.inf
    return float(mean), float(np.sqrt(terms.sum()))
