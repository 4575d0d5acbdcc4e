"""The report section that compares the computed values with those in Cestnik (2019)."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
lazy import pandas as pd

from smallsample.errors import format_list
from smallsample.experiment.outcomes import parse_size
from smallsample.experiment.summaries import adiff, amae, find_boundaries, shortest_sample
from smallsample.reporting.sections import Item, Table
from smallsample.studies.errors.report import cestnik_2019 as paper
from smallsample.studies.errors.report.base import ErrorSection
from smallsample.studies.errors.report.sample_size import compute_skewness
lazy from smallsample.ranking.pairwise import compute_critical_range, compute_rank_standard_error

# source in the paper, size, quantity, published, computed and exact values, decimals printed
type _Row = tuple[str, str, str, float, float, float, int]
_PAPER_MAX_LENGTH = 1500


class PublishedComparisonSection(ErrorSection):
    """Every published value for which the study has the method and the size."""

    title = "Comparison with the paper"
    subject = (
        "B. Cestnik, Revisiting the optimal probability estimator from small samples for data "
        "mining, International Journal of Applied Mathematics and Computer Science, 2019. "
        "Published values are only compared with; nothing is tuned to them."
    )

    def list_items(self) -> list[Item]:
        """List the comparison table."""
        caption = "Each published value, ours by the paper's method, and the exact one."
        return [Table("published", caption, self._build_comparison_table)]

    def _compare_amae(self) -> Iterator[_Row]:
        for size, values in paper.AMAE.items():
            for name, value in zip(paper.UNDISTORTED + paper.DISTORTED, values, strict=True):
                if (size, name) in self.amae_by_size.index:
                    source = "Table 2" if name in paper.UNDISTORTED else "Table 4"
                    row = self.amae_by_size.loc[size, name]
                    yield (
                        source,
                        size,
                        f"AMAE {name}",
                        value,
                        row[self.mae_column],
                        row["exact_mae"],
                        4,
                    )

    def _compare_boundaries(self) -> Iterator[_Row]:
        if self.boundary_m is not None:
            boundaries = np.transpose(
                find_boundaries([parse_size(size) for size in paper.BOUNDARIES], self.boundary_m)
            )
            for (size, values), computed in zip(paper.BOUNDARIES.items(), boundaries, strict=True):
                for name, value, computed_value in zip(
                    ("extra", "medium"), values, computed, strict=True
                ):
                    yield "Table 3", size, name, value, computed_value, computed_value, 2

    def _compare_lengths(self) -> Iterator[_Row]:
        for p, values in paper.LENGTHS.items():
            length = shortest_sample(p)
            computed = {
                "mean": length.mean,
                "median": length.median,
                "mode": length.mode,
                "sd": length.sd,
            }
            for (name, computed_value), value in zip(computed.items(), values, strict=True):
                decimals = int(isinstance(value, float))
                yield (
                    "Table 5",
                    "4s4f",
                    f"{name} at p = {p:g}",
                    value,
                    computed_value,
                    computed_value,
                    decimals,
                )

    def _compare_stopping_rules(self) -> Iterator[_Row]:
        for size, rows in paper.STOPPING_RULE_ERRORS.items():
            mae_tables = [
                self.pivot_metric(size, column) for column in (self.mae_column, "exact_mae")
            ]
            for name, (value, *differences) in zip(paper.UNDISTORTED, rows, strict=True):
                if name not in mae_tables[0]:
                    continue
                computed, exact = (amae(mae[name]) for mae in mae_tables)
                yield "Table 6", size, f"AMAE {name}", value, computed, exact, 4
                for other, difference in zip(paper.UNDISTORTED, differences, strict=False):
                    if other in mae_tables[0]:
                        computed, exact = (adiff(mae[name], mae[other]) for mae in mae_tables)
                        yield (
                            "Table 6",
                            size,
                            f"ADIFF {name}, {other}",
                            difference,
                            computed,
                            exact,
                            4,
                        )

    def _compare_critical_difference(self) -> Iterator[_Row]:
        method_count, problem_count = (
            len(self.variants_by_name),
            len(self.rank_sizes) * self.errors["p"].nunique(),
        )
        if (method_count, problem_count) == (7, 147):
            computed, exact = (
                compute_critical_range(0.01, method_count, df)
                * compute_rank_standard_error(problem_count, method_count)
                / 2**0.5
                for df in (method_count * (problem_count - 1), np.inf)
            )
            yield (
                "Figure 9",
                "1-7",
                "CD at alpha = 0.01",
                paper.CRITICAL_DIFFERENCE,
                computed,
                exact,
                4,
            )

    @cached_property
    def _rows(self) -> pd.DataFrame:
        rows = [
            *self._compare_critical_difference(),
            *self._compare_amae(),
            *self._compare_boundaries(),
            *self._compare_lengths(),
            *self._compare_stopping_rules(),
        ]
        table = pd.DataFrame(
            rows, columns=["where", "size", "value", "published", "ours", "exact", "digits"]
        )
        table["gap"] = (table["ours"] - table["published"]).abs()
        table["same"] = table["gap"] <= 0.5 * 10.0 ** -table["digits"]
        return table.sort_values("where", kind="stable")

    def _build_comparison_table(self) -> pd.DataFrame:
        """Format the comparison, with two more decimals than the paper for errors and moments."""
        rows = [
            [
                *row[:3],
                f"{row.published:.{row.digits}f}",
                *(
                    f"{value:.{row.digits + 2 * (row.digits in (1, 4))}f}"
                    for value in (row.ours, row.exact)
                ),
                "yes" if row.same else "no",
            ]
            for row in self._rows.itertuples(index=False)
        ]
        return pd.DataFrame(rows, columns=[*self._rows.columns[:6], "same digits"])

    def format_findings(self) -> list[str]:
        """Report the agreement with each table, and explain the differences."""
        findings = []
        for source, rows in self._rows.groupby("where"):
            text = (
                f"{source}: values that agree in every printed digit, {rows['same'].sum()} of "
                f"{len(rows)}."
            )
            if not rows["same"].all():
                text += f" The largest gap is {rows['gap'].max():.2g}."
            findings.append(
                f"{text} {self._explain_differences(source, rows[~rows['same']])}".strip()
            )
        if ("2", "Cestnik") in self.amae_by_size.index:
            computed = self.amae_by_size.loc["2", "Cestnik"][self.mae_column]
            findings.append(
                f"Section 5.1 gives the m-estimate {paper.MISPRINTED_AMAE} at size 2, a slip for "
                f"Table 2's "
                f"{paper.AMAE['2'][3]}; ours is {computed:.4f}."
            )
        return [
            *findings,
            *self._format_generalised_boundaries(),
            *self._format_random_prior_claim(),
            self._format_skewness_claim(),
        ]

    def _format_generalised_boundaries(self) -> Iterator[str]:
        if self.boundary_m is not None:
            sizes = [parse_size(size) for size in paper.GENERALISED_SIZES]
            extra, medium = np.mean(find_boundaries(sizes, self.boundary_m), axis=1)
            yield (
                "Section 5.1 generalises the boundaries extra and medium to "
                f"{paper.GENERALISED_BOUNDARIES[0]:.2f} and "
                f"{paper.GENERALISED_BOUNDARIES[1]:.2f}, as their means over "
                f"sizes 1 to 5; our means are {extra:.3f} and {medium:.3f}."
            )

    def _format_random_prior_claim(self) -> Iterator[str]:
        """Test the claim that at size 1, p_d = 1 is worse at every probability."""
        random_prior_method = paper.DISTORTED[-1]
        for competitor in ("Laplace", "Piegat"):
            if not all(
                ("1", name) in self.amae_by_size.index for name in (random_prior_method, competitor)
            ):
                continue
            mae = self.pivot_metric("1", "exact_mae")
            advantages = mae[competitor] - mae[random_prior_method]
            failures = [
                f"p = {p:g} by {advantage:.4f}"
                for p, advantage in advantages[advantages >= 0].items()
            ]
            verdict = f"fails at {format_list(failures, 6)}" if failures else "holds"
            yield (
                f"The paper says that at size 1, p_d = 1 loses to {competitor} at every "
                f"probability. "
                f"By the exact errors that {verdict}."
            )

    def _format_skewness_claim(self) -> str:
        values = [compute_skewness(shortest_sample(p)) for p in paper.LENGTHS]
        return (
            "Section 6 says that the shortest sample's length has a skewness above 1 at every "
            f"probability. That {'holds' if min(values) > 1 else 'fails'}: it runs from "
            f"{min(values):.5f} to {max(values):.2f}."
        )

    def _explain_differences(self, source: str, differing: pd.DataFrame) -> str:
        if source == "Figure 9":
            return (
                "The paper gives the test k(N - 1) degrees of freedom, as scmamp does; the exact "
                "column has Demšar's infinite number."
            )
        if source == "Table 3" and len(differing):
            entries = [
                f"{row.value} at size {row.size} ({row.ours:.2f} for {row.published:.2f})"
                for row in differing.itertuples()
            ]
            return (
                "The paper's rule, the first p at which two MAEs come within 0.01, gives other "
                f"values for {format_list(entries)}. For medium at sizes 6, 7 and 10 the paper "
                f"prints "
                "where the gap first dips, though it stays above 0.01 there."
            )
        if source == "Table 4":
            return (
                "The paper draws one random prior per window, which adds noise; we average over "
                "the prior. Its text omits the limits [0.01, 0.99] that its code applies."
            )
        if source == "Table 5":
            length = shortest_sample(0.01)
            lengths, probabilities = (
                array[length.lengths <= _PAPER_MAX_LENGTH]
                for array in (length.lengths, length.probabilities)
            )
            mean = lengths @ probabilities
            return (
                f"The paper says that it cuts the sums at {_PAPER_MAX_LENGTH}, which at p = 0.01 "
                f"would give a "
                f"mean of {mean:.1f} and an sd of "
                f"{np.sqrt((lengths - mean) ** 2 @ probabilities):.1f}. "
                "Its values are those of the whole distribution. Of two equal modes it prints "
                "the lower."
            )
        return ""
