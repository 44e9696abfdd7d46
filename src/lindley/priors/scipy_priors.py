"""SciPy's distributions as priors, in both its classic and its newer interface."""

from typing import Any

import numpy as np

from lindley.errors import InputError
from lindley.priors import marginals as m

_MOST_VALUES = 100_000
_TAIL = 1e-12  # what is left out at each end of a discrete prior


def from_scipy(given: Any) -> m.Marginal:
    name = getattr(getattr(given, "dist", given), "name", "")
    if isinstance(given, type) or getattr(given, "numargs", False):
        raise InputError("Give SciPy's distribution its arguments, as in stats.poisson(2).")
    if hasattr(given, "alpha") and hasattr(given, "cov"):
        return m.Dirichlet(given.alpha)
    if isinstance(getattr(given, "cov", None), np.ndarray):
        sds = np.sqrt(np.diag(given.cov))
        return m.MultiNormal(given.mean, sds, given.cov / np.outer(sds, sds))
    if not (quantile := getattr(given, "ppf", None) or getattr(given, "icdf", None)):
        raise InputError(
            f"SciPy's {type(given).__name__.removesuffix('_gen')} cannot be a prior as it is. "
            "Give it any arguments that it lacks, or pass a table of its draws to ly.Draws."
        )
    if np.ndim(quantile(0.5)):
        raise InputError(
            "This SciPy distribution has arrays for arguments. Give each parameter one of its own."
        )
    if hasattr(given, "pmf") and given.pmf(quantile(0.5)) > 0:
        return _discrete(given, *quantile(np.array([_TAIL, 1 - _TAIL])))
    if name == "norm" and given.std() > 0:
        return m.Gaussian(float(given.mean()), float(given.std()))
    return m.Uniform(*map(float, given.support())) if name == "uniform" else m.Quantiles(given)


def _discrete(given: Any, low: float, high: float) -> m.Discrete:
    listed = getattr(given, "dist", given)
    if hasattr(listed, "xk"):
        return m.Discrete(listed.xk + (given.support()[0] - listed.xk[0]), listed.pk)
    if not high - low < _MOST_VALUES:
        raise InputError(
            f"A discrete prior can have {_MOST_VALUES:,} values at most. Use a continuous one."
        )
    values = low + np.arange(round(high - low) + 1)
    # Half-way between values, the distribution function is safe from the rounding of a shift.
    whole = low.is_integer()
    weights = given.pmf(values) if whole else given.cdf(values + 0.5) - given.cdf(values - 0.5)
    return m.Discrete(list(values), weights)
