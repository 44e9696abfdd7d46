"""The same study under other assumptions: a moved prior, or more noise."""

import copy
from collections.abc import Collection, Hashable
from typing import Any, Self

import numpy as np

from lindley.models.families import Family
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.models.rivals import RivalModels
from lindley.numerics.arrays import Array
from lindley.priors.marginals import Discrete, Marginal
from lindley.priors.prior import Prior
from lindley.study.study import Study

# The power of the noise by which each field grows. A gamma keeps its mean, shape / rate.
_NOISE_POWERS = {"sd": 1, "scale": 1, "shape": -2, "rate": -2, "size": -2}


def with_prior_moved(study: Study, names: Collection[str], scale: float, shift: float) -> Study:
    """`shift` is in standard deviations. Discrete priors stay as they are."""
    prior = study.prior
    chosen = np.isin(prior.names, list(names)) & ~prior.are(Discrete)
    ends = np.cumsum([part.size for part in prior.parts])[:-1]

    def moved(part: Marginal, own: np.ndarray) -> Marginal:
        return part.moved(np.where(own, scale, 1.0), shift * own) if own.any() else part

    study = copy.copy(study)
    study.prior = Prior(prior.names, tuple(map(moved, prior.parts, np.split(chosen, ends))))
    return study


def has_noise(family: Family) -> bool:
    """The scatter of a binomial or Poisson response is fixed by its mean."""
    return len(family.fields) > 1 and family.fields[-1] in _NOISE_POWERS


class Noisier(Model):
    def __init__(self, model: Model, ratio: float) -> None:
        super().__init__(model.factors, model.unknown, model.known)
        self.model, self.ratio, self.key = model, ratio, (model, ratio)
        shared = (
            "responses",
            "quantities",
            "cost",
            "precision",
            "differentiable",
            "varies",
            "has_steps",
        )
        vars(self).update({name: getattr(model, name) for name in (*shared, "traceable")})

    @property
    def numbers(self) -> Model:
        return self.model

    def with_numbers(self, numbers: Model) -> Self:
        noisier = copy.copy(self)
        noisier.model = numbers
        return noisier

    @property
    def form(self) -> Hashable:
        return "noisier", self.ratio

    def _louder(self, data: Observation) -> Observation:
        def louder(family: Family) -> Family:
            ratios = (self.ratio ** _NOISE_POWERS.get(name, 0) for name in family.fields)
            return family.of(*(r * array for r, array in zip(ratios, family.arrays, strict=True)))

        return Observation(louder(family) if has_noise(family) else family for family in data)

    def predict(self, theta: Array, runs: Array) -> Observation:
        return self._louder(self.model.predict(theta, runs))

    def compute(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        return self._louder(self.model.compute(theta, runs))

    def attempt(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        return self._louder(self.model.attempt(theta, runs))

    def batch_size(self, runs: int) -> int:
        return self.model.batch_size(runs)

    def landmarks(self, theta: np.ndarray, run: np.ndarray) -> np.ndarray:
        return self.model.landmarks(theta, run)

    def slopes(self, theta: Array, runs: Array) -> tuple[Observation, Observation]:
        data, slopes = self.model.slopes(theta, runs)
        return self._louder(data), self._louder(slopes)

    def tabulate(self, theta: np.ndarray, runs: np.ndarray, slopes: bool) -> Any:
        return self.model.tabulate(theta, runs, slopes)

    def reading(self, table: Any) -> Model:
        return Noisier(self.model.reading(table), self.ratio)

    def explain(self, theta: np.ndarray, run: np.ndarray) -> None:
        self.model.explain(theta, run)


def with_more_noise(study: Study, ratio: float) -> Study:
    study = copy.copy(study)
    if isinstance(model := study.likelihood, RivalModels):
        study.likelihood = model = copy.copy(model)
        model.models = {name: Noisier(own, ratio) for name, own in model.models.items()}
        model.key = (model.key, ratio)
    else:
        study.likelihood = Noisier(model, ratio)
    return study
