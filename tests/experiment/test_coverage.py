"""Compare exact coverage and width with direct sums."""

import numpy as np
import pytest
from scipy import stats

import smallsample as ss
from smallsample.experiment.coverage_summary import summarize_coverage
from smallsample.experiment.outcomes import parse_size

INTERVALS = ["wald", "wilson", "agresti_coull", "jeffreys", "clopper-pearson"]


def compute_non_monotonic_interval(s, n, level):
    """Return bounds that are not monotonic in the successes, some of them outside [0, 1]."""
    centre = (s + 1) / (n + 2) + 0.2 * np.sin(s)
    return centre - level / 4, centre + level / 5


def weigh_bounds(result, truth):
    return (result["estimate"] - truth) ** 2 + result["lower"] * truth - result["upper"]


def compute_reference_bounds(interval, s, n, level):
    if interval == "non_monotonic":
        return compute_non_monotonic_interval(s, n, level)
    z, tail, x, f = stats.norm.isf((1 - level) / 2), (1 - level) / 2, s / n, n - s
    c = (s + z**2 / 2) / (n + z**2)
    if interval == "jeffreys":
        bounds = stats.beta.interval(level, s + 0.5, f + 0.5)
    elif interval == "clopper-pearson":
        bounds = stats.beta.ppf(tail, s, f + 1), stats.beta.isf(tail, s + 1, f)
    else:
        centre, variance = {
            "wald": (x, x * (1 - x) / n),
            "wilson": (c, (n * x * (1 - x) + z**2 / 4) / (n + z**2) ** 2),
            "agresti_coull": (c, c * (1 - c) / (n + z**2)),
        }[interval]
        bounds = centre - z * variance**0.5, centre + z * variance**0.5
    return np.where(s == 0, 0, bounds[0]).clip(0), np.where(f == 0, 1, bounds[1]).clip(0, 1)


def enumerate_reference_outcomes(size, p):
    if size.isdigit():
        s = np.arange(int(size) + 1)
        return s, np.full(s.size, int(size)), stats.binom.pmf(s, int(size), p)
    a, b = map(int, size[:-1].split("s"))
    f, s = np.arange(b, 60 / p if a else 0), np.arange(a, 60 / (1 - p) if b else 0)
    weights = np.append(stats.nbinom.pmf(f, a, p), stats.nbinom.pmf(s, b, 1 - p))
    return np.append(np.full(f.size, a), s), np.append(f + a, s + b), weights


def evaluate_intervals(probabilities, sizes, intervals=(*INTERVALS, "non_monotonic"), **keys):
    methods = [
        {
            "name": interval,
            "interval": compute_non_monotonic_interval if interval == "non_monotonic" else interval,
        }
        for interval in intervals
    ]
    design = {"probabilities": probabilities, "sizes": sizes, "methods": methods}
    return ss.evaluate({"kind": "intervals", **design, **keys})


@pytest.mark.parametrize(
    ("probabilities", "sizes", "intervals"),
    [
        (
            [0, 1e-9, 0.013, 0.5, 0.77, 0.9999, 1],
            [1, 2, 5, 40, 41, 1000, 1001],
            [*INTERVALS, "non_monotonic"],
        ),
        ([0.03, 0.41, 0.9], ["4s4f", "2s5f", "3s0f", "0s1f"], [*INTERVALS, "non_monotonic"]),
        ([1e-4, 0.3], ["4s4f", 200_000], ["wilson"]),
    ],
)
def test_coverage_and_width_match_direct_sums(probabilities, sizes, intervals):
    rows = evaluate_intervals(probabilities, sizes, intervals, level=0.9, metrics=[weigh_bounds])
    assert list(rows.columns[:5]) == ["p", "size", "method", "coverage", "width"]
    assert len(rows) == len(probabilities) * len(sizes) * len(intervals)
    for p, size, method, *sums, _ in rows.itertuples(index=False):
        s, n, weights = enumerate_reference_outcomes(size, p)
        lower, upper = compute_reference_bounds(method, s, n, 0.9)
        scores = weigh_bounds({"estimate": s / n, "lower": lower, "upper": upper}, p)
        terms = (lower <= p) & (p <= upper), upper - lower, p < lower, upper < p, scores
        assert sums == pytest.approx(np.array(terms) @ weights, abs=1e-10, rel=0), (p, size, method)


@pytest.mark.parametrize("interval", ["wald", "wilson", "clopper-pearson", "non_monotonic"])
@pytest.mark.parametrize(
    ("size", "p_range"),
    [
        ("7", (0, 1)),
        ("23", (0, 1)),
        ("3s2f", (0.15, 0.8)),
        ("2s0f", (0.2, 0.9)),
        ("0s2f", (0.1, 0.7)),
    ],
)
def test_summary_matches_direct_sums_between_jumps(size, p_range, interval):
    def compute_bounds(s, n):
        return compute_reference_bounds(interval, s, n, 0.9)

    def compute_sums(p):
        s, n, weights = enumerate_reference_outcomes(size, p)
        lower, upper = (
            bound.take((n * max_trials + s).astype(int), mode="clip") for bound in table
        )
        return (
            np.array([(lower <= p) & (p <= upper), upper - lower, p < lower, upper < p]) @ weights
        )

    max_trials = 620
    trials, successes = np.indices((max_trials, max_trials)).reshape(2, -1)
    is_outcome = np.zeros(trials.size, dtype=bool)
    for p in np.clip(p_range, 0.1, 0.9):
        s, n, _ = enumerate_reference_outcomes(size, p)
        is_outcome[(n * max_trials + s).astype(int)] = True
    table = np.zeros((2, trials.size))
    table[:, is_outcome] = compute_bounds(successes[is_outcome], trials[is_outcome])
    jumps = np.unique(np.clip([*p_range, *table[:, is_outcome & (trials < 90)].ravel()], *p_range))

    summary = summarize_coverage(parse_size(size), compute_bounds, (2, 3), p_range)
    tolerance = 1e-10 if size.isdigit() else 1e-5  # the jumps of long runs are omitted above
    nodes, node_weights = np.polynomial.legendre.leggauss(16 if size.isdigit() else 4)
    points = (jumps[:-1, None] + np.diff(jumps)[:, None] * (nodes + 1) / 2).ravel()
    masses = np.outer(np.diff(jumps), node_weights).ravel() * stats.beta.pdf(points, 2, 3)
    sums = np.array([compute_sums(p) for p in points])
    assert summary[2:] == pytest.approx(masses @ sums / masses.sum(), abs=tolerance)
    limits = [compute_sums(p)[0] for p in [*jumps[:-1] + 1e-12, *jumps[1:] - 1e-12]]
    assert summary.min_coverage == pytest.approx(min(*limits, *sums[:, 0]), abs=tolerance)


def test_minimum_between_jumps_is_found():
    def exclude_two_successes(s, n):  # coverage is 1 - P(S = 2), which is lowest at p = 2 / 7
        return np.where(s == 2, -1.0, 0), np.where(s == 2, -1.0, 1)

    summary = summarize_coverage(parse_size(7), exclude_two_successes, (1, 1), (0, 1))
    assert summary.min_coverage == pytest.approx(1 - stats.binom.pmf(2, 7, 2 / 7), abs=1e-12)
    assert summary.min_coverage_p == pytest.approx(2 / 7, abs=1e-4)


def test_rounding_errors_in_bounds_open_no_gap():
    def compute_adjacent_bounds(s, n):
        return s / n - 0.05 + 1e-17, s / n + 0.05

    summary = summarize_coverage(parse_size(10), compute_adjacent_bounds, (1, 1), (0, 1))
    assert summary.min_coverage == pytest.approx(stats.binom.pmf(5, 10, 0.45))


@pytest.mark.parametrize(("first_look", "look_every"), [(1, 1), (4, 3)])
def test_any_look_noncoverage_matches_enumerated_sequences(first_look, look_every):
    keys = {"first_look": first_look, "look_every": look_every, "level": 0.8}
    rows = evaluate_intervals([0, 0.07, 0.3, 0.82], [2, 7, 11], **keys)
    for row in rows.itertuples():
        size = int(row.size)
        successes = np.indices([2] * size).reshape(size, -1).T.cumsum(axis=1)
        looks = np.array([*range(first_look, size, look_every), size])
        lower, upper = compute_reference_bounds(row.method, successes[:, looks - 1], looks, 0.8)
        weights = row.p ** successes[:, -1] * (1 - row.p) ** (size - successes[:, -1])
        expected = weights @ ((row.p < lower) | (upper < row.p)).any(axis=1)
        assert row.any_look_noncoverage == pytest.approx(expected, abs=1e-12), row


def test_two_late_looks_match_a_double_sum():
    rows = evaluate_intervals([0.02, 0.6], [2400], ["wilson"], look_every=1200)
    for p, actual in rows[["p", "any_look_noncoverage"]].to_numpy():
        bounds = [
            compute_reference_bounds("wilson", np.arange(n + 1), n, 0.95) for n in (1200, 2400)
        ]
        first, second = ((lower <= p) & (p <= upper) for lower, upper in bounds)
        pmf = stats.binom.pmf(np.arange(1201), 1200, p)
        assert actual == pytest.approx(1 - np.convolve(pmf * first, pmf) @ second, abs=1e-10)


def test_only_the_sequential_interval_holds_at_every_look():
    rows = evaluate_intervals([0.05, 0.3, 0.5], [300], ["sequential", "wilson"], look_every=1)
    misses = rows.groupby("method")["any_look_noncoverage"]
    assert misses.max()["sequential"] < 0.05 < 0.35 < misses.min()["wilson"]


def test_result_is_independent_of_preceding_sizes():
    grid = np.random.default_rng(1).random(9).tolist()
    consecutive = evaluate_intervals(grid, {"from": 1, "to": 700}, ["wilson"]).query(
        "size == '700'"
    )
    single = evaluate_intervals(grid, [700], ["wilson"])
    columns = ["coverage", "width"]
    np.testing.assert_allclose(consecutive[columns], single[columns], atol=1e-11, rtol=0)


def test_zero_trials_give_unit_interval():
    np.testing.assert_allclose(
        evaluate_intervals([0, 0.3, 1], [0], INTERVALS)[["coverage", "width"]], 1
    )


@pytest.mark.parametrize("interval", ["wald", "agresti_coull"])
def test_estimate_matches_normal_approximation_intervals(interval):
    s, n = np.array([0, 1, 7, 12]), np.array([9, 30, 20, 12])
    result = ss.estimate(s, n, "laplace", interval=interval, level=0.8)
    np.testing.assert_allclose(
        result[["lower", "upper"]].T, compute_reference_bounds(interval, s, n, 0.8)
    )
