"""Grouped and time-ordered splits in the encoder and the tree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GroupKFold,
    PredefinedSplit,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from smallsample.errors import InputError
from smallsample.sklearn import MEstimateEncoder, SmoothedTreeClassifier

RNG = np.random.default_rng(0)
X, y, GROUPS = RNG.integers(9, size=(120, 2)), RNG.integers(2, size=120), RNG.integers(20, size=120)


@pytest.mark.parametrize("routing", [False, True])
def test_grouped_encoding_matches_target_encoder(routing):
    with config_context(enable_metadata_routing=True):
        expected = TargetEncoder(smooth=3, cv=GroupKFold()).fit_transform(X, y, groups=GROUPS)
    with config_context(enable_metadata_routing=routing):
        encoded = MEstimateEncoder(m=3, cv=GroupKFold()).fit_transform(X, y, groups=GROUPS)
    assert_allclose(encoded, expected)


@config_context(enable_metadata_routing=True)
def test_pipeline_routes_groups_and_weights_to_encoder():
    weights = 1 + np.arange(120) % 3
    splits = list(GroupKFold().split(X, y, GROUPS))
    expected = MEstimateEncoder(cv=splits).fit_transform(X, y, weights)
    encoder = MEstimateEncoder(cv=GroupKFold()).set_fit_request(sample_weight=True)
    pipeline = make_pipeline(make_column_transformer((encoder, [0, 1])), "passthrough")
    assert_allclose(pipeline.fit_transform(X, y, groups=GROUPS, sample_weight=weights), expected)
    model = make_pipeline(encoder, LogisticRegression())
    scores = cross_validate(model, X, y, cv=GroupKFold(2), params={"groups": GROUPS})
    assert np.isfinite(scores["test_score"]).all()


@pytest.mark.parametrize("routing", [False, True])
def test_tree_passes_groups_to_splitter(routing):
    splits = list(GroupKFold().split(X, y, GROUPS))
    expected = SmoothedTreeClassifier(cv=splits, random_state=0).fit(X, y)
    pipeline = make_pipeline(SmoothedTreeClassifier(cv=GroupKFold(), random_state=0))
    with config_context(enable_metadata_routing=routing):
        pipeline.fit(X, y, **{"groups" if routing else "smoothedtreeclassifier__groups": GROUPS})
    assert_allclose(pipeline.predict_proba(X), expected.predict_proba(X))


def test_rejects_unused_metadata():
    with pytest.raises(InputError, match=r"groups requires .*got cv=5"):
        MEstimateEncoder().fit_transform(X, y, groups=GROUPS)
    with pytest.raises(InputError, match=r"groups requires .*got cv=None"):
        SmoothedTreeClassifier().fit(X, y, groups=GROUPS)
    with pytest.raises(TypeError, match="'weights'"):
        SmoothedTreeClassifier().fit(X, y, weights=GROUPS)


@pytest.mark.parametrize("output", ["rate", "adjusted"])
@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), TimeSeriesSplit(3, max_train_size=20, gap=5)])
def test_time_series_rows_are_encoded_from_earlier_rows(output, cv):
    encoded = MEstimateEncoder(cv=cv, output=output).fit_transform(X, y)
    for train, test in cv.split(X):
        expected = MEstimateEncoder(output=output).fit(X[train], y[train]).transform(X[test])
        assert_allclose(encoded[test], expected)
    rate = y[:30].mean()
    assert_allclose(encoded[:30], rate if output == "rate" else np.log(rate / (1 - rate)))


@pytest.mark.parametrize("cv", [ShuffleSplit(1), PredefinedSplit(np.arange(120) % 3 - 1)])
def test_rejects_untested_rows_unless_splits_move_forward(cv):
    with pytest.raises(InputError, match="exactly one test fold"):
        MEstimateEncoder(cv=cv).fit_transform(X, y)
