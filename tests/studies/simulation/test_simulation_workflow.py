"""Simulations through the workflow: jobs, incremental runs, the report and the archive."""

import html

import pandas as pd
import pytest
import yaml
from helpers import read_results, run_forked, run_project
from scipy import stats

from smallsample.studies.simulation.api import simulate

pytestmark = pytest.mark.usefixtures("rough_charts")
SOURCE = """\
from dataclasses import dataclass

@dataclass
class Sample:
    values: list

def draw(rng, n=2):
    return Sample(rng.normal(size=n).tolist()), 0.0

def mean(data, offset=0):
    assert isinstance(data, Sample)
    return sum(data.values) / len(data.values) + offset

def fragile(data):
    if data.values[0] > 1:
        raise ValueError(f"<b>{object()}")
    return data.values[0]

def is_near(result, truth):
    return abs(result - truth) < 0.5
"""
MEAN, FRAGILE = ({"name": name, "estimator": f"mine.py:{name}"} for name in ("mean", "fragile"))
STUDY = {
    "kind": "simulation",
    "data_generator": "mine.py:draw",
    "factors": {"n": [2]},
    "repeats": 30,
    "methods": [MEAN],
    "metrics": ["rmse"],
}


def run_study(directory, out="out", **keys):
    (directory / "mine.py").write_text(SOURCE)
    (directory / "study.yaml").write_text(yaml.safe_dump(STUDY | keys))
    return run_project(directory, out=out)


def read_part_times(output_directory):
    parts = output_directory / ".smallsample" / "parts"
    return {
        (path.parts[-3], path.parts[-2].partition("_")[0], path.stem): path.stat().st_mtime_ns
        for path in parts.rglob("*.parquet")
    }


def test_additions_run_only_new_jobs_and_equal_any_clean_run(tmp_path):
    before = read_part_times(run_study(tmp_path))
    keys = {"methods": [FRAGILE, MEAN], "factors": {"n": [5, 2]}, "repeats": 8300}
    output_directory = run_study(tmp_path, **keys)
    after = read_part_times(output_directory)
    assert before.items() < after.items()
    assert after.keys() - before.keys() == {
        ("mean", "n2", "30-8300"),
        *[
            (method, n, "0-8300")
            for method, n in [("mean", "n5"), ("fragile", "n2"), ("fragile", "n5")]
        ],
    }

    clean = read_results(run_study(tmp_path, "clean", **keys, split_by=[], repeats_per_job=5000))
    incremental, expected = read_results(output_directory), simulate(tmp_path / "study.yaml")
    for name in ("errors", "differences", "replicates"):
        assert incremental[f"{name}.parquet"] == clean[f"{name}.parquet"]
        table = pd.read_parquet(output_directory / f"{name}.parquet")
        pd.testing.assert_frame_equal(table, getattr(expected, name), check_exact=True)

    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    worst = expected.errors.loc[expected.errors["failures"].idxmax()]
    call = f"replay(study, 'fragile', {worst['first_failed_repeat']:.0f}, n={worst['n']})"
    assert call in html.unescape(page)
    assert f"failed in {expected.errors['failures'].sum():,} of 16,600 repeats" in page
    assert "ValueError: <b><object object>" in html.unescape(page)


def test_ranking_by_absolute_bias_has_paired_errors_and_archive_reruns(tmp_path):
    methods = [MEAN | {"offset": [1, 0.5, -2]}]
    output_directory = run_study(tmp_path, methods=methods, metrics=["bias"], factors={})
    ranking = pd.read_csv(output_directory / "tables" / "ranking.csv")
    assert list(ranking["method"]) == ["mean_offset0.5", "mean_offset1", "mean_offset-2"]
    replicates = pd.read_parquet(output_directory / "replicates.parquet")
    errors = replicates.pivot(index="repeat", columns="method", values="bias")
    gaps = -errors["mean_offset-2"] - errors["mean_offset0.5"]
    assert list(ranking["gap_to_best"][1:]) == pytest.approx([0.5, gaps.mean()], rel=1e-3)
    assert list(ranking["gap_to_best_se"][1:]) == pytest.approx([0, stats.sem(gaps)], 0.05, 1e-6)
    assert run_forked("smallsample", "archive", "out", "-o", "a.zip", cwd=tmp_path).exit_code == 0
    (tmp_path / "mine.py").unlink()
    verified = run_forked("smallsample", "verify", "a.zip", "--rerun", cwd=tmp_path)
    assert verified.exit_code == 0, verified.stderr


def test_report_leads_with_ranked_metric_and_names_reversals(tmp_path):
    output_directory = run_study(
        tmp_path,
        factors={"n": [1, 30, 40]},
        methods=[MEAN, FRAGILE, MEAN | {"name": "off", "offset": 9}],
        metrics=["coverage", "mine.py:is_near"],
        rank_by="is_near",
        higher_is_better=True,
    )
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "mean has the best is_near" in page
    assert "No method has a value of coverage" in page
    assert page.index("figures/is_near-n.png") < page.index("figures/coverage-n.png")
