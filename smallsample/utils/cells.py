"""Parsing of text cells as numbers and dates, and errors that name an invalid cell."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from smallsample.errors import InputError
from smallsample.utils.arrays import Bools, Floats, Ints
from smallsample.utils.labels import as_text

MISSING_VALUES = ["", "na", "n/a", "nan", "#n/a", "null", "none", "-", "?"]
FORMULA_ERROR_PATTERN = r"#(?:REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|CALC!)"

_UNICODE_MINUS = "\u2212"
_THOUSANDS_SEPARATORS = " '\xa0\u202f\u2019"  # valid with either decimal mark
_SPACE = "[ \xa0\u202f]?"
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\.?|zł|Kč)"
_AMBIGUITY_SAMPLE_CELLS = 1000
_MAX_NARROW_COLUMNS = 64


def _build_number_pattern(decimal: str) -> str:
    """Return the regular expression for a number whose decimal mark is `decimal`."""
    mark, thousands = ("\\.", ",") if decimal == "." else (",", ".")
    plain = rf"(?:[0-9]+(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][+-]?[0-9]+)?"
    digit_group = rf"[{thousands}{_THOUSANDS_SEPARATORS}][0-9]{{3}}"
    grouped = rf"[1-9][0-9]{{0,2}}(?:{digit_group})+(?:{mark}[0-9]*)?"
    return rf"[+{_UNICODE_MINUS}-]?(?:{plain}|{grouped})(?:{_SPACE}%)?"


ANY_NUMBER_PATTERN = f"(?:{_build_number_pattern('.')}|{_build_number_pattern(',')})"
_MONEY_PATTERN = (
    rf"\(?[{_UNICODE_MINUS}-]?{_CURRENCY} *\(?{_SPACE}{ANY_NUMBER_PATTERN}\)?"
    rf"|{ANY_NUMBER_PATTERN}{_SPACE}{_CURRENCY}"
)
QUANTITY_PATTERN = f"(?:{ANY_NUMBER_PATTERN}|{_MONEY_PATTERN})"
# A number as printed in a paper: with stars, daggers, bold type, an uncertainty or a footnote.
_ANNOTATED_PATTERN = (
    rf"(?:\*+|\\textbf\{{|~)?{ANY_NUMBER_PATTERN} ?(?:[*†‡}}]+|(?:[(\[±]|\+/?-).*\d.*)?"
)
_CENSORED_PATTERN = rf"[<>≤≥]=? ?{ANY_NUMBER_PATTERN}"
NUMERIC_CELL_PATTERN = "|".join(
    [_ANNOTATED_PATTERN, _CENSORED_PATTERN, _MONEY_PATTERN, FORMULA_ERROR_PATTERN]
)

_DATE_FORMATS = [
    *(
        mark.join([*day_and_month, year])
        for day_and_month in (("%d", "%m"), ("%m", "%d"))
        for mark in "/-"
        for year in ("%Y", "%y")
    ),
    *["%d.%m.%Y", "%d.%m.%y", "%m/%Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b-%Y", "%G-W%V-%u"],
    *(
        layout.replace("%b", month)
        for layout in ("%d %b %Y", "%b %d, %Y", "%b %d %Y", "%b %Y", "%Y %b")
        for month in ("%b", "%B")
    ),
]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]


class InvalidCellsError(InputError):
    """An error about cells whose rows can be skipped without changing the meaning of the others.

    Attributes
    ----------
    rows : ndarray of shape (n_rows,)
        Mask of the rows that hold such a cell.
    reason : str
        What is wrong with the cells, such as "'cases' is negative".
    """

    rows: Bools
    reason: str


def reject_cells(
    cells: pd.DataFrame,
    invalid: np.ndarray,
    reason: str,
    *,
    skippable: bool = False,
    frequencies: Ints | None = None,
) -> None:
    """Raise `InputError` for the first of `cells` that is true in the mask `invalid`, if any.

    `invalid` has the shape of `cells`, or (n_rows,) for its first column. `reason` is the predicate
    of the message, such as "is negative", and may end in a semicolon and a remedy. If `skippable`,
    the error is an `InvalidCellsError`. `frequencies` counts the input rows behind each row.
    """
    if not invalid.any():
        return
    invalid = invalid.reshape(len(cells), -1)
    row, column = map(int, np.argwhere(invalid)[0])
    cell = as_text(cells.iloc[[row], column]).iloc[0]
    cell_count = int(invalid.sum() if frequencies is None else (frequencies @ invalid).sum())
    message = (
        f"row {cells.index[row]}, column {cells.columns[column]!r}: "
        f"{repr(cell[:60]) if cell else 'the empty cell'} {reason}"
        f"{f' ({cell_count:,} such cells in all)' if cell_count > 1 else ''}"
    )
    if not skippable:
        raise InputError(message)
    error = InvalidCellsError(message)
    names = " or ".join(map(repr, cells.columns[np.flatnonzero(invalid.any(axis=0))[:3]]))
    error.rows, error.reason = invalid.any(axis=1), f"{names} {reason.partition(';')[0]}"
    raise error


def is_wide(shape: tuple[int, ...]) -> bool:
    """Return whether a table of this `shape` is faster as one array of objects than by column."""
    return shape[1] > max(shape[0], _MAX_NARROW_COLUMNS)


def flatten_cells(cells: pd.DataFrame) -> pd.Series:
    """Return `cells` as one column of text, in column-major order."""
    if is_wide(cells.shape) and all(dtype.kind == "O" for dtype in set(cells.dtypes)):
        return as_text(pd.Series(cells.to_numpy(object).ravel("F"), dtype=object))
    columns = [column if column.dtype == "str" else as_text(column) for _, column in cells.items()]
    text = pd.concat(columns, ignore_index=True)
    return text.fillna("") if text.hasnans else text


def reshape_cells(flat: object, cells: pd.DataFrame) -> np.ndarray:
    """Give `flat`, which has a value for each of `flatten_cells(cells)`, the shape of `cells`."""
    return np.asarray(flat).reshape(cells.shape[::-1]).T


def is_missing(text: pd.Series | pd.Index) -> Bools:
    """Return the mask of the cells in `text` that are empty or a marker such as "N/A"."""
    return np.asarray(text.str.lower().isin(MISSING_VALUES), bool)


def has_numeric_type(column: pd.Series) -> bool:
    """Return whether `column` stores numbers or booleans, and so needs no parsing."""
    return pd.api.types.infer_dtype(column) in ("integer", "floating", "decimal", "boolean")


# Numbers


def parse_numbers(
    cells: pd.DataFrame, decimal: str | None = None, usual_mark: str = ".", integer: bool = False
) -> tuple[Floats, str]:
    """Parse columns of text with one decimal mark, and at most one currency, for all of them.

    A cell such as "1.234" is valid with either mark. If `decimal` is None, the other cells decide.
    Failing that, `usual_mark` is used if the result is plausible for `integer`. Otherwise the input
    is ambiguous and `InputError` is raised.

    Parameters
    ----------
    cells : DataFrame of shape (n_rows, n_columns)
        Text cells, indexed by row number.
    decimal : {".", ","}, optional
        Decimal mark. By default it is inferred.
    usual_mark : {".", ","}, default="."
        The decimal mark that is usual in the source.
    integer : bool, default=False
        Whether the values are expected to be integers.

    Returns
    -------
    values : ndarray of shape (n_rows, n_columns)
        The values, with NaN for cells that are missing or not numbers.
    mark : {".", ","}
        The decimal mark.
    """
    text = flatten_cells(cells)
    if decimal != "," and (values := _parse_float_literals(text)) is not None:
        with_points = _find_cells_with_points(text)
        if decimal or with_points.empty:
            return reshape_cells(values, cells), decimal or usual_mark
        if not with_points.str.fullmatch(_build_number_pattern(",")).all():
            return reshape_cells(values, cells), "."

    text, is_money = _strip_currency(cells, text)
    parsed = {mark: _parse_with_decimal_mark(text, mark) for mark in (decimal or ".,")}
    is_number = np.asarray(text.str.fullmatch(ANY_NUMBER_PATTERN), bool)
    failures = {mark: np.isnan(values) & is_number for mark, values in parsed.items()}
    marks = [mark for mark in parsed if not failures[mark].any()]
    if not marks:
        reason = "has a different decimal mark from the other numbers; use --decimal, or one mark"
        reject_cells(cells, reshape_cells(min(failures.values(), key=np.sum), cells), reason)
    is_ambiguous = is_number & (parsed[marks[0]] != parsed[marks[-1]])
    mark = usual_mark if len(marks) > 1 else marks[0]
    # Plausible are a decimal mark among real numbers, and a thousands separator among integers
    # or prices.
    index = int(is_ambiguous.argmax()) if is_ambiguous.any() else None
    if index is not None and (mark in text.iloc[index]) == (integer or is_money):
        alternatives = " or ".join(f"{values[index]:g}" for values in parsed.values())
        reason = f"could be {alternatives}; name the decimal mark with --decimal . or --decimal ,"
        reject_cells(cells, reshape_cells(np.arange(len(text)) == index, cells), reason)
    return reshape_cells(parsed[mark], cells), mark


def _parse_float_literals(text: pd.Series) -> Floats | None:
    """Parse `text` on the fast path; return None unless all cells are finite float literals."""
    try:
        values: Floats = pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return values if np.isfinite(values).all() else None


def _find_cells_with_points(text: pd.Series) -> pd.Series:
    """Return the cells that contain a point: only leading ones, if those settle the mark."""
    head = text.head(_AMBIGUITY_SAMPLE_CELLS)
    head = head[head.str.contains(".", regex=False)]
    if not head.str.fullmatch(_build_number_pattern(",")).all():
        return head
    return text[text.str.contains(".", regex=False)]


def _strip_currency(cells: pd.DataFrame, text: pd.Series) -> tuple[pd.Series, bool]:
    """Remove the currency from the flattened `text`, and return whether there was one."""
    is_money = text.str.fullmatch(_MONEY_PATTERN)
    if not is_money.any():
        return text, False
    amounts = text[is_money]
    currency = re.findall(_CURRENCY, amounts.iloc[0])[0]
    is_foreign = is_money & ~text.str.contains(rf"(?:^|[^A-Z]){re.escape(currency)}")
    reason = f"is not in {currency}, and other cells are; convert all to one currency"
    reject_cells(cells, reshape_cells(is_foreign, cells), reason)
    amounts = amounts.str.replace(f"{_SPACE}{_CURRENCY} *{_SPACE}", "", regex=True)
    amounts = amounts.str.replace(r"^\((.*)\)$", r"-\1", regex=True)  # as in accounting
    return text.mask(is_money, amounts), True


def _parse_with_decimal_mark(text: pd.Series, decimal: str) -> Floats:
    """Parse `text`, with NaN for any cell that is not a number with the decimal mark `decimal`."""
    ignored = f"[%{_THOUSANDS_SEPARATORS}{',' if decimal == '.' else '.'}]"
    literals = (
        text.where(text.str.fullmatch(_build_number_pattern(decimal)))
        .str.replace(ignored, "", regex=True)
        .str.replace(",", ".", regex=False)
        .str.replace(_UNICODE_MINUS, "-", regex=False)
    )
    values: Floats = pa.array(literals).cast(pa.float64()).to_numpy(zero_copy_only=False)
    divisors: Floats = np.where(text.str.endswith("%"), 100.0, 1.0)
    return values / divisors


def reject_non_numbers(
    cells: pd.DataFrame, values: Floats, allow_missing: bool, frequencies: Ints | None = None
) -> None:
    """Raise `InvalidCellsError` for `cells` whose parsed `values` are not finite numbers."""
    if np.isfinite(values).all():
        return
    is_empty = reshape_cells(is_missing(flatten_cells(cells)), cells)
    is_text, remedy = np.isnan(values) & ~is_empty, ""
    if is_text.any():
        row, column = map(int, np.argwhere(is_text)[0])
        remedy = _describe_remedy(str(cells.iat[row, column]), is_text[0].all())
    for invalid, reason in (
        (is_text, f"is not a number{remedy}"),
        (np.isinf(values), "is not a finite number"),
        (np.isnan(values) & (not allow_missing), "is a missing value"),
    ):
        reject_cells(cells, invalid, reason, skippable=True, frequencies=frequencies)


def _describe_remedy(cell: str, is_first_row: bool) -> str:
    """Return the end of the error message for the unparsable `cell`, or ""."""
    if re.fullmatch(FORMULA_ERROR_PATTERN, cell):
        return "; fix the formula that gave this error"
    if re.fullmatch(_CENSORED_PATTERN, cell):
        return "; it is only a bound, as for a suppressed value"
    if re.fullmatch(_ANNOTATED_PATTERN, cell):
        return "; leave only the number in the cell, with no annotation or uncertainty"
    is_heading = is_first_row and not re.search(r"\d|^inf$", cell)
    return "; if this row holds units or more headings, remove it" if is_heading else ""


# Dates


def parse_dates(text: pd.Index, date_format: str | None = None) -> dict[str, pd.DatetimeIndex]:
    """Parse the distinct cells `text` with `date_format`, or else with the formats that fit best.

    Returns the dates in UTC by format, with NaT for the other cells. Several formats mean that the
    order of day and month is ambiguous, and none that no cell is a date.
    """
    if not date_format:  # a quarter or a week starts on its first day
        text = text.str.replace(r"^Q([1-4])[ -]?(\d{4})$", r"\2Q\1", regex=True)
        for quarter, month in enumerate(("01", "04", "07", "10"), 1):
            text = text.str.replace(rf"^(\d{{4}})[ -]?Q{quarter}$", rf"\1-{month}", regex=True)
        text = text.str.replace(r"^(\d{4})-?W(\d\d)$", r"\1-W\2-1", regex=True)
    times = _TIME_FORMATS if text.str.contains(":", regex=False).any() else [""]
    formats = ["ISO8601", *(date + time for date in _DATE_FORMATS for time in times)]

    def convert_cells(cells: pd.Index, name: str) -> pd.DatetimeIndex:
        return pd.to_datetime(cells, format=name, errors="coerce", utc=True).tz_localize(None)

    text = text.where(text.str.contains(r"\d"), "")  # pandas would parse "now" and "today"
    sample = text[text != ""][:20]
    parsed = {
        name: convert_cells(text, name)
        for name in ([date_format] if date_format else formats)
        if convert_cells(sample, name).notna().any()
    }
    date_count = max((dates.notna().sum() for dates in parsed.values()), default=0)
    best: dict[str, pd.DatetimeIndex] = {}
    for name, dates in parsed.items():
        if dates.notna().sum() == date_count and not any(map(dates.equals, best.values())):
            best[name] = dates
    return best


def strip_trailing_zeros(text: pd.Index) -> pd.Index:
    """Give one spelling to cells that differ in trailing zeros: "5.0", "2,50" or a time 00:00.

    Three decimals are kept, because "1.000" may be a thousand.

    Examples
    --------
    >>> strip_trailing_zeros(pd.Index(["5.0", "2,50", "1.000", "2024-01-08 00:00"])).tolist()
    ['5', '2.5', '1.000', '2024-01-08']
    """
    is_decimal = text.str.fullmatch(r"-?(?:0|[1-9]\d*)[.,](?:\d\d?|\d{4,})", na=False)
    if is_decimal.any():
        stripped = text.str.replace(",", ".", regex=False).str.rstrip("0").str.rstrip(".")
        text = text.where(~is_decimal, stripped)
    if text.str.endswith(":00", na=False).any():
        text = text.str.replace(r"^(\d{4}-\d\d-\d\d)[ T]00:00(?::00)?$", r"\1", regex=True)
    return text
