"""Exact permutation p-values for small tables, ties included.

Under the null hypothesis, all permutations of a problem's ranks are equally likely. The null
distributions are built by convolution, one problem at a time.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations

import numpy as np

from smallsample.utils.arrays import Floats, Ints

MAX_PROBLEMS = {2: 100, 3: 30, 4: 15, 5: 8, 6: 4}  # by the number of methods
_RADIX = 1024  # exceeds any doubled rank sum of such a table

type RankPatterns = tuple[tuple[int, ...], ...]


def is_tractable(problem_count: int, method_count: int) -> bool:
    """Return whether the exact distributions for a table of this shape are fast to compute."""
    return problem_count <= MAX_PROBLEMS.get(method_count, 0)


def compute_friedman_pvalue(ranks: Floats) -> float:
    """Compute the probability of rank sums with at least the observed sum of squares."""
    doubled = _scale_to_integers(ranks, 2)
    tails = _compute_rank_sum_tails(_extract_patterns(doubled))
    return min(float(tails.sum_of_squares[(doubled.sum(axis=0) ** 2).sum()]), 1.0)


def compute_range_pvalues(ranks: Floats, pairs: Ints) -> Floats:
    """Compute Nemenyi's p-values: P(range of all rank sums >= each pair's difference)."""
    doubled = _scale_to_integers(ranks, 2)
    tails = _compute_rank_sum_tails(_extract_patterns(doubled))
    return np.minimum(tails.range[_compute_sum_differences(doubled, pairs)], 1)


def compute_pair_pvalues(ranks: Floats, pairs: Ints) -> Floats:
    """Compute two-sided p-values of each pair's rank sum difference (Eisinga et al. 2017)."""
    quadrupled = _scale_to_integers(ranks, 4)  # Quade's ranks are products of two half-integers
    off_diagonal = ~np.eye(ranks.shape[1], dtype=bool)
    pmf = np.ones(1)
    for row in quadrupled:
        steps, max_step = (row[:, None] - row)[off_diagonal], np.ptp(row)
        convolved = np.zeros(pmf.size + 2 * max_step)
        for start in steps + max_step:
            convolved[start : start + pmf.size] += pmf
        pmf = convolved / steps.size
    tail = _compute_upper_tail(pmf[pmf.size // 2 :])
    return np.minimum(2 * tail[_compute_sum_differences(quadrupled, pairs)], 1)


def compute_signed_rank_pvalue(signed_ranks: Floats) -> float:
    """Compute the proportion of sign assignments with at least as extreme a rank sum."""
    doubled = _scale_to_integers(np.abs(signed_ranks), 2)
    statistic = min(doubled[signed_ranks > 0].sum(), doubled[signed_ranks < 0].sum())
    cdf = _compute_signed_rank_cdf(tuple(np.sort(doubled).tolist()))
    return min(1.0, 2 * float(cdf[statistic]))


@lru_cache(maxsize=2)
def _compute_signed_rank_cdf(ranks: tuple[int, ...]) -> Floats:
    """Compute the lower half of the CDF of the sum of a random subset of `ranks`."""
    subset_counts = np.zeros(sum(ranks) // 2 + 1)
    subset_counts[0], stop = 1, 1
    for rank in ranks:
        stop = min(stop + rank, subset_counts.size)
        if rank < stop:
            subset_counts[rank:stop] += subset_counts[: stop - rank].copy()
    return np.cumsum(subset_counts) / 2.0 ** len(ranks)


@dataclass(frozen=True)
class _TailProbabilities:
    """P(statistic >= index), for two statistics of the doubled rank sums."""

    sum_of_squares: Floats
    range: Floats


@lru_cache(maxsize=8)
def _compute_rank_sum_tails(patterns: RankPatterns) -> _TailProbabilities:
    """Convolve the permutations of all `patterns`.

    Both statistics are symmetric in the methods, so a state is a sorted vector of rank sums,
    encoded as one integer in base `_RADIX`.
    """
    powers = _RADIX ** np.arange(len(patterns[0]), dtype=np.int64)
    sums, pmf = np.zeros((1, powers.size), dtype=np.int16), np.ones(1)
    for pattern in patterns:
        orders = np.array(sorted(set(permutations(pattern))), dtype=np.int16)
        successors = np.sort((sums[:, None] + orders).reshape(-1, powers.size), axis=1)
        codes, inverse = np.unique(successors @ powers, return_inverse=True)
        pmf = np.bincount(inverse, np.repeat(pmf / len(orders), len(orders))).astype(float)
        sums = (codes[:, None] // powers % _RADIX).astype(np.int16)
    return _TailProbabilities(
        sum_of_squares=_compute_upper_tail(np.bincount((sums.astype(int) ** 2).sum(axis=1), pmf)),
        range=_compute_upper_tail(np.bincount(np.ptp(sums, axis=1), pmf)),
    )


def _extract_patterns(doubled_ranks: Ints) -> RankPatterns:
    """Sort each problem's ranks. Problems with ties come last, since they multiply the states."""
    rows = map(tuple, np.sort(doubled_ranks, axis=1).tolist())
    return tuple(sorted(rows, key=lambda row: (-len(set(row)), row)))


def _scale_to_integers(ranks: Floats, factor: int) -> Ints:
    return np.rint(factor * ranks).astype(np.int64)


def _compute_sum_differences(ranks: Ints, pairs: Ints) -> Ints:
    sums = ranks.sum(axis=0)
    differences: Ints = np.abs(sums[pairs[:, 0]] - sums[pairs[:, 1]])
    return differences


def _compute_upper_tail(pmf: np.ndarray) -> Floats:
    return np.cumsum(pmf[::-1], dtype=float)[::-1]
