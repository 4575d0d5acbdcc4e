"""The first sentences of the summary of `estimate`: the rates, or their comparisons."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from smallsample.rates.options import LOWER, EstimateOptions
from smallsample.rates.sequential import SEQUENTIAL
from smallsample.reporting.formatting import format_distinct, format_level, format_pvalue

_MAX_LISTED_COMPARISONS = 4  # more than this are counted instead of listed
_HETEROGENEITY_ALPHA = 0.05
_MAX_PRINTED_LIFT = 1000.0


def format_percentage(proportion: float, extra_digits: int = 0) -> str:
    """Format 100 times `proportion` with three significant digits, without a percent sign.

    >>> format_percentage(0.003311), format_percentage(-0.25), format_percentage(0.99999)
    ('0.331', '-25', '99.999')
    """
    if 0.99 < proportion < 1:
        extra_digits += int(-np.log10(1 - proportion)) - 1
    return np.format_float_positional(
        100 * proportion, 3 + extra_digits, fractional=False, trim="-"
    )


def format_interval_name(options: EstimateOptions) -> str:
    """Name the requested limits, as in "95% interval" or "95% sequential upper bound"."""
    method = "sequential " if options.interval == SEQUENTIAL else ""
    limits = f"{options.bound} bound" if options.bound else "interval"
    return f"{format_level(options.level)} {method}{limits}"


def _format_estimate(
    row: pd.Series, column: str, options: EstimateOptions, unit: str = "%"
) -> tuple[str, str]:
    """Format the estimate in `column` of `row`, and its limits, as percentages."""
    prefix = "" if column == "estimate" else f"{column}_"
    values = [row[column], row[f"{prefix}lower"], row[f"{prefix}upper"]]
    estimate, lower, upper = (
        f"over {_MAX_PRINTED_LIFT:,.0%}" if value > _MAX_PRINTED_LIFT else text + unit
        for value, text in zip(values, format_distinct(values, format_percentage), strict=True)
    )
    if options.bound:
        return estimate, lower if options.bound == LOWER else upper
    return estimate, f"{lower} to {upper}"


def describe_rates(
    estimates: pd.DataFrame, options: EstimateOptions, get_group_name: Callable[[int], str]
) -> str:
    """State the only group's rate, or the lowest and the highest. The function takes a position."""
    if len(estimates) == 1:
        estimate, limits = _format_estimate(estimates.iloc[0], "estimate", options)
        return f"The estimated rate is {estimate} ({format_interval_name(options)} {limits})."
    rates = estimates["estimate"].to_numpy()
    lowest, highest = int(rates.argmin()), int(rates.argmax())
    low, high = format_distinct([rates[lowest], rates[highest]], format_percentage)
    if np.isclose(rates[lowest], rates[highest], rtol=1e-9, atol=0):
        return (
            f"All {rates.size:,} groups have an estimated rate of {format_percentage(rates[0])}%."
        )
    return (
        f"The estimated rates of the {rates.size:,} groups range from {low}% "
        f"({get_group_name(lowest)}) to {high}% ({get_group_name(highest)})."
    )


def describe_comparisons(
    estimates: pd.DataFrame,
    options: EstimateOptions,
    reference_name: str,
    get_group_name: Callable[[int], str],
    class_count: int,
) -> list[str]:
    """Describe each group's comparison with its reference, or count them if there are many."""
    compared = np.flatnonzero(estimates["difference"].notna())
    if compared.size * class_count > max(_MAX_LISTED_COMPARISONS, class_count):
        subject = f"Of the {compared.size:,} groups that are compared with {reference_name}"
        return [f"{subject}, {_count_directions(estimates, options)}"]
    return [
        _describe_comparison(estimates.iloc[row], get_group_name(row), reference_name, options)
        for row in compared.tolist()
    ]


def describe_overall_effects(
    overall: pd.DataFrame, options: EstimateOptions, reference_name: str, parent_name: str
) -> list[str]:
    """Describe the rows of `estimate_overall_effect`. `parent_name` is the parents' column."""
    if len(overall) > _MAX_LISTED_COMPARISONS:
        subject = f"Overall, of the {len(overall):,} labels that are compared with {reference_name}"
        return [f"{subject} in several parents, {_count_directions(overall, options)}"]
    lines = []
    for label, row in overall.iterrows():
        comparison = _describe_comparison(row, str(label), reference_name, options)
        lines.append(f"Overall, across {row['parents']:,.0f} values of {parent_name}, {comparison}")
        if row["heterogeneity_p"] < _HETEROGENEITY_ALPHA:
            lines.append(
                f"That is an average: the lift of {label} differs by {parent_name} (Cochran's "
                f"test, p = {format_pvalue(row['heterogeneity_p'])})."
            )
    return lines


def _describe_comparison(
    row: pd.Series, name: str, reference_name: str, options: EstimateOptions
) -> str:
    if row["difference_lower"] > 0 or row["difference_upper"] < 0:
        direction = "higher" if row["difference"] > 0 else "lower"
        verdict = f"{name} has a {direction} rate than {reference_name}"
    elif options.best:  # the verdict of --best has another threshold
        verdict = f"{name} against {reference_name}"
    else:
        verdict = f"{name} does not clearly differ from {reference_name}"
    difference, limits = _format_estimate(row, "difference", options, unit="")
    sentence = (
        f"{verdict}: the difference is {difference} percentage points "
        f"({format_interval_name(options)} {limits})"
    )
    if not np.isfinite(row["lift"]):
        return f"{sentence}."
    lift, limits = _format_estimate(row, "lift", options)
    limits = f"{options.bound} bound {limits}" if options.bound else limits
    return f"{sentence}, a lift of {lift} ({limits})."


def _count_directions(rows: pd.DataFrame, options: EstimateOptions) -> str:
    higher, lower = (rows["difference_lower"] > 0).sum(), (rows["difference_upper"] < 0).sum()
    return (
        f"the rate is higher in {higher:,} and lower in {lower:,}, by the "
        f"{format_interval_name(options)} of the difference."
    )
