"""Test samples, window counts, and the standard errors of simulated means."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import GRID

import smallsample as ss
from smallsample.experiment import sampling
from smallsample.experiment.outcomes import enumerate_outcomes, parse_size
from smallsample.experiment.sampling import draw_keyed_sample, draw_samples
from smallsample.experiment.window_variance import build_variance_function

LAPLACE = {"name": "Laplace", "estimator": "laplace"}


def compute_window_outcome(draws, start, size):
    """Return the successes and trials of one window, counted one draw at a time."""
    s = n = 0
    while start + n < len(draws) and (
        n < size.length or s < size.successes or n - s < size.failures
    ):
        s, n = s + int(draws[start + n]), n + 1
    return s, n


def test_r_generator_reproduces_published_samples():
    samples = draw_samples("r", 123, [(p, 100_500) for p in GRID])
    totals = [sum(int(chunk.sum()) for chunk in sample) for sample in samples]
    assert totals[:3] + totals[-2:] == [1029, 4995, 10286, 95407, 99483]


def test_sample_depends_only_on_seed_and_p():
    study = {"trials": 5000, "probabilities": [0.15], "sizes": [3], "methods": [LAPLACE]}
    superset = ss.evaluate(study | {"probabilities": [0.1, 3 * 0.05, 0.8], "sizes": [3, 70_000]})
    matching = superset[(superset["p"] == 0.15) & (superset["size"] == "3")].reset_index(drop=True)
    pd.testing.assert_frame_equal(ss.evaluate(study), matching, check_exact=True)
    assert ss.evaluate(study | {"seed": 1})["mae"][0] != matching["mae"][0]


@pytest.mark.parametrize("p", [0.03, 0.5, 0.9])
@pytest.mark.parametrize("texts", [[1, 5, "4s4f", "2s5f", "0s2f", "3s0f"], [2, 260]])
def test_counts_windows_across_chunks_and_past_sample_end(p, texts, monkeypatch):
    sizes = [parse_size(text) for text in texts]
    (draws,) = draw_keyed_sample(5, p, 700 + max(size.length for size in sizes))
    monkeypatch.setattr(sampling, "CHUNK_SIZE", 64)
    histograms = sampling.count_windows(np.array_split(draws, 13), p, sizes, 701)
    for size in sizes:
        actual = {(s, n): count for s, n, count in zip(*histograms[size], strict=True)}
        assert actual == Counter(compute_window_outcome(draws, start, size) for start in range(701))


def test_simulated_metrics_match_direct_computation():
    (draws,) = draw_keyed_sample(3, 0.3, 1006)
    errors = np.abs((np.convolve(draws, np.ones(7), "valid") + 1) / 9 - 0.3)
    row = ss.evaluate(
        {"seed": 3, "trials": 1000, "probabilities": [0.3], "sizes": [7], "methods": [LAPLACE]}
    ).iloc[0]
    assert [row["mae"], row["rmse"], row["sd"]] == pytest.approx(
        [errors.mean(), np.sqrt((errors**2).mean()), errors.std()]
    )


@pytest.mark.parametrize(
    ("text", "p", "length", "tolerance"),
    [(4, 0.3, 9, 1e-10), (9, 0.1, 14, 1e-10), ("1s2f", 0.45, 18, 5e-3)],
)
def test_variance_of_mean_matches_full_enumeration(text, p, length, tolerance):
    size, count = parse_size(text), 6 if text != "1s2f" else 4
    means, weights = [], []
    for draws in itertools.product([0, 1], repeat=length):
        outcomes = [compute_window_outcome(draws, start, size) for start in range(count)]
        means.append(sum(abs((s + 1) / (n + 2) - p) for s, n in outcomes) / count)
        weights.append(p ** sum(draws) * (1 - p) ** (length - sum(draws)))
    exact = enumerate_outcomes(size, p)
    actual = build_variance_function(size, p, exact, count)(
        np.abs((exact.successes + 1) / (exact.trials + 2) - p)
    )
    assert actual == pytest.approx(np.cov(means, aweights=weights, ddof=0), rel=tolerance)


@pytest.mark.parametrize(("centre", "trials"), [(0.003, 30_000), (0.3, 5000), (0.98, 20_000)])
def test_confidence_bands_have_nominal_coverage(centre, trials):
    grid = centre + 1e-9 * np.arange(1000)  # a thousand independent samples
    errors = ss.evaluate(
        {"trials": trials, "probabilities": grid, "sizes": [7, 100, "2s5f"], "methods": [LAPLACE]}
    )
    covered = (errors["mae"] - errors["exact_mae"]).abs() <= 1.96 * errors["mae_se"]
    assert covered.groupby(errors["size"]).mean().between(0.93, 0.97).all()


@pytest.mark.parametrize("p", [2e-4, 1 - 2e-4])
@pytest.mark.parametrize("text", ["1s1f", "2s5f", "4s4f"])
def test_rare_event_variance_matches_simulation(p, text):
    size, window_count, rng = parse_size(text), 10**9, np.random.default_rng(0)
    exact = enumerate_outcomes(size, p)
    losses = np.abs(ss.laplace(exact.successes, exact.trials) - p)
    # The windows that start between two rare events end on a later one: sum them gap by gap.
    rare, common = (size.successes, size.failures)[:: 1 if p < 0.5 else -1]
    gaps = rng.geometric(2e-4, (400, 500 + rare))
    later_gaps = sum(gaps[:, 1 + step :][:, :500] for step in range(rare - 1))
    lengths = np.maximum(np.arange(1, 10**6), rare + common)
    sums = np.append(0, np.cumsum(np.abs((rare + 1) / (lengths + 2) - 2e-4)))
    totals = sums[later_gaps + gaps[:, :500]] - sums[later_gaps]
    centred = totals - gaps[:, :500] * totals.sum() / gaps[:, :500].sum()
    expected = centred.sum(axis=1).var() / (500 / 2e-4) / window_count
    actual = build_variance_function(size, p, exact, window_count)(losses)
    assert actual**0.5 == pytest.approx(expected**0.5, rel=0.1)


def test_confidence_bands_have_nominal_coverage_with_both_distortions():
    method = {"name": "x", "estimator": "m_estimate", "p_d": 0.3, "d_s": 1}
    study = {"trials": 3000, "probabilities": [0.1, 0.4, 0.8], "sizes": [10], "methods": [method]}
    errors = pd.concat(ss.evaluate(study | {"seed": seed}) for seed in range(400))
    assert (
        0.93
        <= ((errors["mae"] - errors["exact_mae"]).abs() <= 1.96 * errors["mae_se"]).mean()
        <= 0.97
    )


def test_paper_cells_match_author_results(reference):
    author = pd.read_csv(reference / "paper" / "author_mae.csv", sep=";", decimal=",")
    computed = (
        ss.evaluate("paper")
        .pivot(index=["size", "p"], columns="method", values="mae")
        .loc[list("1234567")]
    )
    gaps = np.abs(
        computed[["relfr", "Laplace", "Piegat", "Cestnik"]].to_numpy()
        - author.iloc[:, 1:5].to_numpy()
    )
    assert gaps.size == 588
    assert gaps.max() < 1e-7


@pytest.mark.parametrize("p", [1e-4, 1 / 256, 0.3, 0.999])
def test_keyed_sample_has_expected_rate_and_stable_prefix(p):
    long, short = (
        np.concatenate(list(draw_keyed_sample(0, p, count))) for count in (10**7, 200_003)
    )
    assert long.mean() == pytest.approx(p, abs=4 * np.sqrt(p * (1 - p) / long.size))
    assert np.array_equal(long[: short.size], short)
