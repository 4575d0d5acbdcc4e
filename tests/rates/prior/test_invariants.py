"""Properties that hold for any table, on seeded random designs."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special

import smallsample as ss
from smallsample.rates.api import build_rate_model

SEEDS = range(16)
COLUMNS = ["estimate", "lower", "upper"]


@cache
def make_design(seed):
    """Return a table, and the names of its parents and of its covariates."""
    rng = np.random.default_rng(seed)
    row_count = rng.choice([12, 60, 150])
    table = pd.DataFrame(
        {
            "parent": [f"p{code}" for code in rng.integers(rng.choice([3, 20]), size=row_count)],
            "label": rng.choice(list("abcd"), row_count),
            "x": rng.normal(size=row_count),
            "z": rng.lognormal(0, 2, row_count),
        }
    )
    logits = rng.uniform(-6, 3) + rng.normal(0, rng.choice([0.05, 0.4]), row_count)
    for name in ("parent", "label"):
        codes, labels = pd.factorize(table[name])
        logits += rng.normal(0, rng.choice([0, 0.5, 1.5]), labels.size)[codes]
    logits += rng.choice([0, 0.7]) * table["x"].to_numpy() ** rng.choice([1, 2])
    table["n"] = np.ceil(rng.lognormal(rng.uniform(3, 7), rng.uniform(0, 1.5), row_count))
    logits += rng.choice([0, 0.3]) * np.log(table["n"] / table["n"].median())
    table["s"] = rng.binomial(table["n"].astype(int), special.expit(logits))
    if seed % 4 == 0:
        return table, [], []
    return table, ["parent"], ["label", "x", "z"]


def build_model(table, parents, covariates):
    predictors = {"within": table[parents], "covariates": table[covariates]}
    return build_rate_model(table["s"], table["n"], **predictors)[0]


@cache
def fit_design(seed):
    model = build_model(*make_design(seed))
    return model, pd.DataFrame(model.compute_columns())[COLUMNS]


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_is_finite(seed):
    result = fit_design(seed)[1]
    assert result["estimate"].between(result["lower"], result["upper"]).all()
    assert ((result["lower"] >= 0) & (result["lower"] < result["upper"])).all()
    assert (result["upper"] <= 1).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_prior_reproduces_pooled_total(seed):
    """The tolerance is the sampling error of the total, since the fit weights groups otherwise."""
    model, _ = fit_design(seed)
    residuals = (
        model.successes - model.trials * model.prior.select_rows(np.arange(model.trials.size)).rate
    )
    rarer_total = min(model.successes.sum(), (model.trials - model.successes).sum())
    assert abs(residuals.sum()) < 2 * np.linalg.norm(residuals) + 0.02 * rarer_total


@pytest.mark.parametrize("seed", SEEDS)
def test_order_of_rows_and_columns_does_not_matter(seed):
    table, parents, covariates = make_design(seed)
    shuffled = table.sample(frac=1, random_state=seed)
    columns = build_model(shuffled, parents, covariates[::-1]).compute_columns()
    result = pd.DataFrame(columns, shuffled.index)[COLUMNS].sort_index()
    np.testing.assert_allclose(result, fit_design(seed)[1], rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_saved_prior_reproduces_results(seed, tmp_path):
    (table, parents, covariates), (model, expected) = make_design(seed), fit_design(seed)
    ss.save_prior(model.source, tmp_path / "prior.json")
    predictors = {"within": table[parents], "covariates": table[covariates]}
    prior = ss.load_prior(tmp_path / "prior.json")
    result = ss.estimate(table["s"], table["n"], prior=prior, **predictors)
    np.testing.assert_allclose(result[COLUMNS], expected, rtol=1e-8)


@pytest.mark.parametrize("seed", SEEDS)
def test_sentences_agree_with_numbers(seed, cli, write):
    table, parents, covariates = make_design(seed)
    path = write(table[[*parents, *covariates, "s", "n"]].rename_axis("id").to_csv())
    flags = ["--within", *parents, "--covariate", *covariates] if parents else []
    text = cli("estimate", path, "--successes", "s", "--trials", "n", *flags).stdout
    number = r"([\d.e+-]*\d)"

    pattern = rf"mean {number}, with 80% of the true rates between {number} and {number}"
    mean, lower, upper = map(float, re.search(pattern, text).groups())
    estimates = fit_design(seed)[1]["estimate"]
    assert mean == pytest.approx(estimates.mean(), abs=(upper - lower) / 5)
    assert estimates.between(lower, upper).mean() > 0.65
    assert not re.search(r"\bm (is|about)", text)
    for direction, small, large in re.findall(
        rf"have (\w+) rates\. The mean goes from {number} to {number}", text
    ):
        assert (float(large) > float(small)) == (direction == "higher")
    for direction, *ratios in re.findall(
        rf"rate (rises|falls) .* by {number} \(95% interval {number} to {number}", text
    ):
        assert all((float(ratio) > 1) == (direction == "rises") for ratio in ratios)
