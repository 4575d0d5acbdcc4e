"""Validating a command's output paths, and writing its result in each format."""

from __future__ import annotations  # dataclasses would resolve the lazy imports

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

lazy import pandas as pd
lazy from rich.cells import cell_len

from smallsample.errors import InputError, build_unknown_name_error, format_list
lazy from smallsample.io.atomic import write_user_file
lazy from smallsample.io.latex import detect_numeric_columns, format_latex_table
lazy from smallsample.io.text import STDIN, escape_control_characters
lazy from smallsample.io.writers import write_csv, write_json
lazy from smallsample.plotting.charts import Chart
lazy from smallsample.plotting.saving import save_chart
lazy from smallsample.reporting.documents import (
    Report,
    format_html,
    format_markdown,
    write_workbook,
)
lazy from smallsample.reporting.formatting import format_result_table
lazy from smallsample.user_code.recording import record_dependencies

_FORMAT_BY_SUFFIX = {
    ".txt": "table",
    ".csv": "csv",
    ".json": "json",
    ".parquet": "parquet",
    ".tex": "latex",
    ".html": "html",
    ".xlsx": "xlsx",
    ".md": "markdown",
}
_CHART_SUFFIXES = (".png", ".pdf", ".svg")
_PREVIEW_ROW_COUNT = 100
_MAX_DOCUMENT_ROWS = 20_000
_MAX_CELL_WIDTH = 48
_STDIN_DESCRIPTOR, _STDOUT_DESCRIPTOR = 0, 1

# A dataclass field annotated with `pd.DataFrame` would import pandas; this alias is lazy.
type _DataFrame = pd.DataFrame
# The device and inode of an existing file, or the resolved path of a new one.
type _FileIdentity = tuple[int, int] | str
type DisplayBlock = str | pd.DataFrame | Preview

_printed_notes: list[str] = []  # since the current command created its ResultWriter


@dataclass(frozen=True)
class Preview:
    """Unformatted `rows`, of which a terminal shows only the first `max_rows`."""

    rows: pd.DataFrame
    max_rows: int


@dataclass(frozen=True, kw_only=True)
class Result:
    """The result of a command, with the content of every output format.

    Attributes
    ----------
    rows : DataFrame
        The CSV and Parquet output.
    json_fields : mapping
        The top-level fields of the JSON output, apart from the rows.
    json_rows_key : str
        The key of `rows` in the JSON output.
    display : sequence of str, DataFrame or Preview
        The `table` output: sentences, and tables of formatted cells. Documents (HTML, Markdown and
        workbooks) show the same content, with the sentences first.
    title : str
        The heading of a document.
    conclusion : sequence of str
        Sentences that a document puts first, whether or not they are also in `display`.
    build_report_charts : callable
        Returns the plots of a document, in addition to `charts`.
    caption : str
        The caption of `rows` in the LaTeX output.
    latex_tables : sequence of (DataFrame, str)
        Formatted tables with their captions, which replace `rows` in the LaTeX output.
    charts : mapping of Path to Chart
        The charts to draw.
    file_writers : mapping of Path to callable
        Further output files. Each function writes its file to the temporary path that it is given.
    """

    rows: _DataFrame
    json_fields: Mapping[str, Any] = field(default_factory=dict)
    json_rows_key: str = "rows"
    display: Sequence[DisplayBlock]
    title: str = "Results"
    conclusion: Sequence[str] = ()
    build_report_charts: Callable[[], Sequence[Chart]] = tuple
    caption: str
    latex_tables: Sequence[tuple[pd.DataFrame, str]] = ()
    charts: Mapping[Path, Chart] = field(default_factory=dict)
    file_writers: Mapping[Path, Callable[[Path], None]] = field(default_factory=dict)


def print_notes(notes: Iterable[str | None]) -> None:
    """Print each non-empty note to standard error, and keep it for the document formats."""
    for note in filter(None, notes):
        _printed_notes.append(note)
        print(f"note: {escape_control_characters(note)}", file=sys.stderr)


def format_preview(rows: pd.DataFrame, max_rows: int = _PREVIEW_ROW_COUNT) -> list[DisplayBlock]:
    """Return the blocks that display `rows`, of which a terminal shows the first `max_rows`."""
    return [Preview(rows, max_rows)]


def _expand_previews(
    display: Sequence[DisplayBlock], max_rows: int | None = None
) -> Iterator[str | pd.DataFrame]:
    """Replace each preview by its first formatted rows, and a count of the omitted rows."""
    for block in display:
        if not isinstance(block, Preview):
            yield block
            continue
        shown_rows = block.rows.head(max_rows or block.max_rows)
        yield format_result_table(shown_rows)
        if omitted_count := len(block.rows) - len(shown_rows):
            yield (
                f"... and {omitted_count:,} more rows; --format csv or --out FILE.csv gives them "
                "all."
            )


def _identify_file(path: Path) -> _FileIdentity:
    """Return a key that is equal for all paths to one file, including symbolic and hard links."""
    if not path.exists():
        return os.path.realpath(path)
    status = path.stat()
    return status.st_dev, status.st_ino


def _identify_redirection(descriptor: int) -> _FileIdentity | None:
    """Return the key of the regular file that the standard stream `descriptor` is redirected to."""
    with suppress(OSError):  # the stream is closed
        if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            return status.st_dev, status.st_ino
    return None


def validate_output_paths(
    output_paths: Mapping[str, Path], input_paths: Iterable[Path], uses_stdout: bool = False
) -> None:
    """Raise InputError if an output is the same file as an input or as another output.

    `output_paths` is keyed by flag. In `input_paths`, `-` is standard input. With `uses_stdout`,
    a file that standard output is redirected to counts as an output.
    """
    outputs = [(f"{flag} {path}", _identify_file(path)) for flag, path in output_paths.items()]
    if uses_stdout and (identity := _identify_redirection(_STDOUT_DESCRIPTOR)):
        outputs.append(("standard output", identity))
    inputs = {
        _identify_redirection(_STDIN_DESCRIPTOR) if path == STDIN else _identify_file(path): path
        for path in input_paths
    }
    earlier_outputs: dict[_FileIdentity, str] = {}
    for output, identity in outputs:
        if identity in inputs:
            raise InputError(
                f"{output} is the same file as the input {inputs[identity]}, and inputs are never "
                "overwritten; choose another path"
            )
        if identity in earlier_outputs:
            raise InputError(
                f"{earlier_outputs[identity]} and {output} are the same file; give each output "
                "its own path"
            )
        earlier_outputs[identity] = output


def validate_chart_paths(chart_paths: Mapping[str, Path | None]) -> None:
    """Raise InputError if a path in `chart_paths`, keyed by flag, has no image format's suffix."""
    for flag, path in chart_paths.items():
        if path and path.suffix.lower() not in _CHART_SUFFIXES:
            raise InputError(
                f"{flag} must end in one of {format_list(_CHART_SUFFIXES)}; got {path}"
            )


def _resolve_format(output_format: str | None, output_path: Path | None) -> str:
    """Return the format that `--format` names, or else the one that `--out` implies."""
    if output_format:
        if output_format.lower() not in _FORMAT_BY_SUFFIX.values():
            raise build_unknown_name_error("format", output_format, _FORMAT_BY_SUFFIX.values())
        return output_format.lower()
    if output_path is None:
        return "table"
    if output_path.suffix.lower() not in _FORMAT_BY_SUFFIX:
        raise InputError(
            f"--out {output_path} has no known suffix; use one of "
            f"{format_list(_FORMAT_BY_SUFFIX)}, or give --format"
        )
    return _FORMAT_BY_SUFFIX[output_path.suffix.lower()]


class ResultWriter:
    """The destinations of a command's result, validated before any computation.

    Parameters
    ----------
    output_format : str or None
        The value of `--format`.
    output_path : Path or None
        The value of `--out`. None selects standard output.
    input_paths : iterable of Path
        Every file that the command reads.
    extra_paths : mapping of str to Path or None, optional
        Every other file that the command writes, by flag.
    """

    def __init__(
        self,
        output_format: str | None,
        output_path: Path | None,
        input_paths: Iterable[Path],
        extra_paths: Mapping[str, Path | None] | None = None,
    ) -> None:
        all_paths = {"--out": output_path, **(extra_paths or {})}
        self._output_path = output_path
        self._paths = {flag: path for flag, path in all_paths.items() if path}
        self._input_paths = list(input_paths)
        self._validate_against(self._input_paths)
        _printed_notes.clear()
        for flag, path in self._paths.items():
            if not path.parent.is_dir():
                raise InputError(f"{flag} {path}: the directory {path.parent} does not exist")
        self.output_format = _resolve_format(output_format, output_path)
        if self.output_format in ("parquet", "xlsx") and not output_path and sys.stdout.isatty():
            raise InputError(
                f"--format {self.output_format} cannot be written to a terminal; give --out FILE"
            )

    def _validate_against(self, input_paths: Iterable[Path]) -> None:
        validate_output_paths(self._paths, input_paths, uses_stdout=self._output_path is None)

    @contextmanager
    def protect_user_code_inputs(self) -> Iterator[None]:
        """Raise InputError if user code in the block imports or reads one of the output files.

        Such inputs are known only once the code has run.
        """
        if not any(path.exists() for path in self._paths.values()):
            yield
            return
        with record_dependencies(Path()) as dependencies:
            yield
        self._validate_against(dependencies.get_file_paths(Path()))

    def write(self, result: Result) -> None:
        """Write all the files of `result`, or none if one of them fails."""
        with ExitStack() as stack:
            for path, write_file in result.file_writers.items():
                write_file(stack.enter_context(write_user_file(path)))
            for path, chart in result.charts.items():
                save_chart(chart, [stack.enter_context(write_user_file(path))])
            self._serialize_result(result, stack.enter_context(self._open_output()))

    @contextmanager
    def _open_output(self) -> Iterator[BinaryIO]:
        if self._output_path is None:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        else:
            with (
                write_user_file(self._output_path) as temporary_path,
                temporary_path.open("wb") as file,
            ):
                yield file

    def _serialize_result(self, result: Result, file: BinaryIO) -> None:
        match self.output_format:
            case "csv":
                write_csv(result.rows, file)
            case "json":
                write_json(result.json_fields, result.json_rows_key, result.rows, file)
            case "parquet":
                rows = result.rows.copy(deep=False)
                rows.attrs = {}
                file.write(rows.to_parquet(index=False, write_page_checksum=True))
            case "latex":
                tables = result.latex_tables or [(format_result_table(result.rows), result.caption)]
                file.write("\n".join(format_latex_table(*table) for table in tables).encode())
            case "html":
                file.write(format_html(self._build_report(result)).encode())
            case "markdown":
                file.write(format_markdown(self._build_report(result)).encode())
            case "xlsx":
                write_workbook(self._build_report(result), result.rows, file)
            case _:
                file.write(_format_display(_expand_previews(result.display)).encode())

    def _build_report(self, result: Result) -> Report:
        """Arrange `result` as a document. Inputs are named without their directories."""
        sentences = [block for block in result.display if isinstance(block, str)]
        tables = [block for block in result.display if not isinstance(block, str)]
        if self.output_format == "xlsx":  # its first sheet holds `result.rows` instead
            tables = []
        table_blocks = list(_expand_previews(tables, _MAX_DOCUMENT_ROWS))
        charts = list(result.charts.values())
        if self.output_format != "markdown":
            requested_types = set(map(type, charts))
            defaults = result.build_report_charts()
            charts = [chart for chart in defaults if type(chart) not in requested_types] + charts
        input_names = [path.name for path in self._input_paths if path != STDIN]
        return Report(
            title=result.title,
            sentences=[
                *result.conclusion,
                *(sentence for sentence in sentences if sentence not in result.conclusion),
            ],
            charts=charts,
            tables=[block for block in table_blocks if not isinstance(block, str)],
            notes=[
                *(block for block in table_blocks if isinstance(block, str)),
                *(f"Note: {note}" for note in _printed_notes),
                *([f"Input: {format_list(input_names)}."] if input_names else []),
            ],
        )


def _format_display(display: Iterable[str | pd.DataFrame]) -> str:
    """Join sentences and tables, with one blank line around each table."""
    blocks = [
        escape_control_characters(block) if isinstance(block, str) else f"\n{_align_table(block)}\n"
        for block in display
    ]
    return "\n".join(blocks).replace("\n\n\n", "\n\n").strip("\n") + "\n"


def _align_table(cells: pd.DataFrame) -> str:
    """Lay out formatted `cells` as text. Rows are never wrapped to the terminal's width."""
    columns = [
        _align_column([name, *values], is_numeric)
        for (name, values), is_numeric in zip(
            cells.items(), detect_numeric_columns(cells), strict=True
        )
    ]
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _align_column(cells: list[str], align_right: bool) -> list[str]:
    """Pad `cells` to one width, and underline the first, which is the header."""
    texts = [
        text if len(text) <= _MAX_CELL_WIDTH else text[: _MAX_CELL_WIDTH - 1] + "\u2026"
        for text in map(escape_control_characters, cells)
    ]
    width = max(map(cell_len, texts))
    lines = []
    for text in texts:
        padding = " " * (width - cell_len(text))
        lines.append(padding + text if align_right else text + padding)
    return [lines[0], "-" * width, *lines[1:]]
