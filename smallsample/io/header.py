"""Detection of the header row, and of its repetitions, in a grid of text cells.

A grid is a DataFrame of every stripped cell in a text file or sheet, with rows and columns numbered
from 0. A header is a Series of column names indexed by grid column; its `name` is its row number.
Row numbers start at 1, as in an editor.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from smallsample.errors import InputError, format_list
from smallsample.io.text import BYTE_ORDER_MARK, NUMBER_PATTERN
from smallsample.utils.cells import flatten_cells, is_wide, reshape_cells
from smallsample.utils.labels import as_text

NUMBER_LIKE = re.compile(rf"{NUMBER_PATTERN}|[+-]?[0-9][0-9.,' \xa0\u202f]*(?:[eE][+-]?[0-9]+)?%?")
HEAD_ROWS = 60  # leading rows that are searched for the dialect and the header
_MAX_PREAMBLE_ROWS = 11  # after the first full-width row


@dataclass(frozen=True)
class RawTable:
    """The output of a format's parser, whose column names are not yet validated.

    `frame` has the header as its column names and row numbers as its index. `header` is None for
    Parquet. The other fields are those of `table.Table`.
    """

    frame: pd.DataFrame
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    numeric_cells: pd.DataFrame | None = None
    merged_cells: pd.DataFrame | None = None
    header: pd.Series | None = None


def build_raw_table(grid: pd.DataFrame, separator: str | None = None) -> RawTable:
    """Extract the table from `grid`.

    Drops empty rows and columns, the preamble above the header, and repetitions of the header,
    which occur in concatenated files and paginated reports.
    """
    header, body = _split_header(grid)
    repeated_rows = _find_repeated_headers(body, header)
    if repeated_rows:
        body = body.drop(repeated_rows)
    notes = describe_repeated_headers(repeated_rows)
    return RawTable(body.set_axis(list(header), axis=1), separator, notes, header=header)


def extract_body_rows(grid: pd.DataFrame, header: pd.Series) -> tuple[pd.DataFrame, list[int]]:
    """Return the data rows of a file's later `grid`, and the row numbers that repeat `header`."""
    grid = grid.set_axis(grid.index + 1)
    is_filled = grid != ""
    has_extra_cells = is_filled.loc[:, header.index[-1] + 1 :].any(axis=1)
    if has_extra_cells.any():
        raise _make_extra_cells_error(has_extra_cells.idxmax(), header)
    body = grid[is_filled.any(axis=1)].reindex(columns=header.index, fill_value="")
    repeated_rows = _find_repeated_headers(body, header)
    return body.drop(repeated_rows), repeated_rows


def describe_repeated_headers(row_numbers: list[int]) -> list[str]:
    """Return the notes, one or none, that report dropping the headers in `row_numbers`."""
    return [f"left out, as the header again: row {format_list(row_numbers)}"] if row_numbers else []


def _split_header(grid: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
    """Return the header and the rows below it, without empty rows and columns."""
    is_filled = (grid != "").to_numpy()
    is_filled_row = is_filled.any(axis=1)
    if not is_filled_row.any():
        raise InputError("the file is empty")
    grid = grid.set_axis(grid.index + 1).loc[:, is_filled.any(axis=0)]
    if not is_filled_row.all():
        grid = grid[is_filled_row]
    header_index = _find_header_index(grid.head(HEAD_ROWS))
    is_used_column = is_filled[grid.index[header_index] - 1 :].any(axis=0)[grid.columns]
    header = grid.iloc[header_index][is_used_column]
    body = grid.iloc[header_index + 1 :].loc[:, is_used_column]
    if (header != "").any() and header.iloc[-1] == "":
        raise _make_extra_cells_error((body.iloc[:, -1] != "").idxmax(), header)
    return header, body


def _find_header_index(head: pd.DataFrame) -> int:
    """Return the position in `head` of the first full-width row that is not part of a preamble."""
    rows = head.to_numpy().tolist()
    widths = [max(index for index, cell in enumerate(row) if cell) + 1 for row in rows]
    width_counts = Counter(widths)
    # One-cell rows are titles, unless the table has only one column.
    table_width = max(
        width_counts,
        key=lambda width: (width_counts[width] * (width > 1 or len(width_counts) == 1), width),
    )
    first = next(index for index, width in enumerate(widths) if width >= table_width)
    is_numeric = [[bool(NUMBER_LIKE.fullmatch(cell)) for cell in row] for row in rows]
    for index in range(first + 1, min(len(rows) - 1, first + 1 + _MAX_PREAMBLE_ROWS)):
        above, current, below = is_numeric[index - 1 : index + 2]
        if any(current) or not any(below) or not all(rows[index][1 : widths[index + 1]]):
            continue
        # This row names numeric columns. It is the header if the first candidate was incomplete,
        # or if an empty row separates it from rows that do not belong to these columns.
        is_more_complete = widths[index] > widths[first] or not all(rows[first][1 : widths[first]])
        follows_empty_row = head.index[index] > head.index[index - 1] + 1
        continues_columns = any(map(all, zip(above, below, strict=True)))
        if is_more_complete or (
            follows_empty_row and (index == first + 1 or not continues_columns)
        ):
            return index
    return first


def _find_repeated_headers(body: pd.DataFrame, header: pd.Series) -> list[int]:
    """Return the numbers of the rows in `body` that equal `header`.

    A header with one name, or with a numeric name, could equal a data row and is never matched.
    """
    names = header[header != ""]
    if len(names) < 2 or any(map(NUMBER_LIKE.fullmatch, names)):
        return []
    candidates = body.iloc[np.flatnonzero(body[names.index[-1]] == names.iloc[-1])][names.index]
    if candidates.empty:
        return []
    matches = candidates.map(lambda cell: cell.removeprefix(BYTE_ORDER_MARK)) == names
    return list(matches.index[matches.all(axis=1)])


def strip_cells(grid: pd.DataFrame) -> pd.DataFrame:
    """Remove the whitespace around the cells of `grid`, and make missing cells empty."""
    if is_wide(grid.shape):
        cells = reshape_cells(flatten_cells(grid).str.strip(), grid)
        return pd.DataFrame(cells, grid.index, grid.columns, dtype=object)
    return pd.DataFrame({name: as_text(column).str.strip() for name, column in grid.items()})


def _make_extra_cells_error(row_number: object, header: pd.Series) -> InputError:
    return InputError(
        f"row {row_number} has more cells than the header in row {header.name} has names"
    )
