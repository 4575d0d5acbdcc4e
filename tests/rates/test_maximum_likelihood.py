"""`fit_prior`, against reference values and SciPy's optimizer."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import smallsample as ss

TINY_COUNTS = [0, 1, 0, 1, 1, 0, 3], [1, 1, 2, 1, 2, 1, 3]


@pytest.mark.parametrize(
    "name", ["efron_morris_1970", "tarone_rats", "lahman_2023_2024", "lahman_career"]
)
def test_fit_matches_reference_on_real_data(reference, name):
    data = pd.read_csv(reference / "rates" / f"{name}.csv")
    expected = json.loads((reference / "rates" / "answers.json").read_text())["beta_binomial"][name]
    fit = ss.fit_prior(data["successes"], data["trials"])
    assert {"alpha": fit.alpha, "beta": fit.beta, "loglik": fit.log_likelihood} == pytest.approx(
        expected["mpmath_40_digits"], rel=1e-8
    )


@pytest.mark.parametrize("seed", range(12))
def test_fit_is_at_least_as_likely_as_scipy_optimum(seed):
    rng = np.random.default_rng(seed)
    trials = rng.integers(1, [5, 50, 5000][seed % 3], [4, 30, 400, 8][seed % 4])
    successes = rng.binomial(trials, rng.beta(*rng.uniform(0.5, 20, 2), trials.size))
    fit = ss.fit_prior(successes, trials)

    def compute_negative_log_likelihood(log_values):
        return -stats.betabinom.logpmf(successes, trials, *np.exp(log_values)).sum()

    actual = min(
        optimize.minimize(compute_negative_log_likelihood, [start] * 2, bounds=[(-8, 10)] * 2).fun
        for start in (0, 4)
    )
    assert fit.log_likelihood >= -actual - 1e-6
    if 0 < fit.m < 1e5:
        assert fit.log_likelihood == pytest.approx(
            -compute_negative_log_likelihood(np.log([fit.alpha, fit.beta]))
        )


@pytest.mark.parametrize(
    ("successes", "trials", "mean", "m", "fitted"),
    [
        ([1, 2, 3], [4, 8, 12], 0.25, np.inf, True),
        ([4, 5, 5, 6, 5], 10, 0.5, np.inf, True),
        (*TINY_COUNTS, 0.569926 / 1.110791, 1.110791, True),
        ([0, 5, 0], 5, 1 / 3, 0, True),
        (0, [3, 8, 20], 0, np.inf, False),
        ([3, 8], [3, 8], 1, np.inf, False),
        ([3], [10], 0.3, np.inf, False),
        ([0, 1, 1], 1, 2 / 3, np.inf, False),
        ([0, 0], [0, 0], 0.5, 0, False),
    ],
)
def test_degenerate_counts_give_fit_and_valid_estimates(successes, trials, mean, m, fitted):
    fit, table = ss.fit_prior(successes, trials), ss.estimate(successes, trials)
    assert (fit.mean, fit.m, fit.fitted) == pytest.approx((mean, m, fitted), rel=1e-5)
    assert table["estimate"].between(0, 1, inclusive="neither").all()
    assert (table["upper"] - table["lower"] > 0.03).all()
    assert ("no prior can be fitted" in str(ss.learn_prior(successes, trials).note)) != fitted


@pytest.mark.parametrize(("successes", "fitted"), [([0, 0, 0], False), ([1, 2, 3], True)])
def test_fitted_survives_saving_and_loading(successes, fitted, tmp_path):
    ss.save_prior(ss.learn_prior(successes, [4, 8, 12]), tmp_path / "prior.json")
    assert ss.load_prior(tmp_path / "prior.json").fit.fitted is fitted
