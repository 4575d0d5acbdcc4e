"""The options and steps of `estimate` that sort, format and plot its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option
lazy import numpy as np
lazy import pandas as pd

from smallsample.cli.estimate.model import FittedModels
from smallsample.cli.estimate.table import TableOptions
from smallsample.cli.options import (
    OutputFormat,
    OutputPath,
    PlotPath,
    declare_choice,
    declare_column,
    declare_file,
)
from smallsample.cli.parsing import OptionGroup
from smallsample.errors import InputError
lazy from smallsample.cli.estimate.charts import ChartBuilder
lazy from smallsample.cli.estimate.summary import InferenceSummary
lazy from smallsample.cli.output import (
    Result,
    ResultWriter,
    format_preview,
    print_notes,
    validate_chart_paths,
)
lazy from smallsample.io.groups import concat_columns, downcast_to_integers
lazy from smallsample.plotting.charts import Chart
lazy from smallsample.plotting.rate_axes import validate_top
lazy from smallsample.rates.funnel import PRIOR, FunnelModel, validate_limit_type


@dataclass(frozen=True, kw_only=True)
class OutputOptions(OptionGroup):
    """The order, format and destination of the result, and its plots."""

    help_panel = "Output and plots"

    sort: Annotated[
        str | None, declare_column("Sort by this column, such as estimate or lower.")
    ] = None
    descending: Annotated[bool, Option("--descending", help="Put the largest first.")] = False
    output_format: OutputFormat = None
    output_path: OutputPath = None
    plot: PlotPath = None
    funnel: Annotated[
        Path | None,
        declare_file("Draw raw rates against trials, and name the groups outside the limits."),
    ] = None
    funnel_limits: Annotated[
        str | None,
        declare_choice(
            "TYPE",
            "prior (the default) allows for real variation between groups; binomial, only for "
            "chance. Adds the column outlier, even without --funnel.",
        ),
    ] = None
    difference_plot: Annotated[
        Path | None, declare_file("With --versus, draw the differences and the lifts.")
    ] = None
    top: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Plot the N highest and the N lowest estimates. Default: all of up to 50 groups, "
            "else 20.",
        ),
    ] = None

    def __post_init__(self) -> None:
        validate_top(self.top, "--top")
        if self.funnel_limits is not None:
            validate_limit_type(self.funnel_limits)
        if self.top and not any(self.get_output_paths().values()):
            raise InputError(f"--top {self.top} applies only to plots; add --plot or --funnel")

    def get_output_paths(self) -> dict[str, Path | None]:
        """Return the paths of the plots. `ResultWriter` adds `--out`."""
        return {
            "--plot": self.plot,
            "--funnel": self.funnel,
            "--difference-plot": self.difference_plot,
        }

    def validate_versus(self, versus: str | None) -> None:
        """Reject `--difference-plot` without `versus`, the value of `--versus`."""
        if self.difference_plot and versus is None:
            raise InputError(f"--difference-plot {self.difference_plot} requires --versus GROUP")

    def list_compare_conflicts(self) -> list[str]:
        """Return the given flags that `--compare` does not accept."""
        return self.list_given_flags("plot", "funnel", "funnel_limits", "difference_plot", "top")


def create_writer(options: OutputOptions, other_groups: Sequence[OptionGroup]) -> ResultWriter:
    """Validate the output paths of all option groups against each other and against the inputs."""
    option_groups = [options, *other_groups]
    writer = ResultWriter(
        options.output_format,
        options.output_path,
        [path for group in option_groups for path in group.get_input_paths()],
        {flag: path for group in option_groups for flag, path in group.get_output_paths().items()},
    )
    validate_chart_paths(options.get_output_paths())
    return writer


def build_funnels(
    options: OutputOptions, fit: FittedModels, has_saved_prior: bool
) -> list[FunnelModel]:
    """Build the funnel of each class, or none if `options` request none."""
    if not (options.funnel or options.funnel_limits):
        return []
    limit_type = options.funnel_limits or PRIOR
    return [FunnelModel(model, limit_type, has_saved_prior) for model in fit.models]


def build_result(
    options: OutputOptions, table_options: TableOptions, summary: InferenceSummary
) -> Result:
    """Assemble the rows, the sentences and the charts."""
    fit, groups = summary.fit, summary.fit.groups
    rows, row_order = _build_rows(summary, table_options.class_column), None
    if options.sort or options.descending:
        default_column = "ratio" if summary.ratio_model else "estimate"
        rows = groups.sort_rows(rows, options.sort or default_column, options.descending)
        row_order = rows.index.to_numpy()
    print_notes(fit.list_notes())
    priors = {name: prior.serialize() for name, prior in fit.prior_summaries.items()}
    findings = summary.describe_findings()
    lines = [
        *findings,
        *summary.describe_priors(),
        *filter(None, [groups.describe_types()]),
        *summary.describe_columns(),
    ]
    builder = ChartBuilder(summary, row_order, options.top)
    return Result(
        rows=rows,
        json_fields={
            "method": fit.options.method,
            "interval": fit.options.interval,
            "level": fit.options.level,
            "prior": priors.get("", priors),
            "column_types": groups.column_types,
            **summary.serialize(),
        },
        display=[*lines, *format_preview(rows)],
        title=summary.title,
        conclusion=findings,
        caption=" ".join(lines),
        charts=_build_requested_charts(options, builder),
        build_report_charts=builder.build_report_charts,
        file_writers=fit.file_writers,
    )


def _build_rows(summary: InferenceSummary, class_column: str) -> pd.DataFrame:
    """Join the input's columns with the estimates, in a row per group and class."""
    fit, design = summary.fit, summary.design
    input_columns, classes = fit.groups.columns, fit.groups.classes
    group_indices = np.repeat(np.arange(len(input_columns)), len(fit.models))
    count_columns = {}
    if classes:
        # A saved prior may have classes that were not observed.
        observed = pd.DataFrame(design.observed.counts, columns=design.observed.classes)
        counts = observed.reindex(columns=classes, fill_value=0).to_numpy(float)
        input_columns = input_columns.iloc[group_indices].assign(
            **{class_column: classes * len(counts)}
        )
        count_columns["count"] = downcast_to_integers(counts.ravel())
        count_columns["trials"] = downcast_to_integers(counts.sum(axis=1))[group_indices]
    if design.effective is not design.observed:
        count_columns["effective_trials"] = fit.groups.counts.sum(axis=1)[group_indices]
    if count_columns:
        input_columns = concat_columns(input_columns, pd.DataFrame(count_columns))
    funnels = [funnel.compute_columns() for funnel in summary.funnels]
    funnel_columns = {
        name: np.column_stack([columns[name] for columns in funnels]).ravel()
        for name in (funnels[0] if funnels else [])
    }
    return concat_columns(input_columns, fit.estimates.assign(**funnel_columns))


def _build_requested_charts(options: OutputOptions, builder: ChartBuilder) -> dict[Path, Chart]:
    requests = (
        (options.plot, builder.build_interval_chart),
        (options.funnel, builder.build_funnel_chart),
        (options.difference_plot, builder.build_difference_chart),
    )
    return {path: build_chart() for path, build_chart in requests if path}
