"""Crashes, full disks, damage and mistakes."""

import contextlib
import errno
import fcntl
import functools
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import time

import pytest
from helpers import (
    find_differing_keys,
    read_modification_times,
    read_results,
    reset_signals,
    run_command,
    run_forked,
    run_project,
    run_smallsample,
    start_forked,
    wait_for_exit,
    write_project,
)

RUN_ARGUMENTS = ("run", "study.yaml", "--out", "out")
run_cli = functools.partial(run_forked, "smallsample")

# The command, whose jobs wait for the file `resume` before they move errors.parquet into place
PAUSING_PROGRAM = """
import sys, time
from pathlib import Path
from smallsample.cli.app import main

def pause_job(event, arguments, directory=Path.cwd()):
    if event == "os.rename" and Path(arguments[1]).name == "errors.parquet":
        (directory / "paused").touch()
        while not (directory / "resume").exists():
            time.sleep(0.01)

sys.addaudithook(pause_job)
main()
"""


@contextlib.contextmanager
def start_paused_run(directory):
    """Yield a run that has paused in a job, and kill its process group when the block ends."""
    command = [sys.executable, "-c", PAUSING_PROGRAM, *RUN_ARGUMENTS]
    with subprocess.Popen(
        command,
        cwd=directory,
        start_new_session=True,
        preexec_fn=reset_signals,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            wait_until_exists(directory / "paused")
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until_exists(path):
    for _ in range(6000):
        if path.exists():
            return
        time.sleep(0.01)
    pytest.fail(f"{path} did not appear")


def kill_run(directory, step_count, delay_seconds):
    """Kill a run `delay_seconds` after `step_count` steps. Return whether it was still running."""
    read_fd, write_fd = os.pipe()
    with os.fdopen(read_fd) as lines:
        with os.fdopen(write_fd, "w") as pipe:
            pid = start_forked(("smallsample", *RUN_ARGUMENTS), directory, pipe, pipe)
        for line in lines:
            step_count -= "steps" in line
            if not step_count:
                break
        time.sleep(delay_seconds)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        return wait_for_exit(pid) == -signal.SIGKILL


def test_recovers_from_twenty_random_kills(tmp_path, finished):
    rng, interrupted_count = random.Random(0), 0
    for attempt in range(100):
        # A new seed makes every job stale, so the kill falls within the run.
        write_project(tmp_path, seed=1 + attempt // 3 % 2)
        interrupted_count += kill_run(tmp_path, rng.randint(1, 4), rng.uniform(0, 0.02))
        if interrupted_count == 20:
            break
    assert interrupted_count == 20
    write_project(tmp_path)
    assert not find_differing_keys(
        read_results(run_project(tmp_path)), read_results(finished / "out")
    )


def test_recovers_from_sigint(tmp_path, finished):
    with start_paused_run(write_project(tmp_path)) as process:
        os.killpg(process.pid, signal.SIGINT)
        lines = [line for line in process.stderr if "steps" not in line]
        assert lines == ["Interrupted. Run the same command again to continue.\n"]
        assert process.wait() != 0
    assert not find_differing_keys(
        read_results(run_project(tmp_path)), read_results(finished / "out")
    )


def test_recovers_from_failed_writes(tmp_path, finished):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    result = run_smallsample(
        *RUN_ARGUMENTS, cwd=write_project(tmp_path), preexec_fn=limit_file_size
    )
    assert result.exit_code != 0
    assert "File too large" in result.stderr
    expected = read_results(finished / "out")
    assert all(data == expected[name] for name, data in read_results(tmp_path / "out").items())
    assert not find_differing_keys(read_results(run_project(tmp_path)), expected)


def test_lock_rejects_second_run_but_allows_read_only_commands(tmp_path, finished):
    with start_paused_run(write_project(tmp_path)) as process:
        second = run_cli(*RUN_ARGUMENTS, cwd=tmp_path)
        third = run_cli(*RUN_ARGUMENTS, "--", "--config", "seed=5", cwd=tmp_path)
        read_only_results = [
            run_cli(*RUN_ARGUMENTS, "--", flag, cwd=tmp_path)
            for flag in ("-n", "--summary", "--dag")
        ]
        (tmp_path / "resume").touch()
        assert [
            (item.exit_code, "amae" in item.stdout + item.stderr) for item in read_only_results
        ] == [(0, True)] * 3
        assert second.is_rejected("another run is using")
        assert third.exit_code != 0
        assert third.stderr.splitlines()[-1].startswith("error: another run is using")
        assert process.wait() == 0
    assert not find_differing_keys(read_results(tmp_path / "out"), read_results(finished / "out"))


def test_reports_and_rebuilds_damaged_sample(project, finished):
    sample = project / "out" / "samples" / "p0.2.parquet"
    data = bytearray(sample.read_bytes())
    data[100] ^= 1
    sample.write_bytes(data)
    assert (
        "samples/p0.2.parquet was edited or damaged" in run_cli(*RUN_ARGUMENTS, cwd=project).stderr
    )
    assert not find_differing_keys(read_results(project / "out"), read_results(finished / "out"))


def test_failed_job_prints_short_error(project):
    (project / "mine.py").write_text((project / "mine.py").read_text().replace("+ 0.3", "+ 1"))
    assert run_cli(*RUN_ARGUMENTS, cwd=project).is_rejected(
        "method 'other'", "successes=2, trials=2"
    )


def test_invalid_study_starts_no_job(project):
    before = read_modification_times(project / "out")
    assert run_cli(
        *RUN_ARGUMENTS, "--", "--config", "sed=1", "sizes=[-1]", cwd=project
    ).is_rejected("2 errors", "'sed'")
    assert read_modification_times(project / "out") == before
    write_project(project, probabilities=[2])
    assert run_cli("run", "study.yaml", "--out", "new", cwd=project).is_rejected(
        "study.yaml", "outside [0, 1]"
    )
    assert not (project / "new").exists()


def test_rejects_unknown_target(project):
    result = run_cli(*RUN_ARGUMENTS, "--", "cells/nope/p0.2_size2_pd0_ds0.parquet", cwd=project)
    assert result.exit_code != 0
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("error: unknown method 'nope'")


def test_never_replaces_untracked_file(tmp_path):
    (write_project(tmp_path) / "out").mkdir()
    (tmp_path / "out" / "report.html").write_text("mine")
    assert run_cli(*RUN_ARGUMENTS, cwd=tmp_path).is_rejected("did not write", "report.html")
    assert read_results(tmp_path / "out") == {"report.html": b"mine"}


def test_rejects_dry_run_in_directory_with_braces(project):
    result = run_cli(*RUN_ARGUMENTS, "--", "-n", cwd=project)
    assert result.exit_code != 0
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].endswith("reads {1} as a wildcard; rename the directory")


def run_without_privileges(*arguments, **options):
    """Run the command so that file permissions apply, even for root."""
    prefix = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []
    return run_command(*prefix, sys.executable, "-m", "smallsample", *arguments, **options)


@pytest.mark.parametrize("out", ["read-only", "read-only/new"])
def test_rejects_read_only_output_directory_in_one_line(tmp_path, out):
    (tmp_path / "read-only").mkdir(mode=0o555)
    result = run_without_privileges("run", "paper", "--out", out, cwd=tmp_path)
    assert result.exit_code == 1
    assert result.stderr.startswith(f"error: --out {out}: Permission denied;")
    assert len(result.stderr.splitlines()) == 1


def test_runs_with_read_only_home(tmp_path, finished):
    (tmp_path / "home").mkdir(mode=0o555)
    env = {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"]}
    result = run_without_privileges(*RUN_ARGUMENTS, cwd=write_project(tmp_path), env=env)
    assert result.exit_code == 0, result.stderr
    assert [line for line in result.stderr.splitlines() if "ermission" in line] == []
    assert not find_differing_keys(read_results(tmp_path / "out"), read_results(finished / "out"))


def test_runs_and_locks_without_flock(tmp_path, finished, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", fail)
    out = run_project(write_project(tmp_path))
    assert not find_differing_keys(read_results(out), read_results(finished / "out"))
    owner_file = out / ".smallsample" / "run.owner"
    for live_owner in (f"{socket.gethostname()} {os.getpid()}", "another-host 1"):
        owner_file.write_text(live_owner)
        assert run_cli(*RUN_ARGUMENTS, cwd=tmp_path).is_rejected("another run", "run.owner")
    with subprocess.Popen(["true"]) as ended:
        owner_file.write_text(f"{socket.gethostname()} {ended.pid}")
    assert "Nothing to be done" in run_cli(*RUN_ARGUMENTS, cwd=tmp_path).stderr
