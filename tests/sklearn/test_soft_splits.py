"""Soft thresholds, against worked examples and a recursion with SciPy's triangular distribution."""

import pickle

import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.datasets import load_wine, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from smallsample.sklearn import SmoothedTreeClassifier, soft_splits
from smallsample.sklearn.soft_splits import SoftSplits


def fit_soft_splits(X, y, weights=None, tree_class=DecisionTreeClassifier, **parameters):
    X, weights = np.float32(X), np.ones(len(y)) if weights is None else weights
    return SoftSplits.fit(tree_class(random_state=0, **parameters).fit(X, y, weights), X, weights)


def make_diagonal_data(sample_count, seed=0):
    """Make two classes with a diagonal boundary, which no single threshold fits."""
    X = np.random.default_rng(seed).normal(size=(sample_count, 3)).astype(np.float32)
    return X, (X.sum(axis=1) > 0).astype(int)


def test_margin_ends_at_nearer_branch_mean():
    splits = fit_soft_splits(
        [[0], [2], [4], [1000]], [0, 0, 1, 1]
    )  # the threshold is 3, the left mean 1
    rows = np.array([[1], [2], [3], [4], [5]])
    assert splits.predict_proba(rows, 1)[:, 1] == pytest.approx([0, 1 / 8, 1 / 2, 7 / 8, 1])
    assert splits.predict_proba(rows, 0.5)[:, 1] == pytest.approx([0, 0, 1 / 2, 1, 1])


def predict_recursively(tree, node, row, X, weights, softness):
    """Predict `row` from the subtree at `node`, whose training samples are `X`."""
    feature, threshold = tree.feature[node], tree.threshold[node]
    if feature < 0:
        return tree.value[node, 0]
    left = X[:, feature] <= threshold
    means = [np.average(X[mask, feature], weights=weights[mask]) for mask in (left, ~left)]
    half_width = softness * np.abs(np.array(means) - threshold).min()
    left_fraction = stats.triang.sf(row[feature], 0.5, threshold - half_width, 2 * half_width)
    branches = [
        (left_fraction, tree.children_left, left),
        (1 - left_fraction, tree.children_right, ~left),
    ]
    return sum(
        fraction * predict_recursively(tree, child[node], row, X[mask], weights[mask], softness)
        for fraction, child, mask in branches
        if fraction
    )


@pytest.mark.parametrize("softness", [0.5, 1])
@pytest.mark.parametrize("seed", range(3))
def test_probabilities_match_recursive_reference(monkeypatch, softness, seed):
    monkeypatch.setattr(soft_splits, "_MIN_FRACTION", 0)
    monkeypatch.setattr(soft_splits, "_BATCH_SIZE", 7)
    X, y = make_classification(110, 5, n_informative=3, n_classes=3, random_state=seed)
    X, weights = np.float32(X), np.random.default_rng(seed).uniform(0.2, 3, 80)
    splits = fit_soft_splits(X[:80], y[:80], weights)
    expected = [
        predict_recursively(splits.estimator.tree_, 0, row, X[:80], weights, softness)
        for row in X[80:]
    ]
    assert splits.predict_proba(X[80:], softness) == pytest.approx(np.array(expected), abs=1e-5)


def test_leaf_fractions_sum_to_one_and_exceed_minimum():
    rng = np.random.default_rng(0)
    X = np.float32(rng.normal(size=(3000, 8)))
    fractions = fit_soft_splits(X, rng.integers(2, size=3000)).compute_leaf_fractions(X / 10, 1)
    assert fractions.sum(axis=1) == pytest.approx(1)
    assert fractions.data.min() >= 0.01
    assert np.bincount(fractions.row).max() > 5


@pytest.mark.parametrize("tree_class", [DecisionTreeClassifier, ExtraTreeClassifier])
def test_binary_features_and_missing_values_split_hard(tree_class):
    rng = np.random.default_rng(0)
    X = np.float32(rng.choice([0, 7, np.nan], (400, 6)))
    splits = fit_soft_splits(X[:300], rng.integers(2, size=300), tree_class=tree_class, max_depth=3)
    assert splits.predict_proba(X, 1) == pytest.approx(splits.estimator.predict_proba(X))


@pytest.mark.parametrize(
    "convert", [sparse.csr_matrix, sparse.csc_array, lambda X: X * [1, 64, 1024]]
)
def test_result_is_invariant_to_sparsity_and_feature_scale(convert):
    X, y = make_diagonal_data(200)
    X[X < -1] = 0
    expected, actual = (
        SmoothedTreeClassifier(random_state=0).fit(data[:150], y[:150]).predict_proba(data[150:])
        for data in (X, convert(X))
    )
    assert actual == pytest.approx(expected)


def test_diagonal_boundary_is_softened_and_axis_aligned_is_not():
    (X, y), (X_test, y_test) = make_diagonal_data(500), make_diagonal_data(2000, seed=1)
    soft, hard = (
        SmoothedTreeClassifier(random_state=0, soft=is_soft).fit(X, y) for is_soft in (True, False)
    )
    soft = pickle.loads(pickle.dumps(soft))
    assert log_loss(y_test, soft.predict_proba(X_test)) < 0.85 * log_loss(
        y_test, hard.predict_proba(X_test)
    )
    assert SmoothedTreeClassifier(random_state=0).fit(X, X[:, 0] > 0).softness_ == 0


@pytest.mark.parametrize(
    "parameters",
    [{"soft": False}, {"m": 3}, {"method": "m_estimate"}, {"estimator": RandomForestClassifier(1)}],
)
def test_parameters_that_disable_soft_splits(parameters):
    X, y = make_diagonal_data(200)
    model = SmoothedTreeClassifier(random_state=0, **parameters).fit(X, y)
    assert model.softness_ == 0
    assert np.array_equal(model.predict_proba(X), model.estimator_.predict_proba(X))


def test_rejects_infinite_values():
    model = SmoothedTreeClassifier(random_state=0).fit(*make_diagonal_data(200))
    assert model.softness_ > 0
    with pytest.raises(ValueError, match="infinity"):
        model.predict_proba([[0, np.inf, 0]])


def test_soft_thresholds_lower_log_loss_on_wine():
    losses = np.zeros(2)
    for seed in range(3):
        X, X_test, y, y_test = train_test_split(*load_wine(return_X_y=True), random_state=seed)
        models = [
            SmoothedTreeClassifier(random_state=seed, soft=is_soft) for is_soft in (True, False)
        ]
        losses += [log_loss(y_test, model.fit(X, y).predict_proba(X_test)) for model in models]
    assert losses[0] < 0.9 * losses[1]
