"""The exact infimum of an interval's coverage over p, and its exact means under a Beta.

Coverage jumps at every bound of the interval, so a grid of probabilities misses its minima.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from smallsample.experiment.coverage import (
    IntervalFunction,
    compute_log_factors,
    enumerate_stopped_runs,
    estimate_coverage_cost,
    list_fixed_outcomes,
)
from smallsample.experiment.outcomes import SampleSize
from smallsample.utils.arrays import Floats, split_rows

MAX_SUMMARY_OUTCOMES = 200_000
TIE_TOLERANCE = 1e-10  # coverages that differ by less are equal

_MAX_NON_MONOTONIC_OUTCOMES = 5000  # their cost is quadratic
_BOUND_TOLERANCE = 1e-13  # bounds that differ by less are equal, so rounding opens no gap
_MIN_RANGE_MASS = 1e-4  # differences of a distribution function are imprecise below this
_SCAN_POINTS = 2000
_REFINED_MINIMA = 8
_REFINEMENT_STEPS = 6
_MAX_CHUNK_TERMS = 2**18

# Maps probabilities p, and the points whose membership in each interval counts, to the coverage.
type _CoverageFunction = Callable[[Floats, Floats], Floats]


class CoverageSummary(NamedTuple):
    """The infimum of the coverage, the first p at which it is approached, and the means."""

    min_coverage: float
    min_coverage_p: float
    mean_coverage: float
    mean_width: float
    mean_left_noncoverage: float
    mean_right_noncoverage: float


class _OrderedOutcomes(NamedTuple):
    """Outcomes by increasing rate, with probability exp(log_coefficients) p^s (1 - p)^f.

    The probability of outcome k or a later one is the distribution function at p of a Beta with
    the shapes in column k of `tail_shapes`.
    """

    successes: Floats
    failures: Floats
    log_coefficients: Floats
    tail_shapes: Floats


def summarize_coverage(
    size: SampleSize,
    interval: IntervalFunction,
    beta_shapes: tuple[float, float],
    p_range: tuple[float, float],
) -> CoverageSummary | None:
    """Summarize `interval` over `p_range`, with means under the Beta truncated to that range.

    The range excludes 0 and 1 themselves. For a stopping rule it must keep a distance from them,
    since runs grow without limit there. Returns None if there are too many outcomes, or if the
    Beta has almost no mass in the range.
    """
    range_mass = float(np.diff(special.betainc(*beta_shapes, p_range))[0])
    outcome_count = size.length or estimate_coverage_cost(size, p_range)[0]
    if outcome_count > MAX_SUMMARY_OUTCOMES or range_mass < _MIN_RANGE_MASS:
        return None
    outcomes = _order_outcomes(size, p_range)
    lower, upper = interval(outcomes.successes, outcomes.successes + outcomes.failures)
    minimum = _find_minimum(outcomes, lower, upper, p_range)
    if minimum is None:
        return None
    means = _integrate_sums(outcomes, lower, upper, beta_shapes, p_range) / range_mass
    return CoverageSummary(*minimum, *means.tolist())


def _order_outcomes(size: SampleSize, p_range: tuple[float, float]) -> _OrderedOutcomes:
    if size.is_fixed:
        s, n = list_fixed_outcomes(size.length)
        log_coefficients = -np.log1p(n) - special.betaln(s + 1, n - s + 1)
        return _OrderedOutcomes(s, n - s, log_coefficients, np.array([s, n - s + 1]))
    success_runs, failure_runs = enumerate_stopped_runs(size, *p_range)
    s, f, log_coefficients = np.vstack([success_runs[::-1], failure_runs]).T
    ends_on_success = np.arange(s.size) < len(success_runs)
    return _OrderedOutcomes(s, f, log_coefficients, np.array([s, f + ends_on_success]))


def _integrate_sums(
    outcomes: _OrderedOutcomes,
    lower: Floats,
    upper: Floats,
    beta_shapes: tuple[float, float],
    p_range: tuple[float, float],
) -> Floats:
    """Integrate coverage, width and both non-coverages against the Beta, over `p_range`.

    Each outcome adds its marginal probability times a mass of its posterior distribution.
    """
    a, b = outcomes.successes + beta_shapes[0], outcomes.failures + beta_shapes[1]
    log_weights = outcomes.log_coefficients + special.betaln(a, b) - special.betaln(*beta_shapes)
    edges = np.broadcast_arrays(p_range[0], lower, upper, p_range[1])
    left, inside, right = np.diff(special.betainc(a, b, np.clip(edges, *p_range)), axis=0)
    terms = inside, (upper - lower) * (left + inside + right), left, right
    integrals: Floats = np.array(terms) @ np.exp(log_weights)
    return integrals


def _find_minimum(
    outcomes: _OrderedOutcomes, lower: Floats, upper: Floats, p_range: tuple[float, float]
) -> tuple[float, float] | None:
    """Return the infimum of the coverage and its location, or None if that is too costly.

    With monotonic bounds, coverage is unimodal between two jumps. Its infimum is then a limit just
    below a lower bound, just above an upper bound, or at an end of the range.
    """
    bounds = np.clip([lower, upper], 0, 1)
    monotonic_bounds = np.maximum.accumulate(bounds, axis=1)
    is_monotonic = (monotonic_bounds - bounds).max() < _BOUND_TOLERANCE / 2
    if not is_monotonic and lower.size > _MAX_NON_MONOTONIC_OUTCOMES:
        return None
    ends = np.clip(p_range, _BOUND_TOLERANCE, 1 - _BOUND_TOLERANCE)
    members = np.concatenate([ends, lower - _BOUND_TOLERANCE, upper + _BOUND_TOLERANCE])
    is_in_range = (ends[0] <= members) & (members <= ends[1])
    points, members = np.concatenate([p_range, lower, upper])[is_in_range], members[is_in_range]
    points = np.clip(points, *p_range)
    if is_monotonic:
        coverage = _sum_contiguous_outcomes(outcomes, monotonic_bounds, points, members)
    else:
        compute_coverage = _build_direct_sum(outcomes, lower, upper)
        interior = _find_interior_minima(compute_coverage, ends)
        points, members = np.append(points, interior), np.append(members, interior)
        coverage = compute_coverage(points, members)
    minimum = coverage.min()
    return float(np.clip(minimum, 0, 1)), float(points[coverage <= minimum + TIE_TOLERANCE].min())


def _sum_contiguous_outcomes(
    outcomes: _OrderedOutcomes, bounds: Floats, points: Floats, members: Floats
) -> Floats:
    """Sum the probability at `points` of the outcomes whose sorted `bounds` hold `members`."""
    indices = np.array([bounds[1].searchsorted(members), bounds[0].searchsorted(members, "right")])
    tails = special.betainc(*outcomes.tail_shapes.take(indices, axis=1, mode="clip"), points)
    first_tail, last_tail = np.where(indices == 0, 1, tails * (indices < bounds.shape[1]))
    coverage: Floats = first_tail - last_tail
    return coverage


def _build_direct_sum(
    outcomes: _OrderedOutcomes, lower: Floats, upper: Floats
) -> _CoverageFunction:
    terms = np.column_stack(outcomes[:3])

    def compute_coverage(points: Floats, members: Floats) -> Floats:
        coverage = np.empty(points.size)
        for chunk in split_rows(points.size, _MAX_CHUNK_TERMS, lower.size):
            covers = (lower[:, None] <= members[chunk]) & (members[chunk] <= upper[:, None])
            log_weights = terms @ compute_log_factors(points[chunk])
            coverage[chunk] = np.exp(log_weights, np.zeros(covers.shape), where=covers).sum(axis=0)
        return coverage

    return compute_coverage


def _find_interior_minima(compute_coverage: _CoverageFunction, ends: Floats) -> Floats:
    """Locate the lowest local minima of a scan, whose arcsine spacing follows the deviation."""
    first_angle, last_angle = np.arcsin(np.sqrt(ends)).tolist()
    scan: Floats = np.sin(np.linspace(first_angle, last_angle, _SCAN_POINTS)) ** 2
    values = compute_coverage(scan, scan)
    indices = np.flatnonzero((values[1:-1] <= values[:-2]) & (values[1:-1] <= values[2:])) + 1
    indices = indices[np.argsort(values[indices], kind="stable")[:_REFINED_MINIMA]]
    minima: Floats = scan[indices]
    radii = (scan[indices + 1] - scan[indices - 1]) / 2
    for step in range(_REFINEMENT_STEPS):
        points = np.clip(minima + np.linspace(-radii, radii, 21) / 10**step, *ends)
        values = compute_coverage(points.ravel(), points.ravel()).reshape(points.shape)
        minima = points[values.argmin(axis=0), np.arange(minima.size)]
    return minima
