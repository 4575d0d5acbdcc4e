"""Chart specifications. They load without Matplotlib or pandas, and pass between jobs as JSON."""

from __future__ import annotations  # dataclasses would resolve the lazy imports

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, get_args

from numpy.typing import ArrayLike

from smallsample.utils.arrays import Bools, Floats
lazy from smallsample.rates.funnel import Funnel

MAX_SERIES = 8  # the number of distinct line colours
Z95 = 1.959964  # the half-width of a 95% error bar, in standard errors
CRITICAL_DIFFERENCE_TESTS = ("nemenyi", "bonferroni-dunn")
_TEST_NAMES = {
    "nemenyi": "Nemenyi's test",
    "bonferroni-dunn": "the Bonferroni-Dunn test",
    "friedman": "Friedman's post-hoc test",
    "aligned": "the aligned-ranks post-hoc test",
    "quade": "Quade's post-hoc test",
    "wilcoxon": "Wilcoxon's test",
    "conover": "Conover's test",
    "corrected-t": "the corrected resampled t-test",
}

type RankingData = Mapping[str, Any]  # the result of `Ranking.to_dict`, as in ranking.json


@dataclass(frozen=True)
class Series:
    """One legend entry of a line chart: a line, points, both, or a shaded area.

    Attributes
    ----------
    label : str
        The legend text.
    x : array-like
        The x coordinates.
    line, points : array-like or None
        The y coordinates of the line and of the markers.
    error_bars : array-like or None
        The half-width of each point's error bar.
    style : int or None
        The index of the colour, dash and marker, to keep them equal across charts.
    line_x : array-like or None
        The x coordinates of the line, if they differ from `x`.
    area : pair of array-like, or None
        The lower and upper edges of a shaded region.
    """

    label: str
    x: ArrayLike
    line: ArrayLike | None = None
    points: ArrayLike | None = None
    error_bars: ArrayLike | None = None
    style: int | None = None
    line_x: ArrayLike | None = None
    area: Sequence[ArrayLike] | None = None

    @classmethod
    def with_markers(
        cls,
        label: str,
        x: ArrayLike,
        y: ArrayLike,
        error_bars: ArrayLike | None = None,
        style: int | None = None,
    ) -> Series:
        """Create a line with a marker at each of its points."""
        return cls(label, x, y, y, error_bars, style)


@dataclass(frozen=True)
class Band:
    """A named, shaded interval of the x axis."""

    name: str
    low: float
    high: float


@dataclass(frozen=True)
class Panel:
    """One set of axes. `reference_line` is the y coordinate of a horizontal line."""

    series: Sequence[Series]
    title: str | None = None
    reference_line: float | None = None
    bands: Sequence[Band] = ()
    x_names: Sequence[str] = field(default_factory=list)  # overrides the chart's x axis


@dataclass(frozen=True)
class LineChart:
    """Lines and points in one or more panels. With `x_names`, x indexes those categories.

    `labels` maps the names of series, panels and axes to display text, which may contain mathtext.
    """

    x_label: str
    y_label: str
    panels: Sequence[Panel]
    x_log: bool = False
    y_log: bool = False
    x_names: Sequence[str] = ()
    share_y: bool = True
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class CriticalDifference:
    """A critical-difference diagram of `ranking`. `test` is the description of the test."""

    ranking: RankingData
    test: str
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PairMatrix:
    """A matrix of the pairwise tests in `ranking`. `test` is the description of the test."""

    ranking: RankingData
    test: str
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class AxisNames:
    """The names of the rate or ratio, of the groups' sizes, and of the groups."""

    value: str = "rate"
    size: str = "trials"
    group: str = ""


@dataclass(frozen=True)
class IntervalPanel:
    """The raw rate, estimate, interval and prior mean of each plotted group.

    `omitted_count` groups are omitted between the first and the second half of the rows. With
    `has_ratios`, the values are ratios of observed to expected counts.
    """

    names: Sequence[str]
    rate: Floats
    estimate: Floats
    lower: Floats
    upper: Floats
    prior: Floats | None
    omitted_count: int
    has_ratios: bool = False


@dataclass(frozen=True)
class IntervalChart:
    """Interval panels by title. `level` is the level of the intervals."""

    panels: Mapping[str, IntervalPanel]
    level: float | None
    title: str = ""
    axis_names: AxisNames = AxisNames()


@dataclass(frozen=True)
class FunnelChart:
    """Funnel plots by panel title."""

    panels: Mapping[str, Funnel]
    title: str = ""
    axis_names: AxisNames = AxisNames()


@dataclass(frozen=True)
class DifferencePanel:
    """The rows of one class. `difference` and `lift` stack the estimates, lower and upper limits.

    `is_overall` marks rows that combine several parents. `omitted_count` groups are not shown.
    """

    names: Sequence[str]
    difference: Floats
    lift: Floats
    is_overall: Bools
    omitted_count: int


@dataclass(frozen=True)
class DifferenceChart:
    """Difference panels by class name. `interval_name` describes the intervals in the legend."""

    panels: Mapping[str, DifferencePanel]
    title: str
    rate_name: str
    group_name: str
    interval_name: str


Chart = LineChart | CriticalDifference | PairMatrix | IntervalChart | FunnelChart | DifferenceChart
_CHART_TYPES: dict[str, type[Chart]] = {
    chart_type.__name__: chart_type for chart_type in get_args(Chart)
}


def describe_test(ranking: RankingData) -> str:
    """Return the name of the pairwise test, with its correction and significance level."""
    name, adjust = _TEST_NAMES[ranking["test"]], ranking["adjust"]
    if ranking["test"] not in CRITICAL_DIFFERENCE_TESTS:
        name += (
            " with no correction" if adjust == "none" else f" with the {adjust.title()} correction"
        )
    return f"{name}, alpha = {ranking['alpha']:g}"


def build_critical_difference_chart(ranking: RankingData) -> CriticalDifference:
    """Build the diagram of mean ranks."""
    return CriticalDifference(ranking, describe_test(ranking))


def build_pair_matrix_chart(ranking: RankingData) -> PairMatrix:
    """Build the matrix of pairwise tests."""
    return PairMatrix(ranking, describe_test(ranking))


def apply_labels(chart: Chart, labels: Mapping[str, str]) -> Chart:
    """Return `chart` with display `labels` added. The chart's existing labels take precedence."""
    if isinstance(chart, IntervalChart | FunnelChart | DifferenceChart):
        return chart
    return replace(chart, labels={**labels, **chart.labels})


def serialize_chart(chart: Chart) -> dict[str, Any]:
    """Convert `chart` to a dict that `to_json` accepts."""
    return {"type": type(chart).__name__, **asdict(chart)}


def deserialize_chart(data: Mapping[str, Any]) -> Chart:
    """Rebuild a chart from the result of `serialize_chart`."""
    fields = dict(data)
    chart_type = _CHART_TYPES[fields.pop("type")]
    if chart_type is LineChart:
        fields["panels"] = [_deserialize_panel(**panel) for panel in fields["panels"]]
    return chart_type(**fields)


def _deserialize_panel(
    series: list[dict[str, Any]], bands: list[dict[str, Any]], **other_fields: Any
) -> Panel:
    return Panel(
        [Series(**fields) for fields in series],
        bands=[Band(**fields) for fields in bands],
        **other_fields,
    )
