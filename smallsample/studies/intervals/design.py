"""The settings of a study of intervals as plain data, which jobs receive, and their cost."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from smallsample.experiment.coverage import estimate_coverage_cost
from smallsample.experiment.coverage_summary import MAX_SUMMARY_OUTCOMES
from smallsample.experiment.outcomes import compute_tail_margin, parse_size

ANY_LOOK_COLUMN = "any_look_noncoverage"


def parse_size_pair(size: str) -> tuple[int, int]:
    """Parse the normalized size of two samples, such as '70x80'."""
    first, second = size.split("x")
    return int(first), int(second)


@dataclass(frozen=True)
class Variant:
    """One method: an `interval` (a built-in's name or a reference) at one level."""

    name: str
    interval: Any
    level: float
    parameters: dict[str, Any] = field(default_factory=dict)
    label: str | None = None


class Cost(NamedTuple):
    """The approximate work for one method. `summary_count` counts further intervals."""

    max_interval_count: float  # of one size
    interval_count: float
    term_count: float
    summary_count: float


@dataclass(frozen=True, kw_only=True)
class Design:
    """The settings that all methods share.

    `metrics` maps column names to references. `looks` is empty, or holds the number of trials at
    the first look and the number between looks.
    """

    is_difference: bool
    probabilities: list[float]
    sizes: list[str]
    metrics: dict[str, Any]
    beta_shapes: list[float]
    looks: list[int]
    examples: list[list[int]]

    @property
    def probability_columns(self) -> list[str]:
        """The names of the columns of true probabilities."""
        return ["p1", "p2"] if self.is_difference else ["p"]

    @property
    def row_count(self) -> int:
        """The number of rows that one method has in errors.parquet."""
        return math.prod(len(self.probabilities) for _ in self.probability_columns) * len(
            self.sizes
        )

    @property
    def fixed_lengths(self) -> list[int]:
        """For one sample, the fixed sizes. They precede the stopping rules in `sizes`."""
        return [size.length for size in map(parse_size, self.sizes) if size.is_fixed]

    def estimate_cost(self) -> Cost:
        """Estimate the work for one method."""
        grid_size = len(self.probabilities)
        if self.is_difference:
            pairs = list(map(parse_size_pair, self.sizes))
            counts = [(n1 + 1.0) * (n2 + 1) for n1, n2 in pairs]
            terms = sum(counts) * grid_size * (1 + grid_size * len(self.metrics))
            terms += sum(n1 + 1 for n1, _ in pairs) * grid_size**2
            return Cost(max(counts), sum(counts), terms, 0)
        sizes = list(map(parse_size, self.sizes))
        costs = [estimate_coverage_cost(size, self.probabilities) for size in sizes]
        counts = [count for count, _ in costs]
        interval_count = sum(counts)
        terms = sum(term_count for _, term_count in costs) * (1 + len(self.metrics))
        if self.looks and (length := max(self.fixed_lengths, default=0)):
            outcome_count = min(length / 2, 2 * compute_tail_margin(length / 4) * grid_size)
            interval_count += outcome_count * length / self.looks[1]
            terms += length**2 / 2 * grid_size
        lengths = [size.length or count for size, count in zip(sizes, counts, strict=True)]
        summary_count = sum(length for length in lengths if length <= MAX_SUMMARY_OUTCOMES)
        return Cost(max(counts), interval_count, terms, summary_count)
