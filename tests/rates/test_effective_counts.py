"""Sampling weights and clusters, against textbook formulas and simulated coverage."""

import numpy as np
import pandas as pd
import pytest

from smallsample import InputError, count_outcomes, estimate
from smallsample.rates.effective_counts import compute_effective_counts


def compute_cluster_counts(groups, successes, trials):
    """Compute the effective counts from one row of totals per cluster."""
    counts = np.column_stack([successes, trials - successes]).astype(float)
    return compute_effective_counts(groups, counts, counts, None, np.arange(groups.size))


def compute_coverage(counts, rate):
    table = estimate(counts[:, 0], counts.sum(axis=1), "relative_frequency", weighted=True)
    return ((table["lower"] <= rate) & (rate <= table["upper"])).mean()


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_sampling_weights_give_kishs_size_and_the_weighted_rate(scale):
    rows = pd.DataFrame({"y": [1, 1, 0, 0, 1, 0], "w": scale * np.array([1, 2, 1, 2, 4, 4.0])})
    counts = count_outcomes(rows, "y", weight="w", weight_type="sampling")
    assert counts.to_numpy()[0] == pytest.approx([14**2 / 42 / 2] * 2)


def test_informative_weights_give_the_linearization_variance():
    rng = np.random.default_rng(0)
    is_undersampled = rng.random(40_000) < 0.1
    w = np.where(is_undersampled, 10.0, 1.0)
    y = rng.random(w.size) < np.where(is_undersampled, 0.3, 0.02)
    counts = count_outcomes(pd.DataFrame({"y": y, "w": w}), "y", weight="w", weight_type="sampling")
    rate = w @ y / w.sum()
    expected = rate * (1 - rate) * w.sum() ** 2 / ((w * (y - rate)) ** 2).sum()
    assert counts.to_numpy().sum() == pytest.approx(expected, rel=0.01)
    assert expected < 0.8 * w.sum() ** 2 / (w @ w)


def test_equal_clusters_give_the_textbook_design_effect():
    rng = np.random.default_rng(1)
    successes = rng.binomial(5, rng.beta(0.6, 2.4, 30_000))  # the correlation is 1 / (3 + 1)
    result = compute_cluster_counts(np.arange(successes.size) % 3, successes, 5)
    assert result.correlation == pytest.approx(0.25, abs=0.01)
    assert result.design_effects == pytest.approx([1 + 4 * 0.25] * 3, rel=0.04)


def test_duplicated_observations_count_once():
    y = np.random.default_rng(2).random(50) < 0.3
    rows = pd.DataFrame({"y": y, "id": np.arange(50), "g": np.arange(50) % 2})
    expected = count_outcomes(rows, "y", "g").astype(float)
    for frame in (rows, pd.concat([rows] * 7)):
        pd.testing.assert_frame_equal(count_outcomes(frame, "y", "g", cluster="id"), expected)


def test_clusters_without_successes_count_once():
    assert compute_cluster_counts(np.zeros(20, int), np.zeros(20), 8).counts.sum() == pytest.approx(
        20
    )


@pytest.mark.parametrize(("cluster_count", "log_size_std"), [(4, 0), (15, 1.2), (100, 1.2)])
def test_intervals_cover_with_few_or_unequal_clusters(cluster_count, log_size_std):
    rng, groups = np.random.default_rng(3), np.repeat(np.arange(1500), cluster_count)
    trials = np.ceil(rng.lognormal(1.5, log_size_std, groups.size)).astype(int)
    successes = rng.binomial(trials, rng.beta(0.6, 2.4, groups.size))
    assert (
        0.93
        < compute_coverage(compute_cluster_counts(groups, successes, trials).counts, 0.2)
        < 0.98
    )


def test_frequency_weights_equal_repeated_rows_and_order_does_not_matter():
    rng = np.random.default_rng(4)
    rows = pd.DataFrame(rng.integers([0, 0, 0, 0], [3, 4, 12, 4], (150, 4)), columns=list("ygcw"))
    repeated = rows.loc[rows.index.repeat(rows["w"])].sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(
        count_outcomes(rows, "y", "g", "w", cluster="c"),
        count_outcomes(repeated, "y", "g", cluster="c"),
        check_like=True,
    )


@pytest.mark.parametrize(
    ("name", "weights", "is_ambiguous"),
    [
        ("final_wt", [310, 1200, 845, 2210], True),
        ("factor", [310, 1200, 845, 2210], True),
        ("Freq", [310, 1200, 845, 2210], False),
        ("weight", [1, 3, 2, 1], False),
    ],
)
def test_weights_that_may_be_sampling_weights_require_a_type(name, weights, is_ambiguous):
    rows = pd.DataFrame({"y": [1, 0, 0, 0], name: weights})
    if is_ambiguous:
        with pytest.raises(InputError, match=rf"'{name}'.*weight_type='sampling'"):
            count_outcomes(rows, "y", weight=name)
    counts = count_outcomes(
        rows, "y", weight=name, weight_type="frequency" if is_ambiguous else None
    )
    assert counts.to_numpy().sum() == sum(weights)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weight_type": "sampling"}, "requires weight"),
        ({"weight": "y", "weight_type": "survey"}, "frequency, sampling"),
        ({"cluster": "visitor"}, "row 2, column 'visitor': the cluster is missing"),
        ({"by": "g", "cluster": "g"}, "every group is a single cluster"),
    ],
)
def test_rejects_invalid_designs(arguments, message):
    rows = pd.DataFrame({"y": [1, 0, 0, 1], "g": list("aabb"), "visitor": [1, 1, None, 2]})
    with pytest.raises(InputError, match=message):
        count_outcomes(rows, "y", **arguments)
