"""Distributions of responses, by the names that formulas use."""

from lindley.models.families.base import Family
from lindley.models.families.continuous import Gamma, LogNormal, Normal, StudentT
from lindley.models.families.counts import Bernoulli, Binomial, NegativeBinomial, Poisson

FAMILIES: dict[str, type[Family]] = {
    "normal": Normal,
    "lognormal": LogNormal,
    "student_t": StudentT,
    "gamma": Gamma,
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
}
