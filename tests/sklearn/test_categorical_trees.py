"""SmoothedTreeClassifier around trees and forests that have `categorical_features`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from smallsample.sklearn import SmoothedTreeClassifier
from smallsample.sklearn.soft_splits import SoftSplits

TREES = [DecisionTreeClassifier(random_state=0), ExtraTreeClassifier(random_state=0)]
FORESTS = [RandomForestClassifier(10, random_state=0), ExtraTreesClassifier(5, random_state=0)]


def make_data(sample_count, seed):
    """Make a target that depends on 40 unordered shop IDs, which are not their own codes."""
    rng = np.random.default_rng(seed)
    shop, amount = rng.integers(40, size=sample_count), rng.normal(size=(2, sample_count))
    shop_effects = np.random.default_rng(0).permutation(np.repeat([-2, 2], 20))
    y = shop_effects[shop] + amount.sum(axis=0) + rng.normal(0, 0.5, sample_count) > 0
    return pd.DataFrame({"price": amount[0], "shop": 100 + 7 * shop, "age": amount[1]}), y


def convert_to_strings(X):
    return X.assign(shop="shop " + X["shop"].astype(str))


INPUT_FORMATS = {
    "array": ([1], lambda X: X.to_numpy()),
    "mask": ([False, True, False], lambda X: X),
    "names": (["shop"], convert_to_strings),
    "from_dtype": ("from_dtype", lambda X: convert_to_strings(X).astype({"shop": "category"})),
    "polars": (
        "from_dtype",
        lambda X: pl.from_pandas(convert_to_strings(X)).cast({"shop": pl.Categorical}),
    ),
}


@pytest.mark.parametrize("input_format", INPUT_FORMATS)
@pytest.mark.parametrize("estimator", TREES + FORESTS)
def test_scores_are_as_good_as_wrapped_estimator(estimator, input_format):
    categorical_features, convert = INPUT_FORMATS[input_format]
    (X, y), (X_test, y_test) = make_data(800, 1), make_data(2000, 2)
    X, X_test = convert(X), convert(X_test)
    wrapped = clone(estimator).set_params(categorical_features=categorical_features).fit(X, y)
    model = pickle.loads(pickle.dumps(SmoothedTreeClassifier(wrapped).fit(X, y)))
    assert model.estimator_.is_categorical_.tolist() == [False, True, False]
    assert wrapped.score(X_test, y_test) > 0.7  # the base rate is 0.5
    assert model.score(X_test, y_test) > wrapped.score(X_test, y_test) - 0.01
    loss = log_loss(y_test, model.predict_proba(X_test))
    assert loss < log_loss(y_test, wrapped.predict_proba(X_test))


@pytest.mark.parametrize("estimator", TREES)
def test_categorical_splits_are_hard_and_route_as_in_scikit_learn(estimator):
    rng = np.random.default_rng(0)
    X = np.float32(rng.integers([200, 5], size=(3000, 2)))  # the values are their own codes
    X[::11, 0] = np.nan
    tree = clone(estimator).set_params(categorical_features=[0, 1])
    tree.fit(X, rng.integers(2, size=3000))
    X_test = np.c_[X[:, 0], rng.permutation(X[:, 1])]
    fractions = SoftSplits.fit(tree, X, np.ones(3000)).compute_leaf_fractions(X_test, 1)
    assert (fractions.data == 1).all()
    assert np.array_equal(fractions.col[np.argsort(fractions.row)], tree.apply(X_test))


@pytest.mark.parametrize("estimator", TREES)
def test_numeric_splits_stay_soft_and_unseen_categories_count_as_missing(estimator):
    X, y = make_data(800, 1)
    X = convert_to_strings(X)
    X.loc[::9, "shop"] = np.nan
    tree = clone(estimator).set_params(categorical_features=["shop"])
    model = SmoothedTreeClassifier(tree).fit(X, y)
    assert model.softness_ > 0
    assert not np.allclose(model.predict_proba(X), model.estimator_.predict_proba(X))
    unseen, missing = X.fillna({"shop": "new"}), X
    assert np.array_equal(model.predict_proba(unseen), model.predict_proba(missing))


@pytest.mark.parametrize("estimator", TREES + FORESTS)
@pytest.mark.parametrize("parameters", [{}, {"cv": 3}, {"m": 2}, {"method": "m_estimate"}])
def test_result_depends_only_on_category_order(estimator, parameters):
    X, y = make_data(200, 1)
    weights = np.random.default_rng(0).integers(4, size=200)
    model = SmoothedTreeClassifier(
        clone(estimator).set_params(categorical_features=[1]), **parameters
    )
    expected = model.fit(X, y, weights).predict_proba(X)
    X_list = convert_to_strings(X).to_numpy().tolist()
    assert np.array_equal(model.fit(X_list, y, weights).predict_proba(X_list), expected)


@pytest.mark.parametrize("estimator", TREES + FORESTS)
def test_from_dtype_without_categorical_columns_changes_nothing(estimator):
    X, y = make_data(200, 1)
    from_dtype = clone(estimator).set_params(categorical_features="from_dtype")
    actual = SmoothedTreeClassifier(from_dtype).fit(X, y).predict_proba(X)
    assert np.array_equal(actual, SmoothedTreeClassifier(estimator).fit(X, y).predict_proba(X))


def test_rejects_reordered_columns():
    X, y = make_data(200, 1)
    model = SmoothedTreeClassifier(DecisionTreeClassifier(categorical_features=["shop"])).fit(X, y)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X[["age", "shop", "price"]])
