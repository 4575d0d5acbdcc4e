"""The features to benchmark from Python: their inputs, our implementation, and the peers'."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import smallsample as ss
from benchmarks import (
    clusters,
    encoding,
    glmer,
    inputs,
    naive_bayes,
    peers,
    planning,
    trees,
    two_samples,
)
from smallsample.ranking import exact
from smallsample.unseen.summary import count_by_passage, forecast_next_passage
from smallsample.unseen.words import count_words_by_segment

_DEFAULT_SIZES = (1000, 10**6, 10**7)
_MULTICLASS_SIZES = (1000, 10**5, 10**6)


@dataclass(frozen=True)
class Feature:
    """A benchmark in which `run` and all `peers` return the same numbers, within `rtol` and `atol`.

    The comparison omits the proportion `trim` of the lowest and of the highest numbers.
    `speedup_goals` apply at the usual size. If `has_slow_peers`, the peers skip the large size.
    """

    unit: str
    sizes: tuple[int, int, int]
    make_input: Callable[[int], Any]
    run: Callable[[Any], Any]
    peers: dict[str, Callable[[Any], Any]] = field(default_factory=dict)
    speedup_goals: dict[str, float] = field(default_factory=dict)
    rtol: float = 1e-6
    atol: float = 1e-9
    trim: float = 0
    has_slow_peers: bool = False


def _summarize_estimates(table: Any) -> Any:
    """Return inner quantiles of 1,000 rows, since our prior may treat the extremes as outliers."""
    return table[["estimate", "upper"]].head(1000).quantile([0.1, 0.25, 0.5, 0.75, 0.9])


def _estimate_rates(groups: pd.DataFrame, *method: str, **options: Any) -> pd.DataFrame:
    return ss.estimate(groups["successes"], groups["trials"], *method, **options)


def _estimate_with_predictors(groups: pd.DataFrame) -> pd.Series:
    covariate_columns = groups.filter(regex="^x")
    covariates = None if covariate_columns.empty else covariate_columns
    return _estimate_rates(groups, within=groups["parent"], covariates=covariates)["estimate"]


def _run_exact_friedman(scores: pd.DataFrame) -> float:
    exact._compute_rank_sum_tails.cache_clear()  # so that every call computes the distribution
    return ss.rank(scores, higher_is_better=False).pvalue


def _make_multiclass_dataset(row_count: int) -> naive_bayes.Dataset:
    return naive_bayes.make_dataset(row_count, thresholds=(8, 13))


def _fit_prior(groups: pd.DataFrame) -> list[float]:
    fit = ss.fit_prior(groups["successes"], groups["trials"])
    return [fit.alpha, fit.beta]


def _compute_m_estimates(rows: pd.DataFrame) -> np.ndarray:
    counts = ss.count_outcomes(rows, "bought", "page")
    successes, trials = counts[1], counts[0] + counts[1]
    return ss.m_estimate(successes, trials, successes.sum() / trials.sum(), 2)


def _rank_methods(scores: pd.DataFrame) -> Any:
    """Compute what the peers do: the overall test, every pair's p-value, and the groups."""
    ranking = ss.rank(scores, higher_is_better=False)
    _ = ranking.friedman, ranking.critical_difference, ranking.groups
    return ranking


FEATURES = {
    "evaluate": Feature(
        "windows",
        (10**4, 10**6, 10**7),
        inputs.make_study,
        lambda study: ss.evaluate(study)[["mae", "rmse"]],
        {"NumPy": peers.simulate_errors},
        {"NumPy": 8},
        rtol=0.2,  # the two draw different samples
    ),
    "evaluate, exact": Feature(
        "probabilities",
        (10, 1000, 10_000),
        inputs.make_exact_study,
        lambda study: ss.evaluate(study)["exact_mae"],
        {"SciPy": peers.compute_exact_mae},
    ),
    "evaluate, intervals": Feature(
        "probabilities",
        (10, 1000, 5000),
        inputs.make_interval_study,
        lambda study: ss.evaluate(study)[["coverage", "width"]],
        {"SciPy": peers.compute_exact_coverage},
        {"SciPy": 10},
    ),
    "evaluate, intervals for a difference": Feature(
        "probabilities per sample",
        (10, 100, 300),
        two_samples.make_difference_study,
        two_samples.compute_coverage,
        {"SciPy": two_samples.compute_coverage_with_scipy},
        {"SciPy": 10},
    ),
    "evaluate, further losses": Feature(
        "probabilities",
        (10, 1000, 10_000),
        inputs.make_loss_study,
        lambda study: ss.evaluate(study)[["exact_kl", "exact_bias"]],
        {"SciPy": peers.compute_exact_losses},
    ),
    "risks": Feature(
        "sizes",
        (2, 20, 200),
        inputs.make_risk_study,
        lambda study: ss.risks(study).query("loss == 'kl'")["bayes_risk"],
        {"SciPy": peers.compute_bayes_risks},
        rtol=1e-4,
    ),
    "evaluate, classifiers": Feature(
        "repeats",
        (2, 20, 200),
        inputs.make_classifier_study,
        lambda study: ss.evaluate(study)["accuracy"].mean(),
        {"scikit-learn": peers.score_classifiers},
        rtol=0.1,  # the splits and the bins differ
    ),
    "optimal_m": Feature(
        "probabilities",
        (5, 21, 210),
        lambda count: inputs.make_exact_study(count)["probabilities"],
        lambda grid: ss.optimal_m(5, p_d=0.3, probabilities=grid).m,
    ),
    "plan_sample_size, lift": Feature(
        "trials per arm",
        (1000, 10**6, 10**7),
        planning.make_lift,
        planning.plan_lift,
        {"statsmodels' approximation": planning.plan_lift_with_statsmodels},
        rtol=0.02,
    ),
    "plan_sample_size, bound": Feature(
        "trials",
        (1000, 10**6, 10**7),
        planning.make_bound,
        planning.plan_bound,
        {"SciPy": planning.plan_bound_with_scipy},
    ),
    "fit_prior": Feature(
        "groups",
        _DEFAULT_SIZES,
        inputs.make_groups,
        _fit_prior,
        {"SciPy": peers.fit_beta_prior},
        {"SciPy": 100},
        rtol=0.02,
        has_slow_peers=True,
    ),
    "learn_prior": Feature(
        "groups",
        _DEFAULT_SIZES,
        inputs.make_groups,
        lambda groups: ss.learn_prior(groups["successes"], groups["trials"]).rate,
        {"SciPy": lambda groups: np.average([1, 0], weights=peers.fit_beta_prior(groups))},
        rtol=0.02,
        has_slow_peers=True,
    ),
    "estimate": Feature(
        "groups",
        _DEFAULT_SIZES,
        inputs.make_groups,
        lambda groups: _summarize_estimates(_estimate_rates(groups)),
        {"SciPy": lambda groups: _summarize_estimates(peers.compute_posterior_intervals(groups))},
        rtol=0.05,  # our intervals include the prior's uncertainty
        has_slow_peers=True,
    ),
    **{
        f"estimate, {name}": Feature(
            "groups",
            (1000, 10**4, 10**6),
            partial(inputs.make_nested_groups, covariate_count=covariate_count),
            _estimate_with_predictors,
            {glmer.NAME: glmer.estimate_rates},
            atol=0.03,  # a Beta against a normal on the log-odds
            trim=0.01,  # our prior may treat the extremes as outliers
            has_slow_peers=True,
        )
        for name, covariate_count in (("parents", 0), ("parents and 5 covariates", 5))
    },
    "estimate, best": Feature(
        "groups",
        (100, 10**4, 10**6),
        inputs.make_groups,
        lambda groups: _estimate_rates(groups, "laplace", best="highest")[
            ["p_best", "expected_loss"]
        ],
        {"NumPy draws": peers.simulate_best},
        atol=0.02,
        has_slow_peers=True,
    ),
    "estimate, versus": Feature(
        "groups",
        (100, 10**4, 10**6),
        inputs.make_groups,
        lambda groups: _estimate_rates(groups, "laplace", versus=0).iloc[1:][
            ["p_better", "difference_lower", "difference_upper", "lift_lower", "lift_upper"]
        ],
        {"NumPy draws": peers.simulate_versus},
        rtol=0.2,  # the extreme bounds of the lift are noisy in the draws
        atol=0.03,
        has_slow_peers=True,
    ),
    "estimate, best of rare events": Feature(
        "groups",
        (1000, 10**6, 3 * 10**6),
        inputs.make_rare_events,
        lambda groups: _estimate_rates(groups, best="highest")["p_best"],
    ),
    "estimate, versus with rare events": Feature(
        "groups",
        (1000, 10**6, 3 * 10**6),
        inputs.make_rare_events,
        lambda groups: _estimate_rates(groups, versus=0)["p_better"].iloc[1:],
    ),
    "estimate, exact intervals": Feature(
        "groups",
        _DEFAULT_SIZES,
        inputs.make_groups,
        lambda groups: _estimate_rates(groups, "laplace", interval="clopper-pearson")["upper"],
        {"statsmodels": peers.compute_clopper_pearson},
    ),
    "estimate, raw rows": Feature(
        "rows",
        _DEFAULT_SIZES,
        inputs.make_observations,
        _compute_m_estimates,
        {
            "category_encoders": peers.fit_m_estimate_encoder,
            "scikit-learn": peers.fit_target_encoder,
        },
        {"category_encoders": 10, "scikit-learn": 3},
    ),
    "count_outcomes, clusters": Feature(
        "rows",
        _DEFAULT_SIZES,
        clusters.make_visits,
        clusters.compute_effective_sizes,
        {"statsmodels": clusters.compute_sizes_with_statsmodels},
        rtol=0.1,  # the small-sample corrections differ
    ),
    "compare_methods": Feature(
        "groups",
        (100, 10**4, 10**5),
        inputs.make_groups,
        lambda groups: ss.compare_methods(groups["successes"], groups["trials"])["brier"],
    ),
    "decide": Feature(
        "states",
        (2, 100, 1000),
        lambda states: inputs.make_costs(states).to_numpy(),
        lambda costs: ss.decide(np.full(costs.shape[1], 1 / costs.shape[1]), costs).risks,
    ),
    "posterior": Feature(
        "observations",
        (100, 10**5, 10**6),
        lambda count: -((inputs.make_measurements(count)[:, None] - np.arange(10)) ** 2) / 2,
        lambda log_likelihoods: ss.posterior(np.ones(10), log_likelihoods=log_likelihoods),
    ),
    "continuous_posterior": Feature(
        "observations",
        (100, 10**5, 10**6),
        inputs.make_measurements,
        lambda data: ss.continuous_posterior(lambda x: -((data - x) ** 2) / 2, (-100, 100)).mean,
    ),
    "map_mean and map_median": Feature(
        "observations",
        _DEFAULT_SIZES,
        inputs.make_measurements,
        lambda data: [ss.map_mean(data, prior=(0, 1)), ss.map_median(data, prior=(0, 1))],
    ),
    "good_turing": Feature(
        "types",
        _DEFAULT_SIZES,
        inputs.make_type_counts,
        lambda counts: ss.good_turing(counts).probabilities,
        {"nltk": peers.fit_simple_good_turing},
        {"nltk": 30},
    ),
    "count_words": Feature(
        "words",
        _DEFAULT_SIZES,
        inputs.make_text,
        lambda text: list(ss.count_words(text).values()),
        {"re with Counter": peers.count_words},
    ),
    "next passage": Feature(
        "words",
        _DEFAULT_SIZES,
        inputs.make_text,
        lambda text: (
            forecast_next_passage(count_by_passage(count_words_by_segment([text])), 0.95).proportion
        ),
        {"re with Counter": peers.estimate_new_word_rate},
        rtol=0.05,  # the passage boundaries differ slightly
    ),
    "rank, exact": Feature(
        "problems x 4",
        (5, 10, 15),
        inputs.make_few_scores,
        _run_exact_friedman,
        {"SciPy's permutations": peers.run_permutation_test},
        atol=0.02,
    ),
    "rank": Feature(
        "problems x 30",
        (20, 10**4, 10**5),
        inputs.make_scores,
        lambda scores: _rank_methods(scores).pvalues["pvalue"],
        {"scikit-posthocs": peers.run_friedman_nemenyi},
        {"scikit-posthocs": 2},
    ),
    "rank, mean ranks": Feature(
        "problems x 30",
        (20, 10**4, 10**5),
        inputs.make_scores,
        lambda scores: _rank_methods(scores).mean_ranks,
        {"autorank": peers.run_autorank},
        {"autorank": 10},
    ),
    "rank, Wilcoxon-Holm": Feature(
        "problems x 30",
        (200, 10**4, 10**5),  # up to 100 problems, ours is exact and the peer's is not
        inputs.make_scores,
        lambda scores: ss.rank(scores, higher_is_better=False, test="wilcoxon").pvalues["adjusted"],
        {"scikit-posthocs": peers.run_wilcoxon_holm},
    ),
    "MEstimateEncoder": Feature(
        "rows",
        _DEFAULT_SIZES,
        inputs.make_observations,
        encoding.encode_rates,
        {"scikit-learn": encoding.encode_with_scikit_learn},
        {"scikit-learn": 2},
        rtol=0.1,  # the folds and the m differ
    ),
    "MEstimateEncoder, adjusted": Feature(
        "rows x 4",
        _DEFAULT_SIZES,
        encoding.make_wide_observations,
        encoding.encode_adjusted,
        {"scikit-learn": encoding.encode_with_scikit_learn},
        {"scikit-learn": 2},
        rtol=0.1,
    ),
    "MEstimateEncoder, adjusted, 3 classes": Feature(
        "rows x 10",
        _MULTICLASS_SIZES,
        _make_multiclass_dataset,
        encoding.encode_classes,
        {"scikit-learn": encoding.encode_classes_with_scikit_learn},
        rtol=0.1,
    ),
    "MEstimateNB": Feature(
        "rows x 10",
        (1000, 10**6, 3 * 10**6),
        naive_bayes.make_dataset,
        naive_bayes.run_m_estimate_nb,
        {"CategoricalNB": naive_bayes.run_categorical_nb},
        {"CategoricalNB": 2},
        rtol=0.1,
    ),
    "MEstimateNB, 3 classes": Feature(
        "rows x 10",
        _MULTICLASS_SIZES,
        _make_multiclass_dataset,
        naive_bayes.run_m_estimate_nb,
        {"CategoricalNB": naive_bayes.run_categorical_nb},
        rtol=0.1,
    ),
    "SmoothedTreeClassifier, smoothing": Feature(
        "rows",
        (1000, 10**5, 10**6),
        trees.fit_tree,
        trees.shrink_tree,
        {"imodels": trees.shrink_tree_with_imodels},
        {"imodels": 10},
    ),
}
