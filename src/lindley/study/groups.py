"""The `[groups]` and `[correlation]` of a study, as effects, a model and a layout."""

import inspect
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lindley.errors import InputError, suggest
from lindley.factors import is_number, names_of
from lindley.formulas.formula import FUNCTIONS, Formula, Scope
from lindley.formulas.functions import asked_for, by_name
from lindley.models.effects import Correlated, Effect
from lindley.models.families import FAMILIES, Family, Normal
from lindley.models.model import Model
from lindley.models.population import CorrelatedNoise
from lindley.numerics.kernels import kernel_name, smoothness_of
from lindley.priors.marginals import Discrete, Guess
from lindley.space.groups import Group
from lindley.study.parameters import read_parameters, split_names

_LAWS: dict[str, Any] = {
    **{name: family for name, family in FAMILIES.items() if not family.discrete},
    "multinormal": Correlated,
}


@dataclass(frozen=True)
class Correlation:
    """Of a response's noise, by distance `along` one or more factors. The kernels are `select`'s.

    The `length_scale` is a number, or the name of a parameter.
    """

    along: str | Sequence[str]
    length_scale: str | float
    kernel: str = "exponential"
    smoothness: float | None = None


def read_effects(
    groups: Mapping[str, Group], unknown: Collection[str], known: Mapping[str, float], folder: Path
) -> list[Effect]:
    """Each may depend on the parameters, and on effects before it of the same or an outer group."""
    effects: list[Effect] = []
    for index, (name, group) in enumerate(groups.items()):
        visible = [one for one in effects if group.within]
        for key, given in group.effects.items():
            random = {*unknown, *(own for one in visible for own in one.names)}
            effects.append(_effect(key, given, index, random, known, folder))
            visible.append(effects[-1])
        if name in {*unknown, *known}:
            raise InputError(f"'{name}' is both a group and a parameter. Rename one.")
    return effects


def _effect(
    key: Any, given: Any, group: int, random: set[str], known: Mapping[str, float], folder: Path
) -> Effect:
    names = split_names(key)
    label, reads = f"Effect {', '.join(names)}", set[str]()
    law: Any = None
    if isinstance(given, str) and random & set(re.findall(r"[^\W\d]\w*", given)):
        formula = Formula(given, label, {**FUNCTIONS, **_LAWS})
        formula.require({*random, *known})
        law, reads = partial(_evaluate, formula), formula.names
    elif inspect.isfunction(given):
        reads = set(asked_for(given, [*random, *known], label))
        law = by_name(given, reads, label)
    if law:
        found = law({**known, **dict.fromkeys(random, np.float64(0.5))})
        size = len(found.means) if isinstance(found, Correlated) else 1
        if size == len(names) and isinstance(found, Correlated | Family):
            return Effect(names, group, law, reads)
        raise InputError(f'{label} needs a distribution for each name, such as "normal(0, sd)".')
    try:
        prior, _ = read_parameters({**known, key: given}, folder)
    except InputError as error:
        raise InputError(str(error).replace("Parameter", "Effect", 1)) from None
    if not prior.parts or not prior.standard or prior.are((Discrete, Guess)).any():
        raise InputError(f'{label} needs a continuous distribution, such as "normal(0, sd)".')
    return Effect(names, group, lambda _: prior.parts[0])


def _evaluate(formula: Formula, names: dict[str, Any]) -> Any:
    return formula.evaluate(Scope(names))


def read_correlations(
    given: Mapping[str, Any], model: Model, unknown: Collection[str]
) -> Iterator[CorrelatedNoise]:
    for name, one in given.items():
        label = f"The correlation of {name}"
        if name not in model.responses:
            raise InputError(
                f"{label}: there is no such response. {suggest(name, model.responses)}"
            )
        if not isinstance(one, Correlation):
            raise InputError(f"{label} must be ly.Correlation(along, length_scale).")
        if not isinstance(model.varies[response := model.responses.index(name)], Normal):
            raise InputError(
                f"{label} needs a normal or lognormal response. Use an effect instead."
            )
        along = [one.along] if isinstance(one.along, str) else list(one.along)
        numeric = [factor for factor, kind in model.factors.items() if not names_of(kind)]
        for factor in [factor for factor in along or [""] if factor not in numeric][:1]:
            raise InputError(
                f"{label}: '{factor}' is no numeric factor. {suggest(factor, numeric)}"
            )
        scale = model.known.get(str(one.length_scale), one.length_scale)
        if scale not in unknown and not (is_number(scale) and float(scale) > 0):
            raise InputError(
                f"{label} needs a positive length scale or a parameter's name, not {scale}."
            )
        smoothness = smoothness_of(kernel_name(one.kernel), one.smoothness)
        yield CorrelatedNoise(
            response, list(map(list(model.factors).index, along)), smoothness, scale
        )
