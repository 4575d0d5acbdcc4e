"""Array type aliases, and helpers to count, chunk and normalize arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

_THREAD_COUNT = 3


def count_values(values: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """Return the sorted unique elements of the non-negative `values`, and their counts.

    This equals `np.unique(values, return_counts=True)`, but avoids sorting small integers.
    """
    if values.size and values.max() <= 4 * values.size:
        integers = values.astype(np.intp, copy=False)
        if values.dtype.kind == "i" or np.array_equal(integers, values):
            counts = np.bincount(integers)
            unique_values = np.flatnonzero(counts)
            return unique_values.astype(values.dtype), counts[unique_values]
    return np.unique(values, return_counts=True)


def split_rows(row_count: int, max_values: int, width: int = 1) -> list[slice]:
    """Split rows of `width` values into slices of at most `max_values` values, or of one row."""
    step = max(1, max_values // width)
    return [slice(start, start + step) for start in range(0, row_count, step)]


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Apply `function` to `items`, keeping their order. NumPy and SciPy release the GIL."""
    if len(items) < _THREAD_COUNT:
        return list(map(function, items))
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        return list(pool.map(function, items))


def normalize(values: Floats, axis: int = -1) -> Floats:
    """Scale `values` to sum to 1 along `axis`."""
    proportions: Floats = values / values.sum(axis=axis, keepdims=True)
    return proportions


def normalize_estimates(estimates: Floats) -> Floats:
    """Scale each row of `estimates` (groups, classes) to sum to 1. Zero rows become uniform."""
    return normalize(estimates + (estimates.sum(axis=1, keepdims=True) == 0))


def normalize_log_weights(log_weights: Floats, axis: int) -> tuple[Floats, Floats]:
    """Compute the log-sum-exp and the softmax of `log_weights` along `axis`, in one pass."""
    maximum = log_weights.max(axis=axis, keepdims=True)
    weights = np.exp(log_weights - maximum)
    total = weights.sum(axis=axis, keepdims=True)
    return (maximum + np.log(total)).squeeze(axis), weights / total


def decode_columns(columns: Mapping[str, Any]) -> pd.DataFrame:
    """Build a data frame from arrays, where a text column is a pair (values, row codes)."""
    decoded = {
        name: pd.array(column[0], dtype=str).take(column[1])
        if isinstance(column, tuple)
        else column
        for name, column in columns.items()
    }
    return pd.DataFrame(decoded, copy=False)
