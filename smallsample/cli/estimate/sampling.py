"""The options and steps of `estimate` for sampling weights and clusters."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from smallsample.cli.options import declare_choice, declare_column
from smallsample.cli.parsing import OptionGroup
from smallsample.errors import InputError, build_unknown_name_error
lazy from smallsample.io.groups import Groups
lazy from smallsample.rates.effective_counts import (
    SAMPLING,
    WEIGHT_TYPES,
    EffectiveCounts,
    compute_effective_counts,
    explain_weight_ambiguity,
)
lazy from smallsample.utils.arrays import Floats

# A dataclass field would resolve the lazy imports.
type _Groups = Groups
type _Floats = Floats


@dataclass(frozen=True, kw_only=True)
class SamplingOptions(OptionGroup):
    """How the observations were sampled."""

    help_panel = "Surveys and repeated observations"

    weight_type: Annotated[
        str | None,
        declare_choice(
            "TYPE",
            "frequency: --weight counts observations. sampling: it is a survey weight, and each "
            "row is one observation.",
        ),
    ] = None
    cluster: Annotated[
        str | None,
        declare_column("Observations that share a value, such as one visitor's, are correlated."),
    ] = None

    def validate_usage(self, weight: str | None, compare: bool) -> None:
        """Check these options against the values of `--weight` and `--compare`."""
        if self.weight_type is not None and self.weight_type not in WEIGHT_TYPES:
            raise build_unknown_name_error("weight type", self.weight_type, WEIGHT_TYPES)
        if self.weight_type and not weight:
            raise InputError(f"--weight-type {self.weight_type} requires --weight COL")
        if compare and (self.cluster or self.weight_type == SAMPLING):
            flag = "--cluster" if self.cluster else "--weight-type sampling"
            raise InputError(
                f"--compare holds out independent trials, so it does not accept {flag}; omit one "
                "of them"
            )

    def get_extra_columns(self) -> dict[str, str | None]:
        """Return the further columns to read, with their types."""
        return {self.cluster: "category"} if self.cluster else {}


@dataclass(frozen=True)
class SamplingDesign:
    """The `observed` groups, and the `effective` groups to which the model is fitted.

    They are the same object without sampling weights or clusters. `lines` and `json_fields`
    describe the adjustment. `design_effects` has each group's observations per effective trial.
    """

    observed: _Groups
    effective: _Groups
    lines: list[str] = field(default_factory=list)
    json_fields: dict[str, Any] = field(default_factory=dict)
    design_effects: _Floats | None = None


def build_sampling_design(
    options: SamplingOptions, weight: str | None, groups: Groups
) -> SamplingDesign:
    """Convert the counts of `groups` to effective counts. `weight` is the value of `--weight`."""
    rows, is_sampling = groups.rows, options.weight_type == SAMPLING
    lines = []
    if weight:
        if options.weight_type is None:
            _reject_ambiguous_weights(weight, groups)
        meaning = "sampling weights" if is_sampling else "frequencies: it counts observations"
        lines.append(f"The column {weight} holds {meaning}.")
    if not (is_sampling or options.cluster):
        return SamplingDesign(groups, groups, lines)
    effective = compute_effective_counts(
        rows.group_codes,
        rows.counts,
        rows.frequencies,
        rows.squared_weights if is_sampling else None,
        rows.columns[options.cluster].cat.codes.to_numpy() if options.cluster else None,
    )
    record = {
        "weight_type": options.weight_type,
        "observations": effective.observation_counts.sum(),
        "effective_trials": float(effective.counts.sum()),
        "design_effect": effective.design_effect,
        "clusters": effective.cluster_count,
        "intraclass_correlation": effective.correlation,
    }
    lines += _describe_effective_counts(effective, options.cluster)
    effective_groups = replace(groups, counts=effective.counts)
    return SamplingDesign(
        groups, effective_groups, lines, {"design": record}, effective.design_effects
    )


def _reject_ambiguous_weights(weight: str, groups: Groups) -> None:
    rows = groups.rows
    reason = "has fractional values" if rows.has_fractional_weights else None
    if not reason and rows.class_codes is not None:  # a row per observation
        reason = explain_weight_ambiguity(
            weight, groups.counts, rows.sum_by_group(rows.frequencies)
        )
    if reason:
        raise InputError(
            f"column {weight!r} {reason}, so it may hold survey weights; give --weight-type "
            "sampling if it does, or --weight-type frequency if it counts observations"
        )


def _describe_effective_counts(effective: EffectiveCounts, cluster: str | None) -> list[str]:
    lines = []
    if cluster:
        lines.append(
            f"The observations form {effective.cluster_count:,} clusters by {cluster}, with an "
            f"intraclass correlation of {effective.correlation:.2g}."
        )
    return [
        *lines,
        f"The design effect is {effective.design_effect:.2f}: the "
        f"{effective.observation_counts.sum():,.0f} observations are as informative as "
        f"{effective.counts.sum():,.0f} independent ones. All results use effective_trials.",
    ]
