"""The Beta functions and their approximations, against SciPy and Monte Carlo."""

import numpy as np
import pytest
from scipy import special, stats

from smallsample.rates.beta import (
    COARSE_SERIES_THRESHOLD,
    PRECISE_SERIES_THRESHOLD,
    approximate_rate_quantile,
    compute_exceedance_probability,
    compute_logit_cdf,
    compute_logit_quantile,
)


@pytest.mark.parametrize(
    ("threshold", "quantile_tolerance", "cdf_tolerance"),
    [(PRECISE_SERIES_THRESHOLD, 1e-4, 2e-5), (COARSE_SERIES_THRESHOLD, 1e-2, 1e-3)],
)
def test_large_shape_series_matches_scipy(threshold, quantile_tolerance, cdf_tolerance):
    a, b = np.exp(np.random.default_rng(0).uniform(np.log(threshold + 1), np.log(1e7), (2, 500)))
    for level in (0.001, 0.025, 0.5, 0.975):
        expected = special.betaincinv(a, b, level)
        actual = special.expit(compute_logit_quantile(a, b, level, threshold))
        assert (np.abs(actual - expected) < quantile_tolerance * stats.beta.std(a, b)).all()
        actual = compute_logit_cdf(a, b, special.logit(expected), threshold)
        np.testing.assert_allclose(actual, level, atol=cdf_tolerance)


def test_exceedance_probability_matches_monte_carlo():
    rng = np.random.default_rng(0)
    a, b, c, d = np.exp(rng.uniform(np.log(0.02), np.log(300), (4, 60)))
    a[:20], b[:20], c[:20], d[:20] = rng.uniform(16, 30, (4, 20))
    # Logs of Gamma variates, which do not underflow for tiny shapes.
    log_values = [
        np.log(rng.gamma(shape + 1, size=(40_000, 60))) + np.log(rng.random((40_000, 60))) / shape
        for shape in (a, b, c, d)
    ]
    expected = (log_values[0] - log_values[1] > log_values[2] - log_values[3]).mean(axis=0)
    np.testing.assert_allclose(compute_exceedance_probability(a, b, c, d), expected, atol=0.01)


def test_approximations_are_accurate_for_small_shapes():
    rng = np.random.default_rng(7)
    a, c = 10 ** rng.uniform(-1.5, 1.5, (2, 2000))
    b, d = 10 ** rng.uniform(0, 6, 2000) * 10 ** rng.uniform(-0.5, 0.5, (2, 2000))
    np.testing.assert_allclose(
        compute_exceedance_probability(a, b, c, d, tolerance=0.002),
        compute_exceedance_probability(a, b, c, d),
        atol=0.005,
    )
    for level in (0.025, 0.5, 0.975):
        for shapes in ((a, b), (b, a)):
            rate = stats.beta(*shapes)
            assert (
                np.abs(approximate_rate_quantile(*shapes, level) - rate.ppf(level))
                < 0.08 * rate.std()
            ).all()


@pytest.mark.parametrize("level", [1e-6, 0.025, 0.5, 0.975])
def test_rare_event_quantiles_match_scipy(level):
    rng = np.random.default_rng(4)
    a, b = rng.uniform(0.3, COARSE_SERIES_THRESHOLD, 500), 10 ** rng.uniform(3.5, 8, 500)
    actual = special.expit(compute_logit_quantile(a, b, level, COARSE_SERIES_THRESHOLD))
    np.testing.assert_allclose(actual, stats.beta.ppf(level, a, b), rtol=1e-5)
    reflected = special.expit(-compute_logit_quantile(b, a, 1 - level, COARSE_SERIES_THRESHOLD))
    np.testing.assert_allclose(reflected, actual, rtol=1e-8)


def test_rare_event_cdf_matches_scipy():
    rng = np.random.default_rng(6)
    a, b = 10 ** rng.uniform(-6, 1.3, 5000), 10 ** rng.uniform(4, 9, 5000)
    rate = np.maximum(a, 1) / b * 10 ** rng.uniform(-3, 1, 5000)
    actual = compute_logit_cdf(a, b, special.logit(rate))
    np.testing.assert_allclose(actual, stats.beta.cdf(rate, a, b), rtol=1e-9)
