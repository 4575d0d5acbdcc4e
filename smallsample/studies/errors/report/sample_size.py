"""Report sections on errors by sample size: fixed sizes, and stopping rules."""

import itertools
from functools import partial

lazy import pandas as pd

from smallsample.errors import format_list
from smallsample.experiment.outcomes import parse_size
from smallsample.experiment.summaries import (
    MAE_TOLERANCE,
    SampleLength,
    adiff,
    find_boundaries,
    shortest_sample,
)
from smallsample.plotting.charts import Z95, LineChart, Panel, Series
from smallsample.reporting.formatting import format_cell, format_table
from smallsample.reporting.sections import Figure, Item, Table
from smallsample.studies.errors.methods import Variant
from smallsample.studies.errors.report.curves import CurveSection

_EQUIVALENT_PRIOR_AND_M: dict[object, tuple[str | None, str]] = {
    "relative_frequency": ("", "0"),
    "laplace": ("0.5", "2"),
    "piegat": ("0.5", "sqrt(2)"),
    "jeffreys": ("0.5", "1"),
    "agresti_coull": ("0.5", "z^2"),
    "minimax": ("0.5", "sqrt(n)"),
    "flat": ("0.5", "n"),
    "zadrozny": (None, "10 / prior"),
}
_MAX_ADIFF_METHODS = 20


class SampleSizeSection(CurveSection):
    """AMAE, ADIFF, boundaries, and the curves of MAE against p."""

    title = "Errors by sample size"
    subject = (
        "Each method estimates p from a sample, and its error is the distance from the true p. "
        "The exact error weighs every possible sample by its probability; the simulated error "
        "averages over the windows of a long random sequence."
    )

    def list_items(self) -> list[Item]:
        """List the tables and figures for which the study has the sizes and methods."""
        fixed_sizes = self.fixed_sizes
        main_methods = [
            variant.name
            for variant in self.distinct_variants
            if not self._is_distorted_duplicate(variant)
        ]
        notes = self.format_prior_note(main_methods) + self.value_type_note
        caption = "The methods, and the prior and m that make each an m-estimate."
        items: list[Item] = [Table("parameters", caption, self._build_parameter_table)]
        mae_tables: list[Item] = []
        if fixed_sizes:
            caption = f"AMAE: the mean absolute error, averaged over the probabilities.{notes}"
            mae_tables.append(
                Table("amae", caption, partial(self.build_amae_table, fixed_sizes, main_methods))
            )
        figures = self._list_metric_figures(main_methods)
        items += [*mae_tables, *figures] if self.metric == "mae" else [*figures, *mae_tables]
        if fixed_sizes and self.boundary_m is not None:
            caption = (
                "Boundaries of the intervals of p: where Laplace's MAE first comes within 0.01 of "
                "that of relative frequency (extra), and of the m-estimate (medium). Values are "
                "exact, and the m-estimate's prior is the actual p (p_d = 0)."
            )
            items.append(
                Table("boundaries", caption, partial(self._build_boundary_table, self.boundary_m))
            )
        if fixed_sizes and 1 < len(main_methods) <= _MAX_ADIFF_METHODS:
            caption = (
                f"AMAE and ADIFF (the mean gap between two MAEs) at size {fixed_sizes[0]}.{notes}"
            )
            items.append(
                Table(
                    "adiff", caption, partial(self.build_adiff_table, fixed_sizes[:1], main_methods)
                )
            )
        value_types = "simulated and exact" if self.is_simulated else "exact"
        caption = f"Each method's {value_types} errors, {self.averaging_note}."
        return [*items, Table("overview", caption, self._build_overview_table)]

    def _list_metric_figures(self, methods: list[str]) -> list[Item]:
        """List the figures of `metric` against the sample size, and against p."""
        figures: list[Item] = []
        if len(self.sizes) > 1 or self.probability_count == 1:
            name = "amae_by_size" if self.metric == "mae" else f"mean_{self.metric}_by_size"
            caption = (
                f"Exact {self.mean_label} at each sample size, averaged over the probabilities."
            )
            caption += self.format_prior_note(self.select_plotted_methods(methods))
            figures.append(Figure(name, caption, partial(self._build_size_chart, methods)))
        if self.metric in ("mae", "rmse"):  # `LossSection` plots the other metrics against p
            figures += self.list_curve_figures(self.fixed_sizes, methods)
        return figures

    def _is_distorted_duplicate(self, variant: Variant) -> bool:
        """Return whether `variant` only adds p_d to another; `DistortedPriorSection` shows it."""
        return (
            self.has_distortion_section
            and variant.p_d > 0
            and any(
                (other.estimator, other.params, other.p_d) == (variant.estimator, variant.params, 0)
                for other in self.variants
            )
        )

    def format_findings(self) -> list[str]:
        """Name the best and worst methods, and compare the simulated with the exact errors."""
        ranking = (
            self.overall_means[[variant.name for variant in self.distinct_variants]]
            .map(lambda mean: float(f"{mean:.12g}"))
            .sort_values(kind="stable")
        )
        findings = [
            f"Over sizes {format_list(self.rank_sizes)}, {ranking.index[0]} has the lowest exact "
            f"{self.mean_label}, {format_cell(ranking.iloc[0])}"
        ]
        findings[0] += (
            f", and {ranking.index[-1]} the highest, {format_cell(ranking.iloc[-1])}."
            if len(ranking) > 1
            else "."
        )
        uninformed = [name for name in ranking.index if not self.variants_by_name[name].is_informed]
        if uninformed and uninformed[0] != ranking.index[0]:
            findings.append(
                f"{ranking.index[0]} is given the actual p as its prior, or a value near it. The "
                f"best method without that help is {uninformed[0]}, with "
                f"{format_cell(ranking[uninformed[0]])}."
            )
        if self.is_simulated:
            difference = (self.errors["mae"] - self.errors["exact_mae"]).abs()
            coverage = (difference <= Z95 * self.errors["mae_se"] + 1e-12).mean()
            findings.append(
                f"The 95% bands of the simulated MAEs hold the exact value in {coverage:.1%} of "
                f"the {len(difference):,} cells. Cells at one p share a sample, so they tend to "
                "miss together."
            )
        return findings

    def _build_parameter_table(self) -> pd.DataFrame:
        """Build the paper's Table 1."""
        table = format_table(
            pd.DataFrame(map(_build_parameter_row, self.distinct_variants)), p_d="g"
        )
        return table.loc[:, ~table.isin(["", "0"]).all() | (table.columns == "m")]

    def _build_overview_table(self) -> pd.DataFrame:
        """Average every metric over the probabilities and `rank_sizes`."""
        rows = self.errors[self.errors["size"].isin(self.rank_sizes)]
        rows = rows[rows["method"].isin([variant.name for variant in self.distinct_variants])]
        columns = ["mae", "exact_mae", "rmse", "exact_rmse", "sd", "exact_sd"]
        ranked_column = f"exact_{self.metric}"
        columns = columns if ranked_column in columns else [ranked_column, *columns]
        means = rows.groupby("method")[columns].mean().sort_values(ranked_column).dropna(axis=1)
        return format_table(means.reset_index())

    def _build_boundary_table(self, m: float) -> pd.DataFrame:
        """Build the paper's Table 3."""
        extra, medium = find_boundaries([parse_size(size) for size in self.fixed_sizes], m)
        table = pd.DataFrame({"size": self.fixed_sizes, "extra": extra, "medium": medium})
        return format_table(table, extra=".2f", medium=".2f")

    def _build_size_chart(self, methods: list[str]) -> LineChart:
        """Plot the exact mean of `metric` against the sample size."""
        pivoted = self.average_over_p(self.metric)
        fixed_sizes, rules = self.fixed_sizes, [size for size in self.sizes if not size.isdigit()]
        panels = []
        for title, series_specs in self.plan_panels(methods):
            if fixed_sizes:
                x = [int(size) for size in fixed_sizes]
                lines = [
                    Series.with_markers(legend, x, pivoted.loc[fixed_sizes, name], style=style)
                    for name, legend, style in series_specs
                ]
                panels.append(Panel(lines, title))
            if rules:
                x = list(range(len(rules)))
                lines = [
                    Series.with_markers(legend, x, pivoted.loc[rules, name], style=style)
                    for name, legend, style in series_specs
                ]
                heading = "\n".join(filter(None, [title, "Samples that stop by a rule"]))
                panels.append(Panel(lines, heading, x_names=rules))
        is_log_scale = self.metric != "mae" and bool((pivoted > 0).all(axis=None))
        return LineChart("sample size", self.mean_label, panels, x_log=True, y_log=is_log_scale)


def _build_parameter_row(variant: Variant) -> dict[str, object]:
    other_params = dict(variant.params)
    m = other_params.pop("m", 2) if variant.estimator == "m_estimate" else ""
    prior, m = _EQUIVALENT_PRIOR_AND_M.get(variant.estimator, (None, str(m)))
    if variant.assumed_p_d is not None:
        other_params["assumed_p_d"] = variant.assumed_p_d
    forms = {"p_d_form": variant.p_d_form, "d_s_form": variant.d_s_form}
    other_params |= {key: form for key, form in forms.items() if form == "extreme"}
    return {
        "method": variant.name,
        "estimator": variant.estimator,
        "prior": str(variant.prior) if prior is None else prior,
        "m": m,
        "p_d": variant.p_d,
        "d_s": variant.d_s,
        "other": ", ".join(f"{key} = {value}" for key, value in other_params.items()),
    }


def compute_skewness(length: SampleLength) -> float:
    """Return the third standardized moment of a sample's length; NaN if the length is constant."""
    if not length.sd:
        return float("nan")
    return float(length.probabilities @ ((length.lengths - length.mean) / length.sd) ** 3)


class StoppingRuleSection(CurveSection):
    """Sample lengths and errors for the sizes that are stopping rules."""

    title = "The shortest large-enough sample"
    subject = (
        "A size such as 4s4f is the shortest run with four successes and four failures. By the "
        "paper's Definition 1 such a sample is large enough; any other is small."
    )

    @property
    def _stopping_rules(self) -> list[str]:
        return [size for size in self.sizes if not size.isdigit()]

    @property
    def _compared_methods(self) -> list[str]:
        """All methods or, if there are several values of p_d, those with p_d = 0."""
        undistorted = [variant.name for variant in self.variants if not variant.p_d]
        return (
            undistorted
            if undistorted and len(self.distortions) > 1
            else list(self.variants_by_name)
        )

    def list_items(self) -> list[Item]:
        """List the paper's Tables 5 and 6, and the curves."""
        if not self._stopping_rules:
            return []
        rule = "4s4f" if "4s4f" in self._stopping_rules else self._stopping_rules[0]
        return [
            Table(
                "shortest_sample",
                f"The length of the shortest sample that reaches {rule}.",
                partial(self._build_length_table, rule),
            ),
            Table(
                "amae_stopping",
                "AMAE, and ADIFF from each other method, on samples that stop by a rule."
                + self.value_type_note,
                partial(self.build_adiff_table, self._stopping_rules, self._compared_methods),
            ),
            *self.list_curve_figures(self._stopping_rules, self._compared_methods),
        ]

    def format_findings(self) -> list[str]:
        """Compare the largest ADIFF at each rule with the paper's tolerance."""
        findings = []
        for size in self._stopping_rules[:12] if len(self._compared_methods) > 1 else []:
            mae = self.pivot_metric(size, self.mae_column)
            columns = {name: mae[name].to_numpy() for name in self._compared_methods}
            difference, a, b = max(
                (adiff(columns[a], columns[b]), a, b) for a, b in itertools.combinations(columns, 2)
            )
            side = "below" if difference < MAE_TOLERANCE else "above"
            findings.append(
                f"At {size} the largest ADIFF is {format_cell(difference)}, between {a} and {b}: "
                f"{side} the paper's tolerance of {MAE_TOLERANCE}."
            )
        return findings

    def _build_length_table(self, size: str) -> pd.DataFrame:
        """Build the paper's Table 5. Under a symmetric rule, p and 1 - p share a row."""
        rule = parse_size(size)
        rows: dict[float, list[float]] = {}
        for p in [p for p in self.errors["p"].unique().tolist() if 0 < p < 1]:
            key = round(min(p, 1 - p), 13) if rule.successes == rule.failures else p
            rows[key] = [*rows.get(key, []), p]
        lengths = {
            ", ".join(f"{p:.14g}" for p in group): shortest_sample(group[0], size)
            for _, group in sorted(rows.items())
        }
        table = [
            (p, length.mean, length.median, length.mode, length.sd, compute_skewness(length))
            for p, length in lengths.items()
        ]
        return format_table(
            pd.DataFrame(table, columns=["p", "mean", "median", "mode", "sd", "skewness"]),
            mean=".1f",
            sd=".1f",
            skewness=".2f",
        )
