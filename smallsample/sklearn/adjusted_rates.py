"""Each category's rate adjusted for the other columns, by iterative scaling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smallsample.utils.arrays import Floats, Ints

_SWEEP_COUNT = 3  # further sweeps lower the held-out log-loss by about 0.1%
_BLOCK_SIZE = 2**15  # samples; the temporary arrays of a block fit in the CPU cache


class ColumnCounts(NamedTuple):
    """A column's codes, its class counts of shape (n_codes, n_classes), and its positive m."""

    codes: Ints
    counts: Floats
    m: float


def compute_adjusted_rates(
    columns: Sequence[ColumnCounts],
    prior: Floats,
    sample_weight: Floats | None,
    sweep_count: int = _SWEEP_COUNT,
) -> list[Floats]:
    """Compute each column's rates, of shape (n_codes, n_classes), adjusted for the other columns.

    A sample's odds are modelled as the odds of `prior` times one factor for each of its
    categories. A category's adjusted rate is `prior` updated by that category's factor alone.
    The factors are fitted by iterative scaling, in which each category also has m pseudo-samples
    at `prior`; for a single column this gives the m-estimate. Each sweep updates the columns in
    ascending order of cardinality.
    """
    # The class is the first axis of counts, rates and odds. Odds are relative to class 0.
    totals = [column.counts @ np.ones(len(prior)) for column in columns]
    smoothed_counts = [np.ascontiguousarray((c.counts / c.m + prior).T) for c in columns]
    rates = [prior[:, None].repeat(len(column.counts), axis=1) for column in columns]
    odds = (prior[1:, None] / prior[0]).repeat(len(columns[0].codes), axis=1)
    update_order = np.argsort(list(map(np.count_nonzero, totals)), kind="stable")
    pending_update = None
    for index in update_order.tolist() * sweep_count:
        codes, _, m = columns[index]
        expected = _update_and_count(odds, pending_update, codes, totals[index], sample_weight)
        factors = smoothed_counts[index] / (expected / m + rates[index])
        pending_update = factors[1:] / factors[0], codes
        factors *= rates[index]
        rates[index] = factors / np.add.reduce(factors)
    return [table.T for table in rates]


def _update_and_count(
    odds: Floats,
    update: tuple[Floats, Ints] | None,
    codes: Ints,
    code_totals: Floats,
    sample_weight: Floats | None,
) -> Floats:
    """Apply `update` to `odds`, and compute the expected counts, of shape (n_classes, n_codes).

    `odds` has shape (n_classes - 1, n_samples). `update` holds the previous column's odds ratios
    and codes, and `code_totals` is the weight of each code. Both steps share one pass over memory.
    """
    expected = np.zeros((len(odds) + 1, len(code_totals)))
    block_size = max(_BLOCK_SIZE, 4 * len(code_totals))
    for start in range(0, len(codes), block_size):
        rows = slice(start, start + block_size)
        block = odds[:, rows]
        if update is not None:
            block *= update[0].take(update[1][rows], axis=1)
        scale = block[0] + 1 if len(block) == 1 else block.sum(axis=0, initial=1)
        np.divide(1 if sample_weight is None else sample_weight[rows], scale, out=scale)
        for class_index, class_odds in enumerate(block, start=1):
            expected[class_index] += np.bincount(codes[rows], class_odds * scale, len(code_totals))
    np.maximum(code_totals - np.add.reduce(expected), 0, out=expected[0])
    return expected
