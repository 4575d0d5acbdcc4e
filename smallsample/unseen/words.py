"""Streaming word counts, kept separately for consecutive segments of a text."""

from __future__ import annotations  # named tuples would resolve the lazy imports

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import regex
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from scipy import sparse

from smallsample.errors import InputError
from smallsample.utils.labels import is_pandas, to_pandas

MAX_WORD_LENGTH = 2**20  # characters
_WORD_PATTERN = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*(?:'[\p{L}\p{N}\p{M}]+)*")
_LAST_SEPARATOR_PATTERN = regex.compile(r"(?r)[^\p{L}\p{N}\p{M}'\u2019]")
_SEPARATOR_TABLE = bytes(
    byte if byte >= 128 or chr(byte).isalnum() or chr(byte) == "'" else ord(" ")
    for byte in range(256)
)
_CHUNK_SIZE = 2**21  # characters; must be a power of 2
_COUNTER_CHUNK_SIZE = 2**16  # characters; the fields of such a chunk fit in the CPU cache
_MAX_BUFFER_BYTES = 2**24  # of whitespace-delimited fields that await tokenization
_MAX_SEGMENTS = 80  # the segment length doubles whenever the text needs more


class WordCounts(NamedTuple):
    """The `words`, and their `counts` (words, segments) in consecutive segments of equal length."""

    words: list[str]
    counts: sparse.csr_array


class _FieldCounts(NamedTuple):
    """The distinct whitespace-delimited `fields` of the chunk at character offset `start`."""

    start: int
    fields: pa.Array
    counts: pa.Array


def count_words(text: str | Iterable[str], keep_case: bool = False) -> Counter[str]:
    """Count the occurrences of each word.

    A word is a run of letters and digits in any script, which may contain apostrophes. Memory use
    grows with the vocabulary, not with the length of the text.

    Parameters
    ----------
    text : str, text file, or iterable of str
        One text, or a list or column of separate texts. Missing values are skipped.
    keep_case : bool, default=False
        Whether to distinguish upper and lower case. By default, words are lower-cased.

    Returns
    -------
    collections.Counter
        The count of each word, which `good_turing` accepts.

    Examples
    --------
    >>> sorted(count_words("It's the end, THE end.").items())
    [('end', 2), ("it's", 1), ('the', 2)]
    """
    counts: Counter[str] = Counter()
    for _, chunk in _align_to_words(
        _resplit_chunks(_iter_chunks(text), lambda _: _COUNTER_CHUNK_SIZE)
    ):
        counts.update(_blank_punctuation(chunk, keep_case).decode().split())
    irregular_fields = [field for field in counts if not _is_plain_word(field)]
    for field, count in [(field, counts.pop(field)) for field in irregular_fields]:
        for word in _tokenize_field(field, keep_case):
            counts[word] += count
    return counts


def _blank_punctuation(chunk: str, keep_case: bool) -> bytes:
    """Encode `chunk`, with a space for each ASCII character that cannot be part of a word."""
    table = _SEPARATOR_TABLE if keep_case else _SEPARATOR_TABLE.lower()
    return chunk.encode(errors="replace").translate(table)


def _is_plain_word(field: str) -> bool:
    """Return whether a field of `_blank_punctuation` is one word that needs no normalization."""
    return field.isascii() and "'" not in field


def _tokenize_field(field: str, keep_case: bool) -> list[str]:
    """Normalize `field`, and split it into words."""
    text = unicodedata.normalize("NFC", field if keep_case else field.lower())
    return _WORD_PATTERN.findall(text.replace("\u2019", "'"))


def _iter_chunks(text: Any) -> Iterator[str]:
    """Yield the contents of a file, a string, or several texts separated by newlines."""
    if hasattr(text, "read") and isinstance(text.read(0), str):
        yield from iter(partial(text.read, _CHUNK_SIZE), "")
        return
    documents: Any = [text] if isinstance(text, str) else to_pandas(text)
    if is_pandas(documents) and documents.shape[1:] == (1,):
        documents = documents.iloc[:, 0]
    if getattr(documents, "ndim", 1) != 1 or not isinstance(documents, Iterable):
        raise InputError(
            "text must be a string, an open file, or one list or column of texts; "
            f"got {type(text).__name__}"
        )
    for document in documents:
        if isinstance(document, str):
            yield document
            yield "\n"
        elif pd.isna(document) is not True:
            raise InputError(f"text must hold strings, not {type(document).__name__} values")


def count_words_by_segment(chunks: Iterable[str], keep_case: bool = False) -> WordCounts:
    """Count the words in the concatenation of `chunks`, which may be split anywhere."""
    counter = _SegmentCounter(keep_case)
    buffer, buffer_bytes = [], 0
    for start, chunk in _align_to_words(_resplit_chunks(chunks, _compute_segment_length)):
        fields = pc.ascii_split_whitespace(
            pa.array([_blank_punctuation(chunk, keep_case)], pa.string())
        )
        field_counts = pc.value_counts(fields.flatten())
        buffer.append(_FieldCounts(start, *field_counts.flatten()))
        buffer_bytes += field_counts.nbytes
        if buffer_bytes > _MAX_BUFFER_BYTES:
            counter.add_chunks(buffer)
            buffer, buffer_bytes = [], 0
    if buffer:
        counter.add_chunks(buffer)
    return WordCounts(list(counter.word_indices), counter.counts)


def _compute_segment_length(offset: int) -> int:
    """Compute the characters per segment, a power of 2, once the text has reached `offset`."""
    return 1 << (offset // _MAX_SEGMENTS).bit_length()


def _resplit_chunks(
    chunks: Iterable[str], get_length: Callable[[int], int]
) -> Iterator[tuple[int, str]]:
    """Re-split `chunks` into (offset, chunk) pairs of at most `get_length(offset)` characters."""
    start, capacity = 0, get_length(0)
    pending: list[str] = []
    for text in chunks:
        position = 0
        while len(text) - position >= capacity:
            chunk = "".join([*pending, text[position : position + capacity]])
            yield start, chunk
            start, position, pending = start + len(chunk), position + capacity, []
            capacity = min(get_length(start), _CHUNK_SIZE)
        pending.append(text[position:])
        capacity -= len(text) - position
    yield start, "".join([*pending, " "])


def _align_to_words(chunks: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Move each word that spans `chunks` into the chunk in which it ends."""
    partial_word = ""
    for start, text in chunks:
        chunk = partial_word + text
        end = match.end() if (match := _LAST_SEPARATOR_PATTERN.search(chunk)) else 0
        partial_word = chunk[end:]
        if len(partial_word) > MAX_WORD_LENGTH:
            raise InputError(
                f"a word exceeds the limit of {MAX_WORD_LENGTH:,} characters; is this text?"
            )
        yield start, chunk[:end]


class _SegmentCounter:
    """Running counts of shape (words, segments). Only distinct fields are tokenized."""

    def __init__(self, keep_case: bool) -> None:
        self.keep_case = keep_case
        self.word_indices: dict[str, int] = {}
        self.counts = sparse.csr_array((0, _MAX_SEGMENTS), dtype=np.int64)
        self.segment_length = 1

    def add_chunks(self, chunks: list[_FieldCounts]) -> None:
        """Add the words of consecutive `chunks` to the counts."""
        self._merge_segments(_compute_segment_length(chunks[-1].start))
        fields = pa.concat_arrays([chunk.fields for chunk in chunks]).dictionary_encode()
        segments = np.repeat(
            np.array([chunk.start // self.segment_length for chunk in chunks], np.int32),
            [len(chunk.fields) for chunk in chunks],
        )
        counts = np.concatenate([chunk.counts.to_numpy() for chunk in chunks])
        field_counts = sparse.csr_array(
            (counts, (fields.indices.to_numpy(), segments)), (len(fields.dictionary), _MAX_SEGMENTS)
        )
        word_counts = self._tokenize_fields(fields.dictionary) @ field_counts
        self.counts.resize(word_counts.shape)
        self.counts += word_counts

    def _merge_segments(self, segment_length: int) -> None:
        """Merge adjacent segments into segments of `segment_length` characters."""
        self.counts.indices //= segment_length // self.segment_length
        self.counts.has_sorted_indices = self.counts.has_canonical_format = False
        self.counts.sum_duplicates()
        self.segment_length = segment_length

    def _tokenize_fields(self, fields: pa.Array) -> sparse.csr_array:
        """Count each word in each of `fields`, as a matrix of shape (words, fields)."""
        word_indices, rows, column_ends = self.word_indices, [], [0]
        for field in fields.to_pylist():
            is_plain = field and _is_plain_word(field)
            for word in (field,) if is_plain else _tokenize_field(field, self.keep_case):
                rows.append(word_indices.setdefault(word, len(word_indices)))
            column_ends.append(len(rows))
        structure = np.array(rows, np.int32), np.array(column_ends, np.int32)
        shape = len(word_indices), len(fields)
        return sparse.csc_array((np.ones(len(rows), np.int64), *structure), shape).tocsr()
