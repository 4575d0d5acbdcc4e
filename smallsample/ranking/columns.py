"""Infer the role of each column in a table of scores, from its name and its values.

A column holds a method's scores, identifies the problem, or numbers the repeats of a problem (its
folds, seeds or runs). `values` and `sample` have shape (rows, columns).
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import SupportsInt

import numpy as np
lazy import pandas as pd

from smallsample.errors import InputError, format_list
from smallsample.utils.arrays import Bools, Floats, Ints
lazy from smallsample.utils.cells import NUMERIC_CELL_PATTERN, is_missing
lazy from smallsample.utils.labels import as_text

_ID_SUFFIX = r"s?[ _.-]?(id|idx|index|name|no|nr|num|number)?"
_FOLD_NAMES = r"((cv|k|outer|test)[ _.-]?)?(fold|split|resample)"
_REPEAT_NAMES = (
    rf"{_FOLD_NAMES}|(random[ _.-]?)?seed|random[ _.-]?state|run|rep|repeat|replicate|replication"
    r"|repetition|trial|iter|iteration"
)
_PROBLEM_NAMES = r"task|case|subject|instance|problem|benchmark|data[ _]?set"
_OTHER_NAMES = r"unnamed: \d+|#|nr?\.?|no\.?|ind|idx|index|key|name|row|year|size|block"
_LABEL_NAMES = rf"({_REPEAT_NAMES}|{_PROBLEM_NAMES}|{_OTHER_NAMES}){_ID_SUFFIX}|(.*[ _.-])?id|"
_OTHER_METRIC_PATTERN = re.compile(
    r"(^|[ _.(-])(duration|(run|wall|cpu)?time|timestamp|elapsed|sec(ond)?s|minutes|memory|std"
    r"|stdev|sd|(n|num)[ _.](rows|samples|features|classes|instances))($|[ _.)-])",
    re.IGNORECASE,
)
_METHOD_NAMES = r"model|method|algorithm|algo|classifier|estimator|learner|system|solver|approach"
_FAILURE_PATTERN = (
    r"oo[mt]|t/?o|timeout|timed out|dn[fc]|fail(?:ed|ure)?|err(?:or)?|crash(?:ed)?|inf"
)
SAMPLE_ROW_COUNT = 500  # the leading rows that the heuristics inspect


def _match_name(pattern: str, column: object) -> bool:
    return bool(re.fullmatch(pattern, str(column).strip(), re.IGNORECASE))


def is_label_name(column: object) -> bool:
    """Return whether the name `column` identifies rows, as `id` or `dataset` does."""
    return _match_name(_LABEL_NAMES, column)


def is_problem_name(column: object) -> bool:
    """Return whether `column` is a name like `dataset` or `task`."""
    return _match_name(f"({_PROBLEM_NAMES}){_ID_SUFFIX}", column)


def is_repeat_name(column: object) -> bool:
    """Return whether `column` is a name like `fold`, `seed` or `run`."""
    return _match_name(f"({_REPEAT_NAMES}){_ID_SUFFIX}", column)


def is_fold_name(column: object) -> bool:
    """Return whether `column` is a name like `fold` or `split`."""
    return _match_name(f"{_FOLD_NAMES}{_ID_SUFFIX}", column)


def is_method_name(column: object) -> bool:
    """Return whether `column` is a name like `model`, whose cells may name the methods."""
    return _match_name(f"({_METHOD_NAMES}){_ID_SUFFIX}", column)


def has_scores(cells: pd.Series, is_first_column: bool) -> bool:
    """Return whether the text `cells` are scores or costs, some of which may be invalid.

    One number, or a word such as "OOM" throughout, is enough. Only the first column, which usually
    holds the labels, needs a majority.
    """
    for part in (cells.head(SAMPLE_ROW_COUNT), cells):
        text = as_text(part)
        text = text[~is_missing(text)]
        is_number = text.str.fullmatch(NUMERIC_CELL_PATTERN)
        is_score = is_number | text.str.fullmatch(_FAILURE_PATTERN, case=False)
        if is_first_column:
            return bool(2 * is_score.sum() >= len(text))
        if is_number.any():
            return True
    return bool(is_score.all())


def find_non_method_column(names: list[str], values: Floats) -> tuple[str, str] | None:
    """Find the first column that may not hold a method's scores, as (name, reason)."""
    for name, column in zip(names, values.T, strict=True):
        if is_label_name(name) or _is_row_number(column):
            return name, "looks like an id"
    metrics = [name for name in names if _OTHER_METRIC_PATTERN.search(name)]
    if 0 < len(metrics) < len(names):
        return metrics[0], "is named like another measure"
    sample = values[:SAMPLE_ROW_COUNT]
    sample = sample[np.isfinite(sample).all(axis=1)]
    if len(sample) < 3 or len(names) < 2:
        return None
    is_design = detect_design_columns(sample) & (len(names) > 2 or ~_detect_typical_scale(sample))
    for mask, reason in (
        (is_design, "looks like a setting or a code for the problem"),
        (_detect_outlying_scale(sample), "is on another scale than the other columns"),
        (_detect_aggregate_columns(sample), "holds the sum or the mean of the other columns"),
    ):
        if mask.any():
            return names[mask.argmax()], reason
    return None


def detect_design_columns(values: Floats) -> Bools:
    """Mark the columns that look like design factors, if some other column looks measured."""
    sample = values[:SAMPLE_ROW_COUNT]
    histograms = [np.unique(column, return_counts=True) for column in sample.T]
    level_counts = np.array([levels.size for levels, _ in histograms])
    varies = level_counts > 1
    is_design = np.array([_has_design_levels(*histogram) for histogram in histograms]) & varies
    is_measured = ~is_design & (level_counts > 0.6 * len(sample))
    if not is_measured.any():
        return np.zeros(len(histograms), dtype=bool)
    is_integer = (sample == np.rint(sample)).all(axis=0)
    if not is_integer[is_measured].all():
        is_code = is_integer & varies & (np.abs(sample).max(axis=0) > 1)
        is_design |= is_code & ~_detect_typical_scale(sample)
    is_sorted = (np.diff(sample, axis=0) >= 0).all(axis=0) & varies
    mask: Bools = is_design | (is_sorted & (2 * level_counts <= len(sample)) & (len(sample) > 5))
    return mask


def _has_design_levels(levels: Floats, counts: Ints) -> bool:
    """Return whether `levels` are balanced, few, or an arithmetic or geometric progression."""
    if counts.min() > 1 and (np.ptp(counts) == 0 or counts.mean() >= 10):
        return True
    if levels.size < 5:
        return False
    progressions = [np.diff(levels), *([np.diff(np.log(levels))] if levels[0] > 0 else [])]
    return any(np.ptp(steps) <= 1e-9 * steps[0] for steps in progressions)


def _is_row_number(column: Floats) -> bool:
    """Return whether `column` holds consecutive integers: in order, or in any order if over 7."""
    if column.size < 4 or not column[0].is_integer() or np.ptp(column) != column.size - 1:
        return False
    if (column != np.rint(column)).any():
        return False
    is_permutation = column.size > 7 and len(set(column)) == column.size
    return bool((np.diff(column) == 1).all() or is_permutation)


def _detect_typical_scale(sample: Floats) -> Bools:
    """Mark the columns that are within a factor of 2 of the row median in over 75% of rows."""
    medians = np.abs(np.median(sample, axis=1, keepdims=True))
    is_near = (np.abs(sample) <= 2 * medians) & (2 * np.abs(sample) >= medians)
    mask: Bools = is_near.mean(axis=0) > 0.75
    return mask


def _detect_outlying_scale(sample: Floats) -> Bools:
    """Mark the columns that differ tenfold from a scale that at least half of them have.

    Negative scores have no scale. A good method's errors may be small, so a small column counts
    only if it lies in [0, 1] and the others do not.
    """
    scales = np.median(sample, axis=0)
    typical = np.sort(scales)[(scales.size - 1) // 2]
    is_typical = (scales <= 3 * typical) & (3 * scales >= typical)
    are_proportions = (sample[:, is_typical] <= 1).all() and typical > 0.1
    min_typical = max(scales.size / 2, 1 if are_proportions else 2)
    if (sample < 0).any() or typical == 0 or is_typical.sum() < min_typical:
        return np.zeros(scales.size, dtype=bool)
    is_large = (scales > 10 * typical) | (are_proportions & (is_typical.sum() > 1) & (scales > 2))
    is_small = (10 * scales < typical) & (sample.max(axis=0) <= 1) & (scales > 0) & (typical > 1)
    mask: Bools = is_large | is_small
    return mask


def _detect_aggregate_columns(sample: Floats) -> Bools:
    """Mark the columns that equal the sum or mean of the others, within 1% of the row range."""
    column_count = sample.shape[1]
    ranges = np.ptp(sample, axis=1, keepdims=True)
    if column_count < 3 or np.unique(ranges).size < max(5, len(sample) / 2):
        return np.zeros(column_count, dtype=bool)
    other_sums = sample.sum(axis=1, keepdims=True) - sample
    errors = [
        np.abs(sample - other_sums / divisor).mean(axis=0) for divisor in (1, column_count - 1)
    ]
    mask: Bools = np.minimum(*errors) < 0.01 * ranges.mean()
    return mask


@dataclass(frozen=True)
class Repeats:
    """How repeated scores were handled. The field names are JSON keys.

    `problems` and `columns` name the columns that identify the problems and their repeats. A method
    has from `fewest` to `most` scores on a problem. `folds` is 0 if they were averaged, and
    otherwise the number of cross-validation folds of the single data set.
    """

    problems: list[str]
    columns: list[str]
    fewest: int
    most: int
    folds: int


@dataclass(frozen=True)
class Design:
    """The columns that identify problems and repeats. `fold_count` is nonzero for one data set."""

    problem_columns: list[str]
    repeat_columns: list[str]
    fold_count: int = 0

    def summarize_repeats(self, min_count: SupportsInt, max_count: SupportsInt) -> Repeats:
        """Record the design with the range of the number of scores per problem."""
        return Repeats(
            self.problem_columns,
            self.repeat_columns,
            int(min_count),
            int(max_count),
            self.fold_count,
        )


def infer_design(
    labels: pd.DataFrame,
    declared_repeats: Sequence[str] | None,
    declared_problems: Sequence[str] = (),
) -> Design:
    """Divide the columns of `labels` into problem and repeat columns.

    Repeats are the `declared_repeats` and the columns with a repeat's name; an empty list means
    that there are none. If repeats are declared, `declared_problems` are not detected by name.
    """
    if declared_repeats == []:
        return Design(list(labels), [])
    declared = declared_repeats or []
    repeats = [
        name
        for name in labels
        if name in declared
        or (is_repeat_name(name) and not (declared and name in declared_problems))
    ]
    keys = [name for name in labels if name not in repeats]
    repeats = [name for name in repeats if labels[name].nunique() > 1]
    if repeats and not declared_problems:
        keys = _drop_row_identifiers(labels, keys, repeats)
    if any(labels[name].nunique(dropna=False) > 1 for name in keys):
        return Design(keys, repeats)
    if not repeats:
        return Design([], [])
    if not declared and labels.duplicated(repeats).any():
        raise InputError(
            f"the values of {format_list(repeats)} recur, but no column names the problem; use "
            "--repeat COL (repeats=) if the rows are from one data set, or --repeat none "
            "(repeats=False) if each is a problem"
        )
    folds = [name for name in repeats if is_fold_name(name)]
    if not folds and not declared:  # independent runs of one experiment
        return Design([], repeats)
    return Design(keys, repeats, labels[(folds or repeats)[-1]].nunique())


def _drop_row_identifiers(labels: pd.DataFrame, keys: list[str], repeats: list[str]) -> list[str]:
    """Drop row numbers and timestamps from `keys`, if the other labels identify each row."""
    remaining = [name for name in keys if is_problem_name(name) or not labels[name].is_unique]
    if remaining == keys or labels.duplicated([*remaining, *repeats]).any():
        return keys
    is_crossed = labels.duplicated(repeats).any() or any(map(is_problem_name, remaining))
    return remaining if is_crossed or any(map(is_fold_name, repeats)) else keys


def encode_problems(labels: pd.DataFrame) -> Ints:
    """Encode each row's problem as an integer. A blank label is ambiguous if any problem recurs."""
    groups = labels.groupby(list(labels), sort=False, dropna=False, observed=True)
    codes: Ints = groups.ngroup().to_numpy()
    if codes.max() + 1 < codes.size:
        is_blank = (labels.isna() | (labels == "")).all(axis=1).to_numpy()
        if is_blank.any():
            row = labels.index[is_blank.argmax()] or is_blank.argmax()
            raise InputError(
                f"row {row} has no {format_list(list(labels))}"
                "; fill it in, or use --repeat none (repeats=False) if each row is a problem"
            )
    return codes
