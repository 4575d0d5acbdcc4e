"""Whatever the user's code reads, the next run equals a clean one, and an archive is complete."""

import json
import re
import shutil
import zipfile

import pandas as pd
import pytest
import yaml
from helpers import (
    find_differing_keys,
    read_modification_times,
    read_results,
    run_forked,
    run_project,
    run_snakemake,
    write_project,
)
from input_routes import ROUTE_METHODS, ROUTES, RouteInputs

CONFIG = ("--config", "study=study.yaml", "out=out")
ESTIMATOR = """\
import os, subprocess

def f(successes, trials):
    m = float({expression})
    return (successes + m / 2) / (trials + m)
"""
USER_FUNCTIONS = """\
import os
import numpy as np

def get_m():
    return float(os.environ["M"])

def loss(estimate, p):
    return np.abs(estimate - p) ** get_m()

def interval(successes, trials, level):
    return np.clip((successes - get_m()) / trials, 0, 1), np.ones(np.shape(successes))

def pool(successes, trials):
    return (successes + get_m()) / (trials + 2 * get_m())

def smooth(counts):
    return (counts + get_m()) / (counts + get_m()).sum()

def classify():
    from sklearn.naive_bayes import GaussianNB
    return GaussianNB(var_smoothing=get_m())

def generate(rng, n):
    return rng.normal(size=n), 0.0

def shift(data):
    return data.mean() + get_m()
"""
LATE_READER = """
import itertools
calls = itertools.count()

def shift(data):
    with open("calls.log", "a") as log:
        log.write("x")
    return get_m() if next(calls) >= 400 else 0.0
"""


def list_user_methods(function):
    return [{"name": "mine", "estimator": f"mine.py:{function}"}]


STUDIES = {
    "errors": {
        "probabilities": [0.3],
        "sizes": [2],
        "trials": 0,
        "methods": [{"name": "Laplace", "estimator": "laplace"}],
        "losses": ["mine.py:loss"],
    },
    "intervals": {
        "probabilities": [0.3],
        "sizes": [5],
        "methods": [{"name": "mine", "interval": "mine.py:interval"}],
    },
    "calibration": {
        "groups": [5],
        "repeats": 2,
        "populations": ["two_kinds"],
        "methods": list_user_methods("pool"),
    },
    "unseen": {
        "sizes": [5],
        "repeats": 2,
        "distributions": [{"name": "die", "probabilities": [0.5, 0.3, 0.1, 0.1]}],
        "methods": list_user_methods("smooth"),
    },
    "classifiers": {
        "datasets": [{"name": "d", "file": "d.csv", "target": "y", "ignore": ["patient"]}],
        "sizes": [10],
        "repeats": 2,
        "methods": list_user_methods("classify"),
    },
    "simulation": {
        "data_generator": "mine.py:generate",
        "factors": {"n": [3]},
        "repeats": 20,
        "methods": list_user_methods("shift"),
        "metrics": ["bias"],
    },
}


def write_estimator_project(directory, expression, **changes):
    write_project(directory, methods=list_user_methods("f"), trials=0, **changes)
    (directory / "mine.py").write_text(ESTIMATOR.format(expression=expression))
    return directory


def write_kind_project(directory, kind, **changes):
    rows = "".join(f"P{index},{index % 7},{'ab'[index % 2]}\n" for index in range(30))
    (directory / "d.csv").write_text(f"patient,x,y\n{rows}")
    (directory / "mine.py").write_text(USER_FUNCTIONS)
    (directory / "study.yaml").write_text(yaml.safe_dump({"kind": kind} | STUDIES[kind] | changes))


def compute_errors(project, **options):
    out = run_project(project, "--", "errors.parquet", **options)
    return pd.read_parquet(out / "errors.parquet")


def compute_expected_mae(m):
    """Return the exact MAE of the m-estimate at p = 0.5 and size 2."""
    return 0.5 * (0.5 - (m / 2) / (2 + m))


def mark_probes_costly(out):
    for path in out.glob(".smallsample/jobs/*/receipt.json"):
        record = json.loads(path.read_text())
        if record["probe"]:
            record["probe"]["duration_seconds"] = 3600
            path.write_text(json.dumps(record))


def archive_results(project, **options):
    return run_forked("smallsample", "archive", "out", "-o", "a.zip", cwd=project, **options)


def test_detects_change_by_every_route(tmp_path, monkeypatch):
    write_project(tmp_path, methods=list(ROUTE_METHODS.values()), trials=0, probabilities=[0.5])
    inputs = RouteInputs(tmp_path, monkeypatch)
    for m in (1, 2):
        errors = compute_errors(tmp_path).set_index("method")["exact_mae"].to_dict()
        assert errors == pytest.approx(dict.fromkeys(ROUTES, compute_expected_mae(m)))
        for route in ROUTES if m == 1 else []:
            inputs.increase_m(route)
    before = read_modification_times(tmp_path / "out")
    compute_errors(tmp_path)
    assert read_modification_times(tmp_path / "out") == before


@pytest.mark.parametrize("kind", STUDIES)
def test_detects_change_in_every_kind_under_plain_snakemake(tmp_path, monkeypatch, kind):
    write_kind_project(tmp_path, kind)

    def run_workflow():
        output = run_snakemake("out/errors.parquet", *CONFIG, cwd=tmp_path).stderr
        return "Nothing to be done" not in output, (tmp_path / "out/errors.parquet").read_bytes()

    monkeypatch.setenv("M", "1")
    _, first = run_workflow()
    assert run_workflow() == (False, first)
    monkeypatch.setenv("M", "2")
    has_run, second = run_workflow()
    assert has_run
    assert second != first

    mark_probes_costly(tmp_path / "out")
    assert run_workflow() == (False, second)
    monkeypatch.setenv("M", "1")
    assert run_workflow() == (True, first)


def write_late_reader_project(directory, **changes):
    """Write a simulation whose method logs its calls, and reads M only from the 400th on."""
    write_kind_project(directory, "simulation", repeats=600, **changes)
    (directory / "mine.py").write_text(USER_FUNCTIONS + LATE_READER)


def test_cheap_job_is_repeated_completely_and_costly_job_is_not(tmp_path):
    write_late_reader_project(tmp_path)
    first, second = (compute_errors(tmp_path, env={"M": m}) for m in "12")
    assert not first.equals(second)
    mark_probes_costly(tmp_path / "out")
    (tmp_path / "calls.log").unlink()
    compute_errors(tmp_path, env={"M": "2"})
    assert 0 < (tmp_path / "calls.log").stat().st_size <= 256


def test_declared_variable_reruns_costly_job(tmp_path):
    write_late_reader_project(tmp_path, depends_on=["$M"])
    first = compute_errors(tmp_path, env={"M": "1"})
    mark_probes_costly(tmp_path / "out")
    assert not compute_errors(tmp_path, env={"M": "2"}).equals(first)


@pytest.mark.parametrize("failure", ["1 / 0", "os._exit(1)", "os.kill(os.getpid(), 9)"])
def test_function_that_now_fails_is_stale(tmp_path, failure):
    compute_errors(write_estimator_project(tmp_path, f"{failure} if 'FAIL' in os.environ else 2"))
    command = ("smallsample", "run", "study.yaml", "--out", "out", "--", "-n", "errors.parquet")
    result = run_forked(*command, cwd=tmp_path, env={"FAIL": "1"})
    assert re.search("Rule mae: .*(fails now.*ZeroDivisionError|crashed)", result.stderr)


def test_params_reach_probe_with_their_types(tmp_path):
    method = {"name": "f", "estimator": "mine.py:f", "table": {2: 0.25}}
    write_project(tmp_path, methods=[method], trials=0)
    (tmp_path / "mine.py").write_text("def f(s, n, table): return s * 0 + table[2]\n")
    compute_errors(tmp_path)
    before = read_modification_times(tmp_path / "out")
    compute_errors(tmp_path)
    assert read_modification_times(tmp_path / "out") == before


def test_provenance_follows_other_file_with_equal_results(write, tmp_path):
    write_estimator_project(tmp_path, "open(os.environ['NAME']).read()")
    for name in ("a.txt", "b.txt"):
        write("2", name)
        out = run_project(tmp_path, env={"NAME": name})
    clean = run_project(tmp_path, out="clean", env={"NAME": "b.txt"})
    assert not find_differing_keys(read_results(out), read_results(clean))


def test_archive_names_what_depends_on_lacks_and_then_reruns(tmp_path, monkeypatch):
    routes = ["variable", "exists", "dataset", "wal", "attach", "rewritten"]
    study = {"methods": [ROUTE_METHODS[route] for route in routes], "trials": 0}
    project = write_project(tmp_path / "p", **study)
    inputs = RouteInputs(project, monkeypatch)
    for route in [*routes, *["dataset"] * 3]:
        inputs.increase_m(route)
    run_project(project)
    result = archive_results(project)
    assert result.is_rejected("could not re-run", "depends_on")
    assert not list(project.glob("*.zip"))
    entries = json.loads(re.search(r"\[.*\]", result.stderr)[0])
    assert set(entries) == {"$ROUTE_M", "flags/1", "parts", "attached.db", "state.txt"}

    run_project(write_project(project, **study, depends_on=entries))
    result = archive_results(project)
    assert "  $ROUTE_M (an environment variable)\n" in result.stdout, result.stderr
    shutil.move(project / "a.zip", tmp_path)
    shutil.rmtree(project)
    assert "agree" in run_forked("smallsample", "verify", "a.zip", "--rerun", cwd=tmp_path).stdout


def test_archive_names_private_files_that_subprocess_reads(write, tmp_path):
    expression = "len(subprocess.check_output('cat .env ../keys/token', shell=True))"
    project = write_estimator_project(tmp_path / "p", expression)
    write("SECRET", "p/.env")
    write("SECRET", "keys/token")
    run_project(project)
    result = archive_results(project)
    assert "needed from outside" in result.stdout, result.stderr
    with zipfile.ZipFile(project / "a.zip") as archive:
        assert not any(b"SECRET" in archive.read(name) for name in archive.namelist())
        omissions = json.loads(archive.read("manifest.json"))["omitted"]
    assert {item["path"]: item["reason"] for item in omissions} == {
        ".env": "hidden",
        "../keys/token": "outside",
    }
    assert run_forked("smallsample", "verify", "a.zip", cwd=project).exit_code == 0


def test_archive_probes_classifier_on_redacted_table(tmp_path):
    write_kind_project(tmp_path, "classifiers", depends_on=["$M"])
    run_project(tmp_path, env={"M": "1"})
    result = archive_results(tmp_path, env={"M": "1"})
    assert "d.csv (only its ignored columns: patient)" in result.stdout, result.stderr


def test_archive_rule_rejects_absolute_path_into_study(write, tmp_path):
    run_project(write_estimator_project(tmp_path, f"open({str(write('2', 'm.txt'))!r}).read()"))
    command = ("smallsample", "run", "study.yaml", "--out", "out", "--", "archive")
    result = run_forked(*command, cwd=tmp_path)
    assert "m.txt by an absolute path" in result.stderr
    assert not (tmp_path / "out" / "archive.zip").exists()


def test_archive_rejects_results_whose_input_has_changed(write, tmp_path):
    write("2", "m.txt")
    run_project(
        write_estimator_project(tmp_path, "subprocess.check_output('cat m.tx?', shell=True)")
    )
    write("3", "m.txt")
    assert archive_results(tmp_path).is_rejected("mine.py:f gives other results", "Run the study")
