"""The section on intervals that are checked repeatedly while the sample grows."""

from dataclasses import dataclass
from functools import cached_property

lazy import pandas as pd

from smallsample.experiment.coverage_summary import TIE_TOLERANCE
from smallsample.plotting.charts import LineChart, Panel
from smallsample.reporting.formatting import format_probability, format_table
from smallsample.reporting.sections import Figure, Item, Table
from smallsample.studies.intervals.design import ANY_LOOK_COLUMN
from smallsample.studies.intervals.report.base import IntervalSection, join_names

_Y_LABEL = "probability of a miss at any look"


@dataclass(frozen=True, kw_only=True)
class RepeatedLooks(IntervalSection):
    """The probability of a miss at any look, beside one look and the `stopping_sizes`."""

    title = "Repeated looks"

    first_look: int
    look_every: int
    stopping_sizes: list[str]

    def format_introduction(self) -> str:
        """State the schedule of looks."""
        step = "each further trial" if self.look_every == 1 else f"every {self.look_every} more"
        return (
            f"The interval is checked after trial {self.first_look}, after {step}, and at the end. "
            "The probability that it misses p at any of these looks is the non-coverage under the "
            "worst rule for stopping at one of them. It is computed exactly, by following the "
            "distribution of the successes from trial to trial."
        )

    def list_items(self) -> list[Item]:
        """Return the comparison of designs, and the probability against p and against the size."""
        items: list[Item] = [
            Table(
                "looks",
                f"The probability that {self.intervals_phrase} miss p, by how the sample ends: "
                "its mean and its maximum over the study's probabilities.",
                self._build_table,
            ),
            Figure(
                "looks_by_p",
                f"The {_Y_LABEL} within {self.sizes[-1]} trials.",
                self._plot_by_probability,
            ),
        ]
        if len(self.sizes) > 1:
            caption = f"The {_Y_LABEL} so far, averaged over the study's probabilities."
            items.append(Figure("looks_by_size", caption, self._plot_by_size))
        return items

    def format_findings(self) -> list[str]:
        """State which intervals hold their level at all looks, and how often the others miss."""
        misses = self._any_look_misses
        is_valid = misses.max() <= 1 - pd.Series(self.levels) + TIE_TOLERANCE
        valid_methods = [method for method in self.levels if is_valid[method]]
        verb = "hold" if len(valid_methods) > 1 else "holds"
        findings = [
            f"Over all looks within {self.sizes[-1]} trials, "
            f"{join_names(valid_methods) or 'no interval'} {verb} the level at each p."
        ]
        means = misses.mean().drop(valid_methods).sort_values(kind="stable")
        if len(means):
            extremes = [
                f"{format_probability(means[method], 1, as_percent=True)} of runs for {method}"
                for method in dict.fromkeys([means.index[0], means.index[-1]])
            ]
            amount = ", up to ".join(extremes)
            findings.append(f"On average over p, some look misses in {amount}.")
        return findings

    def _pivot_size(self, size: str, column: str) -> pd.DataFrame:
        values = self.select_rows(size).pivot(index="p", columns="method", values=column)
        return values[list(self.levels)]

    @cached_property
    def _any_look_misses(self) -> pd.DataFrame:
        """At the largest size, a row per p and a column per method."""
        return self._pivot_size(self.sizes[-1], ANY_LOOK_COLUMN)

    def _build_table(self) -> pd.DataFrame:
        largest = self.sizes[-1]
        misses = {f"one look at {largest}": 1 - self._pivot_size(largest, "coverage")}
        for size in self.stopping_sizes:
            misses[f"stop at {size}"] = 1 - self._pivot_size(size, "coverage")
        misses[f"any look to {largest}"] = self._any_look_misses
        statistics = {name: values.agg(["mean", "max"]).stack() for name, values in misses.items()}
        table = pd.DataFrame(statistics).rename_axis(["over p", "method"])
        return format_table(table.reset_index(), **dict.fromkeys(misses, format_probability))

    def _build_panels(self, values: pd.DataFrame) -> list[Panel]:
        alpha = self.common_level and 1 - self.common_level
        return [Panel(self.build_method_series(values), reference_line=alpha)]

    def _plot_by_probability(self) -> LineChart:
        return LineChart("p", _Y_LABEL, self._build_panels(self._any_look_misses))

    def _plot_by_size(self) -> LineChart:
        panels = self._build_panels(self.pivot_summary(f"mean_{ANY_LOOK_COLUMN}"))
        return LineChart("trials", _Y_LABEL, panels, x_log=True)
