"""The options and steps of `estimate` for intervals, and for comparing groups or methods."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from smallsample.cli.estimate.model import ModelOptions
from smallsample.cli.options import Level, Seed, declare_choice
from smallsample.cli.parsing import OptionGroup
from smallsample.errors import InputError, format_list
lazy from smallsample.cli.output import Result, ResultWriter
lazy from smallsample.io.groups import Groups
lazy from smallsample.rates.model_selection import (
    LEARNT_FLAT,
    TRAINING_FRACTION,
    compare_methods_multiclass,
)
lazy from smallsample.rates.options import EstimateOptions
lazy from smallsample.reporting.formatting import format_table
lazy from smallsample.user_code.loading import load_function


@dataclass(frozen=True, kw_only=True)
class InferenceOptions(OptionGroup):
    """The intervals, the comparisons between groups, and the comparison of methods."""

    help_panel = "Intervals and comparisons"

    interval: Annotated[
        str | None,
        declare_choice(
            "KIND",
            "posterior, wilson, jeffreys, clopper-pearson, mid-p, agresti_coull or wald; or "
            "sequential, which holds however often you look.",
        ),
    ] = None
    level: Level = 0.95
    bound: Annotated[
        str | None, declare_choice("END", "lower or upper: give only that limit, one-sided.")
    ] = None
    above: Annotated[
        float | None, Option(metavar="P", help="Add the probability that each rate exceeds P.")
    ] = None
    versus: Annotated[
        str | None,
        Option(metavar="GROUP", help="Compare each rate with this group's, or its parent's own."),
    ] = None
    best: Annotated[
        str | None,
        declare_choice("END", "highest or lowest: add each group's probability of being that."),
    ] = None
    compare: Annotated[
        bool, Option("--compare", help="Rank the methods on held-out trials of these data.")
    ] = False
    seed: Seed = 0

    def get_estimate_arguments(self) -> dict[str, Any]:
        """Return the fields of `EstimateOptions` that these options set without the table."""
        return {
            "requested_interval": self.interval,
            "level": self.level,
            "above": self.above,
            "best": self.best,
            "bound": self.bound,
        }

    def list_ratio_conflicts(self) -> list[str]:
        """Return the given flags that do not apply to ratios of observed to expected."""
        return self.list_given_flags("versus", "above") + ["--compare"] * self.compare

    def validate_compare(self, model_options: ModelOptions, output_conflicts: list[str]) -> None:
        """Reject a custom method without `--compare`, and flags that conflict with `--compare`."""
        if model_options.custom_method and not self.compare:
            raise InputError(
                f"--method {model_options.custom_method} is a custom estimator, which only "
                "--compare takes; add --compare"
            )
        conflicts = [
            *model_options.list_compare_conflicts(),
            *self.list_given_flags("bound", "above", "versus", "best"),
            *output_conflicts,
        ]
        if self.compare and conflicts:
            raise InputError(
                f"--compare ranks all the methods; omit {format_list(conflicts)}. To add a custom "
                "estimator, use --method FILE.py:FUNCTION"
            )


def resolve_reference(
    options: InferenceOptions, estimate_options: EstimateOptions, groups: Groups
) -> EstimateOptions:
    """Return `estimate_options` with the row indices of the group that `--versus` names."""
    if options.versus is None:
        return estimate_options
    return replace(estimate_options, versus=groups.find_reference(options.versus))


def compare_methods(
    options: InferenceOptions, model_options: ModelOptions, groups: Groups, writer: ResultWriter
) -> Result:
    """Rank the built-in methods, and any custom one, by their log-loss on held-out trials."""
    reference = model_options.custom_method
    size_trend = model_options.get_estimate_arguments()["size_trend"]
    with writer.protect_user_code_inputs() if reference else nullcontext():
        custom_methods = {reference: load_function(reference, Path())} if reference else {}
        rows = compare_methods_multiclass(
            groups.counts, options.seed, None, size_trend, groups.predictors, custom_methods
        )
    caption = _describe_holdout(groups)
    winner, runner_up = rows.iloc[0], rows.iloc[1]
    verdict = (
        f"{winner['method']} has the lowest log-loss on average. The runner-up, "
        f"{runner_up['method']}, has a lower one in {runner_up['beats_best']:.0%} of the splits."
    )
    table = format_table(rows, log_loss="#.6g", brier="#.6g", beats_best=".0%")
    return Result(
        rows=rows,
        json_fields={"seed": options.seed},
        json_rows_key="methods",
        display=[caption, table, verdict],
        title="Comparison of estimation methods",
        conclusion=[verdict],
        caption=caption,
    )


def _describe_holdout(groups: Groups) -> str:
    description = (
        f"Each method is trained on a random {TRAINING_FRACTION:.0%} of the trials and scored on "
        "the rest; lower is better."
    )
    if predictors := groups.predictors:
        columns = (*predictors.parents, *predictors.covariates, *predictors.margins)
        names = format_list(dict.fromkeys(column.name for column in columns))
        description += f" learnt uses {names}; {LEARNT_FLAT} uses the counts alone."
    return description
