"""Extraction of the input of `estimate` from a table: groups, their counts and their predictors.

A table has either a row of counts per group, or a row per observation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from smallsample.errors import InputError, build_unknown_name_error, error_context, format_list
from smallsample.io.options import ReadOptions
from smallsample.io.predictors import NO_PREDICTOR_COLUMNS, PredictorColumns, resolve_columns
from smallsample.io.schema import (
    drop_summary_observations,
    encode_outcomes,
    get_column_type,
    parse_column,
    parse_sort_keys,
)
from smallsample.io.streaming import ColumnSelection, InputFile, format_input_names, read_rows
from smallsample.io.table import UNNAMED_PREFIX, Table
from smallsample.rates.arguments import assign_reference_rows
from smallsample.rates.grouping import MAX_CELLS, MAX_CLASSES, factorize_rows, find_first_rows
from smallsample.rates.prior.predictors import (
    NO_PREDICTORS,
    Predictors,
)
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.cells import strip_trailing_zeros
from smallsample.utils.labels import as_text

MAX_GROUPS = 10**7

_COUNT_COLUMN_SYNONYMS = {
    "successes": "success s k x h hits hit conversions converted defects defective defectives wins "
    "won clicks events positives positive passed passes purchases orders signups goals correct "
    "cases",
    "trials": "trial n total totals attempts tries visits visitors views pageviews impressions "
    "sessions users inspected tested tests at_bats ab games played shots samples sample_size units "
    "shipped",
    "failures": "failure f misses missed losses lost fails failed negatives negative",
}


@dataclass(frozen=True)
class GroupedRows:
    """The input rows behind the groups. Identical observations may be collapsed into one row.

    Attributes
    ----------
    group_codes : ndarray of shape (n_rows,)
        Index of each row's group.
    totals : mapping of str to ndarray
        The "frequency", "weight" and "squared_weight" of each row's observations. Their shape is
        (n_rows, n_classes), or (n_rows,) with `class_codes`.
    class_codes : ndarray of shape (n_rows,) or None
        For observations, the index of each row's class.
    class_count : int
        Number of classes. The two of a binary outcome are success and failure.
    columns : dict of str to Series
        The `extra_columns` of the query, typed, and indexed by row number.
    has_fractional_weights : bool
        Whether the weight of any input row is not an integer.
    """

    group_codes: Ints = field(default_factory=lambda: np.zeros(0, np.intp))
    totals: Mapping[str, Floats] = field(default_factory=dict)
    class_codes: Ints | None = None
    class_count: int = 2
    columns: dict[str, pd.Series] = field(default_factory=dict)
    has_fractional_weights: bool = False

    @cached_property
    def counts(self) -> Floats:
        """The sum of the weights in each row and class."""
        return self._expand_to_classes("weight")

    @cached_property
    def frequencies(self) -> Floats:
        """The unweighted number of observations in each row and class."""
        return self._expand_to_classes("frequency")

    @cached_property
    def squared_weights(self) -> Floats:
        """The sum of the squared weights in each row and class."""
        return self._expand_to_classes("squared_weight")

    def sum_by_group(self, values: np.ndarray) -> Floats:
        """Add up `values`, of shape (n_rows,) or (n_rows, n_columns), within each group."""
        if values.ndim == 1:
            return np.asarray(np.bincount(self.group_codes, values), float)
        return np.column_stack([self.sum_by_group(column) for column in values.T])

    def _expand_to_classes(self, name: str) -> Floats:
        if self.class_codes is None:
            return self.totals[name]
        matrix = np.zeros((self.class_codes.size, self.class_count))
        matrix[np.arange(len(matrix)), self.class_codes] = self.totals[name]
        return matrix


@dataclass(frozen=True)
class Groups:
    """The groups of a table.

    Attributes
    ----------
    columns : DataFrame
        One row per group, with the input columns to repeat in the output.
    labels : list of str
        Names of the `columns` that identify a group, parents first.
    counts : ndarray of shape (n_groups, n_classes)
        Count of each outcome class.
    classes : list of str or None
        Names of the classes. None means two classes: successes and failures.
    predictors : Predictors
        The parents, covariates and margins of the groups.
    rows : GroupedRows
        The input rows that form the groups.
    column_types : dict of str to str
        The type of each predictor and extra column: "category", "number" or "date".
    success_column : str or None
        The input column of successes or, for observations, of outcomes.
    trials_column : str or None
        The input column of trials, if there is one.
    source : Table
        How the input was read: its separator, options and notes, without its rows.
    """

    columns: pd.DataFrame
    labels: list[str]
    counts: Floats
    classes: list[str] | None = None
    predictors: Predictors = NO_PREDICTORS
    rows: GroupedRows = field(default_factory=GroupedRows)
    column_types: dict[str, str] = field(default_factory=dict)
    success_column: str | None = None
    trials_column: str | None = None
    source: Table = field(default_factory=lambda: Table(pd.DataFrame()))

    def __post_init__(self) -> None:
        if len(self.counts) > MAX_GROUPS:
            raise InputError(f"{len(self.counts):,} groups exceed the limit of {MAX_GROUPS:,}")

    @property
    def names(self) -> pd.Series:
        """The labels of each group, joined by commas, or its row number if there are none."""
        if not self.labels:
            return pd.Series(self.columns.index.astype(str))
        first, *others = (as_text(self.columns[label]) for label in self.labels)
        return (first.str.cat(others, sep=", ") if others else first).reset_index(drop=True)

    def describe_types(self) -> str | None:
        """Return the sentence that states the type of each predictor, if there are any."""
        types = [f"{name} is a {column_type}" for name, column_type in self.column_types.items()]
        return f"Column types: {format_list(types, 24)}." if types else None

    def sort_rows(self, rows: pd.DataFrame, column: str, descending: bool) -> pd.DataFrame:
        """Sort the output `rows` by `column`, whose text is read as it was in the input."""
        table = replace(self.source, frame=rows.reset_index(drop=True))
        keys = parse_sort_keys(table, table.resolve_column(column))
        return rows.iloc[keys.sort_values(ascending=not descending, kind="stable").index]

    def find_reference(self, name: str) -> int | Ints:
        """Return the row of the reference group whose full name or first label is `name`.

        With parents, `name` may omit them, and the result is each row's reference in its parent.
        """
        names, parent_count = self.names, len(self.predictors.parents)
        child_labels = self.labels[parent_count:]
        matches = np.flatnonzero(names == name)
        if not matches.size and parent_count and child_labels:
            matches = np.flatnonzero(replace(self, labels=child_labels).names == name)
        if not matches.size and self.labels:
            label = child_labels[0] if child_labels else self.labels[-1]
            labels = strip_trailing_zeros(pd.Index([name, *as_text(self.columns[label])]))
            matches = np.flatnonzero(labels[1:] == labels[0])
        if not matches.size:
            raise build_unknown_name_error("group", name, list(names.head(1000)))
        if parent_count:
            return assign_reference_rows(name, matches, self.predictors)
        if matches.size > 1:
            raise InputError(f"{matches.size} rows are named {name!r}; add them up with --by")
        return int(matches[0])


def downcast_to_integers(values: Floats) -> Floats:
    """Return `values` as integers if all are integral, so that they print without decimals."""
    return values.astype(np.int64) if (values == np.rint(values)).all() else values


def concat_columns(input_columns: pd.DataFrame, result_columns: pd.DataFrame) -> pd.DataFrame:
    """Join two frames side by side. An input column whose name collides gets "_input" appended."""
    names = list(input_columns.columns)
    for index, name in enumerate(names):
        while name in result_columns.columns or name in names[:index] + names[index + 1 :]:
            name += "_input"
        names[index] = name
    frames = [input_columns.set_axis(names, axis=1), result_columns]
    return pd.concat([frame.reset_index(drop=True) for frame in frames], axis=1)


@dataclass(frozen=True)
class GroupQuery:
    """The roles of a table's columns.

    Attributes
    ----------
    outcome : str or None
        The column of outcomes, if the table has a row per observation.
    successes : sequence of str
        The values of `outcome` that count as a success. Without any, each value is a class, unless
        all are usual spellings of yes and no.
    count_columns : mapping
        For a table of counts, the column of "successes", and of "trials" or "failures". A role that
        is absent or None is detected by name.
    by : sequence of str
        The columns that define the groups. Without any, each row of counts is a group.
    weight : str or None
        The column by which each row's counts are multiplied.
    predictors : PredictorColumns
        The columns that the prior depends on.
    use_margins : bool
        Whether several columns in `by` are predictors too.
    extra_columns : mapping
        Further columns for `Groups.rows`, each with its type for `parse_column`, or None.
    """

    outcome: str | None = None
    successes: Sequence[str] = ()
    count_columns: Mapping[str, str | None] = field(default_factory=dict)
    by: Sequence[str] = ()
    weight: str | None = None
    predictors: PredictorColumns = NO_PREDICTOR_COLUMNS
    use_margins: bool = False
    extra_columns: Mapping[str, str | None] = field(default_factory=dict)

    def resolve_names(self, table: Table) -> GroupQuery:
        """Match the names to the columns of `table`, and check that their roles differ.

        In the result, `by` starts with the parents if rows are added up.
        """
        predictors, by = self.predictors.resolve_names(table), resolve_columns(table, self.by)
        predictors = predictors.with_margins(by) if self.use_margins else predictors
        if by or self.outcome:
            by = list(dict.fromkeys([*predictors.parents, *(by or predictors.margins)]))
        outcome, weight = (
            name and table.resolve_column(name) for name in (self.outcome, self.weight)
        )
        roles: dict[str, str] = {}
        if not outcome:
            reserved = [
                *by,
                weight,
                *predictors.columns,
                *map(table.resolve_column, self.extra_columns),
            ]
            roles = _resolve_count_columns(table, self.count_columns, reserved)
        elif outcome in by:
            raise InputError(f"the outcome {outcome!r} cannot also be a column to group by")
        elif weight in [outcome, *by]:
            raise InputError(
                f"the weight {weight!r} cannot also be the outcome or a column to group by"
            )
        for name in (outcome, roles.get("successes"), roles.get("failures")):
            if name in predictors.columns:
                raise InputError(
                    f"{name!r} holds the outcomes, so it cannot be a parent or a covariate"
                )
        return replace(
            self, outcome=outcome, count_columns=roles, by=by, weight=weight, predictors=predictors
        )

    @property
    def count_names(self) -> list[str]:
        """The resolved column of successes and that of trials or failures, or none."""
        roles = self.count_columns
        return [name for role in _COUNT_COLUMN_SYNONYMS if (name := roles.get(role))]

    def select_columns(self, table: Table) -> ColumnSelection:
        """Return what this resolved query needs from `table` and from any further files."""
        extra = map(table.resolve_column, self.extra_columns)
        keys = [*filter(None, [self.outcome]), *self.by, *self.predictors.columns, *extra]
        return ColumnSelection(keys, self.count_names, self.weight, self._drop_summary_rows)

    def _drop_summary_rows(self, table: Table) -> None:
        if not self.outcome:
            table.drop_summary_rows(self.count_names, integer=True, by=self.by or None)
        elif self.weight:
            table.drop_summary_rows([self.weight], categorical=True, by=self.by)
        else:
            drop_summary_observations(table, self.outcome, self.successes)


def read_groups(inputs: Sequence[InputFile], options: ReadOptions, query: GroupQuery) -> Groups:
    """Read the groups that `query` describes from one or more files."""

    def select_columns(head: Table) -> ColumnSelection:
        nonlocal query
        query = query.resolve_names(head)
        return query.select_columns(head)

    table = read_rows(inputs, options, select_columns, has_observations=bool(query.outcome))
    with error_context(format_input_names(inputs)):
        groups = build_groups(table, query)
    if len(inputs) > 1 and not query.by and groups.labels and groups.names.duplicated().any():
        table.notes.append(
            f"labels recur, and each row is a group; --by {' '.join(groups.labels)} adds them up"
        )
    return groups


def build_groups(table: Table, query: GroupQuery) -> Groups:
    """Build the groups of `table`, which has no summary rows, for a resolved `query`."""
    groups = table.parse_valid_rows(lambda: _build_valid_groups(table, query))
    source = Table(pd.DataFrame(), table.separator, table.options, table.notes)
    if table.numeric_cells is not None:  # a workbook's numbers were written with a point
        source.options = replace(table.options, decimal=None)
    success_column = query.outcome or query.count_columns["successes"]
    trials_column = query.count_columns.get("trials")
    return replace(
        groups, success_column=success_column, trials_column=trials_column, source=source
    )


def _build_valid_groups(table: Table, query: GroupQuery) -> Groups:
    """Build the groups, and raise `InvalidCellsError` for rows that cannot be used."""
    classes, predictor_columns = None, query.predictors
    if query.outcome:
        class_codes, classes = encode_outcomes(table, query.outcome, query.successes)
        frequencies = np.ones(len(class_codes)) if table.frequencies is None else table.frequencies
        rows = _apply_weights(table, query.weight, np.asarray(frequencies, float))
        rows = replace(rows, class_codes=class_codes, class_count=len(classes or "01"))
    else:
        names = query.count_names
        values = table.parse_counts(names)
        counts = values.copy()
        if "trials" in query.count_columns:
            reason = f"is more than the trials in {names[1]!r}"
            table.reject_cells(values[:, 0] > values[:, 1], names, reason, skippable=True)
            counts[:, 1] -= values[:, 0]
        rows = _apply_weights(table, query.weight, counts)
    extra_columns = {
        name: parse_column(table, table.resolve_column(name), column_type)
        for name, column_type in query.extra_columns.items()
    }
    is_aggregated = bool(query.outcome or query.by)
    keys = pd.DataFrame({name: table.parse_labels(name) for name in query.by}, table.frame.index)
    group_codes = factorize_rows(keys) if is_aggregated else np.arange(len(keys))
    rows = replace(rows, group_codes=group_codes, columns=extra_columns)
    predictors, types = predictor_columns.read_predictors(
        table, group_codes if is_aggregated else None
    )
    for name, column_type in query.extra_columns.items():
        if column_type is None:
            types[str(extra_columns[name].name)] = get_column_type(extra_columns[name])

    if is_aggregated:
        first_indices = find_first_rows(group_codes)
        others = table.frame[[name for name in predictor_columns.columns if name not in keys]]
        columns = concat_columns(keys.iloc[first_indices], others.iloc[first_indices])
        counts = _count_classes(rows, first_indices.size, query.outcome)
        if classes is None:
            totals = {"successes": counts[:, 0], "trials": counts.sum(axis=1)}
            columns = concat_columns(columns, pd.DataFrame(totals).apply(downcast_to_integers))
        labels = list(columns.columns[: len(query.by)])
    else:
        parsed = zip(names, map(downcast_to_integers, values.T), strict=True)
        columns, counts = table.frame.assign(**dict(parsed)), rows.counts
        used = [*names, query.weight, *(column.name for column in extra_columns.values())]
        labels = _choose_label_columns(table, used, predictor_columns)
    return Groups(columns, labels, counts, classes, predictors, rows, types)


def _apply_weights(table: Table, weight: str | None, frequencies: Floats) -> GroupedRows:
    """Return rows with these `frequencies`, weighted by the column `weight`."""
    totals = dict.fromkeys(["frequency", "weight", "squared_weight"], frequencies)
    if not weight:
        return GroupedRows(totals=totals)
    weights = table.parse_counts([weight], integer=False)
    weights = weights if frequencies.ndim == 2 else weights[:, 0]
    if table.totals is not None and "weight" in table.totals:  # summed while collapsing
        totals |= {name: table.totals[name].to_numpy() for name in ("weight", "squared_weight")}
        return GroupedRows(totals=totals, has_fractional_weights=table.totals["fractional"].any())
    totals |= {"weight": frequencies * weights, "squared_weight": frequencies * weights**2}
    return GroupedRows(totals=totals, has_fractional_weights=bool((weights % 1).any()))


def _count_classes(rows: GroupedRows, group_count: int, outcome: str | None) -> Floats:
    """Return the weighted count of each group and class."""
    if rows.class_codes is None:
        return rows.sum_by_group(rows.counts)
    cell_count = group_count * rows.class_count
    if rows.class_count > MAX_CLASSES or cell_count > MAX_CELLS:
        raise InputError(
            f"column {outcome!r} has {rows.class_count:,} classes in {group_count:,} groups; "
            f"the limits are {MAX_CLASSES} classes, and {MAX_CELLS:,} groups x classes"
        )
    cells = rows.group_codes * rows.class_count + rows.class_codes
    counts = np.bincount(cells, rows.totals["weight"], cell_count)
    return np.asarray(counts, float).reshape(group_count, -1)


def _resolve_count_columns(
    table: Table, count_columns: Mapping[str, str | None], reserved: Sequence[object]
) -> dict[str, str]:
    """Map "successes", and either "trials" or "failures", to columns of `table`.

    A role that `count_columns` leaves open is detected by name among the columns not `reserved`.
    """
    roles = {
        role: table.resolve_column(name) for role, name in count_columns.items() if name is not None
    }
    if len(set(roles.values())) < len(roles) or {"trials", "failures"} <= set(roles):
        flags = " ".join(f"--{role} {name}" for role, name in roles.items())
        raise InputError(
            f"name one column of successes, and another of either trials or failures; got {flags}"
        )
    for role, synonyms in _COUNT_COLUMN_SYNONYMS.items():
        if role in roles or (role != "successes" and {"trials", "failures"} & set(roles)):
            continue
        unavailable = [*roles.values(), *reserved]
        matches = [name for name in table.find_columns([role]) if name not in unavailable] or [
            name
            for name in table.find_columns(synonyms.split())
            if name not in unavailable and table.is_numeric(name)
        ]
        if len(matches) > 1:
            raise InputError(
                f"the {role} could be any of {format_list(matches)}; choose with --{role}"
            )
        if matches:
            roles[role] = matches[0]
    if len(roles) < 2 or "successes" not in roles:
        raise InputError(
            "cannot tell which columns hold the counts; the header is: "
            f"{format_list(table.columns)}. "
            "Use --successes with --trials or --failures; or, for a row per observation, "
            "--outcome and --by"
        )
    return roles


def _choose_label_columns(
    table: Table, value_columns: Sequence[object], predictor_columns: PredictorColumns
) -> list[str]:
    """Choose the columns that identify a row. An empty list means that row numbers do.

    They are the parents, followed by the margins and the unused text columns, or else by the first
    unused column. Without any of these, text covariates serve if they make the rows unique.
    """
    parents = predictor_columns.parents
    used = [*value_columns, *predictor_columns.columns]
    unused = [name for name in table.columns if name not in used]
    unused.sort(key=lambda name: name.startswith(UNNAMED_PREFIX) and table.is_numeric(name))
    text_columns = [name for name in unused if not table.is_numeric(name)]
    child_labels = [*predictor_columns.margins, *text_columns] or unused[:1]
    if child_labels or not predictor_columns.columns:
        return [*parents, *child_labels]
    labels = [
        *parents,
        *(name for name in predictor_columns.covariates if not table.is_numeric(name)),
    ]
    return labels if labels and not table.frame.duplicated(labels).any() else []
