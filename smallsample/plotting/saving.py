"""Rendering a chart to image files."""

import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.style
from matplotlib.figure import Figure

from smallsample.errors import format_list
from smallsample.plotting.charts import (
    Chart,
    CriticalDifference,
    FunnelChart,
    IntervalChart,
    LineChart,
    PairMatrix,
)
from smallsample.plotting.customization import FigureStyle
from smallsample.plotting.fonts import find_font_fallback, get_latin_font_params
from smallsample.plotting.lines import draw_line_chart
from smallsample.plotting.ranking import draw_critical_difference, draw_pair_matrix
from smallsample.plotting.style import RC_PARAMS
lazy from smallsample.plotting.differences import draw_difference_chart
lazy from smallsample.plotting.funnel import draw_funnel_chart
lazy from smallsample.plotting.intervals import draw_interval_chart

_MIN_FIGURE_WIDTH = 1.0  # inches
# Without dates, the same chart gives the same bytes.
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"pil_kwargs": {"compress_level": 1}},
    ".pdf": {"metadata": {"CreationDate": None}},
    ".svg": {"metadata": {"Date": None}},
}


def save_chart(
    chart: Chart, paths: Iterable[Path], figure_style: FigureStyle | None = None
) -> None:
    """Render `chart` once, and write it to each of `paths` in the format of its suffix."""
    figure_style = figure_style or FigureStyle()
    mathtext_params = {"text.parse_math": bool(getattr(chart, "labels", None))}
    styles: list[Any] = ["default", RC_PARAMS, figure_style.style or {}, mathtext_params]
    with matplotlib.style.context(styles), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _select_fonts("".join(_iterate_strings(chart)))
        figure = _draw_chart(chart, figure_style.width)
        layout = figure.get_layout_engine()
        if layout:  # compute the layout once instead of once per file
            layout.execute(figure)
            figure.set_layout_engine(None)
        for path in paths:
            figure.savefig(
                path, bbox_inches=None if layout else "tight", **_SAVE_OPTIONS[path.suffix.lower()]
            )


def _iterate_strings(value: object) -> Iterator[str]:
    """Yield the strings in `value`, a chart or a part of one."""
    if isinstance(value, str):
        yield value
    elif is_dataclass(value):
        yield from _iterate_strings(vars(value))
    elif isinstance(value, Collection) and getattr(value, "dtype", None) != "float64":
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iterate_strings(item)


def _select_fonts(text: str) -> None:
    """Set the rcParams for fonts that have the characters of `text`, or print a note."""
    fallback = find_font_fallback(text)
    matplotlib.rcParams["font.family"] = [*matplotlib.rcParams["font.family"], *fallback.families]
    matplotlib.rcParams.update(get_latin_font_params(text))
    if fallback.missing_characters:
        print(
            f"note: no installed font has {format_list(fallback.missing_characters, 5)}, so the "
            "figure shows placeholders; install one that does, such as Noto Sans",
            file=sys.stderr,
        )


def _draw_chart(chart: Chart, width: float | None) -> Figure:
    match chart:
        case LineChart():
            return draw_line_chart(chart, width)
        case IntervalChart():
            figure = draw_interval_chart(chart)
        case FunnelChart():
            figure = draw_funnel_chart(chart)
        case CriticalDifference():
            figure = draw_critical_difference(chart)
        case PairMatrix():
            figure = draw_pair_matrix(chart)
        case _:
            figure = draw_difference_chart(chart)
    if width:
        _resize_to_width(figure, width)
    return figure


def _resize_to_width(figure: Figure, width: float) -> None:
    """Resize `figure` so that it is `width` inches wide, including text outside its bounds."""
    padding = 2 * matplotlib.rcParams["savefig.pad_inches"]
    for _ in range(3):
        excess = figure.get_tightbbox().width + padding - width
        figure.set_figwidth(max(figure.get_figwidth() - excess, _MIN_FIGURE_WIDTH))
