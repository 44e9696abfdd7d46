"""The gain of a design with few outcomes: exact in the data, and refined over the prior."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lindley.control import Control
from lindley.effort import inference as effort
from lindley.errors import InputError
from lindley.estimators.estimate import Estimate
from lindley.estimators.outcomes import Outcomes, entropy, marginal, noise_entropy, outcome_count
from lindley.models.families import Normal
from lindley.priors.rules import Atoms, finite_atoms, gauss_rule, sampled_atoms
from lindley.settings import Settings
from lindley.study.study import Study

_MOST_OUTCOMES, _MOST_NODES = 2**22, 2**15
_NODES = (12, 18, 27, 40, 64, 100, 160, 256, 400, 640, 1000)  # for each parameter, in turn
_REPLICATES, _FIRST_DRAWS, _CHECK_DRAWS = 8, 128, 256  # draws are for each replicate
_TILE = 2**16  # numbers in one table
_GRID_ERROR = 1e-5  # relative, of the trapezoid rule for normal data
_GRID_SHARE = 0.1  # of the budget: sampling smooth data is quicker than a fine grid for them


class Enumeration:
    """A design's responses at some atoms, with replicates pooled into a sufficient statistic."""

    def __init__(self, study: Study, runs: np.ndarray, atoms: Atoms, hermite: int = 0) -> None:
        distinct, replicates = np.unique(runs, axis=0, return_counts=True)
        self.weights, self.hermite, self.columns = atoms.weights, hermite, []
        for family in study.likelihood(atoms.theta, distinct):
            for j, count in enumerate(replicates):
                column = family[:, j : j + 1]
                self.columns += [pooled] if (pooled := column.pooled(count)) else [column] * count
        self.sizes = [
            hermite if hermite and isinstance(column, Normal) else outcome_count(column)
            for column in self.columns
        ]
        joint, model = math.prod(self.sizes), len(distinct) * study.likelihood.cost
        each = effort.enumeration(joint, sum(self.sizes), model)
        self.seconds = len(atoms) * each if joint <= _MOST_OUTCOMES else math.inf
        self.exact = all(column.discrete for column in self.columns)  # and not on a grid
        self.method = "sum over outcomes" if self.exact else "quadrature"

    def _sums(self, parts: int) -> Iterator[tuple[np.ndarray, float]]:
        """For each part of the atoms, its share of the marginal and of the noise's entropy."""
        each = [
            (column, Outcomes(column, int(size), self.weights, bool(self.hermite)))
            for column, size in zip(self.columns, self.sizes, strict=True)
        ]
        step = int(np.clip(_TILE // max(self.sizes), 1, 512))
        for part in np.split(np.arange(len(self.weights)), parts):
            joint, noise = np.zeros(()), 0.0
            for start in range(part[0], part[-1] + 1, step):
                Control.current().check()
                tile = slice(start, min(start + step, part[-1] + 1))
                tables = [outcomes.tables(column[tile])[0] for column, outcomes in each]
                joint = joint + marginal(tables, self.weights[tile])
                noise += noise_entropy(tables, self.weights[tile])
            yield joint, noise

    def gain(self) -> float:
        ((joint, noise),) = self._sums(1)
        return max(float(entropy(joint) - noise), 0.0)

    def jackknife(self) -> Estimate:
        """Finitely many draws have less to teach than the prior. Leaving some out shows it."""
        joints, noises = zip(*self._sums(count := _REPLICATES), strict=True)
        whole, noise = entropy(total := sum(joints)), count * np.array(noises)
        without = np.array([entropy(abs(total - one) * count / (count - 1)) for one in joints])
        pseudovalues = count * whole - (count - 1) * without - noise
        bias = pseudovalues.mean() - (whole - noise.mean())
        return Estimate(max(pseudovalues.mean(), 0.0), self.method, pseudovalues, abs(bias) / 2)


def enumerated_gain(study: Study, runs: np.ndarray, settings: Settings) -> Estimate | None:
    """None where the outcomes are too many, or the atoms that can be afforded too few."""
    automatic = settings.rule in ("auto", "gauss")
    if (
        2 ** len(np.unique(runs, axis=0)) > _MOST_OUTCOMES
        or _REPLICATES * _CHECK_DRAWS * study.likelihood.cost > effort.ENUMERATION
        or settings.control.expired  # sampling has an answer, with its error, at every stage
        or not (automatic or all(family.discrete for family in study.likelihood.varies))
    ):
        return None
    if atoms := finite_atoms(study.prior, _MOST_NODES):
        return _on_rules(study, runs, iter([atoms]), 1, 1) or _on_draws(study, runs, settings)
    # A rule's outer nodes are far less likely than any draw, and the model may fail there alone.
    with suppress(InputError):
        if automatic and gauss_rule(study.prior, _NODES[2], _MOST_NODES):
            rules = (gauss_rule(study.prior, nodes, _MOST_NODES) for nodes in _NODES)
            # Two rules can agree by chance where the model is rough; three seldom do.
            found = _on_rules(study, runs, rules, 3, settings.accuracy or 1)
            if found and agrees_with_draws(study, runs, settings, found.value):
                return found
    return _on_draws(study, runs, settings)


def _on_rules(
    study: Study, runs: np.ndarray, rules: Iterator[Atoms | None], agreeing: int, accuracy: float
) -> Estimate | None:
    values = []
    for atoms in rules:
        if not atoms or (found := Enumeration(study, runs, atoms)).seconds > effort.ENUMERATION / 4:
            break
        values.append(value := found.gain())
        change = np.ptp(values[-agreeing:])
        if len(values) >= agreeing and change <= min(1e-4 * min(value, 1) + 1e-12, accuracy):
            bias = change + (not found.exact) * _GRID_ERROR * value + 1e-9
            return Estimate(value, found.method, bias=bias)
    return None


def agrees_with_draws(study: Study, runs: np.ndarray, settings: Settings, gain: float) -> bool:
    """Gauss rules of every size can step over one narrow feature, and so agree with each other."""
    sampled = _sampled(study, runs, replace(settings, rule="sobol"), _CHECK_DRAWS)
    if sampled.seconds > effort.ENUMERATION:
        return False
    check = sampled.jackknife()
    return abs(check.value - gain) <= 4 * check.error + 1e-3 * gain + 1e-9


def _sampled(study: Study, runs: np.ndarray, settings: Settings, count: int) -> Enumeration:
    streams = (settings.rng("score", r) for r in range(_REPLICATES))
    parts = [sampled_atoms(study.prior, count, rng, settings.rule) for rng in streams]
    z, theta = np.vstack([p.z for p in parts]), np.vstack([p.theta for p in parts])
    return Enumeration(study, runs, Atoms(z, theta, np.full(len(z), 1 / len(z))))


def _on_draws(study: Study, runs: np.ndarray, settings: Settings) -> Estimate | None:
    """To 0.001 nats or 0.3% if that is affordable; and if not, to 0.005 or 1% at worst."""
    count, found, accuracy = _FIRST_DRAWS, None, settings.accuracy
    while True:
        sampled = _sampled(study, runs, settings, count)
        budget = effort.ENUMERATION * (4 if accuracy else 1) * (1 if sampled.exact else _GRID_SHARE)
        if sampled.seconds > budget:
            enough = found and found.error <= (accuracy or min(0.005, found.value / 100))
            return found if enough else None
        found = sampled.jackknife()
        wanted = accuracy or min(1e-3, 3e-3 * found.value + 1e-9)
        if count > _FIRST_DRAWS and found.error <= wanted:
            return found
        count *= 4 if found.error > 2 * wanted else 2
