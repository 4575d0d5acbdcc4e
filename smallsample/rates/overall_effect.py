"""The overall effect of a label against a reference label, across the parents that have both.

Both labels' rates are standardized with the Mantel-Haenszel weights n1 n0 / (n1 + n0), so that
their difference and ratio are the Mantel-Haenszel risk difference and risk ratio. Each standardized
rate is converted to the effective counts that have its variance. Those are then compared like two
single groups under Jeffreys' prior, which remains valid with few or no successes.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.rates.api import build_rate_model
from smallsample.rates.arguments import align_single_column, assign_reference_rows, build_predictors
from smallsample.rates.comparison import BetaPairs
from smallsample.rates.contrasts import build_contrast_columns, compare_groups
from smallsample.rates.grouping import find_unique_rows
from smallsample.rates.options import POSTERIOR, EstimateOptions
from smallsample.rates.sequential import SEQUENTIAL, Counts
from smallsample.utils.arrays import Floats, Ints

_COLUMNS = [
    *("parents", "rate", "reference_rate", "p_better"),
    *("difference", "difference_lower", "difference_upper"),
    *("lift", "lift_lower", "lift_upper", "heterogeneity_p"),
]


def estimate_overall_effect(
    successes: ArrayLike,
    trials: ArrayLike,
    *,
    within: Any,
    versus: Hashable,
    labels: Any = None,
    interval: str = POSTERIOR,
    level: float = 0.95,
    best: str | None = None,
    bound: str | None = None,
    weighted: bool = False,
) -> pd.DataFrame:
    """Combine each label's comparisons with a reference label across parents.

    The result is the Mantel-Haenszel average [1]_ of the effects in these parents. Each group is
    compared only with the reference in its own parent, so unequal allocation causes no bias.

    Parameters
    ----------
    successes : array-like of shape (n_groups,)
        Number of successes in each group.
    trials : array-like of shape (n_groups,) or int
        Number of trials in each group.
    within : array-like or DataFrame
        The groups' parents, as in `estimate`.
    versus : label
        The label of the reference groups.
    labels : array-like of shape (n_groups,), optional
        The label of each group within its parent, such as its arm. The default is the last level
        of the index of the counts.
    interval : {'posterior', 'sequential'}, default='posterior'
        The type of interval, as in `estimate`.
    level, best, bound, weighted : optional
        As in `estimate`.

    Returns
    -------
    DataFrame
        One row per label that shares a parent with `versus`, with these columns:

        - `parents`: the number of parents in which both labels have trials.
        - `rate`, `reference_rate`: the two labels' standardized rates.
        - `p_better`, `difference`, `lift` and their limits: as in `estimate`.
        - `heterogeneity_p`: the p-value of Cochran's test that all parents have the same lift.

    References
    ----------
    .. [1] Greenland, S. and Robins, J. M. (1985). Estimation of a common effect parameter from
       sparse follow-up data. Biometrics, 41(1), 55-68.

    Examples
    --------
    >>> effect = estimate_overall_effect(
    ...     [10, 15, 40, 60], [100, 100, 200, 200], within=list("xxyy"), labels=list("ABAB"),
    ...     versus="A",
    ... )
    >>> effect.loc["B", ["difference", "lift"]].round(3).tolist()
    [0.083, 0.5]
    """
    if interval not in (POSTERIOR, SEQUENTIAL):
        raise build_unknown_name_error("interval", interval, (POSTERIOR, SEQUENTIAL))
    model, index = build_rate_model(
        successes,
        trials,
        "jeffreys",
        interval=interval,
        weighted=weighted,
        level=level,
        best=best,
        bound=bound,
    )
    predictors = build_predictors(within, None, index, model.trials.size)
    if not predictors.parents or (labels is None and index is None):
        raise InputError(
            "within must give each group's parent, and labels its label in that parent"
        )
    if labels is None:
        assert index is not None
        labels = index.get_level_values(-1)
    row_labels = align_single_column(labels, "labels", index, model.trials.size)
    if not (matches := np.flatnonzero(row_labels.isin([versus]))).size:
        raise build_unknown_name_error("label", str(versus), list(map(str, row_labels[:1000])))
    references = assign_reference_rows(versus, matches, predictors)
    strata = predictors.compute_strata(model.trials.size)
    counts = Counts(model.successes, model.trials - model.successes)
    return combine_comparisons(counts, row_labels, strata, references, model.options)


def combine_comparisons(
    counts: Counts,
    labels: pd.Series,
    strata: Ints,
    references: int | Ints,
    options: EstimateOptions,
    min_parent_count: int = 1,
) -> pd.DataFrame:
    """Compute the table of `estimate_overall_effect` from each row's label, stratum and reference.

    Rows with the same label and stratum are added up. A label is omitted if it is compared in fewer
    than `min_parent_count` strata.
    """
    references, trials = np.broadcast_to(references, strata.shape), counts.trials
    is_compared = (references != np.arange(strata.size)) & (strata[references] == strata)
    compared = np.flatnonzero(is_compared & (trials > 0) & (trials[references] > 0))
    codes = labels.iloc[compared].factorize(use_na_sentinel=False)[0]
    parent_counts = np.bincount(codes[find_unique_rows(codes, strata[compared])[0]])
    compared = compared[parent_counts[codes] >= min_parent_count]
    if not compared.size:
        return build_empty_effects()
    codes, unique_labels = labels.iloc[compared].factorize(use_na_sentinel=False)
    rows, inverse = find_unique_rows(codes, strata[compared])
    arm = Counts(*(np.bincount(inverse, array[compared]).astype(float) for array in counts))
    reference, codes = counts.select_rows(references[compared[rows]]), codes[rows]

    weights = 1 / (1 / arm.trials + 1 / reference.trials)
    weights /= np.bincount(codes, weights)[codes]
    effective = _standardize(arm, reference, codes, weights)
    effective_reference = _standardize(reference, arm, codes, weights)
    label_count = len(unique_labels)
    shapes = (array + 0.5 for array in (*effective, *effective_reference))
    pairs = BetaPairs(np.arange(label_count), np.ones(label_count), *shapes)
    comparison = compare_groups(pairs, effective, effective_reference, options, label_count)
    rate, reference_rate = (
        side.successes / side.trials for side in (effective, effective_reference)
    )
    columns = {
        "parents": np.bincount(codes),
        "rate": rate,
        "reference_rate": reference_rate,
        "heterogeneity_p": _test_heterogeneity(arm, reference, codes),
        **build_contrast_columns(comparison, rate, reference_rate, options),
    }
    return pd.DataFrame(columns, index=unique_labels.rename("label"))[_COLUMNS]


def build_empty_effects() -> pd.DataFrame:
    """Build a table with the columns of `estimate_overall_effect`, and no rows."""
    return pd.DataFrame(index=pd.Index([], name="label"), columns=_COLUMNS, dtype=float)


def _standardize(counts: Counts, other: Counts, codes: Ints, weights: Floats) -> Counts:
    """Compute the effective counts of each label's weighted mean rate.

    A group with fewer than two trials takes its variance from its counts pooled with `other`.
    """
    trials = counts.trials
    sample = Counts(*np.where(trials >= 2, counts, np.add(counts, other)))
    unit_variance = (
        sample.successes * sample.failures / sample.trials / np.maximum(sample.trials - 1, 0.5)
    )
    rate = np.bincount(codes, weights * counts.successes / trials).clip(0, 1)
    variance = np.bincount(codes, weights**2 * unit_variance / trials)
    kish_size = 1 / np.bincount(codes, weights**2 / trials)
    # With few minority outcomes the variance is unreliable, and the size tends to Kish's.
    minority_count = kish_size * np.minimum(rate, 1 - rate)
    relative_variance = variance * kish_size / np.maximum(rate * (1 - rate), 1e-300)
    size = kish_size * (minority_count + 1) / (minority_count * relative_variance + 1)
    return Counts(size * rate, size * (1 - rate))


def _test_heterogeneity(counts: Counts, reference: Counts, codes: Ints) -> Floats:
    """Compute the p-value of Cochran's Q for the log risk ratios, by label; NaN for one parent."""
    log_ratio, variance = np.zeros((2, codes.size))
    for sign, side in ((1, counts), (-1, reference)):
        log_ratio += sign * np.log((side.successes + 0.5) / (side.trials + 1))
        variance += 1 / (side.successes + 0.5) - 1 / (side.trials + 1)
    is_informative = counts.successes + reference.successes > 0
    weights = is_informative / variance
    mean = np.bincount(codes, weights * log_ratio) / np.maximum(np.bincount(codes, weights), 1e-300)
    statistic = np.bincount(codes, weights * (log_ratio - mean[codes]) ** 2)
    degrees_of_freedom = np.bincount(codes, is_informative) - 1
    p_values: Floats = special.chdtrc(degrees_of_freedom, statistic)
    p_values[degrees_of_freedom <= 0] = np.nan
    return p_values
