"""Vectorized adaptive quadrature over a distorted prior or over p, and maximization over p.

SciPy's routines do not fit: they share one subdivision among all integrands or evaluate one point
at a time, and they cannot distinguish a divergent integral from a difficult one.
"""

from collections.abc import Callable

import numpy as np
lazy from scipy.special import betainc, betaincinv

from smallsample.errors import InputError
from smallsample.experiment.losses import DEFAULT_LOSSES, Losses
from smallsample.utils.arrays import Bools, Floats, Ints, split_rows

# Maps outcome indices, and a prior for each, to estimates.
type EstimateFunction = Callable[[Ints, Floats], Floats]
# Maps an array of p to one value for each.
type Curve = Callable[[Floats], Floats]

# Integration over the prior: the 7-point Kronrod extension of the 4-point Lobatto rule on [0, 1].
_KRONROD_NODES = (
    1 + np.array([-1, -((2 / 3) ** 0.5), -(0.2**0.5), 0, 0.2**0.5, (2 / 3) ** 0.5, 1])
) / 2
_KRONROD_WEIGHTS = np.array([77, 432, 625, 672, 625, 432, 77]) / 2940
_LOBATTO_WEIGHTS = np.array([1, 0, 5, 0, 5, 0, 1]) / 12
_TOLERANCE = 1e-9
_MIN_POLE_PANEL_WIDTH = 1e-10
_OUTCOMES_PER_CHUNK = 2048
_MAX_PANELS = 2**19

# Integration over p: the 8-point Gauss-Legendre rule on [-1, 1].
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(8)
_MAX_DEPTH = 32
_MAX_ENDPOINT_DEPTH = 18
_MAX_SPLITS_PER_LEVEL = 512
_MAX_P = 1 - 1e-9  # closer to 1, an estimate that depends on p may round to 1

_MAX_PEAK_CANDIDATES = 32


def average_losses_over_prior(
    estimate: EstimateFunction,
    p: Floats,
    low: Floats,
    high: Floats,
    extreme: bool,
    initial_panels: int = 1,
    losses: Losses = DEFAULT_LOSSES,
) -> dict[str, Floats]:
    """Average each loss of each outcome over that outcome's prior.

    `p`, `low` and `high` have one element per outcome. The prior is uniform on [`low`, `high`] or,
    if `extreme`, either bound with equal probability. Raise `initial_panels` for an estimator
    that may have narrow features.
    """
    rows = np.arange(low.size)
    if np.array_equal(low, high):
        estimates = estimate(rows, low)
        return {name: loss(estimates, p) for name, loss in losses.items()}
    if extreme:
        at_low, at_high = estimate(rows, low), estimate(rows, high)
        return {name: (loss(at_low, p) + loss(at_high, p)) / 2 for name, loss in losses.items()}
    chunks = [
        _integrate_over_prior(estimate, rows[chunk], p, low, high, initial_panels, losses)
        for chunk in split_rows(rows.size, _OUTCOMES_PER_CHUNK)
    ]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in losses}


def _integrate_over_prior(
    estimate: EstimateFunction,
    rows: Ints,
    p: Floats,
    low: Floats,
    high: Floats,
    initial_panels: int,
    losses: Losses,
) -> dict[str, Floats]:
    """Integrate `losses` for the outcomes `rows`, each with its own subdivision of [0, 1].

    A panel is split if its error estimate is too large, or if the estimate crosses `p` in it,
    where the absolute error has a kink.
    """
    totals: dict[str, Floats] = {name: np.zeros(rows.size) for name in losses}
    integrand = np.repeat(np.arange(rows.size), initial_panels)  # each panel's index into `rows`
    start = np.tile(np.arange(initial_panels) / initial_panels, rows.size)
    width = np.full(integrand.size, 1 / initial_panels)
    depth = 0
    while integrand.size:
        if integrand.size > _MAX_PANELS:
            raise InputError(
                f"the average over the prior did not converge within {_MAX_PANELS:,} panels; the "
                "estimator and the loss must be piecewise smooth in the prior, and not random"
            )
        row = rows[integrand]
        priors = low[row] + (high - low)[row] * (start + _KRONROD_NODES[:, None] * width)
        priors = np.minimum(priors, high[row])
        estimates = estimate(np.tile(row, len(priors)), priors.ravel()).reshape(priors.shape)
        true_p = p[row]
        errors = estimates - true_p
        has_kink = np.minimum(errors.max(axis=0), -errors.min(axis=0)) * width > _TOLERANCE
        split, areas = has_kink.copy(), {}
        for name, loss in losses.items():
            areas[name], unconverged = _integrate_panels(loss(estimates, true_p), width)
            split |= unconverged
        for name, area in areas.items():
            totals[name] += np.bincount(integrand[~split], area[~split], rows.size)
        fraction = np.full(np.count_nonzero(split), 0.5)
        if depth % 2 == 0:  # bisection at odd depths ensures progress at a discontinuity
            fraction[has_kink[split]] = _find_zero_crossings(errors[:, has_kink])
        integrand, start, width = integrand[split], start[split], width[split]
        integrand, start = np.tile(integrand, 2), np.append(start, start + fraction * width)
        width = np.append(fraction * width, (1 - fraction) * width)
        depth += 1
    return totals


def _integrate_panels(values: Floats, width: Floats) -> tuple[Floats, Bools]:
    """Return each panel's area, and whether to split it. `values` has shape (nodes, panels).

    A loss that is infinite at several nodes has an infinite area. One infinite node may be an
    integrable pole, so its panel is split; the area is infinite if it is still significant at
    the minimum width.
    """
    area: Floats
    if values.max() < np.inf:
        area = _apply_rule(_KRONROD_WEIGHTS, values) * width
        error = abs(area - _apply_rule(_LOBATTO_WEIGHTS, values) * width)
        return area, error > _TOLERANCE * np.maximum(abs(area), 1)
    is_infinite = np.isinf(values)
    area, unconverged = _integrate_panels(np.where(is_infinite, 0, values), width)
    infinite_count, is_narrow = is_infinite.sum(axis=0), width < _MIN_POLE_PANEL_WIDTH
    area[(infinite_count > 1) | ((infinite_count == 1) & is_narrow & (area > 1e-4))] = np.inf
    return area, np.where(infinite_count > 0, (infinite_count == 1) & ~is_narrow, unconverged)


def _apply_rule(weights: Floats, values: Floats) -> Floats:
    """Sum over the nodes in a fixed order, so that rounding does not depend on the batch."""
    total: Floats = weights[0] * values[0]
    for node in np.flatnonzero(weights)[1:]:
        total += weights[node] * values[node]
    return total


def _find_zero_crossings(errors: Floats) -> Floats:
    """Return the fraction of each panel at which `errors`, interpolated linearly, first is 0."""
    node = np.argmax((errors[:-1] > 0) != (errors[1:] > 0), axis=0)
    left, right = errors[node, np.arange(node.size)], errors[node + 1, np.arange(node.size)]
    fraction: Floats = _KRONROD_NODES[node] + np.diff(_KRONROD_NODES)[node] * left / (left - right)
    return fraction


def integrate_over_beta(curve: Curve, a: float, b: float, kinks: Floats, tolerance: float) -> float:
    """Return the mean of `curve` under Beta(`a`, `b`), which may be infinite.

    The quadrature runs over the distribution's quantiles, with initial panel edges at `kinks`.
    """

    def integrate_panels(start: Floats, width: Floats) -> Floats:
        p = betaincinv(a, b, start[:, None] + width[:, None] * (1 + _GAUSS_NODES) / 2)
        values = curve(np.clip(p, 1e-100, _MAX_P).ravel()).reshape(p.shape)
        areas: Floats = values @ _GAUSS_WEIGHTS * width / 2
        return areas

    kink_levels = betainc(a, b, kinks)
    kink_levels = kink_levels[(kink_levels > 1e-9) & (kink_levels < 1 - 1e-9)]
    edges = np.unique(np.append(np.linspace(0, 1, 17), kink_levels).round(14))
    start, width = edges[:-1], np.diff(edges)
    area, previous_change, total = integrate_panels(start, width), np.full(start.size, np.inf), 0.0
    for depth in range(_MAX_DEPTH + 1):
        halves = integrate_panels(np.append(start, start + width / 2), np.tile(width / 2, 2))
        left, right = halves.reshape(2, -1)
        if np.isinf(area + left + right).any():
            return np.inf
        change = left + right - area
        unconverged = np.abs(change) > tolerance * np.maximum(np.abs(area), 1)
        # A panel at an endpoint may hold a pole, so it is extrapolated after limited bisection.
        is_first, is_last = start == 0, start + width > 1 - 1e-13
        is_exhausted = (is_first | is_last) & (depth >= _MAX_ENDPOINT_DEPTH)
        is_exhausted |= is_last & (betaincinv(a, b, start) > 1 - 1e-5) & (depth > 0)
        tail = is_exhausted & unconverged
        total += sum(map(_extrapolate_tail, change[tail], previous_change[tail], strict=True))
        split = unconverged & ~is_exhausted & (depth < _MAX_DEPTH)
        if np.count_nonzero(split) > _MAX_SPLITS_PER_LEVEL:
            split &= np.abs(change) >= np.sort(np.abs(change[split]))[-_MAX_SPLITS_PER_LEVEL]
        total += (left + right)[~split].sum()
        if not split.any():
            break
        start = np.append(start[split], (start + width / 2)[split])
        width, previous_change = np.tile(width[split] / 2, 2), np.tile(change[split], 2)
        area = np.append(left[split], right[split])
    return float(total)


def _extrapolate_tail(change: float, previous_change: float) -> float:
    """Sum the geometric series that further bisection towards a pole would add. It may diverge."""
    ratio = change / previous_change
    if ratio > 0.99:
        return np.inf if change > 1e-6 else 0.0
    return change * ratio / (1 - ratio) if ratio > 0 else 0.0


def find_maximum(curve: Curve, grid: Floats) -> tuple[float, float]:
    """Return the maximum of `curve` and its p, by refining `grid` around each promising peak."""
    p = grid[None, :]  # one row per candidate peak
    maximum, argmax = -np.inf, np.nan
    for _ in range(20):
        values = curve(p.ravel()).reshape(p.shape)
        if values.max() > maximum:
            maximum, argmax = float(values.max()), float(p.flat[values.argmax()])
        if maximum == np.inf:
            break
        padded = np.pad(values, ((0, 0), (1, 1)), mode="reflect")
        lower_neighbour = np.minimum(padded[:, :-2], padded[:, 2:])
        is_peak = values >= np.maximum(padded[:, :-2], padded[:, 2:])
        # Extrapolating a peak's steeper side by one step bounds its height.
        bound = np.where(is_peak, 2 * values - lower_neighbour, -np.inf).ravel()
        candidates = np.argsort(-bound, kind="stable")[:_MAX_PEAK_CANDIDATES]
        candidates = candidates[bound[candidates] > maximum + 1e-13 * abs(maximum)]
        if not candidates.size:
            break
        row, column = np.divmod(candidates, p.shape[1])
        low = p[row, np.maximum(column - 1, 0)]
        high = p[row, np.minimum(column + 1, p.shape[1] - 1)]
        p = np.linspace(low, high, 9, axis=1)
    return maximum, argmax
