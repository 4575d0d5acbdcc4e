"""Multiple-comparison corrections of p-values."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
lazy from statsmodels.stats.multitest import multipletests

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.labels import align_arguments
from smallsample.utils.validation import as_probabilities

_STATSMODELS_NAMES = {"hochberg": "simes-hochberg", "hommel": "hommel", "holland": "holm-sidak"}
ALL_PAIRS_ONLY = ("shaffer", "bergmann")
CORRECTIONS = (
    "none",
    "bonferroni",
    "holm",
    *_STATSMODELS_NAMES,
    "finner",
    "rom",
    "li",
    *ALL_PAIRS_ONLY,
)
MAX_BERGMANN_METHODS = 11


def check_correction(correction: str, method_count: int | None) -> None:
    """Check that `correction` applies. `method_count` is None unless all pairs are compared."""
    if correction not in CORRECTIONS:
        raise build_unknown_name_error("correction", correction, CORRECTIONS)
    if correction in ALL_PAIRS_ONLY and method_count is None:
        raise InputError(f"{correction} needs the p-values of all pairs; with a control, use holm")
    if correction == "bergmann" and method_count and method_count > MAX_BERGMANN_METHODS:
        raise InputError(
            f"bergmann takes at most {MAX_BERGMANN_METHODS} methods, not {method_count}; "
            "use shaffer"
        )


def adjust_pvalues(pvalues: ArrayLike, method: str = "holm", alpha: float = 0.05) -> Any:
    """Adjust p-values for multiple comparisons.

    Parameters
    ----------
    pvalues : array_like
        Unadjusted p-values. 'shaffer' and 'bergmann' need those of all pairs of methods, in the
        order (0, 1), (0, 2), ..., (1, 2), ...
    method : str, default='holm'
        One of 'none', 'bonferroni', 'holm', 'hochberg', 'hommel', 'holland', 'finner', 'rom', 'li',
        'shaffer' and 'bergmann'. 'bergmann' accepts at most 11 methods.
    alpha : float, default=0.05
        Significance level. Only 'rom' depends on it.

    Returns
    -------
    ndarray, Series or DataFrame
        The adjusted p-values, in the order and with the labels of `pvalues`. Unlabelled input gives
        a flat array.

    References
    ----------
    García, S. and Herrera, F. (2008). An extension on "Statistical comparisons of classifiers over
    multiple data sets" for all pairwise comparisons. Journal of Machine Learning Research, 9.

    García, S., Fernández, A., Luengo, J. and Herrera, F. (2010). Advanced nonparametric tests for
    multiple comparisons in the design of experiments in computational intelligence and data mining.
    Information Sciences, 180(10).

    Examples
    --------
    >>> adjust_pvalues([0.03, 0.04], "rom").tolist()
    [0.04, 0.04]
    """
    aligned = align_arguments(pvalues=pvalues)
    with aligned.label_errors():
        validated = as_probabilities(aligned.values[0], "pvalues")
    raw = validated.ravel()
    method_count = round((1 + np.sqrt(1 + 8 * raw.size)) / 2)
    has_all_pairs = method_count * (method_count - 1) == 2 * raw.size
    check_correction(method, method_count if has_all_pairs else None)
    order = np.argsort(raw, kind="stable")
    with np.errstate(divide="ignore"):
        adjusted = _adjust_sorted(raw[order], order, method, method_count, alpha)
    result = np.empty(raw.size)
    result[order] = np.clip(np.maximum.accumulate(adjusted), raw[order], 1)
    if aligned.index is None:
        return result
    return aligned.attach_labels(result.reshape(validated.shape), "adjusted")


def _adjust_sorted(
    p: Floats, order: Ints, correction: str, method_count: int, alpha: float
) -> Floats:
    """Adjust the increasing p-values `p`, which `order` sorted, without enforcing monotonicity."""
    remaining = np.arange(p.size, 0, -1)
    adjusted: Floats
    match correction:
        case "none":
            adjusted = p
        case "bonferroni":
            adjusted = p.size * p
        case "holm":  # the default, so it avoids the import time of statsmodels
            adjusted = remaining * p
        case "finner":
            adjusted = -np.expm1(np.log1p(-p) * p.size / remaining[::-1])
        case "li":
            adjusted = p / np.maximum(p + (1 - p[-1]), np.finfo(float).tiny)
        case "rom":
            levels = _compute_rom_levels(p.size, alpha)
            adjusted = np.minimum.accumulate(p[::-1] * alpha / levels)[::-1]
        case "shaffer":
            possible = _list_possible_true_counts(method_count)
            adjusted = possible[np.searchsorted(possible, remaining, side="right") - 1] * p
        case "bergmann":
            adjusted = _adjust_bergmann_hommel(p, np.argsort(order), method_count)
        case _:
            adjusted = multipletests(p, method=_STATSMODELS_NAMES[correction], is_sorted=True)[1]
    return adjusted


def _compute_rom_levels(test_count: int, alpha: float) -> Floats:
    """Compute Rom's critical levels for the largest p-value, the second largest, and so on."""
    levels = np.full(test_count, alpha)
    log_factorial = special.gammaln(np.arange(test_count + 1) + 1)
    for i in range(2, test_count + 1):
        j = np.arange(1, i - 1)
        log_binomial = log_factorial[i] - log_factorial[j] - log_factorial[i - j]
        alpha_spent = np.exp(log_binomial + (i - j) * np.log(levels[j])).sum()
        levels[i - 1] = ((alpha - alpha**i) / (1 - alpha) - alpha_spent) / i
    return levels


def _list_possible_true_counts(method_count: int) -> Ints:
    """List the numbers of pairwise null hypotheses that can be true at the same time."""
    bitsets = [1]  # bit i of bitsets[k] is set if i hypotheses can be true among k methods
    for size in range(1, method_count + 1):
        bitset = 0
        for group_size in range(1, size + 1):
            bitset |= bitsets[size - group_size] << (group_size * (group_size - 1) // 2)
        bitsets.append(bitset)
    return np.flatnonzero([bit == "1" for bit in reversed(f"{bitsets[-1]:b}")])


def _adjust_bergmann_hommel(p: Floats, pair_positions: Ints, method_count: int) -> Floats:
    """Compute, for each pair, the largest Bonferroni p-value of a partition that joins the pair.

    `pair_positions` gives the index of each pair in the sorted `p`. The pairs that a partition
    joins form a bit mask in that order, so the lowest set bit is the smallest p-value.
    """
    pair_bits = np.zeros((method_count, method_count), dtype=np.int64)
    pair_bits[np.triu_indices(method_count, 1)] = 1 << pair_positions.astype(np.int64)
    blocks, masks = np.zeros((1, 1), dtype=np.int8), np.zeros(1, dtype=np.int64)
    for new in range(1, method_count):
        parent, block = np.nonzero(np.arange(new + 1) <= blocks.max(axis=1)[:, None] + 1)
        blocks, masks = np.column_stack([blocks[parent], block.astype(np.int8)]), masks[parent]
        for old in range(new):
            masks |= (blocks[:, old] == blocks[:, new]) * pair_bits[old, new]
    masks = masks[masks > 0]
    bounds = np.bitwise_count(masks) * p[np.bitwise_count((masks & -masks) - 1)]
    return np.array([bounds[masks & (1 << index) > 0].max() for index in range(p.size)])
