"""A command's result as a document to hand on: an HTML page, a workbook or Markdown.

In every format, text from the user's files is displayed verbatim and is never interpreted as
markup, a link or a formula.
"""

import math
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
lazy import xlsxwriter

from smallsample.errors import InputError
from smallsample.io.latex import detect_numeric_columns
from smallsample.io.text import escape_control_characters
lazy from smallsample.plotting.charts import Chart
lazy from smallsample.plotting.saving import save_chart
lazy from smallsample.reporting.html import encode_png, render_template

_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS, _MAX_CELL_CHARACTERS = 2**20, 2**14, 2**15 - 1
_MAX_EXACT_INTEGER = 10**15  # spreadsheets keep 15 significant digits
_MIN_FIXED_VALUE = 0.001  # a smaller number keeps the general format, which shows its digits
_COLUMN_WIDTH_RANGE = (10, 48)  # characters
_WIDTH_SAMPLE_ROWS = 200
_SUMMARY_WIDTH = 110  # characters
_LINE_HEIGHT_POINTS = 15

# Inline markup, an underscore at a word's edge, and what makes a bare address a link.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_MARKDOWN_LIST_MARKER = re.compile(r"^(\d*)([-+=.)])(?=[\s=-]|$)")


@dataclass(frozen=True, kw_only=True)
class Report:
    """The content of a document, in reading order.

    Attributes
    ----------
    title : str
        The heading.
    sentences : sequence of str
        The summary, with the conclusion first.
    charts : sequence of Chart
        The plots.
    tables : sequence of DataFrame
        Tables of formatted cells.
    notes : sequence of str
        Remarks on the input, such as its file names and any rows that were dropped.
    """

    title: str
    sentences: Sequence[str]
    charts: Sequence[Chart]
    tables: Sequence[pd.DataFrame]
    notes: Sequence[str]


def _render_png(chart: Chart) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "chart.png")
        save_chart(chart, [path])
        return path.read_bytes()


def format_html(report: Report) -> str:
    """Format `report` as one HTML page that loads no other file."""
    tables = [
        {
            "columns": list(table.columns),
            "numeric": detect_numeric_columns(table),
            "rows": table.to_numpy().tolist(),
        }
        for table in report.tables
    ]
    images = [encode_png(_render_png(chart)) for chart in report.charts]
    return render_template(
        "result.html", title=report.title, report=report, tables=tables, images=images
    )


def format_markdown(report: Report) -> str:
    """Format `report`, without its charts, as GitHub-flavoured Markdown."""
    blocks = [
        f"# {_escape_markdown(report.title)}",
        *map(_format_markdown_paragraph, report.sentences),
        *map(_format_markdown_table, report.tables),
        *map(_format_markdown_paragraph, report.notes),
    ]
    return "\n\n".join(blocks) + "\n"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_control_characters(text))


def _format_markdown_paragraph(text: str) -> str:
    return _MARKDOWN_LIST_MARKER.sub(r"\1\\\2", _escape_markdown(text.strip()))


def _format_markdown_table(table: pd.DataFrame) -> str:
    alignments = ["--:" if is_numeric else "---" for is_numeric in detect_numeric_columns(table)]
    header, *body = (
        list(map(_escape_markdown, row)) for row in [table.columns, *table.to_numpy().tolist()]
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, alignments, *body])


def write_workbook(report: Report, rows: pd.DataFrame, file: BinaryIO) -> None:
    """Write a workbook: `rows` unrounded on the sheet Results, and `report` on Summary."""
    if len(rows) >= _MAX_SHEET_ROWS or len(rows.columns) > _MAX_SHEET_COLUMNS:
        raise InputError(
            f"a worksheet holds {_MAX_SHEET_ROWS - 1:,} rows of {_MAX_SHEET_COLUMNS:,} columns, "
            f"and the result has {len(rows):,} of {len(rows.columns):,}; write CSV or Parquet"
        )
    buffer = BytesIO()
    with xlsxwriter.Workbook(buffer, {"constant_memory": True}) as workbook:
        _write_results_sheet(workbook, rows)
        _write_summary_sheet(workbook, report)
    file.write(buffer.getvalue())


def _write_results_sheet(workbook: Any, rows: pd.DataFrame) -> None:
    sheet = workbook.add_worksheet("Results")
    header_format = workbook.add_format({"bold": True, "bottom": 1})
    for index, (name, column) in enumerate(rows.items()):
        texts = [] if column.dtype.kind == "f" else column.head(_WIDTH_SAMPLE_ROWS).tolist()
        width = max(len(str(text)) for text in [name, *texts]) + 3  # room for the filter's button
        sheet.set_column(index, index, sorted([width, *_COLUMN_WIDTH_RANGE])[1])
        _write_cell(sheet, 0, index, str(name), header_format)
    decimal_format = workbook.add_format({"num_format": "0.0000"})
    boolean_format = workbook.add_format({"num_format": '"yes";"yes";"no"'})
    values = rows.astype(object).where(rows.notna(), None)
    for row_index, row in enumerate(values.itertuples(index=False, name=None), 1):
        for column_index, value in enumerate(row):
            has_decimals = isinstance(value, float) and value % 1 and abs(value) >= _MIN_FIXED_VALUE
            cell_format = decimal_format if has_decimals else None
            cell_format = boolean_format if isinstance(value, bool) else cell_format
            _write_cell(sheet, row_index, column_index, value, cell_format)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(rows), len(rows.columns) - 1)


def _write_summary_sheet(workbook: Any, report: Report) -> None:
    sheet = workbook.add_worksheet("Summary")
    sheet.hide_gridlines(2)
    sheet.set_column(0, 0, _SUMMARY_WIDTH)
    _write_cell(sheet, 0, 0, report.title, workbook.add_format({"bold": True, "font_size": 14}))
    wrapped_format = workbook.add_format({"text_wrap": True, "valign": "top"})
    paragraphs = [*report.sentences, *report.notes]
    for row_index, text in enumerate(paragraphs, 1):
        sheet.set_row(row_index, _LINE_HEIGHT_POINTS * (1 + len(text) // _SUMMARY_WIDTH))
        _write_cell(sheet, row_index, 0, text, wrapped_format)
    for index, chart in enumerate(report.charts, 1):
        image = {"image_data": BytesIO(_render_png(chart))}
        if index == 1:
            sheet.insert_image(len(paragraphs) + 2, 0, "plot.png", image)
        else:
            workbook.add_worksheet(f"Plot {index}").insert_image(0, 0, "plot.png", image)


def _write_cell(sheet: Any, row: int, column: int, value: Any, cell_format: Any = None) -> None:
    """Write `value` with an explicit cell type, so that no text becomes a formula or a link."""
    match value:
        case None:
            return
        case bool():
            sheet.write_boolean(row, column, value, cell_format)
        case int() if abs(value) < _MAX_EXACT_INTEGER:
            sheet.write_number(row, column, value)
        case float() if math.isfinite(value):
            sheet.write_number(row, column, value, cell_format)
        case _:
            text = str(value)
            if len(text) > _MAX_CELL_CHARACTERS:
                raise InputError(
                    f"row {row + 1} has a text of {len(text):,} characters, which exceeds the "
                    f"{_MAX_CELL_CHARACTERS:,} of a worksheet's cell; write CSV or Parquet"
                )
            if text.startswith("<r>") and text.endswith("</r>"):
                # XlsxWriter takes such a string for rich-text XML, and would not escape it.
                sheet.write_rich_string(row, column, text[0], text[1:-1], text[-1])
            else:
                sheet.write_string(row, column, text, cell_format)
