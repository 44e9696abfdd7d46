"""A covariance that hands out blocks, so that the whole matrix need not exist."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

EPS = float(np.finfo(float).eps)
RESOLUTION = 1e-12  # a smaller share of a site's variance is lost in rounding
NO_SITES = np.zeros(0, int)
CHUNK = 1_000_000  # entries of a block; this many stay in the processor's cache


@dataclass(frozen=True)
class Covariance:
    block: Callable[[np.ndarray, np.ndarray], np.ndarray]  # a new array: these rows and columns
    variances: np.ndarray  # (n,)
    negligible: np.ndarray  # (n,) a site with no more variance left than this is determined
    floor: float = 0.0  # no eigenvalue lies below it, once duplicates are removed

    @classmethod
    def of(cls, matrix: np.ndarray, negligible: np.ndarray, floor: float = 0.0) -> Covariance:
        def block(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            if len(columns) * 8 < len(matrix):
                return matrix[rows[:, None], columns]
            return matrix[rows].take(columns, 1)  # copying whole rows is quicker

        return cls(block, matrix.diagonal().copy(), negligible, floor)

    def __len__(self) -> int:
        return len(self.variances)

    def matrix(self) -> np.ndarray:
        return self.block(np.arange(len(self)), np.arange(len(self)))

    def stored(self) -> Covariance:
        """The same, with every entry computed once."""
        return Covariance.of(self.matrix(), self.negligible, self.floor)

    def factor(self, sites: np.ndarray) -> np.ndarray | None:
        """The lower Cholesky factor, or None if some of these sites determine another."""
        lower = cholesky(self.block(sites, sites))
        regular = lower is not None and (lower.diagonal() ** 2 > self.negligible[sites]).all()
        return lower if regular else None

    def log_det(self, sites: np.ndarray) -> float:
        lower = self.factor(sites)
        return -np.inf if lower is None else log_det(lower)

    def given(self, known: np.ndarray, sites: np.ndarray) -> Covariance:
        """The Schur complement C[A, A] - C[A, K] inv(C[K, K]) C[K, A], for sites A and known K."""
        loadings = whiten(np.linalg.cholesky(self.block(known, known)), self.block(known, sites))

        def block(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            entries = self.block(sites[rows], sites[columns])
            if len(known):
                entries -= loadings[:, rows].T @ loadings[:, columns]
            return entries

        variances = self.variances[sites] - sum_squares(loadings)
        return Covariance(block, variances, self.negligible[sites], self.floor)

    def scan(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """These rows of the matrix, as (columns, block), some columns at a time."""
        step = max(1, CHUNK // max(1, len(rows)))
        for start in range(0, len(self), step):
            columns = np.arange(start, min(start + step, len(self)))
            yield columns, self.block(rows, columns)


def pivoted_cholesky(
    covariance: Covariance,
    size: int,
    first: np.ndarray = NO_SITES,
    weights: np.ndarray | float = 1.0,
) -> np.ndarray:
    """The greedy subset: after `first`, always add the site with the most variance left.

    `weights` scale the variances. The result is short of `size` if the rank is lower, or if a
    site of `first` is determined by those before it.
    """
    every_site = np.arange(len(covariance))
    left = covariance.variances.copy()
    factor = np.empty((size, len(left)))
    chosen = np.empty(size, int)
    for k in range(size if len(left) else 0):
        useful = left > covariance.negligible
        chosen[k] = j = first[k] if k < len(first) else np.argmax(left * weights * useful)
        if not useful[j]:
            return chosen[:k]
        row = covariance.block(chosen[k : k + 1], every_site)[0]
        factor[k] = (row - factor[:k, j] @ factor[:k]) / np.sqrt(left[j])
        left -= factor[k] ** 2
        left[j] = 0
    return chosen[: len(left)]


def first_duplicates(rows: np.ndarray) -> np.ndarray:
    """For each row, the index of the first row that is identical to it."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(row.tobytes(), i) for i, row in enumerate(rows + 0.0)])


# LAPACK is called directly because SciPy's checks cost more than the work on small matrices.


def cholesky(matrix: np.ndarray) -> np.ndarray | None:
    lower, failed = lapack.dpotrf(matrix, lower=True)
    return None if failed else lower


def invert(lower: np.ndarray) -> np.ndarray:
    return lapack.dtrtri(lower, lower=True)[0]


def whiten(lower: np.ndarray, block: np.ndarray) -> np.ndarray:
    """The inverse of `lower` times `block`."""
    if not block.size:
        return block
    return blas.dtrsm(1.0, lower, block.T, side=1, lower=True, trans_a=True).T


def log_det(lower: np.ndarray) -> float:
    return 2 * float(np.log(lower.diagonal()).sum())


def sum_squares(block: np.ndarray) -> np.ndarray:
    """The sum of squares of each column."""
    return np.einsum("ij,ij->j", block, block)
