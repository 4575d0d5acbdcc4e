"""The forest plot of differences and lifts."""

import numpy as np
import pandas as pd
import pytest

from smallsample import estimate
from smallsample.plotting.differences import (
    DifferenceChart,
    build_difference_panel,
    draw_difference_chart,
)
from smallsample.rates.overall_effect import build_empty_effects


def build_panel(rows: pd.DataFrame, top=None):
    return build_difference_panel(rows, build_empty_effects(), top, lambda x: list(map(str, x)))


def test_many_groups_are_reduced_to_both_ends_without_the_reference():
    panel = build_panel(estimate(np.arange(80), 100, "laplace", versus=79), top=2)
    assert (panel.names, panel.omitted_count) == (["78", "77", "1", "0"], 75)


def test_axes_contain_every_estimate_despite_unbounded_limits():
    rows = estimate([4, 0, 9], 20, "relative_frequency", versus=0, bound="lower")
    chart = DifferenceChart({"": build_panel(rows)}, "title", "rate", "group", "95% bound")
    for axes, name in zip(draw_difference_chart(chart).axes, ("difference", "lift"), strict=True):
        drawn = [x for line in axes.lines if line.get_marker() == "o" for x in line.get_xdata()]
        assert sorted(drawn) == pytest.approx(100 * rows[name][1:].to_numpy())
        assert np.isfinite(axes.get_xlim()).all()
