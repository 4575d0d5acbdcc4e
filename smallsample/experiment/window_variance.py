"""The variance of a mean over overlapping windows, from their exact autocovariance.

It is computed from p and the loss of each outcome, not from the sample. It therefore stays valid
where batch means fail: when windows are long relative to the sample, or costly outcomes are rare.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from smallsample.experiment.outcomes import (
    Outcomes,
    SampleSize,
    compute_max_waiting_time,
    compute_negative_binomial_pmf,
    enumerate_outcomes,
)
from smallsample.utils.arrays import Floats, Ints

# Maps the loss of each exact outcome to the variance of the simulated mean loss.
type VarianceFunction = Callable[[Floats], float]

_MAX_ORDER = 16  # of the orthogonal polynomials
_RARE_EVENT_PROBABILITY = 0.01  # a rarer event is rescaled to about this probability


def build_variance_function(
    size: SampleSize, p: float, outcomes: Outcomes, window_count: int
) -> VarianceFunction:
    """Build the variance function for `outcomes`, which is `enumerate_outcomes(size, p)`."""
    if outcomes.weights.size == 1:
        return lambda losses: 0.0
    if size.is_fixed:
        return _build_fixed_size_variance(size.length, outcomes, window_count)
    stride = int(_RARE_EVENT_PROBABILITY / min(p, 1 - p))
    if stride > 1 and (size.successes if p < 0.5 else size.failures):
        return _build_rare_event_variance(size, p, outcomes, window_count, stride)
    return _build_stopping_rule_variance(size, p, outcomes, window_count)


def _build_fixed_size_variance(n: int, outcomes: Outcomes, window_count: int) -> VarianceFunction:
    """Expand the loss in orthogonal polynomials of the successes (Hoeffding's decomposition).

    The component of order k has correlation C(n - h, k) / C(n, k) at lag h. The residual after
    `_MAX_ORDER` components is given the correlation of the next order.
    """
    weights = outcomes.weights
    root_weights, polynomials = np.sqrt(weights), _tabulate_polynomials(weights.size)
    basis = np.linalg.qr(root_weights[:, None] * polynomials)[0].T[1:] * root_weights
    inflation = _compute_inflation_factors(n, window_count)[: polynomials.shape[1]]

    def compute_variance(losses: Floats) -> float:
        centred = losses - weights @ losses
        components = (basis @ centred) ** 2
        residual = max(weights @ centred**2 - components.sum(), 0.0)
        return float(components @ inflation[:-1] + residual * inflation[-1]) / window_count

    return compute_variance


@lru_cache(maxsize=16)
def _tabulate_polynomials(outcome_count: int) -> Floats:
    """Evaluate Chebyshev polynomials, one per column, at evenly spaced points of [-1, 1]."""
    points = 2 * np.arange(outcome_count) / (outcome_count - 1) - 1
    return chebvander(points, min(_MAX_ORDER, outcome_count - 1))


@lru_cache(maxsize=1024)
def _compute_inflation_factors(n: int, window_count: int) -> Floats:
    """Return the factor by which overlap inflates the variance of components of order 1, 2, ..."""
    lags = np.arange(1, min(n, window_count))
    correlation, inflation = 1 - lags / window_count, np.empty(_MAX_ORDER + 1)
    for order in range(inflation.size):
        correlation *= np.maximum(n - lags - order, 0) / max(n - order, 1)
        inflation[order] = 1 + 2 * correlation.sum()
    return inflation


def _build_stopping_rule_variance(
    size: SampleSize, p: float, outcomes: Outcomes, window_count: float
) -> VarianceFunction:
    """Sum the covariances of a window with all the windows that start inside it.

    A later window ends no sooner than an earlier one. So when the earlier one ends, the later
    one's expected loss depends only on the counts that the two share.

    The lists are indexed by `side`: 0 for runs that end on a success, 1 for those that end on a
    failure. A hit is the event on which a run ends, and a miss is the other.
    """
    a, b = size.successes, size.failures
    success_wait, failure_wait = compute_max_waiting_time(a, p), compute_max_waiting_time(b, 1 - p)
    boundary = max(success_wait + 1 - b, 0) if a else 0  # the number of outcomes on side 0
    miss_counts = [np.arange(max(success_wait, b) + 1), np.arange(max(failure_wait, a) + 1)]
    pmfs = [
        compute_negative_binomial_pmf(a, miss_counts[0], p, 1 - p)[:a],
        compute_negative_binomial_pmf(b, miss_counts[1], 1 - p, p)[:b],
    ]

    def compute_variance(losses: Floats) -> float:
        centred = losses - outcomes.weights @ losses
        final_losses = [np.zeros(counts.size) for counts in miss_counts]  # by number of misses
        final_losses[0][b : b + boundary] = centred[:boundary]
        final_losses[1][a : a + losses.size - boundary] = centred[boundary:]
        total = outcomes.weights @ centred**2
        for side, (hits, min_misses, hit_probability) in enumerate([(a, b, p), (b, a, 1 - p)]):
            if not hits:
                continue
            pmf, other = pmfs[side], 1 - side
            # The expected loss by misses so far: given all hits, then given hits - 1, ..., 1.
            loss_after_all_hits = final_losses[side].copy()
            loss_after_all_hits[:min_misses] = (
                pmfs[other][:, : miss_counts[other].size - hits] @ final_losses[other][hits:]
            )[::-1]
            expected = np.vstack(
                [loss_after_all_hits, _cross_correlate(pmf[:-1], loss_after_all_hits)]
            )
            lag = np.arange(hits)[:, None] + miss_counts[side]
            lag_weights = pmf / hit_probability * np.maximum(1 - lag / window_count, 0) * (lag > 0)
            earlier_losses = _cross_correlate(lag_weights, final_losses[side])
            total += 2 * np.sum(pmf[::-1] * expected * earlier_losses)
        return max(float(total), 0.0) / window_count

    return compute_variance


def _cross_correlate(kernels: Floats, values: Floats) -> Floats:
    """Return `result[i, y] = sum(kernels[i, g] * values[y + g] for g)`, computed by FFT."""
    fft_length = 2 ** int(2 * values.size - 1).bit_length()
    product = np.fft.rfft(kernels, fft_length).conj() * np.fft.rfft(values, fft_length)
    return np.fft.irfft(product, fft_length)[:, : values.size]


def _build_rare_event_variance(
    size: SampleSize, p: float, outcomes: Outcomes, window_count: int, stride: int
) -> VarianceFunction:
    """Approximate a rule that waits for a rare event by counting the common one in `stride`s.

    A coarse outcome has the mean loss of the fine outcomes that cover the same quantiles.
    """
    a, b = size.successes, size.failures
    coarse_size = SampleSize(a, -(-b // stride)) if p < 0.5 else SampleSize(-(-a // stride), b)
    coarse_p = p * stride if p < 0.5 else 1 - (1 - p) * stride
    coarse = enumerate_outcomes(coarse_size, coarse_p)

    def rank_by_common_count(ranked: Outcomes) -> Ints:
        common_count = ranked.trials - ranked.successes if p < 0.5 else ranked.successes
        return np.unique(common_count, return_inverse=True)[1]

    def accumulate_by_rank(ranks: Ints, values: Floats) -> Floats:
        return np.append(0, np.cumsum(np.bincount(ranks, values)))

    fine_ranks, coarse_ranks = rank_by_common_count(outcomes), rank_by_common_count(coarse)
    fine_cdf = accumulate_by_rank(fine_ranks, outcomes.weights)
    coarse_cdf = accumulate_by_rank(coarse_ranks, coarse.weights)
    coarse_masses = np.where(np.diff(coarse_cdf) > 1e-12, np.diff(coarse_cdf), np.inf)
    compute_coarse_variance = _build_stopping_rule_variance(
        coarse_size, coarse_p, coarse, max(window_count / stride, 1)
    )

    def compute_variance(losses: Floats) -> float:
        centred = losses - outcomes.weights @ losses
        cumulative_loss = accumulate_by_rank(fine_ranks, outcomes.weights * centred)
        coarse_losses = np.diff(np.interp(coarse_cdf, fine_cdf, cumulative_loss)) / coarse_masses
        return compute_coarse_variance(coarse_losses[coarse_ranks])

    return compute_variance
