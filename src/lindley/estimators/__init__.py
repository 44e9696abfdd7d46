"""Averages over the experiments that a design might give."""
