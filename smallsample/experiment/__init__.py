"""Exact and simulated errors of estimators, as weighted sums over the outcomes of a sample.

The notation follows Cestnik (2019), "the paper": `p` is the true probability, `p_d` the distortion
of the prior, and `d_s` the distortion of the sample, in grid steps.
"""
