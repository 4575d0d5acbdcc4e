"""Sample sizes, and the exact distribution of the counts with which a sample ends.

A size is a fixed number of trials or a stopping rule. The probabilities are computed in NumPy,
because importing scipy.stats would take longer than most workflow jobs. The tests compare them
with scipy.stats and mpmath.
"""

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from smallsample.errors import InputError
from smallsample.utils.arrays import Floats, Ints, normalize

MAX_FIXED_SIZE = 10**7
MAX_STOPPING_COUNT = 100
_MIN_TAIL_MARGIN = 30
_SEGMENT_LENGTH = 2**17  # outcomes of a stopping rule that are enumerated with one stride
_MAX_CACHED_OUTCOMES = 4096  # of a fixed size; bounds the cache at 24 MB


class SampleSize(NamedTuple):
    """A fixed `length`, or a rule that stops once it has seen `successes` and `failures`."""

    successes: int = 0
    failures: int = 0
    length: int = 0

    @property
    def is_fixed(self) -> bool:
        """Whether the number of trials is fixed in advance. It may be 0."""
        return not (self.successes or self.failures)

    def terminates_at(self, p: float) -> bool:
        """Return whether sampling stops; at `p` = 0 or 1 a rule may need an impossible event."""
        return not ((p == 0 and self.successes) or (p == 1 and self.failures))

    def compute_max_length(self, p: float) -> int:
        """Return a number of trials that a sample exceeds with probability below 1e-16."""
        return self.length or max(
            compute_max_waiting_time(self.successes, p),
            compute_max_waiting_time(self.failures, 1 - p),
        )

    def __str__(self) -> str:
        return str(self.length) if self.is_fixed else f"{self.successes}s{self.failures}f"


class Outcomes(NamedTuple):
    """Pairs of counts, each weighted by its probability or by its observed frequency."""

    successes: Ints
    trials: Ints
    weights: Floats

    def take(self, rows: Ints) -> Outcomes:
        """Return a copy of the outcomes at `rows`."""
        return Outcomes(self.successes.take(rows), self.trials.take(rows), self.weights.take(rows))


def parse_size(value: object) -> SampleSize:
    """Parse a fixed size such as 5, or a stopping rule such as '4s4f'.

    >>> parse_size("2s5f")
    SampleSize(successes=2, failures=5, length=0)
    """
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    text = text.strip().lower()
    if re.fullmatch(r"[0-9]{1,18}", text):
        if int(text) > MAX_FIXED_SIZE:
            raise InputError(f"size {text} exceeds the limit of {MAX_FIXED_SIZE:,} trials")
        return SampleSize(length=int(text))
    match = re.fullmatch(r"([0-9]{1,18})s([0-9]{1,18})f", text)
    if not match or not any(counts := [int(count) for count in match.groups()]):
        raise InputError(
            f"{value!r} is not a size; use a non-negative integer, or a stopping rule such as 4s4f"
        )
    if max(counts) > MAX_STOPPING_COUNT:
        raise InputError(
            f"size {text} exceeds the limit of {MAX_STOPPING_COUNT} successes or failures"
        )
    return SampleSize(*counts)


def compute_tail_margin(mean: float) -> float:
    """Bound how far a count of independent events exceeds its `mean`, with probability 1e-16."""
    return 9 * math.sqrt(mean) + _MIN_TAIL_MARGIN


def compute_max_waiting_time(event_count: int, p: float) -> int:
    """Bound the trials until `event_count` events of probability `p`, up to a tail of 1e-16."""
    return math.ceil((event_count + compute_tail_margin(event_count)) / p) if event_count else 0


def enumerate_outcomes(size: SampleSize, p: float) -> Outcomes:
    """Enumerate a sample's outcomes, omitting tails whose total probability is below 1e-15.

    For a stopping rule, the outcomes that end on a success precede those that end on a failure.
    """
    if not size.terminates_at(p):
        raise InputError(f"a sample of size {size} never ends at p = {p:g}; use 0 < p < 1")
    if p in (0, 1) or not any(size):
        trials = np.array([sum(size)])
        return Outcomes(trials * int(p), trials, np.ones(1))
    if size.is_fixed:
        return _enumerate_binomial(size.length, _find_success_range(size.length, p), [p])
    failures, success_weights = _enumerate_stopped_runs(size.successes, size.failures, p, 1 - p)
    successes, failure_weights = _enumerate_stopped_runs(size.failures, size.successes, 1 - p, p)
    return Outcomes(
        np.concatenate([np.full(failures.size, size.successes), successes]),
        np.concatenate([failures + size.successes, successes + size.failures]),
        normalize(np.concatenate([success_weights, failure_weights])),
    )


def enumerate_samples(
    sizes: Iterable[SampleSize], probabilities: Sequence[float]
) -> tuple[Outcomes, Ints]:
    """Concatenate `enumerate_outcomes` for each size and, within it, each of `probabilities`.

    Also return the number of outcomes of each sample.
    """
    parts, lengths = [], []
    for size in sizes:
        n = size.length
        ranges = [_find_success_range(n, p) if n and 0 < p < 1 else None for p in probabilities]
        for success_range, group in groupby(range(len(ranges)), ranges.__getitem__):
            group_probabilities = [probabilities[index] for index in group]
            if success_range:
                parts.append(_enumerate_binomial(n, success_range, group_probabilities))
                lengths += [len(success_range)] * len(group_probabilities)
            else:
                for p in group_probabilities:
                    parts.append(enumerate_outcomes(size, p))
                    lengths.append(parts[-1].weights.size)
    return concatenate_outcomes(parts), np.array(lengths)


def concatenate_outcomes(parts: Sequence[Outcomes]) -> Outcomes:
    """Concatenate each field of `parts`."""
    return Outcomes(*map(np.concatenate, zip(*parts, strict=True)))


def estimate_outcome_count(size: SampleSize, p: float) -> int:
    """Approximate the length of `enumerate_outcomes(size, p)` without computing it."""
    if p in (0, 1):
        return 1
    if size.is_fixed:
        return min(size.length + 1, int(2 * compute_tail_margin(size.length * p * (1 - p))))
    max_length = size.compute_max_length(p)
    segment_count = math.ceil(math.log(2 * max_length / _SEGMENT_LENGTH + 1, 3))
    return min(2 * max_length, _SEGMENT_LENGTH * segment_count)


def compute_negative_binomial_pmf(max_hits: int, misses: Ints, p: float, q: float) -> Floats:
    """Return the probability of `misses` before hit 1, 2, ... `max_hits`, one row per hit.

    `p` is the probability of a hit. `q` = 1 - `p` is passed separately to preserve its precision.
    """
    hits = np.arange(1, max_hits)[:, None]
    log_q = math.log1p(-p) if p < 0.5 else math.log(q)
    log_factors = np.vstack([np.log(p) + misses * log_q, np.log(p * (misses + hits) / hits)])
    pmf: Floats = np.exp(np.cumsum(log_factors, axis=0))
    return pmf


def _find_success_range(n: int, p: float) -> range:
    """Return the successes in `n` trials, without tails of negligible probability."""
    if n <= _MIN_TAIL_MARGIN:
        return range(n + 1)
    margin = compute_tail_margin(n * p * (1 - p))
    return range(max(0, int(n * p - margin)), min(n, math.ceil(n * p + margin)) + 1)


def _enumerate_binomial(n: int, success_range: range, probabilities: Sequence[float]) -> Outcomes:
    """Concatenate the outcomes in `success_range` for each of `probabilities`."""
    is_cached = len(success_range) <= _MAX_CACHED_OUTCOMES
    compute_terms = _compute_binomial_terms if is_cached else _compute_binomial_terms.__wrapped__
    successes, offsets, log_coefficients = compute_terms(n, success_range)
    log_odds = np.array([math.log(p) - math.log1p(-p) for p in probabilities])
    log_weights = log_coefficients + offsets * log_odds[:, None]
    weights = normalize(np.exp(log_weights - log_weights.max(axis=1, keepdims=True)))
    return Outcomes(
        successes[None].repeat(len(weights), axis=0).ravel(),
        np.full(weights.size, n),
        weights.ravel(),
    )


@lru_cache(maxsize=256)
def _compute_binomial_terms(n: int, success_range: range) -> tuple[Ints, Floats, Floats]:
    """Return the terms that do not depend on p, for `success_range` in `n` trials.

    They are the successes, and the successes and log binomial coefficients relative to the first.
    """
    successes = np.arange(success_range.start, success_range.stop)
    log_coefficients = np.append(0, np.cumsum(np.log((n - successes[:-1]) / successes[1:])))
    return successes, np.arange(successes.size, dtype=float), log_coefficients


def _enumerate_stopped_runs(hits: int, min_misses: int, p: float, q: float) -> tuple[Ints, Floats]:
    """Return the misses and weights of runs that end on hit `hits`, after `min_misses` or more.

    After the first segment the weights change so slowly that one count represents the 3, 9, 27,
    ... around it. This bounds memory at a tiny `p`, with a relative error in a mean loss below
    1e-10.
    """
    misses, weights = [np.zeros(0, dtype=np.int64)], [np.zeros(0)]
    start, stride, end = min_misses, 1, compute_max_waiting_time(hits, p)
    while hits and start <= end:
        stop = min(start + stride * _SEGMENT_LENGTH, end + stride)
        misses.append(np.arange(start + stride // 2, stop, stride))
        for chunk in np.array_split(misses[-1], 1 + hits * misses[-1].size // 2**20):
            weights.append(stride * compute_negative_binomial_pmf(hits, chunk, p, q)[-1])
        start, stride = start + stride * _SEGMENT_LENGTH, 3 * stride
    return np.concatenate(misses), np.concatenate(weights)
