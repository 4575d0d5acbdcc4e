"""Calibration studies: their files, their rows and their reports."""

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import run_forked
from scipy import stats

import smallsample as ss
from smallsample.studies.simulation.seeds import RepeatGenerators
from smallsample.utils.random import draw_binomial, draw_integers, draw_uniform

pytestmark = pytest.mark.usefixtures("rough_charts")
BASE = {"kind": "calibration", "groups": [6], "repeats": 3}
ONE_BETA = {"means": [0.3], "m": [20], "trials": [9]}
RARE = {"rare_means": [1e-6], "rare_shapes": [4], "rare_events": [2]}


def test_single_beta_study_has_stable_columns_and_draw_order():
    errors = ss.evaluate(BASE | ONE_BETA | {"seed": 7})
    leading_columns = [
        "groups",
        "mean",
        "m",
        "trials",
        "method",
        "coverage",
        "coverage_se",
        "width",
        "rmse",
    ]
    assert list(errors.columns[:9]) == leading_columns
    assert list(errors["method"]) == ["learnt", "plug-in", "wilson", "jeffreys", "clopper-pearson"]
    keys = {"population": "beta", "groups": 6, "mean": 0.3, "m": 20, "trials": 9, "design": "fixed"}
    widths = []
    for rng in RepeatGenerators(7, keys, "calibration").create(range(3)):
        rates = stats.beta.ppf(draw_uniform(rng, 6), 6, 14)
        trials = draw_integers(rng, 1, 18, 6)
        for successes, trial_count in zip(draw_binomial(rng, trials, rates), trials, strict=True):
            widths += list(
                np.diff(stats.binomtest(successes, trial_count).proportion_ci(method="wilson"))
            )
    assert errors["width"][2] == pytest.approx(np.mean(widths))


def test_scenario_sets_have_independent_groups_and_draws():
    population_keys = {
        "populations": ["two_kinds"],
        "population_groups": [40],
        "max_total_groups": 90,
    }
    errors = ss.evaluate(BASE | ONE_BETA | RARE | population_keys)
    rows = errors[errors["method"] == "learnt"]
    assert rows[["population", "groups", "trials", "repeats"]].to_numpy().tolist() == [
        ["beta", 6, 9, 3],
        ["rare", 6, 2_000_000, 3],
        ["two_kinds", 40, 100, 2],
    ]
    np.testing.assert_allclose(rows["m"], [20, 4e6, np.nan])
    assert rows["unusual_coverage"].notna().tolist() == [False, False, True]
    pd.testing.assert_frame_equal(errors[5:10].reset_index(drop=True), ss.evaluate(BASE | RARE))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "give means, m and trials; or populations"),
        ({"means": [0.3], "m": [2]}, "trials: this key is required with means"),
        (ONE_BETA | {"rare_groups": [5]}, "rare_means: this key is required with rare_groups"),
        (ONE_BETA | {"designs": "stopped"}, "populations: this key is required with designs"),
        ({"populations": "one_beta", "designs": "stoped"}, "did you mean 'stopped'"),
        ({"populations": "ab_tests", "designs": "weighted", "groups": 10**4}, "trials at once"),
        ({"populations": ["two_kind"]}, "did you mean 'two_kinds'"),
        ({"populations": ["two_kinds", "Two_Kinds"]}, "duplicate value two_kinds"),
        (RARE | {"rare_events": [5000]}, "need 5e.09 trials, which exceeds the limit"),
        ({"populations": "one_beta", "groups": 10**5, "repeats": 10**6}, "the limit of 1e.10"),
    ],
)
def test_invalid_study_raises_specific_error(keys, message):
    with pytest.raises(ss.InputError, match=message):
        ss.evaluate(BASE | keys)


@pytest.mark.parametrize("names", [["one_beta"], ["one_beta", "two_kinds", "rising_trend"]])
def test_population_report_names_worst_scenario(tmp_path, names):
    study = tmp_path / "study.yaml"
    study.write_text(yaml.safe_dump(BASE | {"populations": names, "groups": [8, 30]}))
    result = run_forked("smallsample", "run", study, "--out", "out", cwd=tmp_path)
    assert result.exit_code == 0, result.stderr
    errors = pd.read_parquet(tmp_path / "out" / "errors.parquet").query("method == 'wilson'")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    worst = errors.loc[errors["rmse_ratio"].idxmax()]
    ratio = f"{worst['rmse_ratio']:.3f} \u00b1 {worst['rmse_ratio_se']:.3f}"
    assert f"{ratio} at worst ({worst['population']}, groups {worst['groups']})" in page
    assert f"{errors['coverage'].min():.1%} \u00b1" in page
    assert ("Of the unusual groups" in page) == (len(names) > 1)


def test_parents_add_columns_without_changing_other_rows():
    without_parents = ss.evaluate(BASE | ONE_BETA)
    with_parents = ss.evaluate(BASE | ONE_BETA | {"populations": ["parents"]})
    assert without_parents.columns[-1] == "repeats"
    pd.testing.assert_frame_equal(
        with_parents.iloc[:5, : without_parents.shape[1]], without_parents
    )
    assert list(with_parents["method"][5:]) == ["learnt", "flat", "wilson"]
    assert with_parents["rmse_over_flat"][5] == pytest.approx(
        with_parents["rmse"][5] / with_parents["rmse"][6]
    )


def test_report_describes_useless_covariates_and_winners(tmp_path):
    study, names = tmp_path / "study.yaml", ["useless_covariates", "ab_tests"]
    study.write_text(yaml.safe_dump(BASE | {"populations": names, "groups": [1, 30]}))
    result = run_forked("smallsample", "run", study, "--out", "out", cwd=tmp_path)
    assert result.exit_code == 0, result.stderr
    errors = pd.read_parquet(tmp_path / "out" / "errors.parquet")
    useless, ab_tests = errors.query("method == 'learnt' and groups == 30").itertuples()
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert f"change the RMSE by {useless.rmse_over_flat - 1:+.2%}" in page
    assert f"predicted to gain {100 * ab_tests.gain_predicted:.3f} points" in page
    bins = pd.read_csv(tmp_path / "out" / "tables" / "p_best_bands.csv")
    lowest = bins.query("method == 'learnt' and groups == 30").iloc[0]
    assert lowest["true"] == f"{ab_tests.best0_true:.1%}"


def test_designs_levels_sweeps_and_metrics_reach_the_report(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def pool(s, n, m):\n    return (s + m / 5) / (n + m)\n"
        "def squared(result, truth):\n    return (result['estimate'] - truth) ** 2\n"
    )
    keys = {
        "populations": ["one_beta"],
        "designs": ["fixed", "stopped", "clustered"],
        "level": [0.5, 0.9],
        "methods": [{"name": "pool", "estimator": "mine.py:pool", "m": [1, 30]}],
        "metrics": ["mine.py:squared"],
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(BASE | keys))
    result = run_forked("smallsample", "run", "study.yaml", "--out", "out", cwd=tmp_path)
    assert result.exit_code == 0, result.stderr
    errors = pd.read_parquet(tmp_path / "out" / "errors.parquet")
    pd.testing.assert_frame_equal(errors, ss.evaluate(tmp_path / "study.yaml"))
    np.testing.assert_allclose(errors["squared"], errors["rmse"] ** 2)
    plain = ss.evaluate(BASE | {"populations": ["one_beta"], "level": 0.9})
    rows = errors.query("design == 'fixed' and level == 0.9 and not method.str.startswith('pool')")
    pd.testing.assert_frame_equal(rows[plain.columns].reset_index(drop=True), plain)
    table = pd.read_csv(tmp_path / "out" / "tables" / "design_coverage_level0.5.csv")
    expected = errors.query("design != 'fixed' and level == 0.5 and method == 'wilson'")
    assert list(table["wilson"]) == [f"{value:.1%}" for value in expected["coverage"]]
    assert table["unadjusted"].notna().tolist() == [False, True]
