"""Intervals for a difference: their limits against statsmodels, and their sums against SciPy."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from statsmodels.stats.proportion import confint_proportions_2indep

import smallsample as ss
from smallsample.rates.difference_intervals import DIFFERENCE_INTERVALS, compute_difference_interval


def list_outcomes(n1, n2):
    s1, s2 = np.indices((n1 + 1, n2 + 1), dtype=float).reshape(2, -1)
    return s1, np.full(s1.size, float(n1)), s2, np.full(s2.size, float(n2))


def compute_irregular_interval(s1, n1, s2, n2, level):
    center = s1 / n1 - s2 / n2 + 0.3 * np.sin(3 * s1 + s2)
    return center - level / 3, center + level / 4


def score_bounds(result, truth):
    return np.abs(result["estimate"] - truth) + result["lower"] * result["upper"] * truth


@pytest.mark.parametrize(
    ("method", "reference"),
    [("wald", "wald"), ("newcombe", "newcomb"), ("agresti_caffo", "agresti-caffo")],
)
def test_limits_match_statsmodels(method, reference):
    counts = list_outcomes(9, 14)
    expected = np.clip(confint_proportions_2indep(*counts, method=reference, alpha=0.1), -1, 1)
    actual = compute_difference_interval(*counts, method=method, level=0.9)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize(("n1", "n2"), [(1, 1), (4, 7), (300, 2)])
def test_miettinen_nurminen_limits_have_the_critical_score(n1, n2):
    def compute_score(s1, s2, difference):
        def compute_deviance(p2):
            rates = np.clip([p2 + difference, 1 - p2 - difference, p2, 1 - p2], 0, 1)
            return -special.xlogy([s1, n1 - s1, s2, n2 - s2], rates).sum()

        bounds = max(0, -difference), min(1, 1 - difference)
        fit = optimize.minimize_scalar(compute_deviance, bounds=bounds, options={"xatol": 1e-13})
        p2 = min([fit.x, *bounds], key=compute_deviance)
        p1 = p2 + difference
        variance = (p1 * (1 - p1) / n1 + p2 * (1 - p2) / n2) * (n1 + n2) / (n1 + n2 - 1)
        return (s1 / n1 - s2 / n2 - difference) / np.sqrt(variance)

    counts = list_outcomes(n1, n2)
    limits = compute_difference_interval(*counts, method="miettinen_nurminen", level=0.9)
    for s1, _, s2, _, *pair in np.transpose([*counts, *limits])[:: 1 + n1 // 10]:
        for limit, sign in zip(pair, (1, -1), strict=True):
            if s1 / n1 - s2 / n2 == -sign:
                assert limit == -sign
            else:
                expected = sign * stats.norm.isf(0.05)
                assert compute_score(s1, s2, limit) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("interval", [*DIFFERENCE_INTERVALS, compute_irregular_interval])
def test_sums_match_direct_sums(interval):
    study = {
        "kind": "intervals",
        "contrast": "difference",
        "probabilities": [0, 0.1, 0.2, 0.3, 0.777, 1],
        "sizes": [[1, 1], [12, 5], 3, [2, 400]],
        "level": 0.9,
        "metrics": [score_bounds, "interval_score"],
        "methods": [{"name": "method", "interval": interval}],
    }
    rows = ss.evaluate(study)
    assert rows["size"].unique().tolist() == ["1x1", "2x400", "3x3", "12x5"]
    for (n1, n2), size_rows in rows.groupby(["n1", "n2"]):
        s1, _, s2, _ = counts = list_outcomes(n1, n2)
        lower, upper = (
            interval(*counts, 0.9)
            if callable(interval)
            else compute_difference_interval(*counts, method=interval, level=0.9)
        )
        p1, p2 = size_rows[["p1"]].to_numpy(), size_rows[["p2"]].to_numpy()
        truth, weights = p1 - p2, stats.binom.pmf(s1, n1, p1) * stats.binom.pmf(s2, n2, p2)
        result = {"estimate": s1 / n1 - s2 / n2, "lower": lower, "upper": upper}
        distance = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
        for column, terms in {
            "coverage": (lower <= truth) & (truth <= upper),
            "width": upper - lower,
            "left_noncoverage": truth < lower,
            "right_noncoverage": truth > upper,
            "score_bounds": score_bounds(result, truth),
            "interval_score": upper - lower + 20 * distance,
        }.items():
            expected = (weights * terms).sum(axis=1)
            np.testing.assert_allclose(size_rows[column], expected, atol=1e-10, rtol=0)
