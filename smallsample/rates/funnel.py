"""The control limits of a funnel plot, and the groups that lie outside them.

The limits are quantiles of the prior predictive distribution of an in-control group: the
beta-binomial mixture under the group's prior, without the components that represent outliers. In a
small table that prior is learnt without the outliers, which would otherwise widen their own limits.
See Spiegelhalter (2005), "Funnel plots for comparing institutional performance".
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.rates import beta
from smallsample.rates.formulas import compute_pooled_rate
from smallsample.rates.grouping import find_unique_rows
from smallsample.rates.model import Columns, RateModel
from smallsample.rates.posterior import Components, FixedBetaPrior, RowPriors, TablePrior
from smallsample.rates.prior.diagnostics import MIN_CLUSTER_PROPORTION
from smallsample.rates.prior.learning import learn_prior_from_arrays
from smallsample.rates.ratios import RatioModel
from smallsample.utils.arrays import Bools, Floats, Ints, map_in_threads, split_rows

PRIOR, BINOMIAL = LIMIT_TYPES = ("prior", "binomial")
INNER_TAIL_PROBABILITY = 0.025  # beyond each 95% limit
OUTER_TAIL_PROBABILITY = 0.001  # beyond each 99.8% limit

# A component represents outliers if it holds fewer than _MIN_CLUSTER_SIZE groups. As a mixing
# weight, that threshold is clipped to [MIN_CLUSTER_PROPORTION, _MAX_OUTLIER_PROPORTION].
_MIN_CLUSTER_SIZE = 4
_MAX_OUTLIER_PROPORTION = 0.3
_MIN_COMPONENT_WEIGHT = 1e-4
_MIN_TAIL_PROBABILITY = 1e-9  # smaller probabilities are too imprecise to sort by
_CURVE_POINT_COUNT = 200
_BISECTION_STEPS = 22
_MAX_ABS_LOGIT = 30.0
_MEDIAN_SAMPLE_SIZE = 1000  # rows that are searched for the median prior mean
_BLOCK_SIZE = 2**12  # rows per thread task
_BINOMIAL_CONCENTRATION = 1e14
# In a larger table, one group has a negligible influence, and the prior is nearly certain. It is
# then not learnt again, and its mixtures are merged.
_MAX_SMALL_TABLE_SIZE = 500
# The candidates for exclusion are at most this proportion and number of the groups.
_MAX_CANDIDATE_PROPORTION = 0.25
_MAX_CANDIDATE_COUNT = 10
_CANDIDATE_TAIL_PROBABILITY = 0.1


class ControlLimits(NamedTuple):
    """Lower and upper limits. A limit is the end of the range if no count lies beyond it."""

    low: Floats
    high: Floats


@dataclass(frozen=True)
class Funnel:
    """The data of a funnel plot.

    `trials` and `rate` are the groups' points; with `has_ratios`, they are the expected counts and
    the raw ratios. The curves `centre`, `inner` and `outer` are evaluated at `sizes`.
    `outlier_indices` has the groups beyond their outer limits, most extreme first, and
    `outlier_names` the names of the first few.

    If groups of equal size have different limits, the curves are those of a typical group, and
    `group_limits` has every group's outer limits. Otherwise it is None.
    """

    trials: Floats
    rate: Floats
    sizes: Floats
    centre: Floats
    inner: ControlLimits
    outer: ControlLimits
    outlier_indices: Ints
    outlier_names: list[str]
    group_limits: ControlLimits | None
    has_ratios: bool


def validate_limit_type(limit_type: str) -> None:
    """Raise InputError unless `limit_type` is in `LIMIT_TYPES`."""
    if limit_type not in LIMIT_TYPES:
        raise build_unknown_name_error("funnel limits", str(limit_type), LIMIT_TYPES)


class FunnelModel:
    """The control limits of the groups of `model`, on the scale of its raw rates or raw ratios.

    With `limit_type` 'binomial', every in-control group has the pooled rate, the mean of a fixed
    prior, or its expected rate. `has_saved_prior` keeps the model's prior from being learnt again.
    """

    def __init__(
        self, model: RateModel, limit_type: str = PRIOR, has_saved_prior: bool = False
    ) -> None:
        validate_limit_type(limit_type)
        self.limit_type, self._model = limit_type, model
        self.has_ratios = isinstance(model, RatioModel)
        if isinstance(model, RatioModel):
            dispersion = model.expected.dispersion if limit_type == PRIOR else 1
            self.values, self._sizes = model.raw_ratios, model.expected_counts
            self._trials = model.observed.trials * (self._sizes > 0) / dispersion
            self._divisors = np.maximum(model.expected.rates, 1e-100)
            self._reference_rate = model.reference_rate
        else:
            self.values, self._sizes, self._trials = model.raw_rates, model.trials, model.trials
            self._divisors, self._reference_rate = np.ones(model.trials.size), 1.0
        self._rows = np.flatnonzero(self._trials > 0)
        if not self._rows.size:
            raise InputError(
                "a funnel plot needs a group with trials; got trials=0 for every group"
            )
        if limit_type == BINOMIAL:
            self._prior: TablePrior = self._build_binomial_prior()
        elif has_saved_prior or model.options.has_fixed_prior:
            self._prior = model.prior
        else:
            self._prior = self._learn_prior_without_outliers()

    @cached_property
    def limits(self) -> ControlLimits:
        """The outer limits of every group. They are NaN without trials."""
        rows = self._rows
        keys = (self._trials, self._divisors, *self._prior.row_keys)
        first_indices, inverse = find_unique_rows(*(key[rows] for key in keys))

        def compute_block(block: slice) -> Floats:
            indices = rows[first_indices[block]]
            prior = self._select_rows(self._prior, indices)
            return np.array(prior.compute_limits(self._trials[indices], OUTER_TAIL_PROBABILITY))

        blocks = map_in_threads(compute_block, split_rows(first_indices.size, _BLOCK_SIZE))
        limits = np.full((2, self.values.size), np.nan)
        limits[:, rows] = np.hstack(blocks)[:, inverse] / self._divisors[rows]
        return ControlLimits(*limits)

    @cached_property
    def outlier_indices(self) -> Ints:
        """The rows beyond their outer limits, sorted by tail probability and then by z-score."""
        low, high = self.limits
        # The tolerance covers the rounding of a ratio whose rate is 1.
        rows = np.flatnonzero((self.values < low) | (self.values > high * (1 + 1e-15)))
        return self._sort_rows(self._prior, rows)[0] if rows.size else rows

    def compute_columns(self) -> Columns:
        """Compute the columns `outlier`, `funnel_lower` and `funnel_upper`."""
        is_outlier = np.zeros(self.values.size, bool)
        is_outlier[self.outlier_indices] = True
        low, high = self.limits
        return {"outlier": is_outlier, "funnel_lower": low, "funnel_upper": high}

    def build_funnel(self, max_names: int, get_names: Callable[[Ints], list[str]]) -> Funnel:
        """Build the plot's data, and name up to `max_names` outliers by `get_names(rows)`."""
        rows = self._rows
        min_size = float(self._sizes[rows].min())
        min_size = min_size / 1.3 if self.has_ratios else min(min_size, max(min_size / 1.3, 1))
        sizes = np.geomspace(min_size, self._sizes.max() * 1.3, _CURVE_POINT_COUNT)
        has_row_priors = bool(self._prior.row_keys)
        curve_rows = self._find_median_row() if has_row_priors else rows
        divisor = float(np.median(self._divisors[rows]))
        curves = self._interpolate_priors(curve_rows, sizes, divisor)
        trials = sizes * np.median(self._trials[rows] / self._sizes[rows])
        inner, outer = (
            ControlLimits(*np.divide(curves.compute_limits(trials, tail), divisor))
            for tail in (INNER_TAIL_PROBABILITY, OUTER_TAIL_PROBABILITY)
        )
        return Funnel(
            trials=self._sizes,
            rate=self.values,
            sizes=sizes,
            centre=curves.mean / divisor,
            inner=inner,
            outer=outer,
            outlier_indices=self.outlier_indices,
            outlier_names=get_names(self.outlier_indices[:max_names]),
            group_limits=self.limits if has_row_priors or self.has_ratios else None,
            has_ratios=self.has_ratios,
        )

    def _build_binomial_prior(self) -> FixedBetaPrior:
        model = self._model
        mean = self._reference_rate if self.has_ratios else model.options.prior
        mean = compute_pooled_rate(model.successes, model.trials) if mean is None else mean
        means = np.broadcast_to(np.asarray(mean, float), model.trials.shape)
        return FixedBetaPrior(means, np.full(means.shape, _BINOMIAL_CONCENTRATION))

    def _learn_prior_without_outliers(self) -> TablePrior:
        """Exclude the most extreme groups, then restore all that lie within the others' limits.

        Excluding several at first keeps two outliers from masking each other. A formula does not
        model the variance between groups, so its limits also use a learnt prior.
        """
        model = self._model
        rows: Ints = self._rows
        full_prior = model.prior if model.learnt_prior else self._learn_prior(rows[:0])
        if rows.size > _MAX_SMALL_TABLE_SIZE:
            return full_prior
        rows, tails = self._sort_rows(full_prior, rows)
        max_count = min(int(_MAX_CANDIDATE_PROPORTION * rows.size), _MAX_CANDIDATE_COUNT)
        excluded = rows[tails < _CANDIDATE_TAIL_PROBABILITY][:max_count]
        while excluded.size:
            prior = self._learn_prior(excluded)
            excluded, tails = self._sort_rows(prior, excluded)
            if (tails < OUTER_TAIL_PROBABILITY).all():
                return prior
            excluded = excluded[tails < OUTER_TAIL_PROBABILITY]
        return full_prior

    def _learn_prior(self, excluded_rows: Ints) -> TablePrior:
        """Learn the prior of every row from the counts of all but `excluded_rows`."""
        model = self._model.training_model
        successes, trials = model.successes.copy(), model.trials.copy()
        successes[excluded_rows] = trials[excluded_rows] = 0
        arguments = (successes, trials, model.options.size_trend, model.predictors)
        applied = learn_prior_from_arrays(*arguments).apply_to_table(*arguments)
        return self._model.convert_prior(replace(applied, trials=model.trials))

    def _select_rows(
        self, prior: TablePrior, rows: Ints, divisor: float | None = None
    ) -> _InControlPrior:
        """Return the priors of the rates of `rows`, for their expected rates or for `divisor`."""
        divisors = self._divisors[rows] if divisor is None else np.full(rows.size, divisor)
        priors = prior.select_rows(rows)
        return _InControlPrior.from_row_priors(
            priors.leave_one_out or priors, divisors / self._reference_rate, self.values.size
        )

    def _sort_rows(self, table_prior: TablePrior, rows: Ints) -> tuple[Ints, Floats]:
        """Sort `rows` from the most extreme, and return them with their tail probabilities."""
        prior, trials = self._select_rows(table_prior, rows), self._trials[rows]
        successes = np.minimum(self.values[rows] * self._divisors[rows], 1) * trials
        expected = trials * prior.mean
        is_high = successes > expected
        counts = np.where(is_high, trials - successes, successes)
        tails = prior.reflect_rows(is_high).compute_cdf(counts, trials)
        variance = expected * (1 - prior.mean) * (1 + trials / (prior.a + prior.b)[:, 0])
        squared_z = (successes - expected) ** 2 / np.maximum(variance, 1e-300)
        order = np.lexsort((-squared_z, tails.clip(_MIN_TAIL_PROBABILITY)))
        return rows[order], tails[order]

    def _find_median_row(self) -> Ints:
        """Return an array with the row that has about the median prior mean or expected rate."""
        rows = self._rows[:: 1 + self._rows.size // _MEDIAN_SAMPLE_SIZE]
        means = np.broadcast_to(self._prior.select_rows(rows).rate, rows.shape)
        means = self._divisors[rows] if self.has_ratios else means
        return rows[np.argsort(means)[[rows.size // 2]]]

    def _interpolate_priors(self, rows: Ints, sizes: Floats, divisor: float) -> _InControlPrior:
        """Interpolate the priors of `rows` at `sizes`, linearly in log(size)."""
        row_sizes, first_indices = np.unique(self._sizes[rows], return_index=True)
        positions = np.interp(np.log(sizes), np.log(row_sizes), np.arange(row_sizes.size))
        neighbours = np.append(np.floor(positions), np.ceil(positions)).astype(int)
        fraction = (positions % 1)[:, None]
        prior = self._select_rows(self._prior, rows[first_indices[neighbours]], divisor)
        pairs = (np.split(array, 2) for array in prior)
        return _InControlPrior(*(left + fraction * (right - left) for left, right in pairs))


class _InControlPrior(NamedTuple):
    """The prior of in-control groups' rates: Beta mixtures of shape (n_rows, n_components)."""

    weight: Floats
    a: Floats
    b: Floats

    @classmethod
    def from_row_priors(cls, prior: RowPriors, scales: Floats, group_count: int) -> _InControlPrior:
        """Remove the outlier components of `prior`, and multiply each row's rate by its scale."""
        threshold = np.clip(
            _MIN_CLUSTER_SIZE / group_count, MIN_CLUSTER_PROPORTION, _MAX_OUTLIER_PROPORTION
        )
        weight = prior.component_weights
        weight = weight * (weight >= np.minimum(threshold, weight.max(axis=2, keepdims=True)))
        weight = weight / weight.sum(axis=2, keepdims=True) * prior.mixture_weights[:, None]
        variance = (prior.mean * (1 - prior.mean) + prior.m * prior.variance) / (prior.m + 1)
        weight, mean, variance = np.broadcast_arrays(weight, prior.mean, variance)
        if group_count > _MAX_SMALL_TABLE_SIZE:
            weight, mean, variance = (
                x[:, None] for x in Components(weight, mean, variance).merge()
            )
        scale = scales[:, None, None]
        if (scales != 1).any():  # a scaled rate must remain below 1
            scale = np.minimum(scale, np.maximum(1, 1 / (mean + np.sqrt(variance))))
        arrays = np.broadcast_arrays(
            weight, *beta.match_beta_moments(scale * mean, scale**2 * variance)
        )
        mask = arrays[0].max(axis=0) > _MIN_COMPONENT_WEIGHT
        weight, a, b = (array[:, mask] for array in arrays)
        return cls(weight / weight.sum(axis=1, keepdims=True), a, b)

    @property
    def mean(self) -> Floats:
        mean: Floats = (self.weight * self.a / (self.a + self.b)).sum(axis=1)
        return mean

    def select_rows(self, rows: Ints) -> _InControlPrior:
        return _InControlPrior(*(array[rows] for array in self))

    def reflect_rows(self, mask: Bools | bool = True) -> _InControlPrior:
        """Exchange successes and failures for the rows in `mask`."""
        swap = np.reshape(mask, (-1, 1))
        return self._replace(a=np.where(swap, self.b, self.a), b=np.where(swap, self.a, self.b))

    def compute_cdf(self, successes: Floats, trials: Floats) -> Floats:
        """Compute the predictive probability of at most `successes` in `trials`.

        It equals the probability that a Beta(successes + 1, failures) variate exceeds the rate.
        """
        a, b, c, d = (shape.ravel() for shape in self._broadcast_shapes(successes, trials))
        component_cdf = beta.compute_exceedance_probability(a, b, c, d).reshape(self.a.shape)
        cdf: Floats = (self.weight * component_cdf).sum(axis=1)
        return cdf

    def _broadcast_shapes(self, successes: Floats, trials: Floats) -> tuple[Floats, ...]:
        failures = np.maximum(trials - successes, 1e-9)
        return tuple(np.broadcast_arrays(successes[:, None] + 1, failures[:, None], self.a, self.b))

    def compute_limits(self, trials: Floats, tail: float) -> ControlLimits:
        """Compute the raw rates at which each tail probability equals `tail`.

        `compute_cdf` is continuous in the successes, so a count is beyond a limit exactly if its
        tail probability is below `tail`.
        """
        lower = self._compute_lower_limit(trials, tail)
        return ControlLimits(lower, 1 - self.reflect_rows()._compute_lower_limit(trials, tail))

    def _compute_lower_limit(self, trials: Floats, tail: float) -> Floats:
        """Find the lower limit by bisection on the logit scale."""
        limit = np.zeros(trials.shape)
        rows = np.flatnonzero(self.compute_cdf(np.zeros(trials.shape), trials) < tail)
        prior, trials, logit = self.select_rows(rows), trials[rows], np.zeros(rows.size)
        for step in _MAX_ABS_LOGIT / 2 ** np.arange(1, _BISECTION_STEPS + 1):
            is_below = prior.compute_cdf(trials * special.expit(logit), trials) < tail
            logit += np.where(is_below, step, -step)
        limit[rows] = special.expit(logit)
        return limit
