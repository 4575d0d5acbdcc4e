"""Comparison of the estimation methods by their scores on held-out trials."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from smallsample.errors import InputError, error_context
from smallsample.experiment.method import Estimator, find_prior_parameter
from smallsample.rates.arguments import build_predictors
from smallsample.rates.formulas import compute_pooled_rate
from smallsample.rates.model import RateModel
from smallsample.rates.options import LEARNT, METHODS, EstimateOptions
from smallsample.rates.prior.predictors import NO_PREDICTORS, Factor, NumericCovariate, Predictors
from smallsample.utils.arrays import Floats, Ints, normalize_estimates
from smallsample.utils.labels import align_counts
from smallsample.utils.random import create_generator, draw_binomial
from smallsample.utils.user_functions import (
    check_unit_interval,
    convert_user_exceptions,
    format_counts,
    validate_numbers,
)
from smallsample.utils.validation import as_counts, check_values

TRAINING_FRACTION = 0.75
LEARNT_FLAT = "learnt_flat"  # the learnt prior without parents, covariates and margins

type _Method = Callable[[Floats, Floats], Floats]  # from successes and trials to estimates


def compare_methods(
    successes: ArrayLike,
    trials: ArrayLike,
    seed: int = 0,
    splits: int | None = None,
    *,
    within: Any = None,
    covariates: Any = None,
    method: Estimator | Mapping[str, Estimator] | None = None,
    size_trend: bool | None = None,
) -> pd.DataFrame:
    """Score every estimation method on held-out trials.

    Each split assigns each trial to the training set with probability 3/4. The methods estimate the
    rates from the training set, and are scored on the other trials by two proper scoring rules
    [1]_. The result does not depend on the order of the rows.

    Parameters
    ----------
    successes : array-like of shape (n_groups,)
        Number of successes in each group.
    trials : array-like of shape (n_groups,) or int
        Number of trials in each group. The total must be at least 4.
    seed : int, default=0
        Seed of the random splits.
    splits : int, optional
        Number of splits. The default is 20, or fewer for more than 100,000 groups.
    within : array-like or DataFrame, optional
        The groups' parents, as in `estimate`. The method 'learnt' uses them, and an additional
        method 'learnt_flat' does not.
    covariates : array-like, DataFrame or mapping of columns, optional
        Predictors of the prior mean, as in `estimate`. They are used like `within`.
    method : callable or mapping of str to callable, optional
        Custom estimators to score as well. Each is a function of the arrays ``(successes, trials)``
        or ``(successes, trials, prior)``, where `prior` is the pooled rate.
    size_trend : bool, optional
        Whether the learnt prior may depend on a group's number of trials, as in `estimate`.

    Returns
    -------
    DataFrame
        One row per method, sorted by log-loss, with these columns:

        - `rank`, `method`: the position, from 1, and the name.
        - `log_loss`: the mean log-loss per held-out trial. It is infinite if the method assigned
          probability 0 to a held-out outcome.
        - `brier`: the mean Brier score per held-out trial.
        - `beats_best`: the proportion of splits with a lower log-loss than the first method's.

    References
    ----------
    .. [1] Gneiting, T. and Raftery, A. E. (2007). Strictly proper scoring rules, prediction, and
       estimation. Journal of the American Statistical Association, 102(477), 359-378.

    Examples
    --------
    >>> scores = compare_methods([1, 0, 14, 2, 31], [1, 3, 210, 9, 180], splits=2)
    >>> scores.columns.tolist()
    ['rank', 'method', 'log_loss', 'brier', 'beats_best']
    """
    with align_counts(successes, trials) as (success_counts, trial_counts, aligned):
        counts = np.column_stack([success_counts.ravel(), (trial_counts - success_counts).ravel()])
    predictors = build_predictors(within, covariates, aligned.index, len(counts))
    if method is not None and not isinstance(method, Mapping):
        method = {getattr(method, "__name__", "own"): method}
    return compare_methods_multiclass(counts, seed, splits, size_trend, predictors, method)


def compare_methods_multiclass(
    counts: ArrayLike,
    seed: int = 0,
    splits: int | None = None,
    size_trend: bool | None = None,
    predictors: Predictors = NO_PREDICTORS,
    custom_estimators: Mapping[str, Estimator] | None = None,
) -> pd.DataFrame:
    """Run `compare_methods` on `counts` of shape (n_groups, n_classes)."""
    table: Ints = as_counts(counts, "counts", integer=True).astype(np.int64)
    if table.sum() < 4 or table.shape[1] < 2:
        raise InputError(
            "comparing methods needs at least 4 trials in all, and two outcomes; "
            f"got {table.sum():,} trials and {table.shape[1]} outcomes"
        )
    splits = min(20, max(2, 2_000_000 // len(table))) if splits is None else splits
    check_values(splits >= 1, "splits", splits, "must be 1 or more")
    table, predictors = _sort_rows(table, predictors)
    rng = create_generator(seed)
    methods = _build_methods(size_trend, predictors, custom_estimators or {})
    log_loss, brier = _score_splits(table, list(methods.values()), splits, rng)
    return _rank_methods(list(methods), log_loss, brier)


def _sort_rows(counts: Ints, predictors: Predictors) -> tuple[Ints, Predictors]:
    """Sort the rows by their values, so that a seed gives the same splits for any input order."""
    keys = [
        column.values
        if isinstance(column, NumericCovariate)
        else column.labels.argsort().argsort()[column.codes]
        for column in (*predictors.parents, *predictors.covariates, *predictors.margins)
    ]
    order = np.lexsort([*keys, *counts.T])

    def reorder_factor(factor: Factor) -> Factor:
        codes, original_codes = pd.factorize(factor.codes[order])
        return Factor(factor.name, codes, factor.labels[original_codes])

    covariates = tuple(
        reorder_factor(column)
        if isinstance(column, Factor)
        else NumericCovariate(column.name, column.values[order])
        for column in predictors.covariates
    )
    parents = tuple(map(reorder_factor, predictors.parents))
    margins = tuple(map(reorder_factor, predictors.margins))
    return counts[order], Predictors(parents, covariates, margins)


def _build_methods(
    size_trend: bool | None, predictors: Predictors, custom_estimators: Mapping[str, Estimator]
) -> dict[str, _Method]:
    """Build the built-in and the custom methods, by their names in the result."""

    def build_method(name: str, predictors: Predictors = NO_PREDICTORS) -> _Method:
        options = EstimateOptions(name, size_trend=size_trend)
        return lambda successes, trials: (
            RateModel(successes, trials, options, None, predictors).estimates
        )

    methods = {name: build_method(name) for name in METHODS}
    if predictors:
        methods |= {LEARNT: build_method(LEARNT, predictors), LEARNT_FLAT: build_method(LEARNT)}
    for name, estimator in custom_estimators.items():
        if not callable(estimator):
            raise InputError(f"method must be a function of the counts, not {estimator!r:.60}")
        label = f"{name} (own)" if name in methods else name
        methods[label] = partial(_evaluate_custom_estimator, name, estimator)
    return methods


def _evaluate_custom_estimator(
    name: str, estimator: Estimator, successes: Floats, trials: Floats
) -> Floats:
    """Call the user's `estimator` and validate its result.

    The pooled rate is passed as its prior, and replaces a NaN that it returns for zero trials.
    """
    pooled_rate = compute_pooled_rate(successes, trials)
    with error_context(f"method {name!r}"):
        with convert_user_exceptions("; it is called with arrays of all groups' counts"):
            parameter = find_prior_parameter(estimator, {})
            arguments = {parameter: np.full(successes.shape, pooled_rate)} if parameter else {}
            result = estimator(successes.copy(), trials.copy(), **arguments)
        estimates = validate_numbers(result, successes.size, "groups")
        estimates = np.where((trials == 0) & np.isnan(estimates), pooled_rate, estimates)
        check_unit_interval(estimates, partial(format_counts, successes, trials), "an estimate")
    return estimates


def _score_splits(
    counts: Ints, methods: list[_Method], split_count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Compute the log-losses and the Brier scores, each of shape (split_count, n_methods).

    A split without held-out trials is drawn again.
    """
    scores: list[list[tuple[float, float]]] = []
    while len(scores) < split_count:
        training = draw_binomial(rng, counts, TRAINING_FRACTION)
        if (held_out := counts - training).any():
            training_counts = training.astype(float)
            predictions = (_predict_probabilities(training_counts, method) for method in methods)
            scores.append([_score_predictions(predicted, held_out) for predicted in predictions])
    log_loss, brier = np.array(scores).transpose(2, 0, 1)
    return log_loss, brier


def _predict_probabilities(counts: Floats, method: _Method) -> Floats:
    """Estimate probabilities of shape (n_groups, n_classes) from the training `counts`."""
    trials = counts.sum(axis=1)
    if counts.shape[1] == 2:
        rate = method(counts[:, 0], trials)
        return np.column_stack([rate, 1 - rate])
    estimates = [method(successes, trials) for successes in counts.T]
    return normalize_estimates(np.column_stack(estimates))


def _score_predictions(predicted: Floats, held_out: Ints) -> tuple[float, float]:
    """Compute the log-loss and the Brier score per trial.

    The multiclass Brier score is halved, so that it equals the binary score for two classes.
    """
    squared_errors = (predicted**2).sum(axis=1, keepdims=True) - 2 * predicted + 1
    trial_count = held_out.sum()
    log_loss = -special.xlogy(held_out, predicted).sum() / trial_count
    return log_loss, (held_out * squared_errors).sum() / trial_count / 2


def _rank_methods(names: list[str], log_loss: Floats, brier: Floats) -> pd.DataFrame:
    """Average the scores over the splits, and sort the methods by them."""
    best_log_loss = log_loss[:, [log_loss.mean(axis=0).argmin()]]
    result = pd.DataFrame(
        {
            "method": names,
            "log_loss": log_loss.mean(axis=0),
            "brier": brier.mean(axis=0),
            "beats_best": (log_loss < best_log_loss * (1 - 1e-12)).mean(axis=0),
        }
    ).sort_values(["log_loss", "brier"], ignore_index=True)
    result.insert(0, "rank", range(1, len(result) + 1))
    return result
