"""The log posterior of a Beta mixture's coefficients, with its gradient and Hessian.

Coefficient arrays have shape (components, parameters, terms), in model order (see `mixture`). The
optimizer sees only the free coefficients, packed into a vector called a point. Methods take a batch
of points at once. The constants of the hyperprior were chosen by simulation.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from smallsample.rates.likelihood import LikelihoodDerivatives
from smallsample.rates.prior.basis import (
    INTERCEPT_TERM,
    LINEAR_TERM,
    NONLINEAR_TERM,
    OFFSET_TERM,
    TERM_COUNT,
    SizeScale,
    build_basis,
)
from smallsample.rates.prior.mixture import (
    FITTED_COMPONENTS,
    LOG_PRECISION,
    LOG_WEIGHT,
    LOGIT_MEAN,
    OUTLIER_COMPONENT_COUNT,
    OUTLIER_COMPONENTS,
    OUTLIER_WEIGHT_SHAPES,
    PARAMETER_COUNT,
    build_outlier_components,
)
from smallsample.rates.prior.sample import WeightedSample
from smallsample.utils.arrays import Bools, Floats, Ints, normalize_log_weights

# A component's mean has Jeffreys' prior up to this many expected events in all trials, and a prior
# that is flat in the logit from there.
_JEFFREYS_MAX_EVENTS = 8.0
# The prior of the first component's mean decays beyond this distance from the pooled logit.
# Otherwise a few groups with rare events could be explained by a high mean with a huge variance.
_MAX_LOGIT_DISTANCE = 2.0
# For pooled rates below about this value, the prior on the logit precision no longer changes.
_MIN_PRECISION_SCALE = 0.05
# So many groups are seldom alike, even if their few trials cannot show it. The prior then gives
# less weight to a variance near 0, which would make the intervals too narrow.
_MIN_LARGE_GROUP_COUNT = 100
# Slopes have normal priors. The standard deviations, by (parameter, term), are those of a part that
# all components share and of each component's own part.
_SLOPE_PRIOR_STDS = {
    (LOGIT_MEAN, LINEAR_TERM): (0.4, 0.08),
    (LOGIT_MEAN, NONLINEAR_TERM): (0.15, 0.04),
    (LOG_PRECISION, LINEAR_TERM): (0.35, 0.1),
    (LOG_WEIGHT, LINEAR_TERM): (0.0, 0.8),
    (LOG_PRECISION, OFFSET_TERM): (0.5, 0.1),
}
# Halfway between one logit precision for all rows (0) and one m for all rows (1).
_OFFSET_SLOPE_PRIOR_MEAN = 0.5
# The slab is a minor component with the mean of the first and about this logit precision. It holds
# the few groups that really differ from their parent, when most do not.
SLAB_LOG_PRECISION = np.log(25)
SLAB_WEIGHT_SHAPES = (8.0, 32.0)


class QuadraticApproximation(NamedTuple):
    """The second-order expansion of a log density at each point of a batch."""

    log_density: Floats  # (points,)
    gradient: Floats  # (points, coefficients)
    negative_hessian: Floats  # (points, coefficients, coefficients)


class _InterceptPrior(NamedTuple):
    """A density proportional to expit(x - lower)^alpha * expit(upper - x)^beta.

    With lower == upper, it is the density of the logit of a Beta(alpha, beta) variable, shifted.
    Otherwise it has a plateau between the two bounds.
    """

    alpha: float
    beta: float
    lower: float = 0.0
    upper: float = 0.0

    @property
    def log_normalizer(self) -> float:
        """The log of the integral: exact without a plateau, and approximate with one."""
        return float(np.log(special.beta(self.alpha, self.beta) + max(self.upper - self.lower, 0)))


def _build_precision_prior(scale: float, exponent: float = 1 / 3) -> _InterceptPrior:
    """Build the prior on log h under which u = (1 + h / scale)^(-1/2) has density ~ u^exponent."""
    return _InterceptPrior(1, (1 + exponent) / 2, np.log(scale), np.log(scale))


class MixtureModel:
    """A Beta mixture of fixed structure, as a model of one sample.

    Parameters
    ----------
    sample : WeightedSample
        The groups.
    component_count : int
        Number of fitted components, which excludes the outlier components.
    size_scale : SizeScale or None
        The scale of the size trend, or None for a model without one.
    has_nonlinear_term : bool, default=False
        Whether the trend in the logit mean may be curved.
    slab_logit : float, optional
        If given, the second fitted component is a slab with about this logit mean.

    Attributes
    ----------
    basis : ndarray of shape (terms, rows)
        The basis terms at each row of the sample.
    component_index, parameter_index, term_index : ndarray of shape (coefficients,)
        The index in a coefficient array of each coordinate of a point.
    """

    basis: Floats
    component_index: Ints
    parameter_index: Ints
    term_index: Ints

    def __init__(
        self,
        sample: WeightedSample,
        component_count: int,
        size_scale: SizeScale | None,
        has_nonlinear_term: bool = False,
        slab_logit: float | None = None,
    ) -> None:
        self.sample = sample
        self.component_count = component_count
        self.size_scale = size_scale
        self.has_nonlinear_term = has_nonlinear_term
        self.slab_logit = slab_logit

        row_count = sample.trials.size
        offset = sample.offset.mean if sample.has_offset else None
        basis = build_basis(size_scale, sample.trials, sample.pooled_logit, offset)
        self.basis = np.broadcast_to(basis, (len(basis), row_count))
        self._term_products = (self.basis[:, None] * self.basis).reshape(-1, row_count).T

        outliers = build_outlier_components(sample.pooled_logit)
        self._fixed_coefficients = np.concatenate(
            [outliers, np.zeros((component_count, PARAMETER_COUNT, TERM_COUNT))]
        )
        self._outlier_log_likelihood = sample.compute_outlier_log_likelihood(
            outliers[:, LOGIT_MEAN, :1], outliers[:, LOG_PRECISION, :1]
        )

        self._init_free_indices(has_offset=offset is not None)
        self._init_intercept_priors()
        self._init_slope_priors()

    def replace(self, **changes: Any) -> MixtureModel:
        """Return the model with `changes` to its parameters."""
        names = ("sample", "component_count", "size_scale", "has_nonlinear_term", "slab_logit")
        return MixtureModel(**{name: getattr(self, name) for name in names} | changes)

    @property
    def coefficient_count(self) -> int:
        """The number of free coefficients, which is the length of a point."""
        return self.term_index.size

    def pack_coefficients(self, coefficients: Floats) -> Floats:
        """Extract the points from a batch of coefficient arrays."""
        return coefficients[:, self.component_index, self.parameter_index, self.term_index]

    def unpack_coefficients(self, points: Floats) -> Floats:
        """Expand a batch of points to coefficient arrays, adding the fixed coefficients."""
        coefficients = np.repeat(self._fixed_coefficients[None], len(points), axis=0)
        coefficients[:, self.component_index, self.parameter_index, self.term_index] = points
        return coefficients

    def compute_row_parameters(self, coefficients: Floats) -> Floats:
        """Evaluate the parameters at each row: the last axis changes from terms to rows."""
        parameters: Floats = coefficients[..., : len(self.basis)] @ self.basis
        return parameters

    def compute_row_log_likelihood(self, coefficients: Floats) -> Floats:
        """Return each row's log-likelihood under the mixture with these `coefficients`."""
        parameters = self.compute_row_parameters(coefficients)
        logit_mean, log_precision, log_weight = parameters.transpose(1, 0, 2)
        fitted = self.sample.compute_log_likelihood(
            logit_mean[FITTED_COMPONENTS], log_precision[FITTED_COMPONENTS]
        )
        log_joint = log_weight + np.concatenate([self._outlier_log_likelihood, fitted])
        return normalize_log_weights(log_joint, -2)[0] - normalize_log_weights(log_weight, -2)[0]

    def compute_prior_means(self, coefficients: Floats) -> Floats:
        """Return each row's prior mean under the fitted components of these `coefficients`."""
        parameters = self.compute_row_parameters(coefficients[FITTED_COMPONENTS])
        means = special.expit(parameters[:, LOGIT_MEAN] + self.sample.offset.mean)
        weights = normalize_log_weights(parameters[:, LOG_WEIGHT], 0)[1]
        mean: Floats = (weights * means).sum(axis=0)
        return mean

    def expand_log_posterior(self, points: Floats) -> QuadraticApproximation:
        """Evaluate the unnormalized log posterior and its derivatives at each of `points`."""
        likelihood, prior = self._expand_log_likelihood(points), self._expand_log_prior(points)
        return QuadraticApproximation(
            likelihood.log_density + prior.log_density,
            likelihood.gradient + prior.gradient,
            likelihood.negative_hessian + prior.negative_hessian,
        )

    def _init_free_indices(self, has_offset: bool) -> None:
        """Select the coefficients that are estimated."""
        is_term_used = {
            LINEAR_TERM: self.size_scale is not None,
            NONLINEAR_TERM: self.has_nonlinear_term,
            OFFSET_TERM: has_offset,
        }
        free_mask: Bools = np.zeros(self._fixed_coefficients.shape, dtype=bool)
        free_mask[FITTED_COMPONENTS, :, INTERCEPT_TERM] = True
        free_mask[OUTLIER_COMPONENTS, LOG_WEIGHT, INTERCEPT_TERM] = True
        for parameter, term in _SLOPE_PRIOR_STDS:
            free_mask[FITTED_COMPONENTS, parameter, term] = is_term_used[term]
        # The first fitted component is the reference for the other components' weights.
        free_mask[OUTLIER_COMPONENT_COUNT, LOG_WEIGHT] = False
        self.component_index, self.parameter_index, self.term_index = np.argwhere(free_mask).T

    def _init_intercept_priors(self) -> None:
        """Assign a prior to each free intercept, and sum the priors' log normalizers."""
        pooled_logit = self.sample.pooled_logit
        total_trials = self.sample.frequency_weights @ self.sample.trials
        max_logit = float(np.log1p(total_trials / _JEFFREYS_MAX_EVENTS))
        pooled_variance = special.expit(pooled_logit) * special.expit(-pooled_logit)
        is_large = self.sample.group_count >= _MIN_LARGE_GROUP_COUNT and not self.sample.has_offset
        exponent = 1 if is_large else 1 / 3
        outlier_priors = {LOG_WEIGHT: _InterceptPrior(*OUTLIER_WEIGHT_SHAPES)}
        first_priors = {
            LOGIT_MEAN: _InterceptPrior(
                alpha=0.5,
                beta=0.5,
                lower=max(-max_logit, pooled_logit - _MAX_LOGIT_DISTANCE),
                upper=min(max_logit, pooled_logit + _MAX_LOGIT_DISTANCE),
            ),
            LOG_PRECISION: _build_precision_prior(
                max(pooled_variance, _MIN_PRECISION_SCALE), exponent
            ),
        }
        additional_priors = {
            LOGIT_MEAN: _InterceptPrior(0.5, 0.5, -max_logit, max_logit),
            LOG_PRECISION: _build_precision_prior(0.25),
            LOG_WEIGHT: _InterceptPrior(1, 1),
        }
        priors_by_component = (
            [outlier_priors] * OUTLIER_COMPONENT_COUNT
            + [first_priors]
            + [additional_priors] * (self.component_count - 1)
        )
        if self.slab_logit is not None:
            priors_by_component[OUTLIER_COMPONENT_COUNT + 1] = {
                LOGIT_MEAN: _InterceptPrior(200, 200, self.slab_logit, self.slab_logit),
                LOG_PRECISION: _InterceptPrior(8, 8, SLAB_LOG_PRECISION, SLAB_LOG_PRECISION),
                LOG_WEIGHT: _InterceptPrior(*SLAB_WEIGHT_SHAPES),
            }
        intercepts = np.flatnonzero(self.term_index == INTERCEPT_TERM)
        priors = [
            priors_by_component[self.component_index[index]][self.parameter_index[index]]
            for index in intercepts
        ]
        # Slopes keep alpha = beta = 0, so these densities are constant in them.
        hyperparameters = np.zeros((self.coefficient_count, len(_InterceptPrior._fields)))
        hyperparameters[intercepts] = priors
        self._alpha, self._beta, self._lower, self._upper = hyperparameters.T
        self._log_normalizer = sum(prior.log_normalizer for prior in priors)

    def _init_slope_priors(self) -> None:
        """Build the precision matrix of the slopes' joint normal prior, and add its normalizer."""
        covariance = np.zeros((self.coefficient_count, self.coefficient_count))
        # The less the sizes vary, the smaller a trend per standard deviation is expected to be.
        trend_scale = min(self.size_scale.log_std, 1.5) if self.size_scale else 1
        for (parameter, term), (shared_std, component_std) in _SLOPE_PRIOR_STDS.items():
            indicator = 1.0 * ((self.parameter_index == parameter) & (self.term_index == term))
            covariance += (1 if term == OFFSET_TERM else trend_scale**2) * (
                shared_std**2 * np.outer(indicator, indicator)
                + component_std**2 * np.diag(indicator)
            )
        is_slope = self.term_index != INTERCEPT_TERM
        slope_block = np.ix_(is_slope, is_slope)
        self._slope_precision = np.zeros(covariance.shape)
        self._slope_precision[slope_block] = np.linalg.inv(covariance[slope_block])
        self._log_normalizer += np.linalg.slogdet(2 * np.pi * covariance[slope_block])[1] / 2

    def _expand_log_prior(self, points: Floats) -> QuadraticApproximation:
        # The two logistic factors of each _InterceptPrior.
        log_left = special.log_expit(points - self._lower)
        log_right = special.log_expit(self._upper - points)
        left, right = np.exp(log_left), np.exp(log_right)
        intercept_information = self._alpha * left * (1 - left) + self._beta * right * (1 - right)

        deviations = points - _OFFSET_SLOPE_PRIOR_MEAN * (self.term_index == OFFSET_TERM)
        penalty_gradient = deviations @ self._slope_precision
        penalty = (penalty_gradient * deviations).sum(axis=1) / 2
        return QuadraticApproximation(
            log_left @ self._alpha + log_right @ self._beta - penalty - self._log_normalizer,
            self._alpha * (1 - left) - self._beta * (1 - right) - penalty_gradient,
            self._slope_precision + intercept_information[:, None] * np.eye(self.coefficient_count),
        )

    def _expand_log_likelihood(self, points: Floats) -> QuadraticApproximation:
        """Expand the log-likelihood. Intermediate shapes are (points, components, ..., rows)."""
        frequencies = self.sample.frequency_weights
        parameters = self.compute_row_parameters(self.unpack_coefficients(points))
        derivatives = self.sample.compute_derivatives(
            parameters[:, FITTED_COMPONENTS, LOGIT_MEAN],
            parameters[:, FITTED_COMPONENTS, LOG_PRECISION],
        )
        log_joint = parameters[:, :, LOG_WEIGHT].copy()
        log_joint[:, OUTLIER_COMPONENTS] += self._outlier_log_likelihood
        log_joint[:, FITTED_COMPONENTS] += derivatives.value
        log_marginal, responsibilities = normalize_log_weights(log_joint, -2)
        log_total_weight, mixing_weights = normalize_log_weights(parameters[:, :, LOG_WEIGHT], -2)

        first_order, second_order = _differentiate_joint_density(derivatives, parameters.shape)
        second_order *= (responsibilities * frequencies)[:, :, None, None]
        second_order[:, :, LOG_WEIGHT, LOG_WEIGHT] -= mixing_weights * frequencies

        # Apply the chain rule from parameters to free coefficients. The scores are the gradients of
        # `log_marginal` and `log_total_weight`, with shape (points, coefficients, rows).
        component, parameter, term = self.component_index, self.parameter_index, self.term_index
        scores = first_order[:, component, parameter] * responsibilities[:, component]
        scores = scores * self.basis[term]
        weight_scores = mixing_weights[:, component] * (
            (parameter == LOG_WEIGHT)[:, None] * self.basis[term]
        )
        term_pairs = term[:, None] * len(self.basis) + term
        within_component = (second_order @ self._term_products)[
            :, component[:, None], parameter[:, None], parameter, term_pairs
        ]
        score_products = (scores * frequencies) @ scores.mT
        weight_score_products = (weight_scores * frequencies) @ weight_scores.mT
        is_same_component = component[:, None] == component
        return QuadraticApproximation(
            (log_marginal - log_total_weight) @ frequencies,
            (scores - weight_scores) @ frequencies,
            score_products - weight_score_products - within_component * is_same_component,
        )


def _differentiate_joint_density(
    derivatives: LikelihoodDerivatives, shape: tuple[int, ...]
) -> tuple[Floats, Floats]:
    """Return f' / f and f'' / f, where f is a component's weight times its likelihood.

    Derivatives are in the component's own parameters. f' / f has `shape`, which is (points,
    components, parameters, rows), and f'' / f has a second parameter axis.
    """
    first_order = np.zeros(shape)
    first_order[:, FITTED_COMPONENTS, LOGIT_MEAN] = derivatives.d_logit
    first_order[:, FITTED_COMPONENTS, LOG_PRECISION] = derivatives.d_precision
    first_order[:, :, LOG_WEIGHT] = 1
    second_order = first_order[:, :, :, None] * first_order[:, :, None]
    second_order[:, FITTED_COMPONENTS, LOGIT_MEAN, LOGIT_MEAN] += derivatives.d2_logit
    second_order[:, FITTED_COMPONENTS, LOG_PRECISION, LOG_PRECISION] += derivatives.d2_precision
    second_order[:, FITTED_COMPONENTS, LOGIT_MEAN, LOG_PRECISION] += derivatives.d2_mixed
    second_order[:, FITTED_COMPONENTS, LOG_PRECISION, LOGIT_MEAN] += derivatives.d2_mixed
    return first_order, second_order
