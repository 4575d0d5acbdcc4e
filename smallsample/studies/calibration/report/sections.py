"""The sections of a calibration report, one for each set of scenarios."""

from functools import cached_property, partial
from typing import ClassVar, override

import numpy as np
lazy import pandas as pd

from smallsample.plotting.charts import Z95, LineChart, Panel, Series
from smallsample.reporting.formatting import format_table
from smallsample.reporting.sections import Figure, Item, Table
from smallsample.studies.calibration.report.base import ScenarioSection
from smallsample.studies.calibration.scenarios import (
    AB_TESTS,
    BETA,
    P_BEST_BIN_STARTS,
    PREDICTOR_POPULATION_NAMES,
    RARE,
    USELESS_COVARIATES,
)

_CALIBRATED_METHODS = ["learnt", "wilson", "jeffreys", "clopper-pearson"]
_COMPARED_METHODS = ["learnt", "plug-in", "wilson"]
_AXIS_LABELS = {"coverage": "coverage", "width": "mean width", "rmse_ratio": "RMSE ratio"}


class SingleBetaSection(ScenarioSection):
    """The scenarios whose rates follow one Beta."""

    heading = "Rates that follow one Beta"
    subject = "Groups' rates are drawn from a known Beta prior, and counts from the rates."
    key_columns = ("groups", "mean", "m", "trials")

    @staticmethod
    @override
    def includes_population(population: str) -> bool:
        return population == BETA

    @override
    def list_items(self) -> list[Item]:
        averaging_note = "A point is the mean over the prior means and trials"
        return [
            Figure(
                "coverage",
                self.format_caption(
                    f"The share of {self.interval_label} that hold the true rate; the rule is "
                    f"their level. {averaging_note}, with a 95% bar."
                ),
                partial(self._build_chart, _CALIBRATED_METHODS, "coverage"),
            ),
            Figure(
                "width",
                self.format_caption(f"The width of {self.interval_label}. {averaging_note}."),
                partial(self._build_chart, _CALIBRATED_METHODS, "width"),
            ),
            Figure(
                "plug_in",
                self.format_caption(
                    f"What it costs {self.interval_label} in coverage to take the fitted prior as "
                    f"known. {averaging_note}, with a 95% bar."
                ),
                partial(self._build_chart, ["learnt", "plug-in"], "coverage"),
            ),
            Figure(
                "rmse",
                self.format_caption(
                    "The estimates' RMSE over that of the true prior; Wilson's estimate is the "
                    f"raw rate. {averaging_note}, with a 95% bar."
                ),
                partial(self._build_chart, _COMPARED_METHODS, "rmse_ratio"),
            ),
            self.define_summary_table("coverage_by_groups"),
            self.define_scenario_table("scenarios"),
        ]

    def _build_chart(self, methods: list[str], metric: str) -> LineChart:
        """Plot `metric` against the number of groups, with a panel for each true m."""
        panels = [
            self.build_panel(f"true m = {m:g}", rows, methods, "groups", metric)
            for m, rows in self.rows.groupby("m")
        ]
        return LineChart(
            "groups", _AXIS_LABELS[metric], panels, x_log=True, y_log=metric == "rmse_ratio"
        )


class RareRateSection(ScenarioSection):
    """The scenarios whose groups have few expected events."""

    heading = "Rare rates"
    subject = (
        "Rates follow a Beta with a small mean. The smaller its first shape, the more they differ. "
        "Events are the successes that the average group expects."
    )
    key_columns = ("groups", "mean", "shape", "events")

    @staticmethod
    @override
    def includes_population(population: str) -> bool:
        return population == RARE

    @override
    def list_items(self) -> list[Item]:
        caption = (
            f"Coverage of {self.interval_label}; the rule is their level. A point is the mean "
            "over the prior means and shapes, with a 95% bar."
        )
        return [
            Figure("rare_coverage", self.format_caption(caption), self._build_chart),
            self.define_summary_table("rare_by_groups"),
            self.define_scenario_table("rare_scenarios"),
        ]

    def _build_chart(self) -> LineChart:
        """Plot coverage against the expected events, with a panel for each number of groups."""
        panels = [
            self.build_panel(f"{group_count} groups", rows, _COMPARED_METHODS, "events", "coverage")
            for group_count, rows in self.rows.groupby("groups")
        ]
        return LineChart("events expected in a group", "coverage", panels, x_log=True)


class PopulationSection(ScenarioSection):
    """The named populations without parents or covariates."""

    heading = "Populations of unlike groups"
    subject = (
        "Real tables have outliers, several kinds of group, or rates that go with size. The "
        "unusual groups are the outliers or the smaller kinds; under a trend alone, those with up "
        "to 7 trials."
    )
    key_columns: ClassVar[tuple[str, ...]] = ("population", "groups")
    builtin_methods: ClassVar[tuple[str, ...]] = tuple(_COMPARED_METHODS)

    @staticmethod
    @override
    def includes_population(population: str) -> bool:
        return population not in (BETA, RARE, *PREDICTOR_POPULATION_NAMES)

    @property
    def compared_methods(self) -> list[str]:
        """The methods that this section reports."""
        return [*self.builtin_methods, *self.custom_methods]

    @override
    def list_items(self) -> list[Item]:
        return [
            *self.define_figures("populations"),
            self.define_metric_table(
                "population_coverage", "coverage", f"Coverage of {self.interval_label}."
            ),
            self.define_metric_table(
                "unusual_coverage",
                "unusual_coverage",
                f"Coverage of the unusual groups' {self.interval_label}. Even the true prior "
                "misses those whose counts look ordinary.",
            ),
            self.define_metric_table(
                "rmse_ratio",
                "rmse_ratio",
                "RMSE over that of the true prior. Wilson's estimate is the raw rate.",
            ),
        ]

    def define_figures(self, name: str) -> list[Figure]:
        """Define the figures of coverage and RMSE, each with a panel per population."""
        scope = "in each population at the largest number of groups, with 95% bars"
        coverage_columns = {"all groups": "coverage", "unusual": "unusual_coverage"}
        return [
            Figure(
                name,
                self.format_caption(
                    f"Coverage of {self.interval_label} {scope}. The rule is their level."
                ),
                partial(self._build_chart, "coverage", coverage_columns),
            ),
            Figure(
                f"{name}_rmse",
                self.format_caption(
                    f"RMSE over that of the true prior {scope}. Wilson's estimate is the raw rate."
                ),
                partial(self._build_chart, "rmse_ratio", {"all groups": "rmse_ratio"}),
            ),
        ]

    def define_metric_table(
        self, name: str, metric: str, caption: str, excluded_method: str | None = None
    ) -> Table:
        """Define the table of `metric`, with a row per scenario."""
        methods = [method for method in self.compared_methods if method != excluded_method]
        build = partial(self._build_metric_frame, metric, methods)
        return Table(name, self.format_caption(caption), build)

    def _build_metric_frame(self, metric: str, methods: list[str]) -> pd.DataFrame:
        """Tabulate each method's `metric` and its standard error."""
        rows = self.rows.set_index(list(self.key_columns))
        columns: dict[str, pd.Series] = {}
        for method in methods:
            method_rows = rows[rows["method"] == method]
            if method_rows.empty:
                continue
            columns |= {method: method_rows[metric], f"{method}_se": method_rows[f"{metric}_se"]}
        if metric == "unusual_coverage":  # this column is the same for every method
            columns["true_prior"] = method_rows["true_prior_unusual_coverage"]
        format_spec = ".1%" if metric.endswith("coverage") else ".3f"
        table = pd.DataFrame(columns).reindex(rows.index.unique()).dropna(how="all").reset_index()
        return format_table(table, **dict.fromkeys(columns, format_spec))

    def _build_chart(self, metric: str, columns_by_label: dict[str, str]) -> LineChart:
        """Plot a panel per population. `columns_by_label` maps x-axis labels to result columns."""
        rows = self.rows[self.rows["groups"] == self.rows["groups"].max()].dropna(subset=metric)
        rows = rows[rows["method"].isin(self.select_visible_methods(list(rows["method"].unique())))]
        panels = []
        for population, population_rows in rows.groupby("population", sort=False):
            available = {
                label: column
                for label, column in columns_by_label.items()
                if population_rows[column].notna().any()
            }
            panel = Panel(
                self._build_series(population_rows, list(available.values())),
                str(population),
                reference_line=self.get_ideal_value(metric),
                x_names=list(available),
            )
            panels.append(panel)
        return LineChart("", _AXIS_LABELS[metric], panels, y_log=metric == "rmse_ratio")

    def _build_series(self, rows: pd.DataFrame, columns: list[str]) -> list[Series]:
        """Plot each method's values of `columns`, offset horizontally to avoid overlap."""
        x_offsets = np.linspace(-0.4, 0.4, len(rows) + 2)[1:-1]
        return [
            Series(
                row["method"],
                np.arange(len(columns)) + x_offset,
                points=[row[column] for column in columns],
                error_bars=[Z95 * row[f"{column}_se"] for column in columns],
                style=self.get_style_index(row["method"]),
            )
            for x_offset, (_, row) in zip(x_offsets, rows.iterrows(), strict=True)
        ]


class PredictorSection(PopulationSection):
    """The named populations with parents or covariates."""

    heading = "Parents and covariates"
    subject = (
        "Rates follow the groups' parents and covariates, and the true prior knows every effect. "
        "The learnt prior is given those columns; the flat one is the default without them. "
        "All other methods see the counts alone."
    )
    builtin_methods = ("learnt", "flat", "wilson")

    @staticmethod
    @override
    def includes_population(population: str) -> bool:
        return population in PREDICTOR_POPULATION_NAMES

    @override
    def list_items(self) -> list[Item]:
        return [
            *self.define_figures("context_populations"),
            self.define_metric_table(
                "context_coverage", "coverage", f"Coverage of {self.interval_label}."
            ),
            self.define_metric_table(
                "context_rmse_ratio", "rmse_ratio", "RMSE over that of the true prior."
            ),
            self.define_metric_table(
                "context_gain",
                "rmse_over_flat",
                "RMSE over that of the flat prior, on the same data.",
                excluded_method="flat",
            ),
        ]

    def format_findings(self) -> list[str]:
        """Also describe the cost of uninformative covariates."""
        rows = self.rows
        rows = rows[(rows["population"] == USELESS_COVARIATES) & (rows["method"] == "learnt")]
        return super().format_findings() + [
            f"With {row['groups']} groups, five useless covariates change the RMSE by "
            f"{row['rmse_over_flat'] - 1:+.2%} \u00b1 {row['rmse_over_flat_se']:.2%}."
            for _, row in rows.iterrows()
        ]


class SelectionSection(ScenarioSection):
    """The calibration of predictions about the best arm of each A/B test."""

    heading = "Which is best?"
    subject = (
        "An A/B test has four arms, and its winner is the arm with the highest estimate. The gain "
        "is the winner's rate over the mean of the arms, and the loss is the best rate over the "
        "winner's. Each se is that of the difference between the predicted and the true value."
    )
    key_columns = ("groups",)
    shows_custom_metrics = False

    @staticmethod
    @override
    def includes_population(population: str) -> bool:
        return population == AB_TESTS

    @override
    def list_items(self) -> list[Item]:
        return [
            Figure(
                "p_best",
                self.format_caption(
                    "How often an arm is the best, against its mean p_best; bars are 95%."
                ),
                self._build_chart,
            ),
            Table(
                "p_best_bands",
                self.format_caption("The arms by their p_best, and how many are best."),
                self._build_bin_frame,
            ),
            Table(
                "winners",
                self.format_caption("The winners' predicted and true gain and loss."),
                self._build_winner_frame,
            ),
        ]

    def format_findings(self) -> list[str]:
        """Describe the winners' predicted and true gain under each method."""
        return [
            f"{row['method']}: with {row['groups']} arms, winners are predicted to gain "
            f"{100 * row['gain_predicted']:.3f} points, and gain {100 * row['gain_true']:.3f} "
            f"\u00b1 {100 * row['gain_se']:.3f}."
            for _, row in self.rows.iterrows()
        ]

    @cached_property
    def _p_best_bins(self) -> pd.DataFrame:
        """A row for each scenario, method and nonempty bin of p_best."""
        return pd.DataFrame(
            {
                "groups": row["groups"],
                "method": row["method"],
                "p_best": f"{start}% to {end}%",
                **{field: row[f"best{start}_{field}"] for field in ("predicted", "true", "se")},
            }
            for _, row in self.rows.iterrows()
            for start, end in zip(P_BEST_BIN_STARTS, [*P_BEST_BIN_STARTS[1:], 100], strict=True)
        ).dropna()

    def _build_bin_frame(self) -> pd.DataFrame:
        return format_table(self._p_best_bins, predicted=".1%", true=".1%", se=".1%")

    def _build_winner_frame(self) -> pd.DataFrame:
        columns = [name for name in self.rows.columns if name.startswith(("gain_", "loss_"))]
        table = self.rows[["groups", "method", *columns]]
        return format_table(table, **dict.fromkeys(columns, ".3%"))

    def _build_chart(self) -> LineChart:
        """Plot a reliability diagram of p_best, with a panel for each number of arms."""
        diagonal = Series("calibrated", [0, 1], [0, 1], style=2)
        panels = []
        for arm_count, bins in self._p_best_bins.groupby("groups"):
            series = [
                Series(
                    str(method),
                    method_bins["predicted"],
                    points=method_bins["true"],
                    error_bars=Z95 * method_bins["se"],
                    style=self.get_style_index(str(method)),
                )
                for method, method_bins in bins.groupby("method", sort=False)
            ]
            panels.append(Panel([*series, diagonal], f"{arm_count} arms"))
        return LineChart("p_best", "share that are the best", panels)
