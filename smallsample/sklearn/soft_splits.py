"""Soft thresholds: a sample near a threshold is divided between both branches of the tree.

A threshold is determined by a few samples, so its location is uncertain. It is modelled by a
triangular distribution with a half-width of ``softness * margin``. The margin is the distance from
the threshold to the nearer of the two branches' mean feature values. The result is therefore
independent of a feature's scale, and a split of a two-valued feature is never soft. A categorical
split has no threshold, and is never soft.

`X` is always a float32 array or CSR matrix, with categories as the tree's ordinal codes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from smallsample.sklearn.tree_shrinkage import find_parents
from smallsample.utils.arrays import Bools, Floats, Ints, map_in_threads, split_rows

# A smaller fraction of a sample is not split off, so a sample reaches at most 100 leaves.
_MIN_FRACTION = 0.01
_BATCH_SIZE = 2**14  # samples

# Values of scikit-learn's `Tree.split_kind`
_BITSET_SPLIT, _HASH_SPLIT = 1, 2


@dataclass(frozen=True)
class SoftSplits:
    """A fitted scikit-learn decision tree, and the margin of each node's threshold."""

    estimator: Any
    margins: Floats

    @classmethod
    def fit(cls, estimator: Any, X: Any, sample_weight: Floats) -> SoftSplits:
        """Compute the margins from the samples on which `estimator` was fitted."""
        tree = estimator.tree_
        means = _compute_split_feature_means(tree, X, sample_weight)
        left_means, right_means = means[tree.children_left], means[tree.children_right]
        margins = np.minimum(tree.threshold - left_means, right_means - tree.threshold)
        is_soft = np.isfinite(margins) & ~_is_categorical_split(tree)
        return cls(estimator, np.where(is_soft, margins, 0))

    def compute_leaf_fractions(self, X: Any, softness: Floats | float) -> sparse.coo_array:
        """Compute the fraction of each sample in each leaf, with shape (n_samples, n_nodes).

        `softness` is a scalar, or has one value per sample.
        """
        tree = self.estimator.tree_
        left, right = tree.children_left, tree.children_right
        is_categorical = _is_categorical_split(tree)
        sample_softness = np.broadcast_to(softness, X.shape[0])
        # Each element of these three arrays describes one fraction of a sample, at one node.
        rows = np.arange(X.shape[0])
        nodes, fractions = np.zeros_like(rows), np.ones(len(rows))
        leaf_entries = []
        while len(rows):
            is_leaf = left[nodes] < 0
            leaf_entries.append((fractions[is_leaf], rows[is_leaf], nodes[is_leaf]))
            fractions, rows, nodes = fractions[~is_leaf], rows[~is_leaf], nodes[~is_leaf]

            values = _gather_values(X, rows, tree.feature[nodes])
            offsets = values - tree.threshold[nodes]
            is_missing = np.isnan(values)
            goes_left = np.where(is_missing, tree.missing_go_to_left[nodes], offsets <= 0)
            if (has_category := is_categorical[nodes] & ~is_missing).any():
                goes_left[has_category] = _route_categories(
                    tree, nodes[has_category], values[has_category]
                )

            half_widths = sample_softness[rows] * self.margins[nodes]
            divided, crossing = _compute_crossing_fractions(fractions, np.abs(offsets), half_widths)
            siblings = np.where(goes_left[divided], right[nodes[divided]], left[nodes[divided]])
            fractions[divided] -= crossing
            nodes = np.append(np.where(goes_left, left[nodes], right[nodes]), siblings)
            fractions, rows = np.append(fractions, crossing), np.append(rows, rows[divided])
        fractions, rows, nodes = map(np.concatenate, zip(*leaf_entries, strict=True))
        return sparse.coo_array((fractions, (rows, nodes)), shape=(X.shape[0], tree.node_count))

    def predict_proba(self, X: Any, softness: float) -> Floats:
        """Average the leaves' class proportions, weighted by each sample's leaf fractions."""
        proportions = self.estimator.tree_.value[:, 0]
        batch_probabilities = map_in_threads(
            lambda batch: self.compute_leaf_fractions(X[batch], softness) @ proportions,
            split_rows(X.shape[0], _BATCH_SIZE),
        )
        return np.vstack(batch_probabilities)


def _compute_crossing_fractions(
    fractions: Floats, distances: Floats, half_widths: Floats
) -> tuple[Ints, Floats]:
    """Return the indices of the `fractions` that are divided, and the amounts that cross over.

    The proportion that crosses is the triangular distribution's tail beyond `distances`.
    """
    indices = np.flatnonzero(distances < half_widths)
    crossing = fractions[indices] * (1 - distances[indices] / half_widths[indices]) ** 2 / 2
    is_large_enough = crossing >= _MIN_FRACTION
    return indices[is_large_enough], crossing[is_large_enough]


def _is_categorical_split(tree: Any) -> Bools:
    """Return a mask of the nodes that split on a categorical feature."""
    mask: Bools = (tree.split_kind == _BITSET_SPLIT) | (tree.split_kind == _HASH_SPLIT)
    return mask


def _route_categories(tree: Any, nodes: Ints, values: Floats) -> Bools:
    """Return whether each category code in `values` goes left at its categorical split in `nodes`.

    This mirrors `goes_left` in ``sklearn/tree/_utils.pxd``, because scikit-learn has no public
    way to route a sample from an inner node. The "best" splitter stores a bitset of the left
    categories; the "random" splitter stores a hash seed in the bitset's first word.
    """
    codes = values.astype(np.uint32)
    is_hashed = tree.split_kind[nodes] == _HASH_SPLIT
    words = tree._left_cat_bitset[nodes, np.where(is_hashed, 0, codes // 32)]
    bits = np.where(is_hashed, _hash_uint32(words ^ codes), words >> (codes % 32))
    return np.asarray(bits & 1, dtype=bool)


def _hash_uint32(values: np.ndarray) -> np.ndarray:
    """Apply the lowbias32 hash, scikit-learn's `mix_uint32`, to a uint32 array."""
    values = (values ^ (values >> 16)) * np.uint32(0x7FEB352D)
    values = (values ^ (values >> 15)) * np.uint32(0x846CA68B)
    return np.asarray(values ^ (values >> 16))


def _compute_split_feature_means(tree: Any, X: Any, sample_weight: Floats) -> Floats:
    """Compute each node's weighted mean of the feature that its parent splits on.

    The mean is NaN if that feature is missing in all of the node's samples.
    """
    parents = find_parents(tree)
    split_features = tree.feature[parents]
    rows, nodes = np.arange(X.shape[0]), tree.apply(X)
    sums, weight_totals = np.zeros((2, tree.node_count))
    while (is_below_root := nodes > 0).any():
        rows, nodes = rows[is_below_root], nodes[is_below_root]
        values = _gather_values(X, rows, split_features[nodes])
        is_present = ~np.isnan(values)
        weights = sample_weight[rows] * is_present
        sums += np.bincount(nodes, weights * np.where(is_present, values, 0), tree.node_count)
        weight_totals += np.bincount(nodes, weights, tree.node_count)
        nodes = parents[nodes]
    means = np.full(tree.node_count, np.nan)
    np.divide(sums, weight_totals, out=means, where=weight_totals > 0)
    return means


def _gather_values(X: Any, rows: Ints, columns: Ints) -> Floats:
    """Return ``X[rows, columns]`` as a 1D array, for dense or sparse `X`."""
    return np.asarray(X[rows, columns]).ravel() if len(rows) else np.zeros(0)
