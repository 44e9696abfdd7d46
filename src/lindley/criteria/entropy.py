"""Maximum entropy sampling, and its limit when the noise is large (Sebastiani and Wynn)."""

import math
from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from lindley import literature
from lindley.criteria.criterion import Criterion
from lindley.criteria.objective import Kernel, Objective, padded_size
from lindley.criteria.shannon.criterion import Shannon
from lindley.effort import inference as effort
from lindley.effort.costs import affordable
from lindley.errors import InputError
from lindley.estimators.estimate import Estimate
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array, library
from lindley.priors.rules import Atoms, gauss_rule
from lindley.settings import Settings
from lindley.space.allowed import pool_of_runs
from lindley.study.study import Study


def _refuse_targets(criterion: Criterion) -> None:
    if criterion.study.goal:
        raise InputError(
            f"The criterion '{criterion.name}' is about all the parameters together. "
            "For targets or rival models, use shannon."
        )


class Entropy(Shannon):
    """The entropy of the data is the gain plus the entropy of the noise."""

    name, label = "entropy", "Marginal entropy of the data"
    brief, sources = "", (literature.LINDLEY, literature.ENTROPY)
    in_loop = takes_groups = False

    def __init__(self, study: Study, settings: Settings) -> None:
        super().__init__(study, settings)
        _refuse_targets(self)
        self.pool = pool_of_runs(study.space, settings.rng("pool"))[:64]
        self._require_steady_noise(self.pool)

    def _require_steady_noise(self, runs: np.ndarray) -> None:
        data = self.model(self.atoms(8, "probe").theta[:8], runs)
        for name, family in zip(self.model.responses, data, strict=True):
            if np.ptp(family.frozen().entropy(), axis=1).max() > 1e-9:
                raise InputError(
                    "Maximum entropy sampling needs noise whose entropy is the same at every run, "
                    f"but that of {name} changes with the factors: it would seek the noisiest "
                    "runs. Use the criterion shannon, which allows for this."
                )

    def assess(self, design: np.ndarray) -> Estimate:
        runs, gain = self.whole(design), super().assess(design)
        self._require_steady_noise(np.vstack([self.pool[:1], runs]))
        count = affordable(effort.PROBE, self.model.cost, 16, 4096)
        each = []
        for atoms in (self.atoms(count, "noise", r) for r in range(4)):
            data = self.model(atoms.theta, runs[:1])
            each.append(len(runs) * sum(atoms.weights @ f.frozen().entropy()[:, 0] for f in data))
        noise = float(np.mean(each))
        return replace(
            gain,
            value=gain.value + noise,
            bias=math.hypot(gain.bias, np.ptp(each)),
            interval=gain.interval and (gain.interval[0] + noise, gain.interval[1] + noise),
            details={"shannon_gain": gain.value},
        )

    def relaxed(self, pool: np.ndarray) -> None:
        return None


def _large_variance(data: Observation, weights: Array) -> Array:
    """For each response and run: the prior variance of its mean, over twice that of its noise."""
    mean, sd = data.as_normal()
    log_sd = library(sd).log(sd)
    of_mean = weights @ (mean - weights @ mean) ** 2 / (2 * weights @ sd**2)
    return of_mean + weights @ (log_sd - weights @ log_sd) ** 2


class _Spread(Kernel):
    model: Model
    theta: Array
    weights: Array
    done: Array

    def _each(self, runs: Array) -> Array:
        terms = _large_variance(self.model.predict(self.theta, runs), self.weights)
        return terms.reshape(-1, len(runs)).sum(axis=0)

    def score(self, design: Array, counts: Array) -> Array:
        counts = jnp.append(np.ones(len(self.done)), counts)
        return counts @ self._each(jnp.concatenate([self.done, design]))

    def evaluated(self, runs: np.ndarray) -> np.ndarray:
        return np.vstack([self.done, runs])

    def padded(self, runs: int) -> int:
        return padded_size(runs)

    def replaced(self, design: Array, counts: Array, i: Array, options: Array) -> Array:
        return self.score(design, counts) - self._each(design[i][None]) + self._each(options)

    def seconds(self, runs: int) -> tuple[float, float]:
        each = len(self.theta) * self.model.cost
        return effort.VALUES_PER_GRADIENT * runs * each, each


class LargeVariance(Criterion):
    name, label = "large-variance", "Large-variance approximation to the gain"
    sources, in_nats, takes_groups = Entropy.sources, True, False

    def __init__(self, study: Study, settings: Settings) -> None:
        super().__init__(study, settings)
        self.require_priors()
        _refuse_targets(self)

    def _gauss(self, nodes: int) -> Atoms | None:
        wanted = self.settings.rule in ("auto", "gauss") and not effort.is_dear(self.model.cost)
        return gauss_rule(self.prior, nodes, 4096 * wanted)

    def assess(self, design: np.ndarray) -> Estimate:
        runs = self.whole(design)

        def value(atoms: Atoms) -> float:
            return float(_large_variance(self.model(atoms.theta, runs), atoms.weights).sum())

        exact = Shannon(self.study, replace(self.settings, rule="auto")).assess(design)
        if (fine := self._gauss(64)) and (coarse := self._gauss(41)):
            found = Estimate(value(fine), "Gauss quadrature", bias=abs(value(fine) - value(coarse)))
        else:
            count = affordable(effort.ENUMERATION / 16, len(runs) * self.model.cost, 64, 2**14)
            each = np.array([value(self.atoms(count, "score", r)) for r in range(8)])
            found = Estimate(each.mean(), "mean over draws", each)
        details = {"shannon_gain": exact.value, "shannon_error": exact.error}
        return replace(found, details=details | {"approximation_error": found.value - exact.value})

    def objective(self, pool: np.ndarray, runs: int) -> Objective:
        count = affordable(effort.QUICK_GRADIENT, runs * self.model.cost, 256, 4096)
        atoms = self._gauss(64) or self.atoms(count, "search")
        kernel = _Spread(
            model=self.model, theta=atoms.theta, weights=atoms.weights, done=self.study.done
        )
        return Objective([kernel], noise=1e-11)

    def efficiency(self, value: float, best: float) -> float | None:
        return value / best if best > 0 else None
