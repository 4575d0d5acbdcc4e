"""Simulations in memory: their numbers against independent answers, seeds, and failures."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smallsample as ss
from smallsample.studies.simulation import engine
from smallsample.studies.simulation.api import replay, simulate


def draw_normal_sample(rng, n):
    return rng.normal(2, 1, n), 2


def compute_z_interval(data, level=0.95):
    margin = {0.95: 1.959964, 0.5: 0.674490}[level] / data.size**0.5
    return {"estimate": data.mean(), "lower": data.mean() - margin, "upper": data.mean() + margin}


def get_first(data):
    return data[0]


def build_study(generator=draw_normal_sample, *, methods, **keys):
    entries = [
        {"name": name, **(method if isinstance(method, dict) else {"estimator": method})}
        for name, method in methods.items()
    ]
    study = {"kind": "simulation", "data_generator": generator, "methods": entries, "repeats": 50}
    return study | {"factors": {"n": [4]}} | keys


def test_metrics_match_normal_theory():
    metrics = ["bias", "rmse", "mse", "mae", "coverage", "width"]
    study = build_study(methods={"z": compute_z_interval}, metrics=metrics, repeats=4000)
    row = ss.evaluate(study).iloc[0]
    expected = {"bias": 0, "rmse": 0.5, "mse": 0.25, "mae": (0.5 / np.pi) ** 0.5, "coverage": 0.95}
    for name, value in expected.items():
        assert row[name] == pytest.approx(value, abs=3.5 * row[f"{name}_se"])
    assert row["width"] == pytest.approx(1.959964)
    assert row["bias_se"] == pytest.approx(0.5 / 4000**0.5, rel=0.05)
    assert row["rmse_se"] == pytest.approx(0.5 / 8000**0.5, rel=0.1)


def test_summaries_and_paired_differences_follow_from_replicates():
    def fail_on_large_values(data):
        return data[1] if data[0] < 3 else 1 / 0

    methods = {"mean": np.mean, "partial": fail_on_large_values, "copy": np.mean}
    result = simulate(build_study(methods=methods, repeats=engine.CHUNK_SIZE + 300))
    errors = result.replicates.pivot(index="repeat", columns="method", values="bias")
    for row in result.errors.itertuples():
        values = errors[row.method].dropna()
        assert (row.bias, row.bias_se) == pytest.approx((values.mean(), stats.sem(values)))
        assert row.rmse == pytest.approx(np.sqrt(np.mean(values**2)))
        assert row.rmse_se == pytest.approx(stats.sem(values**2) / (2 * row.rmse))
        assert row.failures == row.repeats - len(values)
    pairs = result.differences.set_index(["method", "versus"])
    first, second = errors.dropna()[["mean", "partial"]].to_numpy().T
    first_rmse, second_rmse = np.sqrt(np.mean(first**2)), np.sqrt(np.mean(second**2))
    influence = first**2 / (2 * first_rmse) - second**2 / (2 * second_rmse)
    expected = [np.mean(first - second), stats.sem(first - second)]
    expected += [first_rmse - second_rmse, stats.sem(influence)]
    assert list(pairs.loc["mean", "partial"][1:]) == pytest.approx(expected)
    assert list(pairs.loc["mean", "copy"][1:]) == pytest.approx([0] * 4, abs=1e-9)


def test_standard_error_survives_large_offset():
    study = build_study(methods={"a": lambda data: 1e9 + data[0], "b": get_first})
    shifted, unshifted = ss.evaluate(study)["bias_se"]
    assert shifted == pytest.approx(unshifted, rel=1e-6)


def test_repeat_is_independent_of_other_methods_conditions_and_batches(monkeypatch):
    def draw_sample(rng, n, scale):
        return scale * rng.spawn(1)[0].normal(size=n) + rng.random(), 0

    methods = {"noisy": lambda data, rng: data[0] + rng.random()}
    factors = {"n": [3], "scale": [1]}
    small = simulate(build_study(draw_sample, methods=methods, factors=factors, repeats=20))
    monkeypatch.setattr(engine, "_MAX_BATCH_GROWTH", 1)
    methods = {"other": lambda data, rng: rng.normal(), **methods}
    factors = {"scale": [2.5, 1.0], "n": {"from": 2, "to": 3}}
    large = simulate(build_study(draw_sample, methods=methods, factors=factors)).replicates
    subset = large.query("n == 3 and scale == 1 and method == 'noisy' and repeat < 20")
    assert list(subset["estimate"]) == list(small.replicates["estimate"])
    assert large["estimate"].is_unique


def test_repeats_conditions_and_seeds_have_independent_streams():
    def draw_uniforms(seed):
        methods = {"data": lambda data: data, "own": lambda data, rng: rng.random()}
        study = build_study(lambda rng, n: (rng.random(), 0), methods=methods, repeats=3000)
        replicates = simulate(study | {"seed": seed, "factors": {"n": [1, 2]}}).replicates
        return replicates.pivot(index="repeat", columns=["n", "method"], values="estimate")

    uniforms = np.hstack([draw_uniforms(0), draw_uniforms(1)])
    assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 0.001
    lagged = np.hstack([uniforms[1:], uniforms[:-1]])
    assert np.abs(np.corrcoef(lagged.T) - np.eye(16)).max() < 0.07


@dataclass
class Sample:
    values: np.ndarray


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda values: values, lambda data: data),
        (list, lambda data: data),
        (lambda values: ({"x": values}, 1), lambda data: data[0]["x"]),
        (pd.Series, lambda data: data),
        (lambda values: Sample(values.copy()), lambda data: data.values),
    ],
)
def test_methods_see_same_data_despite_modification_and_reused_buffers(wrap, unwrap):
    buffer = np.empty(2)

    def draw_sample(rng, n):
        rng.random(out=buffer)
        return wrap(buffer), buffer[:1]

    def overwrite_data(data, truth):
        unwrap(data)[0] = truth[0] = 9
        return 0

    methods = {"overwrite": overwrite_data, "read": lambda data: unwrap(data)[0]}
    result = simulate(build_study(draw_sample, methods=methods))
    assert result.errors["rmse"][1] == 0
    assert result.replicates["truth"].nunique() == 50


def test_vectors_are_scored_by_component_at_any_length():
    def draw_sample(rng, n):
        truth = np.arange(rng.integers(1, n + 1) + 1.0)
        return truth + 2, truth

    methods = {
        "shifted": lambda data: {"estimate": data, "lower": 1, "upper": data},
        "oracle": lambda data, truth: truth,
        "scalar": lambda data: 0,
    }
    study = build_study(draw_sample, methods=methods, metrics=["bias", "rmse", "coverage"])
    result = simulate(study)
    assert result.errors[["bias", "rmse"]][:2].to_numpy().tolist() == [[2, 2], [0, 0]]
    assert result.errors["rmse_se"][1] == 0
    scores = result.replicates.pivot(index="repeat", columns="method")
    lengths = 1 - 2 * scores["bias", "scalar"]
    assert set(lengths) == {2, 3, 4, 5}
    np.testing.assert_allclose(scores["coverage", "shifted"], 1 - 1 / lengths)


def test_labelled_estimates_are_aligned_with_truth():
    truth = pd.Series({"b": 1.0, "a": 5.0})
    methods = {
        "series": pd.Series.sort_index,
        "frame": lambda data: data[::-1].to_frame("estimate"),
    }
    errors = ss.evaluate(build_study(lambda rng, n: (truth, truth), methods=methods, repeats=3))
    assert list(errors["rmse"]) == [0, 0]


def test_parameters_sweep_and_receive_level_and_required_factors():
    methods = {
        "z": compute_z_interval,
        "scaled": {"estimator": lambda data, n, k: 2 + n * k, "k": {"from": 1, "to": 2}},
        "default": lambda data, n=0: 2 + n,
    }
    errors = ss.evaluate(build_study(methods=methods, metrics=["bias", "width"], level=0.5))
    assert list(errors["method"]) == ["z", "scaled_k1", "scaled_k2", "default"]
    assert list(errors["bias"][1:]) == [4, 8, 0]
    assert errors["width"][0] == pytest.approx(0.67449)


def test_custom_metric_gets_any_result_and_may_not_apply():
    def count_letters(result, truth):
        return len(result) + truth["offset"] if result else None

    study = build_study(
        lambda rng, n: (rng.random() < 0.5, {"offset": 1}),
        methods={"word": lambda data: "abc" * data},
        metrics=[count_letters],
    )
    result = simulate(study)
    assert result.errors[["count_letters", "count_letters_se", "failures"]].iloc[0].tolist() == [
        4,
        0,
        0,
    ]
    assert 10 < result.replicates["count_letters"].isna().sum() < 40


@pytest.mark.parametrize(
    ("misbehave", "message"),
    [
        (lambda: {}["key"], "KeyError: 'key'"),
        (lambda: np.nan, "NaN as estimate"),
        (lambda: None, "estimate None"),
        (lambda: (1, 0, 2), "shape (3,)"),
        (lambda: {"estimate": 1, "lower": 2, "upper": 0}, "lower above upper"),
        (lambda: {"estimate": 1, "lower": 0}, "both lower and upper"),
    ],
)
def test_failures_are_counted_and_replayed(misbehave, message):
    methods = {"flaky": lambda data: misbehave() if data[0] > 2.5 else data[0], "first": get_first}
    study = build_study(methods=methods, factors={"n": [2, 3]})
    result = simulate(study)
    flaky, first = (result.replicates.query(f"method == '{name}'") for name in methods)
    assert list(flaky["failure"].notna()) == list(first["estimate"] > 2.5)
    assert list(flaky["rmse"].isna()) == list(flaky["failure"].notna())
    row = result.errors.iloc[2]
    assert row["failures"] == (first.query("n == 3")["estimate"] > 2.5).sum()
    assert message in row["first_failure"]
    outcome = replay(study, "flaky", row["first_failed_repeat"], n=row["n"])
    assert outcome.data[0] == first.query("n == 3 and estimate > 2.5")["estimate"].iloc[0]
    assert str(outcome.error) in row["first_failure"]


def test_factor_levels_keep_their_types():
    factors = {"n": [1, 2.5], "mode": ["a", None], "shape": [[1, 2]], "flag": [True]}
    calls = []
    study = build_study(
        lambda rng, **levels: (calls.append(levels), 0),
        methods={"a": lambda data: 0},
        factors=factors,
    )
    errors = ss.evaluate(study)
    assert repr(calls[0]) == "{'n': 1, 'mode': 'a', 'shape': [1, 2], 'flag': True}"
    assert errors.iloc[1, :5].tolist() == [1, "null", "[1, 2]", True, "a"]
    assert replay(study, "a", 0, n=np.float64(1), mode="null").result == 0
    assert calls[-1]["mode"] is None


def raise_error(result, truth):
    raise ValueError("no")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data_generator": lambda rng, n: rng.random(n)}, r"return the tuple \(data, truth\)"),
        ({"data_generator": lambda rng, n: 1 / 0}, "at n = 4: .*ZeroDivisionError.* in repeat 0"),
        ({"data_generator": lambda rng, n: ([1], "x")}, "the truth 'x', but bias needs"),
        ({"data_generator": lambda rng: (1, 1)}, r"cannot call it as \(rng, n=...\)"),
        ({"data_generator": lambda rng, n: (np.random.default_rng().random(n), 0)}, "second run"),
        ({"metrics": [raise_error]}, "method 'a': metric 'raise_error': raised ValueError: no"),
        ({"metrics": [lambda result, truth: 0]}, "define the function with def"),
        ({"metrics": ["rsme"]}, "did you mean 'rmse'"),
        ({"rank_by": "mae"}, "unknown metric 'mae'"),
        ({"higher_is_better": True}, "a metric of yours"),
        ({"factors": {"n": []}}, "at least one level"),
        ({"factors": {"n": [1, 1.0]}}, "duplicate level"),
        ({"factors": {"n": {"from": 1, "to": 9000}}, "repeats": 10**8}, "exceed the limit"),
        ({"factors": {"method": 1}, "data_generator": lambda rng, method: 0}, "rename the factor"),
        ({"methods": [{"name": "a", "estimator": get_first, "k": 1}]}, "argument 'k'"),
    ],
)
def test_rejects_invalid_study(keys, message):
    with pytest.raises(ss.InputError, match=message):
        ss.evaluate(build_study(methods={"a": get_first}) | keys)


@pytest.mark.parametrize(
    ("arguments", "factors", "message"),
    [
        (("b", 0), {"n": 4}, "unknown method"),
        (("a", 50), {"n": 4}, "from 0 to 49"),
        (("a", 0), {}, "give the factor n as one of 4, 5"),
        (("a", 0), {"n": 4, "m": 1}, "unknown factor"),
    ],
)
def test_replay_rejects_unknown_repeat(arguments, factors, message):
    with pytest.raises(ss.InputError, match=message):
        replay(build_study(methods={"a": get_first}, factors={"n": [4, 5]}), *arguments, **factors)


def test_memory_does_not_grow_with_repeats():
    def measure_peak(chunk_count):
        study = build_study(lambda rng, n: (0, 0), methods={"a": abs})
        tracemalloc.start()
        ss.evaluate(study | {"repeats": chunk_count * engine.CHUNK_SIZE})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert measure_peak(5) < 1.3 * measure_peak(2)


def test_good_turing_approaches_natural_oracle():
    def draw_counts(rng, tokens):
        probabilities = 1 / np.arange(1, 501) / np.sum(1 / np.arange(1, 501))
        return rng.multinomial(tokens, probabilities), probabilities

    def average_equal_counts(counts, truth):
        return np.bincount(counts, truth)[counts] / np.bincount(counts)[counts]

    def kl(result, truth):
        return stats.entropy(truth, result)

    methods = {
        "oracle": average_equal_counts,
        "Good-Turing": lambda counts: ss.good_turing(counts).probabilities,
        "add-1": lambda counts: (counts + 1) / (counts + 1).sum(),
    }
    study = build_study(draw_counts, methods=methods, factors={"tokens": [300]}, metrics=[kl])
    result = simulate(study)
    scores = result.replicates.pivot(index="repeat", columns="method", values="kl")
    assert (scores.idxmin(axis=1) == "oracle").all()  # it minimizes KL among functions of the count
    good_turing_regret, add_one_regret, _ = -result.differences["kl"]
    assert good_turing_regret < add_one_regret / 2
