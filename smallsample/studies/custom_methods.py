"""Methods whose function, supplied by the user, takes a whole data set."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import ConfigDict

from smallsample.errors import InputError
from smallsample.studies.fields import (
    Label,
    Name,
    StrictModel,
    annotate_reference,
    coerce_numbers,
    find_duplicates,
)
from smallsample.studies.sweeps import MAX_METHODS, expand_sweeps
from smallsample.studies.validation import ValidationIssue, check_entries, check_limits
from smallsample.user_code.loading import resolve_function


class CustomMethod(StrictModel):
    """A function of the user's. Any further keys are passed to it as keyword arguments.

    An entry of a study file may sweep parameters. Only its variants are ready to be called.
    """

    model_config = ConfigDict(extra="allow")

    name: Name
    estimator: Annotated[Any, *annotate_reference("estimator")]
    label: Label | None = None

    @property
    def parameters(self) -> dict[str, Any]:
        """The keyword arguments of the function. A subclass's fields count only if they are set."""
        return {
            key: coerce_numbers(value)
            for key, value in self
            if key not in CustomMethod.model_fields
            and (value is not None or key not in type(self).model_fields)
        }

    @property
    def settings(self) -> dict[str, Any]:
        """The keys that affect the method's results, which excludes `label`."""
        return {"name": self.name, "estimator": self.estimator, **self.parameters}

    def expand_variants(self) -> list[Self]:
        """Return a method for each combination of swept parameters. Do not expand these again."""
        return [
            self.model_copy(update={"name": name, "label": label, **parameters})
            for name, label, parameters in expand_sweeps(self.name, self.label, self.parameters)
        ]

    def load_function(
        self, study_directory: Path, argument_names: Sequence[str], **study_values: Any
    ) -> Callable[..., Any]:
        """Load the function, and bind all its parameters except the positional `argument_names`.

        Each of `study_values` is bound only if the function has a parameter of that name.
        """
        function = resolve_function(self.estimator, study_directory, {})
        if conflicts := sorted(study_values.keys() & self.parameters.keys()):
            raise InputError(f"{conflicts[0]} is a key of the study, the same for all methods")
        try:
            signature = inspect.signature(function)
            keywords = {
                key: value for key, value in study_values.items() if key in signature.parameters
            }
            keywords |= self.parameters
            signature.bind(*argument_names, **keywords)
        except (TypeError, ValueError) as error:
            call = f"({', '.join(argument_names)}, ...)"
            raise InputError(f"cannot call it as {call}: {error}") from None
        return partial(function, **keywords)


def expand_methods[Method: CustomMethod](methods: Iterable[Method]) -> list[Method]:
    """Return the variants of all `methods`, in the order of the study file."""
    return [variant for method in methods for variant in method.expand_variants()]


def check_methods[Method: CustomMethod](
    raw_study: Mapping[str, Any], schema: type[Method], check: Callable[[Method], object]
) -> Iterator[ValidationIssue]:
    """Apply `check_entries` to the key `methods`, calling `check` on every variant."""
    variant_count = 0

    def check_variants(method: Method) -> None:
        nonlocal variant_count
        for variant in method.expand_variants():
            variant_count += 1
            if variant_count <= MAX_METHODS:
                check(variant)

    def list_names(method: Method) -> list[str]:
        return [variant.name for variant in method.expand_variants()]

    yield from check_entries(raw_study, "methods", schema, check_variants, list_names)
    yield from check_limits(("methods", variant_count, MAX_METHODS, "methods"))


def collect_labels(methods: Iterable[CustomMethod]) -> dict[str, str]:
    """Map the name of each method that has a label to that label."""
    return {method.name: method.label for method in methods if method.label}


def check_display_names(
    methods: Iterable[CustomMethod], built_in: Iterable[str] = ()
) -> Iterator[ValidationIssue]:
    """Yield an issue for each label or name under which two methods would be displayed."""
    for label in find_duplicates([*built_in, *(method.label or method.name for method in methods)]):
        yield ("methods",), f"two methods are shown as {label!r}"
