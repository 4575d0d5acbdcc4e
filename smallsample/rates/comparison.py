"""Comparison of each group with a reference group: P(exceeds), the difference and the ratio.

Two rates are independent only conditional on the prior. If both groups belong to the main
component, its uncertain mean is therefore integrated out, by a two-point rule that matches its
first three moments. The joint posterior is then a mixture of pairs of independent Betas.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from smallsample.rates import beta
from smallsample.rates.posterior import Components, Posterior, RowPriors
from smallsample.utils.arrays import Bools, Floats, Ints
from smallsample.utils.roots import find_roots

_MIN_PAIR_WEIGHT = 1e-5
_PROBABILITY_TOLERANCE = 0.002  # the error of an approximation that is accepted for one pair
_QUANTILE_TOLERANCE = 3e-3  # relative to the distance from the median
_MIN_RELATIVE_WEIGHT = 0.02  # pairs below this fraction of the tail probability are not integrated
_PAULSON_THRESHOLD = 20.0  # the CDF of a Beta with larger shapes is approximated
_MAX_LOG_RATIO = 700.0  # np.exp overflows above 709
_NORMALITY_TOLERANCE = 0.5  # maximum skewness and excess kurtosis for the Cornish-Fisher series

# cdf(x, pair_indices) evaluates the CDF of each pair's difference at its element of x.
type _PairCdf = Callable[[Floats, Ints], Floats]


class Scale(NamedTuple):
    """An increasing transformation of the rate, on which two rates are subtracted.

    `shift_logits(logits, x)` adds `x` on this scale, with rates passed and returned as logits.
    Differences lie between `-limit` and `limit`.
    """

    transform_rate: Callable[[Floats], Floats]
    compute_cumulants: Callable[[Floats, Floats], beta.Cumulants]
    shift_logits: Callable[[Floats, Floats], Floats]
    limit: float


def _add_to_rate(logits: Floats, x: Floats) -> Floats:
    shifted: Floats = special.logit(np.clip(special.expit(logits) + x, 0, 1))
    return shifted


def _add_to_log_rate(logits: Floats, x: Floats) -> Floats:
    log_rate = np.minimum(special.log_expit(logits) + x, -1e-300)
    shifted: Floats = log_rate - np.log(-np.expm1(log_rate))
    return shifted


LINEAR_SCALE = Scale(np.asarray, beta.compute_rate_cumulants, _add_to_rate, 1.0)
_LOG_SCALE = Scale(
    lambda rate: np.log(np.maximum(rate, 1e-300)),
    beta.approximate_log_rate_cumulants,
    _add_to_log_rate,
    _MAX_LOG_RATIO,
)
_SCALES = (LINEAR_SCALE, _LOG_SCALE)


class BetaPairs(NamedTuple):
    """Joint posteriors as weighted pairs of independent Betas. All arrays have shape (n_pairs,).

    A pair belongs to one `row`, whose rate is Beta(a, b). The reference's rate is Beta(c, d).
    """

    row: Ints
    weight: Floats
    a: Floats
    b: Floats
    c: Floats
    d: Floats

    def average_by_row(self, values: Floats) -> Floats:
        """Compute each row's weighted mean of `values`, which has one element per pair."""
        return np.bincount(self.row, self.weight * values) / np.bincount(self.row, self.weight)

    def select_rows(self, mask: Bools) -> BetaPairs:
        """Return the pairs of the rows in `mask`, with those rows renumbered from 0."""
        indices = np.flatnonzero(mask[self.row])
        row = (np.cumsum(mask) - 1)[self.row[indices]]
        return BetaPairs(row, *(array[indices] for array in self[1:]))

    def swap_groups(self) -> BetaPairs:
        """Exchange each row with its reference."""
        return self._replace(a=self.c, b=self.d, c=self.a, d=self.b)

    def compute_exceedance_probability(self, exact: bool) -> Floats:
        """Compute the probability that each row's rate exceeds its reference's."""
        tolerance = 0.0 if exact else _PROBABILITY_TOLERANCE / np.sqrt(self.weight)
        probability = beta.compute_exceedance_probability(self.a, self.b, self.c, self.d, tolerance)
        return np.clip(self.average_by_row(probability), 0, 1)


def build_beta_pairs(posterior: Posterior, reference: Posterior, correlation: Floats) -> BetaPairs:
    """Build the joint posterior of each row and its reference.

    `reference` has one row, or one for each row of `posterior`. `correlation` is between their
    prior means, as returned by `TablePrior.compute_correlation`.
    """
    coupling = _compute_coupling(posterior.prior, reference.prior, correlation)
    cases = _build_main_pairs(posterior, reference, correlation, coupling)
    main_weight = sum(weights.sum(axis=1) for weights, *_ in cases)
    cases.append(_build_minor_pairs(posterior, reference, np.maximum(1 - main_weight, 0), coupling))
    weight, *moments = (
        np.hstack(arrays)
        for arrays in zip(*(np.broadcast_arrays(*case) for case in cases), strict=True)
    )
    mask = weight > _MIN_PAIR_WEIGHT
    mean, variance, reference_mean, reference_variance = (array[mask] for array in moments)
    return BetaPairs(
        np.nonzero(mask)[0],
        weight[mask],
        *beta.match_beta_moments(mean, variance),
        *beta.match_beta_moments(reference_mean, reference_variance),
    )


def _compute_coupling(prior: RowPriors, reference: RowPriors, correlation: Floats) -> Floats:
    """Return the weight of comonotonic component memberships against independent ones.

    If two groups alone determine their parent's level, each is an outlier exactly when the other
    is. The result broadcasts to (n_rows, 1).
    """
    if prior.leverage is None or reference.leverage is None:
        return np.zeros((1, 1))
    leverage = np.minimum(prior.leverage + reference.leverage, 1)
    return (leverage * np.maximum(correlation, 0).max(axis=1) ** 2)[:, None]


def _build_main_pairs(
    posterior: Posterior, reference: Posterior, correlation: Floats, coupling: Floats
) -> list[tuple[Floats, ...]]:
    """Build the pairs in which both groups belong to the main component.

    Each point of the two-point rule gives five arrays of shape (n_rows, n_mixtures): the weight,
    the row's mean and variance, and the reference's mean and variance.
    """
    weight, reference_weight = posterior.weights[:, :, 0], reference.weights[:, :, 0]
    joint_weight = weight * reference_weight / posterior.prior.mixture_weights
    joint_weight += coupling * (np.minimum(weight, reference_weight) - joint_weight)
    return [
        (
            joint_weight * probability,
            *condition_on_prior_error(posterior, error, correlation),
            *condition_on_prior_error(reference, error, np.ones((1, 1))),
        )
        for probability, error in discretize_prior_error(reference.prior)
    ]


def _build_minor_pairs(
    posterior: Posterior, reference: Posterior, total_weight: Floats, coupling: Floats
) -> tuple[Floats, ...]:
    """Build the pairs in which either group is outside the main component.

    Returns the same five arrays as `_build_main_pairs`, of shape (n_rows, n_components ** 2 - 1).
    Each row's weights sum to `total_weight`.
    """
    count = posterior.prior.component_count
    row_indices, reference_indices = np.divmod(np.arange(1, count**2), count)
    left, right = (
        Components(*(array[:, indices] for array in side.mixture_components.merge()))
        for side, indices in ((posterior, row_indices), (reference, reference_indices))
    )
    weights = left.weights * right.weights
    if coupling.any():
        # Move weight from the pairs (0, k) and (k, 0) to the pair (k, k).
        is_same = row_indices == reference_indices
        change = coupling * (np.minimum(left.weights, right.weights) - weights)[:, is_same]
        weights[:, is_same] += change
        for indices in (row_indices, reference_indices):
            weights[:, indices == 0] = np.maximum(weights[:, indices == 0] - change, 0)
    weights *= total_weight[:, None] / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    return weights, left.means, left.variances, right.means, right.variances


def discretize_prior_error(prior: RowPriors) -> list[tuple[Floats, Floats]]:
    """Build the two-point rule for the error of the main component's mean.

    Each point is a probability and an error in standard deviations, of shape (n_rows, n_mixtures).
    """
    mean, variance = prior.mean[:, :, 0], np.maximum(prior.variance[:, :, 0], 1e-300)
    concentration = np.maximum(mean * (1 - mean) / variance, 1)
    midpoint = (1 - 2 * mean) / (concentration + 1) / np.sqrt(variance)  # half the skewness
    half_width = np.hypot(midpoint, 1)
    return [
        ((1 - sign * midpoint / half_width) / 2, midpoint + sign * half_width) for sign in (-1, 1)
    ]


def condition_on_prior_error(
    posterior: Posterior, error: Floats, correlation: Floats
) -> tuple[Floats, Floats]:
    """Compute the main component's posterior means and variances, given a reference's `error`.

    `error` is that of the reference's prior mean, in standard deviations, and has `correlation`
    with each row's. The results have shape (n_rows, n_mixtures).
    """
    prior, correlation = posterior.prior, correlation[:, :, None]
    mean, m, variance = prior.mean[:, :, :1], prior.m[:, :, :1], prior.variance[:, :, :1]
    mean = np.clip(
        mean + correlation * error[:, :, None] * np.sqrt(variance), mean / 1e9, 1 - 1e-15
    )
    residual_variance = np.minimum(
        variance * np.maximum(1 - correlation**2, 0), mean * (1 - mean) / 2
    )
    means, variances = posterior.update_moments(mean, m, residual_variance)
    return means[:, :, 0], variances[:, :, 0]


def compute_difference_intervals(pairs: BetaPairs, level: float, exact: bool) -> Floats:
    """Compute equal-tailed intervals of the difference of the rates, and of their logarithms.

    The result has shape (2, 2, n_rows): the scale, then the lower and upper limit. Nearly normal
    differences use the Cornish-Fisher series. The others use quadrature if `exact`, and otherwise a
    normal approximation of each pair's tail.
    """
    tail, tolerance = (1 - level) / 2, _NORMALITY_TOLERANCE / (10 if exact else 1)
    with np.errstate(all="ignore"):
        cumulants = [compute_difference_cumulants(pairs, scale) for scale in _SCALES]
        limits = np.array(
            [[x.compute_quantile(tail), x.compute_quantile(1 - tail)] for x in cumulants]
        )
        needs_solver = ~np.array([x.is_nearly_normal(tolerance) for x in cumulants])
    is_remaining = needs_solver.any(axis=0)
    pairs = pairs.select_rows(is_remaining)
    # Shape (2, 3, n_pairs): the row and its reference; the lower, median and upper quantile.
    quantiles = np.array(
        [
            [
                beta.approximate_rate_quantile(a, b, probability)
                for probability in (tail, 0.5, 1 - tail)
            ]
            for a, b in ((pairs.a, pairs.b), (pairs.c, pairs.d))
        ]
    )
    for scale, (lower, upper), mask in zip(_SCALES, limits, needs_solver, strict=True):
        if mask.any():
            subset = pairs.select_rows(mask[is_remaining])
            values = scale.transform_rate(quantiles[:, :, mask[is_remaining][pairs.row]])
            lower[mask] = _compute_lower_limit(subset, values, scale, tail, exact)
            upper[mask] = -_compute_lower_limit(
                subset.swap_groups(), values[::-1], scale, tail, exact
            )
    bounds = np.reshape([scale.limit for scale in _SCALES], (-1, 1, 1))
    return limits.clip(-bounds, bounds)


def compute_difference_cumulants(pairs: BetaPairs, scale: Scale) -> beta.Cumulants:
    """Compute the cumulants of each row's difference, which is a mixture over its pairs."""
    pair = scale.compute_cumulants(pairs.a, pairs.b).subtract(
        scale.compute_cumulants(pairs.c, pairs.d)
    )
    mean = pairs.average_by_row(pair.mean)
    offset = pair.mean - mean[pairs.row]
    square = offset * offset
    variance = pairs.average_by_row(pair.variance + square)
    third = pairs.average_by_row(pair.third + offset * (3 * pair.variance + square))
    fourth_terms = pair.fourth + 4 * offset * pair.third + 3 * pair.variance**2
    fourth_moment = pairs.average_by_row(fourth_terms + square * (6 * pair.variance + square))
    return beta.Cumulants(mean, variance, third, fourth_moment - 3 * variance**2)


def _compute_lower_limit(
    pairs: BetaPairs, quantiles: Floats, scale: Scale, tail: float, exact: bool
) -> Floats:
    """Compute the `tail` quantile of each row's difference, from the Betas' `quantiles`.

    Each pair is first approximated by a normal distribution, whose distance from median to quantile
    is the root sum of squares of the two Betas' distances. If `exact`, quadrature refines that.
    """
    (quantile, median, _), (_, reference_median, reference_quantile) = quantiles
    centre = median - reference_median
    distance = np.hypot(median - quantile, reference_median - reference_quantile)
    distance = np.maximum(distance, 1e-100)
    normals = _NormalPairs(centre, distance / -special.ndtri(tail))
    initial, width = pairs.average_by_row(centre - distance), pairs.average_by_row(distance)
    solve = partial(_solve_quantile, pairs, normals, tail, _QUANTILE_TOLERANCE * width, scale.limit)
    limit = solve(normals.compute_cdf, initial)
    if not exact:
        return limit
    compute_quadrature_cdf = _build_quadrature_cdf(pairs, scale)

    def compute_cdf(x: Floats, indices: Ints) -> Floats:
        cdf = normals.compute_cdf(x, indices)
        is_major = pairs.weight[indices] > _MIN_RELATIVE_WEIGHT * tail
        cdf[is_major] = compute_quadrature_cdf(x[is_major], indices[is_major])
        return cdf

    return solve(compute_cdf, limit)


class _NormalPairs(NamedTuple):
    """A normal approximation of each pair's difference. Methods evaluate the pairs `indices`."""

    centre: Floats
    std: Floats

    def compute_cdf(self, x: Floats, indices: Ints) -> Floats:
        cdf: Floats = special.ndtr((x - self.centre[indices]) / self.std[indices])
        return cdf

    def compute_density(self, x: Floats, indices: Ints) -> Floats:
        std = self.std[indices]
        return _compute_normal_density((x - self.centre[indices]) / std) / std


def _compute_normal_density(z: Floats) -> Floats:
    density: Floats = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return density


def _build_quadrature_cdf(pairs: BetaPairs, scale: Scale) -> _PairCdf:
    """Build the CDF of each pair's difference, by quadrature over the narrower Beta."""
    a, b, c, d = pairs[2:]
    with np.errstate(all="ignore"):  # the higher cumulants may overflow
        is_swapped = scale.compute_cumulants(a, b).variance < scale.compute_cumulants(c, d).variance
    a, b, c, d = np.where(is_swapped, (c, d, a, b), (a, b, c, d))
    logits, weights = beta.build_quadrature_rule(c, d)
    sign = np.where(is_swapped, -1, 1)

    def compute_cdf(x: Floats, indices: Ints) -> Floats:
        thresholds = scale.shift_logits(logits[indices], (sign[indices] * x)[:, None])
        wider_cdf = beta.compute_logit_cdf_grid(
            a[indices], b[indices], thresholds, _PAULSON_THRESHOLD
        )
        integral = (weights[indices] * wider_cdf).sum(axis=1)
        cdf: Floats = np.where(is_swapped[indices], 1 - integral, integral)
        return cdf

    return compute_cdf


def _solve_quantile(
    pairs: BetaPairs,
    normals: _NormalPairs,
    tail: float,
    tolerance: Floats,
    limit: float,
    cdf: _PairCdf,
    initial: Floats,
) -> Floats:
    """Find the `tail` quantile of each row's mixture of `cdf`, between `-limit` and `limit`.

    The secant method works on the probit of the CDF, which is nearly linear. Its first slope comes
    from the density of `normals`.
    """
    weights = pairs.weight / np.bincount(pairs.row, pairs.weight)[pairs.row]
    previous_x, previous_probit = np.full((2, initial.size), np.nan)

    def compute_residual(x: Floats, rows: Ints) -> tuple[Floats, Floats]:
        active_index = np.full(initial.size, -1)
        active_index[rows] = np.arange(rows.size)
        indices = np.flatnonzero(active_index[pairs.row] >= 0)
        row = active_index[pairs.row[indices]]
        probability = np.bincount(row, weights[indices] * cdf(x[row], indices))
        probit = special.ndtri(np.clip(probability, 1e-300, 1 - 1e-16))
        with np.errstate(all="ignore"):
            slope = (probit - previous_probit[rows]) / (x - previous_x[rows])
            if np.isnan(previous_x[rows[0]]):
                densities = weights[indices] * normals.compute_density(x[row], indices)
                slope = np.bincount(row, densities) / _compute_normal_density(probit)
        previous_x[rows], previous_probit[rows] = x, probit
        return probit - special.ndtri(tail), slope

    return find_roots(compute_residual, initial, -limit, limit, tolerance)
