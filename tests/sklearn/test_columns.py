"""The types of targets and columns that the estimators accept."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import VotingClassifier

from smallsample.errors import InputError
from smallsample.sklearn import MEstimateEncoder, MEstimateNB, SmoothedTreeClassifier

LARGE_IDS = [2**61 + 1, 2**61 + 1, 2**61 + 2, 2**61 + 2, None, None]


def predict_rates(model, X):
    return model.transform(X)[:, 0] if hasattr(model, "transform") else model.predict_proba(X)[:, 1]


@pytest.mark.parametrize("estimator_class", [MEstimateEncoder, MEstimateNB, SmoothedTreeClassifier])
@pytest.mark.parametrize("frequencies", [[4] * 30, [80, 40, 20, 10, 5, 3, 2, 2, 2]])
def test_integer_targets_are_classes(estimator_class, frequencies):
    y = np.repeat(np.arange(len(frequencies)), frequencies)
    assert estimator_class().fit(y[:, None], y).classes_.tolist() == list(range(len(frequencies)))


def test_voting_classifier_accepts_many_text_classes():
    y = np.repeat([f"class {index}" for index in range(25)], 8)
    X = np.repeat(np.arange(25), 8)[:, None]
    members = [("bayes", MEstimateNB()), ("tree", SmoothedTreeClassifier(random_state=0))]
    assert VotingClassifier(members, voting="soft").fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("estimator_class", [MEstimateEncoder, MEstimateNB])
@pytest.mark.parametrize(
    ("fitted", "changed", "message"),
    [
        ([3, 4], ["3", "4"], "had numbers in fit, but now has text: '3' at row 0"),
        ([3, 4], [3, "4"], "now has text: '4' at row 1"),
        ([3, 4], pd.Categorical(["3", "4"]), "now has text"),
        (["3", "4"], [np.nan, 4], "had text in fit, but now has numbers: 4.0 at row 1"),
        (pd.Categorical(["3", "4"]), [3, 4], "now has numbers"),
        ([True, False], ["True", "False"], "now has text"),
        (pd.to_datetime(["2020-01-01", "2021-01-01"]), ["2020-01-01"], "had dates in fit"),
        (pd.to_timedelta([1, 2], "s"), [1, 2], "had durations in fit"),
    ],
)
def test_rejects_changed_column_type(estimator_class, fitted, changed, message):
    model = estimator_class().fit(pd.DataFrame({"store": fitted}), [0, 1])
    with pytest.raises(InputError, match=f"column 'store' .*{message}"):
        predict_rates(model, pd.DataFrame({"store": changed}))


@pytest.mark.parametrize("estimator_class", [MEstimateEncoder, MEstimateNB])
@pytest.mark.parametrize(
    ("fitted", "equivalent"),
    [
        ([3, 4], pd.array([3, 4], "Float32")),
        ([3, 4], pd.Categorical([3, 4])),
        ([3, 4], [Decimal(3), Decimal(4)]),
        ([False, True], [0, 1]),
        (["a", "b"], pd.Categorical(["a", "b"], ["c", "b", "a"])),
        (["a", 4], pd.Series(["a", 4.0], dtype=object)),
        (pd.to_datetime(["2020-01-01", "2021-01-01"]), [dt.date(2020, 1, 1), dt.date(2021, 1, 1)]),
        (
            [dt.date(2020, 1, 1), dt.date(2021, 1, 1)],
            pd.Categorical([dt.date(2020, 1, 1), dt.date(2021, 1, 1)]),
        ),
    ],
)
def test_equal_values_match_across_dtypes(estimator_class, fitted, equivalent):
    X = pd.DataFrame({"x": fitted}).iloc[[0, 0, 1, 1]]
    model = estimator_class(m=2).fit(X, [0, 0, 1, 1])
    assert_allclose(predict_rates(model, pd.DataFrame({"x": equivalent})), [0.25, 0.75])
    for missing in (None, np.nan, pd.NaT):
        assert_allclose(predict_rates(model, pd.DataFrame({"x": [missing]})), [0.5])


@pytest.mark.parametrize("estimator_class", [MEstimateEncoder, MEstimateNB])
@pytest.mark.parametrize("missing", [None, np.nan])
def test_column_without_values_in_fit_accepts_any_type(estimator_class, missing):
    model = estimator_class().fit(pd.DataFrame({"x": [missing] * 4}), [0, 0, 0, 1])
    for value in ("a", 1.5, pd.Timestamp(0)):
        assert_allclose(predict_rates(model, pd.DataFrame({"x": [value]})), [0.25])


@pytest.mark.parametrize("estimator_class", [MEstimateEncoder, MEstimateNB])
@pytest.mark.parametrize("make_frame", [pl.DataFrame, pa.table])
def test_large_ids_with_nulls_stay_distinct(estimator_class, make_frame):
    model = estimator_class(m=2).fit(make_frame({"id": LARGE_IDS}), [0, 0, 1, 1, 0, 1])
    assert_allclose(
        predict_rates(model, make_frame({"id": LARGE_IDS[1:5]})), [0.25, 0.75, 0.75, 0.5]
    )
    assert_allclose(predict_rates(model, make_frame({"id": LARGE_IDS[1:3]})), [0.25, 0.75])


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: pd.to_timedelta(x, "s"),
        lambda x: pd.Series([dt.timedelta(seconds=int(value)) for value in x], dtype=object),
        lambda x: pd.array(pd.to_timedelta(x, "s"), pd.ArrowDtype(pa.duration("ms"))),
        lambda x: pd.array(pd.to_datetime(x, unit="D").date, pd.ArrowDtype(pa.date32())),
        lambda x: pd.to_datetime(x, unit="h", utc=True).tz_convert("Asia/Tokyo"),
        lambda x: pd.to_datetime(x, unit="s").time,
        lambda x: pd.to_datetime(x, unit="D").to_period("D"),
    ],
)
def test_temporal_columns_are_binned_like_numbers(convert):
    rng = np.random.default_rng(0)
    x = rng.permutation(5000)[:400] * 4
    y = rng.random(400) < x / 20000
    X, numbers = pd.DataFrame({"x": convert(x)}), pd.DataFrame({"x": x + 0.5})
    X.iloc[::50] = numbers.iloc[::50] = None
    expected = MEstimateNB().fit(numbers[:300], y[:300]).predict_proba(numbers[300:])
    assert_allclose(MEstimateNB().fit(X[:300], y[:300]).predict_proba(X[300:]), expected)


@pytest.mark.parametrize("convert", [float, str, lambda value: str(int(value))])
def test_rejects_placeholder_among_numbers(convert):
    values = [convert(value) for value in np.arange(300) / 2]
    values[217] = "n/a"
    X, y = pd.DataFrame({"dose": values}), np.arange(300) % 2
    with pytest.raises(InputError, match="'dose' has numbers, but also the text 'n/a' at row 217"):
        MEstimateNB().fit(X, y)
    assert MEstimateNB().fit(X.astype("category"), y).n_features_in_ == 1
    assert MEstimateNB(bins=None).fit(X, y).n_features_in_ == 1


@pytest.mark.filterwarnings("error")
def test_warns_for_measurements_as_text_but_not_for_codes():
    y = np.arange(300) % 2
    with pytest.warns(UserWarning, match="'dose' has numbers as text"):
        MEstimateNB().fit(pd.DataFrame({"dose": (np.arange(300) / 8).astype(str)}), y)
    codes = {"region": (np.arange(300) % 30).astype(str), "doors": ["2", "4", "more"] * 100}
    MEstimateNB().fit(pd.DataFrame(codes), y)
