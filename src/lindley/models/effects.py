"""Random effects: quantities that each member of a group draws afresh from the population."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lindley.errors import InputError
from lindley.models.families import Family, LogNormal, Normal
from lindley.numerics.arrays import Array, library
from lindley.priors.marginals import Marginal
from lindley.priors.prior import Prior

_FARTHEST = 8.0  # normal scores: beyond, a quantile is lost to rounding


class Correlated:
    """`multinormal`, with arguments that may be unknown."""

    def __init__(self, means: Sequence[Array], sds: Sequence[Array], correlation: Any) -> None:
        size, self.means, self.sds = len(means), means, sds
        if not isinstance(correlation, tuple | list):
            correlation = [
                [1.0 if i == j else correlation for j in range(size)] for i in range(size)
            ]
        if {len(sds), len(correlation), *map(len, correlation)} != {size}:
            raise InputError("multinormal needs as many means, sds and rows of correlations.")
        # The Cholesky factor entry by entry, since each may be an array of its own shape.
        self.root: list[list[Array]] = [[] for _ in range(size)]
        for i, row in enumerate(self.root):
            for j in range(i + 1):
                rest = correlation[i][j] - sum(row[k] * self.root[j][k] for k in range(j))
                row.append(library(rest).sqrt(rest) if i == j else rest / self.root[j][j])

    def values(self, z: Sequence[Array]) -> list[Array]:
        mixed = (sum(entry * own for entry, own in zip(row, z, strict=False)) for row in self.root)
        return [m + sd * x for m, sd, x in zip(self.means, self.sds, mixed, strict=True)]

    def log_density(self, values: Sequence[Array]) -> Array:
        z, total = list[Array](), 0.0
        for value, mean, sd, row in zip(values, self.means, self.sds, self.root, strict=True):
            known = sum(entry * own for entry, own in zip(row, z, strict=False))
            z.append(((value - mean) / sd - known) / row[-1])
            total = total - z[-1] ** 2 / 2 - np.log(sd * row[-1])
        return total


Law = Family | Correlated | Marginal


class Effect:
    """One, or several that are drawn together. `law` maps names to their distribution."""

    def __init__(
        self,
        names: Sequence[str],
        group: int,
        law: Callable[[dict[str, Any]], Law],
        reads: Collection[str] = (),
    ) -> None:
        self.names, self.group, self.law, self.reads = tuple(names), group, law, set(reads)

    def values(self, names: dict[str, Any], z: Sequence[Array]) -> list[Array]:
        """At standard normal coordinates z, one array for each name."""
        match law := self.law(names):
            case Correlated():
                return law.values(z)
            case Marginal():
                xp = library(*z)
                return list(xp.moveaxis(law.values(xp.stack(z, axis=-1)), -1, 0))
            case Normal():
                value = law.mean + law.sd * z[0]
                return [library(value).exp(value) if isinstance(law, LogNormal) else value]
        return [law.quantile(library().ndtr(np.clip(z[0], -_FARTHEST, _FARTHEST)))]

    def log_density(self, names: dict[str, Any]) -> Array:
        """Of its values in `names`, up to a term that is free of the parameters."""
        law, values = self.law(names), [names[name] for name in self.names]
        if isinstance(law, Marginal):
            return 0.0
        return law.log_density(values) if isinstance(law, Correlated) else law.log_prob(*values)


class Hierarchy(Marginal):
    """The joint prior of the parameters and of one member's effects."""

    def __init__(self, prior: Prior, known: Mapping[str, float], effects: Sequence[Effect]) -> None:
        self.prior, self.known, self.effects = prior, dict(known), effects
        self.unknown = (*prior.names, *(name for effect in effects for name in effect.names))
        self.size, self.standard, self.split = len(self.unknown), prior.standard, [len(prior.names)]

    def names(self, theta: Iterable[Array], z: Iterable[Array]) -> dict[str, Any]:
        """The parameters, and the effects at their standard normal coordinates z."""
        names, rest = self.known | dict(zip(self.prior.names, theta, strict=True)), iter(z)
        for effect in self.effects:
            own = effect.values(names, [next(rest) for _ in effect.names])
            names.update(zip(effect.names, own, strict=True))
        return names

    def inputs(self, theta: np.ndarray, z: np.ndarray) -> np.ndarray:
        """(..., p + q) for the model, from theta (..., p) and z (..., q)."""
        names = self.names(np.moveaxis(theta, -1, 0), np.moveaxis(z, -1, 0))
        return np.stack(np.broadcast_arrays(*(names[name] for name in self.unknown)), axis=-1)

    def values(self, z: Array) -> Array:
        own, effects = np.split(z, self.split, axis=-1)
        return self.inputs(self.prior.values(own), effects)

    def latent(self, uniforms: np.ndarray) -> np.ndarray:
        own, effects = np.split(uniforms, self.split, axis=-1)
        return np.concatenate([self.prior.latent(own), super().latent(effects)], axis=-1)

    def are(self, kind: type | tuple[type, ...]) -> list[bool]:
        return [*self.prior.are(kind), *[False] * (self.size - self.split[0])]

    @property
    def joint(self) -> Prior:
        return Prior(self.unknown, (self,)) if self.effects else self.prior
