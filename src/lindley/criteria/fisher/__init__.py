"""Criteria that are functions of the Fisher information."""
