"""The columns of `X`, and the check that each keeps the type that it had in `fit`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from smallsample.errors import InputError
from smallsample.utils.arrays import Floats
from smallsample.utils.labels import to_pandas

NUMBERS, TEXT = "numbers", "text"
_DATES, _ZONED_DATES = "dates", "dates with a time zone"
_DURATIONS, _TIMES, _PERIODS = "durations", "times of day", "periods"
_QUANTITIES = (NUMBERS, _DATES, _ZONED_DATES, _DURATIONS, _TIMES, _PERIODS)

# The keys are results of pandas.api.types.infer_dtype.
_TYPE_NAMES = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "boolean"], NUMBERS),
    **dict.fromkeys(["datetime64", "datetime", "date"], _DATES),
    **dict.fromkeys(["timedelta64", "timedelta"], _DURATIONS),
    "time": _TIMES,
    "period": _PERIODS,
    "string": TEXT,
    "bytes": "bytes",
}


@dataclass(frozen=True)
class Column:
    """A column's name, its NumPy or pandas array, and the names of the types of its values.

    Building a Series for each column would take longer than fitting a small data set.
    """

    name: Any
    values: Any
    types: frozenset[str]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Column:
        return Column(self.name, self.values[rows], self.types)

    @classmethod
    def from_values(cls, name: Any, values: Any) -> Column:
        """Infer the types of `values`, and convert dates and durations to pandas arrays."""
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            return cls(name, values, frozenset([NUMBERS]))
        if isinstance(values, pd.Categorical):
            categories = cls.from_values(name, _get_array(values.categories))
            if categories.types <= {_DATES, _ZONED_DATES}:
                values = pd.Categorical(
                    pd.array(categories.values).take(values.codes, allow_fill=True)
                )
            return cls(name, values, categories.types)
        if isinstance(values, np.ndarray) and values.dtype.kind in "UST":
            values = values.astype(object)
        types = _infer_types(values)
        if types == {_DATES}:
            has_zone = getattr(values[pd.notna(values).argmax()], "tzinfo", None) is not None
            dates = pd.to_datetime(pd.Index(_unwrap_arrow(values)), utc=has_zone).array
            return cls(name, dates, frozenset([_ZONED_DATES if has_zone else _DATES]))
        if types == {_DURATIONS}:
            values = pd.to_timedelta(pd.Index(_unwrap_arrow(values))).array
        return cls(name, values, types)

    @property
    def is_quantitative(self) -> bool:
        """Whether the values are on one numeric scale, and are not declared as categories."""
        is_declared = isinstance(self.values, pd.Categorical)
        return len(self.types) == 1 and self.types.issubset(_QUANTITIES) and not is_declared

    def to_floats(self) -> Floats:
        """Convert the values to floats, with NaN for missing. Dates and times become seconds."""
        values = self.values
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            return values.astype(float, copy=False)
        is_present = ~pd.isna(values)
        floats = np.full(len(values), np.nan)
        if is_present.any():
            floats[is_present] = _convert_to_floats(values[is_present], *self.types)
        return floats


def _convert_to_floats(values: Any, type_name: str) -> Any:
    """Convert `values`, of which none is missing, to numbers in the same order."""
    if isinstance(values, pd.Categorical):
        values = values.categories.array.take(values.codes)
    if type_name == _TIMES:
        return [3600 * v.hour + 60 * v.minute + v.second + v.microsecond / 1e6 for v in values]
    if type_name == _PERIODS:
        values = pd.PeriodIndex(values).start_time
    if type_name in (_DATES, _ZONED_DATES, _PERIODS):
        values = pd.to_datetime(values, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    if type_name == NUMBERS:
        return np.asarray(values, dtype=float)
    return pd.to_timedelta(values).total_seconds()


def _infer_types(values: Any) -> frozenset[str]:
    """Return the names of the types of the non-missing `values`."""
    if (type_name := _TYPE_NAMES.get(pd.api.types.infer_dtype(values))) is not None:
        return frozenset([type_name])
    examples = {type(value): value for value in values[~pd.isna(values)]}
    return frozenset(
        _TYPE_NAMES.get(pd.api.types.infer_dtype([value]), f"{value_type.__name__} objects")
        for value_type, value in examples.items()
    )


def _unwrap_arrow(values: Any) -> Any:
    """Convert Arrow-backed `values` to NumPy, so that they match equal values of other dtypes."""
    return values.to_numpy() if isinstance(values.dtype, pd.ArrowDtype) else values


def _get_array(column: pd.Series | pd.Index) -> Any:
    """Get the NumPy array of `column`, or its pandas array if it has an extension dtype."""
    is_numpy = isinstance(column.dtype, np.dtype | pd.SparseDtype)
    return column.to_numpy() if is_numpy else column.array


def validate_columns(estimator: Any, X: Any, *, reset: bool) -> list[Column]:
    """Split `X` into columns that keep their own dtypes.

    If `reset` is true, set the feature names, count and types of `estimator`; otherwise check them.
    """
    X = to_pandas(X)
    if isinstance(X, pd.DataFrame) and X.size:
        columns = [Column.from_values(name, _get_array(column)) for name, column in X.items()]
    else:
        if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"):
            # Without dtype=object, NumPy converts the numbers in a list that has strings to text.
            dtype = object if isinstance(X, list | tuple) else None
            X = check_array(X, dtype=dtype, ensure_all_finite=False)
        columns = [Column.from_values(index, values) for index, values in enumerate(X.T)]
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    if reset:
        estimator._column_types = [
            frozenset() if _is_empty(column) else column.types for column in columns
        ]
    else:
        for column, fitted_types in zip(columns, estimator._column_types, strict=True):
            _check_types(column, fitted_types)
    return columns


def _is_empty(column: Column) -> bool:
    """Return whether every value is missing, in which case the dtype says nothing."""
    return bool(pd.isna(column.values[:1])[0] and pd.isna(column.values).all())


def _check_types(column: Column, fitted_types: frozenset[str]) -> None:
    """Raise InputError if `column` has a value whose type it did not have in `fit`."""
    if not fitted_types or column.types <= fitted_types:
        return
    for row in np.flatnonzero(~pd.isna(column.values)):
        cell = Column.from_values(column.name, pd.array([column.values[row]], dtype=object))
        if not cell.types <= fitted_types:
            value = column.values[row]
            raise InputError(
                f"column {column.name!r} had {' and '.join(sorted(fitted_types))} in fit, but now "
                f"has {' and '.join(cell.types)}: "
                f"{value.item() if isinstance(value, np.number) else value!r} at row {row}. "
                "Convert the column to the type that it had in fit"
            )
