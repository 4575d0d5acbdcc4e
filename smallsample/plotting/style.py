"""The style of all figures. Series differ in colour, dash and marker, to be legible in grey."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.ticker import FixedFormatter, FuncFormatter
lazy from matplotlib import pyplot

from smallsample.io.text import escape_control_characters
from smallsample.plotting.fonts import find_font_fallback

# The colour-blind-safe palette of Okabe and Ito, with grey instead of yellow.
COLOURS = ["#000000", "#0072B2", "#E69F00", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#777777"]
_LINE_COLOURS = [*COLOURS[:6], "#882255", COLOURS[7]]  # two blue lines would look alike
_DASHES = [
    (),
    (5, 2),
    (1, 1.2),
    (6, 1.5, 1, 1.5),
    (10, 2),
    (4, 1.2, 1, 1.2, 1, 1.2),
    (2.5, 2.5),
    (8, 1.5, 3, 1.5),
]
_MARKERS = "os^DvPX*"
_MAX_LABEL_LENGTH = 56
_MATH_SYMBOL = re.compile(r"(?<![\w.-])(p_d|d_s)(?![\w.-])|\bp_d(?=²)")

RC_PARAMS: dict[str, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "savefig.dpi": 300,
    "svg.hashsalt": "smallsample",
    "text.parse_math": False,  # a $ in a name is literal
}


def get_series_style(index: int) -> dict[str, Any]:
    """Return the line properties of series `index`. A custom style's colour cycle has priority."""
    cycle = matplotlib.rcParams["axes.prop_cycle"]
    has_custom_cycle = cycle != matplotlib.rcParamsDefault["axes.prop_cycle"]
    colours = cycle.by_key().get("color", _LINE_COLOURS) if has_custom_cycle else _LINE_COLOURS
    return {
        "color": colours[index % len(colours)],
        "linestyle": (0, _DASHES[(index + 3 * (index // len(_DASHES))) % len(_DASHES)]),
        "marker": _MARKERS[(index + index // len(_MARKERS)) % len(_MARKERS)],
    }


def format_label(text: object, labels: Mapping[str, str] | None = None) -> str:
    """Return the display text for the name `text`: its entry in `labels`, or the name itself.

    A name that is too long loses its middle. A chart with `labels` is rendered with mathtext
    enabled, so a $ in a name is then escaped, and the symbols p_d and d_s are set as mathtext.
    """
    if labels:
        escaped = format_label(text).replace("$", r"\$")
        return labels.get(str(text)) or _MATH_SYMBOL.sub(r"$\g<0>$", escaped)
    printable = escape_control_characters(text)
    half_length = _MAX_LABEL_LENGTH // 2
    return (
        printable
        if len(printable) <= _MAX_LABEL_LENGTH
        else f"{printable[: half_length - 1]}\u2026{printable[-half_length:]}"
    )


@contextmanager
def use_styled_axes(ax: Axes | None, size: tuple[float, float]) -> Iterator[Axes]:
    """Yield `ax`, or the axes of a new pyplot figure of `size` inches, with `RC_PARAMS` applied.

    Text that is created in the block is not parsed as mathtext.
    """
    if ax is None:
        pyplot.get_backend()  # load it now, or leaving rc_context would undo its rcParams
    with matplotlib.rc_context(RC_PARAMS):  # type: ignore[arg-type]
        if ax is None:
            ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
        yield ax
    # Existing axes created their title and tick labels before `RC_PARAMS` applied.
    texts = [ax.title, ax.xaxis.label, ax.yaxis.label]
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(axis.get_major_formatter(), FixedFormatter | FuncFormatter):
            texts += axis.get_majorticklabels()
    for text in texts:
        text.set_parse_math(False)
    _add_fallback_fonts(ax)


def _add_fallback_fonts(ax: Axes) -> None:
    """Give the texts of `ax` the installed fonts that they need, such as one for Chinese."""
    texts = ax.findobj(Text)
    if families := find_font_fallback("".join(text.get_text() for text in texts)).families:
        for text in texts:
            text.set_fontfamily([*text.get_fontfamily(), *families])
