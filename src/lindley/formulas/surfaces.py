"""`quadratic(b, x1, x2)` in a formula stands for a polynomial, with a coefficient for each term."""

import re
from collections.abc import Mapping
from itertools import chain, combinations, product
from typing import Any

from lindley.errors import InputError, suggest
from lindley.factors import Factor, Levels, names_of

_SURFACE = re.compile(r"\b(linear|interactions|quadratic)\s*\(([^()]*)\)")


def expand_surfaces(
    factors: Mapping[str, Factor], parameters: Mapping[Any, Any], *sections: Mapping[str, Any]
) -> list[dict[Any, Any]]:
    """The parameters, and then each section of formulas, with the surfaces written out."""
    coefficients: dict[str, dict[str, str]] = {}  # by stem, the term of each

    def expand(match: re.Match[str]) -> str:
        stem, *used = (word.strip() for word in match[2].split(","))
        if stem not in parameters:
            raise InputError(
                f"{match[0]}: the first argument names the coefficients. Write {match[1]}(b), and "
                'give them a prior in [parameters], such as b = "normal(0, 1)" or b = "guess(0)".'
            )
        for name in used:
            if name not in factors:
                raise InputError(f"{match[0]}: '{name}' is not a factor. {suggest(name, factors)}")
        terms = _terms(match[1], {name: factors[name] for name in used or factors})
        named = coefficients.setdefault(stem, {})
        written = (_coefficient(f"{stem}_{label}", term, named) + term for label, term in terms)
        return f"({' + '.join(written)})"

    formulas = [
        {name: _SURFACE.sub(expand, str(text)) for name, text in section.items()}
        for section in sections
    ]
    expanded = {
        name: parameters.get(name, given)
        for stem, given in parameters.items()
        for name in coefficients.get(stem, [stem])
    }
    return [expanded, *formulas]


def _coefficient(name: str, term: str, named: dict[str, str]) -> str:
    """temp * rate and a factor temp_rate suggest one name. The later gets underscores after it."""
    while named.setdefault(name, term) != term:
        name += "_"
    return name


def _terms(kind: str, factors: Mapping[str, Factor]) -> list[tuple[str, str]]:
    """The label and the formula of each."""
    effects = [_effects(name, factor) for name, factor in factors.items()]
    terms = [("0", ""), *chain.from_iterable(effects)]
    if kind != "linear":
        for pair in combinations(effects, 2):
            terms += [(f"{a}_{b}", first + second) for (a, first), (b, second) in product(*pair)]
    if kind == "quadratic":
        for name, factor in factors.items():
            if not names_of(factor) and not (isinstance(factor, Levels) and len(factor.levels) < 3):
                terms.append((f"{name}_{name}", f"*{name}^2"))
    return terms


def _effects(name: str, factor: Factor) -> list[tuple[str, str]]:
    """A categorical factor has one for each level after the first."""
    if not (levels := names_of(factor)):
        return [(name, f"*{name}")]
    return [
        (f"{name}_{level if level.isalnum() else i}", f"*({name} == {level!r})")
        for i, level in enumerate(levels[1:], 2)
    ]
