"""Serialization of results as CSV and JSON."""

from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

import pydantic_core
lazy import pandas as pd
lazy import pyarrow as pa
lazy from pyarrow import csv as arrow_csv

from smallsample.io.text import NUMBER_PATTERN
from smallsample.utils.labels import as_text

_FORMULA_PREFIX_PATTERN = r"[=+\-@\t\r]"
_JSON_BATCH_ROWS = 2**15


def write_csv(frame: pd.DataFrame, file: BinaryIO) -> None:
    """Write `frame` to `file` as UTF-8 CSV, escaping text that a spreadsheet would evaluate.

    Text cells are quoted only if at least one of them requires it, and so is the header.
    """
    is_numeric_dtype = pd.api.types.is_numeric_dtype
    columns = [
        column if is_numeric_dtype(column) else _escape_formulas(column)
        for _, column in frame.items()
    ]
    header = _escape_formulas(pd.Series(frame.columns))
    options = arrow_csv.WriteOptions(
        quoting_style=_choose_quoting(column for column in columns if not is_numeric_dtype(column)),
        quoting_header=_choose_quoting([header]),
    )
    table = pa.Table.from_arrays([pa.array(column) for column in columns], names=list(header))
    arrow_csv.write_csv(table, file, options)


def _escape_formulas(cells: pd.Series) -> pd.Series:
    """Return `cells` as text, with an apostrophe before any that starts like a formula."""
    text = as_text(cells)
    if (has_prefix := text.str.match(_FORMULA_PREFIX_PATTERN)).any():
        text = text.mask(has_prefix & ~text.str.fullmatch(NUMBER_PATTERN), "'" + text)
    return text.where(cells.notna(), None) if cells.hasnans else text


def _choose_quoting(text_columns: Iterable[pd.Series]) -> str:
    """Return Arrow's quoting style for `text_columns`."""
    needs_quotes = any(column.str.contains('[,"\r\n]').any() for column in text_columns)
    return "needed" if needs_quotes else "none"


def to_json(value: Any, indent: int | None = 2) -> str:
    """Serialize `value` as strict JSON. NumPy values are converted; NaN and infinity are null."""
    return pydantic_core.to_json(
        value, indent=indent, inf_nan_mode="null", fallback=_convert_to_builtin
    ).decode()


def _convert_to_builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return None if str(value) == "<NA>" else str(value)  # pd.NA, without importing pandas


def write_json(metadata: Mapping[str, Any], key: str, frame: pd.DataFrame, file: BinaryIO) -> None:
    """Write the object `metadata` to `file`, with the rows of `frame` as a list under `key`.

    Rows are serialized in batches to limit memory use.
    """
    file.write(to_json({**metadata, key: []}).removesuffix("]\n}").encode())
    names = [str(name) for name in frame.columns]
    for start in range(0, len(frame), _JSON_BATCH_ROWS):
        batch = frame.iloc[start : start + _JSON_BATCH_ROWS]
        columns = [_convert_to_list(column) for _, column in batch.items()]
        rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        file.write(f"{',' if start else ''}\n{to_json(rows, indent=None)[1:-1]}".encode())
    file.write(b"\n]}\n")


def _convert_to_list(column: pd.Series) -> list[Any]:
    """Return the values of `column`, with None for every type of missing value."""
    if column.hasnans:
        column = column.astype(object).where(column.notna(), None)
    values: list[Any] = column.tolist()
    return values
