"""Gradient ascent along the continuous factors: L-BFGS-B within bounds, or SLSQP within limits."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize import minimize

from lindley.control import Control
from lindley.criteria.objective import Objective
from lindley.errors import OutOfTime
from lindley.space.moves import Slide, slides_freely, sliding_blocks
from lindley.space.space import Space

_WORST_LEVEL = -1e6  # stands for a singular design, since a line search needs a number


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
    for moving in sliding_blocks(space, design) if space.slides and np.isfinite(value) else ():
        if control.expired:
            break
        slide, options = Slide(space, design, moving), {"maxiter": steps, "ftol": tolerance}
        method: dict[str, Any] = {"method": "SLSQP", "constraints": list(slide.constraints())}
        if slides_freely(space):  # this method's tolerance is relative
            relative = tolerance / max(1, len(design) * abs(value))
            method = {"method": "L-BFGS-B"}
            options |= {"ftol": relative, "gtol": 1e-9, "maxcor": 20}
        u, calls = _ascend(objective, slide, control, options=options, **method)
        moved, used = slide.admitted(u), used + calls + 1
        if (new := objective.value(moved)) > value:
            design, value = moved, new
    return design, value, used


def _ascend(
    objective: Objective, slide: Slide, control: Control, **method: Any
) -> tuple[np.ndarray, int]:
    """The last point reached, even if time ran out, and the gradients used."""
    path, calls = [np.zeros(len(slide.bounds))], 0
    runs = len(slide.design)  # each has a share of 1 / n in the value, and SciPy expects about 1

    def loss(u: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal calls
        if control.expired:  # a callback cannot stop SLSQP before SciPy 1.17
            raise control.out_of_time("the climb ended")
        calls += 1
        value, gradient = objective.value_and_gradient(slide.design_at(u))
        return -runs * max(value, _WORST_LEVEL), -runs * slide.gradient(gradient)

    def note(u: np.ndarray) -> None:
        path.append(u.copy())

    with suppress(OutOfTime):
        note(minimize(loss, path[0], jac=True, bounds=slide.bounds, callback=note, **method).x)
    return np.nan_to_num(path[-1]), calls
