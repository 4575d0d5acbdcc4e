"""Find what differs between the results of two runs, A and B: their settings and their numbers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smallsample.pipeline import layout, versions
from smallsample.pipeline.stored_results import StoredResults

# The other tables are derived from these, or hold their inputs.
COMPARED_TABLES = (layout.ERRORS, layout.SECOND_ERRORS, "risks.parquet")
VALUE_COLUMNS = ["column", "a", "b", "difference", "z"]

_KEY_DIGITS = 12
_PROVENANCE_PREFIX = f"{layout.PROVENANCE}/"


class Difference(NamedTuple):
    """The values of the item `name` in A and in B. None means that the item is absent."""

    name: str
    a: Any
    b: Any


@dataclass(frozen=True)
class TableComparison:
    """The comparison of the table `name` in A and in B.

    Attributes
    ----------
    shared_keys
        The values, as text, that identify each pair of matched rows.
    only_in_a, only_in_b
        The same for the rows without a match.
    column_differences
        The columns that only one table has.
    values
        A row for each differing value, indexed by its row in `shared_keys`, with `VALUE_COLUMNS`.
        `z` is the difference over its standard error, were the two runs independent.
    """

    name: str
    shared_keys: pd.DataFrame
    only_in_a: pd.DataFrame
    only_in_b: pd.DataFrame
    column_differences: list[Difference]
    values: pd.DataFrame

    @property
    def is_equal(self) -> bool:
        """Whether both tables have the same rows, and equal values in their shared columns."""
        return not (len(self.values) or len(self.only_in_a) or len(self.only_in_b))


@dataclass(frozen=True)
class Comparison:
    """All differences between two results.

    Attributes
    ----------
    settings, versions
        The study's keys, and the libraries of both runs, that differ.
    user_files, reports
        The user's files, and the CSV tables of the report, whose checksums differ.
    release_notes
        How smallsample has changed this type of study between the two runs.
    rankings
        The methods of A and of B, from best to worst.
    """

    settings: list[Difference]
    user_files: list[Difference]
    versions: list[Difference]
    release_notes: list[str]
    tables: list[TableComparison]
    reports: list[Difference]
    rankings: tuple[list[str], list[str]]


def compare_results(a: StoredResults, b: StoredResults, tolerance: float) -> Comparison:
    """Compare `a` and `b`. Numbers agree if they do to `tolerance`, relatively or absolutely."""
    study_a, study_b = a.study, b.study
    checksums = list(_compare_shallowly(a.checksums, b.checksums))
    older, newer = sorted([a.versions, b.versions], key=versions.get_revision)
    kind = str(study_a.get("kind", "errors"))
    later_changes = versions.list_changes_since(newer, kind)
    return Comparison(
        settings=list(compare_settings(study_a, study_b)),
        user_files=[
            item._replace(name=item.name.removeprefix(_PROVENANCE_PREFIX))
            for item in checksums
            if item.name.startswith(_PROVENANCE_PREFIX)
            and item.name not in (layout.STUDY, layout.REQUIREMENTS)
        ],
        versions=[Difference(*item) for item in versions.list_differences(a.versions, b.versions)],
        release_notes=[
            change
            for change in versions.list_changes_since(older, kind)
            if change not in later_changes and kind == study_b.get("kind", "errors")
        ],
        tables=[
            compare_tables(name, _read_table(a, name), _read_table(b, name), tolerance)
            for name in COMPARED_TABLES
            if name in a.checksums or name in b.checksums
        ],
        reports=[
            item
            for item in checksums
            if item.name.startswith("tables/") and item.name.endswith(".csv")
        ],
        rankings=(a.read_ranking(), b.read_ranking()),
    )


def _read_table(results: StoredResults, name: str) -> pd.DataFrame:
    return results.read_table(name) if name in results.checksums else pd.DataFrame()


def _compare_shallowly(a: Mapping[str, Any], b: Mapping[str, Any]) -> Iterator[Difference]:
    items = (Difference(name, a.get(name), b.get(name)) for name in {**a, **b})
    return (item for item in items if item.a != item.b)


def compare_settings(a: Any, b: Any, key_path: str = "") -> Iterator[Difference]:
    """Yield the innermost values that differ. Entries with a `name` are matched by it."""
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            child_path = f"{key_path}.{key}" if key_path else key
            yield from compare_settings(a.get(key), b.get(key), child_path)
    elif (entries_a := _index_by_name(a)) and (entries_b := _index_by_name(b)):
        for name in entries_a | entries_b:
            child_path = f"{key_path}[{name}]"
            yield from compare_settings(entries_a.get(name), entries_b.get(name), child_path)
        order_a = [name for name in entries_a if name in entries_b]
        if order_a != (order_b := [name for name in entries_b if name in entries_a]):
            yield Difference(f"order of {key_path}", order_a, order_b)
    elif a != b and not (a in (None, [], {}) and b in (None, [], {})):
        yield Difference(key_path, a, b)


def _index_by_name(value: Any) -> dict[str, dict[str, Any]]:
    """Return the entries of the list `value` by name, or nothing unless all have distinct names."""
    if not isinstance(value, list):
        return {}
    entries = {
        str(entry["name"]): {key: item for key, item in entry.items() if key != "name"}
        for entry in value
        if isinstance(entry, dict) and "name" in entry
    }
    return entries if len(entries) == len(value) else {}


def compare_tables(
    name: str, a: pd.DataFrame, b: pd.DataFrame, tolerance: float
) -> TableComparison:
    """Match the rows of `a` and `b` by their key columns, and compare the other columns."""
    keys_a, keys_b = (_format_keys(table) for table in (a, b))
    columns = [item for item in a if item in b and item not in keys_a and item not in keys_b]
    rows_a, rows_b = _match_rows(keys_a, keys_b) if columns else (np.arange(0), np.arange(0))
    shared_keys = keys_a.iloc[rows_a].reset_index(drop=True)
    for key in keys_b.columns.difference(keys_a.columns, sort=False):
        if keys_b[key].nunique() > 1:
            shared_keys[key] = keys_b[key].to_numpy()[rows_b]
    matched_a = a.iloc[rows_a].reset_index(drop=True)
    matched_b = b.iloc[rows_b].reset_index(drop=True)
    values = [_compare_column(column, matched_a, matched_b, tolerance) for column in columns]
    columns_a, columns_b = (dict.fromkeys(table.columns, True) for table in (a, b))
    return TableComparison(
        name,
        shared_keys,
        keys_a.drop(index=rows_a),
        keys_b.drop(index=rows_b),
        list(_compare_shallowly(columns_a, columns_b)) if len(rows_a) else [],
        pd.concat(values) if values else pd.DataFrame(columns=VALUE_COLUMNS),
    )


def _format_keys(table: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that identify a row, as text: those up to `method`, and all of text."""
    columns = list(table.columns)
    leading_columns = columns[: columns.index("method") + 1] if "method" in columns else []
    keys = pd.DataFrame(index=range(len(table)))
    for name in columns:
        is_text = not pd.api.types.is_numeric_dtype(table[name])
        if is_text or (name in leading_columns and name != "repeats"):
            codes, unique_values = table[name].factorize(use_na_sentinel=False)
            keys[name] = np.array(list(map(_format_key, unique_values)), dtype=object)[codes]
    return keys


def _format_key(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.{_KEY_DIGITS}g}" if isinstance(value, float) else str(value)


def _match_rows(keys_a: pd.DataFrame, keys_b: pd.DataFrame) -> tuple[Any, Any]:
    """Return the indices of the pairs of rows that agree in all shared keys.

    If only one table varies a further key, each of its rows is matched with the other's one row.
    If both do, the pairs would be arbitrary, so there are none.
    """
    shared = [name for name in keys_a if name in keys_b]
    a, b = keys_a[shared], keys_b[shared]
    if not shared or (a.duplicated().any() and b.duplicated().any()):
        rows = np.arange(len(keys_a) if keys_a.equals(keys_b) else 0)
        return rows, rows
    # Integer labels cannot collide with the name of a factor.
    pairs = a.reset_index(names=[0]).merge(b.reset_index(names=[1]), on=shared)
    return pairs[0].to_numpy(int), pairs[1].to_numpy(int)


def _compare_column(name: str, a: pd.DataFrame, b: pd.DataFrame, tolerance: float) -> pd.DataFrame:
    values_a, values_b = (table[name].to_numpy(float, na_value=np.nan) for table in (a, b))
    with np.errstate(all="ignore"):
        is_equal = np.isclose(values_b, values_a, rtol=tolerance, atol=tolerance, equal_nan=True)
        difference = values_b - values_a
        z = np.full(len(a), np.nan)
        if f"{name}_se" in a and f"{name}_se" in b:
            standard_error = np.hypot(a[f"{name}_se"], b[f"{name}_se"]).to_numpy(float)
            z = np.where(standard_error > 0, difference / standard_error, np.nan)
    values = dict(zip(VALUE_COLUMNS, [name, values_a, values_b, difference, z], strict=True))
    return pd.DataFrame(values)[~is_equal]


def format_locations(keys: pd.DataFrame) -> pd.Series:
    """Describe each row of `keys`, such as 'p=0.5, size=2'. Omit the method and blank keys."""
    text = pd.Series("", index=keys.index, dtype=object)
    for name in keys.columns.drop("method", errors="ignore"):
        text += (f", {name}=" + keys[name].astype(object)).where(keys[name] != "", "")
    return text.str.removeprefix(", ")
