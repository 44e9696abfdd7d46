"""A study at one design: its predictions, its prior, and data sets drawn from both."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from scipy.special import ndtri

from lindley.estimators.pairs import DataSets, Replicates, compact, factorises
from lindley.models.observation import Observation
from lindley.numerics.arrays import in_chunks
from lindley.priors.marginals import Discrete
from lindley.priors.rules import uniforms
from lindley.settings import Settings
from lindley.study.study import Study

REPLICATES = 32
_EVEN_NOISE = 32  # further observations get plain random numbers: evenness no longer helps


def log_normal(z: np.ndarray) -> np.ndarray:
    return -0.5 * (np.einsum("...p,...p->...", z, z) + z.shape[-1] * math.log(2 * math.pi))


@dataclass(frozen=True)
class Batch:
    """Simulated experiments."""

    start: int
    z: np.ndarray  # (sets, p): the truth, which is also an exact draw from each posterior
    theta: np.ndarray
    normals: np.ndarray  # (sets, p): the standard normal numbers that it was made from
    sets: DataSets

    def __len__(self) -> int:
        return len(self.z)


class Simulation:
    def __init__(self, study: Study, runs: np.ndarray, settings: Settings) -> None:
        self.study, self.settings = study, settings
        self.prior, self.model, self.groups = study.prior, study.likelihood, Replicates(runs)
        self.size = len(self.prior.names)
        self.observations = len(runs) * len(self.model.responses)
        self.width = len(self.groups.runs) * len(self.model.responses)
        self.discrete = self.prior.are(Discrete)
        self.cells = {j: rule for j, rule in enumerate(self.prior.nodes(2)) if self.discrete[j]}
        self.cost = len(self.groups.runs) * self.model.cost  # of one draw, in seconds
        self.slow = self.cost > 1e-4 and not self.model.smooth
        self.repeats = 8 if self.slow else 1  # data sets from each draw
        theta = self.prior.values(self.draws(8 if self.slow else 64, settings.rng("probe")))
        data = self.predict(theta, checked=True)
        self.factored = [factorises(family) for family in data]
        self.varying = [
            (k, f)
            for k, family in enumerate(data)
            for f, a in enumerate(family.arrays)
            if len(a) > 1
        ]
        self._points = np.zeros((0, 0))

    def __getstate__(self) -> dict[str, Any]:
        """A worker makes the points again sooner than it could be sent them."""
        return vars(self) | {"_points": np.zeros((0, 0))}

    def snap(self, z: np.ndarray) -> np.ndarray:
        """Each value of a discrete parameter gets one coordinate, so that they can be compared."""
        for j, (nodes, weights) in self.cells.items():
            z[..., j] = nodes[np.searchsorted(ndtri(np.cumsum(weights)[:-1]), z[..., j])]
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
        for j, (nodes, weights) in self.cells.items():
            if among[j]:
                total += np.log(weights)[np.searchsorted(nodes, z[..., j]).clip(max=len(nodes) - 1)]
        return total

    def predict(self, theta: np.ndarray, checked: bool = False) -> Observation:
        """Fields (..., distinct runs) from theta (..., p). Axes where they agree have length 1."""
        model, runs = self.model, self.groups.runs
        # Chunks that stay in the cache. A simulator's calls are better shared out all at once.
        size = 2 ** round(math.log2(max(3e4 / len(runs), 512))) if model.smooth else theta.size
        function = model if checked else model.compute
        data = in_chunks(lambda part: function(part, runs), theta.reshape(-1, self.size), size)
        return jax.tree.map(lambda a: compact(a.reshape(*theta.shape[:-1], len(runs))), data)

    def targets(self, theta: np.ndarray, checked: bool = True) -> np.ndarray:
        if (goal := self.study.goal) is None:
            return theta
        values = (goal if checked else goal.compute)(theta.reshape(-1, self.size))
        return values.reshape(*theta.shape[:-1], -1)

    @cached_property
    def most_sets(self) -> int:
        """As many as memory allows."""
        return 2 ** int(math.log2(2**24 / (self.size + _EVEN_NOISE)))

    def _sources(self, index: np.ndarray) -> np.ndarray:
        return index // (REPLICATES * self.repeats) * REPLICATES + index % REPLICATES

    def normals(self, count: int) -> np.ndarray:
        """Those of the first data sets."""
        return ndtri(self._points[self._sources(np.arange(count)), : self.size])

    def batch(self, start: int, stop: int) -> Batch:
        """Data set i belongs to replicate i % REPLICATES, and is the same for every design."""
        settings, index = self.settings, np.arange(start, stop)
        if stop > len(self._points):
            count = max(2 ** math.ceil(math.log2(stop / REPLICATES)), 128)
            streams = (settings.rng("score", r) for r in range(REPLICATES))
            each = [uniforms(count, self.size + _EVEN_NOISE, rng, settings.rule) for rng in streams]
            self._points = np.stack(each, axis=1).reshape(count * REPLICATES, -1)
        noise = self._points[index, self.size :]
        if (more := self.observations - _EVEN_NOISE) > 0:
            rng = settings.rng("noise")
            rng.bit_generator.advance(start * more)  # type: ignore[attr-defined]
            noise = np.hstack([noise, uniforms(len(index), more, rng, "monte-carlo")])
        source, copies = np.unique(self._sources(index), return_inverse=True)
        cube = self._points[source, : self.size]
        z = self.snap(self.prior.latent(cube))
        theta = self.prior.values(z)
        own = jax.tree.map(
            lambda a: a[copies] if len(a) > 1 else a, self.predict(theta, checked=True)
        )
        parts = np.split(noise[:, : self.observations], len(own), axis=1)
        groups = self.groups
        ys = [
            groups.spread(f).quantile(u[:, groups.order]) for f, u in zip(own, parts, strict=True)
        ]
        sets = DataSets(own, ys, groups, self.factored)
        return Batch(start, z[copies], theta[copies], ndtri(cube)[copies], sets)
