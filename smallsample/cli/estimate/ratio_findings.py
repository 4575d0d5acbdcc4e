"""The sentences of `estimate` on ratios to expected counts, and on the outliers of a funnel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from smallsample.cli.estimate.findings import format_interval_name
from smallsample.io.groups import Groups
from smallsample.rates.funnel import BINOMIAL, OUTER_TAIL_PROBABILITY, FunnelModel
from smallsample.rates.options import LOWEST, EstimateOptions
from smallsample.rates.prior.diagnostics import RATE_RANGE_LEVEL, compute_diagnostics
from smallsample.rates.ratios import RatioModel
from smallsample.utils.arrays import Ints

_MAX_NAMED_GROUPS = 5


@dataclass(frozen=True)
class OutcomeNames:
    """The user's names for the counts, such as "deaths" and "operations"."""

    successes: str | None = None
    trials: str = "trials"

    @property
    def rate(self) -> str:
        """A phrase such as "rate of deaths"."""
        return f"rate of {self.successes}" if self.successes else "rate"

    @property
    def events(self) -> str:
        """The name of the successes, or a generic one."""
        return self.successes or "successes"


def build_outcome_names(groups: Groups, success_values: list[str] | None) -> OutcomeNames:
    """Name the counts after the input columns. `success_values` are those of `--success`."""
    column = groups.success_column
    if success_values:
        column = f"{column} = {' or '.join(success_values)}"
    is_generic = not column or column.lower() in ("successes", "s")
    return OutcomeNames(None if is_generic else column, groups.trials_column or "trials")


def describe_ratios(
    estimates: pd.DataFrame,
    options: EstimateOptions,
    names: OutcomeNames,
    get_group_name: Callable[[int], str],
) -> str:
    """Name the groups whose interval excludes 1. Only `options.best` tells which side is worse."""
    ratios, lower, upper = estimates[["ratio", "ratio_lower", "ratio_upper"]].to_numpy().T
    sides = {
        "higher": np.flatnonzero(lower > 1)[np.argsort(-lower[lower > 1], kind="stable")],
        "lower": np.flatnonzero(upper < 1)[np.argsort(upper[upper < 1], kind="stable")],
    }
    worse_side = "higher" if options.best in (None, LOWEST) else "lower"
    sentences = []
    for side in sorted(sides, key=lambda side: side != worse_side):
        if not (rows := sides[side]).size:
            continue
        claim = f"{'has' if rows.size == 1 else 'have'} a {side} {names.rate} than expected"
        if options.best:
            verdict = "worse" if side == worse_side else "better"
            verb = "is" if rows.size == 1 else "are"
            claim = f"{verb} {verdict} than expected, with a {side} {names.rate}"
        listed = _format_groups(rows, lambda x: f"{get_group_name(x)} ({ratios[x]:.2f} times)")
        sentences.append(f"{rows.size:,} of {ratios.size:,} groups {claim}: {listed}.")
    if sentences:
        return " ".join(sentences)
    row = int(ratios.argmax() if worse_side == "higher" else ratios.argmin())
    claim = (
        "is clearly worse or better"
        if options.best
        else f"has a clearly higher or lower {names.rate}"
    )
    return (
        f"No group {claim} than expected. The {worse_side.removesuffix('er')}est ratio is that of "
        f"{get_group_name(row)}, {ratios[row]:.2f} ({format_interval_name(options)} "
        f"{lower[row]:.2f} to {upper[row]:.2f})."
    )


def describe_ratio_prior(model: RatioModel) -> list[str]:
    """Describe the learnt prior on the scale of the ratios, for an average case mix."""
    diagnostics = compute_diagnostics(model.training_model)
    if not diagnostics.rate_range:
        return []
    mean, low, high = np.divide([diagnostics.mean, *diagnostics.rate_range], model.pooled_rate)
    return [
        f"Learnt prior: mean ratio {mean:.2f}, with {RATE_RANGE_LEVEL:.0%} of the true ratios "
        f"between {low:.2f} and {high:.2f}."
    ]


def describe_outliers(funnel: FunnelModel, get_group_name: Callable[[int], str]) -> str:
    """Name the groups outside the limits of `funnel`, most extreme first."""
    level = f"{1 - 2 * OUTER_TAIL_PROBABILITY:.1%}"
    limits = f"the funnel's {level} {'binomial ' * (funnel.limit_type == BINOMIAL)}limits"
    if not (rows := funnel.outlier_indices).size:
        return f"No group is outside {limits}."

    def format_group(row: int) -> str:
        side = "below" if funnel.values[row] < funnel.limits.low[row] else "above"
        return f"{get_group_name(row)} ({side})"

    subject = f"{rows.size:,} of {funnel.values.size:,} groups {'is' if rows.size == 1 else 'are'}"
    return f"{subject} outside {limits}: {_format_groups(rows, format_group)}."


def _format_groups(rows: Ints, format_group: Callable[[int], str]) -> str:
    omitted_count = rows.size - _MAX_NAMED_GROUPS
    listed = ", ".join(map(format_group, rows[:_MAX_NAMED_GROUPS].tolist()))
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed
