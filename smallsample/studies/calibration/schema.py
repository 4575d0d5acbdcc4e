"""The keys of a calibration study, and their validation."""

import math
from collections.abc import Iterator, Mapping, Sized
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.studies.calibration.methods import load_pooling_method
from smallsample.studies.calibration.scenarios import (
    BETA,
    BUILTIN_METHODS,
    DESIGN_NAMES,
    FIXED,
    PREDICTIONS,
    PREDICTOR_POPULATION_NAMES,
    RARE,
    UNADJUSTED,
    Scenario,
)
from smallsample.studies.custom_methods import (
    CustomMethod,
    check_display_names,
    check_methods,
    expand_methods,
)
from smallsample.studies.fields import (
    CaseInsensitive,
    Integer,
    Level,
    OpenProbability,
    Positive,
    Real,
    SortedList,
    UniqueList,
    annotate_metric,
    expand_values,
)
from smallsample.studies.schema import Study
from smallsample.studies.simulation.custom_metrics import check_metric_names, check_metrics
from smallsample.studies.simulation.functions import FunctionLoader
from smallsample.studies.sweeps import annotate_sweep
from smallsample.studies.validation import ValidationIssue, check_estimate_count, check_limits
from smallsample.utils.user_functions import get_function_name

MAX_TRIALS = 10**9  # in the average group
MAX_OBSERVATIONS = 10**7  # in a weighted or clustered data set
MAX_LEVELS = 10
# The keys of `populations.POPULATIONS`, listed here because that module imports SciPy.
POPULATION_NAMES = [
    "one_beta",
    "high_outliers",
    "low_outliers",
    "outliers_both_ends",
    "near_one",
    "two_kinds",
    "three_kinds",
    "logit_normal",
    "heavy_tails",
    "rising_trend",
    "falling_trend",
    "trend_and_outliers",
]
# Report tables have these columns beside one for each method.
_RESERVED_COLUMNS = ("population", "groups", "mean", "m", "trials", "shape", "events", "true_prior")
_RESULT_COLUMNS = (
    *("level", "design", "method", "repeats", "coverage", "width", "rmse", "rmse_ratio"),
    *("unusual_coverage", "true_prior_unusual_coverage", "rmse_over_flat"),
    *("reference_rmse", "flat_rmse", "unusual", "unusual_and_covered"),
    *(f"{name}_{suffix}" for name in PREDICTIONS for suffix in ("predicted", "true", "se")),
)
# The required and the optional keys of each set of scenarios.
_SCENARIO_KEYS = [
    (["means", "m", "trials"], []),
    (["rare_means", "rare_shapes", "rare_events"], ["rare_groups"]),
    (["populations"], ["population_groups", "designs"]),
]
_FIT_COST_IN_ESTIMATES = 1000  # the fixed cost of one data set


def _validate_population_name(name: str) -> str:
    if name not in (names := POPULATION_NAMES + PREDICTOR_POPULATION_NAMES):
        raise build_unknown_name_error("population", name, names)
    return name


def _validate_design_name(name: str) -> str:
    if name not in DESIGN_NAMES:
        raise build_unknown_name_error("design", name, DESIGN_NAMES)
    return name


_DesignName = CaseInsensitive[Annotated[str, AfterValidator(_validate_design_name)]]
_GroupCounts = SortedList[Annotated[Integer, Field(ge=1, le=100_000)]]
_PopulationName = CaseInsensitive[Annotated[str, AfterValidator(_validate_population_name)]]


class CalibrationStudy(Study):
    """How `estimate`, and any `methods` of the user's, do on groups whose true rates are known."""

    kind: CaseInsensitive[Literal["calibration"]]
    groups: _GroupCounts
    means: SortedList[OpenProbability] | None = None
    m: SortedList[Positive] | None = None
    trials: SortedList[Annotated[Integer, Field(ge=1, le=MAX_TRIALS)]] | None = None
    rare_means: SortedList[OpenProbability] | None = None
    rare_shapes: SortedList[Annotated[Real, Field(ge=0.001, le=10**6)]] | None = None
    rare_events: SortedList[Annotated[Positive, Field(le=MAX_TRIALS)]] | None = None
    rare_groups: _GroupCounts | None = None
    populations: Annotated[UniqueList[_PopulationName], Field(min_length=1)] | None = None
    population_groups: _GroupCounts | None = None
    designs: Annotated[UniqueList[_DesignName], Field(min_length=1)] | None = None
    design_populations: Annotated[UniqueList[_PopulationName], Field(min_length=1)] | None = None
    design_groups: _GroupCounts | None = None
    repeats: Annotated[Integer, Field(ge=2, le=10**6)] = 400
    max_total_groups: Annotated[Integer, Field(ge=1)] | None = None
    level: Annotated[Any, *annotate_sweep(Level, "a number between 0 and 1")] = 0.95
    methods: list[CustomMethod] = Field(default=[], max_length=20)
    metrics: UniqueList[Annotated[Any, *annotate_metric(())]] = Field([], max_length=20)

    @cached_property
    def variants(self) -> list[CustomMethod]:
        """The custom methods with their sweeps expanded."""
        return expand_methods(self.methods)

    @property
    def levels(self) -> list[float]:
        """The distinct values of `level`."""
        return list(dict.fromkeys(expand_values(self.level)))

    @property
    def builtin_methods(self) -> list[str]:
        """The names of the built-in methods."""
        return [*BUILTIN_METHODS, *[UNADJUSTED] * bool(self.designs)]

    @property
    def metric_names(self) -> list[str]:
        """The columns of the user's metrics."""
        return list(map(get_function_name, self.metrics))

    @property
    def method_names(self) -> list[str]:
        """The names of the built-in and the custom methods."""
        return [*self.builtin_methods, *(method.name for method in self.variants)]

    @property
    def job_settings(self) -> dict[str, Any]:
        """The keyword arguments of `compute_result_rows`."""
        populations = {scenario.population for scenario in self.named_scenarios}
        is_present = {
            "level": len(self.levels) > 1,
            "design": self.designs is not None,
            "predictors": not populations.isdisjoint(PREDICTOR_POPULATION_NAMES),
        }
        return {
            "seed": self.seed,
            "metric_references": self.metrics,
            "optional_columns": [name for name in is_present if is_present[name]],
        }

    @property
    def scenarios(self) -> list[Scenario]:
        """All scenarios, by ascending number of groups."""
        beta_grid = product(self.groups, self.means or [], self.m or [], self.trials or [])
        rare_grid = product(
            self.rare_groups or self.groups,
            self.rare_means or [],
            self.rare_shapes or [],
            self.rare_events or [],
        )
        scenarios = [
            Scenario(BETA, groups, self.count_repeats(groups), mean, m, trials)
            for groups, mean, m, trials in beta_grid
        ]
        for groups, mean, shape, events in rare_grid:
            m, trials = shape / mean, max(1, round(events / mean))
            repeats = self.count_repeats(groups)
            scenarios.append(Scenario(RARE, groups, repeats, mean, m, trials, shape, events))
        scenarios = sorted([*scenarios, *self.named_scenarios], key=lambda item: item.groups)
        return [replace(scenario, level=level) for scenario in scenarios for level in self.levels]

    @property
    def named_scenarios(self) -> list[Scenario]:
        """The scenarios of the named populations under each design, at the default level."""
        scenarios = []
        for design in self.designs or [FIXED]:
            group_counts, names = self.population_groups or self.groups, self.populations or []
            if design != FIXED:
                group_counts = self.design_groups or group_counts
                names = self.design_populations or names
            scenarios += [
                Scenario(name, groups, self.count_repeats(groups), design=design)
                for groups, name in product(group_counts, names)
            ]
        return scenarios

    def count_repeats(self, group_count: int) -> int:
        """Return the number of data sets of a scenario, as limited by `max_total_groups`."""
        if self.max_total_groups is None:
            return self.repeats
        return min(self.repeats, max(2, self.max_total_groups // group_count))


def find_entry_issues(
    raw_study: Mapping[str, Any], study_directory: Path
) -> Iterator[ValidationIssue]:
    """Find missing scenario keys, and custom methods that fail to load or have a reserved name."""

    def validate_method(method: CustomMethod) -> None:
        if method.name.lower() in BUILTIN_METHODS + _RESERVED_COLUMNS or method.name.endswith(
            "_se"
        ):
            raise InputError(
                f"a built-in method or a column has the name {method.name!r}; choose another"
            )
        load_pooling_method(method, study_directory, level=0.95)

    yield from _find_missing_keys(raw_study)
    yield from check_methods(raw_study, CustomMethod, validate_method)
    yield from check_metrics(raw_study, FunctionLoader(study_directory))


def _find_missing_keys(raw_study: Mapping[str, Any]) -> Iterator[ValidationIssue]:
    """Require at least one set of scenarios, and all required keys of each set that is used."""
    has_scenarios = False
    for required, optional in _SCENARIO_KEYS:
        if present := [key for key in required + optional if raw_study.get(key) is not None]:
            has_scenarios = True
            for key in required:
                if key not in present:
                    yield (key,), f"this key is required with {present[0]}"
    for key in ("design_populations", "design_groups"):
        if raw_study.get(key) is not None and raw_study.get("designs") is None:
            yield ("designs",), f"this key is required with {key}"
    if not has_scenarios:
        yield ("means",), "give means, m and trials; or populations; or the rare_ keys"


def find_issues(study: CalibrationStudy) -> Iterator[ValidationIssue]:
    """Find conflicting display names and exceeded limits."""
    yield from check_display_names(study.variants, study.builtin_methods)
    yield from check_metric_names(study.metric_names, [*_RESERVED_COLUMNS, *_RESULT_COLUMNS])
    observation_count = max((item.observation_count for item in study.named_scenarios), default=0)
    yield from check_limits(
        ("level", len(study.levels), MAX_LEVELS, "levels"),
        ("designs", observation_count, MAX_OBSERVATIONS, "weighted or clustered trials at once"),
    )
    if study.rare_means and study.rare_events:
        events, mean = max(study.rare_events), min(study.rare_means)
        if round(events / mean) > MAX_TRIALS:
            yield (
                ("rare_events",),
                f"{events:g} events at a mean of {mean:g} need {events / mean:.3g} trials, which "
                f"exceeds the limit of {MAX_TRIALS:.0e}; lower rare_events or raise rare_means",
            )
    yield from check_estimate_count(len(study.levels) * _count_estimates(study))


def _count_estimates(study: CalibrationStudy) -> int:
    """Count the estimates without building the list of scenarios, which may be too long."""
    grids: list[tuple[list[int] | None, list[Sized | None]]] = [
        (study.groups, [study.means, study.m, study.trials]),
        (study.rare_groups, [study.rare_means, study.rare_shapes, study.rare_events]),
    ]
    return sum(
        item.repeats * (item.groups + item.observation_count // 10 + _FIT_COST_IN_ESTIMATES)
        for item in study.named_scenarios
    ) + sum(
        math.prod(len(axis or []) for axis in axes)
        * study.count_repeats(group_count)
        * (group_count + _FIT_COST_IN_ESTIMATES)
        for group_counts, axes in grids
        for group_count in group_counts or study.groups
    )
