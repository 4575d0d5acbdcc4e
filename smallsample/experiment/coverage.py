"""The exact coverage and expected width of intervals, as sums over the outcomes of a sample."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from smallsample.experiment.outcomes import (
    SampleSize,
    compute_max_waiting_time,
    compute_tail_margin,
    enumerate_outcomes,
)
from smallsample.utils.arrays import Floats, Ints, split_rows

# Maps successes and trials to lower and upper bounds.
type IntervalFunction = Callable[[Floats, Floats], tuple[Floats, Floats]]
# Maps the estimates, lower and upper bounds, and true values to a score for each.
type MetricFunction = Callable[[Floats, Floats, Floats, Floats], Floats]
# Yields, for each probability, the indices of its outcomes and their weights.
type _SparseWeights = Iterator[tuple[Ints, Floats]]

# The true value is left of the lower bound, or right of the upper bound.
SUM_NAMES = ("coverage", "width", "left_noncoverage", "right_noncoverage")
MAX_TABULATED_TRIALS = 1000  # above this, each probability needs only a few of the outcomes
_MAX_RECURRENCE_STEPS = 8  # these cost as much as a new table
_MAX_PRODUCT_TERMS = 2**18  # above this BLAS starts threads, which cost more than they save
_MIN_LOG_WEIGHT = -500.0  # arithmetic near underflow is slow
_MAX_METRIC_TERMS = 2**18  # per call of a metric


def compute_interval_sums(
    probabilities: Sequence[float],
    sizes: Sequence[SampleSize],
    intervals: Sequence[IntervalFunction],
) -> Floats:
    """Compute an array of shape (`SUM_NAMES`, probabilities, sizes, intervals).

    `probabilities` must be ascending. Intervals are closed.
    """
    grid = np.array(probabilities, dtype=float)
    results = np.empty((len(sizes), len(SUM_NAMES), len(intervals), grid.size))
    cdf = _BinomialCdf(grid, min(max(size.length for size in sizes), MAX_TABULATED_TRIALS))
    for index, size in enumerate(sizes):
        if size.is_fixed and size.length <= MAX_TABULATED_TRIALS:
            results[index] = _sum_from_cdf(grid, intervals, cdf.compute_table(size.length))
        else:
            results[index] = _sum_over_outcomes(grid, intervals, *_enumerate_size(size, grid))
    clip_probability_sums(results.swapaxes(0, 1))
    return results.transpose(1, 3, 0, 2)


def clip_probability_sums(sums: Floats) -> None:
    """Remove rounding errors beyond [0, 1] in place, from `sums` with a row per `SUM_NAMES`."""
    for name, values in zip(SUM_NAMES, sums, strict=True):
        if name != "width":
            values[values < 1e-100] = 0  # also undoes the floor of `_MIN_LOG_WEIGHT`
            np.minimum(values, 1, out=values)


def compute_expected_metrics(
    probabilities: Sequence[float],
    size: SampleSize,
    interval: IntervalFunction,
    metrics: Sequence[MetricFunction],
) -> Floats:
    """Compute the expectation of each metric, as an array of shape (metrics, probabilities)."""
    grid = np.array(probabilities, dtype=float)
    successes, trials, sparse_weights = _enumerate_size(size, grid)
    outcome_values = successes / np.maximum(trials, 1), *interval(successes, trials)
    results = np.empty((len(metrics), grid.size))
    for chunk in split_rows(grid.size, _MAX_METRIC_TERMS, successes.size):
        rows, weights = zip(*islice(sparse_weights, grid[chunk].size), strict=True)
        grid_indices = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        estimate, lower, upper = (values[np.concatenate(rows)] for values in outcome_values)
        for index, metric in enumerate(metrics):
            scores = metric(estimate, lower, upper, grid[chunk][grid_indices])
            results[index, chunk] = np.bincount(grid_indices, scores * np.concatenate(weights))
    return results


def compute_binomial_pmf(trials: int, grid: Floats) -> Floats:
    """Tabulate the probability of 0 to `trials` successes, with a column per p in `grid`."""
    s = np.arange(trials + 1.0)
    log_coefficients = np.append(0, np.cumsum(np.log((trials - s[:-1]) / s[1:])))
    log_pmf = np.column_stack([s, trials - s, log_coefficients]) @ compute_log_factors(grid)
    pmf: Floats = np.exp(np.maximum(log_pmf, _MIN_LOG_WEIGHT, out=log_pmf), out=log_pmf)
    return pmf


def list_fixed_outcomes(trials: int) -> tuple[Floats, Floats]:
    """Return the successes and the trials of every outcome of a fixed number of `trials`."""
    return np.arange(trials + 1.0), np.full(trials + 1, float(trials))


def estimate_coverage_cost(size: SampleSize, probabilities: Sequence[float]) -> tuple[float, float]:
    """Approximate how many intervals and weights `size` needs, for ascending `probabilities`."""
    if not size.is_fixed:
        interval_count = compute_max_waiting_time(size.successes, probabilities[0])
        interval_count += compute_max_waiting_time(size.failures, 1 - probabilities[-1])
        subset = probabilities[:: 1 + len(probabilities) // 50]
        subset_weight_count = sum(map(size.compute_max_length, subset))
        return interval_count, subset_weight_count * len(probabilities) / len(subset)
    outcomes_per_p = size.length + 1.0
    if size.length > MAX_TABULATED_TRIALS:
        outcomes_per_p = 2 * compute_tail_margin(size.length / 4)
    weight_count = outcomes_per_p * len(probabilities)
    return min(size.length + 1, weight_count), weight_count


class _BinomialCdf:
    """Tables of P(successes < k) for each k and each p in `grid`; fastest for consecutive sizes."""

    def __init__(self, grid: Floats, max_trials: int) -> None:
        self._grid, self._trials = grid, 0
        self._cdf = np.ones((max_trials + 2, grid.size))
        self._cdf[0] = math.exp(_MIN_LOG_WEIGHT)
        self._scratch = np.empty((max_trials + 1, grid.size))

    def compute_table(self, trials: int) -> Floats:
        """Return the rows k = 0 to `trials` + 1, as a view that the next call overwrites."""
        if not self._trials <= trials <= self._trials + _MAX_RECURRENCE_STEPS:
            self._reset_table(trials)
        while self._trials < trials:  # Pascal's rule
            self._trials += 1
            rows, change = self._cdf[1 : self._trials + 1], self._scratch[: self._trials]
            np.subtract(self._cdf[: self._trials], rows, out=change)
            change *= self._grid
            rows += change
        return self._cdf[: trials + 2]

    def _reset_table(self, n: int) -> None:
        np.cumsum(compute_binomial_pmf(n, self._grid)[:-1], axis=0, out=self._cdf[1 : n + 1])
        self._cdf[n + 1 :], self._trials = 1, n


def compute_log_factors(grid: Floats) -> Floats:
    """Return the rows log(p), log(1 - p) and 1. log(0) is finite, so that 0 * log(0) is 0."""
    with np.errstate(divide="ignore"):
        return np.maximum([np.log(grid), np.log1p(-grid), np.ones(grid.size)], -1e6)


def _compute_bounds(
    intervals: Sequence[IntervalFunction], successes: Floats, trials: Floats
) -> tuple[Floats, Floats]:
    """Return the lower and upper bounds, each of shape (intervals, outcomes)."""
    lower, upper = zip(*(interval(successes, trials) for interval in intervals), strict=True)
    return np.array(lower), np.array(upper)


def _sum_from_cdf(grid: Floats, intervals: Sequence[IntervalFunction], cdf: Floats) -> Floats:
    """Return the sums at a fixed size, of shape (`SUM_NAMES`, intervals, grid), from its `cdf`.

    Coverage is P(lower <= p) - P(upper < p). If the bounds are monotonic in the successes, each
    of these is one entry of `cdf`.
    """
    n = len(cdf) - 2
    lower, upper = _compute_bounds(intervals, *list_fixed_outcomes(n))
    reached = _look_up_bound_cdf(cdf, grid.searchsorted(lower))
    passed = _look_up_bound_cdf(cdf, grid.searchsorted(upper, "right"))
    is_non_monotonic = ((np.diff(lower) < 0) | (np.diff(upper) < 0)).any(axis=1)
    for index in np.flatnonzero(is_non_monotonic):
        pmf = np.diff(cdf, axis=0)
        reached[index] = pmf.sum(axis=0, where=lower[index, :, None] <= grid)
        passed[index] = pmf.sum(axis=0, where=upper[index, :, None] < grid)
    width_steps = np.zeros((len(intervals), n + 2))  # for summation by parts
    width_steps[:, 1:] = upper - lower
    width_steps[:, :-1] -= upper - lower
    chunks = split_rows(grid.size, _MAX_PRODUCT_TERMS, width_steps.size)
    width = np.hstack([width_steps @ cdf[:, chunk] for chunk in chunks])
    return np.array([reached - passed, width, 1 - reached, passed])


def _look_up_bound_cdf(cdf: Floats, grid_indices: Ints) -> Floats:
    """Return, for each interval and grid index j, the probability that a bound's index is <= j.

    `grid_indices` has shape (intervals, outcomes), and holds each bound's insertion index.
    """
    (interval_count, outcome_count), grid_size = grid_indices.shape, cdf.shape[1]
    edges = np.full((interval_count, outcome_count + 2), grid_size)
    edges[:, 0], edges[:, 1:-1] = 0, np.sort(grid_indices)
    row_offsets = np.tile(np.arange(outcome_count + 1) * grid_size, interval_count)
    row_offsets = row_offsets.repeat(np.diff(edges).ravel())
    result: Floats = cdf.take(row_offsets.reshape(interval_count, grid_size) + np.arange(grid_size))
    return result


def _sum_over_outcomes(
    grid: Floats,
    intervals: Sequence[IntervalFunction],
    successes: Floats,
    trials: Floats,
    sparse_weights: _SparseWeights,
) -> Floats:
    """Return the sums, of shape (`SUM_NAMES`, intervals, grid), computing each interval once."""
    lower, upper = _compute_bounds(intervals, successes, trials)
    sums = np.empty((len(SUM_NAMES), len(intervals), grid.size))
    for index, (p, (rows, weights)) in enumerate(zip(grid, sparse_weights, strict=True)):
        low, high = lower.take(rows, axis=1), upper.take(rows, axis=1)
        terms = (low <= p) & (p <= high), high - low, p < low, high < p
        sums[:, :, index] = [term @ weights for term in terms]
    return sums


def _enumerate_size(size: SampleSize, grid: Floats) -> tuple[Floats, Floats, _SparseWeights]:
    """Return the successes, trials and weights of the outcomes that matter at some p in `grid`."""
    return (_enumerate_fixed_size if size.is_fixed else _enumerate_stopping_rule)(size, grid)


def _enumerate_fixed_size(size: SampleSize, grid: Floats) -> tuple[Floats, Floats, _SparseWeights]:
    is_needed = np.zeros(size.length + 1, dtype=bool)
    for p in grid:
        is_needed[enumerate_outcomes(size, p).successes] = True
    successes = np.flatnonzero(is_needed)
    sparse_weights = (
        (successes.searchsorted(outcomes.successes), outcomes.weights)
        for outcomes in (enumerate_outcomes(size, p) for p in grid)
    )
    return successes.astype(float), np.full(successes.size, float(size.length)), sparse_weights


def _enumerate_stopping_rule(
    size: SampleSize, grid: Floats
) -> tuple[Floats, Floats, _SparseWeights]:
    """Return the successes, trials and weights of runs that end on a success, then on a failure.

    `enumerate_outcomes` lets one long run represent its neighbours, which suits only a smooth loss.
    """
    a, b = size.successes, size.failures
    success_runs, failure_runs = enumerate_stopped_runs(size, grid.min(), grid.max())
    runs = np.vstack([success_runs, failure_runs])

    def iter_weights() -> _SparseWeights:
        for p, log_factors in zip(grid, compute_log_factors(grid).T, strict=True):
            success_rows = np.arange(_count_runs(a, b, p))
            failure_rows = len(success_runs) + np.arange(_count_runs(b, a, 1 - p))
            rows = np.append(success_rows, failure_rows)
            yield rows, np.exp(runs[rows] @ log_factors)

    return runs[:, 0], runs[:, 0] + runs[:, 1], iter_weights()


def enumerate_stopped_runs(size: SampleSize, min_p: float, max_p: float) -> tuple[Floats, Floats]:
    """Return the runs that end on a success, and on a failure, for p from `min_p` to `max_p`.

    Each run is a row of (successes, failures, log coefficient). Shorter runs come first.
    """
    return (
        _enumerate_runs(size.successes, size.failures, min_p),
        _enumerate_runs(size.failures, size.successes, 1 - max_p)[:, [1, 0, 2]],
    )


def _count_runs(hits: int, min_misses: int, p: float) -> int:
    return max(compute_max_waiting_time(hits, p) - min_misses + 1, 0) if hits else 0


def _enumerate_runs(hits: int, min_misses: int, p: float) -> Floats:
    """Return a row of (hits, misses, log coefficient) for each run that ends on its last hit."""
    misses = min_misses + np.arange(_count_runs(hits, min_misses, p), dtype=float)
    log_coefficients = np.zeros(misses.size)
    for hit in range(1, hits):
        log_coefficients += np.log(misses + hit) - math.log(hit)
    return np.column_stack([np.full(misses.size, hits), misses, log_coefficients])
