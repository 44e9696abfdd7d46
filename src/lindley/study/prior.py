"""What is known of all the unknown parameters together."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lindley.errors import InputError
from lindley.study import marginals as m
from lindley.study.arrays import Array, library
from lindley.study.factors import is_number
from lindley.study.families import FAMILIES, Family, LogNormal, Normal
from lindley.study.formula import FUNCTIONS, Formula, Scope

_PRIORS: dict[str, Any] = {
    **{name: family for name, family in FAMILIES.items() if not family.discrete},
    "uniform": m.Uniform,
    "loguniform": m.LogUniform,
    "beta": m.Beta,
    "discrete": m.Discrete,
    "guess": m.Guess,
    "truncated_normal": m.TruncatedNormal,
    "multinormal": m.MultiNormal,
}
_PLAUSIBLE = re.compile(r"\s*([\d.]+)\s*%\s*between\s(.+)\sand\s(.+)", re.IGNORECASE)


@dataclass(frozen=True)
class Prior:
    """Parameters theta (..., p) are a function of coordinates z (..., p).

    The coordinates are standard normal where `standard`, and otherwise on about that scale.
    """

    names: tuple[str, ...]
    parts: tuple[m.Marginal, ...]

    def _split(self, array: Array) -> Iterator[tuple[m.Marginal, Array]]:
        start = 0
        for part in self.parts:
            yield part, array[..., start : start + part.size]
            start += part.size

    def values(self, z: Array) -> Array:
        return library(z).concatenate([part.values(own) for part, own in self._split(z)], axis=-1)

    def latent(self, uniforms: np.ndarray) -> np.ndarray:
        """Draws of z, one for each row of uniforms."""
        return np.concatenate([part.latent(own) for part, own in self._split(uniforms)], axis=-1)

    def log_density(self, z: Array) -> Array:
        return sum(part.log_density(own) for part, own in self._split(z))

    def nodes(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        return [rule for part in self.parts for rule in part.nodes(count)]

    def stretch(self, z: np.ndarray) -> np.ndarray:
        """d theta / d z, (draws, p, p). Its columns are zero for discrete parameters."""
        steps = 1e-5 * np.diag(~self.are(m.Discrete))
        change = self.values(z[:, None] + steps) - self.values(z[:, None] - steps)
        return change.transpose(0, 2, 1) / 2e-5

    def are(self, kind: type | tuple[type, ...]) -> np.ndarray:
        """For each parameter, whether its prior is of this kind."""
        return np.array([own for part in self.parts for own in part.are(kind)])

    @property
    def standard(self) -> bool:
        return all(part.standard for part in self.parts)

    @property
    def mean(self) -> np.ndarray:
        return np.concatenate([part.mean for part in self.parts])


def split_names(key: str | tuple[str, ...]) -> list[str]:
    """A joint prior is keyed by several names: "a, b" or ("a", "b")."""
    return [name.strip() for name in (key.split(",") if isinstance(key, str) else key)]


def read_parameters(parameters: Mapping[Any, Any], folder: Path) -> tuple[Prior, dict[str, float]]:
    """The prior of the unknown parameters, and the values of the known ones."""
    names: list[str] = []
    parts, known = [], dict[str, float]()
    for key, given in parameters.items():
        own, label = split_names(key), f"Parameter {key}"
        if isinstance(given, str):
            given = _parse(given, label, own, known, folder)
        if len(own) == 1 and is_number(given):
            known[own[0]] = np.float64(given)
            continue
        try:
            part = _as_marginal(given, own, folder)
        except InputError as error:
            raise InputError(f"{label}: {error}") from None
        if part.size != len(own):
            raise InputError(
                f"{label}: the prior is for {part.size} parameters, but {len(own)} are named. "
                'Key a joint prior by all its names, as in "a, b".'
            )
        names += own
        parts.append(part)
    return Prior(tuple(names), tuple(parts)), known


def _parse(text: str, label: str, names: list[str], known: dict[str, float], folder: Path) -> Any:
    from lindley.study.draws import Draws

    if match := _PLAUSIBLE.fullmatch(text):
        text = f"between({match[2]}, {match[3]}, {match[1]} / 100)"
    formula = Formula(text, label, {**FUNCTIONS, **_PRIORS, "between": m.Between, "draws": Draws})
    formula.require(known)
    return formula.evaluate(Scope(known))


def _as_marginal(given: Any, names: list[str], folder: Path) -> m.Marginal:
    from lindley.study.draws import Draws

    if isinstance(given, m.Marginal):
        return given
    if isinstance(given, Draws):
        return given.fit(names, folder)
    if isinstance(given, Family):
        if any(np.ndim(array) for array in given.arrays):
            raise InputError("A prior's arguments are single numbers. Name each parameter.")
        for rule, _, valid in given.rules():
            if not valid:
                raise InputError(f"This prior is impossible: {rule}.")
        if isinstance(given, Normal):
            return m.Gaussian(float(given.mean), float(given.sd), isinstance(given, LogNormal))
        given = given.frozen()
    if hasattr(given, "cov") and hasattr(given, "mean"):
        sds = np.sqrt(np.diag(given.cov))
        return m.MultiNormal(given.mean, sds, given.cov / np.outer(sds, sds))
    if hasattr(given, "ppf") or hasattr(given, "icdf"):
        return _from_scipy(given)
    raise InputError(
        f'{given!r} is neither a finite number nor a prior. Write, say, 400 or "normal(0, 1)".'
    )


def _from_scipy(given: Any) -> m.Marginal:
    if getattr(given, "numargs", 0):
        raise InputError(f"Give SciPy's {given.name} its arguments, as in {given.name}(2).")
    kind = getattr(given, "dist", given)
    if hasattr(kind, "pmf") and not hasattr(kind, "icdf"):
        low, high = given.ppf([1e-12, 1 - 1e-12])
        if not high - low < 100_000:
            raise InputError(
                "A discrete prior can have 100,000 values at most. Use a continuous one."
            )
        values = kind.xk + low - kind.xk[0] if hasattr(kind, "xk") else np.arange(low, high + 1)
        return m.Discrete(list(values), given.pmf(values))
    name = getattr(kind, "name", "")
    if name == "norm" and given.std() > 0:
        return m.Gaussian(float(given.mean()), float(given.std()))
    return m.Uniform(*map(float, given.support())) if name == "uniform" else m.Quantiles(given)
