"""The search for a good subset: tabu exchange, from changing starts or on changing shortlists."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.blas import dgemm

from lindley.control import Control
from lindley.search.tabu import tabu_exchange
from lindley.sites.covariance import (
    CHUNK,
    NO_SITES,
    Covariance,
    invert,
    log_det,
    pivoted_cholesky,
    sum_squares,
)

_MAX_DRIFT = 1e7  # rounding errors that updates may pile up before a fresh factorisation
_SHORTLIST = 2000  # sites whose whole covariance is quick to store and to scan
# Effort is counted in swaps scored, not in seconds, so that a seed fixes the answer.
_EFFORT = 6e8
_LARGE_EFFORT = 2.5e9
_STEP_COST = 15_000  # the interpreter's part of one step
_SCAN_COST = 6  # of one entry, when a shortlist is drawn up
_RESTART_NOISE = 0.5  # the sd of the log weights that randomise a greedy restart
_FRUITLESS = 30  # walks in a row without a better subset


class Subset:
    """Chosen sites, with what it takes to score every swap at once.

    Site j in slot i multiplies det C[S, S] by W[i, j]^2 + P[i, i] * r[j]. Here P = inv(C[S, S]) is
    the `precision`, W = P C[S, :] the kriging `weights`, and r the `residual` variance given S.
    """

    def __init__(self, covariance: Covariance, chosen: np.ndarray) -> None:
        self.covariance, self.chosen = covariance, chosen.copy()
        self.every_site = np.arange(len(covariance))
        self.steps = 0
        self._refresh()

    def _refresh(self) -> None:
        lower = self.covariance.factor(self.chosen)
        self.drift = 0.0
        if lower is None:  # rounding led the walk to a singular subset, which ends it
            self.value = -np.inf
            return
        self.value = log_det(lower)
        block = self.covariance.block(self.chosen, self.every_site)
        root = invert(lower)
        self.precision = root.T @ root
        self.weights, self.residual = _regress(root, block, self.covariance.variances)

    def gains(self) -> np.ndarray:
        self.steps += 1
        if self.value == -np.inf:
            return np.full((len(self.chosen), len(self.every_site)), -np.inf)
        ratios = _ratios(self.weights, self.precision.diagonal(), self.residual)
        # Single precision is enough to rank the swaps, and its logarithm is much quicker.
        with np.errstate(divide="ignore", over="ignore"):
            gains = ratios.astype(np.float32)
            np.log(gains, out=gains)
        gains[:, self.chosen] = -np.inf
        return gains

    def swap(self, i: int, j: int) -> None:
        """Two rank-one (Sherman-Morrison) updates: let go of slot i, then observe site j."""
        leaving, old = self.precision[i] / self.precision[i, i], self.weights[i].copy()
        variance = self.residual[j] + old[j] ** 2 / self.precision[i, i]
        ratio = variance * self.precision[i, i]
        condition = (self.precision.diagonal() * self.covariance.variances[self.chosen]).max()
        self.drift += condition / ratio + condition if ratio > 0 else np.inf
        self.chosen[i] = j
        if self.drift > _MAX_DRIFT or variance <= self.covariance.negligible[j]:
            return self._refresh()
        joining = self.weights[:, j] - leaving * old[j]
        joining[i] = 0
        row = self.covariance.block(self.chosen[i : i + 1], self.every_site)[0]
        against = row[self.chosen]
        against[i] = 0
        new = (row - against @ self.weights + (against @ leaving) * old) / variance
        joining[i] = -1
        self.residual += old**2 / self.precision[i, i] - variance * new**2
        pair = np.array([leaving, joining])
        self.precision += pair.T @ (pair * [[-self.precision[i, i]], [1 / variance]])
        dgemm(-1.0, np.array([old, new]).T, pair, 1.0, self.weights.T, overwrite_c=True)
        self.value += np.log(ratio)


def _regress(
    root: np.ndarray, block: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    loadings = root @ block
    return root.T @ loadings, variances - sum_squares(loadings)


def _ratios(weights: np.ndarray, precisions: np.ndarray, residual: np.ndarray) -> np.ndarray:
    ratios = np.square(weights)
    dgemm(1.0, residual.clip(0)[:, None], precisions[None], 1.0, ratios.T, overwrite_c=True)
    return ratios


def tabu_walks(
    covariance: Covariance, best: np.ndarray, rng: np.random.Generator, control: Control
) -> Iterator[np.ndarray]:
    """The best subset so far, after each walk."""
    n, size = len(covariance), len(best)
    large = n > size + _SHORTLIST
    budget = _LARGE_EFFORT if large else _EFFORT
    value, spent, fruitless = covariance.log_det(best), 0, 0
    pool, local, start = np.arange(n), covariance if large else covariance.stored(), best
    while spent < budget and fruitless < _FRUITLESS and not control.expired:
        control.report("Exchanging sites", max(spent / budget, fruitless / _FRUITLESS))
        if large:
            pool = _shortlist(covariance, best, rng, control)
            local, start = covariance.given(NO_SITES, pool).stored(), np.arange(size)
            spent += _SCAN_COST * (n * size + len(pool) ** 2)
        elif spent:
            kept = rng.permutation(best)[: rng.integers(size)]
            start = pivoted_cholesky(local, size, kept, rng.lognormal(0, _RESTART_NOISE, n))
        cost = size * len(pool) + _STEP_COST
        fruitless += 1
        if len(start) == size:
            state = Subset(local, start)
            found = pool[tabu_exchange(state, rng, control, max_swaps=int(budget // cost))[0]]
            spent += state.steps * cost
            if (exact := covariance.log_det(found)) > value + 1e-9:
                best, value, fruitless = found, exact, 0
        yield best


def _shortlist(
    covariance: Covariance, chosen: np.ndarray, rng: np.random.Generator, control: Control
) -> np.ndarray:
    """The chosen sites, then the best replacement for each, then others at random."""
    root = invert(np.linalg.cholesky(covariance.block(chosen, chosen)))
    precisions = sum_squares(root)
    replacements, slots = [], np.arange(len(chosen))
    # Each chunk of a shuffled list offers its own replacements, so they lie at varied distances.
    others = rng.permutation(np.delete(np.arange(len(covariance)), chosen))
    for sites in np.array_split(others, max(5, len(others) * len(chosen) // CHUNK)):
        block = covariance.block(chosen, sites)
        weights, residual = _regress(root, block, covariance.variances[sites])
        ratios = _ratios(weights, precisions, residual)
        top = ratios.argmax(1)
        replacements.append((sites[top], ratios[slots, top]))
        if control.expired:
            break
    sites, merits = map(np.array, zip(*replacements, strict=True))
    ranked = np.take_along_axis(sites, np.argsort(-merits, 0), 0).ravel()
    near = list(dict.fromkeys(ranked))[: min(5 * len(chosen), _SHORTLIST * 3 // 4)]
    return np.array([*chosen, *list(dict.fromkeys([*near, *others[:_SHORTLIST]]))[:_SHORTLIST]])
