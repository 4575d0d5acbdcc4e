import pytest
from helpers import ROOT
from snakemake.profiles import ProfileConfigFileParser


@pytest.mark.parametrize(("status", "command"), [(0, "sacct"), (1, "squeue"), (None, "squeue")])
def test_uses_squeue_only_if_sacct_is_missing_or_fails(write, monkeypatch, status, command):
    program = write(f"#!/bin/sh\nexit {status}\n", "other" if status is None else "sacct")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent))
    with (ROOT / "profiles" / "slurm" / "config.yaml").open() as file:
        assert ProfileConfigFileParser().parse(file)["slurm-status-command"] == command
