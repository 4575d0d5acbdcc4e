"""A method's Bayes risk and worst case: the mean and the maximum over p of its expected loss."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.special import betainc

from smallsample.experiment.engine import compute_errors, compute_expected_losses
from smallsample.experiment.losses import Loss, Losses, absolute, bias, get_score_column, squared
from smallsample.experiment.method import Method
from smallsample.experiment.outcomes import SampleSize
from smallsample.experiment.quadrature import find_maximum, integrate_over_beta
from smallsample.utils.arrays import Floats, normalize

# A stopping rule that waits for an event is evaluated down to this probability of the event.
MIN_EVENT_PROBABILITY = 0.001
_MAX_KINKS = 1000
_MIN_CURVE_STEPS = 240


@dataclass(frozen=True)
class Weighting:
    """A distribution of p: `weights` on the study's `grid`, the shapes of a `beta`, or neither."""

    grid: list[float]
    weights: list[float] | None = None
    beta: list[float] | None = None

    def compute_grid_weights(self) -> Floats | None:
        """Return normalized weights on `grid`. A Beta's mass goes to the nearest grid point."""
        if self.beta is None:
            return None if self.weights is None else normalize(np.array(self.weights, dtype=float))
        grid = np.array(self.grid)
        masses: Floats = np.diff(betainc(*self.beta, [0, *(grid[1:] + grid[:-1]) / 2, 1]))
        return masses


class Risk(NamedTuple):
    """A row of risks.parquet."""

    size: str
    method: str
    loss: str
    bayes_risk: float
    worst_case: float
    worst_p: float


def compute_risks(
    method: Method,
    sizes: Sequence[SampleSize],
    losses: Losses,
    weighting: Weighting,
    find_worst_case: bool,
) -> Iterator[Risk]:
    """Yield the risks of MAE, RMSE and the extra `losses` at each size; NaN if not requested.

    p is continuous unless `method.d_s` > 0, since `d_s` is defined by steps along the grid.
    """
    metrics = {"mae": absolute, "rmse": squared}
    metrics |= {get_score_column(name, loss): loss for name, loss in losses.items()}
    grid_errors = compute_errors(weighting.grid, sizes, [method], losses=losses)
    weights = weighting.compute_grid_weights()
    for index, size in enumerate(sizes):
        for name, loss in metrics.items():
            power = 2 if name == "rmse" else 1  # the RMSE is averaged as its square
            values = grid_errors[f"exact_{name}"][:, index, 0] ** power
            curve = partial(_compute_risk_curve, method, size, loss)
            mean = worst = worst_p = np.nan
            if weighting.beta and not method.d_s:
                tolerance = 1e-12 if size.is_fixed and not method.p_d else 1e-8
                a, b = weighting.beta
                mean = integrate_over_beta(curve, a, b, _find_kinks(method, size), tolerance)
            elif weights is not None:
                mean = float(weights[weights > 0] @ values[weights > 0])
            if find_worst_case:
                worst, worst_p = values.max(), weighting.grid[values.argmax()]
                if not method.d_s:
                    continuous_worst = find_maximum(curve, _build_search_grid(size))
                    worst, worst_p = max((worst, worst_p), continuous_worst)
            exponent = 1 / power
            yield Risk(str(size), method.name, name, mean**exponent, worst**exponent, worst_p)


def refine_grid(grid: list[float]) -> list[float]:
    """Subdivide each step of `grid` evenly, into enough points to draw a smooth curve."""
    subdivisions = -(-_MIN_CURVE_STEPS // max(len(grid) - 1, 1))
    points = np.linspace(grid[:-1], grid[1:], subdivisions, endpoint=False)
    return sorted({*points.ravel().tolist(), *grid})


def _compute_risk_curve(method: Method, size: SampleSize, loss: Loss, p: Floats) -> Floats:
    """Return the exact mean `loss` at each `p`; for the bias, its absolute value."""
    unique_p, inverse = np.unique(np.clip(p, *_get_p_range(size)), return_inverse=True)
    means: Floats = compute_expected_losses([method], size, loss, unique_p)[0, inverse]
    return np.abs(means) if loss is bias else means


def _get_p_range(size: SampleSize) -> tuple[float, float]:
    low = 0 if size.terminates_at(0) else MIN_EVENT_PROBABILITY
    high = 1 if size.terminates_at(1) else 1 - MIN_EVENT_PROBABILITY
    return low, high


def _build_search_grid(size: SampleSize) -> Floats:
    """Space p evenly on the arcsine scale, on which a proportion has constant variance."""
    angles = np.linspace(0, np.pi / 2, min(129 + 8 * sum(size), 2049))
    return np.unique(np.clip(np.sin(angles) ** 2, *_get_p_range(size)))


def _find_kinks(method: Method, size: SampleSize) -> Floats:
    """Return the p at which an estimate is likely to equal p, so the absolute error has a kink."""
    if not size.is_fixed or size.length > _MAX_KINKS:
        return np.array(_get_p_range(size))
    successes = np.arange(size.length + 1)
    if method.prior is None:
        return successes / max(size.length, 1)
    trials = np.full(successes.size, size.length)
    # The signed error at p = 0 is the estimate itself.
    return np.clip(method.compute_losses(successes, trials, 0.0, {"bias": bias})["bias"], 0, 1)
