"""Vectorized functions of the Beta distribution, fast enough for a million groups.

Most work on the logit scale, which is equally accurate near 0 and near 1. `a` and `b` are the
shape parameters, as in SciPy. SciPy's functions slow down as the shapes grow, but where both exceed
`series_threshold` the logit is nearly normal, and the Cornish-Fisher series replaces them.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from smallsample.utils.arrays import Bools, Floats

PRECISE_SERIES_THRESHOLD = 200.0  # above this, the series is accurate to 1e-4 standard deviations
COARSE_SERIES_THRESHOLD = 15.0  # above this, to 1e-2 standard deviations

_MAX_ABS_LOGIT = 700.0  # expit underflows below minus this value
# The shapes at which gamma quantiles are tabulated for interpolation.
_SMALL_SHAPE_GRID = np.geomspace(1e-4, 5, 400)
_LOG_SHAPE_GRID = np.linspace(np.log(0.5), np.log(COARSE_SERIES_THRESHOLD), 4096)
# With one small shape, the Beta is a scaled gamma distribution: to six digits if the other shape
# exceeds the first constant, and to ten digits if the ratio of the shapes exceeds the second.
_GAMMA_LIMIT_SHAPE = 1e4
_GAMMA_LIMIT_RATIO = 1e5
_NODE_COUNT = 41
_COARSE_NODE_COUNT = 15  # for a probability, the error is then below 0.002


class Cumulants(NamedTuple):
    """The first four cumulants of nearly normal random variables."""

    mean: Floats
    variance: Floats
    third: Floats
    fourth: Floats

    def compute_quantile(self, probability: float) -> Floats:
        """Compute the quantile at `probability` by the Cornish-Fisher series."""
        z = special.ndtri(probability)
        std, skewness, kurtosis = self._standardize_moments()
        shift = skewness * ((z * z - 1) / 6 - skewness * (2 * z**3 - 5 * z) / 36)
        quantile: Floats = self.mean + (z + shift + kurtosis * ((z**3 - 3 * z) / 24)) * std
        return quantile

    def compute_cdf(self, x: Floats | float) -> Floats:
        """Compute the CDF at `x` by the inverse Cornish-Fisher series."""
        std, skewness, kurtosis = self._standardize_moments()
        z = np.clip((x - self.mean) / std, -40, 40)
        clipped_z = np.clip(z, -8, 8)
        square = clipped_z * clipped_z
        shift = skewness * (square - 1) / 6 + clipped_z * (
            kurtosis * (square - 3) / 24 - skewness**2 * (4 * square - 7) / 36
        )
        cdf: Floats = special.ndtr(z - shift)
        return cdf

    def subtract(self, other: Cumulants) -> Cumulants:
        """Return the cumulants of this variable minus the independent variable `other`."""
        signs = (-1, 1, -1, 1)
        return Cumulants(*(x + sign * y for x, sign, y in zip(self, signs, other, strict=True)))

    def is_nearly_normal(self, tolerance: float) -> Bools:
        """Return where the absolute skewness and excess kurtosis are both below `tolerance`."""
        _, skewness, kurtosis = self._standardize_moments()
        return np.maximum(np.abs(skewness), np.abs(kurtosis)) < tolerance

    def _standardize_moments(self) -> tuple[Floats, Floats, Floats]:
        """Return the standard deviation, skewness and excess kurtosis."""
        std = np.sqrt(self.variance)
        return std, self.third / self.variance / std, self.fourth / self.variance / self.variance


def _approximate_logit_cumulants(a: Floats, b: Floats) -> Cumulants:
    """Approximate the cumulants of the logit of Beta(a, b), for large shapes."""
    p, q = 1 / (a - 0.5), 1 / (b - 0.5)
    return Cumulants(np.log(q / p), p + q, (q - p) * (q + p), 2 * (p * p * p + q * q * q))


def compute_rate_cumulants(a: Floats, b: Floats) -> Cumulants:
    """Compute the exact cumulants of Beta(a, b), on the rate scale."""
    concentration = a + b
    mean, complement = a / concentration, b / concentration
    variance = mean * complement / (concentration + 1)
    asymmetry = (complement - mean) / (concentration + 2)
    fourth = 6 * variance * (asymmetry * (complement - mean) - variance) / (concentration + 3)
    return Cumulants(mean, variance, 2 * variance * asymmetry, fourth)


def approximate_log_rate_cumulants(a: Floats, b: Floats) -> Cumulants:
    """Approximate the cumulants of the logarithm of Beta(a, b)."""
    pairs = zip(*map(_approximate_log_gamma_cumulants, (a, a + b)), strict=True)
    return Cumulants(*(part - total for part, total in pairs))


def _approximate_log_gamma_cumulants(shape: Floats) -> Cumulants:
    """Approximate the polygamma functions of orders 0 to 3, several times faster than SciPy."""
    p, q = 1 / shape, 1 / (shape + 0.5)
    p2, q2 = p * p, q * q
    return Cumulants(
        q2 / 24 - np.log(q) - p,
        p2 + q / (1 + q2 / 12),
        -2 * p2 * p - q2 / (1 + q2 / 4),
        6 * p2 * p2 + 2 * q2 * q / (1 + q2 / 2),
    )


def match_beta_moments(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Return the shapes `(a, b)` of the Beta distribution with this `mean` and `variance`."""
    mean = np.clip(mean, 1e-300, 1 - 2e-16)
    concentration = np.maximum(mean * (1 - mean) / np.maximum(variance, 1e-300) - 1, 1e-12)
    return mean * concentration, (1 - mean) * concentration


def compute_logit_quantile(
    a: Floats, b: Floats, probability: float, series_threshold: float = PRECISE_SERIES_THRESHOLD
) -> Floats:
    """Compute the logit of `scipy.special.betaincinv(a, b, probability)`."""
    min_shape, max_shape = np.minimum(a, b), np.maximum(a, b)
    use_series, logit = min_shape > series_threshold, np.empty(a.shape)
    cumulants = _approximate_logit_cumulants(a[use_series], b[use_series])
    logit[use_series] = cumulants.compute_quantile(probability)

    use_scipy = ~use_series
    if series_threshold <= COARSE_SERIES_THRESHOLD:
        use_gamma = use_scipy & (min_shape > 0.5) & (max_shape > _GAMMA_LIMIT_SHAPE)
        for mask, sign, tail in (
            (use_gamma & (a < b), 1, probability),
            (use_gamma & (a > b), -1, 1 - probability),
        ):
            logit[mask] = sign * _compute_rare_event_logit(min_shape[mask], max_shape[mask], tail)
        use_scipy &= ~use_gamma

    # Reflect distributions with a > b, because rates near 0 have more significant digits.
    is_low = (a <= b)[use_scipy]
    rate = special.betaincinv(
        min_shape[use_scipy], max_shape[use_scipy], np.where(is_low, probability, 1 - probability)
    )
    logit[use_scipy] = np.where(is_low, 1, -1) * special.logit(rate)
    return logit


def _compute_rare_event_logit(a: Floats, b: Floats, probability: float) -> Floats:
    """Compute the logit of the quantile from the gamma limit, for small `a` and very large `b`."""
    if not a.size:  # avoid building the table
        return a
    table = _tabulate_log_gamma_quantiles(probability)
    gamma_quantile = np.exp(np.interp(np.log(a), _LOG_SHAPE_GRID, table))
    logit: Floats = np.log(np.expm1(gamma_quantile / (b + (a - 1) / 2)))
    return logit


@lru_cache(maxsize=8)
def _tabulate_log_gamma_quantiles(probability: float) -> Floats:
    log_quantiles: Floats = np.log(special.gammaincinv(np.exp(_LOG_SHAPE_GRID), probability))
    return log_quantiles


@lru_cache(maxsize=8)
def _tabulate_gamma_quantiles(probability: float) -> Floats:
    quantiles: Floats = special.gammaincinv(_SMALL_SHAPE_GRID, probability)
    return quantiles


def approximate_rate_quantile(a: Floats, b: Floats, probability: float) -> Floats:
    """Approximate `scipy.special.betaincinv` to a few hundredths of a standard deviation.

    Where only one shape is small, the distribution is approximated by a scaled gamma.
    """
    min_shape, max_shape, rate = np.minimum(a, b), np.maximum(a, b), np.empty(a.shape)
    max_tabulated_shape = _SMALL_SHAPE_GRID[-1]
    use_gamma = (min_shape <= max_tabulated_shape) & (max_shape > COARSE_SERIES_THRESHOLD)
    for mask, is_reflected in ((use_gamma & (a < b), False), (use_gamma & (a > b), True)):
        table = _tabulate_gamma_quantiles(1 - probability if is_reflected else probability)
        gamma_quantile = np.interp(min_shape[mask], _SMALL_SHAPE_GRID, table)
        low_rate = -np.expm1(-gamma_quantile / (max_shape[mask] + (min_shape[mask] - 1) / 2))
        rate[mask] = 1 - low_rate if is_reflected else low_rate
    logit = compute_logit_quantile(a[~use_gamma], b[~use_gamma], probability, max_tabulated_shape)
    rate[~use_gamma] = special.expit(logit)
    return rate


def compute_logit_cdf(
    a: Floats, b: Floats, logit: ArrayLike, series_threshold: float = PRECISE_SERIES_THRESHOLD
) -> Floats:
    """Compute `scipy.special.betainc(a, b, expit(logit))`, accurately in both tails."""
    use_series, x = np.minimum(a, b) > series_threshold, np.broadcast_to(logit, a.shape)
    if use_series.all():
        return _approximate_logit_cumulants(a, b).compute_cdf(x)
    cdf = np.empty(a.shape)
    cumulants = _approximate_logit_cumulants(a[use_series], b[use_series])
    cdf[use_series] = cumulants.compute_cdf(x[use_series])

    a, b, x = a[~use_series], b[~use_series], x[~use_series]
    is_reflected = x > 18  # above this logit, 1 - rate has too few significant digits
    a, b = np.where(is_reflected, b, a), np.where(is_reflected, a, b)
    x = np.where(is_reflected, -x, x)
    tail = _compute_rate_cdf(a, b, special.expit(np.maximum(x, -_MAX_ABS_LOGIT)))
    tail *= np.exp(a * np.minimum(x + _MAX_ABS_LOGIT, 0))  # the far tail is a power law
    cdf[~use_series] = np.where(is_reflected, 1 - tail, tail)
    return cdf


def _compute_rate_cdf(a: Floats, b: Floats, rate: Floats) -> Floats:
    """Compute `scipy.special.betainc`, for rare events by the gamma CDF (three times faster)."""
    use_gamma = (a <= COARSE_SERIES_THRESHOLD) & (b > _GAMMA_LIMIT_RATIO * np.maximum(a, 1))
    cdf, use_beta = np.empty(a.shape), ~use_gamma
    cdf[use_beta] = special.betainc(a[use_beta], b[use_beta], rate[use_beta])
    a, b, rate = a[use_gamma], b[use_gamma], rate[use_gamma]
    cdf[use_gamma] = special.gammainc(a, -(b + (a - 1) / 2) * np.log1p(-rate))
    return cdf


def compute_logit_cdf_grid(
    a: Floats, b: Floats, logits: Floats, approximation_threshold: float
) -> Floats:
    """Compute the CDF of each Beta(a, b) at its row of `logits`, of shape (n_rows, n_points).

    Where both shapes exceed `approximation_threshold`, Paulson's approximation is used. It is fast
    and monotonic, and its error is about 0.01 / min(a, b).
    """
    is_small = np.minimum(a, b) <= approximation_threshold
    if not is_small.any():
        return _approximate_cdf_paulson(a, b, logits)
    cdf = np.empty(logits.shape)
    cdf[~is_small] = _approximate_cdf_paulson(a[~is_small], b[~is_small], logits[~is_small])
    a, b, logits = np.broadcast_arrays(a[is_small, None], b[is_small, None], logits[is_small])
    cdf[is_small] = compute_logit_cdf(a, b, logits, np.inf)
    return cdf


def _approximate_cdf_paulson(a: Floats, b: Floats, logits: Floats) -> Floats:
    """Approximate the CDF by treating cube roots of gamma variates as normal (Paulson, 1942)."""
    p, q = 1 / (9 * a[:, None]), 1 / (9 * b[:, None])
    root = np.exp(np.clip((logits - (np.log(a) - np.log(b))[:, None]) / 3, -100, 100))
    cdf: Floats = special.ndtr(((1 - q) * root - (1 - p)) / np.sqrt(q * root * root + p))
    return cdf


def compute_tail_bound(a: Floats, b: Floats, inverse_probability: Floats) -> Floats:
    """Compute a logit that is exceeded with probability below `1 / inverse_probability`.

    This is a Chernoff bound. It is -inf where `inverse_probability` is at most 1.
    """
    exponent = np.log(np.maximum(inverse_probability, 1))
    ratio_a, ratio_b = exponent / a, exponent / b
    separate_bound = np.log1p(np.sqrt(2 * ratio_a) + ratio_a) + np.sqrt(2 * ratio_b)
    joint_bound = np.sqrt(2 * (ratio_a + ratio_b))
    bound: Floats = np.log(a / b) + np.minimum(joint_bound, separate_bound) + ratio_b
    bound = np.where(inverse_probability > 1, bound, -np.inf)
    return bound


def compute_logit_density(a: Floats, b: Floats, logit: Floats, log_beta: Floats) -> Floats:
    """Compute the density of the logit, given `log_beta = betaln(a, b)`.

    It is accurate enough for Newton steps, but loses precision for very large shapes.
    """
    log_density = a * special.log_expit(logit) + b * special.log_expit(-logit) - log_beta
    density: Floats = np.exp(np.minimum(log_density, 50))
    return density


def build_quadrature_rule(
    a: Floats, b: Floats, node_count: int = _NODE_COUNT
) -> tuple[Floats, Floats]:
    """Build a rule for the expectation of a smooth function under each Beta(a, b).

    Returns the nodes, as logits, and the weights. Both have shape (n_distributions, n_nodes). The
    nodes are evenly spaced in the inverse hyperbolic sine of their distance from the mode.
    """
    a, b = a[:, None], b[:, None]
    scale = np.minimum(np.sqrt(1 / a + 1 / b), 1.5)
    left_extent, right_extent = (np.arcsinh(5 + 11 / (shape * scale)) for shape in (a, b))
    grid = (right_extent - left_extent) / 2 + (right_extent + left_extent) / 2 * np.linspace(
        -1, 1, node_count
    )
    offsets, mode = scale * np.sinh(grid), np.log(a / b)
    log_rate_ratio, log_complement_ratio = (
        special.log_expit(sign * (mode + offsets)) - special.log_expit(sign * mode)
        for sign in (1, -1)
    )
    weights = np.exp(np.minimum(a * log_rate_ratio + b * log_complement_ratio, 0)) * np.cosh(grid)
    return mode + offsets, weights / weights.sum(axis=1, keepdims=True)


def compute_exceedance_probability(
    a: Floats, b: Floats, c: Floats, d: Floats, tolerance: Floats | float = 0.0
) -> Floats:
    """Compute P(X > Y) for independent X ~ Beta(a, b) and Y ~ Beta(c, d).

    Small shapes need quadrature. With a positive `tolerance`, it is coarser, and is skipped where
    a closed-form approximation is expected to be within that tolerance.
    """
    use_series = np.minimum.reduce([a, b, c, d]) > COARSE_SERIES_THRESHOLD
    probability, shapes = np.empty(a.shape), np.stack([a, b, c, d])
    x_cumulants = _approximate_logit_cumulants(a[use_series], b[use_series])
    y_cumulants = _approximate_logit_cumulants(c[use_series], d[use_series])
    probability[use_series] = y_cumulants.subtract(x_cumulants).compute_cdf(0)
    use_quadrature, node_count = ~use_series, _NODE_COUNT
    if np.any(tolerance):
        error = np.zeros(a.shape)
        probability[~use_series], error[~use_series] = _approximate_exceedance(
            shapes[:, ~use_series]
        )
        use_quadrature, node_count = error > tolerance, _COARSE_NODE_COUNT
    probability[use_quadrature] = _integrate_exceedance(shapes[:, use_quadrature], node_count)
    return np.where(np.isclose(a, c, 1e-12, 0) & np.isclose(b, d, 1e-12, 0), 0.5, probability)


def _approximate_exceedance(shapes: Floats) -> tuple[Floats, Floats]:
    """Approximate P(X > Y) from the stacked `shapes` a, b, c and d, and estimate its error.

    The odds ratio is a ratio of two products of gamma variates. Each product is replaced by one
    gamma variate whose logarithm has the same mean and variance. The ratio is then a Beta's odds.
    """
    shapes = np.maximum(shapes, 1e-30)
    factors = _approximate_log_gamma_cumulants(shapes)
    products = Cumulants(*(array[[1, 0]] + array[[2, 3]] for array in factors))
    matched = _invert_trigamma(products.variance)
    remainders = Cumulants(*np.subtract(products, _approximate_log_gamma_cumulants(matched)))
    logit = remainders.mean[1] - remainders.mean[0]
    probability = compute_logit_cdf(matched[0], matched[1], logit, COARSE_SERIES_THRESHOLD)
    # An empirical fit: the discrepancy in skewness, plus the share of heavy-tailed minor factors.
    variance = products.variance.sum(axis=0)
    minor_variance = np.minimum(factors.variance[:2], factors.variance[:1:-1]).sum(axis=0)
    skewness_error = np.abs(remainders.third).sum(axis=0) / variance**1.5
    tail_error = np.sqrt(np.maximum(minor_variance - 1, 0) / variance)
    return probability, 0.08 * (skewness_error + tail_error)


def _invert_trigamma(variance: Floats) -> Floats:
    """Approximate the shape of the gamma variate whose logarithm has this `variance`."""
    shape: Floats = (1 + np.sqrt(1 + 4 * variance)) / (2 * variance)
    for _ in range(2):  # Newton's method on 1 / trigamma, which is nearly linear
        cumulants = _approximate_log_gamma_cumulants(shape)
        shape += cumulants.variance * (1 - cumulants.variance / variance) / cumulants.third
    return shape


def _integrate_exceedance(shapes: Floats, node_count: int) -> Floats:
    """Compute P(X > Y) from the stacked `shapes`, by quadrature over the narrower distribution."""
    is_x_narrower = 1 / shapes[0] + 1 / shapes[1] < 1 / shapes[2] + 1 / shapes[3]
    shapes = np.where(is_x_narrower, shapes, shapes[[2, 3, 0, 1]])
    logits, weights = build_quadrature_rule(shapes[0], shapes[1], node_count)
    wider_a, wider_b, _ = np.broadcast_arrays(shapes[2, :, None], shapes[3, :, None], logits)
    wider_cdf = compute_logit_cdf(wider_a, wider_b, logits, COARSE_SERIES_THRESHOLD)
    p_narrower_exceeds = (weights * wider_cdf).sum(axis=1)
    probability: Floats = np.where(is_x_narrower, p_narrower_exceeds, 1 - p_narrower_exceeds)
    return probability
