"""Wilcoxon's test on long tables, whose differences are sorted and not ranked."""

import numpy as np
import pytest
from scipy import stats

from smallsample import rank
from smallsample.ranking.ranks import compute_differences
from smallsample.ranking.wilcoxon import compare_pairs, compute_signed_ranks


@pytest.mark.parametrize("levels", [2, 50, 10**4, 10**9])
def test_decimal_scores_match_scipy_on_underlying_integers(levels):
    integers = np.random.default_rng(levels).integers(levels, size=(3000, 4))
    pairs = rank(integers / levels, higher_is_better=False, test="wilcoxon").pairs
    for pair in pairs.itertuples():
        difference = integers[:, int(pair.a)] - integers[:, int(pair.b)]
        expected = stats.wilcoxon(difference, zero_method="pratt", method="asymptotic").pvalue
        assert pair.pvalue == pytest.approx(expected, rel=1e-9)
        assert (pair.wins, pair.ties, pair.losses) == (
            sum(difference < 0),
            sum(difference == 0),
            sum(difference > 0),
        )


@pytest.mark.parametrize("scales", [1, 6, 30])
@pytest.mark.parametrize("tie_fraction", [0, 0.5, 1])
def test_sorted_rank_sums_match_direct_ranking_at_all_scales(scales, tie_fraction):
    rng = np.random.default_rng(scales)
    first, second = rng.normal(size=(2, 3, 2500)).round(2) * 10.0 ** rng.integers(scales, size=2500)
    second = np.where(rng.random(2500) < tie_fraction, first, second)
    signed = compute_signed_ranks(*compute_differences(first, second))
    pairs = np.array([[0, 3], [1, 4], [2, 5]])
    statistics = compare_pairs(np.vstack([first, second]).T, pairs, exact=False)
    z_scores = signed.sum(axis=1) / np.maximum(np.linalg.norm(signed, axis=1), 1)
    np.testing.assert_array_equal(statistics.signed_rank_sum, signed.sum(axis=1))
    np.testing.assert_array_equal(statistics.wins, (signed < 0).sum(axis=1))
    np.testing.assert_allclose(statistics.wilcoxon_pvalue, 2 * stats.norm.sf(np.abs(z_scores)))
