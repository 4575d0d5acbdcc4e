"""The basis terms in which the parameters of a mixture component are linear."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from smallsample.utils.arrays import Floats

TERM_COUNT = 4
INTERCEPT_TERM, LINEAR_TERM, NONLINEAR_TERM, OFFSET_TERM = range(TERM_COUNT)
MIN_GROUP_COUNT = 12  # required for a size trend, and for a second fitted component


@dataclass(frozen=True)
class SizeScale:
    """The standardization of group sizes within one table.

    `log_mean` and `log_std` are the moments of log(trials). `min_z_score` and `max_z_score` bound
    the standardized sizes, so that a trend is never extrapolated.
    """

    log_mean: float
    log_std: float
    min_z_score: float
    max_z_score: float

    def standardize(self, trials: Floats) -> Floats:
        """Return the z-scores of log(`trials`), clipped to the fitted range."""
        z_scores = (np.log(np.maximum(trials, 1e-300)) - self.log_mean) / self.log_std
        return np.clip(z_scores, self.min_z_score, self.max_z_score)

    def transfer_to(self, other: SizeScale | None) -> SizeScale | None:
        """Combine the moments of another table's scale with this scale's z-score range.

        Return None if the sizes of `other` vary too little to represent this scale's sizes.
        """
        if other is None or other.log_std < 0.4 * self.log_std:
            return None
        return SizeScale(other.log_mean, other.log_std, self.min_z_score, self.max_z_score)


def fit_size_scale(trials: Floats) -> SizeScale | None:
    """Fit the scale to the positive `trials`; return None if they are few or nearly constant."""
    log_trials = np.log(trials[trials > 0])
    if log_trials.size < MIN_GROUP_COUNT or log_trials.std() < 0.05:
        return None
    mean, std = float(log_trials.mean()), float(log_trials.std())
    return SizeScale(
        log_mean=mean,
        log_std=std,
        min_z_score=float(log_trials.min() - mean) / std,
        max_z_score=float(log_trials.max() - mean) / std,
    )


def build_basis(
    size_scale: SizeScale | None, trials: Floats, pooled_logit: float, offset: Floats | None
) -> Floats:
    """Evaluate the basis terms for each row, with shape (terms, rows).

    LINEAR_TERM is the standardized size, and NONLINEAR_TERM is a hyperbola in it. OFFSET_TERM is
    the change in log(mean * (1 - mean)) when `offset` is added to `pooled_logit`: a log precision
    with a coefficient of 1 on this term keeps m equal for all rows.

    Without an `offset`, OFFSET_TERM is omitted. Without a `size_scale` too, only the intercept
    remains, and the shape is (1, 1) for broadcasting.
    """
    if size_scale is None and offset is None:
        return np.ones((1, 1))
    basis = np.zeros((OFFSET_TERM if offset is None else TERM_COUNT, trials.size))
    basis[INTERCEPT_TERM] = 1
    if size_scale:
        basis[LINEAR_TERM] = size_scale.standardize(trials)
        basis[NONLINEAR_TERM] = 2 * np.hypot(basis[LINEAR_TERM], 1) - 2.7
    if offset is not None:
        baseline = compute_log_bernoulli_variance(pooled_logit)
        basis[OFFSET_TERM] = compute_log_bernoulli_variance(pooled_logit + offset) - baseline
    return basis


def compute_log_bernoulli_variance(logit: Floats | float) -> Floats:
    """Return log(p * (1 - p)) for p = expit(`logit`)."""
    log_variance: Floats = special.log_expit(logit) + special.log_expit(-logit)
    return log_variance
