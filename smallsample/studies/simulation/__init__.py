"""Simulation studies, and the Monte Carlo engine that `calibration` and `unseen` share."""
