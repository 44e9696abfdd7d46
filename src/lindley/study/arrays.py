"""The same arithmetic serves NumPy, which needs no compilation, and JAX, which has gradients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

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


def to_numpy(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)
