"""The choice between categories and quantile bins for numeric features, many at a time.

Dense and sparse input both reduce their columns to `DistinctValues`, so they get the same codes.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from smallsample.sklearn.class_counts import compute_stacked_log_evidence, count_classes
from smallsample.utils.arrays import Bools, Floats, Ints

_M_GRID = np.geomspace(0.5, 512, 11)
_PRIOR_LOG_ODDS_OF_BINS = 3.0  # integer columns are more often quantities than category codes
_QUANTILE_TOLERANCE = 1e-9  # keeps the rounding of weights from deciding a tie


class EncodedTarget(NamedTuple):
    """Each sample's class index and weight, and the probability of each class."""

    y: Ints
    sample_weight: Floats | None
    prior: Floats

    def count_classes(self, codes: Ints, code_count: int) -> Floats:
        """Sum the sample weights into a table of shape (code_count, n_classes)."""
        return count_classes(codes, code_count, self.y, len(self.prior), self.sample_weight)


class DistinctValues(NamedTuple):
    """The distinct values of several features, and the positive total weight of each value.

    Feature j has ``values[offsets[j]:offsets[j + 1]]``, in ascending order with any NaN last.
    """

    values: Floats
    weights: Floats
    offsets: Ints

    def count_present(self) -> Ints:
        """Count each feature's distinct values other than NaN."""
        counts: Ints = np.diff(self.offsets) - np.isnan(self.values[self.offsets[1:] - 1])
        return counts


def find_bin_starts(distinct: DistinctValues, max_bins: int) -> Bools:
    """Mark the first value of each of up to `max_bins` bins of nearly equal weight per feature.

    NaN has a bin of its own.
    """
    present_counts = distinct.count_present()
    is_merged = present_counts > max_bins
    is_start = np.repeat(~is_merged, np.diff(distinct.offsets)) | np.isnan(distinct.values)
    if is_merged.any():
        first = distinct.offsets[:-1][is_merged, None]
        last = first + present_counts[is_merged, None] - 1
        cumulative = distinct.weights.cumsum()
        lower = cumulative[first] - distinct.weights[first]
        levels = np.arange(1, max_bins) / max_bins - _QUANTILE_TOLERANCE
        quantiles = lower + (cumulative[last] - lower) * levels
        starts = np.searchsorted(cumulative - distinct.weights / 2, quantiles)
        is_start[first] = is_start[starts.clip(first + 1, last)] = True
    return is_start


def compute_lower_edges(values: Floats, indices: Ints) -> Floats:
    """Compute the midpoints between the `values` at `indices` and their predecessors."""
    limit = np.finfo(float).max
    return values[indices - 1].clip(-limit, limit) / 2 + values[indices].clip(-limit, limit) / 2


def select_categorical(
    distinct: DistinctValues, value_counts: Any, target: EncodedTarget, max_bins: int
) -> Bools:
    """Return a mask of the features whose values are better treated as categories than binned.

    These are integers that repeat, if either there are at most `max_bins` of them or categories
    have a much higher marginal likelihood than bins. `value_counts` is a dense or CSR array of
    shape (n_values, n_classes).
    """
    weights = target.sample_weight
    sample_count = len(target.y) if weights is None else np.maximum(weights, 1).sum()
    present_counts = distinct.count_present()
    is_fractional = np.floor(distinct.values) < distinct.values
    is_categorical: Bools = ~np.logical_or.reduceat(is_fractional, distinct.offsets[:-1])
    is_categorical &= sample_count >= 2 * present_counts
    is_undecided = is_categorical & (present_counts > max_bins)
    if is_undecided.any():
        sizes = np.diff(distinct.offsets)
        rows = np.flatnonzero(np.repeat(is_undecided, sizes))
        offsets = np.append(0, sizes[is_undecided].cumsum())
        counts = (
            value_counts[rows].toarray() if sparse.issparse(value_counts) else value_counts[rows]
        )
        candidates = DistinctValues(distinct.values[rows], distinct.weights[rows], offsets)
        starts = np.flatnonzero(find_bin_starts(candidates, max_bins))
        bin_counts, bin_offsets = np.add.reduceat(counts, starts), np.searchsorted(starts, offsets)
        is_categorical[is_undecided] = (
            _compute_log_marginal_likelihoods(counts, offsets, target.prior)
            > _compute_log_marginal_likelihoods(bin_counts, bin_offsets, target.prior)
            + _PRIOR_LOG_ODDS_OF_BINS
        )
    return is_categorical


def _compute_log_marginal_likelihoods(counts: Floats, offsets: Ints, prior: Floats) -> Floats:
    """Marginalise each feature's Dirichlet-multinomial likelihood over m, up to a constant."""
    log_evidence = compute_stacked_log_evidence(counts, offsets, prior, _M_GRID)
    return np.asarray(special.logsumexp(log_evidence, axis=1))
