"""Improving a design, given only an objective and a space."""
