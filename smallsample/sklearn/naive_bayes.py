"""Naive Bayes with the m-estimate."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from smallsample.errors import InputError
from smallsample.sklearn.class_counts import (
    accepts_m,
    compute_class_prior,
    compute_stacked_log_evidence,
    estimate_m,
    smooth_counts,
)
from smallsample.sklearn.columns import validate_columns
from smallsample.sklearn.dense_features import DenseFeatures
from smallsample.sklearn.discretization import EncodedTarget
from smallsample.sklearn.leave_one_out import estimate_m_factor, select_samples
from smallsample.sklearn.sparse_features import SparseFeatures
from smallsample.sklearn.validation import (
    encode_target,
    validate_sample_weight,
    validate_smoothing,
)
from smallsample.utils.arrays import Floats, normalize_log_weights, split_rows
from smallsample.utils.labels import to_pandas

_PREDICTION_BATCH_SIZE = 2**16  # samples times classes
_MAX_DENSIFIED_SIZE = 2**24  # array elements
_COPY_BLOCK_SIZE = 2**15  # array elements; a block fits in the CPU cache


class MEstimateNB(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Naive Bayes classifier that estimates P(class | value) with the m-estimate.

    Following [1]_, P(class | values) is proportional to P(class) times the product over the
    features of P(class | value) / P(class). The prior of each m-estimate is P(class).

    Features may be strings, numbers, dates or durations, and each must keep the type that it had
    in `fit`. Missing values form a category of their own, and a category that was not seen in
    training does not change the probabilities. A sparse matrix gives the same model as its dense
    array, and is not densified.

    Parameters
    ----------
    m : float, default=None
        Weight of the prior, in samples. If None, each feature's m is estimated from its counts,
        and all are then scaled by one factor, chosen by leave-one-out likelihood.
    method : str, default=None
        Name of a built-in estimator, such as "laplace", to use instead of the m-estimate.
    bins : int or None, default=8
        Maximum number of quantile bins for numbers, dates and durations. An integer feature whose
        values repeat stays categorical if it has at most `bins` values, or if categories predict
        the class much better than bins. If None, every feature is categorical.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    class_count_ : ndarray of shape (n_classes,)
        The total sample weight of each class.
    class_prior_ : ndarray of shape (n_classes,)
        The probability of each class.
    m_ : ndarray of shape (n_features,) or None
        The m of each feature, or None if `method` has no m.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features seen during `fit`. Defined only if they are all strings.

    See Also
    --------
    sklearn.naive_bayes.CategoricalNB : Naive Bayes that smooths P(value | class) instead.

    References
    ----------
    .. [1] B. Cestnik, "Estimating probabilities: a crucial task in machine learning",
       Proceedings of the 9th European Conference on Artificial Intelligence, pp. 147-149, 1990.

    Examples
    --------
    >>> from smallsample.sklearn import MEstimateNB
    >>> model = MEstimateNB(m=2).fit([["red"], ["red"], ["blue"], ["blue"]], [1, 1, 0, 0])
    >>> model.predict_proba([["red"], ["green"]]).round(2).tolist()
    [[0.25, 0.75], [0.5, 0.5]]
    """

    def __init__(
        self, m: float | None = None, method: str | None = None, bins: int | None = 8
    ) -> None:
        self.m = m
        self.method = method
        self.bins = bins

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Count the classes for each feature value, and smooth the counts.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The training samples.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequency weights: a weight of 2 is equivalent to repeating the sample.

        Returns
        -------
        self : MEstimateNB
            The fitted classifier.
        """
        validate_smoothing(self.m, self.method)
        if self.bins is not None and not (isinstance(self.bins, Integral) and self.bins >= 2):
            raise InputError(f"bins must be an integer >= 2, or None; got {self.bins!r}")
        is_sparse = sparse.issparse(X)
        if is_sparse:
            X = self._validate_sparse(X, reset=True)
        else:
            X = validate_columns(self, _convert_to_column_major(X), reset=True)
        self.classes_, y = encode_target(y, _count_samples(X))
        sample_weight = validate_sample_weight(sample_weight, len(y))
        if sample_weight is not None and not sample_weight.all():
            has_weight = sample_weight > 0
            X = X[has_weight] if is_sparse else [column[has_weight] for column in X]
            y, sample_weight = y[has_weight], sample_weight[has_weight]

        self.class_count_ = np.bincount(y, sample_weight, len(self.classes_)).astype(float)
        self.class_prior_ = compute_class_prior(self.class_count_)
        target = EncodedTarget(y, sample_weight, self.class_prior_)
        feature_type = SparseFeatures if is_sparse else DenseFeatures
        self._features: SparseFeatures | DenseFeatures
        self._features, counts = feature_type.fit_count(X, target, self.bins)
        self.m_ = self._select_m(X, counts, target)
        self._fit_log_ratios(counts)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Predict the class probabilities.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The samples to classify.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`. None is exactly 0 or 1 unless a
            feature's estimate is, as with ``m=0``.
        """
        check_is_fitted(self)
        if isinstance(self._features, SparseFeatures):
            X = self._validate_sparse(X, reset=False)
        elif sparse.issparse(X):  # a model that was fitted on dense columns encodes dense columns
            X = self._validate_sparse(X, reset=False)
            batches = split_rows(X.shape[0], _MAX_DENSIFIED_SIZE, X.shape[1])
            return np.concatenate([self.predict_proba(X[rows].toarray("F")) for rows in batches])
        else:
            X = validate_columns(self, X, reset=False)
        class_count = len(self.classes_)
        probabilities = np.empty((_count_samples(X), class_count))
        batch_size = max(_PREDICTION_BATCH_SIZE, 2**12 * class_count)
        for rows in split_rows(len(probabilities), batch_size, class_count):
            probabilities[rows] = self._compute_posterior(X, rows)
        if class_count > 1 and self._is_excluded is None:
            limits = np.finfo(float)  # a product over many features can round to 0 or 1
            probabilities.clip(limits.tiny, 1 - limits.epsneg, out=probabilities)
        return probabilities

    def predict_log_proba(self, X: Any) -> Floats:
        """Predict the logarithms of the class probabilities.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The samples to classify.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            The natural logarithm of `predict_proba`.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class of each sample.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The samples to classify.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The predicted class labels.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def __sklearn_tags__(self) -> Any:
        """Declare that `X` may be sparse, and may contain strings and missing values."""
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags

    def _validate_sparse(self, X: Any, *, reset: bool) -> sparse.csr_array:
        """Convert `X` to a new CSR array of floats, without duplicate or zero entries."""
        options = {"accept_sparse": "csr", "dtype": float, "ensure_all_finite": False}
        X = sparse.csr_array(validate_data(self, to_pandas(X), reset=reset, **options), copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        return X

    def _select_m(self, X: Any, counts: Floats, target: EncodedTarget) -> Floats | None:
        """Return each feature's fixed or estimated m, or None if `method` has no m."""
        if not accepts_m(self.method):
            return None
        if self.m is not None:
            return np.full(self.n_features_in_, float(self.m))
        offsets = self._features.offsets
        marginal_m = estimate_m(compute_stacked_log_evidence(counts, offsets, target.prior))
        rows = select_samples(len(target.y))
        weights = np.ones(len(rows)) if target.sample_weight is None else target.sample_weight[rows]
        codes, code_m = self._features.encode(X, rows), marginal_m.repeat(np.diff(offsets))
        factor = estimate_m_factor(
            codes, target.y[rows], weights, counts, code_m, self.class_count_
        )
        return factor * marginal_m

    def _fit_log_ratios(self, counts: Floats) -> None:
        """Tabulate log(P(class | value) / P(class)), which is 0 for a value without counts.

        Estimates of 0 are marked in a second table, so that sums of the first stay finite.
        """
        observed = np.flatnonzero(counts.any(axis=1))
        sizes = np.diff(self._features.offsets)
        m = None if self.m_ is None else self.m_.repeat(sizes)[observed, None]
        rates = smooth_counts(counts[observed], self.class_prior_, m, self.method)
        ratios = np.ones(counts.shape)
        ratios[observed] = rates / self.class_prior_
        self._is_excluded = None if rates.all() else (ratios == 0).astype(float)
        self._log_ratios = np.log(ratios, out=ratios, where=ratios > 0)

    def _compute_posterior(self, X: Any, rows: slice) -> Floats:
        """Compute P(class | values) for the samples at `rows`.

        A sample for which every class has an estimate of 0 gets the prior.
        """
        sums = self._features.sum_rows(self._log_ratios, X, rows)
        if self._is_excluded is not None:
            is_excluded = self._features.sum_rows(self._is_excluded, X, rows) > 0
            sums[is_excluded] = -np.inf
            sums[is_excluded.all(axis=1)] = 0
        # The classes become the first axis, since NumPy is slow to reduce a short last axis.
        scores = np.add(sums.T, np.log(self.class_prior_)[:, None], order="C")
        return normalize_log_weights(scores, axis=0)[1].T


def _count_samples(X: Any) -> int:
    """Count the samples of a list of columns or of a sparse array."""
    return len(X[0]) if isinstance(X, list) else int(X.shape[0])


def _convert_to_column_major(X: Any) -> Any:
    """Copy a large 2D numeric NumPy array to Fortran order; return any other input unchanged.

    Copying in cache-sized blocks is several times faster than `np.asfortranarray`. Integers that
    fit in int16 are narrowed to it, which takes a quarter of the memory.
    """
    if (
        type(X) is not np.ndarray
        or X.ndim != 2
        or X.dtype.kind not in "iuf"
        or X.flags.f_contiguous
        or X.size <= _COPY_BLOCK_SIZE
    ):
        return X
    limits = np.iinfo(np.int16)
    fits_int16 = X.dtype.kind != "f" and X.min() >= limits.min and X.max() <= limits.max
    X_out = np.empty_like(X, np.int16 if fits_int16 else X.dtype, order="F")
    rows_per_block = max(64, _COPY_BLOCK_SIZE // X.shape[1])
    for start in range(0, len(X), rows_per_block):
        X_out[start : start + rows_per_block] = X[start : start + rows_per_block]
    return X_out
