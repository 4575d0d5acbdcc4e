"""The exact coverage and width of intervals for p1 - p2, as sums over two independent samples."""

from collections.abc import Callable, Sequence

import numpy as np

from smallsample.experiment.coverage import (
    SUM_NAMES,
    MetricFunction,
    clip_probability_sums,
    compute_binomial_pmf,
)
from smallsample.utils.arrays import Floats, Ints, normalize, split_rows

# Maps the successes and trials of the first and of the second sample to lower and upper bounds.
type DifferenceFunction = Callable[[Floats, Floats, Floats, Floats], tuple[Floats, Floats]]

_MAX_CHUNK_OUTCOMES = 2**16  # bounds the memory of an iterative interval
_MAX_TABLE_SIZE = 2**21
_MIN_WEIGHT = 1e-100  # products of smaller weights would underflow, which is slow


class TwoSampleSpace:
    """The outcomes of two samples of the given `size`, weighted at each pair of `probabilities`."""

    def __init__(self, probabilities: Sequence[float], size: tuple[int, int]) -> None:
        grid, (n1, n2) = np.array(probabilities, dtype=float), size
        weights = [normalize(compute_binomial_pmf(n, grid), axis=0) for n in size]
        self._weights1, self._weights2 = (array * (array > _MIN_WEIGHT) for array in weights)
        s1, s2 = np.indices((n1 + 1, n2 + 1), dtype=float).reshape(2, -1)
        self._counts = np.broadcast_arrays(s1, float(n1), s2, float(n2))
        self._differences, self._indices = np.unique(grid[:, None] - grid, return_inverse=True)

    def compute_sums(
        self, interval: DifferenceFunction, metrics: Sequence[MetricFunction] = ()
    ) -> Floats:
        """Compute an array of shape (`SUM_NAMES` and then `metrics`, p1, p2).

        Intervals are closed.
        """
        chunks = split_rows(self._counts[0].size, _MAX_CHUNK_OUTCOMES)
        bounds = np.hstack([interval(*(array[rows] for array in self._counts)) for rows in chunks])
        lower, upper = bounds.reshape(2, len(self._weights1), len(self._weights2))
        reached, passed = self._compute_bound_cdfs(lower, upper)
        width = self._weights1.T @ (upper - lower) @ self._weights2
        sums = np.empty((len(SUM_NAMES) + len(metrics), *width.shape))
        sums[: len(SUM_NAMES)] = reached - passed, width, 1 - reached, passed
        clip_probability_sums(sums[: len(SUM_NAMES)])
        for index, metric in enumerate(metrics, len(SUM_NAMES)):
            sums[index] = self._compute_expected_metric(metric, bounds)
        return sums

    def _compute_bound_cdfs(self, lower: Floats, upper: Floats) -> Floats:
        """Compute P(lower <= p1 - p2) and P(upper < p1 - p2), each of shape (p1, p2)."""
        differences = self._differences
        ranks = np.array(
            [differences.searchsorted(lower), differences.searchsorted(upper, "right")]
        )
        # Merge the differences that no bound separates, such as those that differ by rounding.
        merged = np.cumsum(np.bincount(ranks.ravel(), minlength=differences.size) > 0)
        merged_indices = merged.take(self._indices)
        ranks = merged.take(ranks)
        cdfs = np.zeros((2, *merged_indices.shape))
        row_width = max(int(merged[-1]), self._weights2.size)
        for rows in split_rows(len(lower), _MAX_TABLE_SIZE, row_width):
            weights = self._weights1[rows], self._weights2
            cdfs += _sum_bound_cdfs(ranks[:, rows], merged_indices, *weights)
        return cdfs

    def _compute_expected_metric(self, metric: MetricFunction, bounds: Floats) -> Floats:
        """Call `metric` once for each unique difference, and weight its scores for each pair."""
        s1, n1, s2, n2 = self._counts
        estimates, expectations = s1 / n1 - s2 / n2, np.empty(self._indices.shape)
        order = np.argsort(self._indices, axis=None, kind="stable")
        cell_groups = np.split(order, np.cumsum(np.bincount(self._indices.ravel()))[:-1])
        for difference, cells in zip(self._differences, cell_groups, strict=True):
            rows, columns = np.divmod(cells, len(expectations))
            scores = metric(estimates, bounds[0], bounds[1], np.full(estimates.size, difference))
            by_s1 = scores.reshape(len(self._weights1), -1) @ self._weights2[:, columns]
            expectations[rows, columns] = np.vecdot(self._weights1[:, rows], by_s1, axis=0)
        return expectations


def _sum_bound_cdfs(
    bound_indices: Ints, difference_indices: Ints, weights1: Floats, weights2: Floats
) -> Floats:
    """Compute, for each (bound, p1, p2), the probability that its index is at most p1 - p2's.

    Both are ranks among the differences: `bound_indices` by (bound, s1, s2), and
    `difference_indices` by (p1, p2). For each s1, the weights of s2 are accumulated in the order of
    their bounds, so that the sum over s2 is one look-up, even if the bounds are not monotonic.
    """
    outcome_count, grid_size = weights2.shape
    rows = bound_indices.reshape(-1, outcome_count)
    # Bounds usually fall as s2 grows. Breaking ties likewise lets most rows share one order.
    keys = rows * outcome_count - np.arange(outcome_count)
    orders = np.argsort(keys[:, ::-1], axis=1, kind="stable")  # linear time if already sorted
    is_new_order = np.append(True, (orders[1:] != orders[:-1]).any(axis=1))
    cdfs = np.zeros((grid_size, is_new_order.sum(), outcome_count + 1))
    np.cumsum(weights2[::-1].T[:, orders[is_new_order]], axis=2, out=cdfs[:, :, 1:])

    # For each difference and row: the position in `cdfs` after the last bound that it reaches.
    difference_count = int(difference_indices.max()) + 1
    run_lengths = np.diff(np.sort(rows), prepend=0, append=difference_count)
    row_offsets = (np.cumsum(is_new_order) - 1) * (outcome_count + 1)
    positions = (row_offsets[:, None] + np.arange(outcome_count + 1)).repeat(run_lengths.ravel())
    positions = positions.reshape(*bound_indices.shape[:2], -1).transpose(2, 0, 1).copy()

    row_weights = np.ascontiguousarray(weights1.T)[:, None]
    sums = [
        np.vecdot(cdf.take(positions.take(indices, axis=0), mode="wrap"), row_weights)
        for cdf, indices in zip(cdfs, difference_indices.T, strict=True)
    ]
    return np.array(sums).T
