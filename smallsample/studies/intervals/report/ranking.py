"""The opening section, which orders the intervals by the study's `rank_by`."""

from dataclasses import dataclass
from functools import cached_property

lazy import pandas as pd

from smallsample.experiment.coverage_summary import TIE_TOLERANCE
from smallsample.plotting.charts import LineChart, Panel
from smallsample.reporting.formatting import format_cell, format_table
from smallsample.reporting.sections import Figure, Item, Table
from smallsample.studies.intervals.report.base import IntervalSection, join_names

_MAX_SIZE_COLUMNS = 8
_CRITERIA = {  # the name of the value, and of the loss that orders the methods
    "min_coverage": ("minimum coverage", "shortfall"),
    "mean_coverage": ("mean coverage", "distance"),
}


@dataclass(frozen=True, kw_only=True)
class IntervalRanking(IntervalSection):
    """The methods by `column` of the summary, averaged over `sizes`. Exact values need no test."""

    title = "Ranking"

    column: str

    @property
    def _value_name(self) -> str:
        return _CRITERIA.get(self.column, [self.column.replace("_", " ")])[0]

    @property
    def _loss_name(self) -> str:
        return _CRITERIA[self.column][1] if self.column in _CRITERIA else "average"

    def format_introduction(self) -> str:
        """State the criterion."""
        criterion = self._value_name
        if self.column in _CRITERIA:
            criterion = f"{self._loss_name} of the {criterion} from the level"
        sizes = f"at size {self.sizes[0]}"
        if len(self.sizes) > 1:
            sizes = (
                f"averaged over {len(self.sizes)} sizes from {self.sizes[0]} to {self.sizes[-1]}"
            )
        return (
            f"The intervals are ranked by the {criterion}, {sizes}. Lower is better, and ties go "
            "to the narrower interval. Every value is a sum over all outcomes, so there is no "
            "simulation error."
        )

    def list_items(self) -> list[Item]:
        """Return the ranking, and the ranked value against the size."""
        caption = f"The {self._value_name} of {self.intervals_phrase} by size"
        table = Table("ranking", f"{caption}, from best to worst.", self._build_table)
        figure = Figure("ranking", f"{caption}.", self._plot_values)
        return [table, figure] if len(self.sizes) > 1 else [table]

    def format_findings(self) -> list[str]:
        """Name the best and the worst interval, and those that hold their level."""
        ranking = self._ranking
        values = self.pivot_summary(self.column).mean().map(format_cell)
        best, worst = ranking.index[0], ranking.index[-1]
        average = " on average over the sizes" if len(self.sizes) > 1 else ""
        findings = [f"{best} has a {self._value_name} of {values[best]}{average}."]
        if best != worst:
            findings = [
                f"{best} ranks first, with a {self._value_name} of {values[best]}{average}, and "
                f"{worst} last, with {values[worst]}."
            ]
        is_valid = (self._compute_shortfalls() <= TIE_TOLERANCE).all()
        valid_methods = [method for method in ranking.index if is_valid[method]]
        scope = (
            "at any p"
            if (self.summary["domain"] == "all").all()
            else "at the study's probabilities"
        )
        if not valid_methods:
            return [*findings, "The coverage of every interval falls below its level somewhere."]
        findings.append(
            f"At these sizes, the coverage of {join_names(valid_methods)} is not below the level "
            f"{scope}."
        )
        widths = ranking["mean width"]
        valid, narrowest = widths[valid_methods].idxmin(), widths.idxmin()
        if self.common_level and valid != narrowest and widths[narrowest] > 0:
            findings.append(
                f"For that guarantee, {valid} is {widths[valid] / widths[narrowest] - 1:.1%} wider "
                f"than the narrowest interval, {narrowest}."
            )
        return findings

    def _compute_shortfalls(self) -> pd.DataFrame:
        return (pd.Series(self.levels) - self.pivot_summary("min_coverage")).clip(lower=0)

    @cached_property
    def _ranking(self) -> pd.DataFrame:
        """The mean loss and the mean width of each method, from best to worst."""
        losses = self.pivot_summary(self.column)
        if self.column == "min_coverage":
            losses = self._compute_shortfalls()
        elif self.column == "mean_coverage":
            losses = (losses - pd.Series(self.levels)).abs()
        widths = self.pivot_summary("mean_width").mean()
        ranking = pd.DataFrame({self._loss_name: losses.mean().round(12), "mean width": widths})
        return ranking.sort_values(list(ranking.columns), kind="stable")

    def _build_table(self) -> pd.DataFrame:
        sizes = self.sizes if len(self.sizes) <= _MAX_SIZE_COLUMNS else self.figure_sizes
        values = self.pivot_summary(self.column).loc[sizes].T
        table = values.join(self._ranking).loc[self._ranking.index]
        if self.column == "mean_width":
            table = table.drop(columns=self._loss_name)
        return format_table(table.rename_axis("method").reset_index())

    def _plot_values(self) -> LineChart:
        values = self.pivot_summary(self.column)
        is_numeric = all(map(str.isdigit, self.sizes))
        series = self.build_method_series(values if is_numeric else values.reset_index(drop=True))
        panel = Panel(
            series, reference_line=self.common_level if self.column in _CRITERIA else None
        )
        x_names = [] if is_numeric else self.sizes
        return LineChart("size", self._value_name, [panel], x_log=is_numeric, x_names=x_names)
