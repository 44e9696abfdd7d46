"""The gain of a given design, by sampling."""

import numpy as np

from lindley.criteria.base import Estimate, Settings
from lindley.numerics.pairs import log_likelihood, log_mean_ratio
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


def estimate_squared_error(study: Study, runs: np.ndarray, settings: Settings) -> Estimate:
    model, losses = study.likelihood, []
    for r in range(16):
        rng = settings.rng("score", r)
        theta = sampled_atoms(study.prior, 2048, rng, settings.rule).theta
        data, wanted = model(theta, runs), study.goal(theta) if study.goal else theta
        ys = [family[:64].quantile(rng.random((64, len(runs)))) for family in data]
        logs = log_likelihood(data, [y[:, None] for y in ys])
        weights = np.exp(logs - logs.max(1, keepdims=True))
        means = weights @ wanted / weights.sum(1, keepdims=True)
        losses.append(-((means - wanted[:64]) ** 2).sum(1).mean())
    return Estimate(float(np.mean(losses)), "nested sampling", np.array(losses))


def estimate_observed(study: Study, runs: np.ndarray, settings: Settings) -> Estimate:
    return estimate_gain(study, runs, settings)
