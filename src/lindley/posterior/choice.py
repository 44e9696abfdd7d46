"""The best single run under weighted particles, in milliseconds and with nothing to compile.

Each option is scored by nested Monte Carlo on a resample of the particles. Rounds with more and
more draws narrow the options down, as in successive halving.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax
import numpy as np

from lindley.criteria.catalogue import kind_of
from lindley.effort.costs import pairs_at_once
from lindley.estimators import nested
from lindley.inference.likelihood import compact
from lindley.inference.smc import resample
from lindley.models.families import Normal
from lindley.models.observation import Observation
from lindley.priors.rules import product
from lindley.study.study import Study

OPTIONS = 256
_ROUNDS = ((OPTIONS, 128, 16), (32, 256, 32), (6, 1024, 64))  # options, atoms, simulated results
_CUTS = 4  # at the median, by which continuous targets become 16 classes
_ATOMS_PER_CELL = 16  # of the results that the noise can tell apart
_LEAST_LOG = -1e4  # stands for an impossible result, which would give 0 * infinity


def best_run(
    study: Study,
    beliefs: list[tuple[np.ndarray, np.ndarray]],
    options: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """The option that teaches most, for its cost if there is a budget, and its expected utility.

    That is a mean over equally likely beliefs, each of which is some particles and their weights.
    """
    model, space = study.likelihood, study.space
    for width, count, results in _ROUNDS:
        options, values = options[:width], np.zeros(min(width, len(options)))
        for theta, weights in beliefs:
            atoms = _Atoms.of(study, theta, weights, count, rng)
            values += atoms.utilities(model(atoms.theta, options), results, rng) / len(beliefs)
        order = np.argsort(-values / (space.costs(options) if space.budget else 1), kind="stable")
        options, values = options[order], values[order]
    return options[0], float(values[0])


@dataclass(frozen=True)
class _Atoms:
    study: Study
    theta: np.ndarray  # (m, p)
    weights: np.ndarray  # (m,)

    @classmethod
    def of(
        cls,
        study: Study,
        theta: np.ndarray,
        weights: np.ndarray,
        count: int,
        rng: np.random.Generator,
    ) -> Self:
        """Each rival keeps a share of the atoms, however unlikely it has become."""
        chances = weights
        if study.rivals:
            which = theta[:, 0].astype(int)
            chances = weights / np.maximum(np.bincount(which, weights), 1e-300)[which]
        chosen = resample(chances, count, rng)
        own = weights[chosen] / chances[chosen]
        return cls(study, theta[chosen], own / own.sum())

    @cached_property
    def utility(self) -> tuple[nested.Utility, np.ndarray | None]:
        """With the features that it needs."""
        goal = self.study.goal
        if not kind_of(self.study).in_nats:
            return nested.variance_removed, goal(self.theta) if goal else self.theta
        return (nested.class_gain, _classes(goal(self.theta))) if goal else (nested.gain, None)

    def utilities(self, data: Observation, results: int, rng: np.random.Generator) -> np.ndarray:
        """For each option: nats, or the fall in squared error."""
        sizes = [np.max(family.greatest) + 1 for family in data]
        if math.prod(sizes) <= results:
            every = product([(np.arange(size), np.ones(int(size))) for size in sizes])[0].T
            shape = data[0].arrays[0].shape[1], every.shape[1]
            return self._expected(data, [np.broadcast_to(y, shape) for y in every], True)
        truths = resample(self.weights, results, rng)
        noise = [(rng.permutation(results)[:, None] + 0.5) / results for _ in data]

        def simulated(data: Observation) -> np.ndarray:
            pairs = zip(data.at(truths), noise, strict=True)
            return self._expected(data, [family.quantile(u).T for family, u in pairs], False)

        # m atoms cannot show a gain near log m. So where a run is that sharp its noise is inflated,
        # and the entropy that this adds to the noise is given back.
        means, sds = (a.reshape(len(a), len(data), -1).swapaxes(0, 1) for a in data.as_normal())
        cells = (len(self.theta) / _ATOMS_PER_CELL) ** (1 / min(len(data), 3))
        least = means.std(axis=1, keepdims=True) / cells
        sharp = (np.median(sds, axis=1, keepdims=True) < least).any(axis=0)[0]
        values, wider = np.zeros(len(sharp)), np.maximum(sds, least)[..., sharp]
        if sharp.any():
            values[sharp] = simulated(Observation(map(Normal, means[..., sharp], wider)))
        if self.utility[0] is nested.gain:
            values[sharp] += self.weights @ np.log(wider / sds[..., sharp]).sum(axis=0)
        if not sharp.all():
            values[~sharp] = simulated(data.at(np.s_[:, ~sharp]))
        return values

    def _expected(self, data: Observation, ys: list[np.ndarray], every: bool) -> np.ndarray:
        """The mean utility over ys (options, results), which are a sample, or `every` result."""
        (utility, features), (options, results) = self.utility, ys[0].shape
        data = jax.tree.map(lambda field: np.ascontiguousarray(compact(field).T)[:, None], data)
        log_weights, total = np.log(self.weights + 1e-300), np.zeros(options)
        step = max(pairs_at_once(compiled=False) // (options * len(self.theta)), 1)
        for i in range(0, results, step):
            logs = data.log_prob([y[:, i : i + step, None] for y in ys])
            posteriors = nested.AtomPosteriors(np.fmax(logs, _LEAST_LOG) + log_weights)
            chances = np.exp(posteriors.log_evidence) if every else 1 / results
            total += (chances * utility(posteriors, self.weights, features)).sum(axis=1)
        return total


def _classes(targets: np.ndarray) -> np.ndarray:
    """Indicators (atoms, classes) of the targets' values, or of equally likely cells of them."""
    values, cell = np.unique(targets, axis=0, return_inverse=True)
    if len(values) > 2**_CUTS:
        cell = np.zeros(len(targets), int)
        for cut in range(_CUTS):
            column = targets[:, cut % targets.shape[1]]
            medians = {c: np.median(column[cell == c]) for c in np.unique(cell)}
            cell = 2 * cell + (column > [medians[c] for c in cell])
    return 1.0 * (cell.reshape(-1, 1) == np.unique(cell))
