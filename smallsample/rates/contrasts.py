"""The output columns that compare groups with their references: `p_better`, difference and lift."""

import numpy as np

from smallsample.rates.comparison import BetaPairs, compute_difference_intervals
from smallsample.rates.options import LOWER, LOWEST, EstimateOptions
from smallsample.rates.sequential import (
    SEQUENTIAL,
    Counts,
    compute_sequential_difference,
    compute_sequential_ratio,
)
from smallsample.utils.arrays import Floats

# With more rows to compare, approximations replace some or all of the quadrature.
_MAX_ROWS_EXACT_PROBABILITY = 2_000
_MAX_ROWS_EXACT_INTERVAL = 200
# By the prefix of an interval's columns, the limits that exclude no value.
_TRIVIAL_LIMITS = {"": (0.0, 1.0), "difference_": (-1.0, 1.0), "lift_": (-1.0, np.inf)}


def compare_groups(
    pairs: BetaPairs, counts: Counts, reference: Counts, options: EstimateOptions, row_count: int
) -> dict[str, Floats]:
    """Compute `p_exceeds`, and the limits of the `difference` and of the `log_ratio` of the rates.

    The limits come from the joint posterior `pairs`, or for a confidence sequence from the counts.
    `row_count` is the number of rows that are compared in all, which determines the accuracy.
    """
    level = options.two_sided_level
    if options.interval == SEQUENTIAL:
        difference = np.array(compute_sequential_difference(counts, reference, level))
        with np.errstate(divide="ignore"):
            log_ratio = np.log(compute_sequential_ratio(counts, reference, level))
    else:
        exact = row_count <= _MAX_ROWS_EXACT_INTERVAL
        difference, log_ratio = compute_difference_intervals(pairs, level, exact)
    return {
        "p_exceeds": pairs.compute_exceedance_probability(row_count <= _MAX_ROWS_EXACT_PROBABILITY),
        "difference_lower": difference[0],
        "difference_upper": difference[1],
        "log_ratio_lower": log_ratio[0],
        "log_ratio_upper": log_ratio[1],
    }


def build_contrast_columns(
    comparison: dict[str, Floats], rates: Floats, reference_rates: Floats, options: EstimateOptions
) -> dict[str, Floats]:
    """Build the output columns from the result of `compare_groups` and the point estimates."""
    p_exceeds, tail = comparison["p_exceeds"], (1 - options.two_sided_level) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = {"difference": rates - reference_rates, "lift": rates / reference_rates - 1}
    for end, probability, extend in (("lower", 1 - tail, np.fmin), ("upper", tail, np.fmax)):
        difference, log_ratio = comparison[f"difference_{end}"], comparison[f"log_ratio_{end}"]
        if options.interval != SEQUENTIAL:
            # The limits and p_exceeds have separate numerical errors, so it decides the signs.
            difference, log_ratio = np.copysign([difference, log_ratio], p_exceeds - probability)
        columns[f"difference_{end}"] = extend(difference, columns["difference"])
        columns[f"lift_{end}"] = extend(np.expm1(log_ratio), columns["lift"])
    columns["p_better"] = 1 - p_exceeds if options.best == LOWEST else p_exceeds
    return columns | apply_bound(columns, options.bound) if options.bound else columns


def apply_bound(columns: dict[str, Floats], bound: str) -> dict[str, Floats]:
    """Return the trivial limits that make each interval in `columns` a one-sided `bound`."""
    index, end = (1, "upper") if bound == LOWER else (0, "lower")
    return {
        prefix + end: np.full(columns[prefix + end].shape, limits[index])
        for prefix, limits in _TRIVIAL_LIMITS.items()
        if prefix + end in columns
    }
