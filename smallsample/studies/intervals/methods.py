"""Load a study's intervals and metrics, and validate what the user's functions return."""

import inspect
from collections.abc import Callable, Sized
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from smallsample.errors import InputError, error_context, format_list
from smallsample.experiment.coverage import MetricFunction
from smallsample.rates.difference_intervals import DIFFERENCE_INTERVALS, compute_difference_interval
from smallsample.rates.intervals import INTERVALS, compute_confidence_interval
from smallsample.studies.intervals.design import Variant
from smallsample.user_code.loading import resolve_function
from smallsample.utils.arrays import Floats
from smallsample.utils.user_functions import (
    RESULT_TOLERANCE,
    call_user_function,
    check_result_values,
    convert_user_exceptions,
    validate_numbers,
)

# Maps the successes and trials of each sample to the lower and upper bounds.
type Interval = Callable[..., tuple[Floats, Floats]]

INTERVAL_SCORE = "interval_score"
_PROBED_OUTCOMES = 16


def list_count_names(is_difference: bool) -> list[str]:
    """Return the names of the counts that an interval takes."""
    suffixes = ["1", "2"] if is_difference else [""]
    return [f"{name}{suffix}" for suffix in suffixes for name in ("successes", "trials")]


def load_interval(variant: Variant, is_difference: bool, study_directory: Path) -> Interval:
    """Load a built-in name, 'file.py:function', 'module:function' or a callable."""
    if isinstance(variant.interval, str) and ":" not in variant.interval:
        return _load_built_in_interval(variant, is_difference)
    function = resolve_function(variant.interval, study_directory, {})
    count_names = list_count_names(is_difference)
    _check_signature(function, [*count_names, "level"], variant.parameters)
    return _CustomInterval(variant, function, count_names)


def _load_built_in_interval(variant: Variant, is_difference: bool) -> Interval:
    choices = DIFFERENCE_INTERVALS if is_difference else INTERVALS
    if variant.interval not in choices:
        raise InputError(
            f"{variant.interval} is not an interval for "
            f"{'a difference' if is_difference else 'one proportion'}; choose from "
            f"{format_list(choices)}, or {'remove' if is_difference else 'add'} "
            "`contrast: difference`"
        )
    if variant.parameters:
        raise InputError(
            f"unknown key {next(iter(variant.parameters))!r}; a built-in interval takes only "
            "name, interval, label and level"
        )
    function = compute_difference_interval if is_difference else compute_confidence_interval
    return partial(function, method=variant.interval, level=variant.level)


def _check_signature(
    function: Callable[..., Any], argument_names: list[str], keywords: dict[str, Any]
) -> None:
    try:
        inspect.signature(function).bind(*argument_names, **keywords)
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot call it as ({', '.join(argument_names)}): {error}") from None


@dataclass(frozen=True)
class _CustomInterval:
    """A user's interval function. Its bounds are not clipped to the possible values."""

    variant: Variant
    function: Callable[..., Any]
    count_names: list[str]

    def __call__(self, *counts: Floats) -> tuple[Floats, Floats]:
        with error_context(f"method {self.variant.name!r}"):
            bounds = self._compute_bounds(*counts)
            size = counts[0].size
            rows = np.linspace(size // 2, 0, min(size, _PROBED_OUTCOMES)).astype(int)
            recomputed = self._compute_bounds(*(array[rows] for array in counts))
            differs = np.abs(recomputed - bounds[rows]).max(axis=1) > RESULT_TOLERANCE
            if differs.any():
                raise InputError(
                    f"gave two intervals at {self._describe_row(counts, rows[differs.argmax()])}: "
                    "it is random, or pools over its array; an interval must depend on its own "
                    "counts alone"
                )
        return bounds[:, 0], bounds[:, 1]

    def _describe_row(self, counts: tuple[Floats, ...], index: int) -> str:
        pairs = zip(self.count_names, counts, strict=True)
        return ", ".join(f"{name}={array[index]:.0f}" for name, array in pairs)

    def _compute_bounds(self, *counts: Floats) -> Floats:
        """Return validated (lower, upper) rows. A scalar bound applies to every row."""
        describe_row, size = partial(self._describe_row, counts), counts[0].size
        with convert_user_exceptions(f" (on arrays of counts that start at {describe_row(0)})"):
            copies = [array.copy() for array in counts]
            result = self.function(*copies, self.variant.level, **self.variant.parameters)
        if not _is_pair(result):
            raise InputError(f"returned {type(result).__name__}, not a pair; return lower, upper")
        bounds = np.column_stack(
            [
                validate_numbers(bound, size, "counts", allow_scalar=True, allow_bool=False)
                for bound in result
            ]
        )
        is_finite, is_ordered = np.isfinite(bounds).all(axis=1), bounds[:, 0] <= bounds[:, 1]
        check_result_values(bounds, is_finite, describe_row, "the bounds must be finite")
        check_result_values(bounds, is_ordered, describe_row, "lower must not exceed upper")
        return bounds


def _is_pair(result: Any) -> bool:
    """Return whether `result` has two items, and is not a single array of two numbers."""
    return isinstance(result, Sized) and len(result) == 2 and getattr(result, "ndim", 2) != 1


def load_metric(name: str, reference: Any, level: float, study_directory: Path) -> MetricFunction:
    """Load `INTERVAL_SCORE` at `level`, or the user's function of (result, truth)."""
    if reference == INTERVAL_SCORE:
        return partial(_compute_interval_score, 1 - level)
    function = resolve_function(reference, study_directory, {})
    _check_signature(function, ["result", "truth"], {})
    return partial(_apply_custom_metric, name, function)


def _compute_interval_score(
    alpha: float, estimate: Floats, lower: Floats, upper: Floats, truth: Floats
) -> Floats:
    """Compute Winkler's proper score: the width, plus 2 / `alpha` times the distance of a miss."""
    score: Floats = upper - lower + 2 / alpha * np.abs(truth - np.clip(truth, lower, upper))
    return score


def _apply_custom_metric(name: str, function: Callable[..., Any], *arrays: Floats) -> Floats:
    """Call `function` on the `arrays` of estimates, lower and upper bounds, and true values."""
    keys = "estimate", "lower", "upper", "truth"

    def call_metric(estimate: Floats, lower: Floats, upper: Floats, truth: Floats) -> Any:
        return function({"estimate": estimate, "lower": lower, "upper": upper}, truth)

    def describe_row(index: int) -> str:
        return ", ".join(f"{key}={row[index]:.6g}" for key, row in zip(keys, arrays, strict=True))

    with error_context(f"metric {name!r}"):
        hint = "; it receives arrays, so use np.where for `if`"
        result = call_user_function(call_metric, *arrays, hint=hint)
        scores = validate_numbers(result, arrays[0].size, "intervals")
        check_result_values(scores, np.isfinite(scores), describe_row, "a score must be finite")
    return scores
