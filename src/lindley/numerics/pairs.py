"""The likelihood of every data set under every draw, reduced tile by tile."""

import jax
import jax.numpy as jnp
import numpy as np

from lindley.study.model import Data

_tile = jax.jit(lambda left, right: jax.nn.logsumexp(left @ right.T, axis=1))


def log_likelihood(data: Data, ys: list[np.ndarray]) -> np.ndarray:
    return sum(family.log_prob(y).sum(-1) for family, y in zip(data, ys, strict=True))


def log_mean_ratio(own: Data, ys: list[np.ndarray], inner: Data) -> np.ndarray:
    """For each data set, the log of its mean likelihood under `inner` over its own likelihood."""
    count, draws = len(ys[0]), len(inner[0].arrays[0])
    left, right, offset, shift = [], [], np.zeros(draws), np.zeros(count)
    for mine, y, family in zip(own, ys, inner, strict=True):
        centre = family.of(*(np.median(array, axis=0) for array in family.arrays))
        theirs, ours = family.naturals(centre), mine.naturals(centre)
        if theirs is None or ours is None:
            rows = [log_likelihood(inner, [y[i] for y in ys]) for i in range(count)]
            total = np.array([np.logaddexp.reduce(row) for row in rows])
            return total - np.log(draws) - log_likelihood(own, ys)
        statistics = family.statistics(y, centre)
        left, right, offset = left + statistics, right + theirs[0], offset + theirs[1].sum(-1)
        shift += (sum(t * e for t, e in zip(statistics, ours[0], strict=True)) + ours[1]).sum(-1)
    a, b = np.column_stack([*left, np.ones(count)]), np.column_stack([*right, offset])
    total = [_tile(jnp.asarray(a[i : i + 256]), b) for i in range(0, count, 256)]
    return np.concatenate(total) - np.log(draws) - shift
