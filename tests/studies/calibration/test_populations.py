"""Simulated populations, their exact posteriors, and the learnt prior's scores on them."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import integrate, special, stats

from smallsample.studies.calibration.compute import simulate_scenario
from smallsample.studies.calibration.distributions import (
    BetaDistribution,
    SimulatedTable,
    make_uniform,
)
from smallsample.studies.calibration.populations import (
    POPULATIONS,
    BetaPopulation,
    Minority,
    MixturePopulation,
    make_uniform_sizes,
)
from smallsample.studies.calibration.scenarios import Scenario


def simulate_coverage(population, group_count, repeats, seed, builtin=()):
    scores = simulate_scenario(population, Scenario("any", group_count, repeats), seed, builtin)
    return {method: SimpleNamespace(**values) for method, values in scores.items()}


def make_rate_density(distribution):
    return lambda p, trials: distribution.pdf(special.logit(p)) / (p * (1 - p))


def compute_trend_density(p, trials):
    mean = special.expit(-2.2 + 0.25 * np.log(trials))
    return stats.beta.pdf(p, 150 * mean, 150 * (1 - mean))


DENSITIES = {
    "high_outliers": lambda p, trials: (
        0.98 * stats.beta.pdf(p, 20, 980) + 0.02 * stats.uniform.pdf(p, 0.15, 0.35)
    ),
    "two_kinds": lambda p, trials: (
        0.75 * stats.beta.pdf(p, 30, 270) + 0.25 * stats.beta.pdf(p, 120, 180)
    ),
    "rising_trend": compute_trend_density,
    "logit_normal": make_rate_density(stats.norm(special.logit(0.08), 1)),
    "heavy_tails": make_rate_density(stats.t(3, special.logit(0.15), 0.3)),
}


@pytest.mark.parametrize("name", DENSITIES)
@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (3, 12), (130, 400)])
def test_exact_posterior_matches_numerical_integration(name, successes, trials):
    p = np.linspace(0, 1, 100_001)[1:-1]
    joint = DENSITIES[name](p, trials) * p**successes * (1 - p) ** (trials - successes)
    evidence = integrate.trapezoid(joint, p)
    mean = integrate.trapezoid(p * joint, p) / evidence
    table = SimulatedTable(
        *np.array([[mean], [successes], [trials]], dtype=float), np.array([False])
    )
    posterior = POPULATIONS[name].compute_posterior(table)
    assert posterior.mean[0] == pytest.approx(mean, rel=1e-3)
    assert posterior.log_evidence[0] == pytest.approx(np.log(evidence), abs=1e-3)
    assert posterior.cdf_at_true_rate[0] == pytest.approx(
        joint[p < mean].sum() / joint.sum(), abs=0.03
    )


@pytest.mark.parametrize("name", POPULATIONS)
def test_exact_posterior_is_calibrated(name):
    population = POPULATIONS[name]
    table = population.draw_table(np.random.default_rng(1), 8000)
    posterior = population.compute_posterior(table)
    assert stats.kstest(posterior.cdf_at_true_rate, "uniform").statistic < 0.025
    assert stats.ttest_rel(posterior.mean, table.rates).pvalue > 0.001
    assert table.trials.mean() == pytest.approx(population.sizes.mean, rel=0.06)


def test_unusual_groups_are_outliers_or_small_groups():
    rng = np.random.default_rng(2)
    outliers = POPULATIONS["high_outliers"].draw_table(rng, 20_000)
    assert np.array_equal(outliers.is_unusual, outliers.rates > 0.15)
    assert outliers.is_unusual.mean() == pytest.approx(0.02, abs=0.004)
    trend = POPULATIONS["rising_trend"].draw_table(rng, 500)
    assert np.array_equal(trend.is_unusual, trend.trials <= 7)


def test_scores_match_closed_forms():
    # One trial of a uniform rate: the raw rate's squared error is 1/6, and the posterior mean's
    # 1/18. After a success Clopper-Pearson's interval is [0.025, 1]; the unusual lie below that.
    methods = ("clopper-pearson",)
    uniform_population = MixturePopulation(BetaDistribution(0.5, 2), make_uniform_sizes(1))
    (scores,) = simulate_coverage(uniform_population, 200, 200, 3, builtin=methods).values()
    assert scores.rmse == pytest.approx(6**-0.5, rel=0.01)
    assert scores.rmse_ratio == pytest.approx(3**0.5, abs=3 * scores.rmse_ratio_se)
    assert scores.width == pytest.approx(0.975)
    assert np.isnan(scores.unusual_coverage)

    mixed_population = MixturePopulation(
        BetaDistribution(0.5, 2), make_uniform_sizes(1), (Minority(0.3, make_uniform(0, 0.025)),)
    )
    (scores,) = simulate_coverage(mixed_population, 200, 200, 3, builtin=methods).values()
    assert scores.unusual_coverage == pytest.approx(1 - 0.0125, abs=0.003)
    assert scores.unusual_coverage_se == pytest.approx((0.0125 * 0.9875 / 12_000) ** 0.5, rel=0.2)


def test_rmse_ratio_se_matches_std_across_runs():
    population = POPULATIONS["one_beta"]
    runs = [simulate_coverage(population, 50, 20, seed, ("wilson",)) for seed in range(100)]
    ratios, errors = np.transpose(
        [(run["wilson"].rmse_ratio, run["wilson"].rmse_ratio_se) for run in runs]
    )
    assert errors.mean() == pytest.approx(ratios.std(), rel=0.2)


@pytest.mark.parametrize(
    ("group_count", "mean", "m", "trials"), [(5, 0.3, 5, 10), (5, 0.05, 1, 5), (18, 0.27, 100, 45)]
)
def test_learnt_intervals_cover_where_plug_in_undercovers(group_count, mean, m, trials):
    population = BetaPopulation(BetaDistribution(mean, m), make_uniform_sizes(trials))
    scores = simulate_coverage(population, group_count, 300, 2)
    assert scores["learnt"].coverage >= 0.93
    assert scores["plug-in"].coverage < 0.85


def score_learnt_prior(population, group_count, repeats):
    return simulate_coverage(population, group_count, repeats, 6, builtin=("learnt",))["learnt"]


# These runs are short, so each bound has a tolerance of two Monte Carlo standard errors.


@pytest.mark.parametrize("name", POPULATIONS)
def test_learnt_prior_approaches_true_prior(name):
    population = POPULATIONS[name]
    scores = score_learnt_prior(population, 300, 20)
    assert scores.rmse_ratio - 2 * scores.rmse_ratio_se <= 1.08
    assert scores.coverage + 2 * scores.coverage_se >= 0.93
    if population.minorities or population.max_unusual_trials:
        assert scores.unusual_coverage + 2 * scores.unusual_coverage_se >= 0.85


@pytest.mark.parametrize("group_count", [5, 20])
@pytest.mark.parametrize(
    ("mean", "shape", "events"), [(1e-6, 4, 1), (1e-6, 0.5, 10), (1e-3, 4, 0.1)]
)
def test_learnt_intervals_cover_rare_rates(group_count, mean, shape, events):
    population = BetaPopulation(
        BetaDistribution(mean, shape / mean), make_uniform_sizes(round(events / mean))
    )
    scores = score_learnt_prior(population, group_count, 120)
    assert scores.coverage + 2 * scores.coverage_se >= 0.93
