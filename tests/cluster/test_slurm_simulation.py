"""A simulation study on the Slurm that `make test-cluster` starts."""

import os
import shutil

import pytest
import yaml
from helpers import EXAMPLES, find_differing_keys, read_results, run_project

pytestmark = pytest.mark.skipif(
    not os.environ.get("SLURM_TEST_JOBS"), reason="needs the Slurm that `make test-cluster` starts"
)


def test_simulation_on_slurm_equals_local_run(tmp_path):
    shutil.copytree(EXAMPLES / "simulation", tmp_path, dirs_exist_ok=True)
    study = yaml.safe_load((tmp_path / "study.yaml").read_text())
    study |= {"factors": {"n": [5], "df": [3]}, "metrics": ["rmse"], "repeats": 40}
    study |= {"split_by": ["condition"], "repeats_per_job": 20}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    cluster, local = run_project(tmp_path, "--slurm"), run_project(tmp_path, out="local")
    assert not find_differing_keys(read_results(cluster), read_results(local))
