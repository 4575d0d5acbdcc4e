"""Plots of type counts: the frequency spectrum, and cumulative probability by rank."""

from collections.abc import Mapping

import numpy as np
lazy from matplotlib.axes import Axes

from smallsample.errors import InputError
from smallsample.plotting.charts import LineChart, Panel, Series
from smallsample.unseen.estimates import UnseenEstimate
from smallsample.unseen.spectrum import Spectrum
lazy from smallsample.plotting.lines import plot_lines

MAX_SAMPLES = 24


def plot_spectrum(result: UnseenEstimate | Spectrum, ax: Axes | None = None) -> Axes:
    """Plot how many types were seen r times, with the line that Simple Good-Turing fits.

    Parameters
    ----------
    result : UnseenEstimate or Spectrum
        The result of `good_turing`, or a frequency spectrum.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    References
    ----------
    Gale, W. A. and Sampson, G. (1995). Good-Turing frequency estimation without tears.
    *Journal of Quantitative Linguistics*, 2(3), 217-237.

    Examples
    --------
    >>> import smallsample as ss
    >>> from matplotlib.figure import Figure
    >>> result = ss.good_turing([1, 1, 1, 1, 2, 2, 3, 5])
    >>> ss.plot_spectrum(result, ax=Figure().add_subplot()).get_xlabel()
    'r'
    """
    return plot_lines(build_spectrum_chart([("Spectrum", _get_spectrum(result))]), ax)


def plot_zipf(
    results: UnseenEstimate | Spectrum | Mapping[str, UnseenEstimate | Spectrum],
    ax: Axes | None = None,
) -> Axes:
    """Plot the cumulative probability of the types by rank.

    Parameters
    ----------
    results : UnseenEstimate, Spectrum, or mapping of str to either
        The result of `good_turing` or a frequency spectrum, or several of them by name.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import smallsample as ss
    >>> from matplotlib.figure import Figure
    >>> result = ss.good_turing([1, 1, 1, 1, 2, 2, 3, 5])
    >>> ss.plot_zipf({"pond": result}, ax=Figure().add_subplot()).get_ylabel()
    'cumulative probability'
    """
    results_by_name = results if isinstance(results, Mapping) else {"sample": results}
    return plot_lines(
        build_zipf_chart(
            [(str(name), _get_spectrum(results_by_name[name])) for name in results_by_name]
        ),
        ax,
    )


def _get_spectrum(result: object) -> Spectrum:
    spectrum = result.spectrum if isinstance(result, UnseenEstimate) else result
    if not isinstance(spectrum, Spectrum):
        raise InputError(
            f"expected the result of good_turing, or a Spectrum; got {type(result).__name__}"
        )
    return spectrum


def build_spectrum_chart(spectra: list[tuple[str, Spectrum]]) -> LineChart:
    """Build a panel for each (name, spectrum) pair, with the fitted line."""
    panels = []
    for name, spectrum in spectra:
        r, (slope, intercept) = spectrum.r, spectrum.line
        series = [
            Series("N_r: types seen r times", r, points=spectrum.n_r, style=7),
            Series("Z_r: N_r spread over the gaps", r, points=spectrum.densities, style=1),
            Series("fitted line", r, line=np.exp(intercept) * r**slope, style=0),
        ]
        slope_text = f": slope {slope:.3f}" if np.isfinite(slope) else ""
        panels.append(Panel(series, title=name + slope_text))
    return LineChart("r", "types", panels, x_log=True, y_log=True)


def build_zipf_chart(spectra: list[tuple[str, Spectrum]]) -> LineChart:
    """Build a line of cumulative probability by rank for each (name, spectrum) pair."""
    series = []
    for name, spectrum in spectra:
        ranks, proportions = spectrum.compute_cumulative_proportions()
        label = f"{name} (exponent {spectrum.zipf_exponent:.2f})"
        series.append(Series(label, ranks, line=proportions))
    return LineChart("rank of the type", "cumulative probability", [Panel(series)], x_log=True)
