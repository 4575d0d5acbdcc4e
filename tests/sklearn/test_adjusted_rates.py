"""The encoder's log-odds adjusted for the other columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

from smallsample.sklearn import MEstimateEncoder
from smallsample.sklearn.adjusted_rates import ColumnCounts, compute_adjusted_rates
from smallsample.sklearn.class_counts import count_classes


def make_adjusted_encoder(**parameters):
    return MEstimateEncoder(output="adjusted", **parameters)


def make_confounded_data(sample_count, seed=0):
    """Make doctors of equal skill, where case severity increases with the doctor's index."""
    rng = np.random.default_rng(seed)
    doctor = rng.integers(30, size=sample_count)
    severity = rng.binomial(4, (doctor + 1) / 31)
    return np.c_[doctor, severity], rng.binomial(1, special.expit(severity - 2.5))


@pytest.mark.parametrize("class_count", [2, 3])
def test_iterative_scaling_converges_to_posterior_mode(class_count):
    rng = np.random.default_rng(class_count)
    first_codes, y = rng.integers(3, size=60), rng.integers(class_count, size=60)
    codes, weights = (
        [first_codes, (first_codes + rng.integers(2, size=60)) % 3],
        rng.uniform(0.5, 2, 60),
    )
    prior, m_values = np.bincount(y, weights) / weights.sum(), np.array([2.0, 9.0])

    def compute_rates(effects):
        return special.softmax(np.log(prior) + effects.reshape(2, 3, class_count), axis=2)

    def compute_loss(effects):
        rates = compute_rates(effects)
        rows = special.log_softmax(np.log(rates[0, codes[0]] * rates[1, codes[1]] / prior), axis=1)
        return -weights @ rows[np.arange(60), y] - m_values @ (np.log(rates) @ prior).sum(axis=1)

    columns = [
        ColumnCounts(column_codes, count_classes(column_codes, 3, y, class_count, weights), m)
        for column_codes, m in zip(codes, m_values, strict=True)
    ]
    expected = compute_rates(optimize.minimize(compute_loss, np.zeros(6 * class_count)).x)
    np.testing.assert_allclose(
        compute_adjusted_rates(columns, prior, weights, 300), expected, atol=1e-4
    )


def test_constant_second_column_gives_unadjusted_log_odds():
    X, y = make_confounded_data(500)
    X[:, 1] = 0
    unadjusted = MEstimateEncoder(m=1e-3, output="log_odds").fit(X, y).transform(X)
    np.testing.assert_allclose(
        make_adjusted_encoder(m=1e-3).fit(X, y).transform(X), unadjusted, atol=1e-3
    )


def test_adjustment_removes_confounding():
    X, y = make_confounded_data(20000)
    unadjusted, adjusted = (
        MEstimateEncoder(output=output).fit(X, y).encodings_[0].std()
        for output in ("log_odds", "adjusted")
    )
    assert adjusted < 0.15 < 0.8 < unadjusted


def test_adjustment_lowers_log_loss_for_correlated_columns():
    rng = np.random.default_rng(0)
    team = rng.integers(40, size=8000)
    opponent = (team + rng.integers(1, 4, size=8000)) % 40
    y = rng.binomial(1, special.expit(rng.normal(size=40)[team] + rng.normal(size=40)[opponent]))
    X, losses = np.c_[team, opponent], []
    for output in ("adjusted", "log_odds"):
        model = make_pipeline(MEstimateEncoder(output=output, random_state=0), LogisticRegression())
        losses.append(log_loss(y[4000:], model.fit(X[:4000], y[:4000]).predict_proba(X[4000:])))
    assert losses[0] < 0.99 * losses[1]


def test_each_fold_is_encoded_from_other_folds_only():
    X, y = make_confounded_data(300)
    encoded = make_adjusted_encoder(cv=KFold(3)).fit_transform(X, y)
    for train, test in KFold(3).split(X):
        expected = make_adjusted_encoder().fit(X[train], y[train]).transform(X[test])
        np.testing.assert_allclose(encoded[test], expected)


@pytest.mark.parametrize("m", [None, 1e-9, np.inf])
@pytest.mark.parametrize("parent", [None, "town"])
def test_unseen_has_no_effect_and_pure_categories_stay_finite(m, parent):
    X = pd.DataFrame({"shop": list("aabbccdd"), "town": list("NNNNSSSS")})
    encoder = make_adjusted_encoder(m=m, parent=parent).fit(X, [1, 1, 0, 0, 0, 0, 0, 0])
    assert np.isfinite(encoder.transform(X)).all()
    encoded = encoder.transform(pd.DataFrame({"shop": ["z", "z"], "town": ["W", "N"]}))
    np.testing.assert_allclose([*encoded[0], encoded[1, 0]], special.logit(1 / 4))
