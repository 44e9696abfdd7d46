"""Convex relaxations of the subset problem.

Each replaces the subset by responsibilities x in [0, 1]^n that sum to s. At any x it gives a dual
feasible point: a plane above log det C[S, S] for every S. The plane is lowest at the relaxation's
optimum, but is valid everywhere, so a solver may stop whenever it likes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, eigh

from lindley.sites.covariance import EPS, Covariance, cholesky, invert, log_det, sum_squares


class Plane(NamedTuple):
    """For every subset S of the size in question: log det <= offset + scores[S].sum()."""

    offset: float
    scores: np.ndarray
    scales: np.ndarray | None = None  # (2, n), which linx wants back with the next x

    def bound(self, size: int) -> float:
        return self.offset + float(np.partition(self.scores, -size)[-size:].sum())

    def blended(self, other: "Plane", share: float) -> "Plane":
        offset = share * self.offset + (1 - share) * other.offset
        return Plane(offset, share * self.scores + (1 - share) * other.scores)


# From responsibilities and the last plane's scales to a plane, or None where rounding defeats it.
Oracle = Callable[[np.ndarray, np.ndarray | None], Plane | None]

_MAX_ROUNDING = 1e-3  # in log det C; beyond this the inverse of C is not worth a bound


def hadamard(variances: np.ndarray) -> Plane:
    """Hadamard's inequality: det C[S, S] <= the product of C[j, j] over S."""
    return Plane(0.0, np.log(variances))


def linx(matrix: np.ndarray, size: int) -> Oracle:
    """The linx bound (Anstreicher 2020): max over x of log det(C diag(x) C + diag(1 - x)) / 2.

    Here each site has a scale of its own for being in, and for being out.
    det C[S, S] is the determinant of the matrix whose column j is C's if j is in S, and the
    identity's if not. Multiply that by any triangular T and apply Hadamard's inequality to the
    columns: the plane follows. The best T whitens C diag(x / inside) C + diag((1 - x) / outside),
    where the scales are the squared lengths of those columns, so each call refines them.
    """
    n, variances = len(matrix), matrix.diagonal()
    sds = np.sqrt(variances)
    correlation = np.asfortranarray(matrix / sds / sds[:, None])
    # The scales are handed on in the covariance's units, which conditioning changes less.
    units = np.array([variances, 1 / variances])
    first = (np.sort(variances)[-size] / variances) ** [[1], [-1]]

    def plane(x: np.ndarray, scales: np.ndarray | None) -> Plane | None:
        inside, outside = first if scales is None else scales / units
        gram = blas.dsyrk(1.0, correlation * np.sqrt(x / inside), lower=True)
        np.fill_diagonal(gram, gram.diagonal() * (1 + n * EPS) + (1 - x) / outside)
        if (lower := cholesky(gram)) is None:
            return None
        root = invert(lower)
        outside = sum_squares(root)
        rounding = n * EPS * np.sqrt(outside.sum())
        inside = (
            np.sqrt(sum_squares(blas.dtrmm(1.0, root, correlation, lower=True))) + rounding
        ) ** 2
        offset = (log_det(lower) + np.log(outside).sum()) / 2
        scores = np.log(inside / outside) / 2 + np.log(variances)
        return Plane(offset, scores, units * [inside, outside])

    return plane


class FactorisationDual(NamedTuple):
    """Site j scores slope * C[j, j] - |directions @ C[:, j]|^2, even if outside the matrix."""

    offset: float
    slope: float
    directions: np.ndarray  # (k, n)

    def scores(self, block: np.ndarray, variances: np.ndarray) -> np.ndarray:
        return self.slope * variances - sum_squares(self.directions @ block)


def factorisation_dual(
    shifted: np.ndarray, shift: float, size: int, x: np.ndarray
) -> FactorisationDual:
    """The factorisation bound (Chen, Fampa and Lee 2023), augmented by a shift (Li 2024).

    Let C = F F' + `shift` I, where F F' is `shifted`.
    A subset's log det is the sum of log(shift + eigenvalue) over the top eigenvalues of
    F' diag(x) F. Each logarithm lies below its tangent, and if the slopes rise as the eigenvalues
    fall, von Neumann's trace inequality makes the sum of the tangents linear in x.
    """
    n, roots = len(x), np.sqrt(x)
    weighted = shifted * roots * roots[:, None]
    total = weighted.trace()
    if n > 200 and n > 5 * size:  # where a partial decomposition is the quicker
        values, vectors = eigh(weighted, subset_by_index=(n - size, n - 1), check_finite=False)
    else:
        values, vectors = np.linalg.eigh(weighted)
    values, vectors = values[::-1][:size], vectors[:, ::-1]
    rounding = n * EPS * (total + abs(shift))
    # The k leading eigenvalues keep their own tangents; the others share the rest of the trace.
    shares = (total - values.cumsum() + values) / np.arange(size, 0, -1)
    level = max(shares.min(), 10 * rounding + max(0, -2 * shift))
    k = np.count_nonzero(values > level)
    slopes = 1 / (np.maximum(values, level) + shift)
    slope = 1 / (level + shift)
    offset = (slopes * shift - 1 - np.log(slopes)).sum() + size * slope * rounding
    directions = vectors[:, :k].T * roots * np.sqrt((slope - slopes[:k]) / values[:k])[:, None]
    return FactorisationDual(offset, slope, directions)


def factorisation(matrix: np.ndarray, size: int, shift: float | None = None) -> Oracle:
    """It is tightest when the shift is the least eigenvalue, which is the default."""
    if shift is None:
        shift = np.linalg.eigvalsh(matrix)[0] - len(matrix) * EPS * matrix.trace()
    shifted = matrix - shift * np.eye(len(matrix))

    def plane(x: np.ndarray, _: object) -> Plane:
        dual = factorisation_dual(shifted, shift, size, x)
        return Plane(dual.offset, dual.scores(shifted, shifted.diagonal()))

    return plane


def extended_factorisation(
    covariance: Covariance, size: int, pool: np.ndarray, x: np.ndarray
) -> Plane:
    """The factorisation plane over all sites, from responsibilities in a pool of them."""
    shift = covariance.floor
    dual = factorisation_dual(
        covariance.block(pool, pool) - shift * np.eye(len(pool)), shift, size, x
    )
    scores = []
    for columns, block in covariance.scan(pool):
        (inside,) = np.nonzero((pool >= columns[0]) & (pool <= columns[-1]))
        block[inside, pool[inside] - columns[0]] -= shift
        scores.append(dual.scores(block, covariance.variances[columns] - shift))
    return Plane(dual.offset, np.concatenate(scores))


def complement(matrix: np.ndarray, size: int) -> Oracle | None:
    """Factorisation for the sites left out: det C[S, S] = det C * det inv(C)[not S, not S]."""
    if (lower := cholesky(matrix)) is None:
        return None
    root = invert(lower)
    inverse = root.T @ root
    rounding = len(matrix) * EPS * (inverse.diagonal() @ matrix.diagonal())
    if not rounding < _MAX_ROUNDING:
        return None
    inner, constant = factorisation(inverse, len(matrix) - size), log_det(lower) + rounding

    def plane(x: np.ndarray, _: object) -> Plane | None:
        out = inner(1 - x, None)
        return out and Plane(constant + out.offset + out.scores.sum(), -out.scores)

    return plane


class Relaxation(NamedTuple):
    name: str
    oracle: Callable[[np.ndarray, int], Oracle | None]  # from the matrix and the size
    references: tuple[str, ...]


_LINX = (
    "Anstreicher (2020). Efficient solution of maximum-entropy sampling problems. "
    "Operations Research 68.",
)
_FACTORISED = (
    "Chen, Fampa and Lee (2023). On computing with some convex relaxations for the "
    "maximum-entropy sampling problem. INFORMS Journal on Computing 35.",
    "Li (2024). The augmented factorization bound for maximum-entropy sampling. arXiv.",
)
# As a rule they are tightest for small, middling and large subsets, in that order.
RELAXATIONS = FACTORISATION, LINX, COMPLEMENT = (
    Relaxation("factorisation", factorisation, _FACTORISED),
    Relaxation("linx", linx, _LINX),
    Relaxation("factorisation of the complement", complement, _FACTORISED),
)
