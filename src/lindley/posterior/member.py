"""One member who is already known: its effects, and the study of further runs on it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lindley.effort import observed as effort
from lindley.effort.costs import affordable
from lindley.errors import InputError, suggest
from lindley.factors import Factor, Levels, decode, names_of
from lindley.formulas.surfaces import expand_surfaces
from lindley.inference.grouped import observed_plans
from lindley.inference.members import Unit
from lindley.inference.smc import resample
from lindley.posterior.data import member_name
from lindley.posterior.effects import CANDIDATES, draw_effects
from lindley.priors.draws import Draws
from lindley.space.layout import EXPERIMENT
from lindley.space.tallies import is_tally
from lindley.study.history import History
from lindley.study.study import Study

_FEWEST_DRAWS, _MOST_DRAWS = 2**11, 2**13


def member_rows(history: History, name: Any) -> np.ndarray:
    """Which rows are those of this member of the outermost group. Refuses any other name."""
    study, model = history.origin, history.origin.population
    if not (model and model.nested and (model.group_of == 0).any()):
        raise InputError(
            "A known member needs a group that has effects and holds any other groups. Remove "
            "--member."
        )
    if model.correlations:
        raise InputError(
            "With correlated noise, a member's further runs depend on its earlier noise, which "
            "--member cannot allow for. Design for new members, or remove the correlation."
        )
    names, name = history.labels[:, 0], member_name(str(name))
    if not (rows := (names == name) & ~np.isnan(history.values).all(axis=1)).any():
        known = list(dict.fromkeys(names[names != name].tolist()))
        raise InputError(
            f"The data have no response from {next(iter(study.groups))} '{name}'. "
            f"{suggest(name, known)}"
        )
    return rows


@dataclass(frozen=True, eq=False)
class Member:
    """Its further runs are in one new member of each inner group, such as a new occasion."""

    group: str
    name: str
    history: History  # its own rows
    effects: list[str]  # its own, and not those of inner groups
    draws: dict[str, np.ndarray]  # joint and equally weighted, of all the parameters and effects

    @classmethod
    def of(
        cls,
        history: History,
        rows: np.ndarray,
        z: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Self:
        """From the population's posterior, which already holds this member's data."""
        study, model = history.origin, history.origin.population
        [(plan, y)] = observed_plans(model, history.table[rows], history.values[rows])
        unit = Unit(model, plan)
        count = affordable(effort.MEMBER, CANDIDATES * unit.cost, _FEWEST_DRAWS, _MOST_DRAWS)
        theta = study.prior.values(z[rng.permutation(resample(weights, count, rng))])
        inputs = draw_effects(unit, y, theta, rng)[:, 0, 0]
        names = dict(zip(model.hierarchy.unknown, inputs.T, strict=True))
        for inner in (effect for effect in model.effects if effect.group):
            fresh = inner.values(model.known | names, rng.normal(size=(len(inner.names), count)))
            names.update(zip(inner.names, fresh, strict=True))
        effects = [name for one in model.effects if not one.group for name in one.names]
        own = History(study, history.runs[rows], history.values[rows], history.labels[rows])
        return cls(next(iter(study.groups)), str(own.labels[0, 0]), own, effects, names)

    def study(self, asked: Study, targets: Any = None) -> Study:
        """An ordinary study, with the criterion of `asked`. By default its effects are the targets.

        The group becomes a factor with one level, so that run sheets name the member.
        """
        population = self.history.origin.population
        model, responses, draws = asked.model, asked.responses, self.draws
        if not callable(model):  # surfaces keep the terms that all the factors' levels gave them
            given = ({}, {"y": model}) if isinstance(model, str) else (model or {}, responses or {})
            _, model, responses = expand_surfaces(asked.factors, asked.parameters, *given)
        # A parameter that neither the responses nor the targets need is integrated out.
        wanted = {*population.conditional.reads, *self.effects} if targets is None else set(draws)
        unknown = {name: own for name, own in draws.items() if name in wanted}
        known = population.known | {n: float(a[0]) for n, a in draws.items() if n not in wanted}
        factors, fixed = self._factors()
        study = replace(
            asked,
            factors={self.group: Levels([self.name]), **factors},
            parameters={**known, tuple(unknown): Draws(unknown)},
            model=model,
            responses=responses,
            groups={},
            runs=None,
            targets=targets or (None if set(unknown) == set(self.effects) else self.effects),
            first_order=False,
            constraints=[*fixed, *_constraints(asked)],
        )
        runs = np.pad(self.history.runs, ((0, 0), (1, 0)))
        # Runs on other occasions neither crowd these nor share all their effects.
        rows = slice(None if len(asked.groups) == 1 else 0)
        seen = History(study, runs[rows], self.history.values[rows], absorbed=True)
        return study.after(seen, study.prior)

    def _factors(self) -> tuple[dict[str, Factor], list[str]]:
        """With those set per member held at its own values; and the constraints that this takes."""
        factors, fixed = dict(self.history.origin.factors), []
        for name, value in decode(factors, self.history.runs[0]).items():
            factor = factors[name]
            per = EXPERIMENT if factor.per and factor.per != self.group else None
            factors[name] = (
                Levels(factor.levels, factor.unit, per)
                if isinstance(factor, Levels)
                else replace(factor, per=per)
            )
            if factor.per == self.group and names_of(factor):
                fixed.append(f"{name} == {value!r}")  # the model may name the other levels too
            elif factor.per == self.group:
                factors[name] = Levels([float(value)], factor.unit)
        return factors, fixed


def _constraints(study: Study) -> list[Any]:
    """Those on each run. Counts are for a whole design, or for a member's whole plan."""
    given = [study.constraints, *(group.constraints for group in study.groups.values())]
    listed = ([own] if isinstance(own, str) or callable(own) else own for own in given)
    return [one for own in listed for one in own if not is_tally(one)]
