"""The `[parameters]` of a study, as a prior and some known values."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lindley.errors import InputError
from lindley.factors import is_number
from lindley.formulas.formula import FUNCTIONS, Formula, Scope
from lindley.models.families import FAMILIES, Family, LogNormal, Normal
from lindley.priors import marginals as m
from lindley.priors.draws import Draws
from lindley.priors.prior import Prior
from lindley.priors.scipy_priors import from_scipy

_PRIORS: dict[str, Any] = {
    **{name: family for name, family in FAMILIES.items() if not family.discrete},
    "uniform": m.Uniform,
    "loguniform": m.LogUniform,
    "beta": m.Beta,
    "discrete": m.Discrete,
    "guess": m.Guess,
    "truncated_normal": m.TruncatedNormal,
    "multinormal": m.MultiNormal,
    "dirichlet": m.Dirichlet,
}
_PLAUSIBLE = re.compile(r"\s*([\d.]+)\s*%\s*between\s(.+)\sand\s(.+)", re.IGNORECASE)


def split_names(key: str | tuple[str, ...]) -> list[str]:
    """A joint prior is keyed by several names: "a, b" or ("a", "b")."""
    return [name.strip() for name in (key.split(",") if isinstance(key, str) else key)]


def read_parameters(parameters: Mapping[Any, Any], folder: Path) -> tuple[Prior, dict[str, float]]:
    """The prior of the unknown parameters, and the values of the known ones."""
    stated: list[tuple[list[str], Any]] = []
    known: dict[str, float] = {}
    for key, given in parameters.items():
        own = split_names(key)
        if isinstance(given, str):
            given = _parse(given, f"Parameter {key}", known, {n for o, _ in stated for n in o})
        if len(own) == 1 and is_number(given):
            known[own[0]] = np.float64(given)
        else:
            stated.append((own, given))
    names, parts = list[str](), []
    for own, given in _joined(stated, folder):
        label = f"Parameter {', '.join(own)}"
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


def _joined(stated: list[tuple[list[str], Any]], folder: Path) -> list[tuple[list[str], Any]]:
    """Columns of one table of draws are one joint prior, though each has a line of its own."""
    joined: dict[object, tuple[list[str], Any]] = {}
    for i, (names, given) in enumerate(stated):
        key: object = i
        if isinstance(given, Draws):
            path = isinstance(given.source, str | Path)
            key = (folder / given.source).resolve() if path else ("table", id(given.source))
        joined.setdefault(key, ([], given))[0].extend(names)
    return list(joined.values())


def _parse(text: str, label: str, known: dict[str, float], unknown: set[str]) -> Any:
    # In a path, a backslash is no escape.
    text = text.replace("\\", "/")
    if match := _PLAUSIBLE.fullmatch(text):
        text = f"between({match[2]}, {match[3]}, {match[1]} / 100)"
    formula = Formula(text, label, {**FUNCTIONS, **_PRIORS, "between": m.Between, "draws": Draws})
    for name in sorted(formula.names & unknown):
        raise formula.error(
            f"uses {name}, which is itself unknown, and a prior's arguments must be known. Give "
            f'this parameter the prior "normal(0, 1)", say, and scale it by {name} in [model].'
        )
    formula.require(known)
    return formula.evaluate(Scope(known))


def _as_marginal(given: Any, names: list[str], folder: Path) -> m.Marginal:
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
    if type(given).__module__.startswith("scipy.") or hasattr(given, "support"):
        return from_scipy(given)
    raise InputError(
        f'{given!r} is neither a finite number nor a prior. Write, say, 400 or "normal(0, 1)".'
    )
