"""Estimate probabilities from few observations, and prove which estimator to trust."""

lazy from smallsample.bayes.continuous import ContinuousPosterior, continuous_posterior
lazy from smallsample.bayes.decisions import Decision, decide, most_probable
lazy from smallsample.bayes.discrete import posterior
lazy from smallsample.bayes.map_estimates import map_mean, map_median, map_regression
lazy from smallsample.errors import InputError
lazy from smallsample.estimators import (
    agresti_coull,
    beta_median,
    beta_mode,
    flat,
    is_large_enough,
    is_small_sample,
    jeffreys,
    laplace,
    m_estimate,
    minimax,
    noisy_prior_median,
    piegat,
    relative_frequency,
    zadrozny,
)
lazy from smallsample.experiment.optimal_m import OptimalM, optimal_m
lazy from smallsample.experiment.summaries import SampleLength, adiff, amae, shortest_sample
lazy from smallsample.io.priors import load_prior, save_prior
lazy from smallsample.plotting.funnel import plot_funnel
lazy from smallsample.plotting.intervals import plot_estimates
lazy from smallsample.plotting.ranking import plot_critical_difference, plot_pair_matrix
lazy from smallsample.plotting.spectra import plot_spectrum, plot_zipf
lazy from smallsample.ranking.api import Ranking, rank
lazy from smallsample.ranking.corrections import adjust_pvalues
lazy from smallsample.ranking.ranks import OmnibusTest
lazy from smallsample.rates.api import estimate, estimate_classes
lazy from smallsample.rates.case_mix import estimate_risks
lazy from smallsample.rates.grouping import count_outcomes
lazy from smallsample.rates.maximum_likelihood import PriorFit, fit_prior
lazy from smallsample.rates.model_selection import compare_methods
lazy from smallsample.rates.overall_effect import estimate_overall_effect
lazy from smallsample.rates.planning import SampleSizePlan, plan_sample_size
lazy from smallsample.rates.prior.learning import Prior, learn_prior
lazy from smallsample.studies.errors.risks import risks
lazy from smallsample.studies.loading import evaluate
lazy from smallsample.studies.simulation.api import Replay, SimulationResult, replay, simulate
lazy from smallsample.unseen.estimates import UnseenEstimate, good_turing
lazy from smallsample.unseen.spectrum import Spectrum
lazy from smallsample.unseen.words import count_words

__version__ = "0.2.0"
__all__ = [
    "ContinuousPosterior",
    "Decision",
    "InputError",
    "OmnibusTest",
    "OptimalM",
    "Prior",
    "PriorFit",
    "Ranking",
    "Replay",
    "SampleLength",
    "SampleSizePlan",
    "SimulationResult",
    "Spectrum",
    "UnseenEstimate",
    "adiff",
    "adjust_pvalues",
    "agresti_coull",
    "amae",
    "beta_median",
    "beta_mode",
    "compare_methods",
    "continuous_posterior",
    "count_outcomes",
    "count_words",
    "decide",
    "estimate",
    "estimate_classes",
    "estimate_overall_effect",
    "estimate_risks",
    "evaluate",
    "fit_prior",
    "flat",
    "good_turing",
    "is_large_enough",
    "is_small_sample",
    "jeffreys",
    "laplace",
    "learn_prior",
    "load_prior",
    "m_estimate",
    "map_mean",
    "map_median",
    "map_regression",
    "minimax",
    "most_probable",
    "noisy_prior_median",
    "optimal_m",
    "piegat",
    "plan_sample_size",
    "plot_critical_difference",
    "plot_estimates",
    "plot_funnel",
    "plot_pair_matrix",
    "plot_spectrum",
    "plot_zipf",
    "posterior",
    "rank",
    "relative_frequency",
    "replay",
    "risks",
    "save_prior",
    "shortest_sample",
    "simulate",
    "zadrozny",
]
