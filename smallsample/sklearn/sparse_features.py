"""Codes for the columns of a sparse `X`, for naive Bayes.

An entry that is not stored is the value 0, as in the dense array. Time and memory are proportional
to the number of stored entries plus the number of columns.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from smallsample.sklearn.discretization import (
    DistinctValues,
    EncodedTarget,
    compute_lower_edges,
    find_bin_starts,
    select_categorical,
)
from smallsample.sklearn.leave_one_out import CodeMatrix
from smallsample.utils.arrays import Bools, Floats, Ints

_EXTRA_CODE_COUNT = 2  # the last codes of each feature: for missing, and for unseen values


@dataclass(frozen=True)
class SparseFeatures:
    """The categories or bins of all columns. The codes of column j start at ``offsets[j]``.

    `keys` has the column index as its real part, and a category's value or a bin's upper edge as
    its imaginary part. NumPy orders complex numbers by both, so one search covers all columns.
    """

    keys: NDArray[np.complex128]
    is_categorical: Bools
    offsets: Ints

    @classmethod
    def fit_count(
        cls, X: sparse.csr_array, target: EncodedTarget, max_bins: int | None
    ) -> tuple[SparseFeatures, Floats]:
        """Fit the codes, and count the classes of each code, with shape (n_codes, n_classes).

        `X` has neither duplicate nor zero entries. If `max_bins` is None, every column is
        categorical.
        """
        distinct, value_counts = _count_distinct_values(X, target)
        columns = np.repeat(np.arange(X.shape[1]), np.diff(distinct.offsets))
        is_categorical, is_start = np.ones(X.shape[1], bool), np.ones(len(columns), bool)
        if max_bins is not None:
            is_categorical = select_categorical(distinct, value_counts, target, max_bins)
            is_start = find_bin_starts(distinct, max_bins) | is_categorical[columns]

        is_missing = np.isnan(distinct.values)
        starts = np.flatnonzero(is_start & ~is_missing)
        key_columns = columns[starts]
        is_last = np.diff(key_columns, append=-1) != 0
        upper_edges = compute_lower_edges(distinct.values, np.roll(starts, -1))
        upper_edges[is_last] = np.inf
        key_values = np.where(is_categorical[key_columns], distinct.values[starts], upper_edges)
        sizes = np.bincount(key_columns, minlength=X.shape[1]) + _EXTRA_CODE_COUNT
        offsets = np.append(0, sizes.cumsum())

        codes = (is_start & ~is_missing).cumsum() - 1 + _EXTRA_CODE_COUNT * columns
        codes[is_missing] = offsets[columns[is_missing] + 1] - _EXTRA_CODE_COUNT
        cells = value_counts.tocoo()
        shape = offsets[-1], len(target.prior)
        counts = sparse.coo_array((cells.data, (codes[cells.row], cells.col)), shape).toarray()
        return cls(_build_keys(key_columns, key_values), is_categorical, offsets), counts

    def encode(self, X: sparse.csr_array, rows: Ints | slice) -> CodeMatrix:
        """Return the codes of the samples at `rows`, as changes to those of a sample of zeros."""
        X = X[rows]
        zero_codes = self._find_codes(np.arange(X.shape[1]), np.zeros(X.shape[1]))
        codes = np.column_stack([self._find_codes(X.indices, X.data), zero_codes[X.indices]])
        signs, row_starts = np.tile([1.0, -1.0], X.nnz), 2 * X.indptr.astype(np.int64)
        shape = X.shape[0], self.offsets[-1]
        return CodeMatrix(sparse.csr_array((signs, codes.ravel(), row_starts), shape), zero_codes)

    def sum_rows(self, table: Floats, X: sparse.csr_array, rows: slice) -> Floats:
        """Sum the rows of `table` over the codes of each sample at `rows`."""
        matrix, shared_codes = self.encode(X, rows)
        return np.asarray(matrix @ table + table[shared_codes].sum(axis=0))

    def _find_codes(self, columns: Ints, values: Floats) -> Ints:
        """Find the code of each of `values` in its column."""
        # Most entries of a matrix of counts repeat a pair of column and value.
        inverse, queries = pd.factorize(_build_keys(columns, values), use_na_sentinel=False)
        pair_columns = np.empty(len(queries), np.intp)
        pair_columns[inverse] = columns
        positions = np.searchsorted(self.keys, queries)
        keys = np.append(self.keys, -1)[positions]
        is_seen = np.where(
            self.is_categorical[pair_columns], keys == queries, keys.real == pair_columns
        )
        ends = self.offsets[pair_columns + 1]
        pair_codes = np.where(is_seen, positions + _EXTRA_CODE_COUNT * pair_columns, ends - 1)
        codes: Ints = pair_codes[inverse]
        is_missing = np.isnan(values)
        codes[is_missing] = self.offsets[columns[is_missing] + 1] - _EXTRA_CODE_COUNT
        return codes


def _build_keys(columns: Ints, values: Floats) -> NDArray[np.complex128]:
    keys = columns.astype(complex)
    keys.imag = values  # multiplying an infinite value by 1j would make the real part NaN
    return keys


def _count_distinct_values(
    X: sparse.csr_array, target: EncodedTarget
) -> tuple[DistinctValues, sparse.csr_array]:
    """Return each column's distinct values, and their counts of shape (n_values, n_classes)."""
    column_count, class_count = X.shape[1], len(target.prior)
    weights = np.ones(X.shape[0]) if target.sample_weight is None else target.sample_weight
    entry_classes, entry_weights = (np.repeat(v, np.diff(X.indptr)) for v in (target.y, weights))

    # The zeros of a class are its samples without a stored entry.
    cell_keys, shape = X.indices.astype(np.int64) * class_count + entry_classes, (-1, class_count)
    stored_sizes = np.bincount(cell_keys, minlength=column_count * class_count).reshape(shape)
    stored_weights = np.bincount(cell_keys, entry_weights, stored_sizes.size).reshape(shape)
    has_zeros = stored_sizes < np.bincount(target.y, minlength=class_count)
    zero_weights = np.bincount(target.y, weights, class_count) - stored_weights
    zero_columns, zero_classes = np.nonzero(has_zeros)

    values = np.append(X.data, np.zeros(len(zero_columns)))
    ranks, sorted_values = pd.factorize(values, sort=True, use_na_sentinel=False)
    pair_keys = np.append(X.indices, zero_columns) * len(sorted_values) + ranks
    value_indices, pairs = pd.factorize(pair_keys, sort=True)
    columns, ranks = np.divmod(pairs, len(sorted_values))
    weights = np.append(entry_weights, zero_weights[has_zeros].clip(weights.min()))
    coordinates = value_indices, np.append(entry_classes, zero_classes)
    counts = sparse.csr_array((weights, coordinates), (len(pairs), class_count))
    offsets = np.searchsorted(columns, np.arange(column_count + 1))
    return DistinctValues(sorted_values[ranks], counts.sum(axis=1), offsets), counts
