"""The rate axis and the panel layout that interval plots and funnel plots share."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import numpy as np
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from smallsample.errors import InputError
from smallsample.utils.arrays import Floats
lazy from smallsample.io.text import escape_control_characters

DEFAULT_TOP, MAX_TOP = 20, 100
# The axis is nonlinear if the typical rate is within `_RARE_RATE` of 0 or 1, and the rates'
# distances from that end differ by more than the factor `_MIN_NONLINEAR_RATIO`.
_RARE_RATE = 0.05
_MIN_NONLINEAR_RATIO = 10
_MAX_TICKS = 7


def validate_top(top: int | None, name: str) -> None:
    """Raise InputError unless `top`, the value of the parameter `name`, is None or in range."""
    if top is not None and not (isinstance(top, Integral) and 1 <= top <= MAX_TOP):
        raise InputError(f"{name} is {top}, but must be an integer from 1 to {MAX_TOP}")


def format_row_label(label: object) -> str:
    """Format an index label, joining the levels of a MultiIndex."""
    return ": ".join(map(str, label)) if isinstance(label, tuple) else str(label)


@dataclass(frozen=True)
class RateAxis:
    """The scale and the limits of an axis of rates, in percent, or of ratios."""

    scale: Literal["linear", "log", "logit"]
    low: float
    high: float
    has_ratios: bool = False

    @classmethod
    def from_ratios(cls, ratios: Floats) -> RateAxis:
        """Choose a linear axis that includes 1 and the finite `ratios`."""
        ratios = np.append(ratios[np.isfinite(ratios)], 1)
        margin = 0.04 * (np.ptp(ratios) or 1)
        return cls("linear", ratios.min() - margin, ratios.max() + margin, has_ratios=True)

    @classmethod
    def from_rates(cls, rates: Floats, typical_rate: float) -> RateAxis:
        """Choose an axis for `rates`: log or logit if they are extreme and spread out, else linear.

        A log or logit axis cannot show 0 or 1, so it has a margin at which those are drawn.
        """
        rates = rates[np.isfinite(rates)]
        is_near_zero = typical_rate < 0.5
        distances = (rates if is_near_zero else 1 - rates)[(rates > 0) & (rates < 1)]
        if (
            min(typical_rate, 1 - typical_rate) < _RARE_RATE
            and distances.size
            and distances.max() > _MIN_NONLINEAR_RATIO * distances.min()
        ):
            min_distance, max_distance = distances.min() / 2, distances.max()
            if is_near_zero:
                return cls("log", min_distance, min(1.5 * max_distance, 1))
            return cls(
                "logit",
                (1 - max_distance) / (1 + max_distance / 2),
                min(1 - min_distance, 1 - 1e-15),
            )
        margin = 0.04 * (np.ptp(rates) or 0.1)
        return cls("linear", rates.min() - margin, rates.max() + margin)

    def clip(self, rates: Floats) -> Floats:
        """Clip `rates` to the limits of the axis."""
        return np.clip(rates, self.low, self.high)

    def apply(self, axes: Axes, axis_name: Literal["x", "y"], name: str) -> None:
        """Set the scale, limits, ticks and label of the x or y axis of `axes`."""
        is_nonlinear = self.scale != "linear"
        title = f"{name} ({self.scale} scale)" if is_nonlinear else name
        axes.set(**{f"{axis_name}scale": self.scale})
        axes.set(**{f"{axis_name}lim": (self.low, self.high), f"{axis_name}label": title})
        axis = axes.xaxis if axis_name == "x" else axes.yaxis
        if self.scale == "log":
            ticks = compute_log_ticks(self.low, self.high)
        elif self.scale == "logit":
            ticks = 1 - compute_log_ticks(1 - self.high, 1 - self.low)
            ticks = ticks[ticks > 0]
        else:
            if not self.has_ratios:
                axis.set_major_formatter(_format_percent_tick)
            return
        axis.set_ticks(ticks, [_format_percent_tick(tick) for tick in ticks])
        axis.set_ticks([], minor=True)


def _format_percent_tick(rate: float, _position: float | None = None) -> str:
    return np.format_float_positional(100 * rate + 0.0, 12, trim="-") + "%"


def compute_log_ticks(low: float, high: float) -> Floats:
    """Return a few round tick positions between `low` and `high` for a logarithmic axis."""
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
    for digits in (range(1, 10), (1, 2, 5), (1, 3), (1,)):
        ticks = np.outer(powers, digits).ravel()
        ticks = ticks[(ticks >= low) & (ticks <= high)]
        if ticks.size <= _MAX_TICKS:
            break
    return ticks[:: 1 + ticks.size // (_MAX_TICKS + 1)]


def create_panel_grid(
    panel_count: int, panel_size: tuple[float, float], title: str
) -> tuple[Figure, list[Axes]]:
    """Create a figure with up to two columns of axes, each of `panel_size` inches."""
    column_count = min(panel_count, 2)
    row_count = -(-panel_count // column_count)
    figure = Figure(
        figsize=(panel_size[0] * column_count, panel_size[1] * row_count), layout="constrained"
    )
    if title:
        figure.suptitle("\n".join(map(escape_control_characters, title.split("\n"))), wrap=True)
    return figure, [
        figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)
    ]


def add_shared_legend(figure: Figure) -> None:
    """Add one legend below the panels, with each distinct label once."""
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=3)
