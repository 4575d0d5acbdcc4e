"""Bayes' theorem for a finite set of models, in log space."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from smallsample.errors import InputError
from smallsample.utils.arrays import Floats
from smallsample.utils.labels import (
    AlignedArguments,
    align_arguments,
    align_to_labels,
    as_column,
    as_labelled,
    is_pandas,
    split_labels,
)
from smallsample.utils.validation import as_finite, as_floats, check_values


def posterior(
    prior: ArrayLike,
    likelihoods: ArrayLike | None = None,
    *,
    log_likelihoods: ArrayLike | None = None,
) -> Floats:
    """Compute the posterior probability of each model.

    Labelled models are aligned by label, and the result keeps the labels.

    Parameters
    ----------
    prior : array_like of shape (n_models,)
        Non-negative prior weights. They need not sum to 1, and a zero stays zero.
    likelihoods : array_like of shape (n_models,) or (n_observations, n_models), optional
        Likelihoods of independent observations. A mapping is keyed by model.
    log_likelihoods : array_like, optional
        Natural logarithms of the likelihoods, in place of `likelihoods`.

    Returns
    -------
    ndarray or Series of shape (n_models,)
        Posterior probabilities.

    Raises
    ------
    InputError
        If every model with a positive prior has likelihood 0.

    References
    ----------
    Kochanski, G. (2004). MAP estimation of continuous parameters, leading to estimating
    probabilities of unseen things. Lecture notes.

    Examples
    --------
    >>> posterior([0.5, 0.5], [[0.9, 0.1], [0.5, 0.5]]).round(3).tolist()
    [0.9, 0.1]
    """
    if (likelihoods is None) == (log_likelihoods is None):
        received = "neither" if likelihoods is None else "both"
        raise InputError(f"give either likelihoods or log_likelihoods; got {received}")
    models = align_arguments(prior=prior)
    with models.label_errors():
        weights = as_finite(models.values[0], "prior")
        check_values(weights >= 0, "prior", weights, "cannot be negative")
    table = _align_likelihoods(log_likelihoods if likelihoods is None else likelihoods, models)
    with table.label_errors():
        logs = _as_log_likelihoods(table.values[0], is_log=likelihoods is None)
    if weights.ndim != 1 or logs.ndim not in (1, 2) or logs.shape[-1] != weights.size:
        raise InputError(
            f"the prior has shape {weights.shape}, but the likelihoods {logs.shape}; "
            "give one prior weight and one column of likelihoods per model"
        )
    if not weights.any():
        raise InputError("the prior gives every model probability 0; give one a positive weight")
    with np.errstate(divide="ignore"):
        log_joint = np.log(weights) + np.atleast_2d(logs).sum(axis=0)
    if log_joint.max() == -np.inf:
        raise InputError("every model that the prior allows rules out these data (likelihood 0)")
    if models.index is None:
        models = AlignedArguments((), table.index if logs.ndim == 1 else table.columns)
    probabilities: Floats = models.attach_labels(special.softmax(log_joint), "posterior")
    return probabilities


def _align_likelihoods(likelihoods: ArrayLike | None, models: AlignedArguments) -> AlignedArguments:
    """Put the models on the last axis of `likelihoods`, in the order of the prior."""
    is_keyed_by_model = isinstance(likelihoods, Mapping)
    table = as_labelled(likelihoods).T if is_keyed_by_model else as_column(likelihoods)
    if is_pandas(table):
        table = align_to_labels(table, models.index, "the likelihoods", "prior", table.ndim - 1)
    return split_labels(table)


def _as_log_likelihoods(values: ArrayLike, is_log: bool) -> Floats:
    """Validate `values`, and take their logarithm unless `is_log`."""
    if is_log:
        logs = as_floats(values, "log_likelihoods")
        check_values(logs < np.inf, "log_likelihoods", logs, "must be a number or -inf")
        return logs
    likelihoods = as_finite(values, "likelihoods")
    check_values(likelihoods >= 0, "likelihoods", likelihoods, "cannot be negative")
    with np.errstate(divide="ignore"):
        return np.log(likelihoods)
