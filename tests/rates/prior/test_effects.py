"""The posterior of the effects of parents and covariates."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from smallsample.rates.prior.design import build_design, build_layout
from smallsample.rates.prior.effect_summaries import summarize_effects
from smallsample.rates.prior.effects import EffectPosterior, compute_sufficient_statistics
from smallsample.rates.prior.predictors import Predictors, encode_covariate, encode_factor


@pytest.mark.parametrize("level_count", [0, 1, 3])
def test_tree_elimination_matches_dense_solution(level_count):
    rng, row_count = np.random.default_rng(level_count), 60
    labels = pd.DataFrame(rng.integers(0, 3, (row_count, level_count)))
    covariates = pd.DataFrame(
        {"x": rng.normal(size=row_count), "category": rng.choice(list("abc"), row_count)}
    )
    predictors = Predictors(
        tuple(encode_factor(labels[name]) for name in labels),
        tuple(encode_covariate(covariates[name]) for name in covariates),
    )
    weights, response = rng.exponential(3, row_count), rng.normal(size=row_count)
    design = build_design(predictors, build_layout(predictors, weights), row_count)
    variance_by_name = dict(
        zip([*map(str, labels), *covariates], rng.uniform(0.1, 2, level_count + 2), strict=True)
    )
    variances = np.array([variance_by_name[block.name] for block in design.layout.blocks])
    effects = EffectPosterior(
        design.layout, compute_sufficient_statistics(design, weights, response), variances
    )

    x, same_parent = (
        (covariates["x"] - covariates["x"].mean()) / covariates["x"].std(ddof=0),
        np.ones((row_count, row_count)),
    )
    category = covariates["category"].to_numpy()
    prior_covariance = (
        9
        + variance_by_name["x"] * np.outer(x, x)
        + variance_by_name["category"] * (category[:, None] == category)
    )
    for name in labels:
        same_parent *= np.equal.outer(labels[name].to_numpy(), labels[name].to_numpy())
        prior_covariance += variance_by_name[str(name)] * same_parent
    kalman_gain = prior_covariance @ np.linalg.inv(prior_covariance + np.diag(1 / weights))
    scaled_effects = EffectPosterior(design.layout, effects.statistics, variances / 4)
    covariances = (9 + (prior_covariance - 9) / scale + np.diag(1 / weights) for scale in (1, 4))
    log_density, scaled_log_density = (
        stats.multivariate_normal.logpdf(response, cov=covariance) for covariance in covariances
    )
    assert effects.log_likelihood - scaled_effects.log_likelihood == pytest.approx(
        log_density - scaled_log_density
    )
    rows, other_rows = np.divmod(np.arange(row_count**2), row_count)
    np.testing.assert_allclose(effects.predict_mean(design), kalman_gain @ response, atol=1e-9)
    np.testing.assert_allclose(
        effects.predict_covariance(design, rows, other_rows),
        (prior_covariance - kalman_gain @ prior_covariance).ravel(),
        atol=1e-9,
    )


@pytest.mark.parametrize(("effect_std", "expected"), [(0, False), (0.5, True)])
def test_factor_is_significant_only_if_effects_differ(effect_std, expected):
    decisions = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        parent = rng.integers(0, 12, 200)
        predictors, weights = Predictors((encode_factor(pd.Series(parent)),)), np.full(200, 4.0)
        design = build_design(predictors, build_layout(predictors, weights), 200)
        response = rng.normal(0, effect_std, 12)[parent] + rng.normal(0, 0.5, 200)
        statistics, variances = compute_sufficient_statistics(design, weights, response), np.ones(1)
        for _ in range(30):
            effects = EffectPosterior(design.layout, statistics, variances)
            variances = effects.propose_prior_variances()
        decisions.append(summarize_effects(effects)[0].is_significant)
    assert decisions.count(expected) >= 18
