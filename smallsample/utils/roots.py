"""Vectorized root finding by Newton's method, safeguarded by bisection.

SciPy's vectorized Newton solver keeps no bracket, and its bracketing solver takes no derivative.
The callers need both. Each element converges separately, so no root depends on the others.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from smallsample.utils.arrays import Floats, Ints

type IncreasingFunction = Callable[[Floats, Ints], tuple[Floats, Floats]]

_MAX_ITERATIONS = 200


def find_roots(
    function: IncreasingFunction,
    start: Floats,
    low: ArrayLike,
    high: ArrayLike,
    tolerance: ArrayLike,
) -> Floats:
    """Find the root of each of several increasing functions in [`low`, `high`], from `start`.

    `function(x, indices)` returns the values and derivatives at `x` of the functions `indices`.
    An element has converged when its step is at most `tolerance`.
    """
    lower = np.array(np.broadcast_to(low, start.shape), dtype=float)
    upper = np.array(np.broadcast_to(high, start.shape), dtype=float)
    roots = np.clip(start, lower, upper)
    active, tolerances = np.arange(roots.size), np.broadcast_to(tolerance, start.shape)
    for _ in range(_MAX_ITERATIONS):
        if not active.size:
            break
        x = roots[active]
        value, derivative = function(x, active)
        lower, upper = np.where(value < 0, x, lower), np.where(value > 0, x, upper)
        with np.errstate(all="ignore"):
            proposal = x - value / derivative
        in_bracket = ((proposal > lower) & (proposal < upper)) | (proposal == x)
        roots[active] = np.where(in_bracket, proposal, (lower + upper) / 2)
        unconverged = np.abs(roots[active] - x) > tolerances[active]
        active, lower, upper = active[unconverged], lower[unconverged], upper[unconverged]
    return roots
