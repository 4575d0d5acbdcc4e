"""Frequentist confidence intervals for a binomial proportion, from one group's counts alone.

`scipy.stats.binomtest` computes the Wilson and Clopper-Pearson intervals for one pair of counts at
a time, so this module calls the same special functions on arrays. The methods are reviewed in
Brown, Cai and DasGupta (2001), "Interval estimation for a binomial proportion".
"""

import numpy as np
lazy from scipy import special

from smallsample.rates.sequential import SEQUENTIAL, compute_sequential_interval
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.roots import find_roots

INTERVALS = ("wald", "wilson", "agresti_coull", "jeffreys", "clopper-pearson", "mid-p", SEQUENTIAL)
# Pseudocounts of the Beta quantile: (successes, failures) for the lower limit, and the reverse for
# the upper limit.
_PSEUDOCOUNTS = {"jeffreys": (0.5, 0.5), "clopper-pearson": (0.0, 1.0)}
_MIN_SHAPE = 1e-30  # replaces a Beta shape of 0, which is a point mass
_NEWTON_TOLERANCE = 1e-8  # relative; the error after such a step is its square


def compute_confidence_interval(
    successes: Floats, trials: Floats, method: str, level: float
) -> tuple[Floats, Floats]:
    """Compute the lower and upper limits at confidence `level`, by a `method` in `INTERVALS`.

    The lower limit is 0 without successes, and the upper limit is 1 without failures.
    """
    if method == SEQUENTIAL:
        return compute_sequential_interval(successes, trials, level)
    is_beta = method in _PSEUDOCOUNTS or method == "mid-p"
    compute_limits = _compute_beta_limits if is_beta else _compute_normal_limits
    lower, upper = compute_limits(successes, trials, method, (1 - level) / 2)
    return np.where(successes > 0, lower, 0.0), np.where(trials - successes > 0, upper, 1.0)


def _compute_beta_limits(
    successes: Floats, trials: Floats, method: str, tail: float
) -> tuple[Floats, Floats]:
    """Compute limits that are quantiles of a Beta, or of two, with `tail` beyond each."""
    failures, is_mid_p = trials - successes, method == "mid-p"
    same_side, other_side = _PSEUDOCOUNTS["jeffreys" if is_mid_p else method]
    lower = special.betaincinv(successes + same_side, failures + other_side, tail)
    if is_mid_p:
        lower = _solve_mid_p(successes, failures, tail, lower)
    if _is_full_sample_space(successes, trials):
        return lower, 1 - lower[::-1]  # symmetry halves the work
    upper = special.betainccinv(successes + other_side, failures + same_side, tail)
    return lower, _solve_mid_p(successes, failures, 1 - tail, upper) if is_mid_p else upper


def _solve_mid_p(successes: Floats, failures: Floats, probability: float, start: Floats) -> Floats:
    """Solve P(S > `successes`) + P(S = `successes`) / 2 = `probability` for p, from `start`.

    The left side is the mean of two Beta distribution functions. Elements without a root, for
    which the limit is 0 or 1, keep their `start`.
    """
    successes, failures, limits = map(np.array, np.broadcast_arrays(successes, failures, start))
    has_root = (successes if probability < 0.5 else failures) > 0
    a = np.maximum(successes[has_root] + [[0], [1]], _MIN_SHAPE)
    b = np.maximum(failures[has_root] + [[1], [0]], _MIN_SHAPE)
    log_normalizer = special.betaln(a, b)

    def compute_residual(p: Floats, rows: Ints) -> tuple[Floats, Floats]:
        cdf = special.betainc(a[:, rows], b[:, rows], p)
        log_kernel = special.xlogy(a[:, rows] - 1, p) + special.xlog1py(b[:, rows] - 1, -p)
        density = np.exp(log_kernel - log_normalizer[:, rows])
        return cdf.mean(axis=0) - probability, density.mean(axis=0)

    initial = limits[has_root]
    tolerance = _NEWTON_TOLERANCE * initial * (1 - initial)
    limits[has_root] = find_roots(compute_residual, initial, 0, 1, tolerance)
    return limits


def _compute_normal_limits(
    successes: Floats, trials: Floats, method: str, tail: float
) -> tuple[Floats, Floats]:
    """Compute limits from the normal approximation, clipped to [0, 1]."""
    z = -special.ndtri(tail)
    divisor = np.where(trials > 0, trials, 1)
    count_variance = successes * (trials - successes) / divisor
    if method == "wald":
        centre, half_width = successes / divisor, z * np.sqrt(count_variance) / divisor
    else:
        adjusted_trials = trials + z * z
        centre = (successes + z * z / 2) / adjusted_trials
        if method == "wilson":
            half_width = z * np.sqrt(count_variance + z * z / 4) / adjusted_trials
        else:
            half_width = z * np.sqrt(centre * (1 - centre) / adjusted_trials)
    return np.maximum(centre - half_width, 0), np.minimum(centre + half_width, 1)


def _is_full_sample_space(successes: Floats, trials: Floats) -> bool:
    """Return whether `successes` is 0, 1, ..., n and every element of `trials` is n."""
    size = np.size(successes)
    return np.array_equal(successes, np.arange(size)) and bool(np.all(trials == size - 1))
