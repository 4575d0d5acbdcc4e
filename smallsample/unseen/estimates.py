"""Good-Turing and related estimates of the probability of each seen type and of all unseen ones."""

import html
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd
lazy from scipy import special

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.unseen import smoothing
from smallsample.unseen.spectrum import Spectrum
from smallsample.utils.arrays import Floats, Ints, count_values
from smallsample.utils.labels import AlignedArguments, align_arguments
from smallsample.utils.random import create_generator, draw_binomial
from smallsample.utils.validation import as_counts, check_level, check_values
lazy from smallsample.rates.intervals import compute_confidence_interval

# An alias is evaluated lazily, so the dataclass field does not import pandas.
type Probabilities = Floats | pd.Series

METHODS = ("simple_good_turing", "add_k", "m_estimate", "witten_bell", "absolute_discounting")
FALLBACK_METHOD = "turing_discount"
NO_SINGLETONS_WARNING = (
    "no type was seen exactly once. If singletons were filtered out, the unseen mass is too low, "
    "and Chao1 is only the number of types seen, with no new ones forecast; use the raw counts"
)
_METHOD_BY_OPTION = {"k": "add_k", "m": "m_estimate", "discount": "absolute_discounting"}
_LOOKUP_TABLE_SIZE = 2**16  # smaller counts index a table directly; the few larger ones are sorted
_MAX_TYPES_TO_SPLIT = 10**8


@dataclass(frozen=True, repr=False)
class UnseenEstimate:
    """The probabilities of seen and unseen types, as returned by `good_turing`.

    Attributes
    ----------
    method : str
        The method that was used: 'turing_discount' if Simple Good-Turing did not apply.
    unseen_mass : float
        The probability that the next token is of a new type.
    unseen_types : int or None
        The number of unseen types, if `vocabulary` or zero counts gave it.
    slope, intercept : float
        The log-linear fit to the spectrum, in natural logarithms.
    note : str or None
        Why another method was used, or what was assumed.
    probabilities : ndarray or Series
        The probability of each type, or of one type at each `r` if the input was a `Spectrum`.
    spectrum : Spectrum
        The frequency spectrum of the sample.

    Examples
    --------
    >>> result = good_turing([1] * 6 + [2, 2, 3, 5])
    >>> round(result.coverage, 3), result.chao1
    (0.667, 15.0)
    >>> lower, upper = result.interval(0.95)
    >>> lower < result.unseen_mass < upper
    True
    """

    method: str
    unseen_mass: float
    unseen_types: int | None
    slope: float
    intercept: float
    note: str | None
    probabilities: Probabilities
    spectrum: Spectrum

    def __repr__(self) -> str:
        """Show the main estimates, one per line."""
        return "\n".join(f"{name:<13}{value}" for name, value in self._format_fields().items())

    def _repr_html_(self) -> str:
        rows = (
            f"<tr><th>{name}</th><td>{html.escape(value)}</td></tr>"
            for name, value in self._format_fields().items()
        )
        return f"<table>{''.join(rows)}</table>"

    def _format_fields(self) -> dict[str, str]:
        lower, upper = self.interval()
        return {
            "sample": f"{self.spectrum.tokens:,.0f} tokens of {self.spectrum.types:,.0f} types",
            "method": self.method,
            "unseen_mass": f"{self.unseen_mass:.4g} (95% interval {lower:.4g} to {upper:.4g})",
            "chao1": f"{self.chao1:,.1f}",
            **({"note": self.note} if self.note else {}),
            **({"caution": self.caution} if self.caution else {}),
        }

    @property
    def caution(self) -> str | None:
        """A warning if the sample has no singletons, and otherwise None."""
        return None if self.spectrum.count_types_seen(1) else NO_SINGLETONS_WARNING

    @property
    def coverage(self) -> float:
        """The probability that the next token is of a type already seen."""
        return 1 - self.unseen_mass

    @property
    def per_unseen_type(self) -> float | None:
        """The probability of one unseen type, or None if their number is unknown."""
        return self.unseen_mass / self.unseen_types if self.unseen_types else None

    @property
    def chao1(self) -> float:
        """Chao's bias-corrected lower bound on the number of types, seen or not."""
        return self.spectrum.chao1

    def new_types(self, more: float) -> float:
        """Forecast the number of new types in additional tokens.

        Parameters
        ----------
        more : float
            Number of additional tokens, up to `Spectrum.horizon`: about N ln(N) / 2.

        Returns
        -------
        float
            The expected number of new types, at most `unseen_types` if that is known.
        """
        expected = self.spectrum.new_types(more)
        return expected if self.unseen_types is None else min(expected, self.unseen_types)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Compute a confidence interval for the unseen mass. It does not depend on `method`.

        This is the Clopper-Pearson interval for the proportion of singletons, with both counts
        scaled down until the variance equals Esty's. One is added to each count in the scale
        factor, so the interval never collapses. The lower bound is at most that of the normal
        approximation, since the true unseen mass may be 0.

        Parameters
        ----------
        level : float, default=0.95
            Confidence level, in (0, 1).

        Returns
        -------
        lower, upper : float
            The bounds of the interval.

        References
        ----------
        Esty, W. W. (1983). A normal limit law for a nonparametric estimator of the coverage of a
        random sample. The Annals of Statistics, 11(3).
        """
        check_level(level, "level")
        singletons, doubletons = map(self.spectrum.count_types_seen, (1, 2))
        tokens = self.spectrum.tokens
        inflation = 1 + 2 * doubletons * (tokens + 2) / (
            (singletons + 1) * (tokens - singletons + 1)
        )
        successes, trials = np.array([[singletons], [tokens]]) / inflation
        lower, upper = compute_confidence_interval(successes, trials, "clopper-pearson", level)
        sd = np.sqrt(inflation * singletons * (1 - singletons / tokens))
        normal_lower = (singletons + special.ndtri((1 - level) / 2) * sd) / tokens
        return float(np.clip(normal_lower, 0, lower[0])), float(upper[0])


def good_turing(
    counts: ArrayLike | Mapping[Any, int] | Spectrum,
    method: str = "simple_good_turing",
    *,
    threshold: float = 1.96,
    vocabulary: int | None = None,
    k: float | None = None,
    m: float | None = None,
    discount: float | None = None,
) -> UnseenEstimate:
    """Estimate the total probability of unseen types, and the probability of each seen type.

    Parameters
    ----------
    counts : array_like of int, mapping or Spectrum
        The count of each type. Labelled counts (a Series, a Counter, or a frame of names and
        counts) give labelled probabilities. A count of 0 is a known unseen type, which gets its
        part of the unseen mass.
    method : str, default='simple_good_turing'
        One of 'simple_good_turing', 'add_k', 'm_estimate', 'witten_bell' and
        'absolute_discounting'.
    threshold : float, default=1.96
        Simple Good-Turing switches from Turing's counts to the fitted line where they differ by at
        most this many standard deviations.
    vocabulary : int, optional
        The number of types, seen or not. 'add_k' and 'm_estimate' need the number of unseen types,
        and use Chao's estimate if neither this nor zero counts give it.
    k : float, optional
        Pseudo-count of 'add_k'. The default is 1.
    m : float, optional
        Prior weight of 'm_estimate'. The default is 2.
    discount : float, optional
        Discount of 'absolute_discounting', in (0, 1). The default is ``n_1 / (n_1 + 2 n_2)``.

    Returns
    -------
    UnseenEstimate
        The probabilities, an interval for the unseen mass, and forecasts of new types.

    References
    ----------
    Gale, W. A. and Sampson, G. (1995). Good-Turing frequency estimation without tears. Journal of
    Quantitative Linguistics, 2(3).

    Examples
    --------
    >>> result = good_turing([1] * 6 + [2, 2, 3, 5], vocabulary=110)
    >>> round(1 / result.unseen_mass), round(1 / result.per_unseen_type)
    (3, 300)
    """
    _check_options(method, threshold, k=k, m=m, discount=discount)
    if isinstance(counts, Spectrum):
        aligned, type_counts, spectrum, zero_count = AlignedArguments(()), None, counts, 0
    else:
        aligned = align_arguments(counts=counts)
        with aligned.label_errors():
            type_counts = _validate_counts(aligned.values[0])
        spectrum, zero_count = _build_spectrum(type_counts)
    unseen_types = _count_unseen_types(spectrum, zero_count, vocabulary)

    note = None
    if method in ("add_k", "m_estimate"):
        assumed = unseen_types or max(1, round(spectrum.chao1 - spectrum.types))
        if not unseen_types:
            note = f"no vocabulary was given, so Chao's {assumed:,} unseen types are assumed"
        if method == "add_k":
            m = (k or 1) * (spectrum.types + assumed)
        mass, weights = smoothing.smooth_m_estimate(spectrum, assumed, 2 if m is None else m)
    elif method == "witten_bell":
        mass, weights = smoothing.smooth_witten_bell(spectrum)
    elif method == "absolute_discounting":
        mass, weights = smoothing.smooth_absolute_discounting(spectrum, discount)
    elif reason := smoothing.diagnose_simple_good_turing(spectrum):
        method, note = FALLBACK_METHOD, f"Simple Good-Turing does not apply: {reason}"
        mass, weights = smoothing.smooth_turing_discount(spectrum)
    else:
        mass, weights = smoothing.smooth_simple_good_turing(spectrum, threshold)

    probabilities = (1 - mass) * weights / (weights @ spectrum.n_r)
    if type_counts is not None:
        per_unseen_type = mass / (unseen_types or 1)
        probabilities = _map_to_types(type_counts, spectrum.r, probabilities, per_unseen_type)
    labelled = aligned.attach_labels(probabilities, "probability")
    return UnseenEstimate(method, mass, unseen_types, *spectrum.line, note, labelled, spectrum)


def _check_options(method: str, threshold: float, **options: float | None) -> None:
    """Check `method` and `threshold`, and that each of `options` belongs to `method`."""
    if method not in METHODS:
        raise build_unknown_name_error("method", method, METHODS)
    for name, value in options.items():
        if value is not None and method != _METHOD_BY_OPTION[name]:
            raise InputError(
                f"{name} is for the method {_METHOD_BY_OPTION[name]}, not {method}; "
                f"omit {name}={value}, or change the method"
            )
    check_values(threshold >= 0, "threshold", threshold, "cannot be negative")
    if (k := options["k"]) is not None:
        check_values(0 < k < np.inf, "k", k, "must be above 0")


def _validate_counts(counts: Any) -> Ints:
    """Convert `counts` to a 1-D int64 array, without copying a valid one."""
    is_array = isinstance(counts, np.ndarray)
    array = np.asarray(counts) if is_array else as_counts(counts, "counts", integer=True)
    if array.dtype.kind != "i" or (array.size and array.min() < 0):
        as_counts(array, "counts", integer=True)
    if array.ndim != 1:
        raise InputError(f"counts has shape {array.shape}; give one count per type")
    return array.astype(np.int64, copy=False)


def _build_spectrum(counts: Ints) -> tuple[Spectrum, int]:
    """Build the spectrum of `counts`, and count the zeros, which it omits."""
    histogram = np.bincount(np.minimum(counts, _LOOKUP_TABLE_SIZE), minlength=1)[
        :_LOOKUP_TABLE_SIZE
    ]
    small_r = np.flatnonzero(histogram)
    large_r, large_n_r = count_values(counts[counts >= _LOOKUP_TABLE_SIZE])
    spectrum = Spectrum.of(np.append(small_r, large_r), np.append(histogram[small_r], large_n_r))
    return spectrum, int(histogram[0])


def _count_unseen_types(spectrum: Spectrum, zero_count: int, vocabulary: int | None) -> int | None:
    """Derive the number of unseen types from `vocabulary`, or else from the zero counts."""
    if vocabulary is None:
        return zero_count or None
    minimum = spectrum.types + max(zero_count, 1)
    rule = f"it must be a whole number from {minimum:.0f}, to count the unseen types too"
    check_values(vocabulary >= minimum and vocabulary % 1 == 0, "vocabulary", vocabulary, rule)
    return int(vocabulary - spectrum.types)


def _map_to_types(counts: Ints, r: Floats, probabilities: Floats, per_unseen_type: float) -> Floats:
    """Look up the probability of each of `counts`, given the `probabilities` at each `r`."""
    table = np.full(min(int(r[-1]), _LOOKUP_TABLE_SIZE) + 1, per_unseen_type)
    in_table = r < _LOOKUP_TABLE_SIZE
    table[r[in_table].astype(int)] = probabilities[in_table]
    result: Floats = table.take(counts, mode="clip")
    large = np.flatnonzero(counts >= _LOOKUP_TABLE_SIZE)
    result[large] = probabilities[np.searchsorted(r, counts[large])]
    return result


def validate_on_random_half(
    spectrum: Spectrum, seed: int = 0, **options: Any
) -> tuple[UnseenEstimate, float]:
    """Estimate from a random half of the tokens, passing `options` to `good_turing`.

    Also returns the proportion of held-out tokens whose type is not in that half.
    """
    rule = "the check takes at most 100 million"
    check_values(spectrum.types <= _MAX_TYPES_TO_SPLIT, "the number of types", spectrum.types, rule)
    counts = np.repeat(spectrum.r, spectrum.n_r.astype(int)).astype(np.int64)
    training = draw_binomial(create_generator(seed), counts, 0.5)
    held_out = counts - training
    if not training.any() or not held_out.any():
        raise build_split_error(int(counts.sum()))
    observed = float(held_out[training == 0].sum() / held_out.sum())
    return good_turing(training[training > 0], **options), observed


def build_split_error(token_count: int) -> InputError:
    """Build the error for a sample that leaves one half of the held-out check empty."""
    return InputError(f"there are too few tokens to split in two ({token_count:,}); omit --check")
