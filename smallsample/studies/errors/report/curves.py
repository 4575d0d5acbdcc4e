"""Figures of the ranked metric against p, and the selection of the methods that fit in a panel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from smallsample.errors import InputError
from smallsample.experiment.engine import compute_expected_losses
from smallsample.experiment.losses import absolute
from smallsample.experiment.method import Method
from smallsample.experiment.outcomes import SampleSize, estimate_outcome_count, parse_size
from smallsample.experiment.summaries import find_boundaries
from smallsample.plotting.charts import MAX_SERIES, Z95, Band, LineChart, Panel, Series
from smallsample.reporting.sections import Figure, Item
from smallsample.studies.errors.report.base import METRIC_LABELS, ErrorSection, get_family_name
from smallsample.utils.arrays import Floats

_FINE_POINT_COUNT = 99
_MAX_KINKS = 30  # at larger sizes they are too small to see
_MAX_LOSS_EVALUATIONS = 10**7  # for one figure: about a second


def compute_fine_curves(
    methods: Sequence[Method], size: SampleSize, grid: Floats, is_logarithmic: bool
) -> dict[str, tuple[Floats, Floats]]:
    """Return each method's p and exact MAE on a refinement of `grid`; {} if that is too slow."""
    if is_logarithmic:
        evenly_spaced = np.geomspace(grid[0], grid[-1], _FINE_POINT_COUNT)
    else:
        evenly_spaced = np.linspace(grid[0], grid[-1], _FINE_POINT_COUNT)
    kinks = [_find_kinks(method, size) for method in methods]
    p = np.unique(np.concatenate([evenly_spaced, *kinks]).round(14))
    p = np.union1d(p[(p > grid[0]) & (p < grid[-1])], grid)
    pass_count = sum(20 if method.p_d else 1 for method in methods)
    if (
        pass_count * sum(estimate_outcome_count(size, min(point, 1 - point)) for point in p)
        > _MAX_LOSS_EVALUATIONS
    ):
        return {}
    curves = compute_expected_losses(methods, size, absolute, p)
    return {method.name: (p, mae) for method, mae in zip(methods, curves, strict=True)}


def _find_kinks(method: Method, size: SampleSize) -> Floats:
    """Return the p at which an estimate equals p, so that the MAE has a kink.

    An estimate that shrinks towards the true p equals it at a relative frequency.
    """
    if not size.is_fixed or size.length > _MAX_KINKS:
        return np.zeros(0)
    successes = np.arange(size.length + 1.0)
    trials = np.full(successes.size, float(size.length))
    parameter = method.prior_parameter
    if parameter and (method.prior is None or method.p_d):
        return np.linspace(0, 1, successes.size)
    prior = {parameter: np.full(successes.size, method.prior)} if parameter else {}
    return np.asarray(method.estimator(successes, trials, **prior, **method.params), dtype=float)


_MARKER_NOTE = " Lines are exact values; markers are simulated ones, with 95% bars."
_BAND_NAMES = ["extra-low", "low", "medium", "high", "extra-high"]
_MIN_SMOOTH_GRID_SIZE = 150  # a study's grid of this many probabilities needs no refinement


class SeriesSpec(NamedTuple):
    """A method in a panel: its name, its legend entry, and the index of its style."""

    method: str
    legend: str
    style: int


class PanelSpec(NamedTuple):
    """The title and the series of one panel."""

    title: str | None
    series_specs: list[SeriesSpec]


@dataclass(frozen=True, kw_only=True)
class CurveSection(ErrorSection):
    """A section with a figure of `metric` against p for each of `plotted_sizes`."""

    plotted_sizes: list[str]
    probability_count: int
    metric: str = "mae"  # the column that the study ranks by, without `exact_`

    @property
    def metric_label(self) -> str:
        """The display name of `metric`."""
        return METRIC_LABELS.get(self.metric, self.metric)

    @property
    def mean_label(self) -> str:
        """The display name of the mean of `metric` over p."""
        return "AMAE" if self.metric == "mae" else f"mean {self.metric_label}"

    @cached_property
    def overall_means(self) -> pd.Series:
        """Each method's exact mean of `metric`, over the probabilities and `rank_sizes`."""
        return self.average_over_p(self.metric).loc[self.rank_sizes].mean()

    @property
    def fixed_sizes(self) -> list[str]:
        """The sizes that are not stopping rules."""
        return [size for size in self.sizes if size.isdigit()]

    @property
    def has_distortion_section(self) -> bool:
        """Whether several values of p_d get a separate section, as in the paper."""
        return 2 <= len(self.distortions) <= 6 and any(not variant.p_d for variant in self.variants)

    def list_curve_figures(
        self, sizes: list[str], methods: list[str], suffix: str = "", caption_suffix: str = ""
    ) -> list[Item]:
        """List a figure for each of `sizes` that is in `plotted_sizes`. `suffix` ends its name."""
        subject = "Mean absolute error" if self.metric == "mae" else f"The {self.metric_label}"
        marker_note = _MARKER_NOTE if self.is_simulated else " Values are exact."
        prior_note = (
            "" if caption_suffix else self.format_prior_note(self.select_plotted_methods(methods))
        )
        return [
            Figure(
                f"{self.metric}_size{size}{suffix}",
                f"{subject} at sample size {size}{caption_suffix}.{prior_note}{marker_note}",
                partial(self._build_curve_chart, size, methods, bool(suffix)),
            )
            for size in sizes
            if size in self.plotted_sizes and self.probability_count > 1
        ]

    def select_plotted_methods(self, methods: list[str], restrict: bool = False) -> list[str]:
        """Return `figure_methods`, or else `methods`. `restrict` keeps only those in `methods`."""
        requested = self.figure_methods or methods
        return [name for name in requested if name in methods or not restrict] or methods

    def plan_panels(self, methods: list[str], restrict: bool = False) -> list[PanelSpec]:
        """Plan one panel or, for a sweep over d_s, one for each of a few values of d_s."""
        variants = [
            self.variants_by_name[name] for name in self.select_plotted_methods(methods, restrict)
        ]
        steps = sorted({variant.d_s for variant in variants if variant.series})
        if len(steps) < 2:
            styles, title = self._assign_styles(
                {variant.name: variant.name for variant in variants}
            )
            return [
                PanelSpec(title, [SeriesSpec(name, name, style) for name, style in styles.items()])
            ]
        swept = [variant for variant in variants if variant.series]
        forms = list(dict.fromkeys(variant.d_s_form for variant in swept if variant.d_s))
        biases = [(step, forms[0]) for step in (steps[0], steps[len(steps) // 2])]
        biases += [(steps[-1], form) for form in forms]
        styles, note = self._assign_styles(
            {get_family_name(variant): variant.name for variant in variants}
        )
        panel_specs = []
        for step, form in dict.fromkeys(biases):
            members = {
                get_family_name(variant): variant.name
                for variant in variants
                if not variant.series
                or (variant.d_s == step and (variant.d_s_form == form or not step))
            }
            title = f"d_s = {step}, {form} form" if step else "d_s = 0: no bias"
            series_specs = [
                SeriesSpec(members[key], key, styles[key]) for key in styles if key in members
            ]
            panel_specs.append(PanelSpec(f"{title}\n{note}" if note else title, series_specs))
        return [spec for spec in panel_specs if spec.series_specs]

    def _assign_styles(self, members: dict[str, str]) -> tuple[dict[str, int], str | None]:
        """Return the style index of each series that fits, and a note if some are omitted.

        `members` maps each series to one of its methods. A series keeps its style across figures
        if there are enough styles.
        """
        plotted, note = list(members), None
        if len(plotted) > MAX_SERIES and not self.figure_methods:
            note = f"The best {MAX_SERIES} of {len(plotted)} methods"
            plotted = sorted(plotted, key=lambda key: self.overall_means[members[key]])[:MAX_SERIES]
        all_series = list(dict.fromkeys(self.figure_methods or map(get_family_name, self.variants)))
        order = (
            all_series
            if len(all_series) <= MAX_SERIES and set(plotted) <= set(all_series)
            else plotted
        )
        return {key: order.index(key) for key in plotted}, note

    def _build_curve_chart(self, size: str, methods: list[str], restrict: bool) -> LineChart:
        """Build one of the paper's Figures 1 to 8 and 10."""
        exact, simulated, standard_errors = (
            self.pivot_metric(size, column) if column in self.errors else None
            for column in (f"exact_{self.metric}", self.metric, f"{self.metric}_se")
        )
        assert exact is not None
        grid = exact.index.to_numpy()
        is_logarithmic = bool(grid[0] > 0 and np.median(grid) < 0.05 * grid.max())
        panel_specs = self.plan_panels(methods, restrict)
        has_room_for_bands = len(panel_specs) == 1 and not is_logarithmic and np.ptp(grid) > 0.8
        panels = []
        for title, series_specs in panel_specs:
            fine_curves = self._compute_fine_curves(
                [spec.method for spec in series_specs], size, grid, is_logarithmic
            )
            lines = []
            for name, legend, style in series_specs:
                p, line = fine_curves.get(name, (grid, exact[name]))
                points = simulated[name] if self.is_simulated and simulated is not None else None
                error_bars = None if standard_errors is None else Z95 * standard_errors[name]
                lines.append(Series(legend, grid, line, points, error_bars, style, p))
            panels.append(
                Panel(lines, title, bands=self._build_bands(size) if has_room_for_bands else [])
            )
        return LineChart(
            "actual probability p",
            f"{self.metric_label} at size {size}",
            panels,
            x_log=is_logarithmic,
        )

    def _compute_fine_curves(
        self, names: list[str], size: str, grid: Floats, is_logarithmic: bool
    ) -> dict[str, tuple[Floats, Floats]]:
        """Refine the curves of methods with d_s = 0, since d_s steps along the study's grid."""
        load_method, unbiased = (
            self.results.load_method,
            [name for name in names if not self.variants_by_name[name].d_s],
        )
        needs_refinement = self.metric == "mae" and grid.size < _MIN_SMOOTH_GRID_SIZE
        if load_method is None or not unbiased or not needs_refinement:
            return {}
        try:
            return compute_fine_curves(
                list(map(load_method, unbiased)), parse_size(size), grid, is_logarithmic
            )
        except InputError:  # an estimator need only work at the study's probabilities
            return {}

    def _build_bands(self, size: str) -> list[Band]:
        """Return the paper's five intervals of p, unless one is too narrow to label."""
        if self.metric != "mae" or size == "0":
            return []
        if self.boundary_m is None or size not in self.fixed_sizes:
            return []
        (extra,), (medium,) = find_boundaries([parse_size(size)], self.boundary_m)
        if not 0.04 < extra < medium:
            return []
        edges = [0, extra, medium, 1 - medium, 1 - extra, 1]
        return list(map(Band, _BAND_NAMES, edges[:-1], edges[1:], strict=True))
