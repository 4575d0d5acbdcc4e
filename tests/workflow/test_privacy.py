"""A run removes none of the user's files, and an archive publishes none unannounced."""

import hashlib
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import (
    ROOT,
    read_modification_times,
    read_results,
    run_forked,
    run_project,
    write_project,
)

pytestmark = pytest.mark.usefixtures("rough_charts")
READER = """\
def f(successes, trials):
    m = len(open(".env").read() + open("../credentials.json").read())
    return (successes + m / 2) / (trials + m)
"""
SUBPROCESS_READER = """\
import subprocess

M = float(subprocess.check_output("cat m*", shell=True, cwd="data"))


def f(successes, trials):
    return (successes + M / 2) / (trials + M)
"""


def snapshot_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def write_reader_project(directory, **changes):
    methods = [{"name": "reader", "estimator": "reader.py:f"}]
    return write_project(directory, methods=methods, trials=0, **changes)


def create_archive(project):
    """Archive the results of `project`, and return the command's output and the members."""
    result = run_forked("smallsample", "archive", "out", "-o", "a.zip", cwd=project)
    assert result.exit_code == 0, result.stderr
    with zipfile.ZipFile(project / "a.zip") as archive:
        return result.stdout, {name: archive.read(name) for name in archive.namelist()}


def rerun_archive(project):
    return run_forked("smallsample", "verify", "a.zip", "--rerun", cwd=project)


@pytest.mark.parametrize("other_keys", [{}, {"format_version": 1, "study": {}, "versions": {}}])
def test_rejects_users_manifest_and_touches_nothing(write, tmp_path, other_keys):
    checksums = {"data.csv": hashlib.sha256(write("mine", "out/data.csv").read_bytes()).hexdigest()}
    write(json.dumps({"checksums": checksums} | other_keys), "out/manifest.json")
    before = snapshot_tree(write_project(tmp_path) / "out")
    result = run_forked("smallsample", "run", "study.yaml", "--out", "out", cwd=tmp_path)
    assert result.is_rejected("manifest.json", "did not write")
    config = ("--config", "study=study.yaml", "out=out")
    result = run_forked("snakemake", "-s", ROOT / "Snakefile", "-c1", *config, cwd=tmp_path)
    assert result.exit_code != 0
    assert "did not write" in result.stderr
    assert snapshot_tree(tmp_path / "out") == before


def test_keeps_file_that_user_added_to_manifest(project):
    out = project / "out"
    (out / "notes.txt").write_text("mine")
    manifest = json.loads((out / "manifest.json").read_text())
    manifest["checksums"]["notes.txt"] = hashlib.sha256(b"mine").hexdigest()
    (out / "manifest.json").write_text(json.dumps(manifest))
    run_project(project, "--", "errors.parquet")  # leaves the edited manifest for the next run
    run_project(project)
    assert (out / "notes.txt").read_text() == "mine"


def test_archive_omits_private_files_until_depends_on_names_them(write, tmp_path):
    project = write(READER, "project/reader.py").parent
    write("TOKEN=SECRET", "project/.env")
    credentials = write('"SECRET"', "credentials.json")
    run_project(write_reader_project(project))
    output, members = create_archive(project)
    assert not any(b"SECRET" in content for content in members.values())
    assert json.loads(members["manifest.json"])["omitted"] == [
        {"path": "../credentials.json", "reason": "outside"},
        {"path": ".env", "reason": "hidden"},
    ]
    assert "  provenance/reader.py\n" in output
    assert "  .env (hidden)\n" in output
    assert "needed from outside" in output
    assert rerun_archive(project).is_rejected("leaves out", "../credentials.json", "depends_on")

    run_project(write_reader_project(project, depends_on=[".env", str(credentials)]))
    output, members = create_archive(project)
    assert "  provenance/files/project/.env\n" in output
    assert "Left out" not in output
    assert not any(str(tmp_path).encode() in content for content in members.values())
    assert "agree" in rerun_archive(project).stdout

    results = read_results(run_project(write_reader_project(project)))
    assert not any(b"SECRET" in content for content in results.values())


def test_depends_on_tracks_and_archives_files_that_subprocess_reads(write, tmp_path):
    write(SUBPROCESS_READER, "reader.py")
    data_file = write("2", "data/m.txt")
    out = run_project(write_reader_project(tmp_path, depends_on=["**/m*.txt"]))
    mtimes, errors = read_modification_times(out), read_results(out)["errors.parquet"]
    assert read_modification_times(run_project(tmp_path)) == mtimes
    data_file.write_text("5")
    assert read_results(run_project(tmp_path))["errors.parquet"] != errors
    create_archive(tmp_path)
    data_file.unlink()
    assert "agree" in rerun_archive(tmp_path).stdout


def test_rejects_depends_on_entry_without_match(tmp_path):
    write_project(tmp_path, depends_on=["absent.csv"])
    result = run_forked("smallsample", "run", "study.yaml", "--out", "out", cwd=tmp_path)
    assert result.is_rejected("depends_on", "'absent.csv' matches no file")
    assert not (tmp_path / "out").exists()


def test_archive_omits_ignored_columns_and_still_reruns(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "patient": [f"SECRET-{index}" for index in range(40)],
            "dose": np.where(rng.random(40) < 0.1, np.nan, rng.normal(size=40)),
            "ward": rng.choice(["007", "008", "", "a, b"], 40),
            "outcome": rng.choice([0, 1], 40),
        }
    )
    table.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    table.to_parquet(tmp_path / "b.parquet")
    common = {"target": "outcome", "text": ["ward"], "ignore": ["patient"]}
    study = {
        "kind": "classifiers",
        "datasets": [
            common | {"name": "csv", "file": "a.csv"},
            common | {"name": "both", "file": "b.parquet"},
            common | {"name": "ward", "file": "b.parquet", "ignore": ["patient", "dose"]},
        ],
        "methods": [{"name": "nb", "estimator": "MEstimateNB"}],
        "sizes": [10],
        "repeats": 2,
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    run_project(tmp_path)
    output, members = create_archive(tmp_path)
    assert "  a.csv (only its ignored columns: patient)\n" in output
    assert members["provenance/a.csv"].startswith(b"dose,ward,outcome\n")
    assert not any(b"SECRET" in content for content in members.values())
    assert "provenance/b.parquet" not in members
    redacted = pd.read_parquet(io.BytesIO(members["provenance/b-ward.parquet"]))
    assert list(redacted) == ["ward", "outcome"]
    assert "agree" in rerun_archive(tmp_path).stdout

    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study | {"depends_on": ["a.csv"]}))
    results = read_results(run_project(tmp_path))
    assert results["provenance/a.csv"] == (tmp_path / "a.csv").read_bytes()


def test_archive_warns_about_results_of_earlier_release(tmp_path):
    with zipfile.ZipFile(ROOT / "tests" / "fixtures" / "v1" / "archive.zip") as archive:
        archive.extractall(tmp_path / "out")
    output, _ = create_archive(tmp_path)
    assert "  provenance/mine.py\n" in output
    assert "an earlier release" in output
