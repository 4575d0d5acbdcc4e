"""The further trials for a decision, against simulated continuations of the experiment."""

import numpy as np
import pytest
from scipy import special

from smallsample import estimate
from smallsample.rates.api import build_rate_model
from smallsample.rates.more_trials import estimate_more_trials, find_sequential_winners
from smallsample.rates.sequential import Counts


def compute_more_trials(successes, trials, **options):
    model, _ = build_rate_model(successes, trials, "laplace", **options)
    p_best = model.compute_columns()["p_best"]
    return estimate_more_trials(model, np.arange(p_best.size), p_best, [0.5, 0.8])


@pytest.mark.parametrize(
    ("successes", "best"),
    [([50, 60], "highest"), ([50, 44, 58, 70], "lowest"), ([2, 1], "highest")],
)
def test_further_trials_decide_as_often_as_stated(successes, best):
    rng, successes = np.random.default_rng(0), np.array(successes)
    rates = rng.beta(successes + 1, 1001 - successes, (500, successes.size))
    for probability, count in zip(
        [0.5, 0.8], compute_more_trials(successes, 1000, best=best), strict=True
    ):
        totals, size = successes + rng.binomial(int(count), rates), 1002 + count
        draws = rng.beta(totals + 1, size - totals - 1, (600, *totals.shape))
        winners = draws.argmax(axis=2) if best == "highest" else draws.argmin(axis=2)
        p_best = (winners[..., None] == np.arange(successes.size)).mean(axis=0).max(axis=1)
        assert (p_best >= 0.95).mean() == pytest.approx(probability, abs=0.08)


def test_tie_matches_the_normal_closed_form():
    expected = 10**4 * (special.ndtri(0.95) / special.ndtri([0.75, 0.6])) ** 2
    assert compute_more_trials([3000, 3000], 10**4, best="highest") == pytest.approx(
        expected, rel=0.25
    )


def test_sequential_decision_needs_more_trials():
    fixed, _ = compute_more_trials([50, 60], 1000, best="highest")
    sequential, _ = compute_more_trials([50, 60], 1000, best="highest", interval="sequential")
    assert 5 < sequential / fixed < 30


def test_no_estimate_if_too_many_groups_may_be_the_best():
    assert compute_more_trials(np.full(200, 5), 50, best="highest") is None


def test_sequential_winner_of_two_agrees_with_the_interval_of_the_difference():
    successes = np.column_stack([np.full(40, 100.0), np.arange(150, 190)])
    leaders, is_winner = find_sequential_winners(
        Counts(successes, 1000 - successes), "highest", 0.95
    )
    table = estimate([100, *successes[:, 1]], 1000, "jeffreys", interval="sequential", versus=0)
    assert (leaders == 1).all()
    assert 0 < is_winner.mean() < 1
    np.testing.assert_array_equal(is_winner, table["difference_lower"][1:] > 0)
