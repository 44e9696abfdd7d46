"""Posteriors, of observed and of simulated data alike: likelihood, modes and samplers."""
