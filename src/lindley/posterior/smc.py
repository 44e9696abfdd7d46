"""Sequential Monte Carlo, for the posterior of observed data."""

from lindley.inference.smc import Particles, resample

__all__ = ["Particles", "resample"]
