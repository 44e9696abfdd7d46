"""Rival models as one model, in which a discrete parameter says which is true."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from lindley.errors import InputError
from lindley.factors import is_number
from lindley.models.composite import CompositeModel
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


class RivalModels(CompositeModel):
    """theta holds `model`, then the shared parameters, then each rival's own as `rival.name`."""

    def __init__(
        self, models: Mapping[str, Model], unknown: tuple[str, ...], known: Mapping[str, float]
    ) -> None:
        if len({(own.responses, jax.tree.structure(own.varies)) for own in models.values()}) > 1:
            raise InputError(
                "Rival models must have the same responses, in the same order and of the same "
                "families. Change only their arguments."
            )
        place = {name: j for j, name in enumerate(unknown)}
        columns = [
            [place.get(f"{rival}.{name}") or place[name] for name in own.unknown]
            for rival, own in models.items()
        ]
        super().__init__(list(models.values()), columns, unknown, known)
        self.names = tuple(models)

    @property
    def models(self) -> dict[str, Model]:
        return dict(zip(self.names, self.parts, strict=True))

    @property
    def varies(self) -> Observation:
        return jax.tree.map(lambda _: True, self.parts[0].varies)

    def combine(self, each: Sequence[Observation], theta: Array) -> Observation:
        true = [theta[:, :1] == index for index in range(len(self.parts))]
        return jax.tree.map(lambda *fields: library(*fields).select(true, fields), *each)

    def parameters(self, index: int, theta: Array) -> Array:
        """Where the rival is not the true one they repeat, which saves a simulator its calls."""
        if isinstance(theta, np.ndarray):
            true = theta[:, 0] == index
            theta = np.where(true[:, None], theta, theta[true.argmax()])
        return super().parameters(index, theta)

    def map(self, change: Callable[[Model, np.ndarray], Model]) -> Model:
        changed = dict(zip(self.names, map(change, self.parts, self.columns), strict=True))
        return RivalModels(changed, self.unknown, self.known)

    def explain(self, theta: np.ndarray, run: np.ndarray) -> None:
        index = int(theta[0])
        try:
            self.parts[index].explain(theta[self.columns[index]], run)
        except InputError as error:
            raise InputError(f"Rival {self.names[index]}: {error}") from None


def joint_prior(shared: Prior, rivals: Mapping[str, Rival], priors: Mapping[str, Prior]) -> Prior:
    weights = [rival.probability for rival in rivals.values()]
    if len(weights) < 2 or not all(is_number(weight) and weight > 0 for weight in weights):
        raise InputError("List at least two rival models, each with a positive probability.")
    names = [f"{rival}.{name}" for rival, prior in priors.items() for name in prior.names]
    parts = [part for prior in priors.values() for part in prior.parts]
    which = Discrete(range(len(weights)), weights)
    return Prior(("model", *shared.names, *names), (which, *shared.parts, *parts))
