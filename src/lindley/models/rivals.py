"""Rival models as one model, in which a discrete parameter says which is true."""

import copy
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from lindley.errors import InputError
from lindley.factors import is_number
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array, library
from lindley.priors.marginals import Discrete
from lindley.priors.prior import Prior


@dataclass(frozen=True)
class Rival:
    """A model that may be true. It also sees the study's own parameters and quantities."""

    parameters: Mapping[Any, Any] = field(default_factory=dict)
    model: Any = None
    responses: Mapping[str, str] | None = None
    probability: float = 1.0  # relative to the others
    ode: Any = None


class RivalModels(Model):
    """theta holds `model`, then the shared parameters, then each rival's own as `rival.name`."""

    def define(self, models: dict[str, Model], shared: tuple[str, ...]) -> "RivalModels":
        self.models, first = models, next(iter(models.values()))
        self.columns = [
            [
                self.unknown.index(name if name in shared else f"{rival}.{name}")
                for name in own.unknown
            ]
            for rival, own in models.items()
        ]
        kinds = {(own.responses, jax.tree.structure(own.varies)) for own in models.values()}
        if len(kinds) > 1:
            raise InputError(
                "Rival models must have the same responses, in the same order and of the same "
                "families. Change only their arguments."
            )
        self.responses = first.responses
        self.cost = sum(own.cost for own in models.values())
        self.differentiable = all(own.differentiable for own in models.values())
        self.traceable = all(own.traceable for own in models.values())
        self.precision = max(own.precision for own in models.values())
        if not self.differentiable:  # it cannot be traced, so nothing can be ruled out
            self.varies = jax.tree.map(lambda _: True, first.varies)
        self.key = (self.unknown, *(own.key for own in models.values()))
        return self

    @property
    def numbers(self) -> list[Model]:
        return list(self.models.values())

    def with_numbers(self, numbers: list[Model]) -> Self:
        model = copy.copy(self)
        model.models = dict(zip(self.models, numbers, strict=True))
        return model

    @property
    def form(self) -> Hashable:
        return self.unknown, tuple(self.models)

    @property
    def seconds(self) -> float:
        return sum(own.seconds for own in self.models.values())

    def batch_size(self, runs: int) -> int:
        return max(own.batch_size(runs) for own in self.models.values())

    @cached_property
    def has_steps(self) -> bool:
        return any(own.has_steps for own in self.models.values())

    def _choose(self, each: Iterable[Observation], theta: Array) -> Observation:
        true = [theta[:, :1] == index for index in range(len(self.models))]
        return jax.tree.map(lambda *fields: library(*fields).select(true, fields), *each)

    def predict(self, theta: Array, runs: Array) -> Observation:
        pairs = zip(self.models.values(), self.columns, strict=True)
        each = [own.predict(theta[:, np.array(columns, int)], runs) for own, columns in pairs]
        return self._choose(each, theta)

    def compute(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        return self._choose([own.compute(part, runs) for own, part in self._parts(theta)], theta)

    def attempt(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        return self._choose([own.attempt(part, runs) for own, part in self._parts(theta)], theta)

    def landmarks(self, theta: np.ndarray, run: np.ndarray) -> np.ndarray:
        return np.concatenate([own.landmarks(part, run) for own, part in self._parts(theta)])

    def _parts(self, theta: np.ndarray) -> Iterator[tuple[Model, np.ndarray]]:
        """Each rival's parameters. Where it is not the true one they repeat, to save it work."""
        for index, (own, columns) in enumerate(
            zip(self.models.values(), self.columns, strict=True)
        ):
            true = theta[:, 0] == index
            yield own, np.where(true[:, None], theta, theta[true.argmax()])[:, columns]

    def tabulate(self, theta: np.ndarray, runs: np.ndarray, slopes: bool) -> Any:
        return [own.tabulate(part, runs, slopes) for own, part in self._parts(theta)]

    def reading(self, table: Any) -> Model:
        model = copy.copy(self)
        pairs = zip(self.models.items(), table, strict=True)
        model.models = {name: own.reading(part) for (name, own), part in pairs}
        model.cost = sum(own.cost for own in model.models.values())
        return model

    def explain(self, theta: np.ndarray, run: np.ndarray) -> None:
        name, own = list(self.models.items())[index := int(theta[0])]
        try:
            own.explain(theta[self.columns[index]], run)
        except InputError as error:
            raise InputError(f"Rival {name}: {error}") from None

    def slopes(self, theta: Array, runs: Array) -> tuple[Observation, Observation]:
        return self.forward_slopes(theta, runs)


def joint_prior(shared: Prior, rivals: Mapping[str, Rival], priors: Mapping[str, Prior]) -> Prior:
    weights = [rival.probability for rival in rivals.values()]
    if len(weights) < 2 or not all(is_number(weight) and weight > 0 for weight in weights):
        raise InputError("List at least two rival models, each with a positive probability.")
    names = [f"{rival}.{name}" for rival, prior in priors.items() for name in prior.names]
    parts = [part for prior in priors.values() for part in prior.parts]
    which = Discrete(range(len(weights)), weights)
    return Prior(("model", *shared.names, *names), (which, *shared.parts, *parts))
