"""Option declarations that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from smallsample.cli.parsing import MULTI_VALUE_METAVAR, OptionGroup
lazy from smallsample.io.options import ReadOptions


def declare_choice(metavar: str, help_text: str) -> object:
    """Declare an option whose value is a case-insensitive keyword."""
    return Option(metavar=metavar, help=help_text, callback=lambda value: value and value.lower())


def declare_column(help_text: str) -> object:
    """Declare an option whose value is a column name."""
    return Option(metavar="COL", help=help_text)


def declare_columns(help_text: str) -> object:
    """Declare an option that takes one or more column names after a single flag."""
    return Option(metavar=MULTI_VALUE_METAVAR, help=help_text)


def declare_file(help_text: str) -> object:
    """Declare an option whose value is a file path."""
    return Option(metavar="FILE", help=help_text)


# Typer reads these aliases at run time, so they are not `type` statements.
OutputFormat = Annotated[
    str | None,
    Option(
        "--format",
        metavar="FORMAT",
        help="table, csv, json, parquet, latex, html, xlsx or markdown. Default: by the suffix of "
        "--out, else table.",
    ),
]
OutputPath = Annotated[
    Path | None, Option("--out", "-o", metavar="FILE", help="Write the result here.")
]
PlotPath = Annotated[Path | None, declare_file("Also draw the result: .png, .pdf or .svg.")]
Level = Annotated[float, Option(metavar="P", help="The level of the intervals.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="The seed of random splits.")]
Cores = Annotated[int | None, Option(metavar="N", min=1, help="Cores to use. Default: all.")]


@dataclass(frozen=True, kw_only=True)
class FileOptions(OptionGroup):
    """How to parse an input table. Each field sets the `ReadOptions` field of the same name."""

    help_panel = "File parsing"

    sheet: Annotated[
        str | None,
        Option(metavar="NAME", help="The sheet of a workbook. Default: the first visible."),
    ] = None
    decimal: Annotated[
        str | None,
        Option(metavar="MARK", help="The decimal mark, . or , where the file is ambiguous."),
    ] = None
    encoding: Annotated[
        str | None,
        Option(metavar="NAME", help="The text's encoding, such as windows-1252. Default: UTF-8."),
    ] = None
    summary_rows: Annotated[
        str | None,
        declare_choice("HOW", "For rows that may be totals or means: drop, or keep them as data."),
    ] = None
    exclude: Annotated[
        list[str] | None,
        Option(metavar="COL=VALUE", help="Leave out the rows with this value; repeatable."),
    ] = None
    column_types: Annotated[
        list[str] | None,
        Option(
            "--column-type",
            metavar="COL=TYPE",
            help="category, number, count, date or date:FORMAT, in place of the inferred type; "
            "repeatable.",
        ),
    ] = None
    invalid_rows: Annotated[
        str | None,
        declare_choice(
            "HOW", "For rows with a missing or impossible value: error (the default), or drop."
        ),
    ] = None

    def build_read_options(self) -> ReadOptions:
        """Validate the options and convert them for the table readers."""
        return ReadOptions(
            **{name: value for name, value in vars(self).items() if value is not None}
        )


@dataclass(frozen=True, kw_only=True)
class LabelledFileOptions(FileOptions):
    """`FileOptions` for a table whose rows are grouped by their labels."""

    labels: Annotated[
        str | None,
        declare_choice("HOW", "For labels such as Red and red: merge them, or keep them exact."),
    ] = None
