"""The log-likelihood of data sets, whether they were observed or simulated.

The model is called once for each distinct run, and replicates are condensed to fewer rows with the
same likelihood.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import numpy as np

from lindley.control import Control
from lindley.effort import inference as effort
from lindley.models.families.base import Family, Rows
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array, in_chunks, library


class Predictor:
    """A model at the distinct runs of a design. Run i of the design is `runs[index[i]]`."""

    def __init__(self, model: Model, runs: np.ndarray) -> None:
        self.model = model
        self.runs, index, self.counts = np.unique(
            runs, return_inverse=True, return_counts=True, axis=0
        )
        self.index = index.ravel()
        self.cost = max(len(self.runs), 1) * model.cost  # of one draw

    def __call__(self, theta: np.ndarray, checked: bool = False) -> Observation:
        """Fields (..., distinct runs) from theta (..., p). Axes where they agree have length 1."""
        predict = partial(self.model if checked else self.model.compute, runs=self.runs)
        flat = theta.reshape(-1, theta.shape[-1])
        found = in_chunks(predict, flat, self.model.batch_size(len(self.runs)))
        return jax.tree.map(lambda a: compact(a.reshape(*theta.shape[:-1], -1)), found)


def compact(array: np.ndarray) -> np.ndarray:
    """Shrink to length one each axis along which nothing changes. It spares most arithmetic."""
    for axis in range(array.ndim):
        before = (slice(None),) * axis
        first, last = array[*before, :1], array[*before, -1:]
        if not array.strides[axis] or ((first == last).all() and (array == first).all()):
            array = first
    return array


def at_runs(family: Family, index: Array) -> Family:
    """From distinct runs to the run of each row."""

    def take(field: Array) -> Array:
        same = isinstance(index, np.ndarray) and np.array_equal(index, range(field.shape[-1]))
        return field if same or field.shape[-1] == 1 else library(field).take(field, index, axis=-1)

    return family.of(*map(take, family.arrays))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DataSets:
    """Data at the same runs, for each response. Fields may be (sets, draws, distinct runs)."""

    responses: tuple[Rows, ...]

    def __getitem__(self, sets: Array) -> Self:
        return type(self)(tuple(rows._replace(values=rows.values[sets]) for rows in self.responses))

    @property
    def width(self) -> int:
        return sum(len(rows.index) for rows in self.responses)

    def log_likelihood(self, observation: Observation) -> Array:
        """(sets, draws)"""
        return sum(
            at_runs(family, rows.index).log_prob(rows.values[:, None]) @ rows.counts
            for family, rows in zip(observation, self.responses, strict=True)
        )

    def totals(self, k: int, values: Array, runs: int) -> np.ndarray:
        """(sets, runs): sums, over the observations of response k at each run, of values by row."""
        rows = self.responses[k]
        weighted = np.broadcast_to(values * rows.counts, rows.values.shape)
        measured, starts = np.unique(rows.index, return_index=True)
        if len(measured) == len(rows.index) == runs:
            return weighted
        totals = np.zeros((len(weighted), runs))
        totals[:, measured] = np.add.reduceat(weighted, starts, axis=1)
        return totals


class Likelihood:
    """Maps theta (draws, p) to the log-likelihood of a table: -inf where the model is undefined.

    `values` has a column for each response, with NaN for what is missing. Data that keep `growing`
    are never compiled for.
    """

    def __init__(
        self, model: Model, runs: np.ndarray, values: np.ndarray, growing: bool = True
    ) -> None:
        seen = np.flatnonzero(~np.isnan(values).all(axis=1))
        self.model, self.predictor = model, Predictor(model, runs[seen])
        self.table = runs, values
        order, responses = np.argsort(self.predictor.index, kind="stable"), []
        for family, y in zip(model.varies, values[seen[order]].T, strict=True):
            there = ~np.isnan(y)
            responses.append(family.condensed(self.predictor.index[order][there], y[None, there]))
        self.data, self.runs = DataSets(tuple(responses)), self.predictor.runs
        self.size = max(len(rows.index) for rows in responses)
        self.seconds = self.predictor.cost
        self.compiled = model.traceable and not growing and self.size >= effort.COMPILED_ROWS

    def __add__(self, other: Self) -> Self:
        """That of both tables."""
        runs, values = map(np.vstack, zip(self.table, other.table, strict=True))
        return type(self)(self.model, runs, values)

    def __call__(self, theta: Array) -> Array:
        if not (self.size and len(theta)):
            return np.zeros(len(theta))
        if isinstance(theta, jax.Array):
            total = _traced(self.model, self.runs, self.data, theta)
        elif self.compiled:
            Control.current().check()
            tile = partial(_traced, self.model, *jax.device_put((self.runs, self.data)))
            total = in_chunks(lambda some: np.asarray(tile(some)), theta, 64, pad=True)
        else:
            total = in_chunks(self._in_numpy, theta, self.model.batch_size(self.size))
        return library(total).where(total < np.inf, total, -np.inf)

    def _in_numpy(self, theta: np.ndarray) -> np.ndarray:
        return self.data.log_likelihood(self.predictor(theta))[0] + np.zeros(len(theta))


@jax.jit
def _traced(model: Model, runs: Array, data: DataSets, theta: Array) -> Array:
    return data.log_likelihood(model.predict(theta, runs))[0]
