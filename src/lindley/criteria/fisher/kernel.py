"""A measure of the information, averaged over fixed draws."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lindley.criteria.fisher.measures import Determinant, Measure, Variance
from lindley.criteria.fisher.rows import information_rows, rows_by_chunk
from lindley.criteria.objective import Kernel, Objective, padded_size, static
from lindley.models.model import Model
from lindley.numerics.arrays import Array

_PER_DRAW = ("theta", "weights", "basis", "base", "focus", "offset")


class Information(Kernel):
    """Each draw has coordinates of its own, in which the matrices are well conditioned."""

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

    def _rows(self, runs: Array) -> Array:
        rows = information_rows(
            self.model, self.theta, jnp.where(runs == 0, runs + self.zero, runs)
        )
        return self._turned(rows)

    def table(self, runs: np.ndarray) -> Any:
        shifted = np.where(runs == 0, float(self.zero), runs)
        return self.model.tabulate(np.asarray(self.theta), shifted, True)

    def _turned(self, rows: Array) -> Array:
        return (rows.reshape(len(rows), -1, rows.shape[-1]) @ self.basis).reshape(rows.shape)

    def matrix(self, rows: Array, counts: Array) -> Array:
        weighted = rows * counts[:, None, None]
        flat = (len(rows), -1, rows.shape[-1])
        return self.base + weighted.reshape(flat).mT @ rows.reshape(flat)

    def of_matrix(self, matrix: Array) -> tuple[Array, Array]:
        """The score, and its derivative by each draw's matrix."""
        values, slopes = self.measure(matrix, self.focus, self.power)
        return self.weights @ (values + self.offset), self.weights[:, None, None] * slopes

    def score(self, design: Array, counts: Array) -> Array:
        rows = self._rows(design)
        fixed = jax.lax.stop_gradient(rows)
        value, slope = self.of_matrix(self.matrix(fixed, counts))
        # Zero, but with the score's gradient: cheaper than differentiating the factorisation.
        moved = (rows - fixed) * counts[:, None, None]
        return (
            value
            + 2
            * (
                moved * (fixed.reshape(len(rows), -1, slope.shape[-1]) @ slope).reshape(rows.shape)
            ).sum()
        )

    def replaced(self, design: Array, counts: Array, i: Array, options: Array) -> Array:
        rows, runs = self._rows(jnp.concatenate([design, options])), len(design)
        others = self.matrix(rows[:, :runs], counts * (jnp.arange(runs) != i))
        values = self.measure.added(others, self.focus, self.power, rows[:, runs:])
        return self.weights @ (values + self.offset[:, None])

    def seconds(self, runs: int) -> tuple[float, float]:
        draws, size = self.theta.shape
        each = draws * (self.model.cost * (1 + size / 8) + 2e-10 * size**2)
        factorising = draws * (5e-7 + 2e-10 * size**3)
        quick = isinstance(self.measure, Determinant | Variance)
        return 2 * runs * each + factorising, each * (1 + runs / 40) + factorising * (
            0.03 if quick else 5
        )

    def level(self, score: Array) -> tuple[Array, Array]:
        return self.measure.level(score)

    def chunks(self, runs: np.ndarray) -> Iterator[np.ndarray]:
        """The rows of many runs in NumPy, a few runs at a time."""
        return (self._turned(rows) for _, rows in rows_by_chunk(self.model, self.theta, runs))

    def rows(self, runs: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.chunks(runs)), axis=1)

    def blocks(self, size: int) -> list["Information"]:
        """Kernels of one shape, and so one compilation, whose mean is this one."""
        draws = len(self.theta)
        size, count = min(size, draws), -(-draws // size)
        index = np.arange(count * size).reshape(count, size)

        def block(picked: np.ndarray) -> "Information":
            arrays = {name: getattr(self, name) for name in _PER_DRAW}
            own = {name: a[picked % draws] for name, a in arrays.items() if a is not None}
            own["weights"] = own["weights"] * count * (picked < draws)
            return replace(self, **own)

        return [block(picked) for picked in index]

    def objective(self, size: int, rough: "Information | None" = None) -> Objective:
        """In blocks of `size` draws. The blocks of `rough` serve as sketches."""
        sketches = [replace(block, power=np.float64(32)) for block in (rough or self).blocks(size)]
        kernels = jax.device_put(replace(self, power=np.float64(self.power)).blocks(size))
        noise = 1e-9 if rough or len(kernels) == 1 else 3e-6
        effort = 2.0 if len(self.theta) == 1 else 1.2  # a mean over draws has fewer local optima
        return Objective(kernels, lambda index: sketches[index % len(sketches)], effort, noise)
