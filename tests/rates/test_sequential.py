"""Confidence sequences, against their definition and against simulated monitoring."""

import numpy as np
import pytest
from scipy import special, stats

from smallsample.rates.sequential import (
    Counts,
    compute_sequential_difference,
    compute_sequential_interval,
    compute_sequential_ratio,
    excludes_equal_rates,
)


def compute_log_ratio(successes, trials, rate, a=0.5, b=0.5):
    """Compute the log of the marginal likelihood over the likelihood at `rate`."""
    marginal = stats.betabinom.logpmf(successes, trials, a, b)
    return marginal - stats.binom.logpmf(successes, trials, rate)


def build_counts(successes, trials):
    successes, trials = np.broadcast_arrays(np.atleast_1d(successes), trials)
    return Counts(1.0 * successes, 1.0 * (trials - successes))


@pytest.mark.parametrize("shapes", [(0.5, 0.5), (2.0, 38.0)])
@pytest.mark.parametrize("level", [0.5, 0.95, 0.999999])
def test_limits_are_where_the_likelihood_ratio_reaches_the_threshold(level, shapes):
    trials = np.array([5, 9, 9, 150, 150, 1000, 10**6, 10**8], dtype=float)
    successes = np.array([2, 0, 9, 0, 120, 200, 3, 4 * 10**7], dtype=float)
    lower, upper = compute_sequential_interval(successes, trials, level, shapes)
    for limit, is_interior in ((lower, successes > 0), (upper, successes < trials)):
        log_ratio = compute_log_ratio(successes, trials, limit, *shapes)[is_interior]
        np.testing.assert_allclose(log_ratio, -np.log1p(-level), atol=1e-4)
    assert (lower[successes == 0] == 0).all()
    assert (upper[successes == trials] == 1).all()
    assert ((lower <= successes / trials) & (successes / trials <= upper)).all()


def test_interval_without_trials_is_the_unit_interval():
    assert compute_sequential_interval(np.array(0.0), np.array(0.0), 0.95) == (0, 1)


def test_interval_is_less_than_twice_as_wide_as_wilsons():
    lower, upper = compute_sequential_interval(np.array(200.0), np.array(1000.0), 0.95)
    wilson = stats.binomtest(200, 1000).proportion_ci(method="wilson")
    assert 1.5 < (upper - lower) / (wilson.high - wilson.low) < 1.9


@pytest.mark.parametrize("rate", [0.02, 0.2, 0.5])
def test_exact_probability_of_ever_missing_is_below_the_nominal_rate(rate):
    survival = np.ones(1)  # by number of successes, the probability of no miss so far
    for trials in range(1, 201):
        survival = np.convolve(survival, [1 - rate, rate])
        lower, upper = compute_sequential_interval(np.arange(trials + 1.0), np.array(trials), 0.95)
        survival *= (lower <= rate) & (rate <= upper)
    assert 0.005 < 1 - survival.sum() < 0.05


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((30, 100), (12, 90)),
        ((0, 40), (7, 25)),
        ((9, 9), (4, 30)),
        ((5, 60), (20, 20)),
        ((12, 12), (30, 30)),
        ((0, 50), (0, 20)),
        ((3, 10), (0, 0)),
    ],
)
def test_two_group_limits_match_a_grid_search_of_the_joint_region(first, second):
    grid = special.expit(np.sinh(np.linspace(-3.4, 3.4, 2001)))
    log_ratio = compute_log_ratio(*first, grid)[:, None] + compute_log_ratio(*second, grid)
    rate, reference_rate = (grid[indices] for indices in np.nonzero(log_ratio < np.log(20)))
    counts = build_counts(*first), build_counts(*second)

    difference = np.ravel(compute_sequential_difference(*counts, 0.95))
    expected = rate - reference_rate
    np.testing.assert_allclose(difference, [expected.min(), expected.max()], atol=2e-3)

    ratio = np.ravel(compute_sequential_ratio(*counts, 0.95))
    expected = rate / reference_rate
    expected_limits = [expected.min() * (first[0] > 0), expected.max() if second[0] else np.inf]
    np.testing.assert_allclose(ratio, expected_limits, rtol=1e-2)


def test_difference_and_ratio_exclude_equality_together():
    rng = np.random.default_rng(0)
    trials = np.rint(10 ** rng.uniform(0, 7, (2, 2000))).astype(int)
    rates = special.expit(rng.normal(0, 4, 2000) + rng.normal(0, 0.5, trials.shape))
    counts = list(map(build_counts, rng.binomial(trials, rates), trials, strict=True))
    expected = excludes_equal_rates(*counts, 0.9)
    assert 0.05 < expected.mean() < 0.95
    for function, null in ((compute_sequential_difference, 0), (compute_sequential_ratio, 1)):
        lower, upper = function(*counts, 0.9)
        np.testing.assert_array_equal((lower > null) | (upper < null), expected)


def test_difference_holds_at_every_look_under_adaptive_allocation():
    rng, rates, run_count = np.random.default_rng(1), np.array([[0.3], [0.2]]), 300
    successes, trials = np.zeros((2, 2, run_count))
    has_missed = np.zeros(run_count, dtype=bool)
    for _ in range(100):
        estimates = (successes + 1) / (trials + 2)
        batch = np.where(estimates == estimates.max(axis=0), 8, 2)
        successes, trials = successes + rng.binomial(batch, rates), trials + batch
        lower, upper = compute_sequential_difference(
            *map(build_counts, successes, trials, strict=True), 0.8
        )
        has_missed |= (lower > 0.1) | (upper < 0.1)
    assert 0 < has_missed.mean() < 0.2
