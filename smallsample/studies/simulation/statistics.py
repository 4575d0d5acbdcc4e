"""Monte Carlo estimates and their standard errors, accumulated one chunk at a time.

The independent units are the repeats. Standard errors of ratios and roots use the delta method.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from smallsample.studies.simulation.engine import Chunk
from smallsample.utils.arrays import Floats


@dataclass(frozen=True)
class Statistic:
    """The mean of a score `column` over the repeats, or its ratio to the mean of `denominator`.

    With `is_quadratic`, the means are root mean squares.
    """

    name: str
    column: str
    denominator: str | None = None
    is_quadratic: bool = False


class PairedMoments:
    """Running means and co-moments of pairs (x, y), merged as by Chan, Golub and LeVeque (1983).

    The pairs lie along the last axis. A pair with a NaN is skipped.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count, self._sum_x, self._sum_y, self._xx, self._xy, self._yy = np.zeros((6, *shape))

    @property
    def means(self) -> tuple[Floats, Floats]:
        """The means of x and of y, which are NaN if there are no pairs."""
        return self._sum_x / self.count, self._sum_y / self.count

    @np.errstate(all="ignore")
    def update(self, x: Floats, y: Floats) -> None:
        """Add the pairs of `x` and `y`, which broadcast together."""
        is_valid = ~(np.isnan(x) | np.isnan(y))
        count = is_valid.sum(axis=-1)
        x, y = np.where(is_valid, x, 0), np.where(is_valid, y, 0)
        sum_x, sum_y = x.sum(axis=-1), y.sum(axis=-1)
        mean_x, mean_y = sum_x / np.maximum(count, 1), sum_y / np.maximum(count, 1)
        x, y = (x - mean_x[..., None]) * is_valid, (y - mean_y[..., None]) * is_valid
        shift_x = mean_x - self._sum_x / np.maximum(self.count, 1)
        shift_y = mean_y - self._sum_y / np.maximum(self.count, 1)
        weight = self.count * count / np.maximum(self.count + count, 1)
        self._xx += (x * x).sum(axis=-1) + weight * shift_x * shift_x
        self._xy += (x * y).sum(axis=-1) + weight * shift_x * shift_y
        self._yy += (y * y).sum(axis=-1) + weight * shift_y * shift_y
        self._sum_x += sum_x
        self._sum_y += sum_y
        self.count += count

    def compute_standard_error(self, weight_x: Floats, weight_y: Floats) -> Floats:
        """Compute the standard error of the mean of `weight_x` * x - `weight_y` * y."""
        squares = weight_x**2 * self._xx + weight_y**2 * self._yy
        residual_squares = np.maximum(squares - 2 * weight_x * weight_y * self._xy, 0)
        return np.asarray(np.sqrt(residual_squares / (self.count * (self.count - 1))))


class Summary:
    """Each method's `statistics` in one condition."""

    def __init__(self, statistics: Sequence[Statistic], method_count: int) -> None:
        self._statistics = statistics
        self._moments = PairedMoments((len(statistics), method_count))

    def update(self, chunk: Chunk) -> None:
        """Add the repeats of `chunk`."""
        numerators = [statistic.column for statistic in self._statistics]
        denominators = [statistic.denominator for statistic in self._statistics]
        self._moments.update(
            _stack_scores(chunk, numerators, self._statistics),
            _stack_scores(chunk, denominators, self._statistics),
        )

    @np.errstate(all="ignore")
    def compute_columns(self) -> dict[str, Floats]:
        """Return `NAME` and `NAME_se` by method. Both are NaN if the denominator is 0."""
        numerator, denominator = self._moments.means
        ratio = np.where(denominator == 0, np.nan, numerator / denominator)
        values, slope = _take_roots(ratio, self._statistics)
        weight = slope / denominator
        standard_errors = self._moments.compute_standard_error(weight, weight * ratio)
        return _name_columns(self._statistics, values, standard_errors)


class PairedDifferences:
    """The differences of `statistics` between methods, on the repeats where both have a score.

    The pairs are in the order of `numpy.triu_indices`. Denominators are not supported.
    """

    def __init__(self, statistics: Sequence[Statistic], method_count: int) -> None:
        self._statistics = statistics
        self._moments = [
            PairedMoments((len(statistics), method_count - 1 - row)) for row in range(method_count)
        ]

    def update(self, chunk: Chunk) -> None:
        """Add the repeats of `chunk`."""
        columns = [statistic.column for statistic in self._statistics]
        scores = _stack_scores(chunk, columns, self._statistics)
        for row, moments in enumerate(self._moments[:-1]):
            moments.update(scores[:, row : row + 1], scores[:, row + 1 :])

    @np.errstate(all="ignore")
    def compute_columns(self) -> dict[str, Floats]:
        """Return `NAME`, the first method's value minus the second's, and `NAME_se`, by pair."""
        differences, standard_errors = [], []
        for moments in self._moments:
            (first, first_slope), (second, second_slope) = (
                _take_roots(mean, self._statistics) for mean in moments.means
            )
            differences.append(first - second)
            standard_errors.append(moments.compute_standard_error(first_slope, second_slope))
        return _name_columns(self._statistics, np.hstack(differences), np.hstack(standard_errors))


@np.errstate(over="ignore")
def _stack_scores(
    chunk: Chunk, columns: Sequence[str | None], statistics: Sequence[Statistic]
) -> Floats:
    """Stack `columns`, squared for a quadratic statistic. None stands for a column of ones."""
    scores = np.ones((len(columns), *chunk.failures.shape))
    for index, (column, statistic) in enumerate(zip(columns, statistics, strict=True)):
        if column is not None:
            scores[index] = chunk.scores[column] ** (2 if statistic.is_quadratic else 1)
    return scores


def _take_roots(means: Floats, statistics: Sequence[Statistic]) -> tuple[Floats, Floats]:
    """Return the square roots of the quadratic statistics' rows, and every row's derivative."""
    is_quadratic = np.array([[statistic.is_quadratic] for statistic in statistics])
    roots = np.sqrt(means)
    root_slopes = np.where(roots == 0, 0, 0.5 / roots)
    return np.where(is_quadratic, roots, means), np.where(is_quadratic, root_slopes, 1.0)


def _name_columns(
    statistics: Sequence[Statistic], values: Floats, standard_errors: Floats
) -> dict[str, Floats]:
    columns: dict[str, Floats] = {}
    for statistic, value, standard_error in zip(statistics, values, standard_errors, strict=True):
        columns |= {statistic.name: value, f"{statistic.name}_se": standard_error}
    return columns
