"""Calibration studies: the coverage and error of `estimate` on groups with known true rates."""
