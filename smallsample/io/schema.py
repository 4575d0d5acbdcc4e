"""The typed columns of a table: predictors, outcomes and weights.

Each function sees all rows of all files, so a column's type is decided once. The rules themselves
are in `utils.column_types`, which the Python functions share.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.io.table import Table
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.cells import (
    FORMULA_ERROR_PATTERN,
    MISSING_VALUES,
    is_missing,
    parse_numbers,
    strip_trailing_zeros,
)
from smallsample.utils.column_types import convert_dates, infer_column_type, strip_unit
from smallsample.utils.labels import as_text, is_text
from smallsample.utils.summary_rows import find_summary_observations

__all__ = ["MISSING_VALUES"]

_TRUE_VALUES = {"1", "true", "t", "yes", "y", "success", "pass"}
_FALSE_VALUES = {"0", "false", "f", "no", "n", "failure", "fail"}
_MISSING_LABELS = ["", "nan", "#n/a", "null"]  # "NA" may be a region, and "None" a treatment
_MISSING_OUTCOMES = ["na", "n/a", "nan", "#n/a", "null", "?"]  # "none" and "-" may be outcomes


def parse_column(table: Table, name: str, column_type: str | None = None) -> pd.Series:
    """Return the column `name` with one type and without missing values.

    `column_type` is "category", "number", "nonnegative", "count", "date" or "date:FORMAT". By
    default it is the type from --column-type or, without one, the inferred type.
    """
    if table.frame[name].dtype == object:
        table.check_scalar_type(name)
    cells = table.frame[name]
    column_type = column_type or table.get_declared_type(name) or infer_column_type(cells)
    if column_type == "category":
        return parse_required_labels(table, name).astype("category")
    if column_type.startswith("date"):
        return convert_dates(cells, column_type.partition(":")[2])
    if column_type == "number":
        values = replace(table, frame=strip_unit(cells).to_frame()).parse_numbers([name])
    else:
        values = table.parse_counts([name], integer=column_type == "count")
    return pd.Series(values[:, 0], cells.index, name=name)


def get_column_type(column: pd.Series) -> str:
    """Return the name of the type of a `column` from `parse_column`."""
    return {"f": "number", "M": "date", "m": "number"}.get(column.dtype.kind, "category")


def parse_required_labels(table: Table, name: str) -> pd.Series:
    """Return the labels in column `name`, and reject missing ones."""
    labels = table.parse_labels(name)
    codes, uniques = labels.factorize(use_na_sentinel=False)
    is_absent = uniques.isna() | uniques.astype(str).str.lower().isin(_MISSING_LABELS)
    table.reject_cells(is_absent[codes], [name], "is a missing value", skippable=True)
    return labels


def standardize_decimal_mark(table: Table, columns: Sequence[str], integer: bool = False) -> None:
    """Rewrite the numeric text in `columns` with a decimal point, in place.

    Files may differ in their decimal marks, so each is rewritten before they are joined.
    """
    names = [
        name
        for name in columns
        if is_text(table.frame[name])
        and table.get_declared_type(name) != "category"
        and table.get_text(name).str.contains("[.,]").any()
    ]
    bare = replace(table, frame=pd.DataFrame({x: strip_unit(table.frame[x]) for x in names}))
    if not (names := bare.find_numeric_columns()):
        return
    bare.convert_to_floats(names, integer)  # checks a workbook's merged cells, while they are known
    if bare.detect_decimal_mark(names, integer) == ".":
        return
    for name in names:
        text = table.get_text(name)
        swapped = text.str.translate(str.maketrans(".,", ",."))
        if table.numeric_cells is not None:
            swapped = swapped.mask(table.numeric_cells.loc[text.index, name].notna(), text)
        table.frame = table.frame.assign(**{name: swapped})


# Outcomes


def _normalize_outcomes(values: Sequence[str] | pd.Index) -> pd.Index:
    return strip_trailing_zeros(pd.Index(values, dtype=str)).str.casefold()


def drop_summary_observations(table: Table, outcome: str, successes: Sequence[str] = ()) -> None:
    """Drop the summary rows of a table with a row per observation, like `drop_summary_rows`."""
    if table.options.summary_rows != "keep" and len(table.frame) > 1:
        values = set(_normalize_outcomes(successes)) or _TRUE_VALUES
        labels, outcomes = table.frame.drop(columns=outcome), table.frame[outcome]
        table.drop_found_summaries(
            find_summary_observations(labels, outcomes, values, table.frequencies)
        )


def encode_outcomes(
    table: Table, outcome: str, successes: Sequence[str]
) -> tuple[Ints, list[str] | None]:
    """Validate the column `outcome`, and return each row's class code and the sorted class names.

    The outcome is binary if `successes` lists the values that count as a success, or if all values
    are usual spellings of yes and no. Then the names are None, and the codes are 0 for success and
    1 for failure.
    """
    table.check_scalar_type(outcome)
    codes, uniques = table.frame[outcome].factorize(use_na_sentinel=False)
    uniques = pd.Index(as_text(pd.Series(uniques)))
    is_error = uniques.str.fullmatch(FORMULA_ERROR_PATTERN)[codes]
    table.reject_cells(is_error, [outcome], "is a formula error", skippable=True)
    values, success_values = _normalize_outcomes(uniques), _normalize_outcomes(successes)
    for success, value in zip(successes, success_values, strict=True):
        if value not in values:
            raise build_unknown_name_error(f"value of {outcome!r},", success, list(uniques))
    is_boolean = set(values[~is_missing(values)]) <= _TRUE_VALUES | _FALSE_VALUES
    is_binary = is_boolean or bool(successes)
    is_strict = is_boolean or (is_binary and _parse_outcome_numbers(table, uniques) is not None)
    is_absent = (is_missing(values) if is_strict else values == "") & ~values.isin(success_values)
    table.reject_cells(is_absent[codes], [outcome], "is a missing outcome", skippable=True)
    if is_binary:
        is_success = values.isin(set(success_values) or _TRUE_VALUES)
        if table.options.labels != "exact":
            is_marker = values.isin(_MISSING_OUTCOMES) & ~is_success
            reason = "may be a missing outcome; --labels exact counts it as a failure"
            table.reject_cells(is_marker[codes], [outcome], reason, skippable=True)
        return (~is_success).astype(np.intp)[codes], None

    codes, labels = table.parse_labels(outcome).factorize()
    classes = labels.astype(str)
    order = np.argsort(classes.tolist())
    if (numbers := _parse_outcome_numbers(table, classes)) is not None:
        order = order[np.argsort(numbers[order], kind="stable")]
        table.notes.append(
            f"{outcome!r} holds numbers, and each is taken as a class of its own. For one rate, "
            "name the values that count with --success; for counts, use --successes and --trials"
        )
    return np.argsort(order)[codes], classes[order].tolist()


def _parse_outcome_numbers(table: Table, outcomes: pd.Index) -> Floats | None:
    """Parse `outcomes` as numbers, with NaN for missing ones; return None if any is a word."""
    marks = ",." if table.usual_mark == "," else ".,"
    if table.numeric_cells is None:  # a workbook's numbers do not follow --decimal
        marks = table.options.decimal or marks
    for mark in marks:
        with suppress(InputError):
            values = parse_numbers(outcomes.to_frame(), mark)[0][:, 0]
            is_number = ~np.isnan(values)
            return values if is_number.any() and (is_number | is_missing(outcomes)).all() else None
    return None


def parse_sort_keys(table: Table, name: str) -> pd.Series:
    """Return the column `name` as the numbers or dates that it holds, or else unchanged."""
    cells = table.frame[name]
    if not is_text(cells) or table.get_declared_type(name) == "category":
        return cells
    present = replace(table, frame=cells[~is_missing(as_text(cells))].to_frame())
    column_type = table.get_declared_type(name)
    with suppress(InputError):  # a mixed column is sorted by its numbers, or as text
        column_type = column_type or infer_column_type(present.frame[name])
    if column_type in (None, "category"):
        is_numeric = table.is_numeric(name)
        return (
            pd.Series(table.convert_to_floats([name])[:, 0], cells.index) if is_numeric else cells
        )
    return parse_column(present, name, column_type).reindex(cells.index)
