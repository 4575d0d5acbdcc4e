"""The report sections of a calibration study."""
