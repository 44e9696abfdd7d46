"""The posterior taken as normal, in coordinates where the prior is standard normal."""

from functools import lru_cache
from typing import Any

import numpy as np

from lindley import literature
from lindley.criteria.fisher import measures
from lindley.criteria.fisher.base import FisherCriterion
from lindley.criteria.fisher.rows import joined, root
from lindley.effort.search import can_probe
from lindley.models.families import Normal
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array
from lindley.numerics.programs import Form, output_forms
from lindley.priors.prior import Prior
from lindley.priors.rules import Atoms
from lindley.settings import Settings
from lindley.study.study import Study
from lindley.study.targets import Targets

_BEND = 0.05  # in standard deviations of the noise


def is_linear(study: Study) -> bool:
    """Whether the data and the targets are jointly normal, so that the approximation is exact.

    It is proved from the model's program: any number of probes could miss a bend in a tail.
    """
    if study.population:
        direct = not study.goal or study.goal.columns is not None
        return direct and study.population.is_linear(study.prior)
    return _proved_linear(study.likelihood, study.prior, study.goal)


@lru_cache(maxsize=16)
def _proved_linear(model: Model, prior: Prior, goal: Targets | None) -> bool:
    provable = model.traceable and prior.standard
    if not (provable and all(isinstance(family, Normal) for family in model.varies)):
        return False

    def everything(z: Array, runs: Array) -> tuple[Observation, Array]:
        theta = prior.values(z)
        return model.predict(theta, runs), [goal.trace(theta)] if goal else []

    data, targets = output_forms(everything, model.example, 0)
    means = max([*(family.mean for family in data), *targets])
    return means <= Form.AFFINE and not any(family.sd for family in data)


def is_nearly_linear(study: Study, runs: np.ndarray) -> bool:
    """Whether, at some probes, the model bends far less than its noise. A search may assume it."""
    prior, size = study.prior, len(study.prior.names)
    if not prior.standard or not can_probe(study.likelihood.cost):
        return False
    probes = 1.5 * np.random.default_rng(0).standard_normal((64, size))
    theta = prior.values(np.vstack([np.zeros(size), np.eye(size), probes]))

    def affine(values: np.ndarray, scale: np.ndarray) -> bool:
        moved = values[1:] - values[0]
        miss = abs(probes @ moved[:size] - moved[size:])
        return bool((miss <= _BEND * scale + 1e-14 * size * abs(values).max(axis=0)).all())

    if study.goal and not affine(targets := study.goal(theta), targets.std(axis=0)):
        return False
    return all(
        isinstance(family, Normal)
        and (family.sd == family.sd[0]).all()
        and affine(family.mean, np.minimum(family.sd[0], family.mean.std(axis=0)))
        for family in study.likelihood.compute(theta, runs)
    )


def _whitening(upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse root of I + R'R, and half its log determinant."""
    prior = np.broadcast_to(np.eye(upper.shape[-1]), (len(upper), *[upper.shape[-1]] * 2))
    both = joined(upper, prior)
    return np.linalg.inv(both), np.log(abs(both.diagonal(axis1=1, axis2=2))).sum(axis=1)


class Laplace(FisherCriterion):
    """The gain E log det(I + M) / 2, for information M (Chaloner and Verdinelli 1995)."""

    name, label = "laplace", "Normal approximation to the information gain"
    sources, can_be_local = (literature.LINDLEY, literature.LAPLACE), False
    uses_prior = in_nats = True

    def __init__(self, study: Study, settings: Settings, linear: bool = False) -> None:
        super().__init__(study, settings)
        self.require_priors()
        centre = np.zeros((1, self.size))
        self.point = Atoms(centre, self.prior.values(centre), np.ones(1)) if linear else None
        self.measure = self._measure()

    def _measure(self) -> measures.Measure:
        if not self.study.goal:
            return measures.Gain(self.size)
        rank = np.linalg.matrix_rank(self._directions(self.atoms(8, "probe")), tol=1e-6).max()
        return measures.Gain(max(int(rank), 1))

    def _slopes(self, atoms: Atoms) -> np.ndarray:
        return self.focus(atoms.theta, 0) @ self.prior.jacobian(atoms.z)

    def _directions(self, atoms: Atoms) -> np.ndarray:
        slopes = self._slopes(atoms)
        return slopes / np.maximum(np.linalg.norm(slopes, axis=2, keepdims=True), 1e-300)

    def wanted_slopes(self, atoms: Atoms) -> np.ndarray | None:
        """Orthonormal, so that the prior has no term of its own in the gain."""
        assert isinstance(self.measure, measures.Gain)
        if not self.study.goal:
            return None
        return np.linalg.svd(self._directions(atoms))[2][:, : self.measure.size]

    def values(self, atoms: Atoms, upper: np.ndarray, stream: int) -> np.ndarray:
        white, gain = _whitening(upper @ self.prior.jacobian(atoms.z))
        if (focus := self.wanted_slopes(atoms)) is None:
            return gain
        return self.measure(np.eye(self.size) + 0 * upper, focus @ white, np.inf)[0]

    def coordinates(self, atoms: Atoms, pool: np.ndarray, done: np.ndarray) -> dict[str, Any]:
        """The prior's precision counts as information too."""
        stretch, some = self.prior.jacobian(atoms.z), pool[: 32 * (1 + self.size // 16)]
        done, typical = done @ stretch, root(self.model, atoms.theta, some, 1 / len(some)) @ stretch
        white, gain = _whitening(np.concatenate([typical, done], axis=1))
        base, focus = (
            white.mT @ white + (done @ white).mT @ (done @ white),
            self.wanted_slopes(atoms),
        )
        return {
            "basis": stretch @ white,
            "base": base + 1e-12 * np.eye(self.size),
            "focus": None if focus is None else focus @ white,
            "offset": gain * (focus is None),
        }

    def efficiency(self, value: float, best: float) -> float | None:
        return float(np.exp(min((value - best) / len(self.wanted), 50)))


class LaplaceVariance(Laplace):
    """The posterior variance of the targets, likewise."""

    in_nats = False

    def _measure(self) -> measures.Measure:
        return measures.Variance()

    def wanted_slopes(self, atoms: Atoms) -> np.ndarray:
        return self._slopes(atoms)

    def efficiency(self, value: float, best: float) -> float | None:
        return FisherCriterion.efficiency(self, value, best)
