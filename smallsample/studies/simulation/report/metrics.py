"""Each metric of a simulation against each factor."""

from __future__ import annotations  # dataclasses would resolve the lazy imports

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, override

import numpy as np
lazy import pandas as pd

from smallsample.errors import format_list
from smallsample.plotting.charts import MAX_SERIES, Z95, LineChart, Panel, Series
from smallsample.reporting.formatting import format_table
from smallsample.reporting.sections import Figure, Item, Table
from smallsample.studies.simulation.report.base import (
    SimulationSection,
    average_conditions,
    format_estimate,
    format_factor_level,
    format_standard_error,
    format_value,
)
from smallsample.utils.arrays import Floats

_MAX_PANELS = 9
_MIN_LOG_RATIO = 15  # of the largest to the smallest value on a logarithmic axis
_MAX_TICK_LENGTH = 24


@dataclass(frozen=True, kw_only=True)
class MetricSection(SimulationSection):
    """Figures and a table for each of `metrics`."""

    title = "Metrics"

    metrics: list[str]
    figure_methods: list[str] | None

    @override
    def format_introduction(self) -> str:
        design = "; ".join(
            f"{name} = {format_list(list(map(format_factor_level, levels)), 8)}"
            for name, levels in self.factors.items()
        )
        data_sets = f"{self.repeats:,} data set{'s' * (self.repeats > 1)}"
        scope = f" in each of {self.condition_count:,} conditions" * (self.condition_count > 1)
        error_note = (
            " Error bars are 95% Monte Carlo intervals. They usually overstate the uncertainty of "
            "a difference between methods, for which differences.parquet has paired errors."
        )
        return (
            f"Each method is scored on {data_sets}{scope}{f' ({design})' * bool(design)}."
            + error_note * (self.repeats > 1)
        )

    @override
    def list_items(self) -> list[Item]:
        items: list[Item] = []
        for metric in self.metrics:
            items += [self._define_figure(metric, factor) for factor in self._varying_factors]
            title = self.get_title(metric)
            if not self._varying_factors:
                build = partial(self._build_method_chart, metric)
                items.append(Figure(f"metric_{metric}", f"The {title} of each method.", build))
            caption = f"The {title} in each condition, with its Monte Carlo standard error."
            items.append(Table(f"metric_{metric}", caption, partial(self._build_table, metric)))
        return items

    @override
    def format_findings(self) -> list[str]:
        return list(map(self._describe_metric, self.metrics))

    @cached_property
    def _varying_factors(self) -> list[str]:
        """The factors with several levels. The numeric one with the most levels comes first."""
        names = [name for name, levels in self.factors.items() if len(levels) > 1]
        return sorted(
            names, key=lambda name: (not _is_numeric(self.factors[name]), -len(self.factors[name]))
        )

    def _list_panel_factors(self, factor: str) -> list[str]:
        """Return the factors whose levels get a panel each. Only the first figure has panels."""
        panel_factors: list[str] = []
        for name in self._varying_factors[1:] if factor == self._varying_factors[0] else []:
            counts = [len(self.factors[other]) for other in (*panel_factors, name)]
            panel_factors += [name] * (math.prod(counts) <= _MAX_PANELS)
        return panel_factors

    def _define_figure(self, metric: str, factor: str) -> Figure:
        shown = [factor, *self._list_panel_factors(factor)]
        averaged = [name for name in self._varying_factors if name not in shown]
        caption = f"The {self.get_title(metric)} against {factor}"
        caption += f", averaged over {format_list(averaged)}." if averaged else "."
        if not self.figure_methods and len(self.methods) > MAX_SERIES:
            caption += f" Only the best {MAX_SERIES} methods of the ranking are drawn."
        if metric in self.built_in_metrics and metric == "coverage":
            caption += " A horizontal line marks the nominal level, if all methods have the same."
        name = f"{metric}-{factor}"
        if [other.casefold() for other in self.factors].count(factor.casefold()) > 1:
            name += f"-{list(self.factors).index(factor)}"  # some file systems ignore case
        return Figure(name, caption, partial(self._build_chart, metric, shown))

    @cached_property
    def _drawn_methods(self) -> list[int]:
        if self.figure_methods:
            return list(map(self.methods.index, self.figure_methods))
        with np.errstate(invalid="ignore"):
            means = self.compute_losses(self.rank_metric)[0].mean(axis=0)
        return sorted(np.argsort(means, kind="stable")[:MAX_SERIES].tolist())

    def _get_reference_line(self, metric: str) -> float | None:
        target = self.get_target(metric)
        return float(target.flat[0]) if target is not None and np.ptp(target) == 0 else None

    def _average_other_factors(self, metric: str, shown: list[str]) -> tuple[Floats, Floats]:
        """Return the means and standard errors, with the shape (panels, x values, methods)."""
        names = list(self.factors)
        order = [*shown[1:], shown[0], *(name for name in names if name not in shown)]
        shape = [*map(len, self.factors.values()), len(self.methods)]
        panel_count = math.prod(len(self.factors[name]) for name in shown[1:])
        values, standard_errors = (
            self.get_values(column)
            .reshape(shape)
            .transpose([*map(names.index, order), len(names)])
            .reshape(panel_count, len(self.factors[shown[0]]), -1, len(self.methods))
            for column in (metric, f"{metric}_se")
        )
        return average_conditions(values, standard_errors, axis=2)

    def _build_chart(self, metric: str, shown: list[str]) -> LineChart:
        """Plot `metric` against the first of `shown`, with panels for the others."""
        levels = self.factors[shown[0]]
        values, standard_errors = self._average_other_factors(metric, shown)
        panel_levels = itertools.product(*(self.factors[name] for name in shown[1:]))
        panels = [
            Panel(
                self._build_series(levels, values[index], Z95 * standard_errors[index]),
                self.format_condition(dict(zip(shown[1:], combination, strict=True))) or None,
                self._get_reference_line(metric),
            )
            for index, combination in enumerate(panel_levels)
        ]
        is_numeric = _is_numeric(levels)
        return LineChart(
            shown[0],
            self.get_title(metric),
            panels,
            x_log=is_numeric and _spans_magnitudes(np.array(levels, dtype=float)),
            y_log=self.get_target(metric) is None
            and _spans_magnitudes(values[..., self._drawn_methods]),
            x_names=() if is_numeric else list(map(_shorten_tick, levels)),
        )

    def _build_series(self, levels: list[Any], values: Floats, error_bars: Floats) -> list[Series]:
        """Draw lines over a numeric factor, and offset points over a categorical one."""
        series = []
        x_offsets = np.linspace(-0.3, 0.3, len(self._drawn_methods) + 2)[1:-1]
        for style, method in enumerate(self._drawn_methods):
            name, y, bars = self.methods[method], values[:, method], error_bars[:, method]
            if np.isnan(y).all() and not np.isnan(values[:, self._drawn_methods]).all():
                continue
            if _is_numeric(levels):
                order = np.argsort(levels)
                series.append(
                    Series.with_markers(name, sorted(levels), y[order], bars[order], style)
                )
            else:
                x = np.arange(len(levels)) + x_offsets[style]
                series.append(Series(name, x, points=y, error_bars=bars, style=style))
        return series

    def _build_method_chart(self, metric: str) -> LineChart:
        values, error_bars = self.get_values(metric), Z95 * self.get_values(f"{metric}_se")
        series = self._build_series([""], values, error_bars)
        panel = Panel(series, reference_line=self._get_reference_line(metric))
        return LineChart("", self.get_title(metric), [panel], x_names=[""])

    def _build_table(self, metric: str) -> pd.DataFrame:
        """Tabulate `metric`, with a row per condition and two columns per method that has it."""
        columns = [
            pd.Series([format_factor_level(row[name]) for row in self.conditions], name=name)
            for name in self._varying_factors
        ]
        columns.sort(key=lambda column: list(self.factors).index(str(column.name)))
        values, standard_errors = self.get_values(metric), self.get_values(f"{metric}_se")
        for index, method in enumerate(self.methods):
            if np.isnan(values).all() or not np.isnan(values[:, index]).all():
                errors = map(format_standard_error, standard_errors[:, index])
                columns.append(pd.Series(list(map(format_value, values[:, index])), name=method))
                columns.append(pd.Series(list(errors), name=f"{method}_se"))
        return format_table(pd.concat(columns, axis=1))

    def _describe_metric(self, metric: str) -> str:
        """State the extremes of `metric`: of all cells if it has a target, else of means."""
        title = self.get_title(metric)
        values, standard_errors = self.get_values(metric), self.get_values(f"{metric}_se")
        if np.isnan(values).all():
            return f"No method has a value of {title}."
        by_cell = self.get_target(metric) is not None
        means, mean_errors = average_conditions(values, standard_errors)
        if not (by_cell or np.isnan(means).all()) and self.condition_count > 1:
            values, standard_errors, title = means[None], mean_errors[None], f"mean {title}"

        def describe_cell(flat_index: np.intp) -> str:
            row, column = np.unravel_index(flat_index, values.shape)
            location = f" at {self.format_condition(self.conditions[row])}" * (len(values) > 1)
            estimate = format_estimate(values[row, column], standard_errors[row, column])
            return f"{estimate} ({self.methods[column]}{location})"

        lowest, highest = np.nanargmin(values), np.nanargmax(values)
        if lowest == highest:
            return f"The {title} is {describe_cell(lowest)}."
        return f"The {title} ranges from {describe_cell(lowest)} to {describe_cell(highest)}."


def _is_numeric(levels: list[Any]) -> bool:
    return all(type(level) in (int, float) and math.isfinite(level) for level in levels)


def _spans_magnitudes(values: Floats) -> bool:
    finite = values[np.isfinite(values)]
    return bool(finite.size and finite.min() > 0 and finite.max() >= _MIN_LOG_RATIO * finite.min())


def _shorten_tick(level: Any) -> str:
    text = format_factor_level(level)
    return text if len(text) <= _MAX_TICK_LENGTH else f"{text[: _MAX_TICK_LENGTH - 1]}\u2026"
