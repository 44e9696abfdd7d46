"""The modes of the posterior of observed data, found apart from any sampler.

Tempering follows the mass. With unknown noise it settles where all the signal is noise, and never
meets a narrow mode that holds nearly all of the posterior. But that mode is a short climb from one
of the likeliest of many draws from the prior, which are called scouts here.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri, logsumexp, softmax

from lindley.estimators.chart import Chart
from lindley.estimators.modes import distinct_modes
from lindley.estimators.pairs import DataSets
from lindley.estimators.posteriors import Posteriors
from lindley.estimators.simulation import Batch, Simulation
from lindley.posterior.belief import LogLikelihood, Stratum
from lindley.posterior.data import Likelihood
from lindley.posterior.smc import Particles
from lindley.priors.gaussians import Gaussians
from lindley.priors.marginals import Discrete
from lindley.priors.rules import uniforms
from lindley.settings import Settings
from lindley.study.study import Study

# Less of the mass than this is left out. A one-in-a-billion mode must not set a standard deviation.
_LEAST_MASS = 1e-6
_AS_HIGH = 0.05  # in log density
_FAR = 2.5  # brings a mode five prior standard deviations out within reach
_DRAWS = 256  # for each mode that the particles have missed
_WIDER = 1.3  # than the normal approximation at a mode, for those draws


@dataclass(frozen=True)
class Modes:
    """Normal approximations at the peaks, in the coordinates of a stratum's particles."""

    normals: Gaussians
    log_masses: np.ndarray  # by Laplace's method
    hits: int  # how many of the starts reached the highest peak


def scouts(stratum: Stratum, count: int, rng: np.random.Generator) -> np.ndarray:
    """The last quarter are from a wider prior, for modes that the prior finds unlikely."""
    z = stratum.prior.latent(uniforms(count, len(stratum.free), rng))
    z[count - count // 4 :, ~stratum.prior.are(Discrete)] *= _FAR
    return z[:, stratum.free]


def likeliest(points: np.ndarray, log_likelihoods: np.ndarray, count: int) -> np.ndarray:
    """The best `count` scouts, of which the last quarter are again the far ones."""
    near, chosen = len(points) - len(points) // 4, []
    for some, most in (
        (np.arange(near), count - count // 4),
        (np.arange(near, len(points)), count // 4),
    ):
        best = some[np.argpartition(-log_likelihoods[some], min(most, len(some)) - 1)[:most]]
        chosen.append(best[np.argsort(-log_likelihoods[best])])
    return points[np.concatenate(chosen)]


def find_modes(study: Study, data: Likelihood, stratum: Stratum, starts: np.ndarray) -> Modes:
    """Climb from the starts, of which the first is near to the data."""
    runs, ys, counts = data.rows()
    simulation = Simulation(study, runs, Settings())
    z = simulation.snap(stratum.coordinates(starts))
    theta, order = study.prior.values(z[:1]), simulation.groups.order
    ys, counts = [y[None, order] for y in ys], [count[order] for count in counts]
    sets = DataSets(simulation.predict(theta), ys, simulation.groups, simulation.factored, counts)
    chart = Chart(simulation)
    steps = np.full(len(chart.moving), max(study.likelihood.precision, 1e-6))
    posteriors = Posteriors(chart, True, Batch(0, z[:1], theta, z[:1], sets), steps)
    peaks, _, hits = distinct_modes(posteriors, z[None], _LEAST_MASS, steps=40)
    peaks = peaks[0]

    # A discrete coordinate stays within about its own cell.
    covariances = np.zeros((len(peaks.z), z.shape[1], z.shape[1]))
    covariances[:, chart.moving[:, None], chart.moving] = np.linalg.inv(peaks.curvature)
    for j, (nodes, weights) in simulation.cells.items():
        covariances[:, j, j] = weights[np.searchsorted(nodes, peaks.z[:, j])] ** 2
    covariances = covariances[:, stratum.free][:, :, stratum.free]
    roots = np.linalg.cholesky(covariances * (1 + 1e-10 * np.eye(covariances.shape[1])))
    points = peaks.z[:, stratum.free]
    normals = Gaussians(np.full(len(points), 1 / len(points)), points, roots)
    heights = stratum.log_prior(points) + data(stratum.theta(points))
    volumes = np.log(np.sqrt(2 * np.pi) * roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
    # Points along one ridge, and mirror images, are as high as each other.
    return Modes(normals, heights + volumes, int(hits[0] @ (heights >= heights.max() - _AS_HIGH)))


def trimmed(stratum: Stratum) -> Stratum:
    """Without the lightest particles, which together hold next to none of the mass."""
    now = stratum.particles
    order = np.argsort(now.weights)
    weights = now.weights.copy()
    weights[order[now.weights[order].cumsum() < _LEAST_MASS / 10]] = 0
    return replace(stratum, particles=replace(now, weights=weights / weights.sum()))


def grafted(
    stratum: Stratum, modes: Modes, likelihood: LogLikelihood, rng: np.random.Generator
) -> tuple[Stratum, float]:
    """With the modes that the particles lack, and the share of the posterior that those hold.

    Around such modes, the particles give way to importance samples. The two estimate the evidence
    of separate regions, so their masses add.
    """
    now, size = stratum.particles, stratum.free.sum()
    reach = _WIDER**2 * chdtri(size, 1e-3)
    held = np.log((modes.normals.distances(now.points) < reach) @ now.weights) + now.log_evidence
    least = np.maximum(held + np.log(3), now.log_evidence + np.log(_LEAST_MASS))
    if not (missed := modes.log_masses > least).any():
        return stratum, 0.0
    around = modes.normals[missed]
    # Equal shares give a slight mode as many draws as a great one.
    proposal = Gaussians(np.full(len(around), 1 / len(around)), around.means, _WIDER * around.roots)
    points = proposal.draw(rng.random((count := _DRAWS * len(around), size)))
    points = points[(around.distances(points) < reach).any(axis=0)]
    density = stratum.log_prior(points) + likelihood(stratum.theta(points))
    new = density - proposal.log_density(points) - np.log(count)
    kept = ~(around.distances(now.points) < reach).any(axis=0)
    if logsumexp(new) < logsumexp(held[missed]) + np.log(2):  # Laplace's method overstated them
        return stratum, 0.0
    logs = np.append(np.log(now.weights[kept]) + now.log_evidence, new)
    densities = np.vstack([now.densities[kept], np.column_stack([density, 0 * new])])
    after = Particles(
        np.vstack([now.points[kept], points]), densities, softmax(logs), logsumexp(logs)
    )
    return replace(stratum, particles=after), float(np.exp(logsumexp(new) - after.log_evidence))
