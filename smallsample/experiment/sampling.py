"""Draw Bernoulli samples, and count the outcomes of their overlapping windows.

A window starts at each draw and extends to a sample size (equation 22 of the paper). Samples are
streams of chunks, so memory is bounded whatever their length.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from smallsample.experiment.outcomes import Outcomes, SampleSize
from smallsample.utils.arrays import Bools, Ints
from smallsample.utils.random import create_generator

CHUNK_SIZE = 2**17
_TRIALS_SHIFT = 32  # an encoded outcome has its trials above this bit, and its successes below
_MAX_COMPARED_VALUES = 48  # up to this range, one comparison per value is faster than np.bincount


def compute_spare_draws(sizes: Iterable[SampleSize], p: float) -> int:
    """Return how many draws must follow the start of the last window for every window to end.

    The result is a power of 4, so that most studies can share a sample whatever their sizes.
    """
    max_length, spare_draws = max(size.compute_max_length(p) for size in sizes), 2**16
    while spare_draws < max_length:
        spare_draws *= 4
    return spare_draws


def draw_samples(
    generator: str, seed: int, lengths: Iterable[tuple[float, int]]
) -> Iterator[Iterator[Bools]]:
    """Yield a sample for each (p, length) in `lengths`. `generator` is 'keyed' or 'r'."""
    stream = RRandomStream(seed) if generator == "r" else None
    for p, length in lengths:
        yield stream.draw_sample(p, length) if stream else draw_keyed_sample(seed, p, length)


def draw_keyed_sample(seed: int, p: float, length: int) -> Iterator[Bools]:
    """Yield the chunks of a sample that depends only on `seed` and `p`.

    A shorter sample is a prefix of a longer one. A draw is a success if a random 72-bit fraction
    is below `p`. The leading byte nearly always decides that, so the other 64 bits are drawn only
    on a tie.
    """
    leading_stream = create_generator(seed, p, "first").bit_generator
    trailing_stream = create_generator(seed, p, "others").bit_generator
    leading_threshold, trailing_threshold = divmod(int(p * 2**72), 2**64)
    for count in _iter_chunk_lengths(length):
        words = np.asarray(leading_stream.random_raw(-(-count // 8)), "<u8")
        leading_bytes = words.view(np.uint8)[:count]
        draws = leading_bytes < leading_threshold
        ties = np.flatnonzero(leading_bytes == leading_threshold)
        draws[ties] = trailing_stream.random_raw(ties.size) < trailing_threshold
        yield draws


class RRandomStream:
    """R's `set.seed(seed)` followed by calls of `rbinom(length, 1, p)`, which share one stream."""

    def __init__(self, seed: int) -> None:
        # R fills the Mersenne Twister's 624 words from a linear congruential generator.
        states = [seed]
        for _ in range(51 + 624):
            states.append((69069 * states[-1] + 1) % 2**32)
        key = np.array(states[-624:], dtype=np.uint32)
        self._generator = np.random.MT19937()
        self._generator.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": 624}}

    def draw_sample(self, p: float, length: int) -> Iterator[Bools]:
        """Yield the chunks of the next sample. Exhaust it before drawing another."""
        for count in _iter_chunk_lengths(length):
            if p in (0, 1):  # R does not advance its stream
                yield np.full(count, p == 1)
                continue
            uniform = self._generator.random_raw(count) * 2.0**-32
            yield uniform >= 1 - p if p <= 0.5 else uniform < p


def _iter_chunk_lengths(length: int) -> Iterator[int]:
    return (min(CHUNK_SIZE, length - start) for start in range(0, length, CHUNK_SIZE))


def encode_outcomes(successes: Ints, trials: Ints) -> Ints:
    """Encode each outcome as one integer key, which sorts by trials and then by successes."""
    keys: Ints = (trials.astype(np.int64) << _TRIALS_SHIFT) + successes
    return keys


def count_windows(
    sample: Iterable[Bools], p: float, sizes: Sequence[SampleSize], window_count: int
) -> dict[SampleSize, Outcomes]:
    """Return, for each size, the histogram of outcomes in the first `window_count` windows.

    A window that reaches the end of `sample` is truncated there, as in the paper's code.
    """
    histograms = {size: _Histogram() for size in sizes}
    max_fixed_length = max(size.length for size in sizes)
    lookahead = max(size.compute_max_length(p) for size in sizes)
    step = max(CHUNK_SIZE, max_fixed_length)
    for draws, start_count in _iter_buffers(sample, window_count, step, lookahead):
        sums = _compute_prefix_sums(draws[: start_count + max_fixed_length], max_fixed_length)
        for size, histogram in histograms.items():
            if size.is_fixed:
                window_successes = sums[size.length :][:start_count] - sums[:start_count]
                successes, counts = _count_integers(window_successes)
                keys = encode_outcomes(successes, np.full(successes.size, size.length))
            else:
                window_keys = _encode_stopped_windows(draws, start_count, size)
                keys, counts = np.unique(window_keys, return_counts=True)
            histogram.add(keys, counts)
    return {size: histogram.to_outcomes() for size, histogram in histograms.items()}


class _Histogram:
    """Counts of encoded outcomes. Pending parts are merged whenever their length has doubled."""

    def __init__(self) -> None:
        self._parts: list[tuple[Ints, Ints]] = []
        self._key_count = 0

    def add(self, keys: Ints, counts: Ints) -> None:
        self._parts.append((keys, counts))
        self._key_count += keys.size
        if self._key_count > max(CHUNK_SIZE, 2 * self._parts[0][0].size):
            self._merge_parts()

    def to_outcomes(self) -> Outcomes:
        self._merge_parts()
        keys, counts = self._parts[0]
        return Outcomes(keys & (2**_TRIALS_SHIFT - 1), keys >> _TRIALS_SHIFT, counts.astype(float))

    def _merge_parts(self) -> None:
        if len(self._parts) == 1:  # each part is already sorted and unique
            return
        keys, counts = map(np.concatenate, zip(*self._parts, strict=True))
        unique_keys, inverse = np.unique(keys, return_inverse=True)
        self._parts = [(unique_keys, np.bincount(inverse, counts).astype(np.int64))]
        self._key_count = unique_keys.size


def _iter_buffers(
    sample: Iterable[Bools], window_count: int, step: int, lookahead: int
) -> Iterator[tuple[Bools, int]]:
    """Yield overlapping buffers of `sample`, each with the number of windows that start in it.

    That number is at most `step`, and `lookahead` draws follow the starts if `sample` has them.
    """
    chunks = iter(sample)
    buffer = np.zeros(0, dtype=bool)
    while window_count:
        start_count = min(step, window_count)
        parts, length = [buffer], buffer.size
        while length < start_count + lookahead and (chunk := next(chunks, None)) is not None:
            parts.append(chunk)
            length += chunk.size
        buffer = np.concatenate(parts)
        parts.clear()
        yield buffer, start_count
        buffer, window_count = buffer[start_count:], window_count - start_count
    for _ in chunks:  # exhaust the sample, since the next one may continue its stream
        pass


def _compute_prefix_sums(draws: Bools, max_length: int) -> Ints:
    """Count the successes before each draw, in the narrowest dtype that holds `max_length`.

    The sums wrap around, but their differences over at most `max_length` draws are exact.
    """
    words = np.zeros(draws.size // 8 + 1, dtype="<u8")
    words.view(bool)[1 : draws.size + 1] = draws
    words *= 0x0101010101010101  # adds to each byte all the earlier bytes of its word
    word_sums = words.view(np.uint8)
    carries = np.cumsum(word_sums[7::8], dtype=np.min_scalar_type(max_length)) - word_sums[7::8]
    sums: Ints = np.repeat(carries, 8) + word_sums
    return sums


def _count_integers(values: Ints) -> tuple[Ints, Ints]:
    """Return the unique `values` and their counts, without sorting."""
    value_range = range(int(values.min()), int(values.max()) + 1)
    if len(value_range) > _MAX_COMPARED_VALUES:
        counts = np.bincount(values - value_range.start)
    else:
        counts = np.array([np.count_nonzero(values == value) for value in value_range])
    offsets = np.flatnonzero(counts)
    return value_range.start + offsets, counts[offsets]


def _encode_stopped_windows(draws: Bools, start_count: int, size: SampleSize) -> Ints:
    """Return the encoded outcome of the stopping rule `size` from the first `start_count` draws."""
    starts = np.arange(start_count)
    prior_successes: Ints = np.cumsum(draws[:start_count]) - draws[:start_count]
    # For successes, then failures: the index at which a window has enough, and how many follow.
    ends, available = [], []
    for value, required, prior_count in (
        (True, size.successes, prior_successes),
        (False, size.failures, starts - prior_successes),
    ):
        indices = _find_first_indices(draws, value, int(prior_count[-1]) + required)
        available.append(indices.size - prior_count)
        padded = np.append(indices, np.full(required, draws.size - 1))
        ends.append(padded[prior_count + required - 1] if required else starts - 1)
    trials = np.maximum(*ends) - starts + 1
    ends_on_success = (ends[0] > ends[1]) | (available[0] < size.successes)
    successes = np.where(
        ends_on_success,
        np.minimum(available[0], size.successes),
        trials - np.minimum(available[1], size.failures),
    )
    return encode_outcomes(successes, trials)


def _find_first_indices(draws: Bools, value: bool, count: int) -> Ints:
    """Return the indices of the first `count` draws equal to `value`, stopping the scan there."""
    parts, step = [np.zeros(0, dtype=np.intp)], CHUNK_SIZE // 4
    for start in range(0, draws.size, step):
        if count <= 0:
            break
        parts.append(start + np.flatnonzero(draws[start : start + step] == value)[:count])
        count -= parts[-1].size
    return np.concatenate(parts)
