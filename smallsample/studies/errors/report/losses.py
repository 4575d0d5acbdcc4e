"""The report section on the extra losses, the Bayes risk and the worst case."""

from dataclasses import dataclass
from functools import partial

import numpy as np
lazy import pandas as pd

from smallsample.experiment.risks import MIN_EVENT_PROBABILITY
from smallsample.plotting.charts import MAX_SERIES, Z95, LineChart, Panel, Series
from smallsample.reporting.formatting import format_cell, format_compact, format_table
from smallsample.reporting.sections import Figure, Item, Table
from smallsample.studies.errors.report.base import METRIC_LABELS, ErrorSection

# A dataclass field annotated with `pd.DataFrame` would import pandas; this alias is lazy.
type _DataFrame = pd.DataFrame


def _format_loss(value: float) -> str:
    """Format `value` with at least four significant digits."""
    return f"{value:#.4g}" if 0 < abs(value) < 0.1 else format_cell(value)


@dataclass(frozen=True, kw_only=True)
class LossSection(ErrorSection):
    """A figure for each of `plotted_columns`, and a table for each of `score_columns`.

    `user_losses` names the user's functions. `weighting` describes the weights, if any. The job
    that computes the section adds `risks` (risks.parquet) and exact `curves` on a fine grid.
    """

    stage = "losses"
    title = "Losses and risks"
    subject = "Further losses, and summaries of each loss over p. Less is better."

    plotted_columns: list[str]
    score_columns: list[str]
    user_losses: list[str]
    plotted_sizes: list[str]
    weighting: str | None
    worst_case: bool
    risks: _DataFrame | None = None
    curves: _DataFrame | None = None

    def list_items(self) -> list[Item]:
        """List a figure and a table for each loss, and a table for each kind of risk."""
        items: list[Item] = [
            Figure(
                f"loss_{name}",
                self._format_figure_caption(name),
                partial(self._build_loss_chart, name),
            )
            for name in self.plotted_columns
        ]
        items += [
            Table(
                f"loss_{name}",
                f"Exact {self._get_metric_label(name)}, averaged evenly over the study's "
                f"probabilities.",
                partial(self._build_mean_table, name),
            )
            for name in self.score_columns
        ]
        if self.weighting:
            caption = (
                f"Exact Bayes risk, with p weighted by {self.weighting}. For RMSE it is the root "
                f"of the mean squared error.{self._p_range_note}"
            )
            items.append(Table("bayes_risk", caption, self._build_bayes_risk_table))
        if self.worst_case:
            caption = (
                f"Exact worst case over p from 0 to 1, and a p that has it.{self._p_range_note}"
            )
            items.append(Table("worst_case", caption, self._build_worst_case_table))
        return items

    def format_findings(self) -> list[str]:
        """Name the methods with an infinite loss, and the best under each kind of risk."""
        findings = []
        for name in self.score_columns:
            infinite = self.errors.loc[np.isinf(self.errors[f"exact_{name}"]), "method"]
            if not infinite.empty:
                findings.append(
                    f"The {self._get_metric_label(name)} is infinite for "
                    f"{', '.join(infinite.unique())}, in "
                    f"{len(infinite):,} of the study's {len(self.errors):,} cells."
                )
        size = self.rank_sizes[0]
        for column, description, is_requested in (
            ("bayes_risk", "Bayes risk", self.weighting),
            ("worst_case", "worst case", self.worst_case),
        ):
            if is_requested:
                best_methods = [
                    self._format_best_methods(name, column, size) for name in self._risk_metrics
                ]
                findings.append(
                    f"The least {description} at size {size}: {'; '.join(best_methods)}."
                )
        return findings

    def _format_best_methods(self, name: str, column: str, size: str) -> str:
        values = self._indexed_risks.loc[name, size][column]
        if np.isinf(values.min()):
            return f"{self._get_metric_label(name)} is infinite for all"
        best = values.index[np.isclose(values, values.min(), rtol=1e-7, atol=1e-12)]
        return f"{self._get_metric_label(name)} {format_compact(values.min())} ({', '.join(best)})"

    def _get_metric_label(self, name: str) -> str:
        return name if name in self.user_losses else METRIC_LABELS.get(name, name)

    @property
    def _p_range_note(self) -> str:
        """Caption sentences on the risks that do not cover all of p."""
        has_stopping_rule = not all(size.isdigit() for size in self.rank_sizes)
        has_biased_sample = any(variant.d_s for variant in self.variants)
        return (
            f" A stopping rule is followed to within {MIN_EVENT_PROBABILITY} of a p at which it "
            f"never ends."
            * has_stopping_rule
            + " Biased samples are taken on the study's probabilities alone." * has_biased_sample
        )

    @property
    def _risk_metrics(self) -> list[str]:
        assert self.risks is not None
        return list(self.risks["loss"].unique())

    @property
    def _indexed_risks(self) -> pd.DataFrame:
        """The risks by loss, size and method."""
        assert self.risks is not None
        rows = self.risks.set_index(["loss", "size", "method"])
        return rows.sort_index()

    def _sort_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Sort `table` by size and method, in the study's order."""
        rows = [(size, method) for size in self.rank_sizes for method in self.variants_by_name]
        return table.loc[rows].reset_index()

    def _build_bayes_risk_table(self) -> pd.DataFrame:
        pivoted = self._indexed_risks["bayes_risk"].unstack("loss")
        return format_table(self._sort_rows(pivoted[self._risk_metrics]))

    def _build_worst_case_table(self) -> pd.DataFrame:
        rows = self._indexed_risks[["worst_case", "worst_p"]]
        parts = {name: self._sort_rows(rows.loc[name]) for name in self._risk_metrics}
        table = pd.concat(parts, names=["loss"]).reset_index("loss")
        table = table.rename(columns={"worst_case": "worst case", "worst_p": "at p"})
        return format_table(table, **{"at p": format_compact})

    def _build_mean_table(self, name: str) -> pd.DataFrame:
        pivoted = self.average_over_p(name)
        pivoted = (
            pivoted.T if len(self.variants_by_name) > max(MAX_SERIES, len(self.sizes)) else pivoted
        )
        return format_table(pivoted.map(_format_loss).reset_index(allow_duplicates=True))

    def _format_figure_caption(self, name: str) -> str:
        marker_note = "; markers are simulated, with 95% bars" * self.is_simulated
        is_truncated = len(self.figure_methods or self.variants_by_name) > MAX_SERIES
        return (
            f"The {self._get_metric_label(name)} against p. Lines are exact{marker_note}."
            + f" The best {MAX_SERIES} methods are shown." * is_truncated
            + " Infinite values are not drawn, and the legend says who has them."
            * (name in ("kl", "relative", *self.user_losses))
        )

    def _build_loss_chart(self, name: str) -> LineChart:
        methods = self.figure_methods or list(self.variants_by_name)
        if len(methods) > MAX_SERIES:
            means = self.average_over_p(name if name in self.score_columns else "abs_bias")
            methods = list(means[methods].mean().nsmallest(MAX_SERIES).index)
        order = list(self.variants_by_name) if len(self.variants_by_name) <= MAX_SERIES else methods
        panels = [
            Panel(
                [self._build_series(name, size, method, order.index(method)) for method in methods],
                f"size {size}",
                reference_line=0 if name == "bias" else None,
            )
            for size in self.plotted_sizes
        ]
        rows = self.errors[self.errors["size"].isin(self.plotted_sizes)]
        labels = {
            method: self.labels.get(method, method)
            + (" (infinite)" if is_infinite.all() else " (infinite in places)")
            for method in methods
            if (is_infinite := np.isinf(rows.loc[rows["method"] == method, f"exact_{name}"])).any()
        }
        grid = self.errors["p"].unique()
        is_logarithmic = bool(grid.min() > 0 and np.median(grid) < 0.05 * grid.max())
        return LineChart(
            "actual probability p",
            self._get_metric_label(name),
            panels,
            x_log=is_logarithmic,
            share_y=False,  # a loss shrinks with the size, which would flatten the later panels
            labels=labels,
        )

    def _build_series(self, name: str, size: str, method: str, style: int) -> Series:
        assert self.curves is not None
        rows, curve = (
            table[(table["size"] == size) & (table["method"] == method)]
            for table in (self.errors, self.curves)
        )
        exact = rows[f"exact_{name}"]
        points = (
            rows[name].where(np.isfinite(exact)) if self.is_simulated or len(rows) > 1 else exact
        )
        error_bars = Z95 * rows[f"{name}_se"].where(np.isfinite(exact))
        return Series(
            method, rows["p"], curve[f"exact_{name}"], points, error_bars, style, curve["p"]
        )
