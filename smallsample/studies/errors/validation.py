"""Validate an errors study beyond its schema: user code, consistency of keys, and limits."""

import inspect
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from smallsample.errors import InputError, build_unknown_name_error, format_list
from smallsample.estimators import ESTIMATORS
from smallsample.experiment.losses import BUILT_IN_LOSSES, list_loss_columns
from smallsample.experiment.outcomes import estimate_outcome_count, parse_size
from smallsample.studies.errors.jobs import estimate_risk_evaluations
from smallsample.studies.errors.methods import Variant, load_losses
from smallsample.studies.errors.schema import ErrorStudy, MethodEntry
from smallsample.studies.fields import parse_reference
from smallsample.studies.sweeps import MAX_METHODS
from smallsample.studies.validation import (
    ValidationIssue,
    check_entries,
    check_limits,
    check_termination,
)

MAX_CELLS = 5 * 10**6
MAX_WINDOWS = 10**12
MAX_LOSS_EVALUATIONS = 10**11
MAX_WINDOW_LENGTH = 2**26
MAX_DISTINCT_OUTCOMES = 2 * 10**6
MAX_SEARCH_OUTCOMES = 200_000
MAX_JOBS = 20_000
_RESERVED_COLUMNS = {"p", "size", "method", "p_d", "d_s", "mae_se"} | {
    prefix + metric for prefix in ("", "exact_") for metric in ("mae", "rmse", "sd")
}


def find_entry_issues(raw: Mapping[str, Any], study_directory: Path) -> Iterator[ValidationIssue]:
    """Find methods and losses in the `raw` keys that cannot run or have duplicate names."""

    def check_entry(entry: MethodEntry) -> None:
        for variant in entry.expand_variants():
            _check_variant(variant, study_directory)

    def list_names(entry: MethodEntry) -> list[str]:
        return [variant.name for variant in entry.expand_variants()]

    yield from check_entries(raw, "methods", MethodEntry, check_entry, list_names)
    yield from _find_loss_issues(raw.get("losses"), study_directory)


def _find_loss_issues(raw_losses: Any, study_directory: Path) -> Iterator[ValidationIssue]:
    used_columns = set(_RESERVED_COLUMNS)
    entries = raw_losses[:20] if isinstance(raw_losses, list | tuple) else [raw_losses]
    for index, entry in enumerate(entries):
        try:
            reference = parse_reference(entry, "loss", BUILT_IN_LOSSES)
        except InputError:  # the schema reports it
            continue
        try:
            ((name, loss),) = load_losses([reference], study_directory).items()
            columns = {column.casefold() for column in list_loss_columns(name, loss)}
            if duplicates := sorted(columns & used_columns, key=len):
                raise InputError(
                    f"there is already a column {duplicates[0]!r}; rename the function"
                )
            used_columns |= columns
            loss(np.array([0.25, 0.5, 0.6]), np.array([0.5, 0.4, 0.3]))
        except InputError as error:
            yield ("losses", index), str(error)


def _check_variant(variant: Variant, study_directory: Path) -> None:
    """Raise `InputError` if the estimator does not load, or does not accept its parameters."""
    method = variant.load_method(study_directory)
    signature, prior_parameter = inspect.signature(method.estimator), method.prior_parameter
    if prior_parameter is None and variant.prior not in (0.5, "actual"):
        raise InputError(f"this estimator takes no prior; remove `prior: {variant.prior}`")
    accepted = [name for name in list(signature.parameters)[2:] if name != prior_parameter]
    has_kwargs = any(param.kind is param.VAR_KEYWORD for param in signature.parameters.values())
    if unknown := [key for key in method.params if key not in accepted and not has_kwargs]:
        keys = format_list([repr("assumed_p_d" if key == "p_d" else key) for key in unknown])
        raise InputError(
            f"unknown key {keys}; the estimator's parameters are: {format_list(accepted) or 'none'}"
        )
    try:
        signature.bind(0, 0, **({prior_parameter: 0} if prior_parameter else {}), **method.params)
    except TypeError as error:
        raise InputError(f"cannot call it as (successes, trials, prior, ...): {error}") from None
    if variant.estimator in list(ESTIMATORS):
        for key, value in method.params.items():
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if not (is_number and math.isfinite(value)):
                raise InputError(f"{key} is {value!r}, but must be a finite number")
        method.estimator(1, 2, **method.params)


def find_study_issues(study: ErrorStudy) -> Iterator[ValidationIssue]:
    """Find keys that are inconsistent with each other, and limits that are exceeded."""
    if study.rank_column is None:
        metrics = ("mae", "rmse", *study.score_columns)
        choices = [prefix + metric for prefix in ("", "exact_") for metric in metrics]
        error = build_unknown_name_error("score", study.rank_by, choices)
        yield ("rank_by",), f"{error}; `losses` adds others"
    if isinstance(study.weights, list) and len(study.weights) != len(study.probabilities):
        counts = f"{len(study.weights)} weights for {len(study.probabilities)} probabilities"
        yield ("weights",), f"{counts}; give one for each"
    if study.generator == "r" and study.seed >= 2**31:
        yield ("seed",), f"generator 'r' needs a seed below 2^31; got {study.seed}"
    minimum = study.min_spare_draws
    if study.spare_draws is not None and study.spare_draws < minimum:
        message = f"size {minimum + 1} needs at least {minimum}; got {study.spare_draws}"
        yield ("spare_draws",), f"{message}. Raise it, or omit the key"
    ranked_sizes = map(parse_size, study.ranked_sizes)
    yield from check_termination("second_grid", study.second_grid or [], ranked_sizes)
    # The later estimates assume that the earlier checks pass.
    issues = list(check_termination("probabilities", study.probabilities, study.parsed_sizes))
    if issues := issues or _check_size_limits(study):
        yield from issues
    else:
        yield from _check_cost_limits(study)
        yield from _check_window_limits(study)


def _check_size_limits(study: ErrorStudy) -> list[ValidationIssue]:
    p_count, size_count = len(study.probabilities), len(study.sizes)
    method_count = len(study.variants)
    axis_lengths = {"p": p_count, "size": size_count, "method": method_count}
    job_count = math.prod(axis_lengths.get(axis, 1) for axis in study.split_by)
    cell_count = (p_count + len(study.second_grid or [])) * size_count * method_count
    return check_limits(
        ("methods", method_count, MAX_METHODS, "methods"),
        ("probabilities", cell_count, MAX_CELLS, "cells (probabilities x sizes x methods)"),
        ("trials", study.window_count * p_count * size_count, MAX_WINDOWS, "windows in all"),
        ("split_by", job_count, MAX_JOBS, "jobs"),
    )


def _check_cost_limits(study: ErrorStudy) -> Iterator[ValidationIssue]:
    grid, variants = study.probabilities, study.variants
    subset = grid[:: 1 + len(grid) // 50] + grid[-1:]
    outcomes_per_p = sum(
        estimate_outcome_count(size, min(p, 1 - p)) for p in subset for size in study.parsed_sizes
    ) / len(subset)
    pass_count = sum(
        min(2 * variant.d_s + 1, len(grid)) * (20 if variant.p_d else 1) for variant in variants
    )
    p_count = len(grid) + len(study.second_grid or [])
    limit = f"exceed the limit of {MAX_LOSS_EVALUATIONS:.0e}"
    count = outcomes_per_p * p_count * pass_count * (1 + len(study.losses))
    if count > MAX_LOSS_EVALUATIONS:
        yield ("sizes",), f"about {count:.0e} loss evaluations {limit}; use fewer or smaller sizes"
    if (count := estimate_risk_evaluations(study, variants)) > MAX_LOSS_EVALUATIONS:
        yield (
            ("sizes",),
            f"about {count:.0e} loss evaluations for risks over continuous p {limit}; choose "
            "fewer `rank_sizes`, or set worst_case: false",
        )
    if (count := outcomes_per_p * len(grid) * len(study.optimal_m or [])) > MAX_SEARCH_OUTCOMES:
        yield (
            ("optimal_m",),
            f"about {count:,.0f} outcomes to search exceed the limit of {MAX_SEARCH_OUTCOMES:,}; "
            "use fewer or smaller sizes",
        )


def _check_window_limits(study: ErrorStudy) -> Iterator[ValidationIssue]:
    grid = study.probabilities
    for p in {*grid[:2], *grid[-2:]} if study.window_count else ():
        for size in study.parsed_sizes:
            max_length = size.compute_max_length(p)
            distinct_count = 0 if size.is_fixed else min(max_length, study.window_count)
            if max_length > MAX_WINDOW_LENGTH or distinct_count > MAX_DISTINCT_OUTCOMES:
                yield (
                    ("sizes",),
                    f"windows of {size} at p = {p:g} are too long to simulate; set trials: 0 to "
                    "compute only exact values",
                )
                return
