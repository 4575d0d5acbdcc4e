"""Ranges in study files: `{from, to}` with an optional `step` or `count`."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from smallsample.errors import InputError

MAX_RANGE_LENGTH = 10_000
RANGE_SCHEMA = {
    "type": "object",
    "properties": {
        **{key: {"type": "number"} for key in ("from", "to", "step", "count")},
        "scale": {"enum": ["linear", "log"]},
        "round": {"type": "boolean"},
    },
    "required": ["from", "to"],
    "additionalProperties": False,
}
_SIGNIFICANT_DIGITS = 14  # so that 3 * 0.05 equals 0.15
_USAGE = "write {from: NUMBER, to: NUMBER}, optionally with a step or a count"


def is_range(value: Any) -> bool:
    """Return whether `value` is a range, rather than a mapping that stands for itself."""
    return isinstance(value, Mapping) and "from" in value and "to" in value


def expand_range(bounds: Mapping[str, Any]) -> list[int | float]:
    """Return the ascending values of a range, whose numbers have been coerced.

    The values are `step` apart, by default 1, or `count` of them are spaced evenly on a linear or
    logarithmic `scale`. They are integers if `round` is set, or if the bounds and all values are.

    Examples
    --------
    >>> expand_range({"from": 1, "to": 4}), expand_range({"from": 0, "to": 0.3, "step": 0.1})
    ([1, 2, 3, 4], [0.0, 0.1, 0.2, 0.3])
    >>> expand_range({"from": 10, "to": 100, "count": 3, "scale": "log", "round": True})
    [10, 32, 100]
    """
    _validate_keys(bounds)
    first, last = bounds["from"], bounds["to"]
    if "count" in bounds:
        values = _space_evenly(first, last, bounds["count"], bounds.get("scale") == "log")
    else:
        values = _space_by_step(first, last, bounds.get("step"))
    has_integer_bounds = isinstance(first, int) and isinstance(last, int)
    if bounds.get("round") or (has_integer_bounds and not any(value % 1 for value in values)):
        return list(dict.fromkeys(map(round, values)))
    return [float(value) for value in values]


def _validate_keys(bounds: Mapping[str, Any]) -> None:
    numbers = [bounds[key] for key in ("from", "to", "step", "count") if key in bounds]
    if (
        not is_range(bounds)
        or not bounds.keys() <= {"from", "to", "step", "count", "scale", "round"}
        or bounds.keys() >= {"step", "count"}
        or not all(type(number) in (int, float) and abs(number) < 1e300 for number in numbers)
        or not isinstance(bounds.get("round", False), bool)
    ):
        raise InputError(f"{_USAGE}, not {str(dict(bounds))[:80]}")
    if (scale := bounds.get("scale", "linear")) not in ("linear", "log"):
        raise InputError(f"a range's scale must be linear or log, got {scale!r}")
    if scale == "log" and ("count" not in bounds or bounds["from"] <= 0):
        raise InputError("a range with scale: log needs a count, and from above 0")
    if bounds["from"] > bounds["to"] or ("count" in bounds and bounds["from"] == bounds["to"]):
        raise InputError(
            f"a range needs from < to, got from {bounds['from']:g} to {bounds['to']:g}"
        )


def _space_by_step(first: float, last: float, step: float | None) -> list[float]:
    if step is None and (first % 1 or last % 1):
        raise InputError(
            f"a range from {first:g} to {last:g} needs integers as its bounds, a step or a count"
        )
    if step is not None and step <= 0:
        raise InputError(f"a range's step must be above 0, got {step:g}")
    start, stop, increment = (Decimal(str(number)) for number in (first, last, step or 1))
    count = math.floor((stop - start) / increment) + 1
    if count > MAX_RANGE_LENGTH:
        raise InputError(
            f"a range of {Decimal(count):,.6g} values exceeds the limit of {MAX_RANGE_LENGTH:,}"
        )
    values = (start + index * increment for index in range(count))
    return [int(value) if value == int(value) else float(value) for value in values]


def _space_evenly(first: float, last: float, count: float, is_logarithmic: bool) -> list[float]:
    if count % 1 or not 2 <= count <= MAX_RANGE_LENGTH:
        raise InputError(f"count must be an integer from 2 to {MAX_RANGE_LENGTH:,}, got {count:g}")
    interval_count = int(count) - 1
    start, stop = Decimal(str(first)), Decimal(str(last))
    inner_values = (
        start * (stop / start) ** (Decimal(index) / interval_count)
        if is_logarithmic
        else start + (stop - start) * index / interval_count
        for index in range(1, interval_count)
    )
    return [first, *(float(f"{value:.{_SIGNIFICANT_DIGITS}g}") for value in inner_values), last]
