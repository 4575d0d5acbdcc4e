"""Summaries of errors and of sample lengths (sections 4.1, 5.1 and 6 of the paper)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from smallsample.errors import InputError
from smallsample.estimators import MIN_OUTCOME_COUNT, laplace, m_estimate, relative_frequency
from smallsample.experiment.engine import compute_expected_losses
from smallsample.experiment.losses import absolute
from smallsample.experiment.method import Method
from smallsample.experiment.outcomes import SampleSize, enumerate_outcomes, parse_size
from smallsample.utils.arrays import Floats
from smallsample.utils.display import format_html_attributes
from smallsample.utils.labels import AlignedArguments, align_arguments, split_labels
from smallsample.utils.validation import as_floats, check_values

MAE_TOLERANCE = 0.01  # the paper treats two MAEs this close as equal


@overload
def amae(mae: ArrayLike) -> float: ...
@overload
def amae(mae: ArrayLike, axis: int) -> Floats: ...
def amae(mae: ArrayLike, axis: int | None = None) -> Any:
    """Compute the AMAE: a method's mean absolute error, averaged over the probabilities.

    The measure is defined in [1]_.

    Parameters
    ----------
    mae : array-like
        The mean absolute error at each probability.
    axis : int, optional
        The axis along which the probabilities vary, if `mae` holds several methods or sizes.
        By default, all elements are averaged.

    Returns
    -------
    float, ndarray or Series
        The average. With `axis`, a data frame gives a Series with the labels of its other axis.

    References
    ----------
    .. [1] B. Cestnik, "Revisiting the optimal probability estimator from small samples for data
       mining", International Journal of Applied Mathematics and Computer Science, 2019.

    Examples
    --------
    >>> amae([0.25, 0.5, 0.75])
    0.5
    """
    aligned = align_arguments(mae=mae) if axis is None else split_labels(mae)
    return _average_with_labels(as_floats(aligned.values[0], "mae"), axis, aligned, "amae")


@overload
def adiff(first: ArrayLike, second: ArrayLike) -> float: ...
@overload
def adiff(first: ArrayLike, second: ArrayLike, axis: int) -> Floats: ...
def adiff(first: ArrayLike, second: ArrayLike, axis: int | None = None) -> Any:
    """Compute the ADIFF: the mean absolute difference between two methods' MAEs.

    The measure is defined in [1]_.

    Parameters
    ----------
    first, second : array-like
        Each method's mean absolute error at each probability. Labelled arguments are aligned by
        label, and the shapes must broadcast.
    axis : int, optional
        The axis along which the probabilities vary. By default, all elements are averaged.

    Returns
    -------
    float, ndarray or Series
        The average. With `axis`, a data frame gives a Series with the labels of its other axis.

    References
    ----------
    .. [1] B. Cestnik, "Revisiting the optimal probability estimator from small samples for data
       mining", International Journal of Applied Mathematics and Computer Science, 2019,
       equation 24.

    Examples
    --------
    >>> adiff([0.25, 0.5], [0.5, 0.25])
    0.25
    """
    aligned = align_arguments(first=first, second=second)
    first_mae = as_floats(aligned.values[0], "first")
    second_mae = as_floats(aligned.values[1], "second")
    try:
        differences = np.abs(first_mae - second_mae)
    except ValueError:
        raise InputError(
            f"first has shape {first_mae.shape}, but second has shape {second_mae.shape}; pass "
            "the MAEs at the same probabilities"
        ) from None
    return _average_with_labels(differences, axis, aligned, "adiff")


def _average_with_labels(
    values: Floats, axis: int | None, aligned: AlignedArguments, name: str
) -> Any:
    """Average `values` along `axis`, keeping the labels of a data frame's other axis."""
    if not values.size:
        raise InputError(f"{name} needs at least one MAE; got shape {values.shape}")
    if axis is None:
        return float(values.mean())
    labels = (aligned.columns, aligned.index)[axis] if values.ndim == 2 else None
    return AlignedArguments((), labels).attach_labels(values.mean(axis), name)


def find_boundaries(sizes: Sequence[SampleSize], m: float = 2.0) -> tuple[Floats, Floats]:
    """Find the boundaries `extra` and `medium` of the paper's Table 3, for each size.

    Each is the first p on a 0.01 grid at which Laplace's exact MAE is within `MAE_TOLERANCE` of
    another's, or NaN: that of relative frequency for `extra`, and for `medium` that of the
    m-estimate whose prior is the true p.
    """
    grid = np.arange(1, 51) / 100
    methods = [
        Method("Laplace", laplace),
        Method("relative frequency", relative_frequency),
        Method("m-estimate", m_estimate, {"m": m}, prior=None),
    ]
    by_size = [compute_expected_losses(methods, size, absolute, grid) for size in sizes]
    mae = np.transpose(by_size, (2, 0, 1))  # shape (p, sizes, methods)
    is_close = np.abs(mae[..., 1:] - mae[..., :1]) < MAE_TOLERANCE
    extra, medium = np.where(is_close.any(axis=0), grid[is_close.argmax(axis=0)], np.nan).T
    return extra, medium


@dataclass(frozen=True)
class SampleLength:
    """The distribution of a sample's length under a stopping rule; see `shortest_sample`.

    Attributes
    ----------
    mean : float
        The expected number of trials.
    median : int
        The median number of trials.
    mode : int
        The most probable number of trials; the lower of two equal modes.
    sd : float
        The standard deviation of the number of trials.
    lengths : ndarray
        The possible numbers of trials, ascending.
    probabilities : ndarray
        The probability of each of `lengths`.

    Notes
    -----
    Above 131,072 trials, one length represents its neighbours, so `median` and `mode` are
    accurate to five digits.

    Examples
    --------
    >>> length = shortest_sample(0.5)
    >>> length.median, length.mode
    (10, 8)
    """

    mean: float
    median: int
    mode: int
    sd: float
    lengths: Floats
    probabilities: Floats

    def __repr__(self) -> str:
        """Show the summary statistics, without the arrays."""
        return (
            f"SampleLength(mean={self.mean:.6g}, median={self.median}, mode={self.mode}, "
            f"sd={self.sd:.6g})"
        )

    def _repr_html_(self) -> str:
        return format_html_attributes("The sample's length", self, "mean", "median", "mode", "sd")


def shortest_sample(
    p: float, size: str = f"{MIN_OUTCOME_COUNT}s{MIN_OUTCOME_COUNT}f"
) -> SampleLength:
    """Compute the distribution of the number of trials until a sample is large enough.

    Parameters
    ----------
    p : float
        The probability of success, between 1e-9 and 1 - 1e-9.
    size : str, default="4s4f"
        The stopping rule. The default stops at four successes and four failures, which is the
        definition of a large enough sample in [1]_.

    Returns
    -------
    SampleLength
        The distribution, with its mean, median, mode and standard deviation.

    References
    ----------
    .. [1] B. Cestnik, "Revisiting the optimal probability estimator from small samples for data
       mining", International Journal of Applied Mathematics and Computer Science, 2019,
       equations 28 to 31. The sums are not truncated at 1,500 here.

    Examples
    --------
    >>> shortest_sample(0.01)
    SampleLength(mean=400, median=367, mode=300, sd=198.997)
    """
    check_values(1e-9 <= p <= 1 - 1e-9, "p", p, "must be between 1e-9 and 1 - 1e-9")
    _, trials, weights = enumerate_outcomes(parse_size(size), p)
    lengths, inverse = np.unique(trials.astype(float), return_inverse=True)
    probabilities = np.bincount(inverse, weights).astype(float)
    mean = probabilities @ lengths
    # In the tail one length represents several, but the mode needs the probability of just one.
    stride = np.diff(lengths, append=2 * lengths[-1] - lengths[-2]) if lengths.size > 1 else 1
    density = probabilities / stride
    return SampleLength(
        mean=float(mean),
        median=int(lengths[np.searchsorted(np.cumsum(probabilities), 0.5 - 1e-12)]),
        mode=int(lengths[np.argmax(density >= density.max() * (1 - 1e-12))]),
        sd=float(np.sqrt(probabilities @ (lengths - mean) ** 2)),
        lengths=lengths,
        probabilities=probabilities,
    )
