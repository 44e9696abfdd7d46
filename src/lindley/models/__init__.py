"""From parameters and runs to the distribution of the data."""
