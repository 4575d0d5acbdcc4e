"""The designs by which a calibration study collects counts, against their known distributions."""

import numpy as np
import pytest
from scipy import stats

from smallsample.studies.calibration.designs import DESIGNS
from smallsample.studies.calibration.distributions import SimulatedTable
from smallsample.studies.calibration.populations import POPULATIONS
from smallsample.studies.calibration.scenarios import DESIGN_NAMES


def draw_table(design, rates, trials):
    rates = np.tile(rates, 4000 // len(rates))
    table = SimulatedTable(rates, 0 * rates, np.full(rates.size, float(trials)), rates < 0)
    return DESIGNS[design](np.random.default_rng(0), table)


def test_design_names_match_definitions():
    assert tuple(DESIGNS) == DESIGN_NAMES


def test_stopped_lengths_follow_negative_binomials():
    table = draw_table("stopped", [0.3], 50)
    assert (np.minimum(table.successes, table.trials - table.successes) == 4).all()
    lengths = np.arange(8, 400)
    probabilities = stats.nbinom.pmf(lengths - 4, 4, 0.3) + stats.nbinom.pmf(lengths - 4, 4, 0.7)
    assert table.trials.mean() == pytest.approx(probabilities @ lengths, rel=0.02)
    assert np.mean(table.trials == 8) == pytest.approx(probabilities[0], abs=0.02)


def test_adaptive_design_spends_planned_trials_mostly_on_best_arm():
    trials = draw_table("adaptive", [0.1, 0.1, 0.4, 0.1], 100).trials.reshape(-1, 4)
    assert (trials.sum(axis=1) == 400).all()
    assert trials[:, 2].mean() > 280


@pytest.mark.parametrize(
    ("design", "design_effect"), [("weighted", np.exp(0.64)), ("clustered", 2)]
)
def test_effective_counts_have_the_variance_of_their_design(design, design_effect):
    table = draw_table(design, [0.3], 200)
    rates = table.successes / table.trials
    assert rates.var() == pytest.approx(design_effect * 0.21 / 200, rel=0.08)
    assert table.trials.mean() == pytest.approx(200 / design_effect, rel=0.08)


@pytest.mark.parametrize("design", ["stopped", "adaptive"])
@pytest.mark.parametrize("name", ["two_kinds", "rising_trend"])
def test_true_prior_stays_calibrated_when_trials_depend_on_outcomes(design, name):
    rng, population = np.random.default_rng(1), POPULATIONS[name]
    table = DESIGNS[design](rng, population.draw_table(rng, 6000))
    cdf = population.compute_posterior(table).cdf_at_true_rate
    assert stats.kstest(cdf, "uniform").statistic < 0.025
