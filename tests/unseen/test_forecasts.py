import io
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

import smallsample as ss
from smallsample.plotting.spectra import plot_spectrum, plot_zipf
from smallsample.unseen.summary import (
    SummaryOptions,
    count_by_passage,
    forecast_next_passage,
    split_text,
    summarize_sample,
)
from smallsample.unseen.words import count_words_by_segment

BIRDS = {"wren": 1, "rook": 7, "jay": 1, "tit": 2, "owl": 1}


@pytest.mark.parametrize(
    ("name", "low", "high"), [("shakespeare", 11_380, 11_480), ("corbet_butterflies", 75, 79)]
)
def test_forecasts_match_published_values(reference, name, low, high):
    spectrum = ss.Spectrum.of(*pd.read_csv(reference / "unseen" / f"{name}_fof.csv").to_numpy().T)
    assert low < spectrum.new_types(spectrum.tokens) < high


def test_forecast_matches_alternating_series_with_pooled_tail():
    spectrum = ss.Spectrum.of([1, 2, 3, 4, 5, 6, 31], [60, 25, 12, 6, 3, 1, 20])
    assert spectrum.new_types(spectrum.tokens) == pytest.approx(60 - 25 + 12 - 6 + 3 - 1, abs=1)


def test_forecast_is_concave_and_ignores_frequent_types():
    rng = np.random.default_rng(4)
    for _ in range(60):
        counts = np.append(1, rng.integers(1, rng.integers(2, 14), rng.integers(1, 200)))
        baseline, with_frequent_types = (
            ss.good_turing(value) for value in (counts, [*counts, 11, 40, 41, 9001])
        )
        tokens = baseline.spectrum.tokens
        more = np.linspace(0, baseline.spectrum.horizon, 40)
        curve = np.array([baseline.new_types(value) for value in more])
        assert curve[0] == 0
        assert (np.diff(curve) > 0).all()
        assert (np.diff(curve, 2) < 1e-9).all()
        assert baseline.new_types(1e-6) == pytest.approx(
            1e-6 * (counts == 1).sum() / tokens, rel=1e-4
        )
        assert with_frequent_types.new_types(with_frequent_types.spectrum.tokens) == pytest.approx(
            baseline.new_types(tokens)
        )


def generate_chapters(rng, chapter_count):
    """Common words, with a few names that each chapter repeats and no other has."""
    for chapter in range(chapter_count):
        common = [f"w{value}" for value in rng.zipf(1.6, 400)]
        names = [f"c{chapter}n{value}" for value in rng.integers(0, 4, rng.integers(10, 60))]
        yield from rng.permutation(common + names).tolist()


def test_interval_covers_next_passage_of_bursty_text():
    rng, is_covered, is_covered_without_order = np.random.default_rng(5), [], []
    for _ in range(25):
        words = list(generate_chapters(rng, 22))
        split = len(words) * 10 // 11
        seen = Counter(words[:split])
        new = np.mean([word not in seen for word in words[split:]])
        summary = summarize_sample(
            count_words_by_segment([" ".join(words[:split])]), SummaryOptions({}, 0.95)
        )
        is_covered.append(summary.lower <= new <= summary.upper)
        is_covered_without_order.append(new <= ss.good_turing(seen).interval()[1])
    assert np.mean(is_covered) >= 0.88
    assert np.mean(is_covered_without_order) < 0.2


@pytest.mark.parametrize("buffer_bytes", [300, 2**25])
def test_passage_forecast_and_split_match_direct_count(monkeypatch, buffer_bytes):
    monkeypatch.setattr("smallsample.unseen.words._MAX_BUFFER_BYTES", buffer_bytes)
    words = [f"{value % 10**6:06}," for value in np.random.default_rng(6).zipf(1.2, 2560)]
    text = count_words_by_segment(f"{word} " for word in words)
    tenths = [words[start : start + 256] for start in range(0, 2560, 256)]
    total = Counter(words)
    unique_tokens = sum(
        n for tenth in tenths for word, n in Counter(tenth).items() if n == total[word]
    )
    assert forecast_next_passage(count_by_passage(text), 0.95)[:2] == (
        256,
        pytest.approx(unique_tokens / 2560),
    )
    first, _, new_in_second_half = split_text(text)
    assert dict(zip(first.words, first.counts.sum(axis=1), strict=True)) == Counter(
        word[:6] for word in words[:1280]
    )
    seen = set(words[:1280])
    assert new_in_second_half == pytest.approx(np.mean([word not in seen for word in words[1280:]]))


@pytest.mark.parametrize("container", [list, tuple, iter, np.array, pd.Series, pl.Series, pa.array])
def test_separate_texts_are_not_joined(container):
    assert ss.count_words(container(["warm soup", "cold soup"])) == {
        "warm": 1,
        "cold": 1,
        "soup": 2,
    }


def test_count_words_accepts_files_and_missing_values_and_rejects_non_text():
    assert ss.count_words(io.StringIO("a b\nb")) == {"a": 1, "b": 2}
    assert ss.count_words(pd.DataFrame({"review": ["a", None, "b"]})) == {"a": 1, "b": 1}
    assert ss.count_words([]) == {}
    for invalid in ([1, 2], [["a"]], b"a", 3, pd.DataFrame({"a": ["x"], "b": ["y"]})):
        with pytest.raises(ss.InputError):
            ss.count_words(invalid)


def test_probabilities_keep_labels():
    baseline = ss.good_turing(list(BIRDS.values())).probabilities
    columns = {"bird": list(BIRDS), "n": list(BIRDS.values())}
    for counts in (Counter(BIRDS), pd.Series(BIRDS), pl.DataFrame(columns), pa.table(columns)):
        result = ss.good_turing(counts).probabilities
        assert result.to_dict() == dict(zip(BIRDS, baseline, strict=True))
    for column in (pl.Series(columns["n"]), pa.array(columns["n"])):
        assert ss.good_turing(column).probabilities == pytest.approx(baseline)
    with pytest.raises(ss.InputError, match="rook"):
        ss.good_turing(BIRDS | {"rook": -1})


def test_representation_shows_estimate_and_caution():
    assert "0.25 (95% interval" in repr(ss.good_turing(BIRDS))
    assert ss.good_turing(BIRDS).caution is None
    assert "filtered out" in ss.good_turing([2, 3, 9])._repr_html_()


def test_plots_draw_on_ax_argument():
    left, right = Figure().subplots(1, 2)
    result = ss.good_turing(BIRDS)
    assert plot_spectrum(result, ax=left) is left
    assert left.lines[0].get_xydata().tolist() == [[1, 3], [2, 1], [7, 1]]
    assert plot_zipf({"wood": result}, ax=right) is right
    assert right.lines[0].get_ydata() == pytest.approx(np.cumsum([7, 2, 1, 1, 1]) / 12)


def test_new_words_forecast_allows_for_bursts():
    # Each of 400 chapters draws from a common vocabulary, and repeats five names of its own.
    rng = np.random.default_rng(3)
    chapters = [
        [f"w{index}" for index in rng.integers(300, size=80)]
        + [f"name{chapter}x{index}" for index in range(5)] * 4
        for chapter in range(400)
    ]
    text = count_words_by_segment(" ".join(chapter) + " " for chapter in chapters)
    assert summarize_sample(text, SummaryOptions({}, 0.95)).new_types == pytest.approx(
        2000, rel=0.1
    )
