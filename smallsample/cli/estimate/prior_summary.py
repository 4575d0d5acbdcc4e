"""Describing a fitted prior and its effects, in sentences and as JSON."""

import math
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any

from smallsample.errors import format_list
from smallsample.io.groups import Groups
from smallsample.rates.formulas import Formula
from smallsample.rates.model import RateModel
from smallsample.rates.options import POSTERIOR
from smallsample.rates.prior.diagnostics import (
    RATE_RANGE_LEVEL,
    PriorDiagnostics,
    compute_diagnostics,
)
from smallsample.rates.prior.effect_summaries import (
    CategoricalEffect,
    CurvedEffect,
    Effect,
    NumericEffect,
)
from smallsample.rates.prior.learning import Prior
from smallsample.reporting.formatting import format_cell, format_compact, format_distinct

_MAX_NAMED_OUTLIERS = 5
_MAX_LOG_ODDS_RATIO = 700  # math.exp overflows above 709


class PriorSummary:
    """The description of one model's prior. `class_name` is "" for a binary outcome."""

    def __init__(self, model: RateModel, groups: Groups, class_name: str) -> None:
        self._column_types = groups.column_types
        self._model = model = model.training_model
        self._class_name = class_name
        self.learnt_prior = model.source if isinstance(model.source, Prior) else None
        self._diagnostics, self._findings = None, []
        if self.learnt_prior:
            self._diagnostics = compute_diagnostics(model)
            self._findings = [
                *_describe_shift(self._diagnostics),
                *_describe_trend(self.learnt_prior, self._diagnostics),
                *_describe_groups(self._diagnostics, groups),
            ]

    def serialize(self) -> dict[str, Any] | None:
        """Return the JSON record, or None for a formula without a prior.

        `mean` and `m` are those of the single-Beta fit if it succeeded, and else the prior's own.
        """
        source, diagnostics = self._model.source, self._diagnostics
        if isinstance(source, Formula):
            parameters = source.parameters
            return (
                {"mean": parameters["prior"], "m": parameters["m"]} if "m" in parameters else None
            )
        assert diagnostics
        fit = source.fit if source.fit and source.fit.fitted else None
        mean, m = (fit.mean, fit.m) if fit else (source.rate, source.typical_m)
        return {
            "mean": diagnostics.new_group_mean if diagnostics.effects and not fit else mean,
            "m": m,
            "fitted": bool(fit),
            "new_group": diagnostics.new_group_mean,
            "shift": _compute_odds_ratio(diagnostics.shift),
            "note": source.note,
            "findings": [
                *self._findings,
                *(_describe_effect(effect, self._column_types) for effect in diagnostics.effects),
            ],
            "effects": [
                _serialize_effect(effect, self._column_types) for effect in diagnostics.effects
            ],
            "stand_apart": diagnostics.outlier_indices.size,
        }

    def describe(self) -> list[str]:
        """Return the lines of the text summary."""
        prior, diagnostics, class_name = self.learnt_prior, self._diagnostics, self._class_name
        if not (prior and diagnostics):
            return self._describe_formula()
        title = "Learnt prior" if prior.is_learnt else "Prior"
        title += f" for {class_name}" if class_name else ""
        effect_prefix = f"{class_name}: " if class_name else ""
        return [
            " ".join([f"{title}: {_describe_mean(prior, diagnostics)}.", *self._findings]),
            *(
                effect_prefix + _describe_effect(effect, self._column_types)
                for effect in diagnostics.effects
            ),
        ]

    def _describe_formula(self) -> list[str]:
        formula, options = self._model.source, self._model.options
        assert isinstance(formula, Formula)
        parameters = [
            f"{name} {format_compact(float(value))}"
            for name, value in formula.parameters.items()
            if name != "prior" or not self._class_name  # the classes share one line
        ]
        lines = [f"Method: {format_list([formula.name, *parameters])}."]
        if options.interval == POSTERIOR or options.needs_posterior:
            if formula.name == "relative_frequency" or formula.parameters.get("m") == 0:
                lines.append("It has no prior, so the posterior is that of Jeffreys' prior.")
            elif "p_d" in formula.parameters:
                lines.append("The posterior is that of a Beta prior as wide as prior ± p_d.")
        return lines


def _describe_mean(prior: Prior, diagnostics: PriorDiagnostics) -> str:
    if not prior.is_learnt and prior.fit and not prior.fit.fitted:
        return "Jeffreys' prior, Beta(0.5, 0.5), because there are fewer than two groups"
    if not diagnostics.rate_range:
        return f"mean {format_cell(diagnostics.mean)}"
    lower, upper = format_distinct(list(diagnostics.rate_range))
    return (
        f"mean {format_cell(diagnostics.mean)}, with {RATE_RANGE_LEVEL:.0%} of the true rates "
        f"between {lower} and {upper}"
    )


def _describe_shift(diagnostics: PriorDiagnostics) -> list[str]:
    if not diagnostics.shift:
        return []
    return [
        f"The rates have shifted {'up' if diagnostics.shift > 0 else 'down'}: the odds are "
        f"{_format_odds_ratio(diagnostics.shift)} times those of the saved prior, which was "
        "adjusted to match."
    ]


def _describe_trend(prior: Prior, diagnostics: PriorDiagnostics) -> list[str]:
    """Describe the size trend, or the reason why it is discounted."""
    if not (trend := diagnostics.trend):
        if not prior.stopping_probability:
            return []
        consequence = "the intervals allow for both" if prior.trend else "no size trend is used"
        return [
            "The raw rates vary with the number of trials, but the trials may have depended on the "
            f"outcomes, so {consequence}."
        ]
    direction = "higher" if trend.large_mean > trend.small_mean else "lower"
    if diagnostics.effects:
        return [f"Larger groups have {direction} rates, other things being equal."]
    small, large = format_distinct([trend.small_mean, trend.large_mean])
    return [
        f"Larger groups have {direction} rates.",
        f"The mean goes from {small} to {large} as the trials go from "
        f"{trend.small_trials:,.10g} to {trend.large_trials:,.10g}.",
    ]


def _describe_groups(diagnostics: PriorDiagnostics, groups: Groups) -> list[str]:
    """Describe the clusters and the outliers, where there are any."""
    sentences = []
    if diagnostics.clusters:
        clusters = [
            f"{cluster.proportion:.0%} near {format_cell(cluster.mean)}"
            for cluster in diagnostics.clusters
        ]
        count_word = ["two", "three", "four", "five", "six"][min(len(clusters), 6) - 2]
        sentences.append(f"There are {count_word} kinds of group: {', '.join(clusters)}.")
    if outlier_count := diagnostics.outlier_indices.size:
        names = groups.names.iloc[diagnostics.outlier_indices].tolist()
        if len(groups.labels) > 1:
            names = [f"({name})" for name in names]
        name_list = ("" if groups.labels else "row ") + format_list(names, _MAX_NAMED_OUTLIERS)
        subject = "1 group stands" if outlier_count == 1 else f"{outlier_count:,} groups stand"
        sentences.append(f"{subject} apart: {name_list}.")
    return sentences


def _compute_odds_ratio(log_odds_ratio: float) -> float:
    return math.exp(min(log_odds_ratio, _MAX_LOG_ODDS_RATIO))


def _format_odds_ratio(log_odds_ratio: float) -> str:
    """Format an odds ratio with at least two significant digits of its distance from 1."""
    magnitude = abs(log_odds_ratio)
    extra_digits = max(0, -math.floor(math.log10(magnitude)) - 1) if magnitude > 1e-4 else 0
    return f"{_compute_odds_ratio(log_odds_ratio):#.{3 + extra_digits}g}".rstrip(".")


def _is_significant(effect: Effect) -> bool:
    if isinstance(effect, CategoricalEffect):
        return effect.is_significant
    return effect.lower * effect.upper > 0


def _format_covariate(value: float, is_date: bool) -> str:
    """Format a covariate's value. That of a date is the number of days since 1970."""
    return str(date(1970, 1, 1) + timedelta(days=value)) if is_date else f"{value:,.5g}"


def _describe_effect(effect: Effect, column_types: Mapping[str, str]) -> str:
    is_date = column_types.get(effect.name) == "date"
    if not _is_significant(effect):
        return f"{effect.name} has no clear effect."
    odds_ratio = _format_odds_ratio(effect.log_odds_ratio)
    if isinstance(effect, NumericEffect):
        unit = ("day" if effect.step == 1 else "days") if is_date else "more"
        return (
            f"The rate {'rises' if effect.log_odds_ratio > 0 else 'falls'} with {effect.name}: "
            f"each {effect.step:,.12g} {unit} multiplies the odds by {odds_ratio} (95% interval "
            f"{_format_odds_ratio(effect.lower)} to {_format_odds_ratio(effect.upper)})."
        )
    if isinstance(effect, CurvedEffect):
        return (
            f"The rate varies nonlinearly with {effect.name}: the odds at "
            f"{_format_covariate(effect.highest_value, is_date)} are {odds_ratio} times those at "
            f"{_format_covariate(effect.lowest_value, is_date)} (95% interval "
            f"{_format_odds_ratio(effect.lower)} to {_format_odds_ratio(effect.upper)})."
        )
    highest, lowest = effect.highest_label or "(empty)", effect.lowest_label or "(empty)"
    scope = f", the highest and lowest of {effect.label_count:,}" if effect.label_count > 2 else ""
    return (
        f"The rate differs by {effect.name}: the odds for {highest} are {odds_ratio} times those "
        f"for {lowest}{scope}."
    )


def _serialize_effect(effect: Effect, column_types: Mapping[str, str]) -> dict[str, Any]:
    details: dict[str, Any]
    if isinstance(effect, CategoricalEffect):
        role = effect.role
        details = {
            "labels": effect.label_count,
            "highest": effect.highest_label,
            "lowest": effect.lowest_label,
            "sd": effect.standard_deviation,
        }
    else:
        role = "covariate"
        if isinstance(effect, CurvedEffect):
            highest, lowest = effect.highest_value, effect.lowest_value
            details = {"step": highest - lowest, "highest": highest, "lowest": lowest}
        else:
            details = {"step": effect.step}
        details["lower"], details["upper"] = map(_compute_odds_ratio, (effect.lower, effect.upper))
    return {
        "name": effect.name,
        "role": role,
        "clear": _is_significant(effect),
        "odds_ratio": _compute_odds_ratio(effect.log_odds_ratio),
        **details,
        "text": _describe_effect(effect, column_types),
    }
