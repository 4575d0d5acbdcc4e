"""The predictors of a group's rate: its parents, covariates and margins."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from smallsample.errors import InputError
from smallsample.utils.arrays import Floats, Ints

_MAX_MAGNITUDE = 1e150  # the variance of larger values would overflow


@dataclass(frozen=True)
class Factor:
    """A categorical column. `codes` has each row's index into the distinct `labels`."""

    name: str
    codes: Ints
    labels: pd.Index


@dataclass(frozen=True)
class NumericCovariate:
    """A numeric column."""

    name: str
    values: Floats


@dataclass(frozen=True)
class Predictors:
    """The predictor columns of a table. An instance without any is false.

    `parents` are nested factors, outermost first. `margins` are optional factors, which are used
    only as far as the size limits of the design allow.
    """

    parents: tuple[Factor, ...] = ()
    covariates: tuple[Factor | NumericCovariate, ...] = ()
    margins: tuple[Factor, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.parents or self.covariates or self.margins)

    def compute_strata(self, row_count: int) -> Ints:
        """Return the index of each row's innermost parent; all are 0 without parents."""
        strata = np.zeros(row_count, dtype=np.intp)
        for parent in self.parents:
            strata = pd.factorize(strata * len(parent.labels) + parent.codes)[0]
        return strata


NO_PREDICTORS = Predictors()


def encode_factor(column: pd.Series) -> Factor:
    """Encode `column` with string labels, so that 7 in one table matches '7' in another."""
    _validate_not_missing(column)
    codes, labels = column.factorize()
    if labels.dtype.kind == "f" and (labels % 1 == 0).all():
        labels = labels.astype(np.int64)
    string_codes, strings = pd.Index(np.asarray(labels.astype(str), dtype=object)).factorize()
    return Factor(str(column.name), string_codes[codes], strings)


def encode_covariate(column: pd.Series) -> Factor | NumericCovariate:
    """Encode numbers, datetimes and durations (in days) as numeric, and the rest as a factor."""
    _validate_not_missing(column)
    if column.dtype.kind in "mM":
        origin = pd.Timestamp(0, tz=column.dt.tz) if column.dtype.kind == "M" else pd.Timedelta(0)
        column = (column - origin) / pd.Timedelta(days=1)
    column = column.infer_objects()
    if column.dtype.kind not in "iuf":
        return encode_factor(column)
    values = column.to_numpy(float)
    if not (is_valid := np.abs(values) < _MAX_MAGNITUDE).all():
        index = int(is_valid.argmin())
        raise InputError(
            f"{_format_location(column, index)}: the value is too large: {values[index]:g}; "
            f"rescale the column to magnitudes below {_MAX_MAGNITUDE:g}"
        )
    return NumericCovariate(str(column.name), values)


def _validate_not_missing(column: pd.Series) -> None:
    if (is_missing := column.isna()).any():
        location = _format_location(column, int(np.argmax(is_missing)))
        raise InputError(f"{location}: the value is missing; fill it in or drop the row")


def _format_location(column: pd.Series, index: int) -> str:
    return f"row {column.index[index]}, column {str(column.name)!r}"
