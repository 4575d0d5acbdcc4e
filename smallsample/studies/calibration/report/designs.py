"""The section of a calibration report on how the data were collected."""

from functools import cached_property
from typing import override

import numpy as np
lazy import pandas as pd

from smallsample.plotting.charts import Z95, LineChart, Panel, Series
from smallsample.reporting.sections import Figure, Item
from smallsample.studies.calibration.report.base import combine_standard_errors
from smallsample.studies.calibration.report.sections import PopulationSection
from smallsample.studies.calibration.scenarios import (
    DESIGNS_WITH_EFFECTIVE_COUNTS,
    FIXED,
    UNADJUSTED,
)

_DESCRIPTIONS = {
    "stopped": "A stopped group is sampled until it has 4 successes and 4 failures.",
    "adaptive": "An adaptive design shares the trials of every four groups by Thompson sampling.",
    "weighted": "Weighted trials have lognormal sampling weights.",
    "clustered": "Clustered trials come in fives, with an intraclass correlation of 0.25.",
}


class DesignSection(PopulationSection):
    """The scenarios of the designs other than the fixed one."""

    heading = "How the data were collected"
    subject = "In the fixed design, a group has a preset number of independent trials."
    key_columns = ("design", "population", "groups")
    builtin_methods = ("learnt", UNADJUSTED, "wilson")

    @classmethod
    @override
    def includes_scenario(cls, population: str, design: str) -> bool:
        return design != FIXED

    @override
    def format_introduction(self) -> str:
        sentences = [super().format_introduction()]
        sentences += [_DESCRIPTIONS[design] for design in self._design_names]
        if set(DESIGNS_WITH_EFFECTIVE_COUNTS) & set(self._design_names):
            sentences.append(
                "For weights and clusters, the methods and the true prior receive effective "
                f"counts; {UNADJUSTED} is the default on the plain sums."
            )
        return " ".join(sentences)

    @override
    def list_items(self) -> list[Item]:
        caption = (
            f"Coverage of {self.interval_label} by design, at each number of groups. A point is "
            "the mean over the populations, with a 95% bar. The rule is their level."
        )
        return [
            Figure("designs", self.format_caption(caption), self._build_design_chart),
            self.define_metric_table(
                "design_coverage", "coverage", f"Coverage of {self.interval_label}."
            ),
            self.define_metric_table(
                "design_rmse_ratio", "rmse_ratio", "RMSE over that of the true prior."
            ),
        ]

    @cached_property
    def _design_names(self) -> list[str]:
        return list(self.rows["design"].unique())

    def _build_design_chart(self) -> LineChart:
        panels = [
            Panel(self._build_design_series(rows), f"{count} groups", reference_line=self.level)
            for count, rows in self.rows.dropna(subset="coverage").groupby("groups")
        ]
        return LineChart("", "coverage", panels, x_names=self._design_names)

    def _build_design_series(self, rows: pd.DataFrame) -> list[Series]:
        methods = self.select_visible_methods(list(rows["method"].unique()))
        x_offsets = np.linspace(-0.3, 0.3, len(methods) + 2)[1:-1]
        series = []
        for method, x_offset in zip(methods, x_offsets, strict=True):
            grouped = rows[rows["method"] == method].groupby("design")
            means = grouped["coverage"].mean()
            standard_errors = grouped["coverage_se"].agg(combine_standard_errors)
            x = np.array([self._design_names.index(design) for design in means.index]) + x_offset
            style = self.get_style_index(method)
            series.append(
                Series(method, x, points=means, error_bars=Z95 * standard_errors, style=style)
            )
        return series
