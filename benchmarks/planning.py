"""Sample sizes, against statsmodels' normal approximation and an exact scan in SciPy.

The size of an input is about the number of trials that its plan needs.
"""

import math

import numpy as np
lazy from scipy.stats import binom
lazy from statsmodels.stats.proportion import samplesize_proportions_2indep_onetail

import smallsample as ss

_RATE, _POWER, _ALPHA = 0.2, 0.8, 0.05


def make_lift(trial_count: int) -> float:
    """Return a lift that about `trial_count` trials per arm detect."""
    return 8 / math.sqrt(trial_count)


def plan_lift(lift: float) -> int:
    """Return the trials per arm that detect `lift`."""
    return ss.plan_sample_size(_RATE, lift=lift, power=_POWER).trials


def plan_lift_with_statsmodels(lift: float) -> float:
    """Approximate the same number by a closed formula."""
    return samplesize_proportions_2indep_onetail(_RATE * lift, _RATE, _POWER, alpha=_ALPHA)


def make_bound(trial_count: int) -> float:
    """Return an upper bound on the rate that about `trial_count` trials can show."""
    return _RATE + 1 / math.sqrt(trial_count)


def plan_bound(bound: float) -> int:
    """Return the trials from which every sample size shows that the rate is below `bound`."""
    return ss.plan_sample_size(_RATE, below=bound, power=_POWER).trials


def plan_bound_with_scipy(bound: float) -> int:
    """Find the same number from the exact power of every size near the normal approximation."""
    approximation = 1 / (bound - _RATE) ** 2
    margin = 10 * math.sqrt(approximation)
    sizes = np.arange(int(approximation - margin), int(approximation + margin))
    power = binom.cdf(binom.ppf(_ALPHA, sizes, bound) - 1, sizes, _RATE)
    return int(sizes[power < _POWER][-1]) + 1
