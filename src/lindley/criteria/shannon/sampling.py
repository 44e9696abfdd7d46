"""The gain of a given design, by sampling."""

import numpy as np

from lindley.criteria.base import Estimate, Settings
from lindley.numerics.pairs import log_mean_ratio
from lindley.numerics.rules import sampled_atoms, uniforms
from lindley.study.study import Study


def estimate_gain(study: Study, runs: np.ndarray, settings: Settings) -> Estimate:
    model, prior, p = study.likelihood, study.prior, len(study.prior.names)
    if study.goal is not None:
        raise NotImplementedError("The gain about targets")
    bounds, draws = [], 8192
    for r in range(16):
        rng = settings.rng("score", r)
        u = uniforms(1024, p + len(runs) * len(model.responses), rng, settings.rule)
        own = model(prior.values(prior.latent(u[:, :p])), runs)
        noise = np.split(u[:, p:], len(own), axis=1)
        ys = [family.quantile(part) for family, part in zip(own, noise, strict=True)]
        inner = model(sampled_atoms(prior, draws, rng, settings.rule).theta, runs)
        ratio = log_mean_ratio(own, ys, inner)
        lower = np.log(draws + 1) - np.logaddexp(ratio + np.log(draws), 0)
        bounds.append((lower.mean(), -ratio.mean()))
    low, high = map(float, np.mean(bounds, axis=0))
    interval = (low, high) if high - low > 2 * (settings.accuracy or 0.01) else None
    middle = np.mean(bounds, axis=1)
    return Estimate((low + high) / 2, "nested sampling", middle, (high - low) / 2, interval)
