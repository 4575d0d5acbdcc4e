"""The findings of `estimate` for all classes, and the sentences that explain its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from smallsample.cli.estimate.best_group import BestGroupSummary
from smallsample.cli.estimate.findings import (
    describe_comparisons,
    describe_overall_effects,
    describe_rates,
)
from smallsample.cli.estimate.model import FittedModels
from smallsample.cli.estimate.ratio_findings import (
    OutcomeNames,
    describe_outliers,
    describe_ratio_prior,
    describe_ratios,
)
from smallsample.cli.estimate.sampling import SamplingDesign
from smallsample.errors import format_list
from smallsample.io.groups import Groups
from smallsample.rates.funnel import FunnelModel
from smallsample.rates.options import LOWEST
from smallsample.rates.overall_effect import build_empty_effects, combine_comparisons
from smallsample.rates.ratios import RatioModel
from smallsample.rates.sequential import SEQUENTIAL, Counts
from smallsample.reporting.formatting import format_level
from smallsample.utils.arrays import Ints

_MAX_DESCRIBED_CLASSES = 6  # the most frequent ones; every class gets the verdict of --best


def get_group_names(groups: Groups, indices: Ints) -> list[str]:
    """Return the names of the groups at `indices`, without formatting those of all groups."""
    return list(replace(groups, columns=groups.columns.iloc[indices]).names) if indices.size else []


def find_frequent_classes(groups: Groups, max_count: int) -> list[int]:
    """Return the sorted indices of the most frequent classes, or [0] for a binary outcome."""
    if not groups.classes:
        return [0]
    return sorted(np.argsort(-groups.counts.sum(axis=0), kind="stable")[:max_count].tolist())


@dataclass(frozen=True)
class InferenceSummary:
    """The description of the estimates in `fit`.

    `reference_name` is the value of `--versus`. `funnels` has one item per class, or none.
    `ratio_lines` describe the source of the expected counts.
    """

    fit: FittedModels
    design: SamplingDesign
    reference_name: str | None
    names: OutcomeNames = field(default_factory=OutcomeNames)
    funnels: Sequence[FunnelModel] = ()
    ratio_lines: Sequence[str] = ()

    @property
    def ratio_model(self) -> RatioModel | None:
        """The model, if it is one of ratios to expected counts."""
        model = self.fit.models[0]
        return model if isinstance(model, RatioModel) else None

    @property
    def title(self) -> str:
        """A title such as "Estimated rate of defects by supplier"."""
        labels = self.fit.groups.labels
        subject = f"Estimated {self.names.rate}"
        if self.ratio_model:
            subject = f"Ratio of observed to expected {self.names.events}"
        return f"{subject} by {format_list(labels)}" if labels else subject

    def describe_findings(self) -> list[str]:
        """Return the sentences that state what was found, the most general first."""
        fit, name = self.fit, self.reference_name
        overall, details = {}, {}
        for index in find_frequent_classes(fit.groups, _MAX_DESCRIBED_CLASSES):
            estimates = fit.get_class_estimates(index)
            if name is not None:
                parents = format_list([parent.name for parent in fit.groups.predictors.parents])
                effects = self.overall_effects[index]
                overall[index] = describe_overall_effects(effects, fit.options, name, parents)
                details[index] = describe_comparisons(
                    estimates, fit.options, name, self._name_row, len(fit.models)
                )
            if self.ratio_model:
                overall[index] = [
                    describe_ratios(estimates, fit.options, self.names, self._name_row)
                ]
            elif not (details.get(index) or fit.options.best):
                details[index] = [describe_rates(estimates, fit.options, self._name_row)]
            if self.funnels:
                outliers = describe_outliers(self.funnels[index], self._name_row)
                overall.setdefault(index, []).append(outliers)
        return [*self._prefix_classes(overall), *self._choices, *self._prefix_classes(details)]

    def describe_priors(self) -> list[str]:
        """Return the distinct sentences on the priors, and on the source of any expected counts."""
        lines = [line for prior in self.fit.prior_summaries.values() for line in prior.describe()]
        if self.ratio_model:  # the first line describes standardized rates; the rest, effects
            lines = [*self.ratio_lines, *describe_ratio_prior(self.ratio_model), *lines[1:]]
        return list(dict.fromkeys(lines))

    def describe_columns(self) -> list[str]:
        """Return the sentences that explain the intervals and the optional columns."""
        options = self.fit.options
        limits = f"One-sided {options.bound} bounds" if options.bound else "Intervals"
        lines = [
            *self.design.lines,
            f"{limits}: {format_level(options.level)}, {options.interval}. A small sample has "
            "under 4 successes or under 4 failures.",
        ]
        if options.interval == SEQUENTIAL:
            lines.append(
                "Sequential intervals hold however often you look, so you may stop at any time."
            )
        if self.ratio_model:
            lines.append(
                "ratio is the estimate of observed / expected, shrunk towards the other groups; "
                "raw_ratio is not shrunk."
            )
        if options.above is not None:
            lines.append(f"p_above is the probability that the rate exceeds {options.above}.")
        if self.reference_name is not None:
            scope = "" if isinstance(options.versus, int) else " in the same parent"
            relation = "is below" if options.best == LOWEST else "exceeds"
            lines.append(
                f"p_better is the probability that the rate {relation} that of "
                f"{self.reference_name}{scope}. difference is the rate minus that one, and lift is "
                "their ratio minus 1."
            )
        return lines

    def serialize(self) -> dict[str, Any]:
        """Return the JSON fields of the sampling design, the overall effects and `--best`."""
        fields = dict(self.design.json_fields)
        if self.ratio_model:
            fields["expected_rate"] = self.ratio_model.pooled_rate
        if self.funnels:
            fields["funnel_limits"] = self.funnels[0].limit_type
        if self.fit.options.bound:
            fields["bound"] = self.fit.options.bound
        if self.reference_name is not None and self.fit.groups.predictors.parents:
            records = [table.reset_index().to_dict("records") for table in self.overall_effects]
            fields["overall"] = self._join_records(records)
        if self.fit.options.best:
            fields["choice"] = self._choices
            records = [summary.serialize_more_trials() for summary in self._best_summaries]
            fields["more_trials"] = self._join_records(records)
        return fields

    @cached_property
    def overall_effects(self) -> list[pd.DataFrame]:
        """By class, the overall effect of each label that is compared in several parents."""
        options, groups = self.fit.options, self.fit.groups
        if not isinstance(options.versus, np.ndarray):
            return [build_empty_effects()] * len(self.fit.models)
        labels, strata = self._children.names, groups.predictors.compute_strata(len(groups.counts))
        return [
            combine_comparisons(
                Counts(model.successes, model.trials - model.successes),
                labels,
                strata,
                options.versus,
                options,
                min_parent_count=2,
            )
            for model in self.fit.models
        ]

    @cached_property
    def _children(self) -> Groups:
        """The groups, named without their parents' labels."""
        groups = self.fit.groups
        return replace(
            groups, labels=groups.labels[len(groups.predictors.parents) :] or groups.labels
        )

    @cached_property
    def _best_summaries(self) -> list[BestGroupSummary]:
        if not self.fit.options.best:
            return []
        return [
            BestGroupSummary(
                model,
                self.fit.get_class_estimates(index)["p_best"].to_numpy(),
                self.fit.get_class_estimates(index)["expected_loss"].to_numpy(),
                get_group_name=lambda row: _format_group_name(self._children, row),
                design_effects=self.design.design_effects,
                plans_trials=len(self.fit.models) <= _MAX_DESCRIBED_CLASSES
                and not self.ratio_model,
            )
            for index, model in enumerate(self.fit.models)
        ]

    @cached_property
    def _choices(self) -> list[str]:
        return self._prefix_classes(dict(enumerate(x.describe() for x in self._best_summaries)))

    def _name_row(self, row: int) -> str:
        return _format_group_name(self.fit.groups, row)

    def _prefix_classes(self, lines_by_class: dict[int, list[str]]) -> list[str]:
        classes = self.fit.groups.classes
        return [
            f"{classes[index]}: {line}" if classes else line
            for index, lines in lines_by_class.items()
            for line in lines
        ]

    def _join_records(self, records_by_class: list[list[Any]]) -> list[dict[str, Any]]:
        classes = self.fit.groups.classes
        return [
            {"class": classes[index], **record} if classes else record
            for index, records in enumerate(records_by_class)
            for record in records
        ]


def _format_group_name(groups: Groups, row: int) -> str:
    return ("" if groups.labels else "row ") + get_group_names(groups, np.array([row]))[0]
