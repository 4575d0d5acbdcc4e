"""Concatenate the Parquet tables that several jobs wrote."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from smallsample.io.parquet import (
    build_arrow_table,
    column_to_numpy,
    decode_dictionary_column,
    read_parquet,
    write_parquet,
)

_ROW_GROUP_SIZE = 2**17


def concatenate_tables(paths: Iterable[str], target: Path, order: dict[str, list[str]]) -> None:
    """Write the rows of `paths` to `target`, whose bytes do not depend on how the work was split.

    `order` maps label columns to their values, in sort order. Rows are sorted by `p` and then by
    those columns. If `order` is empty, the rows keep the order of `paths`.
    """
    tables = [read_parquet(Path(path), dictionary_columns=list(order)) for path in paths]
    if not order:
        write_parquet(target, [pa.concat_tables(tables).combine_chunks()])
        return
    columns = {}
    for name in tables[0].column_names:  # one column at a time, so that memory holds the rows once
        chunks = [
            _encode_labels(table[name], order[name])
            if name in order
            else column_to_numpy(table[name])
            for table in tables
        ]
        columns[name] = np.concatenate(chunks)
        tables = [table.drop_columns([name]) for table in tables]
        del chunks
        pa.default_memory_pool().release_unused()
    write_parquet(target, _iterate_sorted_row_groups(columns, order))


def _encode_labels(column: pa.ChunkedArray, sorted_labels: list[str]) -> Any:
    """Return the index in `sorted_labels` of each value of the dictionary `column`."""
    labels, codes = decode_dictionary_column(column)
    return np.array([sorted_labels.index(label) for label in labels], dtype=np.int32)[codes]


def _iterate_sorted_row_groups(
    columns: dict[str, Any], order: dict[str, list[str]]
) -> Iterator[pa.Table]:
    row_order = np.lexsort([columns[name] for name in [*reversed(order), "p"]])
    for start in range(0, row_order.size, _ROW_GROUP_SIZE):
        indices = row_order[start : start + _ROW_GROUP_SIZE]
        row_group = {name: values[indices] for name, values in columns.items()}
        label_columns = {name: (labels, row_group[name]) for name, labels in order.items()}
        yield build_arrow_table(row_group | label_columns)
