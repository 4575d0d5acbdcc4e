"""Options that resolve ambiguities in an input file."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from smallsample.errors import InputError, build_unknown_name_error

COLUMN_TYPES = ("category", "number", "count", "date")


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading a file, named after their command-line flags.

    If a file is ambiguous and the option that would resolve it is None, the reader raises an
    `InputError` that names the flag.

    Attributes
    ----------
    sheet : str or None
        Name of the workbook sheet. None selects the first visible table.
    decimal : {".", ","} or None
        Decimal mark.
    labels : {"merge", "exact"} or None
        Whether near-duplicate labels, such as "Red" and "red.", form one group.
    encoding : str or None
        Text encoding. None means UTF-8.
    summary_rows : {"drop", "keep"} or None
        "drop" also drops ambiguous summary rows; "keep" treats every row as data.
    exclude : sequence of str
        Arguments COL=VALUE. The rows that match any of them are dropped.
    column_types : sequence of str
        Arguments COL=TYPE, which overrule the inferred types.
    invalid_rows : {"error", "drop"} or None
        "drop" skips the rows with a missing or impossible value, which is otherwise an error.
    """

    sheet: str | None = None
    decimal: str | None = None
    labels: str | None = None
    encoding: str | None = None
    summary_rows: str | None = None
    exclude: Sequence[str] = ()
    column_types: Sequence[str] = ()
    invalid_rows: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ','; got {self.decimal!r}")
        for flag, value, choices in (
            ("--labels", self.labels, ["merge", "exact"]),
            ("--summary-rows", self.summary_rows, ["drop", "keep"]),
            ("--invalid-rows", self.invalid_rows, ["error", "drop"]),
        ):
            if value is not None and value not in choices:
                raise build_unknown_name_error(f"choice for {flag}", value, choices)
        for argument in self.exclude:
            if "=" not in argument:
                raise InputError(f"--exclude takes COL=VALUE; got {argument!r}")
        for name, column_type in self.declared_types:
            if not name:
                raise InputError(f"--column-type takes COL=TYPE; got {column_type!r}")
            if column_type not in COLUMN_TYPES and not column_type.startswith("date:%"):
                raise build_unknown_name_error(
                    f"type for column {name!r},", column_type, [*COLUMN_TYPES, "date:FORMAT"]
                )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"unknown encoding {self.encoding!r}; --encoding takes a name such as "
                "windows-1252 or utf-16"
            ) from None

    @property
    def exclusions(self) -> list[tuple[str, str]]:
        """The column and the value of each argument in `exclude`."""
        pairs = (argument.partition("=") for argument in self.exclude)
        return [(name.strip(), value.strip()) for name, _, value in pairs]

    @property
    def declared_types(self) -> list[tuple[str, str]]:
        """The column and the type of each argument in `column_types`."""
        pairs = (argument.rpartition("=") for argument in self.column_types)
        return [(name.strip(), text if "%" in text else text.lower()) for name, _, text in pairs]


DEFAULT_READ_OPTIONS = ReadOptions()
