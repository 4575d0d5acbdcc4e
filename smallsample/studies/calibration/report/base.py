"""The base class of a calibration study's sections: summaries over a set of scenarios."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, override

import numpy as np
lazy import pandas as pd

from smallsample.plotting.charts import Z95, Panel, Series
from smallsample.reporting.formatting import format_level, format_table
from smallsample.reporting.sections import Item, Section, Table
from smallsample.studies.calibration.scenarios import BUILTIN_METHODS, FIXED, UNADJUSTED

_TEXT_COLUMNS = ("design", "population")
_GLOSSARY = (
    " The learnt intervals are the default ones; plug-in takes the plain Beta fit as known; the "
    "other built-in ones use each group alone. A figure after \u00b1, or under _se, is a Monte "
    "Carlo standard error. The worst of many scenarios is partly bad luck."
)


@dataclass(frozen=True, kw_only=True)
class ScenarioSection(Section):
    """A section on a subset of the scenarios, which `key_columns` identify uniquely."""

    heading: ClassVar[str]
    key_columns: ClassVar[tuple[str, ...]]
    builtin_methods: ClassVar[tuple[str, ...]] = BUILTIN_METHODS
    shows_custom_metrics: ClassVar[bool] = True

    level: float
    sweeps_level: bool
    is_first: bool  # the first section also explains the terms that all sections use
    repeat_counts: list[int]  # the distinct numbers of data sets per scenario, ascending
    custom_methods: list[str]
    custom_metrics: list[str]
    hidden_methods: list[str]  # omitted from figures

    @property
    def title(self) -> str:  # type: ignore[override]
        """The heading, with the level if the study has several."""
        return self.heading + f", at {format_level(self.level)}" * self.sweeps_level

    @classmethod
    def includes_scenario(cls, population: str, design: str) -> bool:
        """Return whether the scenarios of `population` under `design` belong to this section."""
        return design == FIXED and cls.includes_population(population)

    @staticmethod
    @abstractmethod
    def includes_population(population: str) -> bool:
        """Return whether `population` belongs to this section, under the fixed design."""

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The section's rows of errors.parquet."""
        rows = self.errors[self.errors["level"] == self.level] if self.sweeps_level else self.errors
        designs = rows["design"] if "design" in rows else [FIXED] * len(rows)
        rows = rows[list(map(self.includes_scenario, rows["population"], designs, strict=True))]
        return rows[rows["method"].isin([*self.builtin_methods, *self.custom_methods])]

    @override
    def list_numbered_items(self) -> list[Item]:
        """Append a table for each custom metric, and name the items by level if it is swept."""
        items = super().list_numbered_items()
        items += [
            Table(
                f"{items[0].name}-{metric}",
                self.format_caption(f"The mean of {metric} in each scenario."),
                partial(self._build_scenario_frame, metric, ".4g"),
            )
            for metric in self.custom_metrics * self.shows_custom_metrics
        ]
        suffix = f"_level{self.level}" * self.sweeps_level
        return [replace(item, name=item.name + suffix) for item in items]

    @property
    def interval_label(self) -> str:
        """The intervals with their nominal level, such as '95% intervals'."""
        return f"{format_level(self.level)} intervals"

    def format_introduction(self) -> str:
        """Return the subject, followed by the glossary in the first section."""
        return self.subject + _GLOSSARY if self.is_first else self.subject

    def format_findings(self) -> list[str]:
        """Describe each method's mean and worst results."""
        return [
            f"{method}: {' '.join(self._describe_method(rows))}"
            for method, rows in self.rows.groupby("method", sort=False)
        ]

    def format_caption(self, text: str) -> str:
        """Append the number of simulated data sets to `text`."""
        extremes = sorted({self.repeat_counts[0], self.repeat_counts[-1]})
        count_range = " to ".join(f"{count:,}" for count in extremes)
        return f"{text} Simulated: {count_range} data sets for each scenario."

    def select_visible_methods(self, methods: list[str]) -> list[str]:
        """Remove the hidden methods from `methods`, unless none would remain."""
        return [method for method in methods if method not in self.hidden_methods] or methods

    def get_style_index(self, method: str) -> int:
        """Return the style of `method` in all figures. Two reuse that of 'plug-in'."""
        methods = [name for name in BUILTIN_METHODS if name != "flat"] + self.custom_methods
        return methods.index(
            "plug-in" if method in ("flat", UNADJUSTED) and method not in methods else method
        )

    def define_summary_table(self, name: str) -> Table:
        """Define the table of mean and worst scores, with a row per group count and method."""
        caption = (
            f"Mean and lowest coverage of {self.interval_label} over the scenarios, mean width, "
            "the estimates' RMSE, and its ratio to that of the true prior."
        )
        return Table(name, self.format_caption(caption), self._build_summary_frame)

    def define_scenario_table(self, name: str) -> Table:
        """Define the table of coverage, with a row per scenario and a column per method."""
        caption = f"Coverage of {self.interval_label} in each scenario."
        build = partial(self._build_scenario_frame, "coverage", ".1%")
        return Table(name, self.format_caption(caption), build)

    def build_panel(
        self, title: str, rows: pd.DataFrame, methods: list[str], x_column: str, metric: str
    ) -> Panel:
        """Plot the mean of `metric` against `x_column`, for `methods` and the custom methods."""
        scored_methods = set(rows.dropna(subset=metric)["method"])
        candidates = [name for name in [*methods, *self.custom_methods] if name in scored_methods]
        series = []
        for method in self.select_visible_methods(candidates):
            grouped = rows[rows["method"] == method].groupby(x_column)
            means, error_bars = grouped[metric].mean(), None
            if metric != "width":
                error_bars = Z95 * grouped[f"{metric}_se"].agg(combine_standard_errors)
            style = self.get_style_index(method)
            series.append(Series.with_markers(method, means.index, means, error_bars, style))
        return Panel(series, title, reference_line=self.get_ideal_value(metric))

    def get_ideal_value(self, metric: str) -> float | None:
        """Return the value that the true prior attains, if it is a constant."""
        return {"coverage": self.level, "rmse_ratio": 1.0}.get(metric)

    def _describe_method(self, rows: pd.DataFrame) -> list[str]:
        """Return the sentences about the `rows` of one method."""
        rmse_ratio = self._format_mean_and_worst(rows, "rmse_ratio", ".3f")
        rmse_text = f"RMSE over that of the true prior is {rmse_ratio}."
        if rows["coverage"].isna().all():
            return [f"it gives no intervals. Its {rmse_text}"]
        sentences = [
            f"the {self.interval_label} cover {self._format_mean_and_worst(rows, 'coverage')}.",
            f"Their mean width is {rows['width'].mean():.3g}.",
        ]
        if len(unusual_rows := rows.dropna(subset="unusual_coverage")):
            coverage = self._format_mean_and_worst(unusual_rows, "unusual_coverage")
            sentences.append(f"Of the unusual groups they cover {coverage}.")
        return [*sentences, f"The {rmse_text}"]

    def _format_mean_and_worst(
        self, rows: pd.DataFrame, metric: str, format_spec: str = ".1%"
    ) -> str:
        worst, se_column = _find_worst_row(rows, metric), f"{metric}_se"
        mean, mean_se = rows[metric].mean(), combine_standard_errors(rows[se_column])
        scenario = ", ".join(
            worst[key] if key in _TEXT_COLUMNS else f"{key} {worst[key]:g}"
            for key in self.key_columns
        )
        return (
            f"{mean:{format_spec}} \u00b1 {mean_se:{format_spec}} on average, and "
            f"{worst[metric]:{format_spec}} \u00b1 {worst[se_column]:{format_spec}} at worst "
            f"({scenario})"
        )

    def _build_summary_frame(self) -> pd.DataFrame:
        table = pd.DataFrame(
            {
                "groups": group_count,
                "method": method,
                "coverage": rows["coverage"].mean(),
                "lowest": rows["coverage"].min(),
                "width": rows["width"].mean(),
                "rmse": rows["rmse"].mean(),
                "coverage_se": combine_standard_errors(rows["coverage_se"]),
                "lowest_se": _find_worst_row(rows, "coverage")["coverage_se"],
                "rmse_ratio": rows["rmse_ratio"].mean(),
                "rmse_ratio_se": combine_standard_errors(rows["rmse_ratio_se"]),
            }
            for (group_count, method), rows in self.rows.groupby(["groups", "method"], sort=False)
        )
        percentages = dict.fromkeys(["coverage", "coverage_se", "lowest", "lowest_se"], ".1%")
        return format_table(table, **percentages, rmse_ratio=".2f", rmse_ratio_se=".2f")

    def _build_scenario_frame(self, metric: str, format_spec: str) -> pd.DataFrame:
        methods = list(self.rows["method"].unique())
        table = self.rows.pivot(index=list(self.key_columns), columns="method", values=metric)
        formats = {key: "g" for key in self.key_columns if key not in ("trials", *_TEXT_COLUMNS)}
        formats |= dict.fromkeys(methods, format_spec)
        return format_table(table[methods].reset_index(), **formats)


def combine_standard_errors(standard_errors: pd.Series) -> float:
    """Return the standard error of the mean of independent estimates."""
    return float(np.linalg.norm(standard_errors) / standard_errors.size)


def _find_worst_row(rows: pd.DataFrame, metric: str) -> pd.Series:
    """Return the row with the lowest coverage, or with the highest RMSE ratio."""
    return rows.sort_values(metric, ascending=metric != "rmse_ratio", kind="stable").iloc[0]
