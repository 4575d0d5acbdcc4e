"""The schema of a `classifiers` study."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_serializer, model_validator

from smallsample.studies.custom_methods import CustomMethod, expand_methods
from smallsample.studies.fields import (
    CaseInsensitive,
    Integer,
    Name,
    SortedList,
    StrictModel,
    UniqueList,
    annotate_metric,
    annotate_reference,
    is_function_reference,
    match_metric_name,
)
from smallsample.studies.schema import RankedStudy
from smallsample.user_code.paths import make_absolute, make_relative
from smallsample.utils.user_functions import get_function_name

BUILT_IN_ESTIMATORS = ("MEstimateNB", "SmoothedTreeClassifier", "MEstimateEncoder")
# Whether a higher value of each metric is better.
BUILT_IN_METRICS = {"log_loss": False, "brier": False, "accuracy": True, "auc": True}
KEY_COLUMNS = ("dataset", "size", "method", "repeat", "folds", "fold")
_DEFAULT_SIZES = [25, 50, 100]

MetricReference = Annotated[Any, *annotate_metric(BUILT_IN_METRICS)]
Text = Annotated[str, Field(coerce_numbers_to_str=True, min_length=1)]
InputFormat = Literal["table", "numbers", "codes"]


def _convert_path_to_string(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


class Dataset(StrictModel):
    """A table, and the column to predict. `sklearn:NAME` is a table that scikit-learn installs.

    The columns in `text` hold categories, even if they look like numbers. The rows that match
    any COLUMN=VALUE in `exclude` are left out.
    """

    name: Name
    file: Annotated[Text, BeforeValidator(_convert_path_to_string)]
    target: Text
    text: UniqueList[Text] = Field(default_factory=list)
    ignore: UniqueList[Text] = Field(default_factory=list)
    exclude: UniqueList[Text] = Field(default_factory=list)
    sheet: Text | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Text | None = None
    labels: CaseInsensitive[Literal["merge", "exact"]] | None = None
    summary_rows: CaseInsensitive[Literal["drop", "keep"]] | None = None


class Learner(CustomMethod):
    """A class with `fit` and `predict_proba`. Other keys are its parameters."""

    estimator: Annotated[Any, *annotate_reference("estimator", BUILT_IN_ESTIMATORS, "CLASS")]
    inputs: CaseInsensitive[InputFormat] | None = None

    @property
    def parameters(self) -> dict[str, Any]:
        """The keyword arguments of the estimator's constructor."""
        return {key: value for key, value in super().parameters.items() if key != "inputs"}

    @property
    def settings(self) -> dict[str, Any]:
        """The keys that affect the method's results."""
        return super().settings | {"inputs": self.inputs}

    @model_serializer(mode="wrap")
    def _serialize_with_nulls(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """Keep the parameters that are None, which a stored study would otherwise omit."""
        return dump(self) | {key: None for key, value in self.parameters.items() if value is None}


class ClassifierStudy(RankedStudy):
    """The scores of classifiers on held-out rows, by data set and training size."""

    kind: CaseInsensitive[Literal["classifiers"]]
    datasets: list[Dataset] = Field(min_length=1, max_length=200)
    methods: list[Learner] = Field(min_length=1, max_length=200)
    sizes: Annotated[SortedList[Annotated[Integer, Field(ge=2)]], Field(max_length=100)] | None = (
        None
    )
    folds: Annotated[SortedList[Annotated[Integer, Field(ge=2)]], Field(max_length=100)] | None = (
        None
    )
    repeats: Annotated[Integer, Field(ge=1, le=10**4)] = 10
    test_rows: Annotated[Integer, Field(ge=1)] = 10_000
    metrics: UniqueList[MetricReference] = Field(
        list(BUILT_IN_METRICS), min_length=1, max_length=20
    )
    rank_by: str | None = None
    higher_is_better: bool = False

    @model_validator(mode="before")
    @classmethod
    def _apply_split_defaults(cls, raw: Any) -> Any:
        """Default to one repeat with `folds`, and otherwise to `_DEFAULT_SIZES`."""
        if not isinstance(raw, Mapping):
            return raw
        if raw.get("folds") is not None:
            return {"repeats": 1, **raw}
        return {**raw, "sizes": _DEFAULT_SIZES} if raw.get("sizes") is None else raw

    @cached_property
    def variants(self) -> list[Learner]:
        """The methods, with one for each combination of swept parameters."""
        return expand_methods(self.methods)

    @property
    def method_names(self) -> list[str]:
        """The names of the variants, in the order of the study file."""
        return [method.name for method in self.variants]

    @property
    def split_settings(self) -> dict[str, Any]:
        """The arguments of `draw_study_splits`."""
        keys = {key: getattr(self, key) for key in ("repeats", "test_rows", "seed")}
        return {"sizes": self.sizes or [], "folds": self.folds or [], **keys}

    @property
    def custom_metrics(self) -> list[Any]:
        """The metrics that are functions of the user's. The built-in ones are always computed."""
        return list(filter(is_function_reference, self.metrics))

    @property
    def metric_names(self) -> list[str]:
        """The columns of `metrics`."""
        return list(map(get_function_name, self.metrics))

    @property
    def rank_metric(self) -> str:
        """The metric that ranks the methods: `rank_by`, or else the first of `metrics`."""
        names = self.metric_names
        return names[0] if self.rank_by is None else match_metric_name(self.rank_by, names)

    def relativize_paths(self, directory: Path) -> Self:
        """Make data paths relative to `directory`, so that an archive reads its own copies."""
        datasets = [
            dataset.model_copy(
                update={"file": make_relative(make_absolute(dataset.file, directory), directory)}
            )
            if Path(dataset.file).is_absolute()
            else dataset
            for dataset in self.datasets
        ]
        return self.model_copy(update={"datasets": datasets})
