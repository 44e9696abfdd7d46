"""What a search climbs: a criterion on fixed draws, so that it is smooth and repeatable."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, dataclass_transform

import jax
import numpy as np

from lindley.models.model import Model
from lindley.numerics.arrays import Array, compiled


def static(default: Any = None) -> Any:
    """A field of a kernel that is compiled in, rather than passed as an array."""
    return field(default=default, metadata={"static": True})


def log_level(score: Array) -> tuple[Array, Array]:
    size = np.maximum(score, 1e-300)
    return np.log(size), (score > 1e-300) / size


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Kernel:
    """A pytree that scores a design (runs, factors) in JAX. Equal shapes share compiled code."""

    model: Model
    theta: Array

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, eq=False, kw_only=True)  # type: ignore[call-overload]
        compiled = [f.name for f in fields(cls) if f.metadata.get("static")]  # type: ignore[arg-type]
        passed = [f.name for f in fields(cls) if f.name not in compiled]  # type: ignore[arg-type]
        jax.tree_util.register_dataclass(cls, passed, compiled)

    def padded(self, runs: int) -> int:
        """The number of rows for which a design of so many runs is compiled."""
        return runs

    def score(self, design: Array, counts: Array) -> Array:
        """Each run is made `counts` times: once, or never if it is padding."""
        raise NotImplementedError

    def replaced(self, design: Array, counts: Array, i: Array, options: Array) -> Array:
        """The score with run i replaced by each of the options."""
        return jax.lax.map(lambda option: self.score(design.at[i].set(option), counts), options)

    def table(self, runs: np.ndarray) -> Any:
        """What a costly model can work out before a design of these runs is scored."""
        whole = np.concatenate([np.asarray(getattr(self, "done", runs[:0])), runs])
        if pooling := getattr(self, "pooling", None):
            whole = np.asarray(pooling.runs)
        return self.model.tabulate(np.asarray(self.theta), whole, False)

    def reading(self, table: Any) -> "Kernel":
        return self if table is None else replace(self, model=self.model.reading(table))  # type: ignore[type-var]

    def seconds(self, runs: int) -> tuple[float, float]:
        """The rough cost of a gradient, and of one option. Effort never depends on a clock."""
        raise NotImplementedError

    def level(self, score: Array) -> tuple[Array, Array]:
        """The score on a scale where 0.01 is about 1%, and the derivative of that scale."""
        return log_level(score)


def _value_and_gradient(kernel: Kernel, table: Any, *design: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(kernel.reading(table).score)(*design)


def _replaced(kernel: Kernel, table: Any, *move: Array) -> Array:
    return kernel.reading(table).replaced(*move)


@dataclass(frozen=True)
class Objective:
    """The mean of some kernels. Larger is better."""

    kernels: Sequence[Kernel]
    sketcher: Callable[[int], Kernel] | None = None
    effort: float = 2.0  # the seconds of search that it deserves
    noise: float = 1e-9  # changes of level below this mean nothing
    trusted: bool = True  # it ranks designs as the criterion does

    def sketch(self, index: int) -> "Objective":
        """A cheap version. Each index has other draws, so that starts do not share an error."""
        return Objective([jax.device_put(self.sketcher(index))]) if self.sketcher else self

    def score(self, design: np.ndarray) -> tuple[float, np.ndarray]:
        """The value in the criterion's own units, and its gradient."""
        evaluate = compiled(_value_and_gradient, len(self.kernels[0].theta))
        parts = [
            evaluate(kernel, kernel.table(design), design, np.ones(len(design)))
            for kernel in self.kernels
        ]
        value = sum(float(value) for value, _ in parts) / len(parts)
        if not np.isfinite(value):
            for kernel in self.kernels:
                kernel.model(
                    np.asarray(kernel.theta), design
                )  # names the cause, if it is the model
        return value, np.mean([np.asarray(gradient) for _, gradient in parts], axis=0)

    def value_and_gradient(self, design: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.score(design)
        if not np.isfinite(value):
            return -np.inf, np.zeros(design.shape)
        level, slope = self.kernels[0].level(value)
        # A square root at zero has no gradient. Exchange moves can still shift such a run.
        return float(level), np.nan_to_num(slope * gradient, posinf=0, neginf=0)

    def value(self, design: np.ndarray) -> float:
        return self.value_and_gradient(design)[0]

    def scores(self, design: np.ndarray, i: int, options: np.ndarray) -> np.ndarray:
        """In the criterion's own units, with run i replaced by each of the options."""
        runs = np.concatenate([design, options])
        replaced = compiled(_replaced, len(self.kernels[0].theta))
        scores = [
            np.asarray(replaced(k, k.table(runs), design, np.ones(len(design)), i, options))
            for k in self.kernels
        ]
        return np.mean(scores, axis=0)

    def replaced(self, design: np.ndarray, i: int, options: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self.kernels[0].level(self.scores(design, i, options))[0], nan=-np.inf)

    def seconds(self, runs: int) -> tuple[float, float]:
        first = self.kernels[0]
        gradient, option = first.reading(first.table(first.model.example[1][:0])).seconds(runs)
        return len(self.kernels) * (gradient + 1e-4), len(self.kernels) * (option + 5e-6)
