"""The study of the simulation benchmark, which simdesign.R repeats in R."""

import numpy as np

from smallsample.utils.arrays import Floats


def draw_sample(rng: np.random.Generator, n: int, df: int) -> tuple[Floats, float]:
    """Draw `n` observations from Student's t, whose centre is 0."""
    return rng.standard_t(df, n), 0.0


def estimate_mean(data: Floats) -> float:
    """Return the sample mean."""
    return float(data.mean())


def estimate_median(data: Floats) -> float:
    """Return the sample median."""
    return float(np.median(data))
