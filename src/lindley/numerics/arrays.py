"""The same arithmetic serves NumPy, which needs no compilation, and JAX, which has gradients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

from lindley.control import Control

Array = Any  # a NumPy or JAX array, or a number


class _Library:
    def __init__(self, *modules: Any) -> None:
        self.modules = modules

    def __getattr__(self, name: str) -> Any:
        return getattr(next((m for m in self.modules if hasattr(m, name)), None), name)


_NUMPY, _JAX = _Library(np, scipy.special), _Library(jnp, jax.scipy.special)


def library(*arrays: Array) -> Any:
    """Array and special functions: JAX's if any of the arrays is JAX's, and otherwise NumPy's."""
    return _JAX if any(isinstance(array, jax.Array) for array in arrays) else _NUMPY


@contextmanager
def precise() -> Iterator[None]:
    """Surrounds each public call and each worker's task, and leaves the host's settings alone.

    NumPy's warnings are off because values are checked, with messages that name the cause.
    """
    with jax.enable_x64(True), jax.default_matmul_precision("highest"), np.errstate(all="ignore"):
        yield


@cache
def compiled(function: Callable[..., Any], draws: int, *static: int) -> Callable[..., Any]:
    """`jax.jit`. For one draw, compiling is most of the work, and JAX 0.10 has a quicker way."""
    quick = draws == 1 and jax.__version_info__ < (0, 11)
    options = {"xla_cpu_use_fusion_emitters": False} if quick else None
    return jax.jit(function, static_argnums=static, compiler_options=options)


def power_of_two(number: float) -> int:
    return 2 ** max(round(np.log2(number)), 0)


def padded(rows: np.ndarray, count: int) -> np.ndarray:
    """With the last row repeated, so that compiled code meets one shape."""
    return rows if len(rows) in (0, count) else rows[np.minimum(np.arange(count), len(rows) - 1)]


def in_chunks(
    function: Callable[[np.ndarray], Any],
    rows: np.ndarray,
    size: int,
    pad: bool = False,
    axis: int = 0,
) -> Any:
    """A function of rows, on `size` at a time, with its outputs joined along `axis` in NumPy."""

    def join(*arrays: np.ndarray) -> np.ndarray:
        first = arrays[0]
        if axis == 0 and len(first) > 1 and not any(array.strides[0] for array in arrays):
            return np.broadcast_to(first[:1], (len(rows), *first.shape[1:]))  # still one row
        whole = np.concatenate(arrays, axis) if len(arrays) > 1 else first
        return whole[(slice(None),) * axis + (slice(len(rows)),)]

    parts = []
    for start in range(0, len(rows) or 1, size):
        chunk = rows[start : start + size]
        leaves, structure = jax.tree.flatten(function(padded(chunk, size) if pad else chunk))
        parts.append([np.asarray(leaf) for leaf in leaves])
    return jax.tree.unflatten(structure, map(join, *parts))


def in_tiles(
    function: Callable[[np.ndarray, np.ndarray], Any],
    theta: np.ndarray,
    runs: np.ndarray,
    shape: tuple[int, int],
) -> Any:
    """A compiled function with outputs (draws, runs, ...), on tiles of one shape."""

    def tile(draws: np.ndarray, some: np.ndarray) -> Any:
        Control.current().check()
        return function(draws, some)

    def strip(draws: np.ndarray) -> Any:
        return in_chunks(partial(tile, draws), runs, shape[1], pad=True, axis=1)

    whole = in_chunks(strip, theta, shape[0], pad=True)
    return jax.tree.map(partial(np.require, requirements=["C", "W"]), whole)  # not JAX's memory


def to_numpy(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)
