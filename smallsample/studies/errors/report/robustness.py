"""Report sections on robustness: biased samples, changed conditions, and distorted priors."""

import itertools
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
lazy import pandas as pd

from smallsample.errors import format_list
from smallsample.plotting.charts import MAX_SERIES, LineChart, Panel, Series
from smallsample.reporting.formatting import format_cell, format_table
from smallsample.reporting.sections import Figure, Item, Table
from smallsample.studies.errors.report.base import (
    ErrorSection,
    compute_amae_by_size,
    get_family_name,
)
from smallsample.studies.errors.report.curves import CurveSection


class BiasedSampleSection(ErrorSection):
    """The errors of the methods that are swept over d_s."""

    title = "Biased samples"
    subject = (
        "A biased sample comes from a probability up to d_s grid steps from p; in the extreme "
        "form, from the farthest on either side."
    )

    def list_items(self) -> list[Item]:
        """List a figure and two tables, if the study sweeps d_s."""
        if len({variant.d_s for variant in self.variants if variant.series}) < 2:
            return []
        notes = f"{self.averaging_note}.{self.format_prior_note(list(self.variants_by_name))}"
        return [
            Figure(
                "bias",
                f"Exact AMAE as the sample's source moves away from p, {notes}",
                self._build_bias_chart,
            ),
            Table("amae_by_d_s", f"Exact AMAE at each d_s, {notes}", self._build_amae_by_d_s_table),
            Table(
                "flips",
                f"Pairs of methods whose order changes as d_s grows, by exact AMAE "
                f"{self.averaging_note}.",
                lambda: format_table(self._rank_reversals),
            ),
        ]

    @cached_property
    def _amae_by_form(self) -> dict[str, pd.DataFrame]:
        """For each form of d_s, exact AMAE with a row for each d_s and a column for each series."""
        table = self.build_method_frame().dropna(subset="series")
        table["series"] = table["series"].str.removesuffix("_ds-extreme")
        return {
            form: rows.pivot(index="d_s", columns="series", values="amae")[rows["series"].unique()]
            for form, rows in table.groupby("d_s_form", sort=False)
        }

    @cached_property
    def _rank_reversals(self) -> pd.DataFrame:
        rows = []
        for form, pivoted in self._amae_by_form.items():
            for a, b in itertools.combinations(pivoted.columns, 2):
                difference = (pivoted[a] - pivoted[b]).dropna()
                signs = np.sign(difference[difference.abs() > 1e-12])
                for (from_d_s, sign), (to_d_s, next_sign) in itertools.pairwise(signs.items()):
                    if sign != next_sign:
                        rows.append((form, from_d_s, to_d_s, *((b, a) if sign < 0 else (a, b))))
        table = pd.DataFrame(rows, columns=["form", "from d_s", "to d_s", "overtakes", "overtaken"])
        return table.sort_values(["form", "to d_s"], ascending=[False, True], kind="stable")

    def format_findings(self) -> list[str]:
        """For each form, name the most and least affected methods, and the best at each d_s."""
        findings = []
        for form, pivoted in self._amae_by_form.items():
            increase = (pivoted.ffill().iloc[-1] - pivoted.bfill().iloc[0]).sort_values()
            reversals = [
                f"{winner} overtakes {loser} by d_s = {d_s}"
                for row_form, _, d_s, winner, loser in self._rank_reversals.to_numpy()
                if row_form == form
            ]
            findings.append(
                f"In the {form} form, from d_s = {pivoted.index[0]} to {pivoted.index[-1]}, AMAE "
                f"rises "
                f"least for {increase.index[0]} (by {format_cell(increase.iloc[0])}) and most for "
                f"{increase.index[-1]} (by {format_cell(increase.iloc[-1])}). Changes of order: "
                f"{format_list(reversals, 6) or 'none'}."
            )
            informed = {
                get_family_name(variant) for variant in self.variants if variant.is_informed
            }
            uninformed = pivoted.drop(
                columns=[name for name in pivoted if name in informed]
            ).dropna(how="all")
            findings.append(f"The best method ({form}): {_format_best_by_d_s(pivoted)}.")
            if 0 < uninformed.shape[1] < pivoted.shape[1]:
                findings.append(
                    f"The best that is told nothing of p ({form}): "
                    f"{_format_best_by_d_s(uninformed)}."
                )
        return findings

    def _build_amae_by_d_s_table(self) -> pd.DataFrame:
        """Build a row for each form and method."""
        stacked = pd.concat(
            {form: pivoted.T for form, pivoted in self._amae_by_form.items()},
            names=["form", "method"],
        )
        return format_table(stacked.rename(columns=lambda d_s: f"d_s = {d_s}").reset_index())

    def _build_bias_chart(self) -> LineChart:
        """Plot AMAE against d_s, with a panel for each form."""
        selected = [
            get_family_name(self.variants_by_name[name]) for name in self.figure_methods or []
        ]
        panels = []
        for form, pivoted in self._amae_by_form.items():
            plotted = [name for name in pivoted if name in selected] or pivoted.columns[
                : 2 * MAX_SERIES
            ]
            lines = [Series.with_markers(name, pivoted.index, pivoted[name]) for name in plotted]
            panels.append(Panel(lines, f"{form} form"))
        return LineChart("d_s (grid steps)", "AMAE", panels)


def _format_best_by_d_s(pivoted: pd.DataFrame) -> str:
    best = pivoted.idxmin(axis=1)
    return ", then ".join(
        f"{name} from d_s = {d_s}" for d_s, name in best[best != best.shift()].items()
    )


# Methods on a second grid of probabilities, and with p_d misjudged.


@dataclass(frozen=True, kw_only=True)
class SensitivitySection(ErrorSection):
    """The errors on a second grid of probabilities, and with a misspecified p_d."""

    title = "Other probabilities, and a misjudged p_d"
    subject = (
        "A good estimator should not depend on the grid of probabilities, nor on being told "
        "exactly how wrong its prior is."
    )

    has_second_grid: bool

    def list_items(self) -> list[Item]:
        """List a table for `second_grid` or `assumed_p_d`, and a figure for the latter."""
        grids = ", on the study's grid and on the second" * self.has_second_grid
        table = Table(
            "robustness", f"Exact AMAE, {self.averaging_note}{grids}.", self._build_method_table
        )
        if all(variant.assumed_p_d is None for variant in self.variants):
            return [table] if self.has_second_grid else []
        caption = (
            "Exact AMAE when the estimator is told another p_d than the true one, "
            f"{self.averaging_note}. Level lines are methods that are not told p_d: the best with "
            f"the "
            "same prior, and the best with no informed prior."
        )
        return [table, Figure("misjudged", caption, self._build_assumed_p_d_chart)]

    @cached_property
    def _method_frame(self) -> pd.DataFrame:
        table = self.build_method_frame().astype({"assumed_p_d": float})
        if self.results.second_grid is not None:
            table["second_grid"] = self.average_over_rank_sizes(
                compute_amae_by_size(self.results.second_grid)
            )
        return table

    def format_findings(self) -> list[str]:
        """For each p_d, name the three best methods, and the errors under `assumed_p_d`."""
        findings = []
        for p_d, rows in self._method_frame.groupby("p_d"):
            ranking = rows[rows["assumed_p_d"].isna()].sort_values("amae")
            results = [
                f"{row.Index} {format_cell(row.amae)}"
                + (
                    f" ({format_cell(row.second_grid)} on the second grid)"
                    if self.has_second_grid
                    else ""
                )
                for row in ranking.head(3).itertuples()
            ]
            text = (
                f"At p_d = {p_d:g}, the lowest exact AMAE: {format_list(results)}."
                if results
                else f"At p_d = {p_d:g}:"
            )
            misspecified = [
                f"{row.assumed_p_d:g} gives {format_cell(row.amae)}"
                for row in rows.dropna(subset="assumed_p_d").itertuples()
            ]
            findings.append(
                f"{text} Assuming p_d = {format_list(misspecified)}." if misspecified else text
            )
        return findings

    def _build_method_table(self) -> pd.DataFrame:
        """Build a row for each method."""
        table = (
            self._method_frame.loc[[variant.name for variant in self.distinct_variants]]
            .filter(["name", "p_d", "assumed_p_d", "amae", "second_grid"])
            .sort_values(["p_d", "amae"])
        )
        return format_table(
            table.dropna(axis=1, how="all").rename(columns={"name": "method"}),
            p_d="g",
            assumed_p_d="g",
        )

    def _build_assumed_p_d_chart(self) -> LineChart:
        """Plot AMAE against the assumed p_d, with a panel for each true p_d."""
        table = self._method_frame
        receives_p_d = table["estimator"].isin(table.dropna(subset="assumed_p_d")["estimator"])
        with_p_d = table[receives_p_d].assign(assumed_p_d=table["assumed_p_d"].fillna(table["p_d"]))
        x_range = [with_p_d["assumed_p_d"].min(), with_p_d["assumed_p_d"].max()]
        others = table[~receives_p_d]
        uninformed = others[(others["p_d"] == 0) & (others["prior"] != "actual")]
        panels = []
        for p_d, rows in with_p_d.sort_values("assumed_p_d").groupby("p_d"):
            lines = [
                Series.with_markers(
                    str(estimator), estimator_rows["assumed_p_d"], estimator_rows["amae"]
                )
                for estimator, estimator_rows in rows.groupby("estimator")
            ]
            competitors = others[others["p_d"] == p_d].drop(uninformed.index, errors="ignore")
            for best in (
                group["amae"].idxmin() for group in (uninformed, competitors) if len(group)
            ):
                lines.append(Series(str(best), x_range, line=[table.at[best, "amae"]] * 2))
            panels.append(Panel(lines, f"true p_d = {p_d:g}"))
        return LineChart("assumed p_d", "AMAE", panels)


# What a distorted prior costs.


class DistortedPriorSection(CurveSection):
    """The errors of the methods at each of several values of p_d."""

    title = "A distorted prior"
    subject = "A distorted prior is drawn from within p_d of the stated one, inside [0.01, 0.99]."

    def list_items(self) -> list[Item]:
        """List the paper's Table 4, and a figure for each p_d."""
        if not self.has_distortion_section:
            return []
        informed = [
            variant.name for variant in self.distinct_variants if variant.p_d or variant.is_informed
        ]
        uninformed = [
            variant.name for variant in self.distinct_variants if variant.name not in informed
        ]
        table = partial(self.build_amae_table, self.fixed_sizes or self.sizes, informed)
        caption = "AMAE as the prior is distorted, averaged over the probabilities."
        caption += self.format_prior_note(informed) + self.value_type_note
        items: list[Item] = [Table("amae_distorted", caption, table)]
        for p_d in self.distortions:
            items += self.list_curve_figures(
                self.plotted_sizes[:1],
                uninformed
                + [variant.name for variant in self.distinct_variants if variant.p_d == p_d],
                f"_pd{p_d:.14g}",
                f", with the prior distorted by p_d = {p_d:g}",
            )
        return items

    def format_findings(self) -> list[str]:
        """For each p_d, compare the best method with the best that has no informed prior."""
        table = self.build_method_frame()
        uninformed = table[(table["p_d"] == 0) & (table["prior"] != "actual")]["amae"]
        findings = []
        for p_d, rows in table[table["p_d"] > 0].groupby("p_d"):
            best = rows["amae"].idxmin()
            best_amae = self.overall_amae[best]
            text = f"At p_d = {p_d:g}, {best} has an exact AMAE of {format_cell(best_amae)}"
            if len(uninformed):
                verdict = "better than" if best_amae < uninformed.min() else "no better than"
                text += (
                    f": {verdict} {uninformed.idxmin()} ({format_cell(uninformed.min())}), which "
                    f"is told nothing "
                    "of p"
                )
            findings.append(f"{text}.")
        return findings
