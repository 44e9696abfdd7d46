"""The states of fixed draws as piecewise polynomials in the factors, so a search need not solve."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from lindley.numerics.arrays import Array

_NODES = (1 - np.cos(np.pi * np.arange(8) / 7)) / 2  # with both ends, so that zero stays zero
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
        return ((piece[:, None] == np.arange(len(low)))[..., None] * weights[:, None]).reshape(
            len(x), -1
        )


class Points(NamedTuple):
    """The levels of a factor."""

    nodes: Array

    def basis(self, x: Array) -> Array:
        return 1.0 * (
            abs(x[:, None] - self.nodes).argmin(axis=1)[:, None] == np.arange(len(self.nodes))
        )


Axis = Pieces | Points


class Table(NamedTuple):
    axes: tuple[Axis, ...]
    values: Array  # (draws, rows, states, nodes of the grid)

    def at(self, points: Array) -> Array:
        """(draws, points, rows, states). Traceable."""
        each = [axis.basis(x) for axis, x in zip(self.axes, points.T, strict=True)]
        weights = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), each)
        return jnp.moveaxis(self.values @ weights.T, 3, 1)


def grid(axes: Sequence[Axis]) -> np.ndarray:
    mesh = np.meshgrid(*(axis.nodes for axis in axes), indexing="ij")
    return np.stack(mesh, axis=-1).reshape(-1, len(axes))


def refined(
    axes: Sequence[Axis],
    solve: Callable[[np.ndarray], np.ndarray],
    relative: float,
    absolute: np.ndarray,
    affordable: Callable[[list[int]], bool],
) -> tuple[Axis, ...] | None:
    """Halve pieces until their polynomials are within tolerance. None if that takes too many.

    `solve` maps points to states (draws, points, rows, states).
    """
    for depth in range(40):
        if not affordable(shape := [len(axis.nodes) for axis in axes]):
            return None
        values = solve(grid(axes))
        values = values.reshape(len(values), *shape, *values.shape[2:])
        finer = list(axes)
        for i, axis in enumerate(axes):
            if isinstance(axis, Pieces):
                own = np.moveaxis(values, 1 + i, 0)
                own = own.reshape(-1, len(_NODES), own[0, ..., 0, 0].size, *own.shape[-2:])
                error = abs(np.tensordot(_HIGHEST, own, (0, 1))).max(axis=2)
                rough = (error > relative * abs(own).max(axis=(1, 3)) + absolute).any(axis=(1, 2))
                middles = (axis.edges[1:] + axis.edges[:-1]) / 2
                # What is still rough at the very start is a fast transient: close in on it.
                early = (middles[0] - axis.edges[0]) / 2 ** np.arange(4 * rough[0] * (depth > 3))
                cuts = np.append(middles[rough], axis.edges[0] + early[1:])
                finer[i] = Pieces(np.union1d(axis.edges, cuts))
        if shape == [len(axis.nodes) for axis in finer]:
            return tuple(axes)
        axes = finer
    return None
