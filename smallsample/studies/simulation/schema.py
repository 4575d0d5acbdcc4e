"""The schema of a `simulation` study."""

import itertools
import json
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, WithJsonSchema

from smallsample.errors import InputError
from smallsample.studies.custom_methods import CustomMethod, expand_methods
from smallsample.studies.fields import (
    CaseInsensitive,
    Integer,
    Level,
    UniqueList,
    annotate_metric,
    annotate_reference,
    coerce_numbers,
    expand_values,
    find_duplicates,
    is_function_reference,
    match_metric_name,
)
from smallsample.studies.schema import RankedStudy
from smallsample.studies.simulation.metrics import BUILT_IN_METRICS
from smallsample.studies.simulation.seeds import format_condition_key
from smallsample.studies.simulation.statistics import Statistic
from smallsample.utils.user_functions import get_function_name

MAX_FACTORS = 10
_MAX_DEFAULT_JOBS = 2000


def _parse_levels(value: Any) -> list[Any]:
    """Expand a factor's levels. Each must be JSON data, because it seeds the condition."""
    levels: list[Any] = coerce_numbers(expand_values(value))
    if not levels:
        raise InputError("a factor needs at least one level")
    try:
        keys = [format_condition_key({"": level}) for level in levels]
    except TypeError, RecursionError:
        raise InputError(
            "a level must be a number, text, true, false, null, or a list or mapping of those; "
            "put a date in quotes"
        ) from None
    for _, level in find_duplicates(zip(keys, levels, strict=True), key=lambda pair: pair[0]):
        raise InputError(f"duplicate level {level}")
    if any(isinstance(level, float) and math.isnan(level) for level in levels):
        raise InputError("a level cannot be NaN; use null")
    return levels


def convert_to_cells(levels: list[Any]) -> list[Any]:
    """Return the values that stand for `levels` in a column. Those of mixed types become text."""
    types = set(map(type, levels))
    if types <= {int, float} and all(
        type(level) is float or abs(level) < 2**53 for level in levels
    ):
        return levels if types == {int} else list(map(float, levels))
    if types == {bool}:
        return levels
    return [
        level if isinstance(level, str) else json.dumps(level, ensure_ascii=False)
        for level in levels
    ]


Levels = Annotated[Any, PlainValidator(_parse_levels), WithJsonSchema({})]
MetricReference = Annotated[Any, *annotate_metric(BUILT_IN_METRICS)]


class SimulationStudy(RankedStudy):
    """The performance of the user's methods on data from the user's generator."""

    kind: CaseInsensitive[Literal["simulation"]]
    data_generator: Annotated[Any, *annotate_reference("data generator")]
    factors: dict[str, Levels] = Field(default={}, max_length=MAX_FACTORS)
    repeats: Annotated[Integer, Field(ge=1, le=10**9)] = 1000
    methods: list[CustomMethod] = Field(min_length=1, max_length=200)
    metrics: UniqueList[MetricReference] = Field(["bias", "rmse"], min_length=1, max_length=20)
    rank_by: str | None = None
    higher_is_better: bool = False
    level: Level | None = None
    split_by: UniqueList[CaseInsensitive[Literal["condition", "method"]]] | None = None
    repeats_per_job: Annotated[Integer, Field(ge=1)] | None = None

    @cached_property
    def variants(self) -> list[CustomMethod]:
        """The methods with their sweeps expanded, in the order of the file."""
        return expand_methods(self.methods)

    @property
    def method_names(self) -> list[str]:
        """The names of the variants."""
        return [variant.name for variant in self.variants]

    @property
    def condition_count(self) -> int:
        """The number of combinations of the factors' levels."""
        return math.prod(map(len, self.factors.values()))

    @cached_property
    def conditions(self) -> list[dict[str, Any]]:
        """Every combination of the factors' levels. The last factor varies fastest."""
        return _cross_levels(self.factors)

    @property
    def condition_cells(self) -> list[dict[str, Any]]:
        """The values of the factors' columns, for each of `conditions`."""
        return _cross_levels({name: convert_to_cells(self.factors[name]) for name in self.factors})

    @property
    def metric_names(self) -> list[str]:
        """The metrics' columns."""
        return list(map(get_function_name, self.metrics))

    @property
    def built_in_metrics(self) -> list[str]:
        """The metrics that are not functions of the user's."""
        return [metric for metric in self.metrics if not is_function_reference(metric)]

    @property
    def statistics(self) -> list[Statistic]:
        """How each metric is summarized over the repeats."""
        return [
            Statistic(name, name, is_quadratic=metric == "rmse")
            for name, metric in zip(self.metric_names, self.metrics, strict=True)
        ]

    @property
    def experiment_settings(self) -> dict[str, Any]:
        """The arguments of `Experiment` that all jobs share."""
        keys = {key: getattr(self, key) for key in ("data_generator", "metrics", "level", "seed")}
        return keys | {"factors": sorted(self.factors)}

    @property
    def rank_metric(self) -> str:
        """The metric that ranks the methods: `rank_by`, else rmse, else the first but bias."""
        if self.rank_by is None:
            return min(self.metric_names, key=lambda name: (name != "rmse", name == "bias"))
        return match_metric_name(self.rank_by, self.metric_names)

    @property
    def job_axes(self) -> list[str]:
        """`split_by`, or by default both axes unless that makes very many jobs."""
        if self.split_by is not None:
            return list(self.split_by)
        is_small = self.condition_count * len(self.variants) <= _MAX_DEFAULT_JOBS
        return ["condition", "method"] if is_small else ["method"]


def _cross_levels(factors: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [
        dict(zip(factors, levels, strict=True)) for levels in itertools.product(*factors.values())
    ]
