"""Chart specifications, their rendering with Matplotlib, and the public `plot_*` functions.

A chart holds the numbers that it shows, so rendering computes no statistics.
"""
