"""The study key `published: FILE.csv`: compare any study's results with a paper's table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from smallsample.errors import InputError, build_unknown_name_error, error_context, format_list
from smallsample.reporting.formatting import format_cell, format_table
from smallsample.reporting.sections import Item, Section, Table
from smallsample.studies.schema import Study
from smallsample.user_code.paths import get_working_directory
lazy from smallsample.io.table import read_table

MAX_PUBLISHED_CELLS = 100_000
_RANK_KEYS = ("rank_column", "rank_metric", "rank_by")  # where study types name their metric
_METHOD_SETTINGS = ("p_d", "d_s", "level")  # key columns that follow `method` in errors.parquet
_MONTE_CARLO_Z = 2 * 2**0.5  # two standard errors of a difference between two like simulations
_FLOAT_TOLERANCE = 1e-12
_NUMBER = re.compile(r"[-+]?(?=[.,]?\d)\d*(?:[.,](?P<decimals>\d*))?(?:[eE](?P<power>[-+]?\d+))?")


def load_published_section(study: Study, study_directory: Path) -> list[Section]:
    """Read `study.published_file`, and return its section; no section if there is no such file."""
    if study.published_file is None:
        return []
    with error_context(study.published_file):
        table = read_table(get_working_directory(study_directory) / study.published_file)
        if table.frame.size > MAX_PUBLISHED_CELLS:
            raise InputError(
                f"{table.frame.size:,} cells exceed the limit of {MAX_PUBLISHED_CELLS:,}"
            )
    return [
        PublishedSection(
            file_name=Path(study.published_file).name,
            cells={name: table.get_text(name).str.strip().tolist() for name in table.columns},
            default_metric=next(
                filter(None, (getattr(study, key, None) for key in _RANK_KEYS)), None
            ),
        )
    ]


def parse_printed_number(text: str) -> tuple[float, float] | None:
    """Return the value of `text` and half a unit of its last digit, or None for other text.

    Examples
    --------
    >>> parse_printed_number("0.95"), parse_printed_number("25%"), parse_printed_number("4s4f")
    ((0.95, 0.005), (0.25, 0.005), None)
    """
    number = text.replace("\N{MINUS SIGN}", "-").removesuffix("%").strip()
    if not (match := _NUMBER.fullmatch(number)):
        return None
    divisor = 100 if text.endswith("%") else 1
    last_digit = int(match["power"] or 0) - len(match["decimals"] or "")
    return float(number.replace(",", ".")) / divisor, float(f"0.5e{last_digit}") / divisor


def _normalize_key(value: object) -> float | str:
    """Return a form of a key's value under which 5, 5.0 and "5" are equal, in any letter case."""
    printed = parse_printed_number(str(value))
    return float(f"{printed[0]:.12g}") if printed else str(value).casefold()


@dataclass(frozen=True, kw_only=True)
class PublishedSection(Section):
    """The text `cells` of a published table, by column, beside the study's results.

    Each column is a key or a metric of errors.parquet, or the name of a method, in which case it
    holds that method's `default_metric`. Results are averaged over the keys that the table omits.
    """

    title = "Comparison with published values"

    file_name: str
    cells: dict[str, list[str]]
    default_metric: str | None

    def format_introduction(self) -> str:
        """State what is compared, and when two values agree."""
        return (
            f"The values in {self.file_name} are compared with this study's, which are averaged "
            "over any condition that the file does not name. Two values agree if they differ by no "
            "more than the rounding of the published one, plus, for a simulated value, two "
            "standard errors of a difference between two simulations of this size."
        )

    def list_items(self) -> list[Item]:
        """Return the table of the comparison."""
        caption = "Each published value, the computed one, and their difference."
        return [Table("published", caption, self._build_table)]

    def format_findings(self) -> list[str]:
        """Count the values that agree, and locate the largest difference among the others."""
        rows = self._comparison
        findings = [f"{rows['agrees'].sum():,} of {len(rows):,} published values agree."]
        if not rows["agrees"].all():
            row = rows.loc[rows["difference"].abs().mask(rows["agrees"]).fillna(-1).idxmax()]
            keys = ", ".join(f"{key} {value}" for key, value in row[:"metric"][:-1].items())
            findings.append(
                f"The largest disagreement is in {row['metric']} at {keys}: "
                f"{format_cell(row['computed'])} here, against {row['published']}."
            )
        return findings

    def _build_table(self) -> pd.DataFrame:
        return format_table(self._comparison)

    @cached_property
    def _results(self) -> pd.DataFrame:
        """The study's summary table, if it has one with all of the file's columns; else errors."""
        if (summary := self.results.summary) is None:
            return self.errors
        names = {name.casefold() for name in [*summary.columns, *summary["method"]]}
        return summary if names.issuperset(map(str.casefold, self.cells)) else self.errors

    @cached_property
    def _comparison(self) -> pd.DataFrame:
        """A row per published value: its keys and metric, both values, and whether they agree."""
        with error_context(self.file_name):
            key_columns, value_columns = self._classify_columns()
            rows = [
                row
                for name, (metric, method) in value_columns.items()
                for row in self._compare_column(name, metric, method, key_columns)
            ]
            if not rows:
                raise InputError("there is no published value; add a column for a metric")
        return pd.DataFrame(rows)

    def _classify_columns(self) -> tuple[dict[str, str], dict[str, tuple[str, str | None]]]:
        """Map the file's columns to key columns, and the rest to (metric, method or None)."""
        result_columns = {name.casefold(): name for name in self._results.columns}
        methods = {name.casefold(): name for name in self._results["method"].unique()}
        leading_columns = self._results.loc[:0, :"method"].columns
        key_columns, value_columns = {}, dict[str, tuple[str, str | None]]()
        for name in self.cells:
            if column := result_columns.get(name.casefold()):
                is_metric = (
                    self._results[column].dtype.kind == "f" and column not in leading_columns
                )
                if is_metric and column not in _METHOD_SETTINGS:
                    value_columns[name] = column, None
                else:
                    key_columns[name] = column
            elif name.casefold() in methods and self.default_metric:
                metric = self.default_metric
                if metric not in self._results:  # the summary's min_coverage is of `coverage`
                    metric = re.sub("^(min|mean)_", "", metric)
                value_columns[name] = metric, methods[name.casefold()]
            else:
                choices = [*result_columns.values(), *methods.values()]
                raise build_unknown_name_error("column", name, choices)
        return key_columns, value_columns

    def _compare_column(
        self, name: str, metric: str, method: str | None, key_columns: dict[str, str]
    ) -> list[dict[str, Any]]:
        """Compare each non-empty cell of the file's column `name` with the mean of `metric`."""
        keys = {column: self.cells[source] for source, column in key_columns.items()}
        if method:
            keys["method"] = [method] * len(self.cells[name])
        if "method" not in keys:
            if self._results["method"].nunique() > 1:
                raise InputError(f"column {name!r} names no method; add a column 'method'")
            keys["method"] = [self._results["method"].iloc[0]] * len(self.cells[name])
        means = self._average_results(metric, list(keys))
        rows = []
        for index, text in enumerate(self.cells[name]):
            if not text:
                continue
            row_keys = {column: values[index] for column, values in keys.items()}
            location = format_list([f"{column} {value}" for column, value in row_keys.items()])
            if (printed := parse_printed_number(text)) is None:
                raise InputError(f"{text!r} in column {name!r}, at {location}, is not a number")
            if (result := means.get(tuple(map(_normalize_key, row_keys.values())))) is None:
                raise InputError(f"the study has no result at {location}; remove that row")
            (value, rounding), (mean, standard_error) = printed, result
            tolerance = rounding + _MONTE_CARLO_Z * standard_error + _FLOAT_TOLERANCE
            comparison = {"published": text, "computed": mean, "difference": mean - value}
            agrees = bool(abs(mean - value) <= tolerance)
            rows.append({**row_keys, "metric": metric, **comparison, "agrees": agrees})
        return rows

    def _average_results(
        self, metric: str, key_columns: Sequence[str]
    ) -> dict[tuple[object, ...], tuple[float, float]]:
        """Return the mean of `metric` and its standard error, by normalized key."""
        if self._results[metric].isna().all() and f"exact_{metric}" in self._results:
            metric = f"exact_{metric}"  # the study simulates nothing
        variances = self._results.get(f"{metric}_se", 0.0) ** 2
        values = pd.DataFrame({"value": self._results[metric], "variance": variances})
        groups = values.groupby([self._results[column] for column in key_columns])
        standard_errors = np.sqrt(groups["variance"].sum()) / groups.size()
        means = groups["value"].mean()
        keys = means.index.to_frame().itertuples(index=False)
        return {
            tuple(map(_normalize_key, key)): (float(mean), float(standard_error))
            for key, mean, standard_error in zip(keys, means, standard_errors, strict=True)
        }
