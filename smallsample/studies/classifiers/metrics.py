"""The metrics of one split: the built-in ones, and the user's."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from smallsample.errors import InputError, error_context
from smallsample.user_code.loading import resolve_function
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.user_functions import (
    convert_user_exceptions,
    get_function_name,
    validate_numbers,
)

type CustomMetrics = dict[str, Callable[..., Any]]

_SIGNATURE_HINT = "; a metric takes (probabilities, truth), where truth holds column indices"


def compute_scores(probabilities: Floats, y_true: Ints) -> dict[str, float]:
    """Compute the built-in scores of `probabilities`, which has shape (n_rows, n_classes).

    If k classes tie for the highest probability, and one is the true class, the row's accuracy is
    1 / k. "ruled_out" is the proportion of rows whose true class has a probability of 0.
    """
    is_true = np.equal.outer(y_true, np.arange(probabilities.shape[1]))
    likelihoods = np.minimum(probabilities[is_true], 1)
    is_predicted = probabilities >= probabilities.max(axis=1, keepdims=True) * (1 - 1e-12)
    with np.errstate(divide="ignore"):
        log_loss = 0 - np.log(likelihoods).mean()  # unary minus would give -0.0
    return {
        "log_loss": float(log_loss),
        "brier": float(np.square(probabilities - is_true).sum(axis=1).mean()),
        "accuracy": float((is_predicted[is_true] / is_predicted.sum(axis=1)).mean()),
        "ruled_out": float((likelihoods == 0).mean()),
        "auc": compute_auc(probabilities, y_true),
    }


def compute_auc(probabilities: Floats, y_true: Ints) -> float:
    """Compute the area under the ROC curve, in which a tie counts as one half.

    With more than two classes, this is the mean over the ordered pairs of the classes in `y_true`
    (scikit-learn's ``multi_class="ovo"``). It is NaN if `y_true` has only one class.
    """
    class_sizes = np.bincount(y_true)
    classes = np.flatnonzero(class_sizes)
    if len(classes) < 2:
        return np.nan
    areas = []
    for positive in classes[1:] if probabilities.shape[1] == 2 else classes:
        scores = probabilities[:, positive]
        positives = np.sort(scores[y_true == positive])
        ranks = np.searchsorted(positives, scores) + np.searchsorted(positives, scores, "right")
        negatives = classes[classes != positive]
        mean_ranks = np.bincount(y_true, ranks)[negatives] / class_sizes[negatives]
        areas.append(1 - mean_ranks / (2 * len(positives)))
    return float(np.mean(areas))


def load_metrics(references: Iterable[Any], study_directory: Path) -> CustomMetrics:
    """Load the user's metrics by name, and check that each takes two positional arguments."""
    metrics = {}
    for reference in references:
        name = get_function_name(reference)
        with error_context(f"metric {name!r}"):
            metrics[name] = resolve_function(reference, study_directory, {})
            try:
                signature = inspect.signature(metrics[name])
                signature.bind(
                    None, None, **dict.fromkeys(signature.parameters.keys() & {"classes"})
                )
            except (TypeError, ValueError) as error:
                raise InputError(f"{error}{_SIGNATURE_HINT}") from None
    return metrics


def compute_custom_scores(
    metrics: CustomMetrics, probabilities: Floats, y_true: Ints, classes: list[str]
) -> dict[str, float]:
    """Call each of `metrics`, which returns one number, or one per row to be averaged."""
    scores = {}
    for name, function in metrics.items():
        takes_classes = "classes" in inspect.signature(function).parameters
        keywords = {"classes": classes.copy()} if takes_classes else {}
        with error_context(f"metric {name!r}"):
            with convert_user_exceptions(_SIGNATURE_HINT, first_line_only=True):
                result = function(probabilities.copy(), y_true.copy(), **keywords)
            values = validate_numbers(result, len(y_true), "test rows", allow_scalar=True)
        scores[name] = float(values.mean() if np.ndim(result) else values[0])
    return scores
