"""The same study under other assumptions: a moved prior, more noise, or another size."""

import copy
from collections.abc import Collection, Sequence

import numpy as np

from lindley.models.composite import CompositeModel
from lindley.models.families import Family
from lindley.models.model import Model
from lindley.models.observation import Observation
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


def with_size(study: Study, size: int) -> Study:
    """With so many members of the outermost group; or without groups, so many runs."""
    if not (study.groups and study.layout):
        return study.asking(runs=size)
    groups, study = study.layout.with_members(size).groups, copy.copy(study)
    study.groups, study.runs = groups, None
    return study


def has_noise(family: Family) -> bool:
    """The scatter of a binomial or Poisson response is fixed by its mean."""
    return len(family.fields) > 1 and family.fields[-1] in _NOISE_POWERS


class Noisier(CompositeModel):
    """A model with the standard deviation of its noise multiplied by `ratio`."""

    dynamic = ("parts", "ratio")

    def __init__(self, model: Model, ratio: float) -> None:
        super().__init__([model], [range(len(model.unknown))], model.unknown, model.known)
        self.ratio, self.key, self.quantities = ratio, (model.key, ratio), model.quantities

    @property
    def varies(self) -> Observation:
        return self.parts[0].varies

    def combine(self, each: Sequence[Observation], theta: Array) -> Observation:
        def noisier(family: Family) -> Family:
            ratios = (self.ratio ** _NOISE_POWERS.get(name, 0) for name in family.fields)
            return family.of(*(r * array for r, array in zip(ratios, family.arrays, strict=True)))

        return Observation(noisier(family) if has_noise(family) else family for family in each[0])

    def explain(self, theta: np.ndarray, run: np.ndarray) -> None:
        self.parts[0].explain(theta, run)


def with_more_noise(study: Study, ratio: float) -> Study:
    return study.with_model(study.likelihood.map(lambda model, _: Noisier(model, ratio)))
