"""The built-in metrics of a simulation, computed for many repeats at once.

A repeat's score is the mean over the components of a vector truth.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from smallsample.errors import InputError, format_list
from smallsample.studies.simulation.engine import Scores
from smallsample.utils.arrays import Floats

RESULT_FIELDS = ("estimate", "lower", "upper")
VALUE_COLUMNS = ("truth", *RESULT_FIELDS)  # stored beside the scores, if the truth is a scalar


class _Metric(NamedTuple):
    """A function of the arrays named `arguments`, which scores each component."""

    arguments: tuple[str, ...]
    function: Callable[..., Any]


_POINT, _INTERVAL = ("estimate", "truth"), ("lower", "upper", "truth")
BUILT_IN_METRICS = {
    "bias": _Metric(_POINT, np.subtract),
    "rmse": _Metric(_POINT, lambda estimate, truth: (estimate - truth) ** 2),
    "mse": _Metric(_POINT, lambda estimate, truth: (estimate - truth) ** 2),
    "mae": _Metric(_POINT, lambda estimate, truth: np.abs(estimate - truth)),
    "coverage": _Metric(_INTERVAL, lambda lower, upper, truth: (lower <= truth) & (truth <= upper)),
    "width": _Metric(_INTERVAL, lambda lower, upper, _: upper - lower),
}


class InvalidResultError(InputError):
    """A method's result that cannot be scored. It counts as a failure of that repeat."""


def score_results(results: Sequence[Any], truths: Sequence[Any], names: Sequence[str]) -> Scores:
    """Compute the built-in metrics `names`, and `VALUE_COLUMNS`.

    Raise InputError for a truth that is not numeric. An invalid result is a failure.
    """
    try:
        return _score_together(results, truths, names)
    except InputError as error:
        if len(results) == 1:
            if isinstance(error, InvalidResultError):
                return Scores({}, {0: str(error)})
            raise
    # Some results are invalid, or their shapes differ.
    columns = {name: np.full(len(results), np.nan) for name in (*VALUE_COLUMNS, *names)}
    failures = {}
    for position, (result, truth) in enumerate(zip(results, truths, strict=True)):
        scores = score_results([result], [truth], names)
        for name, values in scores.columns.items():
            columns[name][position : position + 1] = values
        if scores.failures:
            failures[position] = scores.failures[0]
    return Scores(columns, failures)


@np.errstate(all="ignore")
def _score_together(results: Sequence[Any], truths: Sequence[Any], names: Sequence[str]) -> Scores:
    """Score results of one shape, or raise InputError."""
    truth = stack_numbers(truths)
    if truth is None or not truth.size or np.isnan(truth).any():
        raise InputError(
            f"the data generator returned the truth {describe_value(truths[0])}, but "
            f"{names[0]} needs a number or an array of numbers, without NaN"
        )
    arrays = {"truth": truth.reshape(len(truth), -1)}
    for field, values in _extract_fields(results).items():
        arrays[field] = _stack_field(field, _align_labels(values, truths), truth.shape)
    columns = {name: array[:, 0] for name, array in arrays.items() if truth[0].size == 1}
    for name in names:
        metric = BUILT_IN_METRICS[name]
        if metric.arguments[0] in arrays:
            means = metric.function(*map(arrays.get, metric.arguments)).mean(axis=1)
            columns[name] = np.sqrt(means) if name == "rmse" else means
    failures: dict[int, str] = {}
    checks = {f"returned NaN as {field}": np.isnan(array) for field, array in arrays.items()}
    if "lower" in arrays:
        checks["returned lower above upper"] = arrays["lower"] > arrays["upper"]
    for message, is_invalid in checks.items():
        failures = (
            dict.fromkeys(np.flatnonzero(is_invalid.any(axis=1)).tolist(), message) | failures
        )
    return Scores(columns, failures)


def stack_numbers(values: Sequence[Any]) -> Floats | None:
    """Stack `values` along a new first axis, if they are numbers of one shape."""
    try:
        array = np.array(values)
    except ValueError, TypeError:
        return None
    return array.astype(float, copy=False) if array.dtype.kind in "fiub" else None


def describe_value(value: Any) -> str:
    """Describe a value of the user's briefly, and without its address."""
    if value is None or isinstance(value, int | float | str):
        return repr(value.item() if isinstance(value, np.generic) else value)[:60]
    shape = f" of shape {value.shape}" if hasattr(value, "shape") else ""
    return f"of type {type(value).__name__}{shape}"


def _extract_fields(results: Sequence[Any]) -> dict[str, Sequence[Any]]:
    """Return the values of each of `RESULT_FIELDS` that the results have."""
    types = set(map(type, results))
    if all(issubclass(result_type, (int, float, np.generic, np.ndarray)) for result_type in types):
        return {"estimate": results}
    mappings = results if types == {dict} else list(map(_convert_to_mapping, results))
    keys = set().union(*mappings)
    fields = tuple(field for field in RESULT_FIELDS if field in keys)
    if fields not in (RESULT_FIELDS, RESULT_FIELDS[:1], RESULT_FIELDS[1:]):
        raise InvalidResultError(
            f"returned the keys {format_list(list(mappings[0]), 6)}; return estimate, with both "
            "lower and upper or neither"
        )
    return {field: [mapping.get(field) for mapping in mappings] for field in fields}


def _convert_to_mapping(result: Any) -> Mapping[Any, Any]:
    """Read the fields of a mapping, a frame or an object. Anything else is an estimate."""
    if isinstance(result, Mapping):
        return result
    if hasattr(result, "columns"):
        return {name: result[name] for name in result.columns if name in RESULT_FIELDS} or {
            "estimate": result
        }
    fields = {name: getattr(result, name, None) for name in RESULT_FIELDS}
    fields = {name: item for name, item in fields.items() if not (item is None or callable(item))}
    return fields or {"estimate": result}


def _align_labels(values: Sequence[Any], truths: Sequence[Any]) -> Sequence[Any]:
    """Order each pandas value as its truth, if that has the same labels in another order."""
    if not hasattr(truths[0], "iloc"):
        return values
    return [
        value.loc[truth.index] if _is_reordering(value, truth) else value
        for value, truth in zip(values, truths, strict=True)
    ]


def _is_reordering(value: Any, truth: Any) -> bool:
    if not (hasattr(value, "iloc") and hasattr(truth, "iloc")) or value.index.equals(truth.index):
        return False
    return bool(value.index.is_unique and truth.index.isin(value.index).all())


def _stack_field(field: str, values: Sequence[Any], truth_shape: tuple[int, ...]) -> Floats:
    """Stack `values` as (repeats, components). One number stands for every component."""
    array = stack_numbers(values)
    if array is None:
        raise InvalidResultError(
            f"returned the {field} {describe_value(values[0])}; return numbers"
        )
    if array[0].size != 1 and array.shape != truth_shape:
        raise InvalidResultError(
            f"returned {field} of shape {array.shape[1:]} for a truth of shape {truth_shape[1:]}; "
            "return that shape, or a mapping with estimate, lower and upper"
        )
    return array.reshape(len(array), -1)
