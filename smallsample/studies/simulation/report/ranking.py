"""The ranking of a simulation's methods, with paired Monte Carlo errors."""

from __future__ import annotations  # dataclasses would resolve the lazy imports

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import numpy as np
lazy import pandas as pd
lazy from scipy import special

from smallsample.errors import format_list
from smallsample.ranking.grids import clip_infinite_losses
from smallsample.reporting.formatting import format_level, format_table
from smallsample.reporting.sections import Item, Table
from smallsample.studies.simulation.report.base import (
    SimulationSection,
    average_conditions,
    format_estimate,
    format_standard_error,
    format_value,
)
from smallsample.utils.arrays import Floats
lazy from smallsample.ranking.api import rank

type _DataFrame = pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class RankingSection(SimulationSection):
    """The methods by their mean loss. The stage's job supplies the rows of `differences`."""

    stage = "differences"
    title = "Ranking"

    alpha: float
    test: str
    df: str
    differences: _DataFrame | None = None

    @override
    def format_introduction(self) -> str:
        direction = "higher" if self.higher_is_better else "lower"
        scope = f", averaged over the {self.condition_count:,} conditions"
        text = (
            f"The methods are ranked by {self._loss_title}{scope * (self.condition_count > 1)}; "
            f"{direction} is better."
        )
        if self.repeats == 1:
            return f"{text} With one repeat, there are no Monte Carlo errors."
        return (
            f"{text} All methods see the same {self.repeats:,} data sets in a condition. A figure "
            "after \u00b1, or under _se, is a Monte Carlo standard error."
        )

    @override
    def list_items(self) -> list[Item]:
        if len(self.methods) < 2:
            return []
        caption = (
            f"Mean {self._loss_title}, and the gap to the best method. The gap and its standard "
            "error are paired, over the repeats in which both methods succeeded. best_in counts "
            "the conditions in which a method is the best, with ties."
        )
        return [Table("ranking", caption, self._build_table)]

    @override
    def list_documents(self) -> dict[str, Callable[[], object]]:
        return {"ranking.json": self._test_ranks}

    @override
    def format_findings(self) -> list[str]:
        if not self._order:
            return [f"No method has a value of {self._loss_title} in every condition."]
        best, *others = self._order
        means, standard_errors = self._mean_scores
        sentences = [
            f"{self.methods[best]} has the best {self._loss_title}"
            f"{' on average' * (self.condition_count > 1)}, "
            f"{format_estimate(means[best], standard_errors[best])}"
            + self._describe_failures(best)
            + "."
        ]
        if others:
            sentences += [self._describe_runner_up(others[0]), self._describe_reversals(others)]
        return [sentence for sentence in sentences if sentence]

    @property
    def _loss_title(self) -> str:
        if self.rank_metric in self.built_in_metrics and self.rank_metric == "bias":
            return "absolute bias"
        if self.rank_metric in self.built_in_metrics and self.rank_metric == "coverage":
            return "distance of coverage from its nominal level"
        return self.get_title(self.rank_metric)

    @cached_property
    def _losses(self) -> Floats:
        return self.compute_losses(self.rank_metric)[0]

    @cached_property
    def _mean_scores(self) -> tuple[Floats, Floats]:
        """Each method's mean loss, in the metric's own sign, and its standard error."""
        scores = -self._losses if self.higher_is_better else self._losses
        return average_conditions(scores, self.get_values(f"{self.rank_metric}_se"))

    @cached_property
    def _order(self) -> list[int]:
        """The indices of the methods that have a loss in every condition, best first."""
        means = -self._mean_scores[0] if self.higher_is_better else self._mean_scores[0]
        return [
            int(index) for index in np.argsort(means, kind="stable") if not np.isnan(means[index])
        ]

    @np.errstate(invalid="ignore")
    def _compute_gaps(self, method: int) -> tuple[Floats, Floats]:
        """Return how much worse than the best `method` is in each condition, with paired errors."""
        assert self.differences is not None
        best, metric = self._order[0], self.rank_metric
        first, second = (self.methods[index] for index in sorted((method, best)))
        rows = self.differences
        rows = rows[(rows["method"] == first) & (rows["versus"] == second)]
        differences, paired_errors = rows[[metric, f"{metric}_se"]].to_numpy(float).T
        signs, target = self.compute_losses(metric)[1], self.get_target(metric)
        differences = differences * (1 if method < best else -1)
        if target is not None:
            differences = differences - (target[:, method] - target[:, best])
        # Across the target the gap is a sum, and var(a + b) = 2 var a + 2 var b - var(a - b).
        variances = 2 * (self.get_values(f"{metric}_se")[:, [method, best]] ** 2).sum(axis=1)
        is_same_side = signs[:, method] == signs[:, best]
        marginal_gaps = self._losses[:, method] - self._losses[:, best]
        return (
            np.where(is_same_side, signs[:, method] * differences, marginal_gaps),
            np.where(is_same_side, paired_errors, np.sqrt((variances - paired_errors**2).clip(0))),
        )

    def _compute_critical_value(self, comparison_count: int) -> float:
        """Return Student's two-sided quantile for `alpha`, with Bonferroni's correction."""
        tail = self.alpha / (2 * comparison_count)
        return -float(special.stdtrit(max(self.repeats - 1, 1), tail))

    def _describe_failures(self, method: int) -> str:
        failure_count = self.get_values("failures")[:, method].sum()
        share = failure_count / (self.repeats * self.condition_count)
        return f", without the {100 * share:.3g}% of repeats in which it failed" * bool(share)

    def _describe_runner_up(self, method: int) -> str:
        gap, standard_error = map(float, average_conditions(*self._compute_gaps(method)))
        name = self.methods[method]
        if np.isnan(gap):
            return f"{name} is next, but the two cannot be compared in every condition."
        if gap == 0 == standard_error:
            return f"{name} ties with it."
        text = f"{name} is next, with a gap of {format_estimate(gap, standard_error)}"
        if self.get_values("failures")[:, [method, self._order[0]]].any():
            text += " on the repeats in which both succeeded"
        if np.isnan(standard_error):
            return f"{text}."
        if abs(gap) <= self._compute_critical_value(1) * standard_error:
            return f"{text}, which is within Monte Carlo error at alpha = {self.alpha:g}."
        if gap < 0:
            return f"{text}: on those it is the better method."
        return f"{text}, which is beyond Monte Carlo error at alpha = {self.alpha:g}."

    def _describe_reversals(self, others: list[int]) -> str:
        """Name the conditions in which another method is significantly better than the best."""
        if self.condition_count == 1 or self.repeats == 1:
            return ""
        gaps, standard_errors = np.transpose(
            [self._compute_gaps(other) for other in others], (1, 0, 2)
        )
        is_better = gaps < -self._compute_critical_value(gaps.size) * standard_errors
        best, confidence = self.methods[self._order[0]], format_level(1 - self.alpha)
        if not is_better.any():
            return f"No method beats {best} in any condition, with {confidence} joint confidence."
        row, column = np.unravel_index(np.where(is_better, gaps, 0).argmin(), gaps.shape)
        rivals = [
            self.methods[other] for other, wins in zip(others, is_better, strict=True) if wins.any()
        ]
        return (
            f"In {is_better.any(axis=0).sum():,} of {self.condition_count:,} conditions, {best} is "
            f"beaten with {confidence} joint confidence, by {format_list(rivals, 4)}; most of all "
            f"at {self.format_condition(self.conditions[column])}, where "
            f"{self.methods[others[row]]} leads by "
            f"{format_estimate(-gaps[row, column], standard_errors[row, column])}."
        )

    def _build_table(self) -> pd.DataFrame:
        gaps = np.full((len(self.methods), 2), np.nan)
        for method in self._order[1:]:
            gaps[method] = average_conditions(*self._compute_gaps(method))
        losses = np.where(np.isnan(self._losses), np.inf, self._losses)
        is_best = (self._losses == losses.min(axis=1, keepdims=True)).sum(axis=0)
        score = self.rank_metric
        if self.get_target(score) is not None:
            score = {"bias": "abs_bias", "coverage": "coverage_error"}[score]
        table = pd.DataFrame(
            {
                "method": self.methods,
                score: list(map(format_value, self._mean_scores[0])),
                f"{score}_se": list(map(format_standard_error, self._mean_scores[1])),
                "gap_to_best": list(map(format_value, gaps[:, 0])),
                "gap_to_best_se": list(map(format_standard_error, gaps[:, 1])),
                "best_in": is_best,
                "failures": self.get_values("failures").sum(axis=0).astype(int),
            }
        )
        unranked = [index for index in range(len(self.methods)) if index not in self._order]
        return format_table(table.iloc[[*self._order, *unranked]])

    def _test_ranks(self) -> dict[str, Any]:
        """Rank the methods within each condition, as `rank` does. A missing loss ranks last."""
        losses = clip_infinite_losses(np.where(np.isnan(self._losses), np.inf, self._losses))
        return rank(
            pd.DataFrame(losses, columns=self.methods),
            methods=self.methods,
            higher_is_better=False,
            alpha=self.alpha,
            test=self.test,
            df=self.df,
            repeats=False,
            summary_rows="keep",
        ).to_dict()
