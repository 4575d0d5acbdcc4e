"""Convert a wide or a long table to a complete matrix of scores, with one row per problem."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from smallsample.errors import InputError, build_unknown_name_error, format_list
from smallsample.ranking.columns import (
    SAMPLE_ROW_COUNT,
    Repeats,
    detect_design_columns,
    encode_problems,
    find_non_method_column,
    has_scores,
    infer_design,
    is_label_name,
    is_repeat_name,
)
from smallsample.utils.arrays import Bools, Floats
from smallsample.utils.cells import has_numeric_type, parse_numbers, reject_non_numbers
from smallsample.utils.labels import to_pandas
from smallsample.utils.summary_rows import SCORE_FOOTERS, find_summary_rows

MAX_METHODS = 200

type LongColumns = tuple[str | Sequence[str], str, str]  # problem, method, score


@dataclass(frozen=True)
class TableLayout:
    """The arguments of `rank` that say how to read its table."""

    long: LongColumns | None
    methods: Sequence[str] | None
    repeats: Sequence[str] | None
    drop_missing: bool
    summary_rows: str | None


@dataclass(frozen=True)
class ScoreMatrix:
    """Scores of shape (problems, methods) or, for a single data set, (folds, methods)."""

    methods: list[str]
    values: Floats
    repeats: Repeats | None = None
    dropped: int = 0  # problems with a missing score


def build_score_matrix(table: Any, layout: TableLayout) -> ScoreMatrix:
    """Read a wide or a long `table`, and average the repeats of each problem."""
    try:
        frame = pd.DataFrame(to_pandas(table))
    except (TypeError, ValueError) as error:
        raise InputError(f"not a table of scores: {error}") from None
    if frame.columns.has_duplicates:
        duplicate = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"two columns are named {duplicate!r}; rename one")
    if layout.long:
        matrix = _read_long_table(frame, layout.long, layout)
    elif isinstance(table, np.ndarray) and layout.methods is None and not layout.repeats:
        matrix = _read_wide_table(frame, replace(layout, methods=list(frame)))
    else:
        matrix = _read_wide_table(frame, layout)
    if layout.drop_missing:
        complete = ~np.isnan(matrix.values).any(axis=1)
        matrix = replace(matrix, values=matrix.values[complete], dropped=int((~complete).sum()))
    if not len(matrix.values):
        raise InputError("no problem has a score for every method")
    return matrix


def _read_wide_table(frame: pd.DataFrame, layout: TableLayout) -> ScoreMatrix:
    """Read a table with one column per method."""
    labels, method_columns = _split_wide_columns(frame, layout)
    scores = frame[method_columns]
    keep = _mask_summary_rows(labels, scores, layout.summary_rows)
    if not keep.all():
        labels, scores = labels[keep], scores[keep]
    values = _convert_scores(scores)
    if layout.methods is None:
        _check_method_columns(method_columns, values)
    methods = _validate_method_names(method_columns)
    if labels.columns.empty and labels.index.has_duplicates and layout.repeats is None:
        raise InputError(
            "the index repeats; name it if it labels the problems, or give repeats=False if "
            "each row is a problem"
        )
    _check_finite(values, labels, methods, layout.drop_missing)
    design = infer_design(labels, layout.repeats)
    if design.fold_count:
        return ScoreMatrix(methods, values, design.summarize_repeats(len(values), len(values)))
    if layout.repeats == [] or not design.problem_columns:
        return ScoreMatrix(methods, values)
    codes = encode_problems(labels[design.problem_columns])
    counts = np.bincount(codes)
    if counts.max(initial=1) == 1:
        return ScoreMatrix(methods, values)
    means = np.column_stack([np.bincount(codes, column) for column in values.T]) / counts[:, None]
    return ScoreMatrix(methods, means, design.summarize_repeats(counts.min(), counts.max()))


def _split_wide_columns(frame: pd.DataFrame, layout: TableLayout) -> tuple[pd.DataFrame, list[str]]:
    """Return the label columns of `frame`, with its index, and the names of its method columns."""
    labels = _convert_index_to_labels(frame)
    repeats = _require_columns(frame, [name for name in layout.repeats or [] if name not in labels])
    label_columns = [
        name
        for index, (name, column) in enumerate(frame.items())
        if name in repeats or _is_label_column(column, index == 0 and labels.columns.empty)
    ]
    if layout.methods is None:
        method_columns = [name for name in frame if name not in label_columns]
    else:
        method_columns = _require_columns(frame, layout.methods)
        label_columns = [name for name in label_columns if name not in method_columns]
        label_columns += _find_numeric_labels(frame.drop(columns=label_columns), method_columns)
    labels = labels.assign(**{str(name): frame[name].array for name in label_columns})
    return labels, method_columns


def _check_method_columns(names: Sequence[Hashable], values: Floats) -> None:
    """Raise `InputError` if a column that was inferred to be a method may be something else."""
    if ambiguous := find_non_method_column(list(map(str, names)), values):
        name, reason = ambiguous
        raise InputError(
            f"column {name!r} {reason}, so it may not be a method; set it aside with --id "
            "(or as the index), name the methods with --method (methods=), or for a row per score "
            "use --long (long=)"
        )


def _read_long_table(frame: pd.DataFrame, long: LongColumns, layout: TableLayout) -> ScoreMatrix:
    """Read a table with one row per score."""
    problem, method, score = long
    keys = list(problem) if isinstance(problem, list | tuple) else [str(problem)]
    frame = _select_long_rows(frame, keys, method, score, layout)
    other_columns = [name for name in frame if name not in [*keys, method, score]]
    declared = _require_columns(frame, layout.repeats or [])
    detected = filter(is_repeat_name, other_columns if layout.repeats is None else [])
    labels = frame[list(dict.fromkeys([*keys, *declared, *detected]))]
    design = infer_design(labels.drop_duplicates(), layout.repeats, keys)
    can_average = layout.repeats != [] and not design.fold_count
    _check_duplicate_scores(frame, [*labels, method], other_columns, can_average)

    scores = pd.Series(_convert_scores(frame[[score]])[:, 0], frame.index)
    if (is_invalid := np.isinf(scores) if layout.drop_missing else ~np.isfinite(scores)).any():
        first = [int(is_invalid.to_numpy().argmax())]
        name = str(frame[method].iloc[first[0]])
        _check_finite(
            scores.to_numpy()[first, None], labels.iloc[first], [name], allow_missing=False
        )

    row_keys = (
        list(labels) if design.fold_count or not design.problem_columns else design.problem_columns
    )
    cells = scores.groupby([frame[name] for name in [*row_keys, method]], observed=True)
    wide = cells.mean().where(cells.count() == cells.size()).unstack()
    if layout.methods is not None:
        wide = wide[_require_columns(wide, layout.methods)]
    methods, values = _validate_method_names(list(wide)), _convert_scores(wide)
    row_labels = wide.index.set_names(row_keys).to_frame(index=False).set_axis([""] * len(wide))
    _check_finite(values, row_labels, methods, layout.drop_missing)
    counts = np.array([len(values)]) if design.fold_count else cells.size().to_numpy()
    repeats = design.summarize_repeats(counts.min(), counts.max()) if counts.max() > 1 else None
    return ScoreMatrix(methods, values, repeats)


def _select_long_rows(
    frame: pd.DataFrame, keys: list[str], method: str, score: str, layout: TableLayout
) -> pd.DataFrame:
    """Validate the key columns, and drop the summary rows and the methods not in `layout`."""
    index = _convert_index_to_labels(frame)
    frame = frame.assign(**{name: index[name].array for name in index if name not in frame})
    columns = _require_columns(frame, [*keys, method, score])
    if len(set(columns)) < len(columns):
        raise InputError(
            "the problem, the method and the score must be three different columns; "
            f"--long (long=) names {format_list(columns)}"
        )
    frame = frame[
        _mask_summary_rows(frame.drop(columns=score), frame[[score]], layout.summary_rows)
    ]
    if (is_unnamed := frame[[*keys, method]].isna().any(axis=1)).any():
        raise InputError(f"row {is_unnamed.idxmax()}: the problem or the method has no name")
    if layout.methods is not None:
        frame = frame[frame[method].isin(layout.methods)]
    if frame[method].nunique() > MAX_METHODS:
        raise InputError(
            f"column {method!r} has more than the limit of {MAX_METHODS} methods; "
            "select some with --method (methods=)"
        )
    return frame


def _check_duplicate_scores(
    frame: pd.DataFrame, keys: list[str], other_columns: list[str], can_average: bool
) -> None:
    """Allow rows with equal `keys` only if `can_average` and no other column is a factor."""
    is_duplicate = frame.duplicated(keys)
    if not is_duplicate.any():
        return
    first = frame[is_duplicate].iloc[0]
    prefix = f"row {first.name}: a second score for {format_list([first[key] for key in keys])}"
    cell_count = len(frame) - is_duplicate.sum()
    for name in other_columns:
        is_factor = 2 * frame[name].nunique() <= len(frame)
        if is_factor and (~frame.duplicated([*keys, name])).sum() > cell_count:
            raise InputError(
                f"{prefix}, with another {name!r}; add that column to the problem's in --long "
                "(long=), or average over it with --repeat (repeats=)"
            )
    if not can_average:
        raise InputError(
            f"{prefix}; name the columns that tell them apart with --repeat (repeats=)"
        )


def _convert_index_to_labels(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert the index of `frame` to columns, unless it only numbers the rows."""
    index = frame.index
    if index.names == [None] and pd.api.types.is_integer_dtype(index):
        return pd.DataFrame(index=index)
    names = [str(name or f"index {level + 1}") for level, name in enumerate(index.names)]
    levels = {name: index.get_level_values(level) for level, name in enumerate(names)}
    return pd.DataFrame(levels).set_axis([""] * len(frame))


def _is_label_column(column: pd.Series, is_first_column: bool) -> bool:
    """Return whether `column` holds text, dates, or integers under a name such as `fold`."""
    if pd.api.types.is_bool_dtype(column):
        return is_label_name(column.name)
    if pd.api.types.is_numeric_dtype(column):
        return is_repeat_name(column.name) and bool((column % 1 == 0).all())
    if is_label_name(column.name) or isinstance(column.dtype, pd.CategoricalDtype):
        return True
    return column.dtype.kind in "mM" or not has_scores(column, is_first_column)


def _find_numeric_labels(frame: pd.DataFrame, methods: list[str]) -> list[str]:
    """List the numeric columns, other than `methods`, that identify problems."""
    numeric = frame.select_dtypes("number")
    if numeric.columns.isin(methods).all():
        return []
    sample = numeric.head(SAMPLE_ROW_COUNT).to_numpy(float, na_value=np.nan)
    return [
        name
        for name, is_design in zip(numeric, detect_design_columns(sample), strict=True)
        if name not in methods and (is_design or is_label_name(name))
    ]


def _mask_summary_rows(
    labels: pd.DataFrame, scores: pd.DataFrame, summary_rows: str | None
) -> Bools:
    """Return the mask of rows to keep, and warn about the summary rows that are left out."""
    if summary_rows == "keep" or len(scores) < 2 or scores.columns.empty:
        return np.ones(len(scores), dtype=bool)
    summaries = find_summary_rows(labels, _parse_scores(scores), footers=SCORE_FOOTERS)
    if not (summaries.certain | summaries.ambiguous).any():
        return np.ones(len(scores), dtype=bool)
    cells = pd.concat([labels.set_axis(scores.index), scores], axis=1)
    is_dropped, notes = summaries.resolve_rows(cells, summary_rows)
    if summary_rows is None:
        warnings.warn(notes[0], stacklevel=5)
    return ~is_dropped


def _require_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Check that `frame` has all `names`, and return them as a list."""
    for name in names:
        if name not in frame.columns:
            raise build_unknown_name_error("column", name, list(map(str, frame.columns)))
    return list(names)


def _validate_method_names(names: Sequence[Hashable]) -> list[str]:
    methods = [str(name) for name in names]
    if not 2 <= len(methods) <= MAX_METHODS:
        raise InputError(f"ranking needs 2 to {MAX_METHODS} methods; the table has {len(methods)}")
    if len(set(methods)) < len(methods):
        raise InputError(f"two methods are named {max(methods, key=methods.count)!r}; rename one")
    return methods


def _parse_scores(frame: pd.DataFrame) -> Floats:
    """Convert `frame` to a column-major float array, with NaN for cells that hold no number."""
    others = frame.select_dtypes(exclude=["number", "bool"])
    text_columns = [name for name, column in others.items() if not has_numeric_type(column)]
    if text_columns:
        frame = frame.copy()
        frame[text_columns] = parse_numbers(frame[text_columns])[0]
    try:
        return np.asfortranarray(frame.to_numpy(float, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"scores must be numbers: {error}") from None


def _convert_scores(frame: pd.DataFrame) -> Floats:
    """Convert `frame` like `_parse_scores`, and reject text that is not a number."""
    values = _parse_scores(frame)
    if (is_nan := np.isnan(values)).any():
        reject_non_numbers(frame, np.where(is_nan, np.nan, 0), allow_missing=True)
    return values


def _check_finite(
    values: Floats, labels: pd.DataFrame, methods: list[str], allow_missing: bool
) -> None:
    """Raise `InputError` for an infinite score, or for NaN unless `allow_missing`."""
    is_invalid = np.isinf(values) if allow_missing else ~np.isfinite(values)
    if not is_invalid.any():
        return
    row, column = np.argwhere(is_invalid)[0]
    reason = (
        "infinite"
        if np.isinf(values[row, column])
        else "missing; to leave out such problems, use --drop-missing (drop_missing=True)"
    )
    problem = format_list([labels[name].iloc[row] for name in labels])
    location = [
        f"row {labels.index[row]}" if labels.index[row] != "" else "",
        f"problem {problem}" if labels.size else "",
        f"method {methods[column]!r}",
    ]
    raise InputError(f"{', '.join(filter(None, location))}: the score is {reason}")
