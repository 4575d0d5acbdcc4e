"""Estimates of the probability of types that a sample does not contain."""
