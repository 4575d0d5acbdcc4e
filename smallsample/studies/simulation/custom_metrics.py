"""Metrics of the user's: functions of one method's result and the truth."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from smallsample.errors import InputError, error_context
from smallsample.studies.fields import find_duplicates, is_function_reference
from smallsample.studies.simulation.copying import copy_value
from smallsample.studies.simulation.functions import BatchFunction, FunctionLoader, format_exception
from smallsample.studies.simulation.metrics import describe_value, stack_numbers
from smallsample.studies.validation import ValidationIssue
from smallsample.utils.arrays import Floats
from smallsample.utils.user_functions import get_function_name


class CustomMetrics:
    """The functions among the `references` of a study's key `metrics`."""

    def __init__(self, references: Iterable[Any], loader: FunctionLoader) -> None:
        self._functions: dict[str, BatchFunction] = {}
        for reference in filter(is_function_reference, references):
            function = self._functions[get_function_name(reference)] = loader.load(reference)
            function.validate_call(["result", "truth"], [])

    @property
    def names(self) -> list[str]:
        """The names of the metrics' columns."""
        return list(self._functions)

    def score(
        self, results: Sequence[Any], truths: Sequence[Any], repeats: Sequence[int]
    ) -> dict[str, Floats]:
        """Return each metric's score of each result: NaN for None, and the mean for an array."""

        def score_repeats(function: Callable[..., Any]) -> Floats:
            scores = []
            for result, truth, repeat in zip(results, truths, repeats, strict=True):
                try:
                    scores.append(copy_value(function(copy_value(result), copy_value(truth))))
                except (Exception, SystemExit) as error:
                    raise InputError(
                        f"raised {format_exception(error)} in repeat {repeat}; return None where "
                        "the metric does not apply"
                    ) from None
            return _convert_scores(scores)

        columns = {}
        for name, function in self._functions.items() if results else ():
            with error_context(f"metric {name!r}"):
                columns[name] = function.run(score_repeats, {})
        return columns


def _convert_scores(scores: Sequence[Any]) -> Floats:
    array = stack_numbers([np.nan if score is None else score for score in scores])
    if array is None and len(scores) == 1:
        raise InputError(f"returned the value {describe_value(scores[0])}; return a number")
    if array is None:
        return np.concatenate([_convert_scores([score]) for score in scores])
    return array.reshape(len(array), -1).mean(axis=1) if array.size else np.full(len(array), np.nan)


def check_metrics(
    raw_study: Mapping[str, Any], loader: FunctionLoader
) -> Iterator[ValidationIssue]:
    """Yield an issue for each function under `metrics` that does not load or cannot be called."""
    metrics = raw_study.get("metrics")
    for index, reference in enumerate(metrics if isinstance(metrics, list | tuple) else [metrics]):
        try:
            CustomMetrics([reference], loader)
        except InputError as error:
            yield ("metrics", index), str(error)


def check_metric_names(names: Iterable[str], reserved: Iterable[str]) -> Iterator[ValidationIssue]:
    """Yield an issue if the columns of the metrics `names` repeat, or are among `reserved`."""
    columns = [f"{name}{suffix}" for name in names for suffix in ("", "_se")]
    for name in find_duplicates([*dict.fromkeys(reserved), *columns], str.casefold)[:1]:
        yield ("metrics",), f"the results would use the name {name!r} twice; rename the function"
