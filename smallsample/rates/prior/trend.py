"""The decision whether the prior depends on a group's number of trials."""

from typing import NamedTuple

import numpy as np

from smallsample.rates.prior.basis import SizeScale, fit_size_scale
from smallsample.rates.prior.fitting import (
    FittedModel,
    compute_model_probabilities,
    fit_trend_models,
    select_best_model,
)
from smallsample.rates.prior.stopping import compute_stopping_probability
from smallsample.utils.arrays import Floats

MIN_AUTOMATIC_GROUP_COUNT = 50  # in a smaller table, outcome-dependent trials go undetected
MIN_TREND_PROBABILITY = 0.25
_MIN_STOPPING_PROBABILITY = 0.25  # a smaller one counts as 0


class TrendFit(NamedTuple):
    """The models with a size trend.

    `probability` is their total posterior probability if the trials were fixed in advance, and
    `stopping_probability` is the probability that they were not.
    """

    models: list[FittedModel]
    size_scale: SizeScale
    probability: float
    stopping_probability: float

    @property
    def weight(self) -> float:
        """The probability that the trend is real."""
        return self.probability * (1 - self.stopping_probability)


def fit_size_trend(
    without_trend: list[FittedModel], trials: Floats, size_trend: bool | None
) -> TrendFit | None:
    """Add a trend to the models `without_trend`; return None if it is improbable or not allowed.

    `size_trend` is the argument of `learn_prior`.
    """
    is_automatic = size_trend is None
    is_allowed = (
        np.count_nonzero(trials) >= MIN_AUTOMATIC_GROUP_COUNT if is_automatic else size_trend
    )
    if not (is_allowed and (size_scale := fit_size_scale(trials))):
        return None
    models = fit_trend_models(without_trend, size_scale)
    probability = compute_model_probabilities(without_trend + models)[len(without_trend) :].sum()
    if probability <= MIN_TREND_PROBABILITY:
        return None
    stopping_probability = 0.0
    if is_automatic:
        best_fits = select_best_model(models), select_best_model(without_trend)
        stopping_probability = compute_stopping_probability(*best_fits)
        stopping_probability *= stopping_probability >= _MIN_STOPPING_PROBABILITY
    return TrendFit(models, size_scale, float(probability), stopping_probability)
