"""A run equals a clean one, whatever happened to the output directory or its mtimes."""

import json
import os
import random
import shutil
import time
import zipfile
from functools import partial

import pytest
from helpers import (
    ROOT,
    SMALL_STUDY,
    find_differing_keys,
    list_result_files,
    read_modification_times,
    read_results,
    run_forked,
    run_project,
    run_snakemake,
    write_project,
)
from input_routes import ROUTE_METHODS, ROUTES, RouteInputs

CONFIG = ("--config", "study=study.yaml", "out=out")
READER = """\
import importlib
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "lib"))


def f(successes, trials):
    with open("m.txt") as file:
        m = float(file.read()) * importlib.import_module("far").SCALE
    return (successes + m / 2) / (trials + m)
"""


@pytest.fixture
def project(finished, tmp_path):
    """A mutable copy. Snakemake's dry run fails in a directory with braces in its path."""
    return shutil.copytree(finished, tmp_path / "mes études")


def run_study(directory, study="study.yaml", out="out", *extra):
    return run_forked("smallsample", "run", study, "--out", out, *extra, cwd=directory)


def run_clean(project):
    shutil.rmtree(project / "clean", ignore_errors=True)
    return read_results(run_project(project, out="clean"))


def copy_tree(source, target):
    """Copy like `cp -r`, which gives new mtimes in arbitrary order."""
    shutil.copytree(source, target, copy_function=shutil.copy, dirs_exist_ok=True)


def shift_mtimes(directory, seconds):
    for path in directory.rglob("*"):
        os.utime(path, (time.time() + seconds,) * 2)


def write_reader_project(directory):
    write_project(directory, methods=[{"name": "reader", "estimator": "reader.py:f"}], trials=50)
    (directory / "lib").mkdir()
    (directory / "reader.py").write_text(READER)
    (directory / "m.txt").write_text("2")
    (directory / "lib" / "far.py").write_text("SCALE = 1\n")
    return directory


def copy_after_dry_run(project):
    run_project(project, "--", "-n")
    (project / "out").rename(project / "first")
    copy_tree(project / "first", project / "out")


@pytest.fixture(scope="module")
def changed_projects(tmp_path_factory):
    """A project for each kind of change, and its clean results."""
    seed, weight = (write_project(tmp_path_factory.mktemp("p"), seed=n) for n in (2, 1))
    (weight / "constants.py").write_text("WEIGHT = 4\n")
    return {"seed": seed, "estimator": weight, "results": {p: run_clean(p) for p in (seed, weight)}}


@pytest.mark.parametrize("change", ["seed", "estimator"])
@pytest.mark.parametrize(
    "event",
    [
        copy_after_dry_run,
        lambda project: shift_mtimes(project / "out", 10**6),
        lambda project: run_project(project, "--", "--touch", "--forceall"),
    ],
    ids=["copied", "dated ahead", "touched"],
)
def test_detects_change_regardless_of_mtimes(project, changed_projects, change, event):
    for name in ("study.yaml", "constants.py"):
        shutil.copy(changed_projects[change] / name, project)
    event(project)
    assert not find_differing_keys(
        read_results(run_project(project)), changed_projects["results"][changed_projects[change]]
    )


def test_rebuilds_restored_output_directory_despite_stale_metadata(
    project, finished, changed_projects
):
    write_project(project, seed=2)
    run_snakemake(*CONFIG, cwd=project)
    shutil.rmtree(project / "out")
    copy_tree(finished / "out", project / "out")
    run_snakemake(*CONFIG, cwd=project)
    assert not find_differing_keys(
        read_results(project / "out"), changed_projects["results"][changed_projects["seed"]]
    )


def test_dry_run_names_changed_setting_and_writes_no_record(project):
    before = {path: path.read_bytes() for path in project.glob("out/.smallsample/jobs/*/*")}
    output = run_snakemake("-n", *CONFIG, "seed=8", cwd=project).stderr
    assert "Rule samples: Params have changed: seed was 1 and is 8" in output
    assert "stale because/Params have changed: seed was 1 and is 8\n" in output
    assert "rule friedman_nemenyi:" in output
    assert before == {path: path.read_bytes() for path in before} != {}
    assert "Nothing to be done" in run_snakemake("-n", *CONFIG, cwd=project).stderr


@pytest.mark.parametrize("change", [{}, {"seed": 2}], ids=["same study", "another"])
def test_backs_up_and_rebuilds_edited_outputs(project, finished, changed_projects, change):
    edits = {"tables/amae.csv": "size,Laplace\n2,0.001\n", "report.html": ""}
    for name, text in edits.items():
        (project / "out" / name).write_text(text)
    notes = [
        line
        for line in run_study(write_project(project, **change)).stderr.split("\n")
        if "note" in line
    ]
    expected = (
        changed_projects["results"][changed_projects["seed"]]
        if change
        else read_results(finished / "out")
    )
    assert not find_differing_keys(read_results(project / "out"), expected)
    backups = {line.split()[1]: project / line.partition(" set aside as ")[2] for line in notes}
    assert {name: path.read_text() for name, path in backups.items()} == edits
    assert "note" not in run_study(project).stderr


def test_tracks_and_copies_files_that_estimator_reads(tmp_path):
    project = write_reader_project(tmp_path)
    errors = {read_results(run_project(project))["errors.parquet"]}
    for name, text in (("m.txt", "3"), ("lib/far.py", "SCALE = 2\n")):
        (project / name).write_text(text)
        os.utime(project / name, (0, 0))
        results = read_results(run_project(project))
        assert results[f"provenance/{name}"] == text.encode()
        assert f"provenance/{name}" in json.loads(results["manifest.json"])["checksums"]
        errors.add(results["errors.parquet"])
    assert len(errors) == 3
    assert not find_differing_keys(results, run_clean(project))


def test_fails_if_input_is_modified_during_run(tmp_path):
    project = write_reader_project(tmp_path)
    (project / "Snakefile").write_text(
        f"""
include: {str(ROOT / "Snakefile")!r}

rule save:
    input: "out/errors.parquet"
    output: touch("saved")
    priority: 1
    shell: "echo 5 > m.txt"
"""
    )
    command = ("snakemake", "-c1", "all", "saved", *CONFIG)
    result = run_forked(*command, cwd=project)
    assert result.exit_code != 0
    assert "m.txt changed during the run" in result.stderr
    assert not (project / "out" / "manifest.json").exists()
    assert not find_differing_keys(read_results(run_project(project)), run_clean(project))


def test_runs_unpacked_archive_in_place(cli, tmp_path):
    with zipfile.ZipFile(ROOT / "tests" / "fixtures" / "v1" / "archive.zip") as archive:
        archive.extractall(tmp_path / "old")
    study, provenance = "old/provenance/study.yaml", tmp_path / "old" / "provenance"
    with (provenance / "mine.py").open("a") as file:
        file.write("# mine\n")
    (provenance / "notes.py").write_text("")
    before = read_results(provenance)
    for _ in range(2):
        result = run_study(tmp_path, study, "old")
        assert result.exit_code == 0, result.stderr
        assert find_differing_keys(before, read_results(provenance)) <= {"requirements.txt"}
    assert "Nothing to be done" in result.stderr
    assert run_study(tmp_path, study, "old", "--", "--config", "seed=9").is_rejected(
        "its own study"
    )
    assert cli("archive", "old", "-o", "again.zip").exit_code == 0
    assert cli("verify", "again.zip").exit_code == 0


def test_updates_results_of_first_release(tmp_path):
    fixtures = ROOT / "tests" / "fixtures" / "v1"
    with zipfile.ZipFile(fixtures / "archive.zip") as archive:
        archive.extractall(tmp_path / "out")
    for name in ("study.yaml", "mine.py"):
        shutil.copy(fixtures / name, tmp_path)
    assert "note" not in run_study(tmp_path).stderr
    extra = find_differing_keys(read_results(tmp_path / "out"), run_clean(tmp_path))
    assert extra == {"SHA256SUMS", "ro-crate-metadata.json"}


def test_manifest_cannot_remove_file_outside_output_directory(project):
    (project / "out" / "manifest.json").write_text('{"checksums": {"../mine.py": "0"}}')
    run_project(project)
    assert (project / "mine.py").exists()


def test_does_not_rerun_fresh_copied_results(project):
    shift_mtimes(project / "out", 10**6)
    shutil.rmtree(project / "out" / ".snakemake")
    assert "Nothing to be done" in run_study(project).stderr
    assert max(read_modification_times(project / "out").values()) < time.time_ns()


@pytest.mark.parametrize("seed", range(2))
def test_random_edit_sequence_equals_clean_run(project, finished, tmp_path, monkeypatch, seed):
    rng, out, backup = random.Random(seed), project / "out", tmp_path / "backup"
    copy_tree(finished / "out", backup)

    inputs = RouteInputs(project, monkeypatch)
    routes = list(ROUTES)[seed::2]
    route_methods = [ROUTE_METHODS[route] for route in routes]
    write_project(project, methods=SMALL_STUDY["methods"] + route_methods)

    def choose_result_file():
        return rng.choice(sorted(list_result_files(out).values()))

    def change_study():
        methods = rng.sample(SMALL_STUDY["methods"], rng.randint(1, 3)) + route_methods
        write_project(project, seed=rng.randint(1, 2), methods=methods, sizes=[rng.randint(1, 2)])

    def restore_backup():
        shutil.rmtree(out)
        copy_tree(backup, out)

    events = [
        change_study,
        *(partial(inputs.increase_m, route) for route in routes),
        lambda: (project / "constants.py").write_text(f"WEIGHT = {rng.randint(3, 4)}\n"),
        lambda: choose_result_file().write_text("edited"),
        lambda: choose_result_file().unlink(),
        lambda: copy_tree(out, backup),
        lambda: copy_tree(backup, out),
        restore_backup,
        lambda: shift_mtimes(out, rng.choice([-1, 1]) * 10**5),
        lambda: shutil.rmtree(out / ".snakemake", ignore_errors=True),
        lambda: run_project(project, "--", "-n", "--config", "seed=8"),
        lambda: run_project(project, "--", "errors.parquet"),
        lambda: run_project(project),
    ]
    for _ in range(2):
        for event in rng.sample(events, len(events)):
            event()
        assert not find_differing_keys(read_results(run_project(project)), run_clean(project))
        inputs.increase_m(rng.choice(routes))
    assert not find_differing_keys(read_results(run_project(project)), run_clean(project))
