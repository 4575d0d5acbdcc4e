"""The keys of an errors study, and the expansion of its method entries into variants."""

import itertools
import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PlainValidator,
    TypeAdapter,
    WithJsonSchema,
    model_validator,
)

from smallsample.errors import InputError
from smallsample.estimators import ESTIMATORS
from smallsample.experiment.losses import BUILT_IN_LOSSES
from smallsample.experiment.outcomes import SampleSize, parse_size
from smallsample.experiment.sampling import compute_spare_draws
from smallsample.studies.errors.methods import DistortionForm, Variant
from smallsample.studies.fields import (
    CaseInsensitive,
    Grid,
    Integer,
    Label,
    Name,
    Proportion,
    Real,
    Sizes,
    StrictModel,
    UniqueList,
    UnsortedGrid,
    annotate_metric,
    annotate_reference,
    coerce_numbers,
    expand_values,
    validate_name,
)
from smallsample.studies.schema import RankedStudy, Selection
from smallsample.studies.sweeps import MAX_METHODS, annotate_sweep, is_sweep
from smallsample.utils.user_functions import get_function_name

_BETA_SHAPE_RANGE = (0.01, 1e6)
_METHOD_SETTINGS = ("prior", "p_d", "p_d_form", "assumed_p_d", "d_s_form", "d_s")
# How a swept key appears in a variant's name and in its label.
_NAME_PREFIXES = {
    "p_d": "pd",
    "d_s": "ds",
    "assumed_p_d": "assumed",
    "p_d_form": "pd-",
    "d_s_form": "ds-",
}
_LABEL_TEMPLATES = {
    "m": "$m$ = {}",
    "p_d": "$p_d$ = {}",
    "d_s": "$d_s$ = {}",
    "assumed_p_d": "assumed $p_d$ = {}",
    "p_d_form": "{} $p_d$",
    "d_s_form": "{} $d_s$",
}


def _validate_weights(value: Any) -> list[float] | dict[str, list[float]]:
    """Accept a weight for each probability, or {beta: [A, B]}."""
    if isinstance(value, Mapping):
        shapes = coerce_numbers(value.get("beta"))
        if len(value) != 1 or not _is_list_in_range(shapes, *_BETA_SHAPE_RANGE) or len(shapes) != 2:
            raise InputError(
                f"expected {{beta: [A, B]}} with shapes from 0.01 to 1e6; got {value!r:.80}"
            )
        return {"beta": list(map(float, shapes))}
    weights = coerce_numbers(value)
    if not _is_list_in_range(weights, 0, 1e300) or not math.fsum(weights):
        raise InputError(
            "expected {beta: [A, B]}, or a list of non-negative numbers that are not all 0; "
            f"got {value!r:.80}"
        )
    return list(map(float, weights))


def _is_list_in_range(values: Any, low: float, high: float) -> bool:
    return isinstance(values, list) and all(
        type(value) in (int, float) and low <= value <= high for value in values
    )


def _sort_weights_by_probability(weights: list[float], raw_probabilities: Any) -> list[float]:
    """Reorder `weights` from the order of `raw_probabilities` to that of the sorted grid."""
    try:
        probabilities = TypeAdapter(UnsortedGrid).validate_python(raw_probabilities)
        return [weight for _, weight in sorted(zip(probabilities, weights, strict=True))]
    except ValueError:  # `find_study_issues` reports unequal lengths
        return weights


_NUMBERS_SCHEMA = {"type": "array", "items": {"type": "number", "minimum": 0}}
_BETA_SCHEMA = {"type": "object", "properties": {"beta": _NUMBERS_SCHEMA}, "required": ["beta"]}

Axis = CaseInsensitive[Literal["p", "size", "method", "p_d", "d_s"]]
LossReference = Annotated[Any, *annotate_metric(BUILT_IN_LOSSES, "loss")]
Weights = Annotated[
    Any,
    PlainValidator(_validate_weights),
    WithJsonSchema({"anyOf": [_NUMBERS_SCHEMA, _BETA_SCHEMA]}),
]
_PriorSweep = Annotated[
    Any,
    *annotate_sweep(
        Proportion | CaseInsensitive[Literal["actual"]], "a number from 0 to 1 or 'actual'"
    ),
]
_DistortionSweep = Annotated[Any, *annotate_sweep(Proportion, "a number from 0 to 1")]
_FormSweep = Annotated[Any, *annotate_sweep(CaseInsensitive[DistortionForm], "uniform or extreme")]
_StepSweep = Annotated[
    Any, *annotate_sweep(Annotated[Integer, Field(ge=0)], "a non-negative integer")
]


class MethodEntry(StrictModel):
    """An estimator and its settings. Other keys are its parameters; a list sweeps over values."""

    model_config = ConfigDict(extra="allow")

    name: Name
    label: Label | None = None
    estimator: Annotated[Any, *annotate_reference("estimator", ESTIMATORS)]
    prior: _PriorSweep = None
    p_d: _DistortionSweep = None
    p_d_form: _FormSweep = "uniform"
    assumed_p_d: _DistortionSweep = None
    d_s: _StepSweep = 0
    d_s_form: _FormSweep = "uniform"

    def expand_variants(self) -> list[Variant]:
        """Return a variant for each combination of swept values."""
        params = {key: coerce_numbers(value) for key, value in (self.model_extra or {}).items()}
        settings = {**params, **{key: getattr(self, key) for key in _METHOD_SETTINGS}}
        settings["p_d"] = 0.0 if self.p_d is None else self.p_d
        if self.prior is None:  # by default, p_d distorts the true p
            settings["prior"] = 0.5 if self.p_d is None else "actual"
        sweeps = {key: expand_values(value) for key, value in settings.items() if is_sweep(value)}
        settings |= sweeps
        if not 0 < (count := math.prod(map(len, sweeps.values()))) <= MAX_METHODS:
            raise InputError(f"a sweep must make 1 to {MAX_METHODS} methods; got {count:,}")
        return [
            self._build_variant(settings, dict(zip(sweeps, indices, strict=True)))
            for indices in itertools.product(*(range(len(values)) for values in sweeps.values()))
        ]

    def _build_variant(self, settings: dict[str, Any], sweep_indices: dict[str, int]) -> Variant:
        """Build the variant that takes element `sweep_indices[key]` of each swept setting."""
        settings, name_parts, label_parts = dict(settings), [self.name], [self.label or ""]
        for key, index in sweep_indices.items():
            value = settings[key] = settings[key][index]
            if key in ("p_d_form", "d_s_form") and value == "uniform":
                continue
            text = f"{value:.12g}" if isinstance(value, int | float) else value
            text = text if isinstance(text, str) else str(index + 1)
            name_parts.append(f"{_NAME_PREFIXES.get(key, key)}{text}")
            label_parts.append(_LABEL_TEMPLATES.get(key, f"{key} = {{}}").replace("{}", text))
        sweeps_d_s = "d_s" in sweep_indices  # if so, it is the last part
        return Variant(
            name=validate_name("_".join(name_parts)),
            series="_".join(name_parts[:-1]) if sweeps_d_s else None,
            label=self.label and ", ".join(label_parts),
            series_label=", ".join(label_parts[:-1]) if self.label and sweeps_d_s else None,
            estimator=self.estimator,
            params={key: settings[key] for key in self.model_extra or {}},
            **{key: settings[key] for key in _METHOD_SETTINGS},
        )


class ErrorStudy(RankedStudy):
    """The errors of estimators over probabilities and sample sizes."""

    kind: CaseInsensitive[Literal["errors"]] = "errors"
    trials: Annotated[Integer, Field(ge=0, le=10**9)] = 100_000
    generator: CaseInsensitive[Literal["keyed", "r"]] = "keyed"
    spare_draws: Annotated[Integer, Field(ge=0, le=2**28)] | None = None
    probabilities: Grid
    sizes: Sizes
    methods: list[MethodEntry] = Field(min_length=1)
    split_by: UniqueList[Axis] = Field(default=["method", "p_d"])
    losses: UniqueList[LossReference] = Field(default=[], max_length=20)
    weights: Weights | None = None
    worst_case: bool | None = None
    rank_by: str = "mae"
    rank_sizes: Sizes | None = None
    rank_methods: Annotated[UniqueList[Name], Field(min_length=2)] | None = None
    figure_sizes: Annotated[Sizes, Field(max_length=24)] | None = None
    optimal_m: (
        Annotated[
            UniqueList[Annotated[Real, Field(ge=0.001, le=1)]],
            Field(min_length=1, max_length=24),
            AfterValidator(sorted),
        ]
        | None
    ) = None
    second_grid: Grid | None = None

    built_in_publications = ("cestnik-2019",)

    @model_validator(mode="wrap")
    @classmethod
    def _normalize_keys(cls, raw: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        study = validate(raw)
        if study.rank_by.removeprefix("exact_") not in study.score_columns:
            study.rank_by = study.rank_by.lower()  # only a user's function name is case-sensitive
        if isinstance(study.weights, list) and isinstance(raw, Mapping):
            study.weights = _sort_weights_by_probability(study.weights, raw["probabilities"])
        return study

    @cached_property
    def variants(self) -> list[Variant]:
        """The methods with their sweeps expanded, in the order of the study file."""
        return [variant for entry in self.methods for variant in entry.expand_variants()]

    @property
    def sorted_variants(self) -> list[Variant]:
        """The variants by name, so that results do not depend on their order in the file."""
        return sorted(self.variants, key=lambda variant: variant.name)

    @property
    def method_names(self) -> list[str]:
        """The names of the variants."""
        return [variant.name for variant in self.variants]

    @cached_property
    def parsed_sizes(self) -> list[SampleSize]:
        """The sizes: fixed ones in ascending order, then stopping rules."""
        return [parse_size(size) for size in self.sizes]

    @property
    def ranked_sizes(self) -> list[str]:
        """`rank_sizes`, or by default all sizes."""
        return self.rank_sizes or self.sizes

    @property
    def plotted_sizes(self) -> list[str]:
        """`figure_sizes`, or by default up to four evenly spaced sizes."""
        return self.figure_sizes or self.sizes[:: 1 + (len(self.sizes) - 1) // 4]

    @property
    def window_count(self) -> int:
        """The key `trials`. In the code, trials are the draws within one window."""
        return self.trials

    @property
    def min_spare_draws(self) -> int:
        """The spare draws needed for the last window of every fixed size to fit."""
        return max(size.length for size in self.parsed_sizes) - 1

    @property
    def weighting_fields(self) -> dict[str, Any]:
        """The keyword arguments of a `Weighting`."""
        fields = self.weights if isinstance(self.weights, dict) else {"weights": self.weights}
        return {"grid": self.probabilities, **fields}

    @property
    def finds_worst_case(self) -> bool:
        """`worst_case`, or by default whether the study has `losses` or `weights`."""
        return bool(self.losses or self.weights) if self.worst_case is None else self.worst_case

    @property
    def has_risks(self) -> bool:
        """Whether the study reports more than MAE and RMSE on its grid."""
        return bool(self.losses or self.weights or self.worst_case)

    @property
    def score_columns(self) -> list[str]:
        """The columns of the extra `losses` in which lower is better."""
        return [
            column
            for loss in self.losses
            for column in (
                ["abs_bias", "variance"] if loss == "bias" else [get_function_name(loss)]
            )
        ]

    @property
    def rank_column(self) -> str | None:
        """The column that `rank_by` selects, or None. A bias is ranked by its absolute value."""
        columns = {name: name for name in ("mae", "rmse", *self.score_columns)}
        columns |= {"bias": "abs_bias"} if "bias" in self.losses else {}
        exact_columns = {f"exact_{key}": f"exact_{column}" for key, column in columns.items()}
        if not self.window_count:
            columns = {key: f"exact_{column}" for key, column in columns.items()}
        return (columns | exact_columns).get(self.rank_by)

    def compute_sample_length(self, p: float) -> int:
        """Return the number of draws in the sample for `p`."""
        if self.spare_draws is not None:
            return self.window_count + self.spare_draws
        return self.window_count + compute_spare_draws(self.parsed_sizes, p)

    def get_selections(self) -> dict[str, Selection]:
        """Add the keys that select which sizes and methods are ranked and plotted."""
        return super().get_selections() | {
            "rank_sizes": Selection(self.rank_sizes, "sizes", self.sizes),
            "figure_sizes": Selection(self.figure_sizes, "sizes", self.sizes),
            "rank_methods": Selection(self.rank_methods, "methods", self.method_names, min_count=2),
        }

    def reconcile_overrides(self, overridden: Collection[str]) -> Self:
        """Also reset `spare_draws` to its default if it is too small for overridden `sizes`."""
        study = super().reconcile_overrides(overridden)
        is_too_small = (self.spare_draws or 0) < self.min_spare_draws
        if is_too_small and "sizes" in overridden and "spare_draws" not in overridden:
            study.spare_draws = None
        return study
