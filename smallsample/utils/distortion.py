"""The two kinds of noise in Algorithm 1 of Cestnik (2019).

`p_d` distorts the prior that an estimator receives. `d_s` distorts the probability from which its
sample is drawn.
"""

from collections.abc import Sequence

import numpy as np

from smallsample.utils.arrays import Floats

PRIOR_LIMITS = (0.01, 0.99)


def compute_prior_range(centre: Floats | float, p_d: Floats | float) -> tuple[Floats, Floats]:
    """Return the bounds of a distorted prior: within `p_d` of `centre`, and in `PRIOR_LIMITS`.

    The limits widen to include a `centre` that lies outside them.
    """
    floor, ceiling = np.minimum(centre, PRIOR_LIMITS[0]), np.maximum(centre, PRIOR_LIMITS[1])
    return np.maximum(np.subtract(centre, p_d), floor), np.minimum(np.add(centre, p_d), ceiling)


def list_source_probabilities(
    grid: Sequence[float], index: int, d_s: int, extreme: bool
) -> list[float]:
    """List the equally likely probabilities from which the sample for `grid[index]` is drawn.

    They are the grid points within `d_s` steps or, if `extreme`, the two outermost of those.
    """
    neighbours = list(grid[max(index - d_s, 0) : index + d_s + 1])
    return sorted({neighbours[0], neighbours[-1]}) if extreme else neighbours
