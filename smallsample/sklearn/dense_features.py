"""Codes for the columns of a dense `X`, for naive Bayes."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from smallsample.errors import InputError
from smallsample.sklearn.categories import Categories
from smallsample.sklearn.class_counts import stack_tables
from smallsample.sklearn.columns import NUMBERS, TEXT, Column
from smallsample.sklearn.discretization import (
    DistinctValues,
    EncodedTarget,
    compute_lower_edges,
    find_bin_starts,
    select_categorical,
)
from smallsample.sklearn.leave_one_out import CodeMatrix
from smallsample.utils.arrays import Floats, Ints

_MIN_SAMPLES_PER_CODE = 4  # with fewer, most codes of an IntegerRange would be unused
_MAX_EXACT_INTEGER = 2**53  # float64 represents every integer below this
_MAX_PLACEHOLDERS = 3  # distinct strings, such as "?", in a column that is otherwise numeric
_PREVIEW_SIZE = 100  # values that are tested before a whole column is


@dataclass(frozen=True)
class Bins:
    """The intervals between `edges`, unbounded at both ends. The last code is for missing."""

    edges: Floats

    def __len__(self) -> int:
        return len(self.edges) + 2

    @classmethod
    def fit(cls, values: Floats, weights: Floats, max_bins: int) -> Bins:
        """Fit bins to sorted distinct `values`, with edges midway between two of them."""
        distinct = DistinctValues(values, weights, np.array([0, len(values)]))
        starts = np.flatnonzero(find_bin_starts(distinct, max_bins) & ~np.isnan(values))
        return cls(compute_lower_edges(values, starts[1:]))

    def encode(self, column: Column) -> Ints:
        """Return each sample's bin index."""
        values = np.ascontiguousarray(column.to_floats())
        codes = np.zeros(len(values), np.min_scalar_type(len(self)))
        for edge in self.edges:  # much faster than a binary search when there are few edges
            codes += values > edge
        codes[np.isnan(values)] = len(self) - 1
        return codes.astype(np.intp)


@dataclass(frozen=True)
class IntegerRange:
    """Integer categories in a narrow range, encoded by subtraction instead of hashing."""

    minimum: int
    maximum: int

    def __len__(self) -> int:
        return self.maximum - self.minimum + 1

    def get_labels(self) -> Floats:
        """Return the value of each code."""
        return np.arange(self.minimum, self.maximum + 1, dtype=float)

    def encode(self, column: Column) -> Ints:
        """Return each sample's code. A value outside the range gets the code ``len(self)``."""
        if not _has_integer_dtype(column):
            offsets = column.to_floats() - self.minimum
            is_seen = (offsets >= 0) & (offsets < len(self)) & (np.floor(offsets) == offsets)
            return np.where(is_seen, offsets, len(self)).astype(np.intp)
        codes: Ints = np.subtract(column.values, self.minimum, dtype=np.int64)
        unsigned_codes = codes.view(np.uint64)  # negative codes wrap around to large values
        np.minimum(unsigned_codes, len(self), out=unsigned_codes)
        return codes


class _Feature(NamedTuple):
    """The encoder of a column, and its class counts of shape (n_codes + 1, n_classes).

    The last row is for unseen values, and is 0.
    """

    encoder: Bins | IntegerRange | Categories
    counts: Floats


@dataclass(frozen=True)
class DenseFeatures:
    """An encoder for each column. The codes of column j start at ``offsets[j]``."""

    encoders: list[Bins | IntegerRange | Categories]
    offsets: Ints

    @classmethod
    def fit_count(
        cls, columns: list[Column], target: EncodedTarget, max_bins: int | None
    ) -> tuple[DenseFeatures, Floats]:
        """Fit the encoders, and count the classes of each code, with shape (n_codes, n_classes).

        If `max_bins` is None, every column is categorical.
        """
        features = [_fit_feature(column, target, max_bins) for column in columns]
        integer_indices = [
            index
            for index, column in enumerate(columns)
            if column.is_quantitative and not isinstance(features[index].encoder, Bins)
        ]
        if max_bins is not None and integer_indices:
            integer_features = [features[index] for index in integer_indices]
            binned = _bin_integer_features(integer_features, target, max_bins)
            for index, feature in zip(integer_indices, binned, strict=True):
                features[index] = feature
        counts, offsets = stack_tables([feature.counts for feature in features])
        return cls([feature.encoder for feature in features], offsets), counts

    def encode(self, columns: list[Column], rows: Ints | slice) -> CodeMatrix:
        """Return the codes of the samples at `rows`."""
        pairs = zip(self.encoders, columns, strict=True)
        codes = np.array([encoder.encode(column[rows]) for encoder, column in pairs]).T
        indices = np.add(codes, self.offsets[:-1], order="C").ravel()
        row_starts = np.arange(0, codes.size + 1, len(columns))
        shape = len(codes), self.offsets[-1]
        matrix = sparse.csr_array((np.ones(codes.size), indices, row_starts), shape)
        return CodeMatrix(matrix, np.empty(0, np.intp))

    def sum_rows(self, table: Floats, columns: list[Column], rows: slice) -> Floats:
        """Sum the rows of `table` over the codes of each sample at `rows`."""
        sums = np.zeros((len(columns[0][rows]), table.shape[1]))
        for encoder, column, offset in zip(self.encoders, columns, self.offsets, strict=False):
            sums += table[offset:].take(encoder.encode(column[rows]), axis=0)
        return sums


def _fit_feature(column: Column, target: EncodedTarget, max_bins: int | None) -> _Feature:
    """Bin a continuous column. Give any other, including integers, one code per value."""
    if max_bins is not None and column.is_quantitative and not _has_integer_dtype(column):
        values = column.to_floats()
        if (
            column.types != {NUMBERS}
            or _has_fractions(values[:_PREVIEW_SIZE])
            or _has_fractions(values)
        ):
            bins = Bins.fit(*_sum_weights_by_value(values, target.sample_weight), max_bins)
            codes = bins.encode(_wrap_numbers(values))
            return _Feature(bins, target.count_classes(codes, len(bins) + 1))
        if np.abs(values).max() < _MAX_EXACT_INTEGER:  # false if any value is NaN
            column = _wrap_numbers(values.astype(np.int64))
    if _has_integer_dtype(column):
        minimum, maximum = int(column.values.min()), int(column.values.max())
        is_dense = maximum - minimum < len(column) / _MIN_SAMPLES_PER_CODE
        if is_dense and max(maximum, -minimum) < _MAX_EXACT_INTEGER:
            encoder = IntegerRange(minimum, maximum)
            return _Feature(encoder, target.count_classes(encoder.encode(column), len(encoder) + 1))
    categories, codes = Categories.fit_encode(column)
    if max_bins is not None and TEXT in column.types:
        _check_numeric_text(column, categories, codes, max_bins)
    return _Feature(categories, target.count_classes(codes, len(categories) + 1))


def _sum_weights_by_value(values: Floats, sample_weight: Floats | None) -> tuple[Floats, Floats]:
    """Return the sorted distinct `values`, and the total weight of each."""
    if sample_weight is None:
        uniques, frequencies = np.unique(values, return_counts=True)
        return uniques, frequencies.astype(float)
    uniques, inverse = np.unique(values, return_inverse=True)
    return uniques, np.bincount(inverse, sample_weight).astype(float)


def _bin_integer_features(
    features: list[_Feature], target: EncodedTarget, max_bins: int
) -> list[_Feature]:
    """Replace categories by bins in the `features` that `select_categorical` rejects."""
    labels = [_get_numeric_labels(feature.encoder) for feature in features]
    counts = np.concatenate([feature.counts[:-1] for feature in features])
    feature_indices = np.repeat(np.arange(len(features)), list(map(len, labels)))
    values, weights = np.concatenate(labels), counts.sum(axis=1)
    order = np.lexsort((values, feature_indices))
    order = order[weights[order] > 0]
    offsets = np.searchsorted(feature_indices[order], np.arange(len(features) + 1))
    distinct, counts = DistinctValues(values[order], weights[order], offsets), counts[order]

    features = features.copy()
    for index in np.flatnonzero(~select_categorical(distinct, counts, target, max_bins)):
        rows = slice(offsets[index], offsets[index + 1])
        bins = Bins.fit(distinct.values[rows], distinct.weights[rows], max_bins)
        bin_counts = np.zeros((len(bins) + 1, counts.shape[1]))
        np.add.at(bin_counts, bins.encode(_wrap_numbers(distinct.values[rows])), counts[rows])
        features[index] = _Feature(bins, bin_counts)
    return features


def _check_numeric_text(column: Column, categories: Categories, codes: Ints, max_bins: int) -> None:
    """Report a quantity that is stored as text, since categories would lose its order.

    A few placeholders among the numbers are an error. Without any, the text may be meant as codes,
    so there is a warning, and only if the numbers are fractional or rarely repeat.
    """
    labels = categories.values
    if len(labels) <= max_bins or isinstance(column.values, pd.Categorical):
        return
    for size in (_PREVIEW_SIZE, len(labels)):
        numbers = pd.to_numeric(labels[:size].to_numpy(object), errors="coerce").astype(float)
        placeholder_codes = np.flatnonzero(np.isnan(numbers))
        if len(placeholder_codes) > _MAX_PLACEHOLDERS:
            return
    if len(labels) - len(placeholder_codes) <= max_bins:
        return
    remedy = (
        "Convert it to numbers, with NaN for missing values; or, if it holds categories, "
        "give it the dtype 'category' or pass bins=None"
    )
    if len(placeholder_codes):
        code = placeholder_codes[0]
        raise InputError(
            f"column {column.name!r} has numbers, but also the text {labels[code]!r} at row "
            f"{(codes == code).argmax()}. {remedy}"
        )
    if _has_fractions(numbers) or len(codes) < 2 * len(labels):
        message = f"column {column.name!r} has numbers as text, so each is a category. {remedy}"
        warnings.warn(message, stacklevel=5)


def _get_numeric_labels(encoder: Bins | IntegerRange | Categories) -> Floats:
    assert not isinstance(encoder, Bins)
    return encoder.get_labels().astype(float, copy=False)


def _wrap_numbers(values: np.ndarray) -> Column:
    return Column.from_values(None, values)


def _has_fractions(values: Floats) -> bool:
    return bool((np.floor(values) < values).any())


def _has_integer_dtype(column: Column) -> bool:
    """Return whether `column` has a NumPy boolean dtype, or an integer dtype that fits in int64."""
    dtype = column.values.dtype
    return isinstance(dtype, np.dtype) and dtype.kind in "biu" and dtype != np.uint64
