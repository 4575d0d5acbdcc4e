"""Validation checks that all study types share. Each yields issues, so all are reported at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from smallsample.errors import InputError, build_unknown_name_error, format_list
from smallsample.experiment.outcomes import SampleSize
from smallsample.studies.fields import find_duplicates
from smallsample.studies.schema import Study

type KeyPath = tuple[int | str, ...]  # such as ("methods", 0, "name")
type ValidationIssue = tuple[KeyPath, str]  # the location and the message

MAX_ESTIMATES = 10**10
_MAX_CHECKED_ENTRIES = 1000


def convert_pydantic_error(error: ErrorDetails, schema: type[BaseModel]) -> ValidationIssue:
    """Convert one of pydantic's errors for `schema` to an issue in the manual's terms."""
    key_path, value = error["loc"], error["input"]
    if error["type"] == "extra_forbidden":
        if len(key_path) > 1:  # the key belongs to an entry of a list
            (schema,) = get_args(schema.model_fields[str(key_path[0])].annotation)
        return key_path, str(build_unknown_name_error("key", key_path[-1], schema.model_fields))
    if error["type"] == "missing":
        return key_path, "this key is required"
    if error["type"] == "value_error":
        return key_path, str(error["ctx"]["error"])
    if error["type"] == "too_long":
        limit, count = error["ctx"]["max_length"], error["ctx"]["actual_length"] or len(value)
        return key_path, f"{count:,} values exceed the limit of {limit:,}"
    if key_path == ("format_version",):
        return (
            key_path,
            f"version {value!r} needs a newer smallsample; this one reads versions 1 and 2",
        )
    message = error["msg"].replace("Input should", "must").replace(" after validation", "")
    message = message.split(" or instance of")[0]
    return key_path, message if isinstance(value, list) else f"{message}, not {str(value)[:60]!r}"


def iter_entries(raw_study: Mapping[str, Any], key: str) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """Yield (index, mapping) for the list under `key`. The schema reports items of other types."""
    entries = raw_study.get(key)
    if isinstance(entries, list | tuple):
        for index, entry in enumerate(entries[:_MAX_CHECKED_ENTRIES]):
            if isinstance(entry, Mapping):
                yield index, entry


def check_entries[Entry: BaseModel](
    raw_study: Mapping[str, Any],
    key: str,
    schema: type[Entry],
    check: Callable[[Entry], object] = lambda entry: None,
    expand_names: Callable[[Entry], list[str]] | None = None,
) -> Iterator[ValidationIssue]:
    """Yield duplicate names in the list under `key`, and each InputError that `check` raises.

    An entry is checked even if one of its fields is invalid. `expand_names` returns the names of
    an entry that sweeps parameters.
    """
    indexed_names: list[tuple[int, str]] = []
    for index, raw_entry in iter_entries(raw_study, key):
        names = [str(raw_entry.get("name", index))]
        try:
            if entry := _parse_valid_fields(schema, raw_entry):
                if expand_names and dict(entry)["name"] == names[0]:
                    names = expand_names(entry)
                check(entry)
        except InputError as error:
            yield (key, index), f"{names[0]!r}: {error}"
        indexed_names += [(index, name) for name in names]
    for index, name in find_duplicates(indexed_names, lambda item: item[1].casefold()):
        yield (key, index, "name"), f"duplicate name {name!r}"


def _parse_valid_fields[Entry: BaseModel](
    schema: type[Entry], raw_entry: Mapping[str, Any]
) -> Entry | None:
    """Parse `raw_entry` without its invalid fields, which the study's schema reports."""
    fields = dict(raw_entry)
    for _ in range(2):
        try:
            return schema.model_validate({"name": "unnamed", **fields})
        except ValidationError as error:
            invalid_keys = {details["loc"][0] for details in error.errors()}
            fields = {key: value for key, value in fields.items() if key not in invalid_keys}
    return None


def check_selections(study: Study) -> Iterator[ValidationIssue]:
    """Yield an issue if a key such as `figure_methods` selects values that the study lacks."""
    for key, selection in study.get_selections().items():
        missing = [value for value in selection.selected or [] if value not in selection.available]
        if missing:
            yield (key,), f"{format_list(missing)} not among the study's {selection.source_key}"


def check_limits(*limits: tuple[str, float, int, str]) -> list[ValidationIssue]:
    """Return an issue for the first exceeded limit. Each is (key, count, limit, description)."""
    for key, count, limit, description in limits:
        if count > limit:
            return [((key,), f"{count:,.0f} {description} exceed the limit of {limit:,}")]
    return []


def check_termination(
    key: str, probabilities: list[float], sizes: Iterable[SampleSize]
) -> Iterator[ValidationIssue]:
    """Yield an issue if a stopping rule in `sizes` cannot be met at p = 0 or p = 1."""
    for size in sizes:
        for p in {0, 1}.intersection(probabilities):
            if not size.terminates_at(p):
                yield (key,), f"a sample of size {size} never ends at p = {p}; remove one of them"
                return


def check_estimate_count(count: int) -> Iterator[ValidationIssue]:
    """Yield an issue if a simulation would compute more than MAX_ESTIMATES estimates."""
    if count > MAX_ESTIMATES:
        yield ("repeats",), f"about {count:.0e} estimates exceed the limit of {MAX_ESTIMATES:.0e}"
