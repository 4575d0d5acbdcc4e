"""Split an errors study into workflow jobs. A wildcard is one value of its axis, or `all`."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, cached_property
from typing import Any

from smallsample.errors import build_unknown_name_error
from smallsample.experiment.outcomes import estimate_outcome_count, parse_size
from smallsample.studies.errors.methods import Variant
from smallsample.studies.errors.schema import ErrorStudy
from smallsample.studies.fields import ALL
from smallsample.utils.distortion import list_source_probabilities

_MIN_WINDOWS_PER_JOB = 2 * 10**7  # from this many at one p, each p gets its own `counts` job

type Wildcards = Mapping[str, str]


def format_wildcard(value: float | str) -> str:
    """Return the canonical form of `value` in a file name."""
    return value if isinstance(value, str) else f"{value:.14g}"


class _Axis[T: (float, str)]:
    """The `values` of the wildcard `name`, indexed so that a job's cost is independent of them."""

    def __init__(self, name: str, values: Sequence[T]) -> None:
        self._name = name
        self._values: list[T] = list(values)
        self._indices = {format_wildcard(value): index for index, value in enumerate(values)}

    def get_index(self, wildcard: str) -> int:
        """Return the index of the one value that `wildcard` names."""
        if wildcard not in self._indices:
            raise build_unknown_name_error(self._name, wildcard, self._indices)
        return self._indices[wildcard]

    def select_values(self, wildcard: str) -> list[T]:
        """Return the values that `wildcard` matches."""
        return self._values if wildcard == ALL else [self._values[self.get_index(wildcard)]]


@cache
def _estimate_max_outcomes(size: str, lowest_p: float, highest_p: float) -> float:
    return max(estimate_outcome_count(parse_size(size), p) for p in (lowest_p, 0.5, highest_p))


def estimate_risk_evaluations(study: ErrorStudy, variants: Sequence[Variant]) -> float:
    """Approximate how many loss evaluations the risks of `variants` need over continuous p."""
    search_count = study.finds_worst_case + 3 * isinstance(study.weights, dict)
    outcome_count = sum(
        min(500 + 8 * sum(size), 3000)
        * (300 + estimate_outcome_count(size, 0.5 if size.is_fixed else 0.03))
        for size in map(parse_size, study.ranked_sizes)
    )
    pass_count = sum(20 if variant.p_d else 1 for variant in variants if not variant.d_s)
    return search_count * outcome_count * pass_count * (2 + len(study.losses))


class ErrorJobs:
    """The jobs of a study, and functions from a job's wildcards to its params and resources."""

    def __init__(self, study: ErrorStudy) -> None:
        self.study = study
        # Sorted and without labels, so that reordering or relabelling methods reruns no job.
        self._variants = [
            replace(variant, series=None, label=None, series_label=None)
            for variant in study.sorted_variants
        ]
        self._method_names = [variant.name for variant in self._variants]
        self._method_axis = _Axis("method", self._method_names)
        self._p_axis = _Axis("p", study.probabilities)
        self._size_axis = _Axis("size", study.sizes)
        self._selected_variants: dict[tuple[str, str, str], list[Variant]] = {}
        self._serialized_variants = {variant.name: asdict(variant) for variant in self._variants}
        self.row_count = len(study.probabilities) * len(study.sizes) * len(self._variants)
        self.row_order = {"size": study.sizes, "method": self._method_names}

    # The wildcards of each rule's jobs

    @cached_property
    def sample_jobs(self) -> list[Wildcards]:
        """The jobs of the rule `samples`."""
        return self.list_sample_inputs({}) if self.study.window_count else []

    @cached_property
    def count_jobs(self) -> list[Wildcards]:
        """The jobs of the rule `counts`."""
        sizes = self._list_wildcard_values("size", self.study.sizes)
        return [job for size in sizes for job in self.list_count_inputs({"p": ALL, "size": size})]

    @cached_property
    def cell_jobs(self) -> list[Wildcards]:
        """The jobs of the rule `mae`. A job for one method also names its p_d and d_s."""
        split_axes = set(self.study.split_by)
        methods = dict.fromkeys(
            (
                variant.name if "method" in split_axes else ALL,
                format_wildcard(variant.p_d) if split_axes & {"p_d", "method"} else ALL,
                format_wildcard(variant.d_s) if split_axes & {"d_s", "method"} else ALL,
            )
            for variant in self._variants
        )
        grid = self._list_wildcard_values("p", self.study.probabilities)
        sizes = self._list_wildcard_values("size", self.study.sizes)
        return [
            {"method": method, "p": p, "size": size, "p_d": p_d, "d_s": d_s}
            for (method, p_d, d_s), p, size in itertools.product(methods, grid, sizes)
        ]

    @cached_property
    def second_grid_jobs(self) -> list[Wildcards]:
        """The jobs of the rule `second_grid`."""
        if not self.study.second_grid:
            return []
        has_user_code = any(":" in str(variant.estimator) for variant in self._variants)
        is_split = has_user_code or "method" in self.study.split_by
        return [{"method": name} for name in (self._method_names if is_split else [ALL])]

    @cached_property
    def risk_jobs(self) -> list[Wildcards]:
        """The jobs of the rule `risks`."""
        return [{"method": name} for name in self._method_names if self.study.has_risks]

    # Inputs and params

    def list_sample_inputs(self, job: Wildcards) -> list[Wildcards]:
        """List the wildcards of the samples that `job` counts."""
        return [{"p": format_wildcard(p)} for p in self.get_probabilities(job)]

    def list_count_inputs(self, job: Wildcards) -> list[Wildcards]:
        """List the wildcards of the counts that `job` reads."""
        values = map(format_wildcard, self.get_source_grid(job)) if self._splits_counts else [ALL]
        return [{"p": p, "size": job["size"]} for p in values if self.study.window_count]

    def list_count_probabilities(self, job: Wildcards) -> list[list[float]]:
        """List the probabilities in each file of `list_count_inputs(job)`."""
        if self._splits_counts:
            return [[p] for p in self.get_source_grid(job)]
        return [self.get_probabilities({})]

    def list_sample_lengths(self, job: Wildcards) -> list[tuple[float, int]]:
        """List the probability and the length of each sample that `job` draws."""
        return [(p, self.study.compute_sample_length(p)) for p in self.get_probabilities(job)]

    def get_probabilities(self, job: Wildcards) -> list[float]:
        """Return the true probabilities of `job`."""
        return self._p_axis.select_values(job.get("p", ALL))

    def get_sizes(self, job: Wildcards) -> list[str]:
        """Return the sizes of `job`."""
        return self._size_axis.select_values(job["size"])

    def get_source_grid(self, job: Wildcards) -> list[float]:
        """Return the probabilities from which the samples of `job` are drawn, given its d_s."""
        grid = self.study.probabilities
        max_d_s = max(variant.d_s for variant in self._select_variants(job))
        if job["p"] == ALL:
            return grid
        index = self._p_axis.get_index(job["p"])
        return list_source_probabilities(grid, index, max_d_s, extreme=False)

    def serialize_methods(self, job: Wildcards) -> list[dict[str, Any]]:
        """Return the variants of `job` as plain data."""
        return [self._serialized_variants[variant.name] for variant in self._select_variants(job)]

    # Resource estimates

    def estimate_sample_seconds(self, job: Wildcards) -> float:
        """Estimate the run time of a `samples` job."""
        return sum(length for _, length in self.list_sample_lengths(job)) / 5e7

    def estimate_count_seconds(self, job: Wildcards) -> float:
        """Estimate the run time of a `counts` job."""
        pass_count = sum(1 if size.isdigit() else 15 for size in self.get_sizes(job))
        return pass_count * len(self.get_probabilities(job)) * self.study.window_count / 2e8

    def estimate_count_megabytes(self, job: Wildcards) -> float:
        """Estimate the memory for the longest window of a `counts` job."""
        grid, sizes = self.get_probabilities(job), map(parse_size, self.get_sizes(job))
        return max(size.compute_max_length(p) for size in sizes for p in (grid[0], grid[-1])) / 2e5

    def estimate_cell_seconds(self, job: Wildcards) -> float:
        """Estimate the run time of a `mae` or `second_grid` job."""
        grid, sizes = self._get_grid_and_sizes(job)
        outcome_count = sum(
            _estimate_max_outcomes(size, grid[0], grid[-1]) + 3000 for size in sizes
        )
        source_count = len(self.get_source_grid(job) if job.get("p") else grid)
        pass_count = sum(
            min(2 * variant.d_s + 1, source_count) * (100 if variant.p_d else 1)
            for variant in self._select_variants(job)
        )
        return outcome_count * len(grid) * pass_count * (1 + len(self.study.losses)) / 1e7

    def estimate_cell_megabytes(self, job: Wildcards) -> float:
        """Estimate the memory for the rows of a `mae` or `second_grid` job."""
        grid, sizes = self._get_grid_and_sizes(job)
        return len(grid) * len(sizes) * len(self._select_variants(job)) / 4000

    def estimate_risk_seconds(self, job: Wildcards) -> float:
        """Estimate the run time of a `risks` job."""
        return estimate_risk_evaluations(self.study, self._select_variants(job)) / 1e7

    @cached_property
    def _splits_counts(self) -> bool:
        """Whether each probability has its own `counts` job."""
        study = self.study
        rules = [size for size in study.parsed_sizes if not size.is_fixed]
        lengths = (rule.compute_max_length(p) for rule in rules for p in study.probabilities)
        return (
            "p" in study.split_by
            or study.window_count * len(study.sizes) >= _MIN_WINDOWS_PER_JOB
            or sum(lengths) > 2 * 10**6
        )

    def _list_wildcard_values(self, axis: str, values: Sequence[float | str]) -> list[str]:
        return list(map(format_wildcard, values)) if axis in self.study.split_by else [ALL]

    def _select_variants(self, job: Wildcards) -> list[Variant]:
        key = (job.get("method", ALL), job.get("p_d", ALL), job.get("d_s", ALL))
        if key not in self._selected_variants:
            variants = self._variants
            if key[0] != ALL:
                variants = [variants[self._method_axis.get_index(key[0])]]
            for name, wildcard in zip(("p_d", "d_s"), key[1:], strict=True):
                axis = _Axis(name, [float(getattr(variant, name)) for variant in variants])
                selected = set(axis.select_values(wildcard))
                variants = [variant for variant in variants if getattr(variant, name) in selected]
            self._selected_variants[key] = variants
        return self._selected_variants[key]

    def _get_grid_and_sizes(self, job: Wildcards) -> tuple[list[float], list[str]]:
        if job.get("p"):
            return self.get_probabilities(job), self.get_sizes(job)
        return self.study.second_grid or [], self.study.ranked_sizes
