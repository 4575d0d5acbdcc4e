"""Find the m that minimizes the exact error of the m-estimate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.estimators import m_estimate
from smallsample.experiment.losses import BUILT_IN_LOSSES, DEFAULT_LOSSES
from smallsample.experiment.outcomes import (
    SampleSize,
    enumerate_outcomes,
    estimate_outcome_count,
    parse_size,
)
from smallsample.experiment.quadrature import average_losses_over_prior
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.distortion import compute_prior_range, list_source_probabilities
from smallsample.utils.validation import as_floats, as_probabilities, check_values

METRIC_LOSSES = {"mae": "absolute", "rmse": "squared"}
MAX_OUTCOMES = 2 * 10**6
_LOSS_NAMES = METRIC_LOSSES | {name: name for name in BUILT_IN_LOSSES if name != "bias"}
_M_GRID = np.concatenate([[0], np.geomspace(1e-2, 1e4, 97), [1e5, 1e6, 1e8, np.inf]])


@dataclass(frozen=True)
class OptimalM:
    """The result of `optimal_m`.

    Attributes
    ----------
    m : float
        The m with the smallest error. It is infinite if the prior alone is best.
    error : float
        The mean loss at `m`; for ``loss="rmse"``, its square root.

    Examples
    --------
    >>> result = optimal_m(4, "rmse", prior=0.5)
    >>> round(result.m, 2), round(result.error, 4)
    (2.0, 0.1667)
    """

    m: float
    error: float


def optimal_m(
    size: int | str,
    loss: str = "mae",
    p_d: float = 0.0,
    prior: float | Literal["actual"] = "actual",
    probabilities: Sequence[float] | None = None,
    d_s: int = 0,
    extreme: bool = False,
) -> OptimalM:
    """Find the m that minimizes the exact error of the m-estimate, by a global search.

    For earlier studies of the best m, see [1]_ and [2]_.

    Parameters
    ----------
    size : int or str
        The number of trials, or a stopping rule such as ``"4s4f"``.
    loss : {"mae", "rmse", "kl", "relative", "absolute", "squared"}, default="mae"
        The error to minimize. ``"relative"`` requires `probabilities`.
    p_d : float, default=0.0
        The distortion of the prior, in [0, 1]. The estimator receives a prior that is uniform
        within `p_d` of `prior`.
    prior : float or "actual", default="actual"
        The prior before distortion. ``"actual"`` is the true probability.
    probabilities : sequence of float, optional
        The true probabilities over which the loss is averaged. By default, p is uniform on (0, 1).
    d_s : int, default=0
        The distortion of the sample, which is drawn from a probability up to `d_s` steps along
        `probabilities` from the true one. A positive value requires `probabilities`.
    extreme : bool, default=False
        Whether both distortions take only their two extreme values.

    Returns
    -------
    OptimalM
        The best `m` and its `error`.

    Raises
    ------
    InputError
        If an argument is invalid, or the search needs more than 2,000,000 outcomes.

    References
    ----------
    .. [1] B. Cestnik, "Revisiting the optimal probability estimator from small samples for data
       mining", International Journal of Applied Mathematics and Computer Science, 2019.
    .. [2] A. Piegat and M. Landowski, "Optimal estimator of hypothesis probability for data
       mining problems with small samples", International Journal of Applied Mathematics and
       Computer Science 22(3), 629-645, 2012.

    Examples
    --------
    For one trial and a prior of 1/2, the optimum is Piegat and Landowski's square root of 2.

    >>> round(optimal_m(1, prior=0.5).m, 3)
    1.414
    """
    return MEstimateError(size, loss, p_d, prior, probabilities, d_s, extreme).minimize()


class MEstimateError:
    """The exact error of the m-estimate as a function of m. See `optimal_m` for the parameters."""

    def __init__(
        self,
        size: int | str,
        loss: str = "mae",
        p_d: float = 0.0,
        prior: float | Literal["actual"] = "actual",
        probabilities: Sequence[float] | None = None,
        d_s: int = 0,
        extreme: bool = False,
    ) -> None:
        if loss not in _LOSS_NAMES:
            raise build_unknown_name_error("loss", loss, _LOSS_NAMES)
        as_probabilities(p_d, "p_d")
        check_values(d_s >= 0, "d_s", d_s, "cannot be negative")
        sample_size = parse_size(size)
        inverse_weights = None
        if probabilities is None:
            if loss == "relative":
                raise InputError("loss='relative' has a pole at p = 0; pass `probabilities`")
            if d_s:
                raise InputError(f"d_s={d_s} counts steps along a grid; pass `probabilities`")
            probabilities, inverse_weights = _build_uniform_quadrature(sample_size, loss, p_d)
        grid = sorted(as_probabilities(probabilities, "probabilities").tolist())
        if inverse_weights is None:
            inverse_weights = np.full(len(grid), len(grid))
        self._successes, self._trials, self._weights, self._p = _enumerate_grid_outcomes(
            sample_size, grid, inverse_weights, d_s, extreme
        )
        centre = self._p if prior == "actual" else as_probabilities(prior, "prior") + 0 * self._p
        self._low, self._high = compute_prior_range(centre, p_d)
        self._loss, self._extreme = loss, extreme

    def __call__(self, m: ArrayLike) -> Floats:
        """Return the error at each value of `m`."""
        values = np.atleast_1d(as_floats(m, "m"))
        batches = np.array_split(values, min(values.size, 1 + values.size * self._p.size // 2**16))
        errors = np.concatenate([self._compute_mean_loss(batch) for batch in batches])
        return np.sqrt(errors) if self._loss == "rmse" else errors

    def minimize(self) -> OptimalM:
        """Scan a grid of m, then refine it around each of the three lowest local minima."""
        errors = self(_M_GRID)
        best = OptimalM(float(_M_GRID[errors.argmin()]), float(errors.min()))
        interior = errors[1:-1]
        minima = 1 + np.flatnonzero((interior <= errors[:-2]) & (interior <= errors[2:]))
        starts = [*minima[np.argsort(errors[minima])[:3]], *([0] if best.m == 0 else [])]
        for start in starts:
            low, high = _M_GRID[max(start - 1, 0)], min(_M_GRID[start + 1], 1e10)
            candidate = self._minimize_between(low, high)
            if candidate.error < best.error:
                best = candidate
        return best

    def _minimize_between(self, low: float, high: float) -> OptimalM:
        for point_count in (33, 9, 9, 9, 9, 9, 9):
            m = np.linspace(low, high, point_count)
            errors = self(m)
            index = int(errors.argmin())
            low, high = m[max(index - 1, 0)], m[min(index + 1, point_count - 1)]
        return OptimalM(float(m[index]), float(errors[index]))

    def _compute_mean_loss(self, m: Floats) -> Floats:
        def estimate(rows: Ints, priors: Floats) -> Floats:
            m_index, outcome = np.divmod(rows, self._p.size)
            return m_estimate(self._successes[outcome], self._trials[outcome], priors, m[m_index])

        p, low, high = (np.tile(column, m.size) for column in (self._p, self._low, self._high))
        name = _LOSS_NAMES[self._loss]
        losses = DEFAULT_LOSSES if name in DEFAULT_LOSSES else {name: BUILT_IN_LOSSES[name]}
        values = average_losses_over_prior(estimate, p, low, high, self._extreme, losses=losses)
        by_m = values[name].reshape(m.size, -1)
        is_infinite = np.isinf(by_m)
        finite_means = np.where(is_infinite, 0, by_m) @ self._weights
        return np.where(is_infinite.any(axis=1), np.inf, finite_means)


def _build_uniform_quadrature(
    size: SampleSize, loss: str, p_d: float
) -> tuple[list[float], Floats | None]:
    """Return nodes for a uniform p, and the reciprocals of their weights unless those are equal."""
    if loss == "kl":  # smooth in p, so the Gauss-Legendre rule is nearly exact
        nodes, weights = np.polynomial.legendre.leggauss(400)
        return ((1 + nodes) / 2).tolist(), 2 / weights
    # The midpoint rule. A distorted prior smooths the kinks in p, which otherwise need a fine grid.
    count = 200 if p_d or not size.is_fixed else max(400, 40_000 // (size.length + 1))
    return ((np.arange(count) + 0.5) / count).tolist(), None


def _enumerate_grid_outcomes(
    size: SampleSize, grid: list[float], inverse_weights: Floats, d_s: int, extreme: bool
) -> list[Floats]:
    """Return the successes, trials, weight and true p of every outcome at every p in `grid`."""
    sources_by_p = [
        list_source_probabilities(grid, index, d_s, extreme) for index in range(len(grid))
    ]
    outcome_count = sum(
        estimate_outcome_count(size, source) for sources in sources_by_p for source in sources
    )
    if not 0 < outcome_count <= MAX_OUTCOMES:
        raise InputError(
            f"size={size} at {len(grid):,} probabilities has {outcome_count:,} outcomes, but the "
            f"search takes 1 to {MAX_OUTCOMES:,}; change `size` or `probabilities`"
        )
    parts = [
        (successes, trials, weights / len(sources) / inverse_weight, np.full(successes.size, p))
        for p, sources, inverse_weight in zip(grid, sources_by_p, inverse_weights, strict=True)
        for successes, trials, weights in (enumerate_outcomes(size, source) for source in sources)
    ]
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
