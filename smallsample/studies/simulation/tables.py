"""The result tables of a simulation: errors, paired differences, and the scores of each repeat."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from smallsample.studies.simulation.engine import Chunk
from smallsample.studies.simulation.statistics import PairedDifferences, Statistic, Summary

type Cells = Mapping[str, Any]  # the values of the factors' columns in one condition


class Tabulator:
    """Accumulates the summaries of conditions while their chunks stream through it."""

    def __init__(
        self,
        methods: Sequence[str],
        statistics: Sequence[Statistic],
        *,
        counts_failures: bool,
        compares_methods: bool,
    ) -> None:
        self._methods = list(methods)
        self._statistics = statistics
        self._counts_failures = counts_failures
        self._compares_methods = compares_methods
        self._errors: dict[str, list[Any]] = defaultdict(list)
        self._differences: dict[str, list[Any]] = defaultdict(list)

    def add_condition(self, cells: Cells, chunks: Iterable[Chunk]) -> None:
        """Summarize the `chunks` of one condition."""
        for _ in self._accumulate_chunks(cells, chunks):
            pass

    def stream_replicates(self, cells: Cells, chunks: Iterable[Chunk]) -> Iterator[pa.Table]:
        """Summarize the `chunks` of one condition, and yield their rows of replicates.parquet."""
        for chunk in self._accumulate_chunks(cells, chunks):
            method_count, row_count = len(self._methods), chunk.failures.size
            method_codes = np.tile(np.arange(method_count), len(chunk.repeats))
            columns = {
                **{name: pa.repeat(value, row_count) for name, value in cells.items()},
                "method": pa.array(self._methods).take(method_codes),
                "repeat": np.arange(chunk.repeats.start, chunk.repeats.stop).repeat(method_count),
                **{name: scores.T.ravel() for name, scores in chunk.scores.items()},
            }
            if self._counts_failures:
                failures = chunk.failures.T.ravel()
                columns["failure"] = pa.array(failures, pa.string(), mask=failures == "")
            yield pa.table(columns)

    def build_errors(self) -> pa.Table:
        """Build errors.parquet: a row for each condition and method."""
        return _build_table(self._errors)

    def build_differences(self) -> pa.Table:
        """Build differences.parquet: a row for each condition and pair of methods."""
        return _build_table(self._differences)

    def _accumulate_chunks(self, cells: Cells, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        method_count = len(self._methods)
        summary, failures = Summary(self._statistics, method_count), _FailureCounter(method_count)
        differences = PairedDifferences(self._statistics, method_count * self._compares_methods)
        for chunk in chunks:
            for accumulator in (summary, failures, differences):
                accumulator.update(chunk)
            yield chunk
        columns = {"method": self._methods, **summary.compute_columns()}
        _append_rows(
            self._errors, cells, columns | (failures.columns if self._counts_failures else {})
        )
        if self._compares_methods:
            first, second = np.array(self._methods)[np.array(np.triu_indices(method_count, 1))]
            columns = {"method": first, "versus": second, **differences.compute_columns()}
            _append_rows(self._differences, cells, columns)


class _FailureCounter:
    """The `columns` that count each method's repeats and failures, and name its first failure."""

    def __init__(self, method_count: int) -> None:
        self.columns: dict[str, Any] = {
            "repeats": np.zeros(method_count, dtype=np.int64),
            "failures": np.zeros(method_count, dtype=np.int64),
            "first_failed_repeat": np.full(method_count, np.nan),
            "first_failure": [None] * method_count,
        }

    def update(self, chunk: Chunk) -> None:
        has_failed = chunk.failures != ""
        for row in np.flatnonzero(has_failed.any(axis=1) & (self.columns["failures"] == 0)):
            position = has_failed[row].argmax()
            self.columns["first_failed_repeat"][row] = chunk.repeats[position]
            self.columns["first_failure"][row] = chunk.failures[row, position]
        self.columns["repeats"] += len(chunk.repeats)
        self.columns["failures"] += has_failed.sum(axis=1)


def _append_rows(table: dict[str, list[Any]], cells: Cells, columns: Mapping[str, Any]) -> None:
    for name, value in cells.items():
        table[name] += [value] * len(columns["method"])
    for name, values in columns.items():
        table[name] += values if isinstance(values, list) else values.tolist()


def _build_table(columns: Mapping[str, list[Any]]) -> pa.Table:
    """Build a table in which a column without any value is text."""
    arrays = {name: pa.array(values) for name, values in columns.items()}
    return pa.table(
        {
            name: array.cast(pa.string()) if pa.types.is_null(array.type) else array
            for name, array in arrays.items()
        }
    )
