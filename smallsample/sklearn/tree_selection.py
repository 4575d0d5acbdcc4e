"""Selection of a tree's or forest's smoothing parameters on out-of-bag or cross-validation samples.

`X` is always a float32 array or CSR matrix, with categories as the estimator's ordinal codes, and
`y` holds class indices. A sample's likelihood is the predicted probability of its true class.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight

from smallsample.sklearn.class_counts import compute_log_hyperprior, smooth_counts
from smallsample.sklearn.soft_splits import SoftSplits
from smallsample.sklearn.tree_shrinkage import TreeNodes, compute_shrunk_likelihoods
from smallsample.utils.arrays import Bools, Floats, Ints

_TREE_FOLD_COUNT, _FOREST_FOLD_COUNT = 10, 5
_SUFFICIENT_MINORITY_SAMPLES = 1000  # held-out samples outside the majority class

_MIN_TREE_M, _MIN_FOREST_M = 1 / 8, 1 / 64  # in samples; a forest's average is already smooth
_MAX_M_PER_SAMPLE = 8
_TYPICAL_GAIN_PER_SAMPLE = 1 / 8  # a split's gain in log-likelihood
_PRIOR_MEDIAN_M = np.array([[32.0], [2.0]])  # for a single tree, with shape (n_rules, 1)
# Folds share training samples, so their summed log-likelihood overstates one rule's advantage.
_RULE_TEMPERING = 1 / 4
_SOFTNESS_GRID = (0.0, 0.5, 1.0)


class SmoothingParameters(NamedTuple):
    """The selected softness, and each shrinkage rule's m and mixing weight."""

    softness: float
    m: Floats
    mixing_weights: Floats


class _HeldOutScores(NamedTuple):
    """The indices, weights and likelihoods of held-out samples.

    `likelihoods` has shape (n_samples, n_softness, n_rules, n_m).
    """

    indices: Ints
    weights: Floats
    likelihoods: Floats


class _Fold(NamedTuple):
    """Each sample's weight in the training set and in the test set."""

    train_weight: Floats
    test_weight: Floats


def select_smoothing(
    estimator: Any,
    X: Any,
    y: Ints,
    sample_weight: Floats | None,
    *,
    method: str | None,
    soft: bool,
    cv: Any,
    split_params: dict[str, Any],
    rng: np.random.RandomState,
) -> SmoothingParameters:
    """Select the smoothing parameters of a fitted tree or forest by held-out likelihood.

    `method`, `soft` and `cv` are the parameters of `SmoothedTreeClassifier`, and `split_params`
    are passed to `cv.split`.
    """
    search = _GridSearch.from_estimator(estimator, X, y, method, soft=soft)
    if cv is None and sample_weight is None and getattr(estimator, "bootstrap", False):
        scores = _score_out_of_bag(estimator, search, rng)
    else:
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        if cv is None:
            folds = _iter_stratified_folds(estimator, X, y, weights, rng)
        else:
            folds = _iter_cv_folds(cv, split_params, X, y, weights)
        scores = _score_folds(estimator, search, folds)
    weight_factors = _compute_weight_factors(estimator.class_weight, y, sample_weight)
    return search.select_parameters(scores, weight_factors)


def get_trees(estimator: Any) -> list[Any]:
    """Return the trees of a fitted forest, or a single tree in a list."""
    return list(getattr(estimator, "estimators_", [estimator]))


@dataclass(frozen=True)
class _GridSearch:
    """The training data and the candidate parameters.

    `m_grid` and its `log_prior` have shape (n_rules, n_m).
    """

    X: Any
    y: Ints
    method: str | None
    softness_grid: tuple[float, ...]
    m_grid: Floats
    log_prior: Floats

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Ints, method: str | None, *, soft: bool
    ) -> _GridSearch:
        """Build the candidates for a fitted tree or forest."""
        trees = get_trees(estimator)
        m_grid = _build_m_grid(trees)
        if len(trees) > 1 or method:
            return cls(X, y, method, (0.0,), m_grid, np.zeros(m_grid.shape))
        # The prior keeps m away from 0 when a few held-out samples are all classified correctly.
        median_m = _get_unit_weight(trees[0]) * _PRIOR_MEDIAN_M
        log_prior = compute_log_hyperprior(np.log(m_grid), median_m, shape=2)
        soft = soft and isinstance(estimator, DecisionTreeClassifier)  # not a forest of one tree
        return cls(X, y, method, _SOFTNESS_GRID if soft else (0.0,), m_grid, log_prior)

    def compute_likelihoods(self, tree: Any, train_weight: Floats, indices: Ints) -> Floats:
        """Compute the likelihoods of the samples at `indices` under every candidate.

        `tree` was fitted with `train_weight`. The result has shape
        (len(indices), n_softness, n_rules, n_m).
        """
        nodes, softness_count = TreeNodes.from_estimator(tree), len(self.softness_grid)
        if softness_count == 1:
            # Not tree.apply, which would encode the categorical features a second time.
            leaves = tree.tree_.apply(self.X[indices])
            return self._compute_leaf_likelihoods(nodes, leaves, self.y[indices])[:, None]
        repeated_indices = indices.repeat(softness_count)
        softness = np.tile(self.softness_grid, len(indices))
        soft_splits = SoftSplits.fit(tree, self.X, train_weight)
        fractions = soft_splits.compute_leaf_fractions(self.X[repeated_indices], softness)
        leaf_likelihoods = self._compute_leaf_likelihoods(
            nodes, fractions.col.astype(np.intp), self.y[repeated_indices][fractions.row]
        )
        averaging = sparse.coo_array((fractions.data, (fractions.row, np.arange(fractions.nnz))))
        likelihoods: Floats = averaging @ leaf_likelihoods.reshape(fractions.nnz, -1)
        return likelihoods.reshape(len(indices), softness_count, *self.m_grid.shape)

    def select_parameters(
        self, scores: Iterable[_HeldOutScores], weight_factors: Floats
    ) -> SmoothingParameters:
        """Select the most probable softness and, given it, each rule's posterior mean of log m."""
        log_joint = np.array([self.log_prior] * len(self.softness_grid))
        for indices, weights, likelihoods in scores:
            log_likelihoods = np.log(likelihoods.clip(np.finfo(float).eps))
            log_joint += np.tensordot(weights * weight_factors[indices], log_likelihoods, 1)
        # Rounding resolves a tie in favour of the first candidate, hard thresholds.
        best_index = special.logsumexp(log_joint, axis=(1, 2)).round(6).argmax()
        log_posterior = log_joint[best_index]
        log_m = (special.softmax(log_posterior, axis=1) * np.log(self.m_grid)).sum(axis=1)
        mixing_weights = special.softmax(_RULE_TEMPERING * special.logsumexp(log_posterior, axis=1))
        return SmoothingParameters(self.softness_grid[best_index], np.exp(log_m), mixing_weights)

    def _compute_leaf_likelihoods(self, nodes: TreeNodes, leaves: Ints, y: Ints) -> Floats:
        """Compute the probability of `y` in `leaves`, with shape (n_samples, n_rules, n_m).

        With a `method`, n_rules is 1.
        """
        if self.method is None:
            return compute_shrunk_likelihoods(nodes, leaves, y, self.m_grid)
        unique_leaves, inverse = np.unique(leaves, return_inverse=True)
        counts = nodes.proportions[unique_leaves] * nodes.weights[unique_leaves, None]
        likelihoods = [
            smooth_counts(counts, nodes.proportions[0], m, self.method)[inverse, y]
            for m in self.m_grid[0]
        ]
        return np.stack(likelihoods, axis=1)[:, None]


def _get_unit_weight(tree: Any) -> float:
    """Return the weight that counts as one sample: the mean sample weight, capped at 1."""
    return float(min(1, tree.tree_.weighted_n_node_samples[0] / tree.tree_.n_node_samples[0]))


def _build_m_grid(trees: list[Any]) -> Floats:
    """Build a geometric grid of m, with shape (n_rules, n_m)."""
    min_m = _get_unit_weight(trees[0]) * (_MIN_TREE_M if len(trees) == 1 else _MIN_FOREST_M)
    max_m = trees[0].tree_.weighted_n_node_samples[0] * _MAX_M_PER_SAMPLE
    plain_m = 2 ** np.arange(np.log2(min_m), np.log2(max_m))
    return np.array([plain_m, _TYPICAL_GAIN_PER_SAMPLE * plain_m])


def _compute_weight_factors(class_weight: Any, y: Ints, sample_weight: Floats | None) -> Floats:
    """Compute a factor on each held-out sample's weight.

    It is the sample's class weight, normalised to a mean of 1, and divided by the mean positive
    `sample_weight` if that is below 1.
    """
    if class_weight == "balanced_subsample":
        class_weight = "balanced"
    factors: Floats = compute_sample_weight(class_weight, y)
    unit_weight = 1.0
    if sample_weight is not None:
        unit_weight = min(1.0, float(sample_weight[sample_weight > 0].mean()))
    return factors / (float(factors.mean()) * unit_weight)


def _score_out_of_bag(
    forest: Any, search: _GridSearch, rng: np.random.RandomState
) -> Iterator[_HeldOutScores]:
    """Score a random subset of samples, each with the trees whose bootstrap samples omit it."""
    order = rng.permutation(len(search.y))
    indices = order[_is_minority_class(search.y)[order].cumsum() <= _SUFFICIENT_MINORITY_SAMPLES]
    sums, tree_counts = None, np.zeros(len(indices))
    for tree, bootstrap_indices in zip(get_trees(forest), forest.estimators_samples_, strict=True):
        train_weight = np.bincount(bootstrap_indices, minlength=len(search.y)).astype(float)
        is_out_of_bag = train_weight[indices] == 0
        likelihoods = search.compute_likelihoods(tree, train_weight, indices[is_out_of_bag])
        if sums is None:
            sums = np.zeros((len(indices), *likelihoods.shape[1:]))
        sums[is_out_of_bag] += likelihoods
        tree_counts += is_out_of_bag
    if sums is not None:
        is_scored = tree_counts > 0
        means = (sums[is_scored].T / tree_counts[is_scored]).T
        yield _HeldOutScores(indices[is_scored], np.ones(is_scored.sum()), means)


def _score_folds(
    estimator: Any, search: _GridSearch, folds: Iterable[_Fold]
) -> Iterator[_HeldOutScores]:
    """Score each fold's test samples with a clone of `estimator` fitted on its training samples."""
    # X has no column names or dtypes, so the categorical features are given as a mask.
    template = clone(estimator).set_params(categorical_features=estimator.is_categorical_)
    for train_weight, test_weight in folds:
        indices = np.flatnonzero(test_weight)
        if len(indices) and train_weight.any():
            # Selecting samples by weight keeps the class indices and category codes unchanged.
            trees = get_trees(clone(template).fit(search.X, search.y, sample_weight=train_weight))
            likelihoods = (
                search.compute_likelihoods(tree, train_weight, indices) for tree in trees
            )
            means = sum(likelihoods, np.zeros(())) / len(trees)
            yield _HeldOutScores(indices, test_weight[indices], means)


def _iter_cv_folds(
    cv: Any, split_params: dict[str, Any], X: Any, y: Ints, sample_weight: Floats
) -> Iterator[_Fold]:
    """Yield the folds of a scikit-learn `cv` argument."""
    indices = np.arange(len(y))
    for train, test in check_cv(cv, y, classifier=True).split(X, y, **split_params):
        is_train, is_test = np.isin(indices, indices[train]), np.isin(indices, indices[test])
        yield _Fold(sample_weight * is_train, sample_weight * is_test)


def _iter_stratified_folds(
    estimator: Any, X: Any, y: Ints, sample_weight: Floats, rng: np.random.RandomState
) -> Iterator[_Fold]:
    """Yield shuffled, stratified folds until enough minority samples have been held out.

    Observations are assigned to folds round-robin. An aggregated sample is as many observations
    as its weight, and any other sample is one.
    """
    fold_count = _FOREST_FOLD_COUNT if hasattr(estimator, "estimators_") else _TREE_FOLD_COUNT
    order = rng.permutation(np.flatnonzero(sample_weight))
    order = order[np.argsort(y[order], kind="stable")]
    is_aggregated = _find_aggregated_samples(X, y, sample_weight, rng)
    observation_counts = np.where(is_aggregated, sample_weight, sample_weight > 0)
    starts = np.zeros(len(y))
    starts[order] = observation_counts[order].cumsum() - observation_counts[order]
    stops = starts + observation_counts
    is_minority, minority_count = _is_minority_class(y), 0.0
    for fold in range(fold_count):
        test_counts = (stops + fold) // fold_count - (starts + fold) // fold_count
        test_weight = np.where(is_aggregated, test_counts, test_counts * sample_weight)
        yield _Fold(sample_weight - test_weight, test_weight)
        minority_count += test_counts[is_minority].sum()
        if minority_count >= _SUFFICIENT_MINORITY_SAMPLES:
            return


def _find_aggregated_samples(
    X: Any, y: Ints, sample_weight: Floats, rng: np.random.RandomState
) -> Bools:
    """Return a mask of the samples that are cells of a contingency table.

    Such samples have integer weights, and feature values that also occur with another class. They
    must be divided between folds: held out whole, one would always reach a leaf that has none of
    its class. Other samples are not divided, so that a heavily weighted one is never scored by a
    tree that was fitted on it.
    """
    if sample_weight.max() <= 1 or (sample_weight % 1).any():
        return np.zeros(len(y), dtype=bool)
    row_hashes = sparse.csr_array(X) @ rng.uniform(1, 2, X.shape[1])
    _, first_indices, groups = np.unique(
        row_hashes, return_index=True, return_inverse=True, equal_nan=False
    )
    has_mixed_classes: Bools = np.bincount(groups, y != y[first_indices][groups])[groups] > 0
    return has_mixed_classes


def _is_minority_class(y: Ints) -> Bools:
    """Return a mask of the samples that are not in the most frequent class."""
    mask: Bools = y != np.bincount(y).argmax()
    return mask
