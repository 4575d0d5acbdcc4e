"""The report sections of a `classifiers` study."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import override

import numpy as np
lazy import pandas as pd

from smallsample.errors import InputError, format_list
from smallsample.plotting.charts import Z95, LineChart, Panel, Series
from smallsample.reporting.formatting import format_cell, format_table
from smallsample.reporting.ranking import (
    build_rank_table,
    describe_omnibus_test,
    describe_pair_tests,
)
from smallsample.reporting.ranking_section import RankingSection
from smallsample.reporting.sections import Figure, Item, ScoresBySize, Table

_SCORE_LABELS = {"log_loss": "log-loss", "brier": "Brier score", "auc": "AUC"}
_MAX_PANELS = 24
_MAX_DATASET_FINDINGS = 8


def _get_label(score: str) -> str:
    return _SCORE_LABELS.get(score, score)


def _average_over_sizes(errors: pd.DataFrame, score: str) -> pd.DataFrame:
    """Average `score` over the sizes, with a row per data set and a column per method."""
    scores = errors.pivot(index=["dataset", "size"], columns="method", values=score)
    # The compensated sum of pandas gives NaN for infinite values.
    infinities = scores.where(np.isinf(scores)).groupby("dataset").max()
    return infinities.fillna(scores.groupby("dataset").mean())


def _find_winners(means: pd.DataFrame, higher_is_better: bool) -> pd.DataFrame:
    """Mark the methods with the best score on each data set, including ties."""
    best = means.max(axis=1) if higher_is_better else means.min(axis=1)
    return means.eq(best, axis=0)


@dataclass(frozen=True, kw_only=True)
class HeldOutScores(ScoresBySize):
    """Scores by data set, size and method.

    `scores` pairs each reported metric with whether higher is better, or None if that is unknown.
    The ranked metric is first. One of `sizes` and `folds` is empty.
    """

    title = "Scores on held-out rows"
    problem = "dataset"

    sizes: list[int]
    folds: list[int]
    scores: list[tuple[str, bool | None]]

    def format_introduction(self) -> str:
        """Describe the splits."""
        if self.folds:
            return (
                "Every method is scored by stratified cross-validation, with the same "
                f"{format_list(self.folds)} folds. The size is the number of training rows."
            )
        return (
            "Every method is fitted on the same random rows of a data set, which include every "
            "class, and is scored on the other rows. The size is the number of training rows."
        )

    def list_items(self) -> list[Item]:
        """List a figure and a table for each score."""
        items: list[Item] = []
        for index, (score, higher_is_better) in enumerate(self.scores):
            direction = {True: "; higher is better", False: "; lower is better", None: ""}
            split_count = f"{self.repeats:,} split{'s' * (self.repeats > 1)}"
            repetitions = f" of {self.repeats:,} repeats" * (self.repeats > 1)
            caption = (
                f"The {_get_label(score)} on held-out rows, averaged over "
                f"{f'the folds{repetitions}' if self.folds else split_count}"
                f"{direction[higher_is_better]}."
            )
            figure_note = (
                " Bars are 95% intervals for the variation between splits; they exclude the "
                "sampling error of the data set itself."
                * (self.repeats > 1)
                + " Any infinite value is in the table only." * (score == "log_loss")
                + f" The first {_MAX_PANELS} data sets." * (len(self.problems) > _MAX_PANELS)
            )
            build_table = partial(self.build_score_table, score)
            items += [
                Figure(score, caption + figure_note, partial(self._build_chart, score)),
                Table(score, caption, build_table, is_supplementary=index > 0),
            ]
        return items

    def format_findings(self) -> list[str]:
        """Report the best methods by the ranked score, and any infinite or skipped results."""
        lines = self._describe_winners()
        losses = _average_over_sizes(self.errors, "log_loss")
        for method in self.methods if "log_loss" in dict(self.scores) else []:
            if infinite_count := int((losses[method] == math.inf).sum()):
                ruled_out_rate = _average_over_sizes(self.errors, "ruled_out")[method].mean()
                lines.append(
                    f"{method} has an infinite log-loss on {infinite_count} of {len(losses)} data "
                    "sets: it gives the true class a probability of 0 in "
                    f"{100 * ruled_out_rate:.2g}% of test rows."
                )
        for name, max_size in self.errors.groupby("dataset")["size"].max().items():
            if skipped_sizes := [size for size in self.sizes if size > max_size]:
                lines.append(
                    f"{name} has too few rows for size {format_list(skipped_sizes)}, "
                    "which is left out for that data set."
                )
        if len(self.problems) == 1 < len(self.methods):
            lines.append("There is no ranking, since its tests need several data sets.")
        return lines

    def _describe_winners(self) -> list[str]:
        """Name the method that is best most often, and the best two on the first data sets."""
        score, higher_is_better = self.scores[0]
        means = _average_over_sizes(self.errors, score).loc[self.problems, self.methods]
        best = f"{'highest' if higher_is_better else 'lowest'} {_get_label(score)}"
        has_curves = len(self.sizes or self.folds) > 1
        lines = []
        if len(self.problems) > 1 and len(self.methods) > 1:
            win_counts = _find_winners(means, bool(higher_is_better)).sum()
            leaders = win_counts.index[win_counts == win_counts.max()]
            lines.append(
                f"{format_list(leaders, 4)} {'each have' if len(leaders) > 1 else 'has'} the "
                f"{best} on {win_counts.max()} of {len(means)} data sets"
                f"{', averaged over the sizes' * has_curves}."
            )
            mean_ranks = means.rank(axis=1, ascending=not higher_is_better).mean()
            if mean_ranks[leaders].min() > mean_ranks.min():
                lines[-1] += (
                    f" {mean_ranks.idxmin()} has the best mean rank, since it ranks higher on the "
                    "other data sets."
                )
        for name in self.problems[:_MAX_DATASET_FINDINGS]:
            row = means.loc[name].dropna()
            levels = sorted(set(row), reverse=bool(higher_is_better))[:2]
            texts = [
                f"{format_cell(level)} ({format_list(row.index[row == level], 4)})"
                for level in levels
            ]
            result = ", followed by ".join(texts) or "undefined"
            condition = ", averaged over the sizes" * (has_curves and len(self.problems) == 1)
            lines.append(f"On {name}{condition}, the {best} is {result}.")
        return lines

    def _build_chart(self, score: str) -> LineChart:
        """Chart learning curves or, if there is only one size, the score against the data set."""
        values, label = self.pivot_scores(score), _get_label(score)
        y_log = score == "log_loss" and 0 < float(values.min(axis=None)) < math.inf
        chance_level = 0.5 if score == "auc" else None
        if len(self.sizes or self.folds) > 1:
            panels = [
                replace(panel, reference_line=chance_level)
                for panel in self.build_score_panels(score)[:_MAX_PANELS]
            ]
            return LineChart("training rows", label, panels, x_log=True, y_log=y_log, share_y=False)
        names, error_bars = self.problems[:_MAX_PANELS], Z95 * self.pivot_scores(f"{score}_se")
        shifts = np.linspace(-0.3, 0.3, len(self.figure_methods) + 2)[1:-1]
        series = [
            Series(
                method,
                np.arange(len(names)) + shift,
                points=values[method].to_numpy()[: len(names)],
                error_bars=error_bars[method].to_numpy()[: len(names)],
            )
            for method, shift in zip(self.figure_methods, shifts, strict=True)
        ]
        panel = Panel(series, reference_line=chance_level)
        return LineChart("data set", label, [panel], y_log=y_log, x_names=names)


@dataclass(frozen=True, kw_only=True)
class RanksOverDatasets(RankingSection):
    """A ranking with one problem per data set, since its sizes and repeats are not independent."""

    higher_is_better: bool

    def format_introduction(self) -> str:
        """Describe the score that is ranked."""
        return (
            f"The methods are ranked on each data set by their {_get_label(self.score)}, "
            "averaged over its sizes and repeats."
            + " An infinite log-loss ranks last."
            * (self.score == "log_loss")
        )

    def list_items(self) -> list[Item]:
        """List the table of ranks, the diagram and the pairs. The differences need a grid."""
        items = {item.name: item for item in super().list_items()}
        if not items:
            return []
        caption = (
            f"Each method's mean rank, its mean {_get_label(self.score)}, and the number of data "
            "sets on which it is best. The test does not separate the methods of one group."
        )
        table = Table("ranking", caption, self._build_summary_table)
        return [table, items["critical_difference"], items["pairs"]]

    def format_findings(self) -> list[str]:
        """Return three sentences: on the best rank, the omnibus test, and the pairs."""
        ranks = self._ranking["mean_ranks"]
        best_rank = min(ranks.values())
        leaders = [name for name, rank in ranks.items() if rank == best_rank]
        return [
            f"{format_list(leaders, 4)} {'share' if len(leaders) > 1 else 'has'} the best mean "
            f"rank by {_get_label(self.score)}, {best_rank:.2f}.",
            describe_omnibus_test(self._ranking).replace(" problems,", " data sets,", 1),
            f"{describe_pair_tests(self._ranking)}.",
        ]

    def _build_summary_table(self) -> pd.DataFrame:
        table = build_rank_table(self._ranking)
        means = _average_over_sizes(self.errors, self.score)[table["method"]]
        columns = {
            f"mean {_get_label(self.score)}": means.mean().to_numpy(),
            "best on": _find_winners(means, self.higher_is_better).sum().to_numpy(),
        }
        return table.join(format_table(pd.DataFrame(columns)))

    @property
    @override
    def _condition(self) -> str:
        return " Each data set counts once."

    @override
    def _losses(self, score: str) -> pd.DataFrame:
        means = _average_over_sizes(self.errors, score)[self.methods]
        if means.isna().any(axis=None):
            raise InputError(
                f"cannot rank by {score}: it is NaN on every split of "
                f"{means.isna().any(axis=1).idxmax()!r}; change rank_by, or use larger test sets"
            )
        if not self.higher_is_better:
            return means
        return 1 - means if score in ("accuracy", "auc") else -means
