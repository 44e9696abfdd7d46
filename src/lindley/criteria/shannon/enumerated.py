"""What a search climbs when the outcomes are few: the gain itself, summed over all of them.

Only the model is compiled, for a padded number of runs. The sum has a short closed-form gradient,
so it needs no compilation unless an accelerator would make it quicker.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.objective import Kernel, Objective, padded_size, static
from lindley.criteria.shannon.blocks import BLOCKS, in_blocks
from lindley.effort import inference as effort
from lindley.effort.costs import affordable
from lindley.errors import InputError
from lindley.estimators.enumeration import Enumeration, agrees_with_draws
from lindley.estimators.outcomes import (
    Outcomes,
    entropy,
    entropy_and_slopes,
    marginal,
    noise_entropy,
    outcome_count,
)
from lindley.models.families import Normal
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array, in_chunks
from lindley.priors.rules import Atoms, finite_atoms, gauss_atoms, gauss_rule, sampled_atoms

_MOST_OUTCOMES = 2**18  # of a design; with the rule gauss, which users ask for, many more
_MOST_ASKED_FOR = 2**22
_MOST_SAMPLED = 64  # outcomes at one run: finer data than these need more draws than a block has
_SINGLE_FROM = 4096  # outcomes, from which the product is worth taking in single precision
_MOST_NODES, _MOST_VALUES = 1200, 4096  # of a Gauss rule, and of a finite prior
_GAUSS_ERROR = 3e-4  # of a gain: about the error of the draws that would take a rule's place


@jax.jit
def _predict(model: Model, table: Any, theta: Array, runs: Array) -> Any:
    """With the derivatives (atoms, runs, factors) of each run by its own factors."""
    predict = partial((model if table is None else model.reading(table)).predict, theta)

    def along(factor: Array) -> tuple[Observation, Observation]:
        return jax.jvp(predict, (runs,), (jnp.broadcast_to(factor, runs.shape),))

    return jax.vmap(along, out_axes=(None, 2))(jnp.eye(runs.shape[1]))


def _data_entropy(tables: list[Array], weights: Array) -> Array:
    return entropy(marginal(tables, weights))


_COMPILED = {function: jax.jit(function) for function in (_data_entropy, entropy_and_slopes)}


class Enumerated(Kernel):
    model: Model
    sizes: tuple[int, ...] = static()  # the outcomes of each response at one run
    hermite: bool = static()
    single: bool = static()
    theta: Array
    weights: Array
    done: Array

    def _at(self, runs: np.ndarray, size: int) -> Any:
        """The prediction, its derivatives and its outcomes, compiled for designs of this size."""
        theta, weights = np.asarray(self.theta), np.asarray(self.weights)

        def predict(some: np.ndarray) -> Any:
            return _predict(self.model, self.model.tabulate(theta, some, False), self.theta, some)

        whole, size = np.vstack([self.done, runs]), padded_size(len(self.done) + size)
        observation, derivatives = in_chunks(predict, whole, size, pad=True, axis=1)
        pairs = zip(observation, self.sizes, strict=True)
        outcomes = [Outcomes(family, count, weights, self.hermite) for family, count in pairs]
        return observation, derivatives, outcomes

    def _summed(self, function: Any, tables: list[np.ndarray]) -> Any:
        kind = np.float32 if self.single else float
        function = function if jax.default_backend() == "cpu" else _COMPILED[function]
        return function([np.asarray(t, kind) for t in tables], np.asarray(self.weights, kind))

    def value_and_gradient(self, design: np.ndarray, counts: np.ndarray) -> tuple[Array, Array]:
        observation, derivatives, outcomes = self._at(design, len(design))
        tables = [own.tables(family) for own, family in zip(outcomes, observation, strict=True)]
        every, weights = [table for own in tables for table in own], np.asarray(self.weights)
        value, slopes = self._summed(entropy_and_slopes, every)
        gradient, runs = np.zeros((len(tables[0]), design.shape[1])), len(tables[0])
        for k, (family, table) in enumerate(zip(observation, tables, strict=True)):
            by_log = np.array(slopes[k * runs : (k + 1) * runs]) + weights * table * np.log(table)
            by_log -= table * by_log.sum(axis=1, keepdims=True)  # each table sums to one
            pairs = zip(outcomes[k].scores(family).arrays, derivatives[k].arrays, strict=True)
            for score, derivative in pairs:
                gradient += np.einsum("ra,arf->rf", (by_log * score).sum(axis=1), derivative)
        return value - noise_entropy(every, weights), gradient[len(self.done) :]

    def replacements(
        self, design: np.ndarray, counts: np.ndarray, i: int, options: np.ndarray
    ) -> Array:
        runs = np.vstack([np.delete(design, i, axis=0), options])
        observation, _, outcomes = self._at(runs, len(design))
        tables = [own.tables(family) for own, family in zip(outcomes, observation, strict=True)]
        noise = -sum((own * np.log(own)).sum(axis=1) for own in tables) @ np.asarray(self.weights)
        kept = len(noise) - len(options)
        others = [table for own in tables for table in own[:kept]]
        entropies = [
            self._summed(_data_entropy, [*others, *(own[j] for own in tables)])
            for j in range(kept, len(noise))
        ]
        return np.array(entropies) - noise[:kept].sum() - noise[kept:]

    def seconds(self, runs: int) -> tuple[float, float]:
        sizes = len(self.theta), self.sizes, runs + len(self.done)
        once = effort.enumerated_objective(*sizes, self.model.cost)
        return effort.VALUES_PER_GRADIENT * once, once


def enumerated_objective(criterion: Criterion, pool: np.ndarray, runs: int) -> Objective | None:
    """If there are few enough outcomes at any design."""
    study, settings, model = criterion.study, criterion.settings, criterion.model
    total, hermite = runs + len(study.done), settings.rule == "gauss"
    discrete = all(family.discrete for family in model.varies)
    if 2**total >= _MOST_OUTCOMES or not (discrete or hermite or settings.rule == "auto"):
        return None
    some = np.vstack([study.done, pool[:256]])
    probe = criterion.atoms(affordable(effort.PROBE, len(some) * model.cost, 16, 256), "search", 0)
    sizes = [
        settings.nodes if hermite and isinstance(family, Normal) else outcome_count(family)
        for family in model(probe.theta, some)
    ]
    log_outcomes = total * math.log(math.prod(sizes))
    if log_outcomes > math.log(_MOST_ASKED_FOR if hermite else _MOST_OUTCOMES):
        return None
    kernel = partial(
        Enumerated, model=model, sizes=tuple(map(int, sizes)), hermite=hermite, done=study.done
    )
    if atoms := _exact_atoms(criterion, pool, runs, int(max(sizes))):
        exact = kernel(theta=atoms.theta, weights=atoms.weights, single=False)
        return Objective([exact], noise=1e-11)
    if max(sizes) > _MOST_SAMPLED:
        return None
    count = affordable(effort.GRADIENT, total * model.cost, 64, 1024)
    # Blocks of one sequence have errors that cancel.
    theta = sampled_atoms(
        criterion.prior, BLOCKS * count, settings.rng("search"), settings.rule
    ).theta
    single, weights = discrete and log_outcomes > math.log(_SINGLE_FROM), np.full(count, 1 / count)

    def block(index: int) -> Kernel:
        return kernel(theta=theta[index * count :][:count], weights=weights, single=single)

    return in_blocks(block, runs, noise=2e-5, trusted=True)


def _exact_atoms(criterion: Criterion, pool: np.ndarray, runs: int, size: int) -> Atoms | None:
    """The prior itself, or a Gauss rule once checked: a search would exploit its errors."""
    study, prior, settings = criterion.study, criterion.prior, criterion.settings.apart()
    if settings.rule == "gauss":
        return gauss_atoms(prior, settings.nodes)
    if atoms := finite_atoms(prior, _MOST_VALUES):
        return atoms
    # A step in the data takes a step in the parameters, so the outcomes say how many nodes will do.
    nodes = max(padded_size(max(2 * size, 4 * (runs + len(study.done)))), 32)
    if settings.rule != "auto" or not (atoms := gauss_rule(prior, nodes, _MOST_NODES)):
        return None
    finer = gauss_atoms(prior, nodes + nodes // 3)
    try:
        for design in map(criterion.whole, settings.rng("probe").choice(pool, (3, runs))):
            rough, fine = (Enumeration(study, design, rule).gain() for rule in (atoms, finer))
            if abs(rough - fine) > _GAUSS_ERROR * fine + 1e-12:
                return None
    except InputError:  # the model may fail at the outer nodes alone
        return None
    return atoms if agrees_with_draws(study, design, settings, rough) else None
