import numpy as np
import pytest
from scipy import optimize, special, stats

import smallsample as ss

rng = np.random.default_rng(0)
DATA = rng.normal(30_000, 2, 100_000)


def test_posterior_does_not_underflow_with_many_observations():
    flips = np.repeat([1, 0], [50_010, 49_990])[:, None]
    result = ss.posterior([1, 1, 0], stats.bernoulli.pmf(flips, [0.5, 0.502, 0.5001]))
    odds = stats.binom.logpmf(50_010, 100_000, 0.5) - stats.binom.logpmf(50_010, 100_000, 0.502)
    assert result == pytest.approx([special.expit(odds), special.expit(-odds), 0])
    assert result[2] == 0


def test_rejects_data_with_zero_likelihood():
    with pytest.raises(ValueError, match="rules out"):
        ss.posterior([1, 0], [0, 0.3])
    with pytest.raises(ValueError, match="rules out"):
        ss.continuous_posterior(lambda x: -np.inf, (0, 1))


@pytest.mark.parametrize(
    ("log_likelihood", "bounds", "expected"),
    [
        (
            lambda t: -((DATA - t) ** 2) / 8,
            (-np.inf, np.inf),
            stats.norm(DATA.mean(), 2 / 1e5**0.5),
        ),
        (lambda p: 31234 * np.log(p) + 68766 * np.log1p(-p), (0, 1), stats.beta(31235, 68767)),
        (lambda p: -0.5 * np.log(p) + 6.5 * np.log1p(-p), (0, 1), stats.beta(0.5, 7.5)),
        (lambda p: 1e5 * np.log1p(-p), (0, 1), stats.beta(1, 1e5 + 1)),
        (
            lambda t: -50 * np.log(t) if t > 3.3 else -np.inf,
            (0, np.inf),
            stats.pareto(49, scale=3.3),
        ),
        (lambda t: 4 * np.log(t) - 1e7 * t, (0, np.inf), stats.gamma(5, scale=1e-7)),
        (lambda t: 0, (2, 5), stats.uniform(2, 3)),
    ],
)
def test_continuous_posterior_matches_closed_forms(log_likelihood, bounds, expected):
    result = ss.continuous_posterior(log_likelihood, bounds)
    values = [result.mean, result.sd, result.median, *result.interval()]
    expected_values = [expected.mean(), expected.std(), expected.median(), *expected.interval(0.95)]
    assert values == pytest.approx(expected_values, abs=1e-5 * expected.std())
    assert result.pdf(result.median) == pytest.approx(expected.pdf(result.median), rel=1e-4)


def test_locates_two_narrow_modes():
    result = ss.continuous_posterior(lambda t: -((t * t - 4) ** 2) * 1e6, (-5, 7))
    assert [result.cdf(0), result.sd] == pytest.approx([0.5, 2])


def test_preserves_zero_prior_and_computes_evidence():
    result = ss.continuous_posterior(lambda p: np.log(p), (0, 1), lambda p: np.log(2 * (p < 0.5)))
    assert result.cdf(0.5) == pytest.approx(1)
    assert [result.mode, np.exp(result.log_evidence)] == pytest.approx([0.5, 0.25], rel=1e-5)


def test_rejects_improper_posterior():
    with pytest.raises(ValueError, match="does not fall off"):
        ss.continuous_posterior(lambda t: 0, (0, np.inf))


@pytest.mark.parametrize(
    ("expected", "bounds"),
    [
        (stats.norm(3e15, 1e13), (0, 1e16)),
        (stats.norm(3e15, 1e13), (0, np.inf)),
        (stats.norm(-4e40, 1e38), (-np.inf, np.inf)),
        (stats.norm(6e23, 1e20), (1e22, np.inf)),
        (stats.norm(3, 0.01), (-1e308, 1e308)),
        (stats.norm(3, 0.01), (0, 1e60)),
        (stats.gamma(3, scale=2e14), (0, np.inf)),
        (stats.beta(0.2, 3), (0, 1)),
    ],
)
def test_integrates_extreme_scales_and_integrable_poles(expected, bounds):
    result = ss.continuous_posterior(expected.logpdf, bounds)
    assert [result.mean, result.sd] == pytest.approx([expected.mean(), expected.std()], rel=1e-5)
    assert result.log_evidence == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("log_density", "bounds"),
    [
        (lambda p: -np.log(p), (0, 1)),
        (lambda p: -np.log1p(-p), (0, 1)),
        (lambda p: -2 * np.log(p), (0, 1)),
        (lambda p: -3 * np.log1p(-p), (0, 1)),
        (lambda p: 10**6 * np.log1p(-p) - np.log(p), (0, 1)),
        (lambda x: -np.log(x) - x, (0, np.inf)),
        (lambda x: -np.log(x - 5), (5, 9)),
        (lambda x: -np.log(abs(x - 0.31)), (0, 1)),
    ],
)
def test_rejects_non_integrable_pole(log_density, bounds):
    with pytest.raises(ss.InputError, match="improper"):
        ss.continuous_posterior(log_density, bounds)


def test_accepts_steep_bounded_density():
    result = ss.continuous_posterior(lambda p: -np.log(p + 1e-12), (0, 1))
    assert np.exp(result.log_evidence) == pytest.approx(np.log(1e12), rel=1e-6)


def test_decide_reproduces_heating_example():
    decision = ss.decide([0.1, 0.9], [[3000, 3000], [5000, 2850]])
    assert (decision.action, list(decision.risks)) == (0, pytest.approx([3000, 3065]))
    assert decision.flips == ((pytest.approx(150 / 2150), 1, 0),)


def test_decline_cost_matches_confidence_threshold():
    cases = [(rng.dirichlet([0.4] * 3), rng.uniform(0.3, 1)) for _ in range(300)] + [
        ([0.9, 0.1, 0], 0.9)
    ]
    for probabilities, confidence in cases:
        state = ss.most_probable(probabilities, confidence)
        assert ss.decide(probabilities, 1 - np.eye(3), 1 - confidence).action == (
            -1 if state is None else state
        )


def test_flips_match_grid_search():
    for _ in range(40):
        costs = rng.random((5, 2))
        grid = np.linspace(0, 1, 20_001)
        chosen = (costs @ [grid, 1 - grid]).argmin(axis=0)
        changes = np.flatnonzero(np.diff(chosen))
        expected = [(pytest.approx(grid[i], abs=1e-4), chosen[i], chosen[i + 1]) for i in changes]
        assert list(ss.decide([0.5, 0.5], costs).flips) == expected


@pytest.mark.parametrize(
    ("probabilities", "costs"),
    [
        ([0.5, 0.6], [[1, 2]]),
        ([0.5, 0.5], [[1, 2, 3]]),
        ([0.5, 0.5], [[1, np.nan]]),
        ([-0.5, 1.5], [[1, 2]]),
    ],
)
def test_decide_rejects_invalid_arguments(probabilities, costs):
    with pytest.raises(ss.InputError):
        ss.decide(probabilities, costs)


@pytest.mark.parametrize("size", [3, 10, 101])
def test_flat_prior_estimates_match_numpy(size):
    x, y, weights = rng.normal(size=size), rng.normal(size=size), rng.integers(1, 5, size)
    assert ss.map_mean(y) == pytest.approx(np.mean(y))
    assert ss.map_mean(y, sigma=weights**-0.5) == pytest.approx(np.average(y, weights=weights))
    assert ss.map_median(y) == np.median(y)
    assert ss.map_median(y, weights) == np.median(np.repeat(y, weights))
    assert ss.map_regression(x, y) == pytest.approx(np.polyfit(x, y, 1)[::-1])


def test_map_estimates_match_direct_minimization():
    x, y = rng.normal(size=(9, 2)), rng.normal(size=9)

    def minimize_cost(cost, start):
        return optimize.minimize(
            cost, start, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-14}
        ).x

    coefficients = minimize_cost(
        lambda c: ((c[0] + x @ c[1:] - y) ** 2).sum() / 4 + ((c[1:] - 1) ** 2).sum() / 0.25,
        [1, 1, 1],
    )
    assert ss.map_regression(x, y, 2, (1, [np.inf, 0.5, 0.5])) == pytest.approx(
        coefficients, abs=1e-6
    )
    assert ss.map_mean(y, 2, (5, 1)) == pytest.approx((y.sum() / 4 + 5) / (9 / 4 + 1))
    centre = minimize_cost(lambda c: np.abs(y - c).sum() / 2 + abs(c[0] - 5) / 0.7, [0])
    assert ss.map_median(y, scale=2, prior=(5, 0.7)) == pytest.approx(centre[0], abs=1e-6)
    with pytest.raises(ss.InputError, match="do not determine"):
        ss.map_regression([1, 1, 1], [1, 2, 3])
