"""Line charts with one or more panels."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from numpy.typing import ArrayLike

from smallsample.plotting.charts import Band, LineChart, Panel, Series
from smallsample.plotting.style import format_label, get_series_style, use_styled_axes
from smallsample.utils.arrays import Floats

_MAX_MARKERS = 40
_MAX_LEGEND_COLUMNS = 5


def draw_line_chart(chart: LineChart, width: float | None = None) -> Figure:
    """Render `chart` in a new figure of `width` inches. The font size does not depend on it."""
    panels = chart.panels
    width = width or (6.4 if len(panels) == 1 else 7.2)
    column_count = 1 if len(panels) == 1 else 2 if len(panels) in (2, 4) else 3
    column_count = max(1, min(column_count, int(width / 2)))
    row_count = -(-len(panels) // column_count)
    height = max(0.58 * width, 2.3) if len(panels) == 1 else 0.4 + 2.3 * row_count
    figure = Figure(figsize=(width, height), layout="constrained")
    names = list(dict.fromkeys(series.label for panel in panels for series in panel.series))
    handles: dict[str, Artist] = {}
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        handles |= _draw_panel(axes, chart, panel, names)
        if index % column_count == 0:
            axes.set_ylabel(
                format_label(chart.y_label, chart.labels) if chart.labels else chart.y_label
            )
        if index + column_count >= len(panels):
            axes.set_xlabel(
                format_label(chart.x_label, chart.labels) if chart.labels else chart.x_label
            )
    if chart.share_y:
        lows, highs = zip(*(axes.get_ylim() for axes in figure.axes), strict=True)
        for axes in figure.axes:
            axes.set_ylim(min(lows), max(highs))
    for axes in figure.axes if chart.y_log else []:
        _set_log_ticks(axes.yaxis)
    _add_legend(
        figure, list(handles.values()), [format_label(name, chart.labels) for name in handles]
    )
    return figure


def _add_legend(figure: Figure, handles: list[Artist], texts: list[str]) -> None:
    """Add a legend with as many columns as fit, and increase the figure's height by its own."""
    for column_count in sorted(
        {-(-len(handles) // row_count) for row_count in range(1, len(handles) + 1)}
    )[::-1]:
        if column_count > _MAX_LEGEND_COLUMNS:
            continue
        legend = figure.legend(
            handles, texts, loc="outside lower center", ncols=column_count, handlelength=3.2
        )
        box = legend.get_window_extent()
        if box.width <= figure.bbox.width or column_count == 1:
            figure.set_figheight(figure.get_figheight() + box.height / figure.dpi)
            return
        legend.remove()


def plot_lines(chart: LineChart, ax: Axes | None = None) -> Axes:
    """Render a chart that has a single panel on `ax`, or on new axes."""
    (panel,) = chart.panels
    with use_styled_axes(ax, (6.4, 3.9)) as axes:
        handles = _draw_panel(axes, chart, panel, [series.label for series in panel.series])
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
        axes.legend(handles.values(), [format_label(name) for name in handles], handlelength=3.2)
    return axes


def _draw_panel(axes: Axes, chart: LineChart, panel: Panel, names: list[str]) -> dict[str, Artist]:
    """Draw `panel` and return its legend handles. `names` lists the series of all panels."""
    handles = {}
    for series in panel.series:
        style = get_series_style(
            names.index(series.label) if series.style is None else series.style
        )
        handles[series.label] = _draw_series(axes, series, style)
    _configure_axes(axes, chart, panel)
    return handles


def _mask_non_finite(values: ArrayLike) -> Floats:
    """Replace missing and infinite `values` with NaN, which Matplotlib draws as a gap."""
    array = np.array(values, dtype=float)
    return np.where(np.isfinite(array), array, np.nan)


def _draw_series(axes: Axes, series: Series, style: dict[str, Any]) -> Artist:
    """Draw `series` and return its legend handle."""
    x = _mask_non_finite(series.x)
    if series.area is not None:
        low, high = map(_mask_non_finite, series.area)
        return axes.fill_between(x, low, high, color="#888888", alpha=0.25, lw=0)
    line, points, error_bars = (
        None if values is None else _mask_non_finite(values)
        for values in (series.line, series.points, series.error_bars)
    )
    style = {**style, "markerfacecolor": "none", "markeredgewidth": 0.9}
    if line is not None:
        line_x = x if series.line_x is None else _mask_non_finite(series.line_x)
        axes.plot(line_x, line, **{**style, "marker": ""})
    if points is not None:
        marker_slice = slice(None, None, 1 if line is None else 1 + x.size // _MAX_MARKERS)
        axes.plot(x[marker_slice], points[marker_slice], **{**style, "linestyle": ""})
        if error_bars is not None:
            axes.vlines(
                x[marker_slice],
                (points - error_bars)[marker_slice],
                (points + error_bars)[marker_slice],
                style["color"],
                lw=0.7,
            )
    style |= {"linestyle": ""} if line is None else {"marker": ""} if points is None else {}
    return Line2D([], [], **style)


def _set_log_ticks(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    subs = (1, 2, 3, 5, 7) if high < 15 * low else (1, 2, 5) if high < 300 * low else (1,)
    axis.set_major_locator(LogLocator(subs=subs))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())


def _configure_axes(axes: Axes, chart: LineChart, panel: Panel) -> None:
    if names := panel.x_names or chart.x_names:
        step = 1 + len(names) // 15
        axes.set_xticks(
            range(0, len(names), step), [format_label(name, chart.labels) for name in names[::step]]
        )
    elif chart.x_log and axes.dataLim.x0 <= 0:  # size 0 lies one step left of size 1
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    elif chart.x_log:
        axes.set_xscale("log")
        _set_log_ticks(axes.xaxis)
    if chart.y_log:
        axes.set_yscale("log")
        _set_log_ticks(axes.yaxis)
    elif panel.reference_line is None and 0 <= axes.dataLim.y0 < np.inf:
        axes.set_ylim(0, 1.06 * axes.dataLim.y1 or 1)
    if panel.reference_line is not None:
        axes.axhline(panel.reference_line, color="#999999", lw=0.8, zorder=0)
    if panel.bands:
        axes.set_xlim(panel.bands[0].low, panel.bands[-1].high)
    for band in panel.bands:
        _draw_band(axes, band)
    if panel.title is not None:
        title = "\n".join(format_label(line, chart.labels) for line in panel.title.split("\n"))
        axes.set_title(title, pad=22 if panel.bands else 6)


def _draw_band(axes: Axes, band: Band) -> None:
    opacity = 0.16 if band.name.startswith("extra") else 0 if band.name == "medium" else 0.08
    axes.axvspan(band.low, band.high, color="0.5", alpha=opacity, lw=0, zorder=0)
    if band.low:
        axes.axvline(band.low, color="#888888", lw=0.6, zorder=1)
    axes.text(
        (band.low + band.high) / 2,
        1.01,
        band.name.replace("-", "-\n"),
        transform=axes.get_xaxis_transform(),
        ha="center",
        va="bottom",
        size=7,
        style="italic",
    )
