"""Loading a study's data set as features and class labels."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
lazy from sklearn import datasets as sklearn_datasets

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.io.options import ReadOptions
from smallsample.io.table import UNNAMED_PREFIX, Table, read_table
from smallsample.studies.classifiers.schema import Dataset
from smallsample.user_code.loading import track_data_file
from smallsample.user_code.paths import get_working_directory
from smallsample.utils.arrays import Bools, Floats, Ints
from smallsample.utils.cells import MISSING_VALUES

MAX_CLASSES = 200
_READ_OPTION_KEYS = ("sheet", "decimal", "labels", "encoding", "summary_rows", "exclude")
_SKLEARN_PREFIX = "sklearn:"
_SKLEARN_DATASETS = ("iris", "wine", "breast_cancer", "digits")
# "none" and "-" can be category labels.
_MISSING_LABELS = [token for token in MISSING_VALUES if token not in ("none", "-")]
# A column with at most this many numeric-looking values, such as 2, 4, "5more", can be categorical.
_MAX_NUMERIC_CATEGORIES = 20
_PLAIN_NUMBER_PATTERN = r"-?[0-9]+(?:\.[0-9]+)?"
# Matches a cell that is not a plain number: two letters in a row, an inequality, "5+" or "1-2".
_CATEGORY_PATTERN = r"[^\W\deE]{2}|[<>]|\d[-+]"
# Matches the flag and its argument, which may be quoted for a shell.
_EXCLUDE_PATTERN = r"--exclude ((?:'[^']*'|\\')+|[^\s=']+=[^\s']*?)(?=,? |$)"


@dataclass(frozen=True)
class LabelledData:
    """Float or string `features`, with NaN for missing, and each row's index into `classes`."""

    features: pd.DataFrame
    classes: list[str]
    codes: Ints


def load_dataset(dataset: Dataset, study_directory: Path) -> LabelledData:
    """Read and validate `dataset`, whose file is relative to `study_directory`."""
    try:
        return _parse_table(_read_dataset_table(dataset, study_directory), dataset)
    except InputError as error:
        raise InputError(f"{dataset.file}: {_replace_flags_with_keys(str(error))}") from None


def _replace_flags_with_keys(message: str) -> str:
    """Rewrite the command-line flags in a table reader's `message` as the keys of a data set."""
    message = re.sub(r"--decimal ([.,])", r'decimal: "\1"', message)
    message = re.sub(
        _EXCLUDE_PATTERN,
        lambda match: f"exclude: {json.dumps(shlex.split(match[1]), ensure_ascii=False)}",
        message,
    )
    message = message.replace(" (in Python, summary_rows=)", "").replace("--exclude", "exclude")
    flag_pattern = r"--(sheet|encoding|labels|summary-rows)\b"
    return re.sub(flag_pattern, lambda match: match[1].replace("-", "_") + ":", message)


def _read_dataset_table(dataset: Dataset, study_directory: Path) -> Table:
    if dataset.file.startswith(_SKLEARN_PREFIX):
        if dataset.exclude:
            raise InputError("exclude applies only to files; omit it")
        name = dataset.file.removeprefix(_SKLEARN_PREFIX)
        if name not in _SKLEARN_DATASETS:
            raise build_unknown_name_error("table", name, _SKLEARN_DATASETS)
        return Table(getattr(sklearn_datasets, f"load_{name}")(as_frame=True).frame)
    options = ReadOptions(**{key: getattr(dataset, key) for key in _READ_OPTION_KEYS})
    path = track_data_file(dataset.file, get_working_directory(study_directory))
    return read_table(path, options)


def _parse_table(table: Table, dataset: Dataset) -> LabelledData:
    """Parse the features and the target. Summary rows are dropped from `table` in place."""
    target = table.resolve_column(dataset.target, "target")
    text_columns = {table.resolve_column(name) for name in dataset.text}
    excluded = {target, *map(table.resolve_column, dataset.ignore), *_find_index_columns(table)}
    feature_columns = [name for name in table.columns if name not in excluded]
    if not feature_columns:
        raise InputError(f"there is no column to predict {target!r} from")
    numeric_columns = [
        name for name in feature_columns if name not in text_columns and _is_numeric(table, name)
    ]
    _drop_summary_rows(table, target, numeric_columns)
    codes, classes = _parse_target(table, target, target in text_columns).factorize(sort=True)
    _validate_class_count(target, len(classes), len(codes))
    features = {
        name: _parse_numbers(table, name)
        if name in numeric_columns
        else _parse_categories(table, name).to_numpy()
        for name in feature_columns
    }
    return LabelledData(pd.DataFrame(features), classes.tolist(), codes)


def _find_index_columns(table: Table) -> list[str]:
    """Find saved row-index columns, which leak the class if the table is sorted by it."""
    return [
        name
        for name in table.columns
        if (name.startswith(UNNAMED_PREFIX) or name == "rownames") and table.frame[name].is_unique
    ]


def _get_stored_numbers(table: Table, name: str) -> Floats | None:
    """Return the column `name` if it has a numeric dtype and no infinity, so needs no parsing."""
    if (column := table.frame[name]).dtype.kind not in "iuf":
        return None
    values: Floats = column.to_numpy(float, na_value=np.nan)
    return None if np.isinf(values).any() else values


def _is_numeric(table: Table, name: str) -> bool:
    """Return whether the column `name` is numeric, as opposed to categorical."""
    if _get_stored_numbers(table, name) is not None:
        return True
    cells = table.get_text(name)
    cells = cells[~_is_missing(cells)]
    if cells.str.fullmatch(_PLAIN_NUMBER_PATTERN).all():  # the full pattern is slow to compile
        return True
    if not Table(cells.to_frame()).is_numeric(name):
        return False
    values = cells.drop_duplicates()
    is_label = values[~values.str.lower().isin(MISSING_VALUES)].str.contains(_CATEGORY_PATTERN)
    return len(values) > _MAX_NUMERIC_CATEGORIES or not is_label.any()


def _drop_summary_rows(table: Table, target: str, numeric_columns: list[str]) -> None:
    """Drop summary rows, provided that the first or last row has an empty or unique class."""
    labels = table.get_text(target)
    is_candidate = (labels == "") | ~labels.duplicated(keep=False)
    if numeric_columns and (is_candidate.iloc[0] or is_candidate.iloc[-1]):
        table.drop_summary_rows(numeric_columns, categorical=True)


def _is_missing(cells: pd.Series) -> Bools:
    return np.asarray(cells.str.lower().isin(_MISSING_LABELS), bool)


def _parse_numbers(table: Table, name: str) -> np.ndarray:
    if (values := _get_stored_numbers(table, name)) is not None:
        return values
    try:
        return table.parse_numbers([name], allow_missing=True)[:, 0]
    except InputError as error:
        raise InputError(f"{error}; if the column holds categories, list it in `text`") from None


def _parse_categories(table: Table, name: str) -> pd.Series:
    """Return the labels of the column `name`, with NaN for missing."""
    cells = table.get_text(name)
    labels = cells[~_is_missing(cells)]
    if len(labels):
        labels = Table(labels.to_frame(), options=table.options).parse_labels(name)
    return labels.reindex(cells.index)


def _parse_target(table: Table, target: str, is_text: bool) -> pd.Series:
    """Return each row's class as a string. Unless `is_text`, 1 and 1.0 are the same class."""
    is_missing = _is_missing(table.get_text(target))
    table.reject_cells(is_missing, [target], "is not a class; every row needs one")
    if is_text or not _is_numeric(table, target):
        return _parse_categories(table, target)
    values = table.parse_numbers([target])[:, 0]
    table.reject_cells(values != np.rint(values), [target], "is a measurement, not a class")
    return pd.Series([str(int(value)) for value in values])


def _validate_class_count(target: str, class_count: int, row_count: int) -> None:
    if class_count < 2:
        raise InputError(f"target {target!r} has one class; at least 2 are required")
    if class_count > min(MAX_CLASSES, row_count // 2):
        raise InputError(
            f"target {target!r} has {class_count:,} classes in {row_count:,} rows; it may have at "
            f"most {MAX_CLASSES}, and at most one per 2 rows"
        )
