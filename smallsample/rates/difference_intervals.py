"""Confidence intervals for the difference of two binomial proportions, p1 - p2.

The methods are those of Newcombe (1998), "Interval estimation for the difference between
independent proportions"; Agresti and Caffo (2000), "Simple and effective confidence intervals for
proportions and differences of proportions"; and Miettinen and Nurminen (1985), "Comparative
analysis of two rates".
"""

from statistics import NormalDist

import numpy as np

from smallsample.rates.intervals import compute_confidence_interval
from smallsample.rates.sequential import SEQUENTIAL, Counts, compute_sequential_difference
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.roots import find_roots

DIFFERENCE_INTERVALS = ("wald", "newcombe", "agresti_caffo", "miettinen_nurminen", SEQUENTIAL)

_NEWTON_TOLERANCE = 1e-10  # relative


def compute_difference_interval(
    successes1: Floats,
    trials1: Floats,
    successes2: Floats,
    trials2: Floats,
    *,
    method: str,
    level: float,
) -> tuple[Floats, Floats]:
    """Compute the limits of p1 - p2 in [-1, 1], by a `method` in `DIFFERENCE_INTERVALS`.

    The counts are vectors of one length, and the trials are positive.

    >>> counts = np.array([[56.0], [70], [48], [80]])
    >>> np.round(compute_difference_interval(*counts, method="newcombe", level=0.95), 4).tolist()
    [[0.0524], [0.3339]]
    """
    first = Counts(successes1, trials1 - successes1)
    second = Counts(successes2, trials2 - successes2)
    z = -NormalDist().inv_cdf((1 - level) / 2)
    if method == SEQUENTIAL:
        lower, upper = compute_sequential_difference(first, second, level)
    elif method == "newcombe":
        lower, upper = _combine_wilson_limits(first, second, level)
    elif method == "miettinen_nurminen":
        lower, upper = _solve_score_limit(first, second, z), -_solve_score_limit(second, first, z)
    else:
        pseudocount = 1 if method == "agresti_caffo" else 0
        n1, n2 = trials1 + 2 * pseudocount, trials2 + 2 * pseudocount
        p1, p2 = (successes1 + pseudocount) / n1, (successes2 + pseudocount) / n2
        half_width = z * np.sqrt(p1 * (1 - p1) / n1 + p2 * (1 - p2) / n2)
        lower, upper = p1 - p2 - half_width, p1 - p2 + half_width
    # An estimate of -1 or 1 is in every interval; rounding must not exclude it.
    lower = np.where((first.successes == 0) & (second.failures == 0), -1.0, lower)
    upper = np.where((first.failures == 0) & (second.successes == 0), 1.0, upper)
    return np.clip(lower, -1, 1), np.clip(upper, -1, 1)


def _combine_wilson_limits(first: Counts, second: Counts, level: float) -> tuple[Floats, Floats]:
    """Add the distances to each rate's Wilson limits in quadrature (Newcombe's method 10)."""
    p1, p2 = first.successes / first.trials, second.successes / second.trials
    lower1, upper1 = compute_confidence_interval(first.successes, first.trials, "wilson", level)
    lower2, upper2 = compute_confidence_interval(second.successes, second.trials, "wilson", level)
    return (
        p1 - p2 - np.sqrt((p1 - lower1) ** 2 + (upper2 - p2) ** 2),
        p1 - p2 + np.sqrt((upper1 - p1) ** 2 + (p2 - lower2) ** 2),
    )


def _solve_score_limit(first: Counts, second: Counts, z: float) -> Floats:
    """Find the lower limit of the difference, at which the score statistic equals `z`.

    The restricted maximum-likelihood rates are parametrized by their Lagrange multiplier. The
    squared statistic is then the multiplier times the distance from the estimate, which avoids
    the usual cubic equation and its loss of precision.
    """
    groups = first, second.swap_outcomes()  # the difference is the sum of these rates, minus 1
    total_trials = first.trials + second.trials
    critical_value = z * z * total_trials / (total_trials - 1)
    rate_sum = groups[0].successes / groups[0].trials + groups[1].successes / groups[1].trials

    def compute_residual(multiplier: Floats, rows: Ints) -> tuple[Floats, Floats]:
        rates, slopes = np.sum(
            [_restrict_rate(group.select_rows(rows), multiplier) for group in groups], axis=0
        )
        distance = rate_sum[rows] - rates
        return multiplier * distance - critical_value[rows], distance - multiplier * slopes

    variance = sum((s + 1) * (f + 1) / (s + f + 2) ** 3 for s, f in groups)
    start = np.sqrt(critical_value / variance)
    success_count = first.successes + second.failures
    maximum = (critical_value + success_count) / np.where(rate_sum > 0, rate_sum, np.inf)
    multiplier = find_roots(compute_residual, start, 0, 2 * maximum, _NEWTON_TOLERANCE * start)
    first_rate, second_rate = (_restrict_rate(group, multiplier)[0] for group in groups)
    return first_rate + second_rate - 1


def _restrict_rate(counts: Counts, multiplier: Floats) -> tuple[Floats, Floats]:
    """Maximize the log-likelihood minus `multiplier * rate`. Return the rate and its derivative."""
    root = np.sqrt((multiplier - counts.trials) ** 2 + 4 * multiplier * counts.failures)
    rate = 2 * counts.successes / (multiplier + counts.trials + root)
    return rate, -rate * (1 - rate) / np.maximum(root, 1e-300)
