"""Parents and covariates, on tables whose true effects are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, optimize, special

import smallsample as ss
from smallsample.rates.api import build_rate_model
from smallsample.rates.prior.diagnostics import compute_diagnostics
from smallsample.rates.prior.effect_summaries import CurvedEffect, NumericEffect


def draw_groups(rng, logits, m, trials):
    """Return the successes, the true rates, and the posterior means under the true prior."""
    mean = special.expit(logits)
    rates = rng.beta(m * mean, m * (1 - mean))
    successes = rng.binomial(trials, rates)
    return successes, rates, (successes + m * mean) / (trials + m)


def compute_rmse_ratio(table, rates, ideal):
    return np.sqrt(np.mean((table["estimate"] - rates) ** 2) / np.mean((ideal - rates) ** 2))


def summarize_effects(successes, trials, **predictors):
    return compute_diagnostics(build_rate_model(successes, trials, **predictors)[0]).effects


def fit_by_quadrature(outcomes, covariate):
    """Return the slope, its standard error and the parents' std, by marginal likelihood."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)

    def compute_loss(point):
        logits = point[0] + point[1] * covariate[..., None] + point[2] * nodes
        log_likelihood = special.log_expit(logits * (2 * outcomes[..., None] - 1)).sum(axis=1)
        return -special.logsumexp(log_likelihood, b=weights, axis=1).sum()

    mode = optimize.minimize(compute_loss, [0, 0, 1]).x
    steps = 1e-3 * np.eye(3)
    hessian = [
        [
            sum(i * j * compute_loss(mode + i * row + j * column) for i in (-1, 1) for j in (-1, 1))
            for column in steps
        ]
        for row in steps
    ]
    return mode[1], np.sqrt(np.linalg.inv(np.array(hessian) / 4e-6)[1, 1]), abs(mode[2])


@pytest.mark.parametrize("is_within_parent", [True, False])
@pytest.mark.parametrize(("outcome_count", "std", "intercept"), [(3, 1.5, -1.5), (6, 2.0, 0.0)])
def test_slope_matches_quadrature(outcome_count, std, intercept, is_within_parent):
    rng, shape = np.random.default_rng(outcome_count), (250, outcome_count)
    covariate = np.broadcast_to(rng.normal(size=shape if is_within_parent else (250, 1)), shape)
    logits = intercept + 0.9 * covariate + rng.normal(0, std, (250, 1))
    outcomes = rng.binomial(1, special.expit(logits))
    expected_slope, expected_error, expected_std = fit_by_quadrature(outcomes, covariate)

    parents = np.arange(outcomes.size) // outcome_count
    parent, slope = summarize_effects(
        outcomes.ravel(), 1, within=parents, covariates=covariate.ravel()
    )
    assert slope.log_odds_ratio == pytest.approx(expected_slope, abs=expected_error / 3)
    assert (slope.upper - slope.lower) / 3.92 == pytest.approx(expected_error, rel=0.08)
    assert parent.standard_deviation == pytest.approx(expected_std, rel=0.08)


def test_weak_slope_is_reported_without_shrinkage():
    successes, covariate = np.tile([20, 22], 40), np.tile([0, 1], 40)
    (effect,) = summarize_effects(successes, 100, covariates=covariate)
    assert effect.log_odds_ratio == pytest.approx(np.log(22 / 78 / (20 / 80)), rel=0.02)


@pytest.mark.parametrize("label_count", [4, 100])
def test_strong_label_is_an_effect(label_count):
    rng, labels = np.random.default_rng(0), np.arange(6 * label_count) // 6
    successes = rng.binomial(1500, np.where(labels == 0, 0.35, 0.002))
    prior = ss.learn_prior(successes, 1500, covariates={"label": pd.Categorical(labels)})
    new_rows = ss.estimate([0, 0], 0, prior=prior, covariates={"label": pd.Categorical([0, 1])})
    assert new_rows["estimate"][0] == pytest.approx(0.35, abs=0.02)
    assert new_rows["estimate"][1] == pytest.approx(0.002, abs=0.001)


def test_large_group_is_as_precise_as_on_its_own():
    rng = np.random.default_rng(1)
    trials, parents = np.tile([700, 30], 7), np.arange(14) // 2
    logits = rng.normal(0, 1, 7)[parents] + rng.normal(0, 0.2, 14)
    successes = rng.binomial(trials, special.expit(logits))
    learnt, wilson = (
        (table["upper"] - table["lower"])[::2]
        for table in (
            ss.estimate(successes, trials, within=parents),
            ss.estimate(successes, trials, "relative_frequency"),
        )
    )
    assert (learnt < 1.02 * wilson).all()


def test_rare_real_lifts_are_covered():
    covered, parents = [], np.arange(200) // 2
    index = pd.MultiIndex.from_product([range(5), ["control", "treatment"]])
    for seed in range(12):
        rng = np.random.default_rng(seed)
        rates = rng.uniform(0.04, 0.06, 100)[parents]
        rates[1:10:2] *= 1.2
        successes = rng.binomial(10_000, rates)
        prior = ss.learn_prior(successes, 10_000, within=parents)
        counts = pd.Series(successes[:10], index)
        table = ss.estimate(counts, 10_000, prior=prior, within=parents[:10], versus="control")[
            1::2
        ]
        differences = rates[1:10:2] - rates[:10:2]
        covered.append(table["difference_upper"] >= differences)
    assert np.mean(covered) >= 0.7


COVARIATES = {  # the values and the effect, from a standard normal variable
    "lognormal": lambda z: (np.exp(2 * z), 0.6 * z),
    "u_shaped": lambda z: (z, 0.4 * z**2),
    "mistyped": lambda z: (np.append(z[:-1], 9999), 0.6 * z),
    "periodic": lambda z: (z, 0.6 * np.cos(3 * z)),
    "linear": lambda z: (z, 0.6 * z),
}


@pytest.mark.parametrize("name", COVARIATES)
def test_covariate_is_curved_only_if_its_effect_is(name):
    rng = np.random.default_rng(0)
    covariate, effect = COVARIATES[name](rng.normal(size=400))
    trials = rng.geometric(1 / 40, 400)
    successes, rates, ideal = draw_groups(rng, effect - 1.5, 80, trials)
    table = ss.estimate(successes, trials, covariates=covariate)
    assert compute_rmse_ratio(table, rates, ideal) < 1.15
    (summary,) = summarize_effects(successes, trials, covariates=covariate)
    assert isinstance(summary, NumericEffect if name == "linear" else CurvedEffect)


@pytest.mark.parametrize("size_trend", [None, True])
def test_covariates_may_be_splines_of_trials(size_trend):
    rng = np.random.default_rng(0)
    trials = np.rint(np.exp(rng.uniform(0, 7, 400))).astype(int)
    successes, rates, ideal = draw_groups(rng, 0.3 * np.log(trials) - 2.5, 60, trials)
    knots = np.pad(np.linspace(0, 7.1, 4), 3, mode="edge")
    splines = interpolate.BSpline.design_matrix(np.log(trials), knots, 3).toarray()
    table = ss.estimate(successes, trials, covariates=splines, size_trend=size_trend)
    assert compute_rmse_ratio(table, rates, ideal) < 1.25


@pytest.mark.parametrize(("low_m", "has_precision_effects"), [(6, True), (300, False)])
def test_parents_have_own_variance_only_if_they_differ(low_m, has_precision_effects):
    rng, parents = np.random.default_rng(0), np.arange(600) // 30
    trials, m = rng.geometric(1 / 50, 600), np.where(parents % 2, 300, low_m)
    successes, rates, ideal = draw_groups(rng, rng.normal(-1, 0.5, 20)[parents], m, trials)
    prior = ss.learn_prior(successes, trials, within=parents)
    assert (prior.fitted_effects.precision_effects is not None) == has_precision_effects
    table = ss.estimate(successes, trials, prior=prior, within=parents)
    assert compute_rmse_ratio(table, rates, ideal) < (1.1 if has_precision_effects else 1.3)
