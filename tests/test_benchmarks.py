"""The benchmark scripts' tables, with peers that can and cannot be imported."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import load_iris

REPOSITORY = Path(__file__).parents[1]
SKIP_MESSAGE = "imodels skipped: import imodels failed with TypeError: incompatible version"


@pytest.fixture
def run_with_broken_imodels(tmp_path):
    (tmp_path / "imodels.py").write_text("raise TypeError('incompatible version')\n")
    variables = {"PYTHONPATH": str(tmp_path), "BENCH_SIZES": "small", "BENCH_ONCE": "1"}
    return lambda *arguments: subprocess.check_output(
        [sys.executable, "-m", *arguments], cwd=REPOSITORY, env=os.environ | variables, text=True
    )


def test_log_loss_comparison_skips_imodels_with_reason(run_with_broken_imodels, tmp_path):
    table = load_iris(as_frame=True).frame.rename(columns={"target": "class"})
    table.to_csv(tmp_path / "iris.csv", index=False)
    output = run_with_broken_imodels("benchmarks.classifying", tmp_path / "iris.csv")
    assert SKIP_MESSAGE in output
    assert "tree / Laplace" in output
    assert "/ imodels" not in output


def test_timing_table_skips_imodels_with_reason(run_with_broken_imodels):
    assert SKIP_MESSAGE in run_with_broken_imodels("benchmarks", "SmoothedTreeClassifier")


def test_timing_table_has_a_row_for_each_size_with_the_peer():
    command = [sys.executable, "-m", "benchmarks", "plan_sample_size, bound"]
    variables = {"BENCH_SIZES": "small,usual", "BENCH_ONCE": "1"}
    output = subprocess.check_output(command, cwd=REPOSITORY, env=os.environ | variables, text=True)
    rows = [line.split(" | ") for line in output.splitlines()[2:]]
    assert [row[2] for row in rows] == ["1,000", "1,000,000"]
    assert all("as fast as SciPy" in row[-1] for row in rows)
