"""Ratios of observed to expected counts, the case-mix model, and the verdicts of funnels."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import smallsample as ss


def simulate_cases(seed, unit_count=30, max_size=300):
    """Simulate cases whose units treat higher risks if they are worse, with the true risks."""
    rng = np.random.default_rng(seed)
    units = np.repeat(np.arange(unit_count), rng.integers(30, max_size, unit_count))
    effects = rng.normal(0, 0.4, unit_count)[units]
    severity = 2 * effects + rng.normal(size=units.size)
    logits = -2 + 0.7 * severity
    risks = special.expit(logits + effects)
    shift = optimize.brentq(lambda x: (special.expit(logits + x) - risks).sum(), -3, 3)
    cases = {"unit": units, "severity": severity, "died": rng.binomial(1, risks), "risk": risks}
    return pd.DataFrame(cases).assign(average_risk=special.expit(logits + shift), trials=1)


def test_equal_expected_rates_give_the_unadjusted_estimates():
    successes, trials = np.array([3, 9, 20, 0, 14]), np.array([30, 50, 80, 4, 200])
    result = ss.estimate(successes, trials, expected=0.1 * trials, best="lowest")
    unadjusted = ss.estimate(successes, trials, best="lowest")
    assert result["ratio_upper"].to_numpy() == pytest.approx(10 * unadjusted["upper"], rel=1e-3)
    assert result["p_best"].to_numpy() == pytest.approx(unadjusted["p_best"], abs=1e-3)


def test_best_compares_ratios_and_expected_is_aligned_by_label():
    expected = {"c": 200, "b": 300, "a": 40}
    result = ss.estimate({"a": 100, "b": 300, "c": 205}, 1000, expected=expected, best="highest")
    assert result["p_best"]["a"] > 0.99
    assert result["ratio_lower"]["a"] < 2.5 < result["ratio_upper"]["a"]
    assert result["estimate"].to_numpy() == pytest.approx(result["ratio"] * [0.04, 0.3, 0.2])


def test_confidence_interval_of_ratio_is_that_of_rate_divided_by_expected_rate():
    result = ss.estimate([7, 30], [40, 90], expected=[4, 45], interval="clopper-pearson")
    interval = stats.binomtest(7, 40).proportion_ci()
    assert result.loc[0, ["ratio_lower", "ratio_upper"]].tolist() == pytest.approx(
        [10 * interval.low, 10 * interval.high]
    )


def test_units_without_trials_or_expected_successes_have_finite_results():
    result = ss.estimate(
        [0, 0, 5, 9, 1], [0, 3, 50, 60, 1], expected=[0, 0, 6, 7, 0.01], funnel_limits="prior"
    )
    assert np.isfinite(result[["estimate", "ratio", "ratio_lower", "ratio_upper"]]).all(axis=None)
    assert result["estimate"].between(0, 1).all() and result["estimate"][1] == 0
    assert not result["outlier"][:4].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"expected": [1, 11]}, "from 0 to the trials"),
        ({"expected": [1, -1]}, "from 0 to the trials"),
        ({"expected": [1, 0]}, "must be positive"),
        ({"expected": [1, 1], "versus": 0}, "cannot be combined with versus"),
        ({"funnel_limits": "exact"}, "exact"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ss.InputError, match=message):
        ss.estimate([1, 2], [10, 10], **arguments)


def test_risks_do_not_absorb_unit_effects_that_follow_case_mix():
    cases = simulate_cases(0, unit_count=300)
    risks = ss.estimate_risks(cases["died"], cases[["severity"]], by=cases["unit"])
    slope = np.polyfit(cases["severity"], special.logit(risks), 1)[0]
    assert slope == pytest.approx(0.7, abs=0.05)  # a pooled regression gives 0.89
    assert risks.sum() == pytest.approx(cases["died"].sum())


def test_intervals_cover_true_ratios():
    is_covered = []
    for seed in range(8):
        cases = simulate_cases(seed)
        cases["expected"] = ss.estimate_risks(cases["died"], cases["severity"], by=cases["unit"])
        units = cases.groupby("unit").sum()
        result = ss.estimate(units["died"], units["trials"], expected=units["expected"])
        truth = units["risk"] / units["average_risk"]
        is_covered += truth.between(result["ratio_lower"], result["ratio_upper"]).tolist()
    assert np.mean(is_covered) > 0.91


@pytest.mark.parametrize("has_expected", [False, True])
def test_binomial_verdicts_match_exact_tails(has_expected):
    rng = np.random.default_rng(4)
    trials, rates = rng.integers(1, 400, 200), rng.uniform(0.02, 0.6, 200)
    successes = rng.binomial(trials, rates * rng.uniform(0.5, 1.5, 200))
    expected = trials * rates if has_expected else None
    result = ss.estimate(successes, trials, expected=expected, funnel_limits="binomial")
    null = stats.binom(trials, rates if has_expected else successes.sum() / trials.sum())
    tail = np.minimum(null.cdf(successes), null.sf(successes - 1))
    assert result["outlier"][tail < 0.0009].all() and not result["outlier"][tail > 0.0011].any()
    values = result["raw_ratio" if has_expected else "rate"]
    assert (
        values.between(result["funnel_lower"], result["funnel_upper"]) != result["outlier"]
    ).all()


@pytest.mark.parametrize("outliers", [[0], [0, 1]])
def test_outliers_among_few_groups_do_not_widen_limits(outliers):
    successes = np.array([20, 21, 17, 25, 22, 14, 19, 27, 20, 16, 23, 18])
    successes[outliers] = 52
    result = ss.estimate(successes, 200, funnel_limits="prior")
    assert np.flatnonzero(result["outlier"]).tolist() == outliers
