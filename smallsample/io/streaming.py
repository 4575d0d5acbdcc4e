"""Reading one or more files as a stream of batches, into a single `Table`.

A file that is read whole is one batch. Among the observations of large or multiple files, only the
columns in use are kept, and duplicate rows are collapsed, so memory use is proportional to the
number of groups. Cells stay as the files store them: each column's type is decided afterwards, once
for all files and batches.
"""

import io
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from smallsample.errors import InputError, error_context, format_list
from smallsample.io.csv import (
    BlockParser,
    detect_dialect,
    find_last_row_end,
    iter_blocks,
    join_chunks,
    normalize_text,
    parse_grid,
)
from smallsample.io.header import HEAD_ROWS, build_raw_table, describe_repeated_headers
from smallsample.io.options import ReadOptions
from smallsample.io.parquet import convert_arrow_errors, decode_binary_column, open_input_parquet
from smallsample.io.progress import show_progress
from smallsample.io.schema import standardize_decimal_mark
from smallsample.io.table import (
    Table,
    build_table,
    check_declared_columns,
    detect_file_format,
    load_table,
    normalize_name,
    parse_file,
)
from smallsample.io.text import (
    STDIN,
    decode_chunks,
    get_content_suffix,
    get_source_name,
    open_input,
    read_all_bytes,
)
from smallsample.rates.grouping import MAX_CELLS, factorize_rows, find_first_rows
from smallsample.utils.arrays import Ints
from smallsample.utils.labels import as_text, is_text
from smallsample.utils.summary_rows import SUMMARY_LABEL_PATTERN, SUMMARY_WORD_PATTERN, match_labels
from smallsample.utils.validation import MAX_COUNT

MAX_IN_MEMORY_BYTES = 2**24  # a larger file of observations is read in batches
MAX_UNIQUE_ROWS = MAX_CELLS
BATCH_ROWS = 2**19  # for Parquet
BATCH_CHARACTERS = 2**23  # for text
HEAD_CHARACTERS = 2**17  # size of the first batch of a text, which contains the header

_WORKER_COUNT = min(os.cpu_count() or 1, 3)
_MERGE_THRESHOLD_ROWS = 2**19
_MAX_PENDING_PARTS = 1000
_PLACEHOLDER_LABEL = "(other)"


@dataclass(frozen=True)
class InputFile:
    """An input file, and the constant columns from Hive-style directories such as region=north."""

    path: Path
    partition_labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ColumnSelection:
    """What the caller needs from each input.

    Attributes
    ----------
    keys : list of str
        The columns in use that distinguish rows.
    counts : list of str
        The columns of counts. Without any, the rows are observations, and may be collapsed.
    weight : str or None
        The column that is summed over duplicate observations, unless it is among `keys`.
    drop_summary_rows : callable
        Drops the summary rows of a table, in place.
    """

    keys: list[str]
    counts: list[str]
    weight: str | None
    drop_summary_rows: Callable[[Table], None]

    @property
    def columns(self) -> list[str]:
        """All columns in use."""
        return list(dict.fromkeys([*self.keys, *self.counts, *filter(None, [self.weight])]))

    @property
    def summed_column(self) -> str | None:
        """The column that collapsing replaces by its sums."""
        return None if self.weight in self.keys else self.weight


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a file.

    Attributes
    ----------
    rows : DataFrame
        The data rows, indexed by row number.
    row_count : int
        Number of file rows that the batch spans, including skipped ones.
    repeated_headers : list of int
        Numbers of the rows that repeat the header.
    """

    rows: pd.DataFrame
    row_count: int
    repeated_headers: list[int] = field(default_factory=list)


type BatchReader = Callable[[int], Batch]  # takes the number of preceding rows
type _ReducedBatch = tuple[Batch, pd.DataFrame | None, Ints]  # with totals and exclusion counts


@dataclass(frozen=True)
class BatchSource:
    """An open input.

    Attributes
    ----------
    head : Table
        The header and the leading rows, if any. For an in-memory input, the complete table.
    iter_readers : callable or None
        Takes the columns to read, and those to read where they may hold a summary's label. Yields a
        reader for each batch. None for an in-memory input.
    get_progress : callable
        Returns the fraction of the input that has been read, or None if unknown.
    """

    head: Table
    iter_readers: Callable[[list[str], list[str]], Iterator[BatchReader]] | None = None
    get_progress: Callable[[], float | None] = lambda: None


def find_input_files(path: Path) -> list[InputFile]:
    """Return `path` itself or, for a directory, the non-hidden Parquet files at any depth."""
    if not path.is_dir():
        return [InputFile(path)]
    files = []
    for file in sorted(path.rglob("*")):
        parts = file.relative_to(path).parts
        is_hidden = any(part.startswith((".", "_")) for part in parts)
        if file.suffix.lower() == ".parquet" and file.is_file() and not is_hidden:
            pairs = [unquote(part).split("=", 1) for part in parts[:-1] if "=" in part]
            labels = {
                name: value.replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in pairs
            }
            files.append(InputFile(file, labels))
    if not files:
        raise InputError(f"{path}: this is a directory, and holds no .parquet files")
    return files


def format_input_names(inputs: Sequence[InputFile]) -> str:
    """Return the names of the first `inputs`, as the location of an error in their joint table."""
    return format_list([get_source_name(file.path) for file in inputs], 3)


def read_rows(
    inputs: Sequence[InputFile],
    options: ReadOptions,
    select_columns: Callable[[Table], ColumnSelection],
    has_observations: bool,
) -> Table:
    """Read `inputs` into one table, without the excluded rows and the summary rows.

    `select_columns` receives the head of the first input. Only inputs that `has_observations` are
    read in several batches, or collapsed.
    """
    is_multifile = len(inputs) > 1
    notes: list[str] = []
    excluded_counts = np.zeros(len(options.exclude), np.intp)
    with show_progress("rows") as update_progress:

        def report_rows(source: BatchSource, file_index: int, row_count: int) -> None:
            fraction = source.get_progress() or (0 if is_multifile else None)
            overall = None if fraction is None else (file_index + fraction) / len(inputs)
            update_progress(get_source_name(inputs[file_index].path), row_count, overall)

        for index, file in enumerate(inputs):
            name = get_source_name(file.path)
            with (
                error_context(name),
                open_source(file.path, options)
                if has_observations
                else nullcontext(BatchSource(load_table(file.path, options))) as source,
            ):
                source.head.frame = source.head.frame.assign(**file.partition_labels)
                if index == 0:
                    check_declared_columns(source.head)
                    selection, first_columns = select_columns(source.head), source.head.columns
                    accumulator = _RowAccumulator()
                table, counts = _read_source(
                    source, file, selection, partial(report_rows, source, index)
                )
                excluded_counts += counts
                _rename_columns(table, first_columns)
                selection.drop_summary_rows(table)
                if not is_multifile:
                    table.report_exclusions(excluded_counts)
                    break
                standardize_decimal_mark(table, selection.counts, integer=True)
                if has_observations and table.totals is None:
                    table = _collapse_rows(table, selection)
                for column in set(selection.columns) - set(selection.counts):
                    standardize_decimal_mark(table, [column])
                rows = table.frame.set_axis(table.frame.index.astype(str) + f" of {name}")
                accumulator.add_part(rows, table.totals)
                notes += [f"{name}: {note}" for note in table.notes]
    with error_context(format_input_names(inputs)):
        if is_multifile:
            rows, totals = accumulator.merge_parts()
            table = Table(rows, None, replace(options, decimal="."), notes, totals=totals)
            table.report_exclusions(excluded_counts)
            selection.drop_summary_rows(table)  # one file may hold the totals of the others
        if table.frame.empty:
            raise InputError("there are no rows")
    return table


def _rename_columns(table: Table, names: list[str]) -> None:
    """Spell the columns of `table` like the `names` that they match, in place."""
    unmatched = {normalize_name(name): name for name in names if name not in table.frame}
    if unmatched:
        columns = [x if x in names else unmatched.pop(normalize_name(x), x) for x in table.columns]
        for frame in (table.frame, table.numeric_cells, table.merged_cells):
            if frame is not None:
                frame.columns = columns


# Opening an input


@contextmanager
def open_source(path: Path, options: ReadOptions) -> Iterator[BatchSource]:
    """Open `path`. Large text and Parquet files are read in batches, and all others in memory."""
    with open_input(path) as file:
        prefix, suffix = file.read(MAX_IN_MEMORY_BYTES + 1), get_content_suffix(path)
        file_format = detect_file_format(prefix, suffix, options)
        is_large = len(prefix) > MAX_IN_MEMORY_BYTES
        is_plain_file = path != STDIN and path.is_file() and suffix == path.suffix.lower()
        if file_format == "text" and is_large:
            chunks = decode_chunks(io.BufferedReader(_PrefixedStream(prefix, file)), options)
            source = _open_text_source(chunks, options)
            size = path.stat().st_size if is_plain_file else 0
            yield replace(source, get_progress=lambda: file.tell() / size if size else None)
            return
        if file_format == "parquet" and is_plain_file:
            with convert_arrow_errors():
                parquet_file = open_input_parquet(path)
            with parquet_file:
                if is_large or parquet_file.metadata.num_rows > BATCH_ROWS:
                    yield _open_parquet_source(parquet_file, options)
                    return
        table = build_table(parse_file(read_all_bytes(file, prefix), suffix, options), options)
    yield BatchSource(table)


class _PrefixedStream(io.RawIOBase):
    """A stream of `prefix` and then `remainder`, which replaces seeking back in a pipe."""

    def __init__(self, prefix: bytes, remainder: BinaryIO) -> None:
        self._prefix, self._remainder = io.BytesIO(prefix), remainder

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._prefix.readinto(buffer) or self._remainder.readinto(buffer)  # type: ignore[attr-defined]


def _open_parquet_source(file: pq.ParquetFile, options: ReadOptions) -> BatchSource:
    field_names = {name.strip(): name for name in file.schema_arrow.names}
    rows_read = 0

    def read_batch(record_batch: pa.RecordBatch, row_offset: int) -> Batch:
        rows = record_batch.to_pandas(
            integer_object_nulls=True, ignore_metadata=True, use_threads=False
        )
        rows.index += row_offset + 1
        return Batch(rows.rename(columns=str.strip), len(rows))

    def iter_readers(columns: list[str], label_columns: list[str]) -> Iterator[BatchReader]:
        nonlocal rows_read
        fields = [field_names[name] for name in [*label_columns, *columns]]
        with convert_arrow_errors():
            for record_batch in file.iter_batches(BATCH_ROWS, columns=fields, use_threads=False):
                rows_read += len(record_batch)
                yield partial(read_batch, record_batch)

    head = Table(read_batch(file.schema_arrow.empty_table(), 0).rows, options=options)
    return BatchSource(head, iter_readers, lambda: rows_read / file.metadata.num_rows)


def _open_text_source(chunks: Iterator[str], options: ReadOptions) -> BatchSource:
    sample = join_chunks(chunks, 32 * HEAD_CHARACTERS)
    dialect = detect_dialect(sample)
    head_end = find_last_row_end(sample[:HEAD_CHARACTERS], dialect)
    if sample.count("\n", 0, head_end) < HEAD_ROWS:  # too few rows to locate the header
        head_end = find_last_row_end(sample, dialect) or len(sample)
    grid = parse_grid(normalize_text(sample[:head_end]), dialect)
    raw_table = build_raw_table(grid, dialect.separator)
    head, head_row_count = build_table(raw_table, options), len(grid)
    assert raw_table.header is not None
    parser = BlockParser(
        replace(dialect, markdown_rule_line=None, has_row_names=False),
        raw_table.header.to_dict(),
        raw_table.header.name,
        head.columns,
    )

    def read_batch(block: str, columns: list[str], labels: list[str], row_offset: int) -> Batch:
        if labels and pc.match_substring_regex(block, SUMMARY_WORD_PATTERN).as_py():
            columns = [*labels, *columns]
        return Batch(*parser.parse_block(block, columns, row_offset))

    def iter_readers(columns: list[str], label_columns: list[str]) -> Iterator[BatchReader]:
        head_rows = head.frame[[*label_columns, *columns]]
        yield lambda _: Batch(head_rows, head_row_count)
        for block in iter_blocks(chain([sample[head_end:]], chunks), dialect, BATCH_CHARACTERS):
            yield partial(read_batch, block, columns, label_columns)

    return BatchSource(head, iter_readers)


def _read_source(
    source: BatchSource,
    file: InputFile,
    selection: ColumnSelection,
    report_rows: Callable[[int], None],
) -> tuple[Table, Ints]:
    """Read one input, and return its table and the row count for each argument of --exclude."""
    head = source.head
    names = {head.resolve_column(name): name for name in selection.columns}
    if source.iter_readers is None:
        report_rows(len(head.frame))
        return head, head.drop_excluded_rows()

    used = [*names, *(head.resolve_column(name) for name, _ in head.options.exclusions)]
    constants = {name: label for name, label in file.partition_labels.items() if name in used}
    stored = [name for name in head.columns if name not in file.partition_labels]
    # Any label may mark a weighted row as a total. Otherwise, search a text's first column.
    searched = stored if selection.weight else stored[: bool(head.separator)]
    searched = [] if head.options.summary_rows == "keep" else searched
    label_columns = [x for x in searched if x not in used and head.frame[x].dtype.kind == "O"]
    separator, options = head.separator, head.options
    if selection.summed_column:  # the head decides the decimal mark for all batches
        mark = head.detect_decimal_mark([head.resolve_column(selection.summed_column)])
        options = replace(options, decimal=mark)

    def reduce_batch(reader: BatchReader, row_offset: int) -> _ReducedBatch:
        batch = reader(row_offset)
        table = Table(batch.rows.assign(**constants), separator, options)
        excluded_counts = table.drop_excluded_rows()
        table.frame = table.frame.rename(columns=names)
        table = _collapse_rows(table, selection)
        rows = table.frame.astype(str) if separator else table.frame
        return replace(batch, rows=rows), table.totals, excluded_counts

    accumulator, repeated_headers = _RowAccumulator(), []
    excluded_counts = np.zeros(len(options.exclude), np.intp)
    readers = source.iter_readers([name for name in stored if name in used], label_columns)
    for batch, totals, counts in _map_batches(reduce_batch, readers):
        accumulator.add_part(batch.rows, totals)
        excluded_counts += counts
        repeated_headers += batch.repeated_headers
        report_rows(batch.row_count)
    rows, totals = accumulator.merge_parts()
    positions = {names.get(name, name): index for index, name in enumerate(head.columns)}
    rows = pd.DataFrame(
        {name: decode_binary_column(rows[name]) for name in positions if name in rows}
    )
    notes = head.notes + describe_repeated_headers(repeated_headers)
    return Table(rows, separator, head.options, notes, totals=totals), excluded_counts


def _map_batches(
    reduce_batch: Callable[[BatchReader, int], _ReducedBatch], readers: Iterator[BatchReader]
) -> Iterator[_ReducedBatch]:
    """Apply `reduce_batch` to `readers` in a thread pool, and yield the results in order.

    A batch's row offset is unknown until the preceding batches finish. Each therefore runs with
    offset 0, and its row numbers are shifted afterwards.
    """
    pending: deque[tuple[BatchReader, Future[_ReducedBatch]]] = deque()
    row_offset = 0

    def collect_next_result() -> _ReducedBatch:
        nonlocal row_offset
        reader, future = pending.popleft()
        if isinstance(future.exception(), InputError):
            reduce_batch(reader, row_offset)  # raises again, with the correct row number
        batch, totals, excluded_counts = future.result()
        rows = batch.rows.set_axis(batch.rows.index + row_offset)
        repeated_headers = [row + row_offset for row in batch.repeated_headers]
        row_offset += batch.row_count
        return Batch(rows, batch.row_count, repeated_headers), totals, excluded_counts

    with ThreadPoolExecutor(_WORKER_COUNT) as pool:
        for reader in readers:
            pending.append((reader, pool.submit(reduce_batch, reader, 0)))
            if len(pending) > _WORKER_COUNT:
                yield collect_next_result()
        while pending:
            yield collect_next_result()


# Collapsing duplicate rows


def _collapse_rows(table: Table, selection: ColumnSelection) -> Table:
    """Return the unique rows of `table` in the selected columns, with their totals.

    Valid weights move to the totals and leave "0" in their cells. Invalid ones stay, so that they
    are reported or dropped like those of any table. Other columns keep only their summary labels.
    """
    columns, summands = {}, {}
    for name, cells in table.frame.items():
        if name == selection.summed_column:
            weights = table.convert_to_floats([name])[:, 0]
            table.reject_mixed_percentages(weights[:, None], [name])
            is_valid = (weights >= 0) & (weights <= MAX_COUNT)
            codes, texts = np.zeros(len(cells), np.int32), pd.Index([], dtype=str)
            if not is_valid.all():
                weights = np.where(is_valid, weights, 0)
                invalid_codes, texts = as_text(cells[~is_valid]).factorize()
                codes[~is_valid] = invalid_codes + 1
            columns[name] = pd.Categorical.from_codes(codes, texts.insert(0, "0"), validate=False)
            summands = {
                "weight": weights,
                "squared_weight": weights**2,
                "fractional": weights != np.rint(weights),
            }
        elif name in selection.keys:
            table.check_scalar_type(name)
            columns[name] = cells
        elif is_text(cells) and (cells.dtype != "str" or _has_summary_word(cells)):
            codes, labels = cells.factorize(use_na_sentinel=False)
            labels = as_text(pd.Series(labels))
            is_summary = match_labels(SUMMARY_LABEL_PATTERN, labels)
            if is_summary.any():
                masked_codes, masked = labels.where(is_summary, _PLACEHOLDER_LABEL).factorize()
                columns[name] = pd.Categorical.from_codes(masked_codes[codes], masked)
    rows, totals = _sum_duplicates(pd.DataFrame(columns, table.frame.index), summands)
    return replace(table, frame=rows, totals=totals)


def _has_summary_word(cells: pd.Series) -> bool:
    """Search the text `cells` as one string, which is much faster than cell by cell."""
    array = pa.chunked_array(cells.dropna()).combine_chunks()
    column = pa.LargeListArray.from_arrays([0, len(array)], array)
    text = pc.binary_join(column, pa.scalar("\n", pa.large_string()))
    return bool(pc.match_substring_regex(text, SUMMARY_WORD_PATTERN)[0].as_py())


def _sum_duplicates(rows: pd.DataFrame, summands: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the first of each set of equal `rows`, and its sum of each column of `summands`."""
    codes = factorize_rows(rows)
    totals = {name: np.bincount(codes, column) for name, column in summands.items()}
    if "frequency" not in totals:
        totals["frequency"] = np.bincount(codes)
    return rows.iloc[find_first_rows(codes)], pd.DataFrame(totals)


class _RowAccumulator:
    """The rows of successive batches or files. Those with totals are kept unique."""

    def __init__(self) -> None:
        self._parts: list[tuple[pd.DataFrame, pd.DataFrame | None]] = []

    def add_part(self, rows: pd.DataFrame, totals: pd.DataFrame | None) -> None:
        """Add `rows`. Merging waits for enough pending rows, which amortizes its cost."""
        self._parts.append((rows, totals))
        merged_size, *pending_sizes = (len(rows) for rows, _ in self._parts)
        threshold = max(merged_size // 2, _MERGE_THRESHOLD_ROWS)
        if sum(pending_sizes) > threshold or len(pending_sizes) > _MAX_PENDING_PARTS:
            self._parts = [self.merge_parts()]

    def merge_parts(self) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        """Return the rows and the totals of all parts. A column may be absent from some parts."""
        frames, totals = zip(*self._parts, strict=True)
        filler = "" if totals[0] is None else _PLACEHOLDER_LABEL
        rows = pd.DataFrame(
            {
                name: _concatenate_cells(
                    [x[name] if name in x else pd.Series(filler, x.index, str) for x in frames]
                )
                for name in dict.fromkeys(chain.from_iterable(frames))
            }
        )
        rows.index = frames[0].index.append([frame.index for frame in frames[1:]])
        if totals[0] is None:
            return rows, None
        rows, sums = _sum_duplicates(rows, pd.concat(totals))
        if len(rows) > MAX_UNIQUE_ROWS:
            raise InputError(
                f"the columns in use exceed the limit of {MAX_UNIQUE_ROWS:,} different rows"
            )
        return rows, sums


def _concatenate_cells(parts: list[pd.Series]) -> pd.Series:
    """Concatenate the `parts` of a column, as text if their types differ, so that 7 equals "7"."""
    types = {
        "string" if is_text(part) else pd.api.types.infer_dtype(part)
        for part in parts
        if part.notna().any()
    }
    if len(types) > 1:
        parts = [as_text(part) for part in parts]
    column = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
    return column.astype("category") if all(part.dtype == "category" for part in parts) else column
