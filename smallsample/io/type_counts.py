"""Extraction of the input of `unseen`: the counts of types, such as species or words.

The supported layouts are running text, a frequency spectrum, a row per type, a row per sighting,
and a matrix of samples by types.
"""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from smallsample.errors import InputError, format_list
from smallsample.io.options import ReadOptions
from smallsample.io.progress import show_progress
from smallsample.io.schema import drop_summary_observations
from smallsample.io.table import Table
from smallsample.io.text import read_text_chunks
from smallsample.unseen.spectrum import Spectrum
from smallsample.unseen.words import WordCounts, count_words_by_segment
from smallsample.utils.arrays import Ints
from smallsample.utils.cells import flatten_cells, reshape_cells
from smallsample.utils.summary_rows import MARGIN_COLUMNS, find_summary_rows

# Column names with a known meaning, in the form that `Table.find_columns` expects.
_TOTAL_NAMES = ["total", "totals", "sum", "all", "grand_total", "row_total"]
_COUNT_NAMES = [
    "count", "counts", "n", "freq", "frequency", "abundance", "occurrences", "times", "total",
]  # fmt: skip
_R_NAMES = ["r", "frequency", "freq", "times", "occurrences"]
_N_R_NAMES = ["n_r", "nr", "types", "frequency_of_frequency"]
_SAMPLE_NAMES = ["site", "plot", "sample", "station", "quadrat", "transect", "trap", "location"]
_TYPE_NAMES = ["species", "taxon", "otu", "asv", "type", "word"]
_METADATA_NAMES = [
    "id", "no", "year", "month", "day", "date", "lat", "latitude", "lon", "longitude",
]  # fmt: skip
_LABEL_NAMES = [
    *_METADATA_NAMES,
    *(name + suffix for name in _SAMPLE_NAMES + _TYPE_NAMES for suffix in ("", "_id", "_no")),
]
_MEASUREMENT_NAME = re.compile(
    r"(depth|elev(ation)?|altitude|area|slope|aspect|temp(erature)?|ph|salinity|moisture|rainfall"
    r"|distance|effort|duration|easting|northing)(?![a-z])",
    re.IGNORECASE,
)

# For detecting a table in a file that is read as running text.
_FIELD = re.compile(r"[^\s,;|]+")
_NUMERIC_FIELD = re.compile(r'"?[0-9][0-9.]*"?')
_SAMPLE_CHARACTERS = 2**16
_MAX_NAME_FIELDS = 6


def _is_index_name(name: str) -> bool:
    """Return whether `name` is one that pandas or R gives to an exported index."""
    return name.startswith("Unnamed:") or name.lower() in ("rownames", "row.names", "index")


def _find_numeric_columns(table: Table) -> list[str]:
    """Return the numeric columns of `table`, except an exported index."""
    return [name for name in table.find_numeric_columns() if not _is_index_name(name)]


def _find_text_columns(table: Table) -> list[str]:
    numeric_columns = set(table.find_numeric_columns())
    return [name for name in table.columns if name not in numeric_columns]


def _drop_index_columns(table: Table, columns: list[str]) -> list[str]:
    """Return `columns` without a numeric exported index, unless that would leave none."""
    kept = [name for name in columns if not (_is_index_name(name) and table.is_numeric(name))]
    return kept or columns


def _has_unique_row_labels(table: Table) -> bool:
    """Return whether a text column is unique, apart from empty cells, which totals may have."""
    columns = map(table.get_text, _find_text_columns(table))
    return any(cells[cells != ""].is_unique for cells in columns)


# Running text


def read_words(path: Path, options: ReadOptions, keep_case: bool, force_text: bool) -> WordCounts:
    """Count the words in `path`. A file that resembles a table is an error unless `force_text`."""
    chunks = _track_progress(read_text_chunks(path, options), path.name)
    first_chunk = next(chunks, "")
    if not force_text:
        _check_not_tabular(first_chunk[:_SAMPLE_CHARACTERS])
    return count_words_by_segment(chain([first_chunk], chunks), keep_case)


def _check_not_tabular(sample: str) -> None:
    """Raise `InputError` if over 40% of fields are numbers, or most lines are name and count."""
    rows = [fields for line in sample.splitlines() if (fields := _FIELD.findall(line))]
    rows = [row for row in rows if any(map(str.isalnum, "".join(row)))]
    masks = [[bool(_NUMERIC_FIELD.fullmatch(field)) for field in row] for row in rows]
    entries = [mask for mask in masks if any(mask) and mask.count(False) <= _MAX_NAME_FIELDS]
    has_many_numbers = 5 * sum(map(sum, masks)) > 2 * sum(map(len, masks))
    if has_many_numbers or (len(entries) > 1 and 2 * len(entries) > len(rows)):
        column = "1" if entries and entries[-1][0] and not entries[-1][-1] else "2"
        raise InputError(
            "this is mostly numbers, or names with numbers, and so may be a table. Use --counts "
            f"COLUMN (with no header the columns are 1, 2, ...: --counts {column}), --spectrum, "
            "--samples or --sightings; or else --text"
        )


def _track_progress(chunks: Iterator[str], name: str) -> Iterator[str]:
    """Yield `chunks` while showing the progress of the input `name`."""
    with show_progress("characters") as update_progress:
        for chunk in chunks:
            update_progress(name, len(chunk), None)
            yield chunk


# Frequency spectrum: n_r types occur exactly r times


def looks_like_spectrum(table: Table) -> bool:
    """Return whether `table` has columns named like r and n_r, and no labels for its rows."""
    return _has_spectrum_names(table) and not _has_unique_row_labels(table)


def _has_spectrum_names(table: Table) -> bool:
    return bool(table.find_columns(_R_NAMES) and table.find_columns(_N_R_NAMES))


def read_spectrum(table: Table) -> Spectrum:
    """Read the columns named like r and n_r or, failing that, the only two numeric columns."""
    r_columns, n_r_columns = table.find_columns(_R_NAMES), table.find_columns(_N_R_NAMES)
    if _has_spectrum_names(table):
        columns = [r_columns[0], n_r_columns[0]]
    else:
        columns = _find_numeric_columns(table)
    if len(columns) != 2:
        raise InputError(
            f"a spectrum has the columns r and n_r; the header is: {format_list(table.columns)}"
        )
    if table.find_columns(["r"]) == columns[1:] or n_r_columns == columns[:1]:
        columns = columns[::-1]
    table.drop_summary_rows(columns[1:], integer=True)
    r, n_r = table.parse_valid_rows(lambda: table.parse_counts(columns)).T
    if not table.find_columns(["r", *_N_R_NAMES]):
        if _is_spectrum_reversed(r, n_r, columns):
            r, n_r, columns = n_r, r, columns[::-1]
        table.notes.append(f"column {columns[0]!r} is read as r, and {columns[1]!r} as n_r")
    table.reject_cells(pd.Series(r).duplicated().to_numpy(), columns, "is listed twice")
    return Spectrum.of(r, n_r)


def _is_spectrum_reversed(first: np.ndarray, second: np.ndarray, columns: list[str]) -> bool:
    """Return whether `second` is r, whose values are unique and usually increasing."""
    is_increasing = [bool((np.diff(values) > 0).all()) for values in (first, second)]
    is_unique = [np.unique(values).size == values.size for values in (first, second)]
    if is_increasing[1] and not is_unique[0]:
        return True
    if is_increasing[0] or not is_unique[1]:
        return False
    raise InputError(
        f"either of {format_list(columns)} could be the frequency r; name the columns r and n_r"
    )


# A row per type


def read_counts(table: Table, column: str | None) -> tuple[pd.DataFrame, str]:
    """Return the cells with the counts in `column` (detected if None) parsed, and its name."""
    column = _detect_count_column(table) if column is None else table.resolve_column(column)
    is_flat_list = len(_find_text_columns(table)) < 2  # subtotals need two levels of labels
    table.drop_summary_rows([column], integer=True, word_list=is_flat_list)
    counts = table.parse_valid_rows(lambda: table.parse_counts([column]))[:, 0].astype(np.int64)
    labels = _drop_index_columns(table, [name for name in table.columns if name != column])
    if labels:
        is_duplicate = table.frame.duplicated(labels) & (table.get_text(labels[0]) != "")
        table.reject_cells(
            is_duplicate.to_numpy(),
            labels,
            "is listed twice; give each type one row, or add rows up with --sightings COLUMN",
        )
    return table.frame.assign(**{column: counts}), column


def _detect_count_column(table: Table) -> str:
    """Return the column with each type's count; raise `InputError` if the layout is ambiguous."""
    numeric_columns = _find_numeric_columns(table)
    name_matches = table.find_columns(_COUNT_NAMES)
    candidates = (
        [name for name in name_matches if name in numeric_columns]
        or name_matches
        or numeric_columns
    )
    other_numeric_columns = [name for name in numeric_columns if name not in candidates]
    if len(candidates) != 1:
        is_unambiguous = False
    elif other_numeric_columns:
        # Without row labels this may be a spectrum, and with a total, a matrix of samples.
        is_unambiguous = _has_unique_row_labels(table) and (
            len(other_numeric_columns) == 1 or not table.find_columns(_TOTAL_NAMES)
        )
    elif len(_find_text_columns(table)) > 1:
        # Repeated labels may be sightings, or the same type in several samples.
        is_unambiguous = bool(name_matches) and _has_unique_row_labels(table)
    else:
        is_unambiguous = candidates[0] not in table.find_columns([*_METADATA_NAMES, "r", "n_r"])
    if not is_unambiguous:
        raise InputError(
            f"cannot tell what this holds; its columns are: {format_list(table.columns, 6)[:200]}. "
            "Use --counts COLUMN for a row per type, --spectrum for how many types were seen so "
            "many times, --samples rows or --samples columns for sites by species, "
            "--sightings COLUMN for a row per sighting, or --text"
        )
    return candidates[0]


# A row per sighting


def read_sightings(table: Table, column: str, weight: str | None) -> pd.DataFrame:
    """Count the types in `column`, each row `weight` times; return columns "type" and "count"."""
    column = table.resolve_column(column)
    weights: np.ndarray | int = 1
    if weight is None:
        if count_columns := [name for name in table.find_columns(_COUNT_NAMES) if name != column]:
            table.notes.append(
                f"each row counts once; --counts {count_columns[0]} adds that column up"
            )
        drop_summary_observations(table, column)
        table.drop_summary_rows([], categorical=True, word_list=True)  # a total among the types
    elif (weight := table.resolve_column(weight)) == column:
        raise InputError(
            f"--sightings and --counts name the same column, {column!r}; omit --counts to count "
            "each row once"
        )
    else:
        table.drop_summary_rows([weight], integer=True, by=[column])
        weights = table.parse_valid_rows(lambda: table.parse_counts([weight]))[:, 0].astype(
            np.int64
        )
    is_missing = table.get_text(column).isin(["", "NA", "N/A", "#N/A"]).to_numpy()
    if is_missing.any():
        table.notes.append(
            f"rows with no {column!r} are left out: {format_list(table.frame.index[is_missing], 6)}"
        )
    rows = pd.DataFrame({"type": table.parse_labels(column), "count": weights})[~is_missing]
    return rows.groupby("type", as_index=False, observed=True).sum()


# A matrix of samples by types


def read_samples(table: Table, by_row: bool) -> pd.DataFrame:
    """Return counts of shape (n_samples, n_types). `by_row` says that each row is a sample."""
    _promote_numeric_header(table)
    count_columns, label_columns = _split_matrix_columns(table, by_row)
    table.drop_summary_rows(count_columns, integer=True)
    values = table.parse_valid_rows(lambda: _parse_matrix(table, count_columns))
    label_columns = _drop_index_columns(table, label_columns)
    row_numbers = [f"row {row}" for row in table.frame.index] if not label_columns else None
    counts = pd.DataFrame(
        values, row_numbers or table.join_row_labels(label_columns), count_columns
    )
    is_first = count_columns[0] == table.columns[0] and not table.get_declared_type(
        count_columns[0]
    )
    if is_first and len(counts) > 1 and counts.iloc[:, 0].is_unique:
        raise InputError(
            f"column {count_columns[0]!r} may label the rows; if so call it id, or use "
            f"--column-type {count_columns[0]}=category; if it holds counts, use =count"
        )
    if table.options.summary_rows != "keep":  # the columns follow the rule for rows
        names = pd.DataFrame({"column": count_columns}, count_columns)
        summaries = find_summary_rows(
            names, values.T.astype(float), categorical=True, footers=MARGIN_COLUMNS
        )
        is_dropped, notes = summaries.resolve_rows(counts.T, table.options.summary_rows, "column")
        counts = counts.loc[:, ~is_dropped]
        table.notes += notes
    return counts if by_row else counts.T


def _promote_numeric_header(table: Table) -> None:
    """Make the first row of a headerless `table` its header, if it is like "species,1,2,3"."""
    if table.columns != [str(index + 1) for index in range(len(table.columns))]:
        return
    names = table.frame.iloc[0].astype(str).tolist()
    if names[0].lower() not in ("", *_SAMPLE_NAMES, *_TYPE_NAMES) or len(set(names)) < len(names):
        raise InputError(
            f"the table needs a header, but its first row holds numbers: {format_list(names, 6)}; "
            "if they name the columns, call the first column site or species"
        )
    names[0] = names[0] or "id"
    table.frame = table.frame.iloc[1:].set_axis(names, axis=1)
    if table.numeric_cells is not None and table.merged_cells is not None:
        table.numeric_cells = table.numeric_cells.iloc[1:].set_axis(names, axis=1)
        table.merged_cells = table.merged_cells.iloc[1:].set_axis(names, axis=1)


def _split_matrix_columns(table: Table, by_row: bool) -> tuple[list[str], list[str]]:
    """Return the count columns and the label columns, and add notes on ambiguous choices."""
    named = [*table.find_columns(_LABEL_NAMES), *filter(_MEASUREMENT_NAME.match, table.columns)]
    excluded = {name for name in named if not table.get_declared_type(name)}
    count_columns = [name for name in _find_numeric_columns(table) if name not in excluded]
    labels = table.frame.columns.difference(count_columns, sort=False).tolist()
    if not count_columns:
        raise InputError(f"there is no column of counts among: {format_list(table.columns, 6)}")
    if labels and labels[0] in table.find_columns(_TYPE_NAMES if by_row else _SAMPLE_NAMES):
        table.notes.append(f"each {labels[0]!r} is read as a {'sample' if by_row else 'type'}")
    if numeric_labels := table.find_numeric_columns(labels[1:]):
        table.notes.append(f"these columns are labels, not counts: {format_list(numeric_labels)}")
    return count_columns, labels


def _parse_matrix(table: Table, columns: list[str]) -> Ints:
    """Parse the counts in `columns`. Empty cells are 0, unless other cells hold an explicit 0."""
    values = table.convert_to_floats(columns, integer=True)
    is_nan = np.isnan(values)
    has_implicit_zeros = bool(is_nan.any() and not (values == 0).any())
    if has_implicit_zeros:
        cells = table.frame[columns]
        has_implicit_zeros = (
            reshape_cells(flatten_cells(cells).isin(["", "-"]), cells) == is_nan
        ).all()
    if has_implicit_zeros:
        table.notes.append("empty cells are read as 0")
    return np.nan_to_num(table.parse_counts(columns, allow_missing=has_implicit_zeros)).astype(
        np.int64
    )
