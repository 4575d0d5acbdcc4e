"""Keep the columns that a `classifiers` study ignores out of `provenance/`.

A table with ignored columns is replaced by one that holds only the features and the target, as the
study parsed them. Editing the original would not do: a workbook has other sheets and shared
strings, and an ignored column can decide which rows are summary rows.
"""

import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

lazy import numpy as np
lazy import pandas as pd

from smallsample.errors import InputError
from smallsample.user_code.archiving import FileSelection
from smallsample.user_code.paths import get_working_directory, make_absolute, make_relative
from smallsample.user_code.recording import suspend_recording
lazy from smallsample.studies.classifiers.datasets import LabelledData, load_dataset
lazy from smallsample.studies.classifiers.schema import Dataset


@suspend_recording()  # it reads temporary copies of the tables
def redact_ignored_columns(
    selection: FileSelection,
    study: Mapping[str, Any],
    study_directory: Path,
    declared_files: Collection[str],
    can_edit_study: bool,
) -> dict[str, Any]:
    """Replace the tables with ignored columns in `selection`, and return a study that reads them.

    Tables among `declared_files` stay whole. A table is omitted entirely if no redacted copy reads
    back identically, or unless `can_edit_study`: a study that runs in place cannot be rewritten.
    """
    if study.get("kind") != "classifiers":
        return dict(study)
    working_directory = get_working_directory(study_directory)
    datasets = list(study["datasets"])
    paths = [make_absolute(dataset["file"], working_directory) for dataset in datasets]

    for path in dict.fromkeys(paths):
        name = make_relative(path, working_directory)
        indices = [index for index, other in enumerate(paths) if other == path]
        ignored = [column for index in indices for column in datasets[index].get("ignore", [])]
        if not ignored or name in declared_files or path not in selection.contents:
            continue
        del selection.contents[path]
        is_complete = can_edit_study
        for index in indices if can_edit_study else []:
            # Data sets that share a file each get a copy, since they may use different columns.
            stem = path.stem if len(indices) == 1 else f"{path.stem}-{datasets[index]['name']}"
            entry = _add_redacted_copy(selection, datasets[index], path, stem, study_directory)
            datasets[index] = entry or datasets[index]
            is_complete &= entry is not None
        selection.omissions.append({"path": name, "reason": "ignored_columns"})
        if is_complete:
            selection.omissions[-1]["columns"] = list(dict.fromkeys(ignored))
    return {**study, "datasets": datasets}


def substitute_redacted_dataset(
    params: Mapping[str, Any], archived_study: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a job's `params`, with its data set as `archived_study` reads it."""
    if archived_study.get("kind") == "classifiers" and "dataset" in params:
        for dataset in archived_study["datasets"]:
            if dataset["name"] == params["dataset"]["name"] and not dataset.get("ignore"):
                return {**params, "dataset": dataset} if params["dataset"]["ignore"] else {**params}
    return dict(params)


def _add_redacted_copy(
    selection: FileSelection,
    dataset: Mapping[str, Any],
    path: Path,
    stem: str,
    study_directory: Path,
) -> dict[str, Any] | None:
    """Add a copy of `dataset` beside `path` to `selection`, and return its entry for the study.

    The copy is CSV if the original is and the values survive that, and otherwise Parquet. Return
    None if neither reads back identically.
    """
    data = load_dataset(Dataset(**dataset), study_directory)
    target = dataset["target"]
    frame = data.features.assign(**{target: np.array(data.classes, dtype=object)[data.codes]})
    entry = {
        "name": dataset["name"],
        "file": "",
        "target": target,
        "text": [name for name in frame if not pd.api.types.is_float_dtype(frame[name])],
        "decimal": ".",
        "labels": "exact",
        "summary_rows": "keep",
    }
    for suffix in (".csv", ".parquet") if path.suffix.lower() == ".csv" else (".parquet",):
        destination = path.with_name(stem + suffix)
        while destination in selection.contents or (destination != path and destination.exists()):
            destination = destination.with_stem(f"{destination.stem}-redacted")
        content = _serialize_table(frame, suffix)
        if _is_lossless(content, entry | {"file": f"table{suffix}"}, data):
            selection.contents[destination] = content
            file = make_relative(destination, get_working_directory(study_directory))
            return entry | {"file": file}
    return None


def _serialize_table(frame: pd.DataFrame, suffix: str) -> bytes:
    if suffix == ".parquet":
        return bytes(frame.to_parquet(index=False))
    text: str = frame.to_csv(
        index=False,
        lineterminator="\n",
        float_format=lambda value: repr(float(value)).removesuffix(".0"),
    )
    return text.encode()


def _is_lossless(content: bytes, entry: Mapping[str, Any], expected: LabelledData) -> bool:
    """Return whether the data set `entry`, whose file holds `content`, loads as `expected`."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, entry["file"]).write_bytes(content)
        try:
            actual = load_dataset(Dataset(**entry), Path(directory))
        except InputError:
            return False
    return (
        actual.classes == expected.classes
        and np.array_equal(actual.codes, expected.codes)
        and bool(actual.features.equals(expected.features))
    )
