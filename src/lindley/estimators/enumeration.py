"""The gain of a design with few outcomes, exact in the data and refined over the prior."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lindley.control import Control
from lindley.criteria.shannon.outcomes import (
    entropy,
    marginal,
    noise_entropy,
    outcome_count,
    outcomes_of,
    tables,
)
from lindley.errors import InputError
from lindley.estimators.estimate import Estimate
from lindley.models.families import Binomial, Family, Normal, Poisson
from lindley.priors.rules import Atoms, gauss_atoms, gauss_size, is_finite, sampled_atoms
from lindley.settings import Settings
from lindley.study.study import Study

MAX_OUTCOMES = 2**22
_REPLICATES, _SECONDS = 8, 1.0
_TILE = 2**16  # numbers in one table
_CHECK_DRAWS = 256  # in each replicate


class Grid:
    """A design's responses at some atoms, with replicates pooled into a sufficient statistic."""

    def __init__(self, study: Study, runs: np.ndarray, atoms: Atoms, hermite: int = 0) -> None:
        distinct, repeats = np.unique(runs, axis=0, return_counts=True)
        self.weights, self.hermite = atoms.weights, hermite
        self.columns = [
            column
            for family in study.likelihood(atoms.theta, distinct)
            for j, repeat in enumerate(repeats)
            for column in _pooled(family[:, j : j + 1], repeat)
        ]
        self.counts = [
            hermite if hermite and isinstance(c, Normal) else outcome_count(c) for c in self.columns
        ]
        self.outcomes = math.prod(self.counts)
        each = (
            4e-11 * self.outcomes + 2e-8 * sum(self.counts) + len(distinct) * study.likelihood.cost
        )
        self.seconds = len(atoms) * each if self.outcomes <= MAX_OUTCOMES else math.inf

    @property
    def exact(self) -> bool:
        """Whether the outcomes are the data's own, and not a grid."""
        return all(column.discrete for column in self.columns)

    @property
    def method(self) -> str:
        return "sum over outcomes" if self.exact else "quadrature"

    def sums(self, parts: int) -> Iterator[tuple[np.ndarray, float]]:
        """For each part of the atoms, its share of the marginal and of the noise's entropy."""
        each = [
            (column, outcomes_of(column, int(count), self.weights, bool(self.hermite)))
            for column, count in zip(self.columns, self.counts, strict=True)
        ]
        step = int(np.clip(_TILE // max(self.counts), 1, 512))
        for part in np.split(np.arange(len(self.weights)), parts):
            joint, noise = np.zeros(()), 0.0
            for start in range(part[0], part[-1] + 1, step):
                Control.current().check()
                tile = slice(start, min(start + step, part[-1] + 1))
                some = [tables(column[tile], *outcomes)[0] for column, outcomes in each]
                joint = joint + marginal(some, self.weights[tile])
                noise += noise_entropy(some, self.weights[tile])
            yield joint, noise

    def gain(self) -> float:
        ((joint, noise),) = self.sums(1)
        return max(float(entropy(joint).sum() - noise), 0.0)


def _pooled(column: Family, repeat: int) -> list[Family]:
    if isinstance(column, Binomial):
        return [Binomial.of(column.trials * repeat, column.logit)]
    if isinstance(column, Poisson):
        return [Poisson.of(column.rate * repeat)]
    if isinstance(column, Normal) and (column.sd == column.sd[0]).all():
        return [Normal.of(column.mean, column.sd / math.sqrt(repeat))]
    return [column] * repeat


def summed_gain(study: Study, runs: np.ndarray, settings: Settings) -> Estimate | None:
    """None where the outcomes are too many, or the atoms that can be afforded too few."""
    if (
        len(np.unique(runs, axis=0)) > math.log2(MAX_OUTCOMES)
        or 2048 * study.likelihood.cost > _SECONDS
    ):
        return None
    if settings.control.expired:  # sampling has an answer, with its error, at every stage
        return None
    automatic = settings.rule in ("auto", "gauss")
    if not automatic and not all(family.discrete for family in study.likelihood.varies):
        return None
    if is_finite(study.prior):
        return _by_gauss(study, runs, settings) or _by_draws(study, runs, settings)
    # A rule's outer nodes are far less likely than any draw, and the model may fail there alone.
    with suppress(InputError):
        gauss = _by_gauss(study, runs, settings) if automatic else None
        if gauss and agrees_with_draws(study, runs, settings, gauss.value):
            return gauss
    return _by_draws(study, runs, settings)


def agrees_with_draws(study: Study, runs: np.ndarray, settings: Settings, gain: float) -> bool:
    """Gauss rules of every size can step over one narrow feature, and so agree with each other."""
    grid = _on_draws(study, runs, replace(settings, rule="sobol"), _CHECK_DRAWS)
    if grid.seconds > _SECONDS:
        return False
    check = _jackknife(list(grid.sums(_REPLICATES)), grid.method)
    return abs(check.value - gain) <= 4 * check.error + 1e-3 * gain + 1e-9


def _on_draws(study: Study, runs: np.ndarray, settings: Settings, count: int) -> Grid:
    """With `count` atoms in each replicate."""
    streams = (settings.rng("score", r) for r in range(_REPLICATES))
    parts = [sampled_atoms(study.prior, count, rng, settings.rule) for rng in streams]
    z, theta = np.vstack([p.z for p in parts]), np.vstack([p.theta for p in parts])
    return Grid(study, runs, Atoms(z, theta, np.full(len(z), 1 / len(z))))


def _by_gauss(study: Study, runs: np.ndarray, settings: Settings) -> Estimate | None:
    values = []
    for grid in _refinements(study, runs):
        values.append(grid.gain())
        # Two rules can agree by chance where the model is rough; three seldom do.
        change = 0 if is_finite(study.prior) else np.ptp(values[-3:]) if len(values) > 2 else np.inf
        if change <= min(1e-4 * min(values[-1], 1) + 1e-12, settings.accuracy or 1):
            bias = change + (0 if grid.exact else 1e-5 * values[-1]) + 1e-9
            return Estimate(values[-1], grid.method, bias=bias)
    return None


def _refinements(study: Study, runs: np.ndarray) -> Iterator[Grid]:
    if gauss_size(study.prior, 27) > 2**15:
        return
    for nodes in (12, 18, 27, 40, 64, 100, 160, 256, 400, 640, 1000):
        if gauss_size(study.prior, nodes) > 2**15:
            return
        grid = Grid(study, runs, gauss_atoms(study.prior, nodes))
        if grid.seconds > _SECONDS / 4:
            return
        yield grid


def _by_draws(study: Study, runs: np.ndarray, settings: Settings) -> Estimate | None:
    count, found = 128, None
    while True:
        grid = _on_draws(study, runs, settings, count)
        # Sampling smooth data is quicker than a fine grid for them.
        if grid.seconds > _SECONDS * (4 if settings.accuracy else 1) * (1 if grid.exact else 0.1):
            enough = found and found.error <= (settings.accuracy or min(0.005, found.value / 100))
            return found if enough else None
        found = _jackknife(list(grid.sums(_REPLICATES)), grid.method)
        wanted = settings.accuracy or min(1e-3, 3e-3 * found.value + 1e-9)
        if count > 128 and found.error <= wanted:
            return found
        count *= 4 if found.error > 2 * wanted else 2


def _jackknife(parts: list[tuple[np.ndarray, float]], method: str) -> Estimate:
    """Finitely many atoms have less to teach than the prior. Leaving some out shows how much."""
    count, total = len(parts), sum(joint for joint, _ in parts)
    whole = entropy(total).sum()
    without = [entropy(abs(total - joint) * count / (count - 1)).sum() for joint, _ in parts]
    noise = np.array([count * noise for _, noise in parts])
    pseudo = count * whole - (count - 1) * np.array(without) - noise
    correction = pseudo.mean() - (whole - noise.mean())
    return Estimate(max(pseudo.mean(), 0.0), method, pseudo, abs(correction) / 2)
