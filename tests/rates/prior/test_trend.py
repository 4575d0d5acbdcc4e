"""The size trend is used if it is real, and not if the trials depended on the outcomes."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import smallsample as ss


def run_until(should_stop, max_trials):
    def draw_counts(rng, rates):
        successes = np.cumsum(rng.random((rates.size, max_trials)) < rates[:, None], axis=1)
        trials = np.arange(1, max_trials + 1)
        last = (should_stop(successes, trials) | (trials == max_trials)).argmax(axis=1)
        return successes[np.arange(rates.size), last], trials[last]

    return draw_counts


def run_bandit(choose_arms):
    def draw_counts(rng, rates):
        trials = np.full(rates.size, 2)
        successes = rng.binomial(trials, rates)
        for _ in range(40):
            arms = choose_arms(rng, successes + 1, trials - successes + 1)
            new_trials = np.bincount(arms, minlength=rates.size) * 3
            successes, trials = successes + rng.binomial(new_trials, rates), trials + new_trials
        return successes, trials

    return draw_counts


def choose_by_thompson(rng, a, b):
    return rng.beta(a, b, (a.size // 2, a.size)).argmax(axis=1)


def choose_greedily(rng, a, b):
    leaders = np.argsort(b / a)[: a.size // 10]
    return np.append(np.repeat(leaders, 6), rng.integers(a.size, size=a.size // 3))


def choose_in_proportion(rng, a, b):
    weights = a / (a + b)
    return rng.choice(a.size, a.size, p=weights / weights.sum())


def run_small_bandits(rng, rates):
    """Bandits of five arms with unequal budgets, which leave no underdispersion."""
    rates = rates.reshape(-1, 5)
    batch = rng.integers(5, 60, (len(rates), 1))
    trials = np.ceil(batch / 5).astype(int).repeat(5, axis=1)
    successes = rng.binomial(trials, rates)
    for _ in range(12):
        draws = rng.beta(successes + 1, trials - successes + 1)
        new_trials = batch * (draws == draws.max(axis=1, keepdims=True))
        successes, trials = successes + rng.binomial(new_trials, rates), trials + new_trials
    return successes.ravel(), trials.ravel()


def continue_winners(rng, rates):
    trials = rng.integers(30, 90, rates.size)
    successes = rng.binomial(trials, rates)
    new_trials = rng.integers(300, 700, rates.size) * (successes / trials > 0.2)
    return successes + rng.binomial(new_trials, rates), trials + new_trials


DESIGNS = {
    "three_of_each": run_until(lambda s, n: (s >= 3) & (n - s >= 3), 600),
    "first_event": run_until(lambda s, n: s >= 1, 600),
    "pause_losers": run_until(lambda s, n: (n == 40) & (s < 8), 400),
    "until_significant": run_until(lambda s, n: (n > 20) & (abs(s - n / 5) > 0.8 * n**0.5), 300),
    "continue_winners": continue_winners,
    "thompson": run_bandit(choose_by_thompson),
    "proportional": run_bandit(choose_in_proportion),
    "small_bandits": run_small_bandits,
    "epsilon_greedy": run_bandit(choose_greedily),
}


@pytest.mark.parametrize(("group_count", "repeats", "expected"), [(200, 8, 0.92), (30, 8, 0.9)])
@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_cover_under_outcome_dependent_trials(design, group_count, repeats, expected):
    """The bounds allow for the Monte Carlo error of so few tables, about 0.015."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(repeats):
        rates = rng.beta(4, 16, group_count)
        table = ss.estimate(*DESIGNS[design](rng, rates))
        covered.append((table["lower"] <= rates) & (rates <= table["upper"]))
    assert np.mean(covered) >= expected


@pytest.mark.parametrize("seed", range(5))
def test_real_trend_is_used_in_full(seed):
    rng = np.random.default_rng(seed)
    trials = np.ceil(rng.lognormal(3, 1.5, 300)).astype(int)
    mean = special.expit(-2 + 0.3 * np.log(trials))
    successes = rng.binomial(trials, rng.beta(100 * mean, 100 * (1 - mean)))
    assert ss.learn_prior(successes, trials).trend
    pd.testing.assert_frame_equal(
        ss.estimate(successes, trials), ss.estimate(successes, trials, size_trend=True)
    )


def test_requested_trend_skips_check_for_stopping():
    rng = np.random.default_rng(0)
    counts = DESIGNS["three_of_each"](rng, rng.beta(4, 16, 200))
    prior = ss.learn_prior(*counts)
    assert prior.trend is None
    assert prior.stopping_probability > 0.99
    assert ss.learn_prior(*counts, size_trend=True).trend
