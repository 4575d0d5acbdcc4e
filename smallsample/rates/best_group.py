"""The probability that each group is the best in its stratum, and the expected loss of choosing it.

A stratum is the set of groups with the same innermost parent, or the whole table. Its reference row
is the group with the best posterior mean. The groups are independent conditional on the mixture and
on the error of the reference row's prior mean, so the CDF of the maximum rate is then the product
of their CDFs. On an adaptive grid, each cell's increase in that product is allocated to the groups
in proportion to their increases in log(CDF).

The integration always finds the highest rate. For the lowest, each Beta is reflected.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
lazy from scipy import sparse

from smallsample.rates.beta import compute_logit_cdf_grid, compute_tail_bound, match_beta_moments
from smallsample.rates.comparison import condition_on_prior_error, discretize_prior_error
from smallsample.rates.posterior import Components, Posterior, TablePrior
from smallsample.utils.arrays import Floats, Ints, map_in_threads, normalize, split_rows

_PROBABILITY_TOLERANCE = 1e-4  # the probability that a stratum's grid may omit
_BLOCK_SIZE = 2**14  # rows per thread task, within one integration
_STRATA_BLOCK_SIZE = 2**13  # rows per integration, rounded to complete strata


class Candidates(NamedTuple):
    """Summaries of a table's representative `rows`, which determine the rows that can be the best.

    Each stands for `frequency` groups of its stratum. The bounds are those of
    `compute_logit_bounds`.
    """

    rows: Ints
    stratum: Ints
    frequency: Floats
    mean: Floats
    lower_bound: Floats
    upper_bound: Floats


def compute_logit_bounds(
    posterior: Posterior, lowest: bool, group_count: float
) -> tuple[Floats, Floats]:
    """Compute lower and upper bounds of each row's logit, for strata of up to `group_count` groups.

    A row cannot be the best if its upper bound is below another row's lower bound.
    """
    return _BetaMixtures.from_components(posterior.components, lowest).compute_bounds(group_count)


def compute_best_columns(
    candidates: Candidates,
    lowest: bool,
    prior: TablePrior,
    build_posterior: Callable[[Ints], Posterior],
) -> dict[str, Floats]:
    """Compute the columns `p_best` and `expected_loss` of the `candidates`.

    `build_posterior` takes row indices. Only rows that can be the best are integrated. A row's
    expected loss is that of its reference row plus the gap between their posterior means.
    """
    stratum, score = candidates.stratum, -candidates.mean if lowest else candidates.mean
    gap = _compute_stratum_max(score, stratum)[stratum] - score
    threshold = _compute_stratum_max(candidates.lower_bound, stratum)[stratum]
    eligible = np.flatnonzero((candidates.upper_bound >= threshold) | (gap == 0))

    # Sort the eligible rows by stratum, with the reference row first in each.
    eligible = eligible[np.argsort(2 * stratum[eligible] + (gap[eligible] > 0), kind="stable")]
    rows, frequencies = candidates.rows[eligible], candidates.frequency[eligible]
    starts = np.flatnonzero(np.diff(stratum[eligible], prepend=-1))
    settings = QuadratureSettings.from_row_count(rows.size)

    def integrate_block(indices: Ints) -> tuple[Floats, Floats]:
        block_rows, block_strata = rows[indices], stratum[eligible[indices]]
        return BestGroupIntegrator(
            stratum=block_strata - block_strata[0],
            frequency_weights=frequencies[indices],
            correlation=prior.compute_correlation(block_rows, rows[starts[block_strata]]),
            posterior=build_posterior(block_rows),
            lowest=lowest,
            settings=settings,
        ).integrate_posterior()

    block_starts = starts[np.flatnonzero(np.diff(starts // _STRATA_BLOCK_SIZE)) + 1]
    results = map_in_threads(integrate_block, np.split(np.arange(rows.size), block_starts))
    probability, loss = (np.concatenate(arrays) for arrays in zip(*results, strict=True))

    p_best = np.zeros(stratum.size)
    p_best[eligible] = probability
    has_one_candidate = np.bincount(stratum[eligible], frequencies) <= 1
    reference_loss = np.where(has_one_candidate, 0, loss[starts])
    return {"p_best": p_best, "expected_loss": reference_loss[stratum] + gap}


class QuadratureSettings(NamedTuple):
    """The accuracy of the integration.

    The grid gains `point_count` points in each of `refinement_count` refinements. CDFs with shapes
    above `approximation_threshold` are approximated. Unless `separate_mixtures`, the mixtures of
    the prior are merged into one.
    """

    point_count: int
    refinement_count: int
    approximation_threshold: float
    separate_mixtures: bool

    @classmethod
    def from_row_count(cls, row_count: int) -> QuadratureSettings:
        """Choose cheaper settings for more rows, where the mixtures also differ less."""
        if row_count <= 100:
            return cls(20, 7, 50, True)
        return cls(8, 5, 4, True) if row_count <= 10_000 else cls(4, 4, 1.5, False)


class _BetaMixtures(NamedTuple):
    """One mixture of Betas per row. All arrays have shape (n_rows, n_components)."""

    weights: Floats
    a: Floats
    b: Floats

    @classmethod
    def from_components(cls, components: Components, reflect: bool) -> _BetaMixtures:
        a, b = (np.maximum(shape, 1e-30) for shape in match_beta_moments(*components[1:]))
        return cls(components.weights, *((b, a) if reflect else (a, b)))

    def compute_bounds(self, group_count: float) -> tuple[Floats, Floats]:
        """Compute logit bounds: the lower for one row, the upper for `group_count` copies of it."""
        lower = -compute_tail_bound(self.b, self.a, self.weights / _PROBABILITY_TOLERANCE)
        inverse_probability = self.weights * (group_count / _PROBABILITY_TOLERANCE)
        upper = compute_tail_bound(self.a, self.b, inverse_probability)
        return lower.min(axis=1), upper.max(axis=1)

    def compute_log_cdf(self, logits: Floats, approximation_threshold: float) -> Floats:
        """Compute log(CDF) at `logits`, of shape (n_rows, n_points)."""
        cdf = np.full(logits.shape, 1e-30)
        for weights, a, b in zip(*(array.T for array in self), strict=True):
            rows = slice(None) if weights.all() else np.flatnonzero(weights)
            cdf[rows] += weights[rows, None] * compute_logit_cdf_grid(
                a[rows], b[rows], logits[rows], approximation_threshold
            )
        log_cdf: Floats = np.log(cdf, out=cdf)
        return log_cdf


class _Grid(NamedTuple):
    """The sorted `logits` of each stratum, and the log(CDF) of its maximum rate at them.

    Both have shape (n_strata, n_points). `row_log_cdfs` has the rows' log(CDF), one array per
    refinement, and `order` sorts each stratum's points from that order.
    """

    logits: Floats
    max_log_cdf: Floats
    row_log_cdfs: list[Floats]
    order: Ints

    def get_log_cdf(self, rows: slice | Ints, strata: Ints) -> Floats:
        """Return the log(CDF) of `rows` at the sorted logits of their `strata`."""
        unsorted = np.hstack([log_cdf[rows] for log_cdf in self.row_log_cdfs])
        return _take_columns(unsorted, self.order[strata])


@dataclass(frozen=True)
class BestGroupIntegrator:
    """The integration for a block of complete strata.

    The rows are sorted by `stratum`, which is numbered from 0, and each stratum's reference row is
    first. A row represents `frequency_weights` identical groups. `correlation` is between its prior
    mean and that of its reference row.
    """

    stratum: Ints
    frequency_weights: Floats
    posterior: Posterior
    correlation: Floats
    lowest: bool
    settings: QuadratureSettings

    def integrate_posterior(self) -> tuple[Floats, Floats]:
        """Compute each row's probability of being the best, and its reference's expected loss."""
        p_best, loss = np.zeros(self.stratum.size), np.zeros(self._reference_rows.size)
        for weight, components in self._iter_independent_cases():
            mixtures = _BetaMixtures.from_components(components, self.lowest)
            case_p_best, case_loss = self._integrate_independent(mixtures)
            p_best += weight[self.stratum] * case_p_best
            loss += weight * case_loss
        return p_best / (self._sum_matrix @ p_best)[self.stratum], loss[self.stratum]

    @cached_property
    def _reference_rows(self) -> Ints:
        return np.flatnonzero(np.diff(self.stratum, prepend=-1))

    @cached_property
    def _sum_matrix(self) -> sparse.csr_array:
        """The matrix of shape (n_strata, n_rows) that sums over the groups of each stratum."""
        row_count = self.stratum.size
        starts = np.append(self._reference_rows, row_count)
        return sparse.csr_array((self.frequency_weights, np.arange(row_count), starts))

    def _iter_independent_cases(self) -> Iterator[tuple[Floats, Components]]:
        """Yield each case's probability by stratum, and the rows' independent posteriors in it."""
        posterior, prior = self.posterior, self.posterior.prior
        if not prior.variance.any() and prior.mixture_weights.size == 1:
            yield np.ones(self._reference_rows.size), posterior.components
            return
        for probability, error in discretize_prior_error(prior):
            probability, error = (
                np.broadcast_to(array, posterior.weights.shape[:2])[self._reference_rows]
                for array in (probability * prior.mixture_weights, error)
            )
            means, variances = (array.copy() for array in posterior.mixture_components[1:])
            means[:, :, 0], variances[:, :, 0] = condition_on_prior_error(
                posterior, error[self.stratum], self.correlation
            )
            components = Components(posterior.weights, means, variances)
            if not self.settings.separate_mixtures:
                yield probability.sum(axis=1), components.merge()
                continue
            for mixture in np.flatnonzero(prior.mixture_weights > _PROBABILITY_TOLERANCE):
                weights, *moments = (array[:, mixture] for array in components)
                yield probability[:, mixture], Components(normalize(weights), *moments)

    def _integrate_independent(self, mixtures: _BetaMixtures) -> tuple[Floats, Floats]:
        """Compute `p_best` by row and the reference's loss by stratum, for independent rows."""
        group_counts = np.bincount(self.stratum, self.frequency_weights)
        is_included = mixtures.weights * group_counts[self.stratum, None] > _PROBABILITY_TOLERANCE
        mixtures = mixtures._replace(weights=normalize(mixtures.weights * is_included))
        lower, upper = (
            _compute_stratum_max(bound, self.stratum)
            for bound in mixtures.compute_bounds(group_counts.max())
        )
        grid = self._build_grid(mixtures, lower, upper)
        max_cdf = np.exp(grid.max_log_cdf)
        cell_weights = np.diff(max_cdf) / np.maximum(np.diff(grid.max_log_cdf), 1e-300)
        cell_weights = np.maximum(cell_weights, 0)

        def allocate_probability(rows: slice) -> Floats:
            strata = self.stratum[rows]
            increments = np.diff(grid.get_log_cdf(rows, strata))
            probability: Floats = np.einsum("ij,ij->i", increments, cell_weights[strata])
            return probability

        p_best = np.maximum(self._map_blocks(allocate_probability), 1e-300)

        # The expected loss is the area between the CDFs of the reference and of the maximum.
        references = self._reference_rows
        reference_cdf = np.exp(grid.get_log_cdf(references, self.stratum[references]))
        loss_on_grid = _compute_cell_areas(grid.logits, reference_cdf - max_cdf).sum(axis=1)
        loss = loss_on_grid + self._compute_loss_below_grid(mixtures, lower)
        return p_best / (self._sum_matrix @ p_best)[self.stratum], np.maximum(loss, 0)

    def _map_blocks(self, function: Callable[[slice], Floats]) -> Floats:
        """Apply `function` to blocks of rows in threads, since a stratum may have a million."""
        return np.concatenate(map_in_threads(function, split_rows(self.stratum.size, _BLOCK_SIZE)))

    def _build_grid(self, mixtures: _BetaMixtures, lower: Floats, upper: Floats) -> _Grid:
        """Build each stratum's grid between the logits `lower` and `upper`.

        The initial nodes are evenly spaced in arcsinh(logit). Each refinement bisects the cells
        that contribute most to the probabilities or to the loss.
        """
        point_count = self.settings.point_count
        nodes = np.linspace(np.arcsinh(lower), np.arcsinh(upper), 2 * point_count, axis=1)
        log_cdfs = [self._compute_log_cdf(mixtures, np.sinh(nodes))]
        max_log_cdf = self._sum_matrix @ log_cdfs[0]
        reference_log_cdf = log_cdfs[0][self._reference_rows]
        for _ in range(self.settings.refinement_count):
            order = nodes.argsort(axis=1, kind="stable")
            sorted_nodes = _take_columns(nodes, order)
            max_cdf = np.exp(_take_columns(max_log_cdf, order))
            reference_cdf = np.exp(_take_columns(reference_log_cdf, order))
            areas = _compute_cell_areas(np.sinh(sorted_nodes), reference_cdf - max_cdf)
            priority = np.diff(max_cdf) + normalize(np.abs(areas) + 1e-300)
            cells = priority.argsort(axis=1)[:, -point_count:]
            left, right = _take_columns(sorted_nodes, cells), _take_columns(sorted_nodes, cells + 1)
            midpoints = (left + right) / 2
            log_cdfs.append(self._compute_log_cdf(mixtures, np.sinh(midpoints)))
            nodes = np.hstack([nodes, midpoints])
            max_log_cdf = np.hstack([max_log_cdf, self._sum_matrix @ log_cdfs[-1]])
            reference_log_cdf = np.hstack([reference_log_cdf, log_cdfs[-1][self._reference_rows]])
        order = nodes.argsort(axis=1, kind="stable")
        logits = np.sinh(_take_columns(nodes, order))
        return _Grid(logits, _take_columns(max_log_cdf, order), log_cdfs, order)

    def _compute_log_cdf(self, mixtures: _BetaMixtures, logits: Floats) -> Floats:
        """Compute each row's log(CDF) at its stratum's `logits`, of shape (n_strata, n_points)."""

        def compute_block(rows: slice) -> Floats:
            block = _BetaMixtures(*(array[rows] for array in mixtures))
            threshold = self.settings.approximation_threshold
            return block.compute_log_cdf(logits[self.stratum[rows]], threshold)

        return self._map_blocks(compute_block)

    def _compute_loss_below_grid(self, mixtures: _BetaMixtures, lower: Floats) -> Floats:
        """Compute E[max(expit(lower) - rate, 0)] for each stratum's reference row."""
        weights, a, b = (array[self._reference_rows] for array in mixtures)
        stratum, component = np.nonzero(weights)
        a, b, logit = a[stratum, component], b[stratum, component], lower[stratum, None]
        cdf, size_biased_cdf = (
            compute_logit_cdf_grid(shape, b, logit, 50)[:, 0] for shape in (a, a + 1)
        )
        shortfall = special.expit(logit[:, 0]) * cdf - a / (a + b) * size_biased_cdf
        weighted_shortfall = weights[stratum, component] * np.maximum(shortfall, 0)
        return np.bincount(stratum, weighted_shortfall).astype(float)


def _compute_stratum_max(values: Floats, strata: Ints) -> Floats:
    """Compute the maximum of `values` in each stratum."""
    maxima = np.full(strata.max() + 1, -np.inf)
    np.maximum.at(maxima, strata, values)
    return maxima


def _take_columns(values: Floats, columns: Ints) -> Floats:
    """Compute `np.take_along_axis(values, columns, axis=1)` by a faster flat lookup."""
    result: Floats = values.take(columns + values.shape[1] * np.arange(len(values))[:, None])
    return result


def _compute_cell_areas(logits: Floats, heights: Floats) -> Floats:
    """Compute each cell's area under `heights` on the rate scale, by the trapezoidal rule."""
    areas: Floats = np.diff(special.expit(logits)) * (heights[:, 1:] + heights[:, :-1]) / 2
    return areas
