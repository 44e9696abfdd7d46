"""Averages over simulated data sets, each with a posterior found by importance sampling."""
