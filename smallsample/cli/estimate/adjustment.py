"""The options and steps of `estimate` for ratios of observed to expected counts."""

from dataclasses import dataclass, field, replace
from typing import Annotated

lazy import numpy as np
lazy import pandas as pd

from smallsample.cli.estimate.model import FittedModels, ModelOptions
from smallsample.cli.options import declare_column, declare_columns
from smallsample.cli.parsing import OptionGroup
from smallsample.errors import InputError, format_list
lazy from smallsample.cli.estimate.sampling import SamplingDesign
lazy from smallsample.io.groups import Groups
lazy from smallsample.rates.case_mix import fit_case_mix
lazy from smallsample.rates.options import EstimateOptions
lazy from smallsample.rates.prior.predictors import encode_covariate
lazy from smallsample.rates.ratios import ExpectedRates, RatioModel, validate_ratio_options
lazy from smallsample.utils.arrays import Floats
lazy from smallsample.utils.column_types import reject_identifiers

type _Floats = Floats  # a dataclass field would resolve the lazy import


@dataclass(frozen=True, kw_only=True)
class AdjustmentOptions(OptionGroup):
    """The source of the expected counts."""

    help_panel = "Ratios of observed to expected"

    expected: Annotated[
        str | None,
        declare_column("The expected successes; for a row per case, its probability of one."),
    ] = None
    adjust_for: Annotated[
        list[str] | None,
        declare_columns("Fit the expected successes from these risk factors of each case."),
    ] = None

    def __post_init__(self) -> None:
        if self.expected and self.adjust_for:
            raise InputError(
                f"got both --expected {self.expected} and --adjust-for, which fits the expected "
                "counts; omit one of them"
            )

    @property
    def flag(self) -> str | None:
        """The flag that requests ratios, if one was given."""
        return next(iter(self.list_given_flags("expected", "adjust_for")), None)

    def validate_usage(self, model_options: ModelOptions, other_conflicts: list[str]) -> None:
        """Reject the flags that do not apply to ratios, among them `other_conflicts`."""
        flags = model_options.list_given_flags("m", "prior", "p_d", "save_prior", "use_prior")
        if self.flag and (conflicts := [*flags, *other_conflicts]):
            raise InputError(
                f"{self.flag} cannot be combined with {format_list(conflicts)}; omit one of them"
            )

    def get_extra_columns(self) -> dict[str, str | None]:
        """Return the further columns to read, with their types."""
        if self.expected:
            return {self.expected: "nonnegative"}
        return dict.fromkeys(self.adjust_for or [])


@dataclass(frozen=True)
class _RowExpectations:
    """Each input row's `risks`, the sentences on their source, and each unit's variance from it."""

    risks: _Floats
    lines: list[str] = field(default_factory=list)
    unit_variance: _Floats | float = 0.0


def fit_ratios(
    options: AdjustmentOptions, estimate_options: EstimateOptions, design: SamplingDesign
) -> tuple[FittedModels, list[str]]:
    """Fit the ratios of the groups, and describe the source of their expected counts."""
    groups, rows = design.observed, design.observed.rows
    validate_ratio_options(estimate_options, has_learnt_prior=False)
    if groups.classes:
        raise InputError(
            f"{options.flag} requires a binary outcome; got the classes "
            f"{format_list(groups.classes)}. Name the outcome to count with --success"
        )
    source = (
        _read_risks(groups, options.expected)
        if options.expected
        else _fit_risks(design, options.adjust_for or [])
    )
    row_expected = source.risks * rows.counts.sum(axis=1)
    expected_counts = rows.sum_by_group(row_expected)
    if (is_impossible := (expected_counts == 0) & (groups.counts[:, 0] > 0)).any():
        raise InputError(
            f"group {groups.names[is_impossible.argmax()]!r} has successes, but its expected count "
            "is 0; give it a positive one"
        )
    # The effective counts of a sampling design already allow for unequal risks within clusters.
    is_binomial = design.effective is groups
    variance = rows.sum_by_group(row_expected * (1 - source.risks)) + source.unit_variance
    expected = ExpectedRates.from_counts(
        expected_counts, groups.counts.sum(axis=1), variance if is_binomial else None
    )
    counts = design.effective.counts
    model = RatioModel(
        counts[:, 0], counts.sum(axis=1), expected, estimate_options, groups.predictors
    )
    fit = FittedModels(design.effective, [model])
    fit.estimates["expected"] = expected_counts
    return fit, source.lines


def _read_risks(groups: Groups, name: str) -> _RowExpectations:
    """Read the column `name`, which has probabilities for cases, and counts for rows of counts."""
    rows, column = groups.rows, groups.rows.columns[name]
    has_cases = rows.class_codes is not None
    trials = np.ones(len(column)) if has_cases else rows.frequencies.sum(axis=1)
    values = column.to_numpy(float)
    if (exceeds := values > trials).any():
        index = int(exceeds.argmax())
        limit = (
            "1; for a row per case, give each case's probability"
            if has_cases
            else f"the {trials[index]:,.10g} trials; give the expected number of successes"
        )
        raise InputError(
            f"row {column.index[index]}, column {column.name!r}: {values[index]:g} exceeds {limit}"
        )
    risks = values / np.maximum(trials, 1e-300)
    observed, expected = groups.counts[:, 0].sum(), risks @ rows.counts.sum(axis=1)
    line = f"In all, {observed:,.0f} were observed and {expected:,.1f} expected ({column.name})."
    return _RowExpectations(risks, [line])


def _fit_risks(design: SamplingDesign, names: list[str]) -> _RowExpectations:
    """Fit the risks from the columns `names`."""
    groups, rows = design.observed, design.observed.rows
    columns = [rows.columns[name] for name in names]
    source = replace(groups.source, frame=pd.DataFrame(columns=[x.name for x in columns]))
    for column in columns:
        if column.name in (groups.success_column, *groups.labels):
            role = "names the groups" if column.name in groups.labels else "holds the outcomes"
            raise InputError(f"{column.name!r} {role}, so it cannot be a risk factor; omit it")
        if column.dtype == "category" and not source.get_declared_type(str(column.name)):
            reject_identifiers(column)
    counts = rows.counts * (design.effective.counts.sum() / max(groups.counts.sum(), 1e-300))
    covariates = [encode_covariate(column) for column in columns]
    case_mix = fit_case_mix(counts[:, 0], counts.sum(axis=1), rows.group_codes, covariates)
    factors = format_list([covariate.name for covariate in covariates])
    lines = [f"The expected counts are fitted from {factors}, and add up to the observed total."]
    if case_mix.constant_names:
        lines.append(
            f"No group has two values of {format_list(case_mix.constant_names)}, so any difference "
            "between groups that follows those values counts as expected."
        )
    return _RowExpectations(case_mix.risks, lines, case_mix.expected_variance)
