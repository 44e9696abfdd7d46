"""What a search climbs: a criterion on fixed draws, so that it is smooth and repeatable.

Searches compare `levels`: values on the scale of log efficiency, where 0.01 is about 1%.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Protocol, Self, dataclass_transform

import jax
import numpy as np

from lindley.effort.costs import DISPATCH
from lindley.effort.search import OPTION_OVERHEAD, SEARCH
from lindley.models.model import Model
from lindley.numerics.arrays import Array, compiled, padded


def static(default: Any = None) -> Any:
    """A field of a kernel that is compiled in, rather than passed as an array."""
    return field(default=default, metadata={"static": True})


def padded_size(runs: int) -> int:
    """The next of 4, 6, 8, 12, 16, 20, 24, 28, 32, 40, ...: from 16 on, four sizes a doubling.

    Designs of nearly the same size then share compiled code, and waste little on padding.
    """
    step = 2 if 4 < runs <= 8 else max(4, 2 ** (int(runs).bit_length() - 3))
    return -(-runs // step) * step


def log_level(score: Array) -> tuple[Array, Array]:
    size = np.maximum(score, 1e-300)
    return np.log(size), (score > 1e-300) / size


class Concave(Protocol):
    """A concave function of how often each run is made, in NumPy."""

    @property
    def theta(self) -> np.ndarray: ...

    def rows(self, runs: np.ndarray) -> np.ndarray:
        """(draws, runs, ...): all that it needs to know of these runs."""

    def chunks(self, runs: np.ndarray) -> Iterator[np.ndarray]:
        """The same for a few runs at a time, to save memory."""

    def of_counts(self, rows: np.ndarray, counts: np.ndarray) -> tuple[float, Any]:
        """The value, and the slope from which `sensitivities` follow."""

    def sensitivities(self, rows: np.ndarray, slope: Any) -> np.ndarray:
        """The derivative of the value by each run's count."""

    def level(self, score: Array) -> tuple[Array, Array]: ...

    def smoothed(self, gap: float) -> Self:
        """With any crease rounded off, by well under the efficiency `gap` that is left to close."""

    def before_smoothing(self, value: float) -> float:
        """The most that a smoothed value can stand for."""

    def weighted(self, counts: np.ndarray) -> "Objective":
        """As a function of where the runs are, with these counts held fixed."""


class Exchanges(Protocol):
    """A design's value, and what any exchange of one run would add to it."""

    value: float

    def gains(self, offered: np.ndarray) -> np.ndarray:
        """(runs, options), for vectors that are (p, options) or each run's (p, runs, options)."""


class ClosedForm(Protocol):
    """An objective that knows each run by one vector, and scores all exchanges at once."""

    def vectors(self, runs: np.ndarray) -> np.ndarray: ...

    def exchanges(self, vectors: np.ndarray) -> Exchanges: ...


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
        """The number of rows for which a design of so many runs is compiled.

        A kernel that heeds `counts` can return `padded_size(runs)`.
        """
        return runs

    def score(self, design: Array, counts: Array) -> Array:
        """Run i is made counts[i] times: once, never if it is padding, or by its weight."""
        raise NotImplementedError

    def replaced(self, design: Array, counts: Array, i: Array, options: Array) -> Array:
        """The score with run i replaced by each of the options."""
        return jax.lax.map(lambda option: self.score(design.at[i].set(option), counts), options)

    def value_and_gradient(self, design: np.ndarray, counts: np.ndarray) -> tuple[Array, Array]:
        """`score` and its gradient by the design. Override it to do without compilation."""
        evaluate = compiled(_value_and_gradient, len(self.theta))
        return evaluate(self, self.table(design), design, counts)

    def replacements(
        self, design: np.ndarray, counts: np.ndarray, i: int, options: np.ndarray
    ) -> Array:
        """`replaced`, compiled. Override it likewise."""
        table = self.table(np.concatenate([design, options]))
        return compiled(_replaced, len(self.theta))(self, table, design, counts, i, options)

    def table(self, runs: np.ndarray) -> Any:
        """What a costly model can work out before a design of these runs is scored."""
        return self.model.tabulate(np.asarray(self.theta), self.evaluated(runs), False)

    def evaluated(self, runs: np.ndarray) -> np.ndarray:
        """The runs at which the model is needed, to score these."""
        return runs

    def reading(self, table: Any) -> "Kernel":
        return self if table is None else replace(self, model=self.model.reading(table))  # type: ignore[type-var]

    def seconds(self, runs: int) -> tuple[float, float]:
        """The rough cost of a gradient, and of one option. Effort never depends on a clock."""
        raise NotImplementedError

    def level(self, score: Array) -> tuple[Array, Array]:
        """The level of a score, and its derivative."""
        return log_level(score)

    def concave(self) -> Concave | None:
        return None

    def closed_form(self, run: np.ndarray) -> ClosedForm | None:
        """`run` is any run that is allowed."""
        return None


def _value_and_gradient(kernel: Kernel, table: Any, *design: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(kernel.reading(table).score)(*design)


def _replaced(kernel: Kernel, table: Any, *move: Array) -> Array:
    return kernel.reading(table).replaced(*move)


@dataclass(frozen=True)
class Objective:
    """The mean of some kernels. Larger is better."""

    kernels: Sequence[Kernel]
    sketcher: Callable[[int], Kernel] | None = None
    effort: float = SEARCH  # the seconds of search that it deserves
    noise: float = 1e-9  # changes of level below this mean nothing
    trusted: bool = True  # it ranks designs as the criterion does
    counts: np.ndarray | None = None  # the weight of each run, in an approximate design

    def sketch(self, index: int) -> "Objective":
        """A cheap version. Each index has other draws, so that starts do not share an error."""
        return Objective([jax.device_put(self.sketcher(index))]) if self.sketcher else self

    def coarse(self) -> "Objective":
        """For one whose kernels are samples, where two will do."""
        return replace(self, kernels=self.kernels[:2])

    def concave(self) -> Concave | None:
        """A sketch as a function of weights, if it is a concave one."""
        return self.sketcher(0).concave() if self.sketcher else None

    def closed_form(self, run: np.ndarray) -> ClosedForm | None:
        return self.kernels[0].closed_form(run)

    @property
    def model(self) -> Model:
        return self.kernels[0].model

    def _padded(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The design with its last run repeated, and counts that are zero for the repeats."""
        counts = np.zeros(self.kernels[0].padded(len(design)))
        counts[: len(design)] = 1 if self.counts is None else self.counts
        return padded(design, len(counts)), counts

    def score(self, design: np.ndarray) -> tuple[float, np.ndarray]:
        """The value in the criterion's own units, and its gradient."""
        runs, counts = self._padded(design)
        parts = [kernel.value_and_gradient(runs, counts) for kernel in self.kernels]
        value = sum(float(value) for value, _ in parts) / len(parts)
        if not np.isfinite(value):
            for kernel in self.kernels:  # if the model is the cause, this names it
                kernel.model(np.asarray(kernel.theta), design)
        return value, np.mean([np.asarray(gradient) for _, gradient in parts], axis=0)[
            : len(design)
        ]

    def value_and_gradient(self, design: np.ndarray) -> tuple[float, np.ndarray]:
        """The level, and its gradient."""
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
        runs, counts = self._padded(design)
        scores = [kernel.replacements(runs, counts, i, options) for kernel in self.kernels]
        return np.mean([np.asarray(one) for one in scores], axis=0)

    def replaced(self, design: np.ndarray, i: int, options: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self.kernels[0].level(self.scores(design, i, options))[0], nan=-np.inf)

    def seconds(self, runs: int) -> tuple[float, float]:
        first = self.kernels[0]
        gradient, option = first.reading(first.table(first.model.example[1][:0])).seconds(runs)
        return len(self.kernels) * (gradient + DISPATCH), len(self.kernels) * (
            option + OPTION_OVERHEAD
        )
