"""The Monte Carlo loop: draw each repeat's data once, and score every method on it.

Repeats run in batches, whose length adapts to their cost and affects no result. Scores are
yielded in chunks with fixed boundaries, so that sums over them do not depend on the split into
jobs, and memory does not grow with the number of repeats.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smallsample.utils.arrays import Floats

CHUNK_SIZE = 2**13
_BATCH_SECONDS = 0.02  # of CPU time: bounds the memory of a batch, and amortizes its fixed costs
_MAX_BATCH_GROWTH = 256  # in case the clock is coarse


class Batch(NamedTuple):
    """The data set and the truth of each of some consecutive `repeats`."""

    repeats: range
    data: Sequence[Any]
    truths: Sequence[Any]


class Scores(NamedTuple):
    """One method's scores on a batch, and a message for each position at which it failed."""

    columns: Mapping[str, ArrayLike]
    failures: Mapping[int, str]


type BatchGenerator = Callable[[range], Batch]
type BatchMethod = Callable[[Batch], Scores]


@dataclass(frozen=True)
class Chunk:
    """The scores of consecutive `repeats`. Every array has the shape (methods, repeats).

    A score is NaN where it does not apply or the method failed. `failures` is "" on success.
    """

    repeats: range
    scores: dict[str, Floats]
    failures: NDArray[np.object_]

    @classmethod
    def concatenate(cls, chunks: Sequence[Self], axis: int) -> Self:
        """Join the `chunks` of different methods (axis 0), or of consecutive repeats (axis 1)."""
        return cls(
            range(chunks[0].repeats.start, chunks[-1].repeats.stop),
            {
                column: np.concatenate([chunk.scores[column] for chunk in chunks], axis)
                for column in chunks[0].scores
            },
            np.concatenate([chunk.failures for chunk in chunks], axis),
        )


def split_repeats(repeats: range, size: int = CHUNK_SIZE) -> list[range]:
    """Split `repeats` at the multiples of `size`."""
    starts = [repeats.start, *range((repeats.start // size + 1) * size, repeats.stop, size)]
    return list(map(range, starts, [*starts[1:], repeats.stop], strict=True))


def run_repeats(
    draw_batch: BatchGenerator,
    methods: Sequence[BatchMethod],
    columns: Sequence[str],
    repeats: range,
) -> Iterator[Chunk]:
    """Yield the score `columns` of all `methods`. The first batch is always a single repeat."""
    batch_size = 1
    for chunk_repeats in split_repeats(repeats):
        shape = len(methods), len(chunk_repeats)
        scores = {column: np.full(shape, np.nan) for column in columns}
        chunk = Chunk(chunk_repeats, scores, np.full(shape, "", dtype=object))
        offset = 0
        while batch_repeats := chunk_repeats[offset : offset + batch_size]:
            start_time = time.process_time()
            _score_batch(draw_batch(batch_repeats), methods, chunk)
            growth = _BATCH_SECONDS / max(time.process_time() - start_time, 1e-9)
            batch_size = max(1, int(len(batch_repeats) * min(growth, _MAX_BATCH_GROWTH)))
            offset += len(batch_repeats)
        yield chunk


def _score_batch(batch: Batch, methods: Sequence[BatchMethod], chunk: Chunk) -> None:
    """Write the scores of `methods` on `batch` into `chunk`."""
    offset = batch.repeats.start - chunk.repeats.start
    for row, method in enumerate(methods):
        columns, failures = method(batch)
        for column in columns.keys() & chunk.scores.keys():
            chunk.scores[column][row, offset : offset + len(batch.repeats)] = columns[column]
        for position, message in failures.items():
            chunk.failures[row, offset + position] = message
