"""The locks that keep two runs, or a run and the jobs of a killed one, out of one directory.

They use `flock`, which unlike Snakemake's lock is released when its process ends, even by SIGKILL.
On a file system without it, a run writes its host name and process ID to a file instead.
"""

import atexit
import errno
import fcntl
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from smallsample.errors import InputError
from smallsample.pipeline import layout

_UNSUPPORTED_ERRORS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP}

# Held until the process ends. Snakemake parses a module again for each overridden rule, so one
# process may ask for the same lock several times.
_held_run_locks: list[IO[str]] = []


def _open_lock_file(output_directory: Path, name: str) -> IO[str]:
    (output_directory / layout.STATE).mkdir(parents=True, exist_ok=True)
    return (output_directory / layout.STATE / name).open("a+")


def _lock_file(file: IO[str], operation: int) -> bool:
    """Apply the `flock` `operation` to `file`, and return whether the file system supports it."""
    try:
        fcntl.flock(file, operation)
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRORS:
            raise
        return False
    return True


def acquire_run_lock(output_directory: Path) -> None:
    """Exclude the runs of other processes, and wait for the jobs of an interrupted run."""
    run_lock = _open_lock_file(output_directory, "run.lock")
    if any(os.path.sameopenfile(run_lock.fileno(), held.fileno()) for held in _held_run_locks):
        run_lock.close()
        return
    try:
        has_flock = _lock_file(run_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        run_lock.close()
        raise _build_in_use_error(output_directory) from None
    if not has_flock:
        with run_lock:
            _create_owner_file(output_directory)
        return
    _held_run_locks.append(run_lock)
    with _open_lock_file(output_directory, "jobs.lock") as jobs_lock:
        try:
            fcntl.flock(jobs_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for the jobs of an interrupted run to end.", file=sys.stderr)
            fcntl.flock(jobs_lock, fcntl.LOCK_EX)


def _build_in_use_error(output_directory: Path) -> InputError:
    return InputError(
        f"another run is using {output_directory.resolve()}. Wait for it or stop it, and run "
        "again; the lock is released when its process ends"
    )


def _create_owner_file(output_directory: Path) -> None:
    """Lock without `flock`. A killed run's file is replaced if that run was on this host."""
    path = (output_directory / layout.STATE / "run.owner").absolute()
    host, process_id = socket.gethostname(), str(os.getpid())
    with suppress(FileNotFoundError):
        owner_host, _, owner_id = path.read_text(errors="replace").rpartition(" ")
        if (owner_host, owner_id) == (host, process_id):
            return
        if owner_host != host or not owner_id.isdecimal() or _is_running(int(owner_id)):
            raise InputError(
                f"another run is using {output_directory.resolve()} (process {owner_id} on "
                f"{owner_host}). This file system has no flock, so if that run has ended, delete "
                f"{path}"
            )
        path.unlink()
    try:
        with path.open("x") as file:
            file.write(f"{host} {process_id}")
    except FileExistsError:
        raise _build_in_use_error(output_directory) from None
    atexit.register(path.unlink, missing_ok=True)


def _is_running(process_id: int) -> bool:
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # it belongs to another user
        pass
    return True


@contextmanager
def hold_job_lock(output_directory: Path) -> Iterator[None]:
    """Hold a shared lock, so that a later run waits for this job if it outlives its own run."""
    with _open_lock_file(output_directory, "jobs.lock") as jobs_lock:
        _lock_file(jobs_lock, fcntl.LOCK_SH)
        yield
