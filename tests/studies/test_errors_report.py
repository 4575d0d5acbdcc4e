"""Test report sections, their stages and their charts, without the workflow."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import smallsample as ss
from smallsample.experiment import losses
from smallsample.experiment.quadrature import average_losses_over_prior
from smallsample.io.parquet import write_parquet
from smallsample.io.writers import to_json
from smallsample.plotting import charts
from smallsample.reporting import ranking as ranking_text
from smallsample.reporting.stages import read_charts, write_stage
from smallsample.studies.errors.summaries import write_summaries
from smallsample.studies.loading import load_study

METHODS = [{"name": "b", "estimator": "relative_frequency"}, {"name": "a", "estimator": "laplace"}]
STUDY = {"trials": 200, "probabilities": [0.1, 0.5], "sizes": [1, 2, 10], "methods": METHODS}


def write_errors(study, directory):
    path = directory / "errors.parquet"
    write_parquet(path, [pa.table(ss.evaluate(study).to_dict("list"))])
    return path


def test_planning_report_imports_no_heavy_library():
    code = (
        "import sys\n"
        "from smallsample.bundled import find_bundled_studies\n"
        "from smallsample.studies.loading import load_study\n"
        "for name in ['paper', 'biased-samples', 'optimal-m', 'new-estimators', 'unseen']:\n"
        "    plan = load_study(name).plan_report()\n"
        "    assert all(plan.list_files(s) and plan.get_settings(s) for s in plan.stages)\n"
        "assert load_study('calibration').plan_report().list_figures('tables')\n"
        "print(*sorted({'pandas', 'scipy', 'matplotlib'} & set(sys.modules)))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert result.stdout.split() == []


@pytest.mark.parametrize(
    ("change", "stages"),
    [
        ({"title": "Another"}, []),
        ({"alpha": 0.2}, ["ranking"]),
        ({"figure_sizes": [2]}, ["tables"]),
        ({"methods": METHODS[::-1]}, ["tables"]),
        ({"optimal_m": [0.4]}, ["optimal_m"]),
        ({"rank_sizes": [1]}, ["tables", "ranking"]),
    ],
)
def test_key_changes_only_settings_of_dependent_stages(change, stages):
    study = STUDY | {"optimal_m": [0.3]}
    before, after = load_study(study).plan_report(), load_study(study | change).plan_report()
    assert [
        stage for stage in before.stages if before.get_settings(stage) != after.get_settings(stage)
    ] == stages


@pytest.mark.parametrize("sizes", [[1, 2], [20], ["2s2f"], [900]])
def test_paper_at_other_sizes_writes_every_planned_file(sizes, tmp_path):
    loaded = load_study("paper", {"sizes": sizes, "trials": 50})
    plan = loaded.plan_report()
    errors = write_errors(loaded.study.model_dump(exclude_none=True), tmp_path)
    assert plan.stages == ["tables", "ranking"]
    for stage in plan.stages:
        outputs = {name: tmp_path / name.replace("/", "_") for name in plan.list_files(stage)}
        settings = json.loads(json.dumps(plan.get_settings(stage)))
        write_stage(settings, tmp_path / "contents", outputs, errors)
        assert all(path.stat().st_size for path in outputs.values())
        assert list(read_charts(tmp_path / "contents")) == [
            figure.name for figure in plan.list_figures(stage)
        ]


def test_chart_round_trips_through_json():
    series = charts.Series.with_markers("a", [1, 2], [0.1, 1 / 3], error_bars=[0.01, 0.02], style=3)
    panel = charts.Panel([series], "title", 0.95, [charts.Band("low", 0, 0.2)])
    for chart in (
        charts.LineChart("x", "y", [panel], x_log=True, x_names=["one", "two"]),
        charts.PairMatrix({"mean_ranks": {"a": 1.5}}, "a test"),
    ):
        assert charts.deserialize_chart(json.loads(to_json(charts.serialize_chart(chart)))) == chart


def compute_summaries(study, directory):
    paths = directory / "amae.parquet", directory / "adiff.parquet"
    write_summaries(write_errors(study, directory), *paths)
    return map(pd.read_parquet, paths)


def test_amae_and_adiff_are_stored_at_full_precision(tmp_path):
    amae, adiff = compute_summaries(STUDY, tmp_path)
    # At size 1, Laplace's MAEs are 4/15 and 1/6; those of relative frequency are 2p(1 - p).
    assert list(amae["exact_amae"][:2]) == pytest.approx([13 / 60, 0.34], abs=1e-15)
    assert adiff["exact_adiff"][0] == pytest.approx((4 / 15 - 0.18 + 1 / 3) / 2, abs=1e-15)
    assert adiff[["size", "a", "b"]].to_numpy().tolist() == [
        [n, "a", "b"] for n in ("1", "2", "10")
    ]
    mae = ss.evaluate(STUDY).query("size == '10'").pivot(index="p", columns="method", values="mae")
    assert list(amae["amae"][4:]) == [ss.amae(mae["a"]), ss.amae(mae["b"])]
    assert adiff["adiff"][2] == ss.adiff(mae["a"], mae["b"])


def test_single_exact_method_has_amae_and_no_pairs(tmp_path):
    amae, adiff = compute_summaries(STUDY | {"trials": 0, "methods": METHODS[:1]}, tmp_path)
    assert amae["amae"].isna().all()
    assert amae["exact_amae"][0] == pytest.approx(0.34)
    assert adiff.empty


def test_added_loss_is_averaged_over_prior(monkeypatch):
    monkeypatch.setitem(losses.DEFAULT_LOSSES, "ratio", lambda estimate, p: p / estimate)
    p, low, high = np.array([[0.3], [0.2], [0.8]])
    means = average_losses_over_prior(lambda rows, priors: priors, p, low, high, extreme=False)
    assert means["ratio"] == pytest.approx(0.3 * np.log(4) / 0.6, abs=1e-9)
    assert means["absolute"] == pytest.approx((0.1**2 + 0.5**2) / 2 / 0.6, abs=1e-9)


def test_ranking_never_rounds_probability_to_zero_or_one():
    scores = pd.DataFrame({"a": [1.0, 2, 3], "b": [2.0, 3, 1]})
    result = ss.rank(scores, higher_is_better=True, rope=0.1).to_dict()
    result["friedman"]["pvalue"] = 0.99999
    result["pairs"][0] |= {"pvalue": 1.0, "adjusted": 0.9996, "a_better": 1.0, "b_better": 0.0002}
    (row,) = ranking_text.build_pair_table(result)[
        ["pvalue", "adjusted", "a_better", "b_better"]
    ].values
    assert list(row) == ["1", "0.9996", ">0.999", "<0.001"]
    assert ranking_text.build_omnibus_table(result)["pvalue"][0] == ">0.9999"
    assert "p > 0.9999)" in ranking_text.summarize_ranking(result)[0]
