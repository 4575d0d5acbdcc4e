"""`smallsample compare`."""

import hashlib
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, run_project

import smallsample as ss
from smallsample.pipeline.differences import compare_tables
from smallsample.pipeline.manifest import format_manifest

FIXTURES = ROOT / "tests" / "fixtures"
LAPLACE = {"name": "Laplace", "estimator": "laplace"}


def write_results(directory, m=2, methods=(), **changes):
    """Evaluate a study, and store it as a run would."""
    methods = [LAPLACE, {"name": "m", "estimator": "m_estimate", "prior": 0.5, "m": m}, *methods]
    study = {"probabilities": [0.5], "sizes": [2], "trials": 0, "methods": methods} | changes
    directory.mkdir()
    ss.evaluate(study).to_parquet(directory / "errors.parquet")
    checksum = hashlib.sha256((directory / "errors.parquet").read_bytes()).hexdigest()
    manifest = format_manifest(study, {"smallsample": "9"}, {"errors.parquet": checksum}, [])
    (directory / "manifest.json").write_text(manifest)


def test_reports_settings_and_numbers(cli, tmp_path):
    write_results(tmp_path / "a")
    write_results(tmp_path / "b", m=6, sizes=[2, 3], methods=[{"name": "P", "estimator": "piegat"}])
    result = cli("compare", "a", "b")
    assert result.exit_code == 0
    assert "The numbers differ in 1 of 2 shared rows." in result.stdout
    assert "Setting methods[m].m: 2 in A, and 6 in B." in result.stdout
    assert "Setting methods[P]: only in B" in result.stdout
    assert "only in B: 4, with size 3; method P." in result.stdout

    rows = cli("compare", "a", "b", "--format", "json").parse_json()["differences"]
    (row,) = (row for row in rows if row["name"] == "exact_mae")
    assert (row["method"], row["location"]) == ("m", "p=0.5, size=2")
    assert row["difference"] == pytest.approx(1 / 16 - 1 / 8)  # the MAE is 1 / (4 + 2 m)
    assert cli("compare", "a", "b", "--exit-code").exit_code == 3


@pytest.mark.parametrize("output", ["d.csv", "d.json", "d.parquet", "d.tex", "d.html", "d.xlsx"])
@pytest.mark.parametrize("m", [2, 3])
def test_writes_every_format(cli, tmp_path, output, m):
    write_results(tmp_path / "a")
    write_results(tmp_path / "b", m=m)
    assert cli("compare", "a", "b", "-o", output, "--exit-code").exit_code == (0 if m == 2 else 3)
    assert (tmp_path / output).stat().st_size


def test_tolerance_decides_equality(cli, tmp_path):
    write_results(tmp_path / "a")
    write_results(tmp_path / "b", m=2.0001)
    assert "The numbers differ" in cli("compare", "a", "b").stdout
    assert "All 2 rows agree to 0.001" in cli("compare", "a", "b", "--tolerance", "1e-3").stdout


def test_first_release_has_same_settings_and_numbers_as_its_rerun(cli, tmp_path):
    with zipfile.ZipFile(FIXTURES / "v1" / "archive.zip") as archive:
        archive.extractall(tmp_path / "old")
    out = run_project(tmp_path / "old" / "provenance", out="../../new")
    for old in (FIXTURES / "v1" / "archive.zip", "old"):
        output = cli("compare", old, out).stdout
        assert "The settings are the same. All 2 rows agree" in output
        assert "0.1.0 (revision 1) ->" in output


def test_compares_different_kinds(cli):
    result = cli("compare", *sorted(FIXTURES.glob("v1-kinds/*.zip")))
    assert "no row in common" in result.stdout
    assert "Setting kind: calibration in A, and unseen in B." in result.stdout


def test_matches_rows_regardless_of_order_types_and_added_keys():
    a = pd.DataFrame({"n": [1, 2, 3], "method": "x", "v": [np.inf, np.nan, 1], "v_se": 0.3})
    b = pd.DataFrame(
        {
            "n": [3.0, 2.0, 1.0, 3.0],
            "noise": ["low", "low", "low", "high"],
            "repeats": 9,
            "method": "x",
            "v": [1, np.nan, np.inf, 2],
            "v_se": 0.4,
        }
    )
    table = compare_tables("errors", a, b, 1e-7)
    assert (len(table.shared_keys), len(table.only_in_a), len(table.only_in_b)) == (4, 0, 0)
    values = table.values.query("column == 'v'")
    assert table.shared_keys.loc[values.index, "noise"].tolist() == ["high"]
    assert values["z"].tolist() == pytest.approx([2])


def test_rejects_invalid_input(cli, write, tmp_path):
    write_results(tmp_path / "a")
    write_results(tmp_path / "b")
    assert cli("compare", "a", "absent").is_rejected("absent")
    assert cli("compare", "a", ".").is_rejected("there is no manifest.json")
    assert cli("compare", "a", write("x", "x.zip")).is_rejected("x.zip", "not a zip file")
    assert cli("compare", "a", "b", "--tolerance", "nan").is_rejected("--tolerance")
    assert cli("compare", "a", "b", "-o", "a/manifest.json").is_rejected("never overwritten")
    assert json.loads((tmp_path / "a" / "manifest.json").read_text())["checksums"]
    write("edited", "b/errors.parquet")
    assert cli("compare", "a", "b").is_rejected("b: errors.parquet has changed")
