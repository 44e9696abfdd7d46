"""Showing results: terminal, plots and HTML."""
