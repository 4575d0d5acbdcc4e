"""Parsing of delimited text: CSV, TSV, Markdown tables and space-separated columns."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from smallsample.errors import InputError
from smallsample.io.header import (
    HEAD_ROWS,
    NUMBER_LIKE,
    RawTable,
    build_raw_table,
    extract_body_rows,
    strip_cells,
)
from smallsample.io.memory import check_cell_count, require_memory
from smallsample.io.options import ReadOptions
from smallsample.io.text import BYTE_ORDER_MARK, decode_chunks
from smallsample.utils.cells import is_wide

MAX_COLUMNS = 10_000
MAX_ROW_CHARACTERS = 2**25

_DIALECT_SAMPLE_BYTES = 2**22
_ARROW_BLOCK_BYTES = 2**21
_SEPARATORS = "\t;,|"
_MARKDOWN_RULE = re.compile(r"\s*\|?(?:\s*:?-+:?\s*\|)+(?:\s*:?-+:?\s*)?\s*")


@dataclass(frozen=True)
class Dialect:
    """The rules that split the lines of a text into cells.

    Attributes
    ----------
    separator : str
        Field separator.
    column_count : int
        Number of cells in the widest leading row.
    markdown_rule_line : int or None
        Zero-based index of the line of dashes below a Markdown header.
    has_row_names : bool
        Whether the header omits the name of the first column, as R's `write.table` does.
    """

    separator: str
    column_count: int
    markdown_rule_line: int | None = None
    has_row_names: bool = False


def parse_csv(data: bytes, options: ReadOptions) -> RawTable:
    """Parse the complete contents `data` of a delimited text file."""
    is_plain = not options.encoding and data.isascii() and b"\r" not in data and b"\0" not in data
    if not is_plain:  # decoding plain text would only copy it
        data = normalize_text("".join(decode_chunks(io.BytesIO(data), options)))
    dialect = detect_dialect(data[:_DIALECT_SAMPLE_BYTES].decode(errors="ignore"))
    check_cell_count(data.count(b"\n") * dialect.column_count)
    return build_raw_table(parse_grid(data, dialect), dialect.separator)


def normalize_text(text: str) -> bytes:
    """Return `text` as UTF-8, with accents composed."""
    return unicodedata.normalize("NFC", text).encode()


# Dialect detection


def detect_dialect(sample: str) -> Dialect:
    """Detect the dialect from the first `HEAD_ROWS` lines of `sample`."""
    head = [line[0] for line in itertools.islice(re.finditer(r".*\n|.+", sample), HEAD_ROWS)]
    lines = [line for line in head if line.strip()]
    if not lines:
        raise InputError("the file is empty")
    if lines[0].startswith("```"):
        raise InputError("row 1 is a Markdown code fence (```); remove the fences")
    rule_line = next(
        (index for index, line in enumerate(head) if _MARKDOWN_RULE.fullmatch(line)), None
    )
    separator, rows = _detect_separator(lines, is_markdown=bool(rule_line))
    column_count = max(map(len, rows))
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"the table has {column_count:,} columns, which exceeds the limit of {MAX_COLUMNS:,}"
        )
    has_row_names = head[0] == lines[0] and _has_row_names(lines, rows)
    # A trailing space adds an empty cell to a space-separated row.
    return Dialect(separator, column_count + (separator == " "), rule_line, has_row_names)


def _detect_separator(lines: list[str], is_markdown: bool) -> tuple[str, list[list[str]]]:
    """Return the separator that gives most `lines` equal width, and the rows that it gives."""
    try:
        rows_by_separator = {
            separator: list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
            for separator in _SEPARATORS
        }
    except csv.Error as error:
        raise InputError(f"not a table ({error})") from None

    def count_consistent_rows(separator: str) -> int:
        width, count = Counter(map(len, reversed(rows_by_separator[separator]))).most_common(1)[0]
        return count if width > 1 else 0

    separator = "|" if is_markdown else max(_SEPARATORS, key=count_consistent_rows)
    rows = rows_by_separator[separator]
    if max(map(len, rows)) == 1:
        words = list(csv.reader(map(str.strip, lines), delimiter=" ", skipinitialspace=True))
        if _is_space_separated(words[1:] if _has_row_names(lines, words) else words):
            return " ", words
    return separator, rows


def _is_space_separated(rows: list[list[str]]) -> bool:
    """Return whether the words in `rows` form columns, like the output of `uniq -c`, not prose."""
    has_equal_widths = len({len(row) for row in rows}) == 1 and len(rows[0]) > 1
    return has_equal_widths and any(NUMBER_LIKE.fullmatch(cell) for cell in rows[-1])


def _has_row_names(lines: list[str], rows: list[list[str]]) -> bool:
    """Return whether every row has one more cell than the header, and the first is a row name."""
    header, *body = rows
    if len(header) < 2 or {len(row) for row in body} != {len(header) + 1}:
        return False
    if not any(row[-1] for row in body) or len({row[0] for row in body}) < len(body):
        return False
    is_quoted = all(line.startswith('"') for line in lines) and lines[0].rstrip().endswith('"')
    is_numbered = all(row[0].isdigit() and not NUMBER_LIKE.fullmatch(row[1]) for row in body)
    return is_quoted or is_numbered


# Parsing


def parse_grid(data: bytes, dialect: Dialect, row_offset: int = 0) -> pd.DataFrame:
    """Parse the UTF-8 `data` into a grid with one row per record, indexed from `row_offset`."""
    column_indices = range(dialect.column_count)
    arrow_table = _parse_with_arrow(data, dialect, column_indices, pa.large_string())
    if arrow_table is None:
        grid = _parse_with_pandas(data, dialect, row_offset)
    elif is_wide(arrow_table.shape):
        grid = pd.DataFrame(np.column_stack(arrow_table.columns), dtype=object)
    else:
        grid = arrow_table.to_pandas(use_threads=False).set_axis(column_indices, axis=1)
    grid.index += row_offset
    if _has_multiline_cells(data, len(grid)):
        _check_stray_quotes(grid, dialect)
    if dialect.markdown_rule_line is not None:
        grid.iloc[dialect.markdown_rule_line] = ""
    if dialect.has_row_names:
        grid.iloc[0] = ["", *grid.iloc[0, :-1]]
    padding = {bytes([code]) for code in b' \t\v\f"'} - {dialect.separator.encode()}
    is_stripped = arrow_table is not None and data.isascii() and not any(x in data for x in padding)
    return grid if is_stripped else strip_cells(grid)


def _parse_categorical_columns(
    data: bytes, dialect: Dialect, column_indices: Sequence[int]
) -> pd.DataFrame | None:
    """Parse `column_indices` as stripped categoricals; return None if `parse_grid` is needed."""
    arrow_table = _parse_with_arrow(data, dialect, column_indices, pa.string())
    if arrow_table is None or _has_multiline_cells(data, len(arrow_table)):
        return None
    columns = {}
    for index, column in zip(column_indices, arrow_table.columns, strict=True):
        encoded = column.dictionary_encode().combine_chunks()
        codes, categories = encoded.dictionary.to_pandas().str.strip().factorize()
        columns[index] = pd.Categorical.from_codes(
            codes.astype("int32").take(encoded.indices.to_numpy()), categories, validate=False
        )
    return pd.DataFrame(columns)


def _parse_with_arrow(
    data: bytes, dialect: Dialect, column_indices: Sequence[int], string_type: pa.DataType
) -> pa.Table | None:
    """Parse `column_indices` of `data` with Arrow, or return None if Arrow cannot.

    Arrow is several times faster than pandas, but needs rows of equal width, and quotes only at
    the start of a cell.
    """
    has_quotes = b'"' in data
    if dialect.separator == " " or (has_quotes and (data.count(b'"') % 2 or b' "' in data)):
        return None
    names = [str(index) for index in range(dialect.column_count)]
    selected = [names[index] for index in column_indices]
    require_memory(3 * len(data) + 32 * _ARROW_BLOCK_BYTES)
    try:
        return arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(
                column_names=names, use_threads=False, block_size=_ARROW_BLOCK_BYTES
            ),
            arrow_csv.ParseOptions(
                delimiter=dialect.separator, newlines_in_values=has_quotes, ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(selected, string_type),
                include_columns=selected,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None


def _parse_with_pandas(data: bytes, dialect: Dialect, row_offset: int) -> pd.DataFrame:
    """Parse `data` whose rows may differ in width. Errors count rows from `row_offset`."""
    try:
        return pd.read_csv(
            io.BytesIO(data),
            sep=dialect.separator,
            header=None,
            names=range(dialect.column_count + 1),
            index_col=False,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        message = str(error).split("error: ")[-1].strip()
        if "out of memory" in message:
            raise MemoryError from None
        message = re.sub(
            r"(line|row) (\d+)", lambda match: f"{match[1]} {int(match[2]) + row_offset}", message
        )
        raise InputError(message) from None


def _has_multiline_cells(data: bytes, row_count: int) -> bool:
    return b'"' in data and row_count < data.count(b"\n") + (not data.endswith(b"\n"))


def _check_stray_quotes(grid: pd.DataFrame, dialect: Dialect) -> None:
    """Raise `InputError` if a stray quote, such as a ditto mark, merged rows into one cell."""
    separator = re.escape(dialect.separator)
    row_fragment = rf"^[{separator}\n]|{separator}[\d.]+[{separator}\n]|\n[\d.]+{separator}"
    separators_per_row = max(dialect.column_count - 1, 1)
    for _, column in grid.items():
        cells = column[column.str.contains("\n", regex=False)]
        has_full_rows = cells.str.count(separator) >= cells.str.count("\n") * separators_per_row
        invalid_rows = cells.index[has_full_rows & cells.str.contains(row_fragment)]
        if len(invalid_rows):
            raise InputError(
                f'row {invalid_rows[0] + 1} has a quote (") that runs on into the next rows; '
                "if it is a ditto mark, replace it with the value"
            )


# Incremental parsing. A block is a part of the text that consists of complete rows.


def join_chunks(chunks: Iterator[str], min_characters: int, prefix: str = "") -> str:
    """Return `prefix` followed by at least `min_characters` from `chunks`, or all that remain."""
    parts, character_count = [prefix], 0
    while character_count < min_characters and (chunk := next(chunks, None)) is not None:
        parts.append(chunk)
        character_count += len(chunk)
    return "".join(parts)


def iter_blocks(chunks: Iterator[str], dialect: Dialect, block_characters: int) -> Iterator[str]:
    """Regroup `chunks` into blocks of about `block_characters`."""
    remainder = ""
    while len(text := join_chunks(chunks, block_characters, remainder)) > len(remainder):
        end = find_last_row_end(text, dialect)
        if end:
            yield text[:end]
        remainder = text[end:]
        if len(remainder) > MAX_ROW_CHARACTERS:
            break  # `BlockParser` raises the error, because it knows the row number
    if remainder:
        yield remainder


def find_last_row_end(text: str, dialect: Dialect) -> int:
    """Return the offset after the last complete row, or 0. Quoted cells may contain newlines."""
    end = text.rfind("\n") + 1
    if '"' not in text or text.count('"', 0, end) % 2 == 0:
        return end
    separator = re.escape(dialect.separator)
    cell = rf'(?: *+"(?:[^"]++|"")*+"|(?! *+"))[^{separator}\n]*+'
    match = re.match(rf"(?:{cell}(?:{separator}{cell})*+\n)*+", text)
    return match.end() if match else 0


@dataclass(frozen=True)
class BlockParser:
    """A parser for the blocks after the one that contains the header.

    Threads share an instance, so it holds no pandas object: even a lookup in one is not
    thread-safe.

    Attributes
    ----------
    dialect : Dialect
        Dialect of the blocks, without a Markdown rule or row names.
    header : dict of int to str
        Text of each header cell, by grid column.
    header_row_number : int
        Row number of the header.
    column_names : list of str
        Validated name of each column in `header`.
    """

    dialect: Dialect
    header: dict[int, str]
    header_row_number: int
    column_names: list[str]

    def parse_block(
        self, text: str, columns: list[str], row_offset: int
    ) -> tuple[pd.DataFrame, int, list[int]]:
        """Parse `columns` from the block `text`, which follows `row_offset` rows.

        Returns the data rows, the count of all rows, and the numbers of the repeated header rows.
        """
        if len(text) > MAX_ROW_CHARACTERS and not find_last_row_end(text, self.dialect):
            raise InputError(
                f"row {row_offset + 1} exceeds the limit of {MAX_ROW_CHARACTERS:,} characters, "
                'or has a quote (") that is never closed'
            )
        data = normalize_text(text)
        column_indices = [list(self.header)[self.column_names.index(name)] for name in columns]
        rows = self._parse_clean_block(data, column_indices)
        if rows is not None:
            rows.index += row_offset + 1
            return rows.set_axis(columns, axis=1), len(rows), []
        grid = parse_grid(data, self.dialect, row_offset)
        header = pd.Series(self.header, name=self.header_row_number)
        body, repeated_rows = extract_body_rows(grid, header)
        return body[column_indices].set_axis(columns, axis=1), len(grid), repeated_rows

    def _parse_clean_block(self, data: bytes, column_indices: list[int]) -> pd.DataFrame | None:
        """Parse only `column_indices`; return None if a row may be empty, too wide or a header."""
        extra_indices = range(max(self.header) + 1, self.dialect.column_count)
        rows = _parse_categorical_columns(data, self.dialect, [*column_indices, *extra_indices])
        if rows is None or any(
            rows[index].cat.categories.str.len().any() for index in extra_indices
        ):
            return None
        empty_row = {index: [""] for index in column_indices}
        header_row = {
            index: [self.header[index], BYTE_ORDER_MARK + self.header[index]]
            for index in column_indices
        }
        if _has_matching_row(rows, empty_row) or _has_matching_row(rows, header_row):
            return None
        return rows[column_indices]


def _has_matching_row(rows: pd.DataFrame, values: dict[int, list[str]]) -> bool:
    """Return whether some row has one of `values[index]` in every column `index`."""
    if not all(rows[index].cat.categories.isin(values[index]).any() for index in values):
        return False
    return bool(rows[list(values)].isin(values).all(axis=1).any())
