"""`estimate` and `estimate_classes`."""

import numpy as np
import pandas as pd
import pytest

import smallsample as ss

TINY_COUNTS = [0, 1, 0, 1, 1, 0, 3], [1, 1, 2, 1, 2, 1, 3]
MIXED_COUNTS = np.array([1, 0, 14, 2, 31, 6]), np.array([1, 3, 210, 9, 180, 48])


def test_estimates_from_2023_predict_2024(reference):
    data = pd.read_csv(reference / "rates" / "lahman_2023_2024.csv")
    errors = (
        ss.estimate(data["successes"], data["trials"])["estimate"]
        - data["next_successes"] / data["next_trials"]
    )
    assert np.sqrt((errors**2).mean()) < 0.055


def test_zero_trial_row_gets_prior_mean_and_does_not_affect_other_rows():
    table = ss.estimate([*TINY_COUNTS[0], 0], [*TINY_COUNTS[1], 0])
    pd.testing.assert_frame_equal(table[:-1], ss.estimate(*TINY_COUNTS))
    assert table["estimate"].iloc[-1] == pytest.approx(ss.learn_prior(*TINY_COUNTS).rate)


def test_single_success_is_shrunk_towards_prior_mean():
    assert 0.1 < ss.estimate(*MIXED_COUNTS)["estimate"][0] < 0.5


def test_intervals_have_nominal_coverage_for_large_groups():
    rng = np.random.default_rng(4)
    true_rates, trials = rng.beta(30, 600, 20_000), rng.integers(1, 50_000, 20_000)
    table = ss.estimate(rng.binomial(trials, true_rates), trials)
    assert ((table["lower"] < true_rates) & (true_rates < table["upper"])).mean() == pytest.approx(
        0.95, abs=0.005
    )


@pytest.mark.parametrize(
    "method", ["learnt", "m_estimate", "laplace", "beta_mode", "relative_frequency"]
)
def test_class_estimates_sum_to_one(method):
    table = ss.estimate_classes([[3, 1, 0], [0, 0, 0], [10, 20, 5], [0, 0, 1]], method)
    np.testing.assert_allclose(table["estimate"].groupby("group").sum(), 1)
    assert (table["lower"] <= table["estimate"]).all()
    assert (table["estimate"] <= table["upper"]).all()


def test_saved_prior_reproduces_estimates(tmp_path):
    for successes, trials in (MIXED_COUNTS, ([1, 2, 3], [4, 8, 12])):
        ss.save_prior(ss.learn_prior(successes, trials), tmp_path / "prior.json")
        loaded = ss.load_prior(tmp_path / "prior.json")
        pd.testing.assert_frame_equal(
            ss.estimate(successes[:2], trials[:2], prior=loaded), ss.estimate(successes, trials)[:2]
        )
        assert loaded.fit == ss.fit_prior(successes, trials)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"successes": [1.5, 2]}, "whole number"),
        ({"method": "lapalce"}, "did you mean 'laplace'"),
        ({"method": "laplace", "m": 3}, "takes no m"),
        ({"method": "learnt", "m": 2}, "does not accept m, prior or p_d; got m=2"),
        ({"level": 95}, "level is 95"),
        ({"successes": [], "trials": []}, "one or more groups"),
    ],
)
def test_rejects_invalid_arguments(options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.estimate(**({"successes": [1, 2], "trials": [4, 5]} | options))


def test_duplicate_counts_can_have_different_priors():
    table = ss.estimate([1, 1, 0], [2, 2, 2], prior=[0.1, 0.9, 0.5], m=2)
    assert table["estimate"].tolist() == pytest.approx([0.3, 0.7, 0.25])
