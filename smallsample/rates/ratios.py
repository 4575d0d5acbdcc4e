"""Ratios of observed to expected counts, shrunk by the same model as rates.

A unit's effect is the odds ratio of its rate to its expected rate. The prior of the effects is
learnt from counts that keep each unit's odds ratio, but at the pooled expected rate.

The results need a scale on which the ratios are comparable. So the counts are also standardized to
keep each unit's ratio, and the Fisher information about it, at one reference rate, and each unit's
prior is converted to that scale. With equal expected rates, neither step changes anything.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from smallsample.errors import InputError, format_list
from smallsample.estimators import is_small_sample
from smallsample.rates.model import Columns, RateModel
from smallsample.rates.options import LEARNT, LOWER, POSTERIOR, EstimateOptions
from smallsample.rates.posterior import RowPriors, TablePrior
from smallsample.rates.prior.predictors import NO_PREDICTORS, NumericCovariate, Predictors
from smallsample.rates.sequential import SEQUENTIAL
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.validation import check_values

_MAX_INFORMATION_GAIN = 10.0  # relative to binomial counts
_MAX_STANDARDIZED_RATE = 0.5  # of a unit whose expected rate is below the reference rate
_MAX_RATE = 1 - 1e-9
_CASE_MIX_NAME = "log expected rate"
_MIN_TREND_UNIT_COUNT = 12
_MIN_TREND_Z_SCORE = 2.5


@dataclass(frozen=True)
class ExpectedRates:
    """Each unit's expected rate, and the variance of its count relative to the binomial variance.

    `dispersion` is below 1 if the unit's cases have unequal risks.
    """

    rates: Floats
    dispersion: Floats

    @classmethod
    def from_counts(cls, expected: Floats, trials: Floats, variance: Floats | None = None) -> Self:
        """Convert `expected` counts with `variance`. A unit without trials gets the pooled rate."""
        if not expected.any():
            raise InputError("every expected count is 0; a ratio requires a positive one")
        rates = np.full(trials.shape, expected.sum() / trials.sum())
        np.divide(expected, trials, out=rates, where=trials > 0)
        dispersion, binomial_variance = np.ones(trials.shape), expected * (1 - rates)
        if variance is not None:
            np.divide(variance, binomial_variance, out=dispersion, where=binomial_variance > 0)
        return cls(rates, np.maximum(dispersion, 1 / _MAX_INFORMATION_GAIN))


def validate_expected_counts(expected: Floats, successes: Floats, trials: Floats) -> None:
    """Raise InputError unless `expected` is in [0, `trials`], and positive with any `successes`."""
    is_in_range = (expected >= 0) & (expected <= trials)
    check_values(is_in_range, "expected", expected, "it must be a count from 0 to the trials")
    is_possible = (expected > 0) | (successes == 0)
    check_values(is_possible, "expected", expected, "it must be positive if there are successes")


def validate_ratio_options(options: EstimateOptions, has_learnt_prior: bool) -> None:
    """Raise InputError for options that do not apply to ratios."""
    conflicts = {
        f"method {options.method!r}": options.method != LEARNT,
        "a saved prior": has_learnt_prior,
        "versus": options.versus is not None,
        "above": options.above is not None,
        "a sequential choice of the best": options.interval == SEQUENTIAL and bool(options.best),
    }
    if names := [name for name, is_given in conflicts.items() if is_given]:
        raise InputError(
            f"ratios to expected counts cannot be combined with {format_list(names)}; omit one"
        )


@dataclass(frozen=True)
class RatioPrior:
    """A `TablePrior` of `reference_rate` times the ratios, from the prior of the units' `effects`.

    That is a prior of the rates that the units would have if `pooled_rate` were expected of each.
    """

    effects: TablePrior
    expected_rates: Floats
    pooled_rate: float
    reference_rate: float

    def select_rows(self, rows: Ints) -> RowPriors:
        """Return the priors of the rows with indices `rows`."""
        rates = self.expected_rates[rows, None, None]
        rates = np.where(rates > 0, rates.clip(max=_MAX_RATE), self.pooled_rate)
        return self._convert_priors(self.effects.select_rows(rows), rates)

    def compute_correlation(self, rows: Ints, other_rows: Ints) -> Floats:
        """Return the correlation of the effects, which a monotone conversion nearly preserves."""
        return self.effects.compute_correlation(rows, other_rows)

    @property
    def row_keys(self) -> list[Floats]:
        """The keys of the effects, and the expected rates."""
        return [*self.effects.row_keys, self.expected_rates]

    def _convert_priors(self, priors: RowPriors, rates: Floats) -> RowPriors:
        """Convert `priors` by the delta method, of second order for the means."""
        shift = special.logit(rates) - special.logit(self.pooled_rate)
        old_mean = priors.mean.clip(1e-300, _MAX_RATE)
        unit_rate = special.expit(special.logit(old_mean) + shift * priors.m / (priors.m + 1))
        mean = np.minimum(unit_rate * self.reference_rate / rates, _MAX_RATE)
        old_variance = old_mean * (1 - old_mean)
        squared_slope = (mean * (1 - unit_rate) / old_variance) ** 2
        m = (priors.m + 1) * mean * (1 - mean) / (squared_slope * old_variance + 1e-300) - 1
        return replace(
            priors,
            component_weights=np.broadcast_to(priors.component_weights, mean.shape),
            mean=mean,
            m=m.clip(np.minimum(priors.m, 1), 1e18),
            variance=squared_slope * priors.variance,
            leave_one_out=priors.leave_one_out
            and self._convert_priors(priors.leave_one_out, rates),
        )


class RatioModel(RateModel):
    """The model of the units' standardized counts, whose rates are `reference_rate` times ratios.

    `observed` has the original counts, under the uniform prior, for results that need no prior.
    `training_model` has the counts at `pooled_rate`.
    """

    def __init__(
        self,
        successes: Floats,
        trials: Floats,
        expected: ExpectedRates,
        options: EstimateOptions,
        predictors: Predictors = NO_PREDICTORS,
    ) -> None:
        self.observed = RateModel(
            successes, trials, replace(options, requested_method="laplace", best=None)
        )
        self.expected, self.expected_counts = expected, expected.rates * trials
        self.raw_ratios = np.full(trials.shape, np.nan)
        is_informative = self.expected_counts > 0
        np.divide(successes, self.expected_counts, out=self.raw_ratios, where=is_informative)
        self.pooled_rate = min(float(self.expected_counts.sum() / trials.sum()), _MAX_RATE)
        self.reference_rate = self._choose_reference_rate()

        options = replace(options, size_trend=bool(options.size_trend))
        self._training_model = self._fit_effects(options, predictors)
        # The information depends on the true ratio, which is first estimated from the effect.
        rates = self._training_model.estimates
        odds_ratios = rates / self.pooled_rate * (1 - self.pooled_rate) / (1 - rates + 1e-300)
        ratios = odds_ratios / (1 - expected.rates + odds_ratios * expected.rates)
        counts = self._standardize_counts(ratios)
        super().__init__(*counts, options, self._training_model.learnt_prior, predictors)

    @property
    def training_model(self) -> RateModel:
        """The model of the counts from which the prior of the effects is learnt."""
        return self._training_model

    @cached_property
    def prior(self) -> TablePrior:
        """The prior of the standardized rates."""
        return self.convert_prior(self._training_model.prior)

    def convert_prior(self, prior: TablePrior) -> TablePrior:
        """Convert a `prior` of the rates of `training_model` to one of the standardized rates."""
        return RatioPrior(prior, self.expected.rates, self.pooled_rate, self.reference_rate)

    def _fit_effects(self, options: EstimateOptions, predictors: Predictors) -> RateModel:
        """Reweight each unit's successes and failures to the pooled rate, and learn their prior."""
        observed, rates, dispersion = self.observed, self.expected.rates, self.expected.dispersion
        successes = observed.successes * (1 - rates) / (1 - self.pooled_rate) / dispersion
        failures = (observed.trials - observed.successes) * rates / self.pooled_rate / dispersion
        if self._has_case_mix_trend(successes, successes + failures):
            covariate = NumericCovariate(_CASE_MIX_NAME, np.log(rates.clip(1e-12)))
            predictors = replace(predictors, covariates=(*predictors.covariates, covariate))
        return RateModel(successes, successes + failures, options, None, predictors)

    def _choose_reference_rate(self) -> float:
        """Return the pooled expected rate, lowered if a standardized rate would be too high."""
        rows = self.raw_ratios > 0
        bounds = np.maximum(
            self.expected.rates[rows], _MAX_STANDARDIZED_RATE / self.raw_ratios[rows]
        )
        return float(bounds.min(initial=self.pooled_rate))

    def _has_case_mix_trend(self, successes: Floats, trials: Floats) -> bool:
        """Test whether the effects vary with the expected rates, from counts at the pooled rate.

        If so, shrinking every unit towards one mean would bias those with an unusual case mix.
        """
        rows = trials > 0
        log_rates = np.log(self.expected.rates[rows])
        if log_rates.size < _MIN_TREND_UNIT_COUNT or log_rates.std() < 1e-6:
            return False
        # A score test with a sandwich variance, which allows for real variation between units.
        weights = np.minimum(trials[rows], np.median(trials[rows]))
        rates = successes[rows] / trials[rows]
        scores = weights * (rates - np.average(rates, weights=weights))
        scores *= log_rates - np.average(log_rates, weights=weights)
        return bool(abs(scores.sum()) > _MIN_TREND_Z_SCORE * np.sqrt(scores @ scores))

    def _standardize_counts(self, ratios: Floats) -> tuple[Floats, Floats]:
        """Return the standardized successes and trials, matching the information at `ratios`."""
        min_complement = 0.5 / (self.observed.trials + 1)
        reference_complement, complement = (
            np.maximum(1 - ratios * rate, min_complement)
            for rate in (self.reference_rate, self.expected.rates)
        )
        weights = reference_complement / complement / self.expected.dispersion
        trials = weights * self.expected_counts / self.reference_rate
        return np.minimum(weights * self.observed.successes, trials), trials

    def compute_columns(self, class_total: Floats | None = None) -> Columns:
        """Compute the columns of `estimate` for the units' own rates, and those of their ratios."""
        columns, observed, rates = super().compute_columns(), self.observed, self.expected.rates
        with np.errstate(divide="ignore", invalid="ignore"):
            max_ratios = 1 / rates
            ratios = {
                name: np.minimum(columns[name] / self.reference_rate, max_ratios)
                for name in ("estimate", "lower", "upper")
            }
            if self.options.interval != POSTERIOR:
                limits = observed.compute_columns()
                ratios |= {name: limits[name] * max_ratios for name in ("lower", "upper")}
            if self.options.bound == LOWER:
                ratios["upper"] = max_ratios
            columns |= {name: np.where(rates > 0, x * rates, 0) for name, x in ratios.items()}
        if self.options.best:
            columns["expected_loss"] = columns["expected_loss"] / self.reference_rate
        columns["small_sample"] = np.asarray(is_small_sample(observed.successes, observed.trials))
        columns["rate"] = observed.raw_rates
        return {
            "expected": self.expected_counts,
            "raw_ratio": self.raw_ratios,
            "ratio": ratios["estimate"],
            "ratio_lower": ratios["lower"],
            "ratio_upper": ratios["upper"],
            **columns,
        }
