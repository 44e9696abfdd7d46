"""A prior's coordinates z, with one point standing for each value of a discrete parameter."""

import math

import numpy as np
from scipy.special import ndtri

from lindley.priors.marginals import Discrete
from lindley.priors.prior import Prior
from lindley.priors.rules import uniforms


def log_normal(z: np.ndarray) -> np.ndarray:
    """The standard normal density, over the last axis."""
    return -0.5 * (np.einsum("...p,...p->...", z, z) + z.shape[-1] * math.log(2 * math.pi))


class Coordinates:
    def __init__(self, prior: Prior) -> None:
        self.prior, self.size, self.discrete = prior, len(prior.names), prior.are(Discrete)
        # For each discrete coordinate, the points that stand for its values, and their masses.
        self.cells = {j: rule for j, rule in enumerate(prior.nodes(2)) if self.discrete[j]}

    def snap(self, z: np.ndarray) -> np.ndarray:
        for j, (nodes, masses) in self.cells.items():
            z[..., j] = nodes[np.searchsorted(ndtri(np.cumsum(masses)[:-1]), z[..., j])]
        return z

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.snap(self.prior.latent(uniforms(count, self.size, rng, "monte-carlo")))

    def log_density(self, z: np.ndarray) -> np.ndarray:
        """Of the continuous coordinates, given the discrete ones."""
        if self.prior.standard:
            return log_normal(z[..., ~self.discrete] if self.cells else z)
        return self.prior.log_density(z) - log_normal(z[..., self.discrete])

    def log_mass(self, z: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Of the discrete coordinates among these."""
        total = np.zeros(z.shape[:-1])
        for j, (nodes, masses) in self.cells.items():
            if among[j]:
                total += np.log(masses)[np.searchsorted(nodes, z[..., j]).clip(max=len(nodes) - 1)]
        return total
