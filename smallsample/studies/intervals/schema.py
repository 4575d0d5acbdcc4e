"""The keys of a study of intervals."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
)

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.experiment.coverage import SUM_NAMES
from smallsample.experiment.outcomes import MAX_FIXED_SIZE, parse_size
from smallsample.rates.difference_intervals import DIFFERENCE_INTERVALS
from smallsample.rates.intervals import INTERVALS
from smallsample.studies.fields import (
    MAX_SIZES,
    CaseInsensitive,
    Grid,
    Integer,
    Label,
    Level,
    Name,
    NumberList,
    Real,
    StrictModel,
    UniqueList,
    annotate_metric,
    annotate_reference,
    coerce_numbers,
    find_duplicates,
)
from smallsample.studies.intervals.design import (
    ANY_LOOK_COLUMN,
    Design,
    Variant,
    parse_size_pair,
)
from smallsample.studies.intervals.methods import INTERVAL_SCORE
from smallsample.studies.ranges import RANGE_SCHEMA
from smallsample.studies.schema import Selection, Study
from smallsample.studies.sweeps import MAX_METHODS, annotate_sweep, expand_sweeps
from smallsample.utils.user_functions import get_function_name

_BUILT_IN_INTERVALS = {name.replace("-", "_"): name for name in INTERVALS + DIFFERENCE_INTERVALS}
_COVERAGE_CRITERIA = ("min_coverage", "mean_coverage")
_RESERVED_COLUMNS = (
    *("p", "p1", "p2", "n1", "n2", "size", "method", "level"),
    *(*SUM_NAMES, *_COVERAGE_CRITERIA, ANY_LOOK_COLUMN),
)
_SIZE_SCHEMA = {
    "anyOf": [
        {"type": ["integer", "string"]},
        RANGE_SCHEMA,
        {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2},
    ]
}


def _normalize_interval_name(value: Any) -> Any:
    """Accept a hyphen or an underscore in the name of a built-in interval."""
    return _BUILT_IN_INTERVALS.get(str(value).lower().replace("-", "_"), value)


def _normalize_size(value: Any, info: ValidationInfo) -> str:
    """Return a size as text, such as '5' or '4s4f', or for a difference '70x80'."""
    is_pair = isinstance(value, list | tuple)
    if "contrast" in info.data and not info.data["contrast"]:
        if is_pair:
            raise InputError(f"the pair of sizes {value} needs `contrast: difference`")
        return str(parse_size(value))
    parts = list(value) if is_pair else str(value).lower().split("x")
    lengths = [parse_size(part).length for part in parts * (1 if len(parts) > 1 else 2)]
    if len(lengths) != 2 or not all(lengths):
        raise InputError(f"a difference needs two fixed sizes above 0, as [10, 20]; got {value}")
    return f"{lengths[0]}x{lengths[1]}"


def _sort_sizes(sizes: list[str]) -> list[str]:
    return sorted(sizes, key=parse_size_pair if "x" in sizes[0] else parse_size)


_Sizes = Annotated[
    NumberList[Annotated[str, BeforeValidator(_normalize_size)]],
    Field(max_length=MAX_SIZES),
    AfterValidator(_sort_sizes),
    WithJsonSchema({"anyOf": [_SIZE_SCHEMA, {"type": "array", "items": _SIZE_SCHEMA}]}),
]
_Levels = Annotated[Any, *annotate_sweep(Level, "above 0 and below 1")]
_Count = Annotated[Integer, Field(ge=0, le=MAX_FIXED_SIZE)]
_PositiveCount = Annotated[_Count, Field(ge=1)]
_BetaShape = Annotated[Real, Field(ge=1e-3, le=1e6)]


class IntervalEntry(StrictModel):
    """A built-in interval, or the user's function. Further keys are its keyword arguments."""

    model_config = ConfigDict(extra="allow")

    name: Name
    interval: Annotated[
        Any,
        *annotate_reference("interval", _BUILT_IN_INTERVALS.values()),
        BeforeValidator(_normalize_interval_name),
    ]
    label: Label | None = None
    level: _Levels | None = None

    def expand_variants(self, study_level: float | list[float]) -> list[Variant]:
        """Return a method for each combination of the swept parameters and levels."""
        keys = {key: coerce_numbers(value) for key, value in (self.model_extra or {}).items()}
        keys["level"] = self.level or study_level
        return [
            Variant(name, self.interval, parameters.pop("level"), parameters, label)
            for name, label, parameters in expand_sweeps(self.name, self.label, keys)
        ]


class IntervalStudy(Study):
    """The exact coverage and expected width of intervals, over probabilities and sizes."""

    built_in_publications: ClassVar[tuple[str, ...]] = ("brown-2001",)

    kind: CaseInsensitive[Literal["intervals"]]
    contrast: CaseInsensitive[Literal["difference"]] | None = None
    probabilities: Grid
    sizes: _Sizes
    level: _Levels = 0.95
    methods: list[IntervalEntry] = Field(min_length=1, max_length=MAX_METHODS)
    metrics: Annotated[
        UniqueList[Annotated[Any, *annotate_metric([*SUM_NAMES, INTERVAL_SCORE])]],
        Field(max_length=20),
    ] = Field([])
    rank_by: str = "min_coverage"
    mean_beta: Annotated[list[_BetaShape], Field(min_length=2, max_length=2)] | None = None
    look_every: _PositiveCount | None = None
    first_look: _PositiveCount | None = None
    examples: Annotated[list[list[_Count]], Field(max_length=100)] = Field([])
    figure_sizes: Annotated[_Sizes, Field(max_length=24)] | None = None
    figure_probabilities: Annotated[Grid, Field(max_length=24)] | None = None

    @field_validator("metrics")
    @classmethod
    def _validate_metric_names(cls, metrics: list[Any]) -> list[Any]:
        names = [get_function_name(metric) for metric in metrics if metric not in SUM_NAMES]
        if duplicates := find_duplicates([*_RESERVED_COLUMNS, *names]):
            raise InputError(f"the results already have a column {duplicates[0]!r}; rename it")
        return metrics

    @field_validator("rank_by")
    @classmethod
    def _validate_rank_by(cls, value: str, info: ValidationInfo) -> str:
        if "metrics" not in info.data:  # their error is reported
            return value
        names = [*_COVERAGE_CRITERIA, *SUM_NAMES, *map(get_function_name, info.data["metrics"])]
        if (
            value not in names
            and (value := value.lower().replace("mean_width", "width")) not in names
        ):
            raise build_unknown_name_error("metric", value, dict.fromkeys(names))
        return value

    @field_validator("mean_beta", "look_every", "first_look")
    @classmethod
    def _require_one_sample(cls, value: Any, info: ValidationInfo) -> Any:
        if value is not None and info.data.get("contrast"):
            raise InputError("this key applies to one proportion; remove it, or remove `contrast`")
        return value

    @field_validator("examples")
    @classmethod
    def _validate_examples(cls, examples: list[list[int]], info: ValidationInfo) -> list[list[int]]:
        sample_count = 2 if info.data.get("contrast") else 1
        for counts in examples:
            if len(counts) != 2 * sample_count or not all(
                0 < trials >= successes
                for successes, trials in zip(counts[::2], counts[1::2], strict=True)
            ):
                layout = ", ".join(["successes, trials"] * sample_count)
                raise InputError(
                    f"{counts} must be [{layout}], with trials above 0 and at least the successes"
                )
        return examples

    @cached_property
    def variants(self) -> list[Variant]:
        """The methods with their sweeps expanded, in the order of the file."""
        return [variant for entry in self.methods for variant in entry.expand_variants(self.level)]

    @property
    def method_names(self) -> list[str]:
        """The values of the `method` column, in the order of the file."""
        return [variant.name for variant in self.variants]

    @property
    def rank_column(self) -> str:
        """The column of coverage_summary.parquet that `rank_by` names."""
        return self.rank_by if self.rank_by in _COVERAGE_CRITERIA else f"mean_{self.rank_by}"

    @property
    def design(self) -> Design:
        """The settings on which the results of every method depend."""
        look_every = self.look_every or (1 if self.first_look else None)
        return Design(
            is_difference=bool(self.contrast),
            probabilities=self.probabilities,
            sizes=self.sizes,
            metrics={
                get_function_name(metric): metric
                for metric in self.metrics
                if metric not in SUM_NAMES
            },
            beta_shapes=self.mean_beta or [1.0, 1.0],
            looks=[self.first_look or look_every, look_every] if look_every else [],
            examples=self.examples,
        )

    def get_selections(self) -> dict[str, Selection]:
        """Add the sizes and probabilities that get figures."""
        return super().get_selections() | {
            "figure_sizes": Selection(self.figure_sizes, "sizes", self.sizes),
            "figure_probabilities": Selection(
                self.figure_probabilities, "probabilities", self.probabilities
            ),
        }
