"""Decision trees and forests with hierarchical shrinkage."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import check_array, check_random_state, get_tags
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted, validate_data

from smallsample.errors import InputError
from smallsample.sklearn.class_counts import accepts_m, smooth_counts
from smallsample.sklearn.soft_splits import SoftSplits
from smallsample.sklearn.tree_selection import get_trees, select_smoothing
from smallsample.sklearn.tree_shrinkage import TreeNodes, shrink_proportions
from smallsample.sklearn.validation import (
    build_splitter_router,
    encode_target,
    route_split_params,
    validate_sample_weight,
    validate_smoothing,
)
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.labels import to_pandas

_SUPPORTED_ESTIMATORS = (DecisionTreeClassifier, RandomForestClassifier, ExtraTreesClassifier)
_NUMERIC_INPUT = {"accept_sparse": "csr", "dtype": np.float32, "ensure_all_finite": "allow-nan"}


class SmoothedTreeClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Decision tree or forest whose nodes are shrunk towards their ancestors.

    Hierarchical shrinkage [1]_ multiplies each split's effect on the class proportions by
    ``n / (n + m)``, where ``n`` is the total weight of the samples that it splits.

    Parameters
    ----------
    estimator : classifier, default=None
        A `DecisionTreeClassifier`, `RandomForestClassifier` or `ExtraTreesClassifier`. It is
        cloned, and never modified. If None, a fully grown `DecisionTreeClassifier` is used.
        Its `categorical_features` parameter is supported, including "from_dtype".
    m : float, default=None
        Shrinkage strength. If None, it is selected on held-out samples, both for the rule above
        and for a compound rule that damps by each split's gain in log-likelihood, and the two
        rules' probabilities are mixed.
    method : str, default=None
        Name of a built-in estimator, such as "laplace", to apply to each leaf's own counts
        instead of hierarchical shrinkage.
    random_state : int or RandomState instance, default=None
        Seeds the folds, and `estimator` if that has no seed. If None, the seed of `estimator`
        is used.
    cv : int, cross-validation splitter or iterable of (train, test), default=None
        The held-out samples. If None, these are a forest's out-of-bag samples, or else shuffled,
        stratified folds.
    soft : bool, default=True
        Whether a sample near a numeric threshold may be divided between both branches, to the
        extent that held-out samples favour it. Applies only to a single tree with ``m=None`` and
        ``method=None``. Categorical splits are never soft.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone of `estimator`, with smoothed node values. Its classes are indices into
        `classes_`.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    m_ : float or None
        The shrinkage strength, or None if `method` has no m.
    compound_m_ : float or None
        The strength of the compound rule, or None if `m` or `method` was given.
    compound_share_ : float
        The mixing weight of the compound rule.
    softness_ : float
        The width of the soft thresholds, from 0 to 1. At 0, each sample reaches a single leaf.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features seen during `fit`. Defined only if they are all strings.

    References
    ----------
    .. [1] A. Agarwal, Y. S. Tan, O. Ronen, C. Singh and B. Yu, "Hierarchical shrinkage: improving
       the accuracy and interpretability of tree-based models", Proceedings of the 39th
       International Conference on Machine Learning, PMLR 162, 2022.

    Examples
    --------
    >>> from smallsample.sklearn import SmoothedTreeClassifier
    >>> model = SmoothedTreeClassifier(m=4).fit([[0], [0], [1], [1]], ["no", "no", "yes", "yes"])
    >>> model.predict_proba([[1]]).tolist()
    [[0.25, 0.75]]
    """

    def __init__(
        self,
        estimator: Any = None,
        m: float | None = None,
        method: str | None = None,
        random_state: Any = None,
        cv: Any = None,
        *,
        soft: bool = True,
    ) -> None:
        self.estimator = estimator
        self.m = m
        self.method = method
        self.random_state = random_state
        self.cv = cv
        self.soft = soft

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the estimator on all samples, select the smoothing on held-out ones, and apply it.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The training samples. Features must be numeric, except for those in the
            `categorical_features` of `estimator`.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequency weights. If None, every sample has a weight of 1.
        **params : dict
            Metadata for the `split` method of `cv`, such as `groups` for `GroupKFold`.

        Returns
        -------
        self : SmoothedTreeClassifier
            The fitted classifier.
        """
        validate_smoothing(self.m, self.method)
        split_params = route_split_params(self, "fit", params)
        estimator = self._clone_estimator()
        X = self._validate_X(X, estimator, reset=True)
        self.classes_, y = encode_target(y, np.shape(X)[0])
        sample_weight = validate_sample_weight(sample_weight, len(y))
        if isinstance(estimator.class_weight, dict):  # the estimator's classes are indices
            class_weights = compute_sample_weight(estimator.class_weight, self.classes_)
            estimator.class_weight = dict(enumerate(class_weights.tolist()))
        self.estimator_ = estimator.fit(X, y, sample_weight=sample_weight)

        self.m_: float | None = self.m
        self.compound_m_: float | None = None
        self.compound_share_ = self.softness_ = 0.0
        self._soft_splits: SoftSplits | None = None
        if self.m is None and accepts_m(self.method):
            self._fit_smoothing_parameters(self._encode_X(X), y, sample_weight, split_params)
        for tree in get_trees(estimator):
            tree.tree_.value[:, 0] = self._smooth_proportions(TreeNodes.from_estimator(tree))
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
            The probabilities, in the order of `classes_`.
        """
        check_is_fitted(self, "estimator_")
        X = self._validate_X(X, self.estimator_, reset=False)
        if self._soft_splits:
            return self._soft_splits.predict_proba(self._encode_X(X), self.softness_)
        probabilities: Floats = self.estimator_.predict_proba(X)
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

    @property
    def feature_importances_(self) -> Floats:
        """The impurity-based feature importances of `estimator_`, unaffected by smoothing."""
        check_is_fitted(self, "estimator_")
        importances: Floats = self.estimator_.feature_importances_
        return importances

    def get_metadata_routing(self) -> Any:
        """Get the metadata routing, by which `fit` passes `groups` to `cv`.

        Returns
        -------
        routing : MetadataRouter
            The requests of the classifier and of its splitter.
        """
        return build_splitter_router(self, "fit")

    def __sklearn_tags__(self) -> Any:
        """Take the support for sparse input and missing values from `estimator`."""
        tags = super().__sklearn_tags__()
        estimator_tags = get_tags(self._get_estimator()).input_tags
        tags.input_tags.sparse = estimator_tags.sparse
        tags.input_tags.allow_nan = estimator_tags.allow_nan
        return tags

    def _get_estimator(self) -> Any:
        return DecisionTreeClassifier() if self.estimator is None else self.estimator

    def _clone_estimator(self) -> Any:
        """Validate and clone `estimator`, and seed the clone if it has no seed."""
        if not isinstance(self._get_estimator(), _SUPPORTED_ESTIMATORS):
            names = ", ".join(supported.__name__ for supported in _SUPPORTED_ESTIMATORS)
            raise InputError(
                f"estimator must be one of {names}; got {type(self.estimator).__name__}"
            )
        estimator = clone(self._get_estimator())
        if estimator.random_state is None:
            estimator.random_state = self.random_state
        return estimator

    def _validate_X(self, X: Any, estimator: Any, *, reset: bool) -> Any:
        """Return `X` as input for `estimator`, and set (`reset`) or check the feature names."""
        X = to_pandas(X)
        if estimator.categorical_features is None:
            return validate_data(self, X, reset=reset, **_NUMERIC_INPUT)
        # The estimator needs the original column names, dtypes and category labels.
        if isinstance(X, list | tuple):
            X = check_array(X, dtype=object, ensure_all_finite=False)
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _encode_X(self, X: Any) -> Any:
        """Convert the result of `_validate_X` to the float32 matrix that the fitted trees split."""
        if self.estimator_.categorical_features is None:
            return X
        if self.estimator_.is_categorical_ is not None:
            # scikit-learn has no public accessor for the ordinal codes that its trees use.
            X = self.estimator_._preprocess_X(X, reset=False)
        return check_array(X, input_name="X", **_NUMERIC_INPUT)

    def _fit_smoothing_parameters(
        self, X_encoded: Any, y: Ints, sample_weight: Floats | None, split_params: dict[str, Any]
    ) -> None:
        """Set the strengths, the mixing weight and the soft thresholds from held-out samples."""
        seed = self.estimator_.random_state if self.random_state is None else self.random_state
        parameters = select_smoothing(
            self.estimator_,
            X_encoded,
            y,
            sample_weight,
            method=self.method,
            soft=self.soft,
            cv=self.cv,
            split_params=split_params,
            rng=check_random_state(seed),
        )
        self.m_, self.softness_ = float(parameters.m[0]), parameters.softness
        if not self.method:
            self.compound_m_ = float(parameters.m[1])
            self.compound_share_ = float(parameters.mixing_weights[1])
        if self.softness_:
            weights = np.ones(len(y)) if sample_weight is None else sample_weight
            self._soft_splits = SoftSplits.fit(self.estimator_, X_encoded, weights)

    def _smooth_proportions(self, nodes: TreeNodes) -> Floats:
        """Return the smoothed class proportions, of shape (n_nodes, n_classes)."""
        if self.method or self.m_ is None:
            counts = nodes.proportions * nodes.weights[:, None]
            return smooth_counts(counts, nodes.proportions[0], self.m_, self.method)
        plain = shrink_proportions(nodes, self.m_)
        if self.compound_m_ is None:
            return plain
        compound = shrink_proportions(nodes, self.compound_m_, compound=True)
        return (1 - self.compound_share_) * plain + self.compound_share_ * compound
