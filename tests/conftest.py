import os
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import ROOT, CommandResult

lazy from smallsample.cli.app import main
lazy from smallsample.plotting.style import RC_PARAMS

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each core already has a process of tests
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the directory
        shared = tempfile.TemporaryDirectory()
        os.environ["SHARED_BY_WORKERS"] = shared.name
        config.add_cleanup(shared.cleanup)


@pytest.fixture(autouse=True, scope="session")
def _prepend_environment_to_path():
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(scope="session")
def reference():
    """The directory of real data with answers, which is not part of the repository."""
    directory = ROOT.parent / "shared" / "reference"
    if not directory.is_dir():
        pytest.skip("the reference data in ../shared/reference are absent")
    return directory


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Run the command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["smallsample", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capfd.readouterr()
        code = exit_info.value.code
        return (
            CommandResult(1, out, err + code)
            if isinstance(code, str)
            else CommandResult(code or 0, out, err)
        )

    return run_cli


@pytest.fixture
def rough_charts(monkeypatch):
    """For runs in forks that no real run is compared with: few pixels, and no embedded fonts."""
    monkeypatch.setitem(RC_PARAMS, "savefig.dpi", 30)
    monkeypatch.setitem(RC_PARAMS, "pdf.fonttype", 3)


@pytest.fixture
def write(tmp_path):
    """Write a text file in the test's directory."""

    def write_file(text, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write_file
