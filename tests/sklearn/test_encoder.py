"""The encoder, and the input validation that it shares with the classifiers."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

from smallsample.errors import InputError
from smallsample.estimators import ESTIMATORS
from smallsample.sklearn import MEstimateEncoder
from smallsample.sklearn.class_counts import (
    compute_nested_log_evidence,
    compute_stacked_log_evidence,
)


def make_shop_data(sample_count=4000, shop_count=400, m=8, seed=0):
    rng = np.random.default_rng(seed)
    shop = rng.integers(shop_count, size=sample_count)
    y = rng.binomial(1, rng.beta(0.3 * m, 0.7 * m, shop_count)[shop])
    return pd.DataFrame({"shop": shop.astype(str), "noise": rng.integers(50, size=sample_count)}), y


def get_expected_failures(encoder):
    reason = "the checks require fit_transform within 0.01 of transform; log-odds differ more"
    checks = ["check_transformer_general", "check_transformer_data_not_an_array"]
    return {} if encoder.output == "rate" else dict.fromkeys(checks, reason)


@parametrize_with_checks(
    [MEstimateEncoder(), MEstimateEncoder(output="adjusted")],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("class_count", [2, 3])
def test_fixed_m_matches_target_encoder(class_count):
    X, _ = make_shop_data()
    y = np.random.default_rng(1).integers(class_count, size=len(X))
    encoder, reference = MEstimateEncoder(m=3, cv=KFold(4)), TargetEncoder(smooth=3)
    encoded = encoder.fit_transform(X, y)
    for train, test in KFold(4).split(X):
        expected = reference.fit(X.iloc[train], y[train]).transform(X.iloc[test])
        np.testing.assert_allclose(encoded[test], expected)
    np.testing.assert_allclose(encoder.transform(X), reference.fit(X, y).transform(X))
    assert list(encoder.get_feature_names_out()) == list(reference.get_feature_names_out())


@pytest.mark.parametrize("prior", [[0.2, 0.3, 0.5], [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]])
def test_log_evidence_matches_scipy(prior):
    counts, prior, m = np.array([[3, 0, 1], [2, 5, 9]]), np.array(prior), np.array([0.5, 7, 300])
    n = counts.sum(axis=1)
    limit = stats.multinomial.logpmf(counts, n, prior).sum()
    expected = [stats.dirichlet_multinomial.logpmf(counts, value * prior, n).sum() for value in m]
    if prior.ndim == 2:
        log_evidence = compute_nested_log_evidence(counts * 1.0, prior, m)
    else:
        stacked = np.r_[[[4.0, 4, 0]], counts]
        log_evidence = compute_stacked_log_evidence(stacked, np.array([0, 1, 3]), prior, m)[1]
    np.testing.assert_allclose(log_evidence + limit, expected)


def test_m_is_estimated_for_each_column():
    signal, noise = MEstimateEncoder().fit(*make_shop_data(20000, 1000)).m_
    assert signal == pytest.approx(8, rel=0.2)
    assert noise > 300


def test_cross_fitting_prevents_target_leakage():
    y = np.random.default_rng(0).integers(2, size=2000)
    X = np.arange(2000)[:, None] // 2
    encoder = MEstimateEncoder(m=1, random_state=0)
    assert abs(np.corrcoef(encoder.fit_transform(X, y)[:, 0], y)[0, 1]) < 0.1
    assert np.corrcoef(encoder.transform(X)[:, 0], y)[0, 1] > 0.6


def test_log_odds_predict_better_than_target_encoder():
    X, y = make_shop_data(8000, 1000, m=3)
    loss, reference_loss = (
        log_loss(
            y[4000:],
            make_pipeline(encoder, LogisticRegression())
            .fit(X[:4000], y[:4000])
            .predict_proba(X[4000:]),
        )
        for encoder in (
            MEstimateEncoder(output="log_odds", cv=KFold()),
            TargetEncoder(cv=KFold()),
        )
    )
    assert loss < reference_loss


@pytest.mark.parametrize("method", ESTIMATORS)
def test_every_method_gives_finite_log_odds_of_its_rates(method):
    X, y = [["a"], ["a"], ["a"], ["b"], ["b"]], [1, 1, 0, 0, 0]
    rates = MEstimateEncoder(method=method).fit(X, y).transform(X)
    odds = MEstimateEncoder(method=method, output="log_odds").fit(X, y).transform(X)
    assert np.isfinite(odds).all()
    np.testing.assert_allclose(special.expit(odds), rates, atol=1e-8)
    if method == "laplace":
        np.testing.assert_allclose(rates[2:4, 0], [3 / 5, 1 / 4])


def test_pure_categories_get_neither_0_nor_1():
    y = np.arange(1000) % 2
    rates = MEstimateEncoder().fit_transform(y[:, None], y)
    assert 0 < rates.min() < rates.max() < 1


@pytest.mark.parametrize("dtype", [object, "str", "category", "polars"])
def test_missing_is_a_category_and_unseen_gets_the_prior(dtype):
    def make_frame(values):
        if dtype == "polars":
            return pl.DataFrame({"x": values})
        return pd.DataFrame({"x": values}, dtype=dtype)

    encoder = MEstimateEncoder(m=2).fit(
        make_frame(["a", "a", None, None]), ["no", "no", "yes", "yes"]
    )
    assert encoder.transform(make_frame([None, "new", "a"])).ravel().tolist() == [0.75, 0.5, 0.25]


def test_integer_categories_match_floats_with_nan():
    encoder = MEstimateEncoder(m=2).fit([[1], [1], [2], [2]], [0, 0, 1, 1])
    assert encoder.transform(np.array([[2.0], [np.nan]])).ravel().tolist() == [0.75, 0.5]


@pytest.mark.parametrize("parent", ["town", 1, {"shop": "town"}])
def test_nested_category_is_shrunk_towards_its_siblings(parent):
    X = pd.DataFrame({"shop": list("aabbaacc"), "town": list("NNNNSSSS")})
    encoder = MEstimateEncoder(m=2, parent=parent).fit(X, [1, 1, 1, 0, 0, 0, 0, 1])
    X_test = pd.DataFrame({"shop": ["b", "a", "z", "a"], "town": ["N", "S", "N", "W"]})
    np.testing.assert_allclose(encoder.transform(X_test)[:, 0], [2.5 / 4, 1 / 4, 4 / 6, 1 / 2])
    assert encoder.categories_[0][2] == ("S", "a")


def test_multilevel_nesting_lowers_squared_error():
    rng = np.random.default_rng(0)
    odds = rng.normal(size=10).repeat(10) + rng.normal(0, 0.7, 100)
    true_rates = special.expit(odds.repeat(10) + rng.normal(0, 0.4, 1000))
    shop = rng.integers(1000, size=4000)
    X, y = np.c_[shop, shop // 10, shop // 100], rng.binomial(1, true_rates[shop])
    nested, flat = (
        np.mean((MEstimateEncoder(parent=parent).fit_transform(X, y)[:, 0] - true_rates[shop]) ** 2)
        for parent in ({0: 1, 1: 2}, None)
    )
    assert nested < 0.6 * flat


def test_pipeline_supports_grid_search_feature_names_and_pickle():
    X, y = make_shop_data()
    pipeline = make_pipeline(MEstimateEncoder(random_state=0), LogisticRegression())
    grid = {"mestimateencoder__m": [None, 1e6]}
    search = GridSearchCV(pipeline.set_output(transform="pandas"), grid, scoring="neg_log_loss")
    best = pickle.loads(pickle.dumps(search.fit(X, y).best_estimator_))
    assert best[0].m is None
    assert list(best[0].transform(X)) == ["shop", "noise"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"m": -1}, "m must be a number >= 0.*got -1"),
        ({"method": "lapalce"}, "must be one of"),
        ({"method": "laplace", "m": 3}, "does not accept m"),
        ({"output": "logit"}, "output must be .*got 'logit'"),
        ({"output": "adjusted", "method": "laplace"}, "requires method=None.*got method='laplace'"),
        ({"output": "adjusted", "m": 0}, "m > 0; got .*m=0"),
        ({"cv": 1}, "at least 2"),
        ({"cv": ShuffleSplit(2)}, "exactly one test fold"),
        ({"parent": "town"}, "the columns are shop"),
        ({"parent": {"shop": "noise", "noise": "shop"}}, "within itself"),
    ],
)
def test_rejects_invalid_parameters(parameters, message):
    with pytest.raises(InputError, match=message):
        MEstimateEncoder(**parameters).fit_transform(*make_shop_data(100))


def test_top_level_package_does_not_import_scikit_learn():
    code = "import sys, smallsample; smallsample.laplace(1, 2); print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
