"""Compare exact errors with sums and integrals that share no code with the engine."""

from fractions import Fraction
from math import comb

import mpmath
import numpy as np
import pytest
from helpers import GRID
from scipy import integrate, stats

import smallsample as ss
from smallsample.experiment import engine


def evaluate_exact_row(p, size, grid=None, **method):
    study = {
        "trials": 0,
        "probabilities": grid or [p],
        "sizes": [size],
        "methods": [{"name": "x", **method}],
    }
    return ss.evaluate(study).set_index("p").loc[p]


@pytest.mark.parametrize("n", [1, 2, 7, 100, 700])
@pytest.mark.parametrize("p", ["0.01", "0.35", "0.5", "0.999"])
def test_fixed_sizes_match_rational_arithmetic(p, n):
    q = Fraction(p)
    terms = [
        (comb(n, s) * q**s * (1 - q) ** (n - s), Fraction(s + 1, n + 2) - q) for s in range(n + 1)
    ]
    mae, mse = (
        sum(weight * abs(error) for weight, error in terms),
        sum(weight * error * error for weight, error in terms),
    )
    row = evaluate_exact_row(float(p), n, estimator="laplace")
    assert row["exact_mae"] == pytest.approx(float(mae), abs=1e-13)
    assert row["exact_rmse"] == pytest.approx(float(mse) ** 0.5, abs=1e-13)
    assert row["exact_sd"] == pytest.approx(float(mse - mae**2) ** 0.5, abs=1e-7)


@pytest.mark.parametrize("p", [1e-6, 0.3, 0.5])
def test_million_trials_match_de_moivre_formula(p):
    n, k = 10**6, int(10**6 * p) + 1
    with mpmath.workdps(40):
        q = mpmath.mpf(p)
        expected = 2 * k * mpmath.binomial(n, k) * q**k * (1 - q) ** (n - k + 1) / n
    row = evaluate_exact_row(p, n, estimator="relative_frequency")
    assert row["exact_mae"] == pytest.approx(float(expected), rel=1e-9)
    assert row["exact_rmse"] == pytest.approx((p * (1 - p) / n) ** 0.5, rel=1e-9)


@pytest.mark.parametrize(("a", "b"), [(4, 4), (2, 5), (0, 3), (1, 0), (100, 1)])
@pytest.mark.parametrize("p", [2e-5, 0.01, 0.4, 0.9])
def test_stopping_rules_match_scipy(p, a, b):
    if p < 1e-3 and a > 4:
        p = 1e-3
    expected = 0
    if a:
        f = np.arange(b, (3 * a + 60) / p)
        expected += stats.nbinom.pmf(f, a, p) @ np.abs((a + 1) / (a + f + 2) - p)
    if b:
        s = np.arange(a, (3 * b + 60) / (1 - p) + a)
        expected += stats.nbinom.pmf(s, b, 1 - p) @ np.abs((s + 1) / (s + b + 2) - p)
    assert evaluate_exact_row(p, f"{a}s{b}f", estimator="laplace")["exact_mae"] == pytest.approx(
        expected, abs=1e-12, rel=1e-9
    )


def estimate_with_quadratic_prior(s, n, prior):
    return (s + 3 * prior**2) / (n + 3)


def estimate_with_discontinuity(s, n, prior):
    return np.where(prior > 0.37, (s + 1) / (n + 2), prior)


@pytest.mark.parametrize(
    "estimator",
    [
        ss.m_estimate,
        ss.zadrozny,
        ss.beta_median,
        ss.beta_mode,
        estimate_with_quadratic_prior,
        estimate_with_discontinuity,
    ],
)
@pytest.mark.parametrize(("p", "p_d"), [(0.3, 0.2), (0.05, 1), (0.002, 0.1), (0.995, 0.3)])
def test_distorted_prior_matches_midpoint_rule(estimator, p, p_d):
    low, high = max(p - p_d, min(0.01, p)), min(p + p_d, max(0.99, p))
    edges = np.unique([*np.linspace(low, high, 20_001), np.clip(0.37, low, high)])
    priors, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / (high - low)
    expected = sum(
        stats.binom.pmf(s, 3, p) * np.abs(estimator(s, 3, priors) - p) @ widths for s in range(4)
    )
    row = evaluate_exact_row(p, 3, estimator=estimator, prior="actual", p_d=p_d)
    assert row["exact_mae"] == pytest.approx(expected, abs=3e-8)


def test_extreme_prior_averages_both_bounds():
    bound_errors = [
        evaluate_exact_row(0.2, 4, estimator="m_estimate", prior=bound)["exact_mae"]
        for bound in (0.01, 0.5)
    ]
    row = evaluate_exact_row(0.2, 4, estimator="m_estimate", p_d=0.3, p_d_form="extreme")
    assert row["exact_mae"] == pytest.approx(np.mean(bound_errors))


@pytest.mark.parametrize(
    ("form", "sources"), [("uniform", [0.1, 0.3, 0.5, 0.7]), ("extreme", [0.1, 0.7])]
)
def test_distorted_sample_is_truncated_at_grid_boundary(form, sources):
    s = np.arange(6)
    expected = np.mean([stats.binom.pmf(s, 5, q) @ np.abs((s + 0.6) / 7 - 0.3) for q in sources])
    row = evaluate_exact_row(
        0.3,
        5,
        [0.9, 0.1, 0.3, 0.5, 0.7],
        estimator="m_estimate",
        prior="actual",
        d_s=2,
        d_s_form=form,
    )
    assert row["exact_mae"] == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("p", [0.01, 0.25, 0.5])
def test_shortest_sample_matches_equations_28_to_31(p):
    n = np.arange(8, 9000)
    pmf = np.diff(stats.binom.cdf(n - 4, n, p) - stats.binom.cdf(3, n, p), prepend=0)
    length = ss.shortest_sample(p)
    assert length.mean == pytest.approx(n @ pmf)
    assert length.sd == pytest.approx(np.sqrt((n - n @ pmf) ** 2 @ pmf))
    assert length.median == n[np.cumsum(pmf) >= 0.5][0]
    assert length.mode == n[pmf > pmf.max() * (1 - 1e-9)][0]


def test_optimal_m_matches_known_values():
    assert ss.optimal_m(1, prior=0.5).m == pytest.approx(2**0.5, abs=5e-4)
    assert ss.optimal_m(5, prior=0.5).m == pytest.approx(1.39, abs=0.005)
    assert ss.optimal_m(5, "rmse", prior=0.5).m == pytest.approx(2, abs=1e-4)
    optima = [ss.optimal_m(1, p_d=p_d, probabilities=GRID).m for p_d in (0.2, 0.3, 0.5, 1)]
    assert optima == pytest.approx([9, 4.2, 1.6, 0.7], abs=0.1)
    assert ss.optimal_m(3, probabilities=GRID).m == np.inf


def test_optimal_m_reports_minimum_error():
    best = ss.optimal_m(1, prior=0.5)
    high = (1 + best.m / 2) / (1 + best.m)
    assert best.error == pytest.approx(
        2 * integrate.quad(lambda p: p * abs(high - p), 0, 1, points=[high])[0], abs=1e-7
    )


@pytest.mark.parametrize("seed", range(6))
def test_optimal_m_is_global_minimum_of_nonsmooth_loss(seed):
    rng = np.random.default_rng(seed)
    grid, n, prior = rng.uniform(0.02, 0.98, 4), int(rng.integers(1, 8)), rng.uniform(0.1, 0.9)
    m, s = np.geomspace(1e-3, 1e5, 20_000)[:, None], np.arange(n + 1)
    errors = np.mean(
        [np.abs((s + prior * m) / (n + m) - p) @ stats.binom.pmf(s, n, p) for p in grid], axis=0
    )
    assert ss.optimal_m(n, prior=prior, probabilities=grid).error <= errors.min() + 1e-9


def test_noisy_prior_median_meets_amae_targets():
    method = {"name": "x", "estimator": "noisy_prior_median", "p_d": [0.3, 0.5, 1]}
    errors = ss.evaluate(
        {"trials": 0, "probabilities": GRID, "sizes": range(1, 8), "methods": [method]}
    )
    assert (errors.groupby("p_d")["exact_mae"].mean() <= [0.1015, 0.126, 0.142]).all()


@pytest.mark.parametrize("max_batch_outcomes", [1, 700])
@pytest.mark.parametrize(
    ("probabilities", "sizes"),
    [([0, 0.002, 0.3, 0.31, 0.9, 1], [0, 4, 150]), ([0.1, 0.4, 0.5, 0.8], [60, "2s1f"])],
)
def test_results_are_independent_of_batch_size(
    monkeypatch, probabilities, sizes, max_batch_outcomes
):
    informed = {"estimator": "m_estimate", "m": 3, "prior": "actual"}
    study = {
        "trials": 200,
        "probabilities": probabilities,
        "sizes": sizes,
        "losses": ["kl", "bias"],
        "methods": [
            {"name": "frequency", "estimator": "relative_frequency", "d_s": 2},
            {"name": "distorted", **informed, "p_d": 0.1, "d_s": 1, "d_s_form": "extreme"},
        ],
    }
    expected = ss.evaluate(study)
    monkeypatch.setattr(engine, "_MAX_BATCH_OUTCOMES", max_batch_outcomes)
    assert ss.evaluate(study).equals(expected)


def test_estimator_is_called_once_for_many_probabilities():
    outcome_counts = []

    def estimate_laplace(successes, trials):
        outcome_counts.append(np.size(successes))
        return (successes + 1) / (trials + 2)

    grid = np.linspace(0.01, 0.99, 200).tolist()
    evaluate_exact_row(grid[0], 9, grid, estimator=estimate_laplace)
    assert max(outcome_counts) == 200 * 10
    assert len(outcome_counts) < 10
