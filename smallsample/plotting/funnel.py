"""Funnel plots: raw rates against trials, with control limits and the names of the outliers."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
lazy from scipy.optimize import linear_sum_assignment

from smallsample.plotting.charts import AxisNames, FunnelChart
from smallsample.plotting.rate_axes import (
    DEFAULT_TOP,
    RateAxis,
    add_shared_legend,
    compute_log_ticks,
    create_panel_grid,
    format_row_label,
    validate_top,
)
from smallsample.plotting.style import COLOURS, format_label, use_styled_axes
from smallsample.rates.api import build_rate_model
from smallsample.rates.funnel import OUTER_TAIL_PROBABILITY, PRIOR, Funnel, FunnelModel
from smallsample.rates.grouping import find_unique_rows
from smallsample.rates.prior.learning import Prior
from smallsample.utils.arrays import Floats, Ints

_MAX_VECTOR_POINTS = 1000  # more points than this are thinned and rasterized
_GRID_CELL_COUNT = 500  # per axis; thinning keeps one point in each cell
_NAME_FONT_SIZE = 8  # points
_NAME_LINE_HEIGHT = 0.16  # inches


def plot_funnel(
    successes: ArrayLike,
    trials: ArrayLike,
    *,
    funnel_limits: str = PRIOR,
    top: int = DEFAULT_TOP,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Plot raw rates against trials, with 95% and 99.8% control limits.

    This is the plot of `smallsample estimate --funnel`.

    Parameters
    ----------
    successes, trials : array-like or mapping
        The counts of each group, as for `estimate`. Their labels name the groups.
    funnel_limits : {'prior', 'binomial'}, default='prior'
        'prior' allows for the real variation between the groups that are not outliers. 'binomial'
        allows only for chance, around the pooled rate, a fixed `prior` or the expected counts.
    top : int, default=20
        The number of groups outside the 99.8% limits to name, most extreme first; from 1 to 100.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.
    **options
        Further arguments of `estimate`, which choose the prior behind the limits. With `expected`,
        the raw ratios are plotted against the expected counts.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    References
    ----------
    Spiegelhalter, D. J. (2005). Funnel plots for comparing institutional performance.
    *Statistics in Medicine*, 24(8), 1185-1202.

    Examples
    --------
    >>> import smallsample as ss
    >>> from matplotlib.figure import Figure
    >>> ax = ss.plot_funnel([10, 12, 60], 100, prior=0.1, m=200, ax=Figure().add_subplot())
    >>> ax.get_title()
    '1 of 3 outside the 99.8% limits'
    """
    validate_top(top, "top")
    model, index = build_rate_model(successes, trials, **options)
    labels = np.arange(model.trials.size) if index is None else index
    has_saved_prior = isinstance(options.get("prior"), Prior)
    funnel = FunnelModel(model, funnel_limits, has_saved_prior).build_funnel(
        top, lambda rows: [format_row_label(label) for label in labels[rows]]
    )
    with use_styled_axes(ax, _compute_panel_size(funnel)) as axes:
        names = AxisNames("observed / expected", "expected") if funnel.has_ratios else AxisNames()
        _draw_panel(axes, funnel, "", names)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=3.5, ncols=2)
    return axes


def draw_funnel_chart(chart: FunnelChart) -> Figure:
    """Render `chart` in a new figure."""
    width, height = np.max(
        [_compute_panel_size(funnel) for funnel in chart.panels.values()], axis=0
    )
    figure, all_axes = create_panel_grid(len(chart.panels), (width, height), chart.title)
    for axes, (title, funnel) in zip(all_axes, chart.panels.items(), strict=True):
        _draw_panel(axes, funnel, title, chart.axis_names)
    add_shared_legend(figure)
    return figure


def _compute_panel_size(funnel: Funnel) -> tuple[float, float]:
    max_name_length = max((len(format_label(name)) for name in funnel.outlier_names), default=0)
    return 6.6 + 0.07 * max_name_length, 1.9 + _NAME_LINE_HEIGHT * max(
        len(funnel.outlier_names), DEFAULT_TOP
    )


def _draw_panel(axes: Axes, funnel: Funnel, title: str, names: AxisNames) -> None:
    axis = _configure_axes(axes, funnel, names)
    _draw_limits(axes, funnel, axis)
    _draw_groups(axes, funnel, axis)
    axes.set_title("\n".join(filter(None, [format_label(title), _describe_outliers(funnel)])))


def _configure_axes(axes: Axes, funnel: Funnel, names: AxisNames) -> RateAxis:
    sizes, outer = funnel.sizes, funnel.outer
    visible_rates = np.concatenate([funnel.rate, funnel.centre, outer.low[-1:], outer.high[-1:]])
    axis = (
        RateAxis.from_ratios(visible_rates)
        if funnel.has_ratios
        else RateAxis.from_rates(visible_rates, float(np.median(funnel.centre)))
    )
    value_name = format_label(names.value)
    axis.apply(axes, "y", value_name)
    if axis.scale != "linear" and (ends := [end for end in (0, 1) if end in funnel.rate]):
        at_edge = " and ".join(f"{end:.0%}" for end in ends)
        axes.set_ylabel(f"{value_name} ({axis.scale} scale; {at_edge} at the edge)")
    axes.set(
        xscale="log", xlim=(sizes[0], sizes[-1]), xlabel=f"{format_label(names.size)} (log scale)"
    )
    ticks = compute_log_ticks(sizes[0], sizes[-1])
    axes.set_xticks(ticks, [f"{tick:,.10g}" for tick in ticks])
    axes.set_xticks([], minor=True)
    return axis


def _draw_limits(axes: Axes, funnel: Funnel, axis: RateAxis) -> None:
    sizes, outer = funnel.sizes, funnel.outer
    qualifier = "" if funnel.group_limits is None else ", typical group"
    for limits, name, alpha in ((outer, "99.8%", 0.2), (funnel.inner, "95%", 0.35)):
        low, high = map(axis.clip, limits)
        text = f"{name} limits{qualifier}"
        axes.fill_between(sizes, low, high, color=COLOURS[6], alpha=alpha, lw=0, label=text)
    axes.plot(sizes, funnel.centre, color=COLOURS[1], lw=1, label=f"average{qualifier}", zorder=3)


def _draw_groups(axes: Axes, funnel: Funnel, axis: RateAxis) -> None:
    points = np.column_stack([funnel.trials, axis.clip(funnel.rate)])
    is_inside = funnel.trials > 0
    is_inside[funnel.outlier_indices] = False
    _draw_points(axes, points[is_inside], "inside", marker="o", color="0.35", alpha=0.6)
    _draw_points(
        axes, points[funnel.outlier_indices], "outside", marker="D", color=COLOURS[3], zorder=4
    )
    named_points = points[funnel.outlier_indices[: len(funnel.outlier_names)]]
    if funnel.group_limits is not None and (rows := _select_individual_limit_rows(funnel)).size:
        limits = np.concatenate([limit[rows] for limit in funnel.group_limits])
        ends = np.column_stack([np.tile(funnel.trials[rows], 2), axis.clip(limits)])
        low, high = np.split(ends[:, 1], 2)
        axes.vlines(funnel.trials[rows], low, high, color="0.2", lw=0.6, label="own 99.8% limits")
        axes.plot(*ends[limits == ends[:, 1]].T, "_", color="0.2", ms=6, mew=0.8)
    _annotate_outliers(axes, named_points, funnel.outlier_names)


def _select_individual_limit_rows(funnel: Funnel) -> Ints:
    """Select the named outliers, and the groups whose verdict differs from that of the bands."""
    low, high = (np.interp(funnel.trials, funnel.sizes, limit) for limit in funnel.outer)
    differs = (funnel.rate < low) | (funnel.rate > high)
    differs[funnel.outlier_indices] ^= True
    named_rows = funnel.outlier_indices[: len(funnel.outlier_names)]
    return np.union1d(named_rows, np.flatnonzero(differs)[:_MAX_VECTOR_POINTS])


def _describe_outliers(funnel: Funnel) -> str:
    group_count, outlier_count = np.count_nonzero(funnel.trials), funnel.outlier_indices.size
    qualifier = "the" if funnel.group_limits is None else "their own"
    text = f"{outlier_count:,} of {group_count:,} outside {qualifier} 99.8% limits"
    if outlier_count and (expected_count := round(2 * OUTER_TAIL_PROBABILITY * group_count)):
        text += f"; chance would put up to about {expected_count:,} there"
    if outlier_count > len(funnel.outlier_names):
        text += f"\nThe farthest {len(funnel.outlier_names)} are named"
    return text


def _to_axes_coordinates(axes: Axes, points: Floats) -> Floats:
    """Convert data coordinates to fractions of the width and the height of `axes`."""
    return (axes.transScale + axes.transLimits).transform(points)


def _draw_points(axes: Axes, points: Floats, name: str, **style: Any) -> None:
    if not points.size:
        return
    is_dense = len(points) > _MAX_VECTOR_POINTS
    if is_dense:
        points = points[
            find_unique_rows(*np.rint(_GRID_CELL_COUNT * _to_axes_coordinates(axes, points)).T)[0]
        ]
    size = 2 if is_dense else 4
    axes.plot(
        *points.T, ls="", ms=size, mew=0, label=name, rasterized=is_dense, clip_on=False, **style
    )


def _annotate_outliers(axes: Axes, points: Floats, names: list[str]) -> None:
    """List numbered `names` at the right of `axes`, each with a line to its point.

    The assignment minimizes the total length of the lines, so no two of them cross.
    """
    if not names:
        return
    axes.plot(*points.T, "D", color=COLOURS[3], mec="black", mew=0.7, zorder=6, clip_on=False)
    axes_height = axes.bbox.height / axes.figure.dpi
    line_count = max(len(names), min(DEFAULT_TOP, int(axes_height / _NAME_LINE_HEIGHT)))
    text_positions = np.column_stack(
        [np.full(line_count, 1.03), (np.arange(line_count) + 0.5) / line_count]
    )
    distances = np.linalg.norm(_to_axes_coordinates(axes, points)[:, None] - text_positions, axis=2)
    for rank, line_index in zip(*linear_sum_assignment(distances), strict=True):
        axes.annotate(
            f"{rank + 1}) {format_label(names[rank])}",
            tuple(points[rank]),
            tuple(text_positions[line_index]),
            textcoords="axes fraction",
            va="center",
            fontsize=min(_NAME_FONT_SIZE, 72 * axes_height / line_count),
            annotation_clip=False,
            zorder=5,
            arrowprops={"arrowstyle": "-", "lw": 0.4, "color": "0.3", "relpos": (0, 0.5)},
        )
