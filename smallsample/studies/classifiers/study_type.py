"""The `classifiers` study type: its validation, evaluation and report sections."""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError
lazy import pandas as pd

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.plotting.charts import MAX_SERIES
from smallsample.reporting.sections import Section
from smallsample.studies.classifiers.report import HeldOutScores, RanksOverDatasets
from smallsample.studies.classifiers.schema import (
    BUILT_IN_METRICS,
    KEY_COLUMNS,
    ClassifierStudy,
    Dataset,
    Learner,
)
from smallsample.studies.custom_methods import check_display_names, check_methods, collect_labels
from smallsample.studies.fields import find_duplicates
from smallsample.studies.study_type import StudyType
from smallsample.studies.validation import ValidationIssue, check_entries, check_limits
from smallsample.utils.arrays import Ints
from smallsample.utils.user_functions import get_function_name
lazy from smallsample.studies.classifiers.compute import score_study
lazy from smallsample.studies.classifiers.datasets import load_dataset
lazy from smallsample.studies.classifiers.metrics import load_metrics
lazy from smallsample.studies.classifiers.models import load_classifier
lazy from smallsample.studies.classifiers.splits import (
    compute_fold_train_size,
    count_testable_rows,
    get_max_train_size,
)

MAX_FITS = 10**7
MAX_SPLIT_ROWS = 10**9


def validate_entries(raw: Mapping[str, Any], study_directory: Path) -> Iterator[ValidationIssue]:
    """Yield issues for unloadable or duplicate entries, and for sizes that the data cannot meet."""
    try:
        importlib.import_module("sklearn")
    except ImportError:
        yield ("kind",), "classifiers need scikit-learn: pip install 'smallsample[sklearn]'"
        return

    targets: dict[str, Ints] = {}

    def check_method(method: Learner) -> None:
        load_classifier(method, study_directory)

    def check_dataset(dataset: Dataset) -> None:
        targets[dataset.name] = load_dataset(dataset, study_directory).codes

    yield from check_methods(raw, Learner, check_method)
    yield from check_entries(raw, "datasets", Dataset, check_dataset)
    try:
        study = ClassifierStudy.model_validate(raw)
    except ValidationError:  # the loader reports schema errors
        return
    try:
        load_metrics(study.custom_metrics, study_directory)
    except InputError as error:
        yield ("metrics",), str(error)
    if len(targets) == len(study.datasets):
        if study.folds:
            yield from ((("folds",), message) for message in _check_folds(study, targets))
        elif study.sizes:
            yield from ((("sizes",), message) for message in _check_sizes(study.sizes, targets))
        with suppress(InputError):  # check_methods reports an invalid sweep
            yield from _check_workload(study, max(codes.size for codes in targets.values()))


def validate_study(study: ClassifierStudy) -> Iterator[ValidationIssue]:
    """Yield issues for conflicting keys, metric names and display names."""
    if study.folds and study.sizes:
        yield ("folds",), "folds decide the number of training rows; omit sizes or folds"
    names = [
        *KEY_COLUMNS,
        "ruled_out",
        *BUILT_IN_METRICS,
        *map(get_function_name, study.custom_metrics),
    ]
    reserved_items = ["ranking", "pairs", "critical_difference"]  # names of the report's files
    columns = [*names, *(f"{name}_se" for name in names), *reserved_items]
    for name in find_duplicates(columns, str.casefold)[:1]:
        yield ("metrics",), f"the name {name!r} is already in use; rename the function"
    choices = list(dict.fromkeys([*study.metric_names, *BUILT_IN_METRICS]))
    if study.rank_metric not in choices:
        yield ("rank_by",), str(build_unknown_name_error("metric", study.rank_by, choices))
    elif study.higher_is_better and not BUILT_IN_METRICS.get(study.rank_metric, True):
        yield ("higher_is_better",), f"a lower {study.rank_metric} is better; check rank_by"
    yield from check_display_names(study.variants)


def _check_sizes(sizes: list[int], targets: dict[str, Ints]) -> Iterator[str]:
    """Check that the smallest of `sizes` suits every data set, and the largest at least one."""
    largest = max(targets, key=lambda name: targets[name].size)
    for name, codes in targets.items():
        size = sizes[-1] if name == largest else sizes[0]
        if size > (max_size := get_max_train_size(codes.size)):
            yield (
                f"{size:,} is too large for {name!r}: the maximum is {max_size:,}, which leaves a "
                f"tenth of its {codes.size:,} rows for testing"
            )
        if sizes[0] <= codes.max():
            yield (
                f"{sizes[0]} is too small for {name!r}: the training set needs a row for each of "
                f"the {codes.max() + 1} classes"
            )


def _check_folds(study: ClassifierStudy, targets: dict[str, Ints]) -> Iterator[str]:
    """Check that every fold has test rows, and that each number of folds gives its own size."""
    assert study.folds
    for name, codes in targets.items():
        row_count = count_testable_rows(codes)
        if study.folds[-1] > row_count:
            yield f"{study.folds[-1]:,} is too large for {name!r}; the limit is {row_count:,}"
        elif study.rank_metric == "auc" and study.folds[-1] == row_count:
            yield f"auc needs two classes in a fold, but each fold of {name!r} has one row"
        for folds in find_duplicates(study.folds, partial(compute_fold_train_size, codes))[:1]:
            yield f"{folds} gives {name!r} the same training size as a smaller value; omit one"


def _check_workload(study: ClassifierStudy, max_row_count: int) -> list[ValidationIssue]:
    """Check the number of fits, and the number of rows in the largest data set's splits."""
    sizes, fold_count = study.sizes or [], sum(study.folds or [])
    split_count = study.repeats * (fold_count or len(sizes))
    rows_per_repeat = fold_count * max_row_count or sum(
        min(size + study.test_rows, max_row_count) for size in sizes
    )
    key = "folds" if fold_count > study.repeats else "repeats"
    return check_limits(
        (key, split_count * len(study.datasets) * len(study.variants), MAX_FITS, "fits"),
        (key, study.repeats * rows_per_repeat, MAX_SPLIT_ROWS, "rows of splits"),
    )


def evaluate_study(study: ClassifierStudy, study_directory: Path) -> pd.DataFrame:
    """Return a frame with a row for each data set, method and size."""
    return pd.DataFrame(list(score_study(study, study_directory)))


def build_sections(study: ClassifierStudy) -> list[Section]:
    """Build the section of scores and, if there are several data sets, the ranking."""
    methods, labels = study.method_names, collect_labels(study.variants)
    higher_is_better = BUILT_IN_METRICS.get(study.rank_metric, study.higher_is_better)
    directions: dict[str, bool | None] = {study.rank_metric: higher_is_better}
    for name in study.metric_names:
        directions.setdefault(name, BUILT_IN_METRICS.get(name))
    scores = HeldOutScores(
        methods=methods,
        figure_methods=study.figure_methods or methods[:MAX_SERIES],
        problems=[dataset.name for dataset in study.datasets],
        sizes=study.sizes or [],
        folds=study.folds or [],
        scores=list(directions.items()),
        repeats=study.repeats,
        labels=labels,
    )
    ranking = RanksOverDatasets(
        methods=sorted(methods),
        problems=["dataset"],
        score=study.rank_metric,
        higher_is_better=higher_is_better,
        alpha=study.alpha,
        test=study.rank_test,
        df=study.nemenyi_df,
        labels=labels,
    )
    return [scores, ranking] if len(study.datasets) > 1 else [scores]


CLASSIFIERS = StudyType(
    ClassifierStudy, validate_entries, validate_study, evaluate_study, build_sections
)
