"""Integer codes for categorical columns, including columns nested in a parent column."""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from smallsample.errors import InputError, format_list
from smallsample.sklearn.columns import Column
from smallsample.utils.arrays import Ints


@dataclass(frozen=True)
class Categories:
    """The distinct training values of a column. All missing values form one more category."""

    values: pd.Index
    has_missing: bool

    def __len__(self) -> int:
        return len(self.values) + self.has_missing

    @classmethod
    def fit_encode(cls, column: Column) -> tuple[Categories, Ints]:
        """Return the categories, in order of appearance with missing last, and the codes."""
        codes, values = _factorize_column(column)
        is_missing = codes < 0
        codes[is_missing] = len(values)
        return cls(values, bool(is_missing.any())), codes

    def encode(self, column: Column) -> Ints:
        """Return each sample's code. An unseen value gets the code ``len(self)``."""
        column_codes, column_values = _factorize_column(column)
        training_values = self.values
        if training_values.dtype != column_values.dtype:  # use Python equality, where True == 1
            training_values = training_values.astype(object)
            column_values = column_values.astype(object)
        training_codes = training_values.get_indexer(column_values)
        training_codes[training_codes < 0] = len(self)
        # Missing values have the column code -1, which selects the appended element.
        codes: Ints = np.append(training_codes, len(training_values))[column_codes]
        return codes

    def get_labels(self) -> np.ndarray:
        """Return the value of each code, with NaN for the missing category."""
        labels: np.ndarray = self.values.to_numpy()
        return np.append(labels.astype(object), np.nan) if self.has_missing else labels


def _factorize_column(column: Column) -> tuple[Ints, pd.Index]:
    """Return the codes, with -1 for missing, and a non-categorical index of the unique values."""
    try:
        codes, values = pd.factorize(column.values)
    except TypeError as error:
        raise TypeError(
            f"column {column.name!r}: each argument must be a string or a number ({error})"
        ) from None
    if isinstance(values, pd.Categorical):
        return codes, values.categories.take(values.codes)
    dtype = np.float32 if values.dtype == np.float16 else values.dtype  # Index has no float16
    return codes, pd.Index(values, dtype=dtype, copy=False, tupleize_cols=False)


@dataclass(frozen=True)
class NestedCategories:
    """The categories of a column, each identified by the pair (parent code, category code).

    The pairs seen in training have the first codes. They are followed by one code for the unseen
    categories within each parent code; a column without a parent has one such code.

    `pair_keys` holds the training pairs as ``parent_code * stride + category_code``, and
    `parent_index` is the column index of `parent`.
    """

    categories: Categories
    pair_keys: pd.Index
    parent_index: int | None = None
    parent: NestedCategories | None = None

    @property
    def seen_count(self) -> int:
        """The number of pairs seen in training."""
        return len(self.pair_keys)

    @property
    def code_count(self) -> int:
        """The number of codes, including those for unseen categories."""
        return self.seen_count + (self.parent.code_count if self.parent else 1)

    @property
    def parent_codes(self) -> Ints:
        """The parent's code for each code."""
        seen_parent_codes = self.pair_keys.to_numpy() // _get_stride(self.categories)
        return np.append(seen_parent_codes, np.arange(self.code_count - self.seen_count))

    def get_labels(self) -> np.ndarray:
        """Return the seen categories; for a nested column, as (parent, category) tuples."""
        labels = self.categories.get_labels()
        if self.parent is None:
            return labels
        parent_codes, codes = np.divmod(self.pair_keys.to_numpy(), _get_stride(self.categories))
        pairs = zip(self.parent.get_labels()[parent_codes], labels[codes], strict=True)
        return np.fromiter(pairs, object)


def _get_stride(categories: Categories) -> int:
    """Return the multiplier of the parent code in a pair key. It includes the unseen code."""
    return len(categories) + 1


def resolve_parents(parent: Any, column_names: list[Any]) -> dict[int, int | None]:
    """Map each column index to its parent's index or None, with parents before their children.

    `parent` is the parameter of `MEstimateEncoder`.
    """

    def find_column_index(column: Any) -> int:
        if column in column_names:
            return column_names.index(column)
        if isinstance(column, int | np.integer) and 0 <= column < len(column_names):
            return int(column)
        raise InputError(
            f"parent refers to the unknown column {column!r}; "
            f"the columns are {format_list(column_names, 10)}"
        )

    indices = range(len(column_names))
    if parent is None:
        parents = {}
    elif isinstance(parent, Mapping):
        parents = {find_column_index(child): find_column_index(parent[child]) for child in parent}
    else:
        root_index = find_column_index(parent)
        parents = {index: root_index for index in indices if index != root_index}
    graph = {index: [parents[index]] if index in parents else [] for index in indices}
    try:
        return {index: parents.get(index) for index in TopologicalSorter(graph).static_order()}
    except CycleError as error:
        name = column_names[error.args[1][0]]
        raise InputError(f"parent nests column {name!r} within itself; remove the cycle") from None


def fit_nested_categories(
    columns: list[Column], parents: dict[int, int | None]
) -> tuple[dict[int, NestedCategories], dict[int, Ints]]:
    """Return each column's categories and codes, keyed by column index in `parents` order."""
    nested: dict[int, NestedCategories] = {}
    codes: dict[int, Ints] = {}
    for index, parent_index in parents.items():
        categories, category_codes = Categories.fit_encode(columns[index])
        if parent_index is None:
            codes[index] = category_codes
            nested[index] = NestedCategories(categories, pd.RangeIndex(len(categories)))
        else:
            sample_keys = codes[parent_index] * _get_stride(categories) + category_codes
            codes[index], pair_keys = pd.factorize(sample_keys)
            nested[index] = NestedCategories(
                categories, pd.Index(pair_keys), parent_index, nested[parent_index]
            )
    return nested, codes


def encode_nested_columns(
    nested: dict[int, NestedCategories], columns: list[Column]
) -> dict[int, Ints]:
    """Return the codes of new samples, keyed by column index."""
    codes: dict[int, Ints] = {}
    for index, level in nested.items():
        codes[index] = level.categories.encode(columns[index])
        if level.parent_index is not None:
            parent_codes = codes[level.parent_index]
            sample_keys = parent_codes * _get_stride(level.categories) + codes[index]
            pair_codes = level.pair_keys.get_indexer(sample_keys)
            codes[index] = np.where(pair_codes < 0, level.seen_count + parent_codes, pair_codes)
    return codes
