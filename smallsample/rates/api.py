"""The public functions that estimate rates, with intervals and comparisons, for many groups."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from smallsample.errors import InputError
from smallsample.rates.arguments import build_predictors, resolve_reference_rows
from smallsample.rates.formulas import Formula
from smallsample.rates.funnel import FunnelModel
from smallsample.rates.model import Columns, RateModel, build_class_models, compute_class_columns
from smallsample.rates.options import POSTERIOR, EstimateOptions, validate_predictor_usage
from smallsample.rates.prior.learning import Prior
from smallsample.rates.ratios import (
    ExpectedRates,
    RatioModel,
    validate_expected_counts,
    validate_ratio_options,
)
from smallsample.utils.arrays import Floats
from smallsample.utils.labels import (
    AlignedArguments,
    align_counts,
    align_to_labels,
    as_column,
    split_labels,
)
from smallsample.utils.validation import as_counts, as_floats, check_values


def estimate(
    successes: ArrayLike,
    trials: ArrayLike,
    method: str | None = None,
    *,
    prior: ArrayLike | Prior | None = None,
    m: ArrayLike | None = None,
    p_d: ArrayLike | None = None,
    interval: str | None = None,
    level: float = 0.95,
    above: float | None = None,
    versus: Hashable | None = None,
    weighted: bool = False,
    size_trend: bool | None = None,
    within: Any = None,
    covariates: Any = None,
    best: str | None = None,
    bound: str | None = None,
    expected: ArrayLike | None = None,
    funnel_limits: str | None = None,
) -> pd.DataFrame:
    """Estimate the rate of each group, with an interval.

    By default, the prior is learnt from the groups (empirical Bayes [1]_), and the results include
    its uncertainty. It allows for outliers, for several clusters of groups, and for rates that vary
    with the number of trials. All posterior probabilities use the same prior as the estimates.

    Arguments that have labels, such as Series and mappings, are aligned by label.

    Parameters
    ----------
    successes : array-like of shape (n_groups,)
        Number of successes in each group.
    trials : array-like of shape (n_groups,) or int
        Number of trials in each group.
    method : str, optional
        'learnt', or the name of a built-in estimator, such as 'laplace'. The default is
        'm_estimate' [2]_ if `m` or a numeric `prior` is passed, and otherwise 'learnt'.
    prior : float, array-like of shape (n_groups,) or Prior, optional
        The mean of a fixed prior, by default the pooled rate; or a prior from `learn_prior`.
    m : float or array-like of shape (n_groups,), optional
        Concentration of a fixed prior: the number of trials that it is worth.
    p_d : float or array-like of shape (n_groups,), optional
        Maximum error of `prior`, for an estimator that accepts it.
    interval : str, optional
        'posterior' for the equal-tailed credible interval, or one of the confidence intervals [3]_
        'wilson', 'jeffreys', 'clopper-pearson', 'mid-p', 'agresti_coull' and 'wald'. The default is
        'posterior' for a learnt or fixed prior, and otherwise 'wilson'. 'sequential' is a
        confidence sequence [4]_, which holds however often the growing counts are inspected; it
        also applies to the difference and the lift.
    level : float, default=0.95
        Probability or confidence level of the intervals.
    above : float, optional
        A threshold between 0 and 1. Adds the column `p_above`.
    versus : label or int, optional
        Label of the reference row; an integer that is not a label is a position. If several parents
        have the label, each row is compared within its parent. Adds the columns `p_better`,
        `difference` and `lift`, and the limits of the last two.
    weighted : bool, default=False
        Whether to allow fractional counts, such as the effective counts of `count_outcomes`.
    size_trend : bool, optional
        Whether the learnt prior may depend on a group's number of trials. By default it may in a
        table of 50 or more groups, unless the counts suggest that the trials depended on the
        outcomes. True asserts that they did not, and allows a trend from 12 groups; False allows
        none.
    within : array-like or DataFrame, optional
        The label of each group's parent, or a frame of nested labels, outermost first. Each group
        is shrunk towards its parent, and each parent towards the next level.
    covariates : array-like, DataFrame or mapping of columns, optional
        Numeric or categorical predictors of the learnt prior's mean.
    best : {'highest', 'lowest'}, optional
        Which rate is best. Adds the columns `p_best` and `expected_loss`, and sets the direction of
        `p_better`.
    bound : {'lower', 'upper'}, optional
        Compute only this limit of each interval, as a one-sided bound at `level`. The other limit
        is the end of the possible range.
    expected : array-like of shape (n_groups,), optional
        Expected number of successes in each group, such as its sum of `estimate_risks`. The ratios
        of observed to expected are then shrunk instead of the rates, and `best` compares them.
    funnel_limits : {'prior', 'binomial'}, optional
        Add the verdicts and limits of `plot_funnel`, which documents the two types.

    Returns
    -------
    DataFrame
        One row per group, with the labels of the counts, and these columns:

        - `estimate`, `lower`, `upper`: the estimate and its interval.
        - `small_sample`: the result of `is_small_sample`.
        - `p_above`: the probability that the rate exceeds `above`.
        - `p_better`: the probability that the rate exceeds that of the reference row, or with
          ``best='lowest'`` that it is below it.
        - `rate`: successes divided by trials.
        - `difference`, `difference_lower`, `difference_upper`: the estimate minus that of the
          reference row, and its interval.
        - `p_best`: the probability that the group is the best within its parent, or in the table.
        - `expected_loss`: the expected gap between the group's rate and that best rate.
        - `lift`, `lift_lower`, `lift_upper`: the estimate divided by that of the reference row,
          minus 1, and its interval. A lift of 0.2 is a rate that is 20% higher.
        - `expected`, `ratio`, `ratio_lower`, `ratio_upper`, `raw_ratio`: the expected count, the
          shrunk ratio to it with its interval, and the successes divided by it.
        - `outlier`, `funnel_lower`, `funnel_upper`: whether the raw rate, or the raw ratio, is
          outside the funnel's 99.8% limits, and those limits.

        Its `attrs` has `method`, `interval`, `level` and, if all rows share one, `prior_mean`.

    Raises
    ------
    InputError
        If the counts are invalid, or an option does not apply to the method.

    See Also
    --------
    estimate_classes : Estimate the probabilities of an outcome with several classes.
    learn_prior : Learn the prior, to apply it to other rows.
    estimate_overall_effect : Combine the comparisons of several parents.
    compare_methods : Score the methods on held-out trials.

    References
    ----------
    .. [1] Efron, B. and Morris, C. (1975). Data analysis using Stein's estimator and its
       generalizations. Journal of the American Statistical Association, 70(350), 311-319.
    .. [2] Cestnik, B. (1990). Estimating probabilities: a crucial task in machine learning.
       Proceedings of the 9th European Conference on Artificial Intelligence, 147-149.
    .. [3] Brown, L. D., Cai, T. T. and DasGupta, A. (2001). Interval estimation for a binomial
       proportion. Statistical Science, 16(2), 101-133.
    .. [4] Robbins, H. (1970). Statistical methods related to the law of the iterated logarithm.
       Annals of Mathematical Statistics, 41(5), 1397-1409.

    Examples
    --------
    >>> estimate([2, 0, 1], [3, 2, 1], m=2)["estimate"].round(4).tolist()
    [0.6, 0.25, 0.6667]

    Compare the second group with the first, under a uniform prior:

    >>> table = estimate([10, 20], [100, 100], prior=0.5, m=2, versus=0)
    >>> table["p_better"].round(2).tolist()
    [nan, 0.98]
    """
    model, index = build_rate_model(
        successes,
        trials,
        method,
        prior=prior,
        m=m,
        p_d=p_d,
        interval=interval,
        level=level,
        above=above,
        versus=versus,
        weighted=weighted,
        size_trend=size_trend,
        within=within,
        covariates=covariates,
        best=best,
        bound=bound,
        expected=expected,
    )
    columns = model.compute_columns()
    if funnel_limits is not None:
        columns |= FunnelModel(model, funnel_limits, isinstance(prior, Prior)).compute_columns()
    table = _build_result_table(columns, index, model.options)
    if (prior_mean := _find_common_prior_mean(model)) is not None:
        table.attrs["prior_mean"] = prior_mean
    return table


def build_rate_model(
    successes: ArrayLike,
    trials: ArrayLike,
    method: str | None = None,
    *,
    prior: ArrayLike | Prior | None = None,
    m: ArrayLike | None = None,
    p_d: ArrayLike | None = None,
    interval: str | None = None,
    versus: Hashable | None = None,
    weighted: bool = False,
    within: Any = None,
    covariates: Any = None,
    expected: ArrayLike | None = None,
    **other_options: Any,
) -> tuple[RateModel, pd.Index | None]:
    """Validate and align the arguments of `estimate`, and return the model and the row labels.

    `other_options` are the fields of `EstimateOptions` that need no alignment.
    """
    learnt_prior, prior_mean = (prior, None) if isinstance(prior, Prior) else (None, prior)
    # Within this block, an error about an invalid value names its row by label.
    with align_counts(
        successes, trials, False, prior=prior_mean, m=m, p_d=p_d, expected=expected
    ) as counts:
        if not weighted:
            _reject_fractions(successes=counts[0], trials=counts[1])
        success_counts, trial_counts, index = _validate_group_counts(*counts)
        prior_mean, m, p_d, expected = counts[2].values[2:]
        predictors = build_predictors(within, covariates, index, success_counts.size)
        reference_rows = resolve_reference_rows(versus, index, predictors)
        options = EstimateOptions(
            method, prior_mean, m, p_d, interval, versus=reference_rows, **other_options
        )
        validate_predictor_usage(predictors, options, [learnt_prior] if learnt_prior else [])
        if expected is not None:
            validate_ratio_options(options, learnt_prior is not None)
            rates = _convert_expected_counts(expected, success_counts, trial_counts)
            return RatioModel(success_counts, trial_counts, rates, options, predictors), index
        model = RateModel(success_counts, trial_counts, options, learnt_prior, predictors)
        if isinstance(model.source, Formula):
            _ = model.estimates  # the estimator validates its parameters when it is first called
    return model, index


def _convert_expected_counts(
    expected: ArrayLike, successes: Floats, trials: Floats
) -> ExpectedRates:
    """Validate the argument `expected`, and convert it to rates."""
    counts = as_floats(expected, "expected")
    if counts.shape not in ((), successes.shape):
        raise InputError(
            f"expected has shape {counts.shape}, but there are {successes.size} rows; "
            "pass one count per row"
        )
    counts = np.broadcast_to(counts, successes.shape)
    validate_expected_counts(counts, successes, trials)
    return ExpectedRates.from_counts(counts, trials)


def _reject_fractions(**arguments: Floats) -> None:
    """Raise InputError for the first fractional count in `arguments`."""
    for name, values in arguments.items():
        check_values(
            values == np.rint(values),
            name,
            values,
            "a count is a whole number. Pass weighted=True for effective counts, such as those of "
            "count_outcomes with weight_type='sampling'; sums of survey weights are not counts",
        )


def _validate_group_counts(
    successes: Floats, trials: Floats, aligned: AlignedArguments
) -> tuple[Floats, Floats, pd.Index | None]:
    """Return the counts as non-empty vectors, and their labels if there is one for each row."""
    successes, trials = np.atleast_1d(successes), np.atleast_1d(trials)
    if successes.ndim != 1 or not successes.size:
        raise InputError(
            "successes and trials must be one-dimensional, with one or more groups; "
            f"got shape {successes.shape}"
        )
    has_labels = aligned.index is not None and len(aligned.index) == successes.size
    return successes, trials, aligned.index if has_labels else None


def _find_common_prior_mean(model: RateModel) -> float | None:
    """Return the prior mean if the results use a prior, and its mean is the same for all rows."""
    if isinstance(model.source, Prior):
        if model.source.fitted_effects or isinstance(model, RatioModel):
            return None
        rows = np.array([model.trials.argmin(), model.trials.argmax()])
    elif model.options.interval == POSTERIOR or "m" in model.source.parameters:
        rows = np.arange(model.trials.size)
    else:
        return None
    means = model.prior.select_rows(rows).rate
    return float(means[0]) if means.min() == means.max() else None


def estimate_classes(
    counts: ArrayLike,
    method: str | None = None,
    *,
    priors: Sequence[Prior] | Mapping[Any, Prior] | None = None,
    interval: str | None = None,
    weighted: bool = False,
    within: Any = None,
    covariates: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Estimate the probability of each class in each group, with an interval.

    Each class is estimated against the rest, and the posteriors are rescaled so that a group's
    estimates sum to 1. For the relative frequency, Laplace's rule and the m-estimate [1]_, this
    gives their usual multinomial forms.

    Parameters
    ----------
    counts : array-like of shape (n_groups, n_classes)
        Number of observations of each class in each group. There may be 2 to 200 classes.
    method : str, optional
        The estimator, as in `estimate`.
    priors : sequence or mapping of Prior, optional
        One prior from `learn_prior` for each class, in column order or by class name.
    interval : str, optional
        The type of interval, as in `estimate`.
    weighted : bool, default=False
        Whether to allow fractional counts.
    within : array-like or DataFrame, optional
        The groups' parents, as in `estimate`.
    covariates : array-like, DataFrame or mapping of columns, optional
        Predictors of the learnt priors' means, as in `estimate`.
    **options
        `m`, `p_d`, `level`, `above`, `versus`, `size_trend`, `best` and `bound`, as in `estimate`.

    Returns
    -------
    DataFrame
        The columns of `estimate`, with one row per group and class. The index has the levels of the
        index of `counts`, and then those of its columns.

    See Also
    --------
    count_outcomes : Compute `counts` from a row per observation.

    References
    ----------
    .. [1] Cestnik, B. (1990). Estimating probabilities: a crucial task in machine learning.
       Proceedings of the 9th European Conference on Artificial Intelligence, 147-149.

    Examples
    --------
    >>> estimate_classes([[3, 1, 0]], "laplace")["estimate"].mul(7).round().tolist()
    [4.0, 2.0, 1.0]
    """
    aligned = split_labels(counts)
    with aligned.label_errors():
        count_matrix = as_counts(aligned.values[0], "counts")
        if not weighted:
            _reject_fractions(counts=count_matrix)
    for name in options.keys() & {"m", "p_d"}:
        options[name] = align_to_labels(as_column(options[name]), aligned.index, name, "counts")
    group_count = len(np.atleast_1d(count_matrix))
    predictors = build_predictors(within, covariates, aligned.index, group_count)
    options["versus"] = resolve_reference_rows(options.get("versus"), aligned.index, predictors)
    estimate_options = EstimateOptions(method, requested_interval=interval, **options)
    if isinstance(priors, Mapping):
        priors = _order_priors(priors, aligned.columns)
    validate_predictor_usage(predictors, estimate_options, priors or [])
    models = build_class_models(count_matrix, estimate_options, priors, predictors)
    index = _build_class_index(aligned, *count_matrix.shape)
    return _build_result_table(compute_class_columns(models), index, estimate_options)


def _order_priors(priors: Mapping[Any, Prior], classes: pd.Index | None) -> list[Prior]:
    """Order `priors` like `classes`. Names are compared as strings, as saved priors store them."""
    by_name = pd.Series(list(priors.values()), [str(name) for name in priors])
    names = None if classes is None else classes.map(str)
    return list(align_to_labels(by_name, names, "priors", "the classes"))


def _build_class_index(
    aligned: AlignedArguments, group_count: int, class_count: int
) -> pd.MultiIndex:
    """Build the product of the group labels and the class labels, keeping the levels of both."""
    levels = []
    for labels, name, size, positions in zip(
        (aligned.index, aligned.columns),
        ("group", "class"),
        (group_count, class_count),
        np.divmod(np.arange(group_count * class_count), class_count),
        strict=True,
    ):
        axis = pd.RangeIndex(size) if labels is None else labels
        axis = axis.rename(name) if axis.names == [None] else axis
        levels += [axis.get_level_values(level)[positions] for level in range(axis.nlevels)]
    return pd.MultiIndex.from_arrays(levels)


def _build_result_table(
    columns: Columns, index: pd.Index | None, options: EstimateOptions
) -> pd.DataFrame:
    table = pd.DataFrame(columns, index=index, copy=False)
    table.attrs.update(method=options.method, interval=options.interval, level=float(options.level))
    return table
