"""The study type `simulation`: its validation and its report's sections."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

lazy import pandas as pd

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.reporting.sections import Section
from smallsample.studies.custom_methods import (
    CustomMethod,
    check_display_names,
    check_methods,
    collect_labels,
)
from smallsample.studies.fields import find_duplicates, is_function_reference
from smallsample.studies.simulation.custom_metrics import check_metric_names, check_metrics
from smallsample.studies.simulation.experiment import load_generator, load_method
from smallsample.studies.simulation.functions import FunctionLoader
from smallsample.studies.simulation.report.failures import FailureSection
from smallsample.studies.simulation.report.metrics import MetricSection
from smallsample.studies.simulation.report.ranking import RankingSection
from smallsample.studies.simulation.schema import SimulationStudy, convert_to_cells
from smallsample.studies.study_type import StudyType
from smallsample.studies.validation import ValidationIssue, check_estimate_count, check_limits
lazy from smallsample.studies.simulation import compute

MAX_CONDITIONS = 10_000
MAX_JOBS = 20_000
MAX_DIFFERENCE_ROWS = 10**6
_DEFAULT_LEVEL = 0.95
_RESERVED_COLUMNS = (
    *("method", "versus", "repeat", "repeats"),
    *("failure", "failures", "first_failed_repeat", "first_failure"),
)


def find_entry_issues(
    raw_study: Mapping[str, Any], study_directory: Path
) -> Iterator[ValidationIssue]:
    """Find functions that do not load, or that cannot take their arguments."""
    loader = FunctionLoader(study_directory)
    raw_factors, level = raw_study.get("factors"), raw_study.get("level")
    factors = list(map(str, raw_factors)) if isinstance(raw_factors, Mapping) else []
    if is_function_reference(generator := raw_study.get("data_generator")):
        try:
            load_generator(generator, factors, loader)
        except InputError as error:
            yield ("data_generator",), str(error)
    yield from check_methods(
        raw_study, CustomMethod, lambda method: load_method(method, factors, level, loader)
    )
    yield from check_metrics(raw_study, loader)


def find_issues(study: SimulationStudy) -> Iterator[ValidationIssue]:
    """Find conflicting names, an invalid ranking, and exceeded limits."""
    yield from check_display_names(study.variants)
    yield from _check_column_names(study)
    if study.rank_metric not in study.metric_names:
        error = build_unknown_name_error("metric", study.rank_by, study.metric_names)
        yield ("rank_by",), str(error)
    if study.higher_is_better and study.rank_metric in study.built_in_metrics:
        yield (
            ("higher_is_better",),
            f"this key is for a metric of yours, but the study ranks by {study.rank_metric}",
        )
    condition_count, method_count = study.condition_count, len(study.variants)
    job_count = math.ceil(study.repeats / (study.repeats_per_job or study.repeats))
    job_count *= condition_count if "condition" in study.job_axes else 1
    job_count *= method_count if "method" in study.job_axes else 1
    pair_count = condition_count * math.comb(method_count, 2)
    yield from check_limits(
        ("factors", condition_count, MAX_CONDITIONS, "conditions"),
        ("methods", pair_count, MAX_DIFFERENCE_ROWS, "pairs of methods over all conditions"),
        ("repeats_per_job" if study.repeats_per_job else "split_by", job_count, MAX_JOBS, "jobs"),
    )
    yield from check_estimate_count(condition_count * method_count * study.repeats)


def _check_column_names(study: SimulationStudy) -> Iterator[ValidationIssue]:
    """Require that factors and metrics give distinct columns and file names."""
    metric_columns = [f"{name}{suffix}" for name in study.metric_names for suffix in ("", "_se")]
    columns = [*_RESERVED_COLUMNS, *metric_columns]
    yield from check_metric_names(study.metric_names, _RESERVED_COLUMNS)
    for name, levels in study.factors.items():
        if not name.isidentifier() or len(name.encode()) > 60:
            yield ("factors", name), "a factor's name must be a Python identifier of up to 60 bytes"
        elif name in columns:
            yield ("factors", name), f"the results have another column {name!r}; rename the factor"
        for cell in find_duplicates(convert_to_cells(levels)):
            yield ("factors", name), f"two levels would both be stored as {cell!r}"


def evaluate_study(study: SimulationStudy, study_directory: Path) -> pd.DataFrame:
    """Compute errors.parquet in memory."""
    return compute.evaluate_study(study, study_directory)


def build_sections(study: SimulationStudy) -> list[Section]:
    """Build the ranking, a section on the metrics that starts with the ranked one, and failures."""
    settings: dict[str, Any] = {
        "factors": {name: convert_to_cells(levels) for name, levels in study.factors.items()},
        "methods": study.method_names,
        "repeats": study.repeats,
        "rank_metric": study.rank_metric,
        "built_in_metrics": study.built_in_metrics,
        "higher_is_better": study.higher_is_better,
        "levels": {method.name: _get_nominal_level(method, study) for method in study.variants},
        "labels": collect_labels(study.variants),
    }
    settings["labels"] |= {f"{name}_se": f"{text} se" for name, text in settings["labels"].items()}
    metrics = sorted(study.metric_names, key=lambda name: name != study.rank_metric)
    return [
        RankingSection(**settings, alpha=study.alpha, test=study.rank_test, df=study.nemenyi_df),
        MetricSection(**settings, metrics=metrics, figure_methods=study.figure_methods),
        FailureSection(**settings),
    ]


def _get_nominal_level(method: CustomMethod, study: SimulationStudy) -> float:
    """Return the coverage that the intervals of `method` claim."""
    with suppress(KeyError, TypeError):
        if 0 < (level := method.parameters["level"]) < 1:
            return float(level)
    return study.level or _DEFAULT_LEVEL


SIMULATION = StudyType(
    SimulationStudy, find_entry_issues, find_issues, evaluate_study, build_sections
)
