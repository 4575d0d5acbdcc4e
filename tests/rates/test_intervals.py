"""The confidence intervals, against SciPy."""

import pytest
from scipy import stats

import smallsample as ss


@pytest.mark.parametrize(("successes", "trials"), [(0, 7), (1, 1), (3, 10), (18, 45), (1, 250)])
def test_confidence_intervals_match_scipy(successes, trials):
    for interval, scipy_method in (("wilson", "wilson"), ("clopper-pearson", "exact")):
        actual = ss.estimate(successes, trials, interval=interval, level=0.9).loc[
            0, ["lower", "upper"]
        ]
        assert list(actual) == pytest.approx(
            list(stats.binomtest(successes, trials).proportion_ci(0.9, scipy_method)), abs=1e-10
        )
    lower, upper = stats.beta.interval(0.95, successes + 0.5, trials - successes + 0.5)
    actual = ss.estimate(successes, trials, interval="jeffreys").loc[0, ["lower", "upper"]]
    assert list(actual) == pytest.approx(
        [lower if successes else 0, upper if successes < trials else 1]
    )


@pytest.mark.parametrize(("successes", "trials"), [(0, 7), (1, 1), (3, 10), (45, 45), (2, 10**7)])
def test_mid_p_limits_solve_their_defining_equations(successes, trials):
    result = ss.estimate(successes, trials, "laplace", interval="mid-p", level=0.9).loc[0]
    for limit, extreme_count, tail in ((result.lower, 0, 0.05), (result.upper, trials, 0.95)):
        if successes == extreme_count:
            assert limit == successes / trials
        else:
            distribution = stats.binom(trials, limit)
            mid_p = distribution.sf(successes) + distribution.pmf(successes) / 2
            assert mid_p == pytest.approx(tail, abs=1e-9)
