"""The expected Shannon information gain."""
