"""The groups of a table, compressed to a bounded number of weighted rows for fitting."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from smallsample.rates.grouping import find_unique_rows
from smallsample.rates.likelihood import (
    LikelihoodDerivatives,
    compute_beta_shapes,
    compute_likelihood_derivatives,
    compute_log_likelihood,
)
from smallsample.rates.prior.mixture import ZERO_OFFSET, LogitOffset, add_logit_variance
from smallsample.utils.arrays import Floats, Ints

_MAX_EXACT_ROWS = 2500  # more rows than this are binned
_SIZE_BIN_COUNT = 24  # half as many with offsets, which need more bins in each stratum
_NORMAL_SCORE_BIN_WIDTH = 0.08
# Each event count below this limit is its own class, and the larger counts share one.
_EVENT_COUNT_LIMIT = 12
_ALL_EVENTS_CLASS = 1e3  # every trial of the row is an event
_STRATUM_STRIDE = 1024  # stratum = size bin * stride + event class


@dataclass(frozen=True)
class WeightedSample:
    """Rows of counts, each of which represents `frequency_weights` groups.

    Parents and covariates add `offset` to the rows' priors. The other fields have shape (rows,).
    """

    successes: Floats
    failures: Floats
    frequency_weights: Floats
    offset: LogitOffset = ZERO_OFFSET

    @classmethod
    def from_rows(cls, successes: Floats, trials: Floats) -> WeightedSample:
        """Wrap the counts without compressing them. A row without trials has no weight."""
        return cls(successes, trials - successes, 1.0 * (trials > 0))

    @cached_property
    def has_offset(self) -> bool:
        """Whether parents or covariates affect the rows' priors."""
        return self.offset is not ZERO_OFFSET

    @cached_property
    def trials(self) -> Floats:
        """The number of trials of each row."""
        return self.successes + self.failures

    @cached_property
    def group_count(self) -> float:
        """The number of groups that the rows represent."""
        return float(self.frequency_weights.sum())

    @cached_property
    def empirical_logits(self) -> Floats:
        """The logits of the raw rates minus the offsets, smoothed by half an event."""
        alpha, beta = compute_beta_shapes(self.pooled_logit + self.offset.mean, np.log([0.5]))
        logits: Floats = np.log((self.successes + alpha) / (self.failures + beta))
        return logits - self.offset.mean

    @cached_property
    def pooled_logit(self) -> float:
        """The logit of the pooled rate, with each group's weight capped at twice the median."""
        median_trials = self.compute_quantiles(self.trials, np.array([0.5]))[0]
        weights = (
            self.frequency_weights * 2 * median_trials / np.maximum(self.trials, 2 * median_trials)
        )
        observed_odds = (weights @ self.successes + 0.5) / (weights @ self.failures + 0.5)
        logit = np.log(observed_odds)
        if self.has_offset:
            # Fixed-point iteration: match the expected odds, offsets included, to the observed.
            for _ in range(4):
                probabilities = special.expit(np.outer([1, -1], logit + self.offset.mean))
                expected_successes, expected_failures = probabilities @ (weights * self.trials)
                logit += np.log(observed_odds * expected_failures / expected_successes)
        return float(logit)

    def compute_log_likelihood(self, logit_mean: Floats, log_precision: Floats) -> Floats:
        """Return each row's beta-binomial log-likelihood, with its offset applied."""
        shapes = compute_beta_shapes(*self._apply_offset(logit_mean, log_precision))
        return compute_log_likelihood(self.successes, self.failures, *shapes)

    def compute_outlier_log_likelihood(self, logit_mean: Floats, log_precision: Floats) -> Floats:
        """Return `compute_log_likelihood` for components whose precision has no offset."""
        return self.compute_log_likelihood(logit_mean, log_precision - self.offset.log_precision)

    def compute_derivatives(
        self, logit_mean: Floats, log_precision: Floats
    ) -> LikelihoodDerivatives:
        """Return `compute_log_likelihood` with its derivatives in both arguments."""
        logit_mean, log_precision = self._apply_offset(logit_mean, log_precision)
        derivatives = compute_likelihood_derivatives(
            self.successes, self.failures, logit_mean, log_precision
        )
        # Chain rule through `_apply_offset`.
        offset_fraction = self.offset.variance * np.exp(log_precision)
        jacobian = 1 - offset_fraction
        return derivatives._replace(
            d_precision=jacobian * derivatives.d_precision,
            d2_mixed=jacobian * derivatives.d2_mixed,
            d2_precision=jacobian
            * (jacobian * derivatives.d2_precision - offset_fraction * derivatives.d_precision),
        )

    def compute_quantiles(self, values: Floats, levels: Floats) -> Floats:
        """Return the frequency-weighted quantiles of `values`, which has one entry per row."""
        order = np.argsort(values)
        midranks = np.cumsum(self.frequency_weights[order]) - self.frequency_weights[order] / 2
        return np.asarray(np.interp(levels * self.group_count, midranks, values[order]))

    def _apply_offset(self, logit_mean: Floats, log_precision: Floats) -> tuple[Floats, Floats]:
        """Add each row's offset to the logit mean, and its variance to the logit variance."""
        mean, variance, precision_offset = self.offset
        return logit_mean + mean, add_logit_variance(log_precision + precision_offset, variance)


class RowSelection(NamedTuple):
    """The indices of the `rows` that represent a table, and their `frequency_weights`."""

    rows: Ints
    frequency_weights: Floats

    def build_sample(
        self, successes: Floats, trials: Floats, offset: LogitOffset | None = None
    ) -> WeightedSample:
        """Take the selected rows of a table."""
        successes, trials = successes[self.rows], trials[self.rows]
        offset = offset.select_rows(self.rows) if offset else ZERO_OFFSET
        return WeightedSample(successes, trials - successes, self.frequency_weights, offset)


def build_weighted_sample(
    successes: Floats, trials: Floats, offset: LogitOffset | None = None
) -> WeightedSample:
    """Compress the groups that have trials. The result does not depend on the row order."""
    return select_rows(successes, trials, offset).build_sample(successes, trials, offset)


def select_rows(successes: Floats, trials: Floats, offset: LogitOffset | None) -> RowSelection:
    """Select the rows of `build_weighted_sample`."""
    rows: Ints = np.arange(successes.size)
    weights: Floats = np.ones(successes.size)
    if offset is None:
        rows, inverse = find_unique_rows(successes, trials)
        weights = np.bincount(inverse).astype(float)
    has_trials = trials[rows] > 0
    rows, weights = rows[has_trials], weights[has_trials]
    if rows.size > _MAX_EXACT_ROWS:
        means = offset.mean[rows] if offset else np.zeros(1)
        selected, weights = _bin_rows(successes[rows], trials[rows], weights, means)
        return RowSelection(rows[selected], weights)
    order = np.lexsort((successes[rows], trials[rows]))
    return RowSelection(rows[order], weights[order])


def _bin_rows(
    successes: Floats, trials: Floats, weights: Floats, offset: Floats
) -> tuple[Ints, Floats]:
    """Bin similar rows, and return the index of each bin's median row and the bin's total weight.

    Within a stratum, bins have equal width in the normal scores of the rates. Extreme rows, and
    each small event count, therefore get bins of their own.
    """
    # An event is the rarer outcome, so that successes and failures are treated symmetrically.
    events = successes
    if weights @ successes > weights @ (trials - successes):
        events, offset = trials - successes, -offset
    strata = _assign_strata(
        events, trials, _SIZE_BIN_COUNT // 2 if offset.any() else _SIZE_BIN_COUNT
    )
    order = np.argsort(np.log((events + 1e-3) / (trials - events + 1e-3)) - offset)
    order = order[np.argsort(strata[order], kind="stable")]
    strata, weights = strata[order], weights[order]

    cumulative_weights = np.cumsum(weights)
    starts_stratum = np.diff(strata, prepend=-1) != 0
    starts = np.flatnonzero(starts_stratum)
    lengths = np.diff(starts, append=successes.size)
    preceding_weights = np.repeat(cumulative_weights[starts] - weights[starts], lengths)
    stratum_weights = np.repeat(np.add.reduceat(weights, starts), lengths)
    quantile_levels = (cumulative_weights - weights / 2 - preceding_weights) / stratum_weights

    has_many_events = strata % _STRATUM_STRIDE == _EVENT_COUNT_LIMIT
    bin_widths = np.where(has_many_events, _NORMAL_SCORE_BIN_WIDTH, 0.3 if offset.any() else 1)
    score_bins = np.rint(special.ndtri(quantile_levels) / bin_widths)
    bin_starts = np.flatnonzero(starts_stratum | (np.diff(score_bins, prepend=0) != 0))
    bin_weights = np.add.reduceat(weights, bin_starts)
    medians = np.searchsorted(cumulative_weights, np.cumsum(bin_weights) - bin_weights / 2)
    return order[medians], bin_weights


def _assign_strata(events: Floats, trials: Floats, bin_count: int) -> np.typing.NDArray[np.int16]:
    """Cross equal-width bins of log(`trials`) with the class of the event count."""
    log_trials = np.log(trials)
    size_bins = np.floor(
        (log_trials - log_trials.min()) / max(np.ptp(log_trials), 1e-9) * (bin_count - 1e-9)
    )
    event_classes = np.where(
        events < _EVENT_COUNT_LIMIT,
        np.ceil(events),
        np.where(events < trials, _EVENT_COUNT_LIMIT, _ALL_EVENTS_CLASS),
    )
    strata: np.typing.NDArray[np.int16] = (size_bins * _STRATUM_STRIDE + event_classes).astype(
        np.int16
    )
    return strata
