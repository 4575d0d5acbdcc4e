"""What the report sections of a study of intervals share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

lazy import pandas as pd

from smallsample.plotting.charts import Series
from smallsample.reporting.formatting import format_level
from smallsample.reporting.sections import Section

_MAX_MARKERS = 30


@dataclass(frozen=True, kw_only=True)
class IntervalSection(Section):
    """A section on some `sizes`. `levels` holds each method's level, in the order of the file."""

    levels: dict[str, float]
    figure_methods: list[str]
    sizes: list[str]
    figure_sizes: list[str]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The rows of coverage_summary.parquet for `sizes`, indexed by size and method."""
        assert self.results.summary is not None
        index = pd.MultiIndex.from_product([self.sizes, self.levels], names=["size", "method"])
        return self.results.summary.set_index(["size", "method"]).reindex(index)

    def pivot_summary(self, column: str) -> pd.DataFrame:
        """Return `column` of the summary, with a row per size and a column per method."""
        return self.summary[column].unstack().loc[self.sizes, list(self.levels)]

    def select_rows(self, size: str) -> pd.DataFrame:
        """Return the rows of errors.parquet at `size`."""
        return self.errors[self.errors["size"] == size]

    @property
    def common_level(self) -> float | None:
        """The level, if all methods have the same."""
        levels = set(self.levels.values())
        return levels.pop() if len(levels) == 1 else None

    @property
    def intervals_phrase(self) -> str:
        """The subject of captions, such as '95% intervals'."""
        level = self.common_level
        return f"{format_level(level)} intervals" if level else "the intervals"

    def build_method_series(self, values: Mapping[str, pd.Series] | pd.DataFrame) -> list[Series]:
        """Build a line for each of `figure_methods`, in the same style in every figure."""
        return [
            build_series(method, values[method], style)
            for style, method in enumerate(self.figure_methods)
        ]


def build_series(name: str, values: pd.Series, style: int) -> Series:
    """Build the line of `values` against their index, with markers if they are few."""
    x, y = [float(value) for value in values.index], values.tolist()
    return Series(name, x, y, y if len(x) <= _MAX_MARKERS else None, style=style)


def join_names(names: list[str]) -> str:
    """Join `names` for a sentence: 'A', 'A and B', or 'A, B and C'."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
