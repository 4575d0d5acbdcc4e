"""`plot_estimates`, which takes and returns axes."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot, rcParams
from matplotlib.figure import Figure

import smallsample as ss


def find_line(axes, name):
    return next(line for line in axes.lines if line.get_label() == name)


def test_estimates_are_drawn_on_the_given_axes_with_names_as_text():
    successes = pd.Series({r"$\oops$": 9, "b": 1, "c": 4})
    table = ss.estimate(successes, 10, prior=0.3, m=10).sort_values("estimate", ascending=False)
    figure = Figure()
    axes, other = figure.subplots(2)
    assert ss.plot_estimates(table, ax=axes) is axes
    figure.savefig(io.BytesIO())
    assert [label.get_text() for label in axes.get_yticklabels()] == [r"$\oops$", "c", "b"]
    assert find_line(axes, "estimate").get_xdata() == pytest.approx([0.6, 0.35, 0.2])
    assert find_line(axes, "prior mean").get_xdata()[0] == pytest.approx(0.3)
    assert not other.lines and not figure.legends and rcParams["text.parse_math"]


def test_creates_axes_for_many_groups_and_for_classes():
    axes = ss.plot_estimates(ss.estimate(np.arange(4000) % 10, 10, "laplace"))
    assert axes.texts[0].get_text() == "3,960 more in between"
    axes = ss.plot_estimates(ss.estimate_classes({"a": {"x": 1, "y": 2}}, "laplace"))
    assert [label.get_text() for label in axes.get_yticklabels()] == ["a: x", "a: y"]
    pyplot.close("all")


def test_aligns_prior_by_label_and_rejects_other_tables():
    table = ss.estimate({"a": 1, "b": 2}, 5, m=2)
    axes = ss.plot_estimates(table, prior={"b": 0.2, "a": 0.7}, ax=Figure().add_subplot())
    assert find_line(axes, "prior mean").get_xdata().tolist() == [0.7, 0.2]
    with pytest.raises(ss.InputError, match="must be rows from estimate"):
        ss.plot_estimates(table[["estimate"]])
