"""Randomised quantile residuals (Dunn and Smyth 1996)."""

import numpy as np
from scipy.special import ndtri

from lindley.models.families import Family


def quantile_residuals(family: Family, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Quantiles on the normal scale, spread over its own step for a count."""
    frozen = family.frozen()
    below, above = frozen.cdf(y - family.discrete), frozen.sf(y)
    if family.discrete:
        step, part = frozen.pmf(y), rng.random(below.shape)
        below, above = below + part * step, above + (1 - part) * step
    return np.clip(np.where(below < above, ndtri(below), -ndtri(above)), -40, 40)
