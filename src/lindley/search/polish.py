"""Slide the runs uphill along their continuous factors."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize import minimize

from lindley.control import Control
from lindley.criteria.objective import Objective
from lindley.errors import OutOfTime
from lindley.space.allowed import local_scale, margin_slopes, project
from lindley.space.space import Space

_BLOCK = 120  # SLSQP is cubic in its variables, so a larger design moves a block at a time
_CLEARANCE = 1e-9  # SLSQP ends within this of its constraints, on either side


def polish(
    objective: Objective,
    space: Space,
    design: np.ndarray,
    control: Control,
    steps: int = 100,
    tolerance: float = 1e-6,
) -> tuple[np.ndarray, float, int]:
    """A design that is no worse and meets the same limits, its value, and the gradients used."""
    value, used = objective.value(design), 1
    if not space.continuous.any() or not np.isfinite(value):
        return design, value, used
    limited = bool(space.constraints or space.gaps.any() or (space.cost and space.budget))
    block = max(1, _BLOCK // space.continuous.sum()) if limited else len(design)
    order = np.argsort(design[:, space.gaps.argmax()], kind="stable")
    for start in range(0, len(design), block):
        if control.expired:
            break
        moving = order[start : start + block]
        moved, calls = _climb(objective, space, design, moving, control, steps, tolerance, limited)
        used += calls + 1
        if limited:
            moved = _retreat(space, design, project(space, moved))
        if (new := objective.value(moved)) > value:
            design, value = moved, new
    return design, value, used


def _climb(
    objective: Objective,
    space: Space,
    design: np.ndarray,
    moving: np.ndarray,
    control: Control,
    steps: int,
    tolerance: float,
    limited: bool,
) -> tuple[np.ndarray, int]:
    where = np.ix_(moving, np.flatnonzero(space.continuous))
    start, scale = design[where], local_scale(space, design)[where] / 4
    low, high = (bound[where] for bound in _room(space, design, moving))

    def placed(u: np.ndarray) -> np.ndarray:
        moved = design.copy()
        moved[where] = np.clip(start + scale * u.reshape(start.shape), low, high)
        return moved

    reached, calls = np.zeros(start.size), 0

    def note(u: np.ndarray) -> None:
        reached[:] = u

    def loss(u: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal calls
        if control.expired:
            raise control.out_of_time("the climb ended")
        calls += 1
        value, gradient = objective.value_and_gradient(placed(u))
        # Each run has a share of about 1 / n in the value; the optimisers expect unit curvature.
        return -len(design) * max(value, -1e6), -len(design) * (gradient[where] * scale).ravel()

    bounds = np.column_stack([((bound - start) / scale).ravel() for bound in (low, high)])
    options: dict[str, Any] = {
        "method": "L-BFGS-B",
        "options": {"ftol": 0, "gtol": 1e-9, "maxcor": 20},
    }
    if limited:
        limits = _limits(space, design, moving, placed, scale)
        options = {"method": "SLSQP", "constraints": limits, "options": {}}
    size = 1 if limited else max(1, len(design) * abs(objective.value(design)))
    options["options"] |= {"maxiter": steps, "ftol": tolerance / size}
    with suppress(OutOfTime):
        note(minimize(loss, reached.copy(), jac=True, bounds=bounds, callback=note, **options).x)
    return placed(np.nan_to_num(reached)), calls


def _room(space: Space, design: np.ndarray, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each run can go before a bound, or the gap to a run that is not moving."""
    low, high = (np.tile(bound, (len(design), 1)) for bound in (space.low, space.high))
    fixed = np.vstack([space.taken, np.delete(design, moving, axis=0)])
    for j in np.flatnonzero(space.gaps):
        walls = np.concatenate([[-np.inf], np.sort(fixed[:, j]), [np.inf]])
        after = np.searchsorted(walls, design[:, j])
        low[:, j] = np.maximum(low[:, j], walls[after - 1] + space.gaps[j])
        high[:, j] = np.minimum(high[:, j], walls[after] - space.gaps[j])
    return np.minimum(low, design), np.maximum(high, design)


def _limits(
    space: Space, design: np.ndarray, moving: np.ndarray, placed: Any, scale: np.ndarray
) -> list[dict[str, Any]]:
    """The gaps, constraints and budget, as SLSQP takes them."""
    free, width = np.flatnonzero(space.continuous), space.high - space.low
    identity = np.eye(len(moving))

    def limit(kind: str, of_runs: Any, mix: np.ndarray, offset: float) -> dict[str, Any]:
        """mix @ of_runs(runs) + offset, where `of_runs` gives (runs, outputs)."""

        def jacobian(u: np.ndarray) -> np.ndarray:
            slopes = margin_slopes(of_runs, placed(u)[moving], free, width)
            slopes = slopes * (scale / width[free])[:, None]
            return np.einsum("ai,iof->aoif", mix, slopes).reshape(-1, scale.size)

        shift = offset - _CLEARANCE * (kind == "ineq")
        return {
            "type": kind,
            "fun": lambda u: (mix @ of_runs(placed(u)[moving])).ravel() + shift,
            "jac": jacobian,
        }

    limits = []
    for j in np.flatnonzero(space.gaps):
        neighbours = np.diff(identity[np.argsort(design[moving, j])], axis=0)
        limits.append(limit("ineq", lambda x, j=j: x[:, [j]] / space.gaps[j], neighbours, -1))
    for constraint in space.constraints:
        slopes = margin_slopes(constraint.margins, constraint.box, free, width)
        movable = abs(slopes).max(axis=(0, 2)) > 0
        for kind, parts in {"eq": constraint.equalities, "ineq": ~constraint.equalities}.items():
            if (chosen := parts & movable).any():
                margins = lambda x, c=constraint, k=chosen: c.margins(x)[:, k]  # noqa: E731
                limits.append(limit(kind, margins, identity, 0))
    if (cost := space.cost) and (budget := space.budget):
        left = 1 - cost(np.delete(design, moving, axis=0)).sum() / budget
        spending = -np.ones((1, len(moving)))
        limits.append(
            limit("ineq", lambda x: np.nan_to_num(cost(x))[:, None] / budget, spending, left)
        )
    return limits


def _retreat(space: Space, design: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """Draw back towards the old design until every limit is met."""
    for _ in range(12):
        moved = np.where(space.allows(moved)[:, None], moved, project(space, (moved + design) / 2))
    for fraction in (1, 1 - 1e-6, 0.999, 0.9, 0.5):
        trial = moved if fraction == 1 else design + fraction * (moved - design)
        trial = np.where(space.allows(trial)[:, None], trial, design)
        if space.clash(trial) is None:
            return trial
    return design
