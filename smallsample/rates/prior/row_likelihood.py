"""Each row's likelihood as a function of its offset, the sum of its effects on the logit.

The effects are fitted to a normal approximation of that function, called a site. In expectation
propagation, a site is chosen given the row's cavity: the posterior of its offset without the row
itself. Where the offset is well determined, the site comes from the quasi-likelihood. Elsewhere,
as with a few yes/no outcomes per parent, it matches moments that are computed by quadrature.

`coefficients` is always one mixture, in model order.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from smallsample.rates.likelihood import (
    compute_beta_shapes,
    compute_likelihood_derivatives,
    compute_log_likelihood,
)
from smallsample.rates.prior.basis import INTERCEPT_TERM, SizeScale, build_basis
from smallsample.rates.prior.design import Design
from smallsample.rates.prior.effects import SufficientStatistics, compute_sufficient_statistics
from smallsample.rates.prior.mixture import (
    FITTED_COMPONENTS,
    LOG_PRECISION,
    LOG_WEIGHT,
    LOGIT_MEAN,
    MIN_QUADRATURE_VARIANCE,
    NORMAL_NODES,
    NORMAL_WEIGHTS,
    LogitOffset,
    add_logit_variance,
    compute_mean_logit,
)
from smallsample.utils.arrays import Floats, Ints, map_in_threads, normalize_log_weights, split_rows

_MAX_ROW_WEIGHT = 1e8
_MAX_CAVITY_VARIANCE = 100.0
_MAX_QUADRATURE_DISTANCE = 3.0  # in logits, from the point of expansion to the nodes' centre
_BATCH_SIZE = 2**13


class GroupCounts(NamedTuple):
    """The counts of each row, and their `size_scale` if a size trend applies."""

    successes: Floats
    trials: Floats
    size_scale: SizeScale | None = None

    def select_rows(self, rows: slice) -> GroupCounts:
        """Return the counts of `rows`."""
        return GroupCounts(self.successes[rows], self.trials[rows], self.size_scale)


class Sites(NamedTuple):
    """The normal approximation to each row's log-likelihood, expanded at `offset`."""

    offset: Floats
    gradient: Floats
    information: Floats

    @property
    def response(self) -> Floats:
        """The working response: the offset that maximizes each site."""
        step = np.clip(self.gradient / np.maximum(self.information, 1e-300), -1e12, 1e12)
        return self.offset + step

    def compute_statistics(self, design: Design) -> SufficientStatistics:
        """Accumulate the working response, weighted by the information."""
        return compute_sufficient_statistics(design, self.information, self.response)

    def compute_cavity(self, posterior: LogitOffset) -> LogitOffset:
        """Remove each row's own site from the `posterior` of its offset."""
        variance = posterior.variance / np.maximum(1 - self.information * posterior.variance, 1e-9)
        gradient = self.gradient - self.information * (posterior.mean - self.offset)
        return posterior._replace(
            mean=posterior.mean - variance * gradient,
            variance=np.clip(variance, 1e-300, _MAX_CAVITY_VARIANCE),
        )


def compute_initial_sites(counts: GroupCounts, logit: float, offset: Floats) -> Sites:
    """Expand at `offset` under one diffuse Beta with mean `logit`, so that no row is an outlier."""
    gradient, information = _compute_quasi_score(counts, logit + offset, np.zeros(1))
    return Sites(offset, gradient, information)


def compute_sites(
    counts: GroupCounts,
    coefficients: Floats,
    offset: Floats,
    cavity: LogitOffset,
    allow_outliers: bool = True,
) -> Sites:
    """Expand each row's likelihood at `offset`, given its `cavity`.

    Each fitted component contributes in proportion to its responsibility for the row, so outliers
    get little weight. Without `allow_outliers`, the mixture must have one fitted component.
    """

    def process_batch(rows: slice) -> Floats:
        batch, batch_cavity = counts.select_rows(rows), cavity.select_rows(rows)
        parameters = _compute_parameters(batch, coefficients, offset[rows], batch_cavity)
        logit_mean, log_precision = (
            parameters[FITTED_COMPONENTS, parameter] for parameter in (LOGIT_MEAN, LOG_PRECISION)
        )
        scores = _compute_quasi_score(batch, logit_mean + offset[rows], log_precision)
        _match_tilted_moments(batch, logit_mean, log_precision, offset[rows], batch_cavity, scores)
        if allow_outliers:
            log_joint = compute_predictive_log_joint(batch, coefficients, batch_cavity)
            scores *= normalize_log_weights(log_joint, 0)[1][FITTED_COMPONENTS]
        total: Floats = scores.sum(axis=1)
        return total

    return _collect_sites(process_batch, offset)


def compute_mode_sites(counts: GroupCounts, coefficients: Floats, offset: Floats) -> Sites:
    """Expand by Fisher scoring at `offset`, as the priors of format version 2 require."""

    def process_batch(rows: slice) -> Floats:
        batch = counts.select_rows(rows)
        parameters = _compute_parameters(batch, coefficients, offset[rows], None)
        logit_mean = parameters[:, LOGIT_MEAN] + offset[rows]
        log_precision = parameters[:, LOG_PRECISION]
        derivatives = compute_likelihood_derivatives(
            batch.successes, batch.trials - batch.successes, logit_mean, log_precision
        )
        scores = _compute_quasi_score(batch, logit_mean, log_precision)
        scores[0] = derivatives.d_logit
        scores *= normalize_log_weights(parameters[:, LOG_WEIGHT] + derivatives.value, 0)[1]
        total: Floats = scores[:, FITTED_COMPONENTS].sum(axis=1)
        return total

    return _collect_sites(process_batch, offset)


def compute_predictive_log_joint(
    counts: GroupCounts, coefficients: Floats, cavity: LogitOffset
) -> Floats:
    """Return the log of each component's unnormalized weight times its predictive likelihood."""
    matched = cavity.match_moments(compute_mean_logit(coefficients))
    parameters = _compute_parameters(counts, coefficients, matched.mean, matched)
    shapes = compute_beta_shapes(
        parameters[:, LOGIT_MEAN] + matched.mean,
        add_logit_variance(parameters[:, LOG_PRECISION], matched.variance),
    )
    failures = counts.trials - counts.successes
    return parameters[:, LOG_WEIGHT] + compute_log_likelihood(counts.successes, failures, *shapes)


def compute_square_excess(
    counts: GroupCounts,
    coefficients: Floats,
    sites: Sites,
    posterior: LogitOffset,
    leaves: Ints,
    leaf_moments: tuple[Floats, Floats],
) -> float:
    """Return by how much the sites underestimate the sum of the leaves' expected squared effects.

    A site matches the moments of one row. The rows of a leaf that has only successes, or only
    failures, skew its effect together, which quadrature over that effect captures. `leaf_moments`
    are the effects' means and variances under the sites.
    """
    leaf_mean, leaf_variance = leaf_moments
    row_variance = np.bincount(leaves, posterior.variance) / np.maximum(np.bincount(leaves), 1)
    changes = np.sqrt(np.minimum(leaf_variance, row_variance)) * NORMAL_NODES[:, None]

    def process_batch(rows: slice) -> Floats:
        """Return the log ratio of each row's likelihood to its site, at each node."""
        batch, offset = counts.select_rows(rows), posterior.select_rows(rows)
        log_ratios = []
        for mean in offset.mean + changes[:, leaves[rows]]:
            exact = offset._replace(mean=mean, variance=np.zeros(mean.size))
            log_joint = compute_predictive_log_joint(batch, coefficients, exact)
            distance = mean - sites.offset[rows]
            log_site = distance * (sites.gradient[rows] - sites.information[rows] * distance / 2)
            log_ratios.append(normalize_log_weights(log_joint, 0)[0] - log_site)
        return np.array(log_ratios)

    log_ratios = np.hstack(map_in_threads(process_batch, split_rows(leaves.size, _BATCH_SIZE)))
    log_ratios -= special.logsumexp(log_ratios, axis=0, b=NORMAL_WEIGHTS[:, None])
    log_products = np.array([np.bincount(leaves, values) for values in log_ratios])
    weights = special.softmax(log_products + np.log(NORMAL_WEIGHTS)[:, None], axis=0)
    # The rows' separate contributions are already in the sites.
    separate = np.array([np.bincount(leaves, np.expm1(values)) for values in log_ratios])
    weights -= NORMAL_WEIGHTS[:, None] * (1 + separate)
    excess = (weights * (leaf_mean + changes) ** 2).sum(axis=0)
    return float(np.clip(excess, -leaf_variance, leaf_variance).sum())


def _collect_sites(process_batch: Callable[[slice], Floats], offset: Floats) -> Sites:
    """Join the batches' gradients and information, with a bound on the weight of a row."""
    batches = map_in_threads(process_batch, split_rows(offset.size, _BATCH_SIZE))
    gradient, information = np.hstack(batches)
    scale = np.minimum(1, _MAX_ROW_WEIGHT / np.maximum(information, 1))
    return Sites(offset, gradient * scale, information * scale)


def _compute_parameters(
    counts: GroupCounts, coefficients: Floats, offset: Floats, cavity: LogitOffset | None
) -> Floats:
    """Return the parameters, of shape (components, parameters, rows), without `offset` added."""
    pooled_logit = coefficients[0, LOGIT_MEAN, INTERCEPT_TERM]
    basis = build_basis(counts.size_scale, counts.trials, pooled_logit, offset)
    parameters: Floats = coefficients @ basis
    if cavity:
        parameters[FITTED_COMPONENTS, LOG_PRECISION] += cavity.log_precision
    return parameters


def _compute_quasi_score(counts: GroupCounts, logit_mean: Floats, log_precision: Floats) -> Floats:
    """Stack the binomial score and information, both divided by the overdispersion factor."""
    successes, trials = counts.successes, counts.trials
    mean, complement = special.expit(logit_mean), special.expit(-logit_mean)
    variance = mean * complement
    precision = np.exp(np.clip(log_precision, -60, 60))
    dispersion = 1 + np.maximum(trials - 1, 0) * variance / (variance + precision)
    residual = successes * complement - (trials - successes) * mean
    return np.stack([residual / dispersion, trials * variance / dispersion])


def _match_tilted_moments(
    counts: GroupCounts,
    logit_mean: Floats,
    log_precision: Floats,
    offset: Floats,
    cavity: LogitOffset,
    scores: Floats,
) -> None:
    """Replace the `scores` of rows with an uncertain offset by those of expectation propagation.

    The product of the cavity and the new site has the mean and variance of the product of the
    cavity and the exact likelihood. They are found by adaptive Gauss-Hermite quadrature.
    """
    gradient, information = scores
    variance = cavity.variance / (1 + cavity.variance * information)
    centre = cavity.mean + variance * (gradient - information * (cavity.mean - offset))
    mask = (variance > MIN_QUADRATURE_VARIANCE) & (counts.trials > 0)
    mask &= np.abs(centre - offset) < _MAX_QUADRATURE_DISTANCE
    if not (rows := np.nonzero(mask)[1]).size:
        return

    cavity_mean, cavity_variance = cavity.mean[rows], cavity.variance[rows]
    successes, trials = counts.successes[rows], counts.trials[rows]
    nodes = centre[mask] + np.sqrt(variance[mask]) * NORMAL_NODES[:, None]
    shapes = compute_beta_shapes(logit_mean[mask] + nodes, log_precision[mask])
    log_weights = compute_log_likelihood(successes, trials - successes, *shapes)
    log_weights -= (nodes - cavity_mean) ** 2 / (2 * cavity_variance)
    log_weights += (np.log(NORMAL_WEIGHTS) + NORMAL_NODES**2 / 2)[:, None]
    weights = normalize_log_weights(log_weights, 0)[1]
    tilted_mean = (weights * nodes).sum(axis=0)
    tilted_variance = (weights * (nodes - tilted_mean) ** 2).sum(axis=0)

    # The likelihood is not log-concave everywhere, but a site needs a positive weight.
    precision = 1 / np.maximum(tilted_variance, variance[mask] / 10) - 1 / cavity_variance
    information[mask] = np.maximum(precision, information[mask] / 10)
    gradient[mask] = (tilted_mean - cavity_mean) / cavity_variance
    gradient[mask] += information[mask] * (tilted_mean - offset[rows])
