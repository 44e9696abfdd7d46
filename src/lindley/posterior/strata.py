"""The posterior as weighted particles, which take in data a batch at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy.special import logsumexp, softmax

from lindley.effort import inference as effort
from lindley.errors import InputError, NoAnswer
from lindley.inference.grouped import PopulationLikelihood
from lindley.inference.likelihood import Likelihood
from lindley.inference.modes import laplace_approximations
from lindley.inference.populations import PopulationPosteriors
from lindley.inference.posteriors import Posteriors
from lindley.inference.smc import Particles, defensive, temper
from lindley.numerics.arrays import power_of_two
from lindley.priors.marginals import Discrete, Guess
from lindley.priors.normal_mixture import NormalMixture, effective_count, fit_gaussians
from lindley.priors.prior import Prior
from lindley.priors.rules import finite_atoms, product, uniforms

LogDensity = Callable[[np.ndarray], np.ndarray]

# Less of the mass than this is left out. A one-in-a-billion mode must not set a standard deviation.
LEAST_MASS = 1e-6
COMPONENTS = 16  # of the mixture that guides the particles' moves
_STRATA = 12  # so many combinations of discrete values each have particles of their own
_MOST_VALUES = 2**16  # of a finite prior, whose posterior is then an exact sum
_ENOUGH = 0.45  # the effective fraction of particles below which they are moved
_WALK, _MOST_STAGES = 40, 400  # tempering stages before a jump to the modes, and after it
_EFFECTIVE_DRAWS = 2**15  # wanted in the end: means are then good to 0.5% of a standard deviation
_MOST_DRAWS, _MOST_NUMBERS = 2**18, 2**21
_EFFICIENT = 0.7  # an importance sample that could gain little from a better proposal
_ANCESTRY = 4  # particles share ancestors, so they are worth less than their weights suggest


@dataclass(frozen=True)
class Stratum:
    """Particles for one value of the leading discrete parameters, such as one rival model.

    Kept apart, a model that the first data all but rule out can still win in the end.
    """

    prior: Prior
    anchor: np.ndarray  # (p,): the coordinates that are not `free`
    free: np.ndarray  # which coordinates the particles hold
    log_share: float  # of the prior
    particles: Particles
    count: int  # of the particles after a renewal
    exact: bool = False  # the particles are all the values that there are

    @property
    def is_sampled(self) -> bool:
        """Whether it is still possible, and has continuous parameters."""
        return self.log_share > -np.inf and not self.prior.are(Discrete).all()

    def coordinates(self, points: np.ndarray) -> np.ndarray:
        z = np.tile(self.anchor, (len(points), 1))
        z[:, self.free] = points
        return z

    def theta(self, points: np.ndarray) -> np.ndarray:
        return self.prior.values(self.coordinates(points))

    def log_prior(self, points: np.ndarray) -> np.ndarray:
        held = self.anchor[~self.free]
        constant = 0.5 * (held**2 + np.log(2 * np.pi)).sum()
        return self.prior.log_density(self.coordinates(points)) + constant

    def log_posterior(self, likelihood: LogDensity, points: np.ndarray) -> np.ndarray:
        return self.log_prior(points) + likelihood(self.theta(points))

    def modes(self, data: Likelihood, starts: np.ndarray) -> tuple[NormalMixture, np.ndarray]:
        """Equal shares of the normal approximations at the peaks, and the starts at each."""
        kind = PopulationPosteriors if isinstance(data, PopulationLikelihood) else Posteriors
        z, covariances, hits = laplace_approximations(
            self.prior, data, self.coordinates(starts), LEAST_MASS, kind
        )
        covariances = covariances[:, self.free][:, :, self.free]
        roots = np.linalg.cholesky(covariances * (1 + 1e-10 * np.eye(self.free.sum())))
        return NormalMixture(np.full(len(z), 1 / len(z)), z[:, self.free], roots), hits

    def absorb(
        self,
        old: Callable[[], Likelihood],
        new: Likelihood,
        components: int,
        rng: np.random.Generator,
    ) -> "Stratum":
        """Take in more data. The likelihood of the old is made only if particles have to move."""
        now = self.particles
        log_likelihoods = new(self.theta(now.points))
        if not np.isfinite(log_likelihoods[now.weights > 0]).any():
            return replace(self, log_share=-np.inf)
        densities = np.column_stack([now.densities.sum(axis=1), log_likelihoods])
        weights = softmax(logs := np.log(now.weights) + log_likelihoods)
        if self.exact or effective_count(weights) > _ENOUGH * self.count:
            after = Particles(now.points, densities, weights, now.log_evidence + logsumexp(logs))
            return replace(self, particles=after)
        earlier = old()

        def bridge(points: np.ndarray) -> np.ndarray:
            theta = self.theta(points)
            return np.column_stack([self.log_prior(points) + earlier(theta), new(theta)])

        start = Particles(now.points, densities, now.weights, now.log_evidence)
        stages = temper(start, bridge, self.count, components, rng)
        *_, now = islice(stages, _WALK + 5 * self.free.sum())
        if now.temperature == 1:
            return replace(self, particles=now)
        # Tempering walks one standard deviation a stage, too slow for data far from the prior.
        fit, both = fit_gaussians(now.points, now.weights, 4, 1024), earlier + new
        start_from = NormalMixture.blend((0.9, self.modes(both, fit.means)[0]), (0.1, fit))
        return self._tempered(start_from, both, rng)

    def restarted(
        self, data: Likelihood, others: list["Stratum"], rng: np.random.Generator
    ) -> "Stratum":
        """Tempered afresh, from fits to these particles and to others that may know better."""
        each = [own.particles for own in (self, *others)]
        shares = softmax([own.log_evidence for own in each]) + 0.05  # an evidence may be wrong
        fits = [defensive(fit_gaussians(own.points, own.weights, COMPONENTS, 2048)) for own in each]
        return self._tempered(NormalMixture.blend(*zip(shares, fits, strict=True)), data, rng)

    def _tempered(
        self, start: NormalMixture, data: Likelihood, rng: np.random.Generator
    ) -> "Stratum":
        def bridge(points: np.ndarray) -> np.ndarray:
            reference = start.log_density(points)
            return np.column_stack([reference, self.log_posterior(data, points) - reference])

        points = start.draw(rng.random((self.count, self.free.sum())))
        first = Particles(points, bridge(points), np.full(len(points), 1 / len(points)))
        stages = temper(first, bridge, self.count, COMPONENTS, rng)
        *_, now = islice(stages, _MOST_STAGES + 10 * self.free.sum())
        if now.temperature < 1:
            raise NoAnswer(
                "The data are so far from anything that the model predicts that no posterior was "
                "found. Check their units, and widen the priors or the noise."
            )
        return replace(self, particles=now)

    def refined(self, data: Likelihood, rng: np.random.Generator) -> "Stratum":
        """Adaptive importance sampling on quasi-random draws, if that beats the particles."""
        now, wanted, size = self.particles, _EFFECTIVE_DRAWS, self.free.sum()
        most = min(effort.REFINEMENT / data.seconds if data.size else np.inf, _MOST_NUMBERS / size)
        for attempt in range(0 if self.exact or self.log_share == -np.inf else 3):
            count = power_of_two(max(min(wanted, most, _MOST_DRAWS), _ANCESTRY * self.count))
            proposal = defensive(fit_gaussians(now.points, now.weights, 2 * COMPONENTS, 2048))
            points = proposal.draw(_shuffled(count, size, rng))
            density = self.log_posterior(data, points)
            weights = softmax(logs := density - proposal.log_density(points))
            before = effective_count(now.weights) / (1 if attempt else _ANCESTRY)
            if not effective_count(weights) > before:
                break
            densities = np.column_stack([density, np.zeros(count)])
            now = Particles(points, densities, weights, logsumexp(logs) - np.log(count))
            if (efficiency := effective_count(weights) / count) > _EFFICIENT:
                break
            wanted = _EFFECTIVE_DRAWS / efficiency
        return replace(self, particles=now)


def _shuffled(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """In their own order, Sobol points would fall in step with systematic resampling."""
    return rng.permutation(uniforms(count, size, rng))


def first_strata(prior: Prior, count: int, rng: np.random.Generator) -> list[Stratum]:
    """The prior, as `count` particles in each stratum."""
    size = len(prior.names)
    for name in np.array(prior.names)[prior.are(Guess)][:1]:
        guess = prior.mean[prior.names.index(name)]
        low, high = sorted([guess / 3, guess * 3]) if guess else (-1, 1)
        raise InputError(
            f"Parameter {name} is only a guess, and learning from data needs a prior. Give it one, "
            f'such as "90% between {low:.2g} and {high:.2g}", or a number if it is known.'
        )
    if atoms := finite_atoms(prior, _MOST_VALUES):
        every = Particles(atoms.z, np.zeros((len(atoms), 2)), atoms.weights)
        return [
            Stratum(prior, np.zeros(size), np.ones(size, bool), 0, every, len(atoms), exact=True)
        ]
    free, rules, start, cells = np.ones(size, bool), [(np.zeros(1), np.ones(1))] * size, 0, 1
    for part in prior.parts:
        own, start = slice(start, start + part.size), start + part.size
        rivals = prior.names[own] == ("model",)
        if isinstance(part, Discrete) and (rivals or cells * len(part.weights) <= _STRATA):
            free[own], rules[own], cells = False, part.nodes(1), cells * len(part.weights)
    strata = []
    for anchor, share in zip(*product(rules), strict=True):
        points = prior.latent(_shuffled(count, size, rng))[:, free]
        particles = Particles(points, np.zeros((count, 2)), np.full(count, 1 / count))
        strata.append(Stratum(prior, anchor, free, np.log(share), particles, count))
        particles.densities[:, 0] = strata[-1].log_prior(points)
    return strata


def log_masses(strata: list[Stratum]) -> np.ndarray:
    """The prior share of each stratum times its evidence."""
    masses = np.array([own.log_share + own.particles.log_evidence for own in strata])
    if not np.isfinite(masses).any():
        raise NoAnswer(
            "No value of the parameters that the prior allows could have given these data. "
            "Check the data, or widen the priors."
        )
    return masses


def pooled(strata: list[Stratum]) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates and the weights of all the particles."""
    shares = softmax(log_masses(strata))
    weights = [share * own.particles.weights for share, own in zip(shares, strata, strict=True)]
    z = [own.coordinates(own.particles.points) for own in strata]
    return np.concatenate(z), np.concatenate(weights)
