import os
from pathlib import Path

import pytest
from helpers import find_differing_keys, read_results, run_project, run_smallsample, write_project

JOB_LOG = os.environ.get("SLURM_TEST_JOBS")
pytestmark = pytest.mark.skipif(
    not JOB_LOG, reason="needs the Slurm that `make test-cluster` starts"
)


def count_completed_jobs():
    return Path(JOB_LOG).read_text().count("JobState=COMPLETED")


def test_paper_on_slurm_equals_local_run(tmp_path):
    before = count_completed_jobs()
    for out, flags in (("cluster", ["--slurm"]), ("local", [])):
        result = run_smallsample("run", "paper", "--out", tmp_path / out, *flags)
        assert result.exit_code == 0, result.stderr
    assert not find_differing_keys(
        read_results(tmp_path / "cluster"), read_results(tmp_path / "local")
    )
    assert count_completed_jobs() - before == 3  # samples, counts, and seven MAE jobs in one group


def test_runs_user_estimators_on_slurm(tmp_path):
    project = write_project(tmp_path / "mes études")
    assert not find_differing_keys(
        read_results(run_project(project, "--slurm")),
        read_results(run_project(project, out="local")),
    )
    (project / "constants.py").write_text("WEIGHT = -2\n")
    result = run_smallsample("run", "study.yaml", "--out", "out", "--slurm", cwd=project)
    assert result.exit_code != 0
    assert "error: method 'shrink': returned" in result.stderr
