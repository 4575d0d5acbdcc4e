"""The frequency spectrum of a sample, and the forecast of new types that follows from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import optimize, special

from smallsample.errors import InputError
from smallsample.utils.arrays import Floats
from smallsample.utils.labels import align_arguments
from smallsample.utils.validation import as_counts, check_values

MAX_RARE_COUNT = 10  # more frequent types carry almost no information about unseen ones
_POISSON_RATES = np.geomspace(0.002, 30, 160)
_REWEIGHTING_ITERATIONS = 4
# Relative weights of the singletons, the other rare counts, and the Good-Toulmin series.
_RESIDUAL_WEIGHTS = np.array([100, *[1] * (MAX_RARE_COUNT - 1), 4])


@dataclass(frozen=True)
class Spectrum:
    """A frequency spectrum: the number of types that were seen once, twice, and so on.

    Build one with `Spectrum.of`, which validates its input. `good_turing` accepts a spectrum in
    place of counts.

    Attributes
    ----------
    r : ndarray
        The distinct positive counts, in increasing order.
    n_r : ndarray
        The number of types with each count. All are positive.

    References
    ----------
    Good, I. J. (1953). The population frequencies of species and the estimation of population
    parameters. Biometrika, 40.

    Examples
    --------
    >>> spectrum = Spectrum.of([1, 2, 5], [6, 2, 1])
    >>> spectrum.tokens, spectrum.types, spectrum.count_types_seen(1), spectrum.chao1
    (15.0, 9.0, 6.0, 14.0)
    """

    r: Floats
    n_r: Floats

    @classmethod
    def of(cls, r: ArrayLike, n_r: ArrayLike) -> Spectrum:
        """Build a spectrum from rows in any order.

        Parameters
        ----------
        r : array_like of int
            Distinct counts. A row with ``r = 0`` is dropped.
        n_r : array_like of int
            Number of types with each count. A row with ``n_r = 0`` is dropped.

        Returns
        -------
        Spectrum
            The rows, sorted by `r`.

        Examples
        --------
        >>> Spectrum.of([2, 0, 1], [3, 9, 5]).n_r.tolist()
        [5.0, 3.0]
        """
        aligned = align_arguments(r=r, n_r=n_r)
        with aligned.label_errors():
            counts = as_counts(aligned.values[0], "r", integer=True)
            type_counts = as_counts(aligned.values[1], "n_r", integer=True)
        if counts.ndim != 1 or counts.shape != type_counts.shape:
            raise InputError(
                f"r has shape {counts.shape} and n_r {type_counts.shape}; give one n_r for each r"
            )
        order = np.argsort(counts)
        counts, type_counts = counts[order], type_counts[order]
        if (np.diff(counts) == 0).any():
            duplicate = counts[np.argmin(np.diff(counts))]
            raise InputError(f"r = {duplicate:.0f} is listed twice; give one n_r for each r")
        is_positive = (counts > 0) & (type_counts > 0)
        if not is_positive.any():
            raise InputError("nothing was seen: there is no count above 0")
        return cls(counts[is_positive], type_counts[is_positive])

    @cached_property
    def tokens(self) -> float:
        """The sample size, N."""
        return float(self.r @ self.n_r)

    @cached_property
    def types(self) -> float:
        """The number of distinct types seen."""
        return float(self.n_r.sum())

    @cached_property
    def densities(self) -> Floats:
        """Gale and Sampson's Z_r: `n_r` averaged over the gap between the adjacent values of r."""
        previous_r = np.append(0, self.r[:-1])
        next_r = np.append(self.r[1:], 2 * self.r[-1] - previous_r[-1])
        densities: Floats = 2 * self.n_r / (next_r - previous_r)
        return densities

    @cached_property
    def line(self) -> tuple[float, float]:
        """The slope and intercept of ln(Z_r) against ln(r). NaN if there is only one r."""
        if self.r.size < 2:
            return np.nan, np.nan
        return fit_line(np.log(self.r), np.log(self.densities))

    @property
    def chao1(self) -> float:
        """Chao's bias-corrected lower bound on the number of types, seen or not."""
        singletons, doubletons = self.count_types_seen(1), self.count_types_seen(2)
        return self.types + singletons * max(singletons - 1, 0) / (2 * (doubletons + 1))

    @property
    def horizon(self) -> float:
        """The largest argument of `new_types`: N ln(N) / 2 tokens, and at least N."""
        return self.tokens * max(1.0, float(np.log(self.tokens)) / 2)

    @property
    def zipf_exponent(self) -> float:
        """Minus the slope of log count against log rank, weighting each decade of ranks equally."""
        if self.types < 2:
            return np.nan
        ranks = np.geomspace(1, self.types, 200).round()
        counts = self.r[::-1][np.searchsorted(np.cumsum(self.n_r[::-1]), ranks)]
        return 0.0 - fit_line(np.log(ranks), np.log(counts))[0]

    @cached_property
    def _mixture(self) -> PoissonMixture:
        rare_counts = [self.count_types_seen(r) for r in range(1, MAX_RARE_COUNT + 1)]
        return PoissonMixture.fit(np.array(rare_counts))

    def count_types_seen(self, times: int) -> float:
        """Count the types that have a given count.

        Parameters
        ----------
        times : int
            The count, such as 1 for singletons.

        Returns
        -------
        float
            The number of types seen exactly `times` times.
        """
        return float(self.n_r[self.r == times].sum())

    def new_types(self, more: float) -> float:
        """Forecast the number of new types in additional tokens.

        Parameters
        ----------
        more : float
            Number of additional tokens, from 0 to `horizon`. No estimator is reliable much beyond
            N ln(N).

        Returns
        -------
        float
            The expected number of types that the sample does not contain.

        References
        ----------
        Efron, B. and Thisted, R. (1976). Estimating the number of unseen species: how many words
        did Shakespeare know? Biometrika, 63(3).
        """
        rule = f"{self.tokens:,.0f} tokens support a forecast for 0 to {self.horizon:,.0f} more"
        check_values(0 <= more <= self.horizon, "more", more, rule)
        return self._mixture.predict_new_types(more / self.tokens)

    def compute_cumulative_proportions(self, points: int = 400) -> tuple[Floats, Floats]:
        """Compute the proportion of tokens that the most frequent types account for.

        Parameters
        ----------
        points : int, default=400
            Maximum number of ranks.

        Returns
        -------
        ranks : ndarray
            Frequency ranks, evenly spaced on a log scale.
        proportions : ndarray
            The proportion of tokens in the types up to each rank.
        """
        ranks = np.unique(np.geomspace(1, self.types, points).round())
        cumulative_types = np.append(0, np.cumsum(self.n_r[::-1]))
        cumulative_tokens = np.append(0, np.cumsum((self.r * self.n_r)[::-1]))
        return ranks, np.interp(ranks, cumulative_types, cumulative_tokens / self.tokens)


def fit_line(x: Floats, y: Floats) -> tuple[float, float]:
    """Fit a line by least squares, and return (slope, intercept)."""
    slope, intercept = np.polyfit(x, y, 1)
    return float(slope), float(intercept)


@dataclass(frozen=True)
class PoissonMixture:
    """Poisson `rates` per sample, and the number of `singletons` attributed to each rate."""

    rates: Floats
    singletons: Floats

    @classmethod
    def fit(cls, rare: Floats) -> Self:
        """Fit the mixture to `rare`, the numbers of types seen 1 to MAX_RARE_COUNT times.

        The fit is by iteratively reweighted non-negative least squares. It reproduces the
        singletons, and is pulled towards the Good-Toulmin series for a second sample of equal size,
        which is nearly unbiased. The series has Euler's damping, as in Efron and Thisted (1976).
        """
        rates = _POISSON_RATES
        if not rare[0]:
            return cls(rates, np.zeros_like(rates))
        r = np.arange(1, MAX_RARE_COUNT + 1)
        truncated_pmf = rates ** r[:, None] / special.factorial(r)[:, None]
        truncated_pmf /= truncated_pmf.sum(axis=0)
        series = -((-1.0) ** r) * special.bdtrc(r - 1, MAX_RARE_COUNT, 0.5)
        design = np.vstack([truncated_pmf, truncated_pmf[0] * _compute_new_per_singleton(rates, 1)])
        observed, fitted = np.append(rare, series @ rare), rare
        for _ in range(_REWEIGHTING_ITERATIONS):
            weights = _RESIDUAL_WEIGHTS / np.sqrt(np.append(fitted, series**2 @ fitted) + 1)
            types = optimize.nnls(design * weights[:, None], observed * weights, maxiter=10_000)[0]
            fitted = truncated_pmf @ types
        return cls(rates, truncated_pmf[0] * types * rare[0] / fitted[0])

    def predict_new_types(self, samples: float) -> float:
        """Predict the new types in `samples` times N more tokens: increasing and concave."""
        return float(self.singletons @ _compute_new_per_singleton(self.rates, samples))


def _compute_new_per_singleton(rates: Floats, samples: float) -> Floats:
    """Compute the expected new types in `samples` more samples, per singleton of each rate."""
    new_types: Floats = -np.expm1(-rates * samples) / rates
    return new_types
