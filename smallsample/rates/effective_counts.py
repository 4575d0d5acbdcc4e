"""Effective counts: binomial counts with the rates and precision of a weighted, clustered sample.

A group's effective sample size is the size of the simple random sample that has the same variance.
For sampling weights w, it is Kish's (sum w)^2 / sum w^2. With clusters whose total weights are W
and whose intraclass correlation is rho, the denominator is (1 - rho) sum w^2 + rho sum W^2. The
correlation is estimated by moments, from all groups together.

Those formulas assume that the weights and the cluster sizes are unrelated to the outcome. The
linearization (sandwich) variance does not, but is unstable in small groups. So each group's
variance moves from the formula towards its linearization variance as its degrees of freedom grow.

References: Kish (1965), "Survey Sampling"; Rao and Scott (1992), "A simple method for the analysis
of clustered binary data"; Korn and Graubard (1998), "Confidence intervals for proportions with
small expected number of positive counts estimated from survey data".
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from scipy import special

from smallsample.errors import InputError
from smallsample.utils.arrays import Floats, Ints

FREQUENCY, SAMPLING = "frequency", "sampling"
WEIGHT_TYPES = (FREQUENCY, SAMPLING)

_COUNT_NAME_PATTERN = r"(?i)count(?!r|y)|freq|total|number|votes|(\b|_)(n|num|qty)(\b|_)"
_WEIGHT_NAME_PATTERN = r"(?i)weight|wgt|wght|wt(?![a-z])|(\b|_)(wt|pw|ipw)"
_MIN_AMBIGUOUS_MEAN_WEIGHT = 10
_FORMULA_DEGREES_OF_FREEDOM = 30.0  # the formula's weight against a group's linearization variance
_REFERENCE_QUANTILE = 0.975  # where the normal quantile is matched to Student's


class EffectiveCounts(NamedTuple):
    """The result of `compute_effective_counts`.

    Attributes
    ----------
    counts : ndarray of shape (n_groups, n_classes)
        Each group's weighted proportions times its effective sample size.
    observation_counts : ndarray of shape (n_groups,)
        Number of observations in each group.
    cluster_count : int or None
        Number of distinct combinations of group and cluster, if there are clusters.
    correlation : float or None
        The pooled intraclass correlation, if there are clusters.
    """

    counts: Floats
    observation_counts: Floats
    cluster_count: int | None = None
    correlation: float | None = None

    @property
    def design_effect(self) -> float:
        """The number of observations per effective trial, in all groups together."""
        return float(self.observation_counts.sum() / max(self.counts.sum(), 1e-300))

    @property
    def design_effects(self) -> Floats:
        """The number of observations per effective trial in each group, or 1 without trials."""
        return np.maximum(_divide(self.observation_counts, self.counts.sum(axis=1)), 1)


def explain_weight_ambiguity(name: str, totals: Floats, row_counts: Floats) -> str | None:
    """Return why the integer column `name` may hold sampling weights, or None if it does not.

    `totals` is the sum of the weights and `row_counts` the number of rows, by group and class. A
    frequency table usually has the same mix of classes among every group's rows.
    """
    if row_counts.max(initial=0) <= 1 or re.search(_COUNT_NAME_PATTERN, name):
        return None
    has_weight_name = re.search(_WEIGHT_NAME_PATTERN, name)
    expected_rows = np.outer(row_counts.sum(axis=1), row_counts.sum(axis=0)) / row_counts.sum()
    is_cross_table = np.allclose(row_counts, expected_rows) and (
        len(row_counts) > 1 or not np.ptp(row_counts)
    )
    mean_weight = totals.sum() / row_counts.sum()
    if mean_weight >= _MIN_AMBIGUOUS_MEAN_WEIGHT and (has_weight_name or not is_cross_table):
        return f"averages {mean_weight:,.0f} over rows that repeat the same group and outcome"
    return None


def compute_effective_counts(
    group_codes: Ints,
    counts: Floats,
    frequencies: Floats,
    squared_weights: Floats | None = None,
    cluster_codes: Ints | None = None,
) -> EffectiveCounts:
    """Aggregate rows of observations into effective counts per group.

    `counts`, `frequencies` and `squared_weights` have shape (n_rows, n_classes), and are the sums
    of the observations' weights to the powers 1, 0 and 2. Without `squared_weights`, the weights
    are frequencies. The codes have shape (n_rows,). Clusters are nested within groups.
    """
    if squared_weights is None:
        frequencies = squared_weights = counts
    totals, squares, sizes = (
        _sum_by_code(group_codes, array) for array in (counts, squared_weights, frequencies)
    )
    weight = totals.sum(axis=1, keepdims=True)
    weight = np.where(weight > 0, weight, np.inf)
    # From here on, the weights of a group sum to 1, and variances are relative to p (1 - p).
    proportions, squares = totals / weight, squares / weight**2
    minority_count = sizes.sum(axis=1) - sizes.max(axis=1)
    if cluster_codes is None:
        variance = _compute_weighted_variance(proportions, squares, minority_count)
        cluster_count, correlation = None, None
    else:
        inverse, keys = pd.factorize(cluster_codes.astype(np.int64) * len(totals) + group_codes)
        groups = keys % len(totals)
        clusters = _Clusters(
            groups,
            _sum_by_code(inverse, counts) / weight[groups],
            np.bincount(inverse, squared_weights.sum(axis=1)) / weight[groups, 0] ** 2,
        )
        variance, correlation = _compute_clustered_variance(proportions, clusters)
        cluster_count = keys.size
    effective_counts = proportions / np.where(variance > 0, variance, np.inf)[:, None]
    return EffectiveCounts(effective_counts, sizes.sum(axis=1), cluster_count, correlation)


class _Clusters(NamedTuple):
    """Each cluster's group, its weight by class, and its sum of squared weights."""

    group_codes: Ints
    counts: Floats
    squared_weights: Floats

    def sum_by_group(self, values: Floats) -> Floats:
        return np.bincount(self.group_codes, values).astype(float)


def _sum_by_code(codes: Ints, values: Floats) -> Floats:
    return np.column_stack([np.bincount(codes, column) for column in values.T])


def _divide(numerator: Floats, denominator: Floats) -> Floats:
    """Divide, with the result 0 where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _compute_impurity(proportions: Floats) -> Floats:
    """Compute the variance of one observation, summed over the classes."""
    impurity: Floats = (proportions * (1 - proportions)).sum(axis=1)
    return impurity


def _blend_variances(formula: Floats, linearized: Floats, degrees_of_freedom: Floats) -> Floats:
    share = degrees_of_freedom / (degrees_of_freedom + _FORMULA_DEGREES_OF_FREEDOM)
    return formula + share * (linearized - formula)


def _compute_weighted_variance(
    proportions: Floats, squares: Floats, minority_count: Floats
) -> Floats:
    """Compute the relative variance for independent observations. It is at least Kish's."""
    kish_variance, impurity = squares.sum(axis=1), _compute_impurity(proportions)
    squared_residuals = 2 * (1 - proportions) - impurity[:, None]  # of one observation, by class
    linearized = _divide((squares * squared_residuals).sum(axis=1), impurity)
    return np.maximum(_blend_variances(kish_variance, linearized, minority_count), kish_variance)


def _compute_clustered_variance(proportions: Floats, clusters: _Clusters) -> tuple[Floats, float]:
    """Compute the relative variance of each group, and the pooled intraclass correlation."""
    weights = clusters.counts.sum(axis=1)
    # Axis 0 of these arrays is the correlation: 0, then 1. All are linear in the correlation.
    cluster_variances = np.stack([clusters.squared_weights, weights**2])
    variances = np.stack([clusters.sum_by_group(row) for row in cluster_variances])
    expected_impurity = 1 - variances
    expected_residuals = variances * variances[1] + np.stack(
        [clusters.sum_by_group(row * (1 - 2 * weights)) for row in cluster_variances]
    )
    impurity = _compute_impurity(proportions)
    residuals = clusters.counts - weights[:, None] * proportions[clusters.group_codes]
    squared_residuals = clusters.sum_by_group((residuals**2).sum(axis=1))

    # Only the clusters that contain a minority outcome are informative about the variance.
    majority = proportions.argmax(axis=1)[clusters.group_codes]
    has_minority = weights > clusters.counts[np.arange(weights.size), majority]
    effective_clusters = _divide(np.ones(impurity.shape), variances[1])
    degrees_of_freedom = np.minimum(
        effective_clusters - 1, clusters.sum_by_group(1.0 * has_minority)
    )
    degrees_of_freedom = np.maximum(degrees_of_freedom, 0)
    has_repeats = variances[1] > variances[0] * (1 + 1e-9)
    is_informative = has_repeats & (effective_clusters > 1 + 1e-9)
    if has_repeats.any() and (effective_clusters <= 1 + 1e-9).all():
        raise InputError(
            "every group is a single cluster, so the correlation within clusters cannot be "
            "estimated; name a cluster column with several values per group, or omit it"
        )

    # Solve the two moment equations for the variance between and within clusters, and pool them.
    between = expected_impurity[0] * squared_residuals - expected_residuals[0] * impurity
    within = expected_residuals[1] * impurity - expected_impurity[1] * squared_residuals
    pooling_weights = is_informative * _divide(effective_clusters, variances[1] - variances[0])
    pooling_weights *= 1 - _divide(variances[0], variances[1])
    total = pooling_weights @ (between + within)
    correlation = float(np.clip(pooling_weights @ between / total, 0, 1)) if total > 0 else 1.0

    mixing = np.array([1 - correlation, correlation])
    formula = mixing @ variances
    linearized = formula * _divide(
        squared_residuals * (mixing @ expected_impurity), impurity * (mixing @ expected_residuals)
    )
    variance = np.maximum(_blend_variances(formula, linearized, degrees_of_freedom), variances[0])

    # Widen for the uncertainty of that variance, at most to that of perfectly correlated clusters.
    pooled_degrees_of_freedom = np.minimum(
        degrees_of_freedom + _FORMULA_DEGREES_OF_FREEDOM, degrees_of_freedom @ is_informative
    )
    inflation = _compute_student_inflation(np.maximum(pooled_degrees_of_freedom, 0.5))
    limit = np.maximum(variance, variances[1])
    return np.minimum(variance * inflation, limit), correlation if has_repeats.any() else 0.0


def _compute_student_inflation(degrees_of_freedom: Floats) -> Floats:
    """Compute the variance factor that widens a normal interval to Student's."""
    values, inverse = np.unique(degrees_of_freedom.round(1), return_inverse=True)
    ratio = special.stdtrit(values, _REFERENCE_QUANTILE) / special.ndtri(_REFERENCE_QUANTILE)
    inflation: Floats = ratio[inverse] ** 2
    return inflation
