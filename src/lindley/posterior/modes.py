"""The modes of the posterior of observed data, found apart from any sampler.

Tempering follows the mass. With unknown noise it settles where all the signal is noise, and never
meets a narrow mode that holds nearly all of the posterior. But that mode is a short climb from one
of the likeliest of many draws from the prior, which are therefore screened for starts.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri, logsumexp, softmax

from lindley.inference.likelihood import Likelihood
from lindley.inference.smc import Particles
from lindley.posterior.strata import LEAST_MASS, Stratum
from lindley.priors.marginals import Discrete
from lindley.priors.normal_mixture import NormalMixture
from lindley.priors.rules import uniforms

RESTART_SHARE = 0.05  # once missed modes hold more than this, the particles start again from them
_AS_HIGH = 0.05  # in log density
_FAR = 2.5  # brings a mode five prior standard deviations out within reach
_DRAWS = 256  # for each mode that the particles have missed
_WIDER = 1.3  # than the normal approximation at a mode, for those draws
_OUTSIDE = 1e-3  # of their mass lies outside the mode's own region
# Of the mass that the particles give a mode: it was missed if Laplace's method gives it so many
# times more, and importance sampling then confirms it.
_SUSPECTED, _CONFIRMED = 3, 2


@dataclass(frozen=True)
class Modes:
    """Normal approximations at the peaks, in the coordinates of a stratum's particles."""

    normals: NormalMixture
    log_masses: np.ndarray  # by Laplace's method
    hits: int  # how many of the starts reached the highest peak


def screening_draws(stratum: Stratum, count: int, rng: np.random.Generator) -> np.ndarray:
    """The last quarter are from a wider prior, for modes that the prior finds unlikely."""
    z = stratum.prior.latent(uniforms(count, len(stratum.free), rng))
    z[count - count // 4 :, ~stratum.prior.are(Discrete)] *= _FAR
    return z[:, stratum.free]


def likeliest(points: np.ndarray, log_likelihoods: np.ndarray, count: int) -> np.ndarray:
    """The best `count` screening draws, of which the last quarter are again the far ones."""
    parts, chosen = np.split(np.arange(len(points)), [len(points) - len(points) // 4]), []
    for some, most in zip(parts, (count - count // 4, count // 4), strict=True):
        best = some[np.argpartition(-log_likelihoods[some], min(most, len(some)) - 1)[:most]]
        chosen.append(best[np.argsort(-log_likelihoods[best])])
    return points[np.concatenate(chosen)]


def find_modes(stratum: Stratum, data: Likelihood, starts: np.ndarray) -> Modes:
    """Climb from the starts, and from the particle of highest density."""
    now = stratum.particles
    top = now.points[now.densities.sum(axis=1).argmax()]
    normals, hits = stratum.modes(data, np.vstack([top, starts]))
    heights = stratum.log_posterior(data, normals.means)
    volumes = np.log(np.sqrt(2 * np.pi) * normals.roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
    # Points along one ridge, and mirror images, are as high as each other.
    return Modes(normals, heights + volumes, int(hits @ (heights >= heights.max() - _AS_HIGH)))


def trimmed(stratum: Stratum) -> Stratum:
    """Without the lightest particles, which together hold next to none of the mass."""
    now = stratum.particles
    order, weights = np.argsort(now.weights), now.weights.copy()
    weights[order[now.weights[order].cumsum() < LEAST_MASS / 10]] = 0
    return replace(stratum, particles=replace(now, weights=weights / weights.sum()))


def with_missed_modes(
    stratum: Stratum, modes: Modes, data: Likelihood, rng: np.random.Generator
) -> tuple[Stratum, float]:
    """With the modes that the particles lack, and the share of the posterior that those hold.

    Around such modes, the particles give way to importance samples. The two estimate the evidence
    of separate regions, so their masses add.
    """
    now, size = stratum.particles, stratum.free.sum()
    reach = _WIDER**2 * chdtri(size, _OUTSIDE)
    held = np.log((modes.normals.distances(now.points) < reach) @ now.weights) + now.log_evidence
    least = np.maximum(held + np.log(_SUSPECTED), now.log_evidence + np.log(LEAST_MASS))
    if not (missed := modes.log_masses > least).any():
        return stratum, 0.0
    around = modes.normals[missed]
    # Equal shares give a slight mode as many draws as a great one.
    proposal = NormalMixture(
        np.full(len(around), 1 / len(around)), around.means, _WIDER * around.roots
    )
    points = proposal.draw(rng.random((count := _DRAWS * len(around), size)))
    points = points[(around.distances(points) < reach).any(axis=0)]
    density = stratum.log_posterior(data, points)
    new = density - proposal.log_density(points) - np.log(count)
    if logsumexp(new) < logsumexp(held[missed]) + np.log(_CONFIRMED):
        return stratum, 0.0
    kept = ~(around.distances(now.points) < reach).any(axis=0)
    logs = np.append(np.log(now.weights[kept]) + now.log_evidence, new)
    densities = np.vstack([now.densities[kept], np.column_stack([density, 0 * new])])
    points = np.vstack([now.points[kept], points])
    after = Particles(points, densities, softmax(logs), logsumexp(logs))
    return replace(stratum, particles=after), float(np.exp(logsumexp(new) - after.log_evidence))
