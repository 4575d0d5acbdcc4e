"""The fitted prior: a weighted ensemble of Beta mixtures.

A mixture is an array of coefficients with shape (components, parameters, terms). Its product with
the basis gives each component's LOGIT_MEAN, LOG_PRECISION and LOG_WEIGHT at each row.

Two component orders are in use. In *model order*, used for fitting, the outlier components precede
the fitted ones. In *ensemble order*, the dominant component (the fitted one with the largest mixing
weight) comes first, then the outlier components, then the remaining fitted ones.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from smallsample.rates.likelihood import compute_beta_shapes
from smallsample.rates.posterior import RowPriors
from smallsample.rates.prior.basis import (
    INTERCEPT_TERM,
    TERM_COUNT,
    compute_log_bernoulli_variance,
)
from smallsample.utils.arrays import Floats, Ints, normalize, normalize_log_weights

PARAMETER_COUNT = 3
LOGIT_MEAN, LOG_PRECISION, LOG_WEIGHT = range(PARAMETER_COUNT)

OUTLIER_COMPONENT_COUNT = 2
# Slices of the component axis in model order.
OUTLIER_COMPONENTS = slice(None, OUTLIER_COMPONENT_COUNT)
FITTED_COMPONENTS = slice(OUTLIER_COMPONENT_COUNT, None)
# Shapes of the beta prime hyperprior on an outlier component's weight, relative to the first
# fitted component's.
OUTLIER_WEIGHT_SHAPES = (0.15, 20)

_ENSEMBLE_OUTLIER_INDICES = 1 + np.arange(OUTLIER_COMPONENT_COUNT)
_PADDING_LOG_WEIGHT = -1e3  # underflows to a mixing weight of 0
_NO_EVENT_LOGIT_PRECISION = 4.0


# A normal logit is integrated over with these nodes, unless its variance is below the minimum.
NORMAL_NODES, NORMAL_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
NORMAL_WEIGHTS /= NORMAL_WEIGHTS.sum()
MIN_QUADRATURE_VARIANCE = 0.03


class LogitOffset(NamedTuple):
    """The effects on each row's prior. A field with one element applies to all rows.

    `mean` and `variance` are the moments of the term that is added to the logit of every
    component's mean. `log_precision` is added to the log precision of the fitted components.
    """

    mean: Floats
    variance: Floats
    log_precision: Floats = np.zeros(1)

    def select_rows(self, rows: Ints | slice) -> LogitOffset:
        """Return the offsets of `rows`."""
        return LogitOffset(*(values[rows] if values.size > 1 else values for values in self))

    def match_moments(self, logit: float) -> LogitOffset:
        """Convert a normal offset on `logit` to the logit mean and logit variance of a Beta.

        The Beta has the same mean. It has the same variance too, unless that would need a larger
        logit variance than the normal's, as for a rare rate.
        """
        logits = logit + self.mean
        mean = self.mean - self.variance * np.tanh(logits / 2) / 2  # to first order
        variance = self.variance.copy()
        if (mask := variance > MIN_QUADRATURE_VARIANCE).any():
            # Reflect the rates to below 1/2, where they are accurate.
            signs = np.where(logits[mask] > 0, -1, 1)
            nodes = signs * logits[mask] + np.sqrt(variance[mask]) * NORMAL_NODES[:, None]
            rates = special.expit(np.clip(nodes, -100, 30))
            mean_rate = NORMAL_WEIGHTS @ rates
            mean[mask] = signs * special.logit(mean_rate) - logit
            variance[mask] = np.minimum(
                NORMAL_WEIGHTS
                @ (rates - mean_rate) ** 2
                / (mean_rate * (1 - mean_rate) * (NORMAL_WEIGHTS @ (rates * (1 - rates)))),
                variance[mask],
            )
        return self._replace(mean=mean, variance=variance)


ZERO_OFFSET = LogitOffset(np.zeros(1), np.zeros(1))


def add_logit_variance(log_precision: Floats, variance: Floats) -> Floats:
    """Return the log precision of a Beta whose logit has `variance` in addition to its own."""
    total: Floats = -np.log(np.exp(-np.clip(log_precision, -60, 60)) + variance)
    return total


def compute_mean_logit(coefficients: Floats) -> float:
    """Average the intercepts of the fitted components' logit means. The order is model order."""
    intercepts = coefficients[FITTED_COMPONENTS, :, INTERCEPT_TERM]
    weights = normalize_log_weights(intercepts[:, LOG_WEIGHT], 0)[1]
    return float(weights @ intercepts[:, LOGIT_MEAN])


@dataclass(frozen=True)
class MixtureEnsemble:
    """A discrete approximation to the posterior over Beta mixtures, in ensemble order.

    Attributes
    ----------
    weights : ndarray of shape (mixtures,)
        Posterior probability of each mixture.
    coefficients : ndarray of shape (mixtures, components, parameters, terms)
        Coefficients of each component's parameters on the basis terms.
    covariance : ndarray of shape (mixtures, components, terms, terms)
        Posterior covariance of the coefficients of LOGIT_MEAN.
    """

    weights: Floats
    coefficients: Floats
    covariance: Floats

    @property
    def most_probable_coefficients(self) -> Floats:
        """The coefficients of the most probable mixture, in model order."""
        mixture: Floats = self.coefficients[self.weights.argmax()]
        dominant, outliers, remaining = np.split(mixture, [1, 1 + OUTLIER_COMPONENT_COUNT])
        return np.concatenate([outliers, dominant, remaining])

    @property
    def mean_logit(self) -> float:
        """The result of `compute_mean_logit` for the most probable mixture."""
        return compute_mean_logit(self.most_probable_coefficients)

    @property
    def pooled_logit(self) -> float:
        """The logit of the pooled rate: the mean of an outlier component, or of a single Beta."""
        component = min(1, self.coefficients.shape[1] - 1)
        return float(self.coefficients[0, component, LOGIT_MEAN, INTERCEPT_TERM])

    def compute_row_priors(self, basis: Floats, offset: LogitOffset = ZERO_OFFSET) -> RowPriors:
        """Evaluate the mixtures at `basis`, of shape (terms, rows). Omitted terms count as 0."""
        parameters = np.moveaxis(self.coefficients[..., : len(basis)] @ basis, -1, 0)
        is_fitted = ~np.isin(np.arange(parameters.shape[2]), _ENSEMBLE_OUTLIER_INDICES)
        alpha, beta = compute_beta_shapes(
            parameters[..., LOGIT_MEAN] + offset.mean[:, None, None],
            parameters[..., LOG_PRECISION] + offset.log_precision[:, None, None] * is_fitted,
        )
        mean, complement = alpha / (alpha + beta), beta / (alpha + beta)
        mixing_weights = normalize_log_weights(parameters[..., LOG_WEIGHT], axis=-1)[1]

        # Convert the logit's variance to that of the mean, as for a Beta with that logit precision.
        logit_variance = np.maximum(
            self.compute_logit_covariance(basis, basis) + offset.variance[:, None, None], 0
        )
        inverse_m = logit_variance * (mean * complement)
        mean_variance = mean * complement * inverse_m / (1 + inverse_m)
        return RowPriors(
            self.weights,
            np.broadcast_to(mixing_weights, mean.shape),
            mean,
            alpha + beta,
            mean_variance,
        )

    def compute_predictive_priors(self, basis: Floats, offset: LogitOffset) -> RowPriors:
        """Return `compute_row_priors`, with the variance of `offset` included in each Beta's m."""
        priors = self.compute_row_priors(basis, offset._replace(variance=np.zeros(1)))
        inverse_m = offset.variance[:, None, None] * priors.mean * (1 - priors.mean)
        return replace(priors, m=1 / (1 / priors.m + inverse_m))

    def compute_logit_covariance(self, basis: Floats, other_basis: Floats) -> Floats:
        """Return the covariance of LOGIT_MEAN between corresponding rows of two bases.

        The result has shape (rows, mixtures, components).
        """
        term_count = len(basis)
        term_products = (basis[:, None] * other_basis).reshape(term_count**2, -1)
        covariance = self.covariance[..., :term_count, :term_count].reshape(-1, term_count**2)
        return (term_products.T @ covariance.T).reshape(-1, *self.covariance.shape[:2])


def build_outlier_components(pooled_logit: float) -> Floats:
    """Return the coefficients of the outlier components.

    Both have the pooled mean. One has a logit precision of 1/2, and the other has m = 1.
    """
    coefficients = np.zeros((OUTLIER_COMPONENT_COUNT, PARAMETER_COUNT, TERM_COUNT))
    intercepts = coefficients[..., INTERCEPT_TERM]
    intercepts[:, LOGIT_MEAN] = pooled_logit
    intercepts[:, LOG_PRECISION] = np.log(0.5), compute_log_bernoulli_variance(pooled_logit)
    intercepts[:, LOG_WEIGHT] = np.log(OUTLIER_WEIGHT_SHAPES[0] / OUTLIER_WEIGHT_SHAPES[1])
    return coefficients


def build_single_beta_ensemble(
    weights: Floats, mean: Floats, m: Floats, variance: Floats
) -> MixtureEnsemble:
    """Build an ensemble of one-component mixtures. `variance` is the uncertainty of `mean`."""
    bernoulli_variance = mean * (1 - mean)
    coefficients = np.zeros((weights.size, 1, PARAMETER_COUNT, TERM_COUNT))
    coefficients[:, 0, LOGIT_MEAN, INTERCEPT_TERM] = special.logit(mean)
    coefficients[:, 0, LOG_PRECISION, INTERCEPT_TERM] = np.log(m * bernoulli_variance)
    covariance = np.zeros((weights.size, 1, TERM_COUNT, TERM_COUNT))
    covariance[:, 0, INTERCEPT_TERM, INTERCEPT_TERM] = variance / (
        bernoulli_variance * np.maximum(bernoulli_variance - variance, 1e-9 * bernoulli_variance)
    )
    return MixtureEnsemble(normalize(weights), coefficients, covariance)


def build_no_event_ensemble(total_successes: float, total_failures: float) -> MixtureEnsemble:
    """Build the prior for a table that has only successes or only failures.

    Such counts cannot show how much the groups differ. The mean is Laplace's estimate from all
    trials, and the logit precision is fixed at a moderate value.
    """
    pseudo_trials = total_successes + total_failures + 2
    mean = np.array([(total_successes + 1) / pseudo_trials])
    bernoulli_variance = mean * (1 - mean)
    dominant = build_single_beta_ensemble(
        weights=np.ones(1),
        mean=mean,
        m=_NO_EVENT_LOGIT_PRECISION / bernoulli_variance,
        variance=bernoulli_variance / (pseudo_trials + 1),
    )
    outlier_components = build_outlier_components(float(special.logit(mean[0])))[None]
    outlier_covariance = np.zeros((1, OUTLIER_COMPONENT_COUNT, TERM_COUNT, TERM_COUNT))
    return MixtureEnsemble(
        dominant.weights,
        np.concatenate([dominant.coefficients, outlier_components], axis=1),
        np.concatenate([dominant.covariance, outlier_covariance], axis=1),
    )


def concatenate_ensembles(ensembles: list[MixtureEnsemble], weights: Floats) -> MixtureEnsemble:
    """Join `ensembles` with these `weights`, padding smaller mixtures with zero weights."""
    max_component_count = max(ensemble.covariance.shape[1] for ensemble in ensembles)
    mixture_weights, coefficients, covariances = [], [], []
    for weight, ensemble in zip(weights, ensembles, strict=True):
        component_count = ensemble.covariance.shape[1]
        components = np.minimum(np.arange(max_component_count), component_count - 1)
        padded = ensemble.coefficients[:, components]
        padded[:, component_count:, LOG_WEIGHT] = (
            _PADDING_LOG_WEIGHT * np.eye(TERM_COUNT)[INTERCEPT_TERM]
        )
        mixture_weights.append(weight * ensemble.weights)
        coefficients.append(padded)
        covariances.append(ensemble.covariance[:, components])
    return MixtureEnsemble(
        normalize(np.concatenate(mixture_weights)),
        np.concatenate(coefficients),
        np.concatenate(covariances),
    )
