"""Smoothing methods, which divide probability between the seen and the unseen types.

Each returns the unseen mass, and an unnormalized weight for a type at each `spectrum.r`. The caller
scales the weights so that the seen and the unseen mass sum to 1.
"""

import numpy as np

from smallsample.estimators import laplace, m_estimate
from smallsample.unseen.spectrum import Spectrum
from smallsample.utils.arrays import Floats
from smallsample.utils.validation import check_level, check_values

type Smoothed = tuple[float, Floats]


def diagnose_simple_good_turing(spectrum: Spectrum) -> str | None:
    """Return the reason why Simple Good-Turing does not apply to `spectrum`, or None."""
    if not spectrum.count_types_seen(1):
        return "no type was seen exactly once"
    if spectrum.r.size == 1:
        return "every type was seen exactly once"
    if spectrum.line[0] >= -1:
        return f"the spectrum's slope is {spectrum.line[0]:.3g}, not below -1"
    return None


def smooth_simple_good_turing(spectrum: Spectrum, threshold: float) -> Smoothed:
    """Apply Simple Good-Turing (Gale and Sampson 1995).

    Turing's adjusted counts are used up to the first r at which they are within `threshold`
    standard deviations of the log-linear fit. The fitted counts are used from there on.
    """
    r, n_r = spectrum.r, spectrum.n_r
    fitted_counts = r * (1 + 1 / r) ** (spectrum.line[0] + 1)
    next_n_r = np.append(np.where(np.diff(r) == 1, n_r[1:], 0), 0)
    turing_counts = (r + 1) * next_n_r / n_r
    sd = (r + 1) / n_r * np.sqrt(next_n_r * (1 + next_n_r / n_r))
    use_turing = np.logical_and.accumulate(
        (next_n_r > 0) & (np.abs(turing_counts - fitted_counts) > threshold * sd)
    )
    unseen_mass = spectrum.count_types_seen(1) / spectrum.tokens
    return unseen_mass, np.where(use_turing, turing_counts, fitted_counts)


def smooth_turing_discount(spectrum: Spectrum) -> Smoothed:
    """Subtract Turing's unseen mass equally from all seen types. Laplace's rule avoids 0 and 1."""
    singletons, tokens = spectrum.count_types_seen(1), spectrum.tokens
    mass = singletons / tokens if 0 < singletons < tokens else float(laplace(singletons, tokens))
    return mass, spectrum.r - mass * tokens / spectrum.types


def smooth_m_estimate(spectrum: Spectrum, unseen_types: float, m: float) -> Smoothed:
    """Apply the m-estimate with a uniform prior. Add-k has m = k times the vocabulary size."""
    check_values(0 < m < np.inf, "m", m, "must be above 0")
    prior = 1 / (spectrum.types + unseen_types)
    unseen_mass = unseen_types * float(m_estimate(0, spectrum.tokens, prior, m))
    return unseen_mass, m_estimate(spectrum.r, spectrum.tokens, prior, m)


def smooth_witten_bell(spectrum: Spectrum) -> Smoothed:
    """Count the first occurrence of each type as one additional 'new type' event."""
    return spectrum.types / (spectrum.tokens + spectrum.types), spectrum.r


def smooth_absolute_discounting(spectrum: Spectrum, discount: float | None) -> Smoothed:
    """Subtract `discount` from each count.

    The default is Ney's n_1 / (n_1 + 2 n_2), or 1/2 if n_1 or n_2 is 0.
    """
    singletons, doubletons = spectrum.count_types_seen(1), spectrum.count_types_seen(2)
    if discount is None:
        discount = singletons / (singletons + 2 * doubletons) if singletons and doubletons else 0.5
    check_level(discount, "discount")
    return discount * spectrum.types / spectrum.tokens, spectrum.r - discount
