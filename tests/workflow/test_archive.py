import hashlib
import json
import re
import zipfile
from contextlib import nullcontext
from urllib.parse import unquote

import numpy as np
import pytest
from helpers import (
    FORKING_SUBPROCESS,
    ROOT,
    find_differing_keys,
    read_results,
    run_project,
    run_smallsample,
    write_project,
)

import smallsample as ss
from smallsample.errors import InputError
from smallsample.pipeline import comparison, verify

FIXTURES = ROOT / "tests" / "fixtures" / "v1"
STUDY_TYPE_FIXTURES = FIXTURES.with_name("v1-kinds")


def rewrite_archive(source, target, changes, update_checksums=False):
    """Copy the archive `source` to `target`, with the files in `changes`. None removes a file."""
    with zipfile.ZipFile(source) as archive:
        files = {name: archive.read(name) for name in archive.namelist()} | changes
    if update_checksums:
        manifest = json.loads(files["manifest.json"])
        manifest["checksums"] |= {
            name: hashlib.sha256(data).hexdigest()
            for name, data in changes.items()
            if name != "manifest.json"
        }
        files["manifest.json"] = json.dumps(manifest).encode()
        lines = [
            f"{hashlib.sha256(data).hexdigest()}  {name}\n"
            for name, data in files.items()
            if name != "SHA256SUMS"
        ]
        files["SHA256SUMS"] = "".join(lines)
    with zipfile.ZipFile(target, "w") as archive:
        for name, data in files.items():
            if data is not None:
                archive.writestr(name, data)
    return target


def read_member(archive, name):
    with zipfile.ZipFile(archive) as zip_file:
        return zip_file.read(name)


@pytest.fixture(autouse=True)
def _rerun_in_fork(monkeypatch, rough_charts):
    monkeypatch.setattr(verify, "subprocess", FORKING_SUBPROCESS)


@pytest.fixture
def archive(cli, finished, tmp_path):
    assert cli("archive", finished / "out", "-o", "study.zip").exit_code == 0
    return tmp_path / "study.zip"


def test_archive_is_complete_and_reruns(cli, archive, finished, tmp_path):
    from rocrate.rocrate import ROCrate

    with zipfile.ZipFile(archive) as zip_file:
        zip_file.extractall(tmp_path / "x")
    files = read_results(tmp_path / "x")
    assert find_differing_keys(files, read_results(finished / "out")) == {
        "SHA256SUMS",
        "ro-crate-metadata.json",
    }
    assert files["provenance/constants.py"] == (finished / "constants.py").read_bytes()
    assert b"\nnumpy==" in files["provenance/requirements.txt"]
    assert not any(str(finished).encode() in data for data in files.values())
    assert (
        ROCrate(tmp_path / "x").get("errors.parquet")["sha256"]
        == hashlib.sha256(files["errors.parquet"]).hexdigest()
    )
    assert "agree" in run_smallsample("verify", archive, "--rerun").stdout


def test_archives_estimators_from_several_directories(cli, write, tmp_path):
    for directory, added in (("a", 1), ("b", 0.5)):
        write(f"def f(s, n):\n    return (s + {added}) / (n + 2)\n", f"{directory}/same.py")
    write(
        "from . import base\n\ndef f(s, n):\n    return s / (n + base.K)\n", "project/pack/mod.py"
    )
    write("K = float(open('../shared data/k.txt').read())\n", "project/pack/base.py")
    write("1", "shared data/k.txt")
    methods = [
        {"name": f"m{i}", "estimator": item}
        for i, item in enumerate(["../a/same.py:f", f"{tmp_path}/b/same.py:f", "pack.mod:f"])
    ]
    out = run_project(
        write_project(
            tmp_path / "project", methods=methods, trials=0, depends_on=["../shared data"]
        ),
        "--",
        "archive",
    )
    for name in ("a", "b", "shared data", "project/pack"):
        (tmp_path / name).rename(tmp_path / f"{name} gone")
    assert "agree" in cli("verify", out / "archive.zip", "--rerun").stdout
    assert b"files/shared%20data/k.txt" in read_member(
        out / "archive.zip", "ro-crate-metadata.json"
    )


@pytest.mark.parametrize(
    ("changes", "fragments"),
    [
        ({"tables/amae.csv": b"x"}, "changed: tables/amae.csv"),
        ({"report.html": None}, "missing: report.html"),
        ({"extra.txt": b"x"}, "not listed: extra.txt"),
        ({"../up.txt": b"x"}, "leads out"),
        ({"manifest.json": b"[]"}, "manifest.json is damaged"),
        ({"SHA256SUMS": None}, "no SHA256SUMS"),
    ],
)
def test_rejects_modified_archive(cli, archive, tmp_path, changes, fragments):
    assert cli("verify", rewrite_archive(archive, tmp_path / "bad.zip", changes)).is_rejected(
        "bad.zip", fragments
    )


def test_rejects_truncated_archive(cli, archive):
    archive.write_bytes(archive.read_bytes()[:5000])
    assert cli("verify", archive).is_rejected("not a zip")


def test_only_rerun_executes_code_and_detects_different_results(cli, archive, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w').close()\nWEIGHT = 4\n".encode()
    other = rewrite_archive(
        archive, tmp_path / "other.zip", {"provenance/constants.py": code}, update_checksums=True
    )
    assert cli("verify", other).exit_code == 0
    assert not (tmp_path / "ran").exists()
    assert cli("verify", other, "--rerun").is_rejected(
        "errors.parquet differs when recomputed", "method shrink", "versions are the same"
    )
    assert (tmp_path / "ran").exists()


def test_does_not_archive_modified_results(cli, project, tmp_path):
    (project / "out" / "tables" / "amae.csv").write_text("edited")
    assert cli("archive", project / "out", "-o", "a.zip").is_rejected("tables/amae.csv has changed")
    assert cli("archive", project, "-o", "a.zip").is_rejected("no manifest.json")
    assert not list(tmp_path.glob("*.zip"))


def test_opens_version_1_files(cli):
    assert "agree" in cli("verify", FIXTURES / "archive.zip", "--rerun").stdout
    assert set(ss.evaluate(FIXTURES / "study.yaml")["method"]) == {"mine_k1", "mine_k2"}
    assert ss.load_prior(FIXTURES / "prior.json").fit.m == pytest.approx(29.48056)


def test_crate_has_required_properties(archive):
    crate = json.loads(read_member(archive, "ro-crate-metadata.json"))
    graph = {item["@id"]: item for item in crate["@graph"]}
    root, software = graph["./"], graph[graph["#run"]["instrument"]["@id"]]
    assert crate["@context"] == graph["ro-crate-metadata.json"]["conformsTo"]["@id"] + "/context"
    assert {"name", "description", "datePublished"} <= set(root)
    assert graph[root["license"]["@id"]]["name"]
    assert software["url"].endswith(software["version"])
    for part in root["hasPart"]:
        size = len(read_member(archive, unquote(part["@id"])))
        assert graph[part["@id"]]["contentSize"] == str(size)


def test_rejects_edited_table_and_names_differing_versions(cli, archive, tmp_path):
    table = read_member(archive, "tables/amae.csv").decode().rstrip()
    manifest = json.loads(read_member(archive, "manifest.json"))
    manifest["versions"]["numpy"] = "1.9"
    changes = {
        "tables/amae.csv": f"{table[:-1]}{int(table[-1]) ^ 1}\n".encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    edited = rewrite_archive(archive, tmp_path / "edited.zip", changes, update_checksums=True)
    assert cli("verify", edited, "--rerun").is_rejected(
        "tables/amae.csv differs", f"differ: numpy was 1.9 and is {np.__version__}."
    )


@pytest.mark.parametrize(
    ("archived", "allow_rounding", "strict", "agrees"),
    [
        ("Errors\nmine & 0.125 & 3", False, True, True),
        ("Errors\nmine & 0.126 & 3", False, True, False),
        ("Errors\nmine & 0.126 & 3", True, True, True),
        ("Errors\nmine & 0.127 & 3", True, True, False),
        ("Errors\nmine & 0.125 & 4", True, True, False),
        ("Errors\nyours & 0.125 & 3", True, False, False),
        ("Errors", True, False, False),
        ("Mine wins\nmine & 0.125 & 3", False, True, False),
        ("Older words\nmine & 0.125", False, False, True),
    ],
)
def test_compares_text_tables(write, archived, allow_rounding, strict, agrees):
    paths = write(archived, "old.tex"), write("Errors\nmine & 0.125 & 3", "new.tex")
    with nullcontext() if agrees else pytest.raises(InputError, match="line"):
        comparison.compare_text_tables(*paths, allow_rounding, strict)


@pytest.mark.parametrize(
    ("archived", "recomputed", "agrees"),
    [
        ("1", ">0.9999", True),
        ("1", "0.9997", True),
        ("0.000", "<0.001", True),
        ("1", "0.657", False),
        ("0.9", ">0.9999", False),
        ("0.126", "0.125", False),
    ],
)
def test_accepts_added_digits(write, archived, recomputed, agrees):
    paths = write(archived, "old.csv"), write(recomputed, "new.csv")
    with nullcontext() if agrees else pytest.raises(InputError, match="line 1"):
        comparison.compare_text_tables(*paths, allow_rounding=False, strict=False)


def test_rescores_revision_1_unseen_archive_from_samples(cli, tmp_path):
    revision_1_archive = STUDY_TYPE_FIXTURES / "unseen.zip"
    assert "all 24 rows" in cli("verify", revision_1_archive, "--rerun").stdout
    ranking = re.sub(
        rb'("pvalue": )[-\d.e]+', rb"\g<1>0.001", read_member(revision_1_archive, "ranking.json")
    )
    for name, data, differing_file in (
        (
            "samples/zipf.parquet",
            read_member(revision_1_archive, "samples/dirichlet.parquet"),
            "errors.parquet",
        ),
        ("ranking.json", ranking, "ranking.json"),
    ):
        edited = rewrite_archive(
            revision_1_archive, tmp_path / "edited.zip", {name: data}, update_checksums=True
        )
        assert cli("verify", edited, "--rerun").is_rejected(f"{differing_file} differs")


def test_explains_why_revision_1_calibration_archive_differs(cli):
    assert cli("verify", STUDY_TYPE_FIXTURES / "calibration.zip").exit_code == 0
    assert cli("verify", STUDY_TYPE_FIXTURES / "calibration.zip", "--rerun").is_rejected(
        "(revision 1) and is", "default model", "drawn by inversion"
    )
