"""The Fisher information of each run, as rows r with information sum(r r')."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from lindley.effort.costs import affordable
from lindley.effort.search import BLOCK
from lindley.errors import InputError
from lindley.estimators.units import root_of
from lindley.factors import describe
from lindley.models.linearised import total_information
from lindley.models.model import Model
from lindley.models.population import Population
from lindley.numerics.arrays import Array, compiled, in_tiles, padded
from lindley.numerics.programs import dependence
from lindley.priors.marginals import Guess
from lindley.priors.prior import Prior

Rows = Callable[[Model, Array, Array], Array]
# Where a model has no derivative at zero, as with log(dose), its limit is taken here instead.
NEAR_ZERO = 1e-30


class NoDerivative(InputError):
    """Only the criteria that need Fisher information let this reach the user."""


def information_rows(model: Model, theta: Array, runs: Array) -> Array:
    """(draws, runs, rows, p). Traceable."""
    data, slopes = model.slopes(theta, runs)
    rows = data.information_root(slopes, model.varies)
    rows = rows or [jnp.zeros((theta.shape[1], len(theta), len(runs)))]
    return jnp.stack(rows).transpose(2, 3, 0, 1)


def prediction_rows(model: Model, theta: Array, runs: Array) -> Array:
    """The derivatives of each response's prediction, (draws, runs, responses, p). Traceable."""
    data, slopes = model.slopes(theta, runs)

    def along(slope: Array) -> Array:
        return jax.jvp(lambda d: jnp.stack([f.prediction() for f in d]), (data,), (slope,))[1]

    return jax.vmap(along)(slopes).transpose(2, 3, 1, 0)


@lru_cache(maxsize=64)
def is_constant(model: Model) -> bool:
    """Whether the information is the same for all values of the parameters."""
    return model.traceable and not dependence(
        lambda *at: information_rows(model, *at), model.example, 0
    )


def _traced(kind: Rows, model: Model, table: object, theta: Array, runs: Array) -> Array:
    return kind(model if table is None else model.reading(table), theta, runs)


def _compiled(kind: Rows, model: Model, theta: np.ndarray, runs: np.ndarray) -> Array:
    # Only a black box needs a table here: that of an ODE would interpolate.
    table = None if model.differentiable else model.tabulate(theta, runs, True)
    return compiled(_traced, len(theta), 0)(kind, model, table, theta, runs)


def _tile(model: Model, theta: np.ndarray) -> tuple[int, int]:
    """(draws, runs). One draw of a cheap model can take many runs, for few calls."""
    if len(theta) > 1:
        return 64, 32
    return 1, min(2**14 // theta.shape[1], 1024) if model.cost < 1e-6 else 32


def rows_by_chunk(
    model: Model, theta: np.ndarray, runs: np.ndarray, kind: Rows = information_rows
) -> Iterator[tuple[slice, np.ndarray]]:
    """Checked rows in NumPy, for a few runs at a time. Tiles of one shape compile once."""
    tall, wide = _tile(model, theta)

    def rows_at(some: np.ndarray) -> np.ndarray:
        return in_tiles(partial(_compiled, kind, model), theta, some, (tall, wide))

    for start in range(0, len(runs), wide):
        some = runs[start : start + wide]
        if not np.isfinite(rows := rows_at(some)).all():
            model(theta, some)
            rows = np.where(np.isfinite(rows), rows, rows_at(np.where(some == 0, NEAR_ZERO, some)))
            for i, j, *_ in np.argwhere(~np.isfinite(rows))[:1]:
                raise NoDerivative(
                    f"The model has no derivative {model.place(theta[i], some[j])}, so no Fisher "
                    "information. Narrow the factor's range or the prior."
                )
        yield slice(start, start + len(some)), rows


def needs_limit(model: Model, theta: np.ndarray, runs: np.ndarray) -> bool:
    """Whether a factor at zero must be moved to NEAR_ZERO."""
    at_zero = runs[(runs == 0).any(axis=1)]
    if not len(at_zero):
        return False
    tall, wide = _tile(model, theta)
    rows = _compiled(
        information_rows, model, padded(theta[:tall], tall), padded(at_zero[:wide], wide)
    )
    return not np.isfinite(rows).all()


def jumps(model: Model, prior: Prior, runs: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Which parameters move the responses, though the information R'R is zero at every draw."""
    found, runs = np.array(~upper.any(axis=(0, 1))), np.unique(runs, axis=0)
    count = affordable(BLOCK / 2, model.cost, 4, 64)
    points = np.random.default_rng(0).random((2, count, len(found)))
    first, second = prior.values(prior.latent(points))
    second = second + prior.are(Guess) * (points[1] - 0.5) * abs(first)
    for j in np.flatnonzero(found):
        moved = np.where(np.arange(len(found)) == j, second, first)
        fields = (jax.tree.leaves(model.attempt(theta, runs)) for theta in (first, moved))
        found[j] = any((abs(a - b) > 1e-9 * abs(a + b)).any() for a, b in zip(*fields, strict=True))
    return found


def joined(*roots: np.ndarray) -> Array:
    """The triangular root of the sum of the matrices R'R, for each draw."""
    return np.linalg.qr(np.concatenate(roots, axis=1), mode="r")


def root(
    model: Model,
    theta: np.ndarray,
    runs: np.ndarray,
    weights: np.ndarray | float = 1.0,
    kind: Rows = information_rows,
) -> np.ndarray:
    """R (draws, p, p) with information R'R. Forming R'R itself would square its condition."""
    if isinstance(model, Population):
        return _root_of_units(model, theta, runs, weights)
    runs, group = np.unique(runs, axis=0, return_inverse=True)
    roots = np.sqrt(np.bincount(group.ravel(), np.broadcast_to(weights, group.size)))
    draws, size = theta.shape
    upper = np.zeros((draws, size, size))
    for part, rows in rows_by_chunk(model, theta, runs, kind):
        scaled = (rows * roots[part, None, None]).reshape(draws, -1, size)
        upper = joined(scaled, upper)
    return upper


def _root_of_units(
    model: Population, theta: np.ndarray, runs: np.ndarray, weights: Array
) -> np.ndarray:
    """Exact if the data are jointly normal, and otherwise to first order."""
    total = total_information(model, theta, model.plans(runs, weights))
    for i in np.flatnonzero(~np.isfinite(total).all(axis=(1, 2)))[:1]:
        model(theta, runs[:1024])
        at = describe(dict(zip(model.unknown, theta[i], strict=True)))
        raise NoDerivative(
            f"The model has no derivative with {at}, so no Fisher information. "
            "Narrow a factor's range or the prior."
        )
    return root_of(total)


@dataclass(frozen=True)
class Directions:
    """The information at each draw, split into what is learned and what is not."""

    basis: np.ndarray  # (draws, p, p): whitens the information; zero columns where it has no rank
    blind: np.ndarray  # (draws, p, p): its columns span the directions without information
    scale: np.ndarray  # (draws, p): the size of each parameter's own information
    log_det: np.ndarray  # (draws,)
    rank: np.ndarray  # (draws,)

    @classmethod
    def of(cls, upper: np.ndarray, precision: float) -> "Directions":
        """Each parameter is scaled by its own information first, so units cannot matter."""
        largest = abs(upper).max(axis=1)
        scale = np.where(largest > 1e-150, np.linalg.norm(upper, axis=1), 1.0)
        _, sizes, turns = np.linalg.svd(upper / scale[:, None])
        seen = sizes > precision
        inverse = np.where(seen, 1 / np.maximum(sizes, precision), 0)
        return cls(
            basis=turns.mT * inverse[:, None] / scale[..., None],
            blind=turns.mT * ~seen[:, None],
            scale=scale,
            log_det=2 * np.log(np.maximum(sizes, 1e-16) * scale).sum(axis=1),
            rank=seen.sum(axis=1),
        )

    def hides(self, slopes: np.ndarray) -> np.ndarray:
        """(draws, r): whether each function, with slopes (draws, r, p), cannot be estimated."""
        scaled = slopes / self.scale[:, None]
        scaled = scaled / np.maximum(abs(scaled).max(axis=2, keepdims=True), 1e-300)
        return np.linalg.norm(scaled @ self.blind, axis=2) > 1e-5
