"""All estimates from one sample of tokens, with an optional held-out check.

Words occur in bursts, so the next passage of a text has more new words than independent tokens
would. For a text, the interval, the new types and the check therefore use contiguous passages.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse, special

from smallsample.unseen.estimates import (
    UnseenEstimate,
    build_split_error,
    good_turing,
    validate_on_random_half,
)
from smallsample.unseen.spectrum import MAX_RARE_COUNT, PoissonMixture, Spectrum
from smallsample.unseen.words import WordCounts
from smallsample.utils.arrays import Ints

PASSAGE_COUNT = 10
_MIN_TOKENS_FOR_PASSAGES = 50


class SummaryOptions(NamedTuple):
    """Options of `summarize_sample`.

    `settings` are keyword arguments of `good_turing`. `more` is the number of additional tokens in
    the forecast, by default the sample size. A `seed` requests the held-out check.
    """

    settings: Mapping[str, Any]
    level: float
    more: float | None = None
    seed: int | None = None


class PassageForecast(NamedTuple):
    """The expected `proportion` of new words in the next `tokens` words, with its interval."""

    tokens: int
    proportion: float
    lower: float
    upper: float


class HoldoutCheck(NamedTuple):
    """The unseen mass `predicted` from half of the sample, and that `observed` in the other half.

    A text is split in the middle, and `next_passage` is the proportion of new words in the passage
    after the split. The field names are JSON keys.
    """

    predicted: float
    lower: float
    upper: float
    observed: float
    next_passage: float | None = None


@dataclass(frozen=True)
class UnseenSummary:
    """The estimates, the unseen mass's interval at `level`, and the new types in `more` tokens."""

    estimates: UnseenEstimate
    level: float
    lower: float
    upper: float
    more: float
    new_types: float
    passage: PassageForecast | None
    check: HoldoutCheck | None


def summarize_sample(
    sample: Ints | Spectrum | WordCounts, options: SummaryOptions
) -> UnseenSummary:
    """Estimate from counts, a spectrum or a text. A text's interval also spans its next passage."""
    counts = sample.counts.sum(axis=1) if isinstance(sample, WordCounts) else sample
    estimates = good_turing(counts, **options.settings)
    lower, upper = estimates.interval(options.level)
    more = estimates.spectrum.tokens if options.more is None else options.more
    new_types, passage, check = estimates.new_types(more), None, None
    if isinstance(sample, WordCounts) and (passage_counts := count_by_passage(sample)) is not None:
        passage = forecast_next_passage(passage_counts, options.level)
        lower, upper = min(lower, passage.lower), max(upper, passage.upper)
        new_types = forecast_new_words(passage_counts, more)
        if estimates.unseen_types is not None:
            new_types = min(new_types, estimates.unseen_types)
    if options.seed is not None and isinstance(sample, WordCounts):
        check = _validate_on_second_half(sample, options)
    elif options.seed is not None:
        half, observed = validate_on_random_half(
            estimates.spectrum, options.seed, **options.settings
        )
        check = HoldoutCheck(half.unseen_mass, *half.interval(options.level), observed)
    return UnseenSummary(estimates, options.level, lower, upper, more, new_types, passage, check)


def _validate_on_second_half(text: WordCounts, options: SummaryOptions) -> HoldoutCheck:
    first_half, new_in_passage, new_in_second_half = split_text(text)
    summary = summarize_sample(first_half, SummaryOptions(options.settings, options.level))
    predicted = summary.passage.proportion if summary.passage else summary.estimates.unseen_mass
    return HoldoutCheck(predicted, summary.lower, summary.upper, new_in_second_half, new_in_passage)


def count_by_passage(text: WordCounts) -> sparse.csr_array | None:
    """Sum the segments of `text` into counts of shape (words, passages), a tenth to each passage.

    Returns None if `text` is too short to divide.
    """
    sizes = text.counts.sum(axis=0)  # tokens per segment
    if sizes.sum() < _MIN_TOKENS_FOR_PASSAGES:
        return None
    passages = (PASSAGE_COUNT * (np.cumsum(sizes) - sizes / 2) / sizes.sum()).astype(int)
    membership = np.eye(PASSAGE_COUNT, dtype=np.int64)[np.minimum(passages, PASSAGE_COUNT - 1)]
    membership = membership[:, sizes @ membership > 0]
    return text.counts @ sparse.csr_array(membership) if membership.shape[1] >= 3 else None


def forecast_new_words(passage_counts: sparse.csr_array, more: float) -> float:
    """Forecast the new words in `more` tokens from the number of passages that hold each word.

    A name that is repeated within one passage is as rare as a singleton, which its count hides.
    """
    incidence = np.bincount(np.diff(passage_counts.indptr), minlength=MAX_RARE_COUNT + 1)
    mixture = PoissonMixture.fit(incidence[1 : MAX_RARE_COUNT + 1].astype(float))
    return mixture.predict_new_types(more / passage_counts.sum())


def forecast_next_passage(passage_counts: sparse.csr_array, level: float) -> PassageForecast:
    """Hold out each passage in turn, and measure the proportion of words unique to it.

    The interval is Student's prediction interval on the arcsine scale, with at least the binomial
    variance.
    """
    is_unique = np.diff(passage_counts.indptr) == 1
    new_tokens, tokens = passage_counts[is_unique].sum(axis=0), passage_counts.sum(axis=0)
    angles = np.arcsin(np.sqrt(new_tokens / tokens))
    variance = max(angles.var(ddof=1), 1 / (4 * tokens.mean())) * (1 + 1 / tokens.size)
    margin = special.stdtrit(tokens.size - 1, (1 + level) / 2) * np.sqrt(variance)
    proportion = new_tokens.sum() / tokens.sum()
    bounds = np.arcsin(np.sqrt(proportion)) + np.array([-margin, margin])
    lower, upper = np.sin(np.clip(bounds, 0, np.pi / 2)) ** 2
    return PassageForecast(round(tokens.mean()), float(proportion), float(lower), float(upper))


def split_text(text: WordCounts) -> tuple[WordCounts, float, float]:
    """Split `text` at the segment boundary nearest to its middle.

    Returns the first half, and the proportion of tokens that are new to it in the next passage and
    in the whole second half.
    """
    sizes = text.counts.sum(axis=0)
    ends = np.cumsum(sizes)
    split = 1 + int(np.abs(ends - ends[-1] / 2).argmin())
    if not 0 < ends[split - 1] < ends[-1]:
        raise build_split_error(int(ends[-1]))
    is_seen = text.counts[:, :split].sum(axis=1) > 0
    first_half = WordCounts(list(compress(text.words, is_seen)), text.counts[is_seen][:, :split])
    new_tokens, later_tokens = text.counts[~is_seen].sum(axis=0)[split:], np.cumsum(sizes[split:])
    passage_size = ends[split - 1] / PASSAGE_COUNT
    last = int(np.where(later_tokens > 0, np.abs(later_tokens - passage_size), np.inf).argmin())
    new_in_passage = float(new_tokens[: last + 1].sum() / later_tokens[last])
    return first_half, new_in_passage, float(new_tokens.sum() / later_tokens[-1])
