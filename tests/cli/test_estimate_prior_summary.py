"""The description of the prior in the summary of `estimate`."""

import re

import numpy as np
import pytest
from scipy import special, stats


@pytest.fixture
def summarize_prior(cli, write):
    def summarize(rates, n, *options):
        s = np.random.default_rng(1).binomial(n, rates)
        rows = "".join(f"g{row},{s[row]},{n[row]}\n" for row in range(len(n)))
        result = cli("estimate", write(f"name,s,n\n{rows}"), *options)
        return next(line for line in result.stdout.splitlines() if line.startswith("Learnt prior"))

    return summarize


def test_outliers_are_named(summarize_prior):
    line = summarize_prior([0.6, 0.7, 0.5] + [0.03] * 120, np.full(123, 150))
    assert line.endswith(". 3 groups stand apart: g0, g1, g2.")


def test_clusters_are_described(summarize_prior):
    line = summarize_prior([0.1] * 150 + [0.5] * 50, np.full(200, 300))
    assert re.search(r"two kinds of group: 75% near 0\.(09|10)\d+, 25% near 0\.(49|50)\d+\.$", line)


@pytest.mark.parametrize(("slope", "direction"), [(0.3, "higher"), (-0.3, "lower")])
def test_size_trend_is_reported_and_can_be_disabled(summarize_prior, slope, direction):
    n = np.arange(1, 70) ** 2
    rates = special.expit(slope * np.log(n / 100))
    assert f"Larger groups have {direction} rates." in summarize_prior(rates, n)
    assert "Larger" not in summarize_prior(rates, n, "--no-size-trend")


def test_small_table_has_size_trend_only_on_request(summarize_prior):
    n = np.arange(1, 30) ** 2
    rates = special.expit(0.3 * np.log(n / 100))
    assert "Larger" not in summarize_prior(rates, n)
    assert "Larger groups have higher rates." in summarize_prior(rates, n, "--size-trend")


@pytest.mark.parametrize("seed", range(5))
def test_single_beta_has_no_findings(summarize_prior, seed):
    rng = np.random.default_rng(seed)
    line = summarize_prior(rng.beta(6, 24, 300), rng.geometric(0.01, 300))
    pattern = r"Learnt prior: mean (\S+), with 80% of the true rates between (\S+) and (\S+)\."
    expected = [0.2, *stats.beta(6, 24).interval(0.8)]
    assert list(map(float, re.fullmatch(pattern, line).groups())) == pytest.approx(
        expected, abs=0.02
    )


def test_summary_and_plot_show_same_prior_mean(cli, write, monkeypatch):
    charts = []
    monkeypatch.setattr("smallsample.cli.output.save_chart", lambda chart, _: charts.append(chart))
    path = write("arm,s,n\nold,900,30000\nnew,960,30000\n")
    printed_mean = float(
        re.search(r"mean ([\d.]+),", cli("estimate", path, "--plot", "a.png").stdout)[1]
    )
    assert printed_mean == pytest.approx(0.031, abs=0.001)
    assert charts[0].panels[""].prior == pytest.approx(printed_mean, abs=1e-4)


def test_shift_from_saved_prior_is_reported(summarize_prior):
    n = np.full(40, 500)
    summarize_prior(0.2, n, "--save-prior", "prior.json")
    assert "shifted" not in summarize_prior(0.2, n + 1, "--use-prior", "prior.json")
    line = summarize_prior(1 / 3, n, "--use-prior", "prior.json")
    odds_ratio = float(re.search(r"shifted up: the odds are (\S+) times", line)[1])
    assert odds_ratio == pytest.approx(2, abs=0.15)


def test_discounted_trend_is_explained(cli, write):
    rng = np.random.default_rng(0)
    rows = "".join(f"3,{3 + count}\n" for count in rng.negative_binomial(3, rng.beta(4, 16, 150)))
    summary = cli("estimate", write(f"successes,trials\n{rows}")).stdout
    assert "may have depended on the outcomes, so no size trend is used." in summary


def test_single_trials_give_no_range_of_true_rates(summarize_prior):
    assert re.fullmatch(r"Learnt prior: mean 0\.\d+\.", summarize_prior(0.3, np.ones(50, int)))


@pytest.mark.parametrize(
    ("compute_logit", "expected"),
    [
        (lambda day: day / 15 - 2, r"each 10 days multiplies the odds by 1\.9"),
        (lambda day: ((day - 15) / 8) ** 2 - 2, r"at 2024-03-\d\d are .* those at 2024-03-1\d"),
    ],
)
def test_effect_of_a_date_is_stated_in_days_and_dates(cli, write, compute_logit, expected):
    rows = "".join(
        f"2024-03-{day:02},{round(2000 * special.expit(compute_logit(day)))},2000\n"
        for day in range(1, 31)
    )
    summary = cli("estimate", write(f"day,hits,trials\n{rows}"), "--covariate", "day").stdout
    assert re.search(expected, summary)
