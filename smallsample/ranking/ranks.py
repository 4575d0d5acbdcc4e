"""Ranks that treat rounding error as a tie, and omnibus tests that all methods are equivalent.

The tests correct for ties. They are implemented here because scipy.stats.friedmanchisquare rejects
two methods and returns NaN when all scores tie, and SciPy lacks the other three.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy import special

from smallsample.utils.arrays import Floats, split_rows

TIE_TOLERANCE = 1e-12  # relative to the scores that a value was computed from
MIN_PVALUE = float(np.finfo(float).tiny)  # reported in place of a p-value that underflows
_CACHE_BLOCK_SIZE = 2**14  # values


def split_into_cache_blocks(values: Floats) -> list[slice]:
    """Split the rows of `values` into blocks that fit in the CPU cache."""
    return split_rows(len(values), _CACHE_BLOCK_SIZE, values.shape[1])


def compute_ranks(values: Floats, magnitude: Floats | None = None) -> Floats:
    """Rank each row of `values` from 1, giving ties their average rank.

    If `values` are differences, `magnitude` is the size of their terms, which sets their rounding
    error.
    """
    ranks = np.empty(values.shape)
    for rows in split_into_cache_blocks(values):
        block = np.ascontiguousarray(values[rows])
        _rank_block(block, None if magnitude is None else magnitude[rows], out=ranks[rows])
    return ranks


def _rank_block(values: Floats, magnitude: Floats | None, out: Floats) -> None:
    width = values.shape[1]
    order = np.argsort(values, axis=1)
    order += np.arange(0, values.size, width)[:, None]
    sorted_values = values.take(order).ravel()
    scale = np.abs(sorted_values) if magnitude is None else magnitude.take(order).ravel()
    tolerance = TIE_TOLERANCE * np.maximum(scale[1:], scale[:-1])
    starts_group = np.append(True, np.diff(sorted_values) > tolerance)
    starts_group[::width] = True
    ranks: Floats = np.arange(1.0, width + 1)
    if not starts_group.all():
        starts = np.flatnonzero(starts_group)
        lengths = np.diff(starts, append=values.size)
        ranks = np.repeat(starts % width + (lengths + 1) / 2, lengths).reshape(values.shape)
    out.ravel()[order] = ranks


def compute_differences(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Compute `first - second` with rounding error set to 0, and the magnitude of the terms."""
    magnitude = np.maximum(np.abs(first), np.abs(second))
    difference = first - second
    np.putmask(difference, np.abs(difference) <= TIE_TOLERANCE * magnitude, 0.0)
    return difference, magnitude


@dataclass(frozen=True)
class RankedLosses:
    """`losses` of shape (problems, methods), lower being better, and their ranks for each test."""

    losses: Floats

    @cached_property
    def ranks(self) -> Floats:
        """Ranks within each problem."""
        return compute_ranks(self.losses)

    @cached_property
    def aligned(self) -> Floats:
        """Ranks among all losses, after subtracting each problem's mean."""
        centred = self.losses - self.losses.mean(axis=1, keepdims=True)
        magnitude = np.repeat(np.abs(self.losses).max(axis=1), self.losses.shape[1])
        return compute_ranks(centred.reshape(1, -1), magnitude[None]).reshape(self.losses.shape)

    @cached_property
    def quade(self) -> Floats:
        """Ranks within each problem, weighted by the rank of the problem's range."""
        ranges, magnitude = compute_differences(self.losses.max(axis=1), self.losses.min(axis=1))
        weighted: Floats = compute_ranks(ranges[None], magnitude[None]).T * self.ranks
        return weighted


@dataclass(frozen=True)
class OmnibusTest:
    """The result of a test that all methods are equivalent, such as `Ranking.friedman`.

    Attributes
    ----------
    statistic : float
        The chi-square or F statistic.
    pvalue : float
        The p-value. One that underflows is reported as the smallest normal float.
    df : tuple of int
        Degrees of freedom: one number for a chi-square test, and two for an F test.

    Examples
    --------
    >>> import smallsample as ss
    >>> ss.rank({"a": [1] * 4, "b": [2] * 4}, higher_is_better=False).friedman
    OmnibusTest(statistic=4.0, pvalue=0.125, df=(1,))
    """

    statistic: float
    pvalue: float
    df: tuple[int, ...]


def run_chi_square_test(ranks: Floats) -> OmnibusTest:
    """Run Friedman's test on within-problem `ranks`, or the aligned-ranks test on aligned ones."""
    between, total = _compute_sums_of_squares(ranks)
    df = ranks.shape[1] - 1
    statistic = ranks.shape[0] * df * between / total if total else 0.0
    return OmnibusTest(statistic, max(float(special.chdtrc(df, statistic)), MIN_PVALUE), (df,))


def run_f_test(ranks: Floats) -> OmnibusTest:
    """Run the Iman-Davenport test on within-problem `ranks`, or Quade's test on weighted ones."""
    problem_count, method_count = ranks.shape
    between, total = _compute_sums_of_squares(ranks)
    df = (method_count - 1, (method_count - 1) * (problem_count - 1))
    if not between or problem_count == 1:
        return OmnibusTest(0.0, 1.0, df)
    if total - between <= 1e-12 * total:
        # All problems agree, so F is infinite. The p-value is the probability of such agreement.
        tie_sizes = np.unique(ranks[0], return_counts=True)[1]
        log_permutations = special.gammaln(method_count + 1) - special.gammaln(tie_sizes + 1).sum()
        pvalue = float(np.exp((1 - problem_count) * log_permutations))
        return OmnibusTest(np.inf, max(pvalue, MIN_PVALUE), df)
    statistic = (problem_count - 1) * between / (total - between)
    return OmnibusTest(statistic, max(float(special.fdtrc(*df, statistic)), MIN_PVALUE), df)


def _compute_sums_of_squares(ranks: Floats) -> tuple[float, float]:
    """Compute the between-method and the total within-problem sums of squares."""
    sums, total = np.zeros(ranks.shape[1]), 0.0
    for rows in split_into_cache_blocks(ranks):
        centred = ranks[rows] - np.einsum("ij->i", ranks[rows])[:, None] / ranks.shape[1]
        sums += np.einsum("ij->j", centred)
        total += float(np.einsum("ij,ij->", centred, centred))
    return float((sums**2).sum() / len(ranks)), total
