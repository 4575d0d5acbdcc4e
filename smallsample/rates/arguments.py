"""Alignment of the arguments `within`, `covariates` and `versus` with the rows of the counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from smallsample.errors import InputError, error_context
from smallsample.rates.prior.predictors import Predictors, encode_covariate, encode_factor
from smallsample.utils.arrays import Ints
from smallsample.utils.column_types import convert_predictor
from smallsample.utils.labels import (
    align_to_labels,
    as_labelled,
    find_row_position,
    get_labels,
    is_pandas,
    to_pandas,
)


def build_predictors(
    within: Any, covariates: Any, index: pd.Index | None, row_count: int
) -> Predictors:
    """Encode `within` and `covariates` for `row_count` rows of counts, labelled by `index`."""
    index = index if index is not None and len(index) == row_count else None
    parent_columns = _align_columns(within, "within", index, row_count)
    covariate_columns = _align_columns(covariates, "covariates", index, row_count)
    with error_context("within"):
        parents = tuple(map(encode_factor, parent_columns))
    with error_context("covariates"):
        encoded = tuple(encode_covariate(convert_predictor(column)) for column in covariate_columns)
    return Predictors(parents, encoded)


def align_single_column(value: Any, name: str, index: pd.Index | None, row_count: int) -> pd.Series:
    """Convert the argument `name` to one column with the row order and labels of the counts."""
    columns = _align_columns(value, name, index, row_count)
    if len(columns) != 1:
        raise InputError(f"{name} must be one column; got {len(columns)} columns")
    return columns[0]


def _align_columns(
    value: Any, name: str, index: pd.Index | None, row_count: int
) -> list[pd.Series]:
    """Split the argument `value` into columns with the row order and labels of the counts.

    An unnamed column is named after the argument, as `name[position]`.
    """
    if value is None:
        return []
    if _is_column_mapping(value, index):
        return [
            column.rename(str(key))
            for key, values in value.items()
            for column in _align_columns(values, f"{name}[{key!r}]", index, row_count)
        ]
    frame = _convert_to_frame(value, name, index)
    if len(frame) != row_count:
        raise InputError(f"{name} has {len(frame):,} rows, but the counts have {row_count:,}")
    frame = frame if index is None else frame.set_axis(index)
    return [
        column.rename(key if isinstance(key, str) else f"{name}[{key}]")
        for key, column in frame.items()
    ]


def _is_column_mapping(value: Any, index: pd.Index | None) -> bool:
    """Return whether `value` maps names to columns, rather than row labels to values."""
    return (
        isinstance(value, Mapping)
        and all(np.ndim(column) for column in value.values())
        and (index is None or set(value) != set(index))
    )


def _convert_to_frame(value: Any, name: str, index: pd.Index | None) -> pd.DataFrame:
    """Convert the argument `value` to a frame, in the order of `index` if it has labels."""
    if isinstance(value, Mapping):
        value = as_labelled(value).infer_objects()
    if is_pandas(value):
        return pd.DataFrame(align_to_labels(value, index, name, "the counts"))
    if isinstance(value, pd.MultiIndex):
        return value.to_frame(index=False)
    converted = to_pandas(value)
    if (
        is_pandas(converted)
        and converted.index.dtype.kind != "i"
        and get_labels(converted) is not None
    ):
        return _convert_to_frame(converted, name, index)
    try:
        return pd.DataFrame(converted)
    except TypeError, ValueError:
        raise InputError(
            f"{name} must hold a value for each row, or be a frame of such columns; "
            f"got {value!r:.60}"
        ) from None


def resolve_reference_rows(
    versus: object, index: pd.Index | None, predictors: Predictors
) -> int | Ints | None:
    """Resolve `versus` to the index of one reference row, or to one index per row.

    `versus` is a row's label or position, or a label that occurs within several parents.
    """
    if versus is None:
        return None
    if predictors.parents and index is not None:
        labels = index.to_flat_index() if isinstance(versus, tuple) else index.get_level_values(-1)
        matches = np.flatnonzero(labels.isin([versus]))
        if matches.size:
            return assign_reference_rows(versus, matches, predictors)
    return find_row_position(versus, index, "versus")


def assign_reference_rows(label: object, matches: Ints, predictors: Predictors) -> int | Ints:
    """Choose each row's reference among `matches`, the indices of the rows with `label`.

    A single match is the reference for all rows. Otherwise a row's reference is the match within
    its parent, or the row itself if its parent has none.
    """
    if matches.size == 1:
        return int(matches[0])
    strata = predictors.compute_strata(predictors.parents[0].codes.size)
    match_counts = np.bincount(strata[matches], minlength=strata.max() + 1)
    if (max_count := match_counts.max()) > 1:
        parent = format_parent_labels(predictors, int(np.argmax(match_counts[strata] == max_count)))
        raise InputError(
            f"the parent {parent!r} has {max_count} rows named {label!r}; add them up, since "
            "versus must match at most one row per parent"
        )
    stratum_references = np.zeros(match_counts.size, dtype=np.intp)
    stratum_references[strata[matches]] = matches
    return np.where(match_counts[strata] > 0, stratum_references[strata], np.arange(strata.size))


def format_parent_labels(predictors: Predictors, row: int) -> str:
    """Join the labels of the parents of `row`, outermost first."""
    return ", ".join(parent.labels[parent.codes[row]] for parent in predictors.parents)
