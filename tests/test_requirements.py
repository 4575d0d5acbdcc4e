"""The declared requirements, the pins and the conda environment agree, and `make` checks them."""

import os
import subprocess
import sys
import tomllib

import pytest
import yaml
from helpers import ROOT
from packaging.requirements import Requirement
from packaging.version import Version

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def parse_versions(lines, operator):
    """Map each requirement's name to the version that follows `operator`."""
    return {
        requirement.name: specifier.version
        for requirement in map(Requirement, lines)
        for specifier in requirement.specifier
        if specifier.operator == operator
    }


LOWER_BOUNDS = parse_versions(
    PROJECT["dependencies"] + PROJECT["optional-dependencies"]["sklearn"], ">="
)
PINS = parse_versions((ROOT / "requirements" / "pins.txt").read_text().splitlines(), "==")


def test_lower_bounds_equal_pinned_versions():
    assert len(LOWER_BOUNDS) == len(PROJECT["dependencies"]) + 1
    assert LOWER_BOUNDS.items() <= PINS.items()


def test_no_pin_is_a_prerelease():
    assert [name for name, version in PINS.items() if Version(version).is_prerelease] == []


def test_conda_environment_has_every_library_that_jobs_import():
    path = ROOT / "workflow" / "envs" / "smallsample.yaml"
    python, _, pip_section = yaml.safe_load(path.read_text())["dependencies"]
    assert python == f"python {PROJECT['requires-python']}"
    assert parse_versions(pip_section["pip"], ">=") == {
        name: version
        for name, version in LOWER_BOUNDS.items()
        if name not in {"rich", "typer", "xlsxwriter"} and not name.startswith("snakemake")
    }


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"PYTHON": "no-such-python"}, "no-such-python did not run"),
        ({"PYTHON": sys.executable, "CC": "no-such-cc"}, "needs a C compiler"),
    ],
)
def test_make_reports_missing_prerequisite_in_one_line(tmp_path, variables, expected):
    environment = {"PATH": os.environ["PATH"]} | variables
    command = ["make", "--makefile", ROOT / "Makefile"]
    for name in ("pyproject.toml", "requirements"):
        (tmp_path / name).symlink_to(ROOT / name)
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode != 0
    (line,) = (result.stdout + result.stderr).splitlines()
    assert expected in line
