"""SmoothedTreeClassifier, against the paper's formula, worked examples and real tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency
from sklearn.datasets import load_wine, make_classification
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from smallsample.errors import InputError
from smallsample.estimators import ESTIMATORS
from smallsample.sklearn import SmoothedTreeClassifier
from smallsample.sklearn.tree_shrinkage import (
    TreeNodes,
    compute_shrunk_likelihoods,
    shrink_proportions,
)

TREE_ESTIMATORS = [
    DecisionTreeClassifier(random_state=0),
    RandomForestClassifier(8, random_state=0),
    ExtraTreesClassifier(4, random_state=0),
]


def make_noisy_data(sample_count=300, class_count=3):
    return make_classification(
        sample_count, 6, n_informative=4, n_classes=class_count, flip_y=0.3, random_state=1
    )


def get_expected_failures(model):
    if not isinstance(model.estimator, RandomForestClassifier):
        return {}
    reason = "as for RandomForestClassifier: a bootstrap of weights is not one of repeated rows"
    return {
        f"check_sample_weight_equivalence_on_{container}_data": reason
        for container in ("dense", "sparse")
    }


@parametrize_with_checks(
    [
        SmoothedTreeClassifier(),
        SmoothedTreeClassifier(method="laplace"),
        SmoothedTreeClassifier(RandomForestClassifier(5)),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def compute_gain(tree, node):
    """Return half of the G statistic of the split's contingency table."""
    children = [tree.children_left[node], tree.children_right[node]]
    counts = tree.value[children, 0] * tree.weighted_n_node_samples[children, None]
    observed = counts[:, counts.any(axis=0)]
    return chi2_contingency(observed, correction=False, lambda_="log-likelihood").statistic / 2


def shrink_along_path(tree, row, m, compound):
    """Sum the damped increments along the decision path of `row`."""
    path = tree.decision_path([row]).indices
    proportions, weights = tree.tree_.value[path, 0], tree.tree_.weighted_n_node_samples[path]
    support = (
        np.array([compute_gain(tree.tree_, node) for node in path[:-1]])
        if compound
        else weights[:-1]
    )
    damping = 1 / (1 + m / support)
    return proportions[0] + (damping.cumprod() if compound else damping) @ np.diff(
        proportions, axis=0
    )


@pytest.mark.parametrize("compound", [False, True])
@pytest.mark.parametrize("max_leaf_nodes", [None, 2, 20])
def test_both_rules_match_sum_along_decision_path(compound, max_leaf_nodes):
    X, y = make_noisy_data(80)
    weights = np.random.default_rng(0).uniform(0.1, 3, len(y))
    tree = DecisionTreeClassifier(max_leaf_nodes=max_leaf_nodes, random_state=0).fit(X, y, weights)
    nodes, leaves, m_grid = TreeNodes.from_estimator(tree), tree.apply(X), np.array([0, 7, np.inf])
    probabilities = compute_shrunk_likelihoods(nodes, leaves, y, np.array([m_grid] * 2))[
        :, int(compound)
    ]
    for m, likelihoods in zip(m_grid, probabilities.T, strict=True):
        with np.errstate(divide="ignore"):
            expected = np.array([shrink_along_path(tree, row, m, compound) for row in X])
        assert shrink_proportions(nodes, m, compound)[leaves] == pytest.approx(expected)
        assert likelihoods == pytest.approx(expected[np.arange(len(y)), y])


def test_fixed_m_averages_shrunk_trees_of_forest():
    X, y = make_noisy_data(60)
    trees = RandomForestClassifier(3, random_state=0).fit(X, y)
    expected = [
        np.mean([shrink_along_path(tree, row, 5, False) for tree in trees], axis=0) for row in X
    ]
    model = SmoothedTreeClassifier(trees, m=5).fit(X, y)
    assert model.predict_proba(X) == pytest.approx(np.array(expected))


def test_laplace_method_smooths_leaf_counts():
    model = SmoothedTreeClassifier(method="laplace").fit([[0]] * 3 + [[1]], list("aaab"))
    assert model.predict_proba([[0], [1]])[:, 0] == pytest.approx([4 / 5, 1 / 3])


@pytest.mark.parametrize("method", ESTIMATORS)
def test_probabilities_sum_to_one_for_every_method(method):
    X, y = make_noisy_data(40)
    model = SmoothedTreeClassifier(method=method, random_state=0, cv=2).fit(X, y)
    assert model.predict_proba(X).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("estimator", TREE_ESTIMATORS)
def test_estimator_is_unmodified_and_its_seed_makes_fit_deterministic(estimator):
    X, y = make_noisy_data()
    original_bytes = pickle.dumps(estimator)
    first, second = (SmoothedTreeClassifier(estimator).fit(X, y) for _ in range(2))
    assert pickle.dumps(estimator) == original_bytes
    assert np.array_equal(first.predict_proba(X), second.predict_proba(X))


@pytest.mark.parametrize("estimator", TREE_ESTIMATORS)
def test_no_probability_is_0_or_1(estimator):
    X, y = np.r_[np.zeros(500), np.ones(500), 2][:, None], np.repeat([0, 1, 2], [500, 500, 1])
    for weights in (None, y < 2):
        probabilities = SmoothedTreeClassifier(estimator).fit(X, y, weights).predict_proba(X)
        assert ((probabilities > 0) & (probabilities < 1)).all()


@pytest.mark.parametrize("estimator", TREE_ESTIMATORS)
@pytest.mark.parametrize("weight", [None, 1e-4, 1000])
def test_pure_leaves_fitted_to_noise_shrink_to_prior(estimator, weight):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 5)), rng.integers(2, size=1000)
    model = SmoothedTreeClassifier(estimator).fit(X[:500], y[:500], weight)
    assert log_loss(y[500:], model.predict_proba(X[500:])) < np.log(2) + 0.01


def test_zero_gain_root_split_does_not_suppress_subtree():
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (100, 1))
    y = X[:, 0] ^ X[:, 1]
    model = SmoothedTreeClassifier(random_state=0).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) < 0.01


def test_contingency_table_as_weights_keeps_its_rates():
    X, y = [[0], [0], [1], [1], [2], [2]], [0, 1] * 3
    model = SmoothedTreeClassifier(random_state=0).fit(X, y, [90, 10, 50, 50, 20, 80])
    assert model.predict_proba([[0], [1], [2]])[:, 1] == pytest.approx([0.1, 0.5, 0.8], abs=0.05)


def test_class_weight_is_keyed_by_label():
    tree = DecisionTreeClassifier(class_weight={"yes": 3, "no": 1})
    model = SmoothedTreeClassifier(tree).fit([[0]] * 4, ["yes", "no"] * 2)
    assert model.predict_proba([[0]])[0] == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_grid_search_over_pipeline_keeps_feature_names(library):
    pytest.importorskip(library)
    X, y = load_wine(return_X_y=True, as_frame=True)
    X.iloc[::7, 0] = np.nan
    smoothed = SmoothedTreeClassifier(TREE_ESTIMATORS[0], cv=TimeSeriesSplit(3))
    pipeline = make_pipeline(StandardScaler(), smoothed).set_output(transform=library)
    grid = {"smoothedtreeclassifier__estimator__max_depth": [1, 4]}
    best = GridSearchCV(pipeline, grid, cv=3).fit(X, y).best_estimator_[-1]
    assert list(best.feature_names_in_) == list(X)
    assert best.estimator_.max_depth == 4


def test_rejects_boosted_trees():
    X, y = make_noisy_data(100)
    with pytest.raises(InputError, match="got GradientBoostingClassifier"):
        SmoothedTreeClassifier(GradientBoostingClassifier()).fit(X, y)


def encode_column(column):
    if pd.api.types.is_numeric_dtype(column) and column.nunique() > 8:
        column = pd.qcut(column, 8, duplicates="drop")
    return pd.factorize(column, sort=True)[0]


def test_log_loss_is_below_laplace_on_reference_tables(reference):
    ratios = []
    for path in sorted((reference / "classifiers").glob("*.csv")):
        X = pd.read_csv(path).apply(encode_column)
        y, losses = X.pop("class").to_numpy(), np.zeros(2)
        for seed in range(5):
            train, test = train_test_split(
                range(len(y)), train_size=0.7, random_state=seed, stratify=y
            )
            for index, method in enumerate([None, "laplace"]):
                model = SmoothedTreeClassifier(method=method, random_state=seed)
                probabilities = model.fit(X.iloc[train], y[train]).predict_proba(X.iloc[test])
                losses[index] += log_loss(y[test], probabilities, labels=model.classes_)
        ratios.append(losses[0] / losses[1])
    assert len(ratios) == 10
    assert np.exp(np.log(ratios).mean()) <= 0.82


def test_small_separable_sample_gives_moderate_probability():
    X, y = np.repeat([[0], [1]], 5, axis=0), np.repeat([0, 1], 5)
    model = SmoothedTreeClassifier(random_state=0).fit(X, y)
    assert 0.7 < model.predict_proba([[1]])[0, 1] < 0.95  # no held-out sample is misclassified
