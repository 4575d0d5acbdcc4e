"""Compare archived (`old`) with recomputed (`new`) result files.

A later release may add columns and keys, so only those of the old file are compared.
"""

import csv
import json
import math
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

from smallsample.errors import InputError, format_list
from smallsample.io.parquet import read_parquet
from smallsample.pipeline import layout, versions

TOLERANCE = 1e-7  # the accuracy of an exact value with a distorted prior

_NUMBER_PATTERN = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d{1,3})?)")
_BOUND_PATTERN = re.compile(r"([<>]|\\text(?:less|greater)\{\})?" + _NUMBER_PATTERN.pattern)
_RANKING_TABLES = ("ranking.csv", "pairs.csv")  # their numbers are also in ranking.json

type _Rows = list[list[str]]


def _read_revision(output_directory: Path) -> int:
    path = output_directory / layout.REQUIREMENTS
    text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    return versions.get_revision(versions.parse_requirements(text))


def _has_earlier_layout(old_directory: Path, new_directory: Path) -> bool:
    return _read_revision(old_directory) < versions.LAYOUT_REVISION <= _read_revision(new_directory)


def compare_parquet_tables(old_path: Path, new_path: Path) -> tuple[int, bool]:
    """Raise InputError if two Parquet tables differ by more than `TOLERANCE`.

    Return the row count, and whether the values are bitwise identical.
    """
    old, new = (read_parquet(path).to_pandas() for path in (old_path, new_path))
    if len(old) != len(new) or not set(old.columns) <= set(new.columns):
        raise InputError("it has other rows or columns")
    matches = pd.DataFrame({name: _match_values(old[name], new[name]) for name in old.columns})
    mismatch_mask = ~matches.all(axis=1)
    if mismatch_mask.any():
        row = int(mismatch_mask.argmax())
        column = matches.iloc[row].idxmin()
        location = format_list([f"{key} = {value}" for key, value in old.iloc[row, :3].items()])
        methods = old["method"][mismatch_mask].unique() if "method" in old else []
        method_note = f", all of the method {format_list(methods, 5)}" if len(methods) else ""
        raise InputError(
            f"at {location}, {column} was {old[column][row]} and is {new[column][row]} "
            f"({mismatch_mask.sum():,} of {len(old):,} rows differ{method_note})"
        )
    return len(old), old.equals(new[old.columns])


def _match_values(old: pd.Series, new: pd.Series) -> pd.Series:
    """Return a mask of the rows that agree. Missing values agree with each other."""
    if pd.api.types.is_float_dtype(old) and pd.api.types.is_numeric_dtype(new):
        return pd.Series(np.isclose(old, new, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True))
    return (old.astype(object) == new.astype(object)) | (old.isna() & new.isna())


def compare_text_tables(old_path: Path, new_path: Path, allow_rounding: bool, strict: bool) -> bool:
    """Raise InputError if two CSV or LaTeX tables differ. Return whether they were comparable.

    With `allow_rounding`, a last digit may be off by one. Unless `strict`, changes that a later
    release may make are ignored: captions, added columns and added digits. A table from before
    `LAYOUT_REVISION` is comparable only if it is a CSV file with the same rows and columns.
    """
    old, new = (_read_cells(path, include_captions=strict) for path in (old_path, new_path))
    if _has_earlier_layout(old_path.parents[1], new_path.parents[1]) and (
        old_path.suffix != ".csv"
        or old_path.name in _RANKING_TABLES
        or not _has_same_layout(old, new)
    ):
        return False
    if len(old) != len(new):
        raise InputError(f"it had {len(old)} lines and has {len(new)}")
    for line_number, (old_row, new_row) in enumerate(zip(old, new, strict=True), 1):
        if len(old_row) > len(new_row) or (strict and len(old_row) < len(new_row)):
            raise InputError(f"line {line_number} had {len(old_row)} cells and has {len(new_row)}")
        for old_cell, new_cell in zip(old_row, new_row, strict=False):
            if _is_same_text(old_cell, new_cell, allow_rounding):
                continue
            if strict or not _is_refinement(old_cell, new_cell):
                raise InputError(
                    f"in line {line_number}, {old_cell[:60]!r} is now {new_cell[:60]!r}"
                )
    return True


def _has_same_layout(old: _Rows, new: _Rows) -> bool:
    """Return whether the header, and every cell other than a decimal number, is unchanged."""
    if len(old) != len(new) or not old or old[0] != new[0][: len(old[0])]:
        return False
    return all(
        old_cell == new_cell
        or (column > 0 and "." in old_cell and _NUMBER_PATTERN.fullmatch(old_cell))
        for old_row, new_row in zip(old, new, strict=True)
        for column, (old_cell, new_cell) in enumerate(zip(old_row, new_row, strict=False))
    )


def _read_cells(path: Path, include_captions: bool) -> _Rows:
    """Split a table into cells. Unless `include_captions`, LaTeX lines with no `&` are blanked."""
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
    if path.suffix == ".csv":
        try:
            return list(csv.reader(lines))
        except csv.Error as error:
            raise InputError(str(error)) from None
    rows = [line if include_captions or " & " in line else "" for line in lines]
    return [[cell.strip() for cell in row.removesuffix("\\\\").split(" & ")] for row in rows]


def _is_same_text(old: str, new: str, allow_rounding: bool) -> bool:
    """Return whether two cells have equal text, and numbers that agree within tolerance."""
    old_parts, new_parts = _NUMBER_PATTERN.split(old), _NUMBER_PATTERN.split(new)
    if old_parts[::2] != new_parts[::2]:
        return False
    for old_number, new_number in zip(old_parts[1::2], new_parts[1::2], strict=True):
        abs_tol = max(1.5 * _get_resolution(old_number), TOLERANCE) if allow_rounding else 0
        if not math.isclose(
            float(old_number), float(new_number), rel_tol=TOLERANCE, abs_tol=abs_tol
        ):
            return False
    return True


def _is_refinement(old: str, new: str) -> bool:
    """Return whether `new` states the rounded `old` more precisely, as 0.9997 or >0.9999 does 1."""
    match = _BOUND_PATTERN.fullmatch(new)
    if match is None or not _NUMBER_PATTERN.fullmatch(old):
        return False
    inequality, new_number = match.groups()
    difference = abs(float(old) - float(new_number))
    old_resolution, new_resolution = _get_resolution(old) or 0.001, _get_resolution(new_number)
    if inequality:
        return difference < 1.5 * new_resolution
    return 0 < new_resolution < old_resolution and difference <= old_resolution / 2


def _get_resolution(number: str) -> float:
    """Return the place value of the last digit, or 0 for an integer, which is not rounded."""
    exponent = Decimal(number).as_tuple().exponent
    return float(f"1e{exponent}") if exponent else 0


def compare_json_files(old_path: Path, new_path: Path) -> None:
    """Raise InputError if two JSON objects differ, allowing `TOLERANCE` for floats."""
    try:
        old, new = (dict(json.loads(path.read_bytes())) for path in (old_path, new_path))
    except ValueError, TypeError:
        raise InputError("it is damaged") from None
    # Up to revision 2, small grids also got the asymptotic tests, at the top level.
    is_asymptotic_only = "asymptotic" not in old and not old.get("exact")
    if is_asymptotic_only and _has_earlier_layout(old_path.parent, new_path.parent):
        new = new.get("asymptotic", new)
    if differing_keys := [key for key in old if not _is_same_data(old[key], new.get(key))]:
        raise InputError(f"in {format_list(differing_keys)}")


def _is_same_data(old: object, new: object) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return all(_is_same_data(value, new.get(key)) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_same_data, old, new, strict=True))
    if isinstance(old, float) and isinstance(new, int | float):
        return math.isclose(old, new, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    return old == new
