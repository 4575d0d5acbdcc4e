"""The options and steps of `estimate` that choose and fit the model and its prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option
lazy import pandas as pd

from smallsample.cli.options import declare_columns, declare_file
from smallsample.cli.parsing import OptionGroup
from smallsample.errors import InputError, format_list
lazy from smallsample.cli.estimate.prior_summary import PriorSummary
lazy from smallsample.io.groups import Groups
lazy from smallsample.io.predictors import PredictorColumns
lazy from smallsample.io.priors import load_prior, save_prior
lazy from smallsample.rates.model import RateModel, build_class_models, compute_class_columns
lazy from smallsample.rates.options import LEARNT, EstimateOptions, validate_predictor_usage
lazy from smallsample.rates.prior.learning import Prior
lazy from smallsample.user_code.loading import is_file_reference


@dataclass(frozen=True, kw_only=True)
class ModelOptions(OptionGroup):
    """The estimation method, its prior, and the predictors of the prior."""

    help_panel = "Model and prior"

    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="learnt (the default), or a built-in estimator such as laplace. With --compare, "
            "your own: FILE.py:FUNCTION.",
        ),
    ] = None
    m: Annotated[
        float | None,
        Option("--m", metavar="M", help="The weight of the prior, for the m-estimate."),
    ] = None
    prior: Annotated[
        float | None,
        Option(metavar="P", help="The prior, for the m-estimate. Default: the pooled rate."),
    ] = None
    p_d: Annotated[
        float | None,
        Option(metavar="P", help="How far off the prior may be, for noisy_prior_median."),
    ] = None
    within: Annotated[
        list[str] | None, declare_columns("Shrink each group towards its parent; outermost first.")
    ] = None
    covariate: Annotated[
        list[str] | None, declare_columns("Numbers or labels that move the prior's mean.")
    ] = None
    no_margins: Annotated[
        bool, Option("--no-margins", help="With --by A B, do not let A and B move the prior.")
    ] = False
    size_trend: Annotated[
        bool | None,
        Option(
            "--size-trend/--no-size-trend",
            help="Allow or forbid a trend of the rate with the number of trials. By default, the "
            "data decide.",
        ),
    ] = None
    save_prior: Annotated[Path | None, declare_file("Save the learnt prior, as JSON.")] = None
    use_prior: Annotated[
        Path | None, declare_file("Apply a saved prior instead of learning one.")
    ] = None

    def __post_init__(self) -> None:
        if self.use_prior and self.prior is not None:
            raise InputError(
                f"got both --prior {self.prior} and --use-prior {self.use_prior}; omit one of them"
            )

    @property
    def custom_method(self) -> str | None:
        """The value of `--method`, if it refers to a user's function."""
        return self.method if self.method and ":" in self.method else None

    @cached_property
    def saved_priors(self) -> dict[str, Prior]:
        """The priors of `--use-prior` by class, or none. A binary outcome's has the key ""."""
        if not self.use_prior:
            return {}
        loaded = load_prior(self.use_prior)
        return {"": loaded} if isinstance(loaded, Prior) else loaded

    def get_input_paths(self) -> list[Path]:
        """Return the saved prior and the source file of a custom method."""
        paths = [self.use_prior] if self.use_prior else []
        if self.custom_method and is_file_reference(self.custom_method):
            paths.append(Path(self.custom_method.rpartition(":")[0]))
        return paths

    def get_output_paths(self) -> dict[str, Path | None]:
        """Return the path of the prior to save."""
        return {"--save-prior": self.save_prior}

    def list_compare_conflicts(self) -> list[str]:
        """Return the given flags that `--compare` does not accept."""
        method_flags = [] if self.custom_method else self.list_given_flags("method")
        return method_flags + self.list_given_flags("m", "prior", "save_prior", "use_prior")

    def get_estimate_arguments(self) -> dict[str, Any]:
        """Return the fields of `EstimateOptions` that these options set."""
        return {
            "requested_method": None if self.custom_method else self.method and self.method.lower(),
            "prior": self.prior,
            "m": self.m,
            "p_d": self.p_d,
            "size_trend": self.size_trend,
        }

    def build_predictor_columns(self) -> PredictorColumns:
        """Return the parent and covariate columns, and those that a saved prior was learnt with."""
        saved_layouts = (
            prior.fitted_effects.layout
            for prior in self.saved_priors.values()
            if prior.fitted_effects
        )
        return PredictorColumns(
            self.within or [], self.covariate or [], saved_layout=next(saved_layouts, None)
        )

    def uses_margins(self, estimate_options: EstimateOptions) -> bool:
        """Return whether the columns of `--by` are also predictors of the prior."""
        return estimate_options.method == LEARNT and not (self.use_prior or self.no_margins)


class FittedModels:
    """The models of a table's groups, and their estimates.

    Attributes
    ----------
    groups : Groups
        The counts, including any class that only the saved prior has.
    models : list of RateModel
        One model per class, or a single one for a binary outcome.
    options : EstimateOptions
        The options that all the models share.
    estimates : DataFrame
        A row per group and class. The classes of one group are consecutive.
    prior_summaries : dict of str to PriorSummary
        The summary of each model's prior by class name, which is "" for a binary outcome.
    file_writers : dict of Path to callable
        The files that the model options request, as in `Result`.
    """

    def __init__(self, groups: Groups, models: list[RateModel]) -> None:
        self.groups = groups
        self.models = models
        self.options = models[0].options
        columns = compute_class_columns(models) if groups.classes else models[0].compute_columns()
        self.estimates = pd.DataFrame(columns, copy=False)
        self.prior_summaries = {
            class_name: PriorSummary(model, groups, class_name)
            for class_name, model in zip(groups.classes or [""], models, strict=True)
        }
        self.file_writers: dict[Path, Callable[[Path], None]] = {}

    def get_class_estimates(self, class_index: int) -> pd.DataFrame:
        """Return the rows of `estimates` for one class, with a row per group."""
        return self.estimates.iloc[class_index :: len(self.models)]

    def get_learnt_priors(self) -> dict[str, Prior]:
        """Return the priors that were learnt or loaded, by class name."""
        return {
            class_name: summary.learnt_prior
            for class_name, summary in self.prior_summaries.items()
            if summary.learnt_prior
        }

    def list_notes(self) -> list[str]:
        """Return each distinct note of the priors once, prefixed with the classes that have it."""
        classes_by_note: dict[str, list[str]] = {}
        for class_name, prior in self.get_learnt_priors().items():
            if prior.note:
                classes_by_note.setdefault(prior.note, []).append(class_name)
        return [
            f"{format_list(class_names)}: {note}".removeprefix(": ")
            for note, class_names in classes_by_note.items()
        ]


def fit_models(
    options: ModelOptions, estimate_options: EstimateOptions, groups: Groups
) -> FittedModels:
    """Fit a model to each class of `groups`, or apply the saved priors."""
    if options.use_prior:
        groups = _align_classes(groups, list(options.saved_priors), options.use_prior)
    priors = list(options.saved_priors.values())
    validate_predictor_usage(groups.predictors, estimate_options, priors)
    fit = FittedModels(groups, _build_models(groups, estimate_options, priors))
    if options.save_prior:
        if not (learnt_priors := fit.get_learnt_priors()):
            raise InputError(
                f"--save-prior requires a learnt prior; got the method {estimate_options.method}. "
                "Omit --method, --m and --prior"
            )
        fit.file_writers[options.save_prior] = partial(save_prior, learnt_priors)
    return fit


def _align_classes(groups: Groups, saved_classes: list[str], prior_path: Path) -> Groups:
    """Give `groups` the classes of a saved prior, with counts of 0 for those that it lacks."""
    if not set(groups.classes or [""]) <= set(saved_classes):
        raise InputError(
            f"--use-prior {prior_path} is a prior for {format_list(saved_classes) or 'one rate'}, "
            f"not for {format_list(groups.classes or ['one rate'])}"
        )
    if not groups.classes:
        return groups
    counts = pd.DataFrame(groups.counts, columns=groups.classes)
    counts = counts.reindex(columns=saved_classes, fill_value=0)
    return replace(groups, counts=counts.to_numpy(float), classes=saved_classes)


def _build_models(groups: Groups, options: EstimateOptions, priors: list[Prior]) -> list[RateModel]:
    if groups.counts.shape[1] == 1:
        raise InputError(
            f"every outcome is {format_list(groups.classes or [])}; if that is a success, name it "
            "with --success"
        )
    if groups.classes:
        return build_class_models(groups.counts, options, priors, groups.predictors)
    successes, trials = groups.counts[:, 0], groups.counts.sum(axis=1)
    return [RateModel(successes, trials, options, priors[0] if priors else None, groups.predictors)]
