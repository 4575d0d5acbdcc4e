"""Priors of versions 2 and 3 give the results that were stored with them.

The tables are seeded simulations. Each holds the rows, and then what `estimate --use-prior` added.
"""

import json

import pandas as pd
import pytest
from helpers import ROOT

import smallsample as ss

FIXTURES = ROOT / "tests" / "fixtures" / "v2"
RESULTS = ["estimate", "lower", "upper", "p_above"]


def assert_matches_stored_results(name, rows, **predictors):
    prior = ss.load_prior(FIXTURES / name)
    result = ss.estimate(rows["successes"], rows["trials"], prior=prior, above=0.2, **predictors)
    pd.testing.assert_frame_equal(result[RESULTS], rows[RESULTS], rtol=0, atol=1e-6)


@pytest.mark.parametrize("table", ["trend-many-rows.csv", "trend-few-rows.csv"])
def test_loads_prior_with_size_trend(table):
    """A table of fewer than 12 rows uses the mixtures without the trend."""
    assert_matches_stored_results("trend.json", pd.read_csv(FIXTURES / table))


@pytest.mark.parametrize("table", ["parents-own-rows.csv", "parents-new-rows.csv"])
def test_loads_prior_with_parents_and_covariates(table):
    """Training rows must not count twice, and the new rows include unseen parents."""
    rows = pd.read_csv(FIXTURES / table)
    parents, covariates = rows[["region", "town"]], rows[["staff", "site"]]
    assert_matches_stored_results("parents.json", rows, within=parents, covariates=covariates)


@pytest.mark.parametrize("table", ["parents-own-rows.csv", "parents-new-rows.csv"])
def test_version_2_prior_gives_same_results_after_saving(table, tmp_path):
    ss.save_prior(ss.load_prior(FIXTURES / "parents.json"), tmp_path / "saved.json")
    rows = pd.read_csv(FIXTURES / table)
    parents, covariates = rows[["region", "town"]], rows[["staff", "site"]]
    assert_matches_stored_results(
        tmp_path / "saved.json", rows, within=parents, covariates=covariates
    )


@pytest.mark.parametrize("name", ["trend", "parents"])
def test_loads_version_3_prior(name):
    """The tables have training rows, new rows, only small groups, and a shifted level."""
    directory = FIXTURES.with_name("v3")
    for _, rows in pd.read_csv(directory / f"{name}-results.csv").groupby("table"):
        predictors = {}
        if name == "parents":
            predictors = {"within": rows[["region"]], "covariates": rows[["staff", "site"]]}
        assert_matches_stored_results(directory / f"{name}.json", rows, **predictors)


def test_version_3_stores_whether_single_beta_was_fitted(tmp_path):
    path = tmp_path / "prior.json"
    ss.save_prior(ss.learn_prior([3], [10]), path)
    path.write_text(path.read_text().replace("no prior can be fitted", "reworded"))
    assert ss.load_prior(path).fit.fitted is False


@pytest.mark.parametrize(
    ("key", "value"), [("training_rows", "AAAA"), ("training_rows", "?"), ("curves", [])]
)
def test_rejects_inconsistent_version_3_prior(key, value, tmp_path):
    stored = json.loads((FIXTURES.with_name("v3") / "parents.json").read_text())
    stored["priors"][""]["structure"][key] = value
    (tmp_path / "prior.json").write_text(json.dumps(stored))
    with pytest.raises(ss.InputError, match="not a saved prior"):
        ss.load_prior(tmp_path / "prior.json")
