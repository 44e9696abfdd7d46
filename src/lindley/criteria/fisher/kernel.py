"""A measure of the information, averaged over fixed draws."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from lindley.criteria.fisher.exchange import Fedorov
from lindley.criteria.fisher.measures import Determinant, Measure, Variance, times
from lindley.criteria.fisher.rows import information_rows, rows_by_chunk
from lindley.criteria.objective import Kernel, Objective, padded_size, static
from lindley.effort import search as effort
from lindley.models.model import Model
from lindley.numerics.arrays import Array

_PER_DRAW = ("theta", "weights", "basis", "base", "focus", "offset")
# Powers of the mean that smooths a least eigenvalue. A higher one is closer, and harder to climb.
_SMOOTHEST, _SKETCH_POWER, _SHARPEST = 8.0, 32.0, 2.0**15


class Information(Kernel):
    """The mean of measure(M), where M = base + sum of counts[i] R_i' R_i over the runs' rows R_i.

    Each draw has coordinates of its own, in which M is well conditioned.
    """

    model: Model
    measure: Measure = static()
    theta: Array  # (draws, p)
    weights: Array  # (draws,)
    basis: Array  # (draws, p, p): the coordinates
    base: Array  # (draws, p, p): the information before the new runs
    focus: Array  # (draws, r, p), or None
    offset: Array  # (draws,): undoes the effect of the coordinates on the measure
    zero: Array = 0.0  # what stands for a factor at zero
    power: Array = 4096.0

    def padded(self, runs: int) -> int:
        return padded_size(runs)

    def table(self, runs: np.ndarray) -> Any:
        shifted = np.where(runs == 0, float(self.zero), runs)
        return self.model.tabulate(np.asarray(self.theta), shifted, True)

    def _traced_rows(self, runs: Array, counts: Array) -> Array:
        """Scaled by the roots of the counts first, where that takes no pass of its own."""
        shifted = jnp.where(runs == 0, runs + self.zero, runs)
        rows = information_rows(self.model, self.theta, shifted)
        return times(rows * jnp.sqrt(counts)[:, None, None], self.basis)

    def _matrix(self, rows: Array, counted: Array) -> Array:
        flat = (len(rows), -1, self.base.shape[-1])
        return self.base + counted.reshape(flat).mT @ rows.reshape(flat)

    def _of_matrix(self, matrix: Array) -> tuple[Array, Array]:
        """The score, and its derivative G by each draw's M."""
        values, slopes = self.measure(matrix, self.focus, self.power)
        return self.weights @ (values + self.offset), self.weights[:, None, None] * slopes

    def score(self, design: Array, counts: Array) -> Array:
        rows = self._traced_rows(design, counts)
        fixed = jax.lax.stop_gradient(rows)
        value, slope = self._of_matrix(self._matrix(fixed, fixed))
        # tr(G dM) is zero, but has the score's gradient without differentiating a factorisation.
        return value + 2 * ((rows - fixed) * times(fixed, slope)).sum()

    def replaced(self, design: Array, counts: Array, i: Array, options: Array) -> Array:
        counts = jnp.concatenate([counts.at[i].set(0), jnp.ones(len(options))])
        rows = self._traced_rows(jnp.concatenate([design, options]), counts)
        others, offered = rows[:, : len(design)], rows[:, len(design) :]
        values = self.measure.added(self._matrix(others, others), self.focus, self.power, offered)
        return self.weights @ (values + self.offset[:, None])

    def seconds(self, runs: int) -> tuple[float, float]:
        (draws, size), low_rank = self.theta.shape, isinstance(self.measure, Determinant | Variance)
        gradient, option = effort.information_seconds(self.model.cost, size, runs, low_rank)
        return draws * gradient, draws * option

    def level(self, score: Array) -> tuple[Array, Array]:
        return self.measure.level(score)

    def blocks(self, size: int) -> list["Information"]:
        """Kernels of one shape, and so one compilation, whose mean is this one."""
        draws = len(self.theta)
        size, count = min(size, draws), -(-draws // size)

        def block(picked: np.ndarray) -> "Information":
            arrays = {name: getattr(self, name) for name in _PER_DRAW}
            own = {name: a[picked % draws] for name, a in arrays.items() if a is not None}
            own["weights"] = own["weights"] * count * (picked < draws)
            return replace(self, **own)

        return [block(picked) for picked in np.arange(count * size).reshape(count, size)]

    def objective(self, size: int, rough: Self | None = None) -> Objective:
        """In blocks of `size` draws. The blocks of `rough` serve as sketches."""
        sketches = replace(rough or self, power=np.float64(_SKETCH_POWER)).blocks(size)
        kernels = jax.device_put(replace(self, power=np.float64(self.power)).blocks(size))
        noise = 1e-9 if rough or len(kernels) == 1 else 3e-6  # a sample is worth fewer digits
        seconds = effort.SEARCH if len(self.theta) == 1 else effort.BAYESIAN_SEARCH
        return Objective(kernels, lambda index: sketches[index % len(sketches)], seconds, noise)

    # As a concave function of weights, in NumPy.

    def concave(self) -> Self | None:
        return self if self.measure.concave else None

    def chunks(self, runs: np.ndarray) -> Iterator[np.ndarray]:
        return (times(rows, self.basis) for _, rows in rows_by_chunk(self.model, self.theta, runs))

    def rows(self, runs: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.chunks(runs)), axis=1)

    def of_counts(self, rows: np.ndarray, counts: np.ndarray) -> tuple[float, np.ndarray]:
        return self._of_matrix(self._matrix(rows, rows * counts[:, None, None]))

    def sensitivities(self, rows: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """tr(R G R'). Under D that is the variance of a prediction, in units of the noise."""
        return np.einsum("dnrp,dnrp->n", times(rows, slope), rows)

    def smoothed(self, gap: float) -> Self:
        return replace(self, power=np.clip(_SMOOTHEST / np.float64(gap), _SMOOTHEST, _SHARPEST))

    def before_smoothing(self, value: float) -> float:
        return value * self.measure.smoothing_ratio(self.focus, self.power)

    def weighted(self, counts: np.ndarray) -> Objective:
        return Objective([self], counts=counts)

    # With exchanges in closed form.

    def closed_form(self, run: np.ndarray) -> Self | None:
        """They need one draw, one row for each run, and all of D or a sum of variances."""
        whole = isinstance(self.measure, Determinant) and self.focus is None
        if len(self.theta) > 1 or not (whole or isinstance(self.measure, Variance)):
            return None
        own = replace(self, **jax.device_get({name: getattr(self, name) for name in _PER_DRAW}))
        return own if own.rows(run[None]).shape[2] == 1 else None

    def vectors(self, runs: np.ndarray) -> np.ndarray:
        return self.rows(runs)[0, :, 0]

    def exchanges(self, vectors: np.ndarray) -> Fedorov:
        return Fedorov(self.base[0], None if self.focus is None else self.focus[0], vectors)
