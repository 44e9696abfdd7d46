"""A model made of others, which may be of any kind."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array


class CompositeModel(Model):
    """Each part takes some `columns` of theta. Subclasses give `combine`."""

    dynamic: ClassVar[tuple[str, ...]] = ("parts",)

    def __init__(
        self,
        parts: list[Model],
        columns: Sequence[Sequence[int]],
        unknown: tuple[str, ...],
        known: Mapping[str, float],
    ) -> None:
        super().__init__(parts[0].factors, unknown, known)
        self.parts, self.columns = parts, [np.array(own, int) for own in columns]
        self.responses, self.key = parts[0].responses, (unknown, *(part.key for part in parts))
        self.cost = sum(part.cost for part in parts)
        self.precision = max(part.precision for part in parts)
        self.differentiable = all(part.differentiable for part in parts)
        self.traceable = all(part.traceable for part in parts)
        self.misfit = max((part.misfit for part in parts if part.misfit is not None), default=None)

    def combine(self, each: Sequence[Observation], theta: Array) -> Observation:
        """From the parts' predictions. It is linear in them, and so combines their slopes too."""
        raise NotImplementedError

    def parameters(self, index: int, theta: Array) -> Array:
        return theta[:, self.columns[index]]

    def _each(self, theta: Array) -> Iterator[tuple[Model, Array]]:
        return ((part, self.parameters(i, theta)) for i, part in enumerate(self.parts))

    @property
    def form(self) -> Hashable:
        return len(self.unknown), *(own.tobytes() for own in self.columns)

    @property
    def seconds(self) -> float:
        return sum(part.seconds for part in self.parts)

    @property
    def has_steps(self) -> bool:
        return any(part.has_steps for part in self.parts)

    def landmarks(self, theta: np.ndarray, run: np.ndarray) -> np.ndarray:
        return np.concatenate([part.landmarks(own, run) for part, own in self._each(theta)])

    def predict(self, theta: Array, runs: Array) -> Observation:
        return self.combine([part.predict(own, runs) for part, own in self._each(theta)], theta)

    def slopes(self, theta: Array, runs: Array) -> tuple[Observation, Observation]:
        def by_all(columns: np.ndarray, slopes: Observation) -> Observation:
            zeros = jnp.zeros((theta.shape[1], len(theta), len(runs)))
            return jax.tree.map(zeros.at[columns].set, slopes)

        data, slopes = zip(
            *(part.slopes(own, runs) for part, own in self._each(theta)), strict=True
        )
        return self.combine(data, theta), self.combine([*map(by_all, self.columns, slopes)], theta)

    def tabulate(self, theta: np.ndarray, runs: np.ndarray, slopes: bool) -> Any:
        return [part.tabulate(own, runs, slopes) for part, own in self._each(theta)]

    def reading(self, table: Any) -> Model:
        parts = [part.reading(own) for part, own in zip(self.parts, table, strict=True)]
        return self.replace(parts=parts, cost=sum(part.cost for part in parts))

    def compute(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        return self.combine([part.compute(own, runs) for part, own in self._each(theta)], theta)

    def attempt(self, theta: np.ndarray, runs: np.ndarray) -> Observation:
        return self.combine([part.attempt(own, runs) for part, own in self._each(theta)], theta)

    def batch_size(self, runs: int) -> int:
        return max(part.batch_size(runs) for part in self.parts)

    def prepare(self, theta: np.ndarray, run: np.ndarray) -> None:
        for part, own in self._each(theta[None]):
            part.prepare(own[0], run)
