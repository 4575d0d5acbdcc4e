"""The study type `unseen`: its validation, evaluation and report sections."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
lazy import pandas as pd

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.reporting.sections import Section
from smallsample.studies.custom_methods import check_display_names, check_methods, collect_labels
from smallsample.studies.simulation.custom_metrics import check_metric_names, check_metrics
from smallsample.studies.simulation.functions import FunctionLoader
from smallsample.studies.study_type import StudyType, build_ranking_section
from smallsample.studies.unseen.distributions import count_types, load_true_probabilities
from smallsample.studies.unseen.report import KnownDistributions
from smallsample.studies.unseen.schema import Distribution, Smoother, UnseenStudy
from smallsample.studies.validation import (
    ValidationIssue,
    check_entries,
    check_estimate_count,
    check_limits,
)
from smallsample.utils.arrays import Floats
lazy from smallsample.studies.unseen import compute
lazy from smallsample.unseen.estimates import good_turing

MAX_ROWS = 2 * 10**7
MAX_DISTRIBUTIONS = 24
_RESERVED_NAMES = (  # of columns, tables and figures
    *("distribution", "size", "method", "versus", "repeat", "failure"),
    *("differences", "critical_difference", "ranking", "pairs", "published"),
)


def find_entry_issues(
    raw_study: Mapping[str, Any], study_directory: Path
) -> Iterator[ValidationIssue]:
    """Find entries that cannot run or share a name, and the limits that depend on files."""
    type_counts: list[int] = []

    def check_method(method: Smoother) -> None:
        if not callable(options := method.load_smoother(study_directory)):
            good_turing([1, 1, 2], **options)

    def check_distribution(entry: Distribution) -> None:
        if entry.probabilities is None:
            if not (entry.family and entry.types):
                raise InputError("give a valid family and types, or probabilities")
        elif entry.family or entry.types or entry.shape != 1:
            raise InputError("probabilities take no family, types or shape")
        type_counts.extend(count_types(item, study_directory) for item in entry.expand_variants())

    def list_names(entry: Distribution) -> list[str]:
        return [variant.name for variant in entry.expand_variants()]

    yield from check_methods(raw_study, Smoother, check_method)
    yield from check_metrics(raw_study, FunctionLoader(study_directory))
    yield from check_entries(
        raw_study, "distributions", Distribution, check_distribution, list_names
    )
    with suppress(ValidationError, InputError):  # the loader and the checks above report these
        yield from _check_size_limits(UnseenStudy.model_validate(raw_study), type_counts)


def _check_size_limits(study: UnseenStudy, type_counts: list[int]) -> Iterator[ValidationIssue]:
    row_count = study.repeats * sum(min(size, max(type_counts, default=0)) for size in study.sizes)
    yield from check_limits(
        ("distributions", len(type_counts), MAX_DISTRIBUTIONS, "distributions"),
        ("repeats", row_count, MAX_ROWS, "rows of samples"),
    )
    cost = sum(type_count + 1000 for type_count in type_counts)
    yield from check_estimate_count(study.repeats * len(study.sizes) * len(study.variants) * cost)


def find_issues(study: UnseenStudy) -> Iterator[ValidationIssue]:
    """Find conflicting names, and a `rank_by` that is not a metric."""
    yield from check_display_names(study.variants)
    yield from check_metric_names(study.metric_names, _RESERVED_NAMES)
    if study.rank_column not in study.metric_names:
        error = build_unknown_name_error("metric", study.rank_by, study.metric_names)
        yield ("rank_by",), str(error)


def evaluate_study(study: UnseenStudy, study_directory: Path) -> pd.DataFrame:
    """Compute errors.parquet in memory: a row for each distribution, size and method."""

    def draw_samples(distribution: Distribution) -> tuple[Floats, compute.Samples]:
        truth = load_true_probabilities(distribution, study.seed, study_directory)
        return truth, compute.generate_samples(
            distribution.name, truth, study.sizes, study.repeats, study.seed
        )

    errors: pd.DataFrame = compute.compute_errors(study, study_directory, draw_samples).to_pandas()
    return errors


def build_sections(study: UnseenStudy) -> list[Section]:
    """Build the section on errors, which starts with the ranked metric, and the ranking."""
    methods = study.method_names
    errors = KnownDistributions(
        methods=methods,
        problems=[distribution.name for distribution in study.distribution_variants],
        repeats=study.repeats,
        figure_methods=study.figure_methods or methods,
        metrics=sorted(study.metric_names, key=lambda name: name != study.rank_column),
    )
    ranking = build_ranking_section(study, methods, ["distribution", "size"], study.rank_column)
    return [replace(part, labels=collect_labels(study.variants)) for part in (errors, ranking)]


UNSEEN = StudyType(UnseenStudy, find_entry_issues, find_issues, evaluate_study, build_sections)
