"""The best single run under weighted particles, in milliseconds and with nothing to compile.

A run's worth is how far it is expected to move the particles' weights. Rounds with more and more
draws narrow the options down.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import jax
import numpy as np

from lindley.criteria.catalogue import kind_of
from lindley.models.families import Bernoulli, Normal
from lindley.models.observation import Observation
from lindley.posterior.data import compact
from lindley.posterior.smc import resample
from lindley.priors.rules import product
from lindley.study.study import Study

OPTIONS = 256
_ROUNDS = ((OPTIONS, 128, 16), (32, 256, 32), (6, 1024, 64))  # options, atoms, simulated results
_BATCH = 2**17  # log likelihoods that stay in the cache
_GROUPS = 16  # into which continuous targets are cut


def best_run(
    study: Study,
    beliefs: list[tuple[np.ndarray, np.ndarray]],
    options: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """The option that teaches most, for its cost if there is a budget, and its worth.

    That is a mean over equally likely beliefs, each of which is some particles and their weights.
    """
    model, space = study.likelihood, study.space
    for width, count, results in _ROUNDS:
        options, worths = options[:width], np.zeros(min(width, len(options)))
        for theta, weights in beliefs:
            atoms = _Atoms.of(study, theta, weights, count, rng)
            worths += atoms.worths(model(atoms.theta, options), results, rng) / len(beliefs)
        order = np.argsort(-worths / (space.costs(options) if space.budget else 1), kind="stable")
        options, worths = options[order], worths[order]
    return options[0], float(worths[0])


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
    ) -> "_Atoms":
        """Each rival keeps a share of the atoms, however unlikely it has become."""
        chances = weights
        if study.rivals:
            which = theta[:, 0].astype(int)
            chances = weights / np.maximum(np.bincount(which, weights), 1e-300)[which]
        chosen = resample(chances, count, rng)
        own = weights[chosen] / chances[chosen]
        return cls(study, theta[chosen], own / own.sum())

    @cached_property
    def squared(self) -> bool:
        return not kind_of(self.study).in_nats

    @cached_property
    def features(self) -> np.ndarray | None:
        """(m, r): the targets, or under shannon a group's indicator in each column."""
        goal = self.study.goal
        if self.squared:
            return goal(self.theta) if goal else self.theta
        if goal is None:
            return None
        targets = goal(self.theta)
        levels, group = np.unique(targets, axis=0, return_inverse=True)
        if len(levels) > _GROUPS:
            group = np.zeros(len(targets), int)
            for cut in range(int(np.log2(_GROUPS))):
                column = targets[:, (cut + targets.shape[1]) % targets.shape[1]]
                middles = {g: np.median(column[group == g]) for g in np.unique(group)}
                group = 2 * group + (column > [middles[g] for g in group])
        return 1.0 * (group.reshape(-1, 1) == np.unique(group))

    def worths(self, data: Observation, results: int, rng: np.random.Generator) -> np.ndarray:
        """For each option: nats, or the fall in squared error."""
        if all(isinstance(family, Bernoulli) for family in data) and 2 ** len(data) <= results:
            outcomes = product([(np.arange(2.0), np.ones(2))] * len(data))[0]
            shape = len(outcomes), data[0].arrays[0].shape[1]
            return self._shift(data, [np.broadcast_to(y[:, None], shape) for y in outcomes.T], True)
        source = resample(self.weights, results, rng)
        noise = [(rng.permutation(results)[:, None] + 0.5) / results for _ in data]

        def simulated(data: Observation) -> np.ndarray:
            return self._shift(
                data, [f[source].quantile(u) for f, u in zip(data, noise, strict=True)]
            )

        # m atoms cannot show a gain near log m. So where a run is that sharp, blur its responses,
        # and add back what the blur hides.
        means, sds = np.broadcast_arrays(
            *(np.array(each) for each in zip(*(f.stabilised() for f in data), strict=True))
        )
        blur = means.std(axis=1, keepdims=True) / (len(self.theta) / 16) ** (1 / min(len(data), 3))
        if not (sharp := (np.median(sds, axis=1, keepdims=True) < blur).any(axis=0)[0]).any():
            return simulated(data)
        worths, wider = np.zeros(len(sharp)), np.maximum(sds, blur)[..., sharp]
        worths[sharp] = simulated(Observation(map(Normal, means[..., sharp], wider)))
        if self.features is None:
            worths[sharp] += self.weights @ np.log(wider / sds[..., sharp]).sum(axis=0)
        if not sharp.all():
            worths[~sharp] = simulated(data.at(np.s_[:, ~sharp]))
        return worths

    def _shift(self, data: Observation, ys: list[np.ndarray], every: bool = False) -> np.ndarray:
        """The mean move of the weights over ys (results, options): a sample, or `every` one."""
        prior, features = self.weights[:, None], self.features
        before = prior if features is None else features.T @ prior
        log_prior, total = np.log(np.maximum(prior, 1e-300)), 0
        for logs in _log_likelihoods(data, ys):
            top = (logs + log_prior).max(axis=0)
            logs = np.clip(logs - top, -600, 600)
            joint = prior * np.exp(logs)
            mass = joint.sum(axis=0)
            if features is None:
                shift = (joint * logs).sum(axis=0) / mass - np.log(mass)
            elif self.squared:
                shift = ((features.T @ joint / mass - before) ** 2).sum(axis=0)
            else:
                after = features.T @ joint / mass + 1e-300
                shift = (after * np.log(after / (before + 1e-300))).sum(axis=0)
            total += shift * (mass * np.exp(top) if every else 1 / len(ys[0]))
        return np.asarray(total)


def _log_likelihoods(data: Observation, ys: list[np.ndarray]) -> Iterator[np.ndarray]:
    """(atoms, options) for each result. A batch of results shares the terms that lack y."""
    shape, data = data[0].arrays[0].shape, jax.tree.map(compact, data)
    step = max(_BATCH // math.prod(shape), 1)
    for i in range(0, len(ys[0]), step):
        each = (f.log_prob(y[i : i + step, None]) for f, y in zip(data, ys, strict=True))
        for logs in reduce(np.add, each):
            yield np.broadcast_to(logs, shape)
