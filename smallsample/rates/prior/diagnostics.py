"""Summaries of a learnt prior: its range, size trend, clusters, outliers and effects."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from smallsample.rates.beta import compute_logit_density
from smallsample.rates.model import Columns, RateModel
from smallsample.rates.posterior import Posterior, RowPriors
from smallsample.rates.prior.applied import AppliedPrior
from smallsample.rates.prior.effect_summaries import Effect, summarize_effects
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.roots import find_roots

RATE_RANGE_LEVEL = 0.8
MIN_CLUSTER_PROPORTION = 0.1  # a component with a smaller mixing weight represents outliers
_MIN_CLUSTER_SEPARATION = 2.5  # in standard deviations
_MIN_OUTLIER_DISTANCE = 3.0  # in standard deviations, from every major component
_MIN_REPORTED_PROBABILITY = 0.75
_MIN_TREND_LOGIT_CHANGE = 0.1  # between the first and the last decile of sizes
_MAX_RANGE_ROW_COUNT = 40


@dataclass(frozen=True)
class RateCluster:
    """A cluster of groups: its `proportion` of all groups, and its `mean` rate."""

    proportion: float
    mean: float


@dataclass(frozen=True)
class SizeContrast:
    """The trials and the prior means at the first and the last decile of the groups' sizes."""

    small_trials: float
    small_mean: float
    large_trials: float
    large_mean: float


@dataclass(frozen=True)
class PriorDiagnostics:
    """The structure that a learnt prior detected in a table.

    With parents or covariates, `trend` and `clusters` are those of a group with new labels and
    average numeric covariates.

    Attributes
    ----------
    mean : float
        The average of the rows' prior means.
    rate_range : tuple of float or None
        The central range that holds RATE_RANGE_LEVEL of the rows' true rates, under their priors.
        It is None if no row has two trials, since the counts then say nothing about it.
    new_group_mean : float
        The prior mean of a group without trials, with new labels and average numeric covariates.
    trend : SizeContrast or None
        The size trend, if its direction is clear.
    clusters : list of RateCluster
        The clusters by ascending mean; empty unless there are several.
    outlier_indices : ndarray of int
        The rows that belong to no cluster.
    effects : list of NumericEffect, CurvedEffect or CategoricalEffect
        The effect of each parent and covariate.
    shift : float
        The log odds ratio of this table to the training table, or 0 without clear evidence.
    """

    mean: float
    rate_range: tuple[float, float] | None
    new_group_mean: float
    trend: SizeContrast | None
    clusters: list[RateCluster]
    outlier_indices: Ints
    effects: list[Effect]
    shift: float


def compute_diagnostics(model: RateModel) -> PriorDiagnostics:
    """Summarize the prior of `model`, which must be a learnt one."""
    prior = model.prior
    assert isinstance(prior, AppliedPrior)
    sizes = np.quantile(model.trials, [0.1, 0.5, 0.9], method="nearest")
    baseline = prior.new_group_offset._replace(variance=np.zeros(1))
    small, median, large = (prior.compute_priors(size, baseline) for size in sizes[:, None])
    contrast = SizeContrast(*map(float, (sizes[0], small.rate[0], sizes[2], large.rate[0])))
    scores = _score_rows(model, median)
    has_range = model.trials.max() > 1
    return PriorDiagnostics(
        mean=float(scores["prior_mean"].mean()),
        rate_range=_compute_rate_range(prior, scores["prior_mean"]) if has_range else None,
        new_group_mean=float(prior.compute_priors(np.zeros(1), prior.new_group_offset).rate[0]),
        trend=contrast if _has_clear_trend(small, large) else None,
        clusters=_detect_clusters(median),
        outlier_indices=np.flatnonzero(scores["outlier_score"] > _MIN_REPORTED_PROBABILITY),
        effects=summarize_effects(prior.effects) if prior.effects else [],
        shift=prior.shift,
    )


def _compute_rate_range(prior: AppliedPrior, prior_means: Floats) -> tuple[float, float]:
    """Return two quantiles of the average prior of rows at even quantiles of `prior_means`."""
    row_count = min(prior_means.size, _MAX_RANGE_ROW_COUNT) if np.ptp(prior_means) else 1
    ranks = ((np.arange(row_count) + 0.5) / row_count * prior_means.size).astype(np.intp)
    rows, no_counts = np.argpartition(prior_means, ranks)[ranks], np.zeros(row_count)
    predictive = Posterior(prior.select_rows(rows), no_counts, no_counts)
    weights = predictive.components.weights.ravel() / row_count
    a, b = (shape.ravel() for shape in predictive.shapes)
    log_beta = special.betaln(a, b)
    levels = (1 + RATE_RANGE_LEVEL * np.array([-1, 1])) / 2

    def compute_excess(logits: Floats, indices: Ints) -> tuple[Floats, Floats]:
        cdf = special.betainc(a, b, special.expit(logits[:, None])) @ weights
        density = compute_logit_density(a, b, logits[:, None], log_beta) @ weights
        return cdf - levels[indices], density

    start = np.full(levels.size, special.logit(weights @ (a / (a + b))))
    # The CDF is 0 and 1 at these bounds, where `expit` underflows and rounds.
    lower, upper = special.expit(find_roots(compute_excess, start, -750, 40, 1e-9))
    return float(lower), float(upper)


def _has_clear_trend(small_group: RowPriors, large_group: RowPriors) -> bool:
    """Return whether most mixtures agree with the direction in which the prior mean changes."""
    small_logit, large_logit = (
        special.logit((prior.component_weights * prior.mean).sum(axis=2)[0])
        for prior in (small_group, large_group)
    )
    sign = np.sign(large_group.rate[0] - small_group.rate[0])
    has_trend = sign * (large_logit - small_logit) > _MIN_TREND_LOGIT_CHANGE
    return bool(small_group.mixture_weights @ has_trend > _MIN_REPORTED_PROBABILITY)


def _score_rows(model: RateModel, median_prior: RowPriors) -> Columns:
    """Compute each row's `prior_mean` and `outlier_score`.

    The score is the smaller of two probabilities: that the estimate is far from every major
    component, and that the row belongs to a minor one.
    """
    is_major = median_prior.component_weights[0] >= MIN_CLUSTER_PROPORTION
    is_major[:, 0] = True

    def score_batch(posterior: Posterior, _: Ints) -> Columns:
        prior = posterior.prior.leave_one_out or posterior.prior
        distance = np.abs(posterior.mean[:, None, None] - prior.mean)
        is_near = is_major & (distance < _MIN_OUTLIER_DISTANCE * _compute_component_std(prior))
        far_probability = ~is_near.any(axis=2) @ prior.mixture_weights
        minor_probability = (posterior.weights * ~is_major).sum(axis=(1, 2))
        score = np.minimum(far_probability, minor_probability)
        prior_mean = np.broadcast_to(posterior.prior.rate, score.shape)
        return {"outlier_score": score, "prior_mean": prior_mean}

    return model.map_posteriors(score_batch)


def _compute_component_std(prior: RowPriors) -> Floats:
    return np.sqrt(prior.mean * (1 - prior.mean) / (prior.m + 1))


def _detect_clusters(prior: RowPriors) -> list[RateCluster]:
    """Return the clusters of the most probable multimodal mixture, if multimodality is probable."""
    stds = _compute_component_std(prior)
    clusters_by_mixture = list(
        map(_merge_components, prior.component_weights[0], prior.mean[0], stds[0], strict=True)
    )
    weights = prior.mixture_weights * [len(clusters) > 1 for clusters in clusters_by_mixture]
    if weights.sum() > _MIN_REPORTED_PROBABILITY:
        return clusters_by_mixture[int(weights.argmax())]
    return []


def _merge_components(weights: Floats, means: Floats, stds: Floats) -> list[RateCluster]:
    """Group the major components of one mixture into clusters, merging those that overlap."""
    order = np.argsort(means)
    order = order[weights[order] >= min(MIN_CLUSTER_PROPORTION, weights.max())]
    min_gaps = _MIN_CLUSTER_SEPARATION * (stds[order][1:] + stds[order][:-1]) / 2
    cluster_starts = np.flatnonzero(np.diff(means[order]) > min_gaps) + 1
    return [
        RateCluster(
            proportion=float(weights[members].sum()),
            mean=float(np.average(means[members], weights=weights[members])),
        )
        for members in np.split(order, cluster_starts)
    ]
