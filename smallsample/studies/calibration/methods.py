"""Custom methods of a calibration study: user functions that pool the groups of a data set."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from smallsample.errors import InputError, error_context, format_list
from smallsample.studies.custom_methods import CustomMethod
from smallsample.utils.arrays import Floats
from smallsample.utils.user_functions import (
    call_user_function,
    check_deterministic,
    format_counts,
    validate_probabilities,
)

_RESULT_COLUMNS = ("estimate", "lower", "upper")


@dataclass
class PoolingMethod:
    """A named function of the successes and trials of all groups."""

    name: str
    function: Callable[..., Any]
    returns_intervals: bool | None = None  # None until the first call

    def compute_columns(self, successes: Floats, trials: Floats) -> dict[str, Floats]:
        """Return each group's `estimate`, and `lower` and `upper` if the function returns them.

        The first data set is evaluated twice, to verify that the function is deterministic.
        """
        with error_context(f"method {self.name!r}"):
            columns = self._call_and_validate(successes, trials)
            has_intervals = "lower" in columns
            if self.returns_intervals is None:
                repeated = self._call_and_validate(successes, trials)
                check_deterministic([*columns.values()], [*repeated.values()])
                self.returns_intervals = has_intervals
            if has_intervals != self.returns_intervals:
                raise InputError(
                    "returned intervals for some data sets, but not for others; return lower and "
                    "upper always or never"
                )
        return columns

    def _call_and_validate(self, successes: Floats, trials: Floats) -> dict[str, Floats]:
        describe_row = partial(format_counts, successes, trials)
        result = call_user_function(self.function, successes, trials)
        columns = {}
        for name, values in _extract_columns(result).items():
            with error_context(name):
                columns[name] = validate_probabilities("groups", trials.size, values, describe_row)
        if "lower" in columns and (is_reversed := columns["lower"] > columns["upper"]).any():
            row = int(is_reversed.argmax())
            raise InputError(
                f"lower is above upper at {describe_row(row)}: {columns['lower'][row]:g} > "
                f"{columns['upper'][row]:g}; return (estimate, lower, upper) in that order"
            )
        return columns


def load_pooling_method(method: CustomMethod, study_directory: Path, level: float) -> PoolingMethod:
    """Load the function of `method`, and bind `level` if it has a parameter of that name."""
    function = method.load_function(study_directory, ["successes", "trials"], level=level)
    return PoolingMethod(method.name, function)


def _extract_columns(result: Any) -> dict[str, Any]:
    """Name the columns of a data frame, a mapping, a tuple of three arrays, or a single array."""
    if isinstance(result, Mapping) or hasattr(result, "columns"):
        names = list(getattr(result, "columns", result))
        recognized = tuple(name for name in _RESULT_COLUMNS if name in names)
        if recognized not in (_RESULT_COLUMNS, ("estimate",)):
            raise InputError(
                f"returned the columns {format_list(names)}; return estimate, with both lower and "
                "upper or neither"
            )
        return {name: result[name] for name in recognized}
    if isinstance(result, tuple | list) and not all(map(np.isscalar, result)):
        if len(result) != len(_RESULT_COLUMNS):
            raise InputError(
                f"returned {len(result)} values; return the estimates, or (estimate, lower, upper)"
            )
        return dict(zip(_RESULT_COLUMNS, result, strict=True))
    return {"estimate": result}
