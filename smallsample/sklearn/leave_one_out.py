"""The common factor on every feature's m in naive Bayes, from the leave-one-out likelihood.

Across the classes, P(class | value) / P(class) is proportional to 1 + count / (m * prior). Leaving
a sample out changes only the count and the prior of its own class. The logarithms are therefore
computed once per code and class, not once per sample, and a sparse product sums them over the
features.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from smallsample.utils.arrays import Floats, Ints, normalize_log_weights, split_rows
from smallsample.utils.random import create_generator, draw_uniform

_MAX_SAMPLES = 4000
_LOG_FACTOR_GRID = np.log(2) * np.arange(-4, 12.5, 0.5)
_LOG_FACTOR_PRIOR_SD = 2.0
_WEIGHT_LEVELS_PER_OCTAVE, _WEIGHT_OCTAVES = 4, 8
_MAX_CHUNK_SIZE = 2**16  # array elements; a chunk fits in the CPU cache
_NEGLIGIBLE_LOG_DENSITY = -20.0  # relative to the mode


class CodeMatrix(NamedTuple):
    """The codes of some samples: all have `shared_codes`, and `matrix` adds or removes others.

    `matrix` has shape (n_samples, n_codes), with entries of 1 and -1.
    """

    matrix: sparse.csr_array
    shared_codes: Ints


def select_samples(sample_count: int) -> Ints:
    """Select the samples to leave out: all, or one from each of `_MAX_SAMPLES` equal blocks."""
    if sample_count <= _MAX_SAMPLES:
        return np.arange(sample_count)
    bounds = np.arange(_MAX_SAMPLES + 1) * sample_count // _MAX_SAMPLES
    levels = draw_uniform(create_generator(0), _MAX_SAMPLES)
    return np.asarray(bounds[:-1] + (levels * np.diff(bounds)).astype(np.intp))


def estimate_m_factor(
    codes: CodeMatrix,
    y: Ints,
    sample_weight: Floats,
    counts: Floats,
    marginal_m: Floats,
    class_totals: Floats,
) -> float:
    """Estimate the factor on `marginal_m`, which is too small when features are redundant.

    `codes`, `y` and `sample_weight` describe the samples to leave out. `counts` and `marginal_m`
    have a row for each code. The result is the exponential of the posterior mean of the log
    factor, under a zero-mean normal prior.
    """
    class_count, shared_codes = len(class_totals), codes.shared_codes
    strata, stratum_classes, left_out = _stratify_samples(y, sample_weight)
    total = class_totals.sum() + 1 - left_out[strata].mean()
    other_prior = (class_totals + 1 / class_count) / total
    true_class_prior = other_prior[stratum_classes] - left_out / total

    def compute_true_class_ratios(code: Ints, stratum: Ints) -> Floats:
        remaining = np.maximum(counts[code, stratum_classes[stratum]] - left_out[stratum], 0)
        return np.asarray(remaining / (marginal_m[code] * true_class_prior[stratum]))

    # `matrix` has a column for each pair of code and stratum that occurs in the samples.
    entry_strata = np.repeat(strata, np.diff(codes.matrix.indptr))
    entry_pairs, pairs = pd.factorize(codes.matrix.indices * np.int64(len(left_out)) + entry_strata)
    matrix = sparse.csr_array(
        (codes.matrix.data, entry_pairs, codes.matrix.indptr), (len(y), len(pairs))
    )
    pair_codes, pair_strata = np.divmod(pairs, len(left_out))
    true_class_ratios = compute_true_class_ratios(pair_codes, pair_strata)
    shared_true_class_ratios = compute_true_class_ratios(
        shared_codes[:, None], np.arange(len(left_out))
    )
    pair_rows, used_codes = pd.factorize(pair_codes)
    other_codes = np.append(used_codes, shared_codes)
    other_ratios = counts[other_codes] / (marginal_m[other_codes, None] * other_prior)
    other_classes = (stratum_classes[:, None] + np.arange(1, class_count)) % class_count
    other_cells = pair_rows[:, None] * class_count + other_classes[pair_strata]

    def compute_log_likelihood(log_factors: Floats) -> Floats:
        # A margin is the score of another class minus that of the sample's own class.
        scales = np.exp(-log_factors)
        other_terms = np.log1p(other_ratios[..., None] * scales)
        other_base = other_terms[len(used_codes) :].sum(axis=0) + np.log(other_prior)[:, None]
        true_class_base = np.log1p(shared_true_class_ratios[..., None] * scales).sum(axis=0)
        base_margins = (
            other_base[other_classes]
            - (true_class_base + np.log(true_class_prior)[:, None])[:, None]
        )
        pair_margins = other_terms.reshape(-1, len(scales)).take(other_cells, axis=0)
        pair_margins -= np.log1p(true_class_ratios[:, None, None] * scales)
        margins = matrix @ pair_margins.reshape(len(pairs), base_margins[0].size)
        margins = margins.reshape(len(y), class_count - 1, len(scales))
        margins += base_margins.take(strata, axis=0)
        return np.asarray(-sample_weight @ _compute_log_losses(margins))

    width = max(
        other_ratios.size,
        other_cells.size,
        shared_true_class_ratios.size,
        len(y) * (class_count - 1),
    )
    return float(np.exp(_compute_posterior_mean(compute_log_likelihood, max(width, 1))))


def _compute_posterior_mean(
    compute_log_likelihood: Callable[[Floats], Floats], width: int
) -> float:
    """Compute the posterior mean of the log factor. One factor needs arrays of `width` elements.

    Every second grid point is evaluated first, and the others only where the density matters.
    """
    log_posterior = np.full(len(_LOG_FACTOR_GRID), -np.inf)

    def evaluate_points(indices: Ints) -> None:
        for chunk in split_rows(len(indices), _MAX_CHUNK_SIZE, width):
            log_factors = _LOG_FACTOR_GRID[indices[chunk]]
            log_prior = -((log_factors / _LOG_FACTOR_PRIOR_SD) ** 2) / 2
            log_posterior[indices[chunk]] = compute_log_likelihood(log_factors) + log_prior

    evaluate_points(np.arange(0, len(_LOG_FACTOR_GRID), 2))
    is_relevant = log_posterior[::2] >= log_posterior.max() + _NEGLIGIBLE_LOG_DENSITY
    evaluate_points(2 * np.flatnonzero(is_relevant[:-1] | is_relevant[1:]) + 1)
    return float(normalize_log_weights(log_posterior, axis=0)[1] @ _LOG_FACTOR_GRID)


def _stratify_samples(y: Ints, sample_weight: Floats) -> tuple[Ints, Ints, Floats]:
    """Group the samples by class and weight.

    Return each sample's stratum, and each stratum's class and left-out weight. A weight above 1
    stands for repeated samples, of which only one is left out. Weights below 1 share a stratum if
    they are within 19%, and the largest is left out, so that no sample is scored on itself.
    """
    weights = np.minimum(sample_weight, 1)
    octaves = np.log2(weights.max() / weights).clip(max=_WEIGHT_OCTAVES)
    levels = (octaves * _WEIGHT_LEVELS_PER_OCTAVE).astype(np.intp)
    strata, keys = pd.factorize(levels * (y.max() + 1) + y)
    left_out = np.zeros(len(keys))
    np.maximum.at(left_out, strata, weights)
    return strata, keys % (y.max() + 1), left_out


def _compute_log_losses(margins: Floats) -> NDArray[np.float32]:
    """Compute log(1 + sum(exp(margins))) over the classes, which are the second axis.

    Single precision is several times faster, and its error is negligible beside that of sampling.
    """
    losses = np.zeros(margins.shape[::2], np.float32)
    for class_margins in margins.swapaxes(0, 1).astype(np.float32, order="C"):
        gaps = np.minimum(losses, class_margins)  # np.logaddexp does not use SIMD instructions
        np.maximum(losses, class_margins, out=losses)
        gaps -= losses
        np.exp(gaps, out=gaps)
        gaps += 1
        losses += np.log(gaps, out=gaps)
    return losses
