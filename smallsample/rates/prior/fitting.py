"""Fitting of Beta mixtures: optimization, model search and model averaging.

1. `maximize_objective` finds a model's posterior mode, and Laplace's approximation to its evidence.
2. `fit_mixture_models` searches greedily over the number of components, and `fit_trend_models`
   adds a size trend to its results.
3. `average_models` weights the models by their evidence. Within a model, it integrates numerically
   over the log precision of the dominant component, whose posterior is far from normal when there
   are few groups. Conditional on it, the other coefficients are approximated as normal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import lgamma
from typing import NamedTuple

import numpy as np

from smallsample.rates.prior.basis import (
    INTERCEPT_TERM,
    MIN_GROUP_COUNT,
    TERM_COUNT,
    SizeScale,
)
from smallsample.rates.prior.mixture import (
    FITTED_COMPONENTS,
    LOG_PRECISION,
    LOG_WEIGHT,
    LOGIT_MEAN,
    OUTLIER_COMPONENT_COUNT,
    OUTLIER_COMPONENTS,
    PARAMETER_COUNT,
    MixtureEnsemble,
    build_outlier_components,
    compute_mean_logit,
    concatenate_ensembles,
)
from smallsample.rates.prior.model import (
    SLAB_LOG_PRECISION,
    SLAB_WEIGHT_SHAPES,
    MixtureModel,
    QuadraticApproximation,
)
from smallsample.rates.prior.sample import WeightedSample
from smallsample.utils.arrays import Bools, Floats, normalize, normalize_log_weights

# Newton's method.
_MAX_ITERATIONS = 60
_MAX_STEP = 2.5  # in any one coordinate
_MIN_EIGENVALUE = 0.05  # of the negative Hessian

# Model search. The extensions of a model are each additional component, a size trend, and the
# trend's nonlinear term.
_MAX_COMPONENT_COUNT = 4
_EXTENSION_PRIOR_LOG_ODDS = np.array([1.0, -1.0, -1.5])
EXTENSION_PENALTY_PER_GROUP = 2e-4  # in log-likelihood
_MIN_SLAB_LOG_VARIANCE_RATIO = 1.0  # to the first component, for a slab to be tried
# In addition to those of any component. A few real lifts give little evidence against one wider
# component, so only a large table can reject the slab.
_SLAB_PRIOR_LOG_ODDS = 10.0
_MIN_PROPOSAL_GAIN = 1.5  # in log-likelihood, for a proposed component to be fitted
_PROPOSAL_QUANTILES = np.array([0.001, 0.01, 0.04, 0.12, 0.3, 0.5, 0.7, 0.88, 0.96, 0.99, 0.999])
_PROPOSAL_WEIGHTS = np.array([0.001, 0.005, 0.02, 0.08, 0.3])

# Model averaging.
_MIN_MODEL_PROBABILITY = 0.05
_MIN_NODE_WEIGHT = 0.002
_MIN_OUTLIER_WEIGHT = 1e-4  # new rows may be outliers even if no training row was
# The posterior standard deviation of the log precision selects the quadrature rule: one node,
# three Gauss-Hermite nodes, or the sinh-transformed grid.
_MAX_SINGLE_NODE_STD, _MAX_GAUSS_HERMITE_STD = 0.06, 0.3
_SINH_GRID = np.linspace(-2.2, 2.2, 11)
_PRECISION_DISCOUNT = 0.2  # of a minor component's log precision, per unit of posterior variance


class LaplaceApproximation(NamedTuple):
    """A batch of modes, each with the covariance and log integral of its normal approximation."""

    mode: Floats
    covariance: Floats
    log_integral: Floats


@dataclass(frozen=True)
class FittedModel:
    """A model at its posterior mode. `log_evidence` includes the model's prior log odds."""

    model: MixtureModel
    mode: Floats
    covariance: Floats
    log_evidence: float

    @property
    def coefficients(self) -> Floats:
        """A new array of the coefficients at the mode, of shape (components, parameters, terms)."""
        coefficients: Floats = self.model.unpack_coefficients(self.mode[None])[0]
        return coefficients

    @property
    def log_precision_stds(self) -> Floats:
        """The posterior standard deviation of each fitted component's log precision."""
        model = self.model
        mask = (model.parameter_index == LOG_PRECISION) & (model.term_index == INTERCEPT_TERM)
        stds: Floats = np.sqrt(self.covariance[mask, mask])
        return stds


def maximize_objective(
    objective: Callable[[Floats], QuadraticApproximation],
    initial_points: Floats,
    free_mask: Bools,
    tolerance: float,
) -> LaplaceApproximation:
    """Maximize `objective` from each row of `initial_points` by damped Newton steps.

    Only coordinates in `free_mask` vary. Iteration stops when the predicted increase in log
    density is below `tolerance`. Returns the Laplace approximation at each mode.

    SciPy's optimizers take one initial point at a time. Here the cost is dominated by the number
    of calls to `objective`, so all points advance in one batch.
    """
    free_indices = np.flatnonzero(free_mask)
    point_count, free_count = len(initial_points), free_indices.size
    points, proposals = initial_points.copy(), initial_points.copy()
    steps: Floats = np.zeros(initial_points.shape)
    log_density = np.full(point_count, -np.inf)
    predicted_gain = np.zeros(point_count)
    covariance = np.zeros((point_count, free_count, free_count))
    log_determinant = np.zeros(point_count)
    active = np.arange(point_count)

    for _ in range(_MAX_ITERATIONS):
        expansion = objective(proposals[active])
        improved = expansion.log_density >= log_density[active]
        accepted, rejected = active[improved], active[~improved]

        points[accepted] = proposals[accepted]
        log_density[accepted] = expansion.log_density[improved]
        gradient = expansion.gradient[improved][:, free_mask]
        covariance[accepted], log_determinant[accepted] = _invert_negative_hessian(
            expansion.negative_hessian[improved][:, free_mask][:, :, free_mask]
        )
        newton_steps = (covariance[accepted] @ gradient[:, :, None])[:, :, 0]
        newton_steps /= np.maximum(np.abs(newton_steps).max(axis=1, keepdims=True) / _MAX_STEP, 1)
        steps[accepted[:, None], free_indices] = newton_steps
        predicted_gain[accepted] = (newton_steps * gradient).sum(axis=1) / 2

        # Backtrack where the objective decreased.
        steps[rejected] /= 3
        predicted_gain[rejected] /= 3

        proposals[active] = points[active] + steps[active]
        active = active[predicted_gain[active] > tolerance]
        if not active.size:
            break

    # Converged points take their last step without another evaluation.
    modes = np.where((predicted_gain <= tolerance)[:, None], proposals, points)
    log_maximum = log_density + np.minimum(predicted_gain, tolerance)
    log_integral = log_maximum + (log_determinant + free_count * np.log(2 * np.pi)) / 2
    full_covariance = np.zeros((point_count, free_mask.size, free_mask.size))
    full_covariance[:, free_indices[:, None], free_indices] = covariance
    return LaplaceApproximation(modes, full_covariance, log_integral)


def _invert_negative_hessian(negative_hessian: Floats) -> tuple[Floats, Floats]:
    """Return a positive definite inverse of each matrix, and the inverse's log determinant.

    Eigenvalues are replaced by their absolute values and bounded below, so that a Newton step
    ascends even where the objective is not concave.
    """
    diagonal = np.diagonal(negative_hessian, axis1=1, axis2=2)
    scale = np.maximum(np.abs(diagonal), _MIN_EIGENVALUE) ** -0.5
    eigenvalues, eigenvectors = np.linalg.eigh(
        negative_hessian * scale[:, None] * scale[:, :, None]
    )
    eigenvectors *= scale[:, :, None]
    min_eigenvalues = np.maximum(_MIN_EIGENVALUE * (eigenvectors**2).sum(axis=1), 1e-12)
    eigenvalues = np.maximum(np.abs(eigenvalues), min_eigenvalues)
    inverse = (eigenvectors / eigenvalues[:, None]) @ eigenvectors.mT
    return inverse, (2 * np.log(scale) - np.log(eigenvalues)).sum(axis=1)


def select_best_model(fits: list[FittedModel]) -> FittedModel:
    """Return the fit with the highest evidence."""
    return max(fits, key=lambda fit: fit.log_evidence)


def refit_model(model: MixtureModel, coefficients: Floats) -> FittedModel:
    """Fit `model`, starting from the values of `coefficients`."""
    return _fit_model(model, coefficients[None])


def _fit_model(model: MixtureModel, initial_coefficients: Floats) -> FittedModel:
    """Optimize from each of `initial_coefficients`, and keep the mode with the most mass."""
    modes, covariances, log_integrals = maximize_objective(
        model.expand_log_posterior,
        model.pack_coefficients(initial_coefficients),
        free_mask=np.ones(model.coefficient_count, dtype=bool),
        tolerance=0.02,
    )
    best = int(log_integrals.argmax())
    extension_counts = np.array(
        [model.component_count - 1, model.size_scale is not None, model.has_nonlinear_term]
    )
    prior_log_odds = extension_counts @ (
        _EXTENSION_PRIOR_LOG_ODDS - EXTENSION_PENALTY_PER_GROUP * model.sample.group_count
    )
    # By label switching, each permutation of the components besides the slab is an equivalent mode.
    has_slab = model.slab_logit is not None
    prior_log_odds += lgamma(model.component_count - has_slab + 1) + _SLAB_PRIOR_LOG_ODDS * has_slab
    log_evidence = log_integrals[best] + prior_log_odds
    return FittedModel(model, modes[best], covariances[best], float(log_evidence))


def fit_single_component(sample: WeightedSample) -> FittedModel:
    """Fit a model with one component, from a diffuse and from a robust initial point."""
    lower_quartile, median, upper_quartile = sample.compute_quantiles(
        sample.empirical_logits, np.array([0.25, 0.5, 0.75])
    )
    robust_std = (upper_quartile - lower_quartile) / 1.35
    logit_variance = max(robust_std**2, 1 / sample.trials.max(), 1e-12)
    component = np.zeros((1, PARAMETER_COUNT, TERM_COUNT))
    component[0, LOGIT_MEAN, INTERCEPT_TERM] = sample.pooled_logit
    diffuse = np.concatenate([build_outlier_components(sample.pooled_logit), component])
    robust = diffuse.copy()
    robust[FITTED_COMPONENTS, LOGIT_MEAN, INTERCEPT_TERM] = median
    robust[FITTED_COMPONENTS, LOG_PRECISION, INTERCEPT_TERM] = -np.log(logit_variance)
    return _fit_model(MixtureModel(sample, 1, None), np.stack([diffuse, robust]))


def fit_mixture_models(single: FittedModel) -> list[FittedModel]:
    """Return `single`, a model with one component, and the larger models that are worth fitting."""
    return [single, *_add_slab(single), *_add_components(single)]


def _add_slab(single: FittedModel) -> list[FittedModel]:
    """Add a slab, if effects explain so much that the one component of `single` is narrow."""
    coefficients = single.coefficients
    slab = coefficients[FITTED_COMPONENTS].copy()
    log_variance_ratio = slab[0, LOG_PRECISION, INTERCEPT_TERM] - SLAB_LOG_PRECISION
    if not single.model.sample.has_offset or log_variance_ratio < _MIN_SLAB_LOG_VARIANCE_RATIO:
        return []
    slab[0, LOG_PRECISION, INTERCEPT_TERM] = SLAB_LOG_PRECISION
    slab[0, LOG_WEIGHT, INTERCEPT_TERM] = np.log(SLAB_WEIGHT_SHAPES[0] / SLAB_WEIGHT_SHAPES[1])
    model = single.model.replace(component_count=2, slab_logit=compute_mean_logit(coefficients))
    return [refit_model(model, np.concatenate([coefficients, slab]))]


def fit_trend_models(without_trend: list[FittedModel], size_scale: SizeScale) -> list[FittedModel]:
    """Add a trend to both the simplest and the best model, since components can mimic a trend."""

    def add_trend(fits: list[FittedModel], has_nonlinear_term: bool) -> list[FittedModel]:
        simplest, best = fits[0], select_best_model(fits)
        return [
            refit_model(
                fit.model.replace(size_scale=size_scale, has_nonlinear_term=has_nonlinear_term),
                fit.coefficients,
            )
            for fit in ([simplest] if best is simplest else [simplest, best])
        ]

    linear = add_trend(without_trend, has_nonlinear_term=False)
    best_linear = select_best_model(linear)
    if best_linear.log_evidence > select_best_model(without_trend).log_evidence:
        linear += _add_components(best_linear)
    best_by_component_count = {
        fit.model.component_count: fit for fit in sorted(linear, key=lambda fit: fit.log_evidence)
    }
    return [*best_by_component_count.values(), *add_trend(linear, has_nonlinear_term=True)]


def _add_components(fit: FittedModel) -> list[FittedModel]:
    """Add components to `fit` one at a time until the evidence falls, and return the new fits."""
    sample = fit.model.sample
    larger_fits = []
    while (
        sample.group_count >= MIN_GROUP_COUNT and fit.model.component_count < _MAX_COMPONENT_COUNT
    ):
        if (coefficients := _propose_component(fit)) is None:
            break
        model = fit.model.replace(component_count=fit.model.component_count + 1)
        previous, fit = fit, refit_model(model, coefficients)
        larger_fits.append(fit)
        if fit.log_evidence < previous.log_evidence:
            break
    return larger_fits


def _propose_component(fit: FittedModel) -> Floats | None:
    """Return the coefficients of `fit` with one more component, or None if none gains enough.

    Proposals are copies of the dominant component, shifted to quantiles of the residuals. Each is
    scored with a high and a low precision, and with each of _PROPOSAL_WEIGHTS.
    """
    model, sample, coefficients = fit.model, fit.model.sample, fit.coefficients
    fitted = coefficients[FITTED_COMPONENTS]
    dominant = fitted[fitted[:, LOG_WEIGHT, INTERCEPT_TERM].argmax()]
    residuals = sample.empirical_logits - model.compute_row_parameters(dominant)[LOGIT_MEAN]
    shifts = sample.compute_quantiles(residuals, _PROPOSAL_QUANTILES)
    log_precision = dominant[LOG_PRECISION, INTERCEPT_TERM]
    proposals = np.repeat(dominant[None], 2 * shifts.size, axis=0)
    proposals[:, LOGIT_MEAN, INTERCEPT_TERM] += np.tile(shifts, 2)
    proposals[:, LOG_PRECISION, INTERCEPT_TERM] = np.repeat(
        [max(log_precision + 2, 2.5), min(log_precision, 1.5)], shifts.size
    )

    parameters = model.compute_row_parameters(proposals)
    log_ratios = sample.compute_log_likelihood(
        parameters[:, LOGIT_MEAN], parameters[:, LOG_PRECISION]
    ) - model.compute_row_log_likelihood(coefficients)
    ratios = np.exp(np.minimum(log_ratios, 100))
    gains = np.log1p(_PROPOSAL_WEIGHTS[:, None, None] * (ratios - 1)) @ sample.frequency_weights
    weight_index, proposal_index = np.unravel_index(gains.argmax(), gains.shape)
    if gains[weight_index, proposal_index] < _MIN_PROPOSAL_GAIN:
        return None

    component, weight = proposals[proposal_index], _PROPOSAL_WEIGHTS[weight_index]
    component[LOG_WEIGHT, INTERCEPT_TERM] += np.log(weight / (1 - weight))
    coefficients[OUTLIER_COMPONENTS] = build_outlier_components(sample.pooled_logit)
    return np.concatenate([coefficients, component[None]])


def compute_model_probabilities(fits: list[FittedModel]) -> Floats:
    """Return each model's posterior probability, with negligible ones set to 0."""
    probabilities = normalize_log_weights(np.array([fit.log_evidence for fit in fits]), axis=0)[1]
    return normalize(probabilities * (probabilities > _MIN_MODEL_PROBABILITY))


def average_models(fits: list[FittedModel], logit_error: float = 0.0) -> MixtureEnsemble:
    """Combine the ensembles of all probable models (Bayesian model averaging).

    `logit_error` is subtracted from the logit mean of every fitted component.
    """
    probabilities = compute_model_probabilities(fits)
    ensembles = [
        _build_ensemble(fits[index], logit_error) for index in np.flatnonzero(probabilities)
    ]
    return concatenate_ensembles(ensembles, probabilities[probabilities > 0])


def _build_ensemble(fit: FittedModel, logit_error: float) -> MixtureEnsemble:
    """Represent the posterior of one model by a mixture at each quadrature node."""
    model = fit.model
    log_weights = fit.coefficients[FITTED_COMPONENTS, LOG_WEIGHT, INTERCEPT_TERM]
    components = OUTLIER_COMPONENT_COUNT + np.argsort(-log_weights)
    weights, points, covariances = _integrate_over_precision(fit, components[0])

    # The minor components' precisions are not integrated over, so their uncertainty lowers them.
    coefficients = model.unpack_coefficients(points)
    for component in components[1:]:
        variance = fit.log_precision_stds[component - OUTLIER_COMPONENT_COUNT] ** 2
        discount = min(variance, 2) * _PRECISION_DISCOUNT
        coefficients[:, component, LOG_PRECISION, INTERCEPT_TERM] -= discount
    coefficients[:, FITTED_COMPONENTS, LOGIT_MEAN, INTERCEPT_TERM] -= logit_error

    mean_covariance = np.zeros((*coefficients.shape[:2], TERM_COUNT, TERM_COUNT))
    for component in components:
        indices = np.flatnonzero(
            (model.component_index == component) & (model.parameter_index == LOGIT_MEAN)
        )
        block = covariances[:, indices][:, :, indices]
        mean_covariance[:, component, : indices.size, : indices.size] = block

    keep = normalize(weights) > _MIN_NODE_WEIGHT
    return _reorder_components(normalize(weights[keep]), coefficients[keep], mean_covariance[keep])


def _get_intercept_mask(model: MixtureModel, component: int, parameter: int) -> Bools:
    """Return the mask that selects the intercept of a component's `parameter` from a point."""
    mask: Bools = (
        (model.component_index == component)
        & (model.parameter_index == parameter)
        & (model.term_index == INTERCEPT_TERM)
    )
    return mask


def _integrate_over_precision(fit: FittedModel, component: int) -> tuple[Floats, Floats, Floats]:
    """Build a quadrature rule over the log precision of `component`.

    Return the nodes' unnormalized weights, and the conditional mode and covariance at each node.
    """
    mask = _get_intercept_mask(fit.model, component, LOG_PRECISION)
    covariance, free_mask = fit.covariance, ~mask
    if fit.model.sample.has_offset:
        # The effects include the overall level and its uncertainty, so here it is held fixed.
        level_mask = _get_intercept_mask(fit.model, component, LOGIT_MEAN)
        covariance, free_mask = _condition_on(covariance, level_mask)[1], free_mask & ~level_mask
    std = float(np.sqrt(covariance[mask, mask][0]))
    direction, covariance = _condition_on(covariance, mask)

    if std < _MAX_GAUSS_HERMITE_STD:
        nodes, weights = np.polynomial.hermite_e.hermegauss(1 if std < _MAX_SINGLE_NODE_STD else 3)
        return weights, fit.mode + nodes[:, None] * direction, np.stack([covariance] * nodes.size)

    z_scores = np.sinh(_SINH_GRID)[:, None] * 1.4 * min(1, 2 / std)
    initial_points = fit.mode + np.where(mask, z_scores, np.clip(z_scores, -1.5, 1.5)) * direction
    modes, covariances, log_integrals = maximize_objective(
        fit.model.expand_log_posterior, initial_points, free_mask, tolerance=0.1
    )
    log_jacobian = np.log(np.cosh(_SINH_GRID))
    return normalize_log_weights(log_integrals + log_jacobian, axis=0)[1], modes, covariances


def _condition_on(covariance: Floats, mask: Bools) -> tuple[Floats, Floats]:
    """Condition a normal distribution on the one coordinate in `mask`.

    Return the change in the mean per standard deviation of that coordinate, and the new covariance.
    """
    direction = covariance[mask][0] / np.sqrt(covariance[mask, mask][0])
    return direction, covariance - np.outer(direction, direction)


def _reorder_components(
    weights: Floats, coefficients: Floats, covariance: Floats
) -> MixtureEnsemble:
    """Convert from model order to ensemble order, with the dominant component as the reference."""
    log_weights = coefficients[:, FITTED_COMPONENTS, LOG_WEIGHT, INTERCEPT_TERM]
    fitted = OUTLIER_COMPONENT_COUNT + np.argsort(-log_weights, axis=1)
    outliers = np.tile(np.arange(OUTLIER_COMPONENT_COUNT), (weights.size, 1))
    order = np.arange(weights.size)[:, None], np.hstack([fitted[:, :1], outliers, fitted[:, 1:]])
    coefficients = coefficients[order]
    coefficients[:, :, LOG_WEIGHT] -= coefficients[:, :1, LOG_WEIGHT].copy()
    outlier_log_weights = coefficients[
        :, 1 : 1 + OUTLIER_COMPONENT_COUNT, LOG_WEIGHT, INTERCEPT_TERM
    ]
    np.maximum(outlier_log_weights, np.log(_MIN_OUTLIER_WEIGHT), out=outlier_log_weights)
    return MixtureEnsemble(weights, coefficients, covariance[order])
