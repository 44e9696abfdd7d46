"""Correlation as a function of distance: the Matern family."""

import math
from functools import lru_cache
from numbers import Real

import numpy as np

from lindley.errors import InputError, suggest
from lindley.files.names import fold

# Each name's smoothness: they are all members, or the limit, of the Matern family.
_SMOOTHNESS = {
    "matern": 1.5,
    "exponential": 0.5,
    "squared-exponential": math.inf,
    "gaussian": math.inf,
    "rbf": math.inf,
}
_MAX_SMOOTHNESS = 20  # beyond this the Bessel function overflows, and the limit serves as well
_NEAR = 1e-12  # the least distance that the spline covers
_FAR = 200  # the cap keeps products of correlations clear of subnormal numbers, which are very slow
_STEP = 5e-4  # in the logarithm of distance: a spline this fine is as exact as the Bessel function


def kernel_name(given: str) -> str:
    spelt = fold(str(given)).replace("-", "").replace("\u00e9", "e")
    for name in _SMOOTHNESS:
        if name.replace("-", "") == spelt:
            return name
    raise InputError(f"Unknown kernel '{given}'. {suggest(str(given), _SMOOTHNESS)}")


def smoothness_of(name: str, given: float | None) -> float:
    if given is None:
        return _SMOOTHNESS[name]
    if name != "matern":
        raise InputError(f"The {name} kernel has no smoothness. Leave it out, or use matern.")
    if not (isinstance(given, Real) and 0.05 <= given <= _MAX_SMOOTHNESS):
        raise InputError(f"The smoothness must be from 0.05 to {_MAX_SMOOTHNESS}, not {given!r}.")
    return given


def correlation(nu: float, distance: np.ndarray) -> np.ndarray:
    """With smoothness nu, at distances in length scales."""
    if nu == math.inf:
        return np.exp(np.square(distance.clip(max=20)) / -2)
    r = (distance * math.sqrt(2 * nu)).clip(max=_FAR)
    if nu in (0.5, 1.5, 2.5):
        return np.exp(-r) * (1 if nu == 0.5 else 1 + r if nu == 1.5 else 1 + r * (1 + r / 3))
    return _interpolated_matern(nu, r)


def _matern(nu: float, r: np.ndarray) -> np.ndarray:
    """2^(1 - nu) / Gamma(nu) * r^nu * K_nu(r), where r = sqrt(2 nu) * distance."""
    from scipy.special import kv

    with np.errstate(all="ignore"):
        values = 2 ** (1 - nu) / math.gamma(nu) * r**nu * kv(nu, r)
    return np.fmin(values, 1)  # at no distance the product is 0 times infinity


@lru_cache(4)
def _cubics(nu: float) -> np.ndarray:
    """(4, pieces) coefficients of a spline in steps of log distance, highest power first."""
    from scipy.interpolate import CubicSpline

    steps = np.arange(math.log(_FAR / _NEAR) / _STEP + 2)
    return CubicSpline(steps, _matern(nu, _NEAR * np.exp(steps * _STEP))).c


def _interpolated_matern(nu: float, r: np.ndarray) -> np.ndarray:
    """Many times quicker than the Bessel function. Even steps spare the search for the piece."""
    position = np.log(r.clip(_NEAR) / _NEAR) / _STEP
    piece = position.astype(np.intp)
    position -= piece
    values = np.zeros_like(r)
    for coefficients in _cubics(nu):
        values *= position
        values += coefficients.take(piece)
    near = r < _NEAR
    values[near] = _matern(nu, r[near])
    return values
