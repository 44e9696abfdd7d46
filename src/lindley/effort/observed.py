"""The work that the posterior of a population's observed data may take. All is in seconds."""

from lindley.effort.costs import affordable
from lindley.numerics.arrays import power_of_two

TEMPERING = 5e-5  # for one likelihood: tempering takes some hundred thousand
IMPORTANCE = 1.0  # for one round of importance sampling
RULE = 0.02  # for one likelihood, beyond which only a gross error calls for a finer rule
MISFIT = 0.5  # for the check of the mixture that stands for the posterior
MEMBER = 2.0  # for draws of one member's effects

_ROUND = 2**11  # quasi-random draws: a few rounds of these give means to 1% of an sd


def round_size(likelihood: float, size: int) -> int:
    """Draws in one round: at least enough for a covariance of this size."""
    least = power_of_two(max(256, 32 * size))
    return affordable(IMPORTANCE, likelihood, least, max(least, _ROUND))
