"""The overall effect across parents, against Mantel-Haenszel's formulas and simulated coverage."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from smallsample import InputError
from smallsample.rates.options import EstimateOptions
from smallsample.rates.overall_effect import combine_comparisons, estimate_overall_effect
from smallsample.rates.sequential import Counts


def estimate_pairs(successes, trials, **options):
    """Estimate the effect of B against A, from counts of shape (n_parents, 2)."""
    parents, arms = np.divmod(np.arange(np.size(successes)), 2)
    labels = np.array(["A", "B"])[arms]
    counts = np.ravel(successes), np.ravel(trials)
    return estimate_overall_effect(
        *counts, within=parents, labels=labels, versus="A", **options
    ).loc["B"]


def test_matches_mantel_haenszel_despite_simpsons_paradox():
    successes, trials = np.array([[234, 81], [55, 192]]), np.array([[270, 87], [80, 263]])
    effect = estimate_pairs(successes, trials)
    (s0, s1), (n0, n1), total = successes.T, trials.T, trials.sum(axis=1)
    assert s1.sum() / n1.sum() < s0.sum() / n0.sum()
    weights = n0 * n1 / total
    assert effect["difference"] == pytest.approx(weights @ (s1 / n1 - s0 / n0) / weights.sum())
    numerator, denominator = (s1 * n0 / total).sum(), (s0 * n1 / total).sum()
    variance = ((n0 * n1 * (s0 + s1) - s0 * s1 * total) / total**2).sum() / numerator / denominator
    expected = numerator / denominator * np.exp(np.array([0, -1.96, 1.96]) * np.sqrt(variance)) - 1
    assert effect[["lift", "lift_lower", "lift_upper"]].tolist() == pytest.approx(
        expected, abs=0.006
    )
    assert effect["heterogeneity_p"] > 0.5


def test_reports_opposite_effects_as_heterogeneity():
    assert estimate_pairs([[50, 100], [100, 50]], np.full((2, 2), 500))["heterogeneity_p"] < 1e-6


def test_labels_default_to_the_index_and_parents_without_reference_are_omitted():
    index = pd.MultiIndex.from_tuples(zip("xxyyyz", "ABABCB", strict=True))
    successes = pd.Series([0, 3, 0, 4, 1, 9], index)
    table = estimate_overall_effect(successes, 10, within=index.get_level_values(0), versus="A")
    assert table["parents"].to_dict() == {"B": 2, "C": 1}
    assert table.loc["B", "difference"] == pytest.approx(0.35)
    assert 0 < table.loc["B", "lift_lower"] < np.inf
    with pytest.raises(InputError, match="label 'D'"):
        estimate_overall_effect(successes, 10, within=index.get_level_values(0), versus="D")


@pytest.mark.parametrize(
    ("parent_count", "max_trials", "mean_logit"),
    [(4, 400, -2), (60, 1, 0), (30, 12, -3), (5, 40, 1)],
)
def test_intervals_cover_the_average_effect(parent_count, max_trials, mean_logit):
    rng, shape = np.random.default_rng(0), (1000, parent_count, 2)  # each label is one replicate
    trials = rng.integers(1, max_trials + 1, shape)
    rates = special.expit(
        rng.normal(mean_logit, 1, (*shape[:2], 1)) + rng.normal([0, 0.4], 0.3, shape)
    )
    successes, rows = rng.binomial(trials, rates), np.arange(trials.size)
    counts = Counts(1.0 * successes.ravel(), 1.0 * (trials - successes).ravel())
    labels = pd.Series(rows // (2 * parent_count))
    table = combine_comparisons(counts, labels, rows // 2, rows - rows % 2, EstimateOptions())
    weights = 1 / (1 / trials).sum(axis=2, keepdims=True)
    reference_rate, rate = ((weights * rates).sum(axis=1) / weights.sum(axis=1)).T
    for name, truth in (("difference", rate - reference_rate), ("lift", rate / reference_rate - 1)):
        coverage = ((table[f"{name}_lower"] <= truth) & (truth <= table[f"{name}_upper"])).mean()
        assert 0.93 < coverage < 0.985
