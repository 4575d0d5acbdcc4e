"""Joint fitting of the effects and the mixture, by alternating between them.

The effects are fitted by expectation propagation (see `row_likelihood`), and the mixture is fitted
to the rows' cavities: in-sample offsets would make the groups appear too similar.

The model grows in stages, and each term enters only if it improves on the model before it: linear
effects with one component, then curves, then unlike variances, then further components, and last a
size trend.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from smallsample.rates.prior.basis import INTERCEPT_TERM
from smallsample.rates.prior.curves import CurveBasis, build_curve_basis
from smallsample.rates.prior.design import (
    CovariateTerm,
    Design,
    EffectLayout,
    build_design,
    build_layout,
)
from smallsample.rates.prior.dispersion import fit_precision_effects
from smallsample.rates.prior.effects import (
    EffectPosterior,
    SufficientStatistics,
    compute_sufficient_statistics,
)
from smallsample.rates.prior.fitting import (
    EXTENSION_PENALTY_PER_GROUP,
    FittedModel,
    fit_mixture_models,
    fit_single_component,
    refit_model,
    select_best_model,
)
from smallsample.rates.prior.mixture import (
    FITTED_COMPONENTS,
    LOG_PRECISION,
    LOGIT_MEAN,
    OUTLIER_COMPONENTS,
    LogitOffset,
    compute_mean_logit,
)
from smallsample.rates.prior.predictors import NumericCovariate, Predictors
from smallsample.rates.prior.row_likelihood import (
    GroupCounts,
    Sites,
    compute_initial_sites,
    compute_sites,
    compute_square_excess,
)
from smallsample.rates.prior.sample import WeightedSample, select_rows
from smallsample.rates.prior.training_rows import TrainingRows, hash_predictors
from smallsample.rates.prior.trend import TrendFit, fit_size_trend
from smallsample.utils.arrays import Bools, Floats, Ints

_INITIAL_VARIANCE = 0.5
_MAX_INITIAL_ITERATIONS = 12
_INITIAL_TOLERANCE = 1.0  # on the largest change of an offset, in logits
# Outliers are allowed only once the effects are fitted, or they absorb the rows of a strong label.
_OUTLIER_FREE_ITERATIONS = 2
_MAX_ALTERNATIONS = 30
_UNDAMPED_ALTERNATIONS = 10
_OFFSET_TOLERANCE = 0.03  # on the RMS change of the offsets, in standard deviations
# After a smaller change, the sample keeps its rows: other rows would add noise to the iteration.
_MIN_RESELECTION_CHANGE = 0.3
_MAX_OFFSET_STEP = 2.0
_MAX_LOG_PRECISION_STEP = 1.5
_LOG_PRECISION_TOLERANCE = 0.25  # in posterior standard deviations
_MAX_VARIANCE_ITERATIONS = 3  # per alternation
_LOG_VARIANCE_TOLERANCE = 0.02
# Large variances converge slowly, because the sites change with them. This tolerance is on the
# change in log(variance + _LARGE_VARIANCE) per alternation.
_LARGE_VARIANCE, _LARGE_VARIANCE_TOLERANCE = 0.5, 0.004
_MIN_UNCERTAIN_OFFSET_VARIANCE = 0.1  # from which the slopes depend on the leaves' variance
_EXCESS_PERIOD = 3  # alternations between two quadratures over the leaves' effects
_SENSITIVITY_STEP, _SENSITIVITY_ITERATIONS = 0.3, 5
_CURVE_VARIANCES = (0.002, 0.02, 0.2)  # over which a curve's evidence is averaged
_MIN_CURVE_LOG_BAYES_FACTOR = 2.0
_MIN_TREND_WEIGHT = 0.8  # the effects cannot be averaged over the models with and without a trend


@dataclass(frozen=True)
class FittedEffects:
    """The state that a prior stores of its parents and covariates.

    Attributes
    ----------
    layout : EffectLayout
        The effects.
    variances : ndarray of shape (blocks,)
        The prior variance of each block of `layout`.
    statistics : SufficientStatistics
        The sum of the training rows' sites.
    training_rows : TrainingRows or None
        The rows that `statistics` contains. It is None for a prior of format version 2.
    precision_effects : ndarray of shape (leaves + 1,) or None
        The effect on the log precision of each leaf, and then that of a new leaf.
    """

    layout: EffectLayout
    variances: Floats
    statistics: SufficientStatistics
    training_rows: TrainingRows | None = None
    precision_effects: Floats | None = None

    def build_offset(self, posterior: EffectPosterior, design: Design) -> LogitOffset:
        """Return the offset of each row of `design` under `posterior`."""
        return _build_offset(posterior, design, self.precision_effects)

    def build_new_group_offset(self, posterior: EffectPosterior) -> LogitOffset:
        """Return the offset of a group with new labels and average numeric covariates."""
        mean, variance = posterior.predict_new_group()
        precision_offset = _get_precision_offsets(self.precision_effects, np.array([-1]))
        return LogitOffset(np.array([mean]), np.array([variance]), precision_offset)


class JointFit(NamedTuple):
    """The effects, and the mixture models without and with a size trend that are fitted given them.

    The models are fitted to approximate predictive distributions, and the effects to the exact
    likelihood. `logit_error` is the resulting excess of the models' logit means.
    """

    effects: FittedEffects
    models: list[FittedModel]
    trend: TrendFit | None
    logit_error: float


def fit_effects_and_mixture(
    successes: Floats, trials: Floats, predictors: Predictors, size_trend: bool | None
) -> JointFit | None:
    """Fit the effects, and the mixture models given them. Return None if no predictor is usable."""
    design = build_design(predictors, build_layout(predictors, trials), trials.size)
    if not design.layout.blocks:
        return None

    solver = _AlternatingSolver(GroupCounts(successes, trials), design)
    solver.run_iterations(_OUTLIER_FREE_ITERATIONS)
    while solver.add_curves(predictors):
        solver.run_iterations(_OUTLIER_FREE_ITERATIONS)
    if solver.add_precision_effects():
        solver.run_iterations()
    models = fit_mixture_models(solver.fit)
    if (best := select_best_model(models)) is not solver.fit:
        solver.switch_mixture(best)
        models = solver.refit_models(models)
    trend = fit_size_trend(models, trials, size_trend)
    if trend and trend.weight > _MIN_TREND_WEIGHT:
        solver.switch_mixture(select_best_model(trend.models))
        models = solver.refit_models(models)
        trend = trend._replace(models=solver.refit_models(trend.models), stopping_probability=0.0)
    elif trend:
        trend = trend._replace(probability=0.0)

    posterior = solver.propagate_variance_error()
    predictor_hashes = hash_predictors(predictors, posterior.layout)
    effects = FittedEffects(
        posterior.layout,
        posterior.prior_variances,
        posterior.statistics,
        TrainingRows.from_table(successes, trials, predictor_hashes, solver.cavity),
        solver.precision_effects,
    )
    return JointFit(effects, models, trend, solver.logit_error)


def take_bounded_step(offset: Floats, target: Floats) -> Floats:
    """Move `offset` towards `target` by a bounded step: a site is only a local approximation."""
    return offset + np.clip(target - offset, -_MAX_OFFSET_STEP, _MAX_OFFSET_STEP)


def _build_offset(
    posterior: EffectPosterior, design: Design, precision_effects: Floats | None
) -> LogitOffset:
    precision_offsets = _get_precision_offsets(precision_effects, design.leaf_indices)
    return LogitOffset(
        posterior.predict_mean(design), posterior.predict_variance(design), precision_offsets
    )


def _get_precision_offsets(precision_effects: Floats | None, leaves: Ints) -> Floats:
    """Look up the effects of `leaves`. A new leaf gets the last element."""
    if precision_effects is None:
        return np.zeros(1)
    return precision_effects[np.minimum(leaves, precision_effects.size - 1)]


class _AlternatingSolver:
    """The state of the alternation.

    Attributes
    ----------
    posterior : EffectPosterior
        The effects, given the current sites.
    cavity : LogitOffset
        Each row's offset, given the other rows.
    fit : FittedModel
        The mixture, fitted to `cavity`.
    precision_effects : ndarray or None
        As in `FittedEffects`.
    """

    posterior: EffectPosterior
    cavity: LogitOffset
    fit: FittedModel
    _sites: Sites

    def __init__(self, counts: GroupCounts, design: Design) -> None:
        """Fit the effects under a diffuse Beta, starting from the rows' empirical logits."""
        self._counts, self._design = counts, design
        self._variances: Floats = np.full(len(design.layout.blocks), _INITIAL_VARIANCE)
        self.precision_effects: Floats | None = None
        self._square_excess = 0.0

        rows = WeightedSample.from_rows(counts.successes, counts.trials)
        self._logit = rows.pooled_logit
        self._offset = rows.empirical_logits - self._logit
        for iteration in range(_MAX_INITIAL_ITERATIONS):
            sites = compute_initial_sites(counts, self._logit, self._offset)
            mean = self._update_effects(sites).predict_mean(design)
            self._offset = take_bounded_step(self._offset, mean) if iteration else mean
            if np.abs(mean - sites.offset)[counts.trials > 0].max() < _INITIAL_TOLERANCE:
                break
        self._update_cavity()
        self._selection = select_rows(*counts[:2], self.cavity)
        self.fit = fit_single_component(self._build_sample())
        self._coefficients = self._pin_logit(self.fit)
        log_precision = self._coefficients[FITTED_COMPONENTS, LOG_PRECISION, INTERCEPT_TERM]
        np.minimum(log_precision, _MAX_LOG_PRECISION_STEP, out=log_precision)

    @property
    def logit_error(self) -> float:
        """The excess of the logit means of `fit` over those that the effects were fitted with."""
        return compute_mean_logit(self.fit.coefficients) - compute_mean_logit(self._coefficients)

    def run_iterations(self, outlier_free_count: int = 0) -> None:
        """Update the effects and the mixture in turn, until both converge."""
        for iteration in range(_MAX_ALTERNATIONS):
            allow_outliers = iteration >= outlier_free_count
            sites = compute_sites(
                self._counts, self._coefficients, self._offset, self.cavity, allow_outliers
            )
            if iteration >= _UNDAMPED_ALTERNATIONS:
                sites = _average_sites(sites, self._sites)
            previous_variances = self._variances
            self._update_effects(sites)
            offset = self._update_cavity()
            self._offset = take_bounded_step(self._offset, offset.mean)
            if iteration % _EXCESS_PERIOD == _EXCESS_PERIOD - 1:
                self._square_excess = self._compute_square_excess(offset)

            leverage = sites.information * offset.variance
            squared_changes = sites.information * (offset.mean - sites.offset) ** 2
            mean_leverage, squared_change = np.average(
                [leverage, squared_changes / (leverage + 0.1)], axis=1, weights=self._has_trials
            )
            if squared_change > _MIN_RESELECTION_CHANGE**2:
                self._selection = select_rows(*self._counts[:2], self.cavity)
            is_mixture_stable = self._update_mixture(mean_leverage)
            if (
                allow_outliers
                and is_mixture_stable
                and squared_change < _OFFSET_TOLERANCE**2
                and self._is_tree_stable(previous_variances)
            ):
                break

    def switch_mixture(self, fit: FittedModel) -> None:
        """Iterate from `fit`, a larger model of the current sample."""
        error = self.logit_error
        self.fit, self._coefficients = fit, fit.coefficients
        self._coefficients[FITTED_COMPONENTS, LOGIT_MEAN, INTERCEPT_TERM] -= error
        self._logit = compute_mean_logit(self._coefficients)
        self._counts = self._counts._replace(size_scale=fit.model.size_scale)
        self.run_iterations()

    def refit_models(self, fits: list[FittedModel]) -> list[FittedModel]:
        """Fit the models of `fits` to the current cavities."""
        sample = self.fit.model.sample
        return [refit_model(fit.model.replace(sample=sample), fit.coefficients) for fit in fits]

    def add_curves(self, predictors: Predictors) -> bool:
        """Add a curve for each numeric covariate that needs one, and return whether any did."""
        layout = previous = self._design.layout
        curved_names = {curve.name for curve in layout.curves}
        numeric_terms = {term.name: term for term in layout.terms if term.scale}
        residuals = self._sites.response - self.posterior.predict_mean(self._design)
        threshold = _MIN_CURVE_LOG_BAYES_FACTOR
        threshold += EXTENSION_PENALTY_PER_GROUP * self._has_trials.sum()
        for covariate in sorted(predictors.covariates, key=lambda column: column.name):
            if covariate.name in curved_names or not isinstance(covariate, NumericCovariate):
                continue
            term = numeric_terms[covariate.name]
            basis = build_curve_basis(covariate.values[self._has_trials])
            if (
                basis
                and self._compute_curve_evidence(term, covariate, basis, residuals) > threshold
            ):
                layout = layout.add_curve(covariate.name, basis)
        if layout is previous:
            return False
        self._design = build_design(predictors, layout, residuals.size)
        new_variances = np.full(len(layout.curves) - len(previous.curves), _CURVE_VARIANCES[-1])
        self._variances = np.append(self._variances, new_variances)
        return True

    def add_precision_effects(self) -> bool:
        """Give each leaf a precision of its own if the data support it, and return whether so."""
        leaves = self._design.leaf_indices
        if self._design.layout.levels:
            self.precision_effects = fit_precision_effects(
                self._counts, self._coefficients, self._sites, self.cavity, leaves
            )
        offsets = _get_precision_offsets(self.precision_effects, leaves)
        self.cavity = self.cavity._replace(log_precision=offsets)
        return self.precision_effects is not None

    def propagate_variance_error(self) -> EffectPosterior:
        """Return `posterior`, with the error of the leaves' variance added to the coefficients'.

        With few outcomes per leaf, a larger variance implies larger slopes. That derivative, and
        the variance's own standard error, come from a second fit with a larger variance.
        """
        posterior, design, layout = self.posterior, self._design, self._design.layout
        if not (layout.terms and self._has_uncertain_leaves):
            return posterior
        level, variances = len(layout.levels) - 1, posterior.prior_variances.copy()
        variances[level] *= np.exp(_SENSITIVITY_STEP)
        offset, cavity = self._offset, self.cavity
        for _ in range(_SENSITIVITY_ITERATIONS):
            sites = compute_sites(self._counts, self._coefficients, offset, cavity)
            other = EffectPosterior(layout, sites.compute_statistics(design), variances)
            other_offset = _build_offset(other, design, self.precision_effects)
            cavity = sites.compute_cavity(other_offset)
            offset = take_bounded_step(offset, other_offset.mean)
        score_change = posterior.compute_variance_score(level) - other.compute_variance_score(level)
        std = max(score_change / _SENSITIVITY_STEP, 1) ** -0.5
        derivative = (other.coefficients - posterior.coefficients) / _SENSITIVITY_STEP
        return posterior.add_coefficient_error(derivative * std)

    @property
    def _has_trials(self) -> Bools:
        return self._counts.trials > 0

    @property
    def _has_uncertain_leaves(self) -> bool:
        is_uncertain = np.median(self.cavity.variance) > _MIN_UNCERTAIN_OFFSET_VARIANCE
        return bool(self._design.layout.levels and is_uncertain)

    def _compute_square_excess(self, offset: LogitOffset) -> float:
        if not self._has_uncertain_leaves:
            return 0.0
        moments = self.posterior.compute_block_moments(len(self._design.layout.levels) - 1)
        leaves = self._design.leaf_indices
        return compute_square_excess(
            self._counts, self._coefficients, self._sites, offset, leaves, moments
        )

    def _compute_curve_evidence(
        self, term: CovariateTerm, covariate: NumericCovariate, basis: CurveBasis, residuals: Floats
    ) -> float:
        """Return the log Bayes factor of a curve against the linear `term` alone.

        The tree and the slope are fitted again, and the other terms are held fixed.
        """
        design = self._design.select_curve(term, covariate, basis)
        slope = self.posterior.coefficients[term.columns[0]]
        response = residuals + self.posterior.leaf_effects[design.leaf_indices]
        response += slope * design.values[:, 1]
        statistics = compute_sufficient_statistics(design, self._sites.information, response)
        variances = [
            *self._variances[: len(design.layout.levels)],
            max(slope**2, _INITIAL_VARIANCE),
        ]
        null, *alternatives = (
            EffectPosterior(design.layout, statistics, np.array([*variances, value])).log_likelihood
            for value in (1e-12, *_CURVE_VARIANCES)
        )
        return float(np.logaddexp.reduce(alternatives) - np.log(len(alternatives)) - null)

    def _update_effects(self, sites: Sites) -> EffectPosterior:
        """Fit the effects to `sites`, and move their prior variances towards the fixed point."""
        self._sites, statistics = sites, sites.compute_statistics(self._design)
        for _ in range(_MAX_VARIANCE_ITERATIONS):
            self.posterior = EffectPosterior(self._design.layout, statistics, self._variances)
            self._variances = self.posterior.propose_prior_variances(self._square_excess)
            changes = np.log(self._variances / self.posterior.prior_variances)
            if np.abs(changes).max() < _LOG_VARIANCE_TOLERANCE:
                break
        return self.posterior

    def _update_cavity(self) -> LogitOffset:
        """Compute the rows' cavities, and return the posterior of their offsets."""
        offset = _build_offset(self.posterior, self._design, self.precision_effects)
        self.cavity = self._sites.compute_cavity(offset)
        return offset

    def _is_tree_stable(self, previous_variances: Floats) -> bool:
        ratios = (self._variances + _LARGE_VARIANCE) / (previous_variances + _LARGE_VARIANCE)
        changes = np.abs(np.log(ratios[: len(self._design.layout.levels)]))
        return bool((changes < _LARGE_VARIANCE_TOLERANCE).all())

    def _build_sample(self) -> WeightedSample:
        sample = self._selection.build_sample(*self._counts[:2], self.cavity)
        return replace(sample, offset=sample.offset.match_moments(self._logit))

    def _update_mixture(self, leverage: float) -> bool:
        """Move the mixture towards its fit to the cavities, and return whether it was close.

        A row's cavity contains its siblings' variance. With a high `leverage`, a full step would
        therefore overshoot by as much as it corrects.
        """
        model = self.fit.model.replace(sample=self._build_sample())
        self.fit = refit_model(model, self.fit.coefficients)
        target = self._pin_logit(self.fit)
        step = (target - self._coefficients) * (1 - min(leverage, 0.5))
        step[OUTLIER_COMPONENTS] = (target - self._coefficients)[OUTLIER_COMPONENTS]
        precision_step = step[FITTED_COMPONENTS, LOG_PRECISION, INTERCEPT_TERM]
        np.minimum(precision_step, _MAX_LOG_PRECISION_STEP, out=precision_step)
        self._coefficients = self._coefficients + step
        tolerance = np.maximum(_LOG_PRECISION_TOLERANCE * self.fit.log_precision_stds, 0.1)
        return bool((np.abs(precision_step) < tolerance).all())

    def _pin_logit(self, fit: FittedModel) -> Floats:
        """Return the coefficients of `fit`, with the overall level left to the effects."""
        coefficients = fit.coefficients
        shift = self._logit - compute_mean_logit(coefficients)
        coefficients[FITTED_COMPONENTS, LOGIT_MEAN, INTERCEPT_TERM] += shift
        return coefficients


def _average_sites(sites: Sites, previous: Sites) -> Sites:
    """Damp an oscillation, by averaging the log densities of `sites` and the `previous` ones."""
    previous_gradient = previous.gradient - previous.information * (sites.offset - previous.offset)
    return Sites(
        sites.offset,
        (sites.gradient + previous_gradient) / 2,
        (sites.information + previous.information) / 2,
    )
