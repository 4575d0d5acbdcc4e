"""The growth of CPU time when one dimension of an input is ten times as large."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import smallsample as ss
from benchmarks import inputs, two_samples
from benchmarks.measure import SELECTED_SIZES, BenchmarkResult, measure_in_process
lazy from smallsample.sklearn import MEstimateEncoder, MEstimateNB


class Dimension(NamedTuple):
    """A call whose input has `base_size` elements in one dimension, and then ten times as many."""

    base_size: int
    make_input: Callable[[int], Any]
    run: Callable[[Any], object]


def _make_codes(row_count: int, column_count: int, class_count: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(inputs.SEED)
    X = rng.integers(20, size=(row_count, column_count))
    return X, (X[:, 0] + rng.integers(class_count, size=row_count) // 2) % class_count


def _make_binary_codes(column_count: int) -> tuple[Any, Any]:
    X, y = _make_codes(5000, column_count, 10)
    return X, y < 3


def _make_class_counts(class_count: int) -> np.ndarray:
    rng = np.random.default_rng(inputs.SEED)
    return rng.multinomial(100, rng.dirichlet(np.ones(class_count), 1000))


def _make_scores(method_count: int) -> pd.DataFrame:
    scores = np.random.default_rng(inputs.SEED).normal(size=(200, method_count))
    return pd.DataFrame(scores).add_prefix("method")


def _make_study_with_methods(method_count: int) -> dict[str, Any]:
    method = {"name": "m", "estimator": "m_estimate", "m": list(range(1, method_count + 1))}
    return inputs.make_exact_study(100) | {"methods": [method]}


def _estimate_with_predictors(groups: pd.DataFrame, **options: Any) -> pd.DataFrame:
    covariates = groups.filter(regex="^x")
    return ss.estimate(
        groups["successes"],
        groups["trials"],
        within=groups["parent"],
        covariates=None if covariates.empty else covariates,
        **options,
    )


def _run_naive_bayes(dataset: tuple[Any, Any]) -> Any:
    return MEstimateNB().fit(*dataset).predict_proba(dataset[0])


def _run_encoder(dataset: tuple[Any, Any]) -> Any:
    return MEstimateEncoder().fit_transform(*dataset)


DIMENSIONS = {
    "evaluate (probabilities)": Dimension(1000, inputs.make_loss_study, ss.evaluate),
    "evaluate (sizes)": Dimension(
        100,
        lambda count: inputs.make_exact_study(10) | {"sizes": list(range(1000, 1000 + count))},
        ss.evaluate,
    ),
    "evaluate (methods)": Dimension(20, _make_study_with_methods, ss.evaluate),
    "evaluate (windows)": Dimension(10**6, inputs.make_study, ss.evaluate),
    "risks (trials per sample)": Dimension(
        50, lambda size: inputs.make_risk_study(1) | {"sizes": [size]}, ss.risks
    ),
    "evaluate, intervals (probabilities)": Dimension(300, inputs.make_interval_study, ss.evaluate),
    "evaluate, intervals for a difference (pairs of probabilities)": Dimension(
        10**4, lambda count: two_samples.make_difference_study(round(count**0.5)), ss.evaluate
    ),
    "estimate (groups)": Dimension(
        10**5, inputs.make_groups, lambda groups: ss.estimate(groups["successes"], groups["trials"])
    ),
    "estimate, parents (groups)": Dimension(
        10**4, inputs.make_nested_groups, _estimate_with_predictors
    ),
    "estimate, parents, best (groups)": Dimension(
        2000, inputs.make_nested_groups, partial(_estimate_with_predictors, best="highest")
    ),
    "estimate, 10,000 groups (parents)": Dimension(
        200,
        lambda count: inputs.make_nested_groups(10**4, groups_per_parent=10**4 // count),
        _estimate_with_predictors,
    ),
    "estimate, 5,000 groups (covariates)": Dimension(
        3, partial(inputs.make_nested_groups, 5000), _estimate_with_predictors
    ),
    "estimate_classes (classes)": Dimension(3, _make_class_counts, ss.estimate_classes),
    "count_outcomes (rows)": Dimension(
        10**5, inputs.make_observations, partial(ss.count_outcomes, outcome="bought", by="page")
    ),
    "count_words (words)": Dimension(10**5, inputs.make_text, ss.count_words),
    "rank, all pairs (problems)": Dimension(
        10**4, inputs.make_scores, lambda scores: ss.rank(scores, higher_is_better=False).pairs
    ),
    "rank, all pairs (pairs of methods)": Dimension(
        435,
        lambda count: _make_scores(round(0.5 + (2 * count) ** 0.5)),
        lambda scores: ss.rank(scores, higher_is_better=False).pairs,
    ),
    "MEstimateNB (columns)": Dimension(10, _make_binary_codes, _run_naive_bayes),
    "MEstimateNB (classes)": Dimension(10, partial(_make_codes, 5000, 10), _run_naive_bayes),
    "MEstimateEncoder (columns)": Dimension(4, _make_binary_codes, _run_encoder),
    "MEstimateEncoder (classes)": Dimension(4, partial(_make_codes, 5000, 4), _run_encoder),
}


def benchmark_growth(name: str, _: Path) -> Iterator[BenchmarkResult]:
    """Time the call `name` of `DIMENSIONS` at its two sizes, which count as the usual size."""
    if "usual" not in SELECTED_SIZES:
        return
    base_size, make_input, run = DIMENSIONS[name]
    run(make_input(base_size))  # a warm-up call, so imports are not timed
    for size in (base_size, 10 * base_size):
        usage, _output = measure_in_process(partial(run, make_input(size)))
        yield BenchmarkResult(name, "Python", size, usage)
