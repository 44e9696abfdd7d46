"""The problem: factors, priors, models, limits and the study file."""
