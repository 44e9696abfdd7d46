"""A study states the problem: factors, prior, model, and what is wanted of the design."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from lindley.errors import InputError
from lindley.factors import Factor, Levels, Range, is_number
from lindley.files.sheets import Source
from lindley.formulas.surfaces import expand_surfaces
from lindley.models.blackbox.emulator import Demand, emulate
from lindley.models.blackbox.simulator import function_model
from lindley.models.effects import Hierarchy
from lindley.models.explicit import FormulaModel, FunctionModel
from lindley.models.model import Model
from lindley.models.ode.ode_model import OdeModel
from lindley.models.population import Population
from lindley.models.rivals import Rival, RivalModels, joint_prior
from lindley.numerics.arrays import precise
from lindley.priors.prior import Prior
from lindley.space.constraints import Constraint, RunFunction
from lindley.space.groups import Group, in_order, is_nested, shapes
from lindley.space.layout import EXPERIMENT, Layout
from lindley.space.space import Space, read_runs
from lindley.space.tallies import Tally, is_tally
from lindley.study.groups import Correlation, read_correlations, read_effects
from lindley.study.history import History
from lindley.study.parameters import read_parameters
from lindley.study.targets import Targets

MAX_RUNS, MAX_PARAMETERS, MAX_FACTORS = 5_000, 300, 100


@dataclass(eq=False, repr=False)
class Study:
    """The sections of a study file, as arguments.

    `model` is a function of factors and parameters that returns a distribution; or one formula for
    the response; or, beside `responses`, a dict of named quantities.
    """

    factors: Mapping[str, Factor]
    parameters: Mapping[Any, Any] = field(default_factory=dict)
    model: Any = None
    responses: Mapping[str, str] | None = None
    _: KW_ONLY
    ode: Any = None
    rivals: Mapping[str, Rival] | None = None
    groups: Mapping[str, Group] = field(default_factory=dict)
    correlation: Mapping[str, Correlation] = field(default_factory=dict)
    runs: int | None = None
    criterion: Any = "shannon"
    targets: Any = None
    local: bool = False
    first_order: bool = False  # linearise the model in its random effects
    constraints: Sequence[Any] = ()
    candidates: Source = None
    max_replicates: int | None = None
    existing: Source = None
    cost: Any = None
    budget: float | None = None
    seconds_per_call: float | None = None  # of a simulator; measured if left out
    title: str = ""
    folder: Path = Path()  # where relative paths start
    text: str = ""  # the study file, if there is one

    # What the rest of the package works with.
    prior: Prior = field(init=False)
    likelihood: Model = field(init=False)
    space: Space = field(init=False)
    goal: Targets | None = field(init=False)  # None for all the parameters
    done: np.ndarray = field(init=False)  # the existing runs, which count in the criterion
    planned: np.ndarray = field(init=False)  # those of them that have no data yet
    history: History | None = field(init=False, default=None)  # set once data have been seen

    def __post_init__(self) -> None:
        if not isinstance(self.factors, Mapping) or not 0 < len(self.factors) <= MAX_FACTORS:
            raise InputError(f"A study needs from 1 to {MAX_FACTORS} factors, by name.")
        for name, factor in self.factors.items():
            if not isinstance(factor, Range | Levels):
                raise InputError(f"Factor {name} must be ly.Range(low, high) or ly.Levels([...]).")
        sections: list[Study | Rival] = [self, *(self.rivals or {}).values()]
        for section in sections:
            if not isinstance(section.parameters, Mapping):
                raise InputError(
                    "The parameters are a dict of priors by name. Key a joint prior by all its "
                    'names, as in {"a, b": ly.Draws(table)}.'
                )
        seconds = self.seconds_per_call
        if seconds is not None and not (is_number(seconds) and seconds > 0):
            raise InputError(f"seconds_per_call must be a positive number, not {seconds}.")
        self.groups = in_order(self.groups or {})
        with precise():
            self.prior, self.likelihood = self._rival_models() if self.rivals else self._model(self)
            if not self.prior.names:
                raise InputError(
                    'Nothing is unknown. Give a parameter a prior, like "normal(0, 1)".'
                )
            self.space = self._space(self.likelihood.known)
            self._tallies = tuple(self._read_tallies())
        self.planned = self.space.taken
        if self.layout:
            self._check_layout()
        self._settle()

    def __repr__(self) -> str:
        return (
            f"Study({self.title!r}, factors={list(self.factors)}, "
            f"unknown={list(self.prior.names)}, responses={list(self.likelihood.responses)})"
        )

    @property
    def layout(self) -> Layout | None:
        """None if a design is just so many runs, each chosen by itself."""
        shared = any(factor.per for factor in self.factors.values())
        if self.groups or self.correlation or self._tallies or shared:
            return Layout(self.space, self.groups, self._tallies, bool(self.correlation))
        return None

    @property
    def population(self) -> Population | None:
        """The model, if its runs are not independent."""
        return self.likelihood if isinstance(self.likelihood, Population) else None

    @property
    def units(self) -> int | None:
        """How many independent things a new design has: members, or else runs."""
        return sum(shape.units for shape in shapes(self.groups, None)) if self.groups else self.runs

    def _check_layout(self) -> None:
        limits = ("rivals", "candidates", "existing", "max_replicates", "budget")
        for name in [name for name in limits if getattr(self, name) not in (None, {})][:1]:
            raise InputError(
                f"`{name}` cannot go with groups, correlation, `per`, count or distinct. "
                "Remove one."
            )
        for name in set(self.groups) & {*self.factors, *self.likelihood.responses, EXPERIMENT}:
            raise InputError(f"'{name}' is taken, so cannot name a group. Rename the group.")
        if self.groups:
            shapes(self.groups, self.runs)
        if self.population:
            self.planned = np.zeros((0, len(self.factors) + len(self.groups)))

    def asking(self, **changes: Any) -> "Study":
        """A copy with other runs, criterion, targets, local or first_order, where not None."""
        for name in sorted(
            changes.keys() - {"runs", "criterion", "targets", "local", "first_order"}
        ):
            raise InputError(
                f"`asking` changes runs, criterion, targets, local or first_order. For another "
                f"{name}, make a new ly.Study."
            )
        study = copy.copy(self)
        vars(study).update({name: value for name, value in changes.items() if value is not None})
        study._settle()
        return study

    def after(self, history: History, prior: Prior) -> "Study":
        """A copy whose prior is the posterior. The runs made count towards gaps and replicates."""
        study, origin = copy.copy(self), history.origin
        study.history, study.prior, study.planned = history, prior, history.unmade(origin.planned)
        study.space = replace(origin.space, taken=history.taken)
        study._settle()
        return study

    def with_model(self, model: Model) -> "Study":
        study = copy.copy(self)
        study.likelihood = model
        return study

    def emulated(self, demand: Demand, rng: np.random.Generator) -> "Study":
        """A copy with polynomials in place of its costly models, where they meet the demand."""
        if self.population:  # a polynomial in the parameters alone would lose the effects
            return self
        return self.with_model(emulate(self.likelihood, self.prior, demand, rng))

    @property
    def all_existing(self) -> np.ndarray:
        """The existing runs, with those whose data the prior already holds."""
        return np.vstack([self.planned, self.history.complete]) if self.history else self.planned

    def _settle(self) -> None:
        for name, count in {"runs": self.runs, "max_replicates": self.max_replicates}.items():
            whole = isinstance(count, Integral) and not isinstance(count, bool)
            if count is not None and not (whole and 1 <= count <= MAX_RUNS):
                raise InputError(
                    f"{name} must be a whole number from 1 to {MAX_RUNS:,}, not {count}."
                )
        if self.population:
            self.likelihood = self.population.to_first_order(self.first_order)
        self.done = self.planned
        wanted = "model" if self.rivals and self.targets is None else self.targets
        everything = self.rivals and isinstance(wanted, list | tuple) and "parameters" in wanted
        self.goal = Targets(wanted, self.likelihood) if wanted and not everything else None

    def _model(self, own: "Study | Rival") -> tuple[Prior, Model]:
        model, responses = own.model, own.responses
        parameters = {**self.parameters, **own.parameters}
        if isinstance(model, str):
            responses = {"y": model}
            model = None
        ode = own.ode or self.ode
        if not callable(model):
            if not (responses := responses or self.responses):
                raise InputError(
                    'The study has no response. Add one, like y = "normal(a + b*x, 1)".'
                )
            shared = self.model if isinstance(self.model, Mapping) else {}
            parameters, model, responses = expand_surfaces(
                self.factors, parameters, {**shared, **(model or {})}, responses
            )
        prior, known = self._read(parameters)
        hierarchy = Hierarchy(
            prior, known, read_effects(self.groups, prior.names, known, self.folder)
        )
        self._check_names(*hierarchy.unknown, *known)
        joint, kind = hierarchy.joint, FunctionModel if callable(model) else FormulaModel
        given: Any = [model] if callable(model) else [model, responses]
        explicit: Any = partial(kind, self.factors, joint.names, known, *given)
        if ode:
            found: Model = OdeModel(self.factors, joint, known, ode, explicit)
        elif callable(model):
            found = function_model(self._space(known), joint, known, model, self.seconds_per_call)
        else:
            found = explicit()
        if hierarchy.effects or self.correlation:
            noise = list(read_correlations(self.correlation, found, prior.names))
            found = Population(found, hierarchy, noise, list(self.groups), is_nested(self.groups))
        return prior, found

    def _read(self, parameters: Mapping[Any, Any]) -> tuple[Prior, dict[str, float]]:
        too_many = InputError(f"A study can have {MAX_PARAMETERS} unknown parameters at most.")
        if len(parameters) > 10 * MAX_PARAMETERS:  # refused before the long work of reading them
            raise too_many
        prior, known = read_parameters(parameters, self.folder)
        if len(prior.names) > MAX_PARAMETERS:
            raise too_many
        return prior, known

    def _check_names(self, *names: str) -> None:
        for name, count in Counter([*self.factors, *names]).items():
            if count > 1:
                raise InputError(
                    f"'{name}' is defined twice among factors and parameters. Rename one."
                )
            if not str(name).isidentifier():
                raise InputError(
                    f"'{name}' cannot be a name. Use a letter, then letters, digits or underscores."
                )

    def _rival_models(self) -> tuple[Prior, Model]:
        assert self.rivals
        if self.groups or self.correlation:
            raise InputError("`rivals` cannot go with groups or correlation. Remove one.")
        shared, known = self._read(self.parameters)
        priors, models = {}, {}
        for name, rival in self.rivals.items():
            for twice in {"model", *self.parameters} & set(rival.parameters):
                raise InputError(
                    f"Rival {name}: the name '{twice}' is taken. Rename the parameter."
                )
            try:
                prior, models[name] = self._model(rival)
            except InputError as error:
                raise InputError(f"Rival {name}: {error}") from None
            if prior.names[: len(shared.names)] != shared.names or (
                prior.parts[: len(shared.parts)] != shared.parts
            ):
                raise InputError(
                    f"Rival {name} takes draws from the same table as the shared parameters. Move "
                    "all of that table's parameters to one section."
                )
            priors[name] = Prior(prior.names[len(shared.names) :], prior.parts[len(shared.parts) :])
        prior = joint_prior(shared, self.rivals, priors)
        return prior, RivalModels(models, prior.names, known)

    def _box(self) -> np.ndarray:
        """A spread of runs, by which constraints are brought to a common scale."""
        uniforms = np.random.default_rng(0).random((len(self.factors), 256))
        pairs = zip(self.factors.values(), uniforms, strict=True)
        return np.column_stack([factor.spread(u) for factor, u in pairs])

    def _conditions(self) -> Iterator[tuple[Any, str | None]]:
        """Each constraint, with the group on whose members it holds."""
        owners: list[tuple[str | None, Any]] = [(None, self), *self.groups.items()]
        for name, owner in owners:
            given = owner.constraints
            for one in [given] if isinstance(given, str) or callable(given) else given:
                yield one, name

    def _read_tallies(self) -> Iterator[tuple[Tally, str | None]]:
        for text, group in self._conditions():
            if is_tally(text):
                yield Tally(text, self.factors, self.likelihood.known, self._box()), group

    def _space(self, known: Mapping[str, float]) -> Space:
        factors, box = self.factors, self._box()
        conditions = [given for given, _ in self._conditions() if not is_tally(given)]
        if self.budget is not None and not (is_number(self.budget) and self.budget > 0):
            raise InputError(f"The budget must be a positive number, not {self.budget}.")

        def table(source: Source, inside: bool) -> np.ndarray:
            path = self.folder / source if isinstance(source, str | Path) else source
            return read_runs(factors, path, inside)[0]

        return Space(
            factors,
            taken=box[:0] if self.existing is None else table(self.existing, inside=False),
            constraints=tuple(Constraint(given, factors, known, box) for given in conditions),
            candidates=None if self.candidates is None else table(self.candidates, inside=True),
            max_replicates=self.max_replicates,
            cost=None if self.cost is None else RunFunction(self.cost, "Cost", factors, known),
            budget=self.budget,
        )
