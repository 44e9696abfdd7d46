"""A costly model as a polynomial in the parameters at each run, where one is shown to fit.

A posterior takes millions of values of the model, and a polynomial needs a few hundred calls.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import Any

import jax
import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.special import ndtr, ndtri

from lindley.control import Control
from lindley.effort.models import WORTH_EMULATING, FitEffort, polynomial_cost
from lindley.models.blackbox.black_box import BlackBox, Differences, recall
from lindley.models.blackbox.simulator import REACH
from lindley.models.families import Family
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.priors.marginals import Discrete, Guess
from lindley.priors.prior import Prior
from lindley.priors.rules import uniforms
from lindley.space.space import row_keys

MISFIT = 0.03  # for scores and posteriors: it then moves a gain by about 0.001 nats
_HIGHEST_DEGREE = 48
_LEEWAY = 3  # a polynomial errs more beyond the draws that it was fitted to
_FAIR_TRIAL = 128  # draws: on no more than these, a fit's slow progress proves nothing
_CACHED_TERMS = 2**18  # of the polynomial at some draws, which stay in the processor's cache
_LARGEST_LOG = 240  # a value whose square still does not overflow


@dataclass(frozen=True)
class Demand:
    """The misfit is that of all the runs together, in standard deviations of the noise."""

    runs: np.ndarray
    counts: np.ndarray  # how many times each run is made
    misfit: float
    draws: FitEffort

    @classmethod
    def at(cls, runs: np.ndarray, misfit: float, draws: FitEffort) -> "Demand":
        distinct, counts = np.unique(runs, axis=0, return_counts=True)
        return cls(distinct, counts, misfit, draws)


def calls_simulator(model: Model) -> bool:
    """As opposed to a solver, or a polynomial that already stands in for one."""
    return not model.differentiable and model.cost > WORTH_EMULATING


@dataclass(frozen=True)
class LeastSquares:
    """Polynomial chaos by weighted regression, in Chebyshev polynomials up to a total degree."""

    theta: np.ndarray
    weights: np.ndarray
    degree: int
    logged: np.ndarray  # the parameters that enter by their logarithms

    @cached_property
    def _powers(self) -> np.ndarray:
        size = self.theta.shape[1]
        terms = combinations_with_replacement(range(size + 1), self.degree)
        return np.array([np.bincount(term, minlength=size + 1)[1:] for term in terms])

    def _scaled(self, theta: np.ndarray) -> np.ndarray:
        return np.where(self.logged, np.log(np.maximum(theta, 1e-300)), theta)

    def terms(self, theta: np.ndarray) -> np.ndarray:
        own = self._scaled(self.theta)
        middle, half = (own.max(axis=0) + own.min(axis=0)) / 2, np.ptp(own, axis=0) / 2
        each = chebvander(((self._scaled(theta) - middle) / (half + (half == 0))).T, self.degree)
        product = np.ones((len(self._powers), len(theta)))
        for powers, polynomials in zip(self._powers.T, each, strict=True):
            product *= polynomials.T[powers]
        return product.T

    @cached_property
    def _solver(self) -> tuple[np.ndarray, np.ndarray]:
        """The map from values to coefficients, and that to errors when each draw is left out.

        Those are the PRESS residuals e_i / (1 - h_ii), where h is the hat matrix.
        """
        roots, terms = np.sqrt(self.weights), self.terms(self.theta)
        inverse = np.linalg.pinv(roots[:, None] * terms, rcond=1e-11) * roots
        residuals = np.eye(len(roots)) - terms @ inverse
        return inverse, residuals / np.maximum(residuals.diagonal(), 1e-12)[:, None]

    def __call__(self, values: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each column: coefficients, whether they are of its logarithm, and left-out errors."""
        inverse, left_out = self._solver
        logs = np.log(np.maximum(values, 1e-300))
        # Measured from the first draw, a column that is constant stays exactly so.
        errors = left_out @ (values - values[0])
        of_logs = -values * np.expm1(np.minimum(-left_out @ (logs - logs[0]), 50))
        closer = self.weights @ of_logs**2 < self.weights @ errors**2
        logged = (values > 0).all(axis=0) & (closer | positive) & (np.ptp(values, axis=0) > 0)
        fitted = np.where(logged, logs, values)
        coefficients = inverse @ (fitted - fitted[0])
        coefficients[0] += fitted[0]
        return coefficients, logged, np.where(logged, of_logs, errors)


class Emulator(BlackBox):
    """Each new run costs one call for each draw of the fit."""

    misfit: float

    def __init__(self, model: Model, fit: LeastSquares) -> None:
        super().__init__(model.factors, model.unknown, model.known)
        self.model, self.fit = model, fit
        self.responses, self.quantities = model.responses, model.quantities
        self.tree, self.varying = (
            jax.tree.structure(model.varies),
            (*jax.tree.leaves(model.varies),),
        )
        self.differences, self.precision = Differences.of(fit.theta), 1e-5
        self.cost = polynomial_cost(math.comb(fit.theta.shape[1] + fit.degree, fit.degree))
        self._fitted: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

    def _fit_to(self, data: Observation) -> tuple[Iterable[Any], Observation]:
        """From the model's values at the draws: each run's polynomials, and the left-out errors."""
        values = np.stack(jax.tree.leaves(data), axis=2)
        draws, runs, _ = values.shape
        positive = np.tile(_positive_fields(data), runs)
        coefficients, logged, errors = self.fit(values.reshape(draws, -1), positive)
        each = zip(np.split(coefficients, runs, axis=1), np.split(logged, runs), strict=True)
        return each, self.data(errors.reshape(values.shape))

    def measure(self, demand: Demand, data: Observation) -> "Emulator":
        """A signal weaker than the noise must itself be followed as closely."""
        (polynomials, errors), weights = self._fit_to(data), self.fit.weights
        self._fitted.update(zip(row_keys(demand.runs).tolist(), polynomials, strict=True))

        def size(change: Observation) -> float:
            return math.sqrt(weights @ data.distance(change) ** 2 @ demand.counts)

        signal = size(jax.tree.map(lambda field: field - weights @ field, data))
        misfit = size(errors) / np.clip(signal, 1e-100, 1)
        self.misfit = float(np.nan_to_num(misfit, nan=np.inf))
        whole = any(getattr(family, "trials", False) for family in self.varies)
        if whole or not all(family.valid.all() for family in data):
            self.misfit = math.inf  # left to the model itself, which says where it fails
        return self

    def holds_at(self, theta: np.ndarray, weights: np.ndarray, demand: Demand) -> bool:
        """Whether the misfit is as small on new draws. A simulator tries each at one run only."""
        turns = 1 if self.model.differentiable else len(demand.runs)
        total = 0.0
        for k in range(min(turns, len(theta))):
            some, runs = theta[k::turns], demand.runs[k::turns]
            true, fitted = self.model.attempt(some, runs), self.compute(some, runs)
            squares = true.distance(jax.tree.map(np.subtract, fitted, true)) ** 2
            total += turns * weights[k::turns] @ squares @ demand.counts[k::turns]
        return total <= weights.sum() * (_LEEWAY * demand.misfit) ** 2

    def values(self, theta: np.ndarray, runs: np.ndarray, excused: bool = False) -> np.ndarray:
        values = np.empty((len(theta), len(runs), self.tree.num_leaves))
        each = recall(
            self._fitted, runs, lambda new: self._fit_to(self.model(self.fit.theta, runs[new]))[0]
        )
        if not values.size:
            return values
        coefficients, logged = map(np.hstack, zip(*each, strict=True))
        flat, tall = values.reshape(len(theta), -1), _CACHED_TERMS // len(coefficients)
        for i in range(0, len(theta), tall):
            flat[i : i + tall] = self.fit.terms(theta[i : i + tall]) @ coefficients
        flat[:, logged] = np.exp(flat[:, logged].clip(-_LARGEST_LOG, _LARGEST_LOG))
        return values


def _positive_fields(data: Observation) -> list[bool]:
    """Those that their family refuses once they are negative."""

    def refused(family: Family, f: int) -> bool:
        flipped = np.where(np.arange(len(family.fields)) == f, -1.0, 1.0)
        return not family.of(*flipped).valid

    return [refused(family, f) for family in data for f in range(len(family.fields))]


def _best(model: Model, theta: np.ndarray, weights: np.ndarray, demand: Demand) -> Emulator:
    """On these draws. A low degree is quicker, and is taken if it leaves little to gain."""
    (count, size), data = theta.shape, model.compute(theta, demand.runs)
    # Least squares is stable with twice as many draws as terms.
    top = max(d for d in range(_HIGHEST_DEGREE) if math.comb(size + d, d) <= count / 2)
    degrees = sorted({min(1, top), min(2, top), *range(top, 2, -1 - top // 6)})
    scales = np.unique([np.zeros(size, bool), (theta > 0).all(axis=0)], axis=0)
    tried: list[Emulator] = []
    for degree, logged in product(degrees, scales):
        fit = LeastSquares(theta, weights / weights.sum(), degree, logged)
        tried.append(Emulator(model, fit).measure(demand, data))
        if tried[-1].misfit < demand.misfit / 10:
            break
    return min(tried, key=lambda one: one.misfit)


def _emulator(model: Model, theta: np.ndarray, weights: np.ndarray, demand: Demand) -> Model:
    """On ever more draws, until a polynomial fits or plainly never will."""
    fewest, most, checks = demand.draws
    # A solver can afford more draws than a simulator.
    count, before = fewest * (2 if model.differentiable else 1), math.inf
    while model.cost > WORTH_EMULATING and count <= most:
        found = _best(model, theta[:count], weights[:count], demand)
        if found.misfit > demand.misfit:
            # Hopeless even if each doubling that is left gained as much as two of the last.
            progress = min(found.misfit / before, 1.0)
            hopeless = found.misfit * progress ** (2 * math.log2(most / count)) > demand.misfit
            undefined = found.misfit == math.inf
            if (hopeless and count > _FAIR_TRIAL) or undefined or Control.current().expired:
                break
            before = found.misfit
        elif found.holds_at(theta[count:checks], weights[count:checks], demand):
            return found
        count *= 2
    return model


def emulate(model: Model, prior: Prior, demand: Demand, rng: np.random.Generator) -> Model:
    """With a polynomial in place of the model, or of each rival, if it is costly and one fits."""
    if model.cost <= WORTH_EMULATING or prior.are((Discrete, Guess)).all():
        return model
    # Draws from a widened prior hold the polynomial down in the tails. Weights undo the widening.
    size = len(prior.names)
    wider = 1 + 1 / math.sqrt(size)
    reach = REACH * np.linspace(1, 0.98, size)  # so that no two parameters are ever equal
    normals = np.clip(wider * ndtri(uniforms(demand.draws.most, size, rng)), -reach, reach)
    theta = prior.values(prior.latent(ndtr(normals)))
    logs = -0.5 * (1 - wider**-2) * (normals**2).sum(axis=1)
    weights = np.exp(logs - logs.max())
    return model.map(lambda own, columns: _emulator(own, theta[:, columns], weights, demand))
