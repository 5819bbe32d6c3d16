"""Simulated data for the examples. It backs no claim about accuracy on real imagery."""
