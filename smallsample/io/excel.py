"""Parsing of Excel and OpenDocument workbooks."""

import io
import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetVisibleEnum,
)

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.io.header import RawTable, build_raw_table, strip_cells
from smallsample.utils.arrays import Bools

type _CellRange = tuple[tuple[int, int], tuple[int, int]]  # (top, left), (bottom, right)
type _LoadedSheet = tuple[CalamineSheet, list[_CellRange]]  # with its merged ranges


def parse_workbook(data: bytes, sheet_name: str | None) -> RawTable:
    """Parse the sheet `sheet_name` of the workbook in `data`, or else the first visible table."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        candidates = _load_candidate_sheets(workbook, sheet_name)
        sheet, merged_ranges = candidates[0]
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except CalamineError as error:
        raise InputError(f"damaged, or not a workbook ({error})") from None
    is_merged = _fill_merged_cells(rows, merged_ranges)
    text_grid = pd.DataFrame([[_format_cell(cell) for cell in row] for row in rows], dtype=object)
    number_grid = pd.DataFrame([[_get_number(cell) for cell in row] for row in rows], dtype=float)

    table = build_raw_table(strip_cells(text_grid))
    assert table.header is not None
    row_numbers = table.frame.index
    numeric_cells, merged_cells = (
        grid.loc[row_numbers - 1, table.header.index].set_axis(row_numbers)
        for grid in (number_grid, pd.DataFrame(is_merged))
    )
    notes = table.notes
    if len(candidates) > 1:
        notes = [
            f"read the sheet {sheet.name!r} of {len(candidates)}; --sheet picks another",
            *notes,
        ]
    return replace(table, notes=notes, numeric_cells=numeric_cells, merged_cells=merged_cells)


def _load_candidate_sheets(
    workbook: CalamineWorkbook, sheet_name: str | None
) -> list[_LoadedSheet]:
    """Load `sheet_name`, or else all non-empty visible sheets in order of preference."""
    if sheet_name is not None and sheet_name not in workbook.sheet_names:
        raise build_unknown_name_error("sheet", sheet_name, workbook.sheet_names)
    visible_names = [
        metadata.name
        for metadata in workbook.sheets_metadata
        if metadata.visible == SheetVisibleEnum.Visible
    ]
    names = [sheet_name] if sheet_name else visible_names
    sheets = [loaded for name in names if (loaded := _load_sheet(workbook, name))[0].height]
    if not sheets:
        has_hidden_sheets = not sheet_name and len(visible_names) < len(workbook.sheet_names)
        remedy = "; --sheet reads a hidden sheet" if has_hidden_sheets else ""
        raise InputError(f"the file is empty{remedy}")
    # A sheet with a single row or column is probably a cover sheet, so it sorts last.
    return sorted(sheets, key=lambda loaded: min(loaded[0].height, loaded[0].width) < 2)


def _load_sheet(workbook: CalamineWorkbook, name: str) -> _LoadedSheet:
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument
        return workbook.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges


def _fill_merged_cells(rows: list[list[Any]], merged_ranges: list[_CellRange]) -> Bools:
    """Copy each merged range's value down its first column, in place; return the filled mask."""
    is_merged = np.zeros((len(rows), len(rows[0])), bool)
    for (top, left), (bottom, _) in merged_ranges:
        if left < is_merged.shape[1]:
            is_merged[top + 1 : bottom + 1, left] = True
    for row, column in np.argwhere(is_merged):
        rows[row][column] = rows[row - 1][column]
    return is_merged


def _format_cell(cell: object) -> str:
    """Return `cell` as text. Workbooks store integers as floats, so drop a trailing ".0"."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return f"{cell:.0f}"
    return cell.value if isinstance(cell, CellError) else unicodedata.normalize("NFC", str(cell))


def _get_number(cell: object) -> float:
    """Return `cell` if it is stored as a number, and NaN otherwise."""
    return cell if isinstance(cell, int | float) and not isinstance(cell, bool) else np.nan
