"""Compare two methods' losses on a grid of conditions by effect size, not by a count of points."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from smallsample.ranking.ranks import TIE_TOLERANCE
from smallsample.utils.arrays import Floats

NEGLIGIBLE_FRACTION = 0.01  # of the larger loss


@dataclass(frozen=True)
class GridDifference:
    """The loss difference a - b. A sign is -1 where a is lower, 1 where b is, 0 if negligible."""

    mean: float
    relative_mean: float  # as a fraction of the larger mean loss
    signs: Floats  # for each (row, column) of the grid
    row_signs: Floats  # for the mean of each row

    @property
    def verdict(self) -> Literal["a", "b", "depends", "negligible"]:
        """The method that is nowhere worse, if its mean advantage is not negligible."""
        a_is_lower, b_is_lower = (self.signs < 0).any(), (self.signs > 0).any()
        if a_is_lower and b_is_lower:
            return "depends"
        if not (a_is_lower or b_is_lower) or abs(self.relative_mean) <= NEGLIGIBLE_FRACTION:
            return "negligible"
        return "a" if a_is_lower else "b"


def compare_grids(a: Floats, b: Floats) -> GridDifference:
    """Compare the 2-D grids of losses `a` and `b`. Equal infinite losses tie.

    A difference is negligible within 1% of the larger loss at that point, or of its mean over the
    column, so that two tiny losses at the edge of a grid do not count as different.
    """
    both_infinite = np.isinf(a) & (a == b)
    difference = np.where(both_infinite, 0, a) - np.where(both_infinite, 0, b)
    larger = np.nan_to_num(np.maximum(np.abs(a), np.abs(b)), posinf=0)
    margin = NEGLIGIBLE_FRACTION * np.maximum(larger, larger.mean(axis=0)) + TIE_TOLERANCE
    with np.errstate(invalid="ignore"):  # `difference` may hold both inf and -inf
        mean, row_means = float(difference.mean()), difference.mean(axis=1)
    scale = max(np.abs(grid[np.isfinite(grid)]).sum() / grid.size for grid in (a, b))
    return GridDifference(
        mean=mean,
        relative_mean=mean / max(float(scale), TIE_TOLERANCE / NEGLIGIBLE_FRACTION),
        signs=_compute_signs(difference, margin),
        row_signs=_compute_signs(row_means, margin.mean(axis=1)),
    )


def _compute_signs(difference: Floats, margin: Floats) -> Floats:
    return np.where(np.abs(difference) > margin, np.sign(difference), 0.0)


def clip_infinite_losses(losses: Floats) -> Floats:
    """Replace infinite `losses` for the rank tests, by a value beyond any finite difference."""
    limit = 4 * losses.shape[1] * float(np.abs(losses[np.isfinite(losses)]).max(initial=0)) or 1
    return np.clip(losses, -limit, limit)
