"""A random effect on the log precision, for parents whose groups vary by unlike amounts.

The effect is normal across the innermost parents, and is integrated over a grid. It enters only if
it predicts the counts better than the same effect drawn for each row, which includes no effect and
heavy tails.
"""

import numpy as np
from scipy import special

from smallsample.rates.prior.fitting import EXTENSION_PENALTY_PER_GROUP
from smallsample.rates.prior.mixture import LogitOffset
from smallsample.rates.prior.row_likelihood import GroupCounts, Sites, compute_predictive_log_joint
from smallsample.utils.arrays import (
    Bools,
    Floats,
    Ints,
    map_in_threads,
    normalize_log_weights,
    split_rows,
)

_GRID = np.linspace(-3.0, 5.0, 9)
_PRIOR_MEANS, _PRIOR_STDS = np.linspace(0, 2, 5), np.array([0.1, 0.6, 0.9, 1.3, 1.9])
# In a smaller parent, the leave-one-out residuals mirror each other, and appear to share a scale.
_MIN_PARENT_SIZE = 5
_MIN_Z_SCORE = 2.0
_MAX_SQUARED_RESIDUAL = 9.0
_MIN_LOG_LIKELIHOOD_GAIN = 3.0
_BATCH_SIZE = 2**13


def fit_precision_effects(
    counts: GroupCounts, coefficients: Floats, sites: Sites, cavity: LogitOffset, leaves: Ints
) -> Floats | None:
    """Return the effect of each leaf and then that of a new leaf, or None if leaves are alike.

    Each effect gives its leaf the posterior mean of the variance. `leaves` has each row's leaf.
    """
    is_informative = counts.trials > 1
    is_informative &= np.bincount(leaves, is_informative)[leaves] >= _MIN_PARENT_SIZE
    if _compute_z_score(sites, cavity, leaves, is_informative) < _MIN_Z_SCORE:
        return None

    def process_batch(rows: slice) -> Floats:
        batch, batch_cavity = counts.select_rows(rows), cavity.select_rows(rows)
        log_joints = [
            compute_predictive_log_joint(
                batch, coefficients, batch_cavity._replace(log_precision=effect)
            )
            for effect in _GRID[:, None]
        ]
        return normalize_log_weights(np.array(log_joints), 1)[0]

    batches = map_in_threads(process_batch, split_rows(leaves.size, _BATCH_SIZE))
    row_log_likelihood = np.hstack(batches) * is_informative
    leaf_log_likelihood = np.array([np.bincount(leaves, values) for values in row_log_likelihood])
    z_scores = (_GRID - _PRIOR_MEANS[:, None, None]) / _PRIOR_STDS[:, None]
    priors = special.softmax(-(z_scores**2) / 2, axis=2).reshape(-1, _GRID.size)
    by_leaf, by_row = (
        _integrate_effects(priors, values) for values in (leaf_log_likelihood, row_log_likelihood)
    )
    penalty = _MIN_LOG_LIKELIHOOD_GAIN + EXTENSION_PENALTY_PER_GROUP * is_informative.sum()
    if by_leaf.max() < by_row.max() + penalty:
        return None

    log_prior = np.log(priors[by_leaf.argmax()] + 1e-300)[:, None]
    posterior = special.softmax(log_prior + np.pad(leaf_log_likelihood, ((0, 0), (0, 1))), axis=0)
    effects: Floats = -np.log(np.exp(-_GRID) @ posterior)
    return effects


def _compute_z_score(sites: Sites, cavity: LogitOffset, leaves: Ints, mask: Bools) -> float:
    """Test whether the squared leave-one-out residuals in `mask` are correlated within leaves."""
    if not mask.any():
        return 0.0
    information, variance = sites.information[mask], cavity.variance[mask]
    squares = (sites.response - cavity.mean)[mask] ** 2 * information / (1 + information * variance)
    # A site without weight is that of an outlier.
    squares = np.minimum(squares, _MAX_SQUARED_RESIDUAL)
    scores = (squares - squares.mean()) * information
    first, second, fourth = (np.bincount(leaves[mask], scores**power) for power in (1, 2, 4))
    return float((first**2 - second).sum() / np.sqrt(2 * abs(second**2 - fourth).sum() + 1e-300))


def _integrate_effects(priors: Floats, log_likelihood: Floats) -> Floats:
    """Return the marginal log-likelihood under each of `priors`, with an effect for each column."""
    log_total, likelihood = normalize_log_weights(log_likelihood, 0)
    return np.array([(np.log(prior @ likelihood + 1e-300) + log_total).sum() for prior in priors])
