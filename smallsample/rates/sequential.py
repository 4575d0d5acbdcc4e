"""Confidence sequences: intervals that hold simultaneously at every sample size.

The marginal likelihood of the counts under a fixed Beta prior, divided by their likelihood at the
true rate, is a non-negative martingale. By Ville's inequality, it ever reaches 1 / (1 - level) with
probability at most 1 - level. The interval is the set of rates at which the ratio is below that
threshold (Robbins, 1970, "Statistical methods related to the law of the iterated logarithm").

For two groups, the product of their ratios is a martingale, however the trials are allocated. The
intervals of the difference and of the ratio of rates are projections of the resulting joint region.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from smallsample.utils.arrays import Bools, Floats, Ints
from smallsample.utils.roots import find_roots

SEQUENTIAL = "sequential"

_JEFFREYS_SHAPE = 0.5
_MIN_COUNT = 1e-12  # replaces a count of 0, so that every limit is an interior root
_TOLERANCE = 1e-7

# From a search variable and row indices to the log-likelihood deficit and its derivative.
type _DeficitFunction = Callable[[Floats, Ints], tuple[Floats, Floats]]


class Counts(NamedTuple):
    """The `successes` and `failures` of some groups, as arrays of one shape."""

    successes: Floats
    failures: Floats

    @property
    def trials(self) -> Floats:
        """The number of trials of each group."""
        return self.successes + self.failures

    def select_rows(self, rows: Ints) -> Counts:
        """Return the counts of the groups with indices `rows`."""
        return Counts(self.successes[rows], self.failures[rows])

    def swap_outcomes(self) -> Counts:
        """Exchange the successes with the failures."""
        return Counts(self.failures, self.successes)


def compute_sequential_interval(
    successes: Floats,
    trials: Floats,
    level: float,
    prior_shapes: tuple[Floats | float, Floats | float] = (_JEFFREYS_SHAPE, _JEFFREYS_SHAPE),
) -> tuple[Floats, Floats]:
    """Compute the limits of each rate's confidence sequence, which have the shape of the counts.

    `prior_shapes` are those of the Beta prior. They affect the width but not the coverage, provided
    that they were chosen before seeing the counts.

    >>> limits = compute_sequential_interval(np.array(20.0), np.array(100.0), 0.95)
    >>> np.round(limits, 4).tolist()
    [0.091, 0.3516]
    """
    arrays = np.broadcast_arrays(successes, trials - successes, *prior_shapes)
    success_counts, failure_counts, a, b = (np.ravel(array).astype(float) for array in arrays)
    counts = _floor_counts(Counts(success_counts, failure_counts))
    max_deficit = _compute_regret(counts, a, b) - np.log1p(-level)
    lower = special.expit(-_solve_upper_logit(counts.swap_outcomes(), max_deficit))
    upper = special.expit(_solve_upper_logit(counts, max_deficit))
    return (
        np.where(success_counts > 0, lower, 0.0).reshape(arrays[0].shape),
        np.where(failure_counts > 0, upper, 1.0).reshape(arrays[0].shape),
    )


def compute_sequential_difference(
    counts: Counts, reference: Counts, level: float
) -> tuple[Floats, Floats]:
    """Compute the limits of each rate minus its `reference` rate. The counts are vectors."""
    counts, reference = _floor_counts(counts), _floor_counts(reference)
    max_deficit = _compute_joint_max_deficit(counts, reference, level)
    return (
        -_maximize_difference(reference, counts, max_deficit),
        _maximize_difference(counts, reference, max_deficit),
    )


def compute_sequential_ratio(
    counts: Counts, reference: Counts, level: float
) -> tuple[Floats, Floats]:
    """Compute the limits of each rate divided by its `reference` rate. The counts are vectors."""
    is_zero, is_unbounded = counts.successes == 0, reference.successes == 0
    counts, reference = _floor_counts(counts), _floor_counts(reference)
    max_deficit = _compute_joint_max_deficit(counts, reference, level)
    return (
        np.where(is_zero, 0, 1 / _maximize_ratio(reference, counts, max_deficit)),
        np.where(is_unbounded, np.inf, _maximize_ratio(counts, reference, max_deficit)),
    )


def excludes_equal_rates(counts: Counts, reference: Counts, level: float) -> Bools:
    """Return where the interval of `compute_sequential_difference` excludes 0, without solving."""
    counts, reference = _floor_counts(counts), _floor_counts(reference)
    pooled = Counts(counts.successes + reference.successes, counts.failures + reference.failures)
    rates = pooled.successes / pooled.trials, pooled.failures / pooled.trials
    deficit = _compute_deficit(counts, *rates) + _compute_deficit(reference, *rates)
    return deficit > _compute_joint_max_deficit(counts, reference, level)


def _floor_counts(counts: Counts) -> Counts:
    return Counts(*(np.maximum(array, _MIN_COUNT) for array in counts))


def _compute_regret(
    counts: Counts, a: Floats | float = _JEFFREYS_SHAPE, b: Floats | float = _JEFFREYS_SHAPE
) -> Floats:
    """Compute the log of the maximum likelihood over the marginal likelihood under Beta(a, b)."""
    successes, failures = counts
    maximum = -successes * np.log1p(failures / successes) - failures * np.log1p(
        successes / failures
    )
    regret = maximum - special.betaln(successes + a, failures + b) + special.betaln(a, b)
    non_negative: Floats = np.maximum(regret, 0)
    return non_negative


def _compute_joint_max_deficit(counts: Counts, reference: Counts, level: float) -> Floats:
    """Compute the sum of the two groups' deficits on the boundary of their joint region."""
    max_deficit: Floats = _compute_regret(counts) + _compute_regret(reference) - np.log1p(-level)
    return max_deficit


def _compute_deficit(counts: Counts, rate: Floats, complement: Floats) -> Floats:
    """Compute the maximum log-likelihood minus that at `rate`, whose `complement` is 1 - rate."""
    trials = counts.trials
    deficit: Floats = special.kl_div(counts.successes, trials * rate) + special.kl_div(
        counts.failures, trials * complement
    )
    return deficit


def _solve_deficit(
    function: _DeficitFunction, max_deficit: Floats, start: Floats, low: Floats | float, high: float
) -> Floats:
    """Find where the increasing `function` equals `max_deficit`, by Newton's method on its log."""

    def compute_residual(x: Floats, rows: Ints) -> tuple[Floats, Floats]:
        deficit, derivative = function(x, rows)
        deficit = np.maximum(deficit, 1e-200)
        return np.log(deficit / max_deficit[rows]), derivative / deficit

    return find_roots(compute_residual, start, low, high, _TOLERANCE)


def _solve_upper_logit(counts: Counts, max_deficit: Floats) -> Floats:
    """Find the logit of the largest rate whose deficit is `max_deficit`."""

    def evaluate_logit(logit: Floats, rows: Ints) -> tuple[Floats, Floats]:
        subset = counts.select_rows(rows)
        rate, complement = special.expit([logit, -logit])
        derivative = subset.failures * rate - subset.successes * complement
        return _compute_deficit(subset, rate, complement), derivative

    successes, failures = counts
    margin = np.sqrt(2 * max_deficit * successes * counts.trials / failures) + max_deficit
    start = np.log((successes + margin) / failures)
    return _solve_deficit(evaluate_logit, max_deficit, start, np.log(successes / failures), 600)


def _tilt_rate(counts: Counts, multiplier: Floats) -> tuple[Floats, Floats]:
    """Maximize the log-likelihood plus `multiplier * rate`. Returns the rate and its complement."""
    successes, failures = counts
    excess = multiplier - counts.trials
    root = np.sqrt(excess * excess + 4 * multiplier * successes)
    total = root + np.abs(excess)  # each branch below avoids cancellation
    rate = np.where(excess > 0, total / (2 * multiplier), 2 * successes / total)
    return rate, 2 * failures / (root + multiplier + counts.trials)


def _maximize_difference(counts: Counts, reference: Counts, max_deficit: Floats) -> Floats:
    """Maximize the difference over the joint region, by solving for the Lagrange multiplier."""
    groups = counts, reference.swap_outcomes()  # the difference is the sum of these rates, minus 1

    def evaluate_multiplier(log_multiplier: Floats, rows: Ints) -> tuple[Floats, Floats]:
        multiplier = np.exp(log_multiplier)
        deficit, derivative = np.zeros((2, rows.size))
        for group in groups:
            subset = group.select_rows(rows)
            rate, complement = _tilt_rate(subset, multiplier)
            deficit += _compute_deficit(subset, rate, complement)
            information = subset.successes / rate**2 + subset.failures / complement**2
            derivative += multiplier**2 / information
        return deficit, derivative

    variance = sum((s + 1) * (f + 1) / (s + f + 2) ** 3 for s, f in groups)
    start = np.log(2 * max_deficit / variance) / 2
    multiplier = np.exp(_solve_deficit(evaluate_multiplier, max_deficit, start, -60, 120))
    return _tilt_rate(groups[0], multiplier)[0] - _tilt_rate(groups[1], multiplier)[1]


def _maximize_ratio(counts: Counts, reference: Counts, max_deficit: Floats) -> Floats:
    """Maximize the ratio over the joint region.

    The Lagrange multiplier moves successes from `reference` to `counts`, and the maximum is at the
    rates of the modified counts. The search variable is the logit of the proportion that is moved.
    """

    def move_successes(logit: Floats, rows: Ints) -> tuple[Floats, Counts, Counts]:
        moved, remaining = reference.successes[rows] * special.expit([logit, -logit])
        increased = Counts(counts.successes[rows] + moved, counts.failures[rows])
        return moved, increased, Counts(remaining, reference.failures[rows])

    def evaluate_logit(logit: Floats, rows: Ints) -> tuple[Floats, Floats]:
        moved, *modified_groups = move_successes(logit, rows)
        deficit, log_variance = np.zeros((2, rows.size))
        for original, modified in zip((counts, reference), modified_groups, strict=True):
            rate, complement = (array / modified.trials for array in modified)
            deficit += _compute_deficit(original.select_rows(rows), rate, complement)
            log_variance += complement / modified.successes
        return deficit, moved**2 * special.expit(-logit) * log_variance

    variance = sum((f + 1) / (s + 1) / (s + f + 2) for s, f in (counts, reference))
    start = np.log(2 * max_deficit / variance) / 2 - np.log(reference.successes)
    logit = _solve_deficit(evaluate_logit, max_deficit, start, -60, 300)
    _, upper, lower = move_successes(logit, np.arange(logit.size))
    return upper.successes / upper.trials / (lower.successes / lower.trials)
