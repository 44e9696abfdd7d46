"""All swaps between a design and a list of candidates at once, for the tabu search."""

import numpy as np

from lindley.criteria.fisher.kernel import Information
from lindley.criteria.fisher.measures import Determinant, Variance
from lindley.criteria.objective import Kernel


def can_swap(kernel: Kernel, run: np.ndarray) -> bool:
    """The closed forms need one draw, one row of information for a run, and D or a variance."""
    if not isinstance(kernel, Information) or len(kernel.theta) > 1:
        return False
    whole = isinstance(kernel.measure, Determinant) and kernel.focus is None
    return (whole or isinstance(kernel.measure, Variance)) and kernel.rows(run[None]).shape[2] == 1


class Swaps:
    """An `Exchangeable`. Candidate j may be chosen `room[j]` times."""

    def __init__(
        self, kernel: Information, rows: np.ndarray, chosen: np.ndarray, room: np.ndarray
    ) -> None:
        self.rows, self.chosen, self.room = rows, chosen.copy(), room
        self.columns = np.ascontiguousarray(rows.T, np.float32)
        # A firmer ridge than the kernel's lets single precision climb out of a singular start.
        self.base = np.asarray(kernel.base)[0] + 1e-4 * np.eye(rows.shape[1])
        self.focus = None if kernel.focus is None else np.asarray(kernel.focus)[0]
        self._update()

    def _update(self) -> None:
        used = self.rows[self.chosen]
        lower = np.linalg.cholesky(self.base + used.T @ used)
        self.whiten = np.linalg.inv(lower)
        if self.focus is None:
            self.value = 2 * np.log(lower.diagonal()).sum()
        else:
            self.reach = self.focus @ self.whiten.T
            self.value = -np.log((self.reach**2).sum())

    def _products(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Inner products: chosen with itself (s, 1), candidate with itself (n,), and across."""
        own = np.einsum("pj,pj->j", columns, columns)
        return own[self.chosen, None], own, columns[:, self.chosen].T @ columns

    def gains(self) -> np.ndarray:
        white = self.whiten.astype(np.float32) @ self.columns
        out, into, across = self._products(white)
        ratio = across**2 + (1 - out) * (1 + into)  # of the determinants
        if self.focus is not None:
            reach = (self.reach / np.linalg.norm(self.reach)).astype(np.float32)
            a, b, ab = self._products(reach @ white)
            saved = ((1 - out) * b + 2 * across * ab - (1 + into) * a) / ratio
            ratio = np.where((ratio > 1e-4) & (saved < 1), 1 / (1 - saved), 0)
        gains = np.log(np.maximum(ratio, 0, out=ratio), out=ratio)
        if np.isfinite(self.room[0]):
            gains[:, np.bincount(self.chosen, minlength=len(self.room)) >= self.room] = -np.inf
        return gains

    def swap(self, i: int, j: int) -> None:
        self.chosen[i] = j
        self._update()
