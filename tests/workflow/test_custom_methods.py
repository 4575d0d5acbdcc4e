"""Custom methods in the study types `calibration` and `unseen`."""

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import run_forked, run_project
from scipy import stats

import smallsample as ss
from smallsample.unseen.simulation import draw_counts

pytestmark = pytest.mark.usefixtures("rough_charts")
CALIBRATION = {
    "kind": "calibration",
    "groups": [6],
    "repeats": 3,
    "means": [0.3],
    "m": [20],
    "trials": [9],
}
TRUE_PROBABILITIES = [0.5, 0.3, 0.15, 0.05]
UNSEEN = {
    "kind": "unseen",
    "sizes": [3, 200],
    "repeats": 4,
    "distributions": [{"name": "given", "probabilities": TRUE_PROBABILITIES}],
    "methods": [{"name": "add-1", "estimator": "add_k", "k": 1}],
}
METHODS_SOURCE = """\
def pool(s, n, weight=4):
    return (s + weight * s.sum() / n.sum()) / (n + weight)

def banded(s, n, level):
    return pool(s, n), pool(s, n) * (1 - level), 1 - (1 - pool(s, n)) / 2

def smooth(counts, weight=4):
    return (counts + weight) / (counts + weight).sum()
"""


def evaluate_with_method(study, function, **keys):
    methods = [*study.get("methods", []), {"name": "mine", "estimator": function, **keys}]
    return ss.evaluate(study | {"methods": methods})


def select_scores(errors, method):
    return errors[errors["method"] == method].drop(columns="method").reset_index(drop=True)


def compute_wilson(successes, trials, level):
    tests = [stats.binomtest(int(s), int(n)) for s, n in zip(successes, trials, strict=True)]
    lower, upper = np.transpose([test.proportion_ci(level, "wilson") for test in tests])
    return successes / trials, lower, upper


def compute_wilson_frame(successes, trials, level):
    parts = compute_wilson(successes, trials, level)
    return pd.DataFrame(dict(zip(["estimate", "lower", "upper"], parts, strict=True)))


@pytest.mark.parametrize("function", [compute_wilson, compute_wilson_frame])
def test_scipy_wilson_matches_built_in_and_changes_no_other_row(function):
    study = CALIBRATION | {"level": 0.8, "populations": ["two_kinds", "ab_tests"]}
    errors = evaluate_with_method(study, function)
    pd.testing.assert_frame_equal(select_scores(errors, "mine"), select_scores(errors, "wilson"))
    others = errors[errors["method"] != "mine"].reset_index(drop=True)
    pd.testing.assert_frame_equal(others, ss.evaluate(study))


def test_point_estimates_have_rmse_but_no_coverage():
    errors = evaluate_with_method(CALIBRATION, lambda s, n, scale: scale * s / n, scale=1)
    assert (
        select_scores(errors, "mine")["rmse"].item()
        == select_scores(errors, "wilson")["rmse"].item()
    )
    assert select_scores(errors, "mine")[["coverage", "width"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("study", "function", "fragments"),
    [
        (CALIBRATION, lambda s, n: 0.5, "returned 0.5 for 6 groups"),
        (CALIBRATION, lambda s, n: (s / n, s / n), "returned 2 values"),
        (CALIBRATION, lambda s, n: (s / n, n * 0 - 1, s / n), "lower: returned -1.0 at successes="),
        (CALIBRATION, lambda s, n: (s / n, n / n, n * 0), "lower is above upper"),
        (CALIBRATION, lambda s, n: {"estimate": s / n, "lower": s / n}, "both lower and upper"),
        (CALIBRATION, lambda s, n: pd.Series(s / n)[::-1], "out of order"),
        (CALIBRATION, lambda s, n: s * np.nan, "returned NaN"),
        (CALIBRATION, lambda s: s, r"cannot call it as \(successes, trials"),
        (CALIBRATION, lambda s, n: np.random.default_rng().beta(s + 1, n + 1), "a second call"),
        (UNSEEN, lambda counts: np.random.default_rng().dirichlet(counts + 1), "a second call"),
        (CALIBRATION, "laplace", "FILE.py:FUNCTION"),
        (UNSEEN, lambda counts: counts / counts.sum() / 2, "sum to 0.5, not 1"),
        (UNSEEN, lambda counts: counts[counts > 0] / counts.sum(), "for 4 types"),
        (UNSEEN, lambda counts: {}["key"], "method 'mine': raised KeyError"),
    ],
)
def test_rejects_invalid_function(study, function, fragments):
    with pytest.raises(ss.InputError, match=fragments):
        evaluate_with_method(study, function)


@pytest.mark.parametrize(
    ("keys", "fragments"),
    [
        ({"means": [0]}, r"outside \(0, 1\)"),
        ({"methods": [{"name": "wilson", "estimator": compute_wilson}]}, "choose another"),
        (
            {"methods": [{"name": "a", "estimator": compute_wilson, "label": "flat"}]},
            "shown as 'flat'",
        ),
    ],
)
def test_rejects_invalid_calibration_study(keys, fragments):
    with pytest.raises(ss.InputError, match=fragments):
        ss.evaluate(CALIBRATION | keys)


def test_custom_add_one_matches_built_in_when_all_types_are_seen():
    errors = evaluate_with_method(UNSEEN, lambda counts: (counts + 1) / (counts + 1).sum())
    pd.testing.assert_frame_equal(select_scores(errors, "mine"), select_scores(errors, "add-1"))
    samples = [
        draw_counts(np.array(TRUE_PROBABILITIES), 200, 0, "given", repeat) for repeat in range(4)
    ]
    expected = np.mean([stats.entropy(TRUE_PROBABILITIES, counts + 1) for counts in samples])
    assert select_scores(errors, "mine")["kl"][1] == pytest.approx(expected, rel=1e-10)


def test_order_of_counts_does_not_reveal_zipf_ranks():
    def smooth_by_position(counts):
        weights = 1 / np.arange(1, counts.size + 1)
        return weights / weights.sum()

    study = UNSEEN | {"distributions": [{"name": "zipf", "family": "zipf", "types": 50}]}
    assert (
        select_scores(evaluate_with_method(study, smooth_by_position), "mine")["kl"] > 0.5
    ).all()  # it would be 0
    errors = evaluate_with_method(study, lambda counts: (counts + 1) / (counts + 1).sum())
    pd.testing.assert_frame_equal(select_scores(errors, "mine"), select_scores(errors, "add-1"))


def test_unsmoothed_estimate_has_infinite_divergence():
    assert (
        select_scores(evaluate_with_method(UNSEEN, lambda counts: counts / counts.sum()), "mine")[
            "kl"
        ][0]
        == np.inf
    )


@pytest.mark.parametrize(
    "text",
    ["0.5\n0.3\n0.15\n0.05\n", "\ufeffword;rank;P\r\na;1;0,5\r\nb;2;0,3\r\nc;3;0,15\r\nd;4;0,05"],
)
def test_probabilities_file_matches_list(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.csv").write_bytes(text.encode())
    from_file = UNSEEN | {"distributions": [{"name": "given", "probabilities": "p.csv"}]}
    pd.testing.assert_frame_equal(ss.evaluate(from_file), ss.evaluate(UNSEEN))


@pytest.mark.parametrize(
    ("keys", "fragments"),
    [
        ({"probabilities": [0.5, 0.3]}, "sum to 0.8, not 1"),
        ({"probabilities": [0.5, -0.5, 1]}, "probability 2 is -0.5"),
        ({"probabilities": "absent.csv"}, "absent.csv: no such file"),
        ({"probabilities": TRUE_PROBABILITIES, "types": 4}, "take no family"),
        ({"family": "zipf"}, "family and types, or probabilities"),
    ],
)
def test_rejects_invalid_distribution(keys, fragments):
    with pytest.raises(ss.InputError, match=fragments):
        ss.evaluate(UNSEEN | {"distributions": [{"name": "bad", **keys}]})


POOLING_METHODS = [
    {"name": "pool", "estimator": "mine.py:pool", "label": "$m = 4$"},
    {"name": "banded", "estimator": "mine.py:banded"},
]
SMOOTHER_STUDY = {
    "distributions": [{"name": "given", "probabilities": "p.csv"}],
    "methods": [*UNSEEN["methods"], {"name": "smooth", "estimator": "mine.py:smooth"}],
}


@pytest.mark.parametrize(
    ("study", "edited", "old", "new"),
    [
        (CALIBRATION | {"methods": POOLING_METHODS}, "mine.py", "=4", "=9"),
        (UNSEEN | SMOOTHER_STUDY, "mine.py", "=4", "=9"),
        (UNSEEN | SMOOTHER_STUDY, "p.csv", "0.5", "0.25\n0.25"),
    ],
)
def test_reruns_after_edit_and_archive_is_self_contained(tmp_path, study, edited, old, new):
    files = {
        "study.yaml": yaml.safe_dump(study),
        "mine.py": METHODS_SOURCE,
        "p.csv": "p\n0.5\n0.3\n0.2\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    before = pd.read_parquet(run_project(tmp_path) / "errors.parquet")
    (tmp_path / edited).write_text(files[edited].replace(old, new))
    after = pd.read_parquet(run_project(tmp_path) / "errors.parquet")
    assert not after.equals(before)
    pd.testing.assert_frame_equal(after, ss.evaluate(tmp_path / "study.yaml"))
    assert (
        run_forked("smallsample", "archive", "out", "-o", "kept.zip", cwd=tmp_path).exit_code == 0
    )
    for name in files:
        (tmp_path / name).unlink()
    verified = run_forked("smallsample", "verify", "kept.zip", "--rerun", cwd=tmp_path)
    assert verified.exit_code == 0, verified.stderr
