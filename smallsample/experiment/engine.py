"""Compute the errors of methods as sums over outcomes of weight times loss.

The exact and the simulated error differ only in their weights, so each loss is computed once.
A cell is one combination of probability, size and method. A source is a probability from which a
cell's sample is drawn; it differs from the cell's true probability only if `d_s` > 0.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from smallsample.experiment.losses import DEFAULT_LOSSES, Loss, Losses, bias
from smallsample.experiment.method import Method
from smallsample.experiment.outcomes import (
    Outcomes,
    SampleSize,
    concatenate_outcomes,
    enumerate_samples,
    estimate_outcome_count,
)
from smallsample.experiment.sampling import encode_outcomes
from smallsample.experiment.window_variance import VarianceFunction, build_variance_function
from smallsample.utils.arrays import Bools, Floats, Ints, split_rows
from smallsample.utils.distortion import list_source_probabilities

_MAX_BATCH_OUTCOMES = 2**16  # per call of an estimator, unless one sample has more


class Simulation(NamedTuple):
    """The number of windows, and a function that returns their histogram for a p and a size."""

    window_count: int
    get_histogram: Callable[[float, SampleSize], Outcomes]


def compute_errors(
    probabilities: Sequence[float],
    sizes: Sequence[SampleSize],
    methods: Sequence[Method],
    simulation: Simulation | None = None,
    grid: Sequence[float] | None = None,
    losses: Losses | None = None,
) -> dict[str, Floats]:
    """Compute the metric columns of errors.parquet, each of shape (probabilities, sizes, methods).

    The metrics are `mae`, `rmse`, `sd` (the standard deviation of the absolute error) and the
    extra `losses`, both exact and simulated. Simulated values are NaN without `simulation`.
    `grid` is the ascending list of probabilities along which `d_s` steps, by default
    `probabilities`. Histograms are requested in ascending order of p.
    """
    grid = grid or probabilities
    terms = [_list_terms(probabilities, grid, method) for method in methods]
    sources = np.unique(np.concatenate([method_terms.sources for method_terms in terms])).tolist()
    shape = (len(probabilities), len(sizes), len(methods))
    cells = np.arange(math.prod(shape)).reshape(shape)
    totals = _LossTotals(cells.size, simulation is not None, losses or {})
    for source_slice, size_slice in _split_samples(sources, sizes):
        batch = _OutcomeBatch(sources[source_slice], sizes[size_slice], simulation)
        for index, method in enumerate(methods):
            batch.add_losses(totals, cells[:, size_slice, index], method, terms[index])
    return {name: values.reshape(shape) for name, values in totals.to_columns().items()}


def build_cell_columns(
    probabilities: Sequence[float],
    sizes: Sequence[SampleSize],
    methods: Sequence[Method],
    metrics: dict[str, Floats],
) -> dict[str, tuple[Sequence[Any], NDArray[Any]] | NDArray[Any]]:
    """Flatten `metrics` to one row per cell. A text column is a pair of (categories, codes)."""
    p_index, size_index, method_index = np.indices(metrics["mae"].shape, np.int32).reshape(3, -1)
    return {
        "p": np.array(probabilities)[p_index],
        "size": ([str(size) for size in sizes], size_index),
        "method": ([method.name for method in methods], method_index),
        "p_d": np.array([float(method.p_d) for method in methods])[method_index],
        "d_s": np.array([method.d_s for method in methods])[method_index],
        **{name: values.ravel() for name, values in metrics.items()},
    }


def compute_expected_losses(
    methods: Sequence[Method], size: SampleSize, loss: Loss, p: Floats
) -> Floats:
    """Compute the exact mean `loss`, of shape (methods, p), for ascending `p`.

    Each call of an estimator covers many values of `p`.
    """
    max_outcomes = max(estimate_outcome_count(size, point) for point in (p[0], 0.5, p[-1]))
    means = []
    for chunk in split_rows(p.size, 1 + _MAX_BATCH_OUTCOMES // max_outcomes):
        samples = _Samples.enumerate_exact([size], p[chunk].tolist())
        means.append([samples.compute_mean_loss(method, loss, p[chunk])[0] for method in methods])
    return np.hstack(means)


class _Terms(NamedTuple):
    """The weighted terms of one method's cells: one per true p and source, sorted by source."""

    sources: Floats
    p: Floats
    p_indices: Ints
    weights: Floats


def _list_terms(probabilities: Sequence[float], grid: Sequence[float], method: Method) -> _Terms:
    terms = []
    for p_index, p in enumerate(probabilities):
        grid_index = bisect_left(grid, p)
        sources = list_source_probabilities(grid, grid_index, method.d_s, method.d_s_extreme)
        terms += [(source, p, p_index, 1 / len(sources)) for source in sources]
    source_column, p_column, p_indices, weights = np.array(sorted(terms), dtype=float).T
    return _Terms(source_column.copy(), p_column, p_indices.astype(np.intp), weights)


class _LossMean(NamedTuple):
    """A loss's exact and simulated means, and the Monte Carlo variance of the simulated one."""

    exact: Floats
    simulated: Floats
    variance: Floats


class _LossTotals:
    """The mean of each loss in each cell, accumulated over the cell's sources."""

    def __init__(self, cell_count: int, is_simulated: bool, extra_losses: Losses) -> None:
        initial = 0.0 if is_simulated else np.nan
        self.exact = {name: np.zeros(cell_count) for name in DEFAULT_LOSSES}
        self.simulated = {name: np.full(cell_count, initial) for name in DEFAULT_LOSSES}
        self.mae_variance = np.full(cell_count, initial)
        self.extra_losses = extra_losses
        self.extra_means = {
            name: _LossMean(
                np.zeros(cell_count), np.full(cell_count, initial), np.full(cell_count, initial)
            )
            for name in extra_losses
        }
        # The standard error of the column `variance` needs the covariance of MSE and bias, which
        # follows from the variances of the MSE and of their sum.
        self.has_bias = extra_losses.get("bias") is bias
        self.mse_variance = np.full(cell_count if self.has_bias else 0, initial)
        self.mse_plus_bias_variance = self.mse_variance.copy()

    def to_columns(self) -> dict[str, Floats]:
        """Return the metric columns of errors.parquet."""
        mae, mse = self.simulated["absolute"], self.simulated["squared"]
        exact_mae, exact_mse = self.exact["absolute"], self.exact["squared"]
        columns = {
            "mae": mae,
            "mae_se": _clipped_sqrt(self.mae_variance),
            "rmse": _clipped_sqrt(mse),
            "sd": _clipped_sqrt(mse - mae**2),
            "exact_mae": exact_mae,
            "exact_rmse": _clipped_sqrt(exact_mse),
            "exact_sd": _clipped_sqrt(exact_mse - exact_mae**2),
        }
        bias_metrics = self._derive_bias_metrics() if self.has_bias else {}
        for name, mean in (self.extra_means | bias_metrics).items():
            columns[name], columns[f"{name}_se"] = mean.simulated, _clipped_sqrt(mean.variance)
            columns[f"exact_{name}"] = mean.exact
        return columns

    def _derive_bias_metrics(self) -> dict[str, _LossMean]:
        """Derive the absolute bias, and the estimator's variance with its delta-method error."""
        exact, simulated, bias_variance = self.extra_means["bias"]
        covariance = (self.mse_plus_bias_variance - self.mse_variance - bias_variance) / 2
        return {
            "abs_bias": _LossMean(np.abs(exact), np.abs(simulated), bias_variance),
            "variance": _LossMean(
                np.maximum(self.exact["squared"] - exact**2, 0),
                np.maximum(self.simulated["squared"] - simulated**2, 0),
                self.mse_variance - 4 * exact * covariance + 4 * exact**2 * bias_variance,
            ),
        }


@dataclass(frozen=True)
class _Samples:
    """The concatenated outcomes of several samples, each of one size and one source."""

    outcomes: Outcomes
    lengths: Ints  # each sample's number of outcomes
    binomial_trials: Ints  # 0 for a stopping rule, or a source of 0 or 1
    frequencies: Floats | None = None  # of each outcome among the simulated windows

    @classmethod
    def enumerate_exact(cls, sizes: Sequence[SampleSize], sources: Sequence[float]) -> _Samples:
        """Enumerate a sample for each size and, within it, each source."""
        is_random = np.array([0 < source < 1 for source in sources])
        binomial_trials = np.array([size.length for size in sizes])[:, None] * is_random
        return cls(*enumerate_samples(sizes, sources), binomial_trials.ravel())

    @cached_property
    def starts(self) -> Ints:
        """The index of each sample's first outcome."""
        starts: Ints = self.lengths.cumsum() - self.lengths
        return starts

    def select(self, indices: Ints) -> _Samples:
        """Return the samples at `indices`, which may repeat."""
        if np.array_equal(indices, np.arange(self.lengths.size)):
            return self
        lengths = self.lengths[indices]
        offsets = self.starts[indices] - (lengths.cumsum() - lengths)
        rows = np.arange(lengths.sum()) + offsets.repeat(lengths)
        return _Samples(
            self.outcomes.take(rows),
            lengths,
            self.binomial_trials[indices],
            None if self.frequencies is None else self.frequencies.take(rows),
        )

    def sum_by_sample(self, values: Floats) -> Floats:
        """Sum `values`, which has one element per outcome, within each sample."""
        return np.add.reduceat(values, self.starts)

    def compute_losses(
        self, method: Method, p: Floats, losses: Losses = DEFAULT_LOSSES
    ) -> dict[str, Floats]:
        """Compute each loss of each outcome. `p` holds each sample's true probability."""
        successes, trials, _ = self.outcomes
        return method.compute_losses(successes, trials, p.repeat(self.lengths), losses)

    def compute_mean_loss(self, method: Method, loss: Loss, p: Floats) -> tuple[Floats, Floats]:
        """Return the exact mean `loss` of each sample at its true `p`, and each outcome's loss.

        Every outcome has positive probability, so one infinite loss makes the mean infinite.
        """
        extended, is_original = self._with_extreme_outcomes
        values = extended.compute_losses(method, p, {"loss": loss})["loss"]
        is_infinite = np.logical_or.reduceat(np.isinf(values), extended.starts)
        means = _sum_weighted(values, extended.outcomes.weights, extended.starts)
        return np.where(is_infinite, np.inf, means), values[is_original]

    @cached_property
    def _with_extreme_outcomes(self) -> tuple[_Samples, Bools | slice]:
        """Append 0 and n successes with weight 0 to each sample whose tails were omitted.

        A loss may be infinite there. The second result selects the original outcomes.
        """
        is_truncated = self.lengths <= self.binomial_trials
        if not is_truncated.any():
            return replace(self), slice(None)  # a copy, since a reference cycle would delay freeing
        ends = (self.starts + self.lengths)[is_truncated].repeat(2)
        trials = self.binomial_trials[is_truncated].repeat(2)
        extremes = Outcomes(trials * (np.arange(trials.size) % 2), trials, np.zeros(trials.size))
        is_original = np.insert(np.ones(self.outcomes.weights.size, dtype=bool), ends, False)
        columns = zip(self.outcomes, extremes, strict=True)
        outcomes = Outcomes(*(np.insert(old, ends, new) for old, new in columns))
        lengths = self.lengths + 2 * is_truncated
        return _Samples(outcomes, lengths, self.binomial_trials), is_original


class _OutcomeBatch:
    """The samples of several sizes at several ascending sources, with their simulated windows."""

    def __init__(
        self, sources: Sequence[float], sizes: Sequence[SampleSize], simulation: Simulation | None
    ) -> None:
        self._sources, self._size_count = np.array(sources), len(sizes)
        self._samples = _Samples.enumerate_exact(sizes, sources)
        # For each sample, the number of exact outcomes and their variance function.
        self._variance_functions: list[tuple[int, VarianceFunction]] = []
        if simulation:
            self._add_windows(sources, sizes, simulation)

    def _add_windows(
        self, sources: Sequence[float], sizes: Sequence[SampleSize], simulation: Simulation
    ) -> None:
        samples, parts, counts = self._samples, [], []
        histograms = {key: simulation.get_histogram(*key) for key in product(sources, sizes)}
        bounds = zip(samples.starts.tolist(), samples.lengths.tolist(), strict=True)
        for (size, source), (start, length) in zip(product(sizes, sources), bounds, strict=True):
            exact = samples.outcomes.take(np.arange(start, start + length))
            function = build_variance_function(size, source, exact, simulation.window_count)
            self._variance_functions.append((length, function))
            outcomes, outcome_counts = _merge_observed(exact, histograms[source, size])
            parts.append(outcomes)
            counts.append(outcome_counts)
        self._samples = _Samples(
            concatenate_outcomes(parts),
            np.array([part.weights.size for part in parts]),
            samples.binomial_trials,
            np.concatenate(counts) / simulation.window_count,
        )

    def add_losses(self, totals: _LossTotals, cells: Ints, method: Method, terms: _Terms) -> None:
        """Add to `totals` the mean losses of those `terms` of `method` whose source is here.

        `cells` holds the indices into `totals`, by true probability and size.
        """
        first = terms.sources.searchsorted(self._sources[0])
        rows = np.arange(first, terms.sources.searchsorted(self._sources[-1], "right"))
        sample_indices = np.arange(self._samples.lengths.size).reshape(self._size_count, -1)
        max_outcomes = int(self._samples.lengths[sample_indices].sum(axis=0).max())
        for chunk in split_rows(rows.size, _MAX_BATCH_OUTCOMES, max_outcomes):
            selected = rows[chunk]
            self._add_terms(
                totals,
                cells[terms.p_indices[selected]].T.ravel(),
                method,
                sample_indices[:, self._sources.searchsorted(terms.sources[selected])].ravel(),
                np.tile(terms.p[selected], self._size_count),
                np.tile(terms.weights[selected], self._size_count),
            )

    def _add_terms(
        self,
        totals: _LossTotals,
        cells: Ints,
        method: Method,
        sample_indices: Ints,
        p: Floats,
        weights: Floats,
    ) -> None:
        """Add one weighted term for each element of `cells`, `sample_indices`, `p` and `weights`.

        Terms are added in order, so that rounding does not depend on the batch.
        """
        samples = self._samples.select(sample_indices)

        def add_means(total: Floats, means: Floats) -> None:
            np.add.at(total, cells, weights * means)

        def add_variances(total: Floats, values: Floats) -> None:
            """Add each term's contribution to a mean's variance; the sources are independent."""
            functions = map(self._variance_functions.__getitem__, sample_indices.tolist())
            variances = [
                function(values[start : start + count].copy())
                for start, (count, function) in zip(samples.starts.tolist(), functions, strict=True)
            ]
            add_means(total, weights * np.array(variances))

        losses = samples.compute_losses(method, p)
        for name, values in losses.items():
            add_means(totals.exact[name], samples.sum_by_sample(values * samples.outcomes.weights))
        # One loss at a time, so that no loss affects the quadrature, and the rounding, of another.
        extra_losses = {
            name: samples.compute_mean_loss(method, loss, p)
            for name, loss in totals.extra_losses.items()
        }
        for name, (exact, _) in extra_losses.items():
            add_means(totals.extra_means[name].exact, exact)
        if samples.frequencies is None:
            return

        for name, values in losses.items():
            add_means(totals.simulated[name], samples.sum_by_sample(values * samples.frequencies))
        add_variances(totals.mae_variance, losses["absolute"])
        for name, (exact, values) in extra_losses.items():
            mean = totals.extra_means[name]
            add_means(mean.simulated, _sum_weighted(values, samples.frequencies, samples.starts))
            add_variances(mean.variance, np.where(np.isinf(values), 0, values))
            mean.variance[cells[np.isinf(exact)]] = np.inf
        if totals.has_bias:
            add_variances(totals.mse_variance, losses["squared"])
            squared_plus_bias = losses["squared"] + extra_losses["bias"][1]
            add_variances(totals.mse_plus_bias_variance, squared_plus_bias)


def _split_samples(
    sources: Sequence[float], sizes: Sequence[SampleSize]
) -> Iterator[tuple[slice, slice]]:
    """Yield slices of `sources` and of `sizes` whose outcomes fit in one batch."""

    def estimate_counts(source: float) -> list[int]:
        return [estimate_outcome_count(size, source) for size in sizes]

    source_counts = [sum(estimate_counts(source)) for source in sources]
    for source_slice in _split_counts(source_counts):
        # Several sources are batched only if all their sizes fit, so the first one decides.
        for size_slice in _split_counts(estimate_counts(sources[source_slice.start])):
            yield source_slice, size_slice


def _split_counts(outcome_counts: Sequence[int]) -> Iterator[slice]:
    """Yield slices of `outcome_counts` that fit in one batch, or have one element."""
    start = batch_count = 0
    for index, count in enumerate(outcome_counts):
        if batch_count and batch_count + count > _MAX_BATCH_OUTCOMES:
            yield slice(start, index)
            start, batch_count = index, 0
        batch_count += count
    yield slice(start, len(outcome_counts))


def _merge_observed(exact: Outcomes, observed: Outcomes) -> tuple[Outcomes, Floats]:
    """Append any `observed` outcomes missing from `exact`; also return each outcome's count."""
    exact_keys = encode_outcomes(exact.successes, exact.trials)
    observed_keys = encode_outcomes(observed.successes, observed.trials)
    order = np.argsort(exact_keys, kind="stable")
    indices = order[np.minimum(np.searchsorted(exact_keys[order], observed_keys), order.size - 1)]
    is_matched = exact_keys[indices] == observed_keys
    counts = np.bincount(indices[is_matched], observed.weights[is_matched], exact_keys.size)
    if is_matched.all():
        return exact, counts
    outcomes = Outcomes(
        np.append(exact.successes, observed.successes[~is_matched]),
        np.append(exact.trials, observed.trials[~is_matched]),
        np.append(exact.weights, np.zeros(np.count_nonzero(~is_matched))),
    )
    return outcomes, np.append(counts, observed.weights[~is_matched])


def _sum_weighted(values: Floats, weights: Floats, starts: Ints) -> Floats:
    """Sum `values * weights` from each of `starts`. Zero weight cancels even an infinite value."""
    return np.add.reduceat(np.where(weights > 0, values, 0) * weights, starts)


def _clipped_sqrt(values: Floats) -> Floats:
    return np.sqrt(np.maximum(values, 0))
