"""The report section on the optimal m, and a rule of thumb for it."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy import pandas as pd

from smallsample.errors import format_list
from smallsample.experiment.optimal_m import METRIC_LOSSES, MEstimateError, optimal_m
from smallsample.plotting.charts import MAX_SERIES, LineChart, Panel, Series
from smallsample.reporting.formatting import format_table
from smallsample.reporting.sections import Figure, Item, Section, Table

_RULE_CONSTANTS = np.arange(2, 21) / 20  # the candidates for c in the rule m = c / p_d^2
_REGION_CONSTANTS = np.geomspace(
    0.05, 3, 50
)  # the values of c searched for the near-optimal region


@dataclass(frozen=True, kw_only=True)
class OptimalMSection(Section):
    """A search for the optimal m at each loss, size and value of p_d in `distortions`."""

    stage = "optimal_m"
    title = "The best m"
    subject = (
        "The m-estimate's prior is the actual p, distorted by p_d. The exact error is searched "
        "over all m."
    )

    probabilities: list[float]
    sizes: list[str]
    distortions: list[float]

    def list_items(self) -> list[Item]:
        """List two figures and two tables, if there are `distortions`."""
        if not self.distortions:
            return []
        return [
            Figure(
                "best_m",
                "The m with the least exact error over the probabilities, at each distortion of "
                "the prior. The rule of thumb is not a fit to these points: it has the least "
                "cost in its worst case, and lies among the shaded values, which all cost little.",
                self._build_optimum_chart,
            ),
            Table(
                "optimal_m",
                "The best m, its exact error over the probabilities, and what the rule of thumb "
                "and m = 2 cost beyond it.",
                self._build_search_table,
            ),
            Figure(
                "error_by_m",
                f"Exact AMAE against m at size {self.sizes[0]}, averaged over the probabilities.",
                self._build_error_chart,
            ),
            Table(
                "optimal_m_uninformed",
                "The best m by exact error, when the prior is 1/2 (p_d = 0) and p is uniform.",
                lambda: format_table(self._uninformed_optima, mae=".3f", rmse=".3f"),
            ),
        ]

    def _build_error_function(self, loss: str, size: str, p_d: float) -> MEstimateError:
        return MEstimateError(size, loss, p_d, probabilities=self.probabilities)

    @cached_property
    def _searches(self) -> pd.DataFrame:
        """A row for each search. A cost is the relative excess over the minimum error.

        A loss's `constant` is the c of the rule of thumb that minimizes its maximum cost.
        """
        rows, costs = [], []
        for loss, size, p_d in itertools.product(METRIC_LOSSES, self.sizes, self.distortions):
            compute_error = self._build_error_function(loss, size, p_d)
            best = compute_error.minimize()
            m_values = np.append(np.append(_RULE_CONSTANTS, _REGION_CONSTANTS) / p_d**2, 2)
            cost = compute_error(m_values) / best.error - 1
            rows.append(
                (loss, size, p_d, best.m, best.error, cost[-1], cost[_RULE_CONSTANTS.size : -1])
            )
            costs.append(cost[: _RULE_CONSTANTS.size])
        table = pd.DataFrame(
            rows, columns=["loss", "size", "p_d", "best_m", "error", "cost_of_2", "costs"]
        )
        by_constant = pd.DataFrame(costs, columns=list(_RULE_CONSTANTS))
        best_constants = table["loss"].map(by_constant.groupby(table["loss"]).max().idxmin(axis=1))
        return table.assign(
            constant=best_constants,
            rule_m=best_constants / table["p_d"] ** 2,
            cost_of_rule=[
                max(by_constant.at[row, constant], 0) for row, constant in best_constants.items()
            ],
        )

    @cached_property
    def _uninformed_optima(self) -> pd.DataFrame:
        rows = [
            (size, *(optimal_m(size, loss, prior=0.5).m for loss in METRIC_LOSSES))
            for size in self.sizes[:: 1 + len(self.sizes) // 12]
        ]
        return pd.DataFrame(rows, columns=["size", *METRIC_LOSSES])

    def format_findings(self) -> list[str]:
        """State the optima at the first size, the rule of thumb, and its cost."""
        first = self._searches.head(len(self.distortions))
        optima = [f"{row.best_m:.1f} at p_d = {row.p_d:g}" for row in first.itertuples()]
        findings = [f"For MAE at size {self.sizes[0]}, the best m is {format_list(optima)}."]
        for loss, rows in self._searches.groupby("loss"):
            findings.append(
                f"Rule of thumb for {loss.upper()}: {_format_rule(rows)}, at any "
                f"size. Its error is {rows['cost_of_rule'].mean():.1%} above the best on average "
                f"and {rows['cost_of_rule'].max():.1%} at worst; that of m = 2 is "
                f"{rows['cost_of_2'].mean():.0%} and {rows['cost_of_2'].max():.0%} above."
            )
        mae = [f"{row.mae:.3f} at size {row.size}" for row in self._uninformed_optima.itertuples()]
        squared = self._uninformed_optima["rmse"]
        range_text = " to ".join(dict.fromkeys(f"{m:.3f}" for m in (squared.min(), squared.max())))
        return [
            *findings,
            f"With prior 1/2 and a uniform p, the best m for MAE is {format_list(mae)}; for "
            f"squared "
            f"error it is {range_text}.",
        ]

    def _build_search_table(self) -> pd.DataFrame:
        table = self._searches[
            ["loss", "size", "p_d", "best_m", "error", "rule_m", "cost_of_rule", "cost_of_2"]
        ]
        return format_table(
            table, p_d="g", best_m=".2f", rule_m=".2f", cost_of_rule=".1%", cost_of_2=".1%"
        )

    def _build_optimum_chart(self) -> LineChart:
        """Plot the optimal m against p_d, with a panel for each loss."""
        panels = []
        for loss, rows in self._searches.groupby("loss"):
            lines = [
                Series(
                    "rule: least worst-case cost", self.distortions, line=rows["rule_m"].unique()
                )
            ]
            for size in self.sizes[:: 1 + (len(self.sizes) - 1) // 4]:
                best = rows.loc[rows["size"] == size, "best_m"]
                lines.append(Series(f"size {size}", self.distortions, points=best))
            lines += [self._build_median_fit(rows), self._build_near_optimal_region(rows)]
            panels.append(Panel(lines, f"{loss.upper()}: {_format_rule(rows)}"))
        return LineChart("p_d", "best m", panels, x_log=True, y_log=True)

    def _build_median_fit(self, rows: pd.DataFrame) -> Series:
        """Return the line m = c / p_d^2 whose c is the median over the optima."""
        constant = float((rows["best_m"] * rows["p_d"] ** 2).median())
        return Series(
            "same slope, through the points",
            self.distortions,
            constant / np.square(self.distortions),
        )

    def _build_near_optimal_region(self, rows: pd.DataFrame) -> Series:
        """Return the region of m whose cost at every size is within the rule's maximum cost."""
        percent = max(1, math.ceil(100 * self._searches["cost_of_rule"].max()))
        edges = []
        for p_d in self.distortions:
            worst = np.max(rows.loc[rows["p_d"] == p_d, "costs"].tolist(), axis=0)
            near_optimal = _REGION_CONSTANTS[worst <= percent / 100] / p_d**2
            near_optimal = np.append(near_optimal, rows["constant"].iloc[0] / p_d**2)
            edges.append((near_optimal.min(), near_optimal.max()))
        name = f"within {percent}% of the least error at every size"
        return Series(name, self.distortions, area=list(np.transpose(edges)))

    def _build_error_chart(self) -> LineChart:
        """Plot AMAE against m, which shows how flat the optimum is."""
        m = np.geomspace(0.1, 100, 31)
        distortions = self.distortions[:: 1 + (len(self.distortions) - 1) // MAX_SERIES]
        lines = [
            Series.with_markers(
                f"p_d = {p_d:g}", m, self._build_error_function("mae", self.sizes[0], p_d)(m)
            )
            for p_d in distortions
        ]
        return LineChart("m", "AMAE", [Panel(lines)], x_log=True)


def _format_rule(rows: pd.DataFrame) -> str:
    return f"m = {rows['constant'].iloc[0]:g} / p_d²"
