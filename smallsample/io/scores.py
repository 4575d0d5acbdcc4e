"""Extraction of the input of `rank` from a table of scores in wide or long format."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from smallsample.errors import InputError, format_list
from smallsample.io.table import Table
from smallsample.ranking.columns import has_scores, is_label_name, is_method_name
from smallsample.utils.arrays import Floats
from smallsample.utils.labels import as_text
from smallsample.utils.summary_rows import SCORE_FOOTERS


def find_value_columns(table: Table) -> list[str]:
    """Return the columns that hold scores or costs, even if some of their cells are invalid."""
    numeric_columns = set(table.find_numeric_columns())
    return [
        name
        for index, name in enumerate(table.columns)
        if name in numeric_columns
        or (not table.get_declared_type(name) and has_scores(table.frame[name], index == 0))
    ]


def read_wide_scores(
    table: Table, ids: Sequence[str], methods: Sequence[str], transposed: bool = False
) -> pd.DataFrame:
    """Read a table with one column of scores per method, after dropping its summary rows.

    The columns `ids` and the detected label columns become categoricals. `methods` selects the
    score columns, by default all others. Unselected numeric columns are kept, because they may
    identify the problem. `transposed` says that the columns are in fact the problems.
    """
    value_columns = find_value_columns(table)
    labels = [
        name
        for name in table.columns
        if name not in [*ids, *methods] and (name not in value_columns or _is_id(table, name))
    ]
    if not methods and labels and (labels != table.columns[:1] or labels[0] in value_columns):
        table.notes.append(f"not ranked, as labels of the rows: {format_list(labels)}")
    if not transposed and len(labels) == 1 and is_method_name(labels[0]):
        table.notes.append(
            f"each {labels[0]!r} is taken as a problem; to rank them instead, use --transpose"
        )
    numeric_columns = [name for name in table.columns if name not in [*ids, *labels]]
    score_columns = list(methods) or numeric_columns
    if len(score_columns) < 2:
        raise InputError(
            "ranking needs two columns of scores or more; the header is: "
            f"{format_list(table.columns)}. For a row per score, use --long PROBLEM METHOD SCORE"
        )
    table.drop_summary_rows(score_columns, footers=SCORE_FOOTERS)
    scores = pd.DataFrame(_parse_scores(table, score_columns), table.frame.index, score_columns)
    for name in table.columns:
        if name in score_columns:
            continue
        text = table.get_text(name)
        if name in numeric_columns:
            scores[name] = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
        else:
            cells = text if text.is_unique else as_text(table.parse_labels(name))
            scores[name] = cells.astype("category")
    return scores


def _is_id(table: Table, name: str) -> bool:
    """Return whether the numeric column `name` is named like "id", and is first or integral."""
    if table.get_declared_type(name) or not is_label_name(name):
        return False
    is_integer_or_text = table.get_text(name).str.fullmatch(r"\d*([.,]0)?|\D.*")
    return name == table.columns[0] or bool(np.all(is_integer_or_text))


def _parse_scores(table: Table, columns: list[str]) -> Floats:
    """Parse `columns`. Missing scores are left to `rank`, unless invalid rows are dropped."""
    allow_missing = table.options.invalid_rows != "drop"
    return table.parse_valid_rows(lambda: table.parse_numbers(columns, allow_missing=allow_missing))


def read_transposed_scores(table: Table, ids: Sequence[str]) -> Table:
    """Read a table with one row per method, and return it with one column per method.

    The first label column that makes the rows unique, with those before it, names the methods.
    """
    scores = read_wide_scores(table, ids, [], transposed=True)
    labels = list(scores.select_dtypes("category"))
    name_columns = [name for name in labels if not table.is_numeric(name)] or labels
    if not name_columns:
        raise InputError("--transpose needs a column that names the methods; name it with --id")
    names = table.join_row_labels(name_columns)
    frame = scores.drop(columns=labels).set_axis(names).T
    problem_column = "problem" + "_" * max(map(len, names)) * ("problem" in frame)
    frame.insert(0, problem_column, frame.index.astype("category"))
    transposed = Table(frame, options=table.options, notes=table.notes)
    transposed.drop_summary_rows(names.tolist(), footers=SCORE_FOOTERS, noun="column")
    return transposed


def resolve_long_columns(
    table: Table, problem: str, method: str, score: str
) -> tuple[list[str], str, str]:
    """Resolve the three arguments of `--long`. `problem` may be a comma-separated list."""
    is_single_column = table.find_columns([problem.casefold()]) or problem in table.columns
    names = [problem] if is_single_column else problem.split(",")
    problems = [table.resolve_column(name.strip()) for name in names]
    return problems, table.resolve_column(method), table.resolve_column(score)


def read_long_scores(
    table: Table, problems: Sequence[str], method: str, score: str
) -> pd.DataFrame:
    """Read a table with one row per score: the column `score` as numbers, all others as text."""
    table.drop_summary_rows([score], footers=SCORE_FOOTERS)
    key_columns = [*problems, method]

    def parse_rows() -> pd.DataFrame:
        keys = {name: as_text(table.parse_labels(name)) for name in key_columns}
        is_empty = np.column_stack([keys[name] == "" for name in key_columns])
        table.reject_cells(is_empty, key_columns, "is a missing name", skippable=True)
        others = {
            name: table.get_text(name) for name in table.columns if name not in [*keys, score]
        }
        scores = table.parse_numbers([score], allow_missing=True)[:, 0]
        return pd.DataFrame({**others, **keys, score: scores})

    return table.parse_valid_rows(parse_rows)
