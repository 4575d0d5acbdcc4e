"""Validation of the estimators' hyperparameters, `y`, `sample_weight` and metadata."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.multiclass import check_classification_targets

from smallsample.errors import InputError
from smallsample.estimators import ESTIMATORS
from smallsample.sklearn.class_counts import accepts_m
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.labels import to_pandas

_SUBSAMPLE_SIZE = 1000  # samples searched for the frequent labels of a string target


def validate_smoothing(m: object, method: object) -> None:
    """Raise InputError if `m` or `method` is invalid, or if `method` does not accept `m`."""
    if m is not None and (isinstance(m, bool) or not isinstance(m, Real) or not float(m) >= 0):
        raise InputError(f"m must be a number >= 0, or None to estimate it; got {m!r}")
    if method is None:
        return
    if not isinstance(method, str) or method not in ESTIMATORS:
        raise InputError(f"method must be one of {', '.join(ESTIMATORS)}; got {method!r}")
    if m is not None and not accepts_m(method):
        raise InputError(f"method={method!r} does not accept m; got m={m!r}. Omit m or method")


def encode_target(y: Any, sample_count: int) -> tuple[np.ndarray, Ints]:
    """Validate `y`, and return the sorted class labels and each sample's class index."""
    if y is None:
        raise InputError("fitting requires y to be passed, but the target y is None")
    y = to_pandas(y)
    is_plain = isinstance(getattr(y, "dtype", None), np.dtype) and y.dtype.kind in "biuU"
    y = np.asarray(y) if is_plain and y.ndim == 1 else column_or_1d(y, warn=True)
    if len(y) != sample_count:
        raise InputError(
            f"X and y have inconsistent numbers of samples: {sample_count:,} and {len(y):,}"
        )
    codes, labels = _factorize_strings(y) if y.dtype.kind == "U" else pd.factorize(y)
    if (codes < 0).any():
        raise InputError(f"y contains NaN at row {codes.argmin()}; every row needs a class")
    if labels.dtype == object and pd.api.types.infer_dtype(labels) == "boolean":
        labels = labels.astype(bool)
    if labels.dtype.kind not in "iubU":
        # Repeating the labels avoids scikit-learn's warning that most classes are unique.
        check_classification_targets(np.repeat(labels, 3))
    classes, sorted_indices = np.unique(labels, return_inverse=True)
    return classes, sorted_indices[codes]


def _factorize_strings(y: np.ndarray) -> tuple[Ints, np.ndarray]:
    """Return the codes and unique labels of a NumPy string array.

    This is faster than `pandas.factorize`, which first creates a Python object per element.
    """
    frequent_labels = np.unique(y[:: 1 + len(y) // _SUBSAMPLE_SIZE])
    codes = np.searchsorted(frequent_labels, y).clip(max=len(frequent_labels) - 1)
    unmatched_indices = np.flatnonzero(frequent_labels[codes] != y)
    rare_labels, rare_codes = np.unique(y[unmatched_indices], return_inverse=True)
    codes[unmatched_indices] = len(frequent_labels) + rare_codes
    return codes, np.concatenate([frequent_labels, rare_labels])


def validate_sample_weight(sample_weight: Any, sample_count: int) -> Floats | None:
    """Convert `sample_weight` to frequency weights of shape (sample_count,). None is unchanged."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(sample_count, sample_weight)
    weights: Floats = check_array(
        to_pandas(sample_weight), ensure_2d=False, dtype=float, input_name="sample_weight"
    )
    if weights.shape != (sample_count,):
        raise InputError(f"sample_weight must have shape ({sample_count},); got {weights.shape}")
    if weights.min() < 0:
        raise InputError(
            f"sample_weight must not be negative; got {weights.min():g} at row {weights.argmin()}"
        )
    if not weights.any():
        raise InputError("every sample_weight is zero; at least one must be positive")
    return weights


def build_splitter_router(estimator: Any, method_name: str) -> Any:
    """Build a router that passes metadata from the method `method_name` to `estimator.cv`."""
    mapping = MethodMapping().add(caller=method_name, callee="split")
    router = MetadataRouter(owner=estimator).add_self_request(estimator)
    return router.add(splitter=estimator.cv, method_mapping=mapping)


def route_split_params(estimator: Any, method_name: str, params: dict[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments for `estimator.cv.split`, such as `groups`.

    Without metadata routing, only `groups` is accepted, as in `GridSearchCV`.
    """
    params = {name: value for name, value in params.items() if value is not None}
    if "groups" in params and (estimator.cv is None or isinstance(estimator.cv, Integral)):
        raise InputError(
            f"groups requires a splitter such as cv=GroupKFold(); got cv={estimator.cv}"
        )
    if params and get_config()["enable_metadata_routing"]:
        return dict(process_routing(estimator, method_name, **params).splitter.split)
    if unexpected := sorted(params.keys() - {"groups"}):
        raise TypeError(f"{method_name}() got an unexpected keyword argument {unexpected[0]!r}")
    return params
