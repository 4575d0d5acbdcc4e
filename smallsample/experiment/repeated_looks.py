"""The exact probability that an interval misses at some look, while a sample grows."""

from collections.abc import Sequence

import numpy as np

from smallsample.experiment.coverage import (
    MAX_TABULATED_TRIALS,
    IntervalFunction,
    list_fixed_outcomes,
)
from smallsample.utils.arrays import Floats

MAX_LOOK_TRIALS = 10_000

_MIN_WEIGHT = 1e-22  # dropping such outcomes changes no result by 1e-14
_CHUNK_PROBABILITIES = 64  # neighbouring probabilities need nearly the same outcomes


def compute_any_look_noncoverage(
    probabilities: Sequence[float],
    sizes: Sequence[int],
    interval: IntervalFunction,
    first_look: int,
    look_every: int,
) -> Floats:
    """Compute the probability of a miss at any look, as an array of shape (probabilities, sizes).

    A sample is checked after `first_look` trials, then after every `look_every` further trials,
    and at its final size. The distribution of the successes is advanced by one trial at a time,
    and each look removes the outcomes whose interval misses p (Armitage, McPherson and Rowe, 1969,
    "Repeated significance tests on accumulating data").
    """
    grid = np.array(probabilities, dtype=float)
    chunks = np.array_split(grid, -(-grid.size // _CHUNK_PROBABILITIES))
    samples = [_GrowingSample(chunk) for chunk in chunks]
    results = dict.fromkeys(sizes, grid)
    for trials in range(max(sizes) + 1):
        is_look = trials >= first_look and (trials - first_look) % look_every == 0
        if is_look or trials in results:
            bounds = _compute_needed_bounds(interval, trials, samples)
            missed = [sample.check_interval(bounds, is_look) for sample in samples]
            if trials in results:
                results[trials] = np.concatenate(missed)
        for sample in samples:
            sample.add_trial()
    return np.minimum(np.column_stack(list(results.values())), 1)


class _GrowingSample:
    """For each p in `grid`, the probability of each count of successes without a miss so far.

    Row k of `weights` is for `min_successes` + k successes.
    """

    def __init__(self, grid: Floats) -> None:
        self.grid, self.min_successes = grid, 0
        self.weights, self.missed = np.ones((1, grid.size)), np.zeros(grid.size)

    @property
    def rows(self) -> slice:
        """The counts of successes that have a row in `weights`."""
        return slice(self.min_successes, self.min_successes + len(self.weights))

    def check_interval(self, bounds: Floats, is_look: bool) -> Floats:
        """Return the probability of a miss now or earlier. A look also records the misses."""
        lower, upper = bounds[:, self.rows, None]
        missed_weights = self.weights * ((self.grid < lower) | (upper < self.grid))
        missed: Floats = self.missed + missed_weights.sum(axis=0)
        if is_look:
            self.weights -= missed_weights
            self.missed = missed
        return missed

    def add_trial(self) -> None:
        """Apply Pascal's rule, and drop the negligible rows at both ends."""
        weights = np.zeros((len(self.weights) + 1, self.grid.size))
        np.multiply(self.weights, self.grid, out=weights[1:])
        weights[:-1] += self.weights * (1 - self.grid)
        start, stop = 0, len(weights)
        while stop - start > 1 and weights[start].max() < _MIN_WEIGHT:
            start += 1
        while stop - start > 1 and weights[stop - 1].max() < _MIN_WEIGHT:
            stop -= 1
        self.weights, self.min_successes = weights[start:stop], self.min_successes + start


def _compute_needed_bounds(
    interval: IntervalFunction, trials: int, samples: Sequence[_GrowingSample]
) -> Floats:
    """Return the lower and upper bounds by successes; 0 where a large sample has no weight."""
    is_needed = np.full(trials + 1, trials <= MAX_TABULATED_TRIALS)
    for sample in samples if trials > MAX_TABULATED_TRIALS else []:
        is_needed[sample.rows] |= sample.weights.max(axis=1) >= _MIN_WEIGHT
    bounds = np.zeros((2, trials + 1))
    if is_needed.any():
        bounds[:, is_needed] = interval(
            *(array[is_needed] for array in list_fixed_outcomes(trials))
        )
    return bounds
