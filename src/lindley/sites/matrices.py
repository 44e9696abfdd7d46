"""Sites from a covariance matrix."""

from collections.abc import Sequence

import numpy as np

from lindley.errors import InputError
from lindley.files.arrays import counts_rows, holds_labels, is_text, is_whole, load_block, row_names
from lindley.files.names import fold
from lindley.files.sheets import Sheet, Source
from lindley.sites.covariance import RESOLUTION, Covariance, cholesky, first_duplicates
from lindley.sites.network import Name, Network

MAX_SITES = 10_000
_ROUNDING = 1e-5  # what saving with six digits can do to a correlation, or to an eigenvalue


def read_covariance(source: Source) -> Network:
    label, matrix, names = _read(source)
    matrix, resolution, floor = _checked(label, matrix, names)
    covariance = Covariance.of(matrix, resolution * matrix.diagonal(), floor)
    return Network(covariance, names, first_duplicates(matrix))


def _has_header(sheet: Sheet) -> bool:
    """The shape tells whether numbers along the top are names."""
    top, rows = sheet.header, len(sheet.rows)
    corner = is_text(top[0]) and (rows == len(top) or not holds_labels(sheet.columns[0][1:]))
    numbered = rows == len(top) + 1 and is_whole(top)
    return not top[0].strip() or corner or numbered or holds_labels(top[1:])


def _read(source: Source) -> tuple[str, np.ndarray, Sequence[Name]]:
    sheet = load_block(source, _has_header)
    n, first = len(sheet.rows), sheet.columns[0]
    side = holds_labels(first) or (
        len(sheet.columns) == n + 1 and (is_whole(first) or sheet.texts(0) == sheet.header[1:])
    )
    if len(sheet.columns) - side != n:
        raise InputError(
            f"{sheet.label} has {n:,} rows and {len(sheet.columns) - side:,} columns of numbers, "
            "but a covariance matrix is square. Give coordinates as sites, and measurements as "
            "readings."
        )
    if n > MAX_SITES:
        raise InputError(
            f"{sheet.label} has {n:,} sites, over the limit of {MAX_SITES:,} for a matrix. "
            "Give coordinates and a kernel instead."
        )
    matrix = np.array([sheet.numbers(j) for j in range(side, n + side)]).T
    across = [name.strip() for name in sheet.header[side:]]
    down = row_names(sheet, 0) if side else []
    if any(across) and not all(across):
        raise InputError(
            f"{sheet.label}: column {across.index('') + side + 1} has no name. Add it."
        )
    if down and all(across) and across != down and not counts_rows(first):
        rows = {fold(name): i for i, name in enumerate(down)}
        if len(rows) == n and set(rows) == set(map(fold, across)):
            matrix = matrix[[rows[fold(name)] for name in across]]
    names = across if all(across) else down
    return sheet.label, matrix, range(n) if names in ([], list(map(str, range(n)))) else names


def _checked(
    label: str, matrix: np.ndarray, names: Sequence[Name]
) -> tuple[np.ndarray, float, float]:
    """The symmetric matrix, the share of a variance that rounding hides, and its eigenvalue floor.

    The checks are made on correlations, so that the sites' units do not matter.
    """
    variances = matrix.diagonal()
    if variances[i := int(variances.argmin())] < 0:
        raise InputError(
            f"{label} is not positive semi-definite: site '{names[i]}' has the variance "
            f"{variances[i]:g}. Correct that entry of the diagonal."
        )
    if not matrix.any():
        raise InputError(f"{label} holds only zeros. Give a covariance in which some site varies.")
    if not variances.any():
        raise InputError(
            f"{label} is not positive semi-definite: its diagonal is zero, as if it held "
            "distances. Give covariances, or give coordinates and a kernel."
        )
    if ((variances > 1e100) | ((variances < 1e-100) & (variances > 0))).any():
        raise InputError(f"{label} has variances outside 1e-100 to 1e100. Change the units.")
    sds = np.sqrt(np.where(variances > 0, variances, 1e-12 * variances.max()))
    with np.errstate(over="ignore"):
        correlation = (matrix / sds / sds[:, None]).clip(-1e100, 1e100)
    i, j = divmod(int(np.abs(correlation - correlation.T).argmax()), len(matrix))
    if abs(correlation[i, j] - correlation[j, i]) > _ROUNDING:
        raise InputError(
            f"{label} is not symmetric: it has {matrix[i, j]:.10g} for sites '{names[i]}' and "
            f"'{names[j]}', but {matrix[j, i]:.10g} the other way round. Make the two equal."
        )
    matrix, correlation = (matrix + matrix.T) / 2, (correlation + correlation.T) / 2
    np.fill_diagonal(correlation, correlation.diagonal() + RESOLUTION)
    if cholesky(correlation) is not None:
        return matrix, RESOLUTION, 0.0
    i, j = divmod(int(np.abs(correlation).argmax()), len(matrix))
    if abs(correlation[i, j]) > 1 + _ROUNDING:
        raise InputError(
            f"{label} is not positive semi-definite: the covariance {matrix[i, j]:g} of sites "
            f"'{names[i]}' and '{names[j]}' is a correlation beyond 1. Correct that entry."
        )
    deficit = RESOLUTION - np.linalg.eigvalsh(correlation)[0]
    if deficit > _ROUNDING:
        raise InputError(
            f"{label} is not positive semi-definite: its correlations have the eigenvalue "
            f"{-deficit:.3g}. If it was rounded, save it with more digits. If it was estimated "
            "pair by pair from data with gaps, give those data as readings instead."
        )
    # A singular matrix, rounded: as much rounding as went below zero may hide above it.
    return matrix, max(RESOLUTION, 100 * deficit), -deficit * variances.max()
