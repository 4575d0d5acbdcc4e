"""Parts: the files in which jobs store their scores, and the chunks that they reassemble into."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from smallsample.io.parquet import column_to_numpy, read_row_groups, write_parquet
from smallsample.studies.simulation.engine import CHUNK_SIZE, Chunk, split_repeats

_FAILURE_COLUMN = "failure"


class Part(NamedTuple):
    """The scores in the file `path`, by condition and then by chunk of `start` to `stop`.

    `conditions` index the study's conditions, and `method_group` its groups of methods.
    """

    path: str
    conditions: Sequence[int]
    method_group: int
    start: int
    stop: int


def write_part(path: Path, chunks: Iterable[Chunk]) -> None:
    """Write each of `chunks` as a row group."""
    write_parquet(path, map(_convert_to_table, chunks))


def _convert_to_table(chunk: Chunk) -> pa.Table:
    columns = {name: scores.ravel() for name, scores in chunk.scores.items()}
    return pa.table(columns | {_FAILURE_COLUMN: pa.array(chunk.failures.ravel(), pa.string())})


def _convert_to_chunk(table: pa.Table, repeats: range) -> Chunk:
    shape = -1, len(repeats)
    scores = {
        name: column_to_numpy(table[name]).reshape(shape)
        for name in table.column_names
        if name != _FAILURE_COLUMN
    }
    return Chunk(repeats, scores, np.asarray(table[_FAILURE_COLUMN], dtype=object).reshape(shape))


def read_parts(parts: Iterable[Part]) -> Iterator[Iterator[Chunk]]:
    """Yield the chunks of each condition, just as one job for the whole study would have.

    Each condition's iterator must be exhausted before the next.
    """
    readers: dict[int, list[_PartReader]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: (part.method_group, part.start)):
        reader = _PartReader(part)
        for condition in part.conditions:
            readers[condition].append(reader)
    for condition in range(len(readers)):
        groups = itertools.groupby(readers.pop(condition), lambda reader: reader.part.method_group)
        streams = [_read_aligned_chunks(list(group)) for _, group in groups]
        yield (Chunk.concatenate(chunks, axis=0) for chunks in zip(*streams, strict=True))


class _PartReader:
    """A reader that holds the file open only from its first condition to its last."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self._tables: Iterator[pa.Table] | None = None
        self._remaining_conditions = len(part.conditions)

    def read_condition(self) -> Iterator[Chunk]:
        tables = self._tables or read_row_groups(Path(self.part.path))
        self._remaining_conditions -= 1
        self._tables = tables if self._remaining_conditions else None
        for repeats in split_repeats(range(self.part.start, self.part.stop)):
            yield _convert_to_chunk(next(tables), repeats)


def _read_aligned_chunks(readers: Sequence[_PartReader]) -> Iterator[Chunk]:
    """Read the next condition from consecutive parts, joining the chunks that they cut."""
    pieces = itertools.chain.from_iterable(reader.read_condition() for reader in readers)
    for _, group in itertools.groupby(pieces, lambda piece: piece.repeats.start // CHUNK_SIZE):
        yield Chunk.concatenate(list(group), axis=1)
