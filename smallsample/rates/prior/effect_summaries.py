"""The effect of each parent and covariate, as an odds ratio that can be reported.

Predictions shrink a slope or a two-label contrast towards 0, so that a useless column costs little.
A reported effect is not shrunk: its interval would then miss real effects of moderate size.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from smallsample.rates.prior.design import CovariateTerm, CurveTerm, PredictorRole, TreeLevel
from smallsample.rates.prior.effects import DIFFUSE_VARIANCE, EffectPosterior
from smallsample.utils.arrays import Floats, Ints

_MIN_FACTOR_LOG_LIKELIHOOD_GAIN = 1.5
_CURVE_TAIL = 0.04  # the proportion of rows at each end that a curve's extremes exclude
_Z95 = float(special.ndtri(0.975))


@dataclass(frozen=True)
class NumericEffect:
    """The log odds ratio per `step` of a numeric covariate, with its 95% interval."""

    name: str
    step: float
    log_odds_ratio: float
    lower: float
    upper: float


@dataclass(frozen=True)
class CurvedEffect:
    """The log odds ratio of a curve's highest point to its lowest, with its 95% interval."""

    name: str
    lowest_value: float
    highest_value: float
    log_odds_ratio: float
    lower: float
    upper: float


@dataclass(frozen=True)
class CategoricalEffect:
    """The random effects of a factor on the log odds.

    `log_odds_ratio` compares `highest_label` with `lowest_label`. `is_significant` is whether the
    marginal likelihood clearly favours the fitted `standard_deviation` over 0.
    """

    name: str
    role: PredictorRole
    label_count: int
    standard_deviation: float
    lowest_label: str
    highest_label: str
    log_odds_ratio: float
    is_significant: bool


type Effect = NumericEffect | CurvedEffect | CategoricalEffect


def summarize_effects(effects: EffectPosterior) -> list[Effect]:
    """Summarize the effect of each parent, covariate and margin."""
    layout = effects.layout
    curves = {curve.name: curve for curve in layout.curves}
    blocks: list[TreeLevel | CovariateTerm] = [*layout.levels, *layout.terms]
    variances = effects.prior_variances.copy()
    for index, block in enumerate(blocks):
        if block.role == "covariate" and len(block.labels) <= 2 and block.name not in curves:
            variances[index] = DIFFUSE_VARIANCE
    unshrunk = EffectPosterior(layout, effects.statistics, variances)

    summaries: list[Effect] = []
    for index, block in enumerate(blocks):
        if not (isinstance(block, CovariateTerm) and block.scale):
            summaries.append(_summarize_factor(effects, unshrunk, block, index))
        elif block.name in curves:
            summaries.append(_summarize_curve(unshrunk, block, curves[block.name]))
        else:
            summaries.append(_summarize_slope(unshrunk, block))
    return summaries


def _estimate_contrast(
    effects: EffectPosterior, columns: Ints, weights: Floats
) -> tuple[float, float, float]:
    """Return the weighted sum of the coefficients of `columns`, and its 95% interval."""
    mean = float(weights @ effects.coefficients[columns])
    std = float(np.sqrt(weights @ effects.covariance[np.ix_(columns, columns)] @ weights))
    return mean, mean - _Z95 * std, mean + _Z95 * std


def _summarize_slope(effects: EffectPosterior, term: CovariateTerm) -> NumericEffect:
    """Report the slope per unit if the range is 1, and else per power of 10 nearest the std."""
    scale = term.scale
    assert scale
    step = 1.0 if scale.maximum - scale.minimum == 1 else 10.0 ** round(np.log10(scale.std))
    weights = np.array([step / scale.std])
    return NumericEffect(term.name, step, *_estimate_contrast(effects, term.columns, weights))


def _summarize_curve(
    effects: EffectPosterior, term: CovariateTerm, curve: CurveTerm
) -> CurvedEffect:
    """Compare the highest and the lowest knot, apart from those in the tails."""
    assert term.scale
    basis = curve.basis
    first, last = np.searchsorted(basis.levels, [_CURVE_TAIL, 1 - _CURVE_TAIL])
    central = slice(max(first - 1, 0), last + 1)
    knots, columns = basis.knots[central], np.append(term.columns, curve.columns)
    values = np.column_stack([term.scale.standardize(knots), basis.values[central]])
    heights = values @ effects.coefficients[columns]
    lowest, highest = heights.argmin(), heights.argmax()
    contrast = _estimate_contrast(effects, columns, values[highest] - values[lowest])
    return CurvedEffect(term.name, float(knots[lowest]), float(knots[highest]), *contrast)


def _summarize_factor(
    effects: EffectPosterior,
    unshrunk: EffectPosterior,
    block: TreeLevel | CovariateTerm,
    block_index: int,
) -> CategoricalEffect:
    mean, _ = unshrunk.compute_block_moments(block_index)
    null_variances = effects.prior_variances.copy()
    null_variances[block_index] = 1e-12
    null_model = EffectPosterior(effects.layout, effects.statistics, null_variances)
    log_likelihood_gain = effects.log_likelihood - null_model.log_likelihood
    return CategoricalEffect(
        name=block.name,
        role=block.role,
        label_count=mean.size,
        standard_deviation=float(effects.prior_variances[block_index]) ** 0.5,
        lowest_label=str(block.labels[mean.argmin()]),
        highest_label=str(block.labels[mean.argmax()]),
        log_odds_ratio=float(np.ptp(mean)),
        is_significant=log_likelihood_gain > _MIN_FACTOR_LOG_LIKELIHOOD_GAIN,
    )
