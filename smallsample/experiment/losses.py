"""Loss functions of (estimate, p). A loss may be +inf, but never NaN.

A built-in loss is named for its key in a study file.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from smallsample.errors import error_context
from smallsample.utils.arrays import Floats
from smallsample.utils.user_functions import (
    check_result_values,
    convert_user_exceptions,
    validate_numbers,
)

type Loss = Callable[[Floats, Floats], Floats]
type Losses = Mapping[str, Loss]

BUILT_IN_LOSSES: dict[str, Loss] = {}


def register_loss(loss: Loss) -> Loss:
    """Make `loss` available to studies under its function name."""
    BUILT_IN_LOSSES[loss.__name__] = loss
    return loss


@register_loss
def absolute(estimate: Floats, p: Floats) -> Floats:
    """Return the absolute error, whose mean is the MAE."""
    return np.abs(estimate - p)


@register_loss
def squared(estimate: Floats, p: Floats) -> Floats:
    """Return the squared error, whose mean is the square of the RMSE."""
    return np.square(estimate - p)


@register_loss
def kl(estimate: Floats, p: Floats) -> Floats:
    """Return the Kullback-Leibler divergence in nats, which is the excess log loss."""
    with np.errstate(all="ignore"):
        success_term = np.where(p > 0, p * (np.log(p) - np.log(estimate)), 0)
        failure_term = np.where(p < 1, (1 - p) * (np.log1p(-p) - np.log1p(-estimate)), 0)
    divergence: Floats = np.maximum(success_term + failure_term, 0)
    return divergence


@register_loss
def bias(estimate: Floats, p: Floats) -> Floats:
    """Return the signed error."""
    return estimate - p


@register_loss
def relative(estimate: Floats, p: Floats) -> Floats:
    """Return the absolute error divided by `p`."""
    with np.errstate(all="ignore"):
        return np.where(estimate == p, 0, np.abs(estimate - p) / p)


# Every study computes these.
DEFAULT_LOSSES: dict[str, Loss] = {"absolute": absolute, "squared": squared}


def wrap_user_loss(name: str, function: Callable[..., Any]) -> Loss:
    """Wrap `function` so that it receives flat copies of its arguments, and validate its result."""

    def compute_loss(estimate: Floats, p: Floats) -> Floats:
        estimate, p = np.broadcast_arrays(estimate, p)

        def describe_element(index: int) -> str:
            return f"estimate={estimate.flat[index]:.6g}, p={p.flat[index]:.6g}"

        with error_context(f"loss {name!r}"):
            with convert_user_exceptions("; it receives the arrays (estimate, p)"):
                result = function(estimate.flatten(), p.flatten())
            # Copy, since `function` may reuse its output array.
            values = validate_numbers(result, estimate.size, "estimates").copy()
            check_result_values(
                values, values > -np.inf, describe_element, "a loss must be finite or +inf"
            )
        return values.reshape(estimate.shape)

    return compute_loss


def get_score_column(name: str, loss: Loss) -> str:
    """Return the column by which `loss` is ranked, in which lower is better."""
    return "abs_bias" if loss is bias else name


def list_loss_columns(name: str, loss: Loss) -> list[str]:
    """List the columns that `loss` adds to errors.parquet."""
    metrics = [name, "abs_bias", "variance"] if loss is bias else [name]
    return [column for metric in metrics for column in (metric, f"{metric}_se", f"exact_{metric}")]
