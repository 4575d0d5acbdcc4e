"""The schema of an `unseen` study."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, WithJsonSchema

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.studies.custom_methods import CustomMethod, expand_methods
from smallsample.studies.fields import (
    CaseInsensitive,
    Integer,
    Name,
    Positive,
    Real,
    SortedList,
    StrictModel,
    UniqueList,
    annotate_metric,
    annotate_reference,
    coerce_numbers,
    is_function_reference,
    match_metric_name,
)
from smallsample.studies.schema import RankedStudy
from smallsample.studies.simulation.statistics import Statistic
from smallsample.studies.sweeps import annotate_sweep, expand_sweeps
from smallsample.utils.user_functions import get_function_name

MAX_TYPES = 10**7
BUILT_IN = ("simple_good_turing", "add_k", "m_estimate", "witten_bell", "absolute_discounting")
BUILT_IN_METRICS = ("mass_error", "kl")

_TypeCount = Annotated[Integer, Field(ge=2, le=MAX_TYPES)]
_Shape = Annotated[Positive, Field(le=1000)]
_Option = Annotated[Any, *annotate_sweep(Real | None, "a number")]


def _parse_probabilities(value: Any) -> Any:
    value = coerce_numbers(value)
    if value is None or isinstance(value, str):
        return value
    if not isinstance(value, list):
        raise InputError("give a list of numbers, or the name of a file")
    for position, item in enumerate(value, 1):
        if isinstance(item, bool) or not isinstance(item, int | float) or not 0 <= item <= 1:
            raise InputError(
                f"probability {position} is {item!r}, but must be a number from 0 to 1"
            )
    return value


class Distribution(StrictModel):
    """A `family` over a number of `types`, or `probabilities`, inline or in a file.

    `shape` is Zipf's exponent or Dirichlet's concentration. It and `types` may be swept.
    """

    name: Name
    family: CaseInsensitive[Literal["zipf", "uniform", "dirichlet"]] | None = None
    types: Annotated[
        Any, *annotate_sweep(_TypeCount | None, f"an integer from 2 to {MAX_TYPES:,}")
    ] = None
    shape: Annotated[Any, *annotate_sweep(_Shape, "a number above 0 and at most 1000")] = 1.0
    probabilities: Annotated[
        Any,
        PlainValidator(_parse_probabilities),
        WithJsonSchema({"type": ["array", "string", "null"], "items": {"type": "number"}}),
    ] = None

    @property
    def file(self) -> str | None:
        """The file that holds its probabilities, if one does."""
        return self.probabilities if isinstance(self.probabilities, str) else None

    def expand_variants(self) -> list[Self]:
        """Return a distribution for each combination of swept `types` and `shape`."""
        points = expand_sweeps(self.name, None, {"types": self.types, "shape": self.shape})
        return [self.model_copy(update={"name": name, **values}) for name, _, values in points]


class Smoother(CustomMethod):
    """A method of `good_turing` with its options, or the user's function with its parameters."""

    estimator: Annotated[Any, *annotate_reference("estimator", BUILT_IN)]
    threshold: _Option = None
    k: _Option = None
    m: _Option = None
    discount: _Option = None

    def load_smoother(self, study_directory: Path) -> Mapping[str, Any] | Callable[..., Any]:
        """Return the arguments for `good_turing`, or the user's function of the counts."""
        if self.estimator not in BUILT_IN:
            return self.load_function(study_directory, ["counts"])
        for key in self.model_extra or {}:
            raise build_unknown_name_error("key", key, Smoother.model_fields)
        return {"method": self.estimator, **self.parameters}


class UnseenStudy(RankedStudy):
    """The errors of estimates of the unseen mass, on samples from known distributions."""

    kind: CaseInsensitive[Literal["unseen"]]
    distributions: list[Distribution] = Field(min_length=1, max_length=24)
    sizes: SortedList[Annotated[Integer, Field(ge=1, le=10**12)]]
    repeats: Annotated[Integer, Field(ge=2, le=10**6)] = 50
    methods: list[Smoother] = Field(min_length=1, max_length=200)
    metrics: UniqueList[Annotated[Any, *annotate_metric(BUILT_IN_METRICS)]] = Field(
        [], max_length=20
    )
    rank_by: str = "mass_error"

    @cached_property
    def variants(self) -> list[Smoother]:
        """The methods with their sweeps expanded, in the order of the file."""
        return expand_methods(self.methods)

    @property
    def sorted_variants(self) -> list[Smoother]:
        """The variants in the order of the results."""
        return sorted(self.variants, key=lambda variant: variant.name)

    @property
    def method_names(self) -> list[str]:
        """The names of the variants."""
        return [variant.name for variant in self.variants]

    @property
    def distribution_variants(self) -> list[Distribution]:
        """The distributions with their sweeps expanded, in the order of the file."""
        return [variant for entry in self.distributions for variant in entry.expand_variants()]

    @property
    def sorted_distributions(self) -> list[Distribution]:
        """The distributions' variants in the order of the results."""
        return sorted(self.distribution_variants, key=lambda variant: variant.name)

    @property
    def condition_cells(self) -> list[dict[str, Any]]:
        """The values of the key columns in each condition."""
        return [
            {"distribution": distribution.name, "size": size}
            for distribution in self.sorted_distributions
            for size in self.sizes
        ]

    @property
    def metric_names(self) -> list[str]:
        """The built-in metrics, and then the user's."""
        custom_metrics = filter(is_function_reference, self.metrics)
        return [*BUILT_IN_METRICS, *map(get_function_name, custom_metrics)]

    @property
    def statistics(self) -> list[Statistic]:
        """The mean of each metric."""
        return [Statistic(name, name) for name in self.metric_names]

    @property
    def rank_column(self) -> str:
        """The metric that `rank_by` names."""
        return match_metric_name(self.rank_by, self.metric_names)
