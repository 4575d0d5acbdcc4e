"""Point estimators of a probability from counts of successes and trials.

Arguments broadcast. Labelled arguments are aligned by label, and give a labelled result.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
lazy from numpy.polynomial import chebyshev
lazy from scipy import special

from smallsample.utils.arrays import Bools, Floats, Ints, split_rows
from smallsample.utils.distortion import PRIOR_LIMITS, compute_prior_range
from smallsample.utils.labels import accept_labels
from smallsample.utils.roots import find_roots
from smallsample.utils.validation import as_floats, as_outcomes, as_probabilities, check_values

MIN_OUTCOME_COUNT = 4  # successes, and as many failures, in a sample that is large enough

# Quadrature settings of `noisy_prior_median`.
_MAX_LOG_LIKELIHOOD_DROP = 24.0  # from the maximum; less likely p are not integrated
_CHUNK_SIZE = 4096
_EPSILON = 1e-15


@accept_labels
def m_estimate(s: ArrayLike, n: ArrayLike, prior: ArrayLike = 0.5, m: ArrayLike = 2.0) -> Floats:
    """Compute the m-estimate, ``(s + prior * m) / (n + m)``.

    This is the posterior mean under a beta prior with mean `prior` and weight `m`. With no trials,
    or with infinite `m`, it equals `prior`.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.
    prior : array_like, default=0.5
        Prior probability of success, in [0, 1].
    m : array_like, default=2.0
        Weight of the prior, as a non-negative number of trials.

    Returns
    -------
    float, ndarray, Series or DataFrame
        The estimates, in the broadcast shape of the arguments and with their labels.

    References
    ----------
    Cestnik, B. (2019). Revisiting the optimal probability estimator from small samples for data
    mining. International Journal of Applied Mathematics and Computer Science, 29(4), equation 3.

    Examples
    --------
    >>> float(m_estimate(2, 3, prior=0.5, m=2))
    0.6
    """
    s, n = as_outcomes(s, n)
    prior, m = as_probabilities(prior, "prior"), as_floats(m, "m")
    check_values(m >= 0, "m", m, "cannot be negative")
    total = n + m
    with np.errstate(invalid="ignore"):
        estimate = (s + prior * m) / total
    return np.where((total == 0) | (m == np.inf), prior, estimate)[()]


@accept_labels
def relative_frequency(s: ArrayLike, n: ArrayLike) -> Floats:
    """Compute the relative frequency, ``s / n``.

    This is the m-estimate with ``m = 0``. With no trials it is 1/2.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.

    Returns
    -------
    float, ndarray, Series or DataFrame
        The estimates, in the broadcast shape of the arguments and with their labels.

    References
    ----------
    Cestnik, B. (2019). Revisiting the optimal probability estimator from small samples for data
    mining. International Journal of Applied Mathematics and Computer Science, 29(4), equation 1.

    Examples
    --------
    >>> relative_frequency([1, 0], [4, 0]).tolist()
    [0.25, 0.5]
    """
    return m_estimate(s, n, 0.5, 0)


@accept_labels
def laplace(s: ArrayLike, n: ArrayLike) -> Floats:
    """Apply Laplace's rule of succession, ``(s + 1) / (n + 2)``.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.

    Returns
    -------
    float, ndarray, Series or DataFrame
        The estimates, in the broadcast shape of the arguments and with their labels.

    References
    ----------
    Cestnik, B. (2019). Revisiting the optimal probability estimator from small samples for data
    mining. International Journal of Applied Mathematics and Computer Science, 29(4), equation 2.

    Examples
    --------
    >>> laplace([0, 1, 2], 2).tolist()
    [0.25, 0.5, 0.75]
    """
    return m_estimate(s, n, 0.5, 2)


@accept_labels
def piegat(s: ArrayLike, n: ArrayLike) -> Floats:
    """Compute Piegat and Landowski's estimate.

    It equals the m-estimate with ``prior = 1/2`` and ``m = sqrt(2)``.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.

    Returns
    -------
    float, ndarray, Series or DataFrame
        The estimates, in the broadcast shape of the arguments and with their labels.

    References
    ----------
    Cestnik, B. (2019). Revisiting the optimal probability estimator from small samples for data
    mining. International Journal of Applied Mathematics and Computer Science, 29(4),
    equation 5 and Theorem 1.

    Examples
    --------
    >>> round(float(piegat(1, 1)), 4)
    0.7071
    """
    return m_estimate(s, n, 0.5, np.sqrt(2))


@accept_labels
def jeffreys(s: ArrayLike, n: ArrayLike) -> Floats:
    """Compute the posterior mean under Jeffreys' prior, ``(s + 1/2) / (n + 1)``.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.

    Returns
    -------
    float, ndarray, Series or DataFrame
        The estimates, in the broadcast shape of the arguments and with their labels.

    References
    ----------
    Jeffreys, H. (1946). An invariant form for the prior probability in estimation problems.
    Proceedings of the Royal Society A, 186.

    Examples
    --------
    >>> float(jeffreys(0, 4))
    0.1
    """
    return m_estimate(s, n, 0.5, 1)


@accept_labels
def agresti_coull(s: ArrayLike, n: ArrayLike, z: float = 1.959963984540054) -> Floats:
    """Compute the centre of the Agresti-Coull interval: the m-estimate with ``m = z**2``.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.
    z : float, default=1.96
        Standard normal quantile of the interval. The default is for 95% confidence.

    Returns
    -------
    float, ndarray, Series or DataFrame
        The estimates, in the broadcast shape of the arguments and with their labels.

    References
    ----------
    Agresti, A. and Coull, B. A. (1998). Approximate is better than "exact" for interval estimation
    of binomial proportions. The American Statistician, 52(2).

    Examples
    --------
    >>> float(agresti_coull(0, 6, z=2))
    0.2
    """
    return m_estimate(s, n, 0.5, np.square(z))


@accept_labels
def minimax(s: ArrayLike, n: ArrayLike) -> Floats:
    """Compute the estimate that minimizes the worst-case mean squared error.

    This is the m-estimate with ``prior = 1/2`` and ``m = sqrt(n)``.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.

    Returns
    -------
    float, ndarray, Series or DataFrame
        The estimates, in the broadcast shape of the arguments and with their labels.

    References
    ----------
    Hodges, J. L. and Lehmann, E. L. (1950). Some problems in minimax point estimation. The Annals
    of Mathematical Statistics, 21(2).

    Examples
    --------
    >>> float(minimax(0, 16))
    0.1
    """
    s, n = as_outcomes(s, n)
    return m_estimate(s, n, 0.5, np.sqrt(n))


@accept_labels
def flat(s: ArrayLike, n: ArrayLike) -> Floats:
    """Compute the mean of the relative frequency and 1/2.

    This is the m-estimate with ``m = n``, from Cestnik's experimental framework.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.

    Returns
    -------
    float, ndarray, Series or DataFrame
        The estimates, in the broadcast shape of the arguments and with their labels.

    Examples
    --------
    >>> flat([0, 4], 4).tolist()
    [0.25, 0.75]
    """
    return m_estimate(s, n, 0.5, n)


@accept_labels
def zadrozny(s: ArrayLike, n: ArrayLike, prior: ArrayLike = 0.5) -> Floats:
    """Compute the m-estimate with ``m = 10 / prior``, as in Cestnik's experimental framework.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.
    prior : array_like, default=0.5
        Prior probability of success, in [0, 1].

    Returns
    -------
    float, ndarray, Series or DataFrame
        The estimates, in the broadcast shape of the arguments and with their labels.

    References
    ----------
    Zadrozny, B. and Elkan, C. (2001). Obtaining calibrated probability estimates from decision
    trees and naive Bayesian classifiers. International Conference on Machine Learning.

    Examples
    --------
    >>> float(zadrozny(5, 10, prior=0.25))
    0.3
    """
    with np.errstate(divide="ignore"):
        return m_estimate(s, n, prior, 10 / as_probabilities(prior, "prior"))


@accept_labels
def beta_median(s: ArrayLike, n: ArrayLike, prior: ArrayLike = 0.5, m: ArrayLike = 2.0) -> Floats:
    """Compute the median of the beta posterior whose mean is the m-estimate.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.
    prior : array_like, default=0.5
        Prior probability of success, in [0, 1].
    m : array_like, default=2.0
        Weight of the prior, as a non-negative number of trials.

    Returns
    -------
    float, ndarray, Series or DataFrame
        The estimates, in the broadcast shape of the arguments and with their labels.

    Examples
    --------
    >>> round(float(beta_median(1, 1)), 4)
    0.7071
    """
    mean, alpha, beta, is_proper = _compute_beta_posterior(s, n, prior, m)
    median: Floats = np.where(is_proper, special.betaincinv(alpha, beta, 0.5), mean)[()]
    return median


@accept_labels
def beta_mode(s: ArrayLike, n: ArrayLike, prior: ArrayLike = 0.5, m: ArrayLike = 2.0) -> Floats:
    """Compute the mode of the beta posterior whose mean is the m-estimate.

    A posterior without a unique mode gives its mean.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.
    prior : array_like, default=0.5
        Prior probability of success, in [0, 1].
    m : array_like, default=2.0
        Weight of the prior, as a non-negative number of trials.

    Returns
    -------
    float, ndarray, Series or DataFrame
        The estimates, in the broadcast shape of the arguments and with their labels.

    Examples
    --------
    >>> round(float(beta_mode(1, 2, prior=0.25, m=4)), 4)
    0.25
    """
    mean, alpha, beta, is_proper = _compute_beta_posterior(s, n, prior, m)
    alpha_excess, beta_excess = np.maximum(alpha - 1, 0), np.maximum(beta - 1, 0)
    total_excess = alpha_excess + beta_excess
    has_mode = is_proper & (total_excess > 0)
    return np.where(has_mode, alpha_excess / np.where(has_mode, total_excess, 1), mean)[()]


def _compute_beta_posterior(
    s: ArrayLike, n: ArrayLike, prior: ArrayLike, m: ArrayLike
) -> tuple[Floats, Floats, Floats, Bools]:
    """Compute (mean, alpha, beta, is_proper). A degenerate posterior gets alpha = beta = 1."""
    mean = m_estimate(s, n, prior, m)
    total = as_floats(n, "trials") + as_floats(m, "m")
    is_proper = (mean > 0) & (mean < 1) & (total > 0) & (total < np.inf)
    total = np.where(is_proper, total, 2.0)
    alpha = np.where(is_proper, mean, 0.5) * total
    beta = np.where(is_proper, 1 - mean, 0.5) * total
    return mean, alpha, beta, is_proper


@accept_labels
def noisy_prior_median(
    s: ArrayLike, n: ArrayLike, prior: ArrayLike = 0.5, p_d: ArrayLike = 1.0
) -> Floats:
    """Compute the posterior median of p, given a `prior` whose error is at most `p_d`.

    The model is that p is uniform on (0, 1), and `prior` is uniform within `p_d` of p, truncated to
    [0.01, 0.99] (widened to include p). So the posterior is the binomial likelihood divided by the
    width of that range, for p within `p_d` of `prior`. The median minimizes the absolute error.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.
    prior : array_like, default=0.5
        Prior probability of success, in [0, 1].
    p_d : array_like, default=1.0
        Largest possible distance between `prior` and p, in [0, 1].

    Returns
    -------
    float, ndarray, Series or DataFrame
        The estimates, in the broadcast shape of the arguments and with their labels.

    References
    ----------
    Cestnik, B. (2019). Revisiting the optimal probability estimator from small samples for data
    mining. International Journal of Applied Mathematics and Computer Science, 29(4).
    Algorithm 1 defines the distortion of the prior.

    Examples
    --------
    >>> round(float(noisy_prior_median(1, 1, prior=0.5, p_d=1)), 4)  # sqrt(1/2)
    0.7071
    """
    arguments = np.broadcast_arrays(
        *as_outcomes(s, n), as_probabilities(prior, "prior"), as_probabilities(p_d, "p_d")
    )
    columns = [argument.ravel() for argument in arguments]
    _, trials, priors, distortions = columns
    medians = priors.copy()
    uncertain_rows = np.flatnonzero(distortions > 1e-12)
    for chunk in split_rows(uncertain_rows.size, _CHUNK_SIZE):
        rows = uncertain_rows[chunk]
        is_small = trials[rows] <= 10
        for node_count, subset in ((16, rows[is_small]), (56, rows[~is_small])):
            if subset.size:
                medians[subset] = _solve_median(node_count, *(column[subset] for column in columns))
    return medians.reshape(arguments[0].shape)[()]


def _find_support(
    s: Floats, n: Floats, prior: Floats, p_d: Floats
) -> tuple[Floats, Floats, Floats]:
    """Find the bounds of the posterior's non-negligible mass, and the most likely p within them."""
    low, high = np.maximum(prior - p_d, _EPSILON), np.minimum(prior + p_d, 1 - _EPSILON)
    trials = np.maximum(n, _EPSILON)
    mode = np.clip(s / trials, low, high)
    # At a distance d in arcsin(sqrt(p)), the log-likelihood drops by at least slope d + n d^2.
    angle = np.arcsin(np.sqrt(mode))
    slope = 2 * np.abs(s - n * mode) / np.sqrt(mode * (1 - mode))
    drop = _MAX_LOG_LIKELIHOOD_DROP
    radius = 2 * drop / (slope + np.sqrt(slope**2 + 4 * trials * drop))
    bounds = np.sin(np.clip([angle - radius, angle + radius], 0, np.pi / 2)) ** 2
    return np.maximum(low, bounds[0]), np.minimum(high, bounds[1]), mode


def _tabulate_density(
    nodes: Floats, s: Floats, n: Floats, prior: Floats, p_d: Floats
) -> tuple[Floats, Floats]:
    """Evaluate the unnormalized posterior at `nodes` in each panel between its kinks.

    Returns the panel edges (rows, panels + 1) and the density (rows, panels, nodes).
    """
    low, high, mode = _find_support(s, n, prior, p_d)
    floor, ceiling = PRIOR_LIMITS
    kinks = np.broadcast_arrays(low, floor, floor + p_d, ceiling - p_d, ceiling, high)
    edges = np.sort(np.clip(kinks, low, high), axis=0).T
    widths = np.diff(edges)
    row, panel = np.nonzero(widths > 0)
    p = edges[row, panel, None] + widths[row, panel, None] * (nodes + 1) / 2
    success_term = s[row, None] * np.log(p / mode[row, None])
    failure_term = (n - s)[row, None] * np.log((1 - p) / (1 - mode[row, None]))
    min_prior, max_prior = compute_prior_range(p, p_d[row, None])
    density = np.zeros((*widths.shape, nodes.size))
    density[row, panel] = np.exp(success_term + failure_term) / (max_prior - min_prior)
    return edges, density


def _solve_median(node_count: int, s: Floats, n: Floats, prior: Floats, p_d: Floats) -> Floats:
    """Integrate the density as a Chebyshev series per panel, and solve for half of the mass."""
    nodes = chebyshev.chebpts1(node_count)
    edges, density = _tabulate_density(nodes, s, n, prior, p_d)
    widths = np.diff(edges)
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, node_count - 1))
    to_integral = chebyshev.chebint(to_series, lbnd=-1)
    # Unlike BLAS, einsum rounds each row the same way whatever the other rows are.
    mass = np.einsum("ijk,k->ij", density, to_integral.sum(axis=0)) * widths
    cumulative_mass = np.cumsum(mass, axis=1)
    half_mass = cumulative_mass[:, -1] / 2
    median_panel = np.arange(s.size), np.argmax(cumulative_mass >= half_mass[:, None], axis=1)
    target_mass = half_mass - cumulative_mass[median_panel] + mass[median_panel]
    scaled_density = density[median_panel] * widths[median_panel][:, None]
    series = np.einsum("ik,jk->ji", scaled_density, to_series)
    integral = np.einsum("ik,jk->ji", scaled_density, to_integral)

    def compute_residual(x: Floats, rows: Ints) -> tuple[Floats, Floats]:
        residual = chebyshev.chebval(x, integral[:, rows], tensor=False) - target_mass[rows]
        return residual, chebyshev.chebval(x, series[:, rows], tensor=False)

    start = 2 * target_mass / np.maximum(mass[median_panel], np.finfo(float).tiny) - 1
    roots = find_roots(compute_residual, start, -1, 1, 1e-7)
    medians: Floats = edges[median_panel] + widths[median_panel] * (roots + 1) / 2
    return medians


@accept_labels
def is_large_enough(s: ArrayLike, n: ArrayLike) -> Bools:
    """Test whether a sample has more than three successes and more than three failures.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.

    Returns
    -------
    bool, ndarray, Series or DataFrame
        The results, in the broadcast shape of the arguments and with their labels.

    References
    ----------
    Cestnik, B. (2019). Revisiting the optimal probability estimator from small samples for data
    mining. International Journal of Applied Mathematics and Computer Science, 29(4), Definition 1.

    Examples
    --------
    >>> is_large_enough([4, 3], [8, 100]).tolist()
    [True, False]
    """
    return ~is_small_sample(s, n)


@accept_labels
def is_small_sample(s: ArrayLike, n: ArrayLike) -> Bools:
    """Test whether a sample has fewer than four successes or fewer than four failures.

    Parameters
    ----------
    s : array_like
        Number of successes, from 0 to `n`. Weighted counts may be fractional.
    n : array_like
        Number of trials.

    Returns
    -------
    bool, ndarray, Series or DataFrame
        The results, in the broadcast shape of the arguments and with their labels.

    References
    ----------
    Cestnik, B. (2019). Revisiting the optimal probability estimator from small samples for data
    mining. International Journal of Applied Mathematics and Computer Science, 29(4), Definition 2.

    Examples
    --------
    >>> is_small_sample([4, 3, 97], [8, 100, 100]).tolist()
    [False, True, True]
    """
    s, n = as_outcomes(s, n)
    return np.minimum(s, n - s) < MIN_OUTCOME_COUNT


_BUILT_IN_ESTIMATORS: tuple[Callable[..., Floats], ...] = (
    relative_frequency,
    laplace,
    piegat,
    m_estimate,
    jeffreys,
    agresti_coull,
    minimax,
    flat,
    zadrozny,
    beta_median,
    beta_mode,
    noisy_prior_median,
)
ESTIMATORS = {function.__name__: function for function in _BUILT_IN_ESTIMATORS}
