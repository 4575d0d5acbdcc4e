"""Interval plots: each group's estimate, interval, raw rate and prior mean."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from smallsample.errors import InputError, format_list
from smallsample.plotting.charts import AxisNames, IntervalChart, IntervalPanel
from smallsample.plotting.rate_axes import (
    DEFAULT_TOP,
    RateAxis,
    add_shared_legend,
    create_panel_grid,
    format_row_label,
    validate_top,
)
from smallsample.plotting.style import COLOURS, format_label, use_styled_axes
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.labels import align_arguments, as_labelled, get_labels, is_pandas
from smallsample.utils.validation import as_probabilities

_REQUIRED_COLUMNS = ("rate", "estimate", "lower", "upper")
_RATIO_COLUMNS = ("raw_ratio", "ratio", "ratio_lower", "ratio_upper")  # in the same order
_MAX_ROWS_WITHOUT_TOP = 50
_MAX_RAW_RATIO_FACTOR = 2  # the axis extends at most this factor beyond the intervals of ratios
_MAX_TAIL_FACTOR = 30  # a nonlinear axis extends at most this factor beyond the estimates


def plot_estimates(
    result: Any, *, prior: Any = None, top: int | None = None, ax: Axes | None = None
) -> Axes:
    """Plot each group's estimate, interval and raw rate.

    This is the plot of `smallsample estimate --plot`.

    Parameters
    ----------
    result : DataFrame
        The result of `estimate` or `estimate_classes`. It may have been sorted or filtered. If
        it has ratios to expected counts, those are plotted.
    prior : float, array-like or mapping, optional
        The prior mean to mark, for all rows or for each. By default, the mean is marked if all
        rows of `result` share one.
    top : int, optional
        Plot only the `top` highest and the `top` lowest estimates; from 1 to 100. By default, up
        to 50 rows are plotted in their order, and a longer table uses `top=20`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import smallsample as ss
    >>> from matplotlib.figure import Figure
    >>> result = ss.estimate({"north": 9, "south": 1}, 10, prior=0.3, m=10)
    >>> ax = ss.plot_estimates(result, ax=Figure().add_subplot())
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['north', 'south']
    """
    validate_top(top, "top")
    rows = as_labelled(result)
    if not is_pandas(rows) or not len(rows) or not set(_REQUIRED_COLUMNS) <= set(rows.keys()):
        raise InputError(
            f"result must be rows from estimate, with the columns {format_list(_REQUIRED_COLUMNS)}"
        )
    prior = rows.attrs.get("prior_mean") if prior is None else prior
    prior_means = None if prior is None else _align_prior_means(prior, rows)
    panel = build_interval_panel(
        rows,
        top,
        lambda positions: [format_row_label(label) for label in rows.index[positions]],
        lambda positions: None if prior_means is None else prior_means[positions],
    )
    with use_styled_axes(ax, _compute_panel_size(panel)) as axes:
        value_name = "observed / expected" if panel.has_ratios else "rate"
        group_name = format_list([name for name in rows.index.names if name])
        _draw_panel(axes, panel, rows.attrs.get("level"), AxisNames(value_name, group=group_name))
        axes.set_title("Estimated ratios" if panel.has_ratios else "Estimated rates")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=3.5, ncols=2)
    return axes


def _align_prior_means(prior: Any, rows: pd.DataFrame) -> Floats:
    """Return a prior mean for each of `rows`, matched by label where both have labels."""
    estimates = rows["estimate"] if get_labels(rows) is not None else None
    means = as_probabilities(align_arguments(result=estimates, prior=prior).values[1], "prior")
    if means.shape not in ((), (len(rows),)):
        raise InputError(f"prior has shape {means.shape}, but result has {len(rows)} rows")
    return np.broadcast_to(means, len(rows))


def build_interval_panel(
    rows: pd.DataFrame,
    top: int | None,
    get_names: Callable[[Ints], list[str]],
    get_prior_means: Callable[[Ints], Floats | None],
) -> IntervalPanel:
    """Select all of a few `rows` in order, or else the `top` highest and lowest estimates.

    `get_names` and `get_prior_means` receive the positions of the selected rows.
    """
    has_ratios = set(_RATIO_COLUMNS) <= set(rows.keys())
    if has_ratios:
        rows = rows[list(_RATIO_COLUMNS)].set_axis(_REQUIRED_COLUMNS, axis=1)
    positions = np.arange(len(rows))
    if top or len(rows) > _MAX_ROWS_WITHOUT_TOP:
        positions = np.argsort(-rows["estimate"].to_numpy(float), kind="stable")
        top = top or DEFAULT_TOP
        if len(rows) > 2 * top:
            positions = np.append(positions[:top], positions[-top:])
    return IntervalPanel(
        names=get_names(positions),
        **{key: rows[key].to_numpy(float)[positions] for key in _REQUIRED_COLUMNS},
        prior=None if has_ratios else get_prior_means(positions),
        has_ratios=has_ratios,
        omitted_count=len(rows) - positions.size,
    )


def draw_interval_chart(chart: IntervalChart) -> Figure:
    """Render `chart` in a new figure."""
    size = max(map(_compute_panel_size, chart.panels.values()))
    figure, all_axes = create_panel_grid(len(chart.panels), size, chart.title)
    for axes, (title, panel) in zip(all_axes, chart.panels.items(), strict=True):
        _draw_panel(axes, panel, chart.level, chart.axis_names)
        axes.set_title(format_label(title))
    add_shared_legend(figure)
    return figure


def _compute_panel_size(panel: IntervalPanel) -> tuple[float, float]:
    max_name_length = max(len(format_label(name)) for name in panel.names)
    return 5.4 + 0.075 * max_name_length, 1.9 + 0.19 * len(panel.names)


def _choose_rate_axis(panel: IntervalPanel) -> RateAxis:
    """Choose the axis, truncating skewed intervals that would compress everything else."""
    if panel.has_ratios:
        ratios = np.concatenate([panel.estimate, panel.lower, panel.upper])
        max_ratio = _MAX_RAW_RATIO_FACTOR * ratios[np.isfinite(ratios)].max(initial=1)
        return RateAxis.from_ratios(np.append(ratios, panel.rate.clip(max=max_ratio)))
    marked_rates = [panel.rate, panel.estimate, *([] if panel.prior is None else [panel.prior])]
    typical_rate = float(np.median(marked_rates[-1]))
    bounds = np.append(panel.lower, panel.upper)
    axis = RateAxis.from_rates(np.concatenate([*marked_rates, bounds]), typical_rate)
    if axis.scale == "linear":
        return axis
    min_estimate, max_estimate = panel.estimate.min(), panel.estimate.max()
    bounds = np.clip(
        bounds, min_estimate / _MAX_TAIL_FACTOR, 1 - (1 - max_estimate) / _MAX_TAIL_FACTOR
    )
    return RateAxis.from_rates(np.concatenate([*marked_rates, bounds]), typical_rate)


def _draw_panel(axes: Axes, panel: IntervalPanel, level: float | None, names: AxisNames) -> None:
    rows, axis = np.arange(len(panel.names)), _choose_rate_axis(panel)
    if panel.omitted_count:
        gap_row = rows.size // 2
        rows[gap_row:] += 1
        axes.axhspan(gap_row - 0.45, gap_row + 0.45, color="0.92", lw=0, zorder=2)
        text = f"{panel.omitted_count:,} more in between"
        axes.text(
            0.5, gap_row, text, transform=axes.get_yaxis_transform(), ha="center", va="center"
        )
    interval = f"{100 * level:.14g}% interval" if level else "interval"
    lower, upper = axis.clip(panel.lower), axis.clip(panel.upper)
    axes.hlines(rows, lower, upper, color=COLOURS[1], lw=1.4, label=interval)

    def draw_markers(rates: Floats, marker: str, colour: str, name: str, size: float = 5) -> None:
        axes.plot(axis.clip(rates), rows, marker, color=colour, ms=size, label=name, clip_on=False)

    draw_markers(panel.estimate, "o", COLOURS[1], "estimate", 4)
    raw_name = "raw ratio" if panel.has_ratios else "raw rate"
    is_clipped = (panel.rate < axis.low) | (panel.rate > axis.high)
    draw_markers(np.where(is_clipped, np.nan, panel.rate), "x", COLOURS[3], raw_name)
    for end, marker, is_at_end in (
        (0, "<", panel.rate < axis.low),
        (1, ">", panel.rate > axis.high),
    ):
        if is_at_end.any():
            name = f"{raw_name} beyond the axis" if panel.has_ratios else f"{raw_name} of {end}"
            draw_markers(np.where(is_at_end, panel.rate, np.nan), marker, COLOURS[3], name, 4)
    if panel.has_ratios:
        axes.axvline(1, color=COLOURS[0], lw=0.8, ls=":", label="as expected", zorder=0)
    if panel.prior is not None and not np.ptp(panel.prior):
        axes.axvline(panel.prior[0], color=COLOURS[7], lw=0.8, ls=":", label="prior mean", zorder=0)
    elif panel.prior is not None:
        draw_markers(panel.prior, "|", COLOURS[0], "prior mean", 7)
    axes.set_yticks(rows, [format_label(name) for name in panel.names])
    axes.set_ylim(rows[-1] + 0.6, -0.6)
    axes.grid(axis="y", color="0.94", lw=0.5)
    axes.set_axisbelow(True)
    axes.set_ylabel(format_label(names.group))
    axis.apply(axes, "x", format_label(names.value))
