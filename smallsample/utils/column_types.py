"""The type of a column: inferring it from all of its cells, and converting the cells to it.

The commands and the Python functions share these rules, so the type depends on the content of a
column and not on the format that stores it.
"""

import re
import warnings
from typing import Literal

import numpy as np
import pandas as pd

from smallsample.errors import InputError
from smallsample.utils.cells import (
    ANY_NUMBER_PATTERN,
    NUMERIC_CELL_PATTERN,
    QUANTITY_PATTERN,
    has_numeric_type,
    is_missing,
    parse_dates,
    parse_numbers,
    reject_cells,
    reject_non_numbers,
)
from smallsample.utils.labels import as_text

type ColumnType = Literal["category", "number", "date"]

ZERO_PADDED_PATTERN = r"0[0-9]+"
DATE_LIKE_PATTERN = (
    r"(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|(?:\d{1,2}[ -]?)?[A-Za-z]{3,9}[ -]?(?:\d{1,2},? )?\d{4}"
    r"|\d{1,2}-[A-Za-z]{3}-\d\d)(?:[ T]\d\d?:.*)?"
    r"|\d{4}[-/]\d\d|\d\d?/\d{4}|\d{4}[ -]?(?:[QW]\d\d?|[A-Za-z]{3,9})|Q\d[ -]?\d{4}"
)

_UNIT_PATTERN = " ?[A-Za-zµμ°][A-Za-zµμ°/²³.]*"
_ORDINAL_PATTERN = r"\d+(?:st|nd|rd|th)"
_BAND_PATTERN = r"[<>≤≥]=? ?\d.*|\d[\d.,]*(?:\+| ?- ?\d[\d.,]*)[^-/]*"  # such as <25, 25-64, 65+
_FULL_DATE_PATTERN = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}.*"
_MIN_IDENTIFIER_ROWS = 8  # in fewer rows, distinct labels are no sign of an identifier
_IDENTIFIER_FRACTION = 0.9


def infer_column_type(cells: pd.Series) -> ColumnType:
    """Infer the type of the predictor `cells`, which are indexed by row number.

    A column is numeric or holds dates if all cells that are not missing do. Codes with leading
    zeros are categories. If only most of the distinct cells look numeric, `InputError` is raised.
    """
    if cells.dtype.kind in "mM":
        return "date"
    if cells.dtype == "category" or pd.api.types.infer_dtype(cells) == "boolean":
        return "category"
    if has_numeric_type(cells):
        return "number"
    text = as_text(cells)
    values = pd.Index(text.unique())
    values = values[~is_missing(values)]
    if values.empty or values.str.fullmatch(ZERO_PADDED_PATTERN).any():
        return "category"
    if values.str.fullmatch(QUANTITY_PATTERN).all():
        return "number"
    if values.str.fullmatch(DATE_LIKE_PATTERN).all() and any(
        dates.notna().all() for dates in parse_dates(values).values()
    ):
        return "date"
    if _has_one_unit(values):
        return "number"
    pattern = f"{NUMERIC_CELL_PATTERN}|{ANY_NUMBER_PATTERN}{_UNIT_PATTERN}|{_FULL_DATE_PATTERN}"
    looks_numeric = values.str.fullmatch(pattern) & ~values.str.fullmatch(_ORDINAL_PATTERN)
    is_bands = values.str.fullmatch(_BAND_PATTERN).all()
    if 2 * looks_numeric.sum() >= len(values) and not is_bands:
        others = values[~values.str.fullmatch(QUANTITY_PATTERN)]
        example = others[others.str.fullmatch(pattern).argmin()]
        reason = (
            "is not a plain number or date, but most values of the column look like one; "
            f"{_describe_override(cells.name)}"
        )
        reject_cells(cells.to_frame(), (text == example).to_numpy(), reason)
    return "category"


def reject_identifiers(labels: pd.Series) -> None:
    """Raise `InputError` if nearly every row has a label of its own, which can show no effect."""
    row_count, label_count = len(labels), labels.nunique()
    if row_count >= _MIN_IDENTIFIER_ROWS and label_count >= _IDENTIFIER_FRACTION * row_count:
        raise InputError(
            f"column {labels.name!r} has {label_count:,} labels for {row_count:,} groups, "
            f"such as {str(labels.iloc[0])[:60]!r}, so as a category it can show no effect; "
            f"{_describe_override(labels.name)}"
        )


def _describe_override(name: object) -> str:
    return (
        f"state its type with --column-type {quote_argument(f'{name}=category')}, number or date "
        "(in Python, with its dtype)"
    )


def quote_argument(argument: str) -> str:
    """Quote `argument` for a shell, if necessary."""
    if re.fullmatch(r"[\w=.,:/%+-]+", argument):
        return argument
    return "'" + argument.replace("'", "'\\''") + "'"


def _has_one_unit(values: pd.Index) -> bool:
    """Return whether all `values`, apart from a bare zero, are a number and the same unit."""
    values = values[values != "0"]
    if not values.str.fullmatch(ANY_NUMBER_PATTERN + _UNIT_PATTERN).all():
        return False
    units = values.str.replace(f"^{ANY_NUMBER_PATTERN} ?", "", regex=True)
    return bool(units.str.replace(r"^(..+)s$", r"\1", regex=True).nunique() == 1)


def strip_unit(cells: pd.Series) -> pd.Series:
    """Remove the unit from `cells` such as "5 mg", if all that start with a number share it."""
    if has_numeric_type(cells):
        return cells
    text = as_text(cells)
    values = pd.Index(text.unique())
    values = values[values.str.match(ANY_NUMBER_PATTERN)]
    if values.str.fullmatch(QUANTITY_PATTERN).all() or not _has_one_unit(values):
        return cells
    return text.str.replace(f"^({ANY_NUMBER_PATTERN}){_UNIT_PATTERN}$", r"\1", regex=True)


def convert_dates(cells: pd.Series, date_format: str | None = None) -> pd.Series:
    """Convert `cells` to dates, with one format for all of them: `date_format`, if it is given."""
    dates = cells
    if cells.dtype.kind not in "mM":
        codes, values = as_text(cells).factorize()
        parsed = parse_dates(values, date_format)
        if len(parsed) > 1:
            first, second, *_ = parsed.values()
            index = int(((first != second) & first.notna()).argmax())
            flags = " or ".join(quote_argument(f"{cells.name}=date:{name}") for name in parsed)
            reason = (
                f"could be {first[index].date()} or {second[index].date()}; "
                f"name the format with --column-type {flags}"
            )
            reject_cells(cells.to_frame(), codes == index, reason)
        unique_dates = next(iter(parsed.values()), pd.DatetimeIndex([pd.NaT] * len(values)))
        if "%y" in "".join(parsed) and unique_dates.year.max() - unique_dates.year.min() > 50:
            reason = "has a year of two digits, whose century is unclear; write it with four"
            reject_cells(cells.to_frame(), codes == unique_dates.argmax(), reason)
        reason = (
            "is not a date in the format of the column; name the format, as in --column-type "
            f"{quote_argument(f'{cells.name}=date:%d/%m/%Y')}"
        )
        is_invalid = unique_dates.isna() & ~is_missing(values)
        reject_cells(cells.to_frame(), is_invalid[codes], reason, skippable=True)
        dates = pd.Series(unique_dates[codes], cells.index, name=cells.name)
    reject_cells(cells.to_frame(), dates.isna().to_numpy(), "is a missing value", skippable=True)
    return dates


def convert_predictor(cells: pd.Series) -> pd.Series:
    """Convert a column of a DataFrame to its inferred type, as the commands do for a file.

    A column with the dtype "category" is always a category.

    Examples
    --------
    >>> convert_predictor(pd.Series(["$1,200", "$5.50"], name="price")).tolist()
    [1200.0, 5.5]
    >>> convert_predictor(pd.Series(["31/01/2024"], name="day")).dt.month.tolist()
    [1]
    """
    column_type = infer_column_type(cells)
    if column_type == "date":
        return convert_dates(cells)
    if column_type == "category":
        if cells.dtype != "category":
            reject_identifiers(cells)
        return cells
    if has_numeric_type(cells):
        return cells.astype(float)
    values = parse_numbers(strip_unit(cells).to_frame())[0]
    reject_non_numbers(cells.to_frame(), values, allow_missing=False)
    if pd.api.types.infer_dtype(cells) == "string" and np.all(cells.str.isdigit()):
        warnings.warn(
            f"column {cells.name!r} holds digits as text, and is read as numbers; if they are "
            "codes, convert it with astype('category')",
            stacklevel=2,
        )
    return pd.Series(values[:, 0], cells.index, name=cells.name)
