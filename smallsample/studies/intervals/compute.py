"""The result tables of a study of intervals, as columns for `build_arrow_table`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from smallsample.experiment.coverage import (
    MAX_TABULATED_TRIALS,
    SUM_NAMES,
    compute_expected_metrics,
    compute_interval_sums,
)
from smallsample.experiment.coverage_summary import TIE_TOLERANCE, summarize_coverage
from smallsample.experiment.difference_coverage import TwoSampleSpace
from smallsample.experiment.outcomes import parse_size
from smallsample.experiment.repeated_looks import compute_any_look_noncoverage
from smallsample.studies.intervals.design import ANY_LOOK_COLUMN, Design, Variant, parse_size_pair
from smallsample.studies.intervals.methods import (
    Interval,
    list_count_names,
    load_interval,
    load_metric,
)
from smallsample.utils.arrays import Floats

type Columns = dict[str, Any]  # an array, or for text a pair (values, codes)
type _Sums = dict[str, Floats]  # by column name; each has shape (probabilities, sizes, methods)


def compute_error_columns(
    design: Design, variants: Sequence[Variant], study_directory: Path
) -> Columns:
    """Compute the rows of errors.parquet, ordered by probabilities, size and method."""
    variants = sorted(variants, key=lambda variant: variant.name)
    intervals = [load_interval(item, design.is_difference, study_directory) for item in variants]
    sums = _compute_sums(design, variants, intervals, study_directory)
    return _build_error_columns(design, variants, sums)


def compute_method_tables(
    design: Design, variant: Variant, study_directory: Path
) -> dict[str, Columns]:
    """Compute one method's rows of the tables `errors`, `coverage_summary` and `examples`."""
    interval = load_interval(variant, design.is_difference, study_directory)
    if not design.is_difference:
        interval = _cache_fixed_sizes(interval)
    sums = _compute_sums(design, [variant], [interval], study_directory)
    tables = {
        "errors": _build_error_columns(design, [variant], sums),
        "coverage_summary": _summarize_sums(design, variant, interval, sums),
    }
    if design.examples:
        tables["examples"] = _compute_examples(design, variant, interval)
    return tables


def _cache_fixed_sizes(interval: Interval) -> Interval:
    """Store the bounds of small fixed sizes, which the grid, the summary and the looks all need."""
    bounds_by_size: dict[int, tuple[Floats, Floats]] = {}

    def compute_bounds(successes: Floats, trials: Floats) -> tuple[Floats, Floats]:
        n = successes.size - 1
        is_full_sample_space = (trials == n).all() and (successes == np.arange(n + 1)).all()
        if n > MAX_TABULATED_TRIALS or not is_full_sample_space:
            return interval(successes, trials)
        if n not in bounds_by_size:
            bounds_by_size[n] = interval(successes, trials)
        return bounds_by_size[n]

    return compute_bounds


def _compute_sums(
    design: Design, variants: Sequence[Variant], intervals: Sequence[Interval], directory: Path
) -> _Sums:
    grid, names = design.probabilities, [*SUM_NAMES, *design.metrics]
    metrics_by_method = [
        [load_metric(*metric, variant.level, directory) for metric in design.metrics.items()]
        for variant in variants
    ]
    methods = list(zip(intervals, metrics_by_method, strict=True))
    if design.is_difference:
        spaces = (TwoSampleSpace(grid, parse_size_pair(size)) for size in design.sizes)
        values = [[space.compute_sums(*method) for method in methods] for space in spaces]
        shape = len(design.sizes), len(methods), len(names), -1
        return dict(zip(names, np.reshape(values, shape).transpose(2, 3, 0, 1), strict=True))

    sizes = list(map(parse_size, design.sizes))
    sums = dict(zip(SUM_NAMES, compute_interval_sums(grid, sizes, intervals), strict=True))
    if design.looks:
        sums[ANY_LOOK_COLUMN] = np.full_like(sums["coverage"], np.nan)  # for the stopping rules
        lengths = design.fixed_lengths
        for index, interval in enumerate(intervals):
            sums[ANY_LOOK_COLUMN][:, : len(lengths), index] = compute_any_look_noncoverage(
                grid, lengths, interval, *design.looks
            )
    if design.metrics:
        values = [
            [compute_expected_metrics(grid, size, *method) for method in methods] for size in sizes
        ]
        sums |= zip(design.metrics, np.transpose(values, (2, 3, 0, 1)), strict=True)
    return sums


def _list_true_probabilities(design: Design) -> dict[str, Floats]:
    """Return `p`, or every pair of `p1` and `p2`, along the first axis of the sums."""
    names = design.probability_columns
    grids = np.meshgrid(*(design.probabilities for _ in names), indexing="ij")
    return {name: grid.ravel() for name, grid in zip(names, grids, strict=True)}


def _build_setting_columns(design: Design, variants: Sequence[Variant], repeats: int) -> Columns:
    """Build the columns that depend on the size and the method, for `repeats` blocks of rows."""
    indices = np.indices((len(design.sizes), len(variants)), dtype=np.int16).reshape(2, -1)
    size_indices, method_indices = np.tile(indices, repeats)
    columns: Columns = {
        "size": (design.sizes, size_indices),
        "method": ([variant.name for variant in variants], method_indices),
        "level": np.array([variant.level for variant in variants]).take(method_indices),
    }
    if design.is_difference:
        lengths = np.transpose(list(map(parse_size_pair, design.sizes)))
        columns["n1"], columns["n2"] = lengths.take(size_indices, axis=1)
    return columns


def _insert_values(settings: Columns, values: Mapping[str, Any]) -> Columns:
    """Order the columns: `size` and `method`, then `values`, then the other `settings`."""
    return {"size": None, "method": None, **values, **settings}


def _build_error_columns(design: Design, variants: Sequence[Variant], sums: _Sums) -> Columns:
    probabilities, block_size = _list_true_probabilities(design), len(design.sizes) * len(variants)
    settings = _build_setting_columns(design, variants, len(sums["coverage"]))
    values = {name: array.ravel() for name, array in sums.items()}
    keys = {name: array.repeat(block_size) for name, array in probabilities.items()}
    return keys | _insert_values(settings, values)


def _summarize_sums(design: Design, variant: Variant, interval: Interval, sums: _Sums) -> Columns:
    """Summarize one method on the grid, then replace what can be computed between its points."""
    coverage = sums["coverage"][:, :, 0]
    summary = {"min_coverage": coverage.min(axis=0)}
    rows = (coverage <= summary["min_coverage"] + TIE_TOLERANCE).argmax(axis=0)
    for name, probabilities in _list_true_probabilities(design).items():
        summary[f"min_coverage_{name}"] = probabilities[rows]
    summary |= {f"mean_{name}": values[:, :, 0].mean(axis=0) for name, values in sums.items()}
    summary["below_level"] = (coverage < variant.level - TIE_TOLERANCE).mean(axis=0)

    domains = np.zeros(len(design.sizes), dtype=np.int8)
    a, b = design.beta_shapes
    for index, size in enumerate([] if design.is_difference else map(parse_size, design.sizes)):
        p_range = (
            (0.0, 1.0) if size.is_fixed else (design.probabilities[0], design.probabilities[-1])
        )
        if exact := summarize_coverage(size, interval, (a, b), p_range):
            domains[index] = 2 if size.is_fixed else 1
            for name, value in exact._asdict().items():
                summary[name][index] = value
    values = summary | {"domain": (["grid", "range", "all"], domains)}
    return _insert_values(_build_setting_columns(design, [variant], 1), values)


def _compute_examples(design: Design, variant: Variant, interval: Interval) -> Columns:
    counts = np.transpose(design.examples)
    lower, upper = interval(*counts.astype(float))
    return {
        **dict(zip(list_count_names(design.is_difference), counts, strict=True)),
        "method": ([variant.name], np.zeros(lower.size, dtype=np.int8)),
        "lower": lower,
        "upper": upper,
    }
