"""The exact power of tests of one and two rates, and the sample size from which it stays enough.

Counts are discrete, so power is a saw-tooth function of the number of trials (Chernick and Liu,
2002, "The saw-toothed behavior of power versus sample size and software solutions").
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Protocol

import numpy as np
lazy from scipy import special

from smallsample.errors import InputError
from smallsample.experiment.outcomes import SampleSize, enumerate_outcomes
from smallsample.utils.arrays import Floats, Ints

MAX_TRIALS = 10**8

# A tooth is at most one count deep. If the power is enough with a critical value that is stricter
# by this many counts, it is enough at every larger size.
_TOOTH_MARGIN = 2
_MAX_RELATIVE_BLOCK_WIDTH = 0.005
_TIE_TOLERANCE = 1e-12  # relative; a tail probability that equals alpha is significant


class ExactTest(Protocol):
    """A test of a hypothesis about rates, together with the true rates."""

    def compute_power(self, trials: Ints, margin: int = 0) -> Floats:
        """Compute the power at each of `trials`, with a critical value stricter by `margin`."""

    def bound_power(self, first: Ints, last: Ints) -> Floats:
        """Compute a lower bound on the power in each block of sizes from `first` to `last`."""


@dataclass(frozen=True)
class BinomialTest:
    """The one-sided exact binomial test that a true `rate` is below `bound`, at `alpha`.

    It is significant if and only if the one-sided Clopper-Pearson limit is at most `bound`.
    """

    rate: float
    bound: float
    alpha: float

    def compute_critical_counts(self, trials: Ints) -> Ints:
        """Compute the largest significant number of successes, or -1 if there is none."""
        z, p, alpha = NormalDist().inv_cdf(self.alpha), self.bound, self.alpha
        cornish_fisher = z * np.sqrt(trials * p * (1 - p)) + (1 - 2 * p) * (z * z - 1) / 6
        counts: Ints = np.clip(trials * p + cornish_fisher - 0.5, 0, trials).astype(np.int64)
        for step in (1, -1):
            rows = np.arange(trials.size)
            while rows.size:
                tail = _compute_binomial_cdf(counts[rows] + max(step, 0), trials[rows], p)
                rows = rows[(tail <= alpha * (1 + _TIE_TOLERANCE)) == (step > 0)]
                counts[rows] += step
        return counts

    def compute_power(self, trials: Ints, margin: int = 0) -> Floats:
        """Compute the power at each of `trials`, with a critical value stricter by `margin`."""
        counts = self.compute_critical_counts(trials) - margin
        return _compute_binomial_cdf(counts, trials, self.rate)

    def bound_power(self, first: Ints, last: Ints) -> Floats:
        """Bound the power in blocks: neither critical count, of successes or failures, falls."""
        if self.bound <= 0.5:
            return _compute_binomial_cdf(self.compute_critical_counts(first), last, self.rate)
        min_failures = last - self.compute_critical_counts(last)
        return _compute_binomial_cdf(first - min_failures, first, self.rate)


@dataclass(frozen=True)
class TwoSampleScoreTest:
    """The two-sided score test (Pearson's chi-squared test) of two equal arms, at `alpha`.

    Power counts only significant results in the direction of the true difference.
    """

    lower_rate: float
    higher_rate: float
    alpha: float

    def compute_power(self, trials: Ints, margin: int = 0) -> Floats:
        """Compute the power at each of `trials`, with a critical value stricter by `margin`."""
        return np.array([self._sum_power(n, 1, margin) for n in trials.tolist()])

    def bound_power(self, first: Ints, last: Ints) -> Floats:
        """Bound the power in blocks, by applying the critical difference at `last` to `first`.

        The critical difference of counts grows as the square root of the size. That is accurate
        only locally, so a wide block has the bound 0.
        """
        return np.array(
            [
                self._sum_power(a, b / a, 0) if b - a <= _MAX_RELATIVE_BLOCK_WIDTH * a else 0.0
                for a, b in zip(first.tolist(), last.tolist(), strict=True)
            ]
        )

    def _sum_power(self, n: int, variance_factor: float, margin: int) -> float:
        """Sum, over the lower arm's successes, the tail of the higher arm that is significant."""
        lower, higher = (
            enumerate_outcomes(SampleSize(length=n), rate)
            for rate in (self.lower_rate, self.higher_rate)
        )
        # The statistic equals its critical value at the positive root of a quadratic.
        k = variance_factor * NormalDist().inv_cdf(self.alpha / 2) ** 2 / (2 * n)
        s = lower.successes.astype(float)
        linear = k * (n - 2 * s)
        difference = (linear + np.sqrt(linear**2 + 4 * k * (1 + k) * s * (n - s))) / (1 + k)
        min_successes = lower.successes + difference.astype(np.int64) + (1 + margin)
        tails = np.append(np.cumsum(higher.weights[::-1])[::-1], 0)
        return float(lower.weights @ tails.take(min_successes - higher.successes[0], mode="clip"))


def find_sufficient_trials(is_sufficient: Callable[[int], bool], start: int = 1) -> int:
    """Find by doubling and bisection a size from `start` that is sufficient, after one that is not.

    The size before `start` counts as insufficient. The search is exact for a monotonic predicate.
    """
    low, high, step = start - 1, start, 1 + math.isqrt(start)
    while not is_sufficient(high):
        check_trial_count(high / 2)  # a saw-tooth's margin may lie beyond the limit
        low, high, step = high, high + step, 4 * step
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if is_sufficient(middle) else (middle, high)
    return high


def find_stable_trials(test: ExactTest, power: float) -> int:
    """Find the smallest size at which, and at every larger size, `test` has at least `power`.

    Bisection brackets the teeth that may cross `power`. Branch and bound then finds the last size
    in that range whose power is too low.
    """

    def has_power(trials: int, margin: int = 0) -> bool:
        return bool(test.compute_power(np.array([trials]), margin)[0] >= power)

    crossing = find_sufficient_trials(has_power)
    check_trial_count(crossing)
    horizon = find_sufficient_trials(lambda trials: has_power(trials, _TOOTH_MARGIN), crossing)
    last_shortfall, first, last = crossing - 1, np.array([crossing]), np.array([horizon])
    while first.size:
        is_doubtful = test.bound_power(first, last) < power
        first, last = first[is_doubtful], last[is_doubtful]
        last_shortfall = int(last[test.compute_power(last) < power].max(initial=last_shortfall))
        is_open = (last > last_shortfall) & (first < last)
        first, last = first[is_open], last[is_open]
        middle = (first + last) // 2
        first, last = np.append(first, middle + 1), np.append(middle, last)
    return last_shortfall + 1


def check_trial_count(trials: float) -> None:
    """Raise InputError if `trials` exceeds `MAX_TRIALS`."""
    if trials > MAX_TRIALS:
        raise InputError(
            f"this plan needs more than the limit of {MAX_TRIALS:,} trials; choose a larger "
            "width or difference, or a lower level or power"
        )


def _compute_binomial_cdf(counts: Ints, trials: Ints, p: float) -> Floats:
    """Compute P(successes <= `counts`), for any integer `counts`."""
    inside = np.clip(counts, 0, trials - 1)
    cdf: Floats = special.betainc(trials - inside, inside + 1, 1 - p)
    return np.where(counts < 0, 0.0, np.where(counts >= trials, 1.0, cdf))
