"""Call a user's vectorized function, and validate its result.

Estimators, losses, intervals, pooling methods, smoothers and classifiers all use these steps.
Every message starts with a verb ("returned NaN at ..."), so the caller names the function with
`errors.error_context`. A `describe_element` callback maps a row index to the arguments that gave
that row, such as "successes=1, trials=3"; it is called only to build an error message.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smallsample.errors import InputError, format_error
from smallsample.utils.arrays import Bools, Floats

# Allows for single precision, and for a solver that iterates until its whole array has converged.
RESULT_TOLERANCE = 1e-6
_SUM_TOLERANCE = 1e-5  # allows for single precision
_MAX_EXCEPTION_LENGTH = 300  # characters

type DescribeElement = Callable[[int], str]


@contextmanager
def convert_user_exceptions(
    hint: str | Callable[[], str] = "", *, first_line_only: bool = False
) -> Iterator[None]:
    """Convert any exception or `sys.exit` in the block to `InputError`, and mute NumPy warnings.

    `hint` is appended to the message as it is. A callable `hint` is evaluated only on failure.
    `first_line_only` shortens the multi-line messages of libraries such as scikit-learn.
    """
    try:
        with np.errstate(all="ignore"):
            yield
    except (Exception, SystemExit) as error:
        message = format_error(error)
        if first_line_only:
            message = message.strip().partition("\n")[0][:_MAX_EXCEPTION_LENGTH]
        raise InputError(f"raised {message}{hint() if callable(hint) else hint}") from None


def call_user_function(
    function: Callable[..., Any], *arrays: ArrayLike, hint: str | Callable[[], str] = ""
) -> Any:
    """Call `function` on float copies of `arrays`, under `convert_user_exceptions(hint)`."""
    with convert_user_exceptions(hint):
        return function(*(np.array(array, dtype=float) for array in arrays))


def validate_numbers(
    result: Any,
    shape: int | tuple[int, ...],
    units: str,
    *,
    allow_scalar: bool = False,
    allow_bool: bool = True,
) -> Floats:
    """Convert `result` to a float array of `shape`, with NaN for masked elements.

    `units` is the plural noun for the rows, such as "groups". With `allow_scalar`, one number is
    broadcast to `shape`. A pandas result must have a sorted index, since rows match by position.
    The returned array may share memory with `result`.
    """
    shape = shape if isinstance(shape, tuple) else (shape,)
    try:
        values = np.asanyarray(result)
    except ValueError:  # ragged rows
        values = np.asarray(None)
    is_scalar = allow_scalar and values.ndim == 0
    is_numeric = values.dtype.kind in ("fiub" if allow_bool else "fiu")
    if not is_numeric or not (is_scalar or values.shape == shape):
        received = f"{values.dtype} of shape {values.shape}" if values.ndim else repr(result)[:60]
        expected = "one number for each" if len(shape) == 1 else f"numbers of shape {shape}"
        raise InputError(f"returned {received} for {shape[0]:,} {units}; return {expected}")
    if hasattr(result, "iloc") and not result.index.is_monotonic_increasing:
        raise InputError(f"returned rows whose index is out of order; keep the {units}' order")
    numbers: Floats = np.ma.filled(values.astype(float, copy=False), np.nan)
    return np.full(shape, numbers) if is_scalar else numbers


def check_result_values(
    values: Floats, is_valid: Bools, describe_element: DescribeElement, rule: str
) -> None:
    """Raise `InputError`, ending in `rule`, for the first element where `is_valid` is false.

    `is_valid` has the shape of `values`, or has one element per row, in which case the message
    shows the whole row, such as an interval's (lower, upper).
    """
    if is_valid.all():
        return
    index = np.unravel_index(is_valid.argmin(), is_valid.shape)
    invalid = values[index].tolist()
    text = str(tuple(invalid) if isinstance(invalid, list) else invalid).replace("nan", "NaN")
    raise InputError(f"returned {text} at {describe_element(int(index[0]))}; {rule}")


def check_unit_interval(
    values: Floats, describe_element: DescribeElement, subject: str = "it"
) -> None:
    """Raise `InputError` unless all `values` are in [0, 1]. `subject` names one in the message."""
    if values.size and not (values.min() >= 0 and values.max() <= 1):
        is_valid = (values >= 0) & (values <= 1)
        check_result_values(values, is_valid, describe_element, f"{subject} must be in [0, 1]")


def validate_probabilities(
    units: str, size: int | tuple[int, ...], result: Any, describe_element: DescribeElement
) -> Floats:
    """Apply `validate_numbers` and `check_unit_interval` to `result`, and return a copy."""
    probabilities = validate_numbers(result, size, units)
    check_unit_interval(probabilities, describe_element)
    return probabilities.copy()


def check_sums_to_one(probabilities: Floats, tolerance: float = _SUM_TOLERANCE) -> None:
    """Raise `InputError` unless `probabilities` sums to 1 along its last axis."""
    sums = np.atleast_1d(probabilities.sum(axis=-1))
    if not (is_valid := np.abs(sums - 1) <= tolerance).all():
        raise InputError(f"returned probabilities that sum to {sums[is_valid.argmin()]:.7g}, not 1")


def check_deterministic(first: ArrayLike, second: ArrayLike) -> None:
    """Raise `InputError` if two results on the same counts differ: no run could be reproduced."""
    if np.shape(first) != np.shape(second) or not np.allclose(first, second, RESULT_TOLERANCE, 0):
        raise InputError(
            "gave other numbers on a second call with the same counts; seed any random numbers "
            "inside the function"
        )


def format_counts(successes: Floats, trials: Floats, index: int) -> str:
    """Describe the outcome at `index`. Use `partial` to make a `describe_element` from this."""
    return f"successes={successes[index]:.0f}, trials={trials[index]:.0f}"


def get_function_name(reference: Any) -> str:
    """Return a built-in's name, or the name of the function that `reference` stands for."""
    if isinstance(reference, str):
        return reference.rpartition(":")[2]
    return str(getattr(reference, "__name__", ""))
