"""Formatting numbers for tables and sentences."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

lazy import pandas as pd

type ColumnFormat = str | Callable[[float], str]

_DIGITS = 4
_MAX_EXTRA_DIGITS = 16  # enough to distinguish any two floats
_INTERVAL_COLUMNS = (
    ("estimate", "lower", "upper"),
    ("difference", "difference_lower", "difference_upper"),
    ("lift", "lift_lower", "lift_upper"),
    ("ratio", "ratio_lower", "ratio_upper"),
    ("unseen_mass", "lower", "upper"),
    ("check_predicted", "check_lower", "check_upper"),
)
_RAW_RATE_COLUMN = "rate"
_PROBABILITY_COLUMNS = ("p_above", "p_better", "p_best")


def _format_fixed(value: Any, extra_digits: int = 0) -> str:
    """Format with 4 decimals, or 3 significant digits if tiny or huge, plus `extra_digits`."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str | int):
        return str(value)
    if not isinstance(value, float):
        return "" if value is None or value is pd.NA else str(value)
    if math.isnan(value):
        return ""
    if value == 0 or 0.001 <= abs(value) < 1e9:
        return f"{value:.{_DIGITS + extra_digits}f}"
    return f"{value:.{2 + extra_digits}e}"


def format_cell(value: Any, extra_digits: int = 0) -> str:
    """Format a cell. A value that would round up to 1 keeps two digits of its distance from 1.

    >>> format_cell(0.25), format_cell(1.6e-6), format_cell(1 - 1.6e-6)
    ('0.2500', '1.60e-06', '0.9999984')
    """
    if isinstance(value, float) and value < 1 and round(value, _DIGITS) == 1:
        decimals = 1 - Decimal(f"{1 - value:.1e}").adjusted()
        extra_digits = max(extra_digits, decimals - _DIGITS)
    return _format_fixed(value, extra_digits)


def format_compact(value: float, extra_digits: int = 0) -> str:
    """Format with 4 significant digits and no trailing zeros, never rounding up to 1.

    >>> format_compact(0.1), format_compact(3 / 43), format_compact(0.999999)
    ('0.1', '0.06977', '0.999999')
    """
    text = f"{value:.{_DIGITS + extra_digits}g}"
    return format_cell(value, extra_digits).rstrip("0") if value < 1 and text == "1" else text


def _count_distinguishing_digits(
    values: Sequence[float], formatter: Callable[[float, int], str]
) -> int:
    """Return the fewest extra digits with which distinct `values` are formatted differently."""
    distinct = {value for value in values if math.isfinite(value)}
    for extra_digits in range(_MAX_EXTRA_DIGITS):
        if len({float(formatter(value, extra_digits)) for value in distinct}) == len(distinct):
            return extra_digits
    return _MAX_EXTRA_DIGITS


def format_distinct(
    values: Sequence[float], formatter: Callable[[float, int], str] = format_cell
) -> list[str]:
    """Format `values` with enough digits to distinguish those that differ.

    >>> format_distinct([0.3, 0.2999991, 0.3000009])
    ['0.300000', '0.299999', '0.300001']
    """
    extra_digits = _count_distinguishing_digits(values, formatter)
    return [formatter(value, extra_digits) for value in values]


def format_level(level: float) -> str:
    """Format a confidence level as a percentage, without rounding.

    >>> format_level(0.95), format_level(0.9999999)
    ('95%', '99.99999%')
    """
    return f"{Decimal(str(level)).scaleb(2):f}%"


def format_probability(value: float, decimals: int = _DIGITS, as_percent: bool = False) -> str:
    """Format a computed probability, as a bound if it is close to 0 or 1.

    A tail probability of exactly 0 or 1 is an effect of rounding, so it is also a bound.

    >>> format_probability(0.5), format_probability(1.0)
    ('0.5000', '>0.9999')
    >>> format_probability(1e-9, 1, as_percent=True)
    '<0.1%'
    """
    format_spec = f".{decimals}{'%' if as_percent else 'f'}"
    step = 10.0**-decimals / (100 if as_percent else 1)
    if value < step:
        return f"<{step:{format_spec}}"
    if value > 1 - step:
        return f">{1 - step:{format_spec}}"
    return "" if math.isnan(value) else format(value, format_spec)


def format_pvalue(value: float) -> str:
    """Format a p-value with 3 significant digits, never rounding up to 1.

    >>> format_pvalue(0.04321), format_pvalue(0.9997), format_pvalue(1 - 1e-9), format_pvalue(1.0)
    ('0.0432', '0.9997', '>0.9999', '1')
    """
    text = f"{value:.3g}"
    if text != "1" or value == 1:
        return text
    return format_compact(value) if value < 0.9999 else format_probability(value)


def format_table(table: pd.DataFrame, **formats: ColumnFormat) -> pd.DataFrame:
    """Format each cell with fixed digits. A keyword sets a column's format, such as `p='g'`."""
    columns = [_format_column(column, formats.get(str(name))) for name, column in table.items()]
    return _build_text_table(columns, table)


def _format_column(column: pd.Series, format_spec: ColumnFormat | None) -> list[str]:
    if format_spec is None:
        return list(map(_format_fixed, column.tolist()))
    formatter = format_spec if callable(format_spec) else f"{{:{format_spec}}}".format
    is_present = column.notna().tolist()
    return [
        formatter(value) if has_value else ""
        for value, has_value in zip(column, is_present, strict=True)
    ]


def format_result_table(table: pd.DataFrame) -> pd.DataFrame:
    """Format a command's rows, each with enough digits to distinguish its estimate and bounds."""
    float_columns = set(table.select_dtypes("floating").columns)
    extra_digits_by_column: dict[object, list[int]] = {}
    for names in filter(float_columns.issuperset, _INTERVAL_COLUMNS):
        rows = table[list(names)].to_numpy(float).tolist()
        digit_counts = [_count_distinguishing_digits(row, format_cell) for row in rows]
        extra_digits_by_column |= dict.fromkeys(names, digit_counts)
    no_extra_digits = [0] * len(table)
    extra_digits_by_column[_RAW_RATE_COLUMN] = extra_digits_by_column.get(
        "estimate", no_extra_digits
    )
    columns = [
        list(map(format_probability, column.to_numpy(float).tolist()))
        if name in _PROBABILITY_COLUMNS and name in float_columns
        else list(
            map(
                format_cell,
                column.tolist(),
                extra_digits_by_column.get(name, no_extra_digits),
                strict=True,
            )
        )
        for name, column in table.items()
    ]
    return _build_text_table(columns, table)


def _build_text_table(columns: list[list[str]], table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        zip(*columns, strict=True), columns=[str(name) for name in table.columns], dtype=object
    )
