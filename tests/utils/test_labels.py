"""Every public function takes pandas, polars and Arrow, pairs by label and keeps the labels."""

import io
import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import run_command
from pandas.testing import assert_frame_equal, assert_series_equal

import smallsample as ss
from smallsample.estimators import ESTIMATORS
from smallsample.utils.labels import to_pandas

DATA = pd.DataFrame(
    {
        "s": [1, 9, 0, 14, 3],
        "n": [10, 100, 4, 20, 30],
        "f": [9, 91, 4, 6, 27],
        "p": [0.1, 0.15, 0.2, 0.25, 0.3],
        "m": [1.0, 5.0, 2.0, 30.0, 8.0],
    },
    index=pd.Index(["ash", "box", "cob", "elm", "fir"], name="tree"),
)
COLUMNS = {
    "pandas": lambda column: column,
    "nullable": lambda column: column.convert_dtypes(),
    "dict": lambda column: column.to_dict(),
    "frame": lambda column: column.to_frame(),
    "polars": pl.from_pandas,
    "polars frame": lambda column: pl.from_pandas(column).to_frame(),
    "arrow": pa.array,
    "chunked": lambda column: pa.chunked_array([column.iloc[:2], column.iloc[2:]]),
}
FRAMES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "batch": lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
}
# Each function, called on the columns that `get_column` returns.
BY_ROW = {
    **{
        name: lambda get_column, name=name: getattr(ss, name)(get_column("s"), get_column("n"))
        for name in [*ESTIMATORS, "is_small_sample", "is_large_enough"]
    },
    "m_estimate": lambda get_column: ss.m_estimate(
        get_column("s"), get_column("n"), m=get_column("m"), prior=get_column("p")
    ),
    "noisy_prior_median": lambda get_column: ss.noisy_prior_median(
        get_column("s"), get_column("n"), get_column("p"), get_column("p")
    ),
    "estimate": lambda get_column: ss.estimate(
        get_column("s"), get_column("n"), prior=get_column("p"), m=get_column("m")
    )["upper"],
    "posterior": lambda get_column: ss.posterior(get_column("m"), get_column("p")),
    "adjust_pvalues": lambda get_column: ss.adjust_pvalues(get_column("p")),
}
SUMMARIES = {
    "fit_prior": lambda get_column: ss.fit_prior(get_column("s"), get_column("n")).m,
    "learn_prior": lambda get_column: ss.learn_prior(get_column("s"), get_column("n")).rate,
    "compare_methods": lambda get_column: ss.compare_methods(
        get_column("s"), get_column("n"), splits=1
    )["brier"],
    "amae": lambda get_column: ss.amae(get_column("p")),
    "adiff": lambda get_column: ss.adiff(get_column("s"), get_column("m")),
    "map_mean": lambda get_column: ss.map_mean(get_column("s"), sigma=get_column("m")),
    "map_median": lambda get_column: ss.map_median(get_column("s"), weights=get_column("m")),
    "map_regression": lambda get_column: ss.map_regression(
        get_column("n"), get_column("s"), sigma=get_column("m")
    ),
}
ONE_COLUMN = {"amae", "adjust_pvalues"}
CALLS = BY_ROW | SUMMARIES


def get_array(name):
    return DATA[name].to_numpy()


def transform_later_columns(transform):
    """Build a getter that applies `transform` to every column after the first."""
    requested = []

    def get_column(name):
        requested.append(name)
        return DATA[name] if len(requested) == 1 else transform(DATA[name])

    return get_column


@pytest.mark.parametrize("library", COLUMNS)
@pytest.mark.parametrize("name", CALLS)
def test_all_column_types_match_array_results(name, library):
    result = CALLS[name](lambda column: COLUMNS[library](DATA[column]))
    np.testing.assert_allclose(result, CALLS[name](get_array), rtol=1e-12)
    if name in BY_ROW and library in ("pandas", "nullable", "dict", "frame"):
        assert list(result.index) == list(DATA.index)


@pytest.mark.parametrize("name", sorted(set(CALLS) - ONE_COLUMN))
def test_aligns_shuffled_index_and_rejects_different_labels(name):
    rng, expected = np.random.default_rng(7), CALLS[name](get_array)
    for _ in range(3):
        result = CALLS[name](
            transform_later_columns(lambda column: column.sample(frac=1, random_state=rng))
        )
        np.testing.assert_allclose(result, expected, rtol=1e-12)
    with pytest.raises(ss.InputError, match=r"different labels.*'fir'.*'yew'"):
        CALLS[name](transform_later_columns(lambda column: column.rename({"fir": "yew"})))


def test_duplicate_labels_align_only_in_same_order():
    s = pd.Series([1, 2, 3], ["a", "a", "b"])
    assert ss.relative_frequency(s, s * 2).tolist() == [0.5] * 3
    with pytest.raises(ss.InputError, match="repeat: 'a'"):
        ss.laplace(s, s[::-1])


def test_aligns_multiindex_and_missing_labels():
    index = pd.MultiIndex.from_tuples([("x", 1), ("x", 2), ("y", 1)], names=["shop", "day"])
    s = pd.Series([1, 2, 3], index)
    assert ss.relative_frequency(s, (4 * s).swaplevel()[::-1]).to_dict() == dict.fromkeys(
        index, 0.25
    )
    assert ss.estimate(s, 9, m=2, versus=("x", 2))["p_better"].isna().tolist() == [
        False,
        True,
        False,
    ]
    s = pd.Series([1, 2], ["a", None])
    assert ss.relative_frequency(s, 4 * s[::-1]).tolist() == [0.25, 0.25]


def test_series_aligns_to_matching_frame_axis():
    s = pd.DataFrame([[1, 2], [3, 4]], ["a", "b"], ["x", "y"])
    assert_frame_equal(ss.relative_frequency(s, {"b": 10, "a": 5}), s.div([5, 10], axis=0))
    assert_frame_equal(ss.relative_frequency(s, {"y": 10, "x": 5}), s / [5, 10])
    assert_frame_equal(ss.relative_frequency(s, 2 * s.iloc[::-1, ::-1]), s * 0 + 0.5)
    assert ss.amae(s, axis=0).to_dict() == {"x": 2, "y": 3}
    assert ss.adiff(s, s.iloc[::-1, ::-1] * 2, axis=1).to_dict() == {"a": 1.5, "b": 3.5}
    with pytest.raises(ss.InputError, match="both the rows and the columns"):
        ss.laplace(s.set_axis(["a", "b"], axis=1), {"a": 9, "b": 9})


def test_column_vector_does_not_broadcast_to_square():
    expected = ss.fit_prior(get_array("s"), get_array("n"))
    assert ss.fit_prior(DATA[["s"]], DATA["n"]) == expected
    assert ss.fit_prior(DATA[["s"]], DATA[["n"]].to_numpy()) == expected
    with pytest.raises(ss.InputError, match="shape"):
        ss.fit_prior(DATA[["s"]].to_numpy(), DATA["n"])


def test_errors_name_invalid_value_by_label():
    with pytest.raises(ss.InputError, match=r"trials\['b'\] is -1"):
        ss.estimate({"a": 1, "b": 2}, {"b": -1, "a": 5})
    with pytest.raises(ss.InputError, match=r"successes\[1\] is nan"):
        ss.laplace(pl.Series([1, None]), 3)


def test_versus_accepts_label_or_position():
    by_label = ss.estimate(DATA["s"], DATA["n"], versus="cob")
    assert_frame_equal(by_label, ss.estimate(DATA["s"], DATA["n"], versus=2))
    numbered = ss.estimate(pd.Series([1, 2, 3], [2, 0, 1]), 9, m=2, versus=0)
    assert numbered["p_better"].isna().tolist() == [False, True, False]
    with pytest.raises(ss.InputError, match="'oak', but the labels are 'ash'"):
        ss.estimate(DATA["s"], DATA["n"], versus="oak")


def test_estimate_returns_plain_dataframe():
    table = ss.estimate(DATA["s"], DATA["n"])
    assert table.nlargest(1, "estimate").index.tolist() == ["elm"]
    assert len(pd.concat([table, table]).melt()) == 2 * table.size
    assert table.merge(table, on="tree").shape == (5, 10)
    assert table.groupby("small_sample").apply(len).tolist() == [2, 3]
    assert table.agg("max")["rate"] == 0.7
    assert_frame_equal(pd.read_parquet(io.BytesIO(table.to_parquet())), table)


@pytest.mark.parametrize("library", FRAMES)
def test_accepts_frames_of_all_libraries(library):
    convert_frame = FRAMES[library]
    rows = pd.DataFrame({"shop": list("qqpqp"), "day": [1, 1, 1, 2, 1], "y": list("zzaaz")})
    counts = ss.count_outcomes(convert_frame(rows), "y", ["shop", "day"])
    result = ss.estimate_classes(counts, "laplace")["estimate"]
    assert result.index.names == ["shop", "day", "y"]
    assert [result["q", 1, "z"], result["q", 2, "a"]] == pytest.approx([3 / 4, 2 / 3])

    classes = ss.estimate_classes(convert_frame(DATA[["s", "f"]].reset_index()), "laplace")
    assert classes["estimate"]["elm", "f"] == pytest.approx(7 / 22)

    costs = convert_frame(pd.DataFrame({"do": ["sow", "wait"], "wet": [0, 6], "dry": [10, 2]}))
    decision = ss.decide({"dry": 0.75, "wet": 0.25}, costs)
    assert (decision.action, decision.risks.to_dict()) == ("wait", {"sow": 7.5, "wait": 3})

    likelihoods = convert_frame(pd.DataFrame({"bent": [0.9, 0.9], "fair": [0.5, 0.5]}))
    probabilities = ss.posterior({"fair": 3, "bent": 1}, likelihoods)
    assert probabilities.to_dict() == pytest.approx({"fair": 75 / 156, "bent": 81 / 156})

    coefficients = ss.map_regression(
        convert_frame(DATA[["n", "m"]]), 1 + 2 * get_array("n") - get_array("m")
    )
    assert coefficients.to_dict() == pytest.approx({"intercept": 1, "n": 2, "m": -1})

    scores = pd.DataFrame({"task": list("abcd"), "u": [0.5, 0.6, 0.7, 0.8], "v": [0.1] * 4})
    assert dict(ss.rank(convert_frame(scores), higher_is_better=True).mean_ranks) == {
        "u": 1,
        "v": 2,
    }


@pytest.mark.parametrize("library", COLUMNS)
def test_decide_and_good_turing_accept_all_column_types(library):
    probabilities = COLUMNS[library](DATA["p"])
    assert ss.most_probable(probabilities) == (4 if library[:5] in "polar arrow chunk" else "fir")
    assert ss.decide(probabilities, [get_array("s"), get_array("n")]).risks == pytest.approx(
        [5.85, 30.8]
    )
    assert ss.good_turing(COLUMNS[library](DATA["s"] + 1)).unseen_mass == pytest.approx(
        ss.good_turing(get_array("s") + 1).unseen_mass
    )


def test_estimate_classes_aligns_options_by_label():
    counts = DATA[["s", "f"]]
    result = ss.estimate_classes(counts, m=DATA["m"][::-1], versus="box")
    assert_frame_equal(result, ss.estimate_classes(counts, m=get_array("m"), versus=1))
    priors = {name: ss.learn_prior(DATA[name], DATA["n"]) for name in ("f", "s")}
    assert_frame_equal(
        ss.estimate_classes(counts, priors=priors),
        ss.estimate_classes(counts, priors=[priors["s"], priors["f"]]),
    )


def test_decide_labels_actions():
    costs = {"sow": {"wet": 0, "dry": 10}, "wait": {"dry": 2, "wet": 6}}
    decision = ss.decide({"wet": 0.5, "dry": 0.5}, costs, decline_cost=3.5)
    assert (decision.action, decision.position) == ("(decline)", -1)
    assert decision.flips == ((0.375, "wait", "(decline)"), (0.65, "(decline)", "sow"))
    assert ss.decide({"wet": 0.9, "dry": 0.1}, {"sow": [0, 10], "wait": [6, 2]}).action == "sow"
    with pytest.raises(ss.InputError, match="'damp'"):
        ss.decide({"damp": 0.5, "dry": 0.5}, costs)


def test_regression_prior_aligns_with_coefficient_names():
    x, mean = DATA[["n", "m"]], {"m": 3.0, "intercept": 1.0, "n": 2.0}
    result = ss.map_regression(x, DATA["s"], prior=(mean, 1e-9))
    assert result.to_dict() == pytest.approx(mean)
    with pytest.raises(ss.InputError, match="x must be numbers"):
        ss.map_regression(x.reset_index(), get_array("s"))


def test_result_representations_escape_names():
    decision = ss.decide([1.0], {"<b>\x1b": [1], "b": [2]})
    assert "&lt;b&gt;" in decision._repr_html_() and "<b>" not in decision._repr_html_()
    assert repr(decision) == r"Decision(action='<b>\x1b', risks={'<b>\x1b': 1, 'b': 2}, flips=[])"
    assert "<td>0.25</td>" in ss.fit_prior([1, 2], [4, 8])._repr_html_()
    assert "<td>0.5</td>" in ss.learn_prior(1, 2)._repr_html_()
    assert "<td>367</td>" in ss.shortest_sample(0.01)._repr_html_()
    assert "<td>0.5</td>" in ss.continuous_posterior(lambda p: 0, (0, 1))._repr_html_()


def test_estimators_pickle_and_do_not_import_pandas_for_arrays():
    laplace = pickle.loads(pickle.dumps(ss.laplace))
    assert_series_equal(laplace({"a": 1}, 2), pd.Series({"a": 0.5}, name="laplace"))
    program = (
        "import sys, smallsample as ss; ss.laplace([1], 2); ss.decide([1], [[1]]); "
        "ss.fit_prior([1], [2]); print({'pandas', 'narwhals'} & set(sys.modules))"
    )
    assert run_command(sys.executable, "-c", program).stdout.strip() == "set()"


@pytest.mark.parametrize(
    "ids", [[2**53 + 1, None, 2**53], [-(2**62) - 1, None, 5], [2**64 - 1, None]]
)
def test_to_pandas_keeps_large_integers_with_nulls(ids):
    column = pl.Series("id", ids, pl.UInt64 if ids[0] > 2**63 else pl.Int64)
    frame = column.to_frame().with_columns(small=pl.col("id") % 2)
    expected = [pd.NA if value is None else value for value in ids]
    for value in (column, column.to_arrow()):
        assert to_pandas(value).tolist() == expected
    for value in (frame, frame.lazy(), frame.to_arrow()):
        assert to_pandas(value)["id"].tolist() == expected
        assert to_pandas(value)["small"].dtype == float


def test_count_outcomes_keeps_large_ids_with_nulls_distinct():
    rows = pl.DataFrame({"id": [2**60, 2**60 + 1, 2**60 + 1, None], "won": [1, 0, 1, 1]})
    counts = ss.count_outcomes(rows, "won", "id")
    assert counts.loc[[2**60, 2**60 + 1]].sum(axis=1).tolist() == [1, 2]
