"""An objective as the mean of blocks of draws."""

from collections.abc import Callable

import jax
import numpy as np

from lindley.criteria.objective import Kernel, Objective
from lindley.effort import inference as effort

BLOCKS = 16


def in_blocks(block: Callable[[int], Kernel], runs: int, noise: float, trusted: bool) -> Objective:
    """They have one shape, so one compilation serves both the sketches and the whole."""
    seconds = (first := block(0)).seconds(runs)[0]
    count = BLOCKS if seconds < effort.QUICK_GRADIENT else BLOCKS // 2
    kernels = jax.device_put([first, *map(block, range(1, count))])
    budget = np.clip(
        effort.SEARCH_GRADIENTS * seconds, effort.SHORTEST_SEARCH, effort.LONGEST_SEARCH
    )
    return Objective(kernels, lambda index: kernels[index % count], float(budget), noise, trusted)
