"""Control limits against SciPy's beta-binomial, and the plots of groups."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import smallsample as ss
from smallsample.plotting.funnel import plot_funnel
from smallsample.rates.funnel import FunnelModel
from smallsample.rates.model import RateModel
from smallsample.rates.options import EstimateOptions
from smallsample.rates.prior.predictors import NO_PREDICTORS, Predictors, encode_factor


def build_funnel(successes, trials, predictors=NO_PREDICTORS, **options):
    model = RateModel(
        np.array(successes, float),
        np.array(trials, float),
        EstimateOptions(**options),
        None,
        predictors,
    )
    return FunnelModel(model).build_funnel(20, lambda rows: list(map(str, rows)))


def create_axes():
    return Figure(figsize=(8, 5), layout="constrained").add_subplot()


def find_line(axes, name):
    return next(line for line in axes.lines if line.get_label() == name)


@pytest.mark.parametrize(
    ("mean", "m"), [(0.3, 50), (0.002, 100), (0.99, 3000), (0.5, 1e6), (0.1, 3)]
)
def test_outliers_match_exact_tails_and_are_sorted_by_tail_probability(mean, m):
    successes, trials = np.array(
        [
            (successes, trials)
            for trials in (0, 1, 2, 5, 12, 40, 300)
            for successes in range(trials + 1)
        ]
    ).T
    distribution = stats.betabinom(trials, mean * m, (1 - mean) * m)
    tail = np.minimum(distribution.cdf(successes), distribution.sf(successes - 1))
    outliers = build_funnel(successes, trials, prior=mean, m=m).outlier_indices
    assert (
        set(np.flatnonzero(tail < 0.00095)) <= set(outliers) <= set(np.flatnonzero(tail < 0.00105))
    )
    sorted_tails = tail[outliers].clip(1e-6)
    assert (sorted_tails[1:] > 0.8 * sorted_tails[:-1]).all()


def test_control_limits_match_beta_binomial_quantiles():
    result = build_funnel([300, 900], [1000, 3000], prior=0.3, m=40)
    trials = np.rint(result.sizes)
    for limits, tail in ((result.inner, 0.025), (result.outer, 0.001)):
        for curve, level in zip(limits, (tail, 1 - tail), strict=True):
            assert curve * trials == pytest.approx(
                stats.betabinom.ppf(level, trials, 12, 28), abs=1.5
            )


def test_overdispersion_is_not_flagged_as_outliers():
    rng = np.random.default_rng(1)
    trials = rng.integers(200, 5000, 3000)
    assert (
        build_funnel(
            rng.binomial(trials, rng.beta(6, 14, trials.size)), trials
        ).outlier_indices.size
        <= 14
    )


@pytest.mark.parametrize("group_count", [10, 14, 25, 200])
def test_outlier_does_not_widen_control_limits(group_count):
    rng = np.random.default_rng(group_count)
    trials = rng.integers(100, 400, group_count)
    successes = rng.binomial(trials, rng.beta(20, 80, group_count))
    successes[3] = 0.95 * trials[3]
    assert build_funnel(successes, trials).outlier_names[:1] == ["3"]


def test_control_limits_depend_on_parent():
    rng = np.random.default_rng(2)
    parent, trials = np.arange(400) % 10, np.full(400, 1000)
    successes = rng.binomial(trials, 0.1 + 0.05 * parent)
    successes[0] = 330
    assert 0 not in build_funnel(successes, trials).outlier_indices
    result = build_funnel(successes, trials, Predictors((encode_factor(pd.Series(parent)),)))
    assert result.outlier_names[0] == "0"
    assert result.group_limits.low[0] < 0.1 < result.group_limits.high[0] < 0.2


def test_outlier_labels_are_escaped_and_do_not_overlap():
    successes = pd.Series(np.arange(900, 960), [rf"$\oops_{item}$" for item in range(60)])
    axes = plot_funnel(successes, 1000, prior=0.2, m=100, ax=create_axes())
    axes.figure.savefig(io.BytesIO())
    assert [item.get_text() for item in axes.texts[:2]] == [r"1) $\oops_59$", r"2) $\oops_58$"]
    heights = sorted(item.xyann[1] * axes.bbox.height * 72 / axes.figure.dpi for item in axes.texts)
    assert len(heights) == 20 and np.diff(heights).min() >= axes.texts[0].get_fontsize()
    assert axes.get_title().startswith("60 of 60 outside")


def test_svg_size_is_bounded_for_many_groups():
    rng = np.random.default_rng(3)
    trials = rng.integers(1, 300, 100_000)
    axes = plot_funnel(rng.binomial(trials, 0.3), trials, prior=0.3, m=1000, ax=create_axes())
    axes.figure.savefig(file := io.BytesIO(), format="svg")
    assert file.tell() < 400_000


def test_plot_estimates_labels_extremes_and_counts_omitted_rows():
    table = ss.estimate(pd.Series([5, 1, 9, 3, 7, 4, 8], list("abcdefg")), 10, "laplace")
    axes = ss.plot_estimates(table, top=2, ax=create_axes())
    assert [item.get_text() for item in axes.get_yticklabels()] == list("cgdb")
    assert find_line(axes, "raw rate").get_xdata() == pytest.approx([0.9, 0.8, 0.3, 0.1])
    assert axes.texts[0].get_text() == "3 more in between"


@pytest.mark.parametrize(
    ("successes", "scale", "boundary"), [([0, 3, 90], "log", 0), ([1e5, 99997, 99910], "logit", 1)]
)
def test_rates_near_boundary_use_nonlinear_axis_that_includes_boundary(successes, scale, boundary):
    axes = ss.plot_estimates(ss.estimate(successes, 100_000, "laplace"), ax=create_axes())
    assert axes.get_xscale() == scale
    assert find_line(axes, f"raw rate of {boundary}").get_xdata()[0] == axes.get_xlim()[boundary]


def test_plot_funnel_rejects_invalid_arguments():
    with pytest.raises(ss.InputError, match="needs a group with trials"):
        plot_funnel([0, 0], [0, 0])
    with pytest.raises(ss.InputError, match="top is 0"):
        plot_funnel([1, 2], [3, 4], top=0)
