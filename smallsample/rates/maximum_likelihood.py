"""The maximum likelihood estimate of a single Beta prior."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from smallsample.rates.likelihood import BetaBinomialLikelihood
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.display import format_html_attributes
from smallsample.utils.labels import align_counts
from smallsample.utils.roots import find_roots

_LOG_M_GRID = np.arange(-20.0, 40.0, 0.5)


@dataclass(frozen=True)
class PriorFit:
    """A Beta prior fitted by maximum likelihood, as returned by `fit_prior`.

    Attributes
    ----------
    mean : float
        Mean of the prior.
    m : float
        Concentration, ``alpha + beta``: the number of trials that the prior is worth. It may be 0
        or infinite.
    log_likelihood : float
        Beta-binomial log-likelihood at the maximum, including the binomial coefficients.
    note : str or None
        Explanation, if the maximum is on the boundary or is not identified.
    fitted : bool
        Whether the data identify a prior. If False, `note` gives the reason.

    Examples
    --------
    >>> fit = fit_prior([3], [10])
    >>> fit.fitted, fit.note
    (False, 'no prior can be fitted: there is only one group')
    """

    mean: float
    m: float
    log_likelihood: float
    note: str | None = None
    fitted: bool = True

    @property
    def alpha(self) -> float:
        """First shape parameter, ``mean * m``: the prior's pseudocount of successes."""
        return self.mean * self.m if self.mean else 0.0

    @property
    def beta(self) -> float:
        """Second shape parameter, ``(1 - mean) * m``: the prior's pseudocount of failures."""
        return (1 - self.mean) * self.m if self.mean < 1 else 0.0

    def _repr_html_(self) -> str:
        names = ("mean", "m", "alpha", "beta", "log_likelihood", "note")
        return format_html_attributes("The most likely Beta prior", self, *names)


def fit_prior(successes: ArrayLike, trials: ArrayLike) -> PriorFit:
    """Fit a Beta prior to the groups' counts by beta-binomial maximum likelihood.

    The estimator is that of [1]_.

    Parameters
    ----------
    successes : array-like of shape (n_groups,)
        Number of successes in each group.
    trials : array-like of shape (n_groups,) or int
        Number of trials in each group. Groups without trials are ignored.

    Returns
    -------
    PriorFit
        The fitted prior. Its `m` is infinite if the groups show no overdispersion, and 0 if every
        group has only successes or only failures.

    See Also
    --------
    learn_prior : Learn a mixture prior together with its uncertainty.

    References
    ----------
    .. [1] Griffiths, D. A. (1973). Maximum likelihood estimation for the beta-binomial distribution
       and an application to the household distribution of the total number of cases of a disease.
       Biometrics, 29(4), 637-648.

    Examples
    --------
    >>> fit = fit_prior([1, 2, 3], [4, 8, 12])
    >>> fit.mean, fit.m
    (0.25, inf)
    """
    with align_counts(successes, trials) as (success_counts, trial_counts, _):
        return maximize_likelihood(BetaBinomialLikelihood(success_counts, trial_counts))


def maximize_likelihood(likelihood: BetaBinomialLikelihood) -> PriorFit:
    """Find the global maximum of `likelihood`, which may be at m = 0 or at infinite m."""
    if fit := _fit_degenerate_counts(likelihood):
        return fit
    pooled_rate, limit = _fit_binomial_limit(likelihood)
    constant = likelihood.log_binomial_coefficients
    m, logit_mean = _find_profile_maxima(likelihood)
    excess = likelihood.compute_excess(logit_mean, m) + (
        likelihood.compute_binomial_limit(logit_mean) - limit
    )
    if not m.size or excess.max() <= 1e-10:
        note = "the groups vary no more than chance would have them: m is infinite"
        return PriorFit(pooled_rate, np.inf, limit + constant, note)
    best = int(excess.argmax())
    mean = float(special.expit(logit_mean[best]))
    return PriorFit(mean, float(m[best]), float(limit + excess[best] + constant))


def _fit_degenerate_counts(likelihood: BetaBinomialLikelihood) -> PriorFit | None:
    """Return the fit if the counts identify no prior or imply m = 0, and otherwise None."""
    successes, failures, trials = likelihood.successes, likelihood.failures, likelihood.trials
    group_count = trials.nonzero_count
    if not group_count:
        return _build_unidentified_fit(0.5, 0.0, 0.0, "there are no trials")
    if not successes.total or not failures.total:
        reason = f"there are no {'successes' if failures.total else 'failures'}"
        return _build_unidentified_fit(successes.total / trials.total, np.inf, 0.0, reason)
    if group_count == 1 or likelihood.sum_squared_trials == trials.total == group_count:
        reason = "there is only one group" if group_count == 1 else "no group has two trials"
        pooled_rate, limit = _fit_binomial_limit(likelihood)
        log_likelihood = limit + likelihood.log_binomial_coefficients
        return _build_unidentified_fit(pooled_rate, np.inf, log_likelihood, reason)
    success_groups, failure_groups = successes.nonzero_count, failures.nonzero_count
    if success_groups + failure_groups == group_count and trials.total > group_count:
        mean = success_groups / group_count
        log_likelihood = success_groups * np.log(mean) + failure_groups * np.log1p(-mean)
        note = "each group has only successes or only failures: m is 0"
        return PriorFit(mean, 0.0, float(log_likelihood), note)
    return None


def _build_unidentified_fit(mean: float, m: float, log_likelihood: float, reason: str) -> PriorFit:
    return PriorFit(mean, m, log_likelihood, f"no prior can be fitted: {reason}", fitted=False)


def _fit_binomial_limit(likelihood: BetaBinomialLikelihood) -> tuple[float, float]:
    """Return the pooled rate, and its log-likelihood at infinite m without the coefficients."""
    successes = likelihood.successes.total
    logit = np.log(np.array([successes / likelihood.failures.total]))
    return successes / likelihood.trials.total, float(likelihood.compute_binomial_limit(logit)[0])


def _find_profile_maxima(likelihood: BetaBinomialLikelihood) -> tuple[Floats, Floats]:
    """Return m and the logit of the mean at each local maximum of the profile likelihood of m."""

    def differentiate_profile(log_m: Floats) -> Floats:
        m = np.exp(log_m)
        return likelihood.differentiate_log_m(likelihood.maximize_logit_mean(m)[0], m)

    def compute_negative_score(log_m: Floats, _: Ints) -> tuple[Floats, Floats]:
        value, shifted = -differentiate_profile(np.append(log_m, log_m + 1e-4)).reshape(2, -1)
        return value, (shifted - value) / 1e-4

    scores = differentiate_profile(_LOG_M_GRID)
    sign_changes = np.flatnonzero((scores[:-1] > 0) & (scores[1:] <= 0))
    lower, upper = _LOG_M_GRID[sign_changes], _LOG_M_GRID[sign_changes + 1]
    m = np.exp(find_roots(compute_negative_score, (lower + upper) / 2, lower, upper, 1e-7))
    return m, likelihood.maximize_logit_mean(m)[0]
