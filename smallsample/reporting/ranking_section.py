"""The report section that ranks a study's methods and compares their losses."""

from __future__ import annotations  # dataclasses would resolve the lazy imports

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from smallsample.errors import format_list
from smallsample.plotting.charts import (
    RankingData,
    build_critical_difference_chart,
)
from smallsample.reporting.formatting import format_cell
from smallsample.reporting.ranking import (
    build_pair_table,
    build_rank_table,
    describe_omnibus_test,
    describe_pair_tests,
)
from smallsample.reporting.sections import Figure, Item, Section, Table
from smallsample.utils.arrays import Floats
lazy from smallsample.ranking.api import rank
lazy from smallsample.ranking.grids import (
    NEGLIGIBLE_FRACTION,
    GridDifference,
    clip_infinite_losses,
    compare_grids,
)

_MAX_METHODS_FOR_ALL_PAIRS = 5  # with more, each method is compared only with the best
_SIGNED_SCORES = ("bias", "exact_bias")

# A dataclass field annotated with `pd.DataFrame` would import pandas; this alias is lazy.
type _DataFrame = pd.DataFrame


@dataclass(frozen=True)
class LossDifferences:
    """Pairwise differences of `losses`, which has a row per grid point and a column per method."""

    losses: _DataFrame
    score: str

    @cached_property
    def _means(self) -> dict[str, float]:
        """The mean losses, lowest first. Infinite means are ordered by their infinite points."""
        means, infinite = self.losses.mean(), np.isinf(self.losses).sum()
        order = sorted(means.index, key=lambda name: (means[name], infinite[name]))
        return {name: float(means[name]) for name in order}

    @cached_property
    def _row_values(self) -> list[object]:
        """The distinct values along the first axis of the grid."""
        return list(self.losses.index.get_level_values(0).unique())

    @cached_property
    def differences(self) -> dict[tuple[str, str], GridDifference]:
        """The difference of each pair, whose first method has the lower mean."""
        names = list(self._means)
        pairs = itertools.combinations(names, 2)
        pair_count = None if len(names) <= _MAX_METHODS_FOR_ALL_PAIRS else len(names) - 1
        return {
            (a, b): compare_grids(self._get_loss_grid(a), self._get_loss_grid(b))
            for a, b in itertools.islice(pairs, pair_count)
        }

    def _get_loss_grid(self, method: str) -> Floats:
        return np.asarray(self.losses[method], float).reshape(len(self._row_values), -1)

    def _describe_rows(self, row_mask: NDArray[np.bool_]) -> str:
        """List the `_row_values` in `row_mask`, merging consecutive numbers into ranges."""
        if row_mask.all():
            return "all"
        if isinstance(self._row_values[0], str):
            return format_list(list(itertools.compress(self._row_values, row_mask)), 6)
        ranges = []
        for is_selected, run in itertools.groupby(
            range(len(row_mask)), key=lambda row: row_mask[row]
        ):
            rows = list(run)
            ends = dict.fromkeys(f"{self._row_values[row]:.10g}" for row in (rows[0], rows[-1]))
            ranges += [" to ".join(ends)] if is_selected else []
        return format_list(ranges, 6)

    def build_table(self) -> pd.DataFrame:
        """Tabulate the differences, with a row per pair."""
        axis = self.losses.index.names[0]
        rows = [
            [
                a,
                b,
                "" if np.isnan(difference.mean) else format_cell(difference.mean),
                f"{difference.relative_mean:.1%}" if np.isfinite(difference.relative_mean) else "",
                self._describe_rows(difference.row_signs < 0),
                self._describe_rows(difference.row_signs > 0),
                difference.verdict,
            ]
            for (a, b), difference in self.differences.items()
        ]
        names = ["a", "b", "mean a - b", "share", f"a lower at {axis}", f"b lower at {axis}"]
        return pd.DataFrame(rows, columns=[*names, "lower"])

    @property
    def best_method(self) -> str:
        """The method with the lowest mean loss."""
        return next(iter(self._means))

    def describe_best_mean(self) -> str:
        """Name the method with the lowest mean loss, and its lead over the runner-up."""
        (best, runner_up), difference = next(iter(self.differences.items()))
        text = f"{best} has the lowest mean {self.score}, {format_cell(self._means[best])}"
        if not np.isfinite(difference.mean):
            infinite_count = np.isinf(self.losses[runner_up]).sum()
            return f"{text}; {runner_up} is next, and is infinite at {infinite_count:,} points."
        remark = {
            "negligible": f"a negligible gap (the margin is {NEGLIGIBLE_FRACTION:.0%})",
            "depends": "but which of the two is lower varies over the grid",
        }.get(difference.verdict, "and it is nowhere higher by more than the margin")
        return (
            f"{text}, which is {abs(difference.relative_mean):.1%} below that of {runner_up}, "
            f"{remark}."
        )

    def describe_best_rank(self, ranking: RankingData) -> str:
        """Name the best mean rank, and explain it if that is not the method of the lowest mean."""
        ranks = ranking["mean_ranks"]
        leader = min(ranks, key=lambda name: (ranks[name], name != self.best_method))
        text = f"{leader} has the best mean rank, {ranks[leader]:.2f}"
        if leader == self.best_method:
            return f"{text}."
        win_count = (self.losses[leader] < self.losses[self.best_method]).sum()
        return (
            f"{text}, although {self.best_method} has the lowest mean {self.score}: {leader} is "
            f"the lower of the two at {win_count:,} of {len(self.losses):,} points, and ranks "
            "ignore the size of each gap."
        )


@dataclass(frozen=True, kw_only=True)
class RankingSection(Section):
    """Ranks `methods` by `score` on each problem, a combination of the columns `problems`.

    A subclass may override `_losses`, the table that is ranked, and `_condition`.
    """

    stage = "ranking"
    title = "Ranking"

    methods: list[str]
    problems: list[str]
    score: str
    alpha: float
    test: str
    df: str
    sizes: list[str] | None = None  # by default, all

    def format_introduction(self) -> str:
        """State which score and which problems are ranked."""
        size_list = (
            f" (sizes {', '.join(self.sizes)})" if self.sizes and len(self.sizes) <= 12 else ""
        )
        return (
            f"The methods are ranked by {self._describe_score(self.score)} on each problem, "
            f"which is a combination of {' and '.join(self.problems)}{size_list}."
        )

    def list_items(self) -> list[Item]:
        """Return the critical-difference diagram and the tables, given at least two methods."""
        if len(self.methods) < 2:
            return []
        differences = Table(
            "differences",
            f"Differences in {self._describe_score(self.score)}, exact where the study has "
            "exact values: the mean over the grid, its share of the larger mean, and where each "
            f"method is lower on average over {' and '.join(self.problems[1:])}. A gap within 1% "
            "of the loss is negligible.",
            lambda: self._differences.build_table(),
        )
        return [
            *([] if self._follows_paper else [differences]),
            Figure(
                "critical_difference",
                "The methods by mean rank." + self._condition,
                lambda: build_critical_difference_chart(self._ranking),
            ),
            Table(
                "ranking",
                "Mean ranks, and the groups within which no pair is separated." + self._condition,
                lambda: build_rank_table(self._ranking),
                is_supplementary=not self._follows_paper,
            ),
            Table(
                "pairs",
                "Each pair: the adjusted p-value, and what the pair shows by itself."
                + self._condition,
                lambda: build_pair_table(self._ranking, compact=True),
                is_supplementary=True,
            ),
        ]

    def list_documents(self) -> dict[str, Callable[[], object]]:
        """Return ranking.json, which holds the full ranking."""
        return {"ranking.json": lambda: self._ranking}

    def format_findings(self) -> list[str]:
        """Return three sentences: on the means or the omnibus test, the ranks, and the pairs."""
        ranking, differences = self._ranking, self._differences
        best_rank = differences.describe_best_rank(ranking)
        if self._follows_paper:
            return [describe_omnibus_test(ranking), best_rank, describe_pair_tests(ranking) + "."]
        tests = (
            f"{describe_pair_tests(ranking)}, conditional on this grid of "
            f"{ranking['problems']:,} points, which are not a random sample of problems."
        )
        return [differences.describe_best_mean(), best_rank, tests]

    @property
    def _follows_paper(self) -> bool:
        """Whether the study reproduces a paper, whose procedure and conclusions it then keeps."""
        return bool(self.paper_tables)

    @property
    def _condition(self) -> str:
        """The caveat that ends the captions of the tests."""
        if self._follows_paper:
            return ""
        return " The tests are conditional on this grid, and say nothing of a gap's size."

    @staticmethod
    def _describe_score(score: str) -> str:
        return f"absolute {score}" if score in _SIGNED_SCORES else score

    def _losses(self, score: str) -> pd.DataFrame:
        """Pivot `score` to a row per problem and a column per method. A bias is made absolute."""
        rows = self.errors[self.errors["size"].isin(self.sizes)] if self.sizes else self.errors
        table = rows.pivot(index=self.problems, columns="method", values=score)[self.methods]
        return table.abs() if score in _SIGNED_SCORES else table

    @cached_property
    def _differences(self) -> LossDifferences:
        """The differences of exact values if available, so that no lead is simulation noise."""
        exact = f"exact_{self.score}"
        has_exact_values = exact in self.errors and self.errors[exact].notna().all()
        score = exact if has_exact_values else self.score
        return LossDifferences(self._losses(score), self._describe_score(score))

    @cached_property
    def _ranking(self) -> dict[str, Any]:
        """The serialized ranking. If its p-values are exact, `asymptotic` has the approximate."""
        asymptotic_result = self._rank_methods(asymptotic=True)
        if self._follows_paper:
            return asymptotic_result
        result = self._rank_methods(asymptotic=False)
        return result if result == asymptotic_result else result | {"asymptotic": asymptotic_result}

    def _rank_methods(self, asymptotic: bool) -> dict[str, Any]:
        losses = self._losses(self.score)
        finite_losses = losses.copy()
        finite_losses[:] = clip_infinite_losses(losses.to_numpy(float))
        result = rank(
            finite_losses,
            methods=self.methods,
            higher_is_better=False,
            alpha=self.alpha,
            test=self.test,
            df=self.df,
            repeats=False,
            asymptotic=asymptotic,
            summary_rows="keep",
        ).to_dict()
        infinite = set(losses.columns[np.isinf(losses).any()])
        for pair in result["pairs"]:
            if infinite & {pair["a"], pair["b"]}:
                a, b = (losses[[pair[side]]].to_numpy(float) for side in "ab")
                pair["mean_difference"] = compare_grids(a, b).mean
        return result
