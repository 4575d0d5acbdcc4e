"""The base class of the report sections, with their shared tables and caption fragments."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy import pandas as pd

from smallsample.errors import format_list
from smallsample.experiment.summaries import adiff, amae
from smallsample.plotting.charts import MAX_SERIES
from smallsample.reporting.formatting import format_table
from smallsample.reporting.sections import Section
from smallsample.studies.errors.methods import Variant

METRIC_LABELS = {
    "mae": "MAE",
    "rmse": "RMSE",
    "kl": "KL divergence (nats)",
    "relative": "relative error",
    "abs_bias": "absolute bias",
    "absolute": "absolute error",
    "squared": "squared error",
}


def compute_amae_by_size(errors: pd.DataFrame) -> pd.DataFrame:
    """Compute simulated and exact AMAE by size and method. `errors` must be sorted by p."""
    probability_count = errors["p"].nunique()
    cells = errors.iloc[: len(errors) // probability_count].set_index(["size", "method"])[[]]
    return cells.assign(
        mae=amae(errors["mae"].to_numpy().reshape(probability_count, -1), axis=0),
        exact_mae=amae(errors["exact_mae"].to_numpy().reshape(probability_count, -1), axis=0),
    )


def get_family_name(variant: Variant) -> str:
    """Return the name that `variant` shares with those that differ only in d_s or its form."""
    return (variant.series or variant.name).removesuffix("_ds-extreme")


def collect_labels(variants: list[Variant]) -> dict[str, str]:
    """Map the names of labelled methods, and of their families, to their labels."""
    families = {
        get_family_name(variant): variant.series_label
        for variant in variants
        if variant.d_s_form == "uniform"
    }
    labels = {get_family_name(variant): variant.series_label for variant in variants} | families
    labels |= {variant.name: variant.label for variant in variants}
    return {name: label for name, label in labels.items() if label}


@dataclass(frozen=True, kw_only=True)
class ErrorSection(Section):
    """A section whose settings include the study's methods and sizes."""

    variants: list[Variant]
    sizes: list[str]
    rank_sizes: list[str]
    is_simulated: bool
    figure_methods: list[str] | None = None

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        """Restore the section, converting its serialized variants to `Variant`."""
        variants = [Variant(**values) for values in fields.pop("variants")]
        return cls(variants=variants, **fields)

    @cached_property
    def variants_by_name(self) -> dict[str, Variant]:
        """The variants by name."""
        return {variant.name: variant for variant in self.variants}

    @cached_property
    def distinct_variants(self) -> list[Variant]:
        """The variants without duplicates: at d_s = 0, both forms of d_s are the same."""
        unbiased = {
            get_family_name(variant)
            for variant in self.variants
            if not variant.d_s and variant.d_s_form == "uniform"
        }
        return [
            variant
            for variant in self.variants
            if variant.d_s
            or variant.d_s_form == "uniform"
            or get_family_name(variant) not in unbiased
        ]

    @property
    def value_type_note(self) -> str:
        """A caption sentence that says whether `mae_column` is simulated or exact."""
        return f" Values are {'simulated' if self.is_simulated else 'exact'}."

    @property
    def averaging_note(self) -> str:
        """A caption phrase that says what `overall_amae` averages over."""
        sizes = f"size{'s' * (len(self.rank_sizes) > 1)} {format_list(self.rank_sizes)}"
        return f"averaged over the probabilities and {sizes}"

    def format_prior_note(self, methods: list[str]) -> str:
        """Return a caption sentence on the distortion of the priors of `methods`."""
        variants = [self.variants_by_name[name] for name in methods]
        levels = sorted({variant.p_d for variant in variants if variant.is_informed or variant.p_d})
        if not levels:
            return ""
        if levels == [0]:
            return " An informed prior is the actual p (p_d = 0)."
        return f" Priors are distorted by p_d = {format_list([f'{level:g}' for level in levels])}."

    @cached_property
    def distortions(self) -> list[float]:
        """The values of p_d above 0."""
        return sorted({variant.p_d for variant in self.variants} - {0})

    @cached_property
    def boundary_m(self) -> float | None:
        """The m for `find_boundaries`, or None unless the study has its three methods."""
        undistorted = [variant for variant in self.variants if not variant.p_d and not variant.d_s]
        informed = [
            variant
            for variant in undistorted
            if variant.estimator == "m_estimate" and variant.is_informed
        ]
        if informed and {"relative_frequency", "laplace"} <= {
            variant.estimator for variant in undistorted
        }:
            return float(informed[0].params.get("m", 2))
        return None

    @property
    def mae_column(self) -> str:
        """The MAE column that tables show: the simulated one, if there is one."""
        return "mae" if self.is_simulated else "exact_mae"

    @cached_property
    def amae_by_size(self) -> pd.DataFrame:
        """Simulated and exact AMAE, by size and method."""
        return compute_amae_by_size(self.errors)

    def average_over_rank_sizes(self, amae_by_size: pd.DataFrame) -> pd.Series:
        """Average each method's exact AMAE over `rank_sizes`, in the study's order."""
        return (
            amae_by_size["exact_mae"]
            .unstack()
            .loc[self.rank_sizes, list(self.variants_by_name)]
            .mean()
        )

    @cached_property
    def overall_amae(self) -> pd.Series:
        """Each method's exact AMAE over the study's probabilities and `rank_sizes`."""
        return self.average_over_rank_sizes(self.amae_by_size)

    def average_over_p(self, metric: str) -> pd.DataFrame:
        """Average the exact values of `metric` over p; rows are sizes and columns are methods."""
        values = self.errors[f"exact_{metric}"].to_numpy().reshape(self.errors["p"].nunique(), -1)
        cells = self.errors.iloc[: values.shape[1]].assign(mean=values.mean(axis=0))
        pivoted = cells.pivot(index="size", columns="method", values="mean")
        return pivoted.loc[self.sizes, list(self.variants_by_name)]

    def build_method_frame(self) -> pd.DataFrame:
        """Return a row for each method, with its settings and its overall `amae`."""
        table = pd.DataFrame(map(vars, self.variants)).set_axis(list(self.variants_by_name))
        return table.assign(amae=self.overall_amae)

    def pivot_metric(self, size: str, column: str) -> pd.DataFrame:
        """Return `column` at `size`, with a row for each p and a column for each method."""
        return self.errors[self.errors["size"] == size].pivot(
            index="p", columns="method", values=column
        )

    def build_amae_table(self, sizes: list[str], methods: list[str]) -> pd.DataFrame:
        """Build the paper's Table 2 or 4, transposed if there are many methods."""
        pivoted = self.amae_by_size[self.mae_column].unstack().loc[sizes, methods]
        pivoted = pivoted.T if len(methods) > max(MAX_SERIES, len(sizes)) else pivoted
        return format_table(pivoted.reset_index(allow_duplicates=True))

    def build_adiff_table(self, sizes: list[str], methods: list[str]) -> pd.DataFrame:
        """Build the paper's Table 6: a lower triangle of ADIFF for each size."""
        rows = []
        for size in sizes:
            mae = self.pivot_metric(size, self.mae_column)[methods].to_numpy().T
            for index, name in enumerate(methods):
                differences = [adiff(mae[index], other) for other in mae[:index]]
                rows.append(
                    [
                        size,
                        name,
                        amae(mae[index]),
                        *differences,
                        *[np.nan] * (len(methods) - 1 - index),
                    ]
                )
        return format_table(pd.DataFrame(rows, columns=["size", "method", "AMAE", *methods[:-1]]))
