"""Updating on data."""
