"""`smallsample rank`: rank methods over problems, and test their differences."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from smallsample.cli.options import (
    LabelledFileOptions,
    OutputFormat,
    OutputPath,
    PlotPath,
    declare_choice,
    declare_column,
    declare_file,
)
from smallsample.cli.parsing import OptionGroup, expand_option_groups
from smallsample.errors import InputError, error_context, format_list
lazy from smallsample.cli.output import (
    Result,
    ResultWriter,
    format_preview,
    print_notes,
    validate_chart_paths,
)
lazy from smallsample.io.scores import (
    read_long_scores,
    read_transposed_scores,
    read_wide_scores,
    resolve_long_columns,
)
lazy from smallsample.io.table import Table, read_table
lazy from smallsample.io.text import get_source_name
lazy from smallsample.plotting.charts import (
    Chart,
    build_critical_difference_chart,
    build_pair_matrix_chart,
)
lazy from smallsample.ranking.api import Ranking, rank
lazy from smallsample.reporting.ranking import (
    build_omnibus_table,
    build_pair_table,
    build_rank_table,
    describe_repeats,
    summarize_ranking,
)

_PREVIEW_PAIR_COUNT = 45  # all pairs of 10 methods


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(OptionGroup):
    """The table of scores, and the roles of its columns."""

    help_panel = "Input table and columns"

    file: Annotated[
        Path,
        Argument(
            help="Scores, a column per method: CSV, TSV, xlsx or Parquet; - for standard input."
        ),
    ]
    lower_is_better: Annotated[
        bool, Option("--lower-is-better", help="The scores are errors or costs.")
    ] = False
    higher_is_better: Annotated[
        bool, Option("--higher-is-better", help="The scores are accuracies or gains.")
    ] = False
    long: Annotated[
        tuple[str, str, str] | None,
        Option(metavar="PROBLEM METHOD SCORE", help="The columns of a table with a row per score."),
    ] = None
    id_columns: Annotated[
        list[str] | None,
        Option("--id", metavar="COL", help="A column that is not a method; repeatable."),
    ] = None
    method: Annotated[list[str] | None, declare_column("Rank only these methods; repeatable.")] = (
        None
    )
    repeat: Annotated[
        list[str] | None,
        declare_column(
            "A column of folds, seeds or runs; repeatable. none: each row is a problem."
        ),
    ] = None
    transpose: Annotated[
        bool,
        Option("--transpose", help="The table has a row per method, and a column per problem."),
    ] = False
    drop_missing: Annotated[
        bool, Option("--drop-missing", help="Leave out problems that lack a score.")
    ] = False
    file_options: LabelledFileOptions

    def __post_init__(self) -> None:
        if self.lower_is_better == self.higher_is_better:
            raise InputError("give exactly one of --lower-is-better and --higher-is-better")
        if self.transpose and (flags := self.list_given_flags("long", "repeat")):
            raise InputError(f"--transpose cannot be combined with {format_list(flags)}; omit one")


@dataclass(frozen=True, kw_only=True)
class SignificanceOptions(OptionGroup):
    """The significance tests. Each field sets the parameter of `rank` with the same name."""

    help_panel = "Significance tests"

    alpha: Annotated[float, Option(metavar="A", help="The significance level.")] = 0.05
    test: Annotated[
        str | None,
        declare_choice(
            "NAME",
            "nemenyi (the default), bonferroni-dunn, friedman, aligned, quade, wilcoxon "
            "or conover.",
        ),
    ] = None
    adjust: Annotated[
        str | None,
        declare_choice(
            "NAME",
            "holm, hochberg, hommel, holland, finner, rom, li, shaffer, bergmann, "
            "bonferroni or none.",
        ),
    ] = None
    control: Annotated[
        str | None, Option(metavar="METHOD", help="Compare each method with this one alone.")
    ] = None
    df: Annotated[
        str,
        declare_choice("KIND", "Nemenyi's degrees of freedom: infinite, or scmamp for k(N - 1)."),
    ] = "infinite"
    rope: Annotated[
        float | None,
        Option(
            metavar="GAP",
            help="Add the Bayesian signed-rank test; scores within GAP are equivalent.",
        ),
    ] = None
    test_share: Annotated[
        float | None,
        Option(metavar="P", help="The fraction of one data set that each fold tests on."),
    ] = None
    asymptotic: Annotated[
        bool, Option("--asymptotic", help="Use the published approximations for small tables too.")
    ] = False


@expand_option_groups
def rank_methods(
    score_options: ScoreOptions,
    significance_options: SignificanceOptions,
    output_format: OutputFormat = None,
    output_path: OutputPath = None,
    plot: PlotPath = None,
    matrix: Annotated[
        Path | None, declare_file("Also draw the matrix of pairs: .png, .pdf or .svg.")
    ] = None,
) -> None:
    """Rank methods over problems, and test which of them differ."""
    chart_paths = {"--plot": plot, "--matrix": matrix}
    writer = ResultWriter(output_format, output_path, [score_options.file], chart_paths)
    validate_chart_paths(chart_paths)
    with error_context(get_source_name(score_options.file)):
        table = read_table(score_options.file, score_options.file_options.build_read_options())
        ranking = _rank_table(table, score_options, significance_options)
        result = _build_result(ranking, writer.output_format, plot, matrix)
    print_notes(table.notes)
    if ranking.dropped:
        print_notes([f"problems left out for a missing score: {ranking.dropped}"])
    if writer.output_format != "table":  # whose summary already describes the repeats
        print_notes([describe_repeats(result.json_fields)])
    writer.write(result)


def _rank_table(
    table: Table, options: ScoreOptions, significance_options: SignificanceOptions
) -> Ranking:
    """Resolve the column names in `options` against `table`, and rank its scores."""
    test_arguments: dict[str, Any] = dict(vars(significance_options))
    if options.repeat == ["none"]:
        repeat_columns: list[str] | None = []
    else:
        repeat_columns = options.repeat and list(map(table.resolve_column, options.repeat))
    long_columns = resolve_long_columns(table, *options.long) if options.long else None
    if long_columns:
        methods = options.method
        scores = read_long_scores(table, *long_columns)
    else:
        label_columns = [
            *map(table.resolve_column, options.id_columns or []),
            *(repeat_columns or []),
        ]
        if options.transpose:
            table = read_transposed_scores(table, label_columns)
        methods = list(map(table.resolve_column, options.method or []))
        if significance_options.control:
            test_arguments["control"] = table.resolve_column(significance_options.control)
        if options.transpose:  # every row is a method, whatever its name and scale
            scores, methods = table.frame.reset_index(drop=True), methods or table.columns[1:]
        else:
            scores = read_wide_scores(table, label_columns, methods)
    return rank(
        scores,
        higher_is_better=options.higher_is_better,
        long=long_columns,
        methods=methods or None,
        drop_missing=options.drop_missing or table.options.invalid_rows == "drop",
        repeats=repeat_columns,
        summary_rows="keep",  # the reader has already handled them
        **test_arguments,
    )


def _build_result(
    ranking: Ranking, output_format: str, plot_path: Path | None, matrix_path: Path | None
) -> Result:
    """Build the summary, the tables and the charts from one serialization of `ranking`."""
    all_tests = output_format not in ("csv", "parquet", "latex")  # which omit the omnibus tests
    ranking_data = ranking.to_dict(all_tests=all_tests)
    summary = summarize_ranking(ranking_data)
    rank_table = build_rank_table(ranking_data)
    pair_table = build_pair_table(ranking_data, compact=True)
    has_omnibus_tests = all_tests and not ranking.test_share
    builders: list[tuple[Path | None, Callable[[Any], Chart]]] = [
        (plot_path, build_critical_difference_chart),
        (matrix_path, build_pair_matrix_chart),
    ]
    return Result(
        rows=ranking.pairs,
        json_fields={key: value for key, value in ranking_data.items() if key != "pairs"},
        json_rows_key="pairs",
        display=[
            *summary,
            f"Methods: {format_list(ranking.methods, 24)}.",
            rank_table,
            *([build_omnibus_table(ranking_data)] if has_omnibus_tests else []),
            *format_preview(pair_table, _PREVIEW_PAIR_COUNT),
        ],
        caption=summary[0],
        latex_tables=[(rank_table, " ".join(summary[:3])), (pair_table, "The pairs of methods.")],
        charts={path: build_chart(ranking_data) for path, build_chart in builders if path},
        title=f"Ranking of {len(ranking.methods)} methods",
        conclusion=summary[:2],
        build_report_charts=lambda: [build(ranking_data) for path, build in builders if not path],
    )
