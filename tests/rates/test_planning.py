"""Sample sizes, against brute force and statsmodels."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats import proportion

from smallsample.errors import InputError
from smallsample.rates.planning import PLANNING_INTERVALS, plan_sample_size
from smallsample.rates.power import TwoSampleScoreTest


def compute_binomial_power(n, rate, bound, level):
    s = np.arange(n + 1)
    return stats.binom.pmf(s, n, rate)[stats.binom.cdf(s, n, bound) <= 1 - level].sum()


def compute_score_power(n, rate, other_rate, level):
    s = np.arange(n + 1)
    pooled = (s + s[:, None]) / (2 * n)
    margin = stats.norm.isf((1 - level) / 2) * np.sqrt(2 * pooled * (1 - pooled) / n)
    is_significant = np.sign(other_rate - rate) * (s - s[:, None]) / n > margin
    return stats.binom.pmf(s, n, rate) @ is_significant @ stats.binom.pmf(s, n, other_rate)


def find_last_shortfall(powers, power):
    """Return the largest size whose power is too low, where `powers` starts at size 1."""
    return int(np.flatnonzero(np.append(0, powers) < power).max())


@pytest.mark.parametrize(("bound", "level", "expected"), [(0.01, 0.95, 299), (0.1, 0.9, 22)])
def test_zero_rate_follows_the_success_run_formula(bound, level, expected):
    plan = plan_sample_size(0, below=bound, level=level)
    assert (plan.trials, plan.critical_count, plan.power) == (expected, 0, 1)
    mirrored = plan_sample_size(1, above=1 - bound, level=level)
    assert (mirrored.trials, mirrored.critical_count) == (expected, expected)


@pytest.mark.parametrize(
    ("rate", "bound", "power", "level"),
    [(0.02, 0.08, 0.8, 0.95), (0.3, 0.45, 0.9, 0.9), (0.9, 0.98, 0.5, 0.99), (0.5, 0.7, 0.3, 0.8)],
)
def test_bound_matches_brute_force(rate, bound, power, level):
    plan = plan_sample_size(rate, below=bound, power=power, level=level)
    powers = [compute_binomial_power(n, rate, bound, level) for n in range(1, 3 * plan.trials + 30)]
    assert plan.trials == find_last_shortfall(powers, power) + 1
    assert plan.power == pytest.approx(powers[plan.trials - 1], abs=1e-10)
    mirrored = plan_sample_size(1 - rate, above=1 - bound, power=power, level=level)
    assert mirrored.trials == plan.trials


def test_first_size_with_enough_power_is_not_returned():
    first = next(n for n in range(1, 200) if compute_binomial_power(n, 0.3, 0.45, 0.95) >= 0.8)
    assert plan_sample_size(0.3, below=0.45).trials > first


@pytest.mark.parametrize(
    ("rate", "lift", "power", "level"),
    [(0.4, 0.5, 0.8, 0.95), (0.1, 3, 0.9, 0.99), (0.2, -1, 0.8, 0.95), (0.6, -0.3, 0.5, 0.9)],
)
def test_lift_matches_brute_force(rate, lift, power, level):
    plan = plan_sample_size(rate, lift=lift, power=power, level=level)
    sizes = range(1, 2 * plan.trials + 30)
    powers = [compute_score_power(n, rate, rate * (1 + lift), level) for n in sizes]
    assert plan.trials == find_last_shortfall(powers, power) + 1
    curve = plan.compute_curve()
    np.testing.assert_allclose(curve["power"], np.take(powers, curve["trials"] - 1), atol=1e-10)


@pytest.mark.parametrize("seed", range(6))
def test_skipped_sizes_have_enough_power(seed):
    rng = np.random.default_rng(seed)
    rate, lift = rng.uniform(0.4, 0.52), rng.uniform(0.04, 0.1)  # the teeth are deepest near 0.5
    trials = plan_sample_size(rate, lift=lift).trials
    test = TwoSampleScoreTest(rate, rate * (1 + lift), 0.05)
    assert find_last_shortfall(test.compute_power(np.arange(trials - 1, trials + 300)), 0.8) == 1


@pytest.mark.parametrize(("rate", "lift"), [(0.05, 0.2), (0.3, -0.05), (0.01, 0.04)])
def test_lift_matches_normal_approximation(rate, lift):
    expected = proportion.samplesize_proportions_2indep_onetail(rate * lift, rate, 0.8)
    assert plan_sample_size(rate, lift=lift).trials == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize(
    ("interval", "method"), [("wilson", "wilson"), ("clopper-pearson", "beta")]
)
@pytest.mark.parametrize(("rate", "width"), [(0, 0.05), (0.03, 0.1), (0.5, 0.7), (0.3, 0.02)])
def test_width_matches_brute_force(rate, width, interval, method):
    def compute_expected_width(n):
        s = np.arange(n + 1)
        lower, upper = proportion.proportion_confint(s, n, 0.1, method)
        return stats.binom.pmf(s, n, rate) @ (upper - lower)

    plan = plan_sample_size(rate, width=width, level=0.9, interval=interval)
    assert plan.expected_width == pytest.approx(compute_expected_width(plan.trials), abs=1e-12)
    assert plan.expected_width <= width < compute_expected_width(plan.trials - 1)


@pytest.mark.parametrize("interval", sorted(set(PLANNING_INTERVALS) - {"sequential"}))
def test_width_matches_normal_approximation(interval):
    expected = proportion.samplesize_confint_proportion(0.2, 0.001)
    trials = plan_sample_size(0.2, width=0.002, interval=interval).trials
    assert trials == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize(
    ("rate", "arguments", "message"),
    [
        (0.1, {}, "exactly one of .* got none"),
        (0.1, {"width": 0.1, "lift": 1}, "got width, lift"),
        (5, {"lift": 0.2}, "write 5% as 0.05"),
        ([0.1, 0.2], {"lift": 0.2}, "one number"),
        (0.1, {"lift": 20}, "makes the rate 2.1"),
        (0.1, {"lift": 0}, "lift of 0"),
        (0, {"lift": 1}, "rate above 0"),
        (0.1, {"lift": np.nan}, "finite"),
        (0.1, {"below": 0.1}, "less than below=0.1"),
        (0.1, {"above": 0.2}, "greater than above=0.2"),
        (0.1, {"below": 0.2, "power": 80}, "power is 80"),
        (0.1, {"below": 0.2, "level": 0.05}, "level is 0.05"),
        (0.1, {"width": 0.1, "power": 0.8}, "omit power"),
        (0.1, {"width": 0.1, "interval": "wald"}, "choose from wilson"),
        (0.1, {"lift": 1, "interval": "wilson"}, "omit interval"),
        (0.1, {"width": 1e-7}, "limit of 100,000,000"),
        (0.1, {"lift": 1e-7}, "limit of 100,000,000"),
        (0, {"below": 1e-12}, "limit of 100,000,000"),
    ],
)
def test_rejects_invalid_arguments(rate, arguments, message):
    with pytest.raises(InputError, match=message):
        plan_sample_size(rate, **arguments)
