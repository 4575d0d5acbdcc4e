"""The number of further trials that would identify the best group, by preposterior simulation.

Each contender's posterior is approximated by one Beta. True rates are drawn from those, further
counts are drawn given the rates, and the decision rule is applied to the updated counts. The same
random numbers serve every number of trials, so the probability of a decision is a smooth curve.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from smallsample.rates.beta import match_beta_moments
from smallsample.rates.comparison import (
    LINEAR_SCALE,
    build_beta_pairs,
    compute_difference_cumulants,
)
from smallsample.rates.model import RateModel
from smallsample.rates.options import LOWEST
from smallsample.rates.sequential import SEQUENTIAL, Counts, excludes_equal_rates
from smallsample.utils.arrays import Bools, Floats, Ints
from smallsample.utils.random import create_generator, draw_uniform

DECISIVE_PROBABILITY = 0.95  # the smallest `p_best` at which a group is declared the best

_MAX_CONTENDERS = 50
_MAX_OMITTED_PROBABILITY = 0.02  # that the best group is not among the contenders
_DRAW_COUNT = 1000
_BISECTION_COUNT = 12
_MAX_TRIALS = 1e15


def find_sequential_winners(counts: Counts, best: str, level: float) -> tuple[Ints, Bools]:
    """Return each row's leading column, and whether confidence sequences show that it is the best.

    The error probability is divided among the comparisons with the truly best group.
    """
    rates = counts.successes / np.maximum(counts.trials, 1e-300)
    leader = (rates.argmin if best == LOWEST else rates.argmax)(axis=1, keepdims=True)
    leader_counts = Counts(*(np.take_along_axis(array, leader, axis=1) for array in counts))
    rival_count = rates.shape[-1] - 1
    differs = excludes_equal_rates(counts, leader_counts, 1 - (1 - level) / rival_count)
    return leader[:, 0], differs.sum(axis=1) == rival_count


def estimate_more_trials(
    model: RateModel, rows: Ints, p_best: Floats, probabilities: Sequence[float]
) -> list[float] | None:
    """Estimate the further trials per group that give each of the `probabilities` of a decision.

    `rows` are the indices of the groups in one stratum, and `p_best` is their column. Returns
    None if too many groups may be the best.
    """
    order = np.argsort(-p_best, kind="stable")[:_MAX_CONTENDERS]
    if p_best[order].sum() < 1 - _MAX_OMITTED_PROBABILITY:
        return None
    contenders, options = rows[order], model.options
    a, b = _approximate_posteriors(model, contenders)
    uniforms = draw_uniform(create_generator(0), (2, _DRAW_COUNT, contenders.size))
    rates, noise = special.betaincinv(a, b, uniforms[0]), special.ndtri(uniforms[1])
    noise *= np.sqrt(rates * (1 - rates))
    observed = Counts(model.successes, model.trials - model.successes).select_rows(contenders)

    def compute_decision_probability(trials: float) -> float:
        successes = np.clip(trials * rates + np.sqrt(trials) * noise, 0, trials)
        if options.interval == SEQUENTIAL:
            counts = Counts(observed.successes + successes, observed.failures + trials - successes)
            return float(
                find_sequential_winners(counts, str(options.best), options.level)[1].mean()
            )
        shapes = a + successes, b + trials - successes
        p_leader = _approximate_max_p_best(*(shapes[::-1] if options.best == LOWEST else shapes))
        return float((p_leader >= DECISIVE_PROBABILITY).mean())

    results = []
    for probability in probabilities:
        low, high = 1.0, _MAX_TRIALS
        for _ in range(_BISECTION_COUNT):
            middle = np.sqrt(low * high)
            is_enough = compute_decision_probability(middle) >= probability
            low, high = (low, middle) if is_enough else (middle, high)
        if high == _MAX_TRIALS:
            return None
        results.append(float(high))
    return results


def _approximate_posteriors(model: RateModel, rows: Ints) -> tuple[Floats, Floats]:
    """Return the shapes of independent Betas that approximate the posteriors of `rows`.

    The uncertainty of a shared prior mean cancels in a difference, so the variances are scaled to
    give the first two rows' difference its true variance.
    """
    _, means, variances = model.build_posterior(rows).components.merge()
    first, second = rows[:1], rows[1:2]
    pairs = build_beta_pairs(
        model.build_posterior(second),
        model.build_posterior(first),
        model.prior.compute_correlation(second, first),
    )
    scale = compute_difference_cumulants(pairs, LINEAR_SCALE).variance / variances[:2].sum()
    return match_beta_moments(means, variances * np.minimum(scale, 1))


def _approximate_max_p_best(a: Floats, b: Floats) -> Floats:
    """Approximate the probability that the leader of each row of Betas is the highest.

    It is the product of the pairwise normal probabilities, which is accurate near 1.
    """
    means = a / (a + b)
    variances = means * (1 - means) / (a + b + 1) + 1e-300
    leader = np.arange(len(means))[:, None], means.argmax(axis=1, keepdims=True)
    z = (means[leader] - means) / np.sqrt(variances[leader] + variances)
    probability: Floats = 2 * special.ndtr(z).prod(axis=1)  # the leader's own factor is 1 / 2
    return probability
