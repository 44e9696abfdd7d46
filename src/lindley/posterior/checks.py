"""Whether the data contradict the model.

If the model is right, the residuals and the prior's coordinates at one posterior draw are exactly
independent standard normals (Johnson 2007). Each test takes its median p-value over several draws.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtr, chdtrc, ndtr

from lindley.factors import decode, describe, names_of
from lindley.posterior.effects import population_residuals
from lindley.posterior.residuals import quantile_residuals
from lindley.priors.marginals import Discrete
from lindley.study.history import History

LEVEL = 0.002  # shared among all the tests
Test = tuple[np.ndarray, str]  # a p-value for each draw, and what a small one means


def contradictions(history: History, z: np.ndarray, rng: np.random.Generator) -> list[str]:
    """What is amiss, in words. z holds a few posterior draws, in the coordinates of the prior."""
    study, seen = history.origin, ~np.isnan(history.values).all(axis=1)
    model, prior, runs = study.likelihood, study.prior, history.runs[seen]
    if not len(runs):
        return []
    theta = prior.values(z)
    groups = [
        [
            (
                2 * ndtr(-abs(z[:, j])) * len(prior.names),
                f"The data put {name} in the far "
                f"{'upper' if np.median(z[:, j]) > 0 else 'lower'} tail of its prior, which still "
                "holds it back. Check the units, or widen that prior.",
            )
        ]
        for j, name in enumerate(prior.names)
        if not prior.are(Discrete)[j]
    ]
    count = 1 + 4 * len(model.responses)
    each = _residuals(history, seen, theta, rng)
    for name, residuals, y in zip(model.responses, each, history.values[seen].T, strict=True):
        if (there := ~np.isnan(y)).any():
            groups.append(list(_tests(history, name, runs[there], y[there], residuals)))
    # The first test that fails is the most specific account of a response's misfit.
    failed = ([text for p, text in tests if np.median(p) < LEVEL / count] for tests in groups)
    return [texts[0] for texts in failed if texts]


def _residuals(
    history: History, seen: np.ndarray, theta: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """For each response, (draws, the rows that have it)."""
    model, values = history.origin.likelihood, history.values[seen]
    theres = ~np.isnan(values.T)
    if history.origin.population:
        every = population_residuals(model, history.table[seen], values, theta, rng)
        yield from (every[:, there, k] for k, there in enumerate(theres))
        return
    distinct, index = np.unique(history.runs[seen], axis=0, return_inverse=True)
    for family, y, there in zip(model.compute(theta, distinct), values.T, theres, strict=True):
        yield quantile_residuals(family[:, index.ravel()[there]], y[there], rng)


def _tests(
    history: History, name: str, runs: np.ndarray, y: np.ndarray, residuals: np.ndarray
) -> Iterator[Test]:
    factors, count = history.origin.factors, len(y)
    sizes, squares = abs(residuals), (residuals**2).sum(axis=1)
    worst = np.median(sizes, axis=0).argmax()
    outlier = (
        2 * count * ndtr(-sizes[:, worst]),
        f"{name} = {y[worst]:g} at {describe(decode(factors, runs[worst]))} is far from "
        "what the fitted model gives there. Check that row, or allow for outliers with student_t.",
    )
    if alone := np.median(sizes[:, worst] ** 2 / squares) > 0.5 or np.median(sizes) < 1:
        yield outlier
    for (factor, kind), column in zip(factors.items(), runs.T, strict=True):
        if (basis := _patterns(column, bool(names_of(kind)))).size:
            pattern = ((residuals @ basis) ** 2).sum(axis=1)
            rest = np.maximum((squares - pattern) / max(count - basis.shape[1], 1), 1)
            yield (
                chdtrc(basis.shape[1], pattern / rest) * len(factors),
                f"The fitted model misses {name} in a pattern along {factor}. Change the formula, "
                "or widen the priors.",
            )
    scatter = np.sqrt(np.median(squares) / count)
    yield (
        chdtrc(count, squares),
        f"{name} lies {'over ' * bool(sizes.max() >= 40)}{scatter:.3g} times as far from the "
        "fitted model as its noise allows. Check the units and the formula, or make the noise "
        "unknown.",
    )
    yield (
        chdtr(count, squares),
        f"{name} scatters only {scatter:.2g} times as much as its noise should, so the posterior "
        "is too wide. Lower the noise, or make it unknown.",
    )
    if not alone:
        yield outlier


def _patterns(column: np.ndarray, named: bool) -> np.ndarray:
    """Orthonormal columns for a mean that varies freely with a name, or smoothly with a number."""
    levels, index = np.unique(column, return_inverse=True)
    if named or len(levels) <= 8:
        groups = index[:, None] == np.arange(min(len(levels), 50) * (len(levels) > 1))
        return groups / np.sqrt(groups.sum(axis=0))
    return np.linalg.qr(np.cos(np.pi * np.outer((index + 0.5) / len(levels), np.arange(8))))[0]
