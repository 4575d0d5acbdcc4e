"""Detection of trials that depended on the outcomes, as under a stopping rule or in a bandit.

A model without a size trend is valid under any such rule, by the likelihood principle. A size trend
is not: it assumes that the successes are binomial given the trials and the rate. If the trials
record the outcomes, the trend counts those outcomes twice.

No test can always separate the two explanations, but a rule usually leaves one of five signs:

- underdispersion: it sorts the groups into sizes by their raw rates, so that groups of one size
  vary less than binomially;
- a steep trend: it allocates trials in proportion to a low power of the raw rate;
- two stages: it drops or continues each group, so that the sizes fall into two separate clusters;
- a quota: most groups get about the same number of trials, and a few get far more;
- a cap: the groups that it never stopped all have the same, largest size.

Real variation between the groups can mask the underdispersion. A trend that leaves much of that
variation unexplained is therefore in doubt, unless many groups are too small to show it.
"""

import numpy as np
from scipy import special

from smallsample.rates.prior.basis import INTERCEPT_TERM, compute_log_bernoulli_variance
from smallsample.rates.prior.fitting import FittedModel
from smallsample.rates.prior.mixture import FITTED_COMPONENTS, LOG_PRECISION, LOG_WEIGHT
from smallsample.rates.prior.sample import WeightedSample
from smallsample.utils.arrays import Floats, Ints

_PRIOR_LOG_ODDS = -2.0  # of underdispersion
_SIGN_PROBABILITY = 0.95  # given any other sign
_MAX_SLOPE = 0.65  # of the log odds in log(trials); career batting averages have about 0.13
# Underdispersed groups have one of these multiples of the binomial variance.
_VARIANCE_RATIOS = np.array([0.1, 0.25, 0.4, 0.55, 0.7, 0.85])
_MAX_BIN_COUNT = 8
_MIN_BIN_SIZE = 16
_MAX_DEVIANCE = 16.0  # groups with a larger binomial deviance are outliers, and are ignored
# A rule may be masked if the trend raises the log precision by less than the gain, and a group at
# the first decile of sizes has this ratio of real to binomial variance.
_MAX_MASKED_PRECISION_GAIN, _MIN_MASKED_VARIANCE_RATIO = 1.2, 0.18
_MASKED_PROBABILITY = 0.7
_MIN_CAP_PROPORTION = 0.08
# The interquartile range is 1.35 standard deviations for a normal variable, and 1.1 for an
# exponential one. Very small sizes are concentrated under any power law, so they show no quota.
_MAX_QUOTA_RANGE, _MIN_QUOTA = 0.95, 5
# The best split explains 64% of the variance of a normal variable, and 75% of a uniform one.
_MIN_STAGE_VARIANCE_PROPORTION = 0.83


def compute_stopping_probability(with_trend: FittedModel, without_trend: FittedModel) -> float:
    """Return the probability that the trials depended on the outcomes, given the two best fits."""
    sample = with_trend.model.sample
    mean = with_trend.model.compute_prior_means(with_trend.coefficients)
    log_odds = _PRIOR_LOG_ODDS + _compute_underdispersion_evidence(sample, mean)
    logits, weights = special.logit(mean.clip(1e-30, 1 - 1e-15)), sample.frequency_weights
    slope = np.polyfit(np.log(sample.trials), logits - sample.offset.mean, 1, w=np.sqrt(weights))[0]
    has_other_sign = bool(abs(slope) > _MAX_SLOPE) or _has_staged_sizes(sample)
    return max(
        float(special.expit(log_odds)),
        _SIGN_PROBABILITY * has_other_sign,
        _MASKED_PROBABILITY * _may_be_masked(with_trend, without_trend),
    )


def _may_be_masked(with_trend: FittedModel, without_trend: FittedModel) -> bool:
    """Return whether the real variation between groups could hide the signs of a rule."""

    def get_dominant_log_precision(fit: FittedModel) -> float:
        intercepts = fit.coefficients[FITTED_COMPONENTS, :, INTERCEPT_TERM]
        return float(intercepts[intercepts[:, LOG_WEIGHT].argmax(), LOG_PRECISION])

    sample, log_precision = with_trend.model.sample, get_dominant_log_precision(without_trend)
    small_size = sample.compute_quantiles(sample.trials, np.array([0.1]))[0]
    inverse_m = np.exp(compute_log_bernoulli_variance(sample.pooled_logit) - log_precision)
    return bool(
        get_dominant_log_precision(with_trend) - log_precision < _MAX_MASKED_PRECISION_GAIN
        and small_size * inverse_m > _MIN_MASKED_VARIANCE_RATIO
    )


def _has_staged_sizes(sample: WeightedSample) -> bool:
    """Return whether the distribution of the log sizes shows two stages, a quota or a cap."""
    sizes, indices = np.unique(sample.trials, return_inverse=True)
    proportions = np.bincount(indices, sample.frequency_weights) / sample.group_count
    deviations = np.log(sizes) - proportions @ np.log(sizes)
    variance = proportions @ deviations**2
    lower_proportion, lower_sum = np.cumsum([proportions, proportions * deviations], axis=1)[:, :-1]
    between_variance = np.max(lower_sum**2 / (lower_proportion * (1 - lower_proportion)), initial=0)
    lower, upper = sample.compute_quantiles(sample.trials, np.array([0.25, 0.75]))
    is_concentrated = np.log(upper / lower) < _MAX_QUOTA_RANGE * np.sqrt(variance)
    return bool(
        between_variance >= _MIN_STAGE_VARIANCE_PROPORTION * variance
        or (is_concentrated and lower >= _MIN_QUOTA and proportions @ deviations**3 > 0)
        or proportions[-1] >= _MIN_CAP_PROPORTION
    )


def _compute_underdispersion_evidence(sample: WeightedSample, mean: Floats) -> float:
    """Return the log Bayes factor of underdispersion in some range of sizes."""
    successes, trials = sample.successes, sample.trials
    frequencies = sample.frequency_weights * (trials > 1)  # one trial has no dispersion
    bin_count = int(np.clip(frequencies.sum() // _MIN_BIN_SIZE, 1, _MAX_BIN_COUNT))
    order = np.argsort(trials)
    ranks = np.arange(1, bin_count) / bin_count * frequencies.sum()
    upper_edges = trials[order][np.searchsorted(np.cumsum(frequencies[order]), ranks)]
    bins = np.searchsorted(upper_edges, trials)

    mean = _calibrate_means(sample, frequencies, mean, bins)
    # The variance that the error of the effects adds, relative to the binomial variance.
    error_ratio = trials * mean * (1 - mean) * sample.offset.variance
    deviance = 2 * special.rel_entr(successes, trials * mean)
    deviance += 2 * special.rel_entr(sample.failures, trials * (1 - mean))
    frequencies = frequencies * (deviance < _MAX_DEVIANCE * (1 + error_ratio))
    mean = _calibrate_means(sample, frequencies, mean, bins)

    # The score for overdispersion (Potthoff and Whittinghill), corrected for the fitted bin means
    # and for the effects' error. For binomial counts, its mean is 0 and its variance is 2 * dof.
    variance, residual = trials * mean * (1 - mean), successes - trials * mean
    dof = 1 - 1 / trials
    leverage = variance / (np.bincount(bins, frequencies * variance)[bins] + 1e-100)
    score = (residual - (1 - 2 * mean)) * residual / variance - 1 + dof * (leverage - error_ratio)
    # The score is very skewed for a group that expects few events.
    weight = variance / (1 + variance) / (1 + error_ratio) ** 2
    cumulative_sums = [
        np.cumulative_sum(np.bincount(bins, frequencies * weight * term), include_initial=True)
        for term in (score, dof, weight * dof * (1 + error_ratio) ** 2)
    ]
    starts, stops = np.triu_indices(bins.max() + 2, 1)
    total_score, total_dof, total_variance = (
        sums[stops] - sums[starts] + 1e-100 for sums in cumulative_sums
    )

    # The observed variance ratio of each range of sizes is about a scaled chi-squared variable.
    ratio, effective_dof = np.maximum(1 + total_score / total_dof, 0), total_dof**2 / total_variance
    alternatives = _VARIANCE_RATIOS[:, None]
    log_ratios = -effective_dof / 2 * (ratio * (1 / alternatives - 1) + np.log(alternatives))
    return float(special.logsumexp(log_ratios) - np.log(log_ratios.size))


def _calibrate_means(
    sample: WeightedSample, frequencies: Floats, mean: Floats, bins: Ints
) -> Floats:
    """Scale the odds of `mean` in each of `bins`, so that they match the observed odds."""
    for _ in range(2):
        successes, failures, expected_successes, expected_failures = (
            np.bincount(bins, frequencies * counts) + 0.1
            for counts in (
                sample.successes,
                sample.failures,
                sample.trials * mean,
                sample.trials * (1 - mean),
            )
        )
        log_odds_ratio = np.log(successes * expected_failures / (failures * expected_successes))
        mean = special.expit(np.clip(special.logit(mean) + log_odds_ratio[bins], -60, 36))
    return mean
