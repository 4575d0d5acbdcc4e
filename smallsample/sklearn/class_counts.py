"""Contingency tables of shape (n_values, n_classes): counting, estimating m, and smoothing.

A stacked table holds several features: feature j has the rows ``offsets[j]:offsets[j + 1]``.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from smallsample.estimators import ESTIMATORS, m_estimate
from smallsample.rates.likelihood import RisingFactorialSum, compute_log_rising_ratio
from smallsample.utils.arrays import Floats, Ints, normalize_estimates, normalize_log_weights

_LOG_M_GRID = np.arange(-4.0, 14.0, 0.25)
M_GRID = np.exp(_LOG_M_GRID)
# With more distinct counts per feature, compressing each feature's histogram is faster.
_MAX_DISTINCT_COUNTS = 500


def count_classes(
    codes: Ints, code_count: int, y: Ints, class_count: int, sample_weight: Floats | None = None
) -> Floats:
    """Sum the sample weights into a table of shape (code_count, class_count).

    `codes` are in ``range(code_count)``, and `y` is in ``range(class_count)``.
    """
    counts = np.bincount(codes * class_count + y, sample_weight, minlength=code_count * class_count)
    return counts.reshape(code_count, class_count).astype(float, copy=False)


def stack_tables(tables: Sequence[Floats]) -> tuple[Floats, Ints]:
    """Concatenate `tables`, and return the offsets of their rows too."""
    return np.concatenate(tables), np.array([0, *accumulate(map(len, tables))])


def compute_class_prior(class_totals: Floats) -> Floats:
    """Normalise `class_totals` to strictly positive proportions.

    A class with a total of 0 counts as half a sample, or as half the smallest positive total if
    that is less.
    """
    pseudo_count = min(0.5, class_totals[class_totals > 0].min(initial=1) / 2)
    class_totals = np.where(class_totals > 0, class_totals, pseudo_count)
    prior: Floats = class_totals / class_totals.sum()
    return prior


def compute_stacked_log_evidence(
    counts: Floats, offsets: Ints, prior: Floats, m_grid: Floats = M_GRID
) -> Floats:
    """Compute each feature's Dirichlet-multinomial log-likelihood, of shape (n_features, n_m).

    The result is relative to the multinomial limit, m = inf. `prior` has shape (n_classes,).
    """
    log_evidence = -_sum_log_rising_ratios(counts @ np.ones(len(prior)), offsets, m_grid)
    for class_counts, class_prior in zip(counts.T, prior, strict=True):
        log_evidence += _sum_log_rising_ratios(class_counts, offsets, m_grid * class_prior)
    return log_evidence


def _sum_log_rising_ratios(counts: Floats, offsets: Ints, shapes: Floats) -> Floats:
    """Sum `compute_log_rising_ratio` over each feature's `counts`, for each of `shapes`."""
    codes, distinct_counts = pd.factorize(counts)
    feature_count = len(offsets) - 1
    if len(distinct_counts) > _MAX_DISTINCT_COUNTS * feature_count:
        sums = [RisingFactorialSum(counts[start:stop]) for start, stop in pairwise(offsets)]
        return np.array([feature_sum.evaluate(shapes) for feature_sum in sums])
    shape = feature_count, len(distinct_counts)
    if shape[0] * shape[1] <= 4 * len(codes):
        cells = (
            np.arange(0, shape[0] * shape[1], shape[1]).repeat(offsets[1:] - offsets[:-1]) + codes
        )
        histograms = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
    else:
        histograms = sparse.csr_array((np.ones(len(codes)), codes, offsets), shape)
    return np.asarray(histograms @ compute_log_rising_ratio(shapes, distinct_counts[:, None]))


def compute_nested_log_evidence(counts: Floats, priors: Floats, m_grid: Floats = M_GRID) -> Floats:
    """Compute the same log-likelihood for one feature whose `priors` have a row for each value."""
    is_observed, trials = counts > 0, counts.sum(axis=1)
    cell_counts, cell_priors, trials = counts[is_observed], priors[is_observed], trials[trials > 0]
    return np.array(
        [
            compute_log_rising_ratio(m * cell_priors, cell_counts).sum()
            - compute_log_rising_ratio(m, trials).sum()
            for m in m_grid
        ]
    )


def compute_log_hyperprior(log_m: Floats, median_m: Floats | float, shape: float) -> Floats:
    """Compute the unnormalised log density of `log_m`.

    Under the hyperprior, m / (m + median_m) is distributed as Beta(shape, shape).
    """
    log_ratio = log_m - np.log(median_m)
    log_density: Floats = shape * (log_ratio - 2 * np.logaddexp(log_ratio, 0))
    return log_density


def estimate_m(log_evidence: Floats, median_m: float = 4.0, shape: float = 1.0) -> Floats:
    """Estimate the Dirichlet concentration m from `log_evidence`, whose last axis is `M_GRID`.

    The result is the exponential of the posterior mean of log m, so it is positive and finite.
    `median_m` and `shape` are the parameters of `compute_log_hyperprior`.
    """
    log_hyperprior = compute_log_hyperprior(_LOG_M_GRID, median_m, shape)
    posterior = normalize_log_weights(log_evidence + log_hyperprior, axis=-1)[1]
    return np.asarray(np.exp(posterior @ _LOG_M_GRID))


def smooth_counts(
    counts: Floats, prior: Floats, m: Floats | float | None, method: str | None = None
) -> Floats:
    """Estimate P(class | value) with the built-in estimator `method`, by default the m-estimate.

    `prior` has shape (n_classes,) or (n_values, n_classes), and `m` is a scalar or has shape
    (n_values, 1). Each is passed to the estimator if it accepts it. Each class is estimated
    one-vs-rest, and each row of the result is normalised to sum to 1.
    """
    estimator = ESTIMATORS[method] if method else m_estimate
    parameters = _get_parameter_names(estimator)
    options = {
        name: value
        for name, value in {"prior": prior, "m": m}.items()
        if name in parameters and value is not None
    }
    return normalize_estimates(estimator(counts, counts.sum(axis=1, keepdims=True), **options))


def accepts_m(method: str | None) -> bool:
    """Return whether the built-in estimator `method` has a parameter m. None is the m-estimate."""
    return method is None or "m" in _get_parameter_names(ESTIMATORS[method])


@cache
def _get_parameter_names(estimator: Callable[..., Floats]) -> frozenset[str]:
    return frozenset(inspect.signature(estimator).parameters)
