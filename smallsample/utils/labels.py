"""Convert labelled arguments, align them by label, and attach the labels to results.

pandas objects and mappings have labels. A polars or Arrow column has none, and aligns by position.
Arrays and lists pass through without importing pandas or narwhals.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import narwhals
lazy import pandas as pd
lazy import pyarrow as pa

from smallsample.errors import InputError, format_list
from smallsample.utils.arrays import Floats
from smallsample.utils.validation import (
    InvalidValueError,
    as_floats,
    as_outcomes,
    build_shape_error,
)

# An alias is evaluated lazily, so dataclass fields can use it without importing pandas.
type Labels = pd.Index

_UNLABELLED_TYPES = (np.ndarray, float, int, np.generic, list, tuple, str, type(None))
_EXACT_UNLABELLED_TYPES = frozenset([*_UNLABELLED_TYPES, np.float64, np.int64])  # faster lookup
_MAX_LABELS_IN_MESSAGE = 5
_MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this
_POSITIONAL_AXIS = "\0position"  # names an axis that had no labels before conversion to pandas


def is_pandas(value: object) -> bool:
    """Return whether `value` is a Series or a DataFrame, without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, (pd.Series, pd.DataFrame))


def _is_polars_or_arrow(value: object) -> bool:
    library = type(value).__module__.partition(".")[0]
    return library in ("polars", "pyarrow", "narwhals")


def _is_frame(value: Any) -> bool:
    is_tabular = is_pandas(value) or _is_polars_or_arrow(value)
    return is_tabular and len(getattr(value, "shape", ())) == 2


def is_text(cells: pd.Series) -> bool:
    """Return whether all non-missing `cells` are strings. The dtype may be object or category."""
    values = cells.cat.categories if cells.dtype == "category" else cells
    return bool(pd.api.types.infer_dtype(values) == "string")


def as_text[Cells: (pd.Series, pd.DataFrame)](cells: Cells) -> Cells:
    """Convert `cells` to strings, with '' for missing values."""
    return cells.astype(str).fillna("")


def to_pandas(value: Any) -> Any:
    """Convert a polars or Arrow frame or column to pandas. Return any other `value` unchanged.

    An integer column with nulls becomes floats if those are exact, and otherwise nullable integers.
    """
    if not _is_polars_or_arrow(value):
        return value
    if isinstance(value, pa.Array):
        value = pa.chunked_array([value])
    elif isinstance(value, pa.RecordBatch):
        value = pa.Table.from_batches([value])
    wrapped = narwhals.from_native(value, allow_series=True, pass_through=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, narwhals.Series):
        return _convert_integers(wrapped) if _is_inexact_as_floats(wrapped) else wrapped.to_pandas()
    if not isinstance(wrapped, narwhals.DataFrame):
        return value
    frame = wrapped.to_pandas()
    for column in wrapped.iter_columns():
        if column.name in frame and _is_inexact_as_floats(column):
            frame[column.name] = _convert_integers(column).array
    return frame


def _is_inexact_as_floats(column: Any) -> bool:
    """Return whether a narwhals `column` has nulls, and integers that float64 would round."""
    if not column.dtype.is_integer() or not 0 < column.null_count() < len(column):
        return False
    return bool(max(column.max(), -column.min()) > _MAX_EXACT_INTEGER)


def _convert_integers(column: Any) -> pd.Series:
    """Convert a narwhals `column` of integers to a Series with a nullable integer dtype."""
    values = pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    return pd.Series(values, name=column.name, copy=True)


def as_labelled(value: Any, text_labels: bool = True) -> Any:
    """Convert `value` to a pandas object if it has labels or named columns, else to plain values.

    A nested mapping is indexed by row, then column. With `text_labels`, the leading string columns
    of a frame that has no index become its row labels.
    """
    if isinstance(value, _UNLABELLED_TYPES):
        return value
    if isinstance(value, Mapping):
        return _convert_mapping(value)
    converted = to_pandas(value)
    if not is_pandas(converted):
        return converted
    if converted.ndim == 1:
        return converted if converted is value or _has_index(converted) else converted.to_numpy()
    if text_labels and not _has_index(converted) and (names := _find_label_columns(converted)):
        return converted.set_index(names)
    if converted is not value and not _has_index(converted):
        converted.index.name = _POSITIONAL_AXIS
    return converted


def as_column(value: Any) -> Any:
    """Apply `as_labelled`, and reduce a frame of one column to that column."""
    value = as_labelled(value)
    if not is_pandas(value) or value.shape[1:] != (1,):
        return value
    return value.iloc[:, 0] if get_labels(value) is not None else value.iloc[:, 0].to_numpy()


def _convert_mapping(mapping: Mapping[Any, Any]) -> Any:
    """Convert a mapping of scalars to a Series, and a mapping of rows to a DataFrame."""
    if not any(isinstance(row, Mapping) or np.ndim(row) for row in mapping.values()):
        return pd.Series(dict(mapping))
    rows = align_arguments(**{f"row {key!r}": row for key, row in mapping.items()})
    if len({np.shape(row) for row in rows.values}) > 1:
        lengths = format_list([np.size(row) for row in rows.values], _MAX_LABELS_IN_MESSAGE)
        raise InputError(
            f"the rows {format_list(mapping, _MAX_LABELS_IN_MESSAGE)} must all be of one length; "
            f"got lengths {lengths}"
        )
    table = pd.DataFrame(list(rows.values), pd.Index(list(mapping)), rows.index)
    return table.rename_axis(columns=_POSITIONAL_AXIS) if rows.index is None else table


def _has_index(value: Any) -> bool:
    """Return whether the index of `value` holds more than unnamed row numbers."""
    return value.index.name is not None or value.index.dtype.kind != "i"


def _find_label_columns(frame: Any) -> list[Any]:
    """List the leading string columns of `frame`. The last column is never a label."""
    names = []
    for name, column in frame.iloc[:, :-1].items():
        if not is_text(column):
            break
        names.append(name)
    return names


def get_labels(value: Any, axis: int = 0) -> Labels | None:
    """Get the labels along `axis` of a result of `as_labelled`, or None if it has none."""
    if not is_pandas(value) or value.axes[axis].name == _POSITIONAL_AXIS:
        return None
    return value.axes[axis]


def align_to_labels(
    value: Any, labels: Labels | None, name: str, reference_name: str, axis: int = 0
) -> Any:
    """Reorder `axis` of a result of `as_labelled` to match `labels`.

    If either side has no labels, `value` is returned unchanged and aligns by position. Labels that
    differ raise `InputError`, which calls `value` by `name` and `labels` by `reference_name`.
    """
    current = get_labels(value, axis)
    if current is None or labels is None or current.equals(labels):
        return value
    level_names = set(current.names)
    if 1 < current.nlevels == len(level_names) and level_names == set(labels.names):
        current = current.reorder_levels(labels.names)
    current, labels = current.to_flat_index(), labels.to_flat_index()
    if current.equals(labels):
        return value
    _check_one_to_one(current, labels, name, reference_name)
    return value.take(current.get_indexer(labels), axis=axis)


def _check_one_to_one(labels: Labels, reference: Labels, name: str, reference_name: str) -> None:
    """Check that `labels` is a permutation of `reference`, without duplicates."""
    differences = [
        f"only in {side}: {_format_labels(first[~first.isin(second)])}"
        for side, first, second in ((reference_name, reference, labels), (name, labels, reference))
        if not first.isin(second).all()
    ]
    if differences:
        raise InputError(
            f"{reference_name} and {name} have different labels ({'; '.join(differences)}); "
            "to pair them by position, give arrays"
        )
    for index in (reference, labels):
        if index.has_duplicates:
            raise InputError(
                f"{reference_name} and {name} cannot be paired by label, as some repeat: "
                f"{_format_labels(index[index.duplicated()])}; give both in the same order"
            )


def _format_labels(labels: Labels) -> str:
    return format_list([repr(label) for label in labels.unique().tolist()], _MAX_LABELS_IN_MESSAGE)


def find_row_position(label: object, labels: Labels | None, name: str) -> int:
    """Find the position of `label` in `labels`. An integer that is not a label is a position."""
    labels = None if labels is None else labels.to_flat_index()
    rows = [] if labels is None else [row for row in labels.get_indexer_for([label]) if row >= 0]
    if len(rows) > 1:
        raise InputError(f"{name} is {label!r}, but {len(rows)} rows have that label")
    if rows:
        return int(rows[0])
    if isinstance(label, int | np.integer):
        return int(label)
    if labels is None:
        raise InputError(f"{name} is {label!r}, but the rows have no labels; pass a row position")
    raise InputError(f"{name} is {label!r}, but the labels are {_format_labels(labels)}")


@dataclass(frozen=True)
class AlignedArguments:
    """The unlabelled `values` of aligned arguments, and the labels that they shared."""

    values: tuple[Any, ...]
    index: Labels | None = None
    columns: Labels | None = None

    def attach_labels(self, result: Any, name: str | None = None) -> Any:
        """Wrap `result` in a Series or DataFrame if its shape matches the labels."""
        axes = [axis for axis in (self.index, self.columns) if axis is not None]
        if not axes or np.shape(result)[np.ndim(result) - len(axes) :] != tuple(map(len, axes)):
            return result
        if self.columns is not None:
            return pd.DataFrame(result, self.index, self.columns) if result.ndim == 2 else result
        return pd.Series(result, self.index, name=name) if np.ndim(result) == 1 else result

    @contextmanager
    def label_errors(self) -> Iterator[None]:
        """Report an invalid element by its labels, since alignment may have moved it."""
        try:
            yield
        except InvalidValueError as error:
            axes: list[Any] = [self.index] if self.columns is None else [self.index, self.columns]
            if tuple(None if axis is None else len(axis) for axis in axes) != error.shape:
                raise
            labels = [axis[[i]].tolist()[0] for axis, i in zip(axes, error.index, strict=True)]
            raise InputError(error.format_message(labels)) from None


def align_arguments(**arguments: Any) -> AlignedArguments:
    """Align `arguments` that broadcast, in the label order of the first frame, or else Series.

    With a frame of several columns, a Series is aligned to the axis that has its labels.
    """
    values = {name: as_column(value) for name, value in arguments.items()}
    labelled = {name: value for name, value in values.items() if is_pandas(value)}
    if any(_is_frame(arguments[name]) and value.ndim == 1 for name, value in values.items()):
        values = {name: _flatten_column_vector(value) for name, value in values.items()}
    if not labelled:
        return AlignedArguments(tuple(values.values()))
    reference = max(
        labelled, key=lambda name: (labelled[name].ndim, get_labels(labelled[name]) is not None)
    )
    index = get_labels(labelled[reference])
    columns = get_labels(labelled[reference], 1) if labelled[reference].ndim == 2 else None
    for name, value in labelled.items():
        if value.ndim == 2:
            value = align_to_labels(value, columns, name, reference, axis=1)
        elif columns is not None and _has_column_labels(value, index, columns, name, reference):
            row = align_to_labels(value, columns, name, f"the columns of {reference}")
            values[name] = row.to_numpy()
            continue
        aligned = align_to_labels(value, index, name, reference).to_numpy()
        values[name] = aligned if columns is None or value.ndim == 2 else aligned[:, None]
    return AlignedArguments(tuple(values.values()), index, columns)


def _flatten_column_vector(value: Any) -> Any:
    """Flatten an (n, 1) array, to match a one-column frame that `as_column` flattened."""
    return value[:, 0] if isinstance(value, np.ndarray) and value.shape[1:] == (1,) else value


def _has_column_labels(
    series: pd.Series, index: Labels | None, columns: Labels, name: str, frame_name: str
) -> bool:
    """Return whether `series` is labelled by `columns`. Raise if `index` matches as well."""
    labels = set(series.index)
    matches_columns = labels == set(columns)
    if matches_columns and index is not None and labels == set(index):
        raise InputError(
            f"the labels of {name} are those of both the rows and the columns of {frame_name}; "
            "give it as a frame of the same shape"
        )
    return matches_columns


def split_labels(value: Any) -> AlignedArguments:
    """Split one argument into its values and axis labels. A one-column frame stays 2-D."""
    table = as_labelled(value)
    if not is_pandas(table):
        return AlignedArguments((table,))
    labels = (get_labels(table, axis) for axis in range(table.ndim))
    return AlignedArguments((table.to_numpy(),), *labels)


@contextmanager
def align_counts(
    successes: Any, trials: Any, integer: bool = True, **others: Any
) -> Iterator[tuple[Floats, Floats, AlignedArguments]]:
    """Yield validated successes and trials, and all aligned arguments, under `label_errors`."""
    aligned = align_arguments(successes=successes, trials=trials, **others)
    with aligned.label_errors():
        s, n = aligned.values[:2]
        shapes = as_floats(s, "successes").shape, as_floats(n, "trials").shape
        shorter, longer = sorted(shapes, key=len)
        # Shapes (n,) and (n, 1) would silently broadcast to (n, n).
        if len(shorter) == 1 and shorter != (1,) and longer[1:] == (1,):
            raise build_shape_error(*shapes)
        yield *as_outcomes(s, n, integer), aligned


def accept_labels[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Decorate an elementwise `function` to align labelled arguments and label its result."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call_with_labels(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        if _EXACT_UNLABELLED_TYPES.issuperset(map(type, (*args, *kwargs.values()))):
            return function(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        aligned = align_arguments(**bound.arguments)
        bound.arguments.update(zip(list(bound.arguments), aligned.values, strict=True))
        with aligned.label_errors():
            result = function(*bound.args, **bound.kwargs)
        return aligned.attach_labels(result, function.__name__)

    return call_with_labels
