"""Hierarchical shrinkage of a fitted tree, against imodels."""

from copy import deepcopy
from typing import Any

import numpy as np
lazy from imodels import HSTreeClassifier
lazy from sklearn.tree import DecisionTreeClassifier

from smallsample.sklearn.tree_shrinkage import TreeNodes, shrink_proportions

_M = 10


def fit_tree(row_count: int) -> Any:
    """Fit a fully grown tree to `row_count` samples with noisy classes."""
    rng = np.random.default_rng(0)
    X = rng.integers(8, size=(row_count, 8))
    y = X[:, :3].sum(axis=1) + rng.normal(0, 4, row_count) > 10
    return DecisionTreeClassifier(random_state=0).fit(X, y)


def shrink_tree(tree: Any) -> Any:
    """Return every node's shrunk class proportions."""
    return shrink_proportions(TreeNodes.from_estimator(tree), _M)


def shrink_tree_with_imodels(tree: Any) -> Any:
    """Return the same proportions from imodels, which modifies the tree that it is passed."""
    return HSTreeClassifier(deepcopy(tree), reg_param=_M).estimator_.tree_.value[:, 0]
