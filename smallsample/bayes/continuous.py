"""Bayes' theorem for one continuous parameter, by adaptive quadrature around the modes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate, optimize

from smallsample.errors import InputError
from smallsample.utils.arrays import Floats, normalize
from smallsample.utils.display import format_html_attributes
from smallsample.utils.validation import as_floats, check_level

type LogDensity = Callable[[float], ArrayLike]
type LogJoint = Callable[[float], float]

_SEARCH_RANGE_FACTOR = 1e15  # by which the search range grows towards an infinite bound
_MAX_FINITE_BOUND = 1e100  # a larger bound counts as infinite
_MAX_LOG_DENSITY_DROP = 45.0  # from a mode; breakpoints stop beyond it
_MAX_MODES = 12
_ZOOM_FACTOR = 16  # by which the distance to a suspected pole shrinks in each step
_MAX_POLE_ORDER = 0.98  # the mass of distance**-order is infinite or not computable above this


class _Mode(NamedTuple):
    """A local maximum of the density, and the approximate width of its peak."""

    location: float
    width: float


@dataclass(frozen=True)
class ContinuousPosterior:
    """The posterior distribution of one parameter, as returned by `continuous_posterior`.

    Attributes
    ----------
    mode : float
        The maximum a posteriori (MAP) estimate.
    mean : float
        The posterior mean, which minimizes the expected squared error.
    sd : float
        The posterior standard deviation.
    log_evidence : float
        Natural logarithm of the marginal likelihood.

    Examples
    --------
    >>> result = continuous_posterior(np.log, (0, 1))  # the density is 2 x
    >>> round(result.pdf(0.5), 6), round(result.cdf(0.5), 6), round(result.quantile(0.25), 6)
    (1.0, 0.25, 0.5)
    >>> np.round(result.interval(0.5), 3).tolist()
    [0.5, 0.866]
    """

    mode: float
    mean: float
    sd: float
    log_evidence: float
    _log_joint: LogJoint = field(repr=False)
    _edges: Floats = field(repr=False)  # of the quadrature panels
    _cdf_at_edges: Floats = field(repr=False)

    def _repr_html_(self) -> str:
        names = "mode", "mean", "median", "sd", "log_evidence"
        return format_html_attributes("A posterior", self, *names)

    @property
    def median(self) -> float:
        """The posterior median, which minimizes the expected absolute error."""
        return self.quantile(0.5)

    def pdf(self, x: float) -> float:
        """Evaluate the probability density function.

        Parameters
        ----------
        x : float
            A value of the parameter.

        Returns
        -------
        float
            The density at `x`, or 0 outside the bounds.
        """
        in_bounds = self._edges[0] <= x <= self._edges[-1]
        return float(np.exp(self._log_joint(x) - self.log_evidence)) if in_bounds else 0.0

    def cdf(self, x: float) -> float:
        """Evaluate the cumulative distribution function.

        Parameters
        ----------
        x : float
            A value of the parameter.

        Returns
        -------
        float
            The probability that the parameter is at most `x`.
        """
        if not self._edges[0] < x < self._edges[-1]:
            return float(x >= self._edges[-1])
        panel = np.searchsorted(self._edges, x, side="right") - 1
        start = self._edges[panel]
        mass = integrate.fixed_quad(np.vectorize(self.pdf), start, x, n=15)[0] if x > start else 0
        return float(min(self._cdf_at_edges[panel] + mass, self._cdf_at_edges[panel + 1]))

    def quantile(self, share: float) -> float:
        """Evaluate the inverse of `cdf`.

        Parameters
        ----------
        share : float
            A cumulative probability in (0, 1).

        Returns
        -------
        float
            The value at which `cdf` equals `share`.
        """
        check_level(share, "share")
        panel = np.searchsorted(self._cdf_at_edges, share) - 1
        low, high = self._edges[panel : panel + 2]
        return float(
            optimize.brentq(lambda x: self.cdf(x) - share, low, high, xtol=1e-10 * (high - low))
        )

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Compute the equal-tailed credible interval.

        Parameters
        ----------
        level : float, default=0.95
            Posterior probability of the interval, in (0, 1).

        Returns
        -------
        lower, upper : float
            The bounds of the interval.
        """
        check_level(level, "level")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)


def continuous_posterior(
    log_likelihood: LogDensity, bounds: tuple[float, float], log_prior: LogDensity | None = None
) -> ContinuousPosterior:
    """Compute the posterior distribution of one continuous parameter.

    The modes are located first and the quadrature is laid out around them, so very narrow
    posteriors are integrated accurately.

    Parameters
    ----------
    log_likelihood : callable
        Maps one value of the parameter to a log-likelihood, or to an array that is summed.
    bounds : tuple of (float, float)
        Lower and upper bound of the parameter. Either may be infinite.
    log_prior : callable, optional
        Log prior density, called like `log_likelihood`. The default is a flat prior.

    Returns
    -------
    ContinuousPosterior
        The moments, density, distribution function and quantiles.

    Raises
    ------
    InputError
        If the posterior is improper, or zero everywhere.

    References
    ----------
    Kochanski, G. (2004). MAP estimation of continuous parameters, leading to estimating
    probabilities of unseen things. Lecture notes, equations 6 and 8.

    Examples
    --------
    >>> heads = continuous_posterior(lambda p: 2 * np.log(p) + 7 * np.log1p(-p), (0, 1))
    >>> round(heads.mode, 4), round(heads.mean, 4)  # 2/9, and Laplace's 3/11
    (0.2222, 0.2727)
    """
    limits = as_floats(bounds, "bounds")
    if limits.shape != (2,) or not limits[0] < limits[1]:
        raise InputError(f"bounds must be (low, high) with low below high, not {bounds}")

    @cache
    def compute_log_joint(x: float) -> float:
        with np.errstate(all="ignore"):
            value = float(np.asarray(log_prior(x)).sum()) if log_prior else 0.0
            value += float(np.asarray(log_likelihood(x)).sum()) if value > -np.inf else 0.0
        if not value < np.inf and limits[0] < x < limits[1]:
            raise InputError(
                f"the log density is {value} at {x:.6g}; narrow the bounds to where it is defined"
            )
        return value if value < np.inf else -np.inf

    return _integrate_posterior(compute_log_joint, *_locate_modes(compute_log_joint, *limits))


def _integrate_posterior(
    log_joint: LogJoint, low: float, high: float, modes: list[_Mode]
) -> ContinuousPosterior:
    """Integrate the moments over [`low`, `high`], then the mass of each resulting panel."""
    location, scale = modes[0]
    log_maximum = log_joint(location)
    breakpoints = {low, high}.union(
        *(_compute_breakpoints(log_joint, mode, low, high) for mode in modes)
    )

    def compute_moment_integrands(x: float) -> Floats:
        density = np.exp(min(log_joint(x) - log_maximum, 600)) / scale
        offset = (x - location) / scale if density else 0.0
        integrands: Floats = density * np.array([1, offset, offset * offset])
        return integrands

    # A log density of magnitude 1e6 has ten significant decimals, and so has its integral.
    tolerance = max(1e-9, 1e-14 * abs(log_maximum))
    moments, _, moment_panels = integrate.quad_vec(
        compute_moment_integrands,
        low,
        high,
        epsrel=tolerance,
        points=sorted(breakpoints)[1:-1],
        limit=400,
        full_output=True,
    )
    _, _, panels = integrate.quad_vec(
        lambda x: compute_moment_integrands(x)[0],
        low,
        high,
        epsrel=tolerance,
        points=np.unique(moment_panels.intervals)[1:-1],
        limit=len(moment_panels.intervals) + 200,
        full_output=True,
    )
    order = np.argsort(panels.intervals[:, 0])
    masses = np.ravel(panels.integrals)[order]
    cdf_at_edges = np.append(0, np.cumsum(normalize(masses)))
    cdf_at_edges[-1] = 1
    first_moment, second_moment = moments[1:] / masses.sum()
    return ContinuousPosterior(
        mode=float(location),
        mean=float(location + scale * first_moment),
        sd=float(scale * np.sqrt(max(second_moment - first_moment**2, 0))),
        log_evidence=float(log_maximum + np.log(masses.sum() * scale)),
        _log_joint=log_joint,
        _edges=np.append(panels.intervals[order, 0], high),
        _cdf_at_edges=cdf_at_edges,
    )


def _locate_modes(log_joint: LogJoint, low: float, high: float) -> tuple[float, float, list[_Mode]]:
    """Find finite bounds that contain the mass, and the modes between them, highest first."""
    open_sides = [
        side for side, bound in ((-1, low), (1, high)) if side * bound > _MAX_FINITE_BOUND
    ]
    finite_bounds = [abs(bound) for bound in (low, high) if abs(bound) <= _MAX_FINITE_BOUND]
    radius = _SEARCH_RANGE_FACTOR * max([1, *finite_bounds])
    while True:
        bounds = -radius if -1 in open_sides else low, radius if 1 in open_sides else high
        if not bounds[0] < bounds[1]:
            raise InputError(
                f"the bounds must reach within {_MAX_FINITE_BOUND:.0e} of 0, "
                f"not ({low:g}, {high:g}); rescale the parameter"
            )
        modes = sorted(_scan_modes(log_joint, *bounds), key=lambda mode: -log_joint(mode.location))
        location, width = modes[0]
        distance = min(radius, _SEARCH_RANGE_FACTOR * max(1, abs(location), width))
        tails = [log_joint(side * distance / 2) + np.log(distance / width) for side in open_sides]
        is_near_edge = open_sides and abs(location) > radius / 2
        if all(tail <= log_joint(location) - 12 for tail in tails) and not is_near_edge:
            break
        if radius > _MAX_FINITE_BOUND:
            raise InputError(
                "the posterior does not fall off towards infinity; give log_prior or finite bounds"
            )
        radius *= _SEARCH_RANGE_FACTOR
    if width <= _ZOOM_FACTOR * np.spacing(abs(location)):
        raise InputError(
            f"the posterior at {location:.6g} is improper, or narrower than floats can resolve; "
            "give a proper log_prior, or measure the parameter from that point"
        )
    for mode in modes:
        _check_integrable(log_joint, mode, *bounds)
    return *bounds, modes


def _check_integrable(log_joint: LogJoint, mode: _Mode, low: float, high: float) -> None:
    """Raise `InputError` if the density grows like 1 / distance at every scale around `mode`."""
    location, width = mode

    def evaluate_at_distance(distance: float) -> float:
        points = [x for x in (location - distance, location + distance) if low < x < high]
        return max(map(log_joint, points), default=-np.inf)

    distance, is_pole = width / 1000, False
    min_increase = float(_MAX_POLE_ORDER * np.log(_ZOOM_FACTOR))
    while distance > max(4096 * _ZOOM_FACTOR * np.spacing(abs(location)), 1e-40 * width):
        nearer = distance / _ZOOM_FACTOR
        is_pole = evaluate_at_distance(nearer) > evaluate_at_distance(distance) + min_increase
        if not is_pole:
            return
        distance = nearer
        left, right = max(low, location - distance), min(high, location + distance)
        location = _refine_mode(log_joint, left, location, right).location
    if is_pole:
        raise InputError(
            f"the posterior is improper: it rises too steeply at {round(location, 30):.6g} to be "
            "integrated; give a proper log_prior, or bounds that exclude that point"
        )


def _scan_modes(log_joint: LogJoint, low: float, high: float) -> list[_Mode]:
    """Find local maxima on a linear and an arcsinh grid, and refine the highest.

    A log density slopes towards a mode from far away, so a coarse grid finds the narrowest one.
    """
    for point_count in (128, 8192):
        steps = (np.arange(point_count) + 0.5) / point_count
        ends = np.arcsinh([low, high])
        grid = np.unique(
            [low, *(low + (high - low) * steps), *np.sinh(ends[0] + np.ptp(ends) * steps), high]
        )
        values = np.array([-np.inf, *map(log_joint, grid[1:-1]), -np.inf])
        if values.max() > -np.inf:
            break
    else:
        raise InputError(
            "every value that the prior allows rules out these data: the log density is -inf at "
            f"all {grid.size - 2:,} points tried; narrow the bounds"
        )
    maxima = 1 + np.flatnonzero((values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:]))
    highest = maxima[np.argsort(-values[maxima])[:_MAX_MODES]]
    return [_refine_mode(log_joint, *grid[index - 1 : index + 2]) for index in highest]


def _refine_mode(log_joint: LogJoint, left: float, best: float, right: float) -> _Mode:
    """Bisect the bracket (`left`, `best`, `right`) around a maximum.

    The mode's width is that of the first bracket whose ends are within 2 of its best log density.
    """
    width, min_bracket = 0.0, 1e-23 * (right - left)
    for _ in range(200):
        if right - left <= max(1e-6 * width, 16 * np.spacing(abs(best)), min_bracket):
            break
        finite_ends = [log_joint(end) for end in (left, right) if log_joint(end) > -np.inf]
        if not width and finite_ends and min(finite_ends) > log_joint(best) - 2:
            width = right - left
        grid = [left, (left + best) / 2, best, (best + right) / 2, right]
        best_index = max((2, 1, 3), key=lambda index: log_joint(grid[index]))
        left, best, right = grid[best_index - 1 : best_index + 2]
    return _Mode(best, width or right - left)


def _compute_breakpoints(log_joint: LogJoint, mode: _Mode, low: float, high: float) -> list[float]:
    """Space breakpoints geometrically on both sides of `mode`, until its mass is negligible."""
    location, width = mode
    threshold = log_joint(location) - _MAX_LOG_DENSITY_DROP
    breakpoints = [location]
    for offset in (-width, width):
        while low < location + offset < high:
            breakpoints.append(location + offset)
            if log_joint(breakpoints[-1]) + 3 * np.log(abs(offset) / width) < threshold:
                break
            offset *= 6
    return breakpoints
