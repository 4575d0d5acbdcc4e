"""The functions of a simulation study: a data generator, two methods and a metric."""

import numpy as np
from scipy import special


def draw_sample(rng, n, df):
    """Return `n` observations from Student's t, and their true centre. Draw only from `rng`."""
    return rng.standard_t(df, size=n), 0.0


def estimate_mean(data):
    """Return the mean with Student's 95% interval. A method may also return just an estimate."""
    return estimate_trimmed_mean(data, trim=0)


def estimate_trimmed_mean(data, trim):
    """Return the mean without `trim` of each tail, and Tukey and McLaughlin's 95% interval."""
    n, cut = data.size, min(int(trim * data.size), (data.size - 2) // 2)
    kept = np.sort(data)[cut : n - cut]
    winsorized = data.clip(kept[0], kept[-1])
    standard_error = np.sqrt(n * winsorized.var() / (kept.size * (kept.size - 1)))
    estimate, margin = kept.mean(), special.stdtrit(kept.size - 1, 0.975) * standard_error
    return {"estimate": estimate, "lower": estimate - margin, "upper": estimate + margin}


def is_far(result, truth):
    """Score one result. The study reports the mean of this over the repeats."""
    return abs(result["estimate"] - truth) > 0.5
