"""Distributions of responses, by the names that formulas use."""

from lindley.study.families.base import Family
from lindley.study.families.continuous import Gamma, LogNormal, Normal, StudentT
from lindley.study.families.counts import Bernoulli, Binomial, NegativeBinomial, Poisson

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
