"""The prior and the posterior of each group's rate, both represented as mixtures of Betas."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from smallsample.rates import beta
from smallsample.rates.likelihood import compute_log_likelihood
from smallsample.utils.arrays import Floats, Ints, map_in_threads, normalize_log_weights, split_rows
from smallsample.utils.roots import find_roots

_MERGE_TOLERANCE = 0.02  # components that differ by fewer standard deviations are merged
_MIN_RELATIVE_WEIGHT = 1e-3  # components below this fraction of the tail probability are ignored
_BLOCK_SIZE = 2**15  # rows per thread task


@dataclass(frozen=True)
class RowPriors:
    """The priors of some rows: an ensemble of Beta mixtures, of which one holds for all rows.

    `mixture_weights`, of shape (n_mixtures,), is the probability of each mixture. The other arrays
    have shape (n_rows, n_mixtures, n_components), with n_rows = 1 if all rows have the same prior.
    A component has a mixing weight, a concentration `m`, and a `mean` that is itself uncertain with
    `variance`. Component 0 is the main component: it has the largest mixing weight.

    If the means were fitted to the rows' own counts, `leave_one_out` has the priors given only the
    other rows, which determine the responsibilities.
    """

    mixture_weights: Floats
    component_weights: Floats
    mean: Floats
    m: Floats
    variance: Floats
    leave_one_out: RowPriors | None = None
    leverage: Floats | None = None  # (n_rows,): the weight of a row's own counts in those means

    @property
    def rate(self) -> Floats:
        """The prior mean of each row."""
        rate: Floats = (self.component_weights * self.mean).sum(axis=2) @ self.mixture_weights
        return rate

    @property
    def component_count(self) -> int:
        """The number of components in each mixture."""
        return int(self.component_weights.shape[2])


class TablePrior(Protocol):
    """A prior applied to the rows of one table."""

    def select_rows(self, rows: Ints) -> RowPriors:
        """Return the priors of the rows with indices `rows`."""

    def compute_correlation(self, rows: Ints, other_rows: Ints, /) -> Floats:
        """Compute the correlation between the main component's means at `rows` and `other_rows`.

        The result broadcasts to (n_rows, n_mixtures).
        """

    @property
    def row_keys(self) -> list[Floats]:
        """Columns that determine a row's prior, in addition to its counts."""


@dataclass(frozen=True)
class FixedBetaPrior:
    """A `TablePrior` of one Beta with known `mean` and `m`, both of shape (n_rows,)."""

    mean: Floats
    m: Floats

    def select_rows(self, rows: Ints) -> RowPriors:
        """Return the priors of `rows`, with the parameters clipped to those of a proper Beta."""
        mean = np.clip(self.mean[rows], 1e-100, 1 - 2e-16)[:, None, None]
        m = np.clip(self.m[rows], 1e-100, 1e18)[:, None, None]
        return RowPriors(np.ones(1), np.ones(m.shape), mean, m, np.zeros(m.shape))

    def compute_correlation(self, rows: Ints, other_rows: Ints) -> Floats:
        """Return zero, because the means are known."""
        return np.zeros((1, 1))

    @property
    def row_keys(self) -> list[Floats]:
        """The parameters that vary between rows."""
        return [values for values in (self.mean, self.m) if np.ptp(np.minimum(values, 1e18))]


class Components(NamedTuple):
    """Weighted Beta distributions, specified by their moments. Axis 0 is the row."""

    weights: Floats
    means: Floats
    variances: Floats

    def merge(self) -> Components:
        """Reduce axis 1 to a single Beta with the same total weight, mean and variance."""
        total = self.weights.sum(axis=1, keepdims=True)
        proportions = (self.weights + 1e-300) / (total + 1e-300 * self.weights.shape[1])
        means = (proportions * self.means).sum(axis=1, keepdims=True)
        variances = (proportions * (self.variances + (self.means - means) ** 2)).sum(axis=1)
        return Components(total[:, 0], means[:, 0], variances)


class Posterior:
    """The posterior distributions of several groups' rates.

    If the successes are one of several classes, `class_total` is the sum of each group's estimates
    over the classes, and the posterior is rescaled by it. For a fixed prior, the result is exactly
    the marginal of the Dirichlet posterior.
    """

    def __init__(
        self, prior: RowPriors, successes: Floats, trials: Floats, class_total: Floats | None = None
    ) -> None:
        self.prior, self._class_total = prior, class_total
        self._successes, self._trials = successes[:, None, None], trials[:, None, None]

    @cached_property
    def weights(self) -> Floats:
        """The posterior weights, of shape (n_rows, n_mixtures, n_components).

        The mixture weights are not updated, since the fit has already used the rows' counts.
        """
        responsibilities: Floats = np.ones(self._successes.shape)
        if self.prior.component_count > 1:
            row_blocks = split_rows(max(len(responsibilities), 1), _BLOCK_SIZE)
            results = map_in_threads(self._compute_responsibilities, row_blocks)
            responsibilities = np.concatenate(results)
        return responsibilities * self.prior.mixture_weights[:, None]

    def _compute_responsibilities(self, rows: slice) -> Floats:
        """Compute the posterior probability of each component within its mixture, for `rows`."""
        prior = self.prior.leave_one_out or self.prior
        successes, trials, m, mean, weights = (
            array[rows] if len(array) > 1 else array
            for array in (
                self._successes,
                self._trials,
                prior.m,
                prior.mean,
                prior.component_weights,
            )
        )
        log_likelihood = compute_log_likelihood(
            successes, trials - successes, m * mean, m * np.maximum(1 - mean, 1e-17)
        )
        log_joint = log_likelihood + np.log(np.maximum(weights, 1e-300))
        return normalize_log_weights(log_joint, axis=2)[1]

    @cached_property
    def _unscaled_mean(self) -> Floats:
        means = (self._successes + self.prior.m * self.prior.mean) / (self._trials + self.prior.m)
        mean: Floats = (self.weights * means).sum(axis=(1, 2), keepdims=True)
        return mean

    def update_moments(self, mean: Floats, m: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Compute the posterior means and variances of prior components, given the rows' counts.

        The components have concentration `m`, and a `mean` that is uncertain with `variance`.
        """
        posterior_m = self._trials + m
        means = (self._successes + m * mean) / posterior_m
        mean_variance = variance * (m / posterior_m) ** 2
        if self._class_total is not None:
            # A total below 1 rescales the complement instead, which keeps the means below 1.
            total, unscaled = self._class_total[:, None, None], self._unscaled_mean
            complement_scale = (1 - unscaled / total) / np.maximum(1 - unscaled, 1e-300)
            complement_scale = np.clip(complement_scale, 0, 1)
            means = np.where(total >= 1, means / total, 1 - (1 - means) * complement_scale)
            posterior_m = posterior_m * total
            mean_variance = mean_variance * np.where(total >= 1, 1 / total, complement_scale) ** 2
        return means, (means * (1 - means) + posterior_m * mean_variance) / (posterior_m + 1)

    @cached_property
    def mixture_components(self) -> Components:
        """Every component of every mixture, of shape (n_rows, n_mixtures, n_components)."""
        prior = self.prior
        return Components(self.weights, *self.update_moments(prior.mean, prior.m, prior.variance))

    @cached_property
    def components(self) -> Components:
        """A single reduced mixture, of shape (n_rows, n_mixtures + n_components - 1).

        It has each mixture's main component, then each other component merged over the mixtures.
        """
        minor = Components(*(array[:, :, 1:] for array in self.mixture_components)).merge()
        pairs = zip(self.mixture_components, minor, strict=True)
        return Components(*(np.hstack([array[:, :, 0], merged]) for array, merged in pairs))

    @cached_property
    def shapes(self) -> tuple[Floats, Floats]:
        """The Beta shapes `(a, b)` of `components`."""
        return beta.match_beta_moments(self.components.means, self.components.variances)

    @property
    def mean(self) -> Floats:
        """The posterior mean of each row."""
        mean: Floats = (self.weights * self.mixture_components.means).sum(axis=(1, 2))
        return mean

    @property
    def _is_single_beta(self) -> bool:
        return self.prior.component_count == 1

    @property
    def _series_threshold(self) -> float:
        """The precise threshold for a single Beta. A mixture is itself only an approximation."""
        if self._is_single_beta:
            return beta.PRECISE_SERIES_THRESHOLD
        return beta.COARSE_SERIES_THRESHOLD

    def compute_interval(self, level: float) -> tuple[Floats, Floats]:
        """Compute each row's equal-tailed credible interval with probability `level`.

        The lower limit is 0 if the group has no successes and the components with a mode at 0
        outweigh the tail. Likewise, the upper limit may be 1 if the group has no failures.
        """
        weights, means, variances = self.components
        merged = self.components.merge()
        merged_shapes = beta.match_beta_moments(merged.means, merged.variances)
        merged_variance = merged.variances[:, None] + 1e-300
        squared_offsets = (means - merged.means[:, None]) ** 2
        discrepancy = (variances / merged_variance - 1) ** 2 + squared_offsets / merged_variance
        needs_mixture = _sum_weighted(weights, discrepancy) > _MERGE_TOLERANCE**2

        tail, limits = (1 - level) / 2, []
        # The upper limit is the lower limit of the reflected distribution.
        for sign, counts in ((1, self._successes), (-1, self._trials - self._successes)):
            (a, b), (merged_a, merged_b) = self.shapes[::sign], merged_shapes[::sign]
            is_boundary = (counts[:, 0, 0] == 0) & (_sum_weighted(weights, 1.0 * (a < 1)) > tail)
            logit = np.full(len(a), -np.inf)
            mask = ~needs_mixture & ~is_boundary
            logit[mask] = beta.compute_logit_quantile(
                merged_a[mask], merged_b[mask], tail, self._series_threshold
            )
            mask = needs_mixture & ~is_boundary
            initial = beta.compute_logit_quantile(
                merged_a[mask], merged_b[mask], tail, series_threshold=1
            )
            logit[mask] = self._solve_quantile(weights[mask], a[mask], b[mask], initial, tail)
            limits.append(special.expit(sign * logit))
        return limits[0], limits[1]

    def _solve_quantile(
        self, weights: Floats, a: Floats, b: Floats, initial: Floats, tail: float
    ) -> Floats:
        """Find the logit of each mixture's `tail` quantile, by Newton's method on log(CDF)."""
        is_included = weights > (0 if self._is_single_beta else _MIN_RELATIVE_WEIGHT * tail)
        log_beta = np.zeros(a.shape)
        log_beta[is_included] = special.betaln(a[is_included], b[is_included])

        def compute_residual(logit: Floats, indices: Ints) -> tuple[Floats, Floats]:
            row, column = np.nonzero(is_included[indices])
            x, flat_index = logit[row], indices[row] * a.shape[1] + column
            shapes, weight = (a.take(flat_index), b.take(flat_index)), weights.take(flat_index)
            cdf = beta.compute_logit_cdf(*shapes, x, self._series_threshold)
            density = beta.compute_logit_density(*shapes, x, log_beta.take(flat_index))
            mixture_cdf = np.maximum(np.bincount(row, weight * cdf, indices.size), 1e-300)
            mixture_density = np.bincount(row, weight * density, indices.size)
            return np.log(mixture_cdf / tail), mixture_density / mixture_cdf

        scale = np.sqrt(np.minimum((1 / a + 1 / b).min(axis=1), 1))
        tolerance = scale * (1e-3 if self._is_single_beta else 0.03)
        return find_roots(compute_residual, initial, -700, 36, tolerance)

    def compute_probability_above(self, threshold: float) -> Floats:
        """Compute the probability that each row's rate exceeds `threshold`."""
        a, b = self.shapes
        tails = beta.compute_logit_cdf(b, a, -special.logit(threshold), self._series_threshold)
        return np.minimum(_sum_weighted(self.components.weights, tails), 1)


def _sum_weighted(weights: Floats, values: Floats) -> Floats:
    """Compute the sum of `weights * values` in each row."""
    total: Floats = np.einsum("ij,ij->i", weights, values)
    return total
