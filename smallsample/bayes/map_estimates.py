"""Maximum a posteriori (MAP) estimates of a location and of linear regression coefficients."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smallsample.errors import InputError
from smallsample.utils.arrays import Floats
from smallsample.utils.labels import (
    AlignedArguments,
    align_arguments,
    align_to_labels,
    as_column,
    as_labelled,
    get_labels,
    is_pandas,
)
from smallsample.utils.validation import as_finite, as_floats, check_values


def map_mean(
    data: ArrayLike, sigma: ArrayLike = 1.0, prior: tuple[float, float] | None = None
) -> float:
    """Estimate a location from measurements with Gaussian errors.

    Parameters
    ----------
    data : array_like
        The measurements.
    sigma : float or array_like, default=1.0
        Standard deviation of the errors, overall or per measurement.
    prior : tuple of (float, float), optional
        Mean and standard deviation of a Gaussian prior. The default is a flat prior.

    Returns
    -------
    float
        The MAP estimate, which is the precision-weighted mean.

    References
    ----------
    Kochanski, G. (2004). MAP estimation of continuous parameters, leading to estimating
    probabilities of unseen things. Lecture notes, section 4.

    Examples
    --------
    >>> round(map_mean([1, 2, 6]), 6)
    3.0
    """
    values, sigma = _align_measurements(data, sigma=sigma)
    no_features = np.zeros((values.size, 0))
    return float(_fit_least_squares(no_features, values, sigma, prior, intercept=True)[0])


def map_median(
    data: ArrayLike,
    weights: ArrayLike = 1.0,
    scale: float = 1.0,
    prior: tuple[float, float] | None = None,
) -> float:
    """Estimate a location from measurements with Laplace (two-sided exponential) errors.

    Parameters
    ----------
    data : array_like
        The measurements.
    weights : float or array_like, default=1.0
        Non-negative weight of each measurement.
    scale : float, default=1.0
        Scale of the errors. It matters only relative to the scale of `prior`.
    prior : tuple of (float, float), optional
        Centre and scale of a Laplace prior. The default is a flat prior.

    Returns
    -------
    float
        The MAP estimate, which is the weighted median. If the posterior is maximal on an interval,
        this is its midpoint.

    References
    ----------
    Kochanski, G. (2004). MAP estimation of continuous parameters, leading to estimating
    probabilities of unseen things. Lecture notes, section 4.

    Examples
    --------
    >>> map_median([1, 2, 3, 10]), map_median([1, 2, 3, 10], weights=[1, 1, 1, 5])
    (2.5, 10.0)
    """
    values, weights = _align_measurements(data, weights=weights)
    weights = as_finite(_broadcast_argument(weights, "weights", values.size), "weights")
    check_values(weights >= 0, "weights", weights, "cannot be negative")
    weights = weights * _invert_scale(scale, "scale", 1)
    if prior is not None:
        values = np.append(values, as_finite(prior[0], "the prior's centre"))
        weights = np.append(weights, _invert_scale(prior[1], "the prior's scale", 1))
    if not weights.any():
        raise InputError("data is empty or all weights are 0; give a positive weight, or a prior")
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    middle = np.searchsorted(cumulative, cumulative[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[middle]].mean())


def map_regression(
    x: ArrayLike,
    y: ArrayLike,
    sigma: ArrayLike = 1.0,
    prior: tuple[ArrayLike, ArrayLike] | None = None,
    intercept: bool = True,
) -> Floats:
    """Estimate the coefficients of a linear model with Gaussian errors.

    Labelled rows are aligned by label.

    Parameters
    ----------
    x : array_like of shape (n_samples,) or (n_samples, n_features)
        The features. All columns must be numeric.
    y : array_like of shape (n_samples,)
        The targets.
    sigma : float or array_like of shape (n_samples,), default=1.0
        Standard deviation of the errors.
    prior : tuple of (array_like, array_like), optional
        Mean and standard deviation of a Gaussian prior, overall or per coefficient. An infinite
        standard deviation is a flat prior, which is the default. A labelled prior is aligned with
        the names of the coefficients.
    intercept : bool, default=True
        Whether to fit an intercept.

    Returns
    -------
    ndarray or Series
        The MAP coefficients, intercept first. If `x` is a frame, they are labelled "intercept" and
        by its columns.

    References
    ----------
    Kochanski, G. (2004). MAP estimation of continuous parameters, leading to estimating
    probabilities of unseen things. Lecture notes, section 4.

    Examples
    --------
    >>> map_regression([0, 1, 2], [1, 3, 5]).round(6).tolist()
    [1.0, 2.0]
    """
    features = as_labelled(x, text_labels=False)
    rows = _align_with_features(features, y=y, sigma=sigma)
    names = _build_coefficient_names(features, intercept)
    if prior is not None:
        mean, sd = (
            align_to_labels(as_column(parameter), names, "prior", "coefficients")
            for parameter in prior
        )
        aligned_prior = align_arguments(mean=mean, sd=sd)
        prior = aligned_prior.values[0], aligned_prior.values[1]
        names = aligned_prior.index if names is None else names
    with rows.label_errors():
        targets = as_finite(rows.values[0], "y")
    solution = _fit_least_squares(
        as_finite(features, "x"), targets, rows.values[1], prior, intercept
    )
    coefficients: Floats = AlignedArguments((), names).attach_labels(solution, "coefficient")
    return coefficients


def _fit_least_squares(
    features: Floats,
    targets: Floats,
    sigma: ArrayLike,
    prior: tuple[ArrayLike, ArrayLike] | None,
    intercept: bool,
) -> Floats:
    """Solve weighted least squares, with `prior` as one pseudo-observation per coefficient."""
    if targets.ndim != 1 or features.ndim not in (1, 2) or len(features) != targets.size:
        raise InputError(
            f"x has shape {features.shape} and y {targets.shape}; give a row of x for each y"
        )
    design = np.column_stack([np.ones((targets.size, int(intercept))), features])
    weights, coefficient_count = _invert_scale(sigma, "sigma", targets.size), design.shape[1]
    if prior is not None:
        means = _broadcast_argument(prior[0], "the prior's mean", coefficient_count)
        design = np.vstack([design, np.eye(coefficient_count)])
        targets = np.append(targets, as_finite(means, "prior"))
        weights = np.append(weights, _invert_scale(prior[1], "the prior's sd", coefficient_count))
    design = design * weights[:, None]
    norms = np.maximum(np.linalg.norm(design, axis=0), np.finfo(float).tiny)
    solution, _, rank, _ = np.linalg.lstsq(design / norms, targets * weights)
    if rank < coefficient_count:
        raise InputError(
            f"the data do not determine the estimate (rank {rank} of {coefficient_count}); "
            "give more data, or a prior"
        )
    coefficients: Floats = solution / norms
    return coefficients


def _broadcast_argument(values: ArrayLike, name: str, size: int) -> Floats:
    array = as_floats(values, name)
    if array.ndim > 1 or array.size not in (1, size):
        raise InputError(f"{name} must be one number or {size}, not shape {array.shape}")
    return np.broadcast_to(array, size)


def _invert_scale(scale: ArrayLike, name: str, size: int) -> Floats:
    """Validate a positive `scale`, and return its reciprocal, broadcast to `size`."""
    values = _broadcast_argument(scale, name, size)
    check_values(values > 0, name, values, "must be above 0")
    return 1 / values


def _align_measurements(data: ArrayLike, **companion: ArrayLike) -> tuple[Floats, ArrayLike]:
    """Flatten `data`, and align with it the one keyword argument that has a value per element."""
    aligned = align_arguments(data=data, **companion)
    with aligned.label_errors():
        values = as_finite(aligned.values[0], "data")
    other = aligned.values[1]
    if aligned.columns is not None and np.ndim(other) and np.size(other) != values.size:
        other = np.broadcast_to(other, values.shape)
    return values.ravel(), other if aligned.columns is None else np.ravel(other)


def _align_with_features(features: Any, **arguments: ArrayLike) -> AlignedArguments:
    """Align `arguments` with the row labels of `features`, or else with one another."""
    labels = get_labels(features)
    if labels is None:
        return align_arguments(**arguments)
    values = (
        align_to_labels(as_column(value), labels, name, "x") for name, value in arguments.items()
    )
    return AlignedArguments(tuple(values), labels)


def _build_coefficient_names(features: Any, intercept: bool) -> Any:
    """Build an Index of coefficient names, or return None if `features` has no column names."""
    if not is_pandas(features):
        return None
    if features.ndim == 1:
        features = features.to_frame("x" if features.name is None else features.name)
    names = get_labels(features, 1)
    if intercept and names is not None:
        return names.to_flat_index().insert(0, "intercept")
    return names
