"""`smallsample compare`: show what differs between two results or archives."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option
lazy import pandas as pd

from smallsample.cli.options import OutputFormat, OutputPath
from smallsample.errors import InputError, format_list
lazy from smallsample.cli.output import (
    DisplayBlock,
    Result,
    ResultWriter,
    format_preview,
    validate_output_paths,
)
lazy from smallsample.pipeline.differences import (
    Comparison,
    Difference,
    TableComparison,
    compare_results,
    format_locations,
)
lazy from smallsample.pipeline.layout import MANIFEST
lazy from smallsample.pipeline.stored_results import StoredResults, open_results

_ROW_COLUMNS = ["section", "name", "method", "location", "a", "b", "difference", "z"]
_MAX_DISPLAYED_ROWS = 30
_MAX_VALUE_LENGTH = 100


def compare_runs(
    a: Annotated[Path, Argument(help="An output directory, or an archive.")],
    b: Annotated[Path, Argument(help="Another.")],
    tolerance: Annotated[
        float, Option(metavar="X", help="Numbers that agree to this count as equal.")
    ] = 1e-7,
    exit_code: Annotated[
        bool, Option("--exit-code", help="Exit with status 3 if the numbers differ.")
    ] = False,
    output_format: OutputFormat = None,
    output_path: OutputPath = None,
) -> None:
    """Show what differs between two results or archives, in settings and in numbers."""
    if not 0 <= tolerance < math.inf:
        raise InputError(f"--tolerance must be 0 or a positive number; got {tolerance}")
    with ExitStack() as stack:
        sides = [stack.enter_context(open_results(path)) for path in (a, b)]
        input_paths = [path for side in sides for path in _list_files(side)]
        writer = ResultWriter(output_format, output_path, [a, b])
        validate_output_paths({"--out": output_path} if output_path else {}, input_paths)
        comparison = compare_results(sides[0], sides[1], tolerance)
    is_equal = all(table.is_equal for table in comparison.tables)
    conclusion = _summarize_comparison(comparison, tolerance)
    rows = pd.DataFrame() if writer.output_format == "table" else _build_rows(comparison)
    writer.write(
        Result(
            rows=rows,
            json_fields={
                "a": str(a),
                "b": str(b),
                "tolerance": tolerance,
                "same_settings": not (comparison.settings or comparison.user_files),
                "same_numbers": is_equal,
                "ranking_a": comparison.rankings[0],
                "ranking_b": comparison.rankings[1],
            },
            json_rows_key="differences",
            display=[f"A is {a}, and B is {b}.", conclusion, *_describe_comparison(comparison)],
            title="Differences between two results",
            conclusion=[conclusion],
            caption="Differences between the results A and B.",
        )
    )
    if exit_code and not is_equal:
        raise Exit(3)


def _list_files(results: StoredResults) -> list[Path]:
    names = [MANIFEST, *results.checksums] if results.path.is_dir() else []
    return [results.path / name for name in names]


def _summarize_comparison(comparison: Comparison, tolerance: float) -> str:
    """Return the headline: whether the settings differ, and how many rows do."""
    tables = comparison.tables
    shared_count = sum(len(table.shared_keys) for table in tables)
    differing_count = sum(table.values.index.nunique() for table in tables)
    unmatched_count = sum(len(table.only_in_a) + len(table.only_in_b) for table in tables)
    if comparison.settings:
        settings = "The settings differ."
    elif comparison.user_files:
        settings = "The settings are the same, but your files differ."
    else:
        settings = "The settings are the same."
    if not shared_count:
        return f"{settings} The results have no row in common."
    rows = "shared rows" if unmatched_count else "rows"
    if differing_count:
        return f"{settings} The numbers differ in {differing_count:,} of {shared_count:,} {rows}."
    return f"{settings} All {shared_count:,} {rows} agree to {tolerance:g}."


def _describe_comparison(comparison: Comparison) -> Iterator[DisplayBlock]:
    for item in comparison.settings:
        yield f"Setting {item.name}: {_describe_setting(item)}."
    yield from _describe_items("Your files", comparison.user_files)
    if comparison.versions:
        changes = [f"{name} {a} -> {b}" for name, a, b in comparison.versions]
        yield f"Versions, from A to B: {format_list(changes, 6)}."
    for note in comparison.release_notes:
        yield f"Between these releases, {note}."
    for table in comparison.tables:
        yield from _describe_table(table)
    ranking_a, ranking_b = comparison.rankings
    if ranking_a and ranking_b and ranking_a != ranking_b:
        yield f"Ranking in A, best first: {format_list(ranking_a)}."
        yield f"Ranking in B, best first: {format_list(ranking_b)}."
    yield from _describe_items("The report's tables", comparison.reports)


def _describe_setting(item: Difference) -> str:
    if item.a is None or item.b is None:
        side, value = ("B", item.b) if item.a is None else ("A", item.a)
        return f"only in {side}, as {_shorten_value(value)}"
    if isinstance(item.a, list) and isinstance(item.b, list) and len(item.a + item.b) > 10:
        extras = {
            "A": [value for value in item.a if value not in item.b],
            "B": [value for value in item.b if value not in item.a],
        }
        parts = [
            f"only {side} has {_shorten_value(values)}" for side, values in extras.items() if values
        ]
        return ", and ".join(parts) or "the same values in another order"
    return f"{_shorten_value(item.a)} in A, and {_shorten_value(item.b)} in B"


def _serialize_value(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def _shorten_value(value: Any) -> str:
    text = str(_serialize_value(value))
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 1]}\u2026"


def _describe_items(subject: str, items: Sequence[Difference]) -> Iterator[str]:
    """Yield a sentence for those of `items` that differ, and for those on one side only."""
    groups = {
        "that differ": [item.name for item in items if item.a and item.b],
        "only in A": [item.name for item in items if not item.b],
        "only in B": [item.name for item in items if not item.a],
    }
    for label, names in groups.items():
        if names:
            yield f"{subject} {label}: {format_list(names, 8)}."


def _describe_table(table: TableComparison) -> Iterator[DisplayBlock]:
    for side, keys in (("A", table.only_in_a), ("B", table.only_in_b)):
        if len(keys):
            causes = _describe_unmatched_keys(keys, table.shared_keys)
            yield f"Rows of {table.name} only in {side}: {len(keys):,}{causes}."
    yield from _describe_items(f"Columns of {table.name}", table.column_differences)
    if len(table.values):
        yield f"The table has the largest difference in {table.name} for each method and column."
        yield from format_preview(_summarize_values(table), _MAX_DISPLAYED_ROWS)


def _describe_unmatched_keys(keys: pd.DataFrame, shared_keys: pd.DataFrame) -> str:
    """Name the values of each key that no shared row has."""
    parts = []
    for name in keys.columns.intersection(shared_keys.columns) if len(shared_keys) else []:
        if values := list(keys[name][~keys[name].isin([*shared_keys[name], ""])].unique()):
            parts.append(f"{name} {format_list(values, 6)}")
    return f", with {'; '.join(parts)}" if parts else ""


def _list_values(table: TableComparison, values: pd.DataFrame) -> pd.DataFrame:
    """Add the method and the location to some of `table.values`."""
    keys = table.shared_keys.iloc[values.index].reset_index(drop=True)
    return values.reset_index(drop=True).assign(
        method=keys.get("method", ""), location=format_locations(keys)
    )


def _summarize_values(table: TableComparison) -> pd.DataFrame:
    """Select the largest difference of each method and column. Omit implied standard errors."""
    values = table.values
    values = values[~values["column"].isin([f"{name}_se" for name in values["column"].unique()])]
    methods = table.shared_keys.get("method", pd.Series("", table.shared_keys.index))
    values = values.assign(
        method=methods.to_numpy()[values.index],
        magnitude=values["difference"].abs().fillna(math.inf),
        position=values["column"].factorize()[0],
    )
    groups = ["position", "method"]
    values["rows"] = values.groupby(groups)["a"].transform("size").to_numpy()
    largest = values.sort_values([*groups, "magnitude"], ascending=[True, True, False])
    summary = _list_values(table, largest.drop_duplicates(groups))
    summary["difference"] = summary["difference"].map("{:+.3g}".format, na_action="ignore")
    summary["z"] = summary["z"].map("{:+.1f}".format, na_action="ignore")
    summary = summary.rename(columns={"a": "A", "b": "B", "difference": "B - A", "location": "at"})
    columns = ["column", "method", "rows", "A", "B", "B - A", "z", "at"]
    return summary[[name for name in columns if name != "z" or summary["z"].notna().any()]]


def _build_rows(comparison: Comparison) -> pd.DataFrame:
    """Return a row for every difference. `a` and `b` are text, since settings are among them."""
    sections = {
        "settings": comparison.settings,
        "files": comparison.user_files,
        "versions": comparison.versions,
        "report": comparison.reports,
    }
    parts = [_list_items(section, items) for section, items in sections.items()]
    for table in comparison.tables:
        parts.append(_list_items(table.name, table.column_differences))
        for side, keys in (("a", table.only_in_a), ("b", table.only_in_b)):
            unmatched = {"method": keys.get("method"), "location": format_locations(keys)}
            parts.append(
                pd.DataFrame(unmatched).assign(section=table.name, name="row", **{side: "true"})
            )
        values = _list_values(table, table.values).rename(columns={"column": "name"})
        parts.append(values.astype({"a": str, "b": str}).assign(section=table.name))
    rows = pd.concat([part for part in parts if len(part)] or [pd.DataFrame()], ignore_index=True)
    dtypes = {name: float if name in ("difference", "z") else "str" for name in _ROW_COLUMNS}
    return rows.reindex(columns=_ROW_COLUMNS).astype(dtypes)


def _list_items(section: str, items: Sequence[Difference]) -> pd.DataFrame:
    rows = [(section, name, _serialize_value(a), _serialize_value(b)) for name, a, b in items]
    return pd.DataFrame(rows, columns=["section", "name", "a", "b"])
