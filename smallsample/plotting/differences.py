"""A forest plot of groups' differences from their references, beside their relative lifts."""

from collections.abc import Callable

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from smallsample.plotting.charts import DifferenceChart, DifferencePanel
from smallsample.utils.arrays import Bools, Floats, Ints
lazy from smallsample.io.text import escape_control_characters
lazy from smallsample.plotting.rate_axes import DEFAULT_TOP, add_shared_legend
lazy from smallsample.plotting.style import COLOURS, format_label

_MAX_ROWS_WITHOUT_TOP = 50
_MAX_LIFT_EXTENT = 5.0  # the lift axis ends at this multiple of the largest estimate, or of 100%


def build_difference_panel(
    rows: pd.DataFrame,
    overall: pd.DataFrame,
    top: int | None,
    get_names: Callable[[Ints], list[str]],
) -> DifferencePanel:
    """Select the compared `rows`, or the `top` at each end, and append the `overall` effects.

    `get_names` takes positions in `rows`.
    """
    differences = rows["difference"].to_numpy(float)
    compared = shown = np.flatnonzero(~np.isnan(differences))
    count = top or DEFAULT_TOP
    if compared.size > (2 * count if top else _MAX_ROWS_WITHOUT_TOP):
        shown = compared[np.argsort(-differences[compared], kind="stable")]
        shown = np.append(shown[:count], shown[-count:])
    overall = overall.head(count)

    def stack_columns(name: str) -> Floats:
        columns = [name, f"{name}_lower", f"{name}_upper"]
        return np.vstack(
            [frame[columns].to_numpy(float) for frame in (rows.iloc[shown], overall)]
        ).T

    return DifferencePanel(
        names=[*get_names(shown), *(f"overall, {label}" for label in overall.index)],
        difference=stack_columns("difference"),
        lift=stack_columns("lift"),
        is_overall=np.arange(shown.size + len(overall)) >= shown.size,
        omitted_count=compared.size - shown.size,
    )


def draw_difference_chart(chart: DifferenceChart) -> Figure:
    """Draw `chart` on a new figure, with a pair of axes for each class."""
    panels = chart.panels.values()
    heights = [1.1 + 0.22 * len(panel.names) for panel in panels]
    name_length = max((len(format_label(x)) for panel in panels for x in panel.names), default=0)
    figure = Figure(figsize=(6.6 + 0.07 * name_length, 0.6 + sum(heights)), layout="constrained")
    figure.suptitle("\n".join(map(escape_control_characters, chart.title.split("\n"))), wrap=True)
    grid = figure.subplots(len(heights), 2, sharey="row", squeeze=False, height_ratios=heights)
    for (left, right), (class_name, panel) in zip(grid, chart.panels.items(), strict=True):
        _draw_intervals(left, 100 * panel.difference, panel.is_overall, 100, chart.interval_name)
        finite_lifts = np.abs(panel.lift[0][np.isfinite(panel.lift[0])])
        max_lift = 100 * _MAX_LIFT_EXTENT * finite_lifts.max(initial=1)
        _draw_intervals(right, 100 * panel.lift, panel.is_overall, max_lift, chart.interval_name)
        left.set_yticks(range(len(panel.names)), [format_label(name) for name in panel.names])
        left.set_ylim(max(len(panel.names), 1) - 0.4, -0.6)
        left.set_ylabel(format_label(chart.group_name))
        left.set_xlabel(f"difference in {format_label(chart.rate_name)}\n(percentage points)")
        right.set_xlabel("relative lift")
        right.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}%"))
        omission = panel.omitted_count and f"{panel.omitted_count:,} groups in between are omitted"
        left.set_title("; ".join(filter(None, [format_label(class_name), omission or ""])))
    add_shared_legend(figure)
    return figure


def _draw_intervals(
    axes: Axes, values: Floats, is_overall: Bools, max_value: float, interval_name: str
) -> None:
    """Draw the stacked estimates and limits in `values`, which are percentages.

    A limit at -100 or beyond `max_value` does not extend the axis, and is drawn as an arrowhead.
    """
    is_visible = (values > -100) & (values < max_value)
    is_visible[0] = np.isfinite(values[0])
    visible = np.append(values[is_visible], 0)
    margin = 0.08 * (np.ptp(visible) or 1)
    low, high = max(visible.min() - margin, -100), visible.max() + margin
    estimate, lower, upper = values.clip(low, high)
    positions = np.arange(is_overall.size)
    excludes_zero = (values[1] > 0) | (values[2] < 0)
    for mask, colour, verb in (
        (excludes_zero, COLOURS[1], "excludes"),
        (~excludes_zero, COLOURS[7], "includes"),
    ):
        if not mask.any():
            continue
        label = f"{interval_name} {verb} 0"
        axes.hlines(positions[mask], lower[mask], upper[mask], colour, lw=1.4, label=label)
        for x, is_marked, marker, size in (
            (estimate, ~is_overall, "o", 4),
            (estimate, is_overall, "D", 6),
            (lower, values[1] < low, "<", 4),
            (upper, values[2] > high, ">", 4),
        ):
            if (rows := mask & is_marked).any():
                axes.plot(x[rows], positions[rows], marker, color=colour, ms=size, clip_on=False)
    if is_overall.any():
        axes.axhline(is_overall.argmax() - 0.5, color="0.8", lw=0.6)
    axes.axvline(0, color=COLOURS[0], lw=0.8, ls=":", zorder=0)
    axes.set_xlim(low, high)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", color="0.94", lw=0.5)
    axes.set_axisbelow(True)
