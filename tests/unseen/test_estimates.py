import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import smallsample as ss
from smallsample.unseen.estimates import METHODS
from smallsample.unseen.words import count_words_by_segment

ZIPF = 1 / np.arange(1, 20_001) / np.sum(1 / np.arange(1, 20_001))


@pytest.mark.parametrize(
    "name", ["gale_prosody", "gale_chinese_plurals", "corbet_butterflies", "dickens"]
)
def test_real_spectra_match_nltk_edger_and_vegan(reference, name):
    answer = json.loads((reference / "unseen" / "answers.json").read_text())["good_turing"][name]
    r, n_r = pd.read_csv(reference / "unseen" / f"{name}_fof.csv").to_numpy().T
    counts = np.repeat(r, n_r)
    lenient = [("edgeR_conf_1.65", 1.65)] if "edgeR_conf_1.65" in answer else []
    for tool, threshold in [("nltk", 1.96), ("edgeR", 1.96), *lenient]:
        result = ss.good_turing(counts, threshold=threshold)
        r_star = dict(zip(counts.astype(str), answer["N"] * result.probabilities, strict=True))
        assert r_star == pytest.approx(answer[tool]["r_star"], rel=1e-9)
    expected = [
        *(answer["nltk"][key] for key in ("p0", "slope", "intercept")),
        answer["vegan"]["S.chao1"],
    ]
    assert [result.unseen_mass, result.slope, result.intercept, result.chao1] == pytest.approx(
        expected, rel=1e-9
    )


def test_simple_good_turing_matches_formula():
    result = ss.good_turing([1] * 6 + [2, 2, 3, 5], vocabulary=110)
    r, z = np.array([1, 2, 3, 5]), np.array([6, 2, 1 / 1.5, 1 / 2])
    slope = np.cov(np.log(r), np.log(z))[0, 1] / np.log(r).var(ddof=1)
    smooth = (r + 1) ** (slope + 1) / r**slope
    assert (result.method, result.slope) == ("simple_good_turing", pytest.approx(slope))
    assert result.probabilities[[0, 6, 8, 9]] == pytest.approx(
        2 / 3 * smooth / (smooth @ [6, 2, 1, 1])
    )
    assert [result.unseen_mass, result.per_unseen_type] == pytest.approx([1 / 3, 1 / 300])


@pytest.mark.parametrize(
    ("counts", "reason"),
    [
        ([1] * 5, "every type"),
        ([9, 4, 3], "no type"),
        ([1], "every type"),
        ([1, 2, 2, 3, 3, 3], "slope"),
    ],
)
def test_reports_fallback_method_and_reason(counts, reason):
    result = ss.good_turing(counts)
    assert result.method == "turing_discount"
    assert reason in result.note
    assert 0 <= result.interval()[0] < result.unseen_mass < result.interval()[1] <= 1


@pytest.mark.parametrize("method", METHODS)
def test_probabilities_are_positive_and_sum_to_one(method):
    rng = np.random.default_rng(1)
    samples = [[1], [7], [1] * 9, [2, 2], [1, 10**12, 70_000]]
    for counts in samples + [
        rng.zipf(rng.uniform(1.6, 4), rng.integers(1, 300)) for _ in range(100)
    ]:
        result = ss.good_turing(counts, method)
        assert result.probabilities.sum() + result.unseen_mass == pytest.approx(1, abs=1e-12)
        assert min(result.probabilities.min(), result.unseen_mass) > 0


@pytest.mark.parametrize(
    ("method", "options", "expected"),
    [
        ("add_k", {"k": 0.5, "vocabulary": 5}, np.array([3.5, 2.5, 1.5, 1]) / 8.5),
        ("m_estimate", {"m": 10, "vocabulary": 5}, np.array([5, 4, 3, 4]) / 16),
        ("witten_bell", {}, np.array([3, 2, 1, 3]) / 9),
        ("absolute_discounting", {}, np.array([8 / 3, 5 / 3, 2 / 3, 1]) / 6),
    ],
)
def test_other_smoothers_match_formulas(method, options, expected):
    result = ss.good_turing({"a": 3, "b": 2, "c": 1}, method, **options)
    assert [*result.probabilities, result.unseen_mass] == pytest.approx(expected)


def test_zero_counts_divide_unseen_mass():
    result = ss.good_turing([0, 1, 1, 0, 1, 2, 5])
    assert result.probabilities[[0, 3]] == pytest.approx([0.15, 0.15])
    assert result.probabilities.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "counts", [[2.5, 1], np.array([2.5]), [-1, 2], [], [0, 0], [np.nan], [[1, 2]], ["a"]]
)
def test_rejects_invalid_counts(counts):
    with pytest.raises(ss.InputError):
        ss.good_turing(counts)


@pytest.mark.parametrize("probabilities", [ZIPF, np.full(500, 1 / 500), np.full(20, 1 / 20)])
@pytest.mark.parametrize("tokens", [60, 1500])
def test_interval_covers_unseen_mass(probabilities, tokens):
    is_covered = []
    for counts in np.random.default_rng(2).multinomial(tokens, probabilities, 400):
        lower, upper = ss.good_turing(counts[counts > 0]).interval()
        is_covered.append(lower <= probabilities[counts == 0].sum() <= upper)
    assert np.mean(is_covered) >= 0.93


@pytest.mark.parametrize(("sample_ratio", "tolerance"), [(0.5, 0.03), (1, 0.05), (3, 0.15)])
def test_new_types_match_expectation(sample_ratio, tolerance):
    samples = np.random.default_rng(3).multinomial(5000, ZIPF, 10)
    expected = ((1 - ZIPF) ** 5000 * (1 - (1 - ZIPF) ** (5000 * sample_ratio))).sum()
    results = [ss.good_turing(counts[counts > 0]) for counts in samples]
    assert np.mean([result.new_types(5000 * sample_ratio) for result in results]) == pytest.approx(
        expected, rel=tolerance
    )
    with pytest.raises(ss.InputError, match="support a forecast"):
        results[0].new_types(10**6)


def test_recovers_zipf_exponent():
    counts = np.rint(1e7 / np.arange(1, 3000) ** 1.3)
    assert ss.good_turing(counts).spectrum.zipf_exponent == pytest.approx(1.3, abs=0.001)


def test_word_counts_do_not_depend_on_chunk_boundaries():
    text = "Don\u2019t 'stop'\u2014don't;CAFE\u0301, caf\u00e9\nनमस्ते x_y 42"
    expected = Counter({"don't": 2, "stop": 1, "caf\u00e9": 2, "नमस्ते": 1, "x": 1, "y": 1, "42": 1})
    for size in range(1, len(text) + 1):
        words, counts = count_words_by_segment(
            text[i : i + size] for i in range(0, len(text), size)
        )
        assert dict(zip(words, counts.sum(axis=1), strict=True)) == expected


def test_counts_vocabulary_larger_than_buffer(monkeypatch):
    monkeypatch.setattr("smallsample.unseen.words._MAX_BUFFER_BYTES", 2000)
    monkeypatch.setattr("smallsample.unseen.words._CHUNK_SIZE", 512)
    words = [f"w{number}" for number in np.random.default_rng(0).zipf(1.3, 20_000)]
    assert ss.count_words(", ".join(words).upper()) == Counter(words)
