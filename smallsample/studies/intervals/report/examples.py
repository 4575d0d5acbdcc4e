"""The sections on single values: intervals for given counts, and published coverages."""

from dataclasses import dataclass
from functools import cached_property

lazy import pandas as pd

from smallsample.reporting.formatting import format_cell, format_table
from smallsample.reporting.sections import Item, Section, Table

# (size, p, coverage) of Wald's 95% interval
BROWN_2001_VALUES = [
    ("100", 0.106, 0.952),
    ("100", 0.107, 0.911),
    ("591", 0.005, 0.945),
    ("592", 0.005, 0.792),
]
_PUBLISHED_ROUNDING = 0.0005
_MAX_QUOTED_METHODS = 6


@dataclass(frozen=True, kw_only=True)
class Examples(Section):
    """Each of the `methods`, applied to the counts under the study's key `examples`."""

    title = "Examples"
    subject = "These are the intervals that each method gives for particular counts."

    methods: list[str]

    def list_items(self) -> list[Item]:
        """Return the table of limits."""
        return [Table("examples", "The limits of each interval.", lambda: format_table(self._rows))]

    def format_findings(self) -> list[str]:
        """Quote the intervals of the first example."""
        rows = self._rows.head(min(len(self.methods), _MAX_QUOTED_METHODS))
        limits = "; ".join(
            f"{method} gives {format_cell(lower)} to {format_cell(upper)}"
            for _, method, lower, upper in rows.itertuples(index=False)
        )
        return [f"For {rows['counts'].iloc[0]}, {limits}."]

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """The limits by example and then in the order of `methods`."""
        assert self.results.examples is not None
        rows = self.results.examples
        counts = [
            " against ".join(f"{s}/{n}" for s, n in zip(row[::2], row[1::2], strict=True))
            for row in rows.loc[:, :"method"].iloc[:, :-1].to_numpy()
        ]
        order = rows.index // len(self.methods) * len(self.methods)
        order += rows["method"].map(self.methods.index).to_numpy()
        table = rows.assign(counts=counts)[["counts", "method", "lower", "upper"]]
        return table.iloc[order.argsort()]


@dataclass(frozen=True, kw_only=True)
class Brown2001(Section):
    """Those of `BROWN_2001_VALUES` that the study computes. `method` names Wald's interval."""

    title = "Brown, Cai and DasGupta (2001)"
    subject = (
        "Their paper, Interval estimation for a binomial proportion (Statistical Science 16), "
        "showed that the coverage of Wald's interval jumps with the smallest change of p or size."
    )

    method: str
    values: list[tuple[str, float, float]]

    def list_items(self) -> list[Item]:
        """Return the table of the comparison."""
        caption = "Exact coverage of Wald's 95% interval, and Brown, Cai and DasGupta's (2001)."
        return [Table("published", caption, self._build_table)] if self.values else []

    def format_findings(self) -> list[str]:
        """Count the values that agree."""
        rows = self._comparison
        return [
            f"{rows['agrees'].sum()} of {len(rows)} published values agree to their three decimals."
        ]

    @cached_property
    def _comparison(self) -> pd.DataFrame:
        computed = self.errors.loc[self.errors["method"] == self.method, ["size", "p", "coverage"]]
        rows = pd.DataFrame(self.values, columns=["size", "p", "published"]).merge(computed)
        rows = rows.rename(columns={"coverage": "computed"})
        return rows.assign(
            agrees=(rows["computed"] - rows["published"]).abs() <= _PUBLISHED_ROUNDING
        )

    def _build_table(self) -> pd.DataFrame:
        return format_table(self._comparison, p="g", published=".3f")
