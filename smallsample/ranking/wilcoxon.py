"""Wilcoxon's signed-rank test, and the wins and losses, for each pair of methods.

scipy.stats.wilcoxon treats rounding error as a difference, and has no fast exact test with ties.
`difference` and `magnitude` are the results of `compute_differences`, of shape (pairs, problems).
"""

from typing import NamedTuple

import numpy as np

from smallsample.ranking.exact import compute_signed_rank_pvalue
from smallsample.ranking.pairwise import compute_normal_pvalues, map_pair_differences
from smallsample.ranking.ranks import TIE_TOLERANCE, compute_differences, compute_ranks
from smallsample.utils.arrays import Floats, Ints, map_in_threads

MAX_EXACT_PROBLEMS = 100
_MAX_EXACT_NONZERO_DIFFERENCES = 20  # in a table of any size
_MIN_PROBLEMS_FOR_SORTING = 2_000  # from here, sorting one pair at a time is faster than ranking


class PairStatistics(NamedTuple):
    """Statistics of the loss differences a - b, with one element per pair."""

    wins: Ints
    losses: Ints
    mean_difference: Floats
    signed_rank_sum: Floats
    wilcoxon_pvalue: Floats


def compare_pairs(losses: Floats, pairs: Ints, exact: bool) -> PairStatistics:
    """Compare each of `pairs`. Zeros are ranked but count for neither side (Pratt's rule).

    The p-value is exact, ties included, if `exact` is set or few differences are nonzero.
    """
    max_exact = len(losses) if exact else _MAX_EXACT_NONZERO_DIFFERENCES

    def compare_chunk(difference: Floats, magnitude: Floats) -> Floats:
        ranks = compute_signed_ranks(difference, magnitude)
        win_counts, loss_counts = (difference < 0).sum(axis=1), (difference > 0).sum(axis=1)
        sums, squares = ranks.sum(axis=1), (ranks**2).sum(axis=1)
        pvalues = compute_normal_pvalues(sums / np.maximum(np.sqrt(squares), 1))
        for row in np.flatnonzero(win_counts + loss_counts <= max_exact):
            pvalues[row] = compute_signed_rank_pvalue(ranks[row][ranks[row] != 0])
        return np.stack([win_counts, loss_counts, difference.mean(axis=1), sums, pvalues])

    statistics = np.full((len(PairStatistics._fields), len(pairs)), np.nan)
    if len(losses) >= _MIN_PROBLEMS_FOR_SORTING and not exact:
        columns, ranks = np.ascontiguousarray(losses.T), np.arange(1.0, len(losses) + 1)
        tolerances = TIE_TOLERANCE * np.abs(columns).max(axis=1)
        statistics.T[:] = map_in_threads(
            lambda pair: _compare_by_sorting(
                columns[pair[0]], columns[pair[1]], tolerances[pair].max(), ranks
            ),
            list(pairs),
        )
        statistics[4] = compute_normal_pvalues(statistics[4])
    if (remaining := np.isnan(statistics[0])).any():
        chunks = map_pair_differences(compare_chunk, losses, pairs[remaining])
        statistics[:, remaining] = np.concatenate(chunks, axis=1)
    return PairStatistics(statistics[0].astype(int), statistics[1].astype(int), *statistics[2:])


def compute_signed_ranks(difference: Floats, magnitude: Floats) -> Floats:
    """Rank the absolute values in each row of `difference`, and restore their signs."""
    ranks = compute_ranks(np.abs(difference), magnitude * (difference != 0))
    return np.asarray(np.sign(difference) * ranks)


def _sort_differences(difference: Floats) -> tuple[Floats, Ints]:
    """Sort `difference` in place; return its nonzero absolute values, and 1 for each negative one.

    `sort` is several times faster than `argsort`. So the sign replaces the last bit of the absolute
    value, which is far below the tie tolerance.
    """
    bits, is_negative = difference.view(np.int64), difference < 0
    bits &= 2**63 - 2
    bits |= is_negative
    difference.sort()
    bits = bits[bits.searchsorted(2) :]
    signs = bits & 1
    bits -= signs
    return bits.view(float), signs


def _compare_by_sorting(
    first: Floats, second: Floats, max_tolerance: float, all_ranks: Floats
) -> list[float]:
    """Compute the fields of `PairStatistics` for one pair, with the z-score as the last.

    They are NaN if the test is exact, or if a tie depends on the magnitude of single scores.
    """
    difference = first - second
    mean = difference.mean()
    absolute, is_negative = _sort_differences(difference)
    if absolute[:1].sum() <= max_tolerance:  # some differences may be rounding errors
        difference = compute_differences(first, second)[0]
        mean = difference.mean()
        absolute, is_negative = _sort_differences(difference)
    count, undecided = absolute.size, [np.nan] * len(PairStatistics._fields)
    zero_count = first.size - count
    if count <= _MAX_EXACT_NONZERO_DIFFERENCES or (zero_count and absolute[0] <= max_tolerance):
        return undecided
    ranks, gaps = all_ranks[zero_count:], absolute[1:] - absolute[:-1]
    if gaps.min() <= max_tolerance:
        tied = np.flatnonzero(gaps <= max_tolerance)
        difference, magnitude = compute_differences(first, second)
        min_magnitude = np.maximum(absolute[tied] / 2, magnitude[difference != 0].min())
        if (gaps[tied] > TIE_TOLERANCE * min_magnitude).any():
            return undecided
        starts = np.delete(np.arange(count), tied + 1)
        lengths = np.diff(starts, append=count)
        ranks = np.repeat(zero_count + starts + (lengths + 1) / 2, lengths)
    win_count = int(is_negative.sum())
    rank_sum = count * (zero_count + (count + 1) / 2) - 2 * np.einsum("i,i->", ranks, is_negative)
    z_score = rank_sum / np.sqrt(np.einsum("i,i->", ranks, ranks))
    return [win_count, count - win_count, mean, rank_sum, z_score]
