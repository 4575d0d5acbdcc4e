"""A random generator for each repeat, from the study's seed, the condition and its index."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import DTypeLike, NDArray

from smallsample.utils.random import create_generator

_WORDS_PER_SEED = 4  # PCG64's state and increment
_PERIOD = 2**128  # of PCG64, which steps back by advancing nearly this far


class _RepeatSeed(ISpawnableSeedSequence):
    """A seed of random `words`. Unlike `SeedSequence`, it does not spend microseconds hashing."""

    def __init__(self, words: NDArray[np.uint64]) -> None:
        self._words = words

    @cached_property
    def _sequence(self) -> SeedSequence:
        return SeedSequence(self._words.tolist())

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> NDArray[Any]:
        """Return the seed's words for PCG64, and a hash of them for any other request."""
        if n_words == _WORDS_PER_SEED and dtype is np.uint64:
            return self._words
        return self._sequence.generate_state(n_words, dtype)  # type: ignore[arg-type]

    def spawn(self, n_children: int) -> list[Any]:
        """Return independent child seeds, for `Generator.spawn`."""
        return self._sequence.spawn(n_children)


def format_condition_key(condition: Mapping[str, Any]) -> str:
    """Return text that identifies `condition`, in any order of factors, and with 1 equal to 1.0."""
    return json.dumps(_normalize_numbers(condition), sort_keys=True)


def _normalize_numbers(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _normalize_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_normalize_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


class RepeatGenerators:
    """The generators of one condition's repeats. Each `purpose` has independent streams."""

    def __init__(self, seed: int, condition: Mapping[str, Any], purpose: str) -> None:
        self._keys = seed, purpose, format_condition_key(condition)
        self._next_repeat = 0

    @cached_property
    def _source(self) -> PCG64:
        return cast(PCG64, create_generator(*self._keys).bit_generator)

    def create(self, repeats: range) -> Iterator[Generator]:
        """Create a generator for each of `repeats`, seeded by its own part of a common stream."""
        self._source.advance(_WORDS_PER_SEED * (repeats.start - self._next_repeat) % _PERIOD)
        self._next_repeat = repeats.stop
        words = self._source.random_raw((len(repeats), _WORDS_PER_SEED))
        return map(Generator, map(PCG64, map(_RepeatSeed, words)))  # type: ignore[arg-type]
