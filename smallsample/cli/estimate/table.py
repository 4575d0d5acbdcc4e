"""The options and steps of `estimate` that read the table and choose its columns."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from smallsample.cli.options import LabelledFileOptions, declare_column, declare_columns
from smallsample.cli.parsing import OptionGroup
from smallsample.errors import InputError, error_context, format_list
lazy from smallsample.cli.output import print_notes
lazy from smallsample.io import groups as grouping
lazy from smallsample.io.groups import GroupQuery, Groups
lazy from smallsample.io.predictors import PredictorColumns
lazy from smallsample.io.streaming import InputFile, find_input_files
lazy from smallsample.io.table import build_table_from_rows
lazy from smallsample.io.text import STDIN, get_source_name

_INLINE_COUNTS_PATTERN = r"(-?[\d.,e+]+)[ /]+(-?[\d.,e+]+)"  # "3 10" or "3/10"


@dataclass(frozen=True, kw_only=True)
class TableOptions(OptionGroup):
    """The input, and the columns that hold its counts, outcomes and group labels."""

    help_panel = "Input table and columns"

    source: Annotated[
        list[str],
        Argument(
            metavar="FILE... | SUCCESSES TRIALS",
            help="CSV, TSV, xlsx or Parquet; - for standard input; or two numbers. "
            "Also several files, or a directory of Parquet.",
        ),
    ]
    successes: Annotated[
        str | None, declare_column("The successes, unless their name is obvious.")
    ] = None
    trials: Annotated[str | None, declare_column("The trials.")] = None
    failures: Annotated[str | None, declare_column("The failures, instead of the trials.")] = None
    outcome: Annotated[
        str | None,
        declare_column("For a row per observation: its outcome, of two classes or more."),
    ] = None
    success: Annotated[
        list[str] | None,
        Option(metavar="VALUE", help="An outcome that counts as a success; repeatable."),
    ] = None
    by: Annotated[list[str] | None, declare_columns("The columns whose values make a group.")] = (
        None
    )
    weight: Annotated[str | None, declare_column("How many observations a row stands for.")] = None
    file_options: LabelledFileOptions

    def __post_init__(self) -> None:
        if self.paths.count(STDIN) > 1:
            raise InputError("standard input can be read only once; give - once")
        if self.outcome and (flags := self.list_given_flags("successes", "trials", "failures")):
            raise InputError(
                f"--outcome is for a row per observation, and {format_list(flags)} for counts; "
                "omit one of them"
            )
        if self.success and not self.outcome:
            raise InputError(
                f"--success {self.success[0]} requires --outcome; for a column of counts, use "
                "--successes"
            )

    @cached_property
    def inline_counts(self) -> tuple[str, ...] | None:
        """The successes and trials, if `source` is two numbers rather than files."""
        match = re.fullmatch(_INLINE_COUNTS_PATTERN, " ".join(self.source))
        return match.groups() if match and not Path(self.source[0]).is_file() else None

    @cached_property
    def paths(self) -> list[Path]:
        """The files and directories in `source`."""
        if self.inline_counts:
            return []
        first, *others = self.source
        if others and not any(
            x == "-" or Path(x).exists() or Path(x).suffix[1:].isalpha() for x in self.source
        ):
            raise InputError(
                f"expected files, or successes and trials; got {' '.join(self.source)}"
            )
        return [Path(first), *(Path(value) for value in others if self._is_path(value))]

    @cached_property
    def group_columns(self) -> list[str]:
        """The values of `--by`, followed by the values in `source` that are not paths."""
        if self.inline_counts:
            return []
        return [*(self.by or []), *(value for value in self.source[1:] if not self._is_path(value))]

    @cached_property
    def input_files(self) -> list[InputFile]:
        """The files to read, with each directory expanded to its Parquet files."""
        return [file for path in self.paths for file in find_input_files(path)]

    @property
    def source_name(self) -> str:
        """The name of the input in error messages."""
        return format_list([get_source_name(path) for path in self.paths], 3) or "the command line"

    @property
    def class_column(self) -> str:
        """The name of the output column that holds the classes of a multiclass outcome."""
        return self.outcome or "class"

    def get_input_paths(self) -> list[Path]:
        """Return the data files."""
        return [file.path for file in self.input_files]

    def _is_path(self, value: str) -> bool:
        path = Path(value)
        return path == STDIN or path.exists() or bool(path.suffix) or not self.by


def read_groups(
    options: TableOptions,
    predictor_columns: PredictorColumns,
    use_margins: bool,
    extra_columns: Mapping[str, str | None] | None = None,
) -> Groups:
    """Read the input, and aggregate it into counts per group.

    With `use_margins`, the columns of `--by` are added to `predictor_columns` as margins.
    `extra_columns` maps further columns for `Groups.rows` to their types, as in `GroupQuery`.
    """
    read_options = options.file_options.build_read_options()
    query = GroupQuery(
        outcome=options.outcome,
        successes=options.success or [],
        count_columns={
            "successes": options.successes,
            "trials": options.trials,
            "failures": options.failures,
        },
        by=options.group_columns,
        weight=options.weight,
        predictors=predictor_columns,
        use_margins=use_margins,
        extra_columns=extra_columns or {},
    )
    if options.inline_counts:
        with error_context(options.source_name):
            names = ["successes", "trials"]
            table = build_table_from_rows(names, [options.inline_counts], read_options.decimal)
            groups = grouping.build_groups(table, query.resolve_names(table))
    else:
        groups = grouping.read_groups(options.input_files, read_options, query)
    print_notes(groups.source.notes)
    return groups
