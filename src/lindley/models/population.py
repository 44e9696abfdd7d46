"""A model whose runs are not independent: members share effects, and noise may be correlated.

The independent things are then units: the members of the outermost group, or else the whole design.
A design's runs are (n, factors + groups), and end with their member of each group.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from lindley.errors import InputError
from lindley.factors import describe
from lindley.models.effects import Hierarchy
from lindley.models.explicit import ExplicitModel
from lindley.models.families import Normal
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array
from lindley.numerics.programs import Form, output_forms
from lindley.priors.prior import Prior
from lindley.space.groups import Plan, plans_of


@dataclass(frozen=True)
class CorrelatedNoise:
    """Of one response, between runs that share all their members."""

    response: int
    along: list[int]  # factors
    smoothness: float  # of the Matern kernel
    length_scale: str | float  # a parameter's name, or a number


class Population(Model):
    """`conditional` is the model given the effects, which follow theta among its unknowns.

    Called as any other model, it gives the responses of a member with median effects.
    """

    differentiable = traceable = False

    def __init__(
        self,
        conditional: Model,
        hierarchy: Hierarchy,
        correlations: Sequence[CorrelatedNoise],
        groups: Sequence[str],
        nested: bool,
    ) -> None:
        prior, effects, self.hierarchy = hierarchy.prior, hierarchy.effects, hierarchy
        super().__init__(conditional.factors, prior.names, conditional.known)
        self.conditional, self.effects, self.correlations = conditional, effects, correlations
        self.groups, self.nested, self.first_order = tuple(groups), nested, False
        self.responses, self.quantities = conditional.responses, conditional.quantities
        self.reads = conditional.reads.union(*(effect.reads for effect in effects))
        self.group_of = np.array([one.group for one in effects for _ in one.names], int)
        self.cost, self.precision = conditional.cost, max(conditional.precision, 1e-6)
        self.spreads, self.signed = _spreads(prior)

    @property
    def varies(self) -> Observation:
        return self.conditional.varies

    @property
    def polynomial(self) -> bool:
        return self.conditional.polynomial

    def to_first_order(self, first_order: bool) -> Self:
        model = copy.copy(self)
        model.first_order = first_order
        return model

    def scales(self, theta: np.ndarray) -> np.ndarray:
        """Sizes of change in each parameter, of which finite differences take a fraction."""
        own = np.where(theta == 0, 1, abs(theta))
        return np.where(self.signed, self.spreads, np.minimum(own, self.spreads))

    def _typical(self, theta: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.hierarchy.inputs(theta, np.zeros(len(self.group_of))), runs[
            :, : len(self.factors)
        ]

    def compute(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        return self.conditional.compute(*self._typical(theta, runs))

    def attempt(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        return self.conditional.attempt(*self._typical(theta, runs))

    def landmarks(self, theta: np.ndarray, run: np.ndarray) -> np.ndarray:
        return self.conditional.landmarks(self._typical(theta, run[None])[0], run)

    def __call__(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        names = self.hierarchy.names(theta.T, np.zeros((len(self.group_of), 1)))
        for effect in self.effects:
            for i in np.flatnonzero(~np.isfinite(effect.log_density(names) + theta[:, 0]))[:1]:
                raise InputError(
                    f"Effect {', '.join(effect.names)} has no distribution with "
                    f"{describe(dict(zip(self.unknown, theta[i], strict=True)))}. A spread must be "
                    "positive, and a correlation between -1 and 1. Narrow the prior."
                )
        for scale in (names.get(str(one.length_scale), 1.0) for one in self.correlations):
            if not np.all(scale > 0):
                raise InputError("A length scale must be positive. Give it a prior that is.")
        return self.conditional(*self._typical(theta, runs))

    def plans(self, runs: np.ndarray, weights: np.ndarray | float = 1.0) -> list[Plan]:
        return plans_of(runs, len(self.factors), self.nested, weights)

    @cached_property
    def gaussian(self) -> bool:
        """Whether a unit's data are jointly normal, given the parameters."""
        if not all(isinstance(family, Normal) for family in self.varies):
            return False
        return not self.effects or self._is_affine(lambda z, theta: (theta, z), len(self.unknown))

    def is_linear(self, prior: Prior) -> bool:
        """Whether they are jointly normal with the parameters too."""
        size, scales = len(self.unknown), [one.length_scale for one in self.correlations]
        if not (self.gaussian and prior.standard) or any(scale in self.unknown for scale in scales):
            return False
        return self._is_affine(lambda z, _: (prior.values(z[:size]), z[size:]), 0)

    def _is_affine(self, split: Any, held: int) -> bool:
        """Proved from the model's program: in z, with `held` further arguments."""
        if not isinstance(model := self.conditional, ExplicitModel):
            return False

        def run(z: Array, rest: Array, x: Array) -> Observation:
            return model.run(model.names(x) | self.hierarchy.names(*split(z, rest)))

        sizes = len(model.unknown) - held, held, len(self.factors)
        try:
            forms = output_forms(run, [np.ones(size) for size in sizes], 0)
        except (jax.errors.JAXTypeError, InputError):  # only a normal effect can be traced
            return False
        return all(family.mean <= Form.AFFINE and not family.sd for family in forms)

    @property
    def simulated(self) -> bool:
        """Whether its information has no closed form, and must be found by simulating units."""
        return not (self.gaussian or self.first_order)


def _spreads(prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Half the central 68% of each prior, infinite for a guess; and which take either sign."""
    points = np.random.default_rng(0).random((256, len(prior.names)))
    theta = prior.values(prior.latent(points))
    spreads = np.ptp(np.quantile(theta, [0.16, 0.84], axis=0), axis=0) / 2
    signed = (theta.min(axis=0) < 0) & (theta.max(axis=0) > 0)
    return np.where(spreads > 0, spreads, np.inf), signed & (spreads > 0)
