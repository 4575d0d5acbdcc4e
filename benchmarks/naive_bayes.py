"""Fitting and prediction of naive Bayes on integer codes, against scikit-learn."""

from typing import Any

import numpy as np
lazy from sklearn.naive_bayes import CategoricalNB

lazy from smallsample.sklearn import MEstimateNB

type Dataset = tuple[np.ndarray, np.ndarray]


def make_dataset(row_count: int, thresholds: tuple[int, ...] = (10,)) -> Dataset:
    """Make ten features of eight codes each, and a noisy target that is cut at `thresholds`."""
    rng = np.random.default_rng(0)
    X = rng.integers(8, size=(row_count, 10))
    return X, np.digitize(X[:, :3].sum(axis=1) + rng.normal(0, 4, row_count), thresholds)


def _fit_and_predict(model: Any, dataset: Dataset) -> float:
    X, y = dataset
    return float(model.fit(X, y).predict_proba(X)[y == 1, 1].mean())


def run_m_estimate_nb(dataset: Dataset) -> float:
    """Return the mean predicted probability of class 1 over the samples of that class."""
    return _fit_and_predict(MEstimateNB(), dataset)


def run_categorical_nb(dataset: Dataset) -> float:
    """Return the same mean under Laplace smoothing, which agrees to a few percent."""
    return _fit_and_predict(CategoricalNB(), dataset)
