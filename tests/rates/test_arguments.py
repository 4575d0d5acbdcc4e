"""`within`, `covariates`, `versus` and `best` in the public functions."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import smallsample as ss


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"region": np.repeat(list("abc"), 8), "x": rng.normal(size=24), "n": 50},
        [f"g{index}" for index in range(24)],
    )
    return rows.assign(s=rng.binomial(50, np.repeat([0.1, 0.3, 0.6], 8)))


def compute_estimates(table, **options):
    return ss.estimate(table["s"], table["n"], **options)["estimate"].to_numpy()


def test_container_types_give_equal_estimates(table):
    region, x = table["region"], table["x"]
    expected = compute_estimates(table, within=region, covariates=table[["x"]])
    assert expected != pytest.approx(compute_estimates(table))
    for within, covariates in [
        (region.tolist(), x.to_numpy()[:, None]),
        (region[::-1], table[["x"]].sample(frac=1, random_state=1)),
        (region[::-1].to_dict(), {"x": x[::-1]}),
        (pl.Series(region.tolist()), pl.DataFrame({"x": x.tolist()})),
        (pa.table({"region": region.tolist()}), pa.array(x.tolist())),
    ]:
        assert compute_estimates(table, within=within, covariates=covariates) == pytest.approx(
            expected
        )


def test_rejects_invalid_predictors(table):
    for options, message in [
        ({"within": table["region"].mask(table.index == "g5")}, "within: row g5, column 'region'"),
        ({"covariates": [1.0] * 23 + [None]}, "row g23"),
        ({"within": ["a", "b"]}, "within has 2 rows, but the counts have 24"),
        ({"within": "region"}, "a value for each row"),
        ({"within": table["region"][1:]}, "different labels"),
        ({"within": table["region"], "m": 2}, "only the learnt method"),
        ({"within": table["region"], "prior": ss.learn_prior([1, 4], 9)}, "cannot use region"),
    ]:
        with pytest.raises(ss.InputError, match=message):
            compute_estimates(table, **options)


def test_new_group_gets_prior_of_its_parent(table):
    prior = ss.learn_prior(table["s"], table["n"], within=table["region"])
    new = ss.estimate([0, 0, 0], 0, prior=prior, within=["a", "c", "z"])
    assert new["estimate"].tolist() == pytest.approx([0.1, 0.6, 0.3], abs=0.07)
    assert "prior_mean" not in new.attrs


def test_versus_and_best_compare_within_parents():
    index = pd.MultiIndex.from_product([["x", "y"], ["old", "new"]])
    successes = pd.Series([2000, 3000, 30000, 25000], index)
    within = index.get_level_values(0)
    result = ss.estimate(successes, 100_000, within=within, versus="old", best="lowest")
    assert result["difference"].tolist() == pytest.approx(
        [np.nan, 0.01, np.nan, -0.05], abs=2e-3, nan_ok=True
    )
    assert result["p_best"].tolist() == pytest.approx([1, 0, 0, 1], abs=1e-3)


def test_estimate_classes_uses_parents():
    counts = [[40, 5, 5]] * 6 + [[5, 5, 40]] * 6 + [[0, 0, 0]]
    result = ss.estimate_classes(counts, within=["a"] * 6 + ["b"] * 7)
    assert result["estimate"].tail(3).tolist() == pytest.approx([0.1, 0.1, 0.8], abs=0.06)


def test_compare_methods_is_invariant_to_row_order(table):
    def compare_rows(rows):
        return ss.compare_methods(
            rows["s"], rows["n"], splits=2, within=rows["region"], covariates=rows[["x"]]
        )

    pd.testing.assert_frame_equal(compare_rows(table), compare_rows(table[::-1]), check_exact=True)
