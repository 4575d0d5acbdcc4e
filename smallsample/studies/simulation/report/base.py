"""The base class of a simulation's sections."""

from __future__ import annotations  # dataclasses would resolve the lazy imports

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from smallsample.reporting.sections import Section
from smallsample.utils.arrays import Floats

_METRIC_TITLES = {"rmse": "RMSE", "mse": "MSE", "mae": "MAE"}


@dataclass(frozen=True, kw_only=True)
class SimulationSection(Section):
    """A section on errors.parquet, whose rows cross the `factors` and then the `methods`.

    `levels` has the nominal coverage of each method.
    """

    factors: dict[str, list[Any]]
    methods: list[str]
    repeats: int
    rank_metric: str
    built_in_metrics: list[str]
    higher_is_better: bool
    levels: dict[str, float]

    @property
    def condition_count(self) -> int:
        """The number of conditions."""
        return math.prod(map(len, self.factors.values()))

    @cached_property
    def conditions(self) -> list[dict[str, Any]]:
        """The factors' levels in each condition."""
        rows = self.errors.iloc[:: len(self.methods)]
        columns = {name: rows[name].tolist() for name in self.factors}
        return [{name: columns[name][row] for name in columns} for row in range(len(rows))]

    def get_values(self, column: str) -> Floats:
        """Return `column` with the shape (conditions, methods)."""
        return np.asarray(self.errors[column], dtype=float).reshape(-1, len(self.methods))

    def get_title(self, metric: str) -> str:
        """Return the name of `metric` in prose."""
        return _METRIC_TITLES.get(metric, metric) if metric in self.built_in_metrics else metric

    def get_target(self, metric: str) -> Floats | None:
        """Return the ideal value of bias or coverage, by condition and method, or else None."""
        if metric not in self.built_in_metrics or metric not in ("bias", "coverage"):
            return None
        if metric == "bias":
            return np.zeros_like(self.get_values(metric))
        levels = self.factors.get("level", [None])
        if all(isinstance(level, float) and 0 < level < 1 for level in levels):
            return self.get_values("level")
        return np.tile([self.levels[name] for name in self.methods], (self.condition_count, 1))

    def compute_losses(self, metric: str) -> tuple[Floats, Floats]:
        """Return the values of `metric` such that lower is better, and each one's derivative."""
        values, target = self.get_values(metric), self.get_target(metric)
        if target is not None:
            return np.abs(values - target), np.where(values < target, -1.0, 1.0)
        sign = -1.0 if self.higher_is_better and metric == self.rank_metric else 1.0
        return sign * values, np.full(values.shape, sign)

    def format_condition(self, condition: Mapping[str, Any]) -> str:
        """Format the factors of `condition` that vary, as in 'n = 10, p = 0.5'."""
        return ", ".join(
            f"{name} = {format_factor_level(level)}"
            for name, level in condition.items()
            if len(self.factors[name]) > 1
        )


def format_factor_level(level: Any) -> str:
    """Format a factor's level, without a trailing .0."""
    return f"{level:.12g}" if isinstance(level, float) else str(level)


def average_conditions(
    values: Floats, standard_errors: Floats, axis: int | tuple[int, ...] = 0
) -> tuple[Floats, Floats]:
    """Return the mean of independent estimates along `axis`, and its standard error."""
    with np.errstate(all="ignore"):
        means = values.mean(axis=axis)
        return means, np.sqrt((standard_errors**2).sum(axis=axis)) * means.size / values.size


def format_value(value: float) -> str:
    """Format an estimate to four significant digits. NaN is empty."""
    return "" if math.isnan(value) else f"{value + 0.0:#.4g}".removesuffix(".")


def format_standard_error(value: float) -> str:
    """Format a standard error to two significant digits. NaN is empty."""
    if math.isnan(value):
        return ""
    return f"{value:.0f}" if value == 0 or 10 <= value < 1e6 else f"{value:#.2g}".removesuffix(".")


def format_estimate(value: float, standard_error: float) -> str:
    """Format `value`, rounded as its standard error is, if it has one."""
    if not math.isfinite(standard_error):
        return format_value(value)
    error_text = format_standard_error(standard_error)
    if standard_error == 0 or "e" in error_text:
        return f"{format_value(value)} \u00b1 {error_text}"
    return f"{value:z.{len(error_text.partition('.')[2])}f} \u00b1 {error_text}"
