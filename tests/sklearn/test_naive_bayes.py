"""MEstimateNB, against worked examples and CategoricalNB."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from smallsample.errors import InputError
from smallsample.estimators import ESTIMATORS
from smallsample.sklearn import MEstimateNB
from smallsample.sklearn.class_counts import compute_stacked_log_evidence, estimate_m

REFERENCE = Path(__file__).parents[3] / "shared" / "reference" / "classifiers"


@pytest.fixture
def mixed_data():
    rng = np.random.default_rng(1)
    y = rng.integers(3, size=150)
    X = pd.DataFrame(
        {
            "text": np.array(list("abcde"))[y + rng.integers(3, size=150)],
            "amount": y + rng.normal(size=150),
            "code": y + rng.integers(-2, 2, size=150),
            "age": 10 * y + rng.integers(30, size=150),
            "flag": rng.random(150) < (y + 1) / 4,
        }
    )
    X.loc[::7, "text"] = None
    X.loc[::9, "amount"] = np.nan
    return X, y


@parametrize_with_checks([MEstimateNB(), MEstimateNB(method="laplace")])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_probabilities_match_worked_example():
    X = [["a", "x"], ["a", "y"], ["a", "x"], ["b", "y"], ["b", "y"]]
    model = MEstimateNB(m=2).fit(X, [1, 1, 0, 0, 0])
    # Class 1 has a prior of 0.4; a has it in 2 rows of 3, and y in 1 of 3.
    odds = (2.8 / 2.2) * (1.8 / 3.2) / (0.4 / 0.6)
    probabilities = model.predict_proba([["a", "y"], ["a", "new"], ["new", None]])[:, 1]
    assert_allclose(probabilities, [odds / (1 + odds), 2.8 / 5, 0.4])


def test_relative_frequency_matches_unsmoothed_categorical_nb_across_batches():
    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(70_000, 3)), rng.integers(3, size=70_000)
    model = MEstimateNB(method="relative_frequency").fit(X, y)
    assert_allclose(model.predict_proba(X), CategoricalNB(alpha=1e-10).fit(X, y).predict_proba(X))


def test_zero_estimates_for_every_class_give_prior():
    model = MEstimateNB(m=0).fit([["a", "x"], ["b", "y"], ["b", "y"]], [0, 1, 1])
    assert_allclose(model.predict_proba([["a", "y"], ["a", "x"]]), [[1 / 3, 2 / 3], [1, 0]])


@pytest.mark.parametrize("method", ESTIMATORS)
def test_every_method_fits_mixed_data(mixed_data, method):
    model = MEstimateNB(method=method).fit(*mixed_data)
    assert_allclose(model.predict_proba(mixed_data[0]).sum(axis=1), 1)
    assert model.score(*mixed_data) > 0.6


def test_many_perfect_features_give_neither_0_nor_1():
    y = np.arange(200) % 2
    X = np.tile(y[:, None], 150)
    probabilities = MEstimateNB().fit(X, y).predict_proba(X)
    assert 0 < probabilities.min() < probabilities.max() < 1


def test_m_is_recovered_and_is_larger_for_noise():
    rng = np.random.default_rng(0)
    X = rng.integers(300, size=(4000, 2))
    y = rng.random(4000) < rng.beta(2, 3, 300)[X[:, 0]]
    signal, noise = MEstimateNB(bins=None).fit(X, y).m_
    assert signal == pytest.approx(5, rel=0.3)
    assert noise > 50


def test_duplicated_features_do_not_cause_overconfidence():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=2300)
    X, y = np.tile(x[:, None], 10), x ^ (rng.random(2300) < 0.25)
    probabilities = MEstimateNB().fit(X[:300], y[:300]).predict_proba(X[300:])
    assert log_loss(y[300:], probabilities) < 0.6  # the entropy is 0.56


def test_integer_codes_match_string_categories():
    rng = np.random.default_rng(0)
    X = rng.integers(40, size=(800, 1))
    y = rng.random(800) < np.where(X[:, 0] % 2, 0.9, 0.1)
    X_test = np.array([[3], [4], [-1], [40], [2**62]])
    expected = MEstimateNB().fit(X.astype(str), y).predict_proba(X_test.astype(str))
    for dtype in (int, float):
        model = MEstimateNB().fit(X.astype(dtype), y)
        assert_allclose(model.predict_proba(X_test), expected)
        assert_allclose(model.predict_proba(X_test.astype(float)), expected)


@pytest.mark.parametrize(
    "convert",
    [lambda x: x, lambda x: x / 7, lambda x: pd.Timestamp("2020") + pd.to_timedelta(x, "D")],
)
def test_quantities_use_quantile_bins_with_unbounded_ends(convert):
    x = np.arange(80)
    model = MEstimateNB(m=2, bins=4).fit(pd.DataFrame({"x": convert(x)}), x >= 40)
    probabilities = model.predict_proba(pd.DataFrame({"x": convert(np.array([-500, 39, 40, 500]))}))
    assert_allclose(probabilities[:, 1], np.array([1, 1, 21, 21]) / 22)


@pytest.mark.parametrize("value", ["a", 1, 1.5])
def test_missing_is_a_separate_category(value):
    X = pd.DataFrame({"x": [value, value, None, None]})
    model = MEstimateNB(m=2).fit(X, [0, 0, 1, 1])
    for missing in (None, np.nan, pd.NA):
        assert_allclose(model.predict_proba(pd.DataFrame({"x": [missing]})), [[0.25, 0.75]])


def test_weights_equal_repeated_samples(mixed_data):
    X, y = mixed_data
    weights = np.random.default_rng(2).integers(4, size=len(y))
    rows = np.repeat(np.arange(len(y)), weights)
    assert_allclose(
        MEstimateNB().fit(X, y, weights).predict_proba(X),
        MEstimateNB().fit(X.iloc[rows], y[rows]).predict_proba(X),
    )


def test_all_container_types_give_equal_probabilities(mixed_data):
    polars = pytest.importorskip("polars")
    X, y = mixed_data
    expected = MEstimateNB().fit(X, y).predict_proba(X)
    tables = [
        polars.from_pandas(X),
        X.convert_dtypes(),
        X.astype({"text": "category", "code": "int8"}),
        X.to_numpy(),
        X.to_numpy().tolist(),
    ]
    for table in tables:
        assert_allclose(MEstimateNB().fit(table, y).predict_proba(table), expected)


def test_pipeline_supports_grid_search_and_pickle(mixed_data):
    X, y = mixed_data
    steps = make_pipeline(FunctionTransformer(), MEstimateNB())
    search = GridSearchCV(steps, {"mestimatenb__m": [1e6, None]}, scoring="neg_log_loss", cv=2)
    model = pickle.loads(pickle.dumps(search.fit(X, y).best_estimator_[-1]))
    assert model.m is None
    assert list(model.feature_names_in_) == list(X)
    assert_allclose(model.predict_proba(X), search.predict_proba(X))


def test_rejects_invalid_input(mixed_data):
    X, y = mixed_data
    with pytest.raises(InputError, match=r"bins must be .*got 1"):
        MEstimateNB(bins=1).fit(X, y)
    with pytest.raises(InputError, match="'amount' had numbers in fit"):
        MEstimateNB().fit(X, y).predict(X.assign(amount="?"))


def encode_column(column):
    if column.dtype.kind in "if" and column.nunique() > 8:
        column = pd.qcut(column, 8, duplicates="drop")
    return pd.factorize(column, sort=True)[0]


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference tables are absent")
def test_log_loss_from_100_rows_of_the_reference_tables():
    ratios = []
    for path in sorted(REFERENCE.glob("*.csv")):
        X = pd.read_csv(path)
        y = X.pop("class").to_numpy()
        codes, losses = X.apply(encode_column).to_numpy(), np.zeros(2)
        peer = CategoricalNB(min_categories=codes.max(axis=0) + 1)
        for seed in range(5):
            train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [100])
            test = test[np.isin(y[test], y[train])]
            for index, model in enumerate([MEstimateNB(), peer]):
                probabilities = model.fit(codes[train], y[train]).predict_proba(codes[test])
                losses[index] += log_loss(y[test], probabilities, labels=model.classes_)
        ratios.append(losses[0] / losses[1])
    assert np.exp(np.log(ratios).mean()) <= 0.94


def test_finds_rare_classes_in_long_string_array():
    y = np.random.default_rng(0).choice(["m", "n"], 5000).astype("U4")
    y[[1, 2, 3, 4999]] = ["a", "zero", "mm", "a"]
    model = MEstimateNB().fit(np.zeros((len(y), 1)), y)
    classes, counts = np.unique(y, return_counts=True)
    assert (list(model.classes_), list(model.class_count_)) == (list(classes), list(counts))


@pytest.mark.parametrize("values", [[-32768, 0, 32767], [0, 32768, 65536], [5, 6, 7]])
@pytest.mark.parametrize("bins", [None, 2])
def test_integer_array_matches_dataframe(values, bins):
    rng = np.random.default_rng(0)
    X, y = rng.choice(values, (60, 2)), rng.integers(2, size=60)
    X_test = np.r_[X, X + 65536]
    from_array = MEstimateNB(bins=bins).fit(X, y).predict_proba(X_test)
    from_frame = MEstimateNB(bins=bins).fit(pd.DataFrame(X), y).predict_proba(X_test)
    assert from_array == pytest.approx(from_frame)


@pytest.mark.parametrize("class_count", [2, 3])
def test_m_factor_matches_explicit_leave_one_out(class_count):
    rng = np.random.default_rng(class_count)
    y = rng.integers(class_count, size=40)
    X = (y[:, None] + rng.integers(3, size=(40, 3))) % 4
    counts = np.array([np.histogram2d(x, y, [range(5), range(class_count + 1)])[0] for x in X.T])
    evidence = compute_stacked_log_evidence(
        np.concatenate(counts), np.arange(0, 13, 4), np.bincount(y) / 40
    )
    marginal_m, log_factors = estimate_m(evidence), np.log(2) * np.arange(-4, 12.5, 0.5)
    m = np.multiply.outer(np.exp(log_factors), marginal_m)[..., None]
    log_posterior = -(log_factors**2) / 8
    for row, label in zip(X, y, strict=True):
        left_out = np.eye(class_count)[label]
        prior = (np.bincount(y) - left_out + 1 / class_count) / 40
        other_counts = counts[np.arange(3), row] - left_out
        rates = (other_counts + m * prior) / (other_counts.sum(axis=1, keepdims=True) + m)
        joint = prior * (rates / prior).prod(axis=1)
        log_posterior += np.log(joint[:, label] / joint.sum(axis=1))
    factor = np.exp(special.softmax(log_posterior) @ log_factors)
    assert_allclose(MEstimateNB().fit(X, y).m_, factor * marginal_m, rtol=1e-5)
