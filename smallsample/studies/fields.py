"""Annotated field types for study schemas, and their validators."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
)

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.experiment.outcomes import parse_size
from smallsample.io.text import NUMBER_PATTERN
from smallsample.studies.ranges import RANGE_SCHEMA, expand_range, is_range
from smallsample.utils.user_functions import get_function_name

# The generic aliases below use a TypeVar, since `type` aliases break pydantic's JSON schema.
T = TypeVar("T")
ALL = "all"  # the wildcard value that stands for every value of an axis
MAX_PROBABILITIES = 10_000
MAX_SIZES = 1000
_MAX_EXPANDED_VALUES = 100_000
_MIN_DISTANCE_TO_BOUND = 1e-12


class StrictModel(BaseModel):
    """Base model that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


def coerce_numbers(value: Any) -> Any:
    """Convert numeric strings and NumPy values in `value` to Python numbers and lists.

    Snakemake's `--config` passes numbers as strings, and YAML 1.1 parses `1e-6` as a string.
    """
    if isinstance(value, list | tuple):
        return [coerce_numbers(item) for item in value]
    if isinstance(value, str) and re.fullmatch(NUMBER_PATTERN, value.strip()):
        return int(value) if value.strip().lstrip("+-").isdigit() else float(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _parse_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError(f"must be a number, got {value}")
    return coerce_numbers(value)


def _ensure_list(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple | range) else [value]


def expand_values(value: Any) -> list[Any]:
    """Return the values of a scalar, a range, or a list of scalars and ranges."""
    return _expand_items(value, is_range)


def _expand_items(value: Any, should_expand: Callable[[Any], bool]) -> list[Any]:
    values: list[Any] = []
    for item in _ensure_list(value):
        if not should_expand(item):
            values.append(item)
            continue
        values += expand_range({key: coerce_numbers(number) for key, number in item.items()})
        if len(values) > _MAX_EXPANDED_VALUES:
            raise InputError(f"the ranges exceed the limit of {_MAX_EXPANDED_VALUES:,} values")
    return values


def _expand_numbers(value: Any) -> list[Any]:
    """Expand a list of numbers, in which every mapping must be a range."""
    return _expand_items(value, lambda item: isinstance(item, Mapping))


def to_lowercase(value: Any) -> Any:
    """Convert a string to lower case, and return any other `value` unchanged."""
    return value.lower() if isinstance(value, str) else value


def _round_probability(p: float) -> float:
    """Round `p` to 14 significant digits, so that 3 * 0.05 equals 0.15."""
    return float(f"{p:.14g}")


def _validate_closed_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise InputError(f"p = {p:g} is outside [0, 1]")
    if 0 < p < _MIN_DISTANCE_TO_BOUND or 1 - _MIN_DISTANCE_TO_BOUND < p < 1:
        raise InputError(f"p = {p!r} is within 1e-12 of {round(p)}; write {round(p)}")
    return _round_probability(abs(p))


def _validate_open_probability(p: float) -> float:
    if not _MIN_DISTANCE_TO_BOUND <= p <= 1 - _MIN_DISTANCE_TO_BOUND:
        raise InputError(f"p = {p:g} is outside (0, 1)" + (", to 12 digits" if 0 < p < 1 else ""))
    return p


def _sort_sizes(sizes: list[str]) -> list[str]:
    return sorted(sizes, key=parse_size)


def _normalize_size(value: Any) -> str:
    return str(parse_size(value))


def validate_name(name: str) -> str:
    """Return `name` if it is safe as a component of a file path."""
    if not re.fullmatch(r"[^\W_][\w.+-]*(?<!\.)", name) or len(name.encode()) > 100:
        raise InputError(
            f"the name {name[:110]!r} is unsafe as a path; use up to 100 letters, digits and . _ "
            "+ -, starting with a letter or digit"
        )
    if name.casefold() == ALL:
        raise InputError(f"the name {name!r} is reserved; choose another")
    return name


def is_function_reference(value: Any) -> bool:
    """Return whether `value` is a function of the user's or refers to one, unlike a built-in."""
    return callable(value) or (isinstance(value, str) and ":" in value)


def parse_reference(
    value: Any, description: str, built_in: Iterable[str] = (), placeholder: str = "FUNCTION"
) -> Any:
    """Validate a callable, 'file.py:function', 'module:function' or a name in `built_in`.

    A built-in name matches in any letter case. `description` and `placeholder` word the error.
    """
    if is_function_reference(value):
        return value
    names = {name.lower(): name for name in built_in}
    if str(value).lower() not in names:
        choices = [*names.values(), f"FILE.py:{placeholder}", f"MODULE:{placeholder}"]
        raise build_unknown_name_error(description, value, choices)
    return names[str(value).lower()]


def annotate_reference(
    description: str, built_in: Iterable[str] = (), placeholder: str = "FUNCTION"
) -> tuple[Any, ...]:
    """Return the `Annotated` metadata of a field that `parse_reference` validates."""
    validator = PlainValidator(
        lambda value: parse_reference(value, description, built_in, placeholder)
    )
    return validator, WithJsonSchema({"type": "string"})


def match_metric_name(reference: Any, names: Iterable[str]) -> str:
    """Return the one of `names` that `rank_by` means. A built-in matches in any letter case."""
    name = get_function_name(reference)
    return name if name in names else name.lower()


def annotate_metric(built_in: Iterable[str], description: str = "metric") -> tuple[Any, ...]:
    """Return the `Annotated` metadata of a metric: a name in `built_in`, or one function.

    The function's name, from `get_function_name`, names the metric's columns.
    """

    def parse_metric(value: Any) -> Any:
        reference = parse_reference(value, description, built_in)
        name = get_function_name(reference)
        if not name.isidentifier() or len(name.encode()) > 100:
            raise InputError(
                f"a {description}'s function names its columns, which {name[:110]!r} cannot; "
                "define the function with def"
            )
        return reference

    return PlainValidator(parse_metric), WithJsonSchema({"type": "string"})


def find_duplicates[Value](
    values: Iterable[Value], key: Callable[[Value], Any] = lambda value: value
) -> list[Value]:
    """Return the second occurrence of each repeated `key` in `values`."""
    occurrences: Counter[Any] = Counter()
    duplicates = []
    for value in values:
        occurrences[key(value)] += 1
        if occurrences[key(value)] == 2:
            duplicates.append(value)
    return duplicates


def _validate_unique[Value](values: list[Value]) -> list[Value]:
    if duplicates := find_duplicates(values):
        raise InputError(f"duplicate value {duplicates[0]}")
    return values


Real = Annotated[float, BeforeValidator(_parse_number)]
Integer = Annotated[int, BeforeValidator(_parse_number)]
Positive = Annotated[Real, Field(gt=0)]
Level = Annotated[Real, Field(gt=0, lt=1)]
Proportion = Annotated[Real, Field(ge=0, le=1), AfterValidator(_round_probability)]
ClosedProbability = Annotated[Real, AfterValidator(_validate_closed_probability)]
OpenProbability = Annotated[
    Real, AfterValidator(_validate_open_probability), AfterValidator(_validate_closed_probability)
]
SizeText = Annotated[
    str, BeforeValidator(_normalize_size), WithJsonSchema({"type": ["integer", "string"]})
]
Name = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(validate_name)]
CaseInsensitive = Annotated[T, BeforeValidator(to_lowercase)]
UniqueList = Annotated[list[T], BeforeValidator(_ensure_list), AfterValidator(_validate_unique)]
_NumberOrRange = Annotated[
    Any, WithJsonSchema({"anyOf": [{"type": ["number", "string"]}, RANGE_SCHEMA]})
]
# One number, a range, or a list of numbers and ranges. The field holds the expanded list.
NumberList = Annotated[
    UniqueList[T],
    Field(min_length=1),
    BeforeValidator(_expand_numbers, json_schema_input_type=_NumberOrRange | list[_NumberOrRange]),
]
SortedList = Annotated[NumberList[T], AfterValidator(sorted)]
Label = Annotated[str, Field(coerce_numbers_to_str=True, max_length=200)]
UnsortedGrid = Annotated[NumberList[ClosedProbability], Field(max_length=MAX_PROBABILITIES)]
Grid = Annotated[UnsortedGrid, AfterValidator(sorted)]
Sizes = Annotated[NumberList[SizeText], Field(max_length=MAX_SIZES), AfterValidator(_sort_sizes)]
