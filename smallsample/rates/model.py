"""The model behind `estimate`: a table's counts, their prior, and the columns computed from them.

`RateModel.compute_columns` lists the steps. To add an output column, add its option to
`EstimateOptions`, its name to `_COLUMN_ORDER`, and a step to `compute_columns`, or to
`_summarize_posterior` if it needs only each row's posterior.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smallsample.errors import InputError
from smallsample.estimators import is_small_sample
from smallsample.rates.best_group import Candidates, compute_best_columns, compute_logit_bounds
from smallsample.rates.comparison import build_beta_pairs
from smallsample.rates.contrasts import apply_bound, build_contrast_columns, compare_groups
from smallsample.rates.formulas import Formula, build_formula
from smallsample.rates.grouping import MAX_CLASSES, find_unique_rows
from smallsample.rates.intervals import compute_confidence_interval
from smallsample.rates.options import LEARNT, LOWEST, POSTERIOR, EstimateOptions
from smallsample.rates.posterior import Posterior, TablePrior
from smallsample.rates.prior.learning import Prior, learn_prior_from_arrays
from smallsample.rates.prior.predictors import NO_PREDICTORS, Predictors
from smallsample.rates.representatives import Representatives, find_interpolation_nodes
from smallsample.rates.sequential import SEQUENTIAL, Counts, compute_sequential_interval
from smallsample.utils.arrays import Floats, Ints, map_in_threads, normalize_estimates, split_rows
from smallsample.utils.validation import check_values

type Columns = dict[str, NDArray[Any]]
# Computes columns from the posterior of some rows and the indices of those rows.
type _PosteriorFunction = Callable[[Posterior, Ints], Columns]

_BLOCK_SIZE = 2**16  # rows times components per thread task
_MAX_ROWS_WITHOUT_INTERPOLATION = 5_000  # for the comparisons between groups
_COLUMN_ORDER = (
    "estimate",
    "lower",
    "upper",
    "small_sample",
    "p_above",
    "p_better",
    "rate",
    "difference",
    "difference_lower",
    "difference_upper",
    "p_best",
    "expected_loss",
    "lift",
    "lift_lower",
    "lift_upper",
)


class RateModel:
    """The groups' `successes` and `trials`, with the `source` of their estimates.

    `source` is a closed-form estimator, `learnt_prior`, or a prior that is learnt from the counts.
    Methods that accept `class_total` rescale the posterior by it, as described in `Posterior`.
    """

    def __init__(
        self,
        successes: Floats,
        trials: Floats,
        options: EstimateOptions,
        learnt_prior: Prior | None = None,
        predictors: Predictors = NO_PREDICTORS,
    ) -> None:
        if (versus := options.versus) is not None:
            is_valid = (versus >= 0) & (versus < successes.size)
            check_values(is_valid, "versus", versus, f"there are {successes.size} rows")
        if learnt_prior and options.method != LEARNT:
            raise InputError(
                f"a learnt prior requires method 'learnt'; got method {options.method!r}. "
                "Omit the learnt prior, or omit method and m"
            )
        self.successes, self.trials = successes, trials
        self.options, self.predictors = options, predictors
        self.source: Prior | Formula = learnt_prior or self._fit_source()

    @property
    def learnt_prior(self) -> Prior | None:
        """The `source`, unless it is a formula."""
        return self.source if isinstance(self.source, Prior) else None

    @property
    def training_model(self) -> RateModel:
        """The model whose counts determine the prior. A subclass may use other counts."""
        return self

    def convert_prior(self, prior: TablePrior) -> TablePrior:
        """Convert a `prior` of the rates of `training_model` to one of this model's rates."""
        return prior

    def _fit_source(self) -> Prior | Formula:
        options, counts = self.options, (self.successes, self.trials)
        if options.method == LEARNT:
            return learn_prior_from_arrays(*counts, options.size_trend, self.predictors)
        return build_formula(
            options.method, *counts, prior=options.prior, m=options.m, p_d=options.p_d
        )

    @cached_property
    def prior(self) -> TablePrior:
        """The prior of the table's rows, from which every posterior quantity is computed."""
        if isinstance(self.source, Formula):
            return self.source.derive_prior(self.trials)
        return self.source.apply_to_table(
            self.successes, self.trials, self.options.size_trend, self.predictors
        )

    @cached_property
    def estimates(self) -> Floats:
        """The point estimate of each row."""
        if isinstance(self.source, Formula):
            return self.source.compute_estimates(self.successes, self.trials)
        return self.map_posteriors(lambda posterior, _: {"estimate": posterior.mean})["estimate"]

    @property
    def raw_rates(self) -> Floats:
        """The successes divided by the trials, or NaN without trials."""
        rates = np.full(self.trials.shape, np.nan)
        np.divide(self.successes, self.trials, out=rates, where=self.trials > 0)
        return rates

    def build_posterior(self, rows: Ints, class_total: Floats | None = None) -> Posterior:
        """Build the posterior of the rows with indices `rows`."""
        total = None if class_total is None else class_total[rows]
        prior = self.prior.select_rows(rows)
        return Posterior(prior, self.successes[rows], self.trials[rows], total)

    def map_posteriors(
        self, function: _PosteriorFunction, class_total: Floats | None = None
    ) -> Columns:
        """Apply `function` to the posteriors of all rows, in blocks and once per unique row."""
        representatives = self._find_unique_rows(class_total)
        columns = self._map_rows(function, class_total, representatives.rows)
        return {name: representatives.expand_values(values) for name, values in columns.items()}

    def _find_unique_rows(self, *keys: int | Floats | Ints | None) -> Representatives:
        """Deduplicate rows by their counts, their prior, and those `keys` that are arrays."""
        columns = [*self.prior.row_keys, *(key for key in keys if isinstance(key, np.ndarray))]
        if not columns:
            return self._unique_counts
        return Representatives(*find_unique_rows(self.successes, self.trials, *columns))

    @cached_property
    def _unique_counts(self) -> Representatives:
        return Representatives(*find_unique_rows(self.successes, self.trials))

    def _find_representatives(self, *keys: int | Floats | Ints | None) -> Representatives:
        """Deduplicate rows, or interpolate between them if many differ only in their counts."""
        unique = self._find_unique_rows(*keys)
        if unique is not self._unique_counts or unique.rows.size <= _MAX_ROWS_WITHOUT_INTERPOLATION:
            return unique
        nodes = find_interpolation_nodes(self.successes, self.trials)
        return nodes if 2 * nodes.rows.size < unique.rows.size else unique

    def _map_rows(
        self, function: _PosteriorFunction, class_total: Floats | None, rows: Ints
    ) -> Columns:
        values_per_row = self.prior.select_rows(rows[:1]).component_weights.size
        results = map_in_threads(
            lambda block: function(self.build_posterior(block, class_total), block),
            [rows[block] for block in split_rows(rows.size, _BLOCK_SIZE, values_per_row)],
        )
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}

    def compute_columns(self, class_total: Floats | None = None) -> Columns:
        """Compute the columns of `estimate`, in their output order."""
        options = self.options
        columns: Columns = {}
        is_formula = isinstance(self.source, Formula)
        if not is_formula or options.interval == POSTERIOR or options.above is not None:
            columns |= self.map_posteriors(self._summarize_posterior, class_total)
        if is_formula:
            estimates = self.estimates
            columns["estimate"] = estimates if class_total is None else estimates / class_total
        if options.interval == POSTERIOR:
            columns |= _extend_interval_to_estimate(columns)
        else:
            columns |= self._compute_confidence_columns()
        if options.bound:
            columns |= apply_bound(columns, options.bound)
        if options.versus is not None:
            columns |= self._compute_versus_columns(
                options.versus, columns["estimate"], class_total
            )
        if options.best:
            columns |= self._compute_best_columns(class_total)
        columns["small_sample"] = np.asarray(is_small_sample(self.successes, self.trials))
        columns["rate"] = self.raw_rates
        return {name: columns[name] for name in sorted(columns, key=_COLUMN_ORDER.index)}

    def _summarize_posterior(self, posterior: Posterior, _: Ints) -> Columns:
        """Compute the requested columns that need only each row's own `posterior`."""
        options, columns = self.options, {"estimate": posterior.mean}
        if options.interval == POSTERIOR:
            columns["lower"], columns["upper"] = posterior.compute_interval(options.two_sided_level)
        if options.above is not None:
            columns["p_above"] = posterior.compute_probability_above(options.above)
        return columns

    def _compute_confidence_columns(self) -> Columns:
        """Compute `lower` and `upper` by a frequentist method."""
        options, level = self.options, self.options.two_sided_level
        if options.interval == SEQUENTIAL and options.prior is not None:
            # A stated prior does not depend on the counts, so the confidence sequence may use it.
            prior = self.prior.select_rows(np.arange(self.trials.size))
            shapes = (prior.m * prior.mean).ravel(), (prior.m * (1 - prior.mean)).ravel()
            lower, upper = compute_sequential_interval(self.successes, self.trials, level, shapes)
            return {"lower": lower, "upper": upper}
        unique = self._unique_counts
        counts = self.successes[unique.rows], self.trials[unique.rows]
        lower, upper = compute_confidence_interval(*counts, options.interval, level)
        return {"lower": unique.expand_values(lower), "upper": unique.expand_values(upper)}

    def _compute_versus_columns(
        self, versus: int | Ints, estimates: Floats, class_total: Floats | None
    ) -> Columns:
        """Compare each row with its reference. All are NaN for a row that is its own reference."""
        representatives = self._find_representatives(class_total, versus)
        counts = Counts(self.successes, self.trials - self.successes)

        def compare_block(posterior: Posterior, rows: Ints) -> Columns:
            references = versus[rows] if isinstance(versus, np.ndarray) else np.array([versus])
            pairs = build_beta_pairs(
                posterior,
                self.build_posterior(references, class_total),
                self.prior.compute_correlation(rows, references),
            )
            group, reference = (
                counts.select_rows(indices) for indices in np.broadcast_arrays(rows, references)
            )
            return compare_groups(pairs, group, reference, self.options, self.trials.size)

        limits = self._map_rows(compare_block, class_total, representatives.rows)
        limits = {name: representatives.expand_values(values) for name, values in limits.items()}
        columns = build_contrast_columns(limits, estimates, estimates[versus], self.options)
        is_reference = np.arange(self.trials.size) == versus
        for column in columns.values():
            column[is_reference] = np.nan
        return columns

    def _compute_best_columns(self, class_total: Floats | None) -> Columns:
        """Compute `p_best` and `expected_loss` within each stratum."""
        strata = self.predictors.compute_strata(self.trials.size)
        lowest, max_group_count = self.options.best == LOWEST, int(np.bincount(strata).max())

        def summarize_candidates(posterior: Posterior, _: Ints) -> Columns:
            lower, upper = compute_logit_bounds(posterior, lowest, max_group_count)
            return {"mean": posterior.mean, "lower_bound": lower, "upper_bound": upper}

        representatives = self._find_representatives(class_total, strata if strata.any() else None)
        rows = representatives.rows
        summaries = self._map_rows(summarize_candidates, class_total, rows)
        columns = compute_best_columns(
            Candidates(rows, strata[rows], representatives.compute_frequencies(), **summaries),
            lowest,
            self.prior,
            lambda rows: self.build_posterior(rows, class_total),
        )
        return {name: representatives.expand_values(values) for name, values in columns.items()}


def _extend_interval_to_estimate(columns: Columns) -> Columns:
    """Widen the interval to contain the estimate, which it may not for a very skewed posterior."""
    return {
        "lower": np.minimum(columns["lower"], columns["estimate"]),
        "upper": np.maximum(columns["upper"], columns["estimate"]),
    }


def build_class_models(
    counts: Floats,
    options: EstimateOptions,
    priors: Sequence[Prior] | None = None,
    predictors: Predictors = NO_PREDICTORS,
) -> list[RateModel]:
    """Build a one-vs-rest model for each class, from `counts` of shape (n_groups, n_classes)."""
    if counts.ndim != 2 or not 2 <= counts.shape[1] <= MAX_CLASSES or not counts.size:
        raise InputError(
            f"counts must have shape (n_groups, n_classes) with 2 to {MAX_CLASSES} classes; "
            f"got shape {counts.shape}"
        )
    if options.prior is not None:
        raise InputError(
            f"prior cannot be used with several classes; got prior={options.prior!s:.60}. "
            "Omit it, and each class uses its pooled proportion"
        )
    if priors and len(priors) != counts.shape[1]:
        raise InputError(
            f"there are {counts.shape[1]} classes, but {len(priors)} priors; pass one per class"
        )
    trials = counts.sum(axis=1)
    return [
        RateModel(successes, trials, options, priors[index] if priors else None, predictors)
        for index, successes in enumerate(counts.T)
    ]


def compute_class_columns(models: Sequence[RateModel]) -> Columns:
    """Compute the columns of `estimate_classes`, with a row for each group and class."""
    estimates = np.column_stack([model.estimates for model in models])
    class_total = estimates.sum(axis=1)
    results = [model.compute_columns(np.where(class_total > 0, class_total, 1)) for model in models]
    columns = {
        name: np.column_stack([result[name] for result in results]).ravel() for name in results[0]
    }
    columns["estimate"] = normalize_estimates(estimates).ravel()
    return columns | _extend_interval_to_estimate(columns)
