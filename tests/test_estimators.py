import numpy as np
import pytest
from scipy import integrate, optimize, stats

import smallsample as ss
from smallsample.estimators import ESTIMATORS

rng = np.random.default_rng(0)
N = rng.integers(1, 60, 300)
S = rng.integers(0, N + 1)


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("relative_frequency", S / N),
        ("laplace", (S + 1) / (N + 2)),
        ("piegat", 0.5 + (S - (N - S)) / (2 * (N + np.sqrt(2)))),  # equation 5, so Theorem 1
        ("jeffreys", (S + 0.5) / (N + 1)),
        ("agresti_coull", (S + stats.norm.isf(0.025) ** 2 / 2) / (N + stats.norm.isf(0.025) ** 2)),
        ("minimax", (S + np.sqrt(N) / 2) / (N + np.sqrt(N))),
        ("flat", (S / N + 0.5) / 2),
        ("zadrozny", (S + 10) / (N + 20)),
        ("beta_median", stats.beta.median(S + 1, N - S + 1)),
        ("beta_mode", S / N),
    ],
)
def test_estimators_match_formulas(name, formula):
    np.testing.assert_allclose(getattr(ss, name)(S, N), formula, atol=1e-12)


@pytest.mark.parametrize("estimator", ESTIMATORS.values())
def test_estimates_are_probabilities_increasing_in_successes(estimator):
    for n in (0, 1, 7, 400):
        estimates = estimator(np.arange(n + 1), n)
        assert ((estimates >= 0) & (estimates <= 1)).all()
        assert (np.diff(estimates) > 0).all()


def test_m_estimate_broadcasts_and_converges_to_prior():
    assert ss.m_estimate([[0], [1]], 1, [0.2, 0.4, 0.6], 2).shape == (2, 3)
    assert ss.m_estimate(3, 4, 0.2, np.inf) == ss.m_estimate(0, 0, 0.2, 0) == 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 5], 4), r"successes\[1\] is 5"),
        ((-1, 4), "successes is -1"),
        ((np.nan, 4), "successes is nan"),
        ((1, 4, 1.5), "prior is 1.5"),
        ((1, 4, 0.5, -2), "m is -2"),
        (([1, 2], [3, 4, 5]), "shape"),
    ],
)
def test_errors_name_invalid_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        ss.m_estimate(*arguments)


def test_small_sample_predicates_match_definitions():
    assert (ss.is_small_sample(S, N) == ((S < 4) | (N - S < 4))).all()
    assert (ss.is_large_enough(S, N) == ((S > 3) & (N - S > 3))).all()


@pytest.mark.parametrize(
    ("s", "n", "prior", "p_d"),
    [
        (0, 1, 0.2, 0.3),
        (3, 7, 0.9, 0.5),
        (10, 10, 0.05, 0.1),
        (2, 40, 0.5, 1),
        (300, 900, 0.8, 0.2),
    ],
)
def test_noisy_prior_median_matches_direct_integration(s, n, prior, p_d):
    low, high = max(prior - p_d, 0), min(prior + p_d, 1)
    log_maximum = stats.binom.logpmf(s, n, np.clip(s / n, low, high))

    def compute_density(p):
        width = min(p + p_d, max(0.99, p)) - max(p - p_d, min(0.01, p))
        return np.exp(stats.binom.logpmf(s, n, p) - log_maximum) / width

    def integrate_density(x):
        kinks = [c for c in (0.01, 0.01 + p_d, 0.99 - p_d, 0.99) if low < c < x]
        return integrate.quad(compute_density, low, x, points=kinks or None, epsabs=1e-13)[0]

    half = integrate_density(high) / 2
    expected = optimize.brentq(lambda x: integrate_density(x) - half, low, high)
    assert ss.noisy_prior_median(s, n, prior, p_d) == pytest.approx(expected, abs=1e-8)
