"""The columns of a table that hold the groups' parents, covariates and margins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from smallsample.errors import InputError, format_list
from smallsample.io.schema import (
    get_column_type,
    parse_column,
    parse_required_labels,
)
from smallsample.io.table import Table
from smallsample.rates.grouping import find_first_rows
from smallsample.rates.prior.design import CovariateTerm, EffectLayout, TreeLevel
from smallsample.rates.prior.predictors import (
    Predictors,
    encode_covariate,
    encode_factor,
)
from smallsample.utils.arrays import Ints
from smallsample.utils.cells import strip_trailing_zeros
from smallsample.utils.column_types import DATE_LIKE_PATTERN, reject_identifiers
from smallsample.utils.labels import is_text


def resolve_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Return the unique columns of `table` that match `names`, which may be comma-separated."""
    parts = [
        part for name in names for part in ([name] if name in table.columns else name.split(","))
    ]
    return list(dict.fromkeys(map(table.resolve_column, parts)))


@dataclass(frozen=True)
class PredictorColumns:
    """The names of the columns that the prior depends on.

    Attributes
    ----------
    parents : sequence of str
        Nested grouping columns, outermost first.
    covariates : sequence of str
        Numeric or categorical columns with one value per group.
    margins : sequence of str
        Crossed columns whose combinations form the groups.
    saved_layout : EffectLayout or None
        The predictors of the saved prior that is applied, if any.
    """

    parents: Sequence[str] = ()
    covariates: Sequence[str] = ()
    margins: Sequence[str] = ()
    saved_layout: EffectLayout | None = None

    @property
    def columns(self) -> list[str]:
        """The unique names of all predictor columns."""
        return list(dict.fromkeys([*self.parents, *self.covariates, *self.margins]))

    def resolve_names(self, table: Table) -> PredictorColumns:
        """Match the names to the columns of `table`. `saved_layout` supplies omitted ones."""
        parents = resolve_columns(table, self.parents)
        covariates = resolve_columns(table, self.covariates)
        if overlap := set(parents) & set(covariates):
            raise InputError(
                f"{format_list(sorted(overlap))} cannot be both a parent and a covariate"
            )
        layout = self.saved_layout
        if not layout:
            return PredictorColumns(parents, covariates)
        return PredictorColumns(
            parents or _resolve_saved_columns(table, layout.get_names("parent")),
            covariates or _resolve_saved_columns(table, layout.get_names("covariate")),
            _resolve_saved_columns(table, layout.get_names("margin")),
            layout,
        )

    def with_margins(self, by: Sequence[str]) -> PredictorColumns:
        """Return a copy whose margins are the non-parent columns in `by`, if there are several."""
        crossed = [name for name in by if name not in self.parents]
        return replace(self, margins=crossed) if len(crossed) > 1 else self

    def read_predictors(
        self, table: Table, group_codes: Ints | None = None
    ) -> tuple[Predictors, dict[str, str]]:
        """Read the predictors of each row of `table`, or of each group in `group_codes`.

        Also returns the type of each predictor column.
        """
        layout = self.saved_layout or EffectLayout((), ())
        effects: list[TreeLevel | CovariateTerm] = [*layout.levels, *layout.terms]
        saved_effects = {
            name: effect for effect in effects for name in table.match_columns(effect.name)
        }
        column_types = dict.fromkeys(self.columns, "category")

        def reduce_column(column: pd.Series) -> pd.Series:
            """Return one value per group, with the name and the labels of the saved prior."""
            if group_codes is not None:
                column = _take_group_values(table, column, group_codes)
            saved = saved_effects.get(column.name)
            return column if saved is None else _match_saved_effect(column, saved)

        def read_covariate(name: str) -> pd.Series:
            column_type = table.get_declared_type(name)
            if not column_type and (saved := saved_effects.get(name)):
                column_type = _get_saved_type(table, name, saved)
            column = parse_column(table, name, column_type)
            column_types[name], column = get_column_type(column), reduce_column(column)
            was_inferred = not column_type and table.frame[name].dtype != "category"
            if was_inferred and column.dtype == "category":
                reject_identifiers(column)
            return column

        parents = [reduce_column(parse_required_labels(table, name)) for name in self.parents]
        covariates = [encode_covariate(read_covariate(name)) for name in self.covariates]
        margins = [reduce_column(_parse_margin_labels(table, name)) for name in self.margins]
        parent_factors = tuple(map(encode_factor, parents))
        margin_factors = tuple(map(encode_factor, margins))
        return Predictors(parent_factors, tuple(covariates), margin_factors), column_types


NO_PREDICTOR_COLUMNS = PredictorColumns()


def _resolve_saved_columns(table: Table, names: list[str]) -> list[str]:
    try:
        return [table.resolve_column(name) for name in names]
    except InputError as error:
        raise InputError(
            f"the saved prior needs the columns {format_list(names)}: {error}"
        ) from None


def _get_saved_type(table: Table, name: str, effect: object) -> str:
    """Return the type of the column `name` for a saved `effect`, which stores dates as numbers."""
    if getattr(effect, "scale", None) is None:
        return "category"
    has_dates = table.get_text(name).str.fullmatch(DATE_LIKE_PATTERN).mean() > 0.5
    return "date" if has_dates or table.frame[name].dtype.kind in "mM" else "number"


def _match_saved_effect(column: pd.Series, effect: TreeLevel | CovariateTerm) -> pd.Series:
    """Rename `column` like the saved `effect`, and spell a label such as "5.0" as it was saved."""
    if len(effect.labels) and is_text(column):
        codes, labels = column.factorize()
        saved, labels = effect.labels.astype(str), labels.astype(str)
        spellings = dict(zip(strip_trailing_zeros(saved), saved, strict=True))
        matches = strip_trailing_zeros(labels).map(
            lambda key: None if "." in key else spellings.get(key)
        )
        labels = labels.where(labels.isin(saved) | matches.isna(), matches)
        column = pd.Series(labels[codes], column.index)
    return column.rename(effect.name)


def _parse_margin_labels(table: Table, name: str) -> pd.Series:
    """Return the labels in column `name`. A missing label forms a group, so it becomes ""."""
    labels = table.parse_labels(name)
    return labels.astype(object).fillna("") if labels.hasnans else labels


def _take_group_values(table: Table, column: pd.Series, group_codes: Ints) -> pd.Series:
    """Return each group's value of `column`, which must be constant within a group."""
    first_indices = find_first_rows(group_codes)
    codes, name = column.factorize()[0], str(column.name)
    differs = codes != codes[first_indices][group_codes]
    if differs.any():
        first = first_indices[group_codes[differs.argmax()]]
        table.reject_cells(
            differs,
            [name],
            f"differs from {table.get_text(name).iloc[first]!r} in row {column.index[first]} of "
            f"the same group; give each group one value, or add {name} to --by",
        )
    return column.iloc[first_indices]
