"""The design of the effects: one tree of nested factors, and a small number of matrix columns.

Nested parents form the tree, whose cost is linear in its number of nodes. Without parents, the
factor with the most labels forms it. Every other label, and every numeric covariate, has a column
in the design matrix. A covariate with a nonlinear effect has the columns of a curve as well.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from smallsample.errors import InputError, format_list
from smallsample.rates.prior.curves import CurveBasis
from smallsample.rates.prior.predictors import Factor, NumericCovariate, Predictors, encode_factor
from smallsample.utils.arrays import Floats, Ints

MAX_COLUMNS = 500
MAX_LEVELS = 8
MAX_CELLS = 2 * 10**7  # leaves times columns

# The second column is empty, except in the statistics of a prior of format version 2.
RESERVED_COLUMN_COUNT = 2
INTERCEPT_COLUMN = 0

type PredictorRole = Literal["parent", "covariate", "margin"]
type _Predictor = Factor | NumericCovariate


@dataclass(frozen=True)
class TreeLevel:
    """The nodes at one depth of the tree: their labels, and their parents in the previous level."""

    name: str
    role: PredictorRole
    labels: pd.Index
    parent_indices: Ints

    def add_rows(self, factor: Factor, row_parents: Ints) -> tuple[TreeLevel, Ints]:
        """Return this level extended by any new (parent, label) pairs, and each row's node.

        `row_parents` has each row's node in the previous level.
        """
        pair_codes, pairs = pd.factorize(row_parents * len(factor.labels) + factor.codes)
        parents, label_codes = np.divmod(pairs, len(factor.labels))
        labels, nodes = factor.labels[label_codes], np.full(label_codes.size, -1)
        if self.parent_indices.size:
            existing = pd.MultiIndex.from_arrays([self.parent_indices, self.labels])
            nodes = existing.get_indexer(pd.MultiIndex.from_arrays([parents, labels]))
        is_new = nodes < 0
        nodes[is_new] = self.parent_indices.size + np.arange(is_new.sum())
        extended = replace(
            self,
            labels=self.labels.append(labels[is_new]),
            parent_indices=np.append(self.parent_indices, parents[is_new]),
        )
        return extended, nodes[pair_codes]


@dataclass(frozen=True)
class CovariateScale:
    """The standardization of a numeric covariate."""

    mean: float
    std: float
    minimum: float
    maximum: float

    def standardize(self, values: Floats) -> Floats:
        """Return the z-scores of `values`, clipped to the fitted range."""
        return (np.clip(values, self.minimum, self.maximum) - self.mean) / self.std


@dataclass(frozen=True)
class CovariateTerm:
    """The matrix `columns` of one predictor: one per label, or one with a `scale` if numeric."""

    name: str
    role: PredictorRole
    columns: Ints
    labels: pd.Index
    scale: CovariateScale | None

    def add_rows(self, predictor: _Predictor, first_free_column: int) -> CovariateTerm:
        """Return this term extended by any new labels, with columns from `first_free_column` on."""
        labels = self.labels
        if isinstance(predictor, Factor):
            labels = labels.append(predictor.labels[labels.get_indexer(predictor.labels) < 0])
        new_columns = first_free_column + np.arange(max(len(labels), 1) - self.columns.size)
        return replace(self, columns=np.append(self.columns, new_columns), labels=labels)


@dataclass(frozen=True)
class CurveTerm:
    """The matrix `columns` of the nonlinear effect of the numeric covariate `name`."""

    name: str
    columns: Ints
    basis: CurveBasis


@dataclass(frozen=True)
class EffectLayout:
    """The effects of a model: the levels of the tree, and the terms of the design matrix.

    With `has_shift`, the last column is the difference of new rows from the training rows.
    """

    levels: tuple[TreeLevel, ...]
    terms: tuple[CovariateTerm, ...]
    curves: tuple[CurveTerm, ...] = ()
    has_shift: bool = False

    @property
    def column_count(self) -> int:
        """The number of columns of the design matrix."""
        term_column_count = sum(term.columns.size for term in self.column_blocks)
        return RESERVED_COLUMN_COUNT + term_column_count + self.has_shift

    @property
    def leaf_count(self) -> int:
        """The number of nodes in the last level. Without levels, the root is the only leaf."""
        return self.levels[-1].parent_indices.size if self.levels else 1

    @property
    def column_blocks(self) -> list[CovariateTerm | CurveTerm]:
        """The blocks that have columns in the design matrix."""
        return [*self.terms, *self.curves]

    @property
    def blocks(self) -> list[TreeLevel | CovariateTerm | CurveTerm]:
        """The levels, terms and curves. The effects of a block share one prior variance."""
        return [*self.levels, *self.column_blocks]

    def get_names(self, role: PredictorRole) -> list[str]:
        """Return the names of the predictors that have this `role`."""
        blocks: list[TreeLevel | CovariateTerm] = [*self.levels, *self.terms]
        return [block.name for block in blocks if block.role == role]

    def add_curve(self, name: str, basis: CurveBasis) -> EffectLayout:
        """Return the layout with a curve for `name`, or itself if that exceeds the size limits."""
        columns = self.column_count + np.arange(basis.values.shape[1])
        if not _is_within_limits(self.leaf_count, self.column_count + columns.size):
            return self
        return replace(self, curves=(*self.curves, CurveTerm(name, columns, basis)))


@dataclass(frozen=True)
class Design:
    """The rows of a table within a `layout`.

    Attributes
    ----------
    layout : EffectLayout
        The effects.
    leaf_indices : ndarray of shape (rows,)
        Each row's leaf.
    label_columns : ndarray of shape (factors, rows)
        For each factor in the matrix, the column in which each row has a 1.
    dense_columns : ndarray of shape (dense columns,)
        The other columns that are in use, beginning with the intercept.
    values : ndarray of shape (rows, dense columns)
        Their values.
    """

    layout: EffectLayout
    leaf_indices: Ints
    label_columns: Ints
    dense_columns: Ints
    values: Floats

    def add_shift_column(self, values: Floats) -> Design:
        """Return a copy with a shift column, which holds `values`."""
        return replace(
            self,
            layout=replace(self.layout, has_shift=True),
            dense_columns=np.append(self.dense_columns, self.layout.column_count),
            values=np.column_stack([self.values, values]),
        )

    def select_curve(
        self, term: CovariateTerm, covariate: NumericCovariate, basis: CurveBasis
    ) -> Design:
        """Return the design of only the tree, the numeric `term` and a curve for it."""
        columns = RESERVED_COLUMN_COUNT + np.arange(1 + basis.values.shape[1])
        layout = EffectLayout(
            self.layout.levels,
            (replace(term, columns=columns[:1]),),
            (CurveTerm(term.name, columns[1:], basis),),
        )
        linear = self.values[:, np.isin(self.dense_columns, [INTERCEPT_COLUMN, *term.columns])]
        values = np.hstack([linear, basis.evaluate(covariate.values)])
        dense_columns = np.append(INTERCEPT_COLUMN, columns)
        return Design(layout, self.leaf_indices, self.label_columns[:0], dense_columns, values)


def build_layout(predictors: Predictors, trials: Floats) -> EffectLayout:
    """Assign each predictor to the tree or to the matrix. `build_design` adds the labels."""
    in_tree: list[tuple[_Predictor, PredictorRole]] = [
        (parent, "parent") for parent in predictors.parents
    ]
    in_matrix: list[tuple[_Predictor, PredictorRole]] = [
        (covariate, "covariate") for covariate in predictors.covariates
    ]
    in_matrix += [(margin, "margin") for margin in _select_margins(predictors)]
    if not in_tree and (factors := [pair for pair in in_matrix if isinstance(pair[0], Factor)]):
        largest = max(factors, key=lambda pair: _count_columns(pair[0]))
        in_tree, in_matrix = [largest], [pair for pair in in_matrix if pair is not largest]

    no_indices, no_labels = np.zeros(0, dtype=np.intp), pd.Index([], dtype=object)
    levels = [TreeLevel(factor.name, role, no_labels, no_indices) for factor, role in in_tree]
    terms = [
        CovariateTerm(predictor.name, role, no_indices, no_labels, _fit_scale(predictor, trials))
        for predictor, role in in_matrix
    ]
    return EffectLayout(tuple(levels), tuple(terms))


def _count_columns(predictor: _Predictor) -> int:
    return len(predictor.labels) if isinstance(predictor, Factor) else 1


def _fit_scale(predictor: _Predictor, trials: Floats) -> CovariateScale | None:
    """Fit a numeric covariate's scale to the rows that have trials, or to all rows if none has."""
    if isinstance(predictor, Factor):
        return None
    values = predictor.values[trials > 0] if trials.any() else predictor.values
    minimum, maximum = float(values.min()), float(values.max())
    std = float(values.std()) if minimum < maximum else 1.0
    return CovariateScale(float(values.mean()), std, minimum, maximum)


def _select_margins(predictors: Predictors) -> list[Factor]:
    """Select the informative margins, fewest labels first, as far as the size limits allow."""
    used_names = {predictor.name for predictor in (*predictors.parents, *predictors.covariates)}
    selected: list[Factor] = []
    for margin in sorted(predictors.margins, key=_count_columns):
        row_count = margin.codes.size
        if margin.name in used_names or not 1 < len(margin.labels) < row_count:
            continue
        column_counts = sorted(map(_count_columns, [*predictors.covariates, *selected, margin]))
        if predictors.parents:
            leaf_count = int(predictors.compute_strata(row_count).max()) + 1
        else:
            leaf_count = column_counts.pop()  # the largest factor forms the tree
        if _is_within_limits(leaf_count, sum(column_counts) + RESERVED_COLUMN_COUNT):
            selected.append(margin)
    return selected


def _is_within_limits(leaf_count: int, column_count: int) -> bool:
    return column_count <= MAX_COLUMNS and leaf_count * column_count <= MAX_CELLS


def build_design(predictors: Predictors, layout: EffectLayout, row_count: int) -> Design:
    """Encode the rows in `layout`. The design's own layout also has the labels that were new."""
    predictors_by_name = match_predictors(predictors, layout)

    levels = []
    leaf_indices: Ints = np.zeros(row_count, dtype=np.intp)
    for level in layout.levels:
        factor = predictors_by_name[level.name]
        assert isinstance(factor, Factor)
        extended_level, leaf_indices = level.add_rows(factor, leaf_indices)
        levels.append(extended_level)

    terms, column_count = [], layout.column_count
    label_columns, dense_columns, values = [], [INTERCEPT_COLUMN], [np.ones(row_count)]
    for term in layout.terms:
        predictor = predictors_by_name[term.name]
        extended_term = term.add_rows(predictor, column_count)
        column_count += extended_term.columns.size - term.columns.size
        if isinstance(predictor, Factor):
            label_indices = extended_term.labels.get_indexer(predictor.labels)
            label_columns.append(extended_term.columns[label_indices][predictor.codes])
        elif term.scale:
            dense_columns.extend(extended_term.columns)
            values.append(term.scale.standardize(predictor.values))
        terms.append(extended_term)
    for curve in layout.curves:
        covariate = predictors_by_name[curve.name]
        assert isinstance(covariate, NumericCovariate)
        dense_columns.extend(curve.columns)
        values.append(curve.basis.evaluate(covariate.values))

    extended_layout = EffectLayout(tuple(levels), tuple(terms), layout.curves)
    _validate_layout_size(extended_layout)
    return Design(
        extended_layout,
        leaf_indices,
        np.array(label_columns, dtype=np.intp).reshape(-1, row_count),
        np.array(dense_columns),
        np.column_stack(values),
    )


def _validate_layout_size(layout: EffectLayout) -> None:
    level_count = len(layout.levels)
    if level_count > MAX_LEVELS or not _is_within_limits(layout.leaf_count, layout.column_count):
        raise InputError(
            f"there are {level_count} levels with {layout.leaf_count:,} innermost parents, and the "
            f"covariates have {layout.column_count - RESERVED_COLUMN_COUNT:,} labels or numeric "
            f"columns; the limits are {MAX_LEVELS} levels, {MAX_COLUMNS - RESERVED_COLUMN_COUNT} "
            f"labels or numeric columns, and {MAX_CELLS:,} for the product. Merge labels, or omit "
            "a parent or a covariate"
        )


def match_predictors(predictors: Predictors, layout: EffectLayout) -> dict[str, _Predictor]:
    """Map each name in `layout` to its predictor: parents by position, and the others by name."""
    parent_names = layout.get_names("parent")
    if len(parent_names) != len(predictors.parents):
        raise InputError(
            f"the prior was learnt within {format_list(parent_names) or 'no parents'}, so it needs "
            f"{len(parent_names)} levels of parents, not {len(predictors.parents)}; pass the same "
            "parents as within"
        )

    expected_names = layout.get_names("covariate") + layout.get_names("margin")
    by_name = {column.name: column for column in (*predictors.margins, *predictors.covariates)}
    covariate_names = {covariate.name for covariate in predictors.covariates}
    if not covariate_names <= set(expected_names) <= set(by_name):
        raise InputError(
            f"the prior was learnt with the covariates {format_list(expected_names) or '(none)'}, "
            f"but these rows have {format_list(by_name) or 'none'}; pass the same covariates"
        )

    names = [*parent_names, *expected_names]
    if duplicates := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(
            "each parent and covariate must be a different column; got "
            f"{format_list(duplicates)} more than once"
        )
    by_name |= dict(zip(parent_names, predictors.parents, strict=True))

    numeric_names = {term.name for term in layout.terms if term.scale}
    for name in expected_names:
        predictor = by_name[name]
        if name in numeric_names and isinstance(predictor, Factor):
            raise InputError(
                f"the prior was learnt with {name!r} as a numeric covariate, but these rows have "
                "labels; convert the column to numbers"
            )
        if name not in numeric_names and isinstance(predictor, NumericCovariate):
            by_name[name] = encode_factor(pd.Series(predictor.values, name=name))
    return by_name
