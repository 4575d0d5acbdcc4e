"""Simulated populations with parents and covariates, and the learnt prior's scores on them."""

from functools import cache

import numpy as np
import pytest
from scipy import special, stats

from smallsample.studies.calibration.compute import simulate_scenario
from smallsample.studies.calibration.metrics import score_selection
from smallsample.studies.calibration.populations import PREDICTOR_POPULATIONS
from smallsample.studies.calibration.scenarios import (
    PREDICTIONS,
    PREDICTOR_POPULATION_NAMES,
    Scenario,
)


@cache
def simulate_scores(name):
    population = PREDICTOR_POPULATIONS[name]
    scenario = Scenario(name, 300, 25 if population.selects_best else 15)
    return simulate_scenario(population, scenario, seed=14)


def test_population_names_match_definitions():
    assert list(PREDICTOR_POPULATIONS) == PREDICTOR_POPULATION_NAMES


@pytest.mark.parametrize("name", PREDICTOR_POPULATION_NAMES)
def test_exact_posterior_is_calibrated(name):
    population = PREDICTOR_POPULATIONS[name]
    table = population.draw_table(np.random.default_rng(1), 8000)
    assert (
        stats.kstest(population.compute_posterior(table).cdf_at_true_rate, "uniform").statistic
        < 0.025
    )


def test_rates_depend_on_returned_predictors():
    table = PREDICTOR_POPULATIONS["parents_covariates"].draw_table(np.random.default_rng(2), 20_000)
    covariates = np.column_stack([covariate.values for covariate in table.predictors.covariates])
    logits = special.logit(table.rates)
    slopes = np.linalg.lstsq(covariates, logits - logits.mean())[0]
    assert slopes == pytest.approx([0.5, -0.3], abs=0.05)
    parent_effects = (
        np.bincount(table.predictors.parents[0].codes, logits - covariates @ slopes) / 20
    )
    assert parent_effects.std() == pytest.approx(0.6, abs=0.08)


@pytest.mark.parametrize("name", PREDICTOR_POPULATION_NAMES[:5])
def test_learnt_prior_approaches_true_effects(name):
    learnt = simulate_scores(name)["learnt"]
    assert learnt["coverage"] >= 0.93
    assert learnt["rmse_ratio"] <= 1.15
    assert learnt["rmse_over_flat"] < 0.8


def test_uninformative_covariates_barely_increase_rmse():
    result = simulate_scores("useless_covariates")
    assert result["learnt"]["coverage"] >= 0.93
    assert result["learnt"]["rmse_over_flat"] == pytest.approx(
        result["learnt"]["rmse"] / result["flat"]["rmse"]
    )
    assert result["learnt"]["rmse_over_flat"] < 1.03


def test_best_arm_predictions_are_calibrated():
    learnt = simulate_scores("ab_tests")["learnt"]
    assert learnt["coverage"] >= 0.93
    for name in PREDICTIONS:
        assert abs(learnt[f"{name}_error"]) <= 3.5 * learnt[f"{name}_error_se"]


def test_flat_prior_overestimates_winner_gain():
    flat = simulate_scores("ab_tests")["flat"]
    assert flat["gain_predicted"] > 1.5 * flat["gain_true"]


def test_selection_scores_match_worked_example():
    # The first parent's winner is its second best. The other's is its best.
    strata, rates = np.array([0, 1, 0, 1]), np.array([0.2, 0.5, 0.4, 0.1])
    columns = {
        "estimate": np.array([0.35, 0.6, 0.25, 0.2]),
        "p_best": np.array([0.6, 1.0, 0.4, 0.0]),
        "expected_loss": np.array([0.04, 0.0, 0.14, 0.4]),
    }
    scores = score_selection(columns, rates, strata)
    np.testing.assert_allclose(
        [
            [scores[f"{name}_{total}"] for total in ("cases", "predicted", "true")]
            for name in PREDICTIONS
        ],
        [
            [2, 0.25, 0.1],
            [2, 0.04, 0.2],
            [1, 0, 0],
            [0, 0, 0],
            [1, 0.4, 1],
            [1, 0.6, 0],
            [0, 0, 0],
            [1, 1, 1],
        ],
    )
