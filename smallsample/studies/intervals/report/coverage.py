"""The sections on coverage and width: at fixed sizes, at stopping rules, and of a difference."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

lazy import pandas as pd

from smallsample.experiment.coverage_summary import TIE_TOLERANCE
from smallsample.plotting.charts import LineChart, Panel
from smallsample.reporting.formatting import format_cell, format_table
from smallsample.reporting.sections import Figure, Item, Table
from smallsample.studies.intervals.report.base import IntervalSection, build_series, join_names

_MAX_TABLE_SIZES = 24
_MAX_FINDINGS = 6
_MAX_PLOTTED_SHORTFALL = 0.2  # below the level; a deeper fall would flatten every other curve
_HEADERS = {
    "mean_coverage": "mean coverage",
    "min_coverage": "lowest",
    "min_coverage_p": "at p",
    "min_coverage_p1": "at p1",
    "min_coverage_p2": "at p2",
    "below_level": "below",
    "mean_left_noncoverage": "left",
    "mean_right_noncoverage": "right",
    "mean_width": "mean width",
}


@dataclass(frozen=True, kw_only=True)
class _CoverageSection(IntervalSection):
    """A summary table, and figures of the coverage, the width and each of the `metrics`."""

    name: ClassVar[str]  # of these sizes, in file names
    x_column: ClassVar[str] = "p"

    metrics: list[str]
    beta_shapes: list[float]
    figure_probabilities: list[float]

    @abstractmethod
    def _describe_domain(self) -> str:
        """Return the sentence on the probabilities that the minimum and the means are over."""

    def format_introduction(self) -> str:
        """Define the values, and say if some are summarized only on the grid."""
        text = f"{self.subject} {self._describe_domain()}"
        if self._has_grid_fallback:
            text += (
                " Where the column domain says grid, they are over the study's probabilities "
                "only, with equal weights."
            )
        return text

    @property
    def _has_grid_fallback(self) -> bool:
        return self.x_column == "p" and bool((self.summary["domain"] == "grid").any())

    def list_items(self) -> list[Item]:
        """Return the summary, the coverage at each of `figure_sizes`, and the other metrics."""
        if not self.sizes:
            return []
        caption = (
            f"Coverage and expected width of {self.intervals_phrase}. Below is the proportion of "
            "the study's probabilities at which coverage is under the level. Left and right are "
            "the mean probabilities that the true value is below, or above, the interval."
        )
        table_sizes = self.sizes if len(self.sizes) <= _MAX_TABLE_SIZES else self.figure_sizes
        items: list[Item] = [
            Table(f"coverage_{self.name}", caption, partial(self._build_table, table_sizes))
        ]
        if table_sizes != self.sizes:
            items.append(
                Table(
                    f"coverage_{self.name}_all",
                    f"The same values at all {len(self.sizes):,} sizes.",
                    partial(self._build_table, self.sizes),
                    is_supplementary=True,
                )
            )
        items += [
            Figure(
                f"coverage_size{size}",
                f"Exact coverage of {self.intervals_phrase} at size {size}. {self._figure_note}",
                partial(self._plot_coverage, size),
            )
            for size in self.figure_sizes
        ]
        return items + [
            Figure(
                f"{column}_{self.name}",
                f"Exact expected {column.replace('_', ' ')} of {self.intervals_phrase}.",
                partial(self._plot_metric, column),
            )
            for column in ["width", *self.metrics]
        ]

    def format_findings(self) -> list[str]:
        """For each of `figure_sizes`, state which intervals hold the level, and the lowest."""
        return [self._format_verdict(size) for size in self.figure_sizes[:_MAX_FINDINGS]]

    def _format_verdict(self, size: str) -> str:
        rows = self.summary.loc[size]
        shortfalls = rows["level"] - rows["min_coverage"]
        valid_methods = shortfalls.index[shortfalls <= TIE_TOLERANCE].tolist()
        verb = "hold" if len(valid_methods) > 1 else "holds"
        verdict = f"At size {size}, {join_names(valid_methods) or 'no interval'} {verb} the level."
        failing = shortfalls[shortfalls > TIE_TOLERANCE].sort_values(kind="stable").index.tolist()
        if not failing:
            return verdict
        minima = [
            f"{format_cell(float(rows['min_coverage'][method]))} for {method}"
            for method in dict.fromkeys([failing[0], failing[-1]])
        ]
        if len(minima) == 1:
            return f"{verdict} Coverage falls to {minima[0]}."
        subject = "The other minima" if valid_methods else "The minima"
        return f"{verdict} {subject} range from {minima[0]} to {minima[1]}."

    def _build_table(self, sizes: list[str]) -> pd.DataFrame:
        headers = _HEADERS | {f"mean_{name}": f"mean {name}" for name in self.metrics}
        if self._has_grid_fallback:
            headers["domain"] = "domain"
        rows = self.summary.loc[sizes, [name for name in headers if name in self.summary]]
        formats = {name: ".4g" for name in headers if name.startswith("min_coverage_")}
        formats |= {name: ".4f" for name in headers if name.endswith("_noncoverage")}
        return format_table(rows.reset_index(), below_level=".3f", **formats).rename(
            columns=headers
        )

    @property
    def _figure_note(self) -> str:
        note = "The horizontal line is the level."
        if max(self.levels.values()) <= _MAX_PLOTTED_SHORTFALL:
            return note
        return f"{note} Curves are cut off {_MAX_PLOTTED_SHORTFALL} below it."

    def _pivot_rows(self, rows: pd.DataFrame, column: str) -> pd.DataFrame:
        return rows.pivot(index=self.x_column, columns="method", values=column)

    def _build_coverage_chart(self, x_label: str, curves: Mapping[str, pd.DataFrame]) -> LineChart:
        """Build a panel for each method, since such ragged `curves` would hide each other."""
        panels = []
        for method in self.figure_methods:
            floor = self.levels[method] - _MAX_PLOTTED_SHORTFALL
            series = [
                build_series(label, values[method].clip(lower=floor), style)
                for style, (label, values) in enumerate(curves.items())
            ]
            panels.append(Panel(series, method, self.levels[method]))
        return LineChart(x_label, "coverage", panels)

    def _plot_coverage(self, size: str) -> LineChart:
        curves = {"coverage": self._pivot_rows(self.select_rows(size), "coverage")}
        return self._build_coverage_chart("p", curves)

    def _build_metric_panel(self, size: str, column: str) -> Panel:
        values = self._pivot_rows(self.select_rows(size), column)
        return Panel(self.build_method_series(values), f"size {size}")

    def _plot_metric(self, column: str) -> LineChart:
        panels = [self._build_metric_panel(size, column) for size in self.figure_sizes]
        return LineChart(self.x_column, f"expected {column.replace('_', ' ')}", panels)

    @property
    def _beta_name(self) -> str:
        a, b = self.beta_shapes
        return "a uniform distribution" if a == b == 1 else f"a Beta({a:g}, {b:g}) distribution"


@dataclass(frozen=True, kw_only=True)
class FixedSizes(_CoverageSection):
    """Adds the coverage against the size, at each of `figure_probabilities`."""

    title = "Fixed sizes"
    subject = "Coverage is the probability that the interval contains the true p."
    name = "fixed"

    def _describe_domain(self) -> str:
        return (
            "The lowest coverage is the exact infimum over all p between 0 and 1, which is "
            "approached just outside a limit of the interval, so the figures may not reach it. "
            f"Mean coverage, width and non-coverage are exact integrals under {self._beta_name}."
        )

    def list_items(self) -> list[Item]:
        """Return the items of any sizes, and a figure for each of `figure_probabilities`."""
        return super().list_items() + [
            Figure(
                f"coverage_p{p}",
                f"Exact coverage of {self.intervals_phrase} at p = {p:g}. {self._figure_note}",
                partial(self._plot_coverage_by_size, p),
            )
            for p in self.figure_probabilities
            if len(self.sizes) > 1
        ]

    def _plot_coverage_by_size(self, p: float) -> LineChart:
        rows = self.errors[self.errors["p"] == p]
        values = rows.pivot(index="size", columns="method", values="coverage").loc[self.sizes]
        return self._build_coverage_chart("size", {"coverage": values})


@dataclass(frozen=True, kw_only=True)
class StoppingSizes(_CoverageSection):
    """Samples that run until they have enough successes and failures."""

    title = "Stopping sizes"
    subject = (
        "A sample of size 4s4f runs until it has 4 successes and 4 failures. Each interval is "
        "computed from the final counts, as if their total had been fixed."
    )
    name = "stopping"

    def _describe_domain(self) -> str:
        return (
            f"The lowest coverage is exact over all p from {self.errors['p'].min():g} to "
            f"{self.errors['p'].max():g}, and the means are under {self._beta_name} on that range."
        )


@dataclass(frozen=True, kw_only=True)
class DifferenceSizes(_CoverageSection):
    """Two samples. Figures show p1 on the x axis, with p2 at each of `figure_probabilities`."""

    title = "Difference of two proportions"
    subject = (
        "Coverage is the probability that the interval contains the true difference p1 - p2. A "
        "size of 10x20 has 10 trials in the first sample and 20 in the second."
    )
    name = "difference"
    x_column = "p1"

    def _describe_domain(self) -> str:
        return (
            f"The lowest coverage and the means are over the {self.errors['p1'].nunique() ** 2:,} "
            "pairs of the study's probabilities. Between them, coverage may be lower."
        )

    def _plot_coverage(self, size: str) -> LineChart:
        rows = self.select_rows(size)
        curves = {
            f"p2 = {p:g}": self._pivot_rows(rows[rows["p2"] == p], "coverage")
            for p in self.figure_probabilities
        }
        return self._build_coverage_chart("p1", curves)

    def _build_metric_panel(self, size: str, column: str) -> Panel:
        rows, p = self.select_rows(size), self.figure_probabilities[0]
        values = self._pivot_rows(rows[rows["p2"] == p], column)
        return Panel(self.build_method_series(values), f"size {size}, p2 = {p:g}")
