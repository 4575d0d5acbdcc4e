"""A learnt prior, applied to other tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import smallsample as ss
from smallsample.rates.api import build_rate_model

PARENTS = np.arange(300) // 10
PARENT_EFFECTS = np.random.default_rng(0).normal(0, 0.6, 30)[PARENTS]


def draw_table(seed, effects=0.0, slope=0.0):
    rng = np.random.default_rng(seed)
    trials = np.rint(np.exp(rng.uniform(0, 6, 300))).astype(int)
    mean = special.expit(-2 + slope * np.log(trials) + effects)
    rates = rng.beta(120 * mean, 120 * (1 - mean))
    return pd.DataFrame({"s": rng.binomial(trials, rates), "n": trials, "rate": rates})


def apply_prior(prior, table, **predictors):
    """Return the coverage and the shift."""
    model, _ = build_rate_model(table["s"], table["n"], prior=prior, **predictors)
    columns = model.compute_columns()
    return table["rate"].between(columns["lower"], columns["upper"]).mean(), model.prior.shift


@pytest.mark.parametrize("drift", [-0.7, 0, 0.7])
@pytest.mark.parametrize("slope", [0, 0.3])
@pytest.mark.parametrize(("within", "effects"), [(None, 0), (PARENTS, PARENT_EFFECTS)])
def test_level_follows_drift(within, effects, slope, drift):
    results = []
    for seed in (1, 3):
        training = draw_table(seed, effects, slope)
        prior = ss.learn_prior(training["s"], training["n"], within=within)
        results.append(
            apply_prior(prior, draw_table(seed + 1, effects + drift, slope), within=within)
        )
    coverage, shift = np.mean(results, axis=0)
    assert coverage > 0.9
    assert shift == pytest.approx(drift, abs=0.15 if drift else 0)


@pytest.mark.parametrize(("min_trials", "max_trials"), [(1, 7), (1, 30), (50, 500)])
def test_trend_applies_to_subset_of_sizes(min_trials, max_trials):
    training, new = draw_table(1, slope=0.3), draw_table(2, slope=0.3)
    subset = new[new["n"].between(min_trials, max_trials)]
    assert apply_prior(ss.learn_prior(training["s"], training["n"]), subset)[0] > 0.9


def test_training_rows_count_once():
    table = draw_table(1, PARENT_EFFECTS, 0.3).assign(parent=PARENTS)
    new = draw_table(2, PARENT_EFFECTS, 0.3).assign(parent=PARENTS).query("n > 50")[:4]
    prior = ss.learn_prior(table["s"], table["n"], within=table["parent"])

    def estimate(*parts):
        rows = pd.concat(parts, ignore_index=True)
        result = ss.estimate(rows["s"], rows["n"], prior=prior, within=rows["parent"])
        return result[["estimate", "lower", "upper"]].to_numpy()

    np.testing.assert_allclose(estimate(table[::3]), estimate(table)[::3])
    with_all, with_some = (estimate(part, new)[-4:] for part in (table, table[::2]))
    np.testing.assert_allclose(with_some, with_all)


def test_new_rows_that_equal_training_rows_by_chance_still_count():
    rng, parents = np.random.default_rng(0), np.arange(400) // 4
    rates = special.expit(rng.normal(0, 1.5, 100))[parents]
    prior = ss.learn_prior(rng.binomial(1, rates), 1, within=parents)
    model, _ = build_rate_model(rng.binomial(1, rates), 1, prior=prior, within=parents)
    weight, training_weight = (
        statistics.cross_products[1, 1]
        for statistics in (model.prior.effects.statistics, prior.fitted_effects.statistics)
    )
    assert weight / training_weight == pytest.approx(2, abs=0.2)
