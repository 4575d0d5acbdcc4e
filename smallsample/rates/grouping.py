"""Grouping of rows: finding duplicates, and aggregating observations into counts."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.rates.effective_counts import (
    SAMPLING,
    WEIGHT_TYPES,
    compute_effective_counts,
    explain_weight_ambiguity,
)
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.labels import to_pandas
from smallsample.utils.validation import as_counts

MAX_CLASSES = 200
MAX_CELLS = 2 * 10**7  # groups times classes


def count_outcomes(
    rows: pd.DataFrame,
    outcome: str,
    by: str | Sequence[str] = (),
    weight: str | None = None,
    *,
    weight_type: str | None = None,
    cluster: str | None = None,
) -> pd.DataFrame:
    """Count the observations of each class of an outcome in each group.

    With sampling weights or clusters, the result is the effective counts: those of a simple random
    sample with the same proportions and variance [1]_ [2]_. They are fractional, so pass
    ``weighted=True`` to `estimate` or `estimate_classes`.

    Parameters
    ----------
    rows : pandas, polars or Arrow frame
        One row per observation.
    outcome : str
        Name of the column with each observation's class. It must have no missing values, and at
        most 200 classes.
    by : str or sequence of str, default=()
        Names of the columns that define the groups. A missing label forms a group of its own. By
        default, all rows form one group.
    weight : str, optional
        Name of a column of non-negative weights.
    weight_type : {'frequency', 'sampling'}, optional
        A frequency weight is the number of observations that a row represents. A sampling weight is
        proportional to the number of population members that one observation represents. The
        default is 'frequency', or an error if the weights look like rounded sampling weights.
    cluster : str, optional
        Name of a column that identifies correlated observations, such as the visits of one visitor.

    Returns
    -------
    DataFrame of shape (n_groups, n_classes)
        The counts. Groups and classes are in order of first appearance.

    See Also
    --------
    estimate_classes : Estimate class probabilities from these counts.

    References
    ----------
    .. [1] Kish, L. (1965). Survey Sampling. Wiley.
    .. [2] Rao, J. N. K. and Scott, A. J. (1992). A simple method for the analysis of clustered
       binary data. Biometrics, 48(2), 577-585.

    Examples
    --------
    >>> import pandas as pd
    >>> rows = pd.DataFrame({"x": list("aaabbc"), "y": [1, 1, 0, 0, 0, 1]})
    >>> count_outcomes(rows, "y", "x")[1].to_dict()
    {'a': 2, 'b': 0, 'c': 1}

    Unequal sampling weights make six respondents as informative as four:

    >>> rows["w"] = [300, 100, 400, 100, 100, 0]
    >>> count_outcomes(rows, "y", weight="w", weight_type="sampling").sum(axis=1).round().item()
    4.0
    """
    rows = to_pandas(rows)
    keys = [by] if isinstance(by, str) else list(by)
    _validate_columns(rows, outcome, keys, [name for name in (weight, cluster) if name is not None])
    if weight_type is not None and weight_type not in WEIGHT_TYPES:
        raise build_unknown_name_error("weight_type", str(weight_type), WEIGHT_TYPES)
    if weight_type and weight is None:
        raise InputError(f"weight_type={weight_type!r} requires weight, the name of a column")
    class_codes, classes = _factorize_column(rows[outcome], "outcome")

    group_codes, index = factorize_rows(rows[keys]), pd.RangeIndex(1)
    if keys:
        index = rows[keys].iloc[find_first_rows(group_codes)].set_index(keys).index
    cell_count = len(index) * len(classes)
    if len(classes) > MAX_CLASSES or cell_count > MAX_CELLS:
        raise InputError(
            f"column {outcome!r} has {len(classes):,} classes in {len(index):,} groups; "
            f"the limits are {MAX_CLASSES} classes, and {MAX_CELLS:,} groups x classes"
        )
    weights = None if weight is None else as_counts(rows[weight], weight)
    sum_by_group = partial(_tabulate_classes, group_codes, len(index), class_codes, len(classes))
    counts = sum_by_group(weights)
    # Fractional counts need no check here, since `estimate` rejects them by default.
    is_unchecked = weight_type is None and weights is not None and not (counts % 1).any()
    if is_unchecked and (
        reason := explain_weight_ambiguity(str(weight), counts, sum_by_group(None))
    ):
        raise InputError(
            f"column {weight!r} {reason}, so it may hold sampling weights; pass "
            "weight_type='sampling' if each row is one observation, or weight_type='frequency' "
            "if it counts observations"
        )
    if counts.size and (weight_type == SAMPLING or cluster is not None):
        cluster_codes = None if cluster is None else _factorize_column(rows[cluster], "cluster")[0]
        counts = _count_effective_outcomes(
            group_codes, class_codes, cluster_codes, weights, weight_type == SAMPLING
        )
    return pd.DataFrame(counts, index, classes.rename(outcome))


def _factorize_column(column: pd.Series, role: str) -> tuple[Ints, pd.Index]:
    """Encode `column`, which must have no missing values. `role` names it in the error."""
    codes, values = column.factorize(use_na_sentinel=False)
    if values.hasnans:
        raise InputError(
            f"row {column.isna().idxmax()}, column {column.name!r}: the {role} is missing"
        )
    return codes, values


def _tabulate_classes(
    codes: Ints, code_count: int, class_codes: Ints, class_count: int, weights: Floats | None
) -> NDArray[Any]:
    """Sum `weights`, or count rows, into a table of shape (code_count, class_count)."""
    cells = np.bincount(codes * class_count + class_codes, weights, code_count * class_count)
    return cells.reshape(code_count, class_count)


def _count_effective_outcomes(
    group_codes: Ints,
    class_codes: Ints,
    cluster_codes: Ints | None,
    weights: Floats | None,
    is_sampling: bool,
) -> Floats:
    """Aggregate the observations by group and cluster, and compute the effective counts."""
    rows, inverse = find_unique_rows(
        group_codes, *([] if cluster_codes is None else [cluster_codes])
    )
    class_count = class_codes.max() + 1
    if rows.size * class_count > MAX_CELLS:
        raise InputError(
            f"there are {rows.size:,} clusters and {class_count} classes; the limit is "
            f"{MAX_CELLS:,} clusters x classes"
        )
    tabulate = partial(_tabulate_classes, inverse, rows.size, class_codes, class_count)
    return compute_effective_counts(
        group_codes[rows],
        tabulate(weights),
        tabulate(None),
        tabulate(weights**2) if is_sampling and weights is not None else None,
        None if cluster_codes is None else cluster_codes[rows],
    ).counts


def _validate_columns(rows: object, outcome: str, keys: list[str], others: list[str]) -> None:
    """Check that `rows` is a frame with these columns, and that `outcome` and `keys` differ."""
    if not isinstance(rows, pd.DataFrame):
        raise InputError(f"rows must be a pandas, polars or Arrow frame, not {type(rows).__name__}")
    for name in [outcome, *keys, *others]:
        if name not in rows.columns:
            raise build_unknown_name_error("column", name, list(map(str, rows.columns)))
    if outcome in keys or len(set(keys)) < len(keys):
        raise InputError(
            "the outcome and the columns to group by must all be different; "
            f"got outcome={outcome!r}, by={keys}"
        )


def factorize_rows(keys: pd.DataFrame) -> Ints:
    """Encode each distinct row of `keys` as an integer, from 0 in order of first appearance."""
    combined: Ints = np.zeros(len(keys), dtype=np.intp)
    code_count = 1
    for _, column in keys.items():
        if isinstance(column.dtype, pd.CategoricalDtype):  # a missing value has the code -1
            codes, cardinality = column.cat.codes.to_numpy(), len(column.cat.categories) + 1
        else:
            codes, values = column.factorize(use_na_sentinel=False)
            cardinality = len(values)
        if code_count * cardinality >= 2**62:  # renumber to avoid overflow
            combined, code_count = pd.factorize(combined)[0], len(keys)
        combined *= cardinality
        combined += codes
        code_count *= cardinality
    group_codes: Ints = pd.factorize(combined, size_hint=min(code_count, len(keys)))[0]
    return group_codes


def find_first_rows(group_codes: Ints) -> Ints:
    """Find the index of the first occurrence of each code from `factorize_rows`."""
    running_max = np.maximum.accumulate(group_codes)
    return np.searchsorted(running_max, np.arange(group_codes.max(initial=-1) + 1))


def find_unique_rows(*columns: Floats | Ints) -> tuple[Ints, Ints]:
    """Find the distinct combinations of values in `columns`, so that each is computed once.

    Returns `(rows, inverse)`, like the index and inverse of `np.unique` but without sorting: `rows`
    has one row index per combination, and `column[rows][inverse]` equals `column`.
    """
    inverse, combinations = pd.factorize(columns[0])
    for column in columns[1:]:
        codes, values = pd.factorize(column)
        inverse *= values.size
        inverse += codes
        inverse, combinations = pd.factorize(inverse)
    rows = np.empty(combinations.size, dtype=np.intp)
    rows[inverse] = np.arange(inverse.size)
    return rows, inverse
