"""The Gaussian posterior of the effects, in a weighted linear mixed model.

Each row has a response, observed with a known precision (its weight), whose mean is the row's
linear predictor: the random effects of its leaf and of the leaf's ancestors, plus its row of the
design matrix times the column coefficients. The tree is eliminated from the leaves to the root,
which leaves a small dense system for the coefficients.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special
lazy from scipy import sparse

from smallsample.rates.prior.design import (
    INTERCEPT_COLUMN,
    CovariateTerm,
    CurveTerm,
    Design,
    EffectLayout,
)
from smallsample.utils.arrays import Floats, Ints, split_rows

# A dense or a sparse array. The sums of many leaves over many labels are mostly 0.
type _Matrix = Any

DIFFUSE_VARIANCE = 9.0  # the prior variance of the intercept
SHIFT_VARIANCE = 0.5  # of the difference in log odds between new rows and the training rows
_MIN_SPARSE_SIZE, _MAX_SPARSE_DENSITY = 200_000, 0.1
_BATCH_SIZE = 2**17  # rows times dense columns
# The hyperprior on a factor's variance decays above this scale, which keeps the effects finite
# under complete separation. Near 0, it is a role-specific power of the standard deviation.
_VARIANCE_PRIOR_SCALE = 0.75
_VARIANCE_PRIOR_EXPONENTS = {"parent": 1.0, "margin": 1.0, "covariate": 0.15, "curve": 0.5}
# The spike-and-slab prior on the coefficient of a standardized numeric covariate.
_SLAB_VARIANCE = 0.5
_SLAB_PRIOR_LOG_ODDS = -0.3


@dataclass(frozen=True)
class SufficientStatistics:
    """Weighted sums over the rows of the augmented matrix [response, design matrix].

    `leaf_sums`, of shape (leaves, 1 + columns), sums the rows of each leaf; the intercept's entry
    is the leaf's total weight. `cross_products`, of shape (1 + columns, 1 + columns), is the Gram
    matrix. It omits the response's own square, which does not affect the posterior.
    """

    leaf_sums: Floats
    cross_products: Floats

    @cached_property
    def compact_leaf_sums(self) -> _Matrix:
        """`leaf_sums`, as a sparse array if that is faster."""
        sums = self.leaf_sums
        if sums.size < _MIN_SPARSE_SIZE or np.count_nonzero(sums) > _MAX_SPARSE_DENSITY * sums.size:
            return sums
        return sparse.csr_array(sums)

    def pad_to_layout(self, layout: EffectLayout) -> SufficientStatistics:
        """Append zeros for the leaves and columns that `layout` has gained."""
        new_leaf_count = layout.leaf_count - len(self.leaf_sums)
        new_column_count = 1 + layout.column_count - len(self.cross_products)
        if not (new_leaf_count or new_column_count):
            return self
        return SufficientStatistics(
            np.pad(self.leaf_sums, ((0, new_leaf_count), (0, new_column_count))),
            np.pad(self.cross_products, (0, new_column_count)),
        )

    def __add__(self, other: SufficientStatistics) -> SufficientStatistics:
        return SufficientStatistics(
            self.leaf_sums + other.leaf_sums, self.cross_products + other.cross_products
        )


def compute_sufficient_statistics(
    design: Design, weights: Floats, response: Floats
) -> SufficientStatistics:
    """Accumulate the rows of `design`. `weights` and `response` have shape (rows,)."""
    leaf_count, size = design.layout.leaf_count, 1 + design.layout.column_count
    dense_columns, label_columns = 1 + design.dense_columns, 1 + design.label_columns

    def sum_rows(indices: Ints, count: int) -> Floats:
        """Sum the weighted rows of the augmented matrix that have each value of `indices`."""
        sums = np.zeros((count, size))
        for columns in label_columns:
            sums += np.bincount(indices * size + columns, weights, sums.size).reshape(sums.shape)
        sums[:, 0] = np.bincount(indices, weights * response, count)
        sums[:, dense_columns] = _build_summation(indices, count, weights) @ design.values
        return sums

    cross_products = np.zeros((size, size))
    for columns in label_columns:
        cross_products += sum_rows(columns, size)
    cross_products[dense_columns] = cross_products[:, dense_columns].T
    for rows in split_rows(weights.size, _BATCH_SIZE, dense_columns.size):
        weighted = design.values[rows].T * weights[rows]
        cross_products[np.ix_(dense_columns, dense_columns)] += weighted @ design.values[rows]
        cross_products[dense_columns, 0] += weighted @ response[rows]
    cross_products[0] = cross_products[:, 0]
    return SufficientStatistics(sum_rows(design.leaf_indices, leaf_count), cross_products)


def _build_summation(indices: Ints, count: int, weights: Floats) -> sparse.csc_array:
    """Build the matrix that sums weighted rows into the `count` rows that `indices` names."""
    return sparse.csc_array((weights, indices, np.arange(indices.size + 1)), (count, indices.size))


def _convert_to_dense(matrix: _Matrix) -> Floats:
    dense: Floats = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return dense


def _scale_rows(matrix: _Matrix, factors: Floats) -> _Matrix:
    if isinstance(matrix, np.ndarray):
        return matrix * factors[:, None]
    return sparse.diags_array(factors) @ matrix


def _multiply_rows(matrix: _Matrix, other: Floats) -> Floats:
    """Return the inner product of each row of `matrix` with the same row of `other`."""
    products: Floats = (
        np.einsum("ij,ij->i", matrix, other)
        if isinstance(matrix, np.ndarray)
        else (matrix * other).sum(axis=1)
    )
    return products


class _LevelPosterior(NamedTuple):
    """The posterior of one tree level, conditional on the column coefficients.

    A node's cumulative effect is its own effect plus those of its ancestors.
    """

    # (nodes,): the coefficient of the parent's cumulative effect in the node's conditional mean.
    shrinkage: Floats
    # (nodes, 1 + columns): the mean cumulative effect, with each augmented column as the response.
    smoothed: _Matrix
    # (nodes,): the variance of the cumulative effect.
    variance: Floats


class EffectPosterior:
    """The joint posterior of the tree's effects and the column coefficients.

    Parameters
    ----------
    layout : EffectLayout
        The effects.
    statistics : SufficientStatistics
        The data.
    prior_variances : ndarray of shape (blocks,)
        Prior variance of the effects in each of `layout.blocks`.

    Attributes
    ----------
    coefficients : ndarray of shape (columns,)
        Posterior mean of the column coefficients.
    covariance : ndarray of shape (columns, columns)
        Their posterior covariance.
    """

    def __init__(
        self, layout: EffectLayout, statistics: SufficientStatistics, prior_variances: Floats
    ) -> None:
        self.layout = layout
        self.statistics = statistics
        self.prior_variances = prior_variances

        cross_products, messages = self._eliminate_tree()
        column_variances = np.full(layout.column_count, DIFFUSE_VARIANCE)
        term_variances = prior_variances[len(layout.levels) :]
        for term, variance in zip(layout.column_blocks, term_variances, strict=True):
            column_variances[term.columns] = variance
        if layout.has_shift:
            column_variances[-1] = SHIFT_VARIANCE
        self.covariance = np.linalg.inv(cross_products[1:, 1:] + np.diag(1 / column_variances))
        self.coefficients = self.covariance @ cross_products[1:, 0]
        # With these, a product with the augmented columns needs no slicing.
        self._residual_weights = np.append(1, -self.coefficients)
        self._augmented_covariance = np.zeros(cross_products.shape)
        self._augmented_covariance[1:, 1:] = self.covariance
        explained_squares = self.coefficients @ cross_products[1:, 0] - cross_products[0, 0]
        self._penalized_squares = explained_squares - np.log(column_variances).sum()
        self._levels = self._back_substitute(messages)

    def _eliminate_tree(self) -> tuple[Floats, list[tuple[Floats, _Matrix]]]:
        """Integrate out the tree's effects, from the leaves to the root.

        Return the reduced cross products (the Schur complement) and a message for each level,
        outermost first: the nodes' shrinkage factors, and the sums that they pass to their parents.
        """
        levels = self.layout.levels
        sums = self.statistics.compact_leaf_sums
        weights = self.statistics.leaf_sums[:, 1 + INTERCEPT_COLUMN]
        cross_products = self.statistics.cross_products.copy()
        parent_counts = [1, *(level.parent_indices.size for level in levels)]
        messages = []
        for depth in reversed(range(len(levels))):
            prior_variance, parents = self.prior_variances[depth], levels[depth].parent_indices
            shrinkage = 1 / (1 + prior_variance * weights)
            shrunk_sums = _scale_rows(sums, shrinkage)
            cross_products -= prior_variance * _convert_to_dense(shrunk_sums.T @ sums)
            messages.append((shrinkage, shrunk_sums))
            if depth:
                summation = _build_summation(parents, parent_counts[depth], shrinkage)
                sums = _convert_to_dense(summation @ sums)
                weights = sums[:, 1 + INTERCEPT_COLUMN]
        return cross_products, messages[::-1]

    def _back_substitute(self, messages: list[tuple[Floats, _Matrix]]) -> list[_LevelPosterior]:
        """Compute the posterior of the root, which has no effect, and then of each level."""
        posteriors = [
            _LevelPosterior(np.ones(1), np.zeros((1, 1 + self.layout.column_count)), np.zeros(1))
        ]
        for depth, (shrinkage, shrunk_sums) in enumerate(messages):
            parent, parents = posteriors[-1], self.layout.levels[depth].parent_indices
            prior_variance = self.prior_variances[depth]
            smoothed = prior_variance * shrunk_sums
            if depth:
                smoothed = _convert_to_dense(smoothed)
                smoothed += _scale_rows(_convert_to_dense(parent.smoothed)[parents], shrinkage)
            variance = shrinkage * (shrinkage * parent.variance[parents] + prior_variance)
            posteriors.append(_LevelPosterior(shrinkage, smoothed, variance))
        return posteriors

    @property
    def log_likelihood(self) -> float:
        """The marginal log-likelihood of `prior_variances`, up to a constant."""
        log_shrinkage = sum(np.log(level.shrinkage).sum() for level in self._levels)
        log_determinant = np.linalg.slogdet(self.covariance)[1]
        return float(self._penalized_squares + log_shrinkage + log_determinant) / 2

    def compute_block_moments(self, block_index: int) -> tuple[Floats, Floats]:
        """Return the means and variances of one block's effects, excluding their ancestors'."""
        levels = self.layout.levels
        if block_index >= len(levels):
            columns = self.layout.column_blocks[block_index - len(levels)].columns
            return self.coefficients[columns], self.covariance[columns, columns]
        parent, level = self._levels[block_index : block_index + 2]
        parents = levels[block_index].parent_indices
        smoothed = level.smoothed
        if block_index:
            smoothed = smoothed - _convert_to_dense(parent.smoothed)[parents]
        variance = (1 - level.shrinkage) ** 2 * parent.variance[parents]
        variance += self.prior_variances[block_index] * level.shrinkage
        variance += _multiply_rows(smoothed, smoothed @ self._augmented_covariance)
        return smoothed @ self._residual_weights, variance

    def compute_variance_score(self, block_index: int) -> float:
        """Return the derivative of `log_likelihood` in the log prior variance of one block."""
        mean, variance = self.compute_block_moments(block_index)
        return float(((mean**2 + variance) / self.prior_variances[block_index] - 1).sum() / 2)

    def add_coefficient_error(self, error: Floats) -> EffectPosterior:
        """Return the posterior with the same mean, and an added covariance of `error` squared.

        The statistics are changed to that end, by at most half of their information.
        """
        variances = self.prior_variances.copy()
        variances[len(self.layout.levels) :] = DIFFUSE_VARIANCE
        diffuse = EffectPosterior(self.layout, self.statistics, variances)
        direction = np.linalg.solve(self.covariance, error)
        divisor = max(1 + direction @ error, 2 * direction @ diffuse.covariance @ direction)
        augmented = np.append(direction @ self.coefficients, direction)
        change = np.outer(augmented, augmented) / divisor
        change[0, 0] = 0
        statistics = replace(
            self.statistics, cross_products=self.statistics.cross_products - change
        )
        return EffectPosterior(self.layout, statistics, self.prior_variances)

    def propose_prior_variances(self, leaf_square_excess: float = 0.0) -> Floats:
        """Return the result of one fixed-point update of `prior_variances`.

        `leaf_square_excess` is added to the sum of the squared effects of the last level.
        """
        updated = []
        for index, block in enumerate(self.layout.blocks):
            mean, variance = self.compute_block_moments(index)
            prior_variance = self.prior_variances[index]
            if isinstance(block, CovariateTerm) and block.scale:
                updated.append(_update_slope_variance(mean[0], variance[0], prior_variance))
            else:
                exponent = _VARIANCE_PRIOR_EXPONENTS[
                    "curve" if isinstance(block, CurveTerm) else block.role
                ]
                squares = mean @ mean
                if index == len(self.layout.levels) - 1:
                    squares += np.clip(leaf_square_excess, -squares / 2, squares / 2)
                updated.append(_update_factor_variance(squares, variance, prior_variance, exponent))
        return np.maximum(updated, 1e-10)

    @cached_property
    def leaf_effects(self) -> Floats:
        """The posterior mean of each leaf's cumulative effect."""
        effects: Floats = self._levels[-1].smoothed @ self._residual_weights
        return effects

    def predict_mean(self, design: Design) -> Floats:
        """Return the posterior mean of each row's linear predictor."""
        mean: Floats = design.values @ self.coefficients[design.dense_columns]
        mean += self.coefficients[design.label_columns].sum(axis=0)
        return mean + self.leaf_effects[design.leaf_indices]

    def predict_new_group(self) -> tuple[float, float]:
        """Return the mean and variance of the predictor for new labels and average covariates."""
        columns = [INTERCEPT_COLUMN, -1] if self.layout.has_shift else [INTERCEPT_COLUMN]
        variance = self.covariance[np.ix_(columns, columns)].sum()
        is_factor = [True] * len(self.layout.levels) + [
            not term.scale for term in self.layout.terms
        ]
        variance += self.prior_variances[: len(is_factor)] @ is_factor
        return float(self.coefficients[columns].sum()), float(variance)

    def predict_variance(self, design: Design) -> Floats:
        """Return the posterior variance of each row's linear predictor."""
        level, projections = self._levels[-1], self._leaf_projections
        leaf_variance = level.variance + _multiply_rows(level.smoothed, projections)
        variance: Floats = leaf_variance[design.leaf_indices]
        for rows in split_rows(variance.size, _BATCH_SIZE, design.dense_columns.size):
            variance[rows] += 2 * self._compute_half_covariance(design, rows, rows)
        return np.maximum(variance, 0)

    def predict_covariance(self, design: Design, rows: Ints, other_rows: Ints) -> Floats:
        """Return the covariance of the linear predictors of `rows` and `other_rows`, pairwise."""
        leaves = design.leaf_indices
        return (
            self._compute_leaf_covariance(leaves[rows], leaves[other_rows])
            + self._compute_half_covariance(design, rows, other_rows)
            + self._compute_half_covariance(design, other_rows, rows)
        )

    def _compute_half_covariance(
        self, design: Design, rows: Ints | slice, other_rows: Ints | slice
    ) -> Floats:
        """Compute the terms of the covariance that involve the columns, up to symmetrization.

        With x and y the matrix rows, this is Cov(x b, y b) / 2 + Cov(x b, the leaf effect of y).
        """
        dense, values = design.dense_columns, design.values[rows]
        other_values, other_leaves = design.values[other_rows], design.leaf_indices[other_rows]
        dense_covariance = self.covariance[:, dense]
        factors = other_values @ (dense_covariance[dense] / 2)
        factors -= self._leaf_projections[other_leaves[:, None], 1 + dense]
        covariance = _multiply_rows(values, factors)
        for columns in design.label_columns[:, rows]:
            covariance += _multiply_rows(dense_covariance[columns], other_values)
            covariance += self.covariance[columns, design.label_columns[:, other_rows]].sum(0) / 2
            covariance -= self._leaf_projections[other_leaves, 1 + columns]
        return covariance

    @cached_property
    def _leaf_projections(self) -> Floats:
        """Minus the covariance of each leaf's cumulative effect with each augmented column."""
        projections: Floats = self._levels[-1].smoothed @ self._augmented_covariance
        return projections

    def _compute_leaf_covariance(self, leaves: Ints, other_leaves: Ints) -> Floats:
        """Return the covariance of the cumulative effects of pairs of leaves.

        It has one part through the coefficients, and one through the lowest common ancestor.
        """
        loadings, leaf_count = self._levels[-1].smoothed, self.layout.leaf_count
        pair_codes, pairs = pd.factorize(leaves * leaf_count + other_leaves)
        nodes, other_nodes = np.divmod(pairs, leaf_count)
        covariance = _multiply_rows(loadings[nodes], self._leaf_projections[other_nodes])
        path_weight = np.ones(pairs.size)
        for level, posterior in zip(self.layout.levels[::-1], self._levels[:0:-1], strict=True):
            is_same_node, shrinkage = nodes == other_nodes, posterior.shrinkage
            covariance += path_weight * posterior.variance[nodes] * is_same_node
            path_weight *= shrinkage[nodes] * shrinkage[other_nodes] * ~is_same_node
            nodes, other_nodes = level.parent_indices[nodes], level.parent_indices[other_nodes]
        row_covariance: Floats = covariance[pair_codes]
        return row_covariance


def _update_factor_variance(
    sum_of_squares: float, variance: Floats, prior_variance: float, exponent: float
) -> float:
    """Apply MacKay's fixed-point update to the prior variance of a factor's effects.

    `sum_of_squares` is of the effects' posterior means. The hyperprior density of log(std) is
    proportional to std^exponent * (1 + std^2 / _VARIANCE_PRIOR_SCALE)^(-(exponent + 1) / 2). A
    positive `exponent` keeps the estimate above 0, in place of integrating over its uncertainty.
    """
    effective_dof = (1 - variance / prior_variance).sum()
    # The update is the positive root of a x^2 + b x - c.
    a = effective_dof + 1
    b = (effective_dof - exponent) * _VARIANCE_PRIOR_SCALE - sum_of_squares
    c = sum_of_squares * _VARIANCE_PRIOR_SCALE
    return float((np.sqrt(b * b + 4 * a * c) - b) / (2 * a))


def _update_slope_variance(mean: float, variance: float, prior_variance: float) -> float:
    """Update the prior variance of a slope whose posterior has this `mean` and `variance`.

    The target is the normal prior that shrinks the slope as much as the spike-and-slab prior would.
    The update is damped: it is the geometric mean of `prior_variance` and that target.
    """
    data_precision = max(1 / variance - 1 / prior_variance, 0)
    slab_variance = np.clip(mean**2, _SLAB_VARIANCE, DIFFUSE_VARIANCE)  # heavy tails
    precision_ratio = 1 + slab_variance * data_precision
    log_bayes_factor = (
        (mean / variance) ** 2 * slab_variance / precision_ratio - np.log(precision_ratio)
    ) / 2
    slab_probability = special.expit(log_bayes_factor + _SLAB_PRIOR_LOG_ODDS)
    denominator = 1 + slab_variance * data_precision * (1 - slab_probability)
    return float(np.sqrt(prior_variance * slab_variance * slab_probability / denominator))
