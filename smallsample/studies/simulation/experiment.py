"""A simulation's generator, methods and metrics, applied to the repeats of a condition."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from smallsample.errors import InputError, error_context
from smallsample.studies.custom_methods import CustomMethod
from smallsample.studies.fields import is_function_reference
from smallsample.studies.simulation.copying import copy_value
from smallsample.studies.simulation.custom_metrics import CustomMetrics
from smallsample.studies.simulation.engine import Batch, Chunk, Scores, run_repeats, split_repeats
from smallsample.studies.simulation.functions import BatchFunction, FunctionLoader, format_exception
from smallsample.studies.simulation.metrics import (
    VALUE_COLUMNS,
    describe_value,
    score_results,
)
from smallsample.studies.simulation.seeds import RepeatGenerators
from smallsample.utils.user_functions import RESULT_TOLERANCE, get_function_name

type Condition = Mapping[str, Any]

_REPEAT_PARAMETERS = ("truth", "rng")  # a method that has one receives each repeat's value


class Failure(NamedTuple):
    """The result of a call that raised an exception."""

    message: str


def format_condition(condition: Condition) -> str:
    """Format `condition`, as in 'n = 10, p = 0.5'."""
    return ", ".join(f"{name} = {level}" for name, level in condition.items())


def load_generator(reference: Any, factors: Iterable[str], loader: FunctionLoader) -> BatchFunction:
    """Load the data generator, and check that it takes every one of `factors`."""
    function = loader.load(reference)
    function.validate_call(["rng"], factors)
    return function


@dataclass(frozen=True)
class Method:
    """A method's function, its fixed `parameters`, and the other arguments that it asks for.

    `factors` are the required parameters that are named after a factor.
    """

    name: str
    function: BatchFunction
    parameters: dict[str, Any]
    factors: list[str]
    repeat_parameters: list[str]

    def call(
        self,
        batch: Batch,
        condition: Condition,
        generators: RepeatGenerators,
        handle_error: Callable[[BaseException], Any],
    ) -> list[Any]:
        """Return the result on each repeat of `batch`, or else that of `handle_error`."""
        arguments: dict[str, Iterable[Any]] = {}
        if "truth" in self.repeat_parameters:
            arguments["truth"] = (copy_value(truth, True) for truth in batch.truths)
        if "rng" in self.repeat_parameters:
            arguments["rng"] = generators.create(batch.repeats)
        rows = (
            dict(zip(arguments, values, strict=True))
            for values in zip(*arguments.values(), strict=True)
        )

        def call_method(function: Callable[..., Any]) -> list[Any]:
            def call_with_arguments(data: Any) -> Any:
                return function(data, **next(rows))

            call = call_with_arguments if arguments else function
            results = []
            for data in batch.data:
                try:
                    results.append(copy_value(call(copy_value(data, True))))
                except (Exception, SystemExit) as error:
                    results.append(handle_error(error))
            return results

        factors = {name: condition[name] for name in self.factors}
        return self.function.run(call_method, self.parameters | factors)


def load_method(
    method: CustomMethod, factors: Iterable[str], level: float | None, loader: FunctionLoader
) -> Method:
    """Load a variant's function, and check that it can be called."""
    function, parameters = loader.load(method.estimator), method.parameters
    declared = list(function.signature.parameters.values())[1:] if function.signature else []
    unbound = {item.name: item for item in declared if item.name not in parameters}
    if level is not None and "level" in unbound:
        del unbound["level"]
        parameters |= {"level": level}
    repeat_parameters = [name for name in _REPEAT_PARAMETERS if unbound.pop(name, None)]
    required_factors = [
        name for name in factors if name in unbound and unbound[name].default is unbound[name].empty
    ]
    function.validate_call(["data"], [*parameters, *repeat_parameters, *required_factors])
    return Method(method.name, function, parameters, required_factors, repeat_parameters)


class Experiment:
    """The loaded functions of a simulation. The arguments are the study's keys.

    Attributes
    ----------
    columns
        The scores that `run` yields: the metrics, and the values of scalar results.
    """

    def __init__(
        self,
        study_directory: Path,
        *,
        data_generator: Any,
        factors: Sequence[str],
        methods: Sequence[CustomMethod],
        metrics: Sequence[Any],
        level: float | None,
        seed: int,
    ) -> None:
        loader = self._loader = FunctionLoader(study_directory)
        self._seed = seed
        self._generator = load_generator(data_generator, factors, loader)
        self.methods = [load_method(method, factors, level, loader) for method in methods]
        self._built_in_metrics = list(itertools.filterfalse(is_function_reference, metrics))
        self._custom_metrics = CustomMetrics(metrics, loader)
        names = list(map(get_function_name, metrics))
        value_columns = VALUE_COLUMNS if self._built_in_metrics else ()
        self._value_columns = [name for name in value_columns if name not in (*names, *factors)]
        self.columns = [*names, *self._value_columns]
        self._is_reproducible = False

    def run(self, condition: Condition, repeats: range) -> Iterator[Chunk]:
        """Yield the scores of all methods. The very first repeat runs twice, as a check."""
        data_generators = RepeatGenerators(self._seed, condition, "data")
        method_generators = RepeatGenerators(self._seed, condition, "method")
        draw_batch = partial(self._draw_batch, condition, data_generators)
        methods = [
            partial(self._score_method, method, condition, method_generators)
            for method in self.methods
        ]
        with error_context(f"at {format_condition(condition)}" if condition else "simulation"):
            if not self._is_reproducible:
                runs = (
                    next(run_repeats(draw_batch, methods, self.columns, repeats[:1])) for _ in "ab"
                )
                self._check_reproducible(*runs)
            chunks = run_repeats(draw_batch, methods, self.columns, repeats)
            for _ in split_repeats(repeats):
                with self._loader.activate_shared_sandbox():
                    chunk = next(chunks)
                yield chunk

    def run_once(
        self, method: Method, condition: Condition, repeat: int
    ) -> tuple[Any, Any, Any, BaseException | None]:
        """Return one repeat's data and truth, and the result of `method` or its exception."""
        data_generators = RepeatGenerators(self._seed, condition, "data")
        batch = self._draw_batch(condition, data_generators, range(repeat, repeat + 1))
        errors: list[BaseException] = []
        method_generators = RepeatGenerators(self._seed, condition, "method")
        (result,) = method.call(batch, condition, method_generators, errors.append)
        if errors:
            return batch.data[0], batch.truths[0], None, errors[0]
        messages = self._score_built_in([result], batch.truths).failures.values()
        return batch.data[0], batch.truths[0], result, next(map(InputError, messages), None)

    def _draw_batch(
        self, condition: Condition, generators: RepeatGenerators, repeats: range
    ) -> Batch:
        def draw_repeats(function: Callable[..., Any]) -> tuple[list[Any], list[Any]]:
            data_sets: list[Any] = []
            truths: list[Any] = []
            for repeat, rng in zip(repeats, generators.create(repeats), strict=True):
                try:
                    sample = function(rng)
                except (Exception, SystemExit) as error:
                    raise InputError(
                        f"the data generator raised {format_exception(error)} in repeat {repeat}"
                    ) from None
                if not isinstance(sample, tuple) or len(sample) != 2:
                    raise InputError(
                        f"the data generator returned the value {describe_value(sample)}; return "
                        "the tuple (data, truth)"
                    )
                data_sets.append(copy_value(sample[0]))
                truths.append(copy_value(sample[1]))
            return data_sets, truths

        return Batch(repeats, *self._generator.run(draw_repeats, condition))

    def _score_method(
        self, method: Method, condition: Condition, generators: RepeatGenerators, batch: Batch
    ) -> Scores:
        """Score `method` on `batch`. Every score of a failed repeat is NaN."""
        results = method.call(
            batch, condition, generators, lambda error: Failure(format_exception(error))
        )
        failures, positions, truths = {}, np.arange(len(results)), batch.truths
        if Failure in set(map(type, results)):
            failures = {
                position: result.message
                for position, result in enumerate(results)
                if isinstance(result, Failure)
            }
            positions, results, truths = _omit_rows(failures, positions, results, truths)
        columns = {name: np.full(len(batch.repeats), np.nan) for name in self.columns}
        scores = self._score_built_in(results, truths)
        for name in scores.columns.keys() & {*self._built_in_metrics, *self._value_columns}:
            columns[name][positions] = scores.columns[name]
        if scores.failures:
            failures |= {int(positions[row]): text for row, text in scores.failures.items()}
            positions, results, truths = _omit_rows(scores.failures, positions, results, truths)
            for values in columns.values():
                values[list(failures)] = np.nan
        with error_context(f"method {method.name!r}"):
            repeats = (batch.repeats.start + positions).tolist()
            for name, values in self._custom_metrics.score(results, truths, repeats).items():
                columns[name][positions] = values
        return Scores(columns, failures)

    def _score_built_in(self, results: Sequence[Any], truths: Sequence[Any]) -> Scores:
        if not (results and self._built_in_metrics):
            return Scores({}, {})
        return score_results(results, truths, self._built_in_metrics)

    def _check_reproducible(self, first: Chunk, second: Chunk) -> None:
        """Raise InputError if two runs of one repeat differ, since no result could be replayed."""
        old, new = (np.hstack(list(chunk.scores.values())) for chunk in (first, second))
        is_equal = np.isclose(old, new, RESULT_TOLERANCE, 1e-12, equal_nan=True).all(axis=1)
        if not is_equal.all():
            raise InputError(
                f"method {self.methods[is_equal.argmin()].name!r} scored differently on a second "
                f"run of repeat {first.repeats.start}. Draw all random numbers from rng, which the "
                "data generator receives, as does a method with a parameter of that name"
            )
        self._is_reproducible = True


def _omit_rows(
    rows: Iterable[int], positions: Any, results: Sequence[Any], truths: Sequence[Any]
) -> tuple[Any, list[Any], list[Any]]:
    kept = np.delete(np.arange(len(results)), list(rows)).tolist()
    return positions[kept], [results[row] for row in kept], [truths[row] for row in kept]
