"""The study type `intervals`: its validation, evaluation and report sections."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

lazy import pandas as pd

from smallsample.errors import InputError
from smallsample.experiment.outcomes import parse_size
from smallsample.experiment.repeated_looks import MAX_LOOK_TRIALS
from smallsample.studies.fields import find_duplicates
from smallsample.studies.intervals.compute import compute_error_columns
from smallsample.studies.intervals.design import Design, parse_size_pair
from smallsample.studies.intervals.methods import load_interval, load_metric
from smallsample.studies.intervals.report.sections import build_sections
from smallsample.studies.intervals.schema import IntervalEntry, IntervalStudy
from smallsample.studies.study_type import StudyType
from smallsample.studies.sweeps import MAX_METHODS
from smallsample.studies.validation import (
    ValidationIssue,
    check_entries,
    check_limits,
    check_termination,
)
from smallsample.utils.arrays import decode_columns

MAX_CELLS = 5 * 10**6
MAX_INTERVALS_PER_SIZE = 3 * 10**7
MAX_INTERVALS = 10**8
MAX_TERMS = 10**11
MAX_DIFFERENCE_TRIALS = 10_000
MAX_DIFFERENCE_OUTCOMES = 10**7
_ANY_LEVEL = 0.95  # loading a function does not depend on the level


def find_entry_issues(
    raw_study: Mapping[str, Any], study_directory: Path
) -> Iterator[ValidationIssue]:
    """Yield issues for methods that do not load or that share a name."""
    is_difference = raw_study.get("contrast") is not None

    def check_method(entry: IntervalEntry) -> None:
        load_interval(entry.expand_variants(_ANY_LEVEL)[0], is_difference, study_directory)

    def list_names(entry: IntervalEntry) -> list[str]:
        return [variant.name for variant in entry.expand_variants(_ANY_LEVEL)]

    yield from check_entries(raw_study, "methods", IntervalEntry, check_method, list_names)
    metrics = raw_study.get("metrics")
    for index, metric in enumerate(metrics if isinstance(metrics, list | tuple) else [metrics]):
        if callable(metric) or (isinstance(metric, str) and ":" in metric):
            try:
                load_metric("", metric, _ANY_LEVEL, study_directory)
            except InputError as error:
                yield ("metrics", index), str(error)


def find_issues(study: IntervalStudy) -> Iterator[ValidationIssue]:
    """Yield issues for sweeps of `level`, for sizes that cannot be used, and exceeded limits."""
    try:
        method_count = len(study.variants)
    except InputError as error:
        yield ("level",), str(error)
        return
    for name in find_duplicates(study.method_names, str.casefold)[:1]:
        yield ("level",), f"the sweep makes the name {name!r} twice; remove a repeated level"
    if size_issues := list(_check_sizes(study.design)):
        yield from size_issues
        return
    cost = study.design.estimate_cost()
    cells = "cells (probabilities x sizes x methods)"
    long_runs = "intervals for one size (long runs at a p near 0 or 1)"
    max_interval_count = 0 if study.contrast else cost.max_interval_count
    yield from check_limits(
        ("methods", method_count, MAX_METHODS, "methods"),
        ("sizes", method_count * study.design.row_count, MAX_CELLS, cells),
        ("sizes", method_count * max_interval_count, MAX_INTERVALS_PER_SIZE, long_runs),
        ("sizes", method_count * cost.interval_count, MAX_INTERVALS, "intervals"),
        ("sizes", method_count * cost.term_count, MAX_TERMS, "terms to sum"),
    )


def _check_sizes(design: Design) -> Iterator[ValidationIssue]:
    if design.is_difference:
        pairs = list(map(parse_size_pair, design.sizes))
        outcome_count = max((n1 + 1) * (n2 + 1) for n1, n2 in pairs)
        yield from check_limits(
            ("sizes", max(map(max, pairs)), MAX_DIFFERENCE_TRIALS, "trials in one of two samples"),
            ("sizes", outcome_count, MAX_DIFFERENCE_OUTCOMES, "outcomes of two samples"),
        )
        return
    sizes = list(map(parse_size, design.sizes))
    yield from check_termination("probabilities", design.probabilities, sizes)
    if design.looks:
        length = max(design.fixed_lengths, default=0)
        if length < design.looks[0]:
            yield ("sizes",), f"no fixed size reaches the first look, at {design.looks[0]} trials"
        yield from check_limits(("sizes", length, MAX_LOOK_TRIALS, "trials with repeated looks"))


def evaluate_study(study: IntervalStudy, study_directory: Path) -> pd.DataFrame:
    """Compute a row for each probability, size and method."""
    return decode_columns(compute_error_columns(study.design, study.variants, study_directory))


INTERVALS = StudyType(IntervalStudy, find_entry_issues, find_issues, evaluate_study, build_sections)
