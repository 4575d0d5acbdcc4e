"""The charts of `estimate`: intervals, funnels, and the differences of `--versus`."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from smallsample.cli.estimate.findings import format_interval_name
from smallsample.cli.estimate.model import FittedModels
from smallsample.cli.estimate.summary import (
    InferenceSummary,
    find_frequent_classes,
    get_group_names,
)
from smallsample.errors import format_list
from smallsample.plotting.charts import (
    AxisNames,
    Chart,
    DifferenceChart,
    DifferencePanel,
    FunnelChart,
    IntervalChart,
    IntervalPanel,
)
from smallsample.plotting.differences import build_difference_panel
from smallsample.plotting.rate_axes import DEFAULT_TOP
from smallsample.rates.formulas import Formula
from smallsample.rates.options import POSTERIOR
from smallsample.utils.arrays import Floats, Ints
lazy from smallsample.plotting.intervals import build_interval_panel

_MAX_PANELS = 12


@dataclass(frozen=True)
class ChartBuilder:
    """The charts of the estimates in `summary`.

    `row_order` sorts the rows of the estimates, and `top` is the value of `--top`.
    """

    summary: InferenceSummary
    row_order: Ints | None
    top: int | None

    def build_report_charts(self) -> list[Chart]:
        """Build the charts that a document shows by default."""
        has_differences = self._fit.options.versus is not None and len(self._fit.groups.counts) > 1
        differences = [self.build_difference_chart()] if has_differences else []
        funnels = [self.build_funnel_chart()] if self.summary.funnels else []
        return [*differences, self.build_interval_chart(), *funnels]

    def build_interval_chart(self) -> IntervalChart:
        """Build the chart of `--plot`."""
        panels = {
            name: _build_class_panel(self._fit, index, self._order_groups(index), self.top)
            for index, name in self._class_names.items()
        }
        return IntervalChart(
            panels,
            self._fit.options.level,
            self._add_class_note(self.summary.title),
            self._axis_names,
        )

    def build_funnel_chart(self) -> FunnelChart:
        """Build the chart of `--funnel`."""
        get_names = partial(get_group_names, self._fit.groups)
        funnels = {
            name: self.summary.funnels[index].build_funnel(self.top or DEFAULT_TOP, get_names)
            for index, name in self._class_names.items()
        }
        title = self.summary.title.removeprefix("Estimated ")
        title = title[0].upper() + title[1:]
        return FunnelChart(funnels, self._add_class_note(title), self._axis_names)

    def build_difference_chart(self) -> DifferenceChart:
        """Build the chart of `--difference-plot`."""
        title = f"The {self.summary.names.rate}, compared with {self.summary.reference_name}"
        return DifferenceChart(
            {
                name: self._build_difference_panel(index)
                for index, name in self._class_names.items()
            },
            self._add_class_note(title),
            self.summary.names.rate,
            format_list(self._fit.groups.labels) or "row",
            format_interval_name(self._fit.options),
        )

    @property
    def _fit(self) -> FittedModels:
        return self.summary.fit

    @cached_property
    def _class_names(self) -> dict[int, str]:
        """The names of the plotted classes, by index."""
        classes = self._fit.groups.classes or [""]
        return {
            index: classes[index] for index in find_frequent_classes(self._fit.groups, _MAX_PANELS)
        }

    @property
    def _axis_names(self) -> AxisNames:
        names, group_name = self.summary.names, format_list(self._fit.groups.labels)
        if self.summary.ratio_model:
            events = names.events
            return AxisNames(f"{events}: observed / expected", f"expected {events}", group_name)
        return AxisNames(names.rate, names.trials, group_name)

    def _add_class_note(self, title: str) -> str:
        """Append to `title` the statement that some classes are omitted, if they are."""
        if (class_count := len(self._fit.models)) <= _MAX_PANELS:
            return title
        return f"{title}\nThe {_MAX_PANELS} commonest of {class_count} classes"

    def _order_groups(self, class_index: int) -> Ints:
        """Return the indices of the groups, in the order of their rows for one class."""
        if self.row_order is None:
            return np.arange(len(self._fit.groups.counts))
        group_indices, class_indices = np.divmod(self.row_order, len(self._fit.models))
        ordered: Ints = group_indices[class_indices == class_index]
        return ordered

    def _build_difference_panel(self, class_index: int) -> DifferencePanel:
        order = self._order_groups(class_index)
        return build_difference_panel(
            self._fit.get_class_estimates(class_index).iloc[order],
            self.summary.overall_effects[class_index],
            self.top,
            lambda positions: get_group_names(self._fit.groups, order[positions]),
        )


def _build_class_panel(
    fit: FittedModels, class_index: int, group_order: Ints, top: int | None
) -> IntervalPanel:
    model = fit.models[class_index]
    method_has_prior = not isinstance(model.source, Formula) or "prior" in model.source.parameters

    def get_prior_means(positions: Ints) -> Floats | None:
        if not method_has_prior and model.options.interval != POSTERIOR:
            return None
        prior = model.prior.select_rows(group_order[positions])
        return np.broadcast_to(prior.rate, positions.shape)

    return build_interval_panel(
        fit.get_class_estimates(class_index).iloc[group_order],
        top,
        lambda positions: get_group_names(fit.groups, group_order[positions]),
        get_prior_means,
    )
