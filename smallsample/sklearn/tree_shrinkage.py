"""Hierarchical shrinkage of a tree's class proportions (Agarwal et al. 2022, ICML, PMLR 162).

A node's proportions are the root's plus one increment for each split on its path. Two rules damp
the increments, and both give a weighted mean of the ancestors' proportions:

- The plain rule, from the paper, multiplies the increment of a split of n samples by n / (n + m).
- The compound rule multiplies it by g / (g + m), where g is the split's gain in log-likelihood,
  and applies that factor to every later increment too, so the subtree of a weak split is damped.

An axis of length n_rules has the plain rule first and the compound rule second.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from smallsample.sklearn.class_counts import compute_class_prior
from smallsample.utils.arrays import Floats, Ints


@dataclass(frozen=True)
class TreeNodes:
    """Each node's parent index, total sample weight and class proportions.

    Node 0 is the root, and is its own parent. `proportions` has shape (n_nodes, n_classes).
    """

    parents: Ints
    weights: Floats
    proportions: Floats

    @classmethod
    def from_estimator(cls, estimator: Any) -> TreeNodes:
        """Extract the nodes of a fitted scikit-learn decision tree."""
        tree = estimator.tree_
        weights = np.ascontiguousarray(tree.weighted_n_node_samples)
        proportions = tree.value[:, 0].copy()
        if not proportions[0].all():  # a class absent from training keeps a positive probability
            proportions[0] = compute_class_prior(proportions[0] * weights[0])
        return cls(find_parents(tree), weights, proportions)

    @property
    def depths(self) -> Floats:
        """The number of splits on the path to each node."""
        increments = np.ones(len(self.parents))
        increments[0] = 0
        return _accumulate_along_paths(np.add, increments, self.parents)

    @cached_property
    def split_support(self) -> Floats:
        """The n and g of the split above each node, with shape (n_nodes, n_rules)."""
        entropy = self.weights * special.entr(self.proportions).sum(axis=1)
        gains = entropy - np.bincount(self.parents[1:], entropy[1:], len(entropy))
        return np.column_stack([self.weights, gains.clip(np.finfo(float).tiny)])[self.parents]


def find_parents(tree: Any) -> Ints:
    """Return the parent index of each node of an estimator's `tree_`. The root's parent is 0."""
    left, right = tree.children_left, tree.children_right
    split_nodes = np.flatnonzero(left >= 0)
    parents = np.zeros(len(left), dtype=np.intp)
    parents[left[split_nodes]] = parents[right[split_nodes]] = split_nodes
    return parents


def shrink_proportions(nodes: TreeNodes, m: float, compound: bool = False) -> Floats:
    """Return the shrunk proportions, of shape (n_nodes, n_classes), under one rule."""
    support = nodes.split_support[:, 1] if compound else nodes.weights[nodes.parents]
    damping = support / (support + m)
    if compound:
        damping[0] = 1
        damping = _accumulate_along_paths(np.multiply, damping, nodes.parents)
    proportions = nodes.proportions
    increments = (proportions - proportions.take(nodes.parents, axis=0)) * damping[:, None]
    shrunk: Floats = proportions[0] + _accumulate_along_paths(np.add, increments, nodes.parents)
    return shrunk.clip(0, 1)


def _accumulate_along_paths(operation: np.ufunc, values: Floats, parents: Ints) -> Floats:
    """Reduce each node's value with its ancestors' values, in place.

    The root's value must be the identity of `operation`. Pointer jumping doubles the covered path
    length in each pass, so a depth of 1,000 takes ten passes.
    """
    while parents.any():
        operation(values, values.take(parents, axis=0), out=values)
        parents = parents.take(parents)
    return values


def compute_shrunk_likelihoods(nodes: TreeNodes, leaves: Ints, y: Ints, m_grid: Floats) -> Floats:
    """Compute the shrunk probability of each sample's class `y` in its leaf, for every rule and m.

    `m_grid` has shape (n_rules, n_m), and the result (n_samples, n_rules, n_m). The values are
    those of `shrink_proportions`, but only the paths from `leaves` to the root are visited, one
    level at a time for all distinct (leaf, class) pairs.
    """
    class_count = nodes.proportions.shape[1]
    pair_keys, pair_indices = np.unique(leaves * class_count + y, return_inverse=True)
    # With the deepest leaves first, the pairs that have not reached the root are a prefix.
    depth_order = np.argsort(-nodes.depths[pair_keys // class_count])
    current_nodes, classes = np.divmod(pair_keys[depth_order], class_count)
    plain, compound = np.zeros((2, len(pair_keys), m_grid.shape[1]))
    while active_count := np.count_nonzero(current_nodes):
        children, active_classes = current_nodes[:active_count], classes[:active_count]
        parents = nodes.parents[children]
        increments = (
            nodes.proportions[children, active_classes] - nodes.proportions[parents, active_classes]
        )[:, None]
        weights, gains = nodes.split_support[children].T[:, :, None]
        plain[:active_count] += increments * weights / (weights + m_grid[0])
        compound[:active_count] += increments
        compound[:active_count] *= gains / (gains + m_grid[1])
        current_nodes[:active_count] = parents
    root_proportions = nodes.proportions[0, classes, None, None]
    likelihoods = np.stack([plain, compound], axis=1) + root_proportions
    return np.asarray(likelihoods[np.argsort(depth_order)[pair_indices]])
