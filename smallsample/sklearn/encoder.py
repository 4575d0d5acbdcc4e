"""Target encoding with the m-estimate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from smallsample.errors import InputError
from smallsample.sklearn.adjusted_rates import ColumnCounts, compute_adjusted_rates
from smallsample.sklearn.categories import (
    encode_nested_columns,
    fit_nested_categories,
    resolve_parents,
)
from smallsample.sklearn.class_counts import (
    accepts_m,
    compute_class_prior,
    compute_nested_log_evidence,
    compute_stacked_log_evidence,
    count_classes,
    estimate_m,
    smooth_counts,
    stack_tables,
)
from smallsample.sklearn.columns import validate_columns
from smallsample.sklearn.validation import (
    build_splitter_router,
    encode_target,
    route_split_params,
    validate_sample_weight,
    validate_smoothing,
)
from smallsample.utils.arrays import Floats, Ints

_MIN_RATE = 1e-9  # keeps the log-odds finite where a method estimates 0 or 1
_HYPERPRIOR = {"median_m": 1.0, "shape": 0.5}  # m / (m + 1) is Beta(1/2, 1/2)


class _ColumnPrior(NamedTuple):
    """A column's class counts of shape (n_codes, n_classes), its prior, and its m or NaN.

    `prior` has shape (n_classes,), or that of `counts` for a nested column.
    """

    counts: Floats
    prior: Floats
    m: float


@dataclass(frozen=True)
class _TrainingData:
    """The category codes, keyed by column index, and each sample's class index and weight."""

    codes: dict[int, Ints]
    y: Ints
    sample_weight: Floats | None


class MEstimateEncoder(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Target encoder that replaces each category with the m-estimate of its class rates.

    The m-estimate [1]_ of a category with ``s`` samples of a class among ``n`` is
    ``(s + m * prior) / (n + m)``. By default, ``m`` is estimated for each column.

    Every column is treated as categorical, and missing values form one category. An unseen
    category is encoded as the prior. For a binary target each column gives one output, the rate
    of the last class; for a multiclass target it gives one output per class. Each column must
    keep the type that it had in `fit`.

    ``fit(X, y).transform(X)`` does not equal ``fit_transform(X, y)``, which uses cross fitting.

    Parameters
    ----------
    m : float, default=None
        Weight of the prior, in samples. If None, it is estimated for each column.
    method : str, default=None
        Name of a built-in estimator, such as "laplace", to use instead of the m-estimate.
    cv : int, cross-validation splitter or iterable of (train, test), default=5
        Cross-fitting splits for `fit_transform`. An int is a number of shuffled, stratified
        folds. Each sample must be in exactly one test fold, unless the splits move forward in
        time, as those of `TimeSeriesSplit` do. The earliest samples, which are in no test fold,
        are then all encoded as their own overall rate.
    random_state : int or RandomState instance, default=None
        Seeds the shuffling when `cv` is an int.
    output : {"rate", "log_odds", "adjusted"}, default="rate"
        The encoded quantity: the rate, its log-odds, or its log-odds adjusted for the other
        columns. "adjusted" suits a model that takes all the columns; it requires ``m > 0``
        and ``method=None``.
    parent : mapping, str or int, default=None
        ``{column: parent column}``, by name or index, or one column that is the parent of all
        the others. A nested category is shrunk towards the other samples of its parent instead
        of towards all samples.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    prior_ : ndarray of shape (n_classes,)
        The weighted proportion of each class.
    m_ : ndarray of shape (n_features,)
        The m of each column, or NaN if `method` has no m.
    categories_ : list of ndarray
        The categories of each column; for a nested column, (parent, category) tuples.
    encodings_ : list of ndarray of shape (n_categories, n_outputs)
        The encoding of each category in `categories_`.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features seen during `fit`. Defined only if they are all strings.

    See Also
    --------
    sklearn.preprocessing.TargetEncoder : Target encoder that also accepts a continuous target.

    References
    ----------
    .. [1] B. Cestnik, "Estimating probabilities: a crucial task in machine learning",
       Proceedings of the 9th European Conference on Artificial Intelligence, pp. 147-149, 1990.

    Examples
    --------
    >>> from smallsample.sklearn import MEstimateEncoder
    >>> encoder = MEstimateEncoder(m=2).fit([["a"], ["a"], ["b"], ["b"]], [1, 1, 0, 0])
    >>> encoder.transform([["a"], ["b"], ["new"]]).ravel().tolist()
    [0.75, 0.25, 0.5]
    """

    def __init__(
        self,
        m: float | None = None,
        method: str | None = None,
        cv: Any = 5,
        random_state: Any = None,
        *,
        output: str = "rate",
        parent: Mapping[Any, Any] | str | int | None = None,
    ) -> None:
        self.m = m
        self.method = method
        self.cv = cv
        self.random_state = random_state
        self.output = output
        self.parent = parent

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the encodings on all samples.

        To encode the training samples themselves, use `fit_transform`.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            The categorical features.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequency weights: a weight of 2 is equivalent to repeating the sample.

        Returns
        -------
        self : MEstimateEncoder
            The fitted encoder.
        """
        self._fit_encodings(X, y, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Floats:
        """Fit the encoder, and encode `X` with cross fitting.

        Each sample is encoded from the other folds, so its own class does not leak into it.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            The categorical features.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequency weights. A weighted sample is not divided between folds.
        **params : dict
            Metadata for the `split` method of `cv`, such as `groups` for `GroupKFold`.

        Returns
        -------
        X_out : ndarray of shape (n_samples, n_features) or (n_samples, n_features * n_classes)
            The encoded features, for a binary or a multiclass target respectively.
        """
        split_params = route_split_params(self, "fit_transform", params)
        data = self._fit_encodings(X, y, sample_weight)
        X_out = self._allocate_output(len(data.y))
        is_encoded = np.zeros(len(data.y), dtype=bool)
        for train_counts, test_indices in self._iter_splits(X, data.y, split_params):
            fold_weight = train_counts.astype(float)
            if data.sample_weight is not None:
                fold_weight *= data.sample_weight
            priors = self._fit_priors(data, fold_weight)
            tables = self._compute_encodings(priors, data, fold_weight)
            # Writing whole rows is faster than writing each column of the rows separately.
            encoded = [
                table.take(data.codes[index][test_indices], axis=0)
                for index, table in enumerate(tables)
            ]
            X_out[test_indices] = np.array(encoded).swapaxes(0, 1)
            is_encoded[test_indices] = True
        if not is_encoded.all():
            weights = ~is_encoded * (1.0 if data.sample_weight is None else data.sample_weight)
            prior = compute_class_prior(np.bincount(data.y, weights).astype(float))
            X_out[~is_encoded] = self._convert_rates(prior[None])
        return X_out.reshape(len(X_out), -1)

    def transform(self, X: Any) -> Floats:
        """Encode `X` with the encodings fitted on all training samples.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            The categorical features.

        Returns
        -------
        X_out : ndarray of shape (n_samples, n_features) or (n_samples, n_features * n_classes)
            The encoded features, for a binary or a multiclass target respectively.
        """
        check_is_fitted(self)
        columns = validate_columns(self, X, reset=False)
        X_out = self._allocate_output(len(columns[0]))
        for index, codes in encode_nested_columns(self._nested_categories, columns).items():
            X_out[:, index] = self._lookup_tables[index][codes]
        return X_out.reshape(len(X_out), -1)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Get the output feature names.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The input feature names. If None, `feature_names_in_` is used, or else "x0", "x1", ...

        Returns
        -------
        feature_names_out : ndarray of str objects
            The input names for a binary target, and "{feature}_{class}" for a multiclass one.
        """
        names: np.ndarray = super().get_feature_names_out(input_features)
        if len(self.classes_) == 2:
            return names
        return np.array([f"{name}_{label}" for name in names for label in self.classes_], object)

    def get_metadata_routing(self) -> Any:
        """Get the metadata routing, by which `fit_transform` passes `groups` to `cv`.

        Returns
        -------
        routing : MetadataRouter
            The requests of the encoder and of its splitter.
        """
        return build_splitter_router(self, "fit_transform")

    def __sklearn_tags__(self) -> Any:
        """Declare that `X` is categorical and may have missing values, and that `y` is required."""
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags

    def _validate_hyperparameters(self) -> None:
        validate_smoothing(self.m, self.method)
        if self.output not in ("rate", "log_odds", "adjusted"):
            raise InputError(
                f"output must be 'rate', 'log_odds' or 'adjusted'; got {self.output!r}"
            )
        if self.output == "adjusted" and (self.method or self.m == 0):
            raise InputError(
                "output='adjusted' requires method=None and m > 0; "
                f"got method={self.method!r}, m={self.m!r}"
            )

    def _fit_encodings(self, X: Any, y: Any, sample_weight: Any) -> _TrainingData:
        """Set the fitted attributes, and return the encoded training data."""
        self._validate_hyperparameters()
        columns = validate_columns(self, X, reset=True)
        classes, y = encode_target(y, len(columns[0]))
        if len(classes) < 2:
            raise InputError(f"y must have at least 2 classes; got 1 class, {classes[0]}")
        sample_weight = validate_sample_weight(sample_weight, len(y))
        parents = resolve_parents(self.parent, [column.name for column in columns])
        self._nested_categories, codes = fit_nested_categories(columns, parents)
        self.classes_ = classes
        self.prior_ = compute_class_prior(np.bincount(y, sample_weight).astype(float))

        data = _TrainingData(codes, y, sample_weight)
        priors = self._fit_priors(data, sample_weight)
        self.m_ = np.array([column.m for column in priors], dtype=float)
        # Unlike encodings_, the lookup tables have rows for the codes of unseen categories.
        self._lookup_tables = self._compute_encodings(priors, data, sample_weight)
        levels = [self._nested_categories[index] for index in range(len(columns))]
        self.categories_ = [level.get_labels() for level in levels]
        self.encodings_ = [
            table[: level.seen_count]
            for table, level in zip(self._lookup_tables, levels, strict=True)
        ]
        return data

    def _fit_priors(self, data: _TrainingData, sample_weight: Floats | None) -> list[_ColumnPrior]:
        """Fit each column's prior, with `sample_weight` in place of the weights in `data`."""
        levels = self._nested_categories
        counts = {
            index: count_classes(
                data.codes[index], level.code_count, data.y, len(self.classes_), sample_weight
            )
            for index, level in levels.items()
        }
        is_m_estimated = self.m is None and accepts_m(self.method)
        fixed_m = np.nan if self.m is None else float(self.m)

        roots = {index: counts[index] for index in levels if levels[index].parent_index is None}
        tables = list(roots.values())
        prior, root_m = compute_class_prior(tables[0].sum(axis=0)), np.full(len(roots), fixed_m)
        if is_m_estimated:
            log_evidence = compute_stacked_log_evidence(*stack_tables(tables), prior)
            root_m = estimate_m(log_evidence, **_HYPERPRIOR)
        columns = {
            index: _ColumnPrior(counts[index], prior, m)
            for index, m in zip(roots, root_m.tolist(), strict=True)
        }
        for index, level in levels.items():
            if level.parent_index is not None:
                parent, m = columns[level.parent_index], fixed_m
                priors = _compute_nested_priors(counts[index], parent, level.parent_codes)
                if is_m_estimated:
                    log_evidence = compute_nested_log_evidence(counts[index], priors)
                    m = float(estimate_m(log_evidence, **_HYPERPRIOR))
                columns[index] = _ColumnPrior(counts[index], priors, m)
        return [columns[index] for index in sorted(columns)]

    def _compute_encodings(
        self, columns: list[_ColumnPrior], data: _TrainingData, sample_weight: Floats | None
    ) -> list[Floats]:
        """Compute each column's `output`, as a table of shape (n_codes, n_outputs)."""
        counts, offsets = stack_tables([column.counts for column in columns])
        if self.output == "adjusted" and len(columns) > 1:
            coded_columns = [
                ColumnCounts(data.codes[index], column.counts, column.m)
                for index, column in enumerate(columns)
            ]
            prior = next(column.prior for column in columns if column.prior.ndim == 1)
            rates = np.concatenate(compute_adjusted_rates(coded_columns, prior, sample_weight))
        else:
            priors, m = np.empty(counts.shape), np.empty((len(counts), 1))
            for column, (start, stop) in zip(columns, pairwise(offsets), strict=True):
                priors[start:stop], m[start:stop] = column.prior, column.m
            rates = smooth_counts(counts, priors, m, self.method)
            rates = np.where(counts.any(axis=1, keepdims=True), rates, priors)
        encodings = self._convert_rates(rates)
        return [encodings[start:stop] for start, stop in pairwise(offsets)]

    def _convert_rates(self, rates: Floats) -> Floats:
        """Convert `rates` of shape (n_codes, n_classes) to `output`."""
        if len(self.classes_) == 2:
            rates = rates[:, 1:]
        if self.output == "rate":
            return rates
        return np.asarray(special.logit(rates.clip(_MIN_RATE, 1 - _MIN_RATE)))

    def _allocate_output(self, sample_count: int) -> Floats:
        """Return an uninitialised array of shape (sample_count, n_features, n_outputs)."""
        return np.empty((sample_count, self.n_features_in_, self._lookup_tables[0].shape[1]))

    def _iter_splits(
        self, X: Any, y: Ints, split_params: dict[str, Any]
    ) -> Iterator[tuple[np.ndarray, Ints]]:
        """Yield each sample's multiplicity in the training set, and the test indices."""
        if isinstance(self.cv, Integral):
            folds = _assign_stratified_folds(y, int(self.cv), self.random_state)
            for fold in range(folds.max() + 1):
                yield folds != fold, np.flatnonzero(folds == fold)
            return
        test_counts, is_trained = np.zeros(len(y), dtype=int), np.zeros(len(y), dtype=bool)
        split_count, is_forward = 0, True
        for train, test in check_cv(self.cv, y, classifier=True).split(X, y, **split_params):
            is_trained[train] = True
            test_counts[test] += 1
            split_count += 1
            is_forward &= not is_trained[test].any()
            yield np.bincount(train, minlength=len(y)), test
        is_invalid = test_counts > 1 if is_forward and split_count > 1 else test_counts != 1
        if is_invalid.any():
            index = is_invalid.argmax()
            raise InputError(
                f"cv must put each row in exactly one test fold; row {index} is in "
                f"{test_counts[index]}. Use a splitter such as KFold or TimeSeriesSplit"
            )


def _compute_nested_priors(counts: Floats, parent: _ColumnPrior, parent_codes: Ints) -> Floats:
    """Compute each category's prior: its parent's m-estimate without the category's samples."""
    sibling_counts = np.maximum(parent.counts[parent_codes] - counts, 0)
    priors = np.broadcast_to(parent.prior, parent.counts.shape)[parent_codes]
    return smooth_counts(sibling_counts, priors, parent.m if parent.m > 0 else 2.0)


def _assign_stratified_folds(y: Ints, fold_count: int, random_state: Any) -> Ints:
    """Return each sample's fold index, assigned round-robin after shuffling within each class."""
    if fold_count < 2:
        raise InputError(f"cv must be at least 2; got {fold_count}")
    permutation = check_random_state(random_state).permutation(len(y))
    y_compact = y.astype(np.min_scalar_type(y.max()))  # small integers sort in linear time
    order = permutation[np.argsort(y_compact[permutation], kind="stable")]
    folds = np.empty(len(y), dtype=np.intp)
    folds[order] = np.arange(len(y)) % fold_count
    return folds
