"""The `Table` class, which gives validated access to an input table, and its in-memory reader."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from smallsample.errors import InputError, build_unknown_name_error, format_list
from smallsample.io.csv import parse_csv
from smallsample.io.header import NUMBER_LIKE, RawTable
from smallsample.io.memory import check_file_size
from smallsample.io.options import DEFAULT_READ_OPTIONS, ReadOptions
from smallsample.io.parquet import parse_parquet
from smallsample.io.text import get_content_suffix, open_input, read_all_bytes
from smallsample.ranking.columns import is_label_name
from smallsample.utils.arrays import Bools, Floats, Ints
from smallsample.utils.cells import (
    FORMULA_ERROR_PATTERN,
    NUMERIC_CELL_PATTERN,
    InvalidCellsError,
    flatten_cells,
    has_numeric_type,
    is_missing,
    parse_numbers,
    reject_cells,
    reject_non_numbers,
    reshape_cells,
    strip_trailing_zeros,
)
from smallsample.utils.labels import as_text, is_text
from smallsample.utils.summary_rows import LabelRule, SummaryRows, find_summary_rows
from smallsample.utils.validation import MAX_COUNT
lazy from smallsample.io.excel import parse_workbook

UNNAMED_PREFIX = "Unnamed: "  # followed by the position of a column without a name, as in pandas

_TYPE_SAMPLE_ROWS = 200
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_ZIP_MAGIC = b"PK\x03\x04"
_PARQUET_MAGIC = b"PAR1\x15"  # with the first byte of a page header, since "PAR1" may start a text


@dataclass
class Table:
    """An input table, whose columns are parsed on request. Errors name the row and column.

    Attributes
    ----------
    frame : DataFrame
        The cells, indexed by row number in the file. They are text, except from Parquet.
    separator : str or None
        Field separator, if the file is delimited text.
    options : ReadOptions
        Options that resolve ambiguous cells.
    notes : list of str
        Messages for the user about how the file was read.
    numeric_cells : DataFrame or None
        For a workbook, the values of the cells that are stored as numbers, and NaN elsewhere.
    merged_cells : DataFrame or None
        For a workbook, True where a cell is merged with the one above.
    totals : DataFrame or None
        If duplicate rows were collapsed, sums over the input rows that each row represents: their
        "frequency" and, with a weight column, "weight", "squared_weight" and "fractional".
    """

    frame: pd.DataFrame
    separator: str | None = None
    options: ReadOptions = DEFAULT_READ_OPTIONS
    notes: list[str] = field(default_factory=list)
    numeric_cells: pd.DataFrame | None = None
    merged_cells: pd.DataFrame | None = None
    totals: pd.DataFrame | None = None
    # The frame, the arguments and the result of the last call of `convert_to_floats`.
    _last_conversion: tuple[object, object, Floats] | None = field(default=None, init=False)

    @property
    def columns(self) -> list[str]:
        """The column names."""
        names: list[str] = self.frame.columns.tolist()
        return names

    @property
    def frequencies(self) -> Ints | None:
        """The number of input rows that each row represents, if duplicates were collapsed."""
        return None if self.totals is None else self.totals["frequency"].to_numpy(np.intp)

    @property
    def usual_mark(self) -> str:
        """The decimal mark that is usual with the field separator."""
        return "," if self.separator == ";" else "."

    def resolve_column(self, name: str, noun: str = "column") -> str:
        """Return the one column that matches `name`, ignoring case and punctuation if necessary.

        `noun` describes `name` in the error message.
        """
        if len(matches := self.match_columns(name)) != 1:
            raise build_unknown_name_error(noun, name, self.columns)
        return matches[0]

    def match_columns(self, name: str) -> list[str]:
        """Return the column `name` or, without one, those that differ in case and punctuation."""
        return [name] if name in self.frame.columns else self.find_columns([normalize_name(name)])

    def find_columns(self, names: Collection[str]) -> list[str]:
        """Return the columns whose name, in lower snake case, is in `names`."""
        return [column for column in self.columns if normalize_name(column) in names]

    def get_text(self, column: str) -> pd.Series:
        """Return `column` as text, with "" for missing cells."""
        return as_text(self.frame[column])

    def get_declared_type(self, column: str) -> str | None:
        """Return the type that --column-type gives to `column`, if any."""
        declarations = reversed(self.options.declared_types)
        return next((x for name, x in declarations if column in self.match_columns(name)), None)

    def find_numeric_columns(self, columns: Sequence[str] | None = None) -> list[str]:
        """Return the `columns`, by default all, that are declared numeric or mostly hold numbers.

        This suggests the role of a column. Parsing it then checks every cell.
        """
        head = self.frame.head(_TYPE_SAMPLE_ROWS)
        head = head if columns is None else head[list(columns)]
        if head.columns.empty:
            return []
        text = flatten_cells(head)
        numbers = reshape_cells(text.str.fullmatch(NUMERIC_CELL_PATTERN), head).sum(axis=0)
        is_numeric = 2 * numbers >= reshape_cells(~is_missing(text), head).sum(axis=0)
        return [
            name
            for name, inferred in zip(head.columns.tolist(), is_numeric, strict=True)
            if (self.get_declared_type(name) or ("number" if inferred else ""))
            in ("number", "count")
        ]

    def is_numeric(self, column: str) -> bool:
        """Return whether `column` is among those of `find_numeric_columns`."""
        return bool(self.find_numeric_columns([column]))

    def reject_cells(
        self, invalid: np.ndarray, columns: Sequence[str], reason: str, skippable: bool = False
    ) -> None:
        """Raise `InputError` for the first cell of `columns` that is true in the mask `invalid`.

        See `utils.cells.reject_cells` for the parameters.
        """
        if invalid.any():
            cells = self.frame[list(columns)]
            reject_cells(cells, invalid, reason, skippable=skippable, frequencies=self.frequencies)

    # Rows

    def count_input_rows(self, mask: Bools) -> int:
        """Count the input rows that the true rows of `mask` represent."""
        return int(mask.sum() if self.frequencies is None else self.frequencies[mask].sum())

    def drop_rows(self, mask: Bools) -> None:
        """Drop the true rows of `mask`, in place."""
        if mask.any():
            self.frame = self.frame[~mask]
            self.totals = None if self.totals is None else self.totals[~mask]

    def drop_excluded_rows(self) -> Ints:
        """Drop the rows that match --exclude, and return how many match each of its arguments."""
        masks = np.zeros((len(self.options.exclude), len(self.frame)), bool)
        for mask, (name, value) in zip(masks, self.options.exclusions, strict=True):
            codes, cells = self.get_text(self.resolve_column(name)).factorize()
            mask[:] = strip_trailing_zeros(cells).isin(strip_trailing_zeros(pd.Index([value])))[
                codes
            ]
        self.drop_rows(masks.any(axis=0))
        return np.asarray(masks.sum(axis=1))

    def report_exclusions(self, row_counts: Ints) -> None:
        """Add a note for each argument of --exclude. One that matched no rows is an error."""
        for (name, value), count in zip(self.options.exclusions, row_counts, strict=True):
            if not count:
                raise InputError(f"--exclude matches no row: column {name!r} never holds {value!r}")
            self.notes.append(f"--exclude left out {_format_rows(count)} where {name} is {value!r}")
        if self.frame.empty and self.options.exclude:
            raise InputError("--exclude leaves no rows")

    def parse_valid_rows[Result](self, parse: Callable[[], Result]) -> Result:
        """Return the result of `parse`, which reads this table.

        With --invalid-rows drop, the rows that it rejects are dropped and reported in a note.
        """
        reasons, dropped_count, notes = [], 0, list(self.notes)
        row_count = self.count_input_rows(np.ones(len(self.frame), bool))
        while True:
            try:
                result = parse()
                break
            except InvalidCellsError as error:
                if error.rows.all():  # nothing would remain
                    raise
                if self.options.invalid_rows != "drop":
                    raise InputError(f"{error}; --invalid-rows drop skips such rows") from None
                count, rows = self.count_input_rows(error.rows), self.frame.index[error.rows]
                reasons.append(f"{count:,} where {error.reason} (row {format_list(rows, 6)})")
                dropped_count += count
                self.drop_rows(error.rows)
                self.notes[:] = notes
        if reasons:
            self.notes.append(
                f"--invalid-rows dropped {dropped_count:,} of {_format_rows(row_count)}: "
                + "; ".join(reasons)
            )
        return result

    def drop_summary_rows(
        self,
        columns: Sequence[str],
        integer: bool = False,
        categorical: bool = False,
        *,
        footers: tuple[LabelRule, ...] = (),
        by: Sequence[str] | None = None,
        word_list: bool = False,
        noun: str = "row",
    ) -> None:
        """Drop the rows that summarize other rows in `columns`, in place, and add a note.

        Ambiguous rows raise `InputError` unless `options.summary_rows` is set. `integer` says that
        the columns hold counts, which implies `categorical`. `noun` is what the file calls a row.
        See `find_summary_rows` for the other parameters.
        """
        if self.options.summary_rows == "keep" or len(self.frame) < 2:
            return
        values = self.convert_to_floats(columns, integer)
        if self.totals is not None and "weight" in self.totals:
            values = values + self.totals[["weight"]].to_numpy()
        # Without a label column, the first column holds a summary's label in place of a number.
        has_labels = bool(list(columns[:1]) == self.columns[:1] and np.isnan(values[:, 0]).any())
        labels = self.frame.drop(columns=list(columns[has_labels:]))
        self.drop_found_summaries(
            find_summary_rows(
                labels,
                values,
                categorical=integer or categorical,
                footers=footers,
                by=None if by is None else self.frame[list(by)],
                word_list=word_list,
            ),
            noun,
        )

    def drop_found_summaries(self, summaries: SummaryRows, noun: str = "row") -> None:
        """Drop the rows in `summaries`, as `drop_summary_rows` describes."""
        is_dropped, notes = summaries.resolve_rows(self.frame, self.options.summary_rows, noun)
        self.notes += notes
        self.drop_rows(is_dropped)

    # Labels

    def parse_labels(self, column: str) -> pd.Series:
        """Return `column` as group labels, with one spelling for numbers such as 5 and 5.0.

        Near-duplicate labels and empty cells that may continue the label above are ambiguous. They
        raise `InputError` unless `options.labels` is set.
        """
        self.check_scalar_type(column)
        cells = self.frame[column]
        if self.options.labels == "exact" or not is_text(cells):
            return cells
        codes, uniques = cells.factorize(use_na_sentinel=False)
        uniques = uniques.astype(str)
        is_error = uniques.str.fullmatch(FORMULA_ERROR_PATTERN, na=False)[codes]
        self.reject_cells(is_error, [column], "is a formula error", skippable=True)
        is_empty = np.asarray(uniques == "")[codes]
        # Merged cells that are exported as text give each label once, followed by empty cells.
        if (
            is_empty.any()
            and not is_empty[0]
            and 1 < self.count_input_rows(~is_empty) == len(uniques) - 1
        ):
            cells = self._fill_labels_down(column, is_empty)
            codes, uniques = cells.factorize()

        # 1.1 and 1.10 may be two versions, so only a declared number merges them unasked.
        keys, declared_type = strip_trailing_zeros(uniques), self.get_declared_type(column)
        is_equal = ~keys.str.contains(".", regex=False, na=False) | (declared_type == "number")
        exact_keys = keys.where(is_equal, uniques)
        canonical = _find_first_equal(
            _normalize_labels(exact_keys if declared_type == "category" else keys)
        )
        if (canonical == np.arange(canonical.size)).all():
            return cells
        is_variant = canonical != _find_first_equal(exact_keys)
        if is_variant.any() and self.options.labels != "merge":
            variant = is_variant.argmax()
            self.reject_cells(
                codes == variant,
                [column],
                f"is nearly {uniques[canonical[variant]]!r}; use --labels merge or --labels exact",
            )
        return pd.Series(exact_keys[canonical[codes]], cells.index, name=column)

    def join_row_labels(self, columns: Sequence[str]) -> pd.Index:
        """Join as many of `columns` as are needed to give each row a name of its own."""
        names = self.get_text(columns[0])
        for column in columns[1:]:
            if not names.is_unique:
                names = names + ", " + self.get_text(column)
        self.reject_cells(
            names.duplicated().to_numpy(), columns, "is listed twice; give it one row"
        )
        return pd.Index(names).rename(None)

    def check_scalar_type(self, column: str) -> None:
        """Raise `InputError` if `column` has a Parquet type that cannot label a row."""
        cells = self.frame[column]
        first = next(iter(cells.dropna()), None) if cells.dtype == object else None
        if cells.dtype == np.float16 or isinstance(first, np.ndarray | list | dict):
            content = "16-bit floats" if first is None else "lists or structs"
            raise InputError(
                f"column {column!r} holds {content}, which cannot label rows; store it as text"
            )

    def _fill_labels_down(self, column: str, is_empty: np.ndarray) -> pd.Series:
        """Forward-fill the `is_empty` cells of `column`, if the options allow it."""
        if self.totals is not None:  # collapsing duplicates lost the row order
            remedy = "fill such cells in if it does, or else use --labels exact"
        elif self.options.labels != "merge":
            remedy = "use --labels merge if it does, or else --labels exact"
        else:
            remedy = None
        if remedy:
            self.reject_cells(is_empty, [column], f"may continue the label above; {remedy}")
        return self.frame[column].mask(is_empty).ffill()

    # Numbers

    def parse_numbers(
        self, columns: Sequence[str], *, allow_missing: bool = False, integer: bool = False
    ) -> Floats:
        """Return `columns` as finite numbers, with shape (n_rows, len(columns)).

        Missing cells are NaN if `allow_missing` is true, and an error otherwise. `integer` says
        that integers are expected, which helps to infer the decimal mark.
        """
        values = self.convert_to_floats(columns, integer)
        if not integer:
            self.reject_mixed_percentages(values, columns)
        reject_non_numbers(self.frame[list(columns)], values, allow_missing, self.frequencies)
        return values

    def parse_counts(
        self, columns: Sequence[str], integer: bool = True, allow_missing: bool = False
    ) -> Floats:
        """Return `columns` as non-negative numbers. Pass `integer=False` for weights."""
        values = self.parse_numbers(columns, allow_missing=allow_missing, integer=integer)
        for invalid, reason in (
            (values < 0, "is negative"),
            (values > MAX_COUNT, f"exceeds the limit of {MAX_COUNT:.0e}"),
            ((values > np.floor(values)) & integer, "is not a whole number"),
        ):
            self.reject_cells(invalid, columns, reason, skippable=True)
        return values

    def convert_to_floats(self, columns: Sequence[str], integer: bool = False) -> Floats:
        """Convert `columns` to numbers, with NaN for the cells that hold none.

        Only text is parsed. Cells that the file stores as numbers keep their values.
        """
        arguments = (list(columns), integer)
        if (last := self._last_conversion) and last[0] is self.frame and last[1] == arguments:
            return last[2]
        values, text, is_text_column = self._split_stored_numbers(columns)
        if is_text_column.any():
            parsed, _ = parse_numbers(text, self.options.decimal, self.usual_mark, integer)
            if self.numeric_cells is None and is_text_column.all():
                values = parsed
            else:
                stored = values[:, is_text_column]
                values[:, is_text_column] = np.where(np.isnan(stored), parsed, stored)
        if self.merged_cells is not None:
            is_merged = self.merged_cells.loc[self.frame.index, list(columns)].to_numpy()
            reason = "is merged over several rows; give each row its own value"
            self.reject_cells(is_merged, columns, reason)
        self._last_conversion = (self.frame, arguments, values)
        return values

    def reject_mixed_percentages(self, values: Floats, columns: Sequence[str]) -> None:
        """Reject a cell such as "72" beside "81%", since it could mean 72 or 0.72."""
        is_large = np.abs(values) > 1
        if is_large.any() and not self.frame[list(columns)].select_dtypes(exclude="number").empty:
            cells = self.frame[list(columns)]
            is_percentage = reshape_cells(flatten_cells(cells).str.endswith("%"), cells)
            if is_percentage.any():
                reason = "has no % sign, and other cells do; write it in all of them or in none"
                self.reject_cells(~is_percentage & is_large, columns, reason)

    def detect_decimal_mark(self, columns: Sequence[str], integer: bool = False) -> str:
        """Return the decimal mark of the text cells in `columns`."""
        _, text, is_text_column = self._split_stored_numbers(columns)
        if not is_text_column.any():
            return self.options.decimal or self.usual_mark
        return parse_numbers(text, self.options.decimal, self.usual_mark, integer)[1]

    def _split_stored_numbers(self, columns: Sequence[str]) -> tuple[Floats, pd.DataFrame, Bools]:
        """Return the stored numbers of `columns`, their text cells, and the text columns' mask."""
        cells = self.frame[list(columns)]
        values = np.full(cells.shape, np.nan, order="F")
        if self.numeric_cells is not None:
            values[:] = self.numeric_cells.loc[cells.index, cells.columns]
            cells = cells.mask(~np.isnan(values), "")
        is_typed = np.zeros(len(columns), bool)
        if self.separator is None and self.numeric_cells is None:
            is_typed[:] = [has_numeric_type(column) for _, column in cells.items()]
        if is_typed.any():
            values[:, is_typed] = cells.loc[:, is_typed].to_numpy(float, na_value=np.nan)
            cells = cells.loc[:, ~is_typed]
        return values, cells, ~is_typed


@functools.cache
def normalize_name(name: str) -> str:
    """Convert the column `name` to lower snake case."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def _format_rows(row_count: int) -> str:
    return f"{row_count:,} row{'' if row_count == 1 else 's'}"


def _normalize_labels(labels: pd.Index) -> pd.Index:
    """Remove differences in case, whitespace, Unicode compatibility form and trailing points."""
    labels = labels.str.normalize("NFKC").str.lower()
    return labels.str.replace(r"\s+", " ", regex=True).str.rstrip(".")


def _find_first_equal(keys: pd.Index) -> Ints:
    """Return, for each of `keys`, the index of its first occurrence."""
    codes = keys.factorize(use_na_sentinel=False)[0]
    first_indices: Ints = np.unique(codes, return_index=True)[1][codes]
    return first_indices


def read_table(
    path: Path, options: ReadOptions = DEFAULT_READ_OPTIONS, header_optional: bool = False
) -> Table:
    """Read delimited text, a workbook or Parquet into memory. The `path` "-" is standard input.

    The rows that match `options.exclude` are dropped.

    If the first row has a number in every numeric column, it is data and not a header. That is an
    error unless `header_optional` is true; then the columns are named "1", "2", and so on.
    """
    table = load_table(path, options, header_optional)
    table.report_exclusions(table.drop_excluded_rows())
    check_declared_columns(table)
    return table


def check_declared_columns(table: Table) -> None:
    """Raise `InputError` if --column-type names a column that `table` lacks."""
    for name, _ in table.options.declared_types:
        table.resolve_column(name, "column for --column-type")


def load_table(path: Path, options: ReadOptions, header_optional: bool = False) -> Table:
    """Read all rows of `path`, as `read_table` describes."""
    if path.is_file():
        check_file_size(path.stat().st_size)
    with open_input(path) as file:
        data = read_all_bytes(file)
    raw_table = parse_file(data, get_content_suffix(path), options)
    del data  # up to 1 GiB, which is no longer needed
    return build_table(raw_table, options, header_optional)


def detect_file_format(
    header_bytes: bytes, suffix: str, options: ReadOptions
) -> Literal["workbook", "parquet", "text"]:
    """Detect the format from the magic number in `header_bytes` and from `suffix`."""
    if suffix in _WORKBOOK_SUFFIXES or header_bytes.startswith(_ZIP_MAGIC):
        return "workbook"
    if options.sheet is not None:
        raise InputError(
            f"--sheet is for workbooks, and this is not one; omit --sheet {options.sheet!r}"
        )
    return "parquet" if suffix == ".parquet" or header_bytes.startswith(_PARQUET_MAGIC) else "text"


def parse_file(data: bytes, suffix: str, options: ReadOptions) -> RawTable:
    """Parse the complete contents `data` of a file in any supported format."""
    match detect_file_format(data, suffix, options):
        case "workbook":
            return parse_workbook(data, options.sheet)
        case "parquet":
            return RawTable(parse_parquet(data))
        case "text":
            return parse_csv(data, options)


def build_table(raw_table: RawTable, options: ReadOptions, header_optional: bool = False) -> Table:
    """Validate the header of `raw_table` and build a `Table`, as `read_table` describes."""
    frame, names = raw_table.frame, list(raw_table.frame.columns)
    positions = [str(index + 1) for index in range(len(names))]
    table = Table(frame.set_axis(positions, axis=1), raw_table.separator, options, raw_table.notes)
    if _is_data_row(names, table):
        if not header_optional:
            raise InputError(
                "the table needs a header, but its first row holds numbers: "
                f"{format_list(names, 6)}"
            )
        first_row = pd.DataFrame([names], [frame.index[0] - 1 if len(frame) else 1], positions)
        table.frame = pd.concat([first_row, table.frame])
    elif frame.empty:
        raise InputError(f"there are no rows below the header ({format_list(names, 6)})")
    else:
        names = [name or f"{UNNAMED_PREFIX}{index}" for index, name in enumerate(names)]
        _check_unique_names(names)
        table.frame.columns = names
    if raw_table.numeric_cells is not None and raw_table.merged_cells is not None:
        rows, columns = table.frame.index, table.columns
        table.numeric_cells = raw_table.numeric_cells.set_axis(columns, axis=1).reindex(rows)
        table.merged_cells = raw_table.merged_cells.set_axis(columns, axis=1).reindex(
            rows, fill_value=False
        )
    return table


def build_table_from_rows(
    names: list[str], rows: Sequence[Sequence[str]], decimal: str | None
) -> Table:
    """Build a table with the columns `names` from `rows` of command-line arguments."""
    _check_unique_names(names)
    cells = [[cell.strip() for cell in row] for row in rows]
    frame = pd.DataFrame(cells, range(1, len(rows) + 1), names, dtype=str)
    return Table(frame, options=ReadOptions(decimal=decimal))


def _is_data_row(first_row: list[str], body: Table) -> bool:
    """Return whether `first_row` has a number in every numeric column of `body`."""
    if not any(map(NUMBER_LIKE.fullmatch, first_row)):
        return False
    numeric_columns = body.find_numeric_columns()
    is_number = [bool(NUMBER_LIKE.fullmatch(first_row[int(name) - 1])) for name in numeric_columns]
    return (
        any(is_number) and (all(is_number) or body.frame.empty) and not is_label_name(first_row[0])
    )


def _check_unique_names(names: list[str]) -> None:
    if len(set(names)) < len(names):
        duplicate = Counter(names).most_common(1)[0][0]
        raise InputError(f"the name {duplicate!r} is given twice; names must be unique")
