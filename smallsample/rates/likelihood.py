"""The beta-binomial likelihood, in two forms that avoid cancellation in different ways.

- `BetaBinomialLikelihood` sums over all groups under one prior, with mean `expit(logit_mean)` and
  concentration `m = a + b`. It depends only on the histograms of successes, failures and trials.
  Each term is relative to its binomial limit, which keeps it accurate for any m up to infinity.
- `compute_log_likelihood` and `compute_likelihood_derivatives` evaluate each group under a prior
  of its own. The leading terms of the log-gamma functions are cancelled analytically, which keeps
  the results accurate for any shapes and counts.

The second form is parameterized by `logit_mean` and the logarithm of the precision
`m * mean * (1 - mean)`. The variance of a rate's logit is about 1 / precision, so a precision has
the same meaning for rare and for common events.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from smallsample.utils.arrays import Floats, Ints, count_values
from smallsample.utils.roots import find_roots

# The arguments above which asymptotic series replace gammaln and digamma.
_HISTOGRAM_SERIES_THRESHOLD = 50.0
_REMAINDER_SERIES_THRESHOLD = 8.0
_CHEBYSHEV_NODES = chebyshev.chebpts1(14)
_HALF_LOG_TWO_PI = np.log(2 * np.pi) / 2


def compute_log_rising_ratio(shape: Floats, counts: Floats) -> Floats:
    """Compute log(a (a + 1) ... (a + k - 1) / a^k) elementwise, for a = `shape` and k = `counts`.

    The direct formula loses precision for very large shapes; `RisingFactorialSum` does not.
    """
    log_ratio: Floats = (
        special.gammaln(shape + counts) - special.gammaln(shape) - counts * np.log(shape)
    )
    return log_ratio


class RisingFactorialSum:
    """The sum of `compute_log_rising_ratio` over the groups' `counts`, as a function of the shape.

    `total` is the sum of the counts, `nonzero_count` the number of positive counts, and
    `log_factorials` the sum of log(count!).
    """

    def __init__(self, counts: Floats) -> None:
        values, frequencies = count_values(counts)
        is_positive = values > 0
        self.total = float(values @ frequencies)
        self.nonzero_count = int(frequencies[is_positive].sum())
        self.log_factorials = float(special.gammaln(values + 1) @ frequencies)
        self._nodes, self._weights = _compress_histogram(
            values[is_positive], frequencies[is_positive].astype(float)
        )

    def evaluate(self, shape: Floats) -> Floats:
        """Evaluate the sum at each element of `shape`."""
        k, result = self._nodes, np.empty(shape.shape)
        use_series = shape > _HISTOGRAM_SERIES_THRESHOLD
        a = shape[~use_series][:, None]
        result[~use_series] = compute_log_rising_ratio(a, k) @ self._weights
        a = shape[use_series][:, None]
        series = a * _compute_log1pmx(k / a) + (k - 0.5) * np.log1p(k / a)
        terms = series + _compute_stirling_error(a + k) - _compute_stirling_error(a)
        result[use_series] = terms @ self._weights
        return result

    def differentiate(self, shape: Floats) -> Floats:
        """Differentiate the sum with respect to log(shape), at each element of `shape`."""
        k, result = self._nodes, np.empty(shape.shape)
        use_series = shape > _HISTOGRAM_SERIES_THRESHOLD
        a = shape[~use_series][:, None]
        terms = a * (special.digamma(a + k) - special.digamma(a)) - k
        result[~use_series] = terms @ self._weights
        a = shape[use_series][:, None]
        series = _compute_log1pmx(k / a) + _compute_digamma_error(a) - _compute_digamma_error(a + k)
        result[use_series] = (a * series + k / (2 * (a + k))) @ self._weights
        return result


def _compress_histogram(values: Floats, frequencies: Floats) -> tuple[Floats, Floats]:
    """Return a few nodes and weights that reproduce sums of smooth functions to about 1e-12.

    The sorted `values` between consecutive powers of 2 are replaced by Chebyshev nodes.
    """
    node_count = _CHEBYSHEV_NODES.size
    if values.size <= 4 * node_count:
        return values, frequencies
    bin_starts = np.flatnonzero(np.diff(np.frexp(values)[1])) + 1
    nodes, weights = np.split(values, bin_starts), np.split(frequencies, bin_starts)
    for index, (bin_values, bin_frequencies) in enumerate(zip(nodes, weights, strict=True)):
        if bin_values.size > node_count:
            midpoint = (bin_values[-1] + bin_values[0]) / 2
            half_width = (bin_values[-1] - bin_values[0]) / 2
            basis = chebyshev.chebvander((bin_values - midpoint) / half_width, node_count - 1)
            nodes[index] = midpoint + half_width * _CHEBYSHEV_NODES
            weights[index] = np.linalg.solve(
                chebyshev.chebvander(_CHEBYSHEV_NODES, node_count - 1).T, bin_frequencies @ basis
            )
    return np.concatenate(nodes), np.concatenate(weights)


def _compute_stirling_error(x: Floats) -> Floats:
    """Compute gammaln(x) minus Stirling's approximation, for large `x`."""
    return (1 / 12 - (1 / 360 - 1 / (1260 * x * x)) / (x * x)) / x


def _compute_digamma_error(x: Floats) -> Floats:
    """Compute log(x) - 1 / (2 x) - digamma(x), for large `x`."""
    return (1 / 12 - (1 / 120 - 1 / (252 * x * x)) / (x * x)) / (x * x)


def _compute_log1pmx(x: Floats) -> Floats:
    """Compute log(1 + x) - x without cancellation, for non-negative `x`."""
    return np.where(
        x < 1e-3, x * x * (-1 / 2 + x * (1 / 3 + x * (-1 / 4 + x / 5))), np.log1p(x) - x
    )


class BetaBinomialLikelihood:
    """The likelihood of all groups' counts, as a function of one Beta prior's `logit_mean` and `m`.

    A `pseudocount` multiplies it by the density that Beta(pseudocount, pseudocount) on the mean
    implies for `logit_mean`.
    """

    def __init__(self, successes: Floats, trials: Floats) -> None:
        self._trial_counts = trials.ravel()
        self.successes = RisingFactorialSum(successes.ravel())
        self.failures = RisingFactorialSum(self._trial_counts - successes.ravel())
        self.trials = RisingFactorialSum(self._trial_counts)

    @cached_property
    def sum_squared_trials(self) -> float:
        """The sum of the groups' squared trials, which determines how precisely m is identified."""
        return float(self._trial_counts @ self._trial_counts)

    @property
    def log_binomial_coefficients(self) -> float:
        """The sum of the logarithms of the groups' binomial coefficients."""
        return (
            self.trials.log_factorials
            - self.successes.log_factorials
            - self.failures.log_factorials
        )

    def evaluate(self, logit_mean: Floats, m: Floats, pseudocount: float = 0.0) -> Floats:
        """Evaluate the log-likelihood, without the binomial coefficients."""
        limit = self.compute_binomial_limit(logit_mean, pseudocount)
        return limit + self.compute_excess(logit_mean, m)

    def compute_binomial_limit(self, logit_mean: Floats, pseudocount: float = 0.0) -> Floats:
        """Compute the limit of the log-likelihood as m tends to infinity."""
        limit: Floats = (self.successes.total + pseudocount) * special.log_expit(logit_mean)
        limit += (self.failures.total + pseudocount) * special.log_expit(-logit_mean)
        return limit

    def compute_excess(self, logit_mean: Floats, m: Floats) -> Floats:
        """Compute the log-likelihood minus its binomial limit."""
        a, b = m * special.expit(logit_mean), m * special.expit(-logit_mean)
        return self.successes.evaluate(a) + self.failures.evaluate(b) - self.trials.evaluate(m)

    def differentiate_log_m(self, logit_mean: Floats, m: Floats) -> Floats:
        """Differentiate the log-likelihood with respect to log(m)."""
        a, b = m * special.expit(logit_mean), m * special.expit(-logit_mean)
        return (
            self.successes.differentiate(a)
            + self.failures.differentiate(b)
            - self.trials.differentiate(m)
        )

    def maximize_logit_mean(
        self, m: Floats, pseudocount: float = 0.0, tolerance: float = 1e-9
    ) -> tuple[Floats, Floats]:
        """For each `m`, return the `logit_mean` of maximum likelihood and its standard error.

        At the maximum, the odds equal the ratio of the effective successes and failures.
        """
        standard_error = np.empty(m.shape)

        def compute_residual(logit_mean: Floats, indices: Ints) -> tuple[Floats, Floats]:
            logits = np.stack([logit_mean, logit_mean + 1e-4])
            mean, complement = special.expit(logits), special.expit(-logits)
            successes, failures = (
                np.maximum(term.total + pseudocount + term.differentiate(m[indices] * rate), 1e-9)
                for term, rate in ((self.successes, mean), (self.failures, complement))
            )
            residual, shifted_residual = logits - np.log(successes / failures)
            derivative = np.maximum((shifted_residual - residual) / 1e-4, 1e-6)
            standard_error[indices] = (successes[0] * complement[0] * derivative) ** -0.5
            return residual, derivative

        pooled_logit = np.log((self.successes.total + 0.5) / (self.failures.total + 0.5))
        initial = np.full(m.shape, pooled_logit)
        return find_roots(compute_residual, initial, -60, 60, tolerance), standard_error


class LikelihoodDerivatives(NamedTuple):
    """A log-likelihood with its first and second derivatives in `logit_mean` and log(precision)."""

    value: Floats
    d_logit: Floats
    d_precision: Floats
    d2_logit: Floats
    d2_mixed: Floats
    d2_precision: Floats


def compute_beta_shapes(logit_mean: Floats, log_precision: Floats) -> tuple[Floats, Floats]:
    """Convert `logit_mean` and `log_precision` to the Beta shapes `(a, b)`."""
    precision, odds = np.exp(np.clip(log_precision, -60, 60)), np.exp(np.clip(logit_mean, -60, 60))
    return precision * (1 + odds), precision * (1 + 1 / odds)


def compute_log_likelihood(successes: Floats, failures: Floats, a: Floats, b: Floats) -> Floats:
    """Compute each group's log-likelihood under Beta(a, b), relative to the saturated model.

    This is log(B(a + successes, b + failures) / B(a, b)) minus the Bernoulli log-likelihood at the
    group's raw rate.
    """
    leading_terms, _, arguments = _compute_leading_terms(successes, failures, a, b)
    change_a, change_b, change_m = _compute_changes(_compute_remainder(arguments))
    log_likelihood: Floats = leading_terms + change_a + change_b - change_m
    return log_likelihood


def compute_likelihood_derivatives(
    successes: Floats, failures: Floats, logit_mean: Floats, log_precision: Floats
) -> LikelihoodDerivatives:
    """Compute `compute_log_likelihood` with its gradient and Hessian."""
    a, b = compute_beta_shapes(logit_mean, log_precision)
    leading_terms, log_ratios, arguments = _compute_leading_terms(successes, failures, a, b)
    posterior_a, _, posterior_b, _, posterior_m, m = arguments
    remainder = _compute_changes(_compute_remainder(arguments))
    first, second = map(_compute_changes, _differentiate_remainder(arguments))

    # Derivatives with respect to log(a) and log(b).
    da = a * (log_ratios[0] + first[0] - first[2])
    db = b * (log_ratios[1] + first[1] - first[2])
    cross_term = (successes + failures) / (posterior_m * m) - second[2]
    daa = da + a * (a * (second[0] + cross_term) - successes / posterior_a)
    dbb = db + b * (b * (second[1] + cross_term) - failures / posterior_b)
    dab = a * b * cross_term

    # The chain rule converts them to logit_mean and log_precision.
    mean, complement = a / m, b / m
    return LikelihoodDerivatives(
        value=leading_terms + remainder[0] + remainder[1] - remainder[2],
        d_logit=mean * da - complement * db,
        d_precision=da + db,
        d2_logit=(
            mean * mean * daa
            + complement * complement * dbb
            + mean * complement * (da + db - 2 * dab)
        ),
        d2_mixed=mean * (daa + dab) - complement * (dbb + dab),
        d2_precision=daa + dbb + 2 * dab,
    )


def _compute_leading_terms(
    successes: Floats, failures: Floats, a: Floats, b: Floats
) -> tuple[Floats, Floats, Floats]:
    """Compute the part of the log-likelihood that comes from x log(x) - x in each gammaln(x).

    Also returns the log ratios of the posterior to the prior mean, for the rate and its complement,
    and the six arguments of gammaln: the posterior and the prior value of a, of b and of a + b.
    """
    posterior_a, posterior_b = a + successes, b + failures
    arguments = np.empty((6, *posterior_a.shape))
    arguments[0], arguments[1] = posterior_a, a
    arguments[2], arguments[3] = posterior_b, b
    arguments[4], arguments[5] = posterior_a + posterior_b, a + b
    residual = (successes * b - failures * a) / arguments[4]
    log_ratios = np.stack([_compute_log_ratio(residual, a), _compute_log_ratio(-residual, b)])
    leading_terms = (
        successes * _compute_log_ratio(-residual, successes)
        + failures * _compute_log_ratio(residual, failures)
        + a * log_ratios[0]
        + b * log_ratios[1]
    )
    return leading_terms, log_ratios, arguments


def _compute_log_ratio(change: Floats, base: Floats) -> Floats:
    """Compute log((base + change) / base), or an arbitrary finite value where `base` is 0."""
    return np.log1p(np.maximum(change / np.maximum(base, 1e-100), -1 + 1e-16))


def _compute_changes(values: Floats) -> Floats:
    """Subtract prior from posterior, for `values` at the six arguments of gammaln."""
    changes: Floats = values[::2] - values[1::2]
    return changes


def _compute_remainder(x: Floats) -> Floats:
    """Compute gammaln(x) - (x log(x) - x)."""
    inverse, log_x, is_small = 1 / x, np.log(x), x < _REMAINDER_SERIES_THRESHOLD
    square = inverse * inverse
    remainder: Floats = inverse * (1 / 12 - square * (1 / 360 - square / 1260))
    remainder += _HALF_LOG_TWO_PI - log_x / 2
    small_x = x[is_small]
    remainder[is_small] = special.gammaln(small_x) - small_x * (log_x[is_small] - 1)
    return remainder


def _differentiate_remainder(x: Floats) -> tuple[Floats, Floats]:
    """Compute the first two derivatives of `_compute_remainder`.

    The asymptotic series are evaluated at x + 3, and shifted back by the polygamma recurrences.
    """
    steps = 1 / x, 1 / (x + 1), 1 / (x + 2)
    inverse = 1 / (x + 3)
    square = inverse * inverse
    first = np.log1p(3 * steps[0]) - steps[0] - steps[1] - steps[2] - inverse / 2
    first -= square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square / 240)))
    second = steps[0] ** 2 + steps[1] ** 2 + steps[2] ** 2 - 3 * steps[0] * inverse
    second += square * (1 / 2 + inverse * (1 / 6 - square * (1 / 30 - square / 42)))
    return first, second
