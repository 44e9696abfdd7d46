"""The states of fixed draws as piecewise polynomials in the factors, so a search need not solve."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from lindley.factors import Factor, Levels
from lindley.models.ode.solution import Solution
from lindley.numerics.arrays import Array

_MOST_NUMBERS, _MOST_SOLVES = 2**14, 256  # for each draw, beyond which solving is the quicker
_TRIAL_DRAWS = 16  # on which a grid is refined
# Chebyshev points with both ends, so that zero stays zero.
_NODES = (1 - np.cos(np.pi * np.arange(8) / 7)) / 2
# Maps values there to the last Chebyshev coefficient, which estimates the error of interpolation.
_HIGHEST = np.linalg.inv(chebyshev.chebvander(2 * _NODES - 1, 7))[-1]
_OTHERS = np.array([np.delete(_NODES, i) for i in range(len(_NODES))])


class Pieces(NamedTuple):
    """Intervals of a factor. Each holds its lower edge, as a state holds a dose just given."""

    edges: Array

    @property
    def nodes(self) -> np.ndarray:
        low, high = self.edges[:-1, None], self.edges[1:, None]
        return np.minimum(low + (high - low) * _NODES, np.nextafter(high, low)).ravel()

    def basis(self, x: Array) -> Array:
        """(len(x), nodes): Lagrange's weights."""
        low, high = self.edges[:-1], self.edges[1:]
        piece = (x[:, None] >= low[1:]).sum(axis=1)
        within = (x - low[piece]) / (high - low)[piece]
        terms = (within[:, None, None] - _OTHERS) / (_NODES[:, None] - _OTHERS)
        weights = reduce(jnp.multiply, jnp.moveaxis(terms, 2, 0))
        inside = piece[:, None] == np.arange(len(low))
        return (inside[..., None] * weights[:, None]).reshape(len(x), -1)

    def refined(self, values: np.ndarray, relative: float, floor: Array, late: bool) -> "Pieces":
        """With each piece halved that errs too much. `values` are (nodes, ..., rows, states)."""
        values = values.reshape(len(self.edges) - 1, len(_NODES), -1, *values.shape[-2:])
        error = abs(np.tensordot(_HIGHEST, values, (0, 1))).max(axis=1)
        rough = (error > relative * abs(values).max(axis=(1, 2)) + floor).any(axis=(1, 2))
        start, middles = self.edges[0], (self.edges[1:] + self.edges[:-1]) / 2
        # What is still rough at the very start, late on, is a fast transient: close in on it.
        early = start + (middles[0] - start) / np.array([2, 4, 8] if rough[0] and late else [])
        return Pieces(np.union1d(self.edges, np.append(middles[rough], early)))


class Points(NamedTuple):
    """The levels of a factor."""

    nodes: Array

    def basis(self, x: Array) -> Array:
        nearest = abs(x[:, None] - self.nodes).argmin(axis=1)
        return 1.0 * (nearest[:, None] == np.arange(len(self.nodes)))

    def refined(self, *_: object) -> "Points":
        return self


Axis = Pieces | Points


class StateTable(NamedTuple):
    axes: tuple[Axis, ...]
    values: Array  # (draws, rows, states, nodes of the grid)

    def at(self, points: Array) -> Array:
        """(draws, points, rows, states). Traceable."""
        each = [axis.basis(x) for axis, x in zip(self.axes, points.T, strict=True)]
        weights = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), each)
        return jnp.moveaxis(self.values @ weights.T, 3, 1)


@dataclass(frozen=True)
class Tabulator:
    """Makes tables over the factors that enter the equations, with time last."""

    key: Hashable  # the model's, so that all its copies in a worker share their tables
    solution: Solution = field(compare=False)
    factors: list[Factor] = field(compare=False)  # all of them
    observed: np.ndarray = field(compare=False)  # the states that the responses read
    pilot: np.ndarray = field(compare=False)  # draws

    @property
    def columns(self) -> np.ndarray:
        return np.array([*self.solution.solver.drivers, self.solution.solver.time])

    def __call__(self, theta: np.ndarray, runs: np.ndarray, slopes: bool) -> StateTable | None:
        """One table for these draws, whatever the runs: but those made already may lie outside."""
        beyond = tuple(_outside(self.factors[j], runs[:, j]) for j in self.columns)
        return _table(self, theta.tobytes(), len(theta), beyond, slopes)

    def solve(self, theta: np.ndarray, axes: Sequence[Axis], slopes: bool) -> np.ndarray:
        """(draws, nodes of the grid, rows, states)"""
        mesh = np.meshgrid(*(axis.nodes for axis in axes), indexing="ij")
        runs = np.zeros((mesh[0].size, len(self.factors)))
        runs[:, self.columns] = np.column_stack([values.ravel() for values in mesh])
        return self.solution.compute(theta, runs, self.observed, slopes)[0]


def _outside(factor: Factor, values: np.ndarray) -> frozenset[float]:
    if isinstance(factor, Levels):
        return frozenset(values.tolist()).difference(factor.codes)
    return frozenset(values[(values < factor.low) | (values > factor.high)])


@lru_cache(maxsize=24)  # the sets of draws of one search
def _table(
    tabulator: Tabulator, draws: bytes, count: int, beyond: tuple, slopes: bool
) -> StateTable | None:
    if (axes := _grid(tabulator, beyond, slopes)) is None:
        return None
    theta = np.frombuffer(draws).reshape(count, tabulator.pilot.shape[1])
    values = np.moveaxis(tabulator.solve(theta, axes, slopes), 1, 3)
    return jax.device_put(StateTable(axes, values)) if np.isfinite(values).all() else None


def _whole_range(factor: Factor, beyond: frozenset[float]) -> Axis:
    if isinstance(factor, Levels):
        return Points(np.union1d(factor.codes, list(beyond)))
    low, high = min([factor.low, *beyond]), max([factor.high, *beyond])
    return Pieces(np.array([low, high + 1e-9 * (high - low)]))


@lru_cache(maxsize=8)
def _grid(tabulator: Tabulator, beyond: tuple, slopes: bool) -> tuple[Axis, ...] | None:
    """Pieces are halved until they serve the pilot's draws. None if that takes too many."""
    solver, pilot, observed = tabulator.solution.solver, tabulator.pilot, tabulator.observed
    axes = list(map(_whole_range, (tabulator.factors[j] for j in tabulator.columns), beyond))
    if isinstance(time := axes[-1], Pieces):
        first, second = (
            solver.breaks(pilot[i], np.full(len(tabulator.factors), i)) for i in (0, 1)
        )
        if (first != second).any():
            return None  # no grid suits a break that moves
        axes[-1] = Pieces(np.union1d(time.edges, np.clip(first, *time.edges)))
    rows = len(observed) * (1 + slopes * len(tabulator.solution.parameters))
    # The solver's own errors add up to about this, and no grid can do better.
    allowed = 100 * solver.tolerance.relative, solver.tolerance.noise[observed]
    for depth in range(40):
        shape = [len(axis.nodes) for axis in axes]
        if math.prod(shape[:-1]) > _MOST_SOLVES or rows * math.prod(shape) > _MOST_NUMBERS:
            break
        values = tabulator.solve(pilot[:_TRIAL_DRAWS], axes, slopes)
        values = values.reshape(len(values), *shape, *values.shape[2:])
        axes = [
            axis.refined(np.moveaxis(values, 1 + i, 0), *allowed, depth > 3)
            for i, axis in enumerate(axes)
        ]
        if shape == [len(axis.nodes) for axis in axes]:
            return tuple(axes)
    return None
