"""Estimators that start processes. These tests need real interpreters, so they use no fork."""

import pandas as pd
import pytest
from helpers import read_results, run_smallsample, write_project

# The standard library shadows this name, so a worker cannot import the file by its stem.
FILE_NAME = "statistics.py"
ESTIMATORS = """\
import multiprocessing
import subprocess
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import joblib
import numpy as np

from helper import WEIGHT


def get_weight(array):
    return WEIGHT


@cache
def run_task(route):
    if route == "joblib":  # joblib passes an array of this size through a temporary file
        return joblib.Parallel(2)([joblib.delayed(get_weight)(np.ones(10**6))])[0]
    if route == "shell":
        return float(subprocess.check_output(f"echo {WEIGHT}", shell=True))
    if route == "executor":
        with ProcessPoolExecutor(1) as executor:
            return executor.submit(get_weight, None).result(60)
    with multiprocessing.get_context(None if route == "pool" else route).Pool(1) as pool:
        return pool.apply_async(get_weight, [None]).get(60)


def f(successes, trials, route):
    return successes * 0 + run_task(route)
"""


@pytest.mark.parametrize("routes", [["pool", "executor", "spawn"], ["joblib", "shell"]], ids=str)
def test_runs_parallel_estimators_and_stays_fresh(write, tmp_path, routes):
    # Two directories in one job: each method's workers must import its own helper.
    weights, methods = {"a": 0.1, "b": 0.3}, []
    for directory, weight in weights.items():
        write(ESTIMATORS, f"{directory}/{FILE_NAME}")
        write(f"WEIGHT = {weight}\n", f"{directory}/helper.py")
        reference = f"{directory}/{FILE_NAME}:f"
        methods += [
            {"name": f"{directory}_{route}", "estimator": reference, "route": route}
            for route in routes
        ]
    write_project(tmp_path, methods=methods, probabilities=[0.5], trials=0, split_by=[])
    targets = ("--", "provenance/study.yaml")
    for expected_output in ("steps", "Nothing to be done"):
        result = run_smallsample(
            "run", "study.yaml", "--out", "out", *targets, cwd=tmp_path, timeout=300
        )
        assert result.exit_code == 0, result.stderr
        assert expected_output in result.stdout + result.stderr

    errors = pd.read_parquet(tmp_path / "out" / "errors.parquet")
    expected = [0.5 - weights[method[0]] for method in errors["method"]]
    assert errors["exact_mae"].tolist() == pytest.approx(expected)
    assert set(read_results(tmp_path / "out" / "provenance")) == {
        *(f"{directory}/{name}" for directory in weights for name in (FILE_NAME, "helper.py")),
        "requirements.txt",
        "study.yaml",
    }
    assert not list(tmp_path.rglob("__pycache__"))
