"""Models known only by their values: simulators, and the polynomials that stand in for them."""
