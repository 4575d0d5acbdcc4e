"""Adaptation of a learnt prior to a table other than the one that it was learnt from.

The new rows may differ from the training rows in their overall level, and in the scale of their
sizes. Either difference is used only if the new counts give clear evidence of it.
"""

from typing import NamedTuple

import numpy as np
from scipy import special
lazy from scipy import optimize

from smallsample.rates.likelihood import compute_log_likelihood
from smallsample.rates.prior.basis import INTERCEPT_TERM, SizeScale, build_basis
from smallsample.rates.prior.design import Design
from smallsample.rates.prior.effects import SHIFT_VARIANCE, EffectPosterior
from smallsample.rates.prior.joint_fitting import FittedEffects, take_bounded_step
from smallsample.rates.prior.mixture import (
    FITTED_COMPONENTS,
    LOG_PRECISION,
    ZERO_OFFSET,
    LogitOffset,
    MixtureEnsemble,
)
from smallsample.rates.prior.row_likelihood import GroupCounts, compute_mode_sites, compute_sites
from smallsample.rates.prior.sample import WeightedSample, build_weighted_sample
from smallsample.utils.arrays import Bools, Floats, normalize_log_weights

MIN_SHIFT_GROUP_COUNT = 5  # fewer groups that differ from the prior are taken for outliers
_SHIFT_PRIOR_LOG_ODDS = -2.2
_OTHER_SCALE_PRIOR_LOG_ODDS = -3.0
# The changes in log precision that may accompany a shift, and their half-normal prior.
_PRECISION_SHIFTS, _PRECISION_SHIFT_STD = np.linspace(-2, 0, 6), 0.7
# The upper bound on the components' log precision in each iteration of `_propagate_rows`.
_ANNEALING_SCHEDULE = (0, 0, 1.5, 3, 5, 8, np.inf, np.inf)


class ScaledEnsemble(NamedTuple):
    """An ensemble, and the scale of a table's sizes if it has a size trend."""

    mixtures: MixtureEnsemble
    size_scale: SizeScale | None


class UpdatedEffects(NamedTuple):
    """A table's `design`, the `posterior` of the effects, and each row's `cavity`."""

    design: Design
    posterior: EffectPosterior
    cavity: LogitOffset


def select_ensemble_and_shift(
    candidates: list[ScaledEnsemble],
    successes: Floats,
    trials: Floats,
    offset: LogitOffset | None = None,
) -> tuple[ScaledEnsemble, LogitOffset]:
    """Choose one of `candidates`, and a shift of its level, by their evidence on these counts.

    The first candidate and ZERO_OFFSET, which is no shift, have most of the prior probability.
    `offset` has the rows' effects as predicted from the training rows.
    """
    if np.count_nonzero(trials) < MIN_SHIFT_GROUP_COUNT:
        return candidates[0], ZERO_OFFSET
    sample = build_weighted_sample(successes, trials, offset)
    log_evidence, shifts = zip(*(_fit_shift(item, sample) for item in candidates), strict=True)
    prior_log_odds = _OTHER_SCALE_PRIOR_LOG_ODDS * (np.arange(len(candidates)) > 0)
    best = int(np.argmax(log_evidence + prior_log_odds))
    return candidates[best], shifts[best]


def _fit_shift(candidate: ScaledEnsemble, sample: WeightedSample) -> tuple[float, LogitOffset]:
    """Return the log evidence and the shift of the more probable model: with a shift, or none."""
    mixtures, frequencies = candidate.mixtures, sample.frequency_weights
    offset = sample.offset.mean if sample.has_offset else None
    basis = build_basis(candidate.size_scale, sample.trials, mixtures.pooled_logit, offset)
    successes, failures = sample.successes[:, None, None], sample.failures[:, None, None]

    def compute_loss(shift: float, precision_shift: float = 0.0) -> float:
        """Return minus the log-likelihood of the counts under the shifted ensemble."""
        mean, variance, log_precision = sample.offset
        shifted = LogitOffset(mean + shift, variance, log_precision + precision_shift)
        priors = mixtures.compute_predictive_priors(basis, shifted)
        shapes = priors.m * priors.mean, priors.m * np.maximum(1 - priors.mean, 1e-17)
        log_joint = compute_log_likelihood(successes, failures, *shapes)
        log_joint += np.log(np.maximum(priors.component_weights, 1e-300))
        by_mixture = frequencies @ normalize_log_weights(log_joint, 2)[0]
        return -float(special.logsumexp(by_mixture, b=mixtures.weights))

    # The shift's sampling variance follows from the dominant component's overdispersion.
    priors, modal = (
        mixtures.compute_predictive_priors(basis, sample.offset),
        mixtures.weights.argmax(),
    )
    mean, m = priors.mean[:, modal, 0], priors.m[:, modal, 0]
    information = sample.trials * mean * (1 - mean) * (m + 1) / (m + sample.trials)
    variance = 1 / (frequencies @ information + 1 / SHIFT_VARIANCE)

    # The likelihood may have several modes, so the search starts from the best of three points.
    residuals = (
        sample.empirical_logits
        + sample.offset.mean
        - special.logit(priors.rate.clip(1e-30, 1 - 1e-15))
    )
    median = sample.compute_quantiles(residuals, np.array([0.5]))[0]
    pooled = sample.pooled_logit - mixtures.pooled_logit
    losses = {start: compute_loss(start) for start in (0.0, median, pooled)}
    start, radius = min(losses, key=losses.__getitem__), 0.5 + 2 * np.sqrt(variance)
    result = optimize.minimize_scalar(
        compute_loss,
        bounds=(start - radius, start + radius),
        options={"xatol": np.sqrt(variance) / 5},
    )
    loss, shift = min((result.fun, result.x), (losses[start], start))

    # Without a shift, the level still has the uncertainty of the prior's own estimate.
    level_variance = mixtures.weights @ mixtures.covariance[:, 0, INTERCEPT_TERM, INTERCEPT_TERM]
    null_ratio, shift_ratio = 1 + level_variance / variance, 1 + SHIFT_VARIANCE / variance
    null_evidence = -loss - (losses[0.0] - loss) / null_ratio - np.log(null_ratio) / 2
    shift_evidence = -loss - (shift**2 / variance / shift_ratio + np.log(shift_ratio)) / 2
    if null_evidence > shift_evidence + _SHIFT_PRIOR_LOG_ODDS:
        return null_evidence, ZERO_OFFSET

    # Rates that have shifted may also vary more than before.
    precision_losses = [
        compute_loss(shift, value) + (value / _PRECISION_SHIFT_STD) ** 2 / 2
        for value in _PRECISION_SHIFTS
    ]
    weights = special.softmax(np.negative(precision_losses))
    precision_shift = -np.log(weights @ np.exp(-_PRECISION_SHIFTS))  # the mean variance
    posterior = LogitOffset(*np.array([[shift], [variance], [precision_shift]]))
    return shift_evidence + _SHIFT_PRIOR_LOG_ODDS, posterior


def predict_offsets(fitted: FittedEffects, design: Design) -> tuple[EffectPosterior, LogitOffset]:
    """Return the posterior of the effects and of each row's offset, given the training rows."""
    statistics = fitted.statistics.pad_to_layout(design.layout)
    posterior = EffectPosterior(design.layout, statistics, fitted.variances)
    return posterior, fitted.build_offset(posterior, design)


def update_effects(
    fitted: FittedEffects,
    design: Design,
    new_counts: GroupCounts,
    coefficients: Floats,
    is_known: Bools,
) -> UpdatedEffects:
    """Add the rows of `design` that have trials in `new_counts` to the training rows.

    `coefficients` is the mixture, in model order. If the Savage-Dickey ratio favours a shift, it
    applies to all rows but the training rows, which `is_known` marks.
    """
    if np.count_nonzero(new_counts.trials) >= MIN_SHIFT_GROUP_COUNT:
        shifted_design = design.add_shift_column(1.0 * ~is_known)
        shifted = _propagate_rows(fitted, shifted_design, new_counts, coefficients)
        mean, variance = shifted.posterior.coefficients[-1], shifted.posterior.covariance[-1, -1]
        log_bayes_factor = (mean**2 / variance + np.log(variance / SHIFT_VARIANCE)) / 2
        if log_bayes_factor + _SHIFT_PRIOR_LOG_ODDS > 0:
            return shifted
    return _propagate_rows(fitted, design, new_counts, coefficients)


def _propagate_rows(
    fitted: FittedEffects, design: Design, counts: GroupCounts, coefficients: Floats
) -> UpdatedEffects:
    """Fit the sites of the new rows, with the training rows' sites and all variances fixed.

    The components are diffuse at first: until the effect of a new parent is estimated, its groups
    would be classified as outliers.
    """
    posterior, cavity = predict_offsets(fitted, design)
    training_statistics, offset, annealed = posterior.statistics, cavity.mean, coefficients.copy()
    log_precisions = coefficients[FITTED_COMPONENTS, LOG_PRECISION, INTERCEPT_TERM]
    for max_log_precision in _ANNEALING_SCHEDULE:
        annealed[FITTED_COMPONENTS, LOG_PRECISION, INTERCEPT_TERM] = np.minimum(
            log_precisions, max_log_precision
        )
        if fitted.training_rows:
            sites = compute_sites(counts, annealed, offset, cavity)
        else:
            sites = compute_mode_sites(counts, annealed, offset)
        statistics = training_statistics + sites.compute_statistics(design)
        posterior = EffectPosterior(design.layout, statistics, fitted.variances)
        posterior_offset = fitted.build_offset(posterior, design)
        cavity = sites.compute_cavity(posterior_offset)
        offset = take_bounded_step(offset, posterior_offset.mean)
    return UpdatedEffects(design, posterior, cavity)
