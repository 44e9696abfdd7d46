"""The effect of exchanging one run, in closed form (Fedorov 1972).

With information M, write d(u, v) = u' M^-1 v. Putting a run with row v in place of one with row u
multiplies det M by

    r = (1 + d(v, v)) (1 - d(u, u)) + d(u, v)^2.

With f(u, v) = u' M^-1 K' K M^-1 v, by the Woodbury identity it lowers tr(K M^-1 K') by

    ((1 - d(u, u)) f(v, v) + 2 d(u, v) f(u, v) - (1 + d(v, v)) f(u, u)) / r.
"""

import numpy as np

_RIDGE = 1e-4  # of a typical run's information: lets single precision leave a singular start
_SINGULAR = 1e-4  # a smaller r leaves the variance to rounding


class Fedorov:
    """For log det M or, with a `focus` K, minus the log of tr(K M^-1 K')."""

    def __init__(self, base: np.ndarray, focus: np.ndarray | None, rows: np.ndarray) -> None:
        lower = np.linalg.cholesky(base + _RIDGE * np.eye(len(base)) + rows.T @ rows)
        whiten = np.linalg.inv(lower)
        self.value, self.focus = 2 * np.log(lower.diagonal()).sum(), None
        if focus is not None:
            focus = focus @ whiten.T
            self.value = -np.log((focus**2).sum())
            self.focus = (focus / np.linalg.norm(focus)).astype(np.float32)
        # Single precision is enough to rank exchanges.
        self.whiten = whiten.astype(np.float32)
        self.used = self.whiten @ rows.T.astype(np.float32)

    def gains(self, offered: np.ndarray) -> np.ndarray:
        offered = _times(self.whiten, offered)
        d_uu, d_vv, d_uv = _products(self.used, offered)
        ratio = d_uv**2 + (1 - d_uu) * (1 + d_vv)
        if self.focus is not None:
            f_uu, f_vv, f_uv = _products(self.focus @ self.used, _times(self.focus, offered))
            saved = ((1 - d_uu) * f_vv + 2 * d_uv * f_uv - (1 + d_vv) * f_uu) / ratio
            ratio = np.where((ratio > _SINGULAR) & (saved < 1), 1 / (1 - saved), 0)
        return np.log(np.maximum(ratio, 0, out=ratio), out=ratio)


def _times(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return (matrix @ columns.reshape(len(columns), -1)).reshape(-1, *columns.shape[1:])


def _products(u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """u'u, v'v and u'v, each broadcast to (runs, options)."""
    across = u.T @ v if v.ndim == 2 else np.einsum("pi,pij->ij", u, v)
    return np.einsum("pi,pi->i", u, u)[:, None], np.einsum("p...,p...->...", v, v), across
