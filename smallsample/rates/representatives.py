"""Reduction of a table to representative rows, so that a costly function is evaluated only there.

Duplicate rows have one representative. In addition, if all rows have the same prior up to a size
trend, then any posterior quantity is a smooth function of the trials for a fixed count of the rarer
outcome. A large table is then divided into narrow cells of trials, and each row is interpolated
linearly between the two rows at the ends of its cell.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from smallsample.rates.grouping import find_unique_rows
from smallsample.utils.arrays import Floats, Ints

# The width of a cell in log(trials), in units of the standard error of the log rate. The
# interpolation error of a probability is about 0.03 times its square.
_CELL_WIDTH = 0.05


class Representatives(NamedTuple):
    """The indices of the representative `rows`, and how each row of the table derives from them.

    A row lies a `fraction` of the way from `rows[left]` to `rows[right]`. Without `right`, it is a
    duplicate of `rows[left]`.
    """

    rows: Ints
    left: Ints
    right: Ints | None = None
    fraction: Floats | float = 0.0

    def expand_values(self, values: NDArray[Any]) -> NDArray[Any]:
        """Convert `values`, which has one element per representative, to one per table row."""
        expanded: NDArray[Any] = values[self.left]
        if self.right is None:
            return expanded
        with np.errstate(invalid="ignore"):  # an unbounded limit stays infinite
            step = np.nan_to_num(values[self.right] - expanded, posinf=0, neginf=0)
        expanded += self.fraction * step
        return expanded

    def compute_frequencies(self) -> Floats:
        """Compute how many table rows each representative stands for, which may be fractional."""
        if self.right is None:
            return np.bincount(self.left).astype(float)
        frequencies = np.bincount(self.left, 1 - self.fraction, self.rows.size)
        return frequencies + np.bincount(self.right, self.fraction, self.rows.size)


def find_interpolation_nodes(successes: Floats, trials: Floats) -> Representatives:
    """Choose the rows with the fewest and the most trials in each cell as representatives."""
    failures = trials - successes
    is_low = successes <= failures
    rarer_count = np.where(is_low, successes, failures)
    position = np.log(np.maximum(trials, 1e-300)) * np.sqrt(rarer_count + 1) / _CELL_WIDTH
    cell_rows, cells = find_unique_rows(rarer_count, 2 * np.floor(position) + is_low)

    end_rows = np.empty((2, cell_rows.size), dtype=np.intp)
    for rows, function in zip(end_rows, (np.minimum, np.maximum), strict=True):
        extremes = trials[cell_rows]
        function.at(extremes, cells, trials)
        is_extreme = trials == extremes[cells]
        rows[cells[is_extreme]] = np.flatnonzero(is_extreme)
    nodes, node_indices = np.unique(end_rows, return_inverse=True)
    left, right = node_indices[:, cells]
    fewest, most = trials[end_rows][:, cells]
    fraction = (trials - fewest) / np.where(most > fewest, most - fewest, 1)
    return Representatives(nodes, left, right, fraction)
