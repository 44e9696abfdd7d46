"""Pictures of results. Each takes Matplotlib axes, or makes new ones, and returns them."""

from lindley.report.plots.design import equivalence, predictive, profile, runs
from lindley.report.plots.figures import comparison, gain, posterior, precision, sensitivity
from lindley.report.plots.sites import sites

__all__ = [
    "comparison", "equivalence", "gain", "posterior", "precision", "predictive", "profile", "runs",
    "sensitivity", "sites",
]  # fmt: skip
