"""Models that JAX cannot trace, and that may take long over each call."""
