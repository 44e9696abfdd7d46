"""Observations: read, checked, and condensed into a likelihood."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import jax
import numpy as np

from lindley.control import Control
from lindley.errors import InputError
from lindley.files.sheets import Source
from lindley.models.explicit import FormulaModel, FunctionModel
from lindley.models.families import Family, LogNormal, Normal
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.models.rivals import RivalModels
from lindley.numerics.arrays import Array, in_chunks, library, power_of_two
from lindley.space.space import read_runs, row_keys
from lindley.study.study import Study

MAX_ROWS = 1_000_000
_TILE = 2**15  # pairs of draw and row whose arrays stay in the cache
_COMPILE_FROM = 500  # rows, from which compiled code repays its compilation

Term = tuple[np.ndarray, np.ndarray, np.ndarray]  # of one response: runs by index, values, counts


def read_data(study: Study, source: Source) -> tuple[np.ndarray, np.ndarray]:
    """The runs, which may lie outside the study's ranges, and their responses, NaN if missing."""
    if isinstance(source, list | tuple) and source and all(map(_is_path, source)):
        return _read_files(study, source)
    responses = study.likelihood.responses
    for name in set(responses) & set(study.factors):
        raise InputError(f"'{name}' is both a factor and a response. Rename one.")
    if isinstance(source, np.ndarray):
        raise InputError(
            "Give the data as a path, a data frame or a dict, with the columns "
            f"{', '.join([*study.factors, *responses])}."
        )
    runs, columns = read_runs(study.factors, source, inside=False, responses=responses)
    if len(runs) > MAX_ROWS:
        raise InputError(f"The data can have {MAX_ROWS:,} rows at most. Average the replicates.")
    values = np.column_stack([columns.values[name] for name in responses])
    check_values(study, runs, values, columns.where)
    return runs, values


def _is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def _read_files(study: Study, paths: Sequence[str | Path]) -> tuple[np.ndarray, np.ndarray]:
    """Such as the run sheets of several rounds."""
    for path, count in Counter(Path(path).resolve() for path in paths).items():
        if count > 1:
            raise InputError(f"{path} is given twice, and would count twice. Give it once.")
    runs, values = zip(*(read_data(study, path) for path in paths), strict=True)
    return np.vstack(runs), np.vstack(values)


def check_values(
    study: Study, runs: np.ndarray, values: np.ndarray, where: Callable[[int], str]
) -> None:
    """Refuse a run at which the model fails, or a response that it could never give."""
    model, prior, rng = study.likelihood, study.prior, np.random.default_rng(0)
    if not len(rows := np.flatnonzero(~np.isnan(values).all(axis=1))):
        return
    # Only a number of trials that is itself unknown makes the possible values depend on the draw.
    count = 4096 if any(getattr(family, "trials", False) for family in model.varies) else 1
    theta = prior.values(prior.latent(rng.random((count, len(prior.names)))))
    distinct, index = np.unique(runs[rows], axis=0, return_inverse=True)
    for name, family, y in zip(
        model.responses, model(theta, distinct), values[rows].T, strict=True
    ):
        ends = np.broadcast_arrays(*family.frozen().support(), family.arrays[0])
        low, high = ends[0].min(axis=0)[index.ravel()], ends[1].max(axis=0)[index.ravel()]
        wrong = (y < low) | (y > high) | (y % 1 > 0) if family.discrete else y <= low
        for i in np.flatnonzero(wrong)[:1]:
            limit = f" from 0 to {high[i]:g}" if np.isfinite(high[i]) else ", zero or more"
            raise InputError(
                f"{where(rows[i])}: {name} = {y[i]:g} is impossible under the model, which gives "
                f"{f'a whole number{limit}' if family.discrete else 'a positive number'}. "
                "Correct it, leave it empty, or change the response's distribution."
            )


class Likelihood:
    """Maps theta (draws, p) to the log likelihood of some rows: -inf where the model is undefined.

    The model is called once for each distinct run. Data that keep `growing` are never compiled for.
    """

    def __init__(
        self, model: Model, runs: np.ndarray, values: np.ndarray, growing: bool = True
    ) -> None:
        self.model = model
        seen = ~np.isnan(values).all(axis=1)
        _, first, index = np.unique(row_keys(runs[seen]), return_index=True, return_inverse=True)
        self.runs = runs[seen][first]
        columns = zip(model.varies, values[seen].T, strict=True)
        self.terms = [_condensed(type(family), index, column) for family, column in columns]
        self.size = max(len(term[0]) for term in self.terms)
        self.seconds = model.cost * max(len(self.runs), 1)  # for one draw
        self.traceable = _is_plain(model)
        self.compiled = self.traceable and not growing and self.size >= _COMPILE_FROM

    def rows(self) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
        """Runs, and each response's values and how often they count: never, in another's row."""
        owner = np.repeat(np.arange(len(self.terms)), [len(index) for index, *_ in self.terms])
        index, y, counts = map(np.concatenate, zip(*self.terms, strict=True))
        own = [owner == k for k in range(len(self.terms))]
        idle = [float(not family.discrete) for family in self.model.varies]  # any possible value
        ys = [np.where(mine, y, value) for mine, value in zip(own, idle, strict=True)]
        return self.runs[index], ys, [mine * counts for mine in own]

    def __call__(self, theta: Array) -> Array:
        if not (self.size and len(theta)):
            return np.zeros(len(theta))
        if isinstance(theta, jax.Array):
            total = _compiled(self.model, self.runs, self.terms, theta)
            return library(theta).where(total < np.inf, total, -np.inf)
        if self.compiled:
            Control.current().check()
            tile = partial(_compiled, self.model, *jax.device_put((self.runs, self.terms)))
            total = in_chunks(lambda some: np.asarray(tile(some)), theta, 64, pad=True)
        else:
            pairs = 64 * _TILE if self.model.costly else _TILE
            total = in_chunks(self._total, theta, max(power_of_two(pairs / self.size), 512))
        return np.nan_to_num(total, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    def _total(self, theta: np.ndarray) -> np.ndarray:
        total = _sum_terms(self.model.compute(theta, self.runs), self.terms)
        return total + np.zeros(len(theta))


def _is_plain(model: Model) -> bool:
    """Whether it is explicit arithmetic, rather than a solver or a black box."""
    if isinstance(model, RivalModels):
        return all(map(_is_plain, model.models.values()))
    return type(model) in (FormulaModel, FunctionModel)


def _sum_terms(data: Observation, terms: list[Term]) -> Array:
    total = 0
    for family, (index, y, counts) in zip(data, terms, strict=True):
        own = jax.tree.map(partial(_columns, index), family)
        total += (own.log_prob(y) * counts).sum(axis=1)
    return total


def compact(field: Array) -> Array:
    """A field that is the same for all draws is kept as one row, which saves most logarithms."""
    return field[:1] if isinstance(field, np.ndarray) and not field.strides[0] else field


def _columns(index: np.ndarray, field: Array) -> Array:
    return library(field).take(compact(field), index, axis=1)


@jax.jit
def _compiled(model: Model, runs: Array, terms: list[Term], theta: Array) -> Array:
    return _sum_terms(model.predict(theta, runs), terms)


def _condensed(kind: type[Family], index: np.ndarray, column: np.ndarray) -> Term:
    """Fewer rows with the same likelihood: replicates need only their sufficient statistics."""
    index, y = index[~np.isnan(column)], column[~np.isnan(column)]
    if not issubclass(kind, Normal):
        pairs, counts = np.unique(index + 1j * y, return_counts=True)
        return pairs.real.astype(int), pairs.imag, 1.0 * counts
    # Two values, one standard deviation to each side of the mean, stand for any number.
    y = np.log(y) if kind is LogNormal else y
    runs, group, counts = np.unique(index, return_inverse=True, return_counts=True)
    mean = np.bincount(group, y) / counts
    sd = np.sqrt(np.bincount(group, (y - mean[group]) ** 2) / counts)
    two = counts > 1
    y, counts = np.append(mean - sd, (mean + sd)[two]), counts / (1 + two)
    y = np.exp(y) if kind is LogNormal else y
    return np.append(runs, runs[two]), y, np.append(counts, counts[two])
