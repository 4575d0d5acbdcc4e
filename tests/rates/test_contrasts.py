"""The columns of `versus`, one-sided bounds, and their accuracy in large tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from smallsample import InputError, estimate, estimate_classes
from smallsample.rates import model


def test_lift_of_rare_events_matches_the_f_distribution():
    successes, trials = np.array([4, 9, 0, 400]), np.array([1, 2, 1, 50]) * 10**8
    table = estimate(successes, trials, "jeffreys", versus=0)[1:]
    ratio = (successes + 0.5) / trials / (4.5 / trials[0])
    expected = ratio * stats.f.ppf([[0.025], [0.975]], 2 * successes + 1, 9)
    np.testing.assert_allclose(
        table[["lift_lower", "lift_upper"]].T + 1, expected[:, 1:], rtol=5e-3
    )
    np.testing.assert_allclose(table["lift"] + 1, ratio[1:], rtol=1e-6)


def test_p_better_follows_best():
    highest, lowest = (estimate([30, 10], 100, versus=0, best=end) for end in ("highest", "lowest"))
    assert lowest["p_better"][1] == pytest.approx(lowest["p_best"][1], abs=2e-3)
    assert lowest["p_better"][1] == pytest.approx(1 - highest["p_better"][1])
    columns = highest.filter(regex="difference|lift").columns
    pd.testing.assert_frame_equal(lowest[columns], highest[columns])


def test_one_sided_bound_without_failures_is_the_exact_one():
    row = estimate(0, 299, interval="clopper-pearson", bound="upper").iloc[0]
    assert (row["lower"], row["upper"]) == (0, pytest.approx(1 - 0.05 ** (1 / 299)))


@pytest.mark.parametrize(
    ("bound", "other", "trivial"),
    [("lower", "upper", [1, 1, np.inf]), ("upper", "lower", [0, -1, -1])],
)
def test_one_sided_bound_is_one_limit_of_the_two_sided_interval(bound, other, trivial):
    one_sided = estimate([12, 30], 90, versus=0, bound=bound).iloc[1]
    two_sided = estimate([12, 30], 90, versus=0, level=0.9).iloc[1]
    assert one_sided.filter(like=bound).tolist() == pytest.approx(
        two_sided.filter(like=bound).tolist()
    )
    assert one_sided.filter(like=other).tolist() == trivial


@pytest.mark.parametrize("options", [{"bound": "both"}, {"bound": "upper", "level": 0.5}])
def test_rejects_invalid_bound(options):
    with pytest.raises(InputError, match="bound"):
        estimate(1, 5, **options)


def test_sequential_interval_uses_only_a_prior_that_is_independent_of_the_counts():
    def compute_limits(**options):
        table = estimate([20, 5, 70], 100, interval="sequential", **options)
        return table.loc[0, ["lower", "upper"]].tolist()

    assert compute_limits() == compute_limits(m=50) == pytest.approx([0.0910, 0.3516], abs=5e-5)
    assert np.ptp(compute_limits(prior=0.2, m=20)) < 0.9 * np.ptp(compute_limits())


def test_sequential_difference_is_not_decided_by_the_posterior():
    row = estimate([100, 135], 1000, "jeffreys", interval="sequential", versus=0).iloc[1]
    assert row["p_better"] > 0.99
    assert row["difference_lower"] < 0
    assert row["lift_lower"] < 0
    classes = estimate_classes(
        [[100, 900], [135, 865]], "jeffreys", interval="sequential", versus=0
    )
    assert classes["difference_lower"].iloc[2] == pytest.approx(row["difference_lower"])


def test_p_better_is_accurate_in_a_large_table_with_small_shapes():
    rng = np.random.default_rng(0)
    prior, trials = rng.uniform(0.05, 0.95, 2500), rng.integers(0, 4, 2500)
    successes = rng.binomial(trials, prior)
    trials[0] = successes[0] = 0
    table = estimate(successes, trials, prior=prior, m=0.7, versus=0)
    a, b = successes + 0.7 * prior, trials - successes + 0.7 * (1 - prior)
    quantiles = stats.beta.ppf((np.arange(4000) + 0.5) / 4000, a[0], b[0])
    rows = np.flatnonzero(b > 0.3)[1:200]  # smaller shapes put mass within rounding of 1
    expected = stats.beta.sf(quantiles[:, None], a[rows], b[rows]).mean(axis=0)
    np.testing.assert_allclose(table["p_better"][rows], expected, atol=0.003)


@pytest.mark.parametrize(
    ("best", "swap_outcomes"), [("highest", False), ("lowest", False), ("lowest", True)]
)
def test_interpolated_comparisons_match_direct_ones(best, swap_outcomes, monkeypatch):
    rng = np.random.default_rng(1)
    trials = np.append(np.rint(10 ** rng.uniform(4.5, 5, 2500)).astype(int), 0)
    successes = rng.binomial(trials, rng.beta(2, 2e5, trials.size))
    successes = trials - successes if swap_outcomes else successes
    monkeypatch.setattr(model, "_MAX_ROWS_WITHOUT_INTERPOLATION", 0)
    interpolated = estimate(successes, trials, versus=0, best=best)
    monkeypatch.setattr(model, "_MAX_ROWS_WITHOUT_INTERPOLATION", 10**9)
    direct = estimate(successes, trials, versus=0, best=best)
    assert not interpolated.equals(direct)
    assert interpolated["p_best"].sum() == pytest.approx(1)
    for name in ("p_better", "p_best", "expected_loss", "difference_lower"):
        tolerance = 0.02 * direct[name].std()
        np.testing.assert_allclose(interpolated[name], direct[name], 0.01, tolerance, err_msg=name)
    lower, upper = np.log1p(direct[["lift_lower", "lift_upper"]].to_numpy().T.clip(-0.999))
    assert np.nanmax(np.abs(np.log1p(interpolated["lift_upper"]) - upper) / (upper - lower)) < 0.05
