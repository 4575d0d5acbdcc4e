"""Sweeps: a list or a range in place of a method's parameter makes a method for each value."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import PlainValidator, TypeAdapter, ValidationError, WithJsonSchema

from smallsample.errors import InputError
from smallsample.studies.fields import coerce_numbers, expand_values, validate_name
from smallsample.studies.ranges import RANGE_SCHEMA, is_range

MAX_METHODS = 200


class SweepPoint(NamedTuple):
    """One combination of a sweep's values, with the name and label of its method."""

    name: str
    label: str | None
    parameters: dict[str, Any]


def is_sweep(value: Any) -> bool:
    """Return whether `value` is a list or a range."""
    return isinstance(value, list | tuple | range) or is_range(value)


def expand_sweeps(name: str, label: str | None, parameters: Mapping[str, Any]) -> list[SweepPoint]:
    """Return each combination of the swept `parameters`, with its values appended to `name`.

    A value that is itself a list is named by its position. `[[1, 2]]` passes the list whole.

    Examples
    --------
    >>> [point.name for point in expand_sweeps("add", None, {"k": [0.5, 1], "cap": 9})]
    ['add_k0.5', 'add_k1']
    >>> expand_sweeps("net", None, {"layers": [[8, 8]]})
    [SweepPoint(name='net', label=None, parameters={'layers': [8, 8]})]
    """
    sweeps = {key: expand_values(value) for key, value in parameters.items() if is_sweep(value)}
    if not 0 < (count := math.prod(map(len, sweeps.values()))) <= MAX_METHODS:
        raise InputError(f"a sweep must make 1 to {MAX_METHODS} methods, but makes {count:,}")
    named_keys = [
        key
        for key, values in sweeps.items()
        if len(values) > 1 or not isinstance(values[0], list | Mapping)
    ]
    points = []
    for indices in itertools.product(*(range(len(values)) for values in sweeps.values())):
        index_by_key = dict(zip(sweeps, indices, strict=True))
        values = {key: sweeps[key][index] for key, index in index_by_key.items()}
        texts = {key: _format_value(key, values[key], index_by_key[key]) for key in named_keys}
        point_name = "_".join([name, *(f"{key}{text}" for key, text in texts.items())])
        point_label = label and ", ".join([label, *map(" = ".join, texts.items())])
        points.append(SweepPoint(validate_name(point_name), point_label, {**parameters, **values}))
    return points


def _format_value(key: str, value: Any, index: int) -> str:
    """Format a swept value for a method's name, or its position if it cannot be part of one."""
    if isinstance(value, bool) or value is None:
        return str(value)
    if isinstance(value, int | float):
        return f"{value:.12g}"
    try:
        return validate_name(key + value).removeprefix(key)
    except InputError, TypeError:
        return str(index + 1)


def annotate_sweep(value_type: Any, rule: str) -> tuple[Any, ...]:
    """Return the `Annotated` metadata of a field that takes one `value_type`, or a sweep of them.

    The field holds one value or an expanded list. `rule` describes a valid value in the error.
    """
    adapter = TypeAdapter(value_type)

    def validate_sweep(value: Any) -> Any:
        value = coerce_numbers(value)
        try:
            if is_sweep(value) and (values := expand_values(value)):
                return [adapter.validate_python(item) for item in values]
            return adapter.validate_python(value)
        except ValidationError:
            raise InputError(f"{value!r} must be {rule}, or a list of such") from None

    item_schema = {"anyOf": [adapter.json_schema(), RANGE_SCHEMA]}
    schema = {"anyOf": [item_schema, {"type": "array", "items": item_schema}]}
    return PlainValidator(validate_sweep), WithJsonSchema(schema)
