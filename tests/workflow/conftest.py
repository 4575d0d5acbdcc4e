import fcntl
import shutil

import pytest
from helpers import get_shared_directory, run_project, write_project


@pytest.fixture(scope="session")
def finished():
    """A small project after one run in a subprocess, shared by all workers. It is read-only."""
    directory = get_shared_directory() / "finished"
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "out" / "manifest.json").exists():
            run_project(write_project(directory), in_subprocess=True)
    return directory


@pytest.fixture
def project(finished, tmp_path):
    """A mutable copy of `finished`, at a path with spaces, accents and braces."""
    return shutil.copytree(finished, tmp_path / "mes études {1}: #2")
