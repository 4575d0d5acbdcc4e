"""Convey which jobs are stale by content to Snakemake, which compares mtimes.

Every job has a stamp file among its inputs. A fresh job's stamp is marked `ancient`. A stale job's
is rewritten, so that it is newer than the outputs. A stamp carries no data for the job: that is in
the rule's params.
"""

import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from smallsample.pipeline.job_records import (
    JobRecord,
    get_job_directory,
    replace_job_file,
    write_study_directory,
)
from smallsample.pipeline.locking import acquire_run_lock
from smallsample.pipeline.staleness import StalenessChecker
from smallsample.user_code.dependencies import compute_depends_on_digest, fingerprint_declared_files

_PAST_MTIME, _FUTURE_MTIME = 10**9, 2**33
_TOUCH_DELAY_SECONDS = 10  # the most from a job's end until Snakemake has touched its outputs
_MAX_NAME_BYTES = 200


class ExecutionMode(Enum):
    """What a Snakemake process is doing."""

    RUN = "runs jobs"
    READ_ONLY = "only reads: a dry run, a summary, a graph or a report"
    TOUCH = "changes mtimes"
    JOB = "runs one job for another process"


class Stamp(NamedTuple):
    """The path of a job's stamp, and whether the job is fresh."""

    path: Path
    is_fresh: bool


class StampManager:
    """The stamps of all jobs in one output directory.

    Parameters
    ----------
    checker
        The judge of each job's record.
    protected_paths
        Files in the output directory that are inputs of the run.
    depends_on
        The study's key of that name.
    """

    def __init__(
        self,
        checker: StalenessChecker,
        protected_paths: Collection[Path],
        depends_on: Sequence[str],
    ) -> None:
        self._checker = checker
        self._output_directory = checker.output_directory
        self._protected_paths = protected_paths
        self._depends_on = depends_on
        self._stamps: dict[Path, Stamp] = {}
        self._placeholders: dict[tuple[str, ExecutionMode], Path] = {}
        self._printed_reasons: set[str] = set()

    @cached_property
    def _depends_on_digest(self) -> str:
        checksums = fingerprint_declared_files(self._depends_on, self._checker.study_directory)
        return compute_depends_on_digest(self._depends_on, checksums)

    def get_stamp(self, rule: str, expected: JobRecord, mode: ExecutionMode) -> Stamp:
        """Return the stamp of the job that `expected` describes.

        In a mode that writes, the first call also locks and prepares the output directory.
        """
        job_directory = get_job_directory(next(iter(expected.outputs)))
        path = self._output_directory.path / job_directory / "stamp"
        if mode is ExecutionMode.JOB:
            return Stamp(path, is_fresh=True)
        if not self._stamps and mode is not ExecutionMode.READ_ONLY:
            self._output_directory.validate_manifest()
            acquire_run_lock(self._output_directory.path)
            self._output_directory.prepare_for_run(self._protected_paths)
            write_study_directory(self._output_directory, self._checker.study_directory)
        if path not in self._stamps:
            expected = replace(expected, depends_on_digest=self._depends_on_digest)
            self._stamps[path] = self._update_stamp(rule, expected, path, mode)
        return self._stamps[path]

    def _update_stamp(
        self, rule: str, expected: JobRecord, path: Path, mode: ExecutionMode
    ) -> Stamp:
        is_run = mode is ExecutionMode.RUN
        recorded = JobRecord.read(path.parent) if path.is_file() else None
        reason: str | None = "It has not run"
        if recorded:
            self._complete_cached_record(recorded, path, save=is_run)
            reason = self._checker.find_stale_reason(recorded, expected, save=is_run)
        if reason is None:
            if recorded and is_run:
                self._restore_mtimes(recorded, path)
            return Stamp(path, is_fresh=True)
        if is_run:
            self._mark_stale(expected, path)
            return Stamp(path, is_fresh=False)
        if recorded and recorded.finish_time:
            self._print_once(f"Rule {rule}: {reason}")
        if (reason, mode) not in self._placeholders:
            self._placeholders[reason, mode] = _write_placeholder_stamp(reason, mode)
        return Stamp(self._placeholders[reason, mode], is_fresh=False)

    def _print_once(self, line: str) -> None:
        if line not in self._printed_reasons:
            self._printed_reasons.add(line)
            print(line, file=sys.stderr)

    def _complete_cached_record(self, record: JobRecord, stamp: Path, save: bool) -> None:
        """Complete `record` if Snakemake linked the outputs from its cache and ran no script."""
        directory = self._output_directory
        is_linked = all((directory.path / name).is_symlink() for name in record.outputs)
        if record.finish_time or not is_linked:
            return
        if stamp.read_bytes() != _compute_cache_key(record).encode():
            return
        record.outputs = {name: str(directory.get_checksum(name)) for name in record.outputs}
        record.finish_time = stamp.stat().st_mtime
        if save:
            for name, checksum in record.outputs.items():
                directory.track_file(name, checksum)
            record.write(directory)

    def _restore_mtimes(self, record: JobRecord, stamp: Path) -> None:
        """Reset a fresh job's mtimes, which after a copy may trigger it or suggest clock skew."""
        finish_time = min(record.finish_time or 0, time.time())
        if stamp.stat().st_mtime > finish_time:
            _set_mtime(stamp, finish_time)
        for name in record.outputs | record.copies:
            path = self._output_directory.path / name
            if path.exists() and abs(path.lstat().st_mtime - finish_time) >= _TOUCH_DELAY_SECONDS:
                _set_mtime(path, finish_time)

    def _mark_stale(self, expected: JobRecord, stamp: Path) -> None:
        """Make `stamp` newer than the job's outputs, and write its pending record."""
        directory = self._output_directory
        directory.validate_outputs_tracked(expected.outputs)
        has_outputs = False
        for name in expected.outputs:
            if (directory.path / name).exists():
                has_outputs = True
                _set_mtime(directory.path / name, _PAST_MTIME)
            else:
                directory.untrack_file(name)
        # Snakemake ignores a newer input whose content it has seen, so the stamp needs a nonce.
        # With no output to replace there is none, since the stamp is the key to Snakemake's cache.
        nonce = os.urandom(8).hex() if has_outputs or not self._checker.check_files else ""
        replace_job_file(stamp, _compute_cache_key(expected) + nonce)
        expected.write(directory)


def _compute_cache_key(record: JobRecord) -> str:
    text = json.dumps([record.settings, record.code_digest], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _set_mtime(path: Path, mtime: float) -> None:
    with suppress(FileNotFoundError):
        os.utime(path, (mtime, mtime), follow_symlinks=False)


def _write_placeholder_stamp(reason: str, mode: ExecutionMode) -> Path:
    """Write a substitute for a stale job's stamp, for a command that must not alter the results.

    Snakemake gives the path as the job's reason, so the file is named after `reason`.
    """
    is_read_only = mode is ExecutionMode.READ_ONLY
    name = re.sub(r"[^\w .,:'=()\[\]-]", "_", reason).encode()[:_MAX_NAME_BYTES]
    directory = Path(".snakemake", "stale because" if is_read_only else "touched although")
    path = directory / name.decode(errors="ignore").rstrip()
    directory.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.urandom(8))
    _set_mtime(path, _FUTURE_MTIME if is_read_only else _PAST_MTIME)
    return path
