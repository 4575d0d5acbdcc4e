"""Naive Bayes on sparse input, against the same data as a dense array."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

from smallsample.sklearn import MEstimateNB


def make_random_array(rng, y):
    size = len(y)
    X = np.column_stack(
        [
            rng.poisson(0.2 + y),
            rng.poisson(6 + 3 * y),
            (3 * rng.integers(-4, 4, size) + y) * 1.0,
            rng.normal(y).round(1),
            rng.normal(y),
            rng.choice([-np.inf, -1, 2, np.inf, np.nan], size),
            np.zeros(size),
            np.full(size, np.nan),
        ]
    )
    X[rng.random(X.shape) < rng.choice([0, 0.3, 0.9], X.shape[1])] = 0
    X[rng.random(X.shape) < rng.choice([0, 0, 0.1], X.shape[1])] = np.nan
    return X[:, rng.permutation(X.shape[1])]


@pytest.mark.parametrize("seed", range(40))
def test_sparse_input_matches_dense(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(rng.integers(2, 4), size=rng.choice([6, 40, 400]))
    X = make_random_array(rng, y)
    X_test = np.r_[X, make_random_array(rng, y)]
    weights = [None, rng.integers(3, size=len(y)) + y, rng.random(len(y)), 0.1][seed % 4]
    parameters = [{}, {"bins": 3}, {"bins": None}, {"m": 0}, {"method": "laplace"}][seed % 5]
    dense_model = MEstimateNB(**parameters).fit(X, y, weights)
    matrix_class = [sparse.csr_matrix, sparse.csc_array, sparse.coo_array][seed % 3]
    sparse_model = MEstimateNB(**parameters).fit(matrix_class(X), y, weights)
    expected = dense_model.predict_proba(X_test)
    assert_allclose(sparse_model.predict_proba(matrix_class(X_test)), expected, atol=1e-9)
    assert_allclose(sparse_model.predict_proba(X_test), expected, atol=1e-9)
    assert_allclose(dense_model.predict_proba(matrix_class(X_test)), expected, atol=1e-9)


def test_duplicate_and_zero_entries_are_summed_without_modifying_input():
    X = sparse.csr_array(([1.0, 1, 0, 2, 1], [0] * 5, [0, 2, 3, 4, 5, 5, 5]), (6, 1))
    y = [1, 0, 1, 0, 0, 1]
    expected = MEstimateNB().fit(X.toarray(), y).predict_proba(X.toarray())
    assert_allclose(MEstimateNB().fit(X, y).predict_proba(X), expected)
    assert X.nnz == 5


def test_matrix_without_entries_gives_prior():
    X = sparse.csr_array((4, 3))
    assert_allclose(MEstimateNB().fit(X, [0, 0, 0, 1]).predict_proba(X), [[0.75, 0.25]] * 4)


def test_classifies_word_counts():
    texts = ["win a prize", "win money now", "lunch at noon", "meeting at noon"] * 3
    model = make_pipeline(CountVectorizer(), MEstimateNB()).fit(texts, [1, 1, 0, 0] * 3)
    assert model.predict(["win a money prize", "at lunch"]).tolist() == [1, 0]


def test_large_vocabulary_is_not_densified():
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 20_000), density=2e-4, format="csr", rng=rng).ceil()
    tracemalloc.start()
    MEstimateNB().fit(X, rng.integers(2, size=20_000)).predict_proba(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100e6  # the dense array has 3,200 MB
