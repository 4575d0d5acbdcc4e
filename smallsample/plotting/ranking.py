"""Plots of a ranking: the critical-difference diagram and the matrix of pairwise tests."""

from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from smallsample.plotting.charts import (
    CRITICAL_DIFFERENCE_TESTS,
    CriticalDifference,
    PairMatrix,
    RankingData,
    build_critical_difference_chart,
    build_pair_matrix_chart,
)
from smallsample.plotting.style import format_label, use_styled_axes
lazy from smallsample.ranking.api import Ranking

_ROW_HEIGHT = 0.2  # inches; the diagram's vertical unit is one row
_MAX_LINKS = 12
_BAR_OVERHANG = 0.02  # a fraction of the axis; keeps a bar between close ranks visible
_MAX_ANNOTATED_METHODS = 10  # with more, the cells of the matrix are too small for text
_VERDICT_COLOURS = {
    "row is better": "#005a8c",
    "row is worse": "#f6c58f",
    "not separated": "#e6e6e6",
}


def draw_critical_difference(chart: CriticalDifference) -> Figure:
    """Render the diagram in a new figure."""
    figure = Figure(figsize=_compute_diagram_size(chart))
    _draw_diagram(figure.add_axes((0, 0, 1, 1)), chart)
    return figure


def draw_pair_matrix(chart: PairMatrix) -> Figure:
    """Render the matrix in a new figure."""
    figure = Figure(figsize=_compute_matrix_size(chart))
    _draw_matrix(figure.add_axes((0, 0, 1, 1)), chart)
    return figure


def _compute_diagram_size(chart: CriticalDifference) -> tuple[float, float]:
    """Return the width and height of the diagram's axes, in inches."""
    return max(3.6, min(len(chart.ranking["mean_ranks"]) * 0.14, 9)), _ROW_HEIGHT * (
        _compute_diagram_extent(chart)[1] + 3
    )


def _compute_matrix_size(chart: PairMatrix) -> tuple[float, float]:
    """Return the width and height of the matrix's axes, in inches."""
    method_count = len(chart.ranking["mean_ranks"])
    side = method_count * (
        0.72 if method_count <= _MAX_ANNOTATED_METHODS else min(0.17, 12 / method_count)
    )
    return side, side * (0.6 if method_count <= _MAX_ANNOTATED_METHODS else 1)


def _compute_diagram_extent(chart: CriticalDifference) -> tuple[float, float]:
    """Return the y coordinates of the first method name and of the bottom of the diagram."""
    ranking = chart.ranking
    first_name_y = 1 + 0.45 * (len(ranking["groups"]) + len(ranking["links"][:_MAX_LINKS]))
    return first_name_y, first_name_y + (len(ranking["mean_ranks"]) + 1) // 2 - 0.3


def _draw_diagram(axes: Axes, chart: CriticalDifference) -> None:
    """Draw the mean ranks on an axis, and join the methods that are not separated."""
    method_count = len(chart.ranking["mean_ranks"])
    first_name_y, bottom = _compute_diagram_extent(chart)
    margin = 0.05 * (method_count - 1)
    axes.set(xlim=(1 - margin, method_count + margin), ylim=(bottom, -3))
    axes.set_axis_off()
    _draw_rank_axis(axes, chart.ranking)
    _draw_method_names(axes, chart, first_name_y, margin)
    _draw_groups(axes, chart.ranking)
    note = _format_diagram_note(chart)
    axes.text(
        (1 + method_count) / 2, bottom + 0.3, note, ha="center", va="top", size=7.5, alpha=0.75
    )


def _draw_rank_axis(axes: Axes, ranking: RankingData) -> None:
    """Draw the axis with its ticks, and the critical difference if the test has one."""
    method_count, text_colour = len(ranking["mean_ranks"]), rcParams["text.color"]
    ticks = [
        1,
        *range(
            step := 1 if method_count <= 16 else 5 if method_count <= 80 else 20,
            method_count + 1,
            step,
        ),
    ]
    axes.plot([1, method_count], [0, 0], color=text_colour, lw=1)
    axes.vlines(ticks, -0.25, 0, color=text_colour, lw=1)
    for tick in set(ticks):
        axes.text(tick, -0.4, str(tick), ha="center", va="bottom")
    if ranking["test"] in CRITICAL_DIFFERENCE_TESTS:
        critical_difference = ranking["critical_difference"]
        fits = critical_difference <= method_count - 1
        if fits:
            axes.plot(
                [1, 1 + critical_difference], [-1.7, -1.7], color=text_colour, lw=1, marker="|"
            )
        axes.text(
            1,
            -2,
            f"CD = {critical_difference:.4f}{'' if fits else ', more than the whole axis'}",
            va="bottom",
        )


def _draw_method_names(
    axes: Axes, chart: CriticalDifference, first_name_y: float, margin: float
) -> None:
    """Name the better half of the methods on the left, and the others on the right."""
    ranking = chart.ranking
    method_count = len(ranking["mean_ranks"])
    for index, (name, rank) in enumerate(ranking["mean_ranks"].items()):
        on_left = index < (method_count + 1) // 2
        y, edge = (
            first_name_y + (index if on_left else method_count - 1 - index),
            1 - margin if on_left else method_count + margin,
        )
        axes.plot([rank, rank, edge], [0, y, y], color="#666666", lw=0.7)
        label = format_label(name, chart.labels)
        text = f"{label}  ({rank:.2f}) " if on_left else f" ({rank:.2f})  {label}"
        weight = "bold" if name == ranking["control"] else "normal"
        axes.text(edge, y, text, ha="right" if on_left else "left", va="center", weight=weight)


def _draw_groups(axes: Axes, ranking: RankingData) -> None:
    """Join each group with a bar, and each pair that no bar can represent with a dotted link."""
    ranks, text_colour = ranking["mean_ranks"], rcParams["text.color"]
    method_count = len(ranks)
    joins = [(group, False) for group in ranking["groups"]]
    joins += [(pair, True) for pair in ranking["links"][:_MAX_LINKS]]
    for index, (members, is_link) in enumerate(joins):
        x = [ranks[name] for name in members]
        height, overhang = 0.6 + 0.45 * index, _BAR_OVERHANG * (method_count - 1)
        if not is_link:
            axes.hlines(height, x[0] - overhang, x[-1] + overhang, color=text_colour, lw=2.4)
        style: dict[str, Any] = {"lw": 1, "ls": ":"} if is_link else {"lw": 2.4}
        axes.plot(x, [height] * len(x), color=text_colour, marker="o", markersize=3.6, **style)


def _format_diagram_note(chart: CriticalDifference) -> str:
    ranking, links = chart.ranking, chart.ranking["links"]
    note = f"Mean rank; 1 is best. Joined methods are not separated\n({chart.test})."
    if ranking["control"] is not None:
        note += " Only pairs with the control (bold) were tested."
    if ranking.get("exact"):
        note += "\nThe bars follow exact p-values."
    if links:
        note += "\nA dotted link joins its two ends alone."
    if len(links) > _MAX_LINKS:
        note += f" {len(links) - _MAX_LINKS} more such pairs are in the matrix of pairs."
    return note


def _draw_matrix(axes: Axes, chart: PairMatrix) -> None:
    """Colour each pair by its verdict. With few methods, add p-values and win counts."""
    ranking = chart.ranking
    ranks = ranking["mean_ranks"]
    position = {name: index for index, name in enumerate(ranks)}
    method_count = len(ranks)
    is_annotated = method_count <= _MAX_ANNOTATED_METHODS
    verdict_codes = np.zeros(
        (method_count, method_count)
    )  # 0 is untested; 1 to 3 index the verdicts
    disputed_cells = []
    for pair in ranking["pairs"]:
        a, b = position[pair["a"]], position[pair["b"]]
        verdicts = (1, 2) if _is_first_better(chart, pair) else (2, 1)
        verdict_codes[a, b], verdict_codes[b, a] = verdicts if pair["significant"] else (3, 3)
        disputed_cells += [(a, b), (b, a)] * pair.get("disagrees", False)
        cells = [(a, b, "wins", "losses"), (b, a, "losses", "wins")] if is_annotated else []
        pvalue = "p > 0.99" if 0.99 < pair["adjusted"] < 1 else f"p = {pair['adjusted']:.2g}"
        for row, column, wins, losses in cells:
            text = f"{pvalue}\n{pair[wins]}/{pair['ties']}/{pair[losses]}"
            colour = "w" if verdict_codes[row, column] == 1 else "k"
            axes.text(column, row, text, ha="center", va="center", size=6.5, color=colour)
    colours = ["#ffffff", *_VERDICT_COLOURS.values()]
    edges = np.arange(method_count + 1) - 0.5
    axes.pcolormesh(
        edges,
        edges,
        verdict_codes,
        cmap=ListedColormap(colours),
        vmin=0,
        vmax=3,
        edgecolors="w",
        lw=0.6,
    )
    dot_positions = np.array(disputed_cells).reshape(-1, 2) + (
        np.array([0.41, 0.33]) if is_annotated else 0
    )
    dots = axes.scatter(
        dot_positions[:, 0], dot_positions[:, 1], s=12, c="#E69F00", edgecolors="k", linewidths=0.5
    )
    axes.set(xlim=edges[[0, -1]], ylim=edges[[-1, 0]], frame_on=False)
    _label_matrix_axes(axes, chart, is_annotated)
    _add_matrix_legend(axes, chart, dots, is_annotated)


def _label_matrix_axes(axes: Axes, chart: PairMatrix, is_annotated: bool) -> None:
    names = [format_label(name, chart.labels) for name in chart.ranking["mean_ranks"]]
    method_count = len(names)
    size = 8 if method_count <= 70 else 560 / method_count
    axes.set_xticks(
        range(method_count),
        names,
        rotation=45 if is_annotated else 90,
        ha="left" if is_annotated else "center",
        size=size,
    )
    axes.set_yticks(range(method_count), names, size=size)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)


def _add_matrix_legend(axes: Axes, chart: PairMatrix, dots: Artist, is_annotated: bool) -> None:
    handles = [*(Patch(color=colour) for colour in _VERDICT_COLOURS.values()), dots]
    legend_labels = [*_VERDICT_COLOURS, "mean ranks and Wilcoxon-Holm disagree"]
    title = chart.test + ("\nwins/ties/losses are the row's" if is_annotated else "")
    legend = axes.legend(
        handles,
        legend_labels,
        title=title,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=2,
        fontsize=7.5,
        title_fontsize=7.5,
    )
    legend.get_title().set_multialignment("center")


def _is_first_better(chart: PairMatrix, pair: dict[str, Any]) -> bool:
    """Return whether method `a` of `pair` leads on the statistic that the test uses."""
    ranks = chart.ranking["mean_ranks"]
    return bool(pair.get("a_leads", ranks[pair["a"]] < ranks[pair["b"]]))


def plot_critical_difference(ranking: Ranking, ax: Axes | None = None) -> Axes:
    """Plot the methods by mean rank, joining those that the test does not separate.

    Parameters
    ----------
    ranking : Ranking
        The result of `rank`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    References
    ----------
    Demšar, J. (2006). Statistical comparisons of classifiers over multiple data sets.
    *Journal of Machine Learning Research*, 7, 1-30.

    Examples
    --------
    >>> import smallsample as ss
    >>> from matplotlib.figure import Figure
    >>> ranking = ss.rank({"a": [1, 2, 1], "b": [2, 3, 4]}, higher_is_better=False)
    >>> ax = ss.plot_critical_difference(ranking, ax=Figure().add_subplot())
    """
    chart = build_critical_difference_chart(ranking.to_dict())
    width, height = _compute_diagram_size(chart)
    with use_styled_axes(ax, (width + 3, height + 0.6)) as axes:
        _draw_diagram(axes, chart)
    return axes


def plot_pair_matrix(ranking: Ranking, ax: Axes | None = None) -> Axes:
    """Plot whether each row's method is better than, worse than or not separated from each other.

    With up to 10 methods, a cell also shows the adjusted p-value and the wins, ties and losses.

    Parameters
    ----------
    ranking : Ranking
        The result of `rank`.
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
    >>> ranking = ss.rank({"a": [1, 2, 1], "b": [2, 3, 4]}, higher_is_better=False)
    >>> ax = ss.plot_pair_matrix(ranking, ax=Figure().add_subplot())
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['a', 'b']
    """
    chart = build_pair_matrix_chart(ranking.to_dict())
    width, height = _compute_matrix_size(chart)
    with use_styled_axes(ax, (width + 2.5, height + 2)) as axes:
        _draw_matrix(axes, chart)
    return axes
