"""Models that are differential equations."""
