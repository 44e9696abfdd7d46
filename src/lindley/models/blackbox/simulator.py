"""A function of plain numbers as the model."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from scipy.special import ndtr

from lindley.effort.models import simulator_cost
from lindley.errors import InputError
from lindley.formulas.functions import asked_for, by_name
from lindley.models.blackbox.black_box import SHORTEST_STEP, BlackBox, Differences
from lindley.models.blackbox.calls import Caller, Calls
from lindley.models.explicit import FunctionModel
from lindley.models.model import Model
from lindley.priors.marginals import Discrete
from lindley.priors.prior import Prior
from lindley.space.allowed import pool_of_runs
from lindley.space.space import Space

REACH = 4.2  # standard deviations of the prior, within which the function must work
_ORDER, _SPACING = 6, 0.004  # of the differences that show rounding, in the prior's spreads
_LONGEST_STEP = 0.03  # likewise; beyond it, curvature spoils a forward difference


def function_model(
    space: Space,
    prior: Prior,
    known: Mapping[str, float],
    function: Callable[..., Any],
    seconds_per_call: float | None,
) -> Model:
    """Compiled if JAX can differentiate it. If it fails on plain numbers too, that is the error."""
    try:
        return FunctionModel(space.factors, prior.names, known, function)
    except (Exception, SystemExit) as error:
        if _uses_jax(function) and isinstance(
            error, jax.errors.JAXTypeError | jax.errors.JAXIndexError
        ):
            raise InputError(
                f"The model uses JAX, but JAX cannot trace it: {str(error).splitlines()[0]} Write "
                "jnp.where for `if` and jnp for np or math. Or leave JAX out, to have it called as "
                "a simulator."
            ) from error
    return Simulator(space, prior, known, function, seconds_per_call)


def _uses_jax(function: Callable[..., Any]) -> bool:
    """Whether its own code names JAX. One that converts a JAX result to a float is a simulator."""
    if not inspect.isfunction(function):
        return False
    seen = inspect.getclosurevars(function)
    modules = (
        getattr(value, "__name__", "") for value in {**seen.globals, **seen.nonlocals}.values()
    )
    converts = {"float", "int"} & seen.builtins.keys()
    return any(str(name).split(".")[0] == "jax" for name in modules) and not converts


class Simulator(BlackBox):
    """A few calls at the start show its responses, its rounding and its cost."""

    def __init__(
        self,
        space: Space,
        prior: Prior,
        known: Mapping[str, float],
        function: Callable[..., Any],
        seconds_per_call: float | None,
    ) -> None:
        super().__init__(space.factors, prior.names, known)
        names = [*self.factors, *self.unknown, *self.known]
        self.reads = set(asked_for(function, names, "The model"))
        pool = pool_of_runs(space, np.random.default_rng(0), 64)
        run = pool[abs(pool - pool.mean(axis=0)).sum(axis=1).argmin()]  # the most central
        normals = np.random.default_rng(0).standard_normal((1024, len(self.unknown)))
        # The first call is near the medians, but no two parameters are alike, as k1 - k2 may need.
        normals[0], normals[1], normals[2] = np.linspace(0.1, 0.3, normals.shape[1]), -REACH, REACH
        theta = prior.values(prior.latent(ndtr(normals.clip(-REACH, REACH))))
        self.limits, self.differences = (
            (theta.min(axis=0), theta.max(axis=0)),
            Differences.of(theta),
        )

        labels = Model(self.factors, self.unknown, self.known)
        caller = Caller(by_name(function, names, "The model"), labels)
        self.calls = Calls(caller, np.append(theta[0], run))
        self.responses, self.tree = tuple(self.calls.kinds), self.calls.tree
        fraction = self._best_step(theta[0], run, ~prior.are(Discrete))
        self.differences = replace(self.differences, fraction=fraction)
        self.precision = min(10 * fraction, 1e-3)

        # Nothing shows that a field is fixed, but a number of trials that varies must say so.
        some = self.compute(theta[[0, 3, 4, 5]][: 4 if prior.are(Discrete).any() else 1], run[None])
        self.varying = tuple(
            name != "trials" or bool(np.ptp(values))
            for family in some
            for name, values in zip(family.fields, family.arrays, strict=True)
        )
        self.cost = simulator_cost(caller.least_seconds, seconds_per_call)

    def values(self, theta: np.ndarray, runs: np.ndarray, excused: bool = False) -> np.ndarray:
        """Samplers stray further than the prior does, and out there a failure is no fault."""
        stray = excused | ((theta < self.limits[0]) | (theta > self.limits[1])).any(axis=1)
        rows = np.hstack([theta.repeat(len(runs), axis=0), np.tile(runs, (len(theta), 1))])
        values = self.calls(rows, stray.repeat(len(runs)))
        values = values.reshape(len(theta), len(runs), self.tree.num_leaves)
        self.check(self.data(values[~stray]), theta[~stray], runs)
        return values

    def batch_size(self, runs: int) -> int:
        """All there are, so that the calls can be shared among workers."""
        return 2**30

    @property
    def seconds(self) -> float:
        return self.calls.seconds

    def explain(self, theta: np.ndarray, run: np.ndarray) -> None:
        self.calls.caller.responses(np.append(theta, run))

    def _best_step(self, theta: np.ndarray, run: np.ndarray, moving: np.ndarray) -> float:
        """A solver's tolerance or rounded output needs a long step, 2 sqrt(noise / slope).

        Differences of a high order k along a line leave only the noise, with its variance
        multiplied by (2k choose k) (Moré and Wild 2011).
        """
        direction = self.differences.scales(theta) * moving * np.linspace(1, 0.5, len(theta))
        line = theta + _SPACING * np.arange(-4, 5)[:, None] * direction
        values = self.values(line, run[None])[:, 0]
        here = self.data(values[4])
        noise = here.distance(self.data(np.diff(values, _ORDER, axis=0))).mean()
        noise /= math.sqrt(math.comb(2 * _ORDER, _ORDER))
        slope = here.distance(self.data(np.ptp(values, axis=0))) / (8 * _SPACING)
        if noise > 1e-4 * slope:  # it may be random, which a second call would show
            row, caller = np.append(theta, run), self.calls.caller
            again = caller.fields(row, caller.responses(row))
            if here.distance(self.data(again - values[4])) > 1e-6 * slope:
                raise InputError(
                    f"The model gave two different answers {self.place(theta, run)}. It must "
                    "return the distribution of a response, not a draw from it. If it averages "
                    "random numbers, seed them afresh in each call."
                )
        return float(
            np.clip(2 * np.sqrt(noise / slope) if slope > 0 else 0, SHORTEST_STEP, _LONGEST_STEP)
        )
