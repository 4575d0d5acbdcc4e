"""Learning a prior from a table, and applying it to the rows of any table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smallsample.rates.arguments import build_predictors
from smallsample.rates.likelihood import BetaBinomialLikelihood
from smallsample.rates.maximum_likelihood import PriorFit, maximize_likelihood
from smallsample.rates.prior.applied import AppliedPrior
from smallsample.rates.prior.basis import fit_size_scale
from smallsample.rates.prior.design import build_design
from smallsample.rates.prior.effects import EffectPosterior
from smallsample.rates.prior.fitting import (
    FittedModel,
    average_models,
    fit_mixture_models,
    fit_single_component,
)
from smallsample.rates.prior.joint_fitting import FittedEffects, fit_effects_and_mixture
from smallsample.rates.prior.mixture import (
    MixtureEnsemble,
    build_no_event_ensemble,
    build_single_beta_ensemble,
    concatenate_ensembles,
)
from smallsample.rates.prior.predictors import NO_PREDICTORS, Predictors
from smallsample.rates.prior.row_likelihood import GroupCounts
from smallsample.rates.prior.sample import build_weighted_sample
from smallsample.rates.prior.training_rows import compute_table_digest, hash_predictors
from smallsample.rates.prior.transfer import (
    ScaledEnsemble,
    predict_offsets,
    select_ensemble_and_shift,
    update_effects,
)
from smallsample.rates.prior.trend import MIN_TREND_PROBABILITY, TrendFit, fit_size_trend
from smallsample.utils.arrays import Floats
from smallsample.utils.display import format_html_attributes
from smallsample.utils.labels import align_counts

_INTERCEPT_BASIS = np.ones((1, 1))


@dataclass(frozen=True, eq=False)
class Prior:
    """A prior over the groups' rates, with its own posterior uncertainty.

    Obtain one from `learn_prior` or `load_prior`, and pass it to `estimate` as `prior`.

    Attributes
    ----------
    mixtures : MixtureEnsemble
        The Beta mixtures for groups whose number of trials is uninformative.
    trend : ScaledEnsemble or None
        The mixtures that depend on the number of trials, if the data support a size trend.
    fit : PriorFit or None
        The maximum likelihood fit of a single Beta, for comparison.
    note : str or None
        A description of the edge case that the training data represent, if any.
    fitted_effects : FittedEffects or None
        The effects of parents and covariates, if the prior was learnt with any.
    digest : str or None
        A hash of the training table.
    stopping_probability : float
        If the rates vary with the number of trials, the probability that the trials depended on
        the outcomes. The size trend is discounted by it.

    Examples
    --------
    >>> from smallsample import learn_prior
    >>> prior = learn_prior([1, 0, 14, 2, 31, 6], [1, 3, 210, 9, 180, 48])
    >>> round(prior.rate, 2), prior.is_learnt
    (0.15, True)
    """

    mixtures: MixtureEnsemble
    trend: ScaledEnsemble | None = None
    fit: PriorFit | None = None
    note: str | None = None
    fitted_effects: FittedEffects | None = None
    digest: str | None = None
    stopping_probability: float = 0.0

    @property
    def rate(self) -> float:
        """The prior mean: the estimate for a single new group without trials."""
        if not (fitted := self.fitted_effects):
            return float(self.mixtures.compute_row_priors(_INTERCEPT_BASIS).rate[0])
        posterior = EffectPosterior(fitted.layout, fitted.statistics, fitted.variances)
        offset = fitted.build_new_group_offset(posterior)
        if fitted.training_rows:
            offset = offset.match_moments(self.mixtures.mean_logit)
        return float(self.mixtures.compute_row_priors(_INTERCEPT_BASIS, offset).rate[0])

    @property
    def typical_m(self) -> float:
        """The posterior median of m, the prior's weight in trials, in the dominant component."""
        m = self.mixtures.compute_row_priors(_INTERCEPT_BASIS).m[0, :, 0]
        weights = self.mixtures.weights[np.argsort(m)]
        return float(np.exp(np.interp(0.5, np.cumsum(weights) - weights / 2, np.log(np.sort(m)))))

    @property
    def is_learnt(self) -> bool:
        """False for Jeffreys' prior, which is the fallback for fewer than two groups."""
        return bool(self.fitted_effects or self.mixtures.covariance.any())

    def apply_to_table(
        self, successes: Floats, trials: Floats, size_trend: bool | None, predictors: Predictors
    ) -> AppliedPrior:
        """Specialize the prior to the rows of one table, as `estimate` does.

        Parameters
        ----------
        successes, trials : ndarray of shape (n_groups,)
            The counts of each group.
        size_trend : bool or None
            False to ignore the size trend, if there is one.
        predictors : Predictors
            The groups' parents and covariates, which must match those of the training table.

        Returns
        -------
        AppliedPrior
            The prior of each row.
        """
        is_training_table = compute_table_digest(successes, trials, predictors) == self.digest
        candidates = self._list_ensembles(trials, size_trend is not False)
        if self.fitted_effects:
            counts = GroupCounts(successes, trials)
            return _apply_effects(
                self.fitted_effects, candidates, counts, predictors, is_training_table
            )
        if is_training_table or not self.is_learnt:
            return AppliedPrior(candidates[0].mixtures, trials, candidates[0].size_scale)
        (mixtures, size_scale), shift = select_ensemble_and_shift(candidates, successes, trials)
        return AppliedPrior(mixtures, trials, size_scale, shift, new_group_offset=shift)

    def _list_ensembles(self, trials: Floats, use_trend: bool) -> list[ScaledEnsemble]:
        """List the ways to apply the size trend to a table, beginning with the default.

        By default, sizes are standardized within the new table, so that the prior also applies to
        a longer or shorter period. The alternative, for a subset of the groups, keeps their scale.
        """
        without_trend = ScaledEnsemble(self.mixtures, None)
        if not (use_trend and self.trend and self.trend.size_scale):
            return [without_trend]
        size_scale = self.trend.size_scale.transfer_to(fit_size_scale(trials))
        return [
            self.trend._replace(size_scale=size_scale) if size_scale else without_trend,
            self.trend,
        ]

    def __repr__(self) -> str:
        """Show the prior mean, the typical m and the note."""
        return f"Prior(rate={self.rate:.6g}, typical_m={self.typical_m:.6g}, note={self.note!r})"

    def _repr_html_(self) -> str:
        return format_html_attributes("A learnt prior", self, "rate", "typical_m", "note")


def _apply_effects(
    fitted: FittedEffects,
    candidates: list[ScaledEnsemble],
    counts: GroupCounts,
    predictors: Predictors,
    has_training_digest: bool,
) -> AppliedPrior:
    """Implement `Prior.apply_to_table` with effects, which only the new rows update."""
    successes, trials, _ = counts
    design = build_design(predictors, fitted.layout, trials.size)
    posterior, offset = predict_offsets(fitted, design)
    cavity = offset
    is_known = np.full(trials.size, has_training_digest)
    if training_rows := fitted.training_rows:
        hashes = hash_predictors(predictors, fitted.layout)
        indices = training_rows.find_rows(successes, trials, hashes)
        is_known = indices >= 0

    # Training rows keep the sizes that they were fitted with.
    mixtures, size_scale = candidates[-1 if is_known.any() else 0]
    if trials[~is_known].any():
        if len(candidates) > 1 and not is_known.any():
            mixtures, size_scale = select_ensemble_and_shift(candidates, successes, trials, offset)[
                0
            ]
        new_counts = GroupCounts(successes * ~is_known, trials * ~is_known, size_scale)
        design, posterior, cavity = update_effects(
            fitted, design, new_counts, mixtures.most_probable_coefficients, is_known
        )
        offset = fitted.build_offset(posterior, design)
    return AppliedPrior(
        mixtures,
        trials,
        size_scale,
        offset,
        design,
        posterior,
        training_rows.restore_cavity(cavity, indices) if training_rows else None,
        fitted.build_new_group_offset(posterior),
    )


def learn_prior(
    successes: ArrayLike,
    trials: ArrayLike,
    *,
    size_trend: bool | None = None,
    within: Any = None,
    covariates: Any = None,
) -> Prior:
    """Learn the prior that `estimate` uses by default, in order to apply it to other rows.

    The groups' rates are modelled as a mixture of Beta distributions. Mixtures with different
    numbers of components, with and without a size trend, are averaged by their posterior
    probability [1]_, so the result carries its own uncertainty. The variances of the random effects
    maximize the evidence [2]_, and the effects are fitted by expectation propagation [3]_.

    Parameters
    ----------
    successes : array-like of shape (n_groups,)
        Number of successes in each group.
    trials : int or array-like of shape (n_groups,)
        Number of trials in each group. Groups without trials do not affect the mixture.
    size_trend : bool, optional
        Whether a group's rate may depend on its number of trials. By default it may in a table of
        50 or more groups, unless the counts suggest that the trials depended on the outcomes. True
        asserts that they did not, and allows a trend from 12 groups. False allows none. A trend is
        kept only if the data support it.
    within : array-like or DataFrame, default=None
        Each group's parent, or one column per level of nested parents, outermost first. Each parent
        gets a random effect on the log odds.
    covariates : array-like or DataFrame, default=None
        Numeric or categorical columns that predict the log odds.

    Returns
    -------
    Prior
        The prior, for ``estimate(..., prior=prior)`` or `save_prior`. If it was learnt with
        `within` or `covariates`, new rows need the same columns. With fewer than two groups it is
        Jeffreys' prior, and its `note` says so.

    See Also
    --------
    fit_prior : Fit a single Beta distribution by maximum likelihood.
    estimate : Estimate each group's rate, with an interval.

    References
    ----------
    .. [1] R. E. Kass and A. E. Raftery, "Bayes factors", Journal of the American Statistical
       Association, 90(430), 773-795, 1995. Laplace's approximation and model averaging.
    .. [2] D. J. C. MacKay, "Bayesian interpolation", Neural Computation, 4(3), 415-447, 1992.
       The update of the effects' variances.
    .. [3] T. P. Minka, "Expectation propagation for approximate Bayesian inference", Proceedings
       of the 17th Conference on Uncertainty in Artificial Intelligence, 362-369, 2001.

    Examples
    --------
    >>> from smallsample import estimate, learn_prior
    >>> prior = learn_prior([1, 0, 14, 2, 31, 6], [1, 3, 210, 9, 180, 48])
    >>> round(prior.rate, 2)
    0.15
    >>> estimate([0, 3], [5, 5], prior=prior)["estimate"].round(2).tolist()
    [0.1, 0.27]
    """
    with align_counts(successes, trials) as (success_counts, trial_counts, alignment):
        predictors = build_predictors(within, covariates, alignment.index, success_counts.size)
        return learn_prior_from_arrays(
            success_counts.ravel(), trial_counts.ravel(), size_trend, predictors
        )


def learn_prior_from_arrays(
    successes: Floats,
    trials: Floats,
    size_trend: bool | None = None,
    predictors: Predictors = NO_PREDICTORS,
) -> Prior:
    """Implement `learn_prior` for validated one-dimensional arrays."""
    fit = maximize_likelihood(BetaBinomialLikelihood(successes, trials))
    if np.count_nonzero(trials) < 2:
        jeffreys = build_single_beta_ensemble(np.ones(1), np.full(1, 0.5), np.ones(1), np.zeros(1))
        return Prior(jeffreys, fit=fit, note=f"{fit.note}; using Jeffreys' prior, Beta(1/2, 1/2)")
    digest = compute_table_digest(successes, trials, predictors)
    if not successes.any() or (successes == trials).all():
        return Prior(
            build_no_event_ensemble(successes.sum(), trials.sum() - successes.sum()),
            fit=fit,
            note=f"{fit.note}; the mean is Laplace's estimate from all the trials",
            digest=digest,
        )

    joint_fit = (
        fit_effects_and_mixture(successes, trials, predictors, size_trend) if predictors else None
    )
    if joint_fit:
        effects, models, trend, logit_error = joint_fit
    else:
        effects, logit_error = None, 0.0
        models = fit_mixture_models(fit_single_component(build_weighted_sample(successes, trials)))
        trend = fit_size_trend(models, trials, size_trend)
    mixtures = average_models(models, logit_error)
    trend_ensemble = _build_trend_ensemble(trend, models, mixtures, logit_error)
    # The edge cases of a single Beta say nothing about a prior with effects or a trend.
    note = None if effects or trend_ensemble else _describe_edge_case(fit)
    stopping_probability = trend.stopping_probability if trend else 0.0
    return Prior(mixtures, trend_ensemble, fit, note, effects, digest, stopping_probability)


def _describe_edge_case(fit: PriorFit) -> str | None:
    """Return the note of `fit` without its value of m, which is not that of the learnt prior."""
    if not fit.note:
        return None
    cause = fit.note.partition(": m is")[0]
    return f"{cause}; the estimates average over all priors that the data allow"


def _build_trend_ensemble(
    trend: TrendFit | None,
    without_trend: list[FittedModel],
    mixtures: MixtureEnsemble,
    logit_error: float,
) -> ScaledEnsemble | None:
    """Average all models, or return None if a real trend is improbable.

    If the trials depended on the outcomes, only `mixtures`, from `without_trend`, are valid.
    """
    if not trend or trend.weight <= MIN_TREND_PROBABILITY:
        return None
    ensemble = average_models(without_trend + trend.models, logit_error)
    if probability := trend.stopping_probability:
        weights = np.array([1 - probability, probability])
        ensemble = concatenate_ensembles([ensemble, mixtures], weights)
    return ScaledEnsemble(ensemble, trend.size_scale)
