"""Conversion and validation of the arguments of public functions.

In every function, `name` is the argument's name in error messages.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from smallsample.errors import InputError
from smallsample.utils.arrays import Floats

MAX_COUNT = 10**15  # integers up to this are exact as floats


class InvalidValueError(InputError):
    """An invalid element at `index` in the argument `name`, an array of the given `shape`."""

    name: str
    reason: str
    index: tuple[int, ...]
    shape: tuple[int, ...]

    def format_message(self, index: Sequence[object]) -> str:
        """Format the message with `index`, which holds a position or a label for each axis."""
        subscript = f"[{', '.join(map(repr, index))}]" if index else ""
        return f"{self.name}{subscript} {self.reason}"


def check_values(valid: ArrayLike, name: str, values: ArrayLike, rule: str) -> None:
    """Raise `InvalidValueError` for the first of `values` where the mask `valid` is false.

    The message reads "NAME[INDEX] is VALUE, but RULE".
    """
    mask = np.asarray(valid)
    if mask.all():
        return
    index = np.unravel_index(np.argmin(mask), mask.shape)
    error = InvalidValueError()
    error.name, error.index, error.shape = name, tuple(map(int, index)), mask.shape
    error.reason = f"is {np.broadcast_to(values, mask.shape)[index]:.15g}, but {rule}"
    error.args = (error.format_message(error.index),)
    raise error


def check_level(level: float, name: str) -> None:
    """Check that a confidence or significance `level` is in the open interval (0, 1)."""
    check_values(0 < level < 1, name, level, "must be above 0 and below 1")


def as_floats(values: ArrayLike, name: str) -> Floats:
    """Convert `values` to a float array."""
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}") from None


def as_finite(values: ArrayLike, name: str) -> Floats:
    """Convert `values` to a float array without NaN or infinity."""
    array = as_floats(values, name)
    check_values(np.isfinite(array), name, array, "must be a finite number")
    return array


def as_probabilities(values: ArrayLike, name: str) -> Floats:
    """Convert `values` to a float array in [0, 1]."""
    array = as_floats(values, name)
    check_values((array >= 0) & (array <= 1), name, array, "must be between 0 and 1")
    return array


def as_counts(values: ArrayLike, name: str, integer: bool = False) -> Floats:
    """Convert `values` to a float array in [0, MAX_COUNT]. With `integer`, reject fractions."""
    array = as_floats(values, name)
    if array.size and not (array.min() >= 0 and array.max() <= MAX_COUNT):
        in_range = (array >= 0) & (array <= MAX_COUNT)
        check_values(in_range, name, array, f"a count is between 0 and {MAX_COUNT:.0e}")
    if integer and np.asarray(values).dtype.kind not in "iub":
        check_values(array == np.rint(array), name, array, "a count is a whole number")
    return array


def as_outcomes(
    successes: ArrayLike, trials: ArrayLike, integer: bool = False
) -> tuple[Floats, Floats]:
    """Convert both counts with `as_counts`, broadcast them, and check `successes <= trials`."""
    s, n = as_counts(successes, "successes", integer), as_counts(trials, "trials", integer)
    if s.shape != n.shape:
        try:
            s, n = np.broadcast_arrays(s, n)
        except ValueError:
            raise build_shape_error(s.shape, n.shape) from None
    check_values(s <= n, "successes", s, "cannot be more than the trials")
    return s, n


def build_shape_error(
    successes_shape: tuple[int, ...], trials_shape: tuple[int, ...]
) -> InputError:
    """Build the error for successes and trials whose shapes do not match."""
    return InputError(
        f"successes have shape {successes_shape}, but trials {trials_shape}; "
        "pass arrays of the same shape"
    )
